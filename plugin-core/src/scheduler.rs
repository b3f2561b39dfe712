//! Gathers commands into batches, puts barriers between them, and says when a batch is due.
//!
//! It is a pure state machine: time enters only through `tick` and `retire`.

#![forbid(unsafe_code)]

use crate::command::*;
use crate::hazards::Hazards;
use maar_plugin_abi::Region;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

// Costs are rough nanoseconds on a fast GPU. The first batch after a pause is small, so that the
// device starts at once. Each next one is larger, as the one before keeps the device busy
// meanwhile, until the price of a submit no longer shows.
const COMMAND_COST: u64 = 2_000;
const THREADS_PER_NS: u64 = 100;
const BYTES_PER_NS: u64 = 400;
const FIRST_BUDGET: u64 = 8 * COMMAND_COST;
const LAST_BUDGET: u64 = 128 * COMMAND_COST;

/// A producer that is this many batches ahead waits, which bounds the host's memory.
const MOST_IN_FLIGHT: usize = 16;
/// The same for a driver that orders commands itself, whose batches are often one launch each.
const MOST_IN_FLIGHT_ORDERED: usize = 256;

/// Why a batch was submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Flush,
    Read,
    Full,
    Timer,
    Memory,
    Transfer,
}

/// What the scheduler must know of the device.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traits {
    /// The driver runs commands in order by itself.
    pub(crate) ordered: bool,
    /// The host reads buffers in place.
    pub(crate) host_reads_buffers: bool,
}

#[derive(Default)]
pub(crate) struct Scheduler {
    traits: Traits,
    open: Batch,
    hazards: Hazards,
    cost: u64,
    /// How many batches in a row were full.
    streak: u32,
    /// Whether the open batch writes to the host, and whether it touches shared memory.
    writes_host: bool,
    shares: bool,
    /// Whether the last command touched shared memory, which may alias anything.
    after_shared: bool,
    /// The open batch's ticket and length at the last tick.
    at_last_tick: (Ticket, usize),
    in_flight: VecDeque<Arc<Batch>>,
    spare: Vec<Arc<Batch>>,
    completed: Ticket,
    /// Whether each command is timed.
    pub(crate) timing: bool,
}

impl Scheduler {
    pub(crate) fn new(traits: Traits) -> Self {
        Self { traits, ..Self::default() }
    }

    pub(crate) fn completed(&self) -> Ticket {
        self.completed
    }

    #[inline]
    pub(crate) fn submitted(&self) -> Ticket {
        self.completed + self.in_flight.len() as u64
    }

    /// The ticket of the batch that the next command joins.
    #[inline]
    pub(crate) fn open_ticket(&self) -> Ticket {
        self.submitted() + 1
    }

    /// The ticket that covers every command so far.
    pub(crate) fn last_ticket(&self) -> Ticket {
        self.submitted() + u64::from(self.has_work())
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        !self.open.commands.is_empty()
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.cost >= (FIRST_BUDGET << self.streak.min(16)).min(LAST_BUDGET)
    }

    #[inline]
    pub(crate) fn is_far_ahead(&self) -> bool {
        self.in_flight.len()
            >= if self.traits.ordered { MOST_IN_FLIGHT_ORDERED } else { MOST_IN_FLIGHT }
    }

    /// Whether the host has been filling batch after batch, and the device is keeping up.
    pub(crate) fn is_streaming(&self) -> bool {
        self.streak >= 2 && self.in_flight.len() < MOST_IN_FLIGHT / 2 && !self.open.timed
    }

    pub(crate) fn in_flight(&self) -> impl Iterator<Item = &Batch> {
        self.in_flight.iter().map(|batch| &**batch)
    }

    pub(crate) fn copy(
        &mut self,
        source: MemoryId,
        target: MemoryId,
        region: Region,
        shared: bool,
    ) {
        let from = Place::spanning(source, region.source_span());
        let mut to = Place::spanning(target, region.target_span());
        if !region.dimensions.is_empty() {
            (to.start, to.end) = (to.start & !3, to.end.next_multiple_of(4));
        }
        self.order([(from, false), (to, true)].into_iter(), shared, region.bytes() / BYTES_PER_NS);
        self.open.commands.push(Command::Copy { source, target, region });
    }

