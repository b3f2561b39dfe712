//! Handing batches to the back end, and waiting for them.

use super::courier::Parcel;
use super::{Device, Locked, State};
use crate::abi::{MAAR_SPAN_SUBMIT, MAAR_SPAN_WAIT};
use crate::process;
use crate::scheduler::Cause;
use crate::{
    Backend, Command, Error, MemoryId, MemoryKind, PipelineId, Result, Submission, Ticket,
};
use parking_lot::MutexGuard;
use std::time::{Duration, Instant};

/// A wait that fails this often in a row can't tell what the device is doing, so it is lost.
const WAIT_ATTEMPTS: usize = 3;

pub(super) enum Garbage<B: Backend> {
    Memory(MemoryId),
    Pipeline(PipelineId),
    Export(B::Export),
}

impl<B: Backend> Device<B> {
    pub(crate) fn flush(&self) -> Result<Ticket> {
        let mut state = self.lock()?;
        self.submit(&mut state, Cause::Flush)?;
        Ok(state.scheduler.submitted())
    }

    pub(crate) fn wait(&self, ticket: Ticket, timeout: Duration) -> Result<()> {
        let mut state = self.lock()?;
        let last = state.scheduler.submitted();
        if ticket > last {
            return Err(Error::InvalidArgument(format!(
                "there is no ticket {ticket}; the last is {last}"
            )));
        }
        self.wait_submitted(&mut state, ticket, timeout)?;
        self.tell_faults(&mut state)
    }

