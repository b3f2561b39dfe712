//! Loads, stores and atomics of any width, on the cells that a memory has.

use rspirv::dr::Operand;
use rspirv::spirv::{Capability, Op, Scope, Word};

use super::floats::Floats;
use super::integers;
use super::memories::{Address, Cell, Memories, holds};
use crate::builder::{Scalar, Value};
use crate::ptx::ir::{AtomicOp, Clamp, FloatOp, IntegerOp, Memory, Rounding, Type};
use crate::spirv::ir::ids;

#[derive(Clone, Copy)]
pub(super) struct Accesses<'b>(pub &'b Memories<'b>);

/// The same bits in parts of another size.
fn regroup<'b>(parts: &[Value<'b>], from_bytes: u32, to_bytes: u32) -> Vec<Value<'b>> {
    match from_bytes >= to_bytes {
        true => parts.iter().flat_map(|part| part.split(8 * from_bytes, 8 * to_bytes)).collect(),
        false => parts
            .chunks((to_bytes / from_bytes) as usize)
            .map(|some| Value::join(some, 8 * from_bytes))
            .collect(),
    }
}

/// Some bytes within a wider cell.
#[derive(Clone, Copy)]
struct Field<'b> {
    /// The cell's.
    address: Address<'b>,
    shift: Value<'b>,
    mask: Value<'b>,
    ty: Scalar,
}

impl<'b> Field<'b> {
    fn new(cell: Cell, address: Address<'b>, bytes: u32) -> Self {
        let (builder, last) = (address.base.builder, u64::from(cell.bytes() - 1));
        let (address, shift) = match cell.bytes() == bytes {
            true => (address, builder.word(0u32)),
            false => {
                let whole = address.whole();
                (
                    Address { base: whole & !last, displacement: 0, ..address },
                    (whole.resize(Scalar::U32) & last) * 8,
                )
            }
        };
        let mask = builder
            .constant(Scalar::holding(8 * cell.bytes()), u64::MAX >> (64 - 8 * bytes))
            << shift;
        Self { address, shift, mask, ty: Scalar::holding(8 * bytes) }
    }

    fn get(self, cell: Value<'b>) -> Value<'b> {
        (cell >> self.shift).resize(self.ty)
    }

    fn placed(self, value: Value<'b>) -> Value<'b> {
        value.resize(self.mask.ty) << self.shift & self.mask
    }

    fn set(self, cell: Value<'b>, value: Value<'b>) -> Value<'b> {
        cell & !self.mask | self.placed(value)
    }
}

impl<'b> Accesses<'b> {
    /// Makes an access in whichever of the memories its generic address turns out to be.
    pub(super) fn in_one_of(
        self,
        memories: &[Memory],
        address: Address<'b>,
        access: &dyn Fn(Memory) -> Vec<Value<'b>>,
    ) -> Vec<Value<'b>> {
        match *memories {
            [only] => access(only),
            // Buffers come last, and by address they are all one.
            [first, ..] if first.is_global() && self.0.by_address() => access(Memory::Anywhere),
            [first, ref others @ ..] => {
                self.0.builder.branch(holds(first, address.whole()), |is_there| {
                    if is_there { access(first) } else { self.in_one_of(others, address, access) }
                })
            }
            [] => Vec::new(),
        }
    }

    /// How an access is cut up: the cell, the bytes that each step moves, and those of its values.
    fn steps(self, memory: Memory, bytes: u32) -> (Cell, u32, u32) {
        let aligned = bytes.min(self.0.alignment(memory));
        let cell = self.0.cell_for_bytes(memory, aligned);
        let step = aligned.min(cell.bytes());
        (cell, step, if matches!(cell, Cell::Words(_)) { 4 } else { step })
    }

