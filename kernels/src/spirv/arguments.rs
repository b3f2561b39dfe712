//! Reads the argument block, as 32-bit words, so that no layout rule or narrow-storage feature
//! applies to it.

use rspirv::dr::Operand;
use rspirv::spirv::{Decoration, MemoryAccess, Op, StorageClass, Word};

use crate::Result;
use crate::spirv::Access;
use crate::spirv::emit::Emitter;
use crate::spirv::ir::{Ir, Type};
use crate::spirv::pointers::Place;

#[derive(Clone, Copy, PartialEq)]
enum Home {
    PushConstants,
    Descriptor,
    /// At the address that the push constants hold.
    Address,
}

pub(crate) struct Arguments {
    home: Home,
    variable: Word,
    /// Where the scalars begin, and where they end, in bytes.
    scalars: std::ops::Range<i64>,
    /// For each address among the scalars: where it is, and the entry that is read in its place.
    redirects: Vec<(i64, i64)>,
}

impl Arguments {
    pub(crate) fn declare(
        emit: &mut Emitter,
        (count, access): (u32, Access),
        scalar_bytes: u32,
        in_memory: bool,
    ) -> Arguments {
        let entry_bytes = access.entry_bytes();
        let memory = if access == Access::Addresses { Home::Address } else { Home::Descriptor };
        let home = if in_memory { memory } else { Home::PushConstants };
        let start = (count * entry_bytes).next_multiple_of(8);
        let end = if scalar_bytes == 0 { count * entry_bytes } else { start + scalar_bytes };
        let (class, words, decorations) = match home {
            Home::PushConstants => (StorageClass::PushConstant, end.div_ceil(4), &[][..]),
            Home::Address => (StorageClass::PushConstant, 2, &[][..]),
            Home::Descriptor => {
                (StorageClass::StorageBuffer, end.div_ceil(4), &[Decoration::NonWritable][..])
            }
        };
        let word = emit.uint_type(32);
        let array = emit.array_type(word, 4, Some(words));
        let block = emit.block_type(class, array, decorations);
        let variable = emit.variable(class, block);
        if home == Home::Descriptor {
            emit.bind(variable, count);
        }
        Arguments { home, variable, scalars: start.into()..end.into(), redirects: Vec::new() }
    }

    /// Makes the 8 bytes at `offset` of the scalars read as the address of a buffer argument.
    pub(super) fn redirect(&mut self, offset: u32, argument: u32) {
        self.redirects.push((self.scalars.start + i64::from(offset), i64::from(argument) * 8));
    }

    fn redirected(&self, offset: i64) -> Option<i64> {
        let found = self.redirects.iter().find(|each| (each.0..each.0 + 8).contains(&offset));
        found.map(|(start, entry)| entry + offset - start)
    }

    /// The address of a buffer argument's index 0.
    pub(crate) fn address(&self, emit: &mut Emitter, argument: u32) -> Word {
        let halves = [0, 4].map(|half| self.bytes(emit, i64::from(argument) * 8 + half, 4));
        let ty = emit.uint_type(64);
        join(emit, ty, halves)
    }

    /// The byte offset of a buffer argument's index 0 in its descriptor.
    pub(crate) fn origin(&self, emit: &mut Emitter, argument: u32) -> Word {
        self.bytes(emit, i64::from(argument) * 4, 4)
    }

    /// A word whose low `size` bytes, at most 4, are those at `offset` of the scalars.
    pub(crate) fn scalar_word(&self, emit: &mut Emitter, offset: u32, size: u32) -> Word {
        self.bytes(emit, self.scalars.start + i64::from(offset), size.into())
    }

    /// Loads one scalar of the original block.
    pub(super) fn scalar(&self, emit: &mut Emitter, ir: &Ir, place: &Place) -> Result<Word> {
        let ty = place.layout.ty;
        let size = ir.numeric(ty).map_or(8, |numeric| i64::from(numeric.bits / 8));
        let room = self.scalars.end - self.scalars.start - size;
        ensure!((0..=room).contains(&place.offset), "reads beyond its scalars");
        let offset = self.scalars.start + place.offset;
        let (is_address, is_given) = (ir.numeric(ty).is_none(), self.redirected(offset).is_some());
        ensure!(
            place.indices.is_empty() || !is_address && !is_given,
            Unsupported: "indexes an array of addresses by a variable"
        );
        ensure!(
            is_given || !is_address,
            "reads an address at offset {} of its scalars, which no parameter gives",
            place.offset
        );
        let mut read = |offset| {
            if place.indices.is_empty() {
                self.bytes(emit, self.redirected(offset).unwrap_or(offset), size.min(4))
            } else {
                self.indexed_bytes(emit, ir, place, offset)
            }
        };
        let low = read(offset);
        Ok(match *ir.ty(ty) {
            Type::Pointer { .. } => {
                let (high, wide) = (read(offset + 4), emit.uint_type(64));
                let address = join(emit, wide, [low, high]);
                emit.op(Op::ConvertUToPtr, ty, &[address])
            }
            _ if size == 8 => {
                let high = read(offset + 4);
                join(emit, ty, [low, high])
            }
            Type::Int { bits: 32, signed: false } => low,
            _ if size == 4 => emit.op(Op::Bitcast, ty, &[low]),
            Type::Int { .. } => emit.op(Op::SConvert, ty, &[low]),
            // Through a pair, because the device may have float16 without int16.
            _ => {
                let pair_type = emit.pair_type(ty);
                let pair = emit.op(Op::Bitcast, pair_type, &[low]);
                emit.instruction(Op::CompositeExtract, ty, vec![Operand::IdRef(pair), 0u32.into()])
            }
        })
    }