    /// Finishes all work before a close or the exit, where no caller could hear of a failure.
    pub(crate) fn drain(&self, timeout: Duration) {
        let Some(mut state) = self.state.try_lock_for(timeout) else { return };
        let last = state.scheduler.last_ticket();
        let finished = (state.check_not_lost())
            .and_then(|()| self.submit(&mut state, Cause::Flush))
            .and_then(|()| self.wait_submitted(&mut state, last, timeout));
        if let Err(error) = finished {
            tracing::warn!("work was left unfinished: {error}");
            // What did reach the driver may still be running.
            _ = self.block(self.courier.delivered(), timeout);
        }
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
            let last = state.scheduler.submitted();
            _ = self.wait_submitted(&mut state, last, timeout);
        }
    }

    /// Locks the state for a call that records commands, holding back a caller far ahead.
    #[inline]
    pub(super) fn lock_to_record(&self) -> Result<Locked<'_, B>> {
        let mut state = self.lock()?;
        if state.scheduler.is_far_ahead() {
            self.poll(&mut state);
            state.check_not_lost()?;
        }
        while state.scheduler.is_far_ahead() {
            let oldest = state.scheduler.completed() + 1;
            self.wait_submitted(&mut state, oldest, Duration::MAX)?;
        }
        // Only after a failed submit is a batch full already.
        if state.scheduler.is_full() {
            self.submit(&mut state, Cause::Full)?;
        }
        Ok(state)
    }

    /// Ends a call that recorded commands. They are safe in the open batch, so the call succeeded
    /// even if the submit fails: the next one tries again, and reports that.
    #[inline]
    pub(super) fn recorded(&self, state: &mut State<B>) {
        if state.scheduler.is_full()
            && (self.post(state) || self.submit(state, Cause::Full).is_ok())
        {
            self.poll(state);
        }
        if state.scheduler.has_work()
            && let Some(timer) = state.idle_timer.take()
        {
            timer.unpark();
        }
    }

    /// Leaves a full batch to the courier if the CPU is what holds the device back, and says so.
    fn post(&self, state: &mut State<B>) -> bool {
        let State { scheduler, courier_thread, counters, .. } = state;
        let plain = state.observers.are_absent()
            && self.faults.lose_at.is_none()
            && scheduler.submitted() >= state.novel_until;
        // Callers of an ordered device flush after most calls, and would only wait for the courier.
        let helps = !self.backend.description().ordered
            && scheduler.is_streaming()
            && self.courier.would_help();
        let Some(thread) = courier_thread.as_ref().filter(|_| plain && helps) else { return false };
        let retired = scheduler.completed();
        let (ticket, batch) = scheduler.seal();
        counters.count_batch(&batch);
        self.courier.post(Parcel { ticket, batch, retired });
        thread.unpark();
        true
    }

    /// Makes sure that the driver has the courier's batches up to `ticket`.
    #[inline]
    fn catch_up(&self, state: &mut State<B>, ticket: Ticket) -> Result<()> {
        if !self.courier.holds(ticket) {
            return Ok(());
        }
        state.check_not_lost()?;
        match self.courier.deliver(&self.backend, &self.resources, ticket) {
            Err(Error::DeviceLost(cause)) => Err(self.lose(state, &cause)),
            outcome => outcome,
        }
    }

    /// Hands the driver all that was recorded.
    pub(super) fn submit(&self, state: &mut State<B>, cause: Cause) -> Result<()> {
        self.catch_up(state, Ticket::MAX)?;
        if !state.scheduler.has_work() {
            return Ok(());
        }
        state.check_not_lost()?;
        let State { scheduler, observers, counters, .. } = state;
        let (retired, begin) = (scheduler.completed(), observers.now());
        let outcome = scheduler.submit(cause, |ticket, batch| {
            let (resources, mut calls) = (&*self.resources.read(), Vec::new());
            let log = observers.wants_driver_calls().then_some(&mut calls);
            let submitted =
                self.backend.submit(Submission { ticket, batch, resources, retired, log })?;
            self.courier.note(ticket, &submitted);
            counters.count_batch(batch);
            observers.log_batch(ticket, cause, batch, resources, calls);
            observers.host_span(MAAR_SPAN_SUBMIT, "submit", begin, 0, ticket);
            Ok(ticket)
        });
        match outcome {
            Ok(ticket) if self.faults.lose_at == Some(ticket) => {
                // The real device works on, and must not reach memory that callers now reclaim.
                _ = self.block(ticket, Duration::MAX);
                Err(self.lose(state, "an injected fault"))
            }
            Ok(ticket) => {
                if ticket <= state.novel_until {
                    process::stop_first_at_exit();
                }
                Ok(())
            }
            Err(Error::DeviceLost(cause)) => Err(self.lose(state, &cause)),
            Err(error) => Err(error),
        }
    }

    /// Learns what is complete, without waiting.
    pub(super) fn poll(&self, state: &mut State<B>) {
        if self.deterministic
            || state.lost.is_some()
            || state.scheduler.completed() == state.scheduler.submitted()
        {
            return;
        }
        match self.backend.poll() {
            Ok(ticket) => self.retire(state, ticket),
            Err(Error::DeviceLost(cause)) => _ = self.lose(state, &cause),
            Err(error) => tracing::warn!("polling failed: {error}"),
        }
    }

    pub(super) fn is_complete(&self, state: &mut State<B>, ticket: Ticket) -> bool {
        if (state.scheduler.completed() + 1..=state.scheduler.submitted()).contains(&ticket) {
            self.poll(state);
        }
        ticket <= state.scheduler.completed()
    }

    /// Waits for a ticket, submitting it first if it is the open one. The lock is released
    /// meanwhile.
    pub(super) fn finish(&self, state: &mut Locked<B>, ticket: Ticket, cause: Cause) -> Result<()> {
        if ticket > state.scheduler.submitted() {
            self.submit(state, cause)?;
        }
        let ticket = ticket.min(state.scheduler.submitted());
        self.wait_submitted(state, ticket, Duration::MAX)
    }

    fn wait_submitted(
        &self,
        state: &mut Locked<B>,
        ticket: Ticket,
        timeout: Duration,
    ) -> Result<()> {
        if ticket > state.scheduler.completed() {
            self.catch_up(state, ticket)?;
            state.counters.waits += 1;
            let begin = state.observers.now();
            let outcome = MutexGuard::unlocked(state, || self.block(ticket, timeout));
            state.observers.host_span(MAAR_SPAN_WAIT, "wait", begin, 0, ticket);
            match outcome {
                Ok(true) => self.retire(state, ticket),
                Ok(false) => return Err(Error::Timeout),
                Err(error) => return Err(self.lose(state, &error.to_string())),
            }
        }
        state.scheduler.waited();
        state.check_not_lost()
    }

    /// Spins briefly, since waking from a blocking wait takes longer than most short work does.
    fn block(&self, ticket: Ticket, timeout: Duration) -> Result<bool> {
        let (start, spin) = (Instant::now(), self.backend.description().spin.min(timeout));
        while !self.deterministic && start.elapsed() < spin {
            match self.backend.poll() {
                Ok(completed) if completed >= ticket => return Ok(true),
                Ok(_) => std::hint::spin_loop(),
                Err(_) => break,
            }
        }
        let mut attempt = 1;
        loop {
            match self.backend.wait(ticket, timeout.saturating_sub(start.elapsed())) {
                Err(error) if !matches!(error, Error::DeviceLost(_)) && attempt < WAIT_ATTEMPTS => {
                    attempt += 1
                }
                outcome => return outcome,
            }
        }
    }

    fn retire(&self, state: &mut State<B>, ticket: Ticket) {
        if state.scheduler.completed() < ticket.min(state.novel_until) {
            process::stop_first_at_exit();
        }
        let State { scheduler, observers, .. } = state;
        scheduler.retire(ticket, |ticket, batch| {
            if batch.timed {
                let resources = &*self.resources.read();
                observers.report_timings(
                    ticket,
                    batch,
                    resources,
                    self.backend.timings(ticket, batch),
                );
            }
        });
        state.collect_garbage();
    }

    /// Marks the device lost, and gives the error that every later call will give.
    #[cold]
    fn lose(&self, state: &mut State<B>, cause: &str) -> Error {
        let mut names = Vec::new();
        for command in state.scheduler.in_flight().flat_map(|batch| &batch.commands) {
            if let Command::Dispatch(dispatch) = command {
                let name = format!("{:?}", self.resources.read().signature(dispatch.pipeline).name);
                if names.len() < 16 && !names.contains(&name) {
                    names.push(name);
                }
            }
        }
        let in_flight = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        let error = Error::DeviceLost(format!(
            "the device {:?} is lost ({cause}). Kernels in flight: {in_flight}. Its buffers' \
             contents are gone; release the device to start afresh.",
            self.backend.description().name
        ));
        state.lost.get_or_insert(error).clone()
    }
}