    pub(crate) fn fill(&mut self, target: Place, value: u8, shared: bool) {
        self.order([(target, true)].into_iter(), shared, target.bytes() / BYTES_PER_NS);
        self.open.commands.push(Command::Fill { target, value });
    }

    /// Sets the dispatch's ranges of bindings and scalars.
    #[inline]
    pub(crate) fn dispatch(
        &mut self,
        mut dispatch: Dispatch,
        bindings: &[Bound],
        scalars: &[u8],
        shared: bool,
    ) {
        let product = |[x, y, z]: [u32; 3]| (u64::from(x) * u64::from(y)).saturating_mul(z.into());
        let threads = product(dispatch.grid).saturating_mul(product(dispatch.workgroup));
        self.order(bindings.iter().map(|b| (b.place, b.writes)), shared, threads / THREADS_PER_NS);
        let appended = |at: usize, count: usize| at as u32..(at + count) as u32;
        dispatch.bindings = appended(self.open.bindings.len(), bindings.len());
        dispatch.scalars = appended(self.open.scalars.len(), scalars.len());
        self.open.bindings.extend_from_slice(bindings);
        self.open.scalars.extend_from_slice(scalars);
        self.open.commands.push(Command::Dispatch(dispatch));
    }

    pub(crate) fn mark(&mut self, mark: u64) {
        self.cost += COMMAND_COST;
        self.open.timed = true;
        self.open.commands.push(Command::Mark(mark));
    }

    /// Orders later commands after the application's, for shared memory that is being freed.
    pub(crate) fn unshare(&mut self) {
        if !self.traits.ordered
            && self.open.commands.last() != Some(&Command::Barrier(Reason::Shared))
        {
            self.barrier(Reason::Shared);
        }
    }

    /// Takes back the last command. Its accesses stay noted, which can only add a barrier.
    pub(crate) fn cancel_last(&mut self) {
        self.open.commands.pop();
    }

    /// Prepares for a command: emits the barrier that it needs, and notes its accesses.
    #[inline]
    fn order(
        &mut self,
        accesses: impl Iterator<Item = (Place, bool)> + Clone,
        shared: bool,
        cost: u64,
    ) {
        self.cost += COMMAND_COST + cost;
        self.open.timed |= self.timing;
        if self.traits.ordered {
            return;
        }
        let hazard =
            accesses.clone().find_map(|(place, writes)| self.hazards.conflict(place, writes));
        if shared || self.after_shared {
            self.barrier(Reason::Shared);
        } else if let Some(reason) = hazard.or(self.timing.then_some(Reason::Timing)) {
            self.barrier(reason);
        }
        self.after_shared = shared;
        self.shares |= shared;
        for (place, writes) in accesses {
            self.hazards.note(place, writes);
            let host_reads = !matches!(place.memory.kind, MemoryKind::Device | MemoryKind::Wrapped);
            self.writes_host |= writes && (host_reads || self.traits.host_reads_buffers);
        }
    }

    fn barrier(&mut self, reason: Reason) {
        self.open.commands.push(Command::Barrier(reason));
        self.hazards.clear();
    }

    /// Hands the open batch to `driver`. If that fails, the batch stays open and nothing is lost.
    pub(crate) fn submit<T, E>(
        &mut self,
        cause: Cause,
        driver: impl FnOnce(Ticket, &Batch) -> Result<T, E>,
    ) -> Result<T, E> {
        let length = self.open.commands.len();
        let closing = [(self.shares, Reason::Shared), (self.writes_host, Reason::HostRead)];
        let closing = closing.into_iter().filter(|&(needed, _)| needed);
        self.open.commands.extend(closing.map(|(_, reason)| Command::Barrier(reason)));
        let outcome = driver(self.open_ticket(), &self.open);
        if outcome.is_err() {
            self.open.commands.truncate(length);
            return outcome;
        }
        if self.shares {
            self.hazards.clear();
        }
        let mut batch = self.spare.pop().unwrap_or_default();
        std::mem::swap(Arc::make_mut(&mut batch), &mut self.open);
        self.open.clear();
        self.in_flight.push_back(batch);
        (self.cost, self.writes_host, self.shares, self.after_shared) = (0, false, false, false);
        self.streak = if cause == Cause::Full { self.streak.saturating_add(1) } else { 0 };
        outcome
    }

