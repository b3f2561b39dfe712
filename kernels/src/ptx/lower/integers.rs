//! PTX's integer operations, with no case left that SPIR-V leaves undefined but a division by zero
//! or one that overflows.

use rspirv::spirv::{GlslStd450Op as Glsl, Op};

use crate::builder::{Scalar, Value};
use crate::ptx::ir::IntegerOp::{self, *};
use crate::ptx::ir::Type;

pub(super) fn input_bits(op: IntegerOp, ty: Type, index: usize) -> u32 {
    match (op, index) {
        (AddWithCarry | SubtractWithBorrow, 2) => 1,
        (ShiftLeft | ShiftRight | Extract, 1..) | (Insert, 2..) => 32,
        _ => ty.bits,
    }
}

pub(super) fn result_type(op: IntegerOp, ty: Type) -> Type {
    match op {
        MultiplyWide => Type { bits: 2 * ty.bits, ..ty },
        CountOnes | LeadingZeros => Type::U32,
        _ => ty,
    }
}

pub(super) fn compute<'b>(op: IntegerOp, ty: Type, inputs: &[Value<'b>]) -> Vec<Value<'b>> {
    let (a, signed) = (inputs[0], ty.is_signed());
    let b = inputs.get(1).copied().unwrap_or(a);
    let whole = |value: Value<'b>| value.extend(ty.bits, signed, value.ty);
    let by_sign =
        |if_signed, if_not| whole(a).function(if signed { if_signed } else { if_not }, &[whole(b)]);
    let quotient = || whole(a).binary(if signed { Op::SDiv } else { Op::UDiv }, whole(b));
    vec![match op {
        Add => a + b,
        Subtract => a - b,
        AddWithCarry => {
            let (sum, carry) = (a + b, inputs[2].resize(a.ty));
            return vec![sum + carry, sum.lt(a) | (sum + carry).lt(sum)];
        }
        SubtractWithBorrow => {
            let (difference, borrow) = (a - b, inputs[2].resize(a.ty));
            return vec![difference - borrow, a.lt(b) | difference.lt(borrow)];
        }
        SaturatingAdd | SaturatingSubtract => {
            let (result, other) = if op == SaturatingAdd { (a + b, !b) } else { (a - b, b) };
            ((a ^ other) & (a ^ result)).is_negative().select((a >> 31) + i32::MAX as u64, result)
        }
        Multiply => a * b,
        MultiplyHigh if ty.bits == 64 => high_product(a, b, signed),
        MultiplyHigh | MultiplyWide => {
            let [a, b] =
                [a, b].map(|side| side.extend(ty.bits, signed, Scalar::holding(2 * ty.bits)));
            if op == MultiplyWide {
                a * b
            } else {
                ((a * b) >> u64::from(ty.bits)).resize(Scalar::U32)
            }
        }
        Divide => quotient(),
        // Vulkan leaves `OpSRem` of negatives undefined.
        Remainder if signed => a - quotient() * b,
        Remainder => whole(a) % whole(b),
        Absolute => whole(a).function(Glsl::SAbs, &[]),
        Negate => -a,
        Minimum => by_sign(Glsl::SMin, Glsl::UMin),
        Maximum => by_sign(Glsl::SMax, Glsl::UMax),
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        Not => !a,
        ShiftLeft => shift_left(a, b),
        ShiftRight => shift_right(whole(a), b, signed),
        FunnelLeft => shift_left(b, inputs[2]) | shift_right(a, a.same_type(32) - inputs[2], false),
        FunnelRight => {
            shift_right(a, inputs[2], false) | shift_left(b, a.same_type(32) - inputs[2])
        }
        CountOnes => {
            let counts =
                a.split(ty.bits, 32).into_iter().map(|half| half.unary(Op::BitCount, half.ty));
            counts.fold(a.builder.word(0u32), |sum, count| sum + count)
        }
        LeadingZeros => {
            // The search gives -1 for no bit.
            let zeros = |half: Value<'b>| half.same_type(31) - half.function(Glsl::FindUMsb, &[]);
            match a.split(ty.bits, 32)[..] {
                [low, high] => high.eq(0).select(zeros(low) + 32, zeros(high)),
                _ => zeros(a),
            }
        }
        Reverse => {
            let halves = a.split(ty.bits, 32).into_iter().rev();
            Value::join(&Vec::from_iter(halves.map(|half| half.unary(Op::BitReverse, half.ty))), 32)
        }
        Extract => {
            let (position, length) = (b & 0xff, inputs[2] & 0xff);
            let field = shift_right(whole(a), position, signed);
            let unused =
                length.same_type(u64::from(a.ty.bits())) - length.min(u64::from(a.ty.bits()));
            match signed {
                true => length
                    .eq(0)
                    .select(a.same_type(0), shift_right(shift_left(field, unused), unused, true)),
                false => field & low_bits(a, length),
            }
        }
        Insert => {
            let position = inputs[2] & 0xff;
            let mask = shift_left(low_bits(a, inputs[3] & 0xff), position);
            b & !mask | shift_left(a, position) & mask
        }
        Permute => {
            let byte = |selector: Value<'b>| {
                let byte = (selector & 4).eq(0).select(a, b) >> ((selector & 3) * 8);
                match (selector & 8).known() {
                    Some(0) => byte,
                    _ => (selector & 8).eq(0).select(byte, (byte << 24).shift_right_signed(31)),
                }
            };
            Value::join(&Vec::from_iter(inputs[2].split(16, 4).into_iter().map(byte)), 8)
        }
    }]
}

/// PTX's shifts go on past the width, where SPIR-V's are undefined.
fn shift_left<'b>(value: Value<'b>, count: Value<'b>) -> Value<'b> {
    let last = u64::from(value.ty.bits() - 1);
    count.le(last).select(value << (count & last), 0)
}

fn shift_right<'b>(value: Value<'b>, count: Value<'b>, signed: bool) -> Value<'b> {
    let last = u64::from(value.ty.bits() - 1);
    match signed {
        true => value.shift_right_signed(count.min(last)),
        false => count.le(last).select(value >> (count & last), 0),
    }
}

/// A mask of `count` bits, of the model's type.
fn low_bits<'b>(model: Value<'b>, count: Value<'b>) -> Value<'b> {
    !shift_left(model.same_type(u64::MAX), count)
}

/// From the products of the halves, since drivers lack the instruction for 64 bits.
fn high_product<'b>(a: Value<'b>, b: Value<'b>, signed: bool) -> Value<'b> {
    const LOW: u64 = u32::MAX as u64;
    let ([a_low, b_low], [a_high, b_high]) = ([a & LOW, b & LOW], [a >> 32, b >> 32]);
    let middle = a_high * b_low + ((a_low * b_low) >> 32);
    let high = a_high * b_high + (middle >> 32) + ((a_low * b_high + (middle & LOW)) >> 32);
    if signed {
        high - (a.shift_right_signed(63) & b) - (b.shift_right_signed(63) & a)
    } else {
        high
    }
}
