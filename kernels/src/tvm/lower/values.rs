//! Arithmetic and casts.
//!
//! An integer of under 32 bits is held in a word, extended as its sign demands. So is one of 64
//! bits whose range allows it. Floats round after each operation, as on CUDA, but a product may
//! fuse with a sum.

use rspirv::dr::Operand;
use rspirv::spirv::{BuiltIn, Capability, GlslStd450Op as Glsl, Op as Spirv, PackedVectorFormat};

use super::{Lowering, math};
use crate::builder::{Scalar, Value};
use crate::spirv::ir::ids;
use crate::tvm::expressions::{Binary, Id, Kind, Op, Type};

/// What holds any value of a type.
pub(super) fn holding(ty: Type) -> Scalar {
    match (ty.kind, ty.bits) {
        (Kind::Bool, _) => Scalar::Bool,
        (Kind::Float, 16) => Scalar::F16,
        (Kind::Float, 32) => Scalar::F32,
        (Kind::Float, _) => Scalar::F64,
        (_, bits) => Scalar::holding(bits),
    }
}

/// The value's bits, in the low end of an integer.
pub(super) fn to_bits(value: Value, ty: Type) -> Value {
    match holding(ty) {
        Scalar::F16 => value.half_bits(),
        _ => value.bits(),
    }
}

pub(super) fn from_bits(bits: Value, ty: Type) -> Value {
    match holding(ty) {
        Scalar::F16 => bits.as_half(),
        held if ty.is_float() => bits.cast(held),
        held => bits.extend(ty.bits, ty.kind == Kind::Int, held),
    }
}

fn to_float(value: Value, ty: Scalar) -> Value {
    match (value.ty, ty) {
        _ if value.ty == ty => value,
        // Not every driver has the direct way.
        (Scalar::F16, Scalar::F64) | (Scalar::F64, Scalar::F16) => {
            to_float(to_float(value, Scalar::F32), ty)
        }
        _ => value.unary(Spirv::FConvert, ty),
    }
}

/// What a float is computed in, beyond sums and products.
fn at_least_single(value: Value) -> Value {
    to_float(value, value.ty.max(Scalar::F32))
}

impl<'b> Lowering<'b> {
    pub(super) fn held(&self, id: Id) -> Scalar {
        let expression = &self.kernel.expressions[id];
        match holding(expression.ty) {
            Scalar::U64 if Type::INT.holds(expression.range) => Scalar::U32,
            full => full,
        }
    }

