//! Drops integer arithmetic whose result is never used, also where it passes through variables.

use rspirv::dr::{Function, Instruction, Operand};
use rspirv::spirv::{Op, Word};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::spirv::ir::Operands;

pub(super) fn prune(function: &mut Function) {
    let code = || function.blocks.iter().flat_map(|block| &block.instructions);
    let variables =
        FxHashSet::from_iter(code().filter(|each| each.op() == Op::Variable).map(Operands::result));
    let (mut makers, mut pending) = (FxHashMap::<Word, Vec<&Instruction>>::default(), Vec::new());
    for each in code() {
        match only_effect(each, &variables) {
            Some(id) => makers.entry(id).or_default().push(each),
            None => pending.push(each),
        }
    }
    while let Some(each) = pending.pop() {
        let used = each.operands.iter().filter_map(Operand::id_ref_any);
        pending.extend(used.filter_map(|id| makers.remove(&id)).flatten());
    }
    let unused = FxHashSet::from_iter(makers.into_keys());
    for block in &mut function.blocks {
        let serves = |id| !unused.contains(&id);
        block.instructions.retain(|each| only_effect(each, &variables).is_none_or(serves));
    }
}

/// The value that an instruction makes, or the variable that it sets, if it does nothing else.
fn only_effect(each: &Instruction, variables: &FxHashSet<Word>) -> Option<Word> {
    use Op::*;
    match each.op() {
        Store => Some(each.id(0)).filter(|id| variables.contains(id)),
        Load => each.result_id.filter(|_| variables.contains(&each.id(0))),
        Variable | Phi | Select | CompositeExtract | IAdd | ISub | IMul | UMulExtended | Not
        | BitwiseAnd | BitwiseOr | BitwiseXor | ShiftLeftLogical | ShiftRightLogical
        | ShiftRightArithmetic | ULessThan => each.result_id,
        _ => None,
    }
}
