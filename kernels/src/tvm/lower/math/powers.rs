//! Exponentials, logarithms, and what is made of them.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E, LOG10_2, LOG10_E};

use rspirv::spirv::{GlslStd450Op as Glsl, Op};

use super::{
    alternating, bias, by_width, call, either, factorial, fraction_bits, is_infinite, polynomial,
    scaled, square_root,
};
use crate::builder::{Scalar, Value, exact_product};

/// ln 2, as a part with 32 bits and the rest.
const LN_2_PARTS: [f64; 2] = [0.6931471803691238, 1.9082149292705877e-10];
/// Beyond this power of 2, every double is 0 or infinite.
const REACH: f64 = 1100.0;
/// Whole powers below 2 to this are products, so that small ones are exact.
const PRODUCT_BITS: u64 = 4;

/// Chebyshev fits of erfc(x) × exp(x²) in (x - 2) / (x + 2): from 1 to 4, and from 1 to 6.
const ERFC_SINGLE: &[f64] = &[
    0.25539567631050575,
    -0.4271859897684867,
    0.2416582015255602,
    -0.07896830612793473,
    0.0037323717589395444,
    0.006811140131085635,
    -0.0008379754387023134,
];
const ERFC_DOUBLE: &[f64] = &[
    0.2553956763105057,
    -0.4271858474139585,
    0.24165819424248763,
    -0.07897858101571269,
    0.0037328924016564484,
    0.006997461739200575,
    -0.0008471431229415333,
    -0.0009819771114740715,
    4.355265359817883e-05,
    0.00017436477257256738,
    2.7560352756678313e-05,
    -2.7640727821912852e-05,
    -1.4166339069117108e-05,
    1.859427387429402e-06,
    4.146302183268488e-06,
    -2.22812957637235e-07,
];

/// For |x| up to ln 2 / 2.
fn small_expm1(x: Value) -> Value {
    x * polynomial(x, (1..=by_width(x, 7, 13)).map(|term| 1.0 / factorial(term)))
}

fn as_integer(whole: Value) -> Value {
    whole.unary(Op::ConvertFToS, Scalar::U32)
}

pub(super) fn exp(x: Value) -> Value {
    if x.ty == Scalar::F32 {
        return x.is_nan().select(x, x.function(Glsl::Exp, &[]));
    }
    x.builder.call("exp", [x], |[given]| {
        let x = given.max(-REACH * LN_2).min(REACH * LN_2);
        let twos = (x * LOG2_E).nearest();
        let rest = x - twos * LN_2_PARTS[0] - twos * LN_2_PARTS[1];
        given.is_nan().select(given, scaled(small_expm1(rest) + 1.0, as_integer(twos)))
    })
}

pub(super) fn exp2(x: Value) -> Value {
    if x.ty == Scalar::F32 {
        return x.is_nan().select(x, x.function(Glsl::Exp2, &[]));
    }
    x.builder.call("exp2", [x], |[given]| {
        let x = given.max(-REACH).min(REACH);
        let twos = x.nearest();
        given.is_nan().select(given, scaled(small_expm1((x - twos) * LN_2) + 1.0, as_integer(twos)))
    })
}

pub(super) fn expm1(x: Value) -> Value {
    x.abs().lt(LN_2 / 2.0).select(small_expm1(x), exp(x) - 1.0)
}

/// For a positive, finite x: its nearest power of 2, and the logarithm of what is left.
fn log_parts(x: Value) -> (Value, Value) {
    let is_tiny = x.lt(2f64.powi(1 - bias(x) as i32));
    let bits = is_tiny.select(x * 2f64.powi(64), x).bits();
    let lift = x.same_type(1.0).bits() - x.same_type(FRAC_1_SQRT_2).bits();
    let twos = ((bits + lift) >> fraction_bits(x)) - bias(x);
    let fraction = (bits - (twos << fraction_bits(x))).cast(x.ty);
    let twos = twos.resize(Scalar::U32).unary(Op::ConvertSToF, x.ty);
    // ln m = 2 atanh((m - 1) / (m + 1)).
    let ratio = (fraction - 1.0) / (fraction + 1.0);
    let terms = (0..by_width(x, 5, 11)).map(|term| 2.0 / f64::from(2 * term + 1));
    (is_tiny.select(twos - 64.0, twos), ratio * polynomial(ratio * ratio, terms))
}

/// In the base whose logarithms of 2 and of e are given.
fn logarithm(x: Value, of_two: f64, of_e: f64) -> Value {
    let (twos, rest) = log_parts(x);
    let usual = twos.multiply_add(x.same_type(of_two), rest * of_e);
    let other = x
        .eq(0.0)
        .select(x.same_type(f64::NEG_INFINITY), x.lt(0.0).select(x.same_type(f64::NAN), x));
    (x.gt(0.0) & x.is_finite()).select(usual, other)
}

