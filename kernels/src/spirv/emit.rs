//! Makes instructions, and the types and constants that they need.

use std::collections::{HashMap, HashSet};

use rspirv::dr::{Function, Instruction, Operand};
use rspirv::spirv::{Decoration, Op, StorageClass, Word};

use super::ir::{Ir, Operands, ids, live_ids, plain};

pub(crate) struct Emitter {
    next_id: Word,
    /// Types and constants that may, or must, be declared only once.
    shared: HashMap<(Op, Option<Word>, Vec<Operand>), Word>,
    /// The pointer type of each block made so far, by storage class, member type and decorations.
    blocks: HashMap<(StorageClass, Word, Vec<Decoration>), Word>,
    pub globals: Vec<Instruction>,
    pub annotations: Vec<Instruction>,
    /// The code of the block that is being written.
    pub code: Vec<Instruction>,
}

impl Emitter {
    pub(crate) fn new(next_id: Word) -> Emitter {
        Emitter {
            next_id,
            shared: HashMap::new(),
            blocks: HashMap::new(),
            globals: Vec::new(),
            annotations: Vec::new(),
            code: Vec::new(),
        }
    }

    pub(crate) fn bound(&self) -> Word {
        self.next_id
    }

    pub(crate) fn new_id(&mut self) -> Word {
        self.next_id += 1;
        self.next_id - 1
    }

    /// Takes over a global of the original module.
    pub(crate) fn keep(&mut self, global: Instruction) {
        use Op::*;
        if matches!(global.op(), TypeBool | TypeInt | TypeFloat | TypeVector | TypeFunction) {
            let key = (global.op(), None, global.operands.clone());
            self.shared.entry(key).or_insert(global.result());
        }
        self.globals.push(global);
    }

    pub(crate) fn declare(&mut self, op: Op, ty: Option<Word>, operands: Vec<Operand>) -> Word {
        let id = self.new_id();
        self.globals.push(Instruction::new(op, ty, Some(id), operands));
        id
    }

    pub(crate) fn share(&mut self, op: Op, ty: Option<Word>, operands: Vec<Operand>) -> Word {
        let key = (op, ty, operands);
        if let Some(&id) = self.shared.get(&key) {
            return id;
        }
        let id = self.declare(op, ty, key.2.clone());
        self.shared.insert(key, id);
        id
    }

    /// Drops the globals that the functions don't need, and gives the ids that are left.
    pub(crate) fn keep_only_what_serves(&mut self, functions: &[Function]) -> HashSet<Word> {
        let live = live_ids(functions, &self.globals);
        self.globals.retain(|global| live.contains(&global.result()));
        self.annotations.retain(|annotation| live.contains(&annotation.id(0)));
        live
    }

    pub(crate) fn bool_type(&mut self) -> Word {
        self.share(Op::TypeBool, None, Vec::new())
    }

    pub(crate) fn uint_type(&mut self, bits: u32) -> Word {
        self.share(Op::TypeInt, None, vec![bits.into(), 0u32.into()])
    }

    pub(crate) fn pair_type(&mut self, element: Word) -> Word {
        self.share(Op::TypeVector, None, vec![Operand::IdRef(element), 2u32.into()])
    }

    pub(crate) fn pointer_type(&mut self, class: StorageClass, pointee: Word) -> Word {
        self.share(Op::TypePointer, None, vec![class.into(), Operand::IdRef(pointee)])
    }

    /// A new array type; a runtime array if it has no length.
    pub(crate) fn array_type(&mut self, element: Word, stride: u32, length: Option<u32>) -> Word {
        let array = match length.map(|length| self.uint(32, length.into())) {
            Some(length) => self.declare(Op::TypeArray, None, ids(&[element, length])),
            None => self.declare(Op::TypeRuntimeArray, None, ids(&[element])),
        };
        self.decorate(array, Decoration::ArrayStride, Some(stride));
        array
    }

    /// The type of a pointer to a block of one member, which has these decorations.
    pub(crate) fn block_type(
        &mut self,
        class: StorageClass,
        member: Word,
        decorations: &[Decoration],
    ) -> Word {
        let key = (class, member, decorations.to_vec());
        if let Some(&pointer) = self.blocks.get(&key) {
            return pointer;
        }
        let block = self.declare(Op::TypeStruct, None, ids(&[member]));
        self.decorate(block, Decoration::Block, None);
        let offset = vec![Decoration::Offset.into(), 0u32.into()];
        for rest in decorations.iter().map(|&each| vec![each.into()]).chain([offset]) {
            let operands = [vec![Operand::IdRef(block), 0u32.into()], rest].concat();
            self.annotations.push(plain(Op::MemberDecorate, operands));
        }
        let pointer = self.pointer_type(class, block);
        self.blocks.insert(key, pointer);
        pointer
    }

