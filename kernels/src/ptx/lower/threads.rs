//! What threads do together: by their subgroup where a warp fits in one, else through shared memory.

use rspirv::dr::Operand;
use rspirv::spirv::{BuiltIn, Capability, ExecutionMode, MemorySemantics, Op, Scope};

use super::accesses::Accesses;
use super::memories::Address;
use super::source::{Source, Survey};
use crate::builder::{Builder, Scalar, Value, Variable};
use crate::ptx::ir::{Memory, Shuffle, WARP};

const LAST_LANE: u64 = WARP as u64 - 1;

pub(super) struct Threads<'b> {
    builder: &'b Builder,
    source: &'b Source<'b>,
    accesses: Accesses<'b>,
    /// The workgroup is declared as one row. Drivers cut that into subgroups in its order, as CUDA
    /// does any workgroup into warps, but may cut a plane into tiles.
    in_one_row: bool,
    /// What a barrier orders.
    memories: MemorySemantics,
    /// How many polls there have been.
    polls: Option<Variable<'b>>,
    /// Whether this thread has passed by a barrier at which others waited.
    strayed: Option<Variable<'b>>,
}

impl<'b> Threads<'b> {
    pub(super) fn new(
        builder: &'b Builder,
        source: &'b Source,
        survey: &Survey,
        accesses: Accesses<'b>,
    ) -> Self {
        let in_one_row = survey.uses_warps && source.in_subgroup;
        if in_one_row && source.features.reconverges {
            builder.extension("SPV_KHR_subgroup_uniform_control_flow");
            builder.mode(ExecutionMode::SubgroupUniformControlFlowKHR, &[]);
        }
        let mut memories = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
        let shares_buffers = source.buffers.iter().any(|used| used.reads && used.writes);
        memories.set(MemorySemantics::UNIFORM_MEMORY, shares_buffers || !source.in_subgroup);
        let polls = survey.polls.then(|| builder.variable(Scalar::U32));
        let strayed = survey.guards_barriers.then(|| builder.variable(Scalar::Bool));
        let threads = Self { builder, source, accesses, in_one_row, memories, polls, strayed };
        if survey.polls {
            [0u32, 1]
                .into_iter()
                .for_each(|word| threads.publish(builder.word(word), builder.word(0u32)));
            threads.barrier(Scope::Workgroup);
        }
        threads
    }

    pub(super) fn workgroup(&self) -> [u32; 3] {
        if self.in_one_row { [self.source.threads(), 1, 1] } else { self.source.plan.workgroup }
    }

