//! Follows pointers from the blocks' variables to their uses.

use std::collections::HashMap;

use rspirv::dr::{Function, Instruction};
use rspirv::spirv::{Op, Word};

use super::ir::{Ir, Operands, Type, body};
use super::layout::{Layout, is_small};
use crate::Result;

/// What a pointer points at: `offset + Σ index × stride` bytes into a variable.
#[derive(Clone)]
pub(crate) struct Place {
    pub variable: Word,
    pub layout: Layout,
    pub offset: i64,
    /// (The index's id, its stride).
    pub indices: Vec<(Word, u32)>,
}

impl Place {
    pub(crate) fn part(&self, layout: Layout, offset: i64) -> Place {
        Place { layout, offset: self.offset.wrapping_add(offset), ..self.clone() }
    }

    fn step(&mut self, ir: &Ir, index: Word) -> Result<()> {
        let constant = ir.integer(index);
        let (layout, offset) = if let Type::Struct(_) = ir.ty(self.layout.ty) {
            let (member, offset) = self.layout.member(ir, constant.unwrap_or(0) as u32)?;
            (member, offset.into())
        } else {
            let (element, stride) = self.layout.element(ir)?;
            if constant.is_none() {
                self.indices.push((index, stride));
            }
            (element, constant.unwrap_or(0).wrapping_mul(stride.into()))
        };
        self.layout = layout;
        self.offset = self.offset.wrapping_add(offset);
        Ok(())
    }
}

/// What a kernel does with one variable.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub writes: bool,
    /// It asks for a runtime array's length.
    pub measures: bool,
    /// An instruction that takes a pointer into it in a way that the rewrite can't express.
    pub escapes: Option<Op>,
}

pub(crate) struct Pointers {
    pub places: HashMap<Word, Place>,
    pub usage: HashMap<Word, Usage>,
}

/// Whether the instruction only makes one pointer from another.
pub(crate) fn derives(instruction: &Instruction) -> bool {
    matches!(instruction.op(), Op::AccessChain | Op::InBoundsAccessChain | Op::CopyObject)
}

pub(crate) fn is_atomic(op: Op) -> bool {
    op == Op::AtomicFAddEXT || (Op::AtomicLoad as u32..=Op::AtomicXor as u32).contains(&(op as u32))
}

/// `blocks` gives each variable with its type.
pub(crate) fn trace(ir: &Ir, functions: &[&Function], blocks: &[(Word, Word)]) -> Result<Pointers> {
    let instructions = || functions.iter().flat_map(|function| body(function));
    let mut places = HashMap::new();
    for &(variable, ty) in blocks {
        let place = Place { variable, layout: Layout::of(ty), offset: 0, indices: Vec::new() };
        places.insert(variable, place);
    }
    for each in instructions().filter(|each| derives(each)) {
        let Some(mut place) = places.get(&each.id(0)).cloned() else { continue };
        each.ids().skip(1).try_for_each(|index| place.step(ir, index))?;
        places.insert(each.result(), place);
    }
    // A second pass, because a phi may use a pointer that is made further down.
    let mut usage: HashMap<Word, Usage> = HashMap::new();
    for each in instructions().filter(|each| !derives(each)) {
        for (position, id) in each.ids().enumerate() {
            let Some(place) = places.get(&id) else { continue };
            let usage = usage.entry(place.variable).or_default();
            let (plain, writes) = match (each.op(), position) {
                (op @ (Op::Load | Op::Store), 0) => {
                    (is_small(ir, place.layout.ty), op == Op::Store)
                }
                (op, 0) if is_atomic(op) => (true, op != Op::AtomicLoad),
                (Op::ArrayLength, 0) => (true, false),
                (Op::CooperativeMatrixLoadKHR, 0) | (Op::CopyMemory, 1) => (false, false),
                _ => (false, true),
            };
            usage.writes |= writes;
            usage.measures |= each.op() == Op::ArrayLength;
            usage.escapes = usage.escapes.or((!plain).then_some(each.op()));
        }
    }
    Ok(Pointers { places, usage })
}
