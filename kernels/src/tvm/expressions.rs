//! Scalar expressions, each stored once, with what is known of its value.
//!
//! TVM's indices are often `int64`. Their ranges say which can be computed in 32 bits, and their
//! trailing zeros say which vectors are aligned.

use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Bool,
    Int,
    Uint,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub kind: Kind,
    pub bits: u32,
}

pub(super) type Range = (i128, i128);

impl Type {
    pub(super) const BOOL: Self = Self { kind: Kind::Bool, bits: 8 };
    pub(super) const INT: Self = Self { kind: Kind::Int, bits: 32 };
    pub(super) const WORD: Self = Self::unsigned(32);

    pub(super) const fn unsigned(bits: u32) -> Self {
        Self { kind: Kind::Uint, bits }
    }

    pub(super) fn bytes(self) -> u32 {
        self.bits / 8
    }

    pub(super) fn is_float(self) -> bool {
        self.kind == Kind::Float
    }

    pub(super) fn is_integer(self) -> bool {
        matches!(self.kind, Kind::Int | Kind::Uint)
    }

    pub(super) fn in_memory(self) -> Self {
        if self == Self::BOOL { Self::unsigned(8) } else { self }
    }

    pub(super) fn range(self) -> Range {
        match self.kind {
            Kind::Bool => (0, 1),
            Kind::Uint => (0, (1 << self.bits) - 1),
            Kind::Int | Kind::Float => (-1 << (self.bits - 1), (1 << (self.bits - 1)) - 1),
        }
    }

    pub(super) fn holds(self, (low, high): Range) -> bool {
        self.range().0 <= low && high <= self.range().1
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.kind {
            Kind::Bool => write!(formatter, "bool"),
            Kind::Int => write!(formatter, "int{}", self.bits),
            Kind::Uint => write!(formatter, "uint{}", self.bits),
            Kind::Float => write!(formatter, "float{}", self.bits),
        }
    }
}

/// An expression's operands have lower ids than it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Id(pub usize);

/// Integers divide toward zero, and a remainder has the sign of the dividend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Min,
    Max,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    Equal,
    Unequal,
    Less,
    AtMost,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Op {
    /// An integer, or the bits of an `f64`.
    Constant(i128),
    Scalar(usize),
    Block(usize),
    Thread(usize),
    /// A thread's index in the whole workgroup.
    ThreadIndex,
    /// Whether each run of this many threads lies in one subgroup.
    InSubgroups(u32),
    Variable(usize),
    Cast(Id),
    /// The same bits, as another type of their width.
    Bits(Id),
    Not(Id),
    Binary(Binary, Id, Id),
    Select(Id, Id, Id),
    /// By its name in TVM.
    Function(Box<str>, Vec<Id>),
    /// The sum of the products of two words' bytes, each signed or not.
    Dot([(Id, bool); 2]),
    Load {
        memory: usize,
        index: Id,
        lanes: u32,
        local: bool,
    },
    /// Only the arm that is chosen reads memory.
    Choice(Id, [Vec<Id>; 2]),
    /// One of the values of a `Load` or a `Choice`.
    Lane(Id, usize),
}

impl Op {
    pub(super) fn operands(&self) -> Vec<Id> {
        match self {
            Self::Cast(a) | Self::Bits(a) | Self::Not(a) | Self::Lane(a, _) => vec![*a],
            Self::Load { index, .. } => vec![*index],
            Self::Binary(_, a, b) | Self::Dot([(a, _), (b, _)]) => vec![*a, *b],
            Self::Select(condition, a, b) => vec![*condition, *a, *b],
            Self::Function(_, arguments) => arguments.clone(),
            Self::Choice(condition, [yes, no]) => [&[*condition], &yes[..], no].concat(),
            _ => Vec::new(),
        }
    }
}

