//! The calls that wait. Each takes the state's guard and gives a new one, since it releases the lock.

use super::{Device, Locked};
use crate::abi::MAAR_SPAN_WAIT;
use crate::command::Cause;
use crate::schedule::{Goal, Pause};
use crate::{Backend, Error, Result, Ticket, monotonic_ns};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// `None` is never.
type Deadline = Option<Instant>;

fn deadline(timeout: Duration) -> Deadline {
    (timeout != Duration::MAX).then(|| Instant::now().checked_add(timeout))?
}

impl<B: Backend> Device<B> {
    /// Unless the application could tell, what the device has no room for stays in the window, and
    /// follows by itself. Short requests of other threads can then overtake it.
    pub(crate) fn flush(&self) -> Result<Ticket> {
        let mut state = self.lock()?;
        if state.kernels.builds().len() > 0 {
            drop(state);
            self.await_builds(0)?;
            state = self.lock()?;
        }
        let all = Goal::Level(state.schedule.top());
        if !self.deterministic && !state.exported_queue && state.schedule.may_promise() {
            if !state.schedule.has_room() {
                self.poll(&mut state);
            }
            self.feed(&mut state, all, false, Cause::Flush)?;
            if state.schedule.has_work() {
                state.timer.wake();
            }
            return Ok(state.schedule.promise());
        }
        Ok(self.send(state, all, true, Cause::Flush, None)?.0.schedule.last_ticket())
    }

    pub(crate) fn wait(&self, ticket: Ticket, timeout: Duration) -> Result<()> {
        let (mut state, deadline) = (self.lock()?, deadline(timeout));
        let last = state.schedule.last_ticket();
        if ticket > last {
            return Err(Error::InvalidArgument(format!(
                "there is no ticket {ticket}; the last is {last}"
            )));
        }
        let (level, mut batch) = state.schedule.redeem(ticket);
        if level > 0 {
            let holder;
            (state, holder) =
                self.send(state, Goal::Level(level), false, Cause::Flush, deadline)?;
            batch = batch.max(holder);
        }
        let state = self.wait_for(state, batch, deadline)?;
        self.tell_faults(state)
    }

    /// Ends a wait or a read.
    #[inline]
    pub(super) fn tell_faults(&self, mut state: Locked<B>) -> Result<()> {
        state.kernels.in_burst = false;
        if state.reports.is_empty() {
            return Ok(());
        }
        drop(state);
        self.attempt(|state| state.reports.tell(&self.context, &state.schedule))
    }

