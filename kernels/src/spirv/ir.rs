//! A module with an index of its ids, types and decorations.

use std::collections::{HashMap, HashSet};

use rspirv::dr::{self, Instruction, Operand};
use rspirv::spirv::{Decoration, Op, StorageClass, Word};

/// Splitting composites multiplies code; this bounds the memory that a small module can claim.
pub(crate) const MAX_NEW_IDS: u32 = 1 << 20;

pub(crate) fn ids(ids: &[Word]) -> Vec<Operand> {
    ids.iter().copied().map(Operand::IdRef).collect()
}

/// An instruction with no result.
pub(crate) fn plain(op: Op, operands: Vec<Operand>) -> Instruction {
    Instruction::new(op, None, None, operands)
}

/// Reads operands without panicking. A missing id reads as 0, which nothing defines.
pub(crate) trait Operands {
    fn op(&self) -> Op;
    fn result(&self) -> Word;
    fn result_type(&self) -> Word;
    fn id(&self, index: usize) -> Word;
    fn literal(&self, index: usize) -> u64;
    fn text(&self, index: usize) -> &str;
    fn ids(&self) -> impl Iterator<Item = Word>;
}

impl Operands for Instruction {
    fn op(&self) -> Op {
        self.class.opcode
    }

    fn result(&self) -> Word {
        self.result_id.unwrap_or(0)
    }

    fn result_type(&self) -> Word {
        self.result_type.unwrap_or(0)
    }

    fn id(&self, index: usize) -> Word {
        self.operands.get(index).and_then(Operand::id_ref_any).unwrap_or(0)
    }

    fn literal(&self, index: usize) -> u64 {
        match self.operands.get(index) {
            Some(&Operand::LiteralBit32(value) | &Operand::LiteralExtInstInteger(value)) => {
                value.into()
            }
            Some(&Operand::LiteralBit64(value)) => value,
            Some(&Operand::BuiltIn(value)) => value as u64,
            _ => 0,
        }
    }

    fn text(&self, index: usize) -> &str {
        match self.operands.get(index) {
            Some(Operand::LiteralString(text)) => text,
            _ => "",
        }
    }

    fn ids(&self) -> impl Iterator<Item = Word> {
        self.operands.iter().filter_map(Operand::id_ref_any)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Type {
    Void,
    Bool,
    Int {
        bits: u32,
        signed: bool,
    },
    Float {
        bits: u32,
    },
    Vector {
        element: Word,
        count: u32,
    },
    Matrix {
        column: Word,
        count: u32,
    },
    /// `length` is a constant's id; a runtime array has none.
    Array {
        element: Word,
        length: Option<Word>,
    },
    Struct(Vec<Word>),
    Pointer {
        class: StorageClass,
        pointee: Word,
    },
    Function {
        result: Word,
        parameters: Vec<Word>,
    },
    CooperativeMatrix {
        element: Word,
    },
    /// An image, a sampler or the like; also what an id that is no type reads as.
    Opaque,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Bool,
    Int,
    Float,
}

/// A scalar or vector type, but for its signedness, which few instructions heed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Numeric {
    pub class: Class,
    pub bits: u32,
    pub lanes: u32,
}

#[derive(Default)]
pub(crate) struct Ir {
    pub module: dr::Module,
    pub types: HashMap<Word, Type>,
    /// The type of each constant, variable, parameter and result.
    pub value_types: HashMap<Word, Word>,
    /// Positions in `module.types_global_values`.
    pub globals: HashMap<Word, usize>,
    /// Positions in `module.functions`.
    pub functions: HashMap<Word, usize>,
    /// The first literal of each decoration, by target and member.
    pub decorations: HashMap<(Word, Option<u32>, Decoration), u32>,
    /// For each function that has one, an instruction that no compute kernel of ours may hold.
    pub unsupported: HashMap<Word, Op>,
}

impl Ir {
    pub(crate) fn version(&self) -> (u8, u8) {
        self.module.header.as_ref().map_or((1, 0), dr::ModuleHeader::version)
    }

    pub(crate) fn bound(&self) -> Word {
        self.module.header.as_ref().map_or(0, |header| header.bound)
    }

    pub(crate) fn set_bound(&mut self, bound: Word) {
        self.module.header.iter_mut().for_each(|header| header.bound = bound);
    }