#[derive(Clone)]
pub(super) struct Expression {
    pub ty: Type,
    pub op: Op,
    /// For an integer: its least and greatest value, and how many of its low bits are 0.
    pub range: Range,
    pub zeros: u32,
    /// It reads memory; and memory that other threads see.
    pub reads: bool,
    pub reads_shared: bool,
    /// What was once in memory flows into it.
    pub is_data: bool,
    /// A bit for the depth of each loop whose counter flows into it.
    pub loops: u64,
    pub depth: u32,
}

#[derive(Default)]
pub(super) struct Expressions {
    list: Vec<Expression>,
    ids: FxHashMap<(Type, Op), Id>,
}

impl std::ops::Index<Id> for Expressions {
    type Output = Expression;

    fn index(&self, id: Id) -> &Expression {
        &self.list[id.0]
    }
}

fn spanning(values: [i128; 4]) -> Range {
    values.into_iter().fold((i128::MAX, i128::MIN), |(low, high), v| (low.min(v), high.max(v)))
}

/// The range and the trailing zeros of a result, if it doesn't overflow.
fn combine(op: Binary, a: &Expression, b: &Expression) -> (Option<Range>, u32) {
    let ((a_low, a_high), (b_low, b_high)) = (a.range, b.range);
    let corners = |f: fn(i128, i128) -> i128| {
        spanning([f(a_low, b_low), f(a_low, b_high), f(a_high, b_low), f(a_high, b_high)])
    };
    let (zeros, shifts) = (a.zeros.min(b.zeros), 0 <= b_low && b_high < a.ty.bits.into());
    let size = a_high.max(-a_low);
    match op {
        Binary::Add => (Some(corners(|a, b| a + b)), zeros),
        Binary::Subtract => (Some(corners(|a, b| a - b)), zeros),
        Binary::Multiply => (Some(corners(i128::saturating_mul)), a.zeros + b.zeros),
        Binary::Divide if b_low > 0 => (Some(corners(|a, b| a / b)), 0),
        Binary::Divide => (Some((if a_low.min(b_low) < 0 { -size } else { 0 }, size)), 0),
        Binary::Remainder => {
            let most = (b_high.max(-b_low) - 1).max(0);
            (Some((a_low.clamp(-most, 0), a_high.clamp(0, most))), zeros)
        }
        Binary::Min => (Some(corners(i128::min)), zeros),
        Binary::Max => (Some(corners(i128::max)), zeros),
        Binary::And => {
            let masks = [a.range, b.range].into_iter().filter(|range| range.0 >= 0);
            (masks.map(|range| (0, range.1)).min(), a.zeros.max(b.zeros))
        }
        Binary::Or | Binary::Xor => {
            let ones = (a_high.max(b_high).max(0) as u128 + 1).next_power_of_two() as i128 - 1;
            ((a_low.min(b_low) >= 0).then_some((0, ones)), zeros)
        }
        Binary::ShiftLeft if shifts => {
            (Some(corners(|a, b| a.saturating_mul(1 << b))), a.zeros + b_low as u32)
        }
        Binary::ShiftRight if shifts => {
            (Some(corners(|a, b| a >> b)), a.zeros.saturating_sub(b_high as u32))
        }
        _ => (None, 0),
    }
}

impl Expressions {
    pub(super) fn len(&self) -> usize {
        self.list.len()
    }

    fn describe(&self, ty: Type, op: Op) -> Expression {
        let either = |a: Id, b: Id| {
            let (a, b) = (&self[a], &self[b]);
            (Some(spanning([a.range.0, a.range.1, b.range.0, b.range.1])), a.zeros.min(b.zeros))
        };
        let (range, zeros) = match op {
            _ if !ty.is_integer() => (None, 0),
            Op::Constant(value) => (Some((value, value)), value.trailing_zeros()),
            Op::Cast(a) if !self[a].ty.is_float() => (Some(self[a].range), self[a].zeros),
            Op::Binary(op, a, b) => combine(op, &self[a], &self[b]),
            Op::Select(_, a, b) => either(a, b),
            Op::Lane(whole, lane) => match &self[whole].op {
                Op::Choice(_, [yes, no]) => either(yes[lane], no[lane]),
                _ => (None, 0),
            },
            _ => (None, 0),
        };
        let mut new = Expression {
            ty,
            range: range.filter(|&range| ty.holds(range)).unwrap_or(ty.range()),
            zeros: zeros.min(ty.bits),
            reads: matches!(op, Op::Load { .. }),
            reads_shared: matches!(op, Op::Load { local: false, .. }),
            is_data: matches!(op, Op::Load { .. }),
            loops: 0,
            depth: 0,
            op,
        };
        for operand in new.op.operands().into_iter().map(|id| &self[id]) {
            new.reads |= operand.reads;
            new.reads_shared |= operand.reads_shared;
            new.is_data |= operand.is_data;
            new.loops |= operand.loops;
            new.depth = new.depth.max(operand.depth + 1);
        }
        new
    }

