//! Scalars, with Rust's operators on them.
//!
//! Integers are unsigned and wrap. Floats round after each operation, and the driver may not fuse or
//! reorder those. The right side of an operator may be a number, which takes the left side's type.

use std::ops;

use rspirv::dr::Operand;
use rspirv::spirv::{Capability, Decoration, GlslStd450Op as Glsl, Op, Word};

use super::{Builder, GLSL, halves};
use crate::spirv::ir::{ids, sign_extend, truncate};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Scalar {
    Bool,
    U32,
    U64,
    F16,
    F32,
    F64,
}

impl Scalar {
    /// What holds an integer of that width.
    pub(crate) fn holding(bits: u32) -> Self {
        match bits {
            1 => Self::Bool,
            ..=32 => Self::U32,
            _ => Self::U64,
        }
    }

    pub(crate) fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::F16 => 16,
            Self::U32 | Self::F32 => 32,
            Self::U64 | Self::F64 => 64,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        self >= Self::F16
    }

    pub(super) fn capability(self) -> Option<Capability> {
        match self {
            Self::U64 => Some(Capability::Int64),
            Self::F16 => Some(Capability::Float16),
            Self::F64 => Some(Capability::Float64),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
enum Source {
    Id(Word),
    /// Its bits. It is declared only if some instruction is left that needs it.
    Constant(u64),
    /// The low one comes first.
    Halves([Half; 2]),
}

#[derive(Clone, Copy)]
enum Half {
    Id(Word),
    Constant(u32),
}

#[derive(Clone, Copy)]
pub(crate) struct Value<'b> {
    pub builder: &'b Builder,
    pub ty: Scalar,
    source: Source,
}

impl Builder {
    pub(crate) fn value(&self, id: Word, ty: Scalar) -> Value<'_> {
        Value { builder: self, ty, source: Source::Id(id) }
    }

    pub(crate) fn constant(&self, ty: Scalar, bits: u64) -> Value<'_> {
        Value { builder: self, ty, source: Source::Constant(truncate(bits, ty.bits())) }
    }

    pub(crate) fn word(&self, value: impl Into<u64>) -> Value<'_> {
        self.constant(Scalar::U32, value.into())
    }
}

/// A value, or a number that can become one.
pub(crate) trait Like<'b>: Copy {
    fn like(self, model: Value<'b>) -> Value<'b>;
}

impl<'b> Like<'b> for Value<'b> {
    fn like(self, _: Value<'b>) -> Value<'b> {
        self
    }
}

impl<'b> Like<'b> for u64 {
    fn like(self, model: Value<'b>) -> Value<'b> {
        model.builder.constant(model.ty, self)
    }
}

/// For floats of 32 and 64 bits.
impl<'b> Like<'b> for f64 {
    fn like(self, model: Value<'b>) -> Value<'b> {
        let bits =
            if model.ty == Scalar::F64 { self.to_bits() } else { (self as f32).to_bits().into() };
        model.builder.constant(model.ty, bits)
    }
}

/// Works out an integer operation, as far as its known operands allow. Code for bit fields is written
/// for any position, and nearly always gets a constant.
fn fold<'b>(op: Op, a: Value<'b>, b: Value<'b>, ty: Scalar) -> Option<Value<'b>> {
    let (bits, ones) = (a.ty.bits(), truncate(u64::MAX, a.ty.bits()));
    let (Some(x), Some(y)) = (a.known(), b.known()) else {
        return match (op, a.known(), b.known()) {
            (Op::IAdd | Op::BitwiseOr | Op::LogicalOr, Some(0), _) => Some(b),
            (Op::IAdd | Op::ISub | Op::BitwiseOr | Op::LogicalOr, _, Some(0)) => Some(a),
            (
                Op::ShiftLeftLogical | Op::ShiftRightLogical | Op::ShiftRightArithmetic,
                _,
                Some(0),
            ) => Some(a),
            (Op::IMul | Op::UDiv, _, Some(1)) => Some(a),
            (Op::BitwiseAnd | Op::LogicalAnd, _, Some(mask)) if mask == ones => Some(a),
            (Op::BitwiseAnd | Op::LogicalAnd, _, Some(0)) => Some(b),
            (Op::BitwiseAnd | Op::LogicalAnd, Some(0), _) => Some(a),
            _ => None,
        };
    };
    let result = match op {
        Op::IAdd => x.wrapping_add(y),
        Op::ISub => x.wrapping_sub(y),
        Op::IMul => x.wrapping_mul(y),
        Op::BitwiseAnd | Op::LogicalAnd => x & y,
        Op::BitwiseOr | Op::LogicalOr => x | y,
        Op::BitwiseXor | Op::LogicalNotEqual => x ^ y,
        Op::ShiftLeftLogical => x << (y & 63),
        Op::ShiftRightLogical => x >> (y & 63),
        Op::ShiftRightArithmetic => (sign_extend(x, bits) >> (y & 63)) as u64,
        Op::IEqual => (x == y).into(),
        Op::INotEqual => (x != y).into(),
        Op::ULessThan => (x < y).into(),
        Op::ULessThanEqual => (x <= y).into(),
        Op::UGreaterThan => (x > y).into(),
        Op::UGreaterThanEqual => (x >= y).into(),
        _ => return None,
    };
    Some(a.builder.constant(ty, result))
}

macro_rules! comparisons {
    ($($name:ident: $integer:ident, $float:ident;)*) => {$(
        pub(crate) fn $name(self, other: impl Like<'b>) -> Self {
            self.compare(if self.ty.is_float() { Op::$float } else { Op::$integer }, other)
        }
    )*};
}

impl<'b> Value<'b> {
    pub(crate) fn id(self) -> Word {
        let bits = match self.source {
            Source::Id(id) => return id,
            Source::Constant(bits) => bits,
            Source::Halves(_) => return Self::from_words(&self.halves()).id(),
        };
        let (op, operands) = match self.ty.bits() {
            1 => (if bits == 1 { Op::ConstantTrue } else { Op::ConstantFalse }, Vec::new()),
            64 => (Op::Constant, vec![bits.into()]),
            _ => (Op::Constant, vec![(bits as u32).into()]),
        };
        let ty = self.builder.type_id(self.ty);
        self.builder.emit(|emit| emit.share(op, Some(ty), operands))
    }