    /// An integer as one of that size. Any other value is held in one way only.
    pub(super) fn value_in(&self, id: Id, wanted: Scalar) -> Value<'b> {
        let expression = &self.kernel.expressions[id];
        if let (Op::Constant(value), true) = (&expression.op, expression.ty.is_integer()) {
            return self.builder.constant(wanted, *value as u64);
        }
        let value = self.value(id);
        match (value.ty, wanted) {
            (Scalar::U32, Scalar::U64) => value.extend(32, expression.range.0 < 0, wanted),
            (Scalar::U64, Scalar::U32) => value.resize(wanted),
            _ => value,
        }
    }

    /// The value at the full size of its type.
    pub(super) fn whole(&self, id: Id) -> Value<'b> {
        self.value_in(id, holding(self.kernel.expressions[id].ty))
    }

    pub(super) fn compute(&self, id: Id) -> Value<'b> {
        let (builder, all, held) = (self.builder, &self.kernel.expressions, self.held(id));
        let ty = all[id].ty;
        let value = match all[id].op {
            Op::Constant(bits) if ty.is_float() => {
                let model = builder.constant(held.max(Scalar::F32), 0);
                to_float(model.same_type(f64::from_bits(bits as u64)), held)
            }
            Op::Constant(value) => builder.constant(held, value as u64),
            Op::Scalar(position) => self.scalars[position],
            Op::Block(axis) => builder.built_in(BuiltIn::WorkgroupId, Some(axis)),
            Op::Thread(axis) => self.thread(axis),
            Op::ThreadIndex => builder.built_in(BuiltIn::LocalInvocationIndex, None),
            Op::InSubgroups(width) => self.in_subgroups(width),
            Op::Cast(a) => self.cast(a, ty, held),
            Op::Bits(a) => from_bits(to_bits(self.whole(a), all[a].ty), ty),
            Op::Not(a) if ty == Type::BOOL => !self.value(a),
            Op::Not(a) => from_bits(!self.whole(a), ty),
            Op::Binary(op, a, b) if all[a].ty.is_float() => self.floats(op, a, b),
            Op::Binary(op, a, b) => self.integers(op, [a, b], id),
            Op::Select(holds, yes, no) => {
                self.value(holds).select(self.value_in(yes, held), self.value_in(no, held))
            }
            Op::Function(ref name, ref arguments) => self.function(name, arguments),
            Op::Dot(factors) => self.dot(factors),
            Op::Lane(whole, lane) => self.values(whole)[lane],
            // The other two have values of their own, so it is a variable that nothing has bound.
            Op::Variable(_) | Op::Load { .. } | Op::Choice(..) => {
                self.is_unbound.set(true);
                builder.constant(held, 0)
            }
        };
        if value.ty == Scalar::U64 { value.resize(held) } else { value }
    }

    fn cast(&self, a: Id, to: Type, held: Scalar) -> Value<'b> {
        let source = &self.kernel.expressions[a];
        match (source.ty.kind, to.kind) {
            (Kind::Float, Kind::Bool) => at_least_single(self.value(a)).ne(0.0),
            (_, Kind::Bool) => self.value(a).ne(0),
            (Kind::Float, Kind::Float) => to_float(self.value(a), held),
            (Kind::Float, _) => {
                let is_unsigned = to.kind == Kind::Uint && to.bits >= 32;
                let op = if is_unsigned { Spirv::ConvertFToU } else { Spirv::ConvertFToS };
                from_bits(self.to_be_rounded(a).unary(op, held), to)
            }
            (Kind::Bool, Kind::Float) => {
                let one = self.builder.constant(held.max(Scalar::F32), 0).same_type(1.0);
                to_float(self.value(a).select(one, 0.0), held)
            }
            (Kind::Bool, _) => self.value(a).resize(held),
            (_, Kind::Float) => {
                let op = if source.ty.kind == Kind::Int {
                    Spirv::ConvertSToF
                } else {
                    Spirv::ConvertUToF
                };
                to_float(self.value(a).unary(op, held.max(Scalar::F32)), held)
            }
            _ if to.holds(source.range) => self.value_in(a, held),
            _ => from_bits(self.value_in(a, held), to),
        }
    }

    fn integers(&self, op: Binary, operands: [Id; 2], result: Id) -> Value<'b> {
        use Binary::*;
        let [left, right, own] =
            [operands[0], operands[1], result].map(|id| &self.kernel.expressions[id]);
        // The low half of these depends only on the low halves of the operands.
        let size = match op {
            Add | Subtract | Multiply | And | Or | Xor => self.held(result),
            ShiftLeft | ShiftRight => self.held(result).max(self.held(operands[0])),
            _ => self.held(result).max(self.held(operands[0])).max(self.held(operands[1])),
        };
        let size =
            if size == Scalar::Bool && !matches!(op, And | Or | Xor) { Scalar::U32 } else { size };
        let a = self.value_in(operands[0], size).resize(size);
        let b = match op {
            ShiftLeft | ShiftRight if left.ty.bits > size.bits() && right.range.1 > 31 => {
                self.value_in(operands[1], Scalar::U32).min(31)
            }
            ShiftLeft | ShiftRight => self.value_in(operands[1], Scalar::U32),
            _ => self.value_in(operands[1], size).resize(size),
        };
        let signed = left.range.0 < 0 || right.range.0 < 0 && op != ShiftRight;
        let by_sign = |if_signed, otherwise| if signed { if_signed } else { otherwise };
        let value = match op {
            Equal => return a.eq(b),
            Unequal => return a.ne(b),
            Less => return a.compare(by_sign(Spirv::SLessThan, Spirv::ULessThan), b),
            AtMost => return a.compare(by_sign(Spirv::SLessThanEqual, Spirv::ULessThanEqual), b),
            Add => a + b,
            Subtract => a - b,
            Multiply => a * b,
            Divide => a.binary(by_sign(Spirv::SDiv, Spirv::UDiv), b),
            // Vulkan leaves the remainder of negatives undefined.
            Remainder if signed => a - a.binary(Spirv::SDiv, b) * b,
            Remainder => a % b,
            Min => a.function(if signed { Glsl::SMin } else { Glsl::UMin }, &[b]),
            Max => a.function(if signed { Glsl::SMax } else { Glsl::UMax }, &[b]),
            And => a & b,
            Or => a | b,
            Xor => a ^ b,
            ShiftLeft => a << b,
            ShiftRight => {
                a.binary(by_sign(Spirv::ShiftRightArithmetic, Spirv::ShiftRightLogical), b)
            }
        };
        let may_wrap = own.ty.is_integer() && own.ty.bits < 32 && own.range == own.ty.range();
        if may_wrap { from_bits(value, own.ty) } else { value }
    }

    fn floats(&self, op: Binary, left: Id, right: Id) -> Value<'b> {
        let factors = |id: Id| match self.kernel.expressions[id].op {
            Op::Binary(Binary::Multiply, a, b) if matches!(op, Binary::Add | Binary::Subtract) => {
                Some([self.value(a), self.value(b)])
            }
            _ => None,
        };
        let signed = |value: Value<'b>| if op == Binary::Subtract { -value } else { value };
        if let Some([a, b]) = factors(right) {
            return signed(a).function(Glsl::Fma, &[b, self.value(left)]);
        }
        if let Some([a, b]) = factors(left) {
            return a.function(Glsl::Fma, &[b, signed(self.value(right))]);
        }
        let (a, b) = (self.value(left), self.value(right));
        match op {
            Binary::Add => a + b,
            Binary::Subtract => a - b,
            Binary::Multiply => a * b,
            Binary::Divide => {
                let operands = [a, b].map(at_least_single);
                let quotient = to_float(operands[0] / operands[1], a.ty);
                self.quotients.borrow_mut().insert(quotient.id(), operands);
                quotient
            }
            Binary::Remainder => to_float(math::call("fmod", &[a, b].map(at_least_single)), a.ty),
            Binary::Min => a.min(b),
            Binary::Max => a.max(b),
            Binary::Equal => a.eq(b),
            Binary::Unequal => a.ne(b),
            Binary::Less => a.lt(b),
            _ => a.le(b),
        }
    }

    /// A float that is about to become whole. Vulkan's division may give just under 2 for 6 / 3.
    fn to_be_rounded(&self, id: Id) -> Value<'b> {
        let value = self.value(id);
        let operands = self.quotients.borrow().get(&value.id()).copied();
        at_least_single(operands.map_or(value, |[a, b]| to_float(math::quotient(a, b), value.ty)))
    }

    fn function(&self, name: &str, arguments: &[Id]) -> Value<'b> {
        let ty = self.kernel.expressions[arguments[0]].ty;
        let inputs = || arguments.iter().map(|&argument| self.whole(argument));
        let first = self.whole(arguments[0]);
        let result = match name {
            "clz" | "popcount" => return math::count_bits(name, first, ty.bits),
            "fma" => return first.function(Glsl::Fma, &inputs().skip(1).collect::<Vec<_>>()),
            "nextafter" => {
                let (bits, toward) =
                    (to_bits(first, ty), at_least_single(self.whole(arguments[1])));
                return from_bits(
                    math::next_after(at_least_single(first), toward, bits, ty.bits),
                    ty,
                );
            }
            "floor" | "ceil" | "trunc" | "round" | "nearbyint" => {
                math::call(name, &[self.to_be_rounded(arguments[0])])
            }
            _ => {
                let widened = |input: Value<'b>| {
                    if input.ty.is_float() { at_least_single(input) } else { input }
                };
                math::call(name, &inputs().map(widened).collect::<Vec<_>>())
            }
        };
        if result.ty.is_float() { to_float(result, first.ty) } else { result }
    }

    fn dot(&self, mut factors: [(Id, bool); 2]) -> Value<'b> {
        for capability in [Capability::DotProduct, Capability::DotProductInput4x8BitPacked] {
            self.builder.require(capability, "SPV_KHR_integer_dot_product");
        }
        factors.sort_by_key(|&(_, signed)| !signed);
        let op = match factors.map(|(_, signed)| signed) {
            [true, true] => Spirv::SDot,
            [true, false] => Spirv::SUDot,
            _ => Spirv::UDot,
        };
        let mut operands = ids(&factors.map(|(word, _)| self.value(word).id()));
        operands.push(Operand::PackedVectorFormat(PackedVectorFormat::PackedVectorFormat4x8Bit));
        self.builder.raw(op, Scalar::U32, operands)
    }
}