impl<B: Backend> State<B> {
    /// Destroys `garbage` once `ticket` is complete.
    pub(super) fn discard(&mut self, ticket: Ticket, garbage: Garbage<B>) {
        if ticket <= self.scheduler.completed() {
            self.destroy(garbage);
        } else {
            self.garbage.push((ticket, garbage));
        }
    }

    fn collect_garbage(&mut self) {
        if !self.garbage.is_empty() {
            for (ticket, garbage) in std::mem::take(&mut self.garbage) {
                self.discard(ticket, garbage);
            }
        }
    }

    fn destroy(&mut self, garbage: Garbage<B>) {
        let mut resources = self.resources.write();
        resources.epoch += 1;
        match garbage {
            Garbage::Memory(id) => {
                let (_, bytes) = resources.memories.remove(id.index as usize);
                self.handover.forget(id);
                match id.kind {
                    MemoryKind::Device => self.counters.pooled_bytes -= bytes,
                    MemoryKind::Upload | MemoryKind::Readback => {
                        self.counters.staging_bytes -= bytes
                    }
                    MemoryKind::Host | MemoryKind::Wrapped => {}
                }
            }
            Garbage::Pipeline(id) => drop(resources.pipelines.remove(id.0 as usize)),
            Garbage::Export(export) => drop(export),
        }
    }
}
