//! Instructions that compare and choose.

use super::Written;
use crate::Result;
use crate::ptx::ir::{Input, IntegerOp, Kind, Op, Relation, Type};

const LESS: u8 = Relation::LESS;
const EQUAL: u8 = Relation::EQUAL;
const GREATER: u8 = Relation::GREATER;
const UNORDERED: u8 = Relation::UNORDERED;

const RELATIONS: [(&str, u8); 18] = [
    (".eq", EQUAL),
    (".ne", LESS | GREATER),
    (".lt", LESS),
    (".le", LESS | EQUAL),
    (".gt", GREATER),
    (".ge", GREATER | EQUAL),
    (".lo", LESS),
    (".ls", LESS | EQUAL),
    (".hi", GREATER),
    (".hs", GREATER | EQUAL),
    (".equ", UNORDERED | EQUAL),
    (".neu", UNORDERED | LESS | GREATER),
    (".ltu", UNORDERED | LESS),
    (".leu", UNORDERED | LESS | EQUAL),
    (".gtu", UNORDERED | GREATER),
    (".geu", UNORDERED | GREATER | EQUAL),
    (".num", LESS | EQUAL | GREATER),
    (".nan", UNORDERED),
];

impl Written<'_, '_> {
    pub(super) fn comparison(&mut self, mnemonic: &str) -> Option<Result<()>> {
        Some(match mnemonic {
            "setp" => self.set_predicates(),
            "set" => self.set(),
            "testp" => self.classify(),
            "selp" => self.modifiers.ty().and_then(|ty| {
                let (result, inputs) = self.operands(ty, [ty, ty, Type::PREDICATE])?;
                self.reader.emit(Op::Select, ty, &[result], &inputs);
                Ok(())
            }),
            _ => return None,
        })
    }

    /// Compares the operands after the first. It gives an outcome for each packed lane, or else the
    /// outcome and, with `both`, its opposite.
    fn outcomes(&mut self, both: bool) -> Result<Vec<Input>> {
        let (ty, lanes) = self.modifiers.packed_type()?;
        let relation = self.modifiers.require(&RELATIONS)?;
        ensure!(
            ty.is_float() || ty.bits > 1 && relation < LESS | EQUAL | GREATER,
            "it doesn't take that type"
        );
        self.modifiers.ignore(&[".ftz"]);
        let joins = [(".and", IntegerOp::And), (".or", IntegerOp::Or), (".xor", IntegerOp::Xor)];
        let join = self.modifiers.choose(&joins);
        self.count(3 + usize::from(join.is_some()))?;
        let whole = if lanes == 1 { ty } else { Type::unsigned(ty.bits * lanes) };
        let (a, b) = (self.input(1, whole)?, self.input(2, whole)?);
        let [a, b] = [a, b].map(|side| self.reader.unpack(side, ty.bits, lanes));
        let compare = |(a, b)| self.reader.compute(Op::Compare(Relation(relation)), ty, 1, &[a, b]);
        let mut outcomes: Vec<_> = a.into_iter().zip(b).map(compare).collect();
        if both && lanes == 1 {
            outcomes.push(self.reader.integer(IntegerOp::Not, Type::PREDICATE, &[outcomes[0]]));
        }
        if let Some(join) = join {
            let other = self.input(3, Type::PREDICATE)?;
            for outcome in &mut outcomes {
                *outcome = self.reader.integer(join, Type::PREDICATE, &[*outcome, other]);
            }
        }
        Ok(outcomes)
    }

    fn set_predicates(&mut self) -> Result<()> {
        let results = if self.operands.is_empty() { Vec::new() } else { self.items(0) };
        let outcomes = self.outcomes(results.len() == 2)?;
        ensure!(outcomes.len() == results.len(), "it has {} results", outcomes.len());
        for (result, outcome) in results.iter().zip(outcomes) {
            let result = self.reader.result(result, Type::PREDICATE)?;
            self.reader.emit(Op::Move, Type::PREDICATE, &[result], &[outcome]);
        }
        Ok(())
    }

    fn set(&mut self) -> Result<()> {
        let (gives, lanes) = self.modifiers.packed_type()?;
        let whole = Type::unsigned(gives.bits * lanes);
        ensure!(matches!(whole.bits, 16 | 32), "it doesn't give that type");
        let outcomes = self.outcomes(false)?;
        let part = Type::unsigned(whole.bits / outcomes.len() as u32);
        let truth = match (gives.kind, part.bits) {
            (Kind::Float, 16) => 0x3c00,
            (Kind::Float, _) => 1f32.to_bits().into(),
            (Kind::BrainFloat, _) => 0x3f80,
            _ => u64::MAX >> (64 - part.bits),
        };
        let choose = |outcome| {
            let inputs = [Input::Constant(truth), Input::Constant(0), outcome];
            self.reader.compute(Op::Select, part, part.bits, &inputs)
        };
        let parts: Vec<_> = outcomes.into_iter().map(choose).collect();
        let result = self.reader.result(&self.operands[0], whole)?;
        self.reader.emit(Op::Pack, whole, &[result], &parts);
        Ok(())
    }

    /// Each class of floats is a range of magnitudes, which compare as integers.
    fn classify(&mut self) -> Result<()> {
        let ty = self.modifiers.ty()?;
        ensure!(ty.kind == Kind::Float && ty.bits >= 32, "it doesn't take that type");
        let (most, normal) = (u64::MAX >> (65 - ty.bits), 1 << if ty.bits == 32 { 23 } else { 52 });
        let infinity = most & !(normal - 1);
        let (low, high, or_zero) = self.modifiers.require(&[
            (".finite", (0, infinity - 1, false)),
            (".infinite", (infinity, infinity, false)),
            (".number", (0, infinity, false)),
            (".notanumber", (infinity + 1, most, false)),
            (".normal", (normal, infinity - 1, true)),
            (".subnormal", (1, normal - 1, false)),
        ])?;
        let (result, [value]) = self.operands(Type::PREDICATE, [ty])?;
        let (bits, reader) = (Type::unsigned(ty.bits), &mut *self.reader);
        let size = reader.integer(IntegerOp::And, bits, &[value, Input::Constant(most)]);
        let above = reader.integer(IntegerOp::Subtract, bits, &[size, Input::Constant(low)]);
        let mut at_most = |value, limit| {
            reader.compute(
                Op::Compare(Relation(LESS | EQUAL)),
                bits,
                1,
                &[value, Input::Constant(limit)],
            )
        };
        let within = at_most(above, high - low);
        let is_zero = if or_zero { at_most(size, 0) } else { Input::Constant(0) };
        reader.emit(Op::Integer(IntegerOp::Or), Type::PREDICATE, &[result], &[within, is_zero]);
        Ok(())
    }
}