    pub(crate) fn variable(&mut self, class: StorageClass, pointer_type: Word) -> Word {
        self.declare(Op::Variable, Some(pointer_type), vec![class.into()])
    }

    pub(crate) fn decorate(&mut self, target: Word, decoration: Decoration, value: Option<u32>) {
        let mut operands = vec![Operand::IdRef(target), decoration.into()];
        operands.extend(value.map(Operand::LiteralBit32));
        self.annotations.push(plain(Op::Decorate, operands));
    }

    pub(crate) fn bind(&mut self, variable: Word, binding: u32) {
        self.decorate(variable, Decoration::DescriptorSet, Some(0));
        self.decorate(variable, Decoration::Binding, Some(binding));
    }

    /// An unsigned constant of 32 or 64 bits; a negative value wraps.
    pub(crate) fn uint(&mut self, bits: u32, value: i64) -> Word {
        let ty = self.uint_type(bits);
        let literal = if bits == 64 { (value as u64).into() } else { (value as u32).into() };
        self.share(Op::Constant, Some(ty), vec![literal])
    }

    pub(crate) fn instruction(&mut self, op: Op, ty: Word, operands: Vec<Operand>) -> Word {
        let id = self.new_id();
        self.code.push(Instruction::new(op, Some(ty), Some(id), operands));
        id
    }

    pub(crate) fn op(&mut self, op: Op, ty: Word, operands: &[Word]) -> Word {
        self.instruction(op, ty, ids(operands))
    }

    /// `value op constant`, on unsigned integers of that width.
    pub(crate) fn with_constant(&mut self, op: Op, bits: u32, value: Word, constant: i64) -> Word {
        match (op, constant) {
            (Op::IAdd | Op::ShiftRightLogical, 0) | (Op::IMul | Op::UDiv, 1) => value,
            _ => {
                let (ty, constant) = (self.uint_type(bits), self.uint(bits, constant));
                self.op(op, ty, &[value, constant])
            }
        }
    }

    /// `start + Σ index × stride`, on integers of that width. Indices are signed.
    pub(crate) fn sum(
        &mut self,
        ir: &Ir,
        bits: u32,
        start: Word,
        terms: impl IntoIterator<Item = (Word, u32)>,
    ) -> Word {
        let ty = self.uint_type(bits);
        terms.into_iter().fold(start, |sum, (mut index, stride)| {
            if ir.numeric(ir.type_of(index)).is_some_and(|numeric| numeric.bits != bits) {
                index = self.op(Op::SConvert, ty, &[index]);
            }
            let term = self.with_constant(Op::IMul, bits, index, stride.into());
            self.op(Op::IAdd, ty, &[sum, term])
        })
    }

    /// A pointer to a one-member block's member, or to an element of it.
    pub(crate) fn member(
        &mut self,
        class: StorageClass,
        block: Word,
        index: Option<Word>,
        pointee: Word,
    ) -> Word {
        let mut operands = vec![block, self.uint(32, 0)];
        operands.extend(index);
        let ty = self.pointer_type(class, pointee);
        self.op(Op::AccessChain, ty, &operands)
    }

    /// A pointer to the value at a device address. It goes through a block, since only a member
    /// can carry the decorations.
    pub(crate) fn at_address(&mut self, address: Word, ty: Word, how: &[Decoration]) -> Word {
        let class = StorageClass::PhysicalStorageBuffer;
        let block_type = self.block_type(class, ty, how);
        let block = self.op(Op::ConvertUToPtr, block_type, &[address]);
        self.member(class, block, None, ty)
    }
}

/// The variables that an entry point lists: from SPIR-V 1.4 on `all`, and before only its inputs.
pub(crate) fn listed_variables(
    globals: &[Instruction],
    all: bool,
) -> impl Iterator<Item = Operand> {
    let is_input =
        |global: &Instruction| global.operands.first() == Some(&StorageClass::Input.into());
    let listed =
        globals.iter().filter(move |each| each.op() == Op::Variable && (all || is_input(each)));
    listed.map(|variable| Operand::IdRef(variable.result()))
}
