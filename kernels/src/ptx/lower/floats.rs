//! PTX's float operations, which are IEEE's, from Vulkan's, which need only be near them.

use rspirv::spirv::{BuiltIn, GlslStd450Op as Glsl, Op};

use super::rounding::{Miss, narrow, widen};
use crate::Features;
use crate::builder::{Scalar, Value, exact_product, exact_sum};
use crate::ptx::ir::{Clamp, FloatOp, Kind, Rounding, Type};

#[derive(Clone, Copy)]
pub(super) struct Floats<'a>(pub &'a Features);

/// What follows from a float's width.
struct Format {
    fraction_bits: u64,
    bias: u64,
    /// How often an estimate of float32's precision must be refined.
    steps: usize,
}

impl Format {
    fn of(value: Value) -> Self {
        match value.ty {
            Scalar::F64 => Self { fraction_bits: 52, bias: 1023, steps: 2 },
            _ => Self { fraction_bits: 23, bias: 127, steps: 1 },
        }
    }
}

impl Floats<'_> {
    fn has_halves(self, ty: Type) -> bool {
        let halves = self.0.floats(16);
        let is_exact = halves.keeps_nans && halves.keeps_subnormals && halves.rounds_to_even;
        ty == Type { kind: Kind::Float, bits: 16 } && halves.present && is_exact
    }

    /// The float in a register, as one of 32 or 64 bits.
    pub(super) fn unpack(self, bits: Value, ty: Type) -> Value {
        match ty.bits {
            16 if self.has_halves(ty) => Value::as_half(bits).unary(Op::FConvert, Scalar::F32),
            16 => widen(bits, ty),
            32 => bits.cast(Scalar::F32),
            _ => bits.cast(Scalar::F64),
        }
    }

    /// Undoes [`Self::unpack`]. The rounding is that to 16 bits.
    pub(super) fn pack(self, value: Value, ty: Type, rounding: Rounding) -> Value {
        let nearest = match ty.bits {
            16 if self.has_halves(ty) => {
                // NVIDIA's driver drops a rounding that it sees widened again, so hide it with a 0.
                let zero = value.builder.built_in(BuiltIn::NumWorkgroups, Some(0)).eq(0);
                Value::half_bits(value.unary(Op::FConvert, Scalar::F16)) ^ zero.resize(Scalar::U32)
            }
            16 => narrow(value, ty),
            _ => return value.bits(),
        };
        match rounding.is_directed() {
            true => Miss::between(value, self.unpack(nearest, ty)).step(nearest, 16, rounding),
            false => nearest,
        }
    }

    pub(super) fn clamp(value: Value, clamp: Clamp) -> Value {
        match clamp {
            Clamp::None => value,
            Clamp::Saturate => value.max(0.0).min(1.0),
            Clamp::Positive => value.lt(0.0).select(value.same_type(0.0), value),
        }
    }

    /// Takes and gives what registers hold.
    pub(super) fn compute<'b>(
        self,
        op: FloatOp,
        ty: Type,
        rounding: Rounding,
        clamp: Clamp,
        inputs: &[Value<'b>],
    ) -> Value<'b> {
        use FloatOp::*;
        let sign = 1 << (ty.bits - 1);
        let half = |index: usize| Value::as_half(inputs[index]);
        let in_halves = self.has_halves(ty) && clamp == Clamp::None;
        match op {
            // A half lies in a word, whose top bit is not its sign.
            CopySign if ty.bits == 16 => return inputs[0] & sign | inputs[1] & (sign - 1),
            CopySign => return inputs[1].with_sign(inputs[0]),
            Absolute if ty.bits == 16 => return inputs[0] & (sign - 1),
            Negate if ty.bits == 16 => return inputs[0] ^ sign,
            Add if in_halves => return Value::half_bits(half(0) + half(1)),
            Subtract if in_halves => return Value::half_bits(half(0) - half(1)),
            Multiply if in_halves => return Value::half_bits(half(0) * half(1)),
            MultiplyAdd if in_halves && self.0.fuses => {
                return Value::half_bits(half(0).multiply_add(half(1), half(2)));
            }
            _ => {}
        }
        let inputs = Vec::from_iter(inputs.iter().map(|&input| self.unpack(input, ty)));
        let (a, b) = (inputs[0], inputs[1.min(inputs.len() - 1)]);
        let is_rough = rounding == Rounding::Approximate;
        let value = match op {
            Add => Self::add(a, b, rounding),
            Subtract if rounding.is_directed() => Self::add(a, -b, rounding),
            Subtract => a - b,
            Multiply => Self::rounded(a * b, rounding, &inputs, |_| self.exact_product(a, b).1),
            // The product is exact, and the sum must be rounded only once in effect.
            MultiplyAdd if ty.bits == 16 => Self::add(a * b, inputs[2], Rounding::Odd),
            MultiplyAdd => {
                Self::rounded(self.fused(a, b, inputs[2]), rounding, &inputs, |result| {
                    let (product, product_error) = self.exact_product(a, b);
                    let (low, low_error) = exact_sum(inputs[2], product_error);
                    let (high, high_error) = exact_sum(product, low);
                    high - result + high_error + low_error
                })
            }
            Divide if is_rough => a / b,
            Divide if rounding.is_directed() => {
                let quotient = self.divide(a, b);
                let left = self.fused(-quotient, b, a);
                let finite = a.is_finite() & b.is_finite() & b.ne(0.0);
                Miss::of(b.lt(0.0).select(-left, left), quotient, finite).round(quotient, rounding)
            }
            Divide => self.divide(a, b),
            SquareRoot if is_rough => Self::where_defined(a, a.function(Glsl::Sqrt, &[])),
            SquareRoot => Self::rounded(self.square_root(a), rounding, &inputs, |root| {
                self.fused(-root, root, a)
            }),
            InverseSquareRoot => Self::where_defined(a, a.function(Glsl::InverseSqrt, &[])),
            Absolute | CopySign => a.abs(),
            Negate => -a,
            Minimum(false) | Maximum(false) => self.extreme(op, a, b),
            Minimum(true) | Maximum(true) => {
                (a.is_nan() | b.is_nan()).select(a + b, self.extreme(op, a, b))
            }
            Sine => a.function(Glsl::Sin, &[]),
            Cosine => a.function(Glsl::Cos, &[]),
            Log2 => a.function(Glsl::Log2, &[]),
            Exp2 => a.function(Glsl::Exp2, &[]),
            // Drivers divide exponentials, which overflow long before the argument does.
            Tanh => a.is_nan().select(a, a.max(-15.0).min(15.0).function(Glsl::Tanh, &[])),
        };
        self.pack(Self::clamp(value, clamp), ty, Rounding::Nearest)
    }

    fn extreme<'b>(self, op: FloatOp, a: Value<'b>, b: Value<'b>) -> Value<'b> {
        let is_least = matches!(op, FloatOp::Minimum(_));
        let chosen = if is_least { a.min(b) } else { a.max(b) };
        if self.0.orders_zeros {
            return chosen;
        }
        let of_equals = if is_least { a.bits() | b.bits() } else { a.bits() & b.bits() };
        a.eq(b).select(of_equals.cast(a.ty), chosen)
    }

    /// Vulkan leaves the root of a negative undefined.
    fn where_defined<'b>(argument: Value<'b>, root: Value<'b>) -> Value<'b> {
        argument.lt(0.0).select(root.same_type(f64::NAN), root)
    }

    /// `error` gives, of the nearest result, something with the sign of what that lacks.
    fn rounded<'b>(
        nearest: Value<'b>,
        rounding: Rounding,
        inputs: &[Value<'b>],
        error: impl FnOnce(Value<'b>) -> Value<'b>,
    ) -> Value<'b> {
        if !rounding.is_directed() {
            return nearest;
        }
        let finite =
            inputs[1..].iter().fold(inputs[0].is_finite(), |all, input| all & input.is_finite());
        Miss::of(error(nearest), nearest, finite).round(nearest, rounding)
    }

    fn add<'b>(a: Value<'b>, b: Value<'b>, rounding: Rounding) -> Value<'b> {
        match rounding {
            // This way round, what cancels gives -0.
            Rounding::Down => -Self::add(-a, -b, Rounding::Up),
            _ => Self::rounded(a + b, rounding, &[a, b], |_| exact_sum(a, b).1),
        }
    }

    fn exact_product<'b>(self, a: Value<'b>, b: Value<'b>) -> (Value<'b>, Value<'b>) {
        if self.0.fuses { (a * b, a.multiply_add(b, -(a * b))) } else { exact_product(a, b) }
    }

    /// `a × b + c`, rounded once. The math library's range reductions depend on that.
    fn fused<'b>(self, a: Value<'b>, b: Value<'b>, c: Value<'b>) -> Value<'b> {
        if self.0.fuses {
            return a.multiply_add(b, c);
        }
        // Both ways round twice. Doing so to odd the first time makes the second right.
        if a.ty == Scalar::F32 && self.0.floats(64).present {
            return a.builder.call("fused_in_doubles", [a, b, c], |inputs| {
                let [a, b, c] = inputs.map(|input| input.unary(Op::FConvert, Scalar::F64));
                Self::add(a * b, c, Rounding::Odd).unary(Op::FConvert, Scalar::F32)
            });
        }
        a.builder.call("fused_multiply_add", [a, b, c], |[a, b, c]| {
            let (product, product_error) = exact_product(a, b);
            let (sum, sum_error) = exact_sum(product, c);
            let rest = Self::add(sum_error, product_error, Rounding::Odd);
            (rest.is_finite() & rest.ne(0.0)).select(sum + rest, sum)
        })
    }

    /// Newton's method, for operands whose reciprocal and remainder are normal floats.
    fn refined_quotient<'b>(self, a: Value<'b>, b: Value<'b>) -> Value<'b> {
        let one = a.same_type(1.0);
        let refine =
            |inverse: Value<'b>, _| self.fused(self.fused(-b, inverse, one), inverse, inverse);
        let inverse = (0..Format::of(a).steps).fold(one / b, refine);
        let quotient = a * inverse;
        self.fused(self.fused(-b, quotient, a), inverse, quotient)
    }

    fn divide<'b>(self, a: Value<'b>, b: Value<'b>) -> Value<'b> {
        if self.0.divides_exactly {
            return a / b;
        }
        a.builder.call("divide", [a, b], |[a, b]| {
            let least =
                2f64.powi(Format::of(a).fraction_bits as i32 + 3 - Format::of(a).bias as i32);
            let usual = self.refined_quotient(a, b);
            // An overflow on the way gives a NaN, and a reciprocal that is flushed gives 0.
            let is_usual = usual.abs().ge(least)
                & a.abs().ge(least)
                & b.abs().le(1.0 / least)
                & usual.is_finite();
            a.builder.branch(is_usual, |is_usual| {
                vec![if is_usual { usual } else { self.scaled_quotient(a, b) }]
            })[0]
        })
    }

    /// Divides the fractions, and then puts the exponents back.
    fn scaled_quotient<'b>(self, a: Value<'b>, b: Value<'b>) -> Value<'b> {
        let Format { fraction_bits, bias, .. } = Format::of(a);
        let field = (2 * bias + 1) << fraction_bits;
        let parts = |value: Value<'b>| {
            let is_small = value.abs().lt(1e-30);
            let bits = is_small.select(value * 2f64.powi(64), value).bits();
            let exponent = ((bits & field) >> fraction_bits).resize(Scalar::U32);
            let is_number = (bits & field).ne(0) & (bits & field).ne(field);
            let fraction =
                is_number.select((bits & !field | bias << fraction_bits).cast(value.ty), value);
            (fraction, exponent - is_small.select(exponent.same_type(64), 0), is_number)
        };
        let ((a, a_exponent, a_is_number), (b, b_exponent, b_is_number)) = (parts(a), parts(b));
        let reach = a_exponent.same_type(2 * (bias - 1));
        let exponent = (a_exponent - b_exponent).function(Glsl::SClamp, &[-reach, reach]);
        let power = |exponent: Value<'b>| {
            ((exponent + bias).resize(a.bits().ty) << fraction_bits).cast(a.ty)
        };
        let half = exponent.shift_right_signed(1);
        let scaled = self.refined_quotient(a, b) * power(half) * power(exponent - half);
        (a_is_number & b_is_number).select(scaled, a / b)
    }

    fn square_root(self, value: Value) -> Value {
        if self.0.divides_exactly {
            return Self::where_defined(value, value.function(Glsl::Sqrt, &[]));
        }
        value.builder.call("square_root", [value], |[value]| {
            let is_small = value.lt(1e-20);
            let scaled = is_small.select(value * 2f64.powi(120), value);
            let estimate = scaled.function(Glsl::InverseSqrt, &[]);
            let (mut root, mut half_inverse) = (scaled * estimate, estimate * 0.5);
            for _ in 1..Format::of(value).steps {
                let error = self.fused(-root, half_inverse, value.same_type(0.5));
                (root, half_inverse) =
                    (self.fused(root, error, root), self.fused(half_inverse, error, half_inverse));
            }
            let root = self.fused(self.fused(-root, root, scaled), half_inverse, root);
            let root = is_small.select(root * 2f64.powi(-60), root);
            (scaled.gt(0.0) & value.is_finite()).select(root, Self::where_defined(value, value))
        })
    }
}
