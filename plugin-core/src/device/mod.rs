//! An open device: its calls, over parts that know nothing of locks.
//!
//! One lock guards those parts. A part that can't go on says so with a [`Delay`], and
//! [`Device::attempt`] releases the lock, waits, and starts the call afresh.

mod checks;
mod detour;
mod download;
mod indirect;
mod launch;
#[cfg(test)]
mod model;
mod native;
mod submit;
mod takeover;
mod timer;
mod transfer;
mod upload;
mod wait;

pub(crate) use timer::Timer;

use crate::abi::{MAAR_BUFFER_ZEROED, MaarBuffer};
use crate::command::Cause;
use crate::context::Context;
use crate::counters::Counters;
use crate::host_copy::HostCopier;
use crate::kernels::Kernels;
use crate::memory::{Memory, Policy};
use crate::observers::{CommandSink, SpanSink};
use crate::reports::Reports;
use crate::schedule::{Attempt, Delay, Goal, Mode, Order, Schedule, Work};
use crate::submitter::Submitter;
use crate::sync::{Mutex, MutexGuard, RwLock, lock_eagerly};
use crate::{Backend, Command, Description, Error, Faults, QueueKind, Resources, Result, Settings};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

const IDLE_MS: u64 = 10_000;

pub(crate) struct Device<B: Backend> {
    state: Mutex<State<B>>,
    queue: Submitter<B>,
    /// Opened at its first use.
    transfer_queue: OnceLock<Submitter<B>>,
    copier: HostCopier,
    /// Asks the timer's thread to submit the full batches.
    help: timer::Request,
    /// How many pipelines the driver may compile at once.
    build_threads: usize,
    /// After this long without a call, unused memory goes back to the driver.
    idle_time: Duration,
    /// Whether only waits may tell the schedule of progress.
    deterministic: bool,
    /// Whether the queue is the application's.
    adopted: bool,
    /// Whether the application's commands keep off the buffers whose addresses it has.
    private_buffers: bool,
    context: Arc<Context<B>>,
}

type Locked<'a, B> = MutexGuard<'a, State<B>>;

struct State<B: Backend> {
    schedule: Schedule,
    memory: Memory<B>,
    kernels: Kernels<B>,
    reports: Reports,
    arguments: launch::Arguments,
    timer: timer::Handle,
    waits: u64,
    /// Registered memory must stay until this level is complete.
    last_started_read: crate::command::Level,
    /// The application may submit to the queue too, so a flush must leave nothing behind.
    exported_queue: bool,
    /// The application has chosen the queue.
    queue_was_set: bool,
    /// It has joined another build's device, and has yet to take that one's buffers.
    may_take: bool,
    /// When the schedule's restraint ends, in case the swap has failed.
    restraint_end: Option<Instant>,
    /// What calls give once the device is lost.
    loss: Option<Error>,
}

impl<B: Backend> Device<B> {
    /// `open` makes the back end, once the settings are known to be sound.
    pub(crate) fn new(
        settings: &Settings,
        adopted: bool,
        open: impl FnOnce(Arc<Faults>) -> Result<B>,
    ) -> Result<Self> {
        let policy = Policy::new(settings)?;
        let deterministic =
            settings.given("deterministic").is_some() && settings.flag("deterministic")?;
        let copier = HostCopier::new(settings.number("copy_threads")?);
        let idle_time = Duration::from_millis(settings.number("pool_idle_ms")?.unwrap_or(IDLE_MS));
        let private_buffers = settings.flag("cuda_private_buffers")?;
        let faults = Arc::new(Faults::new(settings)?);
        let parallel =
            settings.allows("parallel_compile")? && !deterministic && !faults.fail_calls();
        let backend = open(Arc::clone(&faults))?;
        let &Description { ordered, unified, spin, ref name, checks, .. } = backend.description();
        if settings.checks()?.is_some() && checks.is_none() {
            return Err(Error::Unsupported(format!(
                "this plugin can't check kernels on {name:?}. Run the cuda target with `--cuda-on vulkan`, \
                 or record it and use `maar replay --check`."
            )));
        }
        tracing::info!("opened {name:?}");
        let (resources, observers, loss) =
            (RwLock::new(Resources::new()), Default::default(), OnceLock::new());
        let context = Arc::new(Context { resources, backend, faults, observers, loss });
        // On the application's queue no thread of ours could feed the device later.
        let (paced, measures) = (!ordered && !adopted, !deterministic && !adopted);
        let state = Mutex::new(State {
            schedule: Schedule::new(Mode { ordered, host_reads_buffers: unified, paced, measures }),
            memory: Memory::new(&context, policy),
            kernels: Kernels::new(&context),
            reports: Reports::default(),
            arguments: Default::default(),
            timer: Default::default(),
            waits: 0,
            last_started_read: 0,
            exported_queue: false,
            queue_was_set: false,
            may_take: false,
            restraint_end: None,
            loss: None,
        });
        let spin = if deterministic { Duration::ZERO } else { spin };
        Ok(Self {
            state,
            queue: Submitter::open(&context, QueueKind::Main, spin)?,
            transfer_queue: OnceLock::new(),
            copier,
            help: Default::default(),
            build_threads: if parallel {
                std::thread::available_parallelism().map_or(1, usize::from)
            } else {
                1
            },
            idle_time,
            deterministic,
            adopted,
            private_buffers: private_buffers && ordered,
            context,
        })
    }

