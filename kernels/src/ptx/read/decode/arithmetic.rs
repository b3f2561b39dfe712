//! Instructions that compute on integers, bits and floats.

use super::{Written, integer_conversion};
use crate::Result;
use crate::ptx::ir::IntegerOp::{self, *};
use crate::ptx::ir::{Clamp, FloatOp, Input, Kind, Op, Relation, Rounding, Type};

/// A mnemonic's number of inputs, and what it does to integers and to floats.
fn plain(mnemonic: &str) -> Option<(usize, Option<IntegerOp>, Option<FloatOp>)> {
    Some(match mnemonic {
        "add" | "addc" => (2, Some(Add), Some(FloatOp::Add)),
        "sub" | "subc" => (2, Some(Subtract), Some(FloatOp::Subtract)),
        "mul" => (2, Some(Multiply), Some(FloatOp::Multiply)),
        "mad" | "madc" => (3, Some(Multiply), Some(FloatOp::MultiplyAdd)),
        "fma" => (3, None, Some(FloatOp::MultiplyAdd)),
        "div" => (2, Some(Divide), Some(FloatOp::Divide)),
        "rem" => (2, Some(Remainder), None),
        "abs" => (1, Some(Absolute), Some(FloatOp::Absolute)),
        "neg" => (1, Some(Negate), Some(FloatOp::Negate)),
        "min" => (2, Some(Minimum), Some(FloatOp::Minimum(false))),
        "max" => (2, Some(Maximum), Some(FloatOp::Maximum(false))),
        "and" => (2, Some(And), None),
        "or" => (2, Some(Or), None),
        "xor" => (2, Some(Xor), None),
        "not" => (1, Some(Not), None),
        "copysign" => (2, None, Some(FloatOp::CopySign)),
        "rcp" => (1, None, Some(FloatOp::Divide)),
        "sqrt" => (1, None, Some(FloatOp::SquareRoot)),
        "rsqrt" => (1, None, Some(FloatOp::InverseSquareRoot)),
        "sin" => (1, None, Some(FloatOp::Sine)),
        "cos" => (1, None, Some(FloatOp::Cosine)),
        "lg2" => (1, None, Some(FloatOp::Log2)),
        "ex2" => (1, None, Some(FloatOp::Exp2)),
        "tanh" => (1, None, Some(FloatOp::Tanh)),
        _ => return None,
    })
}

impl Written<'_, '_> {
    pub(super) fn arithmetic(&mut self, mnemonic: &str) -> Option<Result<()>> {
        Some(match mnemonic {
            "shl" | "shr" | "popc" | "clz" | "brev" | "bfe" | "bfi" | "prmt" | "shf" | "szext"
            | "cnot" | "sad" => self.bits(mnemonic),
            "dp4a" => self.dot_product(4),
            "dp2a" => self.dot_product(2),
            _ => {
                let (arity, on_integers, on_floats) = plain(mnemonic)?;
                self.modifiers.packed_type().and_then(|ty| match (on_integers, on_floats) {
                    (_, Some(op)) if ty.0.is_float() => self.float(op, ty, arity),
                    (Some(op), _) if !ty.0.is_float() => self.integer(op, ty, arity, mnemonic),
                    _ => bail!("it doesn't take that type"),
                })
            }
        })
    }