    pub(super) fn index(&self) -> Value<'b> {
        self.builder.built_in(BuiltIn::LocalInvocationIndex, None)
    }

    pub(super) fn lane(&self) -> Value<'b> {
        self.index() & LAST_LANE
    }

    pub(super) fn coordinate(&self, axis: usize) -> Value<'b> {
        let sizes = self.source.plan.workgroup.map(u64::from);
        if sizes[axis] == 1 {
            return self.builder.word(0u32);
        }
        if !self.in_one_row {
            return self.builder.built_in(BuiltIn::LocalInvocationId, Some(axis));
        }
        let steps = self.index() / sizes[..axis].iter().product::<u64>();
        if sizes[axis + 1..].iter().all(|&size| size == 1) { steps } else { steps % sizes[axis] }
    }

    fn scope(&self, scope: Scope) -> Operand {
        Operand::IdScope(self.builder.word(scope as u32).id())
    }

    fn semantics(&self, semantics: MemorySemantics) -> Operand {
        Operand::IdMemorySemantics(self.builder.word(semantics.bits()).id())
    }

    fn barrier(&self, scope: Scope) {
        let operands = vec![self.scope(scope), self.scope(scope), self.semantics(self.memories)];
        self.builder.effect(Op::ControlBarrier, operands);
    }

    pub(super) fn fence(&self) {
        let all = self.semantics(self.memories | MemorySemantics::UNIFORM_MEMORY);
        self.builder.effect(Op::MemoryBarrier, vec![self.scope(Scope::Device), all]);
    }

    pub(super) fn warp_barrier(&self) {
        self.barrier(if self.source.in_subgroup { Scope::Subgroup } else { Scope::Workgroup });
    }

    /// Gives whether this thread should have waited at an earlier one. CUDA lets warps meet at
    /// different instructions, and here each instruction is a meeting of its own.
    pub(super) fn program_barrier(&self, active: Option<Value<'b>>) -> Option<Value<'b>> {
        let Some((active, strayed)) = active.zip(self.strayed) else {
            self.barrier(Scope::Workgroup);
            return self.strayed.map(Variable::get);
        };
        let before = strayed.get();
        strayed.set(before | self.any(active) & !active);
        Some(before & active)
    }

    fn scratch(&self, word: Value<'b>) -> Address<'b> {
        let address = Address::plain(word * 4).plus(self.accesses.0.scratch);
        Address { volatile: self.source.plan.checked, ..address }
    }

    fn publish(&self, word: Value<'b>, value: Value<'b>) {
        self.accesses.store(Memory::Shared, self.scratch(word), 4, &[value]);
    }

    fn published(&self, word: Value<'b>) -> Value<'b> {
        self.accesses.load(Memory::Shared, self.scratch(word), 4, 1)[0]
    }

    /// It is a barrier too. Polls take turns at two words, and each writes its own number, so that
    /// none needs a second barrier to clear its word.
    pub(super) fn any(&self, holds: Value<'b>) -> Value<'b> {
        let Some(polls) = self.polls else { return holds };
        let number = polls.get() + 1;
        polls.set(number);
        self.builder.when(holds, || self.publish(number & 1, number));
        self.barrier(Scope::Workgroup);
        self.published(number & 1).eq(number)
    }

    /// Lets `read` see each lane's value, by the lane's number.
    fn exchange(
        &self,
        value: Value<'b>,
        read: impl FnOnce(&dyn Fn(Value<'b>) -> Value<'b>) -> Value<'b>,
    ) -> Value<'b> {
        self.publish(self.index() + 2, value);
        self.barrier(Scope::Workgroup);
        let first = (self.index() & !LAST_LANE) + 2;
        let result = read(&|lane| self.published(first + lane));
        self.barrier(Scope::Workgroup);
        result
    }

    /// Where this thread's warp begins in its subgroup, which may hold several.
    fn first_in_subgroup(&self) -> Value<'b> {
        self.builder.require(Capability::GroupNonUniform, "");
        self.builder.built_in(BuiltIn::SubgroupLocalInvocationId, None) & !LAST_LANE
    }

    pub(super) fn shuffle(
        &self,
        mode: Shuffle,
        [value, step, bounds]: [Value<'b>; 3],
    ) -> [Value<'b>; 2] {
        let (lane, step, segment) = (self.lane(), step & LAST_LANE, bounds >> 8 & LAST_LANE);
        let edge = lane & segment | bounds & LAST_LANE & !segment;
        let wanted = match mode {
            Shuffle::Up => lane - step,
            Shuffle::Down => lane + step,
            Shuffle::Butterfly => lane ^ step,
            Shuffle::Index => lane & segment | step & !segment,
        };
        let within = wanted.compare(
            if mode == Shuffle::Up { Op::SGreaterThanEqual } else { Op::SLessThanEqual },
            edge,
        );
        let from = within.select(wanted, lane);
        if !self.source.in_subgroup {
            return [self.exchange(value, |of_lane| of_lane(from)), within];
        }
        self.builder.require(Capability::GroupNonUniformShuffle, "");
        let inputs =
            [value, self.first_in_subgroup() | from].map(|input| Operand::IdRef(input.id()));
        let operands = [self.scope(Scope::Subgroup)].into_iter().chain(inputs).collect();
        [self.builder.raw(Op::GroupNonUniformShuffle, Scalar::U32, operands), within]
    }

    pub(super) fn ballot(&self, vote: Value<'b>) -> Value<'b> {
        let builder = self.builder;
        if !self.source.in_subgroup {
            return self.exchange(vote.resize(Scalar::U32), |of_lane| {
                // The last warp may be short.
                let count = builder.word(self.source.threads()) - (self.index() & !LAST_LANE);
                let bit = |lane: u64| count.gt(lane).select(of_lane(builder.word(lane)) << lane, 0);
                (0..=LAST_LANE).fold(builder.word(0u32), |all, lane| all | bit(lane))
            });
        }
        builder.require(Capability::GroupNonUniformBallot, "");
        let (ty, operands) = (
            builder.vector_type(Scalar::U32, 4),
            vec![self.scope(Scope::Subgroup), Operand::IdRef(vote.id())],
        );
        let words = builder.emit(|emit| emit.instruction(Op::GroupNonUniformBallot, ty, operands));
        let own = self.first_in_subgroup() >> 5;
        builder.raw(
            Op::VectorExtractDynamic,
            Scalar::U32,
            vec![Operand::IdRef(words), Operand::IdRef(own.id())],
        )
    }
}
