//! Gives Halide's SPIR-V the meaning that Halide's language has, where its generator loses that.
//!
//! The module is not yet checked, so any id may stand for nothing.

use std::collections::HashMap;

use rspirv::dr::{self, Instruction, Operand};
use rspirv::spirv::{Decoration, GlslStd450Op as Glsl, Op, Word};

use crate::spirv::emit::Emitter;
use crate::spirv::ir::{Operands, body, ids};

#[derive(Clone, Copy)]
struct Number {
    scalar: Word,
    lanes: u32,
    bits: u32,
    signed: bool,
    is_float: bool,
}

struct Mender<'a> {
    emit: Emitter,
    numbers: HashMap<Word, Number>,
    definitions: HashMap<Word, &'a Instruction>,
    glsl: Option<Word>,
}

/// With `strict`, each float operation also rounds by itself.
pub(super) fn mend(module: &mut dr::Module, strict: bool) {
    let mut emit = Emitter::new(module.header.as_ref().map_or(1, |header| header.bound));
    module.types_global_values.iter().for_each(|global| emit.keep(global.clone()));
    let code = module.functions.iter().flat_map(body).chain(&module.types_global_values);
    let mut mender = Mender {
        emit,
        numbers: numbers(&module.types_global_values),
        definitions: code.filter_map(|each| Some((each.result_id?, each))).collect(),
        glsl: module.ext_inst_imports.first().map(Operands::result),
    };
    let mut functions = module.functions.clone();
    for block in functions.iter_mut().flat_map(|function| &mut function.blocks) {
        for each in std::mem::take(&mut block.instructions) {
            let mended = mender.instruction(&each).map(|(op, operands)| {
                Instruction::new(op, each.result_type, each.result_id, operands)
            });
            mender.emit.code.push(mended.unwrap_or(each));
        }
        block.instructions = std::mem::take(&mut mender.emit.code);
        let rounds = |op| matches!(op, Op::FAdd | Op::FSub | Op::FMul | Op::FDiv | Op::FMod);
        let is_old = |each: &&Instruction| mender.definitions.contains_key(&each.result());
        for each in
            block.instructions.iter().filter(is_old).filter(|each| strict && rounds(each.op()))
        {
            mender.emit.decorate(each.result(), Decoration::NoContraction, None);
        }
    }
    let emit = mender.emit;
    module.header.iter_mut().for_each(|header| header.bound = emit.bound());
    module.annotations.extend(emit.annotations);
    (module.functions, module.types_global_values) = (functions, emit.globals);
}

fn numbers(globals: &[Instruction]) -> HashMap<Word, Number> {
    let mut all = HashMap::new();
    for each in globals {
        let (scalar, bits) = (each.result(), each.literal(0) as u32);
        let plain =
            Number { scalar, lanes: 1, bits, signed: each.literal(1) == 1, is_float: false };
        let number = match each.op() {
            Op::TypeInt => Some(plain),
            Op::TypeFloat => Some(Number { is_float: true, ..plain }),
            Op::TypeVector => {
                all.get(&each.id(0)).map(|&lane| Number { lanes: each.literal(1) as u32, ..lane })
            }
            _ => None,
        };
        let is_sane =
            |number: &Number| matches!(number.bits, 8 | 16 | 32 | 64) && number.lanes <= 256;
        all.extend(number.filter(is_sane).map(|number| (scalar, number)));
    }
    all
}

type Replacement = (Op, Vec<Operand>);

