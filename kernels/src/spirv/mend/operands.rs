//! Halide leaves out two conversions: it does every `lerp` in 32 bits and doesn't convert back,
//! and in version 19 it selects between scalar infinities in a vector's `pow`.

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{Op, Word};

use super::Code;
use crate::spirv::ir::{Class, Ir, Operands, ids};

/// Converts or broadcasts float operands to the type that the instruction takes.
pub(super) fn mend(ir: &Ir, instruction: &Instruction, code: &mut Code) -> Option<()> {
    let count = instruction.operands.len();
    let (ty, positions) = match instruction.op() {
        Op::FNegate | Op::FAdd | Op::FSub | Op::FMul | Op::FDiv | Op::FRem => {
            (instruction.result_type(), 0..count)
        }
        Op::Select => (instruction.result_type(), 1..count),
        Op::Store => (ir.pointer(instruction.id(0))?.1, 1..2),
        _ => return None,
    };
    let mut mended = None;
    for position in positions {
        if let Some(value) = convert(ir, instruction.id(position), ty, code) {
            mended.get_or_insert_with(|| instruction.clone()).operands[position] =
                Operand::IdRef(value);
        }
    }
    mended.map(|mended| code.instructions.push(mended))
}

fn convert(ir: &Ir, value: Word, ty: Word, code: &mut Code) -> Option<Word> {
    let float = |ty| ir.numeric(ty).filter(|numeric| numeric.class == Class::Float);
    let (from, to) = (float(ir.type_of(value))?, float(ty)?);
    if from.lanes == to.lanes && from.bits == 32 && to.bits != 32 {
        Some(code.push(Op::FConvert, ty, ids(&[value])))
    } else if from.bits == to.bits && from.lanes == 1 && to.lanes > 1 {
        Some(code.push(Op::CompositeConstruct, ty, ids(&vec![value; to.lanes as usize])))
    } else {
        None
    }
}
