//! C's math functions, for floats of 32 and 64 bits.
//!
//! Vulkan has few for doubles, lets most for singles be thousands of places off, and leaves them
//! undefined outside their domains. So all but `exp` and `sqrt` are built here from arithmetic.

mod angles;
mod powers;

use rspirv::spirv::{GlslStd450Op as Glsl, Op};

use crate::builder::{Scalar, Value, exact_product};

type Unary = for<'b> fn(Value<'b>) -> Value<'b>;
type Binary = for<'b> fn(Value<'b>, Value<'b>) -> Value<'b>;

/// Those that are an instruction or a few.
const INLINE: &[(&str, Unary)] = &[
    ("fabs", |x| x.abs()),
    ("floor", |x| x.function(Glsl::Floor, &[])),
    ("ceil", |x| x.function(Glsl::Ceil, &[])),
    ("trunc", |x| x.truncated()),
    ("round", |x| x.nearest()),
    ("nearbyint", |x| x.nearest()),
    ("sqrt", square_root),
    ("rsqrt", |x| x.same_type(1.0) / square_root(x)),
    ("isnan", |x| x.is_nan()),
    ("isinf", is_infinite),
    ("isfinite", |x| !(x.is_nan() | is_infinite(x))),
    ("exp", powers::exp),
    ("exp2", powers::exp2),
];

const UNARY: &[(&str, Unary)] = &[
    ("exp10", |x| call("pow", &[x.same_type(10.0), x])),
    ("expm1", powers::expm1),
    ("sigmoid", |x| x.same_type(1.0) / (powers::exp(-x) + 1.0)),
    ("log", powers::log),
    ("log2", powers::log2),
    ("log10", powers::log10),
    ("log1p", powers::log1p),
    ("sinh", powers::sinh),
    ("cosh", powers::cosh),
    ("tanh", powers::tanh),
    ("asinh", powers::asinh),
    ("acosh", powers::acosh),
    ("atanh", powers::atanh),
    ("erf", powers::erf),
    ("sin", |x| angles::sine(x, 0)),
    ("cos", |x| angles::sine(x, 1)),
    ("tan", |x| call("sin", &[x]) / call("cos", &[x])),
    ("atan", |x| call("atan2", &[x, x.same_type(1.0)])),
    ("asin", |x| call("atan2", &[x, other_leg(x)])),
    ("acos", |x| call("atan2", &[other_leg(x), x])),
];

const BINARY: &[(&str, Binary)] = &[
    ("pow", powers::pow),
    ("atan2", angles::atan2),
    ("hypot", hypot),
    ("fmod", remainder),
    ("copysign", |size, sign| size.with_sign(sign)),
    ("ldexp", scaled),
];

/// How many arguments the function of that name takes, if there is one.
pub(in crate::tvm) fn arity(name: &str) -> Option<usize> {
    match name {
        "clz" | "popcount" => Some(1),
        "nextafter" => Some(2),
        "fma" => Some(3),
        _ if BINARY.iter().any(|each| each.0 == name) => Some(2),
        _ => INLINE.iter().chain(UNARY).any(|each| each.0 == name).then_some(1),
    }
}

pub(super) fn call<'b>(name: &str, inputs: &[Value<'b>]) -> Value<'b> {
    let x = inputs[0];
    if let Some(&(name, body)) = BINARY.iter().find(|each| each.0 == name) {
        return x.builder.call(name, [x, inputs[1]], |[x, y]| body(x, y));
    }
    match UNARY.iter().find(|each| each.0 == name) {
        Some(&(name, body)) => x.builder.call(name, [x], |[x]| body(x)),
        None => INLINE.iter().find(|each| each.0 == name).map_or(x, |each| each.1(x)),
    }
}

/// `single` for a float of 32 bits, and else `double`.
fn by_width<T>(x: Value, single: T, double: T) -> T {
    if x.ty == Scalar::F64 { double } else { single }
}

fn fraction_bits(x: Value) -> u64 {
    by_width(x, 23, 52)
}

fn bias(x: Value) -> u64 {
    by_width(x, 127, 1023)
}

/// The coefficients start with the constant one.
fn polynomial<'b>(x: Value<'b>, coefficients: impl DoubleEndedIterator<Item = f64>) -> Value<'b> {
    let terms = coefficients.rev().map(|coefficient| x.same_type(coefficient));
    terms.reduce(|sum, term| sum.multiply_add(x, term)).unwrap_or(x)
}

fn factorial(number: u32) -> f64 {
    (1..=number).map(f64::from).product()
}

fn alternating(term: u32) -> f64 {
    if term.is_multiple_of(2) { 1.0 } else { -1.0 }
}

/// Only the arm that is chosen is computed.
fn either<'b>(
    holds: Value<'b>,
    yes: impl Fn() -> Value<'b>,
    no: impl Fn() -> Value<'b>,
) -> Value<'b> {
    holds.builder.branch(holds, |holds| vec![if holds { yes() } else { no() }])[0]
}