    /// A word whose low `size` bytes are those at `offset`, which need not be aligned.
    fn bytes(&self, emit: &mut Emitter, offset: i64, size: i64) -> Word {
        let (index, skipped) = (emit.uint(32, offset / 4), offset % 4);
        let word = self.word(emit, index);
        let low = emit.with_constant(Op::ShiftRightLogical, 32, word, skipped * 8);
        if skipped + size <= 4 {
            return low;
        }
        let next = self.bytes(emit, offset - skipped + 4, 4);
        let high = emit.with_constant(Op::ShiftLeftLogical, 32, next, 32 - skipped * 8);
        let ty = emit.uint_type(32);
        emit.op(Op::BitwiseOr, ty, &[low, high])
    }

    /// As `bytes`, for an element of an array or vector, which is aligned.
    fn indexed_bytes(&self, emit: &mut Emitter, ir: &Ir, place: &Place, offset: i64) -> Word {
        let (ty, start) = (emit.uint_type(32), emit.uint(32, offset));
        let byte = emit.sum(ir, 32, start, place.indices.iter().copied());
        let index = emit.with_constant(Op::ShiftRightLogical, 32, byte, 2);
        let was_pushed =
            matches!(ir.pointer(place.variable), Some((StorageClass::PushConstant, _)));
        let word = if self.home == Home::PushConstants && !was_pushed {
            self.select_word(emit, index)
        } else {
            self.word(emit, index)
        };
        let skipped = emit.with_constant(Op::BitwiseAnd, 32, byte, 3);
        let shift = emit.with_constant(Op::IMul, 32, skipped, 8);
        emit.op(Op::ShiftRightLogical, ty, &[word, shift])
    }

    /// Threads may index a uniform block differently, but not push constants.
    fn select_word(&self, emit: &mut Emitter, index: Word) -> Word {
        let (ty, bool_type) = (emit.uint_type(32), emit.bool_type());
        let zero = emit.uint(32, 0);
        (self.scalars.start / 4..(self.scalars.end + 3) / 4).fold(zero, |other, candidate| {
            let candidate = emit.uint(32, candidate);
            let word = self.word(emit, candidate);
            let chosen = emit.op(Op::IEqual, bool_type, &[index, candidate]);
            emit.op(Op::Select, ty, &[chosen, word, other])
        })
    }

    fn word(&self, emit: &mut Emitter, index: Word) -> Word {
        let ty = emit.uint_type(32);
        let load = |emit: &mut Emitter, class, index| {
            let pointer = emit.member(class, self.variable, Some(index), ty);
            emit.op(Op::Load, ty, &[pointer])
        };
        match self.home {
            Home::PushConstants => load(emit, StorageClass::PushConstant, index),
            Home::Descriptor => load(emit, StorageClass::StorageBuffer, index),
            Home::Address => {
                let halves = [0, 1].map(|half| {
                    let half = emit.uint(32, half);
                    load(emit, StorageClass::PushConstant, half)
                });
                let wide = emit.uint_type(64);
                let block = join(emit, wide, halves);
                let index = emit.op(Op::UConvert, wide, &[index]);
                let offset = emit.with_constant(Op::IMul, 64, index, 4);
                let address = emit.op(Op::IAdd, wide, &[block, offset]);
                let pointer = emit.at_address(address, ty, &[Decoration::NonWritable]);
                let operands =
                    vec![Operand::IdRef(pointer), MemoryAccess::ALIGNED.into(), 4u32.into()];
                emit.instruction(Op::Load, ty, operands)
            }
        }
    }
}

/// A 64-bit value from its low and high words.
fn join(emit: &mut Emitter, ty: Word, halves: [Word; 2]) -> Word {
    let word = emit.uint_type(32);
    let pair_type = emit.pair_type(word);
    let pair = emit.op(Op::CompositeConstruct, pair_type, &halves);
    emit.op(Op::Bitcast, ty, &[pair])
}
