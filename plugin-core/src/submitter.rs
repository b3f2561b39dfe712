//! The one way to a queue of the driver, with the rules for failures and for waiting.

use crate::abi::MAAR_SPAN_SUBMIT;
use crate::backend::{Backend, Progress, Queue, QueueKind, Submission};
use crate::context::Context;
use crate::counters::Counters;
use crate::schedule::Planned;
use crate::sync::{Mutex, MutexGuard, lock_eagerly};
use crate::{Error, Result, Ticket, process};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

/// A wait that fails this often in a row can't tell what the device is doing, so it is lost.
const WAIT_ATTEMPTS: usize = 3;

pub(crate) struct Submitter<B: Backend> {
    turn: Mutex<Turn<B>>,
    progress: Arc<B::Progress>,
    kind: QueueKind,
    /// The last ticket that the driver has.
    delivered: AtomicU64,
    /// The last ticket that a wait has seen complete.
    seen_complete: AtomicU64,
    /// Whether the last batch needed no recording.
    last_was_reused: AtomicBool,
    /// How long a wait polls before it blocks.
    spin: Duration,
    context: Arc<Context<B>>,
}

/// The right to submit. It is taken before the state's lock is released, so batches keep their order.
pub(crate) struct Turn<B: Backend> {
    pub(crate) queue: B::Queue,
    /// The batch to go next. After a failure it stays, and no other is planned.
    pub(crate) unsent: Option<Planned>,
    pub(crate) counters: Counters,
}

impl<B: Backend> Submitter<B> {
    pub(crate) fn open(context: &Arc<Context<B>>, kind: QueueKind, spin: Duration) -> Result<Self> {
        let (queue, progress) = context.backend.open_queue(kind)?;
        Ok(Self {
            turn: Mutex::new(Turn { queue, unsent: None, counters: Counters::default() }),
            progress,
            kind,
            delivered: AtomicU64::new(0),
            seen_complete: AtomicU64::new(0),
            last_was_reused: AtomicBool::new(false),
            spin,
            context: Arc::clone(context),
        })
    }

    #[inline]
    pub(crate) fn turn(&self) -> MutexGuard<'_, Turn<B>> {
        lock_eagerly(&self.turn)
    }

    #[inline]
    pub(crate) fn delivered(&self) -> Ticket {
        self.delivered.load(Acquire)
    }

    pub(crate) fn seen_complete(&self) -> Ticket {
        self.seen_complete.load(Acquire)
    }

    pub(crate) fn spin(&self) -> Duration {
        self.spin
    }

    pub(crate) fn trim(&self, retired: Ticket) {
        self.turn().queue.trim(retired);
    }

    pub(crate) fn last_was_reused(&self) -> bool {
        self.last_was_reused.load(Relaxed)
    }

    /// Hands the driver the unsent batch, if there is one. A failure that may pass leaves it for the
    /// next try. Any other would come again for ever, and so loses the device.
    #[inline]
    pub(crate) fn deliver(&self, turn: &mut Turn<B>) -> Result<()> {
        let Some(planned) = &turn.unsent else { return Ok(()) };
        let Context { resources, observers, faults, loss, .. } = &*self.context;
        if let Some(cause) = loss.get() {
            return Err(Error::DeviceLost(cause.clone()));
        }
        let &Planned { ticket, ref batch, retired, watched, novel, .. } = planned;
        let (resources, begin, mut calls) = (resources.read(), observers.now(), Vec::new());
        let log = observers.wants_driver_calls().then_some(&mut calls);
        let submission = Submission { ticket, batch, resources: &resources, retired, watched, log };
        let submitted = turn.queue.submit(submission).map_err(|error| match error {
            Error::OutOfMemory(_) | Error::Unsupported(_) | Error::Busy(_) => error,
            error => self.context.lose(&error.to_string()),
        })?;
        self.delivered.store(ticket, Release);
        self.last_was_reused.store(submitted.reused, Relaxed);
        turn.counters.count_batch(batch, &submitted);
        observers.log_batch(planned, self.kind, &resources, calls);
        drop(resources);
        observers.host_span(MAAR_SPAN_SUBMIT, "submit", begin, 0, ticket);
        turn.unsent = None;
        if novel {
            process::stop_first_at_exit();
        }
        if faults.lose_at == Some(turn.counters.submits) {
            // The real device works on, and must not reach memory that callers now reclaim.
            _ = self.wait(ticket, Duration::MAX);
            return Err(self.context.lose("an injected fault"));
        }
        Ok(())
    }

    /// The last ticket that is complete, if the driver tells.
    #[inline]
    pub(crate) fn poll(&self) -> Option<Ticket> {
        let note = |error: &Error| match error {
            Error::DeviceLost(cause) => _ = self.context.lose(cause),
            error => tracing::warn!("polling failed: {error}"),
        };
        self.progress.poll().inspect_err(note).ok()
    }

    /// Waits for a ticket that the driver has.
    pub(crate) fn wait(&self, ticket: Ticket, timeout: Duration) -> Result<()> {
        self.block(ticket, timeout).inspect(|()| _ = self.seen_complete.fetch_max(ticket, Release))
    }

    /// Spins briefly, since waking from a blocking wait takes longer than most short work does.
    fn block(&self, ticket: Ticket, timeout: Duration) -> Result<()> {
        let (start, spin) = (Instant::now(), self.spin.min(timeout));
        while start.elapsed() < spin {
            match self.progress.poll() {
                Ok(completed) if completed >= ticket => return Ok(()),
                Ok(_) => std::hint::spin_loop(),
                Err(_) => break,
            }
        }
        let mut attempt = 1;
        loop {
            match self.progress.wait(ticket, timeout.saturating_sub(start.elapsed())) {
                Ok(true) => return Ok(()),
                Ok(false) => return Err(Error::Timeout),
                Err(error @ Error::Busy(_)) => return Err(error),
                Err(Error::DeviceLost(cause)) => return Err(self.context.lose(&cause)),
                Err(error) if attempt == WAIT_ATTEMPTS => {
                    return Err(self.context.lose(&error.to_string()));
                }
                Err(_) => attempt += 1,
            }
        }
    }
}
