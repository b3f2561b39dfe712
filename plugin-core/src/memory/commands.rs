//! Records commands on buffers, each after those that it depends on.

use super::{Buffer, Memory};
use crate::Backend;
use crate::abi::Region;
use crate::command::{Bound, Command, Level, MemoryId, MemoryKind, Place};
use crate::schedule::{Access, Attempt, Goal, Order, Schedule};

/// An allocation that a command touches.
#[derive(Clone, Copy)]
pub(crate) struct Use {
    pub(crate) allocation: usize,
    pub(crate) writes: bool,
}

impl Buffer {
    #[inline]
    pub(crate) fn used(self, writes: bool) -> Use {
        Use { allocation: self.allocation, writes }
    }
}

impl<B: Backend> Memory<B> {
    /// Levels go by whole allocations, which is quick. Barriers go by bytes, so parts of one that
    /// don't meet still get none.
    #[inline]
    pub(crate) fn record(
        &mut self,
        schedule: &mut Schedule,
        uses: &[Use],
        command: Command,
        (bindings, scalars): (&[Bound], &[u8]),
    ) -> Level {
        let mut order = Order::default();
        for &used in uses {
            self.fill_zeros(schedule, used.allocation);
            order.after = order.after.max(self.level_before(used));
            order.shared |= self.allocations[used.allocation].shared;
        }
        let level = schedule.record(order, command, bindings, scalars);
        for &Use { allocation, writes } in uses {
            let allocation = &mut self.allocations[allocation];
            allocation.block.last_use = allocation.block.last_use.max(level);
            if writes {
                allocation.last_write = level;
            }
        }
        level
    }

    /// The highest level that a use must follow.
    #[inline]
    fn level_before(&self, used: Use) -> Level {
        let allocation = &self.allocations[used.allocation];
        if used.writes { allocation.block.last_use } else { allocation.last_write }
    }

    /// The host's use of a part of an allocation. `None` for shared memory, which may have other names.
    pub(crate) fn access(&self, used: Use, place: Place) -> Option<Access> {
        let access = Access { place, writes: used.writes, level: self.level_before(used) };
        (!self.allocations[used.allocation].shared).then_some(access)
    }

    /// What a copy to or from the host must follow. `memory` is that of the allocation.
    pub(crate) fn goal(
        &self,
        schedule: &Schedule,
        used: Use,
        memory: MemoryId,
        region: &Region,
    ) -> Goal {
        let place = match used.writes {
            true => Place::written_by(memory, region),
            false => Place::spanning(memory, region.source_span()),
        };
        self.access(used, place).map_or(Goal::Level(schedule.top()), Goal::Access)
    }

    /// Records the fill that an allocation was owed, if any.
    #[inline]
    pub(crate) fn fill_zeros(&mut self, schedule: &mut Schedule, index: usize) {
        let allocation = &mut self.allocations[index];
        if std::mem::take(&mut allocation.needs_zeros) {
            let place = allocation.block.place;
            let target = Place { end: place.start + allocation.bytes.next_multiple_of(4), ..place };
            let order = Order { after: allocation.block.last_use, shared: false };
            let level = schedule.record(order, Command::Fill { target, value: 0 }, &[], &[]);
            (allocation.block.last_use, allocation.last_write) = (level, level);
            self.counters.fills += 1;
        }
    }

    /// Cancels an allocation's zero fill if `region` is about to write all of it, and says so.
    pub(crate) fn skip_zeros_under(&mut self, target: Buffer, region: &Region) -> bool {
        let allocation = &mut self.allocations[target.allocation];
        let covers = || {
            region.bytes() == allocation.bytes
                && region.gathering(0).dimensions == region.dimensions
        };
        let skips = allocation.needs_zeros && covers();
        allocation.needs_zeros &= !skips;
        skips
    }

    pub(crate) fn record_copy(
        &mut self,
        schedule: &mut Schedule,
        uses: &[Use],
        [source, target]: [MemoryId; 2],
        region: &Region,
    ) -> Level {
        self.counters.copies += 1;
        let copy = Command::Copy { source, target, region: region.simplified() };
        self.record(schedule, uses, copy, (&[], &[]))
    }

    /// The place is whole words.
    pub(crate) fn record_fill(
        &mut self,
        schedule: &mut Schedule,
        buffer: Buffer,
        target: Place,
        value: u8,
    ) {
        self.skip_zeros_under(buffer, &Region::contiguous(0, target.start, target.bytes()));
        self.counters.fills += 1;
        self.record(schedule, &[buffer.used(true)], Command::Fill { target, value }, (&[], &[]));
    }

    /// Copies between buffers, through a third if they may overlap. The region's offsets are into
    /// their memories.
    pub(crate) fn copy(
        &mut self,
        schedule: &mut Schedule,
        [source, target]: [Buffer; 2],
        region: &Region,
    ) -> Attempt<()> {
        let (from, to) = (source.place.memory, target.place.memory);
        let overlap = Place::spanning(from, region.source_span())
            .overlaps(&Place::spanning(to, region.target_span()));
        // Wrapped memory may be another name for any shared memory.
        let may_alias = from != to
            && (from.kind == MemoryKind::Wrapped || to.kind == MemoryKind::Wrapped)
            && [source, target].iter().all(|b| self.allocations[b.allocation].shared)
            && !self.are_apart(from, to, region);
        let between = (overlap || may_alias)
            .then(|| self.take_block(schedule, region.bytes()))
            .transpose()?;
        self.note_copied(source, target, region);
        self.fill_zeros(schedule, source.allocation);
        self.skip_zeros_under(target, region);
        let (source, target) = (source.used(false), target.used(true));
        let Some(block) = between else {
            self.record_copy(schedule, &[source, target], [from, to], region);
            return Ok(());
        };
        let (between, Place { memory, start, .. }) =
            (self.add_allocation(block, 0, false), block.place);
        self.record_copy(
            schedule,
            &[source, between.used(true)],
            [from, memory],
            &region.gathering(start),
        );
        self.record_copy(
            schedule,
            &[between.used(false), target],
            [memory, to],
            &region.scattering(start),
        );
        self.let_go(schedule, between);
        Ok(())
    }

    /// Whether the addresses of a copy's two sides show that they don't meet.
    fn are_apart(&self, from: MemoryId, to: MemoryId, region: &Region) -> bool {
        let resources = self.context.resources.read();
        let range = |memory, span: std::ops::Range<i64>| {
            let base = self.context.backend.address(resources.memory(memory))?;
            Some(base.checked_add_signed(span.start)?..base.checked_add_signed(span.end)?)
        };
        let sides = range(from, region.source_span()).zip(range(to, region.target_span()));
        sides.is_some_and(|(from, to)| from.end <= to.start || to.end <= from.start)
    }
}
