//! Lists a kernel's parameters: its buffers by binding, its scalars, and its constants.

use rspirv::dr::Instruction;
use rspirv::spirv::{Decoration, Op, Word};

use super::interface::{called_functions, entries, workgroup};
use super::ir::{Ir, Operands, Type, live_ids};
use super::layout::Layout;
use super::variables::{Block, Variables};
use super::{addresses, constants};
use crate::Result;
use crate::reflection::{Kind, Number, Parameter, Reflection};

pub(super) fn reflect(ir: &Ir, entry: &Instruction, buffers: &[&str]) -> Result<Reflection> {
    let live = live_ids(called_functions(ir, entry.id(1))?, &ir.module.types_global_values);
    // A kernel that is alone takes all that is declared, so a change to its body keeps its signature.
    let is_alone = entries(ir).count() == 1;
    let mut blocks = Vec::new();
    for id in ir.module.types_global_values.iter().map(Operands::result) {
        match Block::read(ir, id) {
            block if live.contains(&id) => blocks.extend(block?),
            block if is_alone => blocks.extend(block.ok().flatten()),
            _ => {}
        }
    }
    blocks.sort_by_key(|block| block.binding);
    let is_named = |block: &Block| buffers.contains(&&*block_name(ir, block));
    let (bound, scalars): (Vec<_>, Vec<_>) = (blocks.into_iter())
        .partition(|block| block.is_storage || block.binding.is_some() && is_named(block));

    let mut list = List { ir, buffers, parameters: Vec::new() };
    bound.iter().for_each(|block| list.buffer(block));
    let uniforms = Vec::from_iter(bound.iter().filter(|b| !b.is_storage).flat_map(|b| b.binding));
    let mut variables = Variables::sort(ir, &live, &uniforms)?;
    for block in scalars {
        let start = variables.scalars.get(&block.id).copied();
        let start = start.map_or_else(|| variables.add_scalars(ir, block), Ok)?;
        list.scalars(Layout::of(block.ty), start, "", &block_name(ir, &block))?;
    }
    ir.module.types_global_values.iter().for_each(|global| list.constant(global));

    let shape = constants::shape(ir, &live, workgroup(ir, entry.id(1))?, &[]);
    let workgroup = shape.ok().map(|shape| shape.workgroup);
    Reflection { parameters: list.parameters, workgroup }.with_buffers(buffers)
}

fn name(ir: &Ir, id: Word, member: Option<u32>) -> Option<&str> {
    let text = |each: &'_ Instruction| match (each.op(), member) {
        (Op::Name, None) => Some(1),
        (Op::MemberName, Some(member)) if each.literal(1) == u64::from(member) => Some(2),
        _ => None,
    };
    let names = ir.module.debug_names.iter().filter(|each| each.id(0) == id);
    names.filter_map(|each| Some(each.text(text(each)?))).find(|name| !name.is_empty())
}

/// GLSL's blocks often have no variable's name, and code then knows a buffer by its one member.
fn block_name(ir: &Ir, block: &Block) -> String {
    let is_array = block.is_storage && ir.part_count(block.ty) == Some(1);
    let member = || name(ir, block.ty, Some(0)).filter(|_| is_array);
    let found = name(ir, block.id, None).or_else(member).or_else(|| name(ir, block.ty, None));
    match (found, block.binding) {
        (Some(name), _) => name.to_owned(),
        (None, Some(binding)) => format!("binding{binding}"),
        (None, None) => "scalars".to_owned(),
    }
}

fn only_number(ir: &Ir, layout: Layout) -> Option<Number> {
    let contents = layout.contents(ir).ok().filter(|contents| !contents.holds_addresses)?;
    contents.numbers.first().copied().filter(|_| contents.numbers.len() == 1)
}

/// How many numbers a type holds, unless structs are among them.
fn count(ir: &Ir, ty: Word) -> Option<u64> {
    match ir.ty(ty) {
        Type::Int { .. } | Type::Float { .. } => Some(1),
        _ => ir.part_count(ty)?.checked_mul(count(ir, ir.part(ty, None)?)?),
    }
}

struct List<'a> {
    ir: &'a Ir,
    buffers: &'a [&'a str],
    parameters: Vec<Parameter>,
}

impl List<'_> {
    fn add(&mut self, name: &str, kind: Kind, location: u32, bytes: u32, number: Option<Number>) {
        self.parameters.push(Parameter { name: name.to_owned(), kind, location, bytes, number });
    }

    fn buffer(&mut self, block: &Block) {
        let (binding, number) =
            (block.binding.unwrap_or(0), only_number(self.ir, Layout::of(block.ty)));
        match self.parameters.last_mut().filter(|last| last.location == binding) {
            Some(alias) => alias.number = number.filter(|_| alias.number == number),
            None => {
                let kind = if block.is_storage { Kind::Buffer } else { Kind::Uniform };
                self.add(&block_name(self.ir, block), kind, binding, 0, number);
            }
        }
    }

    /// `path` names the members that lead here, if they have names. `block` is for when they don't.
    fn scalars(&mut self, layout: Layout, offset: u32, path: &str, block: &str) -> Result<()> {
        let ir = self.ir;
        if let Type::Struct(members) = ir.ty(layout.ty) {
            for index in 0..members.len() as u32 {
                let path = match (name(ir, layout.ty, Some(index)), path) {
                    (Some(name), "") => name.to_owned(),
                    (Some(name), _) => format!("{path}.{name}"),
                    (None, _) if members.len() == 1 => path.to_owned(),
                    (None, "") => format!("{block}.{index}"),
                    (None, _) => format!("{path}.{index}"),
                };
                let (member, at) = layout.member(ir, index)?;
                self.scalars(member, offset + at, &path, block)?;
            }
            return Ok(());
        }
        let name = if path.is_empty() { block } else { path };
        let contents = layout.contents(ir)?;
        let (bytes, number) = (contents.bytes.unwrap_or(0), only_number(ir, layout));
        let is_integers = matches!(number, Some(Number::Unsigned(_) | Number::Signed(_)));
        if let Some(pointee) = addresses::pointee(ir, layout.ty) {
            self.add(name, Kind::Address, offset, 0, only_number(ir, Layout::of(pointee)));
        } else if bytes == 8 && is_integers && self.buffers.contains(&name) {
            self.add(name, Kind::Address, offset, 0, None);
        } else {
            let is_packed = |number: &Number| {
                count(ir, layout.ty)
                    .is_some_and(|n| n.checked_mul(number.bytes().into()) == Some(bytes))
            };
            self.add(name, Kind::Scalar, offset, bytes as u32, number.filter(is_packed));
        }
        Ok(())
    }

    fn constant(&mut self, global: &Instruction) {
        let Some(id) = self.ir.decoration(global.result(), Decoration::SpecId) else { return };
        if self.parameters.iter().any(|each| (each.kind, each.location) == (Kind::Constant, id)) {
            return;
        }
        // A launch gives each in 32 bits.
        let number = match *self.ir.ty(global.result_type()) {
            Type::Float { bits } => Number::Float(bits.min(32)),
            Type::Int { signed: true, .. } => Number::Signed(32),
            _ => Number::Unsigned(32),
        };
        let name = name(self.ir, global.result(), None).map_or(format!("constant{id}"), Into::into);
        self.add(&name, Kind::Constant, id, 0, Some(number));
    }
}
