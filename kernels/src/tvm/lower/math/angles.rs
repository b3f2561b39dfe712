//! Sines of any size of argument, and arctangents.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, PI, SQRT_2, TAU};

use rspirv::spirv::{Op, StorageClass};

use super::{alternating, by_width, either, factorial, fraction_bits, polynomial, ratio};
use crate::builder::{Scalar, Value, exact_sum};
use crate::spirv::ir::ids;

/// π / 2 in parts of 12 and of 33 bits, whose products with a count of quarters are exact.
const QUARTER_SINGLE: [f64; 4] =
    [1.5703125, 0.0004837512969970703, 7.549533620476723e-08, 2.563344151594519e-12];
const QUARTER_DOUBLE: [f64; 4] =
    [1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32];

/// The fraction of 1 / 2π, in hexadecimal.
const INVERSE_TURN: &str = "\
    28be60db9391054a7f09d5f47d4d377036d8a5664f10e4107f9458eaf7aef1586dc91b8e909374b801924bba82746487\
    3f877ac72c4a69cfba208d7d4baed1213a671c09ad17df904e64758e60d4ce7d272117e2ef7e4a0ec7fe25fff7816603\
    fbcbc462d6829b47db4d9fb3c9f2c26dd3d18fd9a797fa8b5d49eeb1faf97c5ecf41ce7de294a4ba9afed7ec47e35742";
const DIGIT_BITS: i32 = 12;

/// The sine of x plus so many quarter turns.
pub(super) fn sine(x: Value, quarters: u32) -> Value {
    let (builder, quarters) = (x.builder, x.builder.word(quarters));
    let near = || {
        let count = (x * FRAC_2_PI).nearest();
        let parts = by_width(x, QUARTER_SINGLE, QUARTER_DOUBLE);
        let rest = parts.into_iter().fold(x, |rest, part| rest - count * part);
        small_sine(count.eq(0.0).select(x, rest), count, quarters)
    };
    let far = || builder.call("far_sine", [x, quarters], |[x, quarters]| far_sine(x, quarters));
    either(x.abs().lt(by_width(x, 6e3, 1e6)), near, far)
}

/// For |x| up to π / 4, to which `count` and `quarters` add quarter turns.
fn small_sine<'b>(x: Value<'b>, count: Value<'b>, quarters: Value<'b>) -> Value<'b> {
    let quarters = count.unary(Op::ConvertFToS, Scalar::U32) + quarters;
    let series = |first: u32| {
        let terms = 0..by_width(x, 5, 9);
        polynomial(x * x, terms.map(|term| alternating(term) / factorial(2 * term + first)))
    };
    let value = (quarters & 1).eq(0).select(x * series(1), series(0));
    (quarters & 2).eq(0).select(value, -value)
}

/// Multiplies each half of x by each digit of 1 / 2π. The products are exact, so whole turns can be
/// dropped from each.
fn far_sine<'b>(x: Value<'b>, quarters: Value<'b>) -> Value<'b> {
    let (builder, count) = (x.builder, by_width(x, 16, 96));
    let digit = |at: usize| u32::from_str_radix(&INVERSE_TURN[3 * at..][..3], 16).unwrap_or(0);
    let digits: Vec<_> = (0..count).map(|at| builder.word(digit(at)).id()).collect();
    let (word, length) = (builder.type_id(Scalar::U32), builder.word(count as u64).id());
    let (array, table, pointer) = builder.emit(|emit| {
        let array = emit.share(Op::TypeArray, None, ids(&[word, length]));
        let table = emit.share(Op::ConstantComposite, Some(array), ids(&digits));
        (array, table, emit.pointer_type(StorageClass::Function, word))
    });
    let table = builder.local(array, Some(table));

    let [high, low, turns, error] = [(); 4].map(|()| builder.variable(x.ty));
    let at = builder.variable(Scalar::U32);
    high.set((x.bits() & u64::MAX << by_width(x, 12, 27)).cast(x.ty));
    low.set(x - high.get());
    builder.repeat(|| {
        let index = at.get();
        let operands = [table, index.id()];
        let place = builder.emit(|emit| emit.op(Op::AccessChain, pointer, &operands));
        let digit = builder.raw(Op::Load, Scalar::U32, ids(&[place])).unary(Op::ConvertUToF, x.ty);
        for half in [high, low] {
            half.set(half.get() * 2f64.powi(-DIGIT_BITS));
            let product = half.get() * digit;
            let has_fraction = product.abs().lt(2f64.powi(fraction_bits(x) as i32));
            let (sum, lost) =
                exact_sum(turns.get(), has_fraction.select(product - product.nearest(), 0.0));
            turns.set(sum - sum.nearest());
            error.set(error.get() + lost);
        }
        at.set(index + 1);
        (index + 1).lt(count as u64)
    });
    let count = (turns.get() * 4.0).nearest();
    let rest = (turns.get() - count * 0.25 + error.get()) * TAU;
    x.is_finite().select(small_sine(rest, count, quarters), f64::NAN)
}

pub(super) fn atan2<'b>(y: Value<'b>, x: Value<'b>) -> Value<'b> {
    let (long, short) = (x.abs().max(y.abs()), x.abs().min(y.abs()));
    let slope =
        long.eq(short).select(long.gt(0.0).select(x.same_type(1.0), 0.0), ratio(short, long));
    // Past tan(π / 8), the angle is measured from π / 4.
    let is_steep = slope.gt(SQRT_2 - 1.0);
    let small = is_steep.select((slope - 1.0) / (slope + 1.0), slope);
    let terms = (0..by_width(x, 9, 20)).map(|term| alternating(term) / f64::from(2 * term + 1));
    let angle = small * polynomial(small * small, terms);
    let angle = is_steep.select(angle + FRAC_PI_4, angle);
    let angle = y.abs().gt(x.abs()).select(x.same_type(FRAC_PI_2) - angle, angle);
    let angle = x.sign_bit().ne(0).select(x.same_type(PI) - angle, angle);
    (x.is_nan() | y.is_nan()).select(x.same_type(f64::NAN), angle.with_sign(y))
}
