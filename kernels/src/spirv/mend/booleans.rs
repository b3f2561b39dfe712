//! Halide takes a bool for an unsigned integer of one bit, in `==`, `<`, `&`, `min` and the like.

use rspirv::dr::Instruction;
use rspirv::spirv::{GlslStd450Op, Op};

use super::Code;
use crate::spirv::ir::{Class, Ir, Operands, ids};

/// Replaces integer instructions on bools with logical ones.
pub(super) fn mend(ir: &Ir, instruction: &Instruction, code: &mut Code) -> Option<()> {
    let is_extended = |op| instruction.literal(1) == op as u64;
    // The logical instruction, and which operand it needs negated.
    let (op, negated) = match instruction.op() {
        Op::Not => (Op::LogicalNot, None),
        Op::BitwiseAnd => (Op::LogicalAnd, None),
        Op::BitwiseOr => (Op::LogicalOr, None),
        Op::IEqual => (Op::LogicalEqual, None),
        Op::INotEqual | Op::BitwiseXor => (Op::LogicalNotEqual, None),
        Op::ULessThan => (Op::LogicalAnd, Some(0)),
        Op::ULessThanEqual => (Op::LogicalOr, Some(0)),
        Op::UGreaterThan => (Op::LogicalAnd, Some(1)),
        Op::UGreaterThanEqual => (Op::LogicalOr, Some(1)),
        Op::ExtInst if is_extended(GlslStd450Op::UMin) => (Op::LogicalAnd, None),
        Op::ExtInst if is_extended(GlslStd450Op::UMax) => (Op::LogicalOr, None),
        _ => return None,
    };
    let skipped = usize::from(instruction.op() == Op::ExtInst);
    let mut operands: Vec<_> = instruction.ids().skip(skipped).collect();
    let ty = ir.type_of(*operands.first()?);
    let count = if op == Op::LogicalNot { 1 } else { 2 };
    ir.numeric(ty).filter(|numeric| numeric.class == Class::Bool && operands.len() == count)?;
    if let Some(index) = negated {
        operands[index] = code.push(Op::LogicalNot, ty, ids(&[operands[index]]));
    }
    code.finish(instruction, op, ids(&operands));
    Some(())
}
