//! The roundings that Vulkan lacks. Each starts from the nearest float, and steps to its neighbour.

use crate::builder::{Scalar, Value};
use crate::ptx::ir::{Kind, Rounding, Type};

/// Where the exact result lies from the nearest float.
#[derive(Clone, Copy)]
pub(super) struct Miss<'b> {
    pub above: Value<'b>,
    pub below: Value<'b>,
}

impl<'b> Miss<'b> {
    pub(super) fn between(exact: Value<'b>, nearest: Value<'b>) -> Self {
        Self { above: exact.gt(nearest), below: exact.lt(nearest) }
    }

    /// `error` has the sign of the exact result less the nearest, unless that has overflowed.
    pub(super) fn of(error: Value<'b>, nearest: Value<'b>, can_overflow: Value<'b>) -> Self {
        let error = (can_overflow & !nearest.is_finite()).select(-nearest, error);
        Self::between(error, error.same_type(0.0))
    }

    /// Takes and gives the bits of a float of that width.
    pub(super) fn step(self, nearest: Value<'b>, bits: u32, rounding: Rounding) -> Value<'b> {
        let negative = (nearest & 1 << (bits - 1)).ne(0);
        let (short, long) =
            (negative.select(self.below, self.above), negative.select(self.above, self.below));
        let (grows, shrinks) = match rounding {
            Rounding::Zero => (negative.same_type(0), long),
            Rounding::Down => (short & negative, long & !negative),
            Rounding::Up => (short & !negative, long & negative),
            Rounding::Odd => (short & (nearest & 1).eq(0), long & (nearest & 1).eq(0)),
            Rounding::Nearest | Rounding::Approximate => return nearest,
        };
        nearest + grows.resize(nearest.ty) - shrinks.resize(nearest.ty)
    }

    pub(super) fn round(self, nearest: Value<'b>, rounding: Rounding) -> Value<'b> {
        self.step(nearest.bits(), nearest.ty.bits(), rounding).cast(nearest.ty)
    }
}

impl Rounding {
    pub(super) fn is_directed(self) -> bool {
        !matches!(self, Self::Nearest | Self::Approximate)
    }
}

/// The float32 of a 16-bit float's bits, on integers alone.
pub(super) fn widen(bits: Value, ty: Type) -> Value {
    if ty.kind == Kind::BrainFloat {
        return (bits << 16).cast(Scalar::F32);
    }
    bits.builder.call("widen_half", [bits], |[bits]| {
        let size = bits & 0x7fff;
        let subnormal = (size | 0.5f32.to_bits() as u64).cast(Scalar::F32) - 0.5;
        let bias = size.lt(0x7c00).select(size.same_type(112 << 23), 224 << 23);
        (size.lt(0x400).select(subnormal.bits(), (size << 13) + bias) | (bits & 0x8000) << 16)
            .cast(Scalar::F32)
    })
}

/// The bits of the 16-bit float that is nearest to a float32, likewise.
pub(super) fn narrow(value: Value, ty: Type) -> Value {
    const NAN: u64 = 0x7fff;
    fn dropping(bits: Value, count: u64) -> Value {
        (bits + ((1 << (count - 1)) - 1) + (bits >> count & 1)) >> count
    }
    if ty.kind == Kind::BrainFloat {
        return value.is_nan().select(value.bits().same_type(NAN), dropping(value.bits(), 16));
    }
    value.builder.call("narrow_to_half", [value], |[value]| {
        let size = value.bits() & 0x7fff_ffff;
        // The last place of a float32 near 0.5 is that of a subnormal float16.
        let subnormal = (size.cast(Scalar::F32) + 0.5).bits() - 0.5f32.to_bits() as u64;
        let finite =
            size.lt(113 << 23).select(subnormal, dropping(size - (112 << 23), 13).min(0x7c00));
        size.gt(0x7f80_0000).select(size.same_type(NAN), finite | value.bits() >> 16 & 0x8000)
    })
}