impl<'a> Mender<'a> {
    /// Writes what the replacement needs before it, if there is one.
    fn instruction(&mut self, each: &Instruction) -> Option<Replacement> {
        let (ty, a, b) = (each.result_type(), each.id(0), each.id(1));
        let renamed = |op| Some((op, each.operands.clone()));
        let is_function = |function| each.literal(1) == function as u64;
        match each.op() {
            Op::ShiftLeftLogical | Op::ShiftRightLogical => self.shift(each),
            // It is the test of a loop, whose bounds may be negative.
            Op::ULessThan if self.number(a)?.signed && self.number(b)?.signed => {
                renamed(Op::SLessThan)
            }
            Op::FOrdNotEqual => renamed(Op::FUnordNotEqual),
            // Halide's `%` takes the divisor's sign. Its `mod_round_to_zero` takes no floats.
            Op::FRem => renamed(Op::FMod),
            // This is `mod_round_to_zero`, and Vulkan leaves both remainders undefined for negatives.
            Op::SMod => {
                let quotient = self.emit.op(Op::SDiv, ty, &[a, b]);
                Some((Op::ISub, ids(&[a, self.emit.op(Op::IMul, ty, &[quotient, b])])))
            }
            Op::UDiv if !self.is_constant(b) => {
                let quotient = self.emit.op(Op::UDiv, ty, &[a, b]);
                self.zero_unless(b, ty, quotient)
            }
            Op::Select => {
                let divisor = self.divisor_of_remainder(each)?;
                let remainder = self.emit.instruction(Op::Select, ty, each.operands.clone());
                self.zero_unless(divisor, ty, remainder)
            }
            Op::CompositeInsert if each.operands.len() > 3 => self.interleave(each),
            Op::ConvertFToS | Op::ConvertFToU => self.saturate(each),
            Op::ExtInst if is_function(Glsl::RoundEven) => self.round(ty, each.id(2)),
            Op::ExtInst if is_function(Glsl::Atan2) => self.angle(each),
            Op::ExtInst if (Glsl::Sin as u64..=Glsl::Log as u64).contains(&each.literal(1)) => {
                self.widen(each)
            }
            _ => None,
        }
    }

    fn type_of(&self, value: Word) -> Word {
        self.definitions.get(&value).map_or(0, |each| each.result_type())
    }

    fn number(&self, value: Word) -> Option<Number> {
        self.numbers.get(&self.type_of(value)).copied()
    }

