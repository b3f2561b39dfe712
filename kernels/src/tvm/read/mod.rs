//! Reads TVM's nodes into a [`Kernel`]. Vectors become their lanes, and `break`, `continue` and
//! `return` become flags.

mod calls;
mod graph;
mod matrices;
mod memory;
mod statements;
mod values;

use rustc_hash::FxHashMap;
use serde_json::Value as Json;

use super::expressions::{Expressions, Id, Op};
use super::ir::{Kernel, Kind, Space, Statement, Type};
use super::subgroups::Exchanges;
use super::target::Target;
use crate::Result;
use graph::Node;

const MAX_DEPTH: u32 = 4000;
/// Far beyond any device's limit, which the launch is held to.
const MAX_THREADS: u64 = 1 << 16;

#[derive(Clone, Copy)]
struct Pointer {
    memory: usize,
    /// So many elements of so many bytes into it.
    offset: Option<(Id, u32)>,
}

/// The flags of the function or of a loop, made when a statement first sets them.
#[derive(Clone, Copy, Default)]
struct Exits {
    /// The rest of its body is skipped.
    skips: Option<usize>,
    ends: Option<usize>,
}

struct Reader<'a> {
    kernel: Kernel,
    target: &'a Target,
    /// 64-bit integers are read as 32-bit ones.
    narrow: bool,
    /// By the number of their node.
    variables: FxHashMap<usize, Vec<Id>>,
    pointers: FxHashMap<usize, Pointer>,
    values: FxHashMap<usize, Vec<Id>>,
    /// The list of statements that is being read.
    code: Vec<Statement>,
    /// The function's, then those of each loop around the current statement.
    exits: Vec<Exits>,
    /// The outermost of those that the last statement may have taken.
    exited: Option<usize>,
    /// The loops whose counters index local memory, and the stores so far, as if unrolled.
    indexing: u64,
    stores: u64,
    /// M, N and K for each memory of fragments.
    shapes: FxHashMap<usize, [u32; 3]>,
    /// The local memories that stand for arguments.
    privatized: Vec<usize>,
    exchanges: Exchanges,
    depth: u32,
}

pub(super) fn kernel(graph: &Json, target: &Target) -> Result<Kernel> {
    let function = Node::root(graph);
    let kernel = Kernel {
        expressions: Expressions::default(),
        memories: Vec::new(),
        scalars: Vec::new(),
        workgroup: workgroup(function.children(2))?,
        tile: None,
        body: Vec::new(),
    };
    let (variables, pointers, values, code, shapes) = Default::default();
    let mut reader = Reader {
        kernel,
        target,
        narrow: target.flag("supports_int64") == Some(false),
        variables,
        pointers,
        values,
        code,
        exits: vec![Exits::default()],
        exited: None,
        indexing: 0,
        stores: 0,
        shapes,
        privatized: Vec::new(),
        exchanges: Exchanges::new(target.shuffles()),
        depth: 0,
    };
    function.children(0).into_iter().try_for_each(|parameter| reader.parameter(parameter))?;
    let body = reader.block(function.child(1)?)?;
    let mut privatized = reader.privatized.iter().map(|&memory| &reader.kernel.memories[memory]);
    ensure!(
        privatized.all(|memory| memory.written || memory.accesses.is_empty()),
        Unsupported: "reads a buffer of the scope \"local\" that only other code writes"
    );
    let mut start = reader.cleared(reader.exits[0].skips);
    start.extend(body);
    Ok(Kernel { body: start, ..reader.kernel })
}

/// What a thread tag names: whether it counts threads, and the axis.
fn axis(tag: &str) -> Result<(bool, usize)> {
    let (level, name) = tag.split_once('.').unwrap_or_default();
    match (level, ["x", "y", "z"].iter().position(|&axis| axis == name)) {
        ("threadIdx" | "blockIdx", Some(axis)) => Ok((level == "threadIdx", axis)),
        _ => bail!(Unsupported: "binds a loop to {tag:?}, which Vulkan lacks"),
    }
}

fn workgroup(launches: Vec<Node>) -> Result<[u32; 3]> {
    let mut sizes = [None; 3];
    for launch in launches {
        let (tag, extent) = (launch.text(0), launch.child(2)?);
        let (true, axis) = axis(tag)? else { continue };
        let (Ok(size @ 1..), "IntImm") = (extent.text(0).parse::<u32>(), extent.kind()) else {
            bail!(Unsupported: "needs a constant, positive extent for {tag} on Vulkan");
        };
        let first = *sizes[axis].get_or_insert(size);
        ensure!(first == size, "gives {tag} the extents {first} and {size}");
    }
    let sizes = sizes.map(|size| size.unwrap_or(1));
    let threads = sizes.iter().fold(1u64, |all, &size| all.saturating_mul(size.into()));
    ensure!(threads <= MAX_THREADS, Limit: "has {threads} threads in a workgroup");
    Ok(sizes)
}

impl Reader<'_> {
    fn parameter(&mut self, node: Node) -> Result<()> {
        if node.is_pointer() {
            ensure!(self.kernel.scalars.is_empty(), "takes a buffer after a scalar");
            let memory = self.kernel.allocate(Space::Buffer, 0);
            self.pointers.insert(node.number, Pointer { memory, offset: None });
            return Ok(());
        }
        let (ty, 1) = self.type_of(node)? else { bail!(Unsupported: "takes a vector argument") };
        // TVM's runtime passes no narrower ones, and no `uint64`.
        let passed = match (ty.kind, ty.bits) {
            (Kind::Float, 16) => Type { bits: 32, ..ty },
            (Kind::Uint, 64) => Type { kind: Kind::Int, ..ty },
            (_, ..32) => Type::INT,
            _ => ty,
        };
        let scalar = self.kernel.expressions.add(passed, Op::Scalar(self.kernel.scalars.len()));
        self.kernel.scalars.push(passed);
        let value = self.kernel.expressions.cast(scalar, ty);
        self.define(node, vec![value]);
        Ok(())
    }

    fn type_of(&self, node: Node) -> Result<(Type, usize)> {
        let (ty, lanes) = node.ty()?;
        Ok((if self.narrow && is_long(node) { Type { bits: 32, ..ty } } else { ty }, lanes))
    }

    fn define(&mut self, variable: Node, values: Vec<Id>) {
        if self.variables.insert(variable.number, values).is_some() {
            self.values.clear();
        }
    }

    /// Runs one level of the recursion.
    fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        ensure!(self.depth <= MAX_DEPTH, Limit: "nests more than {MAX_DEPTH} levels deep");
        let result = work(self);
        self.depth -= 1;
        result
    }

    /// Gives the statements that `work` makes, beside its result.
    fn apart<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(Vec<Statement>, T)> {
        let outer = std::mem::take(&mut self.code);
        let result = work(self)?;
        Ok((std::mem::replace(&mut self.code, outer), result))
    }

    /// Refuses what would be wrong in 32 bits.
    fn needs_int64(&self, what: impl std::fmt::Display) -> Result<()> {
        ensure!(!self.narrow, Unsupported: "{what}, and the target has supports_int64=False");
        Ok(())
    }
}

fn is_long(node: Node) -> bool {
    node.ty().is_ok_and(|(ty, _)| ty.is_integer() && ty.bits == 64)
}