pub(super) fn log(x: Value) -> Value {
    logarithm(x, LN_2, 1.0)
}

pub(super) fn log2(x: Value) -> Value {
    logarithm(x, 1.0, LOG2_E)
}

pub(super) fn log10(x: Value) -> Value {
    logarithm(x, LOG10_2, LOG10_E)
}

/// The ratio makes up for what the sum has lost.
pub(super) fn log1p(x: Value) -> Value {
    let sum = x + 1.0;
    let plain = call("log", &[sum]);
    sum.eq(1.0).select(x, x.lt(1e20).select(plain * (x / (sum - 1.0)), plain))
}

pub(super) fn pow<'b>(x: Value<'b>, y: Value<'b>) -> Value<'b> {
    let (one, is_whole) = (x.same_type(1.0), y.function(Glsl::Floor, &[]).eq(y));
    let product = || {
        let (count, mut square, mut product) = (as_integer(y), x, one);
        for bit in 0..PRODUCT_BITS {
            product = (count & 1 << bit).ne(0).select(product * square, product);
            square = square * square;
        }
        product
    };
    let general = || {
        let (size, half) = (x.abs(), y * 0.5);
        let (twos, rest) = log_parts(size);
        let ((high, low), rest) = (exact_product(y, twos), y * rest * LOG2_E);
        let whole = (high + rest).nearest();
        let usual = scaled(exp2(high - whole + rest + low), as_integer(whole));
        let is_usual = whole.abs().le(REACH) & low.is_finite() & size.gt(0.0) & size.is_finite();
        let limit = size.gt(1.0).select(y, -y).gt(0.0).select(x.same_type(f64::INFINITY), 0.0);
        let power = is_usual.select(usual, size.eq(1.0).select(one, limit));
        let is_odd = is_whole & half.function(Glsl::Floor, &[]).ne(half);
        let is_undefined =
            x.is_nan() | y.is_nan() & x.ne(1.0) | x.lt(0.0) & !is_infinite(x) & !is_whole;
        is_undefined.select(x.same_type(f64::NAN), is_odd.select(power.with_sign(x), power))
    };
    either(is_whole & y.ge(0.0) & y.lt(f64::from(1 << PRODUCT_BITS)), product, general)
}

/// exp(size) / 2, which is finite a little longer than exp is.
fn half_exp(size: Value) -> Value {
    let root = exp(size * 0.5);
    root * 0.5 * root
}

pub(super) fn sinh(x: Value) -> Value {
    let less = call("expm1", &[x.abs()]);
    x.abs().lt(20.0).select((less + less / (less + 1.0)) * 0.5, half_exp(x.abs())).with_sign(x)
}

pub(super) fn cosh(x: Value) -> Value {
    let whole = exp(x.abs());
    x.abs().lt(20.0).select((whole + x.same_type(1.0) / whole) * 0.5, half_exp(x.abs()))
}

pub(super) fn tanh(x: Value) -> Value {
    let less = expm1(x.abs() * 2.0);
    x.abs().gt(by_width(x, 9.0, 19.0)).select(x.same_type(1.0), less / (less + 2.0)).with_sign(x)
}

/// Beyond it, x² ± 1 is x².
const LARGE: f64 = 1e9;

pub(super) fn asinh(x: Value) -> Value {
    let (size, is_large) = (x.abs(), x.abs().gt(LARGE));
    let excess = size + size * size / (square_root(size * size + 1.0) + 1.0);
    let log = call("log1p", &[is_large.select(size, excess)]);
    is_large.select(call("log", &[size]) + LN_2, log).with_sign(x)
}

pub(super) fn acosh(x: Value) -> Value {
    let less = x - 1.0;
    let log = call("log1p", &[less + square_root(less * (x + 1.0))]);
    x.lt(1.0).select(x.same_type(f64::NAN), x.gt(LARGE).select(call("log", &[x]) + LN_2, log))
}

pub(super) fn atanh(x: Value) -> Value {
    let (size, one) = (x.abs(), x.same_type(1.0));
    let usual = call("log1p", &[size * 2.0 / (one - size)]) * 0.5;
    size.lt(1.0)
        .select(usual, size.eq(1.0).select(x.same_type(f64::INFINITY), f64::NAN))
        .with_sign(x)
}

pub(super) fn erf(x: Value) -> Value {
    let coefficient =
        |term| FRAC_2_SQRT_PI * alternating(term) / factorial(term) / f64::from(2 * term + 1);
    let near = x * polynomial(x * x, (0..by_width(x, 10, 18)).map(coefficient));
    let size = x.abs().min(by_width(x, 4.0, 6.0));
    let fit = by_width(x, ERFC_SINGLE, ERFC_DOUBLE).iter().copied();
    let far = x.same_type(1.0) - exp(-(size * size)) * polynomial((size - 2.0) / (size + 2.0), fit);
    x.abs().ge(1.0).select(far.with_sign(x), near)
}