    fn load_cell(self, memory: Memory, cell: Cell, address: Address) -> Vec<Value<'b>> {
        let (builder, (pointer, how)) = (self.0.builder, self.0.pointer(memory, cell, address));
        let ty = cell.type_id(builder);
        let loaded =
            builder.emit(|emit| emit.instruction(Op::Load, ty, [ids(&[pointer]), how].concat()));
        match cell {
            Cell::Narrow(_) => vec![builder.raw(Op::UConvert, Scalar::U32, ids(&[loaded]))],
            Cell::Scalar(ty) => vec![builder.value(loaded, ty)],
            Cell::Words(count) => {
                (0..count).map(|lane| builder.lane(loaded, Scalar::U32, lane)).collect()
            }
        }
    }

    fn store_cell(self, memory: Memory, cell: Cell, address: Address, values: &[Value]) {
        let (builder, (pointer, how)) = (self.0.builder, self.0.pointer(memory, cell, address));
        let (ty, first) = (cell.type_id(builder), values[0].id());
        let stored = match cell {
            Cell::Narrow(_) => builder.emit(|emit| emit.op(Op::UConvert, ty, &[first])),
            Cell::Scalar(_) => first,
            Cell::Words(_) => builder.vector(values),
        };
        builder.effect(Op::Store, [ids(&[pointer, stored]), how].concat());
    }

    pub(super) fn load(
        self,
        memory: Memory,
        address: Address<'b>,
        lane_bytes: u32,
        lanes: u32,
    ) -> Vec<Value<'b>> {
        let (cell, step, part_bytes) = self.steps(memory, lane_bytes * lanes);
        let parts = (0..lane_bytes * lanes).step_by(step as usize).flat_map(|skipped| {
            if step == cell.bytes() {
                return self.load_cell(memory, cell, address.plus(skipped));
            }
            let field = Field::new(cell, address.plus(skipped), step);
            vec![field.get(self.load_cell(memory, cell, field.address)[0])]
        });
        regroup(&Vec::from_iter(parts), part_bytes, lane_bytes)
    }

    pub(super) fn store(
        self,
        memory: Memory,
        address: Address<'b>,
        lane_bytes: u32,
        values: &[Value<'b>],
    ) {
        let (cell, step, part_bytes) = self.steps(memory, lane_bytes * values.len() as u32);
        let parts = regroup(values, lane_bytes, part_bytes);
        for (skipped, parts) in
            (0..).step_by(step as usize).zip(parts.chunks((step / part_bytes) as usize))
        {
            if step == cell.bytes() {
                self.store_cell(memory, cell, address.plus(skipped), parts);
                continue;
            }
            let field = Field::new(cell, address.plus(skipped), step);
            if memory == Memory::Local {
                let old = self.load_cell(memory, cell, field.address)[0];
                self.store_cell(memory, cell, field.address, &[field.set(old, parts[0])]);
            } else {
                // Another thread may be storing to the rest of the cell.
                let pointer = self.atomic_pointer(memory, cell, field.address);
                self.atomic_op(Op::AtomicAnd, memory, pointer, &[!field.mask]);
                self.atomic_op(Op::AtomicOr, memory, pointer, &[field.placed(parts[0])]);
            }
        }
    }

    fn atomic_pointer(self, memory: Memory, cell: Cell, address: Address) -> Word {
        if cell == Cell::Scalar(Scalar::U64) {
            self.0.builder.require(Capability::Int64Atomics, "");
        }
        self.0.pointer(memory, cell, address).0
    }

    /// It orders nothing else, as in PTX.
    fn atomic_op(self, op: Op, memory: Memory, pointer: Word, values: &[Value]) -> Value<'b> {
        let builder = self.0.builder;
        let scope = builder
            .word(if memory == Memory::Shared { Scope::Workgroup } else { Scope::Device } as u32)
            .id();
        let relaxed = vec![
            Operand::IdMemorySemantics(builder.word(0u32).id());
            1 + usize::from(op == Op::AtomicCompareExchange)
        ];
        let operands = ids(&Vec::from_iter(values.iter().map(|value| value.id())));
        builder.raw(
            op,
            values[0].ty,
            [vec![Operand::IdRef(pointer), Operand::IdScope(scope)], relaxed, operands].concat(),
        )
    }

    /// Gives what the memory held before.
    pub(super) fn atomic(
        self,
        memory: Memory,
        address: Address<'b>,
        op: AtomicOp,
        ty: Type,
        operands: &[Value<'b>],
        floats: Floats,
    ) -> Value<'b> {
        let (builder, bytes) =
            (self.0.builder, if op == AtomicOp::AddPair { 4 } else { ty.bytes() });
        let change = |old| changed(op, ty, old, operands, floats);
        if memory == Memory::Local {
            let old = self.load(memory, address, bytes, 1)[0];
            self.store(memory, address, bytes, &[change(old)]);
            return old;
        }
        if let Some((instruction, scalar)) = self.native_atomic(memory, op, ty) {
            let values = Vec::from_iter(operands.iter().rev().map(|value| value.cast(scalar)));
            let pointer = self.atomic_pointer(memory, Cell::Scalar(scalar), address);
            return self.atomic_op(instruction, memory, pointer, &values).bits();
        }
        let cell = self.0.cell(memory, Cell::Scalar(Scalar::holding(8 * bytes)));
        let field = Field::new(cell, address, bytes);
        let (pointer, known) =
            (self.atomic_pointer(memory, cell, field.address), builder.variable(field.mask.ty));
        known.set(self.load_cell(memory, cell, field.address)[0]);
        builder.repeat(|| {
            let guess = known.get();
            let new = field.set(guess, change(field.get(guess)));
            let found = self.atomic_op(Op::AtomicCompareExchange, memory, pointer, &[new, guess]);
            known.set(found);
            found.ne(guess)
        });
        field.get(known.get())
    }

    fn native_atomic(self, memory: Memory, op: AtomicOp, ty: Type) -> Option<(Op, Scalar)> {
        let by_sign = |if_signed, if_not| if ty.is_signed() { if_signed } else { if_not };
        let scalar = match (ty.is_float(), ty.bits) {
            (_, ..32) => return None,
            (true, 32) => Scalar::F32,
            (true, _) => Scalar::F64,
            (false, bits) => Scalar::holding(bits),
        };
        if self.0.cell(memory, Cell::Scalar(scalar)) != Cell::Scalar(scalar) {
            return None;
        }
        let instruction = match op {
            AtomicOp::Add if ty.is_float() => {
                let floats = self.0.source.features.floats(ty.bits);
                (if memory == Memory::Shared {
                    floats.adds_in_shared
                } else {
                    floats.adds_in_buffers
                })
                .then_some(())?;
                let capability = if ty.bits == 32 {
                    Capability::AtomicFloat32AddEXT
                } else {
                    Capability::AtomicFloat64AddEXT
                };
                self.0.builder.require(capability, "SPV_EXT_shader_atomic_float_add");
                Op::AtomicFAddEXT
            }
            AtomicOp::Add => Op::AtomicIAdd,
            AtomicOp::And => Op::AtomicAnd,
            AtomicOp::Or => Op::AtomicOr,
            AtomicOp::Xor => Op::AtomicXor,
            AtomicOp::Minimum => by_sign(Op::AtomicSMin, Op::AtomicUMin),
            AtomicOp::Maximum => by_sign(Op::AtomicSMax, Op::AtomicUMax),
            AtomicOp::Exchange => Op::AtomicExchange,
            AtomicOp::CompareAndSwap => Op::AtomicCompareExchange,
            AtomicOp::AddPair | AtomicOp::Increment | AtomicOp::Decrement => return None,
        };
        Some((instruction, scalar))
    }
}

