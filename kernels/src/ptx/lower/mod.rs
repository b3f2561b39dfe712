//! Writes structured code as SPIR-V.
//!
//! A register is a predicate, or an unsigned integer of 32 or 64 bits. One of 8 or 16 bits takes a
//! word whose upper bits may be anything, so that no narrow type is needed for arithmetic.

mod accesses;
mod conversions;
mod floats;
mod integers;
mod memories;
mod registers;
mod rounding;
mod source;
mod threads;

use rspirv::spirv::{Capability, ExecutionMode, Op as Spirv};

use super::ir::{
    AtomicOp, Barrier, Input, Instruction, Kind, Memory, Node, Op, Relation, Special, Type,
};
use super::plan::{Argument, MISSED_BARRIER, SPLIT_BYTES, Translation};
use super::read::locate;
use crate::builder::{Builder, Scalar, Value};
use crate::spirv::Access;
use crate::{Features, Result};
use accesses::Accesses;
use floats::Floats;
use memories::{Address, Memories};
use registers::Slots;
pub(super) use source::Source;
use source::Survey;
use threads::Threads;

pub(super) fn lower(source: &Source) -> Result<Translation> {
    let (survey, features) = (Survey::of(source), source.features);
    let needs_int64 = survey.has_wide_atomics || source.plan.access == Access::Addresses;
    let builder = match features.int64 && (needs_int64 || !features.prefers_words) {
        true => Builder::new(),
        false => Builder::without_int64(),
    };
    let scalar_bytes = source.scalar_bytes() + if source.plan.split { SPLIT_BYTES } else { 0 };
    let memories = Memories::new(&builder, source, &survey, scalar_bytes);
    let accesses = Accesses(&memories);
    let threads = Threads::new(&builder, source, &survey, accesses);
    let slots = Slots::new(&builder, source.nodes, source.registers);
    let floats = Floats(source.features);
    Lowering { builder: &builder, source, accesses, threads: &threads, slots, floats }
        .nodes(source.nodes)?;

    let (shared_bytes, workgroup) = (memories.finish(), threads.workgroup());
    let own_shared_bytes = memories.own_shared_bytes;
    require_types(&builder, source.features)?;
    Ok(Translation {
        words: builder.finish(source.name, workgroup),
        shared_bytes,
        own_shared_bytes,
        reports: survey.reports,
        uses_subgroups: survey.uses_warps && source.in_subgroup,
    })
}

/// Checks the types that the code came to use, and asks for IEEE's rules as far as the device has them.
fn require_types(builder: &Builder, features: &Features) -> Result<()> {
    for (ty, present, name) in [
        (Scalar::U64, features.int64, "int64"),
        (Scalar::F64, features.floats(64).present, "float64"),
    ] {
        ensure!(present || !builder.uses(ty), Unsupported: "it needs the feature {name}, which the device lacks");
    }
    for ty in [Scalar::F16, Scalar::F32, Scalar::F64].into_iter().filter(|&ty| builder.uses(ty)) {
        let floats = features.floats(ty.bits());
        for (_, mode, capability) in [
            (
                floats.keeps_nans,
                ExecutionMode::SignedZeroInfNanPreserve,
                Capability::SignedZeroInfNanPreserve,
            ),
            (floats.keeps_subnormals, ExecutionMode::DenormPreserve, Capability::DenormPreserve),
            (floats.rounds_to_even, ExecutionMode::RoundingModeRTE, Capability::RoundingModeRTE),
        ]
        .into_iter()
        .filter(|control| control.0)
        {
            builder.require(capability, "SPV_KHR_float_controls");
            builder.mode(mode, &[ty.bits()]);
        }
    }
    Ok(())
}

struct Lowering<'b> {
    builder: &'b Builder,
    source: &'b Source<'b>,
    accesses: Accesses<'b>,
    threads: &'b Threads<'b>,
    slots: Slots<'b>,
    floats: Floats<'b>,
}

impl<'b> Lowering<'b> {
    fn nodes(&mut self, nodes: &[Node]) -> Result<()> {
        let (builder, mut outcome) = (self.builder, Ok(()));
        for node in nodes {
            match node {
                Node::Instruction(each) => {
                    outcome = self
                        .instruction(each)
                        .map_err(|error| locate(error, self.source.text, each.at));
                }
                Node::If { condition, arms, .. } => {
                    builder.branch(self.slots.get(condition.predicate), |holds| {
                        if outcome.is_ok() {
                            outcome = self.nodes(&arms[usize::from(holds != condition.value)]);
                        }
                        Vec::new()
                    });
                }
                Node::Loop { body, again, .. } => builder.repeat(|| {
                    outcome = self.nodes(body);
                    self.slots.get(*again)
                }),
            }
            outcome.clone()?;
        }
        Ok(())
    }

