//! What one kernel of a module takes and needs.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use rspirv::dr::{Function, Instruction, Operand};
use rspirv::spirv::{BuiltIn, Decoration, ExecutionMode, ExecutionModel, Op, Word};

use super::addresses::Addressed;
use super::constants::{self, Extent, Shape};
use super::features::Needs;
use super::ir::{Ir, Operands, Type, body, live_ids};
use super::pointers::{self, Pointers};
use super::variables::{self, Buffer, Passing, Variables, address_binding};
use crate::Result;
use crate::reflection::Number;

/// What every Vulkan 1.1 device takes, and the first with the `StorageBuffer` class.
const OLDEST_VERSION: (u8, u8) = (1, 3);

/// What a kernel takes and needs.
#[derive(Clone)]
pub struct Interface {
    /// The buffers that it really uses, by ascending binding, and then its addresses.
    pub buffers: Vec<BufferUse>,
    /// The end of the last member of its last block of scalars; 0 if it uses none.
    pub scalar_bytes: u32,
    /// The device features that the rewritten code needs, beside those of its [`super::Access`].
    pub features: Vec<&'static str>,
    /// The SPIR-V version of the rewritten code.
    pub version: (u8, u8),
    /// Whether it can be rewritten for [`super::Access::Addresses`].
    pub takes_addresses: bool,
    /// No other access serves, since addresses are among its scalars.
    pub needs_addresses: bool,
    pub(super) name: String,
    pub(super) ir: Arc<Ir>,
    pub(super) passing: Passing,
    live: HashSet<Word>,
    workgroup: [Extent; 3],
}

/// How a kernel uses one buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferUse {
    /// With its set, by [`super::SET_STRIDE`]; or an [`address_binding`].
    pub binding: u32,
    /// It stores to the buffer, or might.
    pub writes: bool,
    /// What the buffer's origin must be a multiple of: the size of its largest scalar.
    pub alignment: u32,
    /// The alignment of the origin at which its vectors load fastest. At least `alignment`.
    pub vector_alignment: u32,
    /// If not, only descriptors reach it, and its offset in the argument block must be 0.
    pub any_origin: bool,
    /// The type of its scalars, if they have one type.
    pub element: Option<Number>,
}

impl Interface {
    /// The workgroup's size and shared memory, given (`SpecId`, value) pairs.
    pub fn shape(&self, constants: &[(u32, u32)]) -> Result<Shape> {
        self.bare_shape(constants).map_err(|cause| cause.in_kernel(&self.name))
    }

    /// What the code calls a buffer, if it names it.
    pub fn buffer_name(&self, binding: u32) -> Option<&str> {
        let is_buffer =
            |id| self.live.contains(&id) && variables::binding(&self.ir, id) == Ok(Some(binding));
        let names = self.ir.module.debug_names.iter().filter(|each| is_buffer(each.id(0)));
        names.map(|each| each.text(1)).find(|name| !name.is_empty())
    }

    pub(super) fn bare_shape(&self, constants: &[(u32, u32)]) -> Result<Shape> {
        constants::shape(&self.ir, &self.live, self.workgroup, constants)
    }
}

impl std::fmt::Debug for Interface {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        (formatter.debug_struct("Interface"))
            .field("buffers", &self.buffers)
            .field("scalar_bytes", &self.scalar_bytes)
            .field("features", &self.features)
            .finish_non_exhaustive()
    }
}

/// An entry point, with all that the rewrite needs to know of it.
pub(super) struct Kernel<'a> {
    pub interface: Interface,
    pub entry: &'a Instruction,
    pub functions: Vec<&'a Function>,
    pub buffers: BTreeMap<Word, Buffer>,
    /// Where each block of scalars begins.
    pub scalars: BTreeMap<Word, u32>,
    pub pointers: Pointers,
    pub needs: Needs,
}

pub(super) fn entries(ir: &Ir) -> impl Iterator<Item = &Instruction> {
    let compute = Operand::ExecutionModel(ExecutionModel::GLCompute);
    ir.module.entry_points.iter().filter(move |entry| entry.operands.first() == Some(&compute))
}

pub(super) fn entry<'a>(ir: &'a Ir, name: &str) -> Result<&'a Instruction> {
    let Some(entry) = entries(ir).find(|entry| entry.text(2) == name) else {
        let names: Vec<&str> = entries(ir).map(|entry| entry.text(2)).collect();
        bail!("the program has no compute kernel named {name:?}; it has {names:?}");
    };
    Ok(entry)
}