    #[inline]
    fn description(&self) -> &Description {
        self.context.backend.description()
    }

    /// Locks the state for a call that needs a working device.
    #[inline]
    fn lock(&self) -> Result<Locked<'_, B>> {
        let mut state = lock_eagerly(&self.state);
        self.check_not_lost(&mut state).map(|()| state)
    }

    /// Runs `work` under the lock until it has no reason to wait. Where it gives one, it must be
    /// safe to run again.
    #[inline]
    fn attempt<T>(&self, mut work: impl FnMut(&mut State<B>) -> Attempt<T>) -> Result<T> {
        let mut trimmed = false;
        loop {
            let mut state = self.lock()?;
            match work(&mut state) {
                Ok(value) => return Ok(value),
                Err(delay) => self.overcome(state, delay, &mut trimmed)?,
            }
        }
    }

    #[cold]
    fn overcome(&self, state: Locked<B>, delay: Delay, trimmed: &mut bool) -> Result<()> {
        match delay {
            Delay::Memory(_) if !std::mem::replace(trimmed, true) => self.release_unused(state),
            Delay::Failed(error) | Delay::Memory(error) => Err(error),
            Delay::Until(goal) => self.finish(state, goal, Cause::Memory).map(drop),
            Delay::Backlog => self.shorten_backlog(state),
        }
    }

    #[inline]
    fn check_not_lost(&self, state: &mut State<B>) -> Result<()> {
        self.context.loss.get().map_or(Ok(()), |cause| Err(self.describe_loss(state, cause)))
    }

    #[cold]
    fn describe_loss(&self, state: &mut State<B>, cause: &str) -> Error {
        let describe = || {
            let (resources, mut names) = (self.context.resources.read(), Vec::new());
            for command in
                state.schedule.in_flight().iter().flat_map(|flight| &flight.batch.commands)
            {
                if let Command::Dispatch(dispatch) = command {
                    let name = format!("{:?}", resources.signature(dispatch.pipeline).name);
                    if names.len() < 16 && !names.contains(&name) {
                        names.push(name);
                    }
                }
            }
            let in_flight = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            Error::DeviceLost(format!(
                "the device {:?} is lost ({cause}). Kernels in flight: {in_flight}. Its buffers' \
                 contents are gone; release the device to start afresh.",
                self.description().name
            ))
        };
        state.loss.get_or_insert_with(describe).clone()
    }

    /// A panic may have left the state half changed, so the device takes no more work.
    pub(crate) fn note_panic(&self) {
        self.context.lose("Maar's plugin panicked");
    }

    #[inline]
    pub(crate) fn allocate(&self, bytes: u64, flags: u32) -> Result<MaarBuffer> {
        if flags & !MAAR_BUFFER_ZEROED != 0 {
            return Err(Error::InvalidArgument(format!("unknown buffer flags {flags:#x}")));
        }
        self.attempt(|state| state.memory.allocate(&state.schedule, bytes, flags != 0))
    }

    pub(crate) fn view(&self, parent: MaarBuffer, offset: u64, bytes: u64) -> Result<MaarBuffer> {
        self.lock()?.memory.view(parent, offset, bytes)
    }

    #[inline]
    pub(crate) fn free(&self, buffer: MaarBuffer) -> Result<()> {
        let state = &mut *lock_eagerly(&self.state);
        let buffer = state.memory.buffers.remove(buffer)?;
        state.memory.let_go(&mut state.schedule, buffer);
        Ok(())
    }

    pub(crate) fn trim(&self) -> Result<()> {
        self.release_unused(self.lock()?)
    }

    fn release_unused(&self, mut state: Locked<B>) -> Result<()> {
        let State { memory, schedule, .. } = &mut *state;
        memory.release_unused(schedule);
        let all = Goal::Level(schedule.top());
        let state = self.finish(state, all, Cause::Memory)?;
        self.queue.trim(state.schedule.retired());
        Ok(())
    }

    pub(crate) fn set_command_sink(&self, sink: Option<CommandSink>, driver_calls: bool) {
        self.context.observers.set_command_sink(sink, driver_calls);
    }

    pub(crate) fn set_span_sink(&self, sink: Option<SpanSink>) -> Result<()> {
        sink.as_ref().map_or(Ok(()), |_| self.require_timestamps())?;
        let mut state = self.state.lock();
        state.schedule.timing = sink.is_some();
        self.context.observers.set_span_sink(sink);
        Ok(())
    }

    fn require_timestamps(&self) -> Result<()> {
        match self.description().lacks_timestamps {
            true => Err(Error::Unsupported("the device's queue has no timestamps".into())),
            false => Ok(()),
        }
    }

    pub(crate) fn mark(&self) -> Result<u64> {
        self.require_timestamps()?;
        self.attempt(|state| {
            state.schedule.admit(Work::SMALL)?;
            let mark = crate::handles::draw_generations(1).start;
            let level = state.schedule.record(Order::default(), Command::Mark(mark), &[], &[]);
            self.context.observers.add_mark(mark, level);
            self.recorded(state);
            Ok(mark)
        })
    }

    pub(crate) fn mark_time(&self, mark: u64) -> Result<u64> {
        let unknown = || Error::InvalidHandle { kind: "mark", handle: mark };
        let (state, observers) = (self.lock()?, &self.context.observers);
        let (level, _) = observers.mark(mark).ok_or_else(unknown)?;
        drop(self.finish(state, Goal::Level(level), Cause::Read)?);
        observers.mark(mark).and_then(|(_, time)| time).ok_or_else(unknown)?
    }

    /// The module uses that its buffers and programs hold.
    pub(crate) fn uses(&self) -> u64 {
        let state = self.state.lock();
        state.memory.buffers.len() as u64 + state.kernels.program_count()
    }

    pub(crate) fn properties(&self) -> Vec<(&'static str, String)> {
        let description = self.description();
        let Counters { pooled_bytes, live_bytes, .. } = self.state.lock().memory.counters;
        let unpooled = description.limits.memory_bytes.saturating_sub(pooled_bytes);
        let free = self.context.backend.free_memory().unwrap_or(unpooled)
            + pooled_bytes.saturating_sub(live_bytes);
        let mut all = description.properties();
        all.push(("free_memory_bytes", free.min(description.limits.memory_bytes).to_string()));
        all
    }

    pub(crate) fn counters(&self) -> Vec<(&'static str, u64)> {
        let state = self.state.lock();
        let own = Counters {
            live_buffers: state.memory.buffers.len() as u64,
            live_programs: state.kernels.program_count(),
            waits: state.waits,
            driver_calls: self.context.faults.calls(),
            ..state.memory.counters.plus(&state.kernels.counters)
        };
        let queues = [&self.queue].into_iter().chain(self.transfer_queue.get());
        queues.fold(own, |all, queue| all.plus(&queue.turn().counters)).list()
    }
}

impl<B: Backend> Drop for Device<B> {
    fn drop(&mut self) {
        self.drain(Duration::MAX);
        tracing::info!("closed {:?}", self.description().name);
    }
}
