//! Turns what Halide emits, and some drivers forgive, into valid SPIR-V.

mod booleans;
mod operands;
pub(super) mod wide_vectors;

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{Op, Word};

use super::ir::{Ir, MAX_NEW_IDS};
use crate::Result;

/// Mends instructions whose operands have the wrong type. It comes before the checks.
pub(super) fn mistyped(ir: &mut Ir) -> Result<()> {
    replace(ir, |ir, each, code| {
        Ok(booleans::mend(ir, each, code).or_else(|| operands::mend(ir, each, code)).is_some())
    })
}

/// The code that replaces a block's.
struct Code {
    instructions: Vec<Instruction>,
    next_id: Word,
}

impl Code {
    fn push(&mut self, op: Op, ty: Word, operands: Vec<Operand>) -> Word {
        self.instructions.push(Instruction::new(op, Some(ty), Some(self.next_id), operands));
        self.next_id += 1;
        self.next_id - 1
    }

    /// Ends the replacement of `original`, keeping its result.
    fn finish(&mut self, original: &Instruction, op: Op, operands: Vec<Operand>) {
        let (ty, id) = (original.result_type, original.result_id);
        self.instructions.push(Instruction::new(op, ty, id, operands));
    }
}

/// Replaces each instruction for which `mend` writes code and returns true.
fn replace(
    ir: &mut Ir,
    mut mend: impl FnMut(&Ir, &Instruction, &mut Code) -> Result<bool>,
) -> Result<()> {
    let mut functions = std::mem::take(&mut ir.module.functions);
    let mut code = Code { instructions: Vec::new(), next_id: ir.bound() };
    for block in functions.iter_mut().flat_map(|function| &mut function.blocks) {
        for instruction in std::mem::take(&mut block.instructions) {
            ensure!(code.next_id - ir.bound() < MAX_NEW_IDS, "it is too large to mend");
            if !mend(ir, &instruction, &mut code)? {
                code.instructions.push(instruction);
            }
        }
        block.instructions = std::mem::take(&mut code.instructions);
    }
    ir.module.functions = functions;
    ir.set_bound(code.next_id);
    Ok(())
}
