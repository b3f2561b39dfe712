//! Turns a thread's share of a tile into variables, which drivers keep in registers.
//!
//! For `store_in(Register)` at the level of a workgroup, Halide gives every thread an array for the
//! whole tile, indexed by the thread's position plus a constant. Drivers leave that in memory, and
//! NVIDIA's fails on a large one.

use std::collections::{BTreeMap, HashMap};

use rspirv::dr::{self, Instruction};
use rspirv::spirv::{Op, StorageClass, Word};

use super::ir::{Ir, Operands, Type, body};

/// Bounds the work on a long sum.
const MOST_TERMS: usize = 8;

/// A 32-bit integer as a constant plus multiples of values that don't change during a call.
#[derive(Clone, Default)]
struct Sum {
    terms: BTreeMap<Word, u32>,
    constant: u32,
}

impl Sum {
    fn plus(mut self, other: &Self, factor: u32) -> Self {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        for (&value, multiple) in &other.terms {
            let own = self.terms.entry(value).or_default();
            *own = own.wrapping_add(multiple.wrapping_mul(factor));
        }
        self.terms.retain(|_, multiple| *multiple != 0);
        self
    }

    fn as_constant(&self) -> Option<u32> {
        self.terms.is_empty().then_some(self.constant)
    }
}

struct Sums<'a> {
    ir: &'a Ir,
    known: HashMap<Word, Sum>,
}

impl<'a> Sums<'a> {
    fn new(ir: &'a Ir, function: &dr::Function) -> Self {
        let mut sums = Self { ir, known: HashMap::new() };
        for (position, block) in function.blocks.iter().enumerate() {
            for each in &block.instructions {
                if !matches!(ir.ty(each.result_type()), Type::Int { bits: 32, .. }) {
                    continue;
                }
                // The first block runs once in a call.
                let itself = || Sum { terms: [(each.result(), 1)].into(), constant: 0 };
                let sum = sums.work_out(each).filter(|sum| sum.terms.len() <= MOST_TERMS);
                if let Some(sum) = sum.or_else(|| (position == 0).then(itself)) {
                    sums.known.insert(each.result(), sum);
                }
            }
        }
        sums
    }

    fn of(&self, id: Word) -> Option<Sum> {
        let constant = |value| Sum { constant: value as u32, ..Sum::default() };
        self.known.get(&id).cloned().or_else(|| self.ir.integer(id).map(constant))
    }

    fn work_out(&self, instruction: &Instruction) -> Option<Sum> {
        let operand = |index| self.of(instruction.id(index));
        let times = |value, factor| Some(Sum::default().plus(&operand(value)?, factor));
        match instruction.op() {
            Op::Bitcast | Op::CopyObject => operand(0),
            Op::IAdd => Some(operand(0)?.plus(&operand(1)?, 1)),
            Op::ISub => Some(operand(0)?.plus(&operand(1)?, u32::MAX)),
            Op::IMul => match operand(0)?.as_constant() {
                Some(factor) => times(1, factor),
                None => times(0, operand(1)?.as_constant()?),
            },
            Op::ShiftLeftLogical => times(0, 1u32.checked_shl(operand(1)?.as_constant()?)?),
            _ => None,
        }
    }
}

/// An array whose indices differ only by constants.
#[derive(Default)]
struct Share {
    terms: Option<BTreeMap<Word, u32>>,
    /// For each constant, the type and the ids of the pointers to that element.
    elements: BTreeMap<u32, (Word, Vec<Word>)>,
}

/// The module must have been checked. Its index stays good, since no id is added or retyped.
pub(super) fn scatter(ir: &mut Ir) {
    let mut functions = std::mem::take(&mut ir.module.functions);
    for function in &mut functions {
        let shares = find_shares(ir, function);
        if !shares.is_empty() {
            replace(function, &shares);
        }
    }
    ir.module.functions = functions;
}

fn find_shares(ir: &Ir, function: &dr::Function) -> BTreeMap<Word, Share> {
    let is_array = |id| ir.pointer(id).is_some_and(|p| matches!(ir.ty(p.1), Type::Array { .. }));
    let uninitialized = body(function).filter(|v| v.op() == Op::Variable && v.operands.len() == 1);
    let arrays = uninitialized.map(Operands::result).filter(|&id| is_array(id));
    let mut shares: BTreeMap<_, _> = arrays.map(|id| (id, Share::default())).collect();
    if shares.is_empty() {
        return shares;
    }
    let sums = Sums::new(ir, function);
    for each in body(function) {
        let is_chain = matches!(each.op(), Op::AccessChain | Op::InBoundsAccessChain);
        if let Some(share) = shares.get_mut(&each.id(0)).filter(|_| is_chain)
            && each.operands.len() == 2
            && let Some(index) = sums.of(each.id(1)).filter(|index| !index.terms.is_empty())
            && *share.terms.get_or_insert_with(|| index.terms.clone()) == index.terms
        {
            let element = share.elements.entry(index.constant);
            element.or_insert((each.result_type(), Vec::new())).1.push(each.result());
        } else {
            each.ids().for_each(|id| drop(shares.remove(&id)));
        }
    }
    shares
}

/// The first pointer to each element becomes a variable, and stands in for the others.
fn replace(function: &mut dr::Function, shares: &BTreeMap<Word, Share>) {
    let (mut variables, mut renamed) = (Vec::new(), HashMap::new());
    for (ty, pointers) in shares.values().flat_map(|share| share.elements.values()) {
        let class = vec![StorageClass::Function.into()];
        variables.push(Instruction::new(Op::Variable, Some(*ty), Some(pointers[0]), class));
        renamed.extend(pointers.iter().map(|&pointer| (pointer, pointers[0])));
    }
    for block in &mut function.blocks {
        let gone = |id| renamed.contains_key(&id) || shares.contains_key(&id);
        block.instructions.retain(|each| !gone(each.result()));
        let operands = block.instructions.iter_mut().flat_map(|each| &mut each.operands);
        for id in operands.filter_map(dr::Operand::id_ref_any_mut) {
            *id = renamed.get(id).copied().unwrap_or(*id);
        }
    }
    function.blocks[0].instructions.splice(0..0, variables);
}