    /// An input as what holds `bits`, whatever its register is.
    fn input(&self, each: &Instruction, index: usize, bits: u32) -> Value<'b> {
        match each.inputs[index] {
            Input::Register(register) => self.slots.get(register).resize(Scalar::holding(bits)),
            Input::Constant(value) => self.builder.constant(Scalar::holding(bits), value),
        }
    }

    fn instruction(&mut self, each: &Instruction) -> Result<()> {
        let (ty, count) = (each.ty, each.inputs.len());
        let input = |index| self.input(each, index, ty.bits);
        let inputs = |from| Vec::from_iter((from..count).map(input));
        let active = |usual| (count > usual).then(|| self.input(each, usual, 1));
        // A result is widened to its register as this type says.
        let mut gives = ty;
        let values = match each.op {
            Op::Move => vec![input(0)],
            Op::Select => vec![self.input(each, 2, 1).select(input(0), input(1))],
            Op::Pack => {
                let bits = ty.bits / count as u32;
                vec![Value::join(
                    &Vec::from_iter((0..count).map(|at| self.input(each, at, bits))),
                    bits,
                )]
            }
            Op::Unpack => {
                gives = Type::unsigned(ty.bits / each.results.len() as u32);
                input(0).split(ty.bits, gives.bits)
            }
            Op::Special(special) => vec![self.special(special)],
            Op::Parameter { index, offset } => vec![self.parameter(index as usize, offset, ty)],
            Op::Variable(_) => bail!("a variable has no place"),
            Op::ToGeneric(memory) => vec![input(0) + memories::start(memory)],
            Op::FromGeneric(memory) => vec![input(0) - memories::start(memory)],
            Op::IsIn(memory) => vec![memories::holds(memory, input(0))],
            Op::Integer(op) => {
                let inputs =
                    (0..count).map(|at| self.input(each, at, integers::input_bits(op, ty, at)));
                gives = integers::result_type(op, ty);
                integers::compute(op, ty, &Vec::from_iter(inputs))
            }
            Op::Float(op, rounding, clamp) => {
                vec![self.floats.compute(op, ty, rounding, clamp, &inputs(0))]
            }
            Op::Compare(relation) => vec![self.compare(relation, ty, input(0), input(1))],
            Op::Convert { from, rounding, whole, clamp } => {
                let how = conversions::Conversion { from, to: ty, rounding, whole, clamp };
                vec![how.apply(self.floats, self.input(each, 0, from.bits))]
            }
            Op::Load(_) | Op::Store(_) | Op::Atomic(..) => {
                gives = if matches!(each.op, Op::Atomic(AtomicOp::AddPair, _)) {
                    Type::U32
                } else {
                    ty
                };
                self.access(each)?
            }
            Op::Fence => {
                self.threads.fence();
                Vec::new()
            }
            Op::Barrier(Barrier::Warp) => {
                self.threads.warp_barrier();
                Vec::new()
            }
            Op::Barrier(Barrier::Program) => {
                if let Some(strayed) = self.threads.program_barrier(active(0)) {
                    self.builder.when(strayed, || self.report(MISSED_BARRIER | (each.at + 1)));
                }
                if self.source.plan.checked {
                    crate::instrument::mark_barrier(self.builder);
                }
                Vec::new()
            }
            Op::Shuffle(mode) => self.threads.shuffle(mode, [0, 1, 2].map(input)).into(),
            Op::Ballot => vec![
                self.threads
                    .ballot(active(1).into_iter().fold(self.input(each, 0, 1), |a, b| a & b)),
            ],
            Op::Any => vec![self.threads.any(input(0))],
            Op::Trap => {
                self.report(each.at + 1);
                Vec::new()
            }
        };
        each.results
            .iter()
            .zip(values)
            .for_each(|(&result, value)| self.slots.set(result, value, gives));
        Ok(())
    }

    fn access(&self, each: &Instruction) -> Result<Vec<Value<'b>>> {
        let (ty, Some(access)) = (each.ty, each.access()) else { return Ok(Vec::new()) };
        let is_generic = access.memories.len() > 1 || access.memories[0].is_global();
        let operands =
            Vec::from_iter((1..each.inputs.len()).map(|at| self.input(each, at, ty.bits)));
        let writes = !matches!(each.op, Op::Load(_));
        ensure!(
            !writes || !access.memories.contains(&Memory::Constant),
            Unsupported: "a store to a variable of the program is not supported; pass a buffer"
        );
        self.accesses.0.check(each)?;
        let address = Address {
            base: self.input(each, 0, if is_generic { 64 } else { 32 }),
            displacement: access.displacement,
            invariant: access.invariant,
            volatile: access.volatile,
        };
        Ok(self.accesses.in_one_of(&access.memories, address, &|memory| match each.op {
            Op::Load(_) => {
                self.accesses.load(memory, address, ty.bytes(), each.results.len() as u32)
            }
            Op::Atomic(op, _) => {
                vec![self.accesses.atomic(memory, address, op, ty, &operands, self.floats)]
            }
            _ => {
                self.accesses.store(memory, address, ty.bytes(), &operands);
                Vec::new()
            }
        }))
    }

    fn report(&self, word: u32) {
        let buffer = self.source.buffers.len() as u32;
        let address = Address::plain(self.accesses.0.origin(buffer));
        self.accesses.store(Memory::Buffer(buffer), address, 4, &[self.builder.word(word)]);
    }

    fn special(&self, special: Special) -> Value<'b> {
        use rspirv::spirv::BuiltIn::{NumWorkgroups, WorkgroupId};
        let passed = |word: usize| {
            let offset = self.source.scalar_bytes() + 4 * word as u32;
            self.source.plan.split.then(|| self.accesses.0.scalar(offset, 4))
        };
        match special {
            Special::Thread(axis) => self.threads.coordinate(axis),
            Special::ThreadCount(axis) => self.builder.word(self.source.plan.workgroup[axis]),
            Special::Group(axis) => {
                let own = self.builder.built_in(WorkgroupId, Some(axis));
                passed(axis).map_or(own, |first| first + own)
            }
            Special::GroupCount(axis) => {
                passed(3 + axis).unwrap_or_else(|| self.builder.built_in(NumWorkgroups, Some(axis)))
            }
            Special::Lane => self.threads.lane(),
            Special::Warp => self.threads.index() >> 5,
        }
    }

    fn parameter(&self, index: usize, skipped: u32, ty: Type) -> Value<'b> {
        let (arguments, memories) = (self.source.arguments, self.accesses.0);
        let Argument::Scalar { offset, .. } = arguments[index] else {
            let buffer =
                arguments[..index].iter().filter(|&&each| each == Argument::Buffer).count();
            let address = memories.origin(buffer as u32) >> u64::from(8 * skipped);
            return address.resize(Scalar::holding(ty.bits));
        };
        let words = (0..ty.bytes())
            .step_by(4)
            .map(|at| memories.scalar(offset + skipped + at, ty.bytes().min(4)));
        Value::join(&Vec::from_iter(words), 32)
    }

    fn compare(
        &self,
        Relation(holds): Relation,
        ty: Type,
        a: Value<'b>,
        b: Value<'b>,
    ) -> Value<'b> {
        use Spirv::*;
        // By the bits of a relation, from "less" to "equal or greater".
        const UNSIGNED: [Spirv; 6] =
            [ULessThan, IEqual, ULessThanEqual, UGreaterThan, INotEqual, UGreaterThanEqual];
        const SIGNED: [Spirv; 6] =
            [SLessThan, IEqual, SLessThanEqual, SGreaterThan, INotEqual, SGreaterThanEqual];
        const ORDERED: [Spirv; 6] = [
            FOrdLessThan,
            FOrdEqual,
            FOrdLessThanEqual,
            FOrdGreaterThan,
            FOrdNotEqual,
            FOrdGreaterThanEqual,
        ];
        if !ty.is_float() {
            let [a, b] = [a, b].map(|side| side.extend(ty.bits, ty.is_signed(), side.ty));
            return a.compare(
                if ty.kind == Kind::Signed { SIGNED } else { UNSIGNED }[usize::from(holds - 1)],
                b,
            );
        }
        let [a, b] = [a, b].map(|side| self.floats.unpack(side, ty));
        let ordered = |holds: u8| match ORDERED.get(usize::from(holds - 1)) {
            Some(&op) => a.compare(op, b),
            None => !(a.is_nan() | b.is_nan()),
        };
        if holds & Relation::UNORDERED == 0 { ordered(holds) } else { !ordered(!holds & 7) }
    }
}