    /// Completes a goal's commands.
    #[inline]
    pub(super) fn finish<'a>(
        &'a self,
        state: Locked<'a, B>,
        goal: Goal,
        cause: Cause,
    ) -> Result<Locked<'a, B>> {
        let (state, ticket) = self.send(state, goal, false, cause, None)?;
        self.wait_for(state, ticket, None)
    }

    /// Gets a goal's commands to the driver, and gives the batch that ends them, or 0.
    pub(super) fn send<'a>(
        &'a self,
        mut state: Locked<'a, B>,
        goal: Goal,
        urgent: bool,
        cause: Cause,
        deadline: Deadline,
    ) -> Result<(Locked<'a, B>, Ticket)> {
        loop {
            match self.feed(&mut state, goal, urgent, cause)? {
                Pause::Sent(ticket) => return Ok((state, ticket)),
                pause => state = self.sit_out(state, pause, deadline)?,
            }
        }
    }

    /// Lets one batch end.
    pub(super) fn shorten_backlog(&self, mut state: Locked<B>) -> Result<()> {
        if state.restraint_end.take_if(|end| *end <= Instant::now()).is_some() {
            state.schedule.restrain(false);
        }
        let before = state.schedule.retired();
        self.poll(&mut state);
        if state.schedule.retired() != before {
            return self.feed(&mut state, Goal::Full, false, Cause::Full).map(drop);
        }
        let all = Goal::Level(state.schedule.top());
        let pause = self.feed(&mut state, all, false, Cause::Full)?;
        match state.schedule.in_flight().front().map(|oldest| oldest.ticket) {
            Some(oldest) => self.wait_for(state, oldest, None).map(drop),
            None => self.sit_out(state, pause, None).map(drop),
        }
    }

    fn sit_out<'a>(
        &'a self,
        state: Locked<'a, B>,
        pause: Pause,
        deadline: Deadline,
    ) -> Result<Locked<'a, B>> {
        match pause {
            Pause::Room(ticket) | Pause::Sent(ticket) => self.wait_for(state, ticket, deadline),
            Pause::Build(id) => {
                let built =
                    state.kernels.builds().find(|each| each.0 == id).map(|each| Arc::clone(each.1));
                drop(state);
                built.inspect(|built| _ = built.wait());
                self.lock()
            }
        }
    }

    /// Waits until at most `left` of the builds that are running now are unfinished.
    #[cold]
    pub(super) fn await_builds(&self, left: usize) -> Result<()> {
        let mut state = self.lock()?;
        let state_ref = &mut *state;
        state_ref.kernels.collect_builds(&mut state_ref.schedule, &mut state_ref.reports);
        let count = state.kernels.builds().len().saturating_sub(left);
        let oldest =
            Vec::from_iter(state.kernels.builds().take(count).map(|each| Arc::clone(each.1)));
        drop(state);
        oldest.iter().for_each(|built| _ = built.wait());
        Ok(())
    }

    /// Waits for a batch of the main queue, or for nothing if the ticket is 0.
    pub(super) fn wait_for<'a>(
        &'a self,
        mut state: Locked<'a, B>,
        ticket: Ticket,
        deadline: Deadline,
    ) -> Result<Locked<'a, B>> {
        if ticket > state.schedule.retired() {
            if ticket > self.queue.delivered() {
                self.queue
                    .deliver(&mut self.queue.turn())
                    .map_err(|error| self.explain(&mut state, error))?;
            }
            state.waits += 1;
            drop(state);
            let timeout =
                deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
            let (begin, observers) = (monotonic_ns(), &self.context.observers);
            let outcome = self.queue.wait(ticket, timeout);
            observers.host_span(
                MAAR_SPAN_WAIT,
                "wait",
                observers.wants_spans().then_some(begin),
                0,
                ticket,
            );
            state = self.lock()?;
            outcome?;
            self.retire(&mut state, ticket, Some(begin));
        }
        state.schedule.waited();
        Ok(state)
    }

    /// Finishes all work before a close or the exit, where no caller could hear of a failure.
    pub(super) fn drain(&self, timeout: Duration) {
        let Some(mut state) = self.state.try_lock_for(timeout) else { return };
        state.kernels.join_builds();
        let (all, deadline) = (Goal::Level(state.schedule.top()), deadline(timeout));
        let finished = (self.check_not_lost(&mut state))
            .and_then(|()| self.send(state, all, true, Cause::Flush, deadline))
            .and_then(|(state, _)| self.wait_for_all(state, deadline));
        if let Err(error) = finished {
            tracing::warn!("work was left unfinished: {error}");
            // What did reach the driver may still be running.
            _ = self.queue.wait(self.queue.delivered(), timeout);
            // A profile still gets the times of what has ended.
            self.state.try_lock().iter_mut().for_each(|state| self.poll(state));
        }
    }

    fn wait_for_all(&self, state: Locked<B>, deadline: Deadline) -> Result<()> {
        let last = state.schedule.in_flight().back().map_or(0, |flight| flight.ticket);
        self.wait_for(state, last, deadline).map(drop)
    }

    /// Lets work finish before the exit. With `submit` false, it starts none.
    pub(crate) fn before_exit(&self, submit: bool, timeout: Duration) {
        // The application may have destroyed its own device by now.
        if self.adopted {
            return;
        }
        if submit {
            self.drain(timeout);
        } else if let Some(mut state) = self.state.try_lock_for(timeout) {
            state.kernels.join_builds();
            _ = self.wait_for_all(state, deadline(timeout));
        }
    }
}