    fn made_by(&self, value: Word, op: Op) -> Option<&'a Instruction> {
        self.definitions.get(&value).copied().filter(|each| each.op() == op)
    }

    /// A constant, or a vector of one.
    fn is_constant(&self, value: Word) -> bool {
        let lane = self
            .made_by(value, Op::CompositeConstruct)
            .filter(|all| all.ids().all(|id| id == all.id(0)));
        let value = lane.map_or(value, |all| all.id(0));
        [Op::Constant, Op::ConstantComposite, Op::ConstantNull]
            .iter()
            .any(|&op| self.made_by(value, op).is_some())
    }

    fn constant(&mut self, ty: Word, bits: u64) -> Option<Word> {
        let Number { scalar, lanes, bits: width, .. } = *self.numbers.get(&ty)?;
        let literal = if width == 64 { bits.into() } else { (bits as u32).into() };
        let lane = self.emit.share(Op::Constant, Some(scalar), vec![literal]);
        Some(match lanes {
            1 => lane,
            _ => self.emit.share(Op::ConstantComposite, Some(ty), ids(&vec![lane; lanes as usize])),
        })
    }

    /// `value op constant`, where the value has the type `ty`.
    fn test(&mut self, op: Op, (value, ty): (Word, Word), bits: u64) -> Option<Word> {
        let (constant, truth) = (self.constant(ty, bits)?, self.emit.bool_type());
        let truth = self.vector(truth, self.numbers.get(&ty)?.lanes);
        Some(self.emit.op(op, truth, &[value, constant]))
    }

    fn function(&mut self, function: Glsl, ty: Word, arguments: &[Word]) -> Option<Word> {
        let head = [Operand::IdRef(self.glsl?), Operand::LiteralExtInstInteger(function as u32)];
        Some(self.emit.instruction(Op::ExtInst, ty, [&head[..], &ids(arguments)].concat()))
    }

    fn zero_unless(&mut self, divisor: Word, ty: Word, value: Word) -> Option<Replacement> {
        let is_zero = self.test(Op::IEqual, (divisor, self.type_of(divisor)), 0)?;
        Some((Op::Select, ids(&[is_zero, self.constant(ty, 0)?, value])))
    }

    /// A signed value keeps its sign, and a signed count that is negative shifts the other way.
    fn shift(&mut self, each: &Instruction) -> Option<Replacement> {
        let (ty, value, count) = (each.result_type(), each.id(0), each.id(1));
        let right = if self.numbers.get(&ty)?.signed {
            Op::ShiftRightArithmetic
        } else {
            Op::ShiftRightLogical
        };
        let [forth, back] = match each.op() {
            Op::ShiftLeftLogical => [Op::ShiftLeftLogical, right],
            _ => [right, Op::ShiftLeftLogical],
        };
        if !self.number(count)?.signed {
            return Some((forth, each.operands.clone()));
        }
        let count_type = self.type_of(count);
        let is_negative = self.test(Op::SLessThan, (count, count_type), 0)?;
        let negated = self.emit.op(Op::SNegate, count_type, &[count]);
        let ways =
            [(back, negated), (forth, count)].map(|(op, by)| self.emit.op(op, ty, &[value, by]));
        Some((Op::Select, ids(&[is_negative, ways[0], ways[1]])))
    }

    /// Halide writes `a % b` as `a == 0 ? 0 : a - a / b * b`, which is not 0 if `b` is.
    fn divisor_of_remainder(&self, select: &Instruction) -> Option<Word> {
        let (test, difference) =
            (self.made_by(select.id(0), Op::IEqual)?, self.made_by(select.id(2), Op::ISub)?);
        let product = self.made_by(difference.id(1), Op::IMul)?;
        let (a, b) = (self.source(difference.id(0)), product.id(1));
        let divides = |each: &Instruction| {
            matches!(each.op(), Op::SDiv | Op::UDiv)
                && (self.is_constant(a)
                    || self.comes_from(each.id(0), &|from| from.result() == a, 5))
                && self.comes_from(each.id(1), &|from| from.result() == self.source(b), 5)
        };
        let fits = self.source(test.id(0)) == a
            && self.is_constant(test.id(1))
            && self.is_constant(select.id(1));
        (fits && !self.is_constant(b) && self.comes_from(product.id(0), &divides, 5)).then_some(b)
    }

    /// What a value is a cheap function of. Halide computes such a function anew at each use.
    fn source(&self, mut value: Word) -> Word {
        for _ in 0..8 {
            let Some(each) = self.definitions.get(&value).filter(|each| each.op() != Op::Load)
            else {
                break;
            };
            let mut variables = each.ids().filter(|&id| !self.is_constant(id));
            match variables.next() {
                Some(only) if variables.all(|other| other == only) => value = only,
                _ => break,
            }
        }
        value
    }

    fn comes_from(
        &self,
        value: Word,
        is_wanted: &dyn Fn(&Instruction) -> bool,
        steps: u32,
    ) -> bool {
        self.definitions.get(&value).is_some_and(|each| {
            is_wanted(each)
                || steps > 0
                    && each.ids().take(3).any(|id| self.comes_from(id, is_wanted, steps - 1))
        })
    }

    /// Its indices are the lanes that the object's lanes go to, and some lie beyond the vector.
    fn interleave(&mut self, each: &Instruction) -> Option<Replacement> {
        let (object, vector, first) = (each.id(0), each.id(1), each.literal(2) as u32);
        let lanes = self.numbers.get(&each.result_type())?.lanes;
        if self.number(object)?.lanes == 1 {
            return Some((Op::CompositeInsert, each.operands[..3].to_vec()));
        }
        let source = |lane: u32| if lane % 2 == first { lanes + lane / 2 } else { lane };
        Some((
            Op::VectorShuffle,
            ids(&[vector, object])
                .into_iter()
                .chain((0..lanes).map(|l| source(l).into()))
                .collect(),
        ))
    }

    /// A saturating cast clamps to limits that the generator has rounded to float32.
    fn saturate(&mut self, each: &Instruction) -> Option<Replacement> {
        let (from, to) = (self.type_of(each.id(0)), *self.numbers.get(&each.result_type())?);
        self.numbers.get(&from).filter(|from| from.bits == 64 && to.bits < 64)?;
        let beyond = f64::from(1u32 << (to.bits - 1)) * if to.signed { 1.0 } else { 2.0 };
        let least = self.constant(from, if to.signed { (-beyond).to_bits() } else { 0 })?;
        let most = self.constant(from, (beyond - 1.0).to_bits())?;
        Some((each.op(), ids(&[self.function(Glsl::FClamp, from, &[each.id(0), least, most])?])))
    }

    /// Lavapipe's rounding of doubles takes halves away from zero, and leaves large ones as they are.
    fn round(&mut self, ty: Word, value: Word) -> Option<Replacement> {
        const ALL_WHOLE: u64 = ((1u64 << 52) as f64).to_bits();
        self.numbers.get(&ty).filter(|number| number.is_float && number.bits == 64)?;
        let (large, size) =
            (self.constant(ty, ALL_WHOLE)?, self.function(Glsl::FAbs, ty, &[value])?);
        let nearest = [Op::FAdd, Op::FSub].into_iter().fold(size, |sum, op| {
            let sum = self.emit.op(op, ty, &[sum, large]);
            self.emit.decorate(sum, Decoration::NoContraction, None);
            sum
        });
        let (is_negative, negated) = (
            self.test(Op::FOrdLessThan, (value, ty), 0)?,
            self.emit.op(Op::FNegate, ty, &[nearest]),
        );
        let signed = self.emit.op(Op::Select, ty, &[is_negative, negated, nearest]);
        Some((
            Op::Select,
            ids(&[self.test(Op::FOrdLessThan, (size, ty), ALL_WHOLE)?, signed, value]),
        ))
    }

    /// Vulkan leaves `atan2(0, 0)` undefined. It is the angle of 1 or -1, by the sign of x.
    fn angle(&mut self, each: &Instruction) -> Option<Replacement> {
        let (ty, y, x) = (each.result_type(), each.id(2), each.id(3));
        let Number { lanes, bits, .. } = *self.numbers.get(&ty)?;
        let sizes = [self.function(Glsl::FAbs, ty, &[y])?, self.function(Glsl::FAbs, ty, &[x])?];
        let larger = self.function(Glsl::FMax, ty, &sizes)?;
        let is_origin = self.test(Op::FOrdEqual, (larger, ty), 0)?;
        // The sign is read as an integer's, and not every device has one as narrow as a half.
        let (word, single) =
            (self.emit.uint_type(32), self.emit.share(Op::TypeFloat, None, vec![32u32.into()]));
        let [words, singles] = [word, single].map(|lane| self.vector(lane, lanes));
        self.numbers.insert(
            words,
            Number { scalar: word, lanes, bits: 32, signed: false, is_float: false },
        );
        let x_as_single = if bits == 32 { x } else { self.emit.op(Op::FConvert, singles, &[x]) };
        let (raw, one) = (
            self.emit.op(Op::Bitcast, words, &[x_as_single]),
            self.constant(words, 1f32.to_bits().into())?,
        );
        let unit = self.emit.op(Op::BitwiseOr, words, &[raw, one]);
        let mut unit = self.emit.op(Op::Bitcast, singles, &[unit]);
        if bits != 32 {
            unit = self.emit.op(Op::FConvert, ty, &[unit]);
        }
        let x = self.emit.op(Op::Select, ty, &[is_origin, unit, x]);
        Some((Op::ExtInst, [&each.operands[..3], &ids(&[x])].concat()))
    }

    /// Math on halves is done in singles, as on the CPU. A driver's own steps overflow in halves.
    fn widen(&mut self, each: &Instruction) -> Option<Replacement> {
        let Number { lanes, .. } =
            *self.numbers.get(&each.result_type()).filter(|number| number.bits == 16)?;
        let single = self.emit.share(Op::TypeFloat, None, vec![32u32.into()]);
        let singles = self.vector(single, lanes);
        let arguments = Vec::from_iter(
            (2..each.operands.len()).map(|i| self.emit.op(Op::FConvert, singles, &[each.id(i)])),
        );
        let wide = self.emit.instruction(
            Op::ExtInst,
            singles,
            [&each.operands[..2], &ids(&arguments)].concat(),
        );
        Some((Op::FConvert, ids(&[wide])))
    }

    /// With one lane it is the scalar's type.
    fn vector(&mut self, lane: Word, lanes: u32) -> Word {
        match lanes {
            1 => lane,
            _ => self.emit.share(Op::TypeVector, None, vec![Operand::IdRef(lane), lanes.into()]),
        }
    }
}