/// What an atomic leaves in memory.
fn changed<'b>(
    op: AtomicOp,
    ty: Type,
    old: Value<'b>,
    operands: &[Value<'b>],
    floats: Floats,
) -> Value<'b> {
    let (given, integer) = (operands[0], |op| integers::compute(op, ty, &[old, operands[0]])[0]);
    let sum = |a, b| floats.compute(FloatOp::Add, ty, Rounding::Nearest, Clamp::None, &[a, b]);
    let unsigned = |value: Value<'b>| value.extend(ty.bits, false, value.ty);
    match op {
        AtomicOp::Add if ty.is_float() => sum(old, given),
        AtomicOp::AddPair => Value::join(&[sum(old, given), sum(old >> 16, given >> 16)], 16),
        AtomicOp::Add => old + given,
        AtomicOp::And => old & given,
        AtomicOp::Or => old | given,
        AtomicOp::Xor => old ^ given,
        AtomicOp::Minimum => integer(IntegerOp::Minimum),
        AtomicOp::Maximum => integer(IntegerOp::Maximum),
        AtomicOp::Exchange => given,
        AtomicOp::CompareAndSwap => unsigned(old).eq(unsigned(given)).select(operands[1], old),
        AtomicOp::Increment => unsigned(old).lt(unsigned(given)).select(old + 1, 0),
        AtomicOp::Decrement => (unsigned(old) - 1).lt(unsigned(given)).select(old - 1, given),
    }
}
