//! Pointers into buffers whose origin arrives in the argument block.

use std::collections::{BTreeMap, HashMap};

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{Decoration, Op, StorageClass, Word};

use crate::Result;
use crate::spirv::emit::Emitter;
use crate::spirv::ir::{Ir, Operands, Type};
use crate::spirv::pointers::Place;

/// How far from an index a constant may be to be added after widening.
const MAX_DISPLACEMENT: i64 = 1 << 16;

/// A buffer variable whose accesses are replaced.
pub(super) struct Shifted {
    pub argument: u32,
    /// What its origin is known to be a multiple of.
    pub alignment: u32,
    pub decorations: Vec<Decoration>,
}

/// Reaches buffers by address.
///
/// The offset is computed here, in 64 bits from sign-extended indices, as a CUDA compiler does:
/// with an access chain, a driver may drop the sign or wrap at 4 GiB.
#[derive(Default)]
pub(super) struct Addressed {
    /// Indices that are another plus a small constant.
    displaced: HashMap<Word, (Word, i64)>,
}

impl Addressed {
    /// Notes `x + c`. Adding `c` after widening lets neighbouring accesses share one address and
    /// differ by an immediate, which the driver may not do, for fear that `x + c` wraps.
    pub(super) fn observe(&mut self, ir: &Ir, instruction: &Instruction) {
        let Type::Int { bits: 32, signed } = *ir.ty(instruction.result_type()) else { return };
        let lowest = if signed { -MAX_DISPLACEMENT } else { 0 };
        if instruction.op() == Op::IAdd
            && let Some(constant) = ir.integer(instruction.id(1))
            && (lowest..MAX_DISPLACEMENT).contains(&constant)
        {
            self.displaced.insert(instruction.result(), (instruction.id(0), constant));
        }
    }

    /// A pointer to a scalar or vector, and its alignment.
    pub(super) fn pointer(
        &self,
        emit: &mut Emitter,
        ir: &Ir,
        (buffer, base): (&Shifted, Word),
        place: &Place,
    ) -> (Word, u32) {
        let mut offset = place.offset;
        let mut low_bits = buffer.alignment | place.offset as u32;
        let terms = place.indices.iter().map(|&(index, stride)| {
            let (index, constant) = self.displaced.get(&index).copied().unwrap_or((index, 0));
            offset = offset.wrapping_add(constant * i64::from(stride));
            low_bits |= stride;
            (index, stride)
        });
        let address = emit.sum(ir, 64, base, terms);
        let address = emit.with_constant(Op::IAdd, 64, address, offset);
        let pointer = emit.at_address(address, place.layout.ty, &buffer.decorations);
        (pointer, 1 << low_bits.trailing_zeros())
    }
}

/// Reaches buffers through descriptors, each seen as arrays of its scalar types, so that an
/// origin can lie in the middle of a vector or struct.
#[derive(Default)]
pub(super) struct Indexed {
    /// By argument, scalar type and decorations.
    variables: BTreeMap<(u32, Word, Vec<Decoration>), Word>,
}

impl Indexed {
    fn variable(&mut self, emit: &mut Emitter, buffer: &Shifted, ty: Word, size: u32) -> Word {
        let key = (buffer.argument, ty, buffer.decorations.clone());
        *self.variables.entry(key).or_insert_with(|| {
            let array = emit.array_type(ty, size, None);
            let block = emit.block_type(StorageClass::StorageBuffer, array, &buffer.decorations);
            let variable = emit.variable(StorageClass::StorageBuffer, block);
            emit.bind(variable, buffer.argument);
            variable
        })
    }

    /// A pointer to a scalar.
    pub(super) fn pointer(
        &mut self,
        emit: &mut Emitter,
        ir: &Ir,
        (buffer, origin): (&Shifted, Word),
        place: &Place,
    ) -> Word {
        let ty = place.layout.ty;
        let size = ir.numeric(ty).map_or(4, |numeric| numeric.bits / 8);
        let variable = self.variable(emit, buffer, ty, size);
        let first = emit.with_constant(Op::ShiftRightLogical, 32, origin, size.ilog2().into());
        let terms = place.indices.iter().map(|&(index, stride)| (index, stride / size));
        let index = emit.sum(ir, 32, first, terms);
        let index = emit.with_constant(Op::IAdd, 32, index, place.offset / i64::from(size));
        emit.member(StorageClass::StorageBuffer, variable, Some(index), ty)
    }

    /// The elements of a block's runtime array between the origin and the descriptor's end.
    pub(super) fn length(
        &mut self,
        emit: &mut Emitter,
        ir: &Ir,
        (buffer, origin): (&Shifted, Word),
        place: &Place,
        member: u32,
    ) -> Result<Word> {
        let (array, offset) = place.layout.member(ir, member)?;
        let (_, stride) = array.element(ir)?;
        let mut scalar = array.ty;
        while let Some(part) = ir.part(scalar, Some(0)) {
            scalar = part;
        }
        let Some(size) = ir.numeric(scalar).map(|numeric| numeric.bits / 8) else {
            bail!("asks for the length of an array of empty structs");
        };
        let (ty, variable) = (emit.uint_type(32), self.variable(emit, buffer, scalar, size));
        let operands = vec![Operand::IdRef(variable), 0u32.into()];
        let scalars = emit.instruction(Op::ArrayLength, ty, operands);
        let end = emit.with_constant(Op::IMul, 32, scalars, size.into());
        let start = emit.with_constant(Op::IAdd, 32, origin, offset.into());
        let bytes = emit.op(Op::ISub, ty, &[end, start]);
        Ok(emit.with_constant(Op::UDiv, 32, bytes, stride.into()))
    }

    /// Tells the driver which variables are views of one buffer.
    pub(super) fn mark_aliases(&self, emit: &mut Emitter) {
        let views: Vec<(u32, Word)> = self.variables.iter().map(|(key, &id)| (key.0, id)).collect();
        for group in views.chunk_by(|a, b| a.0 == b.0).filter(|group| group.len() > 1) {
            for &(_, variable) in group {
                emit.decorate(variable, Decoration::Aliased, None);
            }
        }
    }
}