    fn float(&mut self, mut op: FloatOp, (ty, lanes): (Type, u32), arity: usize) -> Result<()> {
        let (rounding, clamp) = (self.rounding(), self.clamp());
        if let FloatOp::Minimum(keeps_nan) | FloatOp::Maximum(keeps_nan) = &mut op {
            *keeps_nan = self.modifiers.take(".NaN");
            if self.operands.len() == 4 {
                let (result, [a, b, c]) = self.operands(ty, [ty; 3])?;
                let op = Op::Float(op, rounding, clamp);
                let first = self.reader.compute(op.clone(), ty, ty.bits, &[a, b]);
                self.reader.emit(op, ty, &[result], &[first, c]);
                return Ok(());
            }
        }
        let is_single = ty == Type { kind: Kind::Float, bits: 32 };
        let is_rough = matches!(
            op,
            FloatOp::Sine | FloatOp::Cosine | FloatOp::Log2 | FloatOp::Exp2 | FloatOp::Tanh
        );
        let is_directed = matches!(rounding, Rounding::Zero | Rounding::Down | Rounding::Up);
        let is_quotient =
            matches!(op, FloatOp::Divide | FloatOp::SquareRoot | FloatOp::InverseSquareRoot);
        let fits =
            if ty.bits == 16 { !is_directed && !is_quotient } else { is_single || !is_rough };
        ensure!(fits, "it doesn't take that type");
        if op == FloatOp::Divide && arity == 1 {
            let one = if is_single { 1f32.to_bits().into() } else { 1f64.to_bits() };
            let (result, [a]) = self.operands(ty, [ty])?;
            self.reader.emit(
                Op::Float(op, rounding, clamp),
                ty,
                &[result],
                &[Input::Constant(one), a],
            );
            return Ok(());
        }
        self.lanewise(Op::Float(op, rounding, clamp), (ty, lanes), arity)
    }

    fn integer(
        &mut self,
        op: IntegerOp,
        packed: (Type, u32),
        arity: usize,
        mnemonic: &str,
    ) -> Result<()> {
        let ty = packed.0;
        ensure!(ty.bits > 1 || matches!(op, And | Or | Xor | Not), "it takes no predicates");
        let (carry_in, carry_out) = (mnemonic.ends_with('c'), self.modifiers.take(".cc"));
        let carries = carry_in || carry_out;
        ensure!(!carries || ty.bits >= 32, "a carry needs 32 or 64 bits");
        let (result, sum) = match (op, self.clamp()) {
            (Multiply, Clamp::None) => {
                let parts = [(".lo", Multiply), (".hi", MultiplyHigh), (".wide", MultiplyWide)];
                let op = self.modifiers.require(&parts)?;
                let wide = Type { bits: ty.bits << u32::from(op == MultiplyWide), ..ty };
                ensure!(wide.bits <= 64 && (wide == ty || !carries), "it can't be widened");
                if arity == 2 {
                    let (result, inputs) = self.operands(wide, [ty; 2])?;
                    self.reader.emit(Op::Integer(op), ty, &[result], &inputs);
                    return Ok(());
                }
                let (result, [a, b, c]) = self.operands(wide, [ty, ty, wide])?;
                let product = self.reader.compute(Op::Integer(op), ty, wide.bits, &[a, b]);
                if !carries {
                    self.reader.emit(Op::Integer(Add), wide, &[result], &[product, c]);
                    return Ok(());
                }
                (result, [product, c])
            }
            (Add | Subtract, Clamp::None) if carries => self.operands(ty, [ty; 2])?,
            (Add | Subtract, Clamp::Saturate) if ty.is_signed() && ty.bits == 32 => {
                let op = if op == Add { SaturatingAdd } else { SaturatingSubtract };
                return self.lanewise(Op::Integer(op), packed, 2);
            }
            (_, Clamp::None) if !carries => return self.lanewise(Op::Integer(op), packed, arity),
            (Minimum | Maximum | Multiply, _) => bail!(Unsupported: "clamping it is not supported"),
            _ => bail!("its modifiers don't go together"),
        };
        let op = if op == Subtract { SubtractWithBorrow } else { AddWithCarry };
        let before = if carry_in { self.reader.carry().into() } else { Input::Constant(0) };
        let after = if carry_out { self.reader.carry() } else { self.reader.temporary(1) };
        self.reader.emit(Op::Integer(op), ty, &[result, after], &[sum[0], sum[1], before]);
        Ok(())
    }

