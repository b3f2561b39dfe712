//! Integers of 64 bits as two words, for a device that has no such type.
//!
//! Every result is exact. The low word of a sum, a product or a left shift comes from low words
//! alone, and a descriptor spans less than 4 GiB. So an index's high word is never read, and
//! [`super::prune`] leaves only 32-bit arithmetic for it.

use rspirv::spirv::{GlslStd450Op as Glsl, Op};

use super::{Scalar, Value};
use crate::spirv::ir::ids;

const WORD_RANGE: f64 = (1u64 << 32) as f64;

/// What an instruction gives, which takes or makes such an integer.
pub(super) fn compute<'b>(op: Op, ty: Scalar, inputs: &[Value<'b>]) -> Option<Value<'b>> {
    use Op::*;
    let (a, b) = (inputs[0], inputs[inputs.len() - 1]);
    let each = |op| {
        let (a, b) = (a.halves(), b.halves());
        Value::from_halves([0, 1].map(|half| a[half].binary(op, b[half])))
    };
    Some(match op {
        UConvert if ty == Scalar::U32 => a.halves()[0],
        UConvert => Value::from_halves([a, a.same_type(0)]),
        SConvert => Value::from_halves([a, a.shift_right_signed(31)]),
        Bitcast if ty == Scalar::U64 => Value::from_halves(a.as_words()),
        Bitcast => a.builder.raw(Bitcast, ty, ids(&[a.builder.vector(&a.halves())])),
        Select => {
            let (yes, no) = (inputs[1].halves(), b.halves());
            Value::from_halves([0, 1].map(|half| a.select(yes[half], no[half])))
        }
        BitwiseAnd | BitwiseOr | BitwiseXor => each(op),
        Not => Value::from_halves(a.halves().map(|half| !half)),
        IAdd | ISub => {
            let ([low, high], a_low) = (each(op).halves(), a.halves()[0]);
            let carry = if op == IAdd { low.lt(a_low) } else { a_low.lt(b.halves()[0]) };
            Value::from_halves([low, high.binary(op, carry.resize(Scalar::U32))])
        }
        IMul => product(a.halves(), b.halves()),
        UDiv => divide(a, b)[0],
        UMod => divide(a, b)[1],
        SDiv => negated_if((a ^ b).is_negative(), size(a) / size(b)),
        ShiftLeftLogical | ShiftRightLogical | ShiftRightArithmetic => {
            shift(op, a.halves(), b.resize(Scalar::U32))
        }
        IEqual | INotEqual => {
            let [low, high] = (a ^ b).halves();
            (low | high).compare(op, 0)
        }
        ULessThan | ULessThanEqual | UGreaterThan | UGreaterThanEqual => order(op, op, a, b),
        SLessThan => order(ULessThan, op, a, b),
        SLessThanEqual => order(ULessThanEqual, op, a, b),
        SGreaterThan => order(UGreaterThan, op, a, b),
        SGreaterThanEqual => order(UGreaterThanEqual, op, a, b),
        ConvertUToF => to_float(a, ty),
        ConvertSToF => negated_if(a.is_negative(), to_float(size(a), ty)),
        ConvertFToU => from_float(a),
        ConvertFToS => negated_if(a.lt(0.0), from_float(a.abs())),
        _ => return None,
    })
}