    fn insert(&mut self, new: Expression) -> Id {
        let is_known = new.ty.is_integer() && new.range.0 == new.range.1;
        if is_known && !matches!(new.op, Op::Constant(_) | Op::Variable(_)) {
            return self.integer(new.ty, new.range.0);
        }
        *self.ids.entry((new.ty, new.op.clone())).or_insert_with(|| {
            self.list.push(new);
            Id(self.list.len() - 1)
        })
    }

    pub(super) fn add(&mut self, ty: Type, op: Op) -> Id {
        self.insert(self.describe(ty, op))
    }

    /// An index that is less than `count`.
    pub(super) fn position(&mut self, op: Op, count: u32) -> Id {
        self.insert(Expression {
            range: (0, i128::from(count) - 1),
            ..self.describe(Type::INT, op)
        })
    }

    /// A new variable, of which all is known that is known of `model`.
    pub(super) fn variable(&mut self, model: Id) -> Id {
        let op = Op::Variable(self.len());
        let (reads, reads_shared) = (false, false);
        self.insert(Expression { op, reads, reads_shared, depth: 0, ..self[model].clone() })
    }

    /// The counter of a loop at that depth. Its range takes in the value that ends the loop.
    pub(super) fn counter(&mut self, [start, end, step]: [Id; 3], depth: u32) -> Id {
        let [start, end, step] = [start, end, step].map(|id| &self[id]);
        let range = (start.range.0, start.range.1.max(end.range.1 - 1 + step.range.1));
        self.insert(Expression {
            range: if start.ty.holds(range) && step.range.0 > 0 { range } else { start.ty.range() },
            zeros: start.zeros.min(step.zeros),
            loops: 1 << depth.min(63),
            ..self.describe(start.ty, Op::Variable(self.len()))
        })
    }

    pub(super) fn integer(&mut self, ty: Type, value: i128) -> Id {
        self.add(ty, Op::Constant(value))
    }

    pub(super) fn number(&mut self, ty: Type, value: f64) -> Id {
        let bits = if ty.is_float() { value.to_bits().into() } else { value as i128 };
        self.add(ty, Op::Constant(bits))
    }

    pub(super) fn known(&self, id: Id) -> Option<i128> {
        match self[id].op {
            Op::Constant(value) if !self[id].ty.is_float() => Some(value),
            _ => None,
        }
    }

    /// The values of a `Load` or a `Choice`, which have these types.
    pub(super) fn lanes(&mut self, whole: Id, types: &[Type]) -> Vec<Id> {
        types.iter().enumerate().map(|(lane, &ty)| self.add(ty, Op::Lane(whole, lane))).collect()
    }

    pub(super) fn cast(&mut self, value: Id, ty: Type) -> Id {
        if self[value].ty == ty { value } else { self.add(ty, Op::Cast(value)) }
    }

    pub(super) fn bits(&mut self, value: Id, ty: Type) -> Id {
        match self[value].ty.is_float() != ty.is_float() {
            true => self.add(ty, Op::Bits(value)),
            false => self.cast(value, ty),
        }
    }

    pub(super) fn not(&mut self, value: Id) -> Id {
        self.add(self[value].ty, Op::Not(value))
    }