    pub(crate) fn known(self) -> Option<u64> {
        match self.source {
            Source::Id(_) | Source::Halves(_) => None,
            Source::Constant(bits) => Some(bits),
        }
    }

    /// The low and the high word of an integer of 64 bits.
    pub(super) fn halves(self) -> [Self; 2] {
        let builder = self.builder;
        match self.source {
            Source::Id(_) => self.as_words(),
            Source::Constant(bits) => [builder.word(bits), builder.word(bits >> 32)],
            Source::Halves(halves) => halves.map(|half| match half {
                Half::Id(id) => builder.value(id, Scalar::U32),
                Half::Constant(bits) => builder.word(bits),
            }),
        }
    }

    /// Undoes [`Self::halves`], with no instruction.
    pub(super) fn from_halves(words: [Self; 2]) -> Self {
        let half = |word: Self| match word.known() {
            Some(bits) => Half::Constant(bits as u32),
            None => Half::Id(word.id()),
        };
        let source = match words.map(Self::known) {
            [Some(low), Some(high)] => Source::Constant(high << 32 | low),
            _ => Source::Halves(words.map(half)),
        };
        Self { builder: words[0].builder, ty: Scalar::U64, source }
    }

    /// The two words of any value of 64 bits, by a cast.
    pub(super) fn as_words(self) -> [Self; 2] {
        let (builder, pair, id) =
            (self.builder, self.builder.vector_type(Scalar::U32, 2), self.id());
        let words = builder.emit(|emit| emit.op(Op::Bitcast, pair, &[id]));
        [0, 1].map(|half| builder.lane(words, Scalar::U32, half))
    }

    fn from_words(words: &[Self]) -> Self {
        let builder = words[0].builder;
        builder.raw(Op::Bitcast, Scalar::U64, ids(&[builder.vector(words)]))
    }

    /// A number as a value of this one's type.
    pub(crate) fn same_type(self, number: impl Like<'b>) -> Self {
        number.like(self)
    }

    fn exact(self) -> Self {
        if let (true, Source::Id(id)) = (self.ty.is_float(), self.source) {
            self.builder.emit(|emit| emit.decorate(id, Decoration::NoContraction, None));
        }
        self
    }

    pub(crate) fn unary(self, op: Op, ty: Scalar) -> Self {
        let result = self.builder.op(op, ty, &[self]);
        // Or Mesa takes a conversion there and back for nothing.
        if op == Op::FConvert { result.exact() } else { result }
    }