fn is_infinite(x: Value) -> Value {
    x.unary(Op::IsInf, Scalar::Bool)
}

fn square_root(x: Value) -> Value {
    x.lt(0.0).select(x.same_type(f64::NAN), x.function(Glsl::Sqrt, &[]))
}

/// √(1 - x²).
fn other_leg(x: Value) -> Value {
    square_root((x.same_type(1.0) - x) * (x + 1.0))
}

/// x × 2 to a signed power, in steps that are each a normal float.
fn scaled<'b>(mut x: Value<'b>, mut power: Value<'b>) -> Value<'b> {
    let reach = power.same_type(bias(x) - 1);
    for _ in 0..3 {
        let step = power.function(Glsl::SClamp, &[-reach, reach]);
        x = x * ((step + bias(x)).resize(x.bits().ty) << fraction_bits(x)).cast(x.ty);
        power = power - step;
    }
    x
}

/// The quotient, rounded correctly unless it is near the ends of the range.
pub(super) fn quotient<'b>(a: Value<'b>, b: Value<'b>) -> Value<'b> {
    a.builder.call("quotient", [a, b], |[a, b]| {
        let rough = a / b;
        let (product, error) = exact_product(rough, b);
        let correction = (a - product - error) / b;
        (correction.is_finite() & correction.ne(0.0) & a.abs().gt(1e-25))
            .select(rough + correction, rough)
    })
}

fn hypot<'b>(x: Value<'b>, y: Value<'b>) -> Value<'b> {
    let (long, short) = (x.abs().max(y.abs()), x.abs().min(y.abs()));
    let ratio = ratio(short, long);
    let length = short.gt(0.0).select(long * square_root(ratio * ratio + 1.0), long);
    let length = (x.is_nan() | y.is_nan()).select(x + y, length);
    (is_infinite(x) | is_infinite(y)).select(x.same_type(f64::INFINITY), length)
}

/// For sizes. Vulkan's division fails where the divisor's reciprocal isn't a normal float.
fn ratio<'b>(short: Value<'b>, long: Value<'b>) -> Value<'b> {
    let factor = long
        .gt(1e30)
        .select(long.same_type(0.0625), long.lt(1e-30).select(long.same_type(2f64.powi(64)), 1.0));
    short * factor / (long * factor)
}

/// Long division, whose every step is exact.
fn remainder<'b>(x: Value<'b>, y: Value<'b>) -> Value<'b> {
    let (builder, size) = (x.builder, y.abs());
    let is_defined = x.is_finite() & size.gt(0.0);
    let (rest, multiple) = (builder.variable(x.ty), builder.variable(x.ty));
    rest.set(x.abs());
    multiple.set(size);
    builder.when(is_defined & size.le(x.abs()), || {
        builder.repeat(|| {
            let doubled = multiple.get() * 2.0;
            let fits = doubled.le(rest.get());
            multiple.set(fits.select(doubled, multiple.get()));
            fits
        });
        builder.repeat(|| {
            let (left, taken) = (rest.get(), multiple.get());
            rest.set(left.ge(taken).select(left - taken, left));
            multiple.set(taken * 0.5);
            taken.gt(size)
        });
    });
    is_defined.select(rest.get().with_sign(x), f64::NAN)
}

/// `bits` are those of `x` in its own type, which has that width.
pub(super) fn next_after<'b>(
    x: Value<'b>,
    toward: Value<'b>,
    bits: Value<'b>,
    width: u32,
) -> Value<'b> {
    let (sign, bits) = (1 << (width - 1), bits & crate::spirv::ir::truncate(u64::MAX, width));
    let target_sign = toward.sign_bit().ne(0).select(bits.same_type(sign), 0);
    let is_outward = (bits & sign).eq(0).select(x.lt(toward), x.gt(toward));
    let next =
        (bits & (sign - 1)).eq(0).select(target_sign | 1, is_outward.select(bits + 1, bits - 1));
    let next = x.eq(toward).select(bits & (sign - 1) | target_sign, next);
    (x.is_nan() | toward.is_nan()).select(bits.same_type(sign - 1), next)
}

/// `clz` or `popcount`, of an unsigned integer of that width. Vulkan counts only in words.
pub(super) fn count_bits<'b>(name: &str, x: Value<'b>, width: u32) -> Value<'b> {
    let words = x.split(x.ty.bits(), 32).into_iter();
    let zero = x.builder.word(0u32);
    if name == "popcount" {
        return words.fold(zero, |sum, word| sum + word.unary(Op::BitCount, Scalar::U32));
    }
    let length = words.zip([1, 33]).fold(zero, |length, (word, lowest)| {
        word.ne(0).select(word.function(Glsl::FindUMsb, &[]) + lowest, length)
    });
    x.builder.word(width) - length
}