    /// `b` takes the type of `a`.
    pub(super) fn binary(&mut self, op: Binary, a: Id, b: Id) -> Id {
        use Binary::*;
        let (ty, b) = (self[a].ty, self.cast(b, self[a].ty));
        match (op, self.known(a), self.known(b)) {
            (Equal | Unequal | Less | AtMost, ..) => self.add(Type::BOOL, Op::Binary(op, a, b)),
            _ if ty == Type::BOOL && !matches!(op, And | Or | Xor) => {
                let [a, b] = [a, b].map(|operand| self.cast(operand, Type::INT));
                let result = self.binary(op, a, b);
                self.cast(result, ty)
            }
            (Add | Subtract | Or | ShiftLeft | ShiftRight, _, Some(0)) => a,
            (Multiply | Divide, _, Some(1)) => a,
            (Add | Or, Some(0), _) => b,
            _ => self.add(ty, Op::Binary(op, a, b)),
        }
    }

    /// `a op number`.
    pub(super) fn with(&mut self, op: Binary, a: Id, number: impl Into<i128>) -> Id {
        let b = self.integer(self[a].ty, number.into());
        self.binary(op, a, b)
    }

    /// Memory is read only for the arm that is chosen.
    pub(super) fn choose(&mut self, condition: Id, yes: Vec<Id>, no: Vec<Id>) -> Vec<Id> {
        let types: Vec<Type> = yes.iter().map(|&value| self[value].ty).collect();
        let no: Vec<Id> = no.into_iter().zip(&types).map(|(no, &ty)| self.cast(no, ty)).collect();
        if yes.iter().chain(&no).any(|&value| self[value].reads) {
            let choice = self.add(types[0], Op::Choice(condition, [yes, no]));
            return self.lanes(choice, &types);
        }
        let select = |(yes, no): (Id, Id)| self.add(self[yes].ty, Op::Select(condition, yes, no));
        yes.into_iter().zip(no).map(select).collect()
    }

    /// The values as they are if the condition holds, and else zeros.
    pub(super) fn only_if(&mut self, condition: Id, values: Vec<Id>) -> Vec<Id> {
        let zeros = values.iter().map(|&value| self.number(self[value].ty, 0.0)).collect();
        self.choose(condition, values, zeros)
    }

    /// The same bytes, as values of another type. Their number must come out whole.
    pub(super) fn regroup(&mut self, values: &[Id], to: Type) -> Vec<Id> {
        let from = self[values[0]].ty;
        let (source, target) = (Type::unsigned(from.bits), Type::unsigned(to.bits));
        if from.bits == to.bits {
            return values.iter().map(|&value| self.bits(value, to)).collect();
        }
        let mut result = Vec::new();
        for group in values.chunks(to.bits.div_ceil(from.bits) as usize) {
            let parts: Vec<Id> = group.iter().map(|&value| self.bits(value, source)).collect();
            if from.bits > to.bits {
                for skipped in (0..from.bits).step_by(to.bits as usize) {
                    let shifted = self.with(Binary::ShiftRight, parts[0], skipped);
                    let part = self.cast(shifted, target);
                    result.push(self.bits(part, to));
                }
                continue;
            }
            let whole = self.origin(group, target).unwrap_or_else(|| {
                let mut whole = self.integer(target, 0);
                for (&part, at) in parts.iter().zip(0..) {
                    let part = self.cast(part, target);
                    let placed = self.with(Binary::ShiftLeft, part, at * from.bits);
                    whole = self.binary(Binary::Or, whole, placed);
                }
                whole
            });
            result.push(self.bits(whole, to));
        }
        result
    }

    /// The integer that [`Self::regroup`] has cut into these parts, if there is one.
    fn origin(&mut self, parts: &[Id], ty: Type) -> Option<Id> {
        let mut whole = parts[0];
        while self[whole].ty != ty {
            let (Op::Cast(inner) | Op::Bits(inner)) = self[whole].op else { return None };
            whole = inner;
        }
        (self.regroup(&[whole], self[parts[0]].ty) == parts).then_some(whole)
    }
}
