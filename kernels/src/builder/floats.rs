//! Steps on floats that Vulkan lacks, or that a driver gets wrong.

use rspirv::spirv::{GlslStd450Op as Glsl, Op};

use super::{Scalar, Value};

impl<'b> Value<'b> {
    /// The float16 in a word's low half.
    pub(crate) fn as_half(self) -> Self {
        let (builder, id) = (self.builder, self.id());
        let pair = builder.vector_type(Scalar::F16, 2);
        builder.lane(builder.emit(|emit| emit.op(Op::Bitcast, pair, &[id])), Scalar::F16, 0)
    }

    /// A word with a float16 in each half. It goes through a pair, because the device may have
    /// float16 without int16.
    pub(crate) fn half_bits(self) -> Self {
        let pair = self.builder.value(self.builder.vector(&[self, self]), Scalar::U32);
        pair.unary(Op::Bitcast, Scalar::U32)
    }

    /// The float32 that is nearest to a word, from parts that every driver converts exactly.
    pub(crate) fn word_to_float(self) -> Self {
        let [high, low] =
            [self >> 16, self & 0xffff].map(|part| part.unary(Op::ConvertUToF, Scalar::F32));
        high * 65536.0 + low
    }

    pub(crate) fn truncated(self) -> Self {
        match self.ty {
            Scalar::F64 => self.by_size(|size| size.function(Glsl::Floor, &[])),
            _ => self.function(Glsl::Trunc, &[]),
        }
    }

    /// The nearest whole number, or of two the even one.
    pub(crate) fn nearest(self) -> Self {
        const ALL_WHOLE: f64 = (1u64 << 52) as f64;
        match self.ty {
            Scalar::F64 => {
                self.by_size(|size| size.lt(ALL_WHOLE).select(size + ALL_WHOLE - ALL_WHOLE, size))
            }
            _ => self.function(Glsl::RoundEven, &[]),
        }
    }

    /// For doubles, lavapipe's `RoundEven` takes halves away from zero, and its `Trunc` loses -0.
    fn by_size(self, round: impl FnOnce(Self) -> Self) -> Self {
        (round(self.abs()).bits() | self.bits() & 1 << 63).cast(self.ty)
    }
}

/// The nearest sum, and exactly what it lacks.
pub(crate) fn exact_sum<'b>(a: Value<'b>, b: Value<'b>) -> (Value<'b>, Value<'b>) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

/// The same for a product, with no fused operation.
pub(crate) fn exact_product<'b>(a: Value<'b>, b: Value<'b>) -> (Value<'b>, Value<'b>) {
    let dropped = if a.ty == Scalar::F64 { 27 } else { 12 };
    let halves = |value: Value<'b>| {
        let high = ((value.bits() + (1 << (dropped - 1))) & u64::MAX << dropped).cast(value.ty);
        (high, value - high)
    };
    let (product, (a_high, a_low), (b_high, b_low)) = (a * b, halves(a), halves(b));
    (product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low)
}
