//! Adds code to the functions of a module that exists.

use rspirv::dr::{Block, Function, Instruction};
use rspirv::spirv::{Op, StorageClass, Word};

use super::{Builder, Scalar, Value, Variable};
use crate::spirv::emit::Emitter;
use crate::spirv::ir::{Operands, ids};

impl Builder {
    /// `emit` holds the module's globals. The new code can use no instruction of `GLSL.std.450`.
    pub(crate) fn extending(emit: Emitter) -> Self {
        let builder = Self::new();
        builder.0.borrow_mut().emit = emit;
        builder
    }

    /// A variable that all functions of a thread see. It holds 0 at the start.
    pub(crate) fn private(&self) -> Variable<'_> {
        let (ty, zero) = (self.type_id(Scalar::U32), self.word(0u32).id());
        let id = self.emit(|emit| {
            let pointer = emit.pointer_type(StorageClass::Private, ty);
            let operands = [vec![StorageClass::Private.into()], ids(&[zero])].concat();
            emit.declare(Op::Variable, Some(pointer), operands)
        });
        Variable { builder: self, id, ty: Scalar::U32, high: None }
    }

    /// Starts a block, after the last one has ended.
    pub(crate) fn begin(&self, label: Word) {
        self.0.borrow_mut().current.label = label;
    }

    /// That of the block which is being written.
    pub(crate) fn label(&self) -> Word {
        self.0.borrow().current.label
    }

    pub(crate) fn push(&self, instruction: Instruction) {
        self.emit(|emit| emit.code.push(instruction));
    }

    pub(crate) fn end(&self, terminator: &Instruction) {
        self.0.borrow_mut().end_block(terminator.op(), terminator.operands.clone(), 0);
    }

    /// Goes on in a new block.
    pub(crate) fn step_to(&self, label: Word) {
        self.jump(label, label);
    }

    /// Makes the instruction only if the condition holds. If not, its result is 0.
    pub(crate) fn only_if(&self, condition: Value, instruction: &Instruction) {
        let (ty, [made], mut ends) = (instruction.result_type, self.labels(), [0; 2]);
        self.branch(condition, |holds| {
            if holds {
                self.push(Instruction { result_id: ty.and(Some(made)), ..instruction.clone() });
            }
            ends[usize::from(holds)] = self.label();
            Vec::new()
        });
        if ty.is_some() {
            let zero = self.emit(|emit| emit.share(Op::ConstantNull, ty, Vec::new()));
            let operands = ids(&[zero, ends[0], made, ends[1]]);
            self.push(Instruction::new(Op::Phi, ty, instruction.result_id, operands));
        }
    }

    /// The blocks that have ended since the last call.
    pub(crate) fn take_blocks(&self) -> Vec<Block> {
        std::mem::take(&mut self.0.borrow_mut().current.blocks)
    }

    /// The globals, and the functions that [`Self::call`] made.
    pub(crate) fn into_parts(self) -> (Emitter, Vec<Function>) {
        let state = self.0.into_inner();
        (state.emit, state.functions)
    }
}
