//! Moves planned batches to the main queue, and learns of their ends.

use super::{Device, Locked, State};
use crate::command::Cause;
use crate::schedule::{Goal, Pause, Report, Step};
use crate::submitter::Turn;
use crate::{Backend, Queue, Result, Ticket, monotonic_ns, process};

/// While the device has no room, a caller looks again after this many commands.
const COMMANDS_PER_POLL: u64 = 32;

impl<B: Backend> Device<B> {
    /// Ends a call that recorded commands. They are safe in the schedule, so the call succeeded even
    /// if a submit fails: a later one tries again, and reports that.
    #[inline]
    pub(super) fn recorded(&self, state: &mut State<B>) {
        if state.schedule.is_full() {
            self.submit_full(state);
        }
        if state.schedule.has_work() {
            state.timer.wake();
        }
    }

    fn submit_full(&self, state: &mut State<B>) {
        if !state.schedule.has_room() {
            if state.schedule.recorded().is_multiple_of(COMMANDS_PER_POLL) {
                self.poll(state);
            }
            return;
        }
        // Recording costs the driver as much as all the rest of a launch, so a stream of new
        // launches runs nearly twice as fast when another thread does that.
        let needs_help = state.schedule.is_streaming() && !self.queue.last_was_reused();
        if !(needs_help && self.help.make(&state.timer))
            && self.feed(state, Goal::Full, false, Cause::Full).is_ok()
        {
            self.poll(state);
        }
    }

    /// Submits what a goal needs, as far as the device has room, and says what it needs then.
    #[inline]
    pub(super) fn feed(
        &self,
        state: &mut State<B>,
        goal: Goal,
        urgent: bool,
        cause: Cause,
    ) -> Result<Pause> {
        let mut turn = self.queue.turn();
        loop {
            self.queue.deliver(&mut turn).map_err(|error| self.explain(state, error))?;
            if let Some(pause) = self.plan(state, &mut turn, goal, urgent, cause) {
                return Ok(pause);
            }
        }
    }

    /// As `feed`, but the state is free while the driver works. It is for the timer's thread.
    pub(super) fn feed_aside<'a>(
        &'a self,
        mut state: Locked<'a, B>,
        goal: Goal,
        cause: Cause,
    ) -> Result<Locked<'a, B>> {
        loop {
            self.poll(&mut state);
            let mut turn = self.queue.turn();
            if turn.unsent.is_none()
                && self.plan(&mut state, &mut turn, goal, false, cause).is_some()
            {
                return Ok(state);
            }
            drop(state);
            self.queue.deliver(&mut turn)?;
            turn.counters.background_submits += 1;
            drop(turn);
            state = self.lock()?;
        }
    }

    /// Leaves the next batch in `turn`, which has none, or says why there is no batch.
    #[inline]
    fn plan(
        &self,
        state: &mut State<B>,
        turn: &mut Turn<B>,
        goal: Goal,
        urgent: bool,
        cause: Cause,
    ) -> Option<Pause> {
        state.kernels.collect_builds(&mut state.schedule, &mut state.reports);
        match state.schedule.next(goal, urgent, cause, monotonic_ns) {
            Step::Submit(planned) => turn.unsent = Some(planned),
            Step::Pause(pause) => return Some(pause),
        }
        None
    }

    /// Gives a loss its whole message.
    #[cold]
    pub(super) fn explain(&self, state: &mut State<B>, error: crate::Error) -> crate::Error {
        self.check_not_lost(state).err().unwrap_or(error)
    }

    /// Learns what is complete, without waiting.
    #[inline]
    pub(super) fn poll(&self, state: &mut State<B>) {
        if !self.deterministic
            && !state.schedule.in_flight().is_empty()
            && self.context.loss.get().is_none()
            && let Some(completed) = self.queue.poll()
        {
            self.retire(state, completed, None);
        }
    }

    pub(super) fn retire(
        &self,
        state: &mut State<B>,
        completed: Ticket,
        waited_since: Option<u64>,
    ) {
        let report = Report { completed, now: monotonic_ns(), waited_since };
        state.schedule.retire(report, |flight| {
            if flight.novel {
                process::stop_first_at_exit();
            }
            if flight.batch.timed {
                let timings = self.queue.turn().queue.timings(flight.ticket, &flight.batch);
                let resources = &*self.context.resources.read();
                self.context.observers.report_timings(
                    flight.ticket,
                    &flight.batch,
                    resources,
                    timings,
                );
            }
        });
        state.memory.collect_garbage(state.schedule.completed());
        state.kernels.collect_garbage(state.schedule.completed());
    }
}
