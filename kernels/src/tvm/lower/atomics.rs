//! Atomics. Those on floats and on narrow integers compare and swap, which every device can.

use rspirv::dr::Operand;
use rspirv::spirv::{Capability, GlslStd450Op as Glsl, Op as Spirv, Scope};

use super::memories::Memories;
use super::values::{from_bits, to_bits};
use crate::builder::{Scalar, Value};
use crate::spirv::ir::{ids, truncate};
use crate::tvm::ir::{Atomic, Kind, Space, Type};

/// Gives the value from before.
pub(super) fn apply<'b>(
    memories: &Memories<'b>,
    op: Atomic,
    (memory, index): (usize, Value<'b>),
    ty: Type,
    operands: &[Value<'b>],
) -> Value<'b> {
    let (builder, word) = (memories.builder, Type::unsigned(ty.bits.max(32)));
    let (held, per_word) = (Scalar::holding(word.bits), u64::from(word.bits / ty.bits));
    if held == Scalar::U64 {
        builder.require(Capability::Int64Atomics, "");
    }
    let pointer = memories.pointer(memory, memories.unit(memory, word, 1), index / per_word);
    let scope = match memories.space(memory) {
        Space::Shared => Scope::Workgroup,
        _ if memories.is_explicit => Scope::QueueFamily,
        _ => Scope::Device,
    };
    let instruction = |op, inputs: &[Value]| {
        let relaxed = Operand::IdMemorySemantics(builder.word(0u32).id());
        let mut all =
            vec![Operand::IdRef(pointer), Operand::IdScope(builder.word(scope as u32).id())];
        all.extend(vec![relaxed; inputs.len().max(1)]);
        all.extend(ids(&inputs.iter().map(|input| input.id()).collect::<Vec<_>>()));
        builder.raw(op, held, all)
    };
    let (given, signed) = (operands[operands.len() - 1], ty.kind == Kind::Int);
    let direct = match op {
        _ if ty.bits < 32 => None,
        Atomic::Exchange => Some(Spirv::AtomicExchange),
        Atomic::CompareExchange => Some(Spirv::AtomicCompareExchange),
        _ if ty.is_float() => None,
        Atomic::Add => Some(Spirv::AtomicIAdd),
        Atomic::Subtract => Some(Spirv::AtomicISub),
        Atomic::Min => Some(if signed { Spirv::AtomicSMin } else { Spirv::AtomicUMin }),
        Atomic::Max => Some(if signed { Spirv::AtomicSMax } else { Spirv::AtomicUMax }),
        Atomic::And => Some(Spirv::AtomicAnd),
        Atomic::Or => Some(Spirv::AtomicOr),
        Atomic::Xor => Some(Spirv::AtomicXor),
    };
    if let Some(direct) = direct {
        let inputs: Vec<_> = operands.iter().rev().map(|operand| operand.bits()).collect();
        return from_bits(instruction(direct, &inputs), ty);
    }

    let shift = (index & (per_word - 1)).resize(Scalar::U32) * u64::from(ty.bits);
    let (mask, seen) =
        (builder.constant(held, truncate(u64::MAX, ty.bits)), builder.variable(held));
    let updated = |old: Value<'b>| match op {
        Atomic::Add => old + given,
        Atomic::Subtract => old - given,
        Atomic::Min if signed => old.function(Glsl::SMin, &[given]),
        Atomic::Max if signed => old.function(Glsl::SMax, &[given]),
        Atomic::Min => old.min(given),
        Atomic::Max => old.max(given),
        Atomic::And => old & given,
        Atomic::Or => old | given,
        Atomic::Xor => old ^ given,
        Atomic::Exchange => given,
        Atomic::CompareExchange => to_bits(old, ty).eq(to_bits(operands[0], ty)).select(given, old),
    };
    seen.set(instruction(Spirv::AtomicLoad, &[]));
    builder.repeat(|| {
        let expected = seen.get();
        let new = to_bits(updated(from_bits(expected >> shift, ty)), ty) & mask;
        let whole = expected & !(mask << shift) | new << shift;
        let found = instruction(Spirv::AtomicCompareExchange, &[whole, expected]);
        seen.set(found);
        found.ne(expected)
    });
    from_bits(seen.get() >> shift, ty)
}