    pub(crate) fn binary(self, op: Op, other: impl Like<'b>) -> Self {
        let other = other.like(self);
        fold(op, self, other, self.ty)
            .unwrap_or_else(|| self.builder.op(op, self.ty, &[self, other]).exact())
    }

    pub(crate) fn compare(self, op: Op, other: impl Like<'b>) -> Self {
        let other = other.like(self);
        fold(op, self, other, Scalar::Bool)
            .unwrap_or_else(|| self.builder.op(op, Scalar::Bool, &[self, other]))
    }

    comparisons! {
        eq: IEqual, FOrdEqual;
        ne: INotEqual, FUnordNotEqual;
        lt: ULessThan, FOrdLessThan;
        le: ULessThanEqual, FOrdLessThanEqual;
        gt: UGreaterThan, FOrdGreaterThan;
        ge: UGreaterThanEqual, FOrdGreaterThanEqual;
    }

    /// One of GLSL's functions, whose result has this value's type.
    pub(crate) fn function(self, function: Glsl, others: &[Self]) -> Self {
        if self.builder.has_in_halves(self.ty)
            && let Some(result) = halves::function(function, self, others)
        {
            return result;
        }
        let mut operands =
            vec![Operand::IdRef(GLSL), Operand::LiteralExtInstInteger(function as u32)];
        operands.extend([&self].into_iter().chain(others).map(|input| Operand::IdRef(input.id())));
        self.builder.raw(Op::ExtInst, self.ty, operands)
    }

    /// `self × factor + addend`, with one rounding if the device fuses them.
    pub(crate) fn multiply_add(self, factor: Self, addend: Self) -> Self {
        self.function(Glsl::Fma, &[factor, addend]).exact()
    }

    pub(crate) fn abs(self) -> Self {
        self.function(Glsl::FAbs, &[])
    }

    pub(crate) fn sign_bit(self) -> Self {
        self.bits() & 1 << (self.ty.bits() - 1)
    }

    /// With the top bit of `sign`, for 32 or 64 bits. It adds where `or` would do, since LLVM
    /// miscompiles a choice among merged bits for AVX-512, and so does lavapipe 22.
    pub(crate) fn with_sign(self, sign: Self) -> Self {
        let bits = self.bits();
        (bits + (bits ^ sign.bits()).sign_bit()).cast(self.ty)
    }

    /// Of a float and a NaN, these two give the float.
    pub(crate) fn min(self, other: impl Like<'b>) -> Self {
        let other = other.like(self);
        match (self.ty.is_float(), self.known().zip(other.known())) {
            (false, Some((a, b))) => self.same_type(a.min(b)),
            (is_float, _) => {
                self.function(if is_float { Glsl::NMin } else { Glsl::UMin }, &[other])
            }
        }
    }

    pub(crate) fn max(self, other: impl Like<'b>) -> Self {
        self.function(if self.ty.is_float() { Glsl::NMax } else { Glsl::UMax }, &[other.like(self)])
    }

    pub(crate) fn is_nan(self) -> Self {
        self.unary(Op::IsNan, Scalar::Bool)
    }

    pub(crate) fn is_finite(self) -> Self {
        self.abs().lt(f64::INFINITY)
    }

    pub(crate) fn is_negative(self) -> Self {
        self.compare(Op::SLessThan, 0)
    }

    /// `yes` if this predicate holds, else `no`.
    pub(crate) fn select(self, yes: Self, no: impl Like<'b>) -> Self {
        match self.known() {
            Some(holds) => {
                if holds == 1 {
                    yes
                } else {
                    no.like(yes)
                }
            }
            None => self.builder.op(Op::Select, yes.ty, &[self, yes, no.like(yes)]),
        }
    }

    pub(crate) fn shift_right_signed(self, count: impl Like<'b>) -> Self {
        self.binary(Op::ShiftRightArithmetic, count.like(self.builder.word(0u32)))
    }

    /// The same bits, as another type of their width.
    pub(crate) fn cast(self, ty: Scalar) -> Self {
        match self.known() {
            _ if ty == self.ty => self,
            Some(bits) => self.builder.constant(ty, bits),
            None => self.unary(Op::Bitcast, ty),
        }
    }

    /// A float's bits.
    pub(crate) fn bits(self) -> Self {
        self.cast(Scalar::holding(self.ty.bits()))
    }

