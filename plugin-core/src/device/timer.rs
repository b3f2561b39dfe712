//! The thread that submits while the host isn't calling, or is busy recording, and that gives
//! memory back when the device is idle.

use super::{Device, Locked};
use crate::command::Cause;
use crate::schedule::Goal;
use crate::sync::thread::{self, JoinHandle, Thread};
use crate::{Backend, Error, Result, rlimit};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_micros(100);
/// While long kernels run it looks less often, but at least this often.
const LONGEST_TICK: Duration = Duration::from_millis(2);
/// Waking the thread costs a launch several microseconds, so it stays up between busy spells.
/// After this many quiet ticks it sleeps, and an idle process uses no CPU.
const QUIET_TICKS: u32 = 64;
/// How long it looks out for the next request, which a busy host makes sooner.
const LOOKOUT: Duration = Duration::from_micros(250);

/// Stops and joins the thread when dropped.
pub(crate) struct Timer {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

/// How callers reach the thread.
#[derive(Default)]
pub(super) struct Handle {
    thread: Option<Thread>,
    /// It sleeps until there is work.
    asleep: bool,
    /// There is a core to spare for it.
    helps: bool,
}

impl Handle {
    #[cfg(test)]
    pub(super) fn is_asleep(&self) -> bool {
        self.asleep
    }

    #[inline]
    pub(super) fn wake(&mut self) {
        if std::mem::take(&mut self.asleep) {
            self.thread.iter().for_each(Thread::unpark);
        }
    }
}

/// Whether the thread is asked to submit the full batches.
#[derive(Default)]
pub(super) struct Request(AtomicBool);

impl Request {
    /// Says whether the thread will.
    #[inline]
    pub(super) fn make(&self, timer: &Handle) -> bool {
        if timer.helps && !self.0.load(Relaxed) {
            self.0.store(true, Release);
            timer.thread.iter().for_each(Thread::unpark);
        }
        timer.helps
    }
}

impl Timer {
    /// Starts a device's timer, unless only calls may touch its queue.
    pub(crate) fn start<B: Backend>(device: &Arc<Device<B>>) -> Result<Option<Self>> {
        if device.deterministic || device.adopted {
            return Ok(None);
        }
        let stop = Arc::new(AtomicBool::new(false));
        let (shared, stopped) = (Arc::clone(device), Arc::clone(&stop));
        let thread = thread::Builder::new().name("maar-timer".into()).spawn(move || {
            if catch_unwind(AssertUnwindSafe(|| shared.keep_time(&stopped))).is_err() {
                shared.note_panic();
            }
        });
        let thread = thread.map_err(|e| {
            Error::OutOfMemory(format!("can't start a thread: {e}{}", rlimit::remark()))
        })?;
        // A device on which waits don't spin runs on the CPU, and needs the cores itself. Callers
        // of an ordered one flush after most calls, and would only wait for the thread.
        let (cores, description) = (std::thread::available_parallelism(), device.description());
        let helps = cores.is_ok_and(|cores| cores.get() > 1)
            && !description.spin.is_zero()
            && !description.ordered;
        let timer = &mut device.state.lock().timer;
        (timer.thread, timer.helps) = (Some(thread.thread().clone()), helps);
        Ok(Some(Self { stop, thread: Some(thread) }))
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.stop.store(true, Release);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}

/// What the thread saw at its last look.
#[derive(Default)]
struct Seen {
    recorded: u64,
    /// The last ticket, if commands were waiting.
    waiting_after: Option<u64>,
    busy_ticks_left: u32,
    /// A sum of counters that any use of memory changes, and since when it has stood.
    activity: Option<(u64, Instant)>,
}

impl<B: Backend> Device<B> {
    fn keep_time(&self, stop: &AtomicBool) {
        let mut seen = Seen::default();
        while !stop.load(Acquire) {
            // A held lock means that the host is calling, and queueing for it would slow the host.
            let tick =
                |()| self.state.try_lock().map_or(Ok(TICK), |state| self.tick(state, &mut seen));
            let pause = self.serve_requests().and_then(tick).unwrap_or_else(|error| {
                tracing::warn!("a batch is waiting for the next call: {error}");
                self.state.lock().timer.asleep = true;
                Duration::MAX
            });
            // A lock may have used up the wake-up that came with `stop` or a request.
            if !stop.load(Acquire) && !self.help.0.load(Acquire) {
                if pause == Duration::MAX { thread::park() } else { thread::park_timeout(pause) }
            }
        }
    }

    /// Submits full batches while they keep coming.
    fn serve_requests(&self) -> Result<()> {
        while self.help.0.swap(false, AcqRel) {
            drop(self.feed_aside(self.lock()?, Goal::Full, Cause::Full)?);
            let start = Instant::now();
            while !self.help.0.load(Acquire) && start.elapsed() < LOOKOUT {
                thread::yield_now();
            }
        }
        Ok(())
    }

    /// Gives the time until the next look.
    fn tick<'a>(&'a self, mut state: Locked<'a, B>, seen: &mut Seen) -> Result<Duration> {
        self.check_not_lost(&mut state)?;
        let stopped = std::mem::replace(&mut seen.recorded, state.schedule.recorded())
            == state.schedule.recorded();
        if stopped || state.schedule.has_work() {
            self.poll(&mut state);
        }
        let schedule = &state.schedule;
        if schedule.has_work() {
            // A part of a batch goes only if waiting for the rest would leave the device idle.
            let is_old = seen.waiting_after == Some(schedule.last_ticket());
            let is_due = stopped || is_old && schedule.in_flight().is_empty();
            let level = Goal::Level(if is_due { schedule.top() } else { schedule.promised() });
            state = self.feed_aside(state, Goal::Full, Cause::Full)?;
            state = self.feed_aside(state, level, Cause::Timer)?;
        }
        let has_work = state.schedule.has_work();
        seen.waiting_after = has_work.then(|| state.schedule.last_ticket());
        seen.busy_ticks_left =
            if has_work || !stopped { QUIET_TICKS } else { seen.busy_ticks_left.saturating_sub(1) };
        if seen.busy_ticks_left > 0 {
            let quarter = Duration::from_nanos(state.schedule.time_ahead() as u64 / 4);
            return Ok(quarter.clamp(TICK, LONGEST_TICK));
        }
        self.release_if_idle(&mut state, seen);
        state.timer.asleep = true;
        Ok(self.idle_time)
    }

    fn release_if_idle(&self, state: &mut super::State<B>, seen: &mut Seen) {
        let counters = &state.memory.counters;
        let activity = seen.recorded
            + counters.allocations
            + counters.uploaded_bytes
            + counters.downloaded_bytes;
        match seen.activity {
            Some((before, since)) if before == activity => {
                if since.elapsed() >= self.idle_time && state.schedule.in_flight().is_empty() {
                    state.memory.release_unused(&state.schedule);
                }
            }
            _ => seen.activity = Some((activity, Instant::now())),
        }
    }
}