    pub(crate) fn ty(&self, id: Word) -> &Type {
        self.types.get(&id).unwrap_or(&Type::Opaque)
    }

    pub(crate) fn type_of(&self, value: Word) -> Word {
        self.value_types.get(&value).copied().unwrap_or(0)
    }

    pub(crate) fn global(&self, id: Word) -> Option<&Instruction> {
        self.module.types_global_values.get(*self.globals.get(&id)?)
    }

    pub(crate) fn function(&self, id: Word) -> Option<&dr::Function> {
        self.module.functions.get(*self.functions.get(&id)?)
    }

    pub(crate) fn decoration(&self, target: Word, decoration: Decoration) -> Option<u32> {
        self.decorations.get(&(target, None, decoration)).copied()
    }

    pub(crate) fn member_decoration(&self, ty: Word, member: u32, what: Decoration) -> Option<u32> {
        self.decorations.get(&(ty, Some(member), what)).copied()
    }

    pub(crate) fn numeric(&self, ty: Word) -> Option<Numeric> {
        let scalar = |class, bits| Some(Numeric { class, bits, lanes: 1 });
        match *self.ty(ty) {
            Type::Bool => scalar(Class::Bool, 1),
            Type::Int { bits, .. } => scalar(Class::Int, bits),
            Type::Float { bits } => scalar(Class::Float, bits),
            Type::Vector { element, count } => {
                Some(Numeric { lanes: count, ..self.numeric(element)? })
            }
            _ => None,
        }
    }

    /// The storage class and pointee of a pointer value.
    pub(crate) fn pointer(&self, value: Word) -> Option<(StorageClass, Word)> {
        match *self.ty(self.type_of(value)) {
            Type::Pointer { class, pointee } => Some((class, pointee)),
            _ => None,
        }
    }

    /// The value, sign-extended as an index is, of an integer that specialization can't change.
    pub(crate) fn integer(&self, id: Word) -> Option<i64> {
        let constant = self.global(id)?;
        let Type::Int { bits, .. } = *self.ty(constant.result_type()) else { return None };
        matches!(constant.op(), Op::Constant | Op::ConstantNull)
            .then(|| sign_extend(constant.literal(0), bits))
    }

    /// The type of a composite's part, which is `None` if the index is known to be outside it.
    pub(crate) fn part(&self, ty: Word, index: Option<i64>) -> Option<Word> {
        let within = |count: u32| index.is_none_or(|index| (0..count.into()).contains(&index));
        match *self.ty(ty) {
            Type::Struct(ref members) => members.get(usize::try_from(index?).ok()?).copied(),
            Type::Vector { element, count } => within(count).then_some(element),
            Type::Matrix { column, count } => within(count).then_some(column),
            Type::Array { element, .. } | Type::CooperativeMatrix { element } => Some(element),
            _ => None,
        }
    }

    /// How many parts a composite has, unless that is only known later.
    pub(crate) fn part_count(&self, ty: Word) -> Option<u64> {
        match *self.ty(ty) {
            Type::Struct(ref members) => Some(members.len() as u64),
            Type::Vector { count, .. } | Type::Matrix { count, .. } => Some(count.into()),
            Type::Array { length, .. } => u64::try_from(self.integer(length?)?).ok(),
            _ => None,
        }
    }
}

pub(crate) fn sign_extend(value: u64, bits: u32) -> i64 {
    ((value << (64 - bits)) as i64) >> (64 - bits)
}

pub(crate) fn truncate(value: u64, bits: u32) -> u64 {
    value & (u64::MAX >> (64 - bits))
}

pub(crate) fn body(function: &dr::Function) -> impl Iterator<Item = &Instruction> {
    function.blocks.iter().flat_map(|block| &block.instructions)
}

/// Every id that the functions define or use, directly or through `globals`.
pub(crate) fn live_ids<'a>(
    functions: impl IntoIterator<Item = &'a dr::Function>,
    globals: &[Instruction],
) -> HashSet<Word> {
    let mut live = HashSet::new();
    for each in functions.into_iter().flat_map(dr::Function::all_inst_iter) {
        live.extend(each.ids().chain(each.result_type).chain(each.result_id));
    }
    // Globals are defined before they are used, so one pass backwards finds them all.
    for global in globals.iter().rev() {
        if live.contains(&global.result()) {
            live.extend(global.ids().chain(global.result_type));
        }
    }
    live
}