impl<'a> Kernel<'a> {
    pub(super) fn find(ir: &'a Arc<Ir>, name: &str, passing: &Passing) -> Result<Kernel<'a>> {
        Kernel::read(ir, entry(ir, name)?, passing).map_err(|cause| cause.in_kernel(name))
    }

    fn read(ir: &'a Arc<Ir>, entry: &'a Instruction, passing: &Passing) -> Result<Kernel<'a>> {
        let functions = called_functions(ir, entry.id(1))?;
        let live = live_ids(functions.iter().copied(), &ir.module.types_global_values);
        ensure!(
            !live.iter().any(|id| ir.types.get(id) == Some(&Type::Opaque)),
            Unsupported: "uses an image, a sampler or the like; kernels take only buffers and scalars"
        );
        if let Some(op) = ir.unsupported.iter().filter(|f| live.contains(f.0)).map(|f| f.1).min() {
            bail!(Unsupported: "uses Op{op:?}, which is not supported");
        }
        let variables = Variables::sort(ir, &live, &passing.uniforms)?;
        let pointers = pointers::trace(ir, &functions, &variables.blocks)?;
        for (id, _) in &variables.blocks {
            let usage = pointers.usage.get(id).copied().unwrap_or_default();
            let writes = usage.writes && usage.escapes.is_none();
            match (variables.buffers.get(id), usage.escapes) {
                (Some(buffer), _) => ensure!(!buffer.is_uniform || !writes, "writes to a uniform"),
                (None, None) => ensure!(!writes, "writes to its scalars"),
                (None, Some(op)) => {
                    bail!(Unsupported: "uses its scalars in an Op{op:?} that is not supported")
                }
            }
        }
        let addressed = Addressed::of(ir, &functions, &live, &passing.addresses)?;
        let stored = variables.buffers.values().map(|buffer| buffer.contents.scalar_sizes);
        let stored = stored.fold(addressed.scalar_sizes, |all, sizes| all | sizes);
        let needs = Needs::of(ir, &functions, &live, stored)?;
        let takes_addresses =
            pointers.usage.values().all(|usage| usage.escapes.is_none() && !usage.measures);
        let needs_addresses = !passing.addresses.is_empty();
        ensure!(
            takes_addresses || !needs_addresses,
            Unsupported: "takes addresses beside a buffer that needs a descriptor, as for its length"
        );
        let mut features = needs.features();
        features.extend(needs_addresses.then_some("buffer_addresses"));
        let mut buffers = buffer_uses(&variables.buffers, &pointers);
        buffers.extend(passing.addresses.iter().map(|&offset| BufferUse {
            binding: address_binding(offset),
            // Addresses are not traced.
            writes: true,
            alignment: addressed.alignment,
            vector_alignment: addressed.alignment,
            any_origin: true,
            element: None,
        }));
        let interface = Interface {
            buffers,
            scalar_bytes: variables.scalar_bytes,
            features,
            version: ir.version().max(OLDEST_VERSION),
            takes_addresses,
            needs_addresses,
            name: entry.text(2).to_owned(),
            ir: Arc::clone(ir),
            passing: passing.clone(),
            workgroup: workgroup(ir, entry.id(1))?,
            live,
        };
        let Variables { buffers, scalars, .. } = variables;
        Ok(Kernel { interface, entry, functions, buffers, scalars, pointers, needs })
    }
}

/// The entry's function and all that it calls, in the module's order.
pub(super) fn called_functions(ir: &Ir, entry: Word) -> Result<Vec<&Function>> {
    let head = ir.function(entry).filter(|f| f.parameters.is_empty()).and_then(|f| f.def.as_ref());
    ensure!(
        head.is_some_and(|head| *ir.ty(head.result_type()) == Type::Void),
        "is not a function without parameters and result"
    );
    let mut positions = BTreeSet::new();
    let mut pending = vec![entry];
    while let Some(id) = pending.pop() {
        if let Some(&position) = ir.functions.get(&id)
            && positions.insert(position)
        {
            let calls = body(&ir.module.functions[position]).filter(|i| i.op() == Op::FunctionCall);
            pending.extend(calls.map(|call| call.id(0)));
        }
    }
    Ok(positions.into_iter().map(|position| &ir.module.functions[position]).collect())
}

fn buffer_uses(buffers: &BTreeMap<Word, Buffer>, pointers: &Pointers) -> Vec<BufferUse> {
    let mut uses = BTreeMap::new();
    for (id, &Buffer { binding, ref contents, is_uniform }) in buffers {
        let usage = pointers.usage.get(id).copied().unwrap_or_default();
        let element = contents.numbers.first().copied().filter(|_| contents.numbers.len() == 1);
        let all = uses.entry(binding).or_insert(BufferUse {
            binding,
            writes: false,
            alignment: 1,
            vector_alignment: 1,
            any_origin: true,
            element,
        });
        all.writes |= usage.writes && !is_uniform;
        all.element = element.filter(|_| all.element == element);
        all.alignment = all.alignment.max(contents.alignment());
        all.vector_alignment =
            all.vector_alignment.max(contents.vector_alignment).max(all.alignment);
        all.any_origin &= usage.escapes.is_none();
    }
    uses.into_values().collect()
}

pub(super) fn workgroup(ir: &Ir, function: Word) -> Result<[Extent; 3]> {
    let mut extents = None;
    for mode in ir.module.execution_modes.iter().filter(|mode| mode.id(0) == function) {
        extents = match mode.operands.get(1) {
            Some(Operand::ExecutionMode(ExecutionMode::LocalSize)) => {
                Some([2, 3, 4].map(|at| Extent::Literal(mode.literal(at))))
            }
            Some(Operand::ExecutionMode(ExecutionMode::LocalSizeId)) => {
                Some([2, 3, 4].map(|at| Extent::Constant(mode.id(at))))
            }
            Some(other) => {
                bail!(Unsupported: "has the execution mode {other}, which is not supported")
            }
            None => extents,
        };
    }
    // The built-in constant, where there is one, overrides the execution mode.
    let built_in = ir.module.types_global_values.iter().find(|global| {
        matches!(global.op(), Op::ConstantComposite | Op::SpecConstantComposite)
            && ir.decoration(global.result(), Decoration::BuiltIn)
                == Some(BuiltIn::WorkgroupSize as u32)
    });
    let overriding = built_in.map(|size| [0, 1, 2].map(|at| Extent::Constant(size.id(at))));
    let Some(extents) = overriding.or(extents) else { bail!("has no workgroup size") };
    Ok(extents)
}