/// The same for one of GLSL's functions.
pub(super) fn function<'b>(which: Glsl, a: Value<'b>, others: &[Value<'b>]) -> Option<Value<'b>> {
    let comparison = match which {
        Glsl::SAbs => return Some(size(a)),
        Glsl::UMin => Op::ULessThan,
        Glsl::UMax => Op::UGreaterThan,
        Glsl::SMin => Op::SLessThan,
        Glsl::SMax => Op::SGreaterThan,
        _ => return None,
    };
    Some(a.compare(comparison, others[0]).select(a, others[0]))
}

fn negated_if<'b>(condition: Value<'b>, value: Value<'b>) -> Value<'b> {
    condition.select(-value, value)
}

fn size(value: Value) -> Value {
    negated_if(value.is_negative(), value)
}

fn order<'b>(of_lows: Op, of_highs: Op, a: Value<'b>, b: Value<'b>) -> Value<'b> {
    let ([a_low, a_high], [b_low, b_high]) = (a.halves(), b.halves());
    a_high.eq(b_high).select(a_low.compare(of_lows, b_low), a_high.compare(of_highs, b_high))
}

fn product<'b>([a_low, a_high]: [Value<'b>; 2], [b_low, b_high]: [Value<'b>; 2]) -> Value<'b> {
    let (builder, factors) = (a_low.builder, [a_low.id(), b_low.id()]);
    let word = builder.type_id(Scalar::U32);
    let whole = builder.emit(|emit| {
        let pair = emit.share(Op::TypeStruct, None, ids(&[word, word]));
        emit.op(Op::UMulExtended, pair, &factors)
    });
    let crossed = [(a_low, b_high), (a_high, b_low)].into_iter();
    let high = crossed
        .filter(|(a, b)| a.known() != Some(0) && b.known() != Some(0))
        .fold(builder.lane(whole, Scalar::U32, 1), |sum, (a, b)| sum + a * b);
    // The low word has a product of its own, so that the rest can be dropped.
    Value::from_halves([a_low * b_low, high])
}

/// The count is less than 64.
fn shift<'b>(op: Op, [low, high]: [Value<'b>; 2], count: Value<'b>) -> Value<'b> {
    let (is_short, within) = (count.lt(32), count & 31);
    // What crosses between the words moves in two steps, since a shift by 32 is undefined.
    let rest = within ^ 31;
    if op == Op::ShiftLeftLogical {
        let (moved, filled) = (low << within, high << within | low >> 1 >> rest);
        return Value::from_halves([is_short.select(moved, 0), is_short.select(filled, moved)]);
    }
    let (moved, filled) = (high.binary(op, within), low >> within | high << 1 << rest);
    let above = match op {
        Op::ShiftRightArithmetic => high.shift_right_signed(31),
        _ => high.same_type(0),
    };
    Value::from_halves([is_short.select(filled, moved), is_short.select(moved, above)])
}

/// The quotient and the remainder. Operands that fit a word, as indices do, take no loop.
fn divide<'b>(a: Value<'b>, b: Value<'b>) -> Vec<Value<'b>> {
    let (builder, [a_low, a_high], [b_low, b_high]) = (a.builder, a.halves(), b.halves());
    builder.branch((a_high | b_high).eq(0), |are_words| {
        if are_words {
            return [a_low / b_low, a_low % b_low].map(|word| word.resize(Scalar::U64)).into();
        }
        // The dividend's bits leave at the top as the quotient's come in below.
        let [bits, rest, steps] = [a, a.same_type(0), builder.word(64u32)].map(|start| {
            let variable = builder.variable(start.ty);
            variable.set(start);
            variable
        });
        builder.repeat(|| {
            let raised = rest.get() << 1 | bits.get() >> 63;
            let fits = raised.ge(b);
            rest.set(fits.select(raised - b, raised));
            bits.set(bits.get() << 1 | fits.resize(Scalar::U64));
            steps.set(steps.get() - 1);
            steps.get().ne(0)
        });
        vec![bits.get(), rest.get()]
    })
}

/// It rounds once.
fn to_float(value: Value, ty: Scalar) -> Value {
    let [low, high] = value.halves();
    if ty == Scalar::F64 {
        return high.unary(Op::ConvertUToF, ty) * WORD_RANGE + low.unary(Op::ConvertUToF, ty);
    }
    // The top 32 bits, with the last one set if any below it is. The search gives -1 for no bit.
    let dropped = high.function(Glsl::FindUMsb, &[]) + 1;
    let top = value >> dropped;
    let rounded = top.resize(Scalar::U32) | (top << dropped).ne(value).resize(Scalar::U32);
    rounded.word_to_float() * ((dropped + 127) << 23).cast(ty)
}

/// The float is within the integer's range, so each step is exact.
fn from_float(value: Value) -> Value {
    let high = (value * WORD_RANGE.recip()).unary(Op::ConvertFToU, Scalar::U32);
    let low = value - high.unary(Op::ConvertUToF, value.ty) * WORD_RANGE;
    Value::from_halves([low.unary(Op::ConvertFToU, Scalar::U32), high])
}
