//! The thread that submits work when the host has stopped calling, and runs the courier.

use super::Device;
use crate::scheduler::Cause;
use crate::{Backend, Error, Result, Ticket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_micros(100);
/// Waking the thread costs a launch several microseconds, so it stays up between busy spells.
/// After this many quiet ticks it sleeps, and an idle process uses no CPU.
const QUIET_TICKS: u32 = 64;

/// How long the courier looks out for the next batch, which a busy host fills sooner.
const LOOKOUT: Duration = Duration::from_micros(250);

/// Stops and joins the thread when dropped.
pub(crate) struct Timer {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Timer {
    /// Starts a device's timer, unless only calls may touch its queue.
    pub(crate) fn start<B: Backend>(device: &Arc<Device<B>>) -> Result<Option<Self>> {
        if device.deterministic || device.adopted {
            return Ok(None);
        }
        let stop = Arc::new(AtomicBool::new(false));
        let (shared, stopped) = (Arc::clone(device), Arc::clone(&stop));
        let thread = thread::Builder::new().name("maar-timer".into());
        let thread = thread.spawn(move || shared.keep_time(&stopped));
        let thread =
            thread.map_err(|e| Error::OutOfMemory(format!("can't start a thread: {e}")))?;
        // A device on which waits don't spin runs on the CPU, and needs the cores itself.
        let cores = thread::available_parallelism().map_or(1, usize::from);
        if cores > 1 && !device.backend.description().spin.is_zero() {
            device.state.lock().courier_thread = Some(thread.thread().clone());
        }
        Ok(Some(Self { stop, thread: Some(thread) }))
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Release);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}

impl<B: Backend> Device<B> {
    fn keep_time(&self, stop: &AtomicBool) {
        let (mut quiet, mut seen) = (QUIET_TICKS, 0);
        while !stop.load(Ordering::Acquire) {
            let mut failed = !self.run_courier();
            // A held lock means that the host is calling, and queueing for it would slow the host.
            if let Some(mut state) = self.state.try_lock() {
                if state.scheduler.has_work() {
                    self.poll(&mut state);
                }
                if state.scheduler.tick()
                    && let Err(error) = self.submit(&mut state, Cause::Timer)
                {
                    tracing::warn!("a batch is waiting for the next call: {error}");
                    failed = true;
                }
                let last = state.scheduler.last_ticket();
                let busy = std::mem::replace(&mut seen, last) != last || state.scheduler.has_work();
                quiet = if busy { 0 } else { quiet + 1 };
                if failed || quiet >= QUIET_TICKS {
                    state.idle_timer = Some(thread::current());
                    drop(state);
                    // A lock may have used up the wake-up that came with `stop` or a batch.
                    if !stop.load(Ordering::Acquire) && (failed || !self.courier.holds(Ticket::MAX))
                    {
                        thread::park();
                    }
                    quiet = 0;
                    continue;
                }
            }
            thread::park_timeout(TICK);
        }
    }

    /// Delivers batches while they keep coming. A failure is left for the next call to meet.
    fn run_courier(&self) -> bool {
        while self.courier.holds(Ticket::MAX) {
            if let Err(error) = self.courier.deliver(&self.backend, &self.resources, Ticket::MAX) {
                tracing::warn!("a batch is waiting for the next call: {error}");
                return false;
            }
            let start = Instant::now();
            while !self.courier.holds(Ticket::MAX) && start.elapsed() < LOOKOUT {
                thread::yield_now();
            }
        }
        true
    }
}