    fn bits(&mut self, mnemonic: &str) -> Result<()> {
        const WORD: Type = Type::U32;
        let ty = self.integer_type()?;
        let needs_word = matches!(mnemonic, "prmt" | "shf" | "szext");
        ensure!(!needs_word || ty.bits == 32, "it needs a type of 32 bits");
        let plain = |(result, inputs): (_, &[Input])| (result, inputs.to_vec());
        let (op, (result, inputs)) = match mnemonic {
            "shl" | "shr" => {
                let (result, inputs) = self.operands(ty, [ty, WORD])?;
                (
                    Op::Integer(if mnemonic == "shl" { ShiftLeft } else { ShiftRight }),
                    plain((result, &inputs)),
                )
            }
            "popc" | "clz" | "brev" => {
                ensure!(ty.bits >= 32, "it needs 32 or 64 bits");
                let (op, gives) = match mnemonic {
                    "popc" => (CountOnes, WORD),
                    "clz" => (LeadingZeros, WORD),
                    _ => (Reverse, ty),
                };
                let (result, [a]) = self.operands(gives, [ty])?;
                (Op::Integer(op), (result, vec![a]))
            }
            "bfe" | "prmt" => {
                let (result, inputs) = self.operands(ty, [ty, WORD, WORD])?;
                (
                    Op::Integer(if mnemonic == "bfe" { Extract } else { Permute }),
                    plain((result, &inputs)),
                )
            }
            "bfi" => {
                let (result, inputs) = self.operands(ty, [ty, ty, WORD, WORD])?;
                (Op::Integer(Insert), plain((result, &inputs)))
            }
            "shf" => {
                let op = self.modifiers.require(&[(".l", FunnelLeft), (".r", FunnelRight)])?;
                let (result, [low, high, count]) = self.operands(ty, [ty; 3])?;
                (Op::Integer(op), (result, vec![low, high, self.bounded(count)?]))
            }
            "szext" => {
                let (result, [a, count]) = self.operands(ty, [ty, WORD])?;
                (Op::Integer(Extract), (result, vec![a, Input::Constant(0), self.bounded(count)?]))
            }
            "cnot" => {
                let (result, [a]) = self.operands(ty, [ty])?;
                let zero = Input::Constant(0);
                let is_zero =
                    self.reader.compute(Op::Compare(Relation(Relation::EQUAL)), ty, 1, &[a, zero]);
                (Op::Select, (result, vec![Input::Constant(1), zero, is_zero]))
            }
            _ => {
                let (result, [a, b, c]) = self.operands(ty, [ty; 3])?;
                let ends = [Maximum, Minimum].map(|op| self.reader.integer(op, ty, &[a, b]));
                (Op::Integer(Add), (result, vec![self.reader.integer(Subtract, ty, &ends), c]))
            }
        };
        self.reader.emit(op, ty, &[result], &inputs);
        Ok(())
    }

    /// A number of bits, made at most 32 in the way that a modifier says.
    fn bounded(&mut self, count: Input) -> Result<Input> {
        let (op, limit) =
            self.modifiers.require(&[(".wrap", (And, 31)), (".clamp", (Minimum, 32))])?;
        Ok(self.reader.integer(op, Type::U32, &[count, Input::Constant(limit)]))
    }

    fn dot_product(&mut self, count: u32) -> Result<()> {
        let skipped =
            if count == 2 { self.modifiers.require(&[(".lo", 0), (".hi", 2)])? } else { 0 };
        let types = [self.integer_type()?, self.integer_type()?];
        let (result, [a, b, mut sum]) = self.operands(Type::U32, [Type::U32; 3])?;
        let (left, right) = (self.reader.unpack(a, 32 / count, count), self.reader.unpack(b, 8, 4));
        for (&a, &b) in left.iter().zip(&right[skipped..]) {
            let factors = [(a, 32 / count, types[0]), (b, 8, types[1])].map(|(part, bits, ty)| {
                self.reader.compute(integer_conversion(Type { bits, ..ty }), Type::U32, 32, &[part])
            });
            let product = self.reader.integer(Multiply, Type::U32, &factors);
            sum = self.reader.integer(Add, Type::U32, &[sum, product]);
        }
        self.reader.emit(Op::Move, Type::U32, &[result], &[sum]);
        Ok(())
    }
}
