//! `cvt`, between any two of the integers and floats.

use rspirv::spirv::{GlslStd450Op as Glsl, Op};

use super::floats::Floats;
use super::rounding::Miss;
use crate::builder::{Scalar, Value};
use crate::ptx::ir::{Clamp, Rounding, Type};

pub(super) struct Conversion {
    pub from: Type,
    pub to: Type,
    pub rounding: Rounding,
    /// The rounding is to a whole number.
    pub whole: bool,
    pub clamp: Clamp,
}

/// An integer type's least value, and the first that is beyond it.
fn range(ty: Type) -> (i128, i128) {
    if ty.is_signed() { (-1 << (ty.bits - 1), 1 << (ty.bits - 1)) } else { (0, 1 << ty.bits) }
}

impl Conversion {
    /// Takes and gives what registers hold.
    pub(super) fn apply<'b>(&self, floats: Floats, input: Value<'b>) -> Value<'b> {
        let Self { from, to, rounding, whole, clamp } = *self;
        // On the way to 16 bits, only a rounding to odd leaves the last rounding right.
        let (middle, first_rounding) = match to.bits {
            16 => (Scalar::F32, Rounding::Odd),
            32 => (Scalar::F32, rounding),
            _ => (Scalar::F64, rounding),
        };
        let value = match (from.is_float(), to.is_float()) {
            (false, false) => return self.between_integers(input),
            (true, false) => return self.to_integer(floats.unpack(input, from)),
            (false, true) => self.to_float(floats, input, middle, first_rounding),
            (true, true) if whole => to_whole(floats.unpack(input, from), rounding),
            (true, true) => between_floats(floats.unpack(input, from), middle, first_rounding),
        };
        floats.pack(
            Floats::clamp(value, clamp),
            to,
            if whole { Rounding::Nearest } else { rounding },
        )
    }

    fn between_integers<'b>(&self, input: Value<'b>) -> Value<'b> {
        let Self { from, to, .. } = *self;
        if self.clamp == Clamp::None && to.bits <= from.bits {
            return input.resize(Scalar::holding(to.bits));
        }
        let mut value =
            input.extend(from.bits, from.is_signed(), Scalar::holding(from.bits.max(to.bits)));
        let ((least, beyond), own) = (range(to), range(from));
        if self.clamp != Clamp::None && least > own.0 {
            value = value.function(Glsl::SMax, &[value.same_type(least as u64)]);
        }
        if self.clamp != Clamp::None && beyond < own.1 {
            let smaller = if from.is_signed() { Glsl::SMin } else { Glsl::UMin };
            value = value.function(smaller, &[value.same_type((beyond - 1) as u64)]);
        }
        value.resize(Scalar::holding(to.bits))
    }

    /// It saturates, where Vulkan's conversion is undefined.
    fn to_integer<'b>(&self, value: Value<'b>) -> Value<'b> {
        let (to, (least, beyond)) = (self.to, range(self.to));
        let value =
            if self.rounding == Rounding::Zero { value } else { to_whole(value, self.rounding) };
        let op = if to.is_signed() { Op::ConvertFToS } else { Op::ConvertFToU };
        let convert = |value: Value<'b>| value.unary(op, Scalar::holding(to.bits));
        let raised = value.max(least as f64);
        let result = match to.bits {
            ..32 => convert(raised.min((beyond - 1) as f64)),
            _ => raised.lt(beyond as f64).select(convert(raised), (beyond - 1) as u64),
        };
        let for_nan = if self.from.bits == 64 || to.bits == 64 { 1 << (to.bits - 1) } else { 0 };
        // A NaN has become the least value by now.
        match for_nan == least.unsigned_abs() as u64 {
            true => result,
            false => value.is_nan().select(result.same_type(for_nan), result),
        }
    }

    fn to_float<'b>(
        &self,
        floats: Floats,
        input: Value<'b>,
        ty: Scalar,
        rounding: Rounding,
    ) -> Value<'b> {
        let signed = self.from.is_signed();
        let exact = input.extend(self.from.bits, signed, input.ty);
        let nearest = match (self.from, ty) {
            (Type::U32, Scalar::F32) if !floats.0.converts_exactly => exact.word_to_float(),
            _ => exact.unary(if signed { Op::ConvertSToF } else { Op::ConvertUToF }, ty),
        };
        if !rounding.is_directed() || self.from.bits < ty.bits() {
            return nearest;
        }
        let within = nearest.lt(range(self.from).1 as f64);
        let back = within
            .select(nearest, 0.0)
            .unary(if signed { Op::ConvertFToS } else { Op::ConvertFToU }, exact.ty);
        let less =
            |a: Value<'b>, b| a.compare(if signed { Op::SLessThan } else { Op::ULessThan }, b);
        Miss { above: within & less(back, exact), below: !within | less(exact, back) }
            .round(nearest, rounding)
    }
}

fn between_floats(value: Value, ty: Scalar, rounding: Rounding) -> Value {
    if value.ty == ty {
        return value;
    }
    let nearest = value.unary(Op::FConvert, ty);
    match rounding.is_directed() && ty < value.ty {
        true => {
            Miss::between(value, nearest.unary(Op::FConvert, value.ty)).round(nearest, rounding)
        }
        false => nearest,
    }
}

fn to_whole(value: Value, rounding: Rounding) -> Value {
    match rounding {
        Rounding::Zero => value.truncated(),
        Rounding::Down => value.function(Glsl::Floor, &[]),
        Rounding::Up => value.function(Glsl::Ceil, &[]),
        _ => value.nearest(),
    }
}
