//! Follows values that were read where nothing had written, to where they are stored.
//!
//! The read alone is no fault: Halide's rounded-up loops compute on such values in the margins of
//! their intermediates, and never use the results. So a store of one leaves its place unwritten, and
//! only a store to a buffer that was zeroed, or is the application's, is certainly wrong.
//!
//! Where it can't follow a value, as through an array or a phi, it takes it for sound.

use std::cell::RefCell;
use std::collections::HashMap;

use rspirv::dr::Instruction;
use rspirv::spirv::{Op, Word};

use super::chain::Chain;
use super::record::{Kind, Verb};
use super::thread::Thread;
use crate::builder::{Value, Variable};
use crate::spirv::ir::{Ir, Operands, body};

pub(super) struct Unwritten<'b> {
    thread: &'b Thread<'b>,
    ir: &'b Ir,
    /// For values that may have any: a bit for each lane that comes from such a read.
    lanes: RefCell<HashMap<Word, Value<'b>>>,
    /// The same for the functions' variables.
    variables: HashMap<Word, Variable<'b>>,
    /// The thread's latest such read, as a finding.
    latest: [Variable<'b>; 3],
}

/// An access to a buffer.
pub(super) struct Access<'b> {
    pub verb: Verb,
    pub inside: Value<'b>,
    /// The word of the record that holds its bits, or 0, and where they start in that.
    pub word: Value<'b>,
    pub bit: Value<'b>,
    pub lanes: u32,
    pub lane_bytes: u32,
    pub finding: [Value<'b>; 3],
}

impl<'b> Unwritten<'b> {
    pub(super) fn new(thread: &'b Thread, ir: &'b Ir) -> Self {
        let variables = ir.module.functions.iter().flat_map(body).filter(|each| {
            each.op() == Op::Variable
                && ir.pointer(each.result()).is_some_and(|p| ir.numeric(p.1).is_some())
        });
        Self {
            thread,
            ir,
            lanes: RefCell::default(),
            variables: variables.map(|each| (each.result(), thread.builder.private())).collect(),
            latest: [(); 3].map(|()| thread.builder.private()),
        }
    }

    fn of(&self, value: Word) -> Value<'b> {
        self.lanes.borrow().get(&value).copied().unwrap_or(self.thread.builder.word(0u32))
    }

    fn set(&self, value: Word, lanes: Value<'b>) {
        if lanes.known() != Some(0) {
            self.lanes.borrow_mut().insert(value, lanes);
        }
    }

    fn width(&self, value: Word) -> u64 {
        self.ir.part_count(self.ir.type_of(value)).unwrap_or(1).min(32)
    }

    /// Passes the marks of an instruction's operands on to its result.
    pub(super) fn follow(&self, each: &Instruction, chain: Option<&Chain>) {
        let (result, zero) = (each.result(), self.thread.builder.word(0u32));
        if let Some(variable) = self.variables.get(&chain.map_or(each.id(0), |chain| chain.root)) {
            let lane =
                chain.and_then(|chain| chain.indices.first()).map(|&id| self.thread.word(id));
            return match (each.op(), lane) {
                (Op::Load, None) => self.set(result, variable.get()),
                (Op::Load, Some(lane)) => self.set(result, variable.get() >> lane & 1),
                (Op::Store, None) => variable.set(self.of(each.id(1))),
                (Op::Store, Some(lane)) => {
                    variable
                        .set(variable.get() & !((zero + 1) << lane) | self.of(each.id(1)) << lane);
                }
                _ => {}
            };
        }
        if each.result_type.is_none() || !each.ids().any(|id| self.lanes.borrow().contains_key(&id))
        {
            return;
        }
        let (first, second) = (self.of(each.id(0)), self.of(each.id(1)));
        let lanes = match each.op() {
            Op::CompositeExtract if each.operands.len() == 2 => {
                first >> each.literal(1).min(31) & 1
            }
            Op::CompositeConstruct if self.ir.numeric(each.result_type()).is_some() => {
                let place = |(all, at): (Value<'b>, u64), id| {
                    (all | self.of(id) << at, at + self.width(id))
                };
                each.ids().fold((zero, 0), place).0
            }
            Op::Select if self.width(each.id(0)) == 1 => {
                let condition = self.thread.builder.value(each.id(0), crate::builder::Scalar::Bool);
                condition.select(second, self.of(each.id(2)))
            }
            // One side may mask the other away, or be packed beside it.
            Op::Select => second & self.of(each.id(2)),
            Op::BitwiseAnd
            | Op::BitwiseOr
            | Op::LogicalAnd
            | Op::LogicalOr
            | Op::BitFieldInsert => first & second,
            Op::Phi | Op::CompositeExtract | Op::CompositeInsert | Op::VectorShuffle => zero,
            _ if self.ir.numeric(each.result_type()).is_none() => zero,
            _ => {
                let alike = each.ids().filter(|&id| self.width(id) == self.width(result));
                alike.fold(zero, |all, id| all | self.of(id))
            }
        };
        self.set(result, lanes);
    }

    pub(super) fn access(&self, each: &Instruction, access: &Access<'b>) {
        let (thread, builder) = (self.thread, self.thread.builder);
        let &Access { verb, inside, word, bit, lanes, lane_bytes, finding } = access;
        let lane_bits = |lane: u32| builder.word(((1u64 << lane_bytes) - 1) << (lane * lane_bytes));
        let all = builder.word((1u64 << (lanes * lane_bytes)) - 1) << bit;
        let is_followed = inside & word.ne(0);
        // An atomic that sets part of a word is no read of it.
        let sets = verb == Verb::Writes
            || matches!(each.op(), Op::AtomicAnd | Op::AtomicOr | Op::AtomicExchange);
        if !sets {
            let known = builder.branch(is_followed, |holds| match holds {
                true => vec![thread.atomic(Op::AtomicLoad, word, &[]) >> bit],
                false => vec![builder.word(u32::MAX)],
            })[0];
            // Compilers load whole words for the sake of some bytes.
            let marks = (0..lanes).fold(builder.word(0u32), |marks, lane| {
                marks | (known & lane_bits(lane)).eq(0).resize(known.ty) << u64::from(lane)
            });
            self.set(each.result(), marks);
            for (variable, value) in self.latest.iter().zip(finding) {
                variable.set(marks.ne(0).select(value, variable.get()));
            }
            if verb == Verb::Updates {
                thread.note(marks.ne(0), Kind::Passed, finding);
            }
            return;
        }
        let marks = if each.op() == Op::Store { self.of(each.id(1)) } else { builder.word(0u32) };
        let spoilt = (0..lanes).fold(builder.word(0u32), |spoilt, lane| {
            spoilt | ((marks >> u64::from(lane) & 1) * lane_bits(lane))
        }) << bit;
        builder.when(is_followed, || {
            thread.atomic(Op::AtomicOr, word, &[all & !spoilt]);
            if spoilt.known() != Some(0) {
                builder.when(spoilt.ne(0), || _ = thread.atomic(Op::AtomicAnd, word, &[!spoilt]));
            }
        });
        if marks.known() != Some(0) {
            let latest = self.latest.map(Variable::get);
            thread.note(marks.ne(0) & is_followed, Kind::Passed, latest);
            thread.note(marks.ne(0) & word.eq(0), Kind::Unwritten, latest);
        }
    }
}
