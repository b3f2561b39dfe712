//! Copies to and from the host that never enter the window: those of the caller's own memory,
//! which must not run after a call that failed, and those that go around kernels on the transfer queue.
//!
//! The two queues never wait for each other. A copy starts once the host has seen its buffer's
//! commands complete, and its call returns only when the host has seen it complete.

use super::{Device, Locked, State};
use crate::abi::Region;
use crate::command::Cause;
use crate::memory::Use;
use crate::schedule::{Attempt, Delay, Goal, Planned};
use crate::submitter::Submitter;
use crate::{Backend, Batch, Command, MemoryId, QueueKind, Reason, Result, Ticket, monotonic_ns};
use std::sync::Arc;
use std::time::Duration;

// In nanoseconds, what a detour costs: another wait, and a region of the driver's for each row.
const DETOUR_TIME: f64 = 30e3;
const ROW_TIME: f64 = 1e3;

impl<B: Backend> Device<B> {
    /// Whether a copy would stand behind kernels that it doesn't depend on, and should go around.
    /// It must then wait for those that it does.
    pub(super) fn takes_detour(
        &self,
        state: &mut State<B>,
        goal: Goal,
        region: &Region,
    ) -> Attempt<bool> {
        let Goal::Access(access) = goal else { return Ok(false) };
        if !self.description().has_transfer_queue || state.schedule.timing {
            return Ok(false);
        }
        let price = DETOUR_TIME + ROW_TIME * region.row_count() as f64;
        if state.schedule.kernel_time_after(0) <= price {
            return Ok(false);
        }
        self.poll(state);
        match state
            .schedule
            .last_user(access)
            .filter(|&last| state.schedule.kernel_time_after(last) > price)
        {
            None => Ok(false),
            Some(0) => Ok(true),
            Some(_) => Err(Delay::Until(goal)),
        }
    }

    /// Starts a copy on the transfer queue. If that fails, it never runs.
    pub(super) fn start_detour(
        &self,
        state: &mut State<B>,
        [source, target]: [MemoryId; 2],
        region: &Region,
    ) -> Result<Ticket> {
        let queue = match self.transfer_queue.get() {
            Some(queue) => queue,
            None => {
                let queue = Submitter::open(&self.context, QueueKind::Transfer, self.queue.spin())?;
                self.transfer_queue.get_or_init(|| queue)
            }
        };
        let mut batch = Batch::default();
        batch.commands.push(Command::Copy { source, target, region: region.simplified() });
        if target.kind.is_on_host() && !self.description().ordered {
            batch.commands.push(Command::Barrier(Reason::HostRead));
        }
        let (ticket, batch, mut turn) =
            (state.schedule.draw_ticket(), Arc::new(batch), queue.turn());
        let (retired, novel) = (queue.seen_complete(), turn.counters.submits == 0);
        turn.unsent =
            Some(Planned { ticket, batch, cause: Cause::Transfer, retired, watched: true, novel });
        let outcome = queue.deliver(&mut turn);
        turn.unsent = None;
        outcome.map_err(|error| self.explain(state, error))?;
        state.memory.counters.copies += 1;
        Ok(ticket)
    }

    /// The state must not be locked.
    pub(super) fn finish_detour(&self, ticket: Ticket) -> Result<()> {
        let outcome =
            self.transfer_queue.get().map_or(Ok(()), |queue| queue.wait(ticket, Duration::MAX));
        self.lock()?.waits += 1;
        outcome
    }

    /// Copies between a buffer and the caller's registered memory, and waits.
    pub(super) fn copy_registered(
        &self,
        used: Use,
        ends: [MemoryId; 2],
        region: &Region,
    ) -> Result<()> {
        let mut state = self.lock()?;
        let State { memory, schedule, .. } = &mut *state;
        memory.fill_zeros(schedule, used.allocation);
        let goal = memory.goal(schedule, used, ends[usize::from(used.writes)], region);
        (state, _) = self.send(state, goal, false, Cause::Transfer, None)?;
        let is_detour = loop {
            match self.takes_detour(&mut state, goal, region) {
                Ok(is_detour) => break is_detour,
                Err(_) => state = self.finish(state, goal, Cause::Transfer)?,
            }
        };
        if is_detour {
            let ticket = self.start_detour(&mut state, ends, region)?;
            drop(state);
            return self.finish_detour(ticket);
        }
        self.copy_alone(state, used, ends, region)
    }

    fn copy_alone(
        &self,
        mut state: Locked<B>,
        used: Use,
        [source, target]: [MemoryId; 2],
        region: &Region,
    ) -> Result<()> {
        let mut turn = self.queue.turn();
        self.queue.deliver(&mut turn).map_err(|error| self.explain(&mut state, error))?;
        let copy = Command::Copy { source, target, region: region.simplified() };
        let shared = state.memory.allocations[used.allocation].shared;
        let ticket =
            turn.unsent.insert(state.schedule.plan_alone(copy, shared, monotonic_ns())).ticket;
        if let Err(error) = self.queue.deliver(&mut turn) {
            turn.unsent.iter_mut().for_each(|planned| state.schedule.cancel_alone(planned));
            return Err(self.explain(&mut state, error));
        }
        drop(turn);
        state.memory.counters.copies += 1;
        self.wait_for(state, ticket, None).map(drop)
    }
}
