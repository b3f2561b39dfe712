//! Takes batches to the back end on the timer's thread, while callers go on filling the next.
//!
//! Recording costs the driver as much as all the rest of a launch, so a stream of new launches
//! runs nearly twice as fast when the two overlap.

use super::lock_eagerly;
use crate::{Backend, Batch, Resources, Result, Submission, Submitted, Ticket};
use parking_lot::{Mutex, RwLock};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

#[derive(Clone)]
pub(super) struct Parcel {
    pub(super) ticket: Ticket,
    pub(super) batch: Arc<Batch>,
    pub(super) retired: Ticket,
}

#[derive(Default)]
pub(super) struct Courier {
    waiting: Mutex<VecDeque<Parcel>>,
    /// Held while a parcel is with the back end, which takes one batch at a time.
    turn: Mutex<()>,
    /// The last ticket that was posted, and the last that the driver has, posted or not.
    posted: AtomicU64,
    delivered: AtomicU64,
    /// Whether the last batch needed no recording, and so no help.
    last_was_reused: AtomicBool,
    pub(super) reused_submits: AtomicU64,
    pub(super) copy_regions: AtomicU64,
}

impl Courier {
    pub(super) fn post(&self, parcel: Parcel) {
        let ticket = parcel.ticket;
        self.waiting.lock().push_back(parcel);
        self.posted.store(ticket, Release);
    }

    pub(super) fn delivered(&self) -> Ticket {
        self.delivered.load(Acquire)
    }

    pub(super) fn would_help(&self) -> bool {
        !self.last_was_reused.load(Relaxed)
    }

    /// Whether a batch up to `ticket` has yet to reach the driver.
    #[inline]
    pub(super) fn holds(&self, ticket: Ticket) -> bool {
        self.delivered() < self.posted.load(Acquire).min(ticket)
    }

    /// Submits the waiting batches up to `ticket`. One that fails goes on waiting.
    pub(super) fn deliver<B: Backend>(
        &self,
        backend: &B,
        resources: &RwLock<Resources<B>>,
        ticket: Ticket,
    ) -> Result<()> {
        while self.holds(ticket) {
            let _turn = lock_eagerly(&self.turn);
            let next = self.waiting.lock().front().cloned();
            if let Some(Parcel { ticket, batch, retired }) = next {
                let resources = &*resources.read();
                let submitted = backend.submit(Submission {
                    ticket,
                    batch: &batch,
                    resources,
                    retired,
                    log: None,
                })?;
                self.waiting.lock().pop_front();
                self.note(ticket, &submitted);
            }
        }
        Ok(())
    }

    /// Notes that a batch has reached the driver, by any way.
    pub(super) fn note(&self, ticket: Ticket, submitted: &Submitted) {
        self.last_was_reused.store(submitted.reused, Relaxed);
        if submitted.reused {
            self.reused_submits.fetch_add(1, Relaxed);
        }
        if submitted.copy_regions > 0 {
            self.copy_regions.fetch_add(submitted.copy_regions, Relaxed);
        }
        self.delivered.store(ticket, Release);
    }
}