    /// An integer or a predicate as another such type. It is cut short, or gets zeros above.
    pub(crate) fn resize(self, ty: Scalar) -> Self {
        match (self.ty, ty, self.known()) {
            _ if ty == self.ty => self,
            (_, Scalar::Bool, _) => self.ne(0),
            (_, _, Some(bits)) => self.builder.constant(ty, bits),
            (Scalar::Bool, ..) => self.select(self.builder.constant(ty, 1), 0),
            _ => self.unary(Op::UConvert, ty),
        }
    }

    /// The low `bits` of an integer, as one of type `ty` with the same value.
    pub(crate) fn extend(self, bits: u32, signed: bool, ty: Scalar) -> Self {
        let own = self.resize(Scalar::holding(bits));
        let unused = u64::from(own.ty.bits() - bits);
        let whole = if signed {
            (own << unused).shift_right_signed(unused)
        } else {
            own & truncate(u64::MAX, bits)
        };
        match whole.known() {
            _ if !signed || ty.bits() <= whole.ty.bits() => whole.resize(ty),
            Some(known) => self.builder.constant(ty, sign_extend(known, bits) as u64),
            None => whole.unary(Op::SConvert, ty),
        }
    }

    /// Parts of `part_bits` of an integer's low `bits`, the lowest first. Those of less than a word
    /// keep the rest of it above them.
    pub(crate) fn split(self, bits: u32, part_bits: u32) -> Vec<Self> {
        let builder = self.builder;
        if bits == part_bits {
            return vec![self];
        }
        if bits <= 32 {
            return (0..bits)
                .step_by(part_bits as usize)
                .map(|skipped| self >> u64::from(skipped))
                .collect();
        }
        if builder.has_in_halves(self.ty) {
            return self.halves().into_iter().flat_map(|half| half.split(32, part_bits)).collect();
        }
        let (pair, id) = (builder.vector_type(Scalar::U32, 2), self.id());
        let halves = builder.emit(|emit| emit.op(Op::Bitcast, pair, &[id]));
        (0..2)
            .flat_map(|half| builder.lane(halves, Scalar::U32, half).split(32, part_bits))
            .collect()
    }

    /// Undoes [`Self::split`].
    pub(crate) fn join(parts: &[Self], part_bits: u32) -> Self {
        let (first, bits) = (parts[0], parts.len() as u32 * part_bits);
        if parts.len() == 1 {
            return first;
        }
        if bits == 64 {
            let halves: Vec<_> =
                parts.chunks(parts.len() / 2).map(|half| Self::join(half, part_bits)).collect();
            return match first.builder.has_in_halves(Scalar::U64) {
                true => Self::from_halves([halves[0], halves[1]]),
                false => Self::from_words(&halves),
            };
        }
        let placed = (0..)
            .zip(parts)
            .map(|(at, &part)| (part & truncate(u64::MAX, part_bits)) << u64::from(at * part_bits));
        placed.fold(first.builder.word(0u32), |whole, part| whole | part)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident: $integer:ident, $other:ident;)*) => {$(
        impl<'b, T: Like<'b>> ops::$name<T> for Value<'b> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                let is_integer = matches!(self.ty, Scalar::U32 | Scalar::U64);
                self.binary(if is_integer { Op::$integer } else { Op::$other }, other)
            }
        }
    )*};
}

operators! {
    Add add: IAdd, FAdd;
    Sub sub: ISub, FSub;
    Mul mul: IMul, FMul;
    Div div: UDiv, FDiv;
    Rem rem: UMod, FRem;
    BitAnd bitand: BitwiseAnd, LogicalAnd;
    BitOr bitor: BitwiseOr, LogicalOr;
    BitXor bitxor: BitwiseXor, LogicalNotEqual;
}

/// A count must be less than the value's width.
impl<'b, T: Like<'b>> ops::Shl<T> for Value<'b> {
    type Output = Self;

    fn shl(self, count: T) -> Self {
        self.binary(Op::ShiftLeftLogical, count.like(self.builder.word(0u32)))
    }
}

impl<'b, T: Like<'b>> ops::Shr<T> for Value<'b> {
    type Output = Self;

    fn shr(self, count: T) -> Self {
        self.binary(Op::ShiftRightLogical, count.like(self.builder.word(0u32)))
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        match self.known() {
            Some(bits) => self.same_type(!bits),
            None => {
                self.unary(if self.ty == Scalar::Bool { Op::LogicalNot } else { Op::Not }, self.ty)
            }
        }
    }
}

impl ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.ty.is_float() { self.unary(Op::FNegate, self.ty) } else { self.same_type(0) - self }
    }
}