    /// Closes a full batch that the caller will bring to the driver.
    pub(crate) fn seal(&mut self) -> (Ticket, Arc<Batch>) {
        let Ok(ticket) = self.submit(Cause::Full, |ticket, _| Ok::<_, Infallible>(ticket));
        (ticket, Arc::clone(&self.in_flight[self.in_flight.len() - 1]))
    }

    /// The device completed `ticket`. `each` sees every batch that this ends.
    pub(crate) fn retire(&mut self, ticket: Ticket, mut each: impl FnMut(Ticket, &Batch)) {
        while self.completed < ticket
            && let Some(batch) = self.in_flight.pop_front()
        {
            self.completed += 1;
            each(self.completed, &batch);
            self.spare.push(batch);
        }
    }

    /// The host waited. If that ended all work, what comes next needs no barrier before it.
    pub(crate) fn waited(&mut self) {
        if self.in_flight.is_empty() && !self.has_work() {
            self.hazards.clear();
            self.streak = 0;
        }
    }

    /// The timer fired. Says whether the open batch is due: it was open at the last tick too, and
    /// the host has stopped adding to it or the device has run dry.
    pub(crate) fn tick(&mut self) -> bool {
        let now = (self.open_ticket(), self.open.commands.len());
        let before = std::mem::replace(&mut self.at_last_tick, now);
        let old = before.0 == now.0 && before.1 > 0;
        old && self.has_work() && (before == now || self.in_flight.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(scheduler: &mut Scheduler, start: u64) {
        let memory = MemoryId { kind: MemoryKind::Device, index: 0 };
        scheduler.fill(Place { memory, start, end: start + 4 }, 0, false);
    }

    fn submit(scheduler: &mut Scheduler, cause: Cause) -> usize {
        scheduler.submit(cause, |_, batch| Ok::<_, ()>(batch.commands.len())).unwrap()
    }

    #[test]
    fn batches_grow_while_the_host_runs_ahead() {
        let (mut scheduler, mut sizes) = (Scheduler::default(), Vec::new());
        for i in 0..1100 {
            fill(&mut scheduler, i * 4);
            if scheduler.is_full() {
                sizes.push(submit(&mut scheduler, Cause::Full));
            }
        }
        assert!(sizes.is_sorted() && sizes[0] <= 16 && sizes.len() <= 12, "{sizes:?}");
    }

    #[test]
    fn the_timer_submits_when_the_host_stops_or_the_device_runs_dry() {
        let mut scheduler = Scheduler::default();
        assert!(!scheduler.tick() && !scheduler.tick());
        fill(&mut scheduler, 0);
        submit(&mut scheduler, Cause::Flush);
        for i in 1..4 {
            fill(&mut scheduler, i * 4);
            assert!(!scheduler.tick(), "the device is busy and the host is adding");
        }
        assert!(scheduler.tick(), "the host stopped");
        fill(&mut scheduler, 64);
        scheduler.retire(1, |_, _| {});
        assert!(scheduler.tick(), "the device ran dry");
    }

    #[test]
    fn a_failed_submit_keeps_the_batch() {
        let mut scheduler = Scheduler::new(Traits { host_reads_buffers: true, ordered: false });
        fill(&mut scheduler, 0);
        assert!(scheduler.submit(Cause::Flush, |_, _| Err::<(), ()>(())).is_err());
        assert_eq!(scheduler.submitted(), 0);
        assert_eq!(submit(&mut scheduler, Cause::Flush), 2, "the fill and one closing barrier");
    }
}
