//! An open device. One lock guards its state; waits, compilations and large copies release it.

mod checks;
mod courier;
mod download;
mod handover;
mod host_side;
mod launch;
mod memory;
mod native;
mod observe;
mod reports;
mod submit;
mod timer;
mod transfer;
mod upload;

pub(crate) use launch::Launch;
pub(crate) use observe::{CommandSink, Span, SpanSink, Timed};
pub(crate) use timer::Timer;

use crate::copier::Copier;
use crate::counters::Counters;
use crate::handles::Table;
use crate::pool::Pool;
use crate::scheduler::{Scheduler, Traits};
use crate::staging::{Chunks, Ring};
use crate::{Backend, Bound, Error, Faults, MemoryId, Resources, Result, Settings, Ticket};
use parking_lot::{Mutex, MutexGuard, RwLock};
use slab::Slab;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) struct Device<B: Backend> {
    // Declared before the back end, so that resources are dropped first.
    state: Mutex<State<B>>,
    resources: SharedResources<B>,
    backend: B,
    courier: courier::Courier,
    copier: Copier,
    faults: Arc<Faults>,
    memory_policy: memory::Policy,
    /// Whether only waits may tell the scheduler of progress.
    deterministic: bool,
    /// Whether the queue is the application's.
    adopted: bool,
}

/// They change only under the state's lock, and the courier reads them without it.
type SharedResources<B> = Arc<RwLock<Resources<B>>>;
type Locked<'a, B> = MutexGuard<'a, State<B>>;

struct State<B: Backend> {
    scheduler: Scheduler,
    counters: Counters,
    /// Why the device is lost.
    lost: Option<Error>,
    /// Batches up to this one may take the driver down paths that it has not run yet.
    novel_until: Ticket,
    /// The timer's thread, while it sleeps until there is work.
    idle_timer: Option<std::thread::Thread>,
    /// The same thread, if there is a core to spare for the courier.
    courier_thread: Option<std::thread::Thread>,

    buffers: Table<memory::Buffer>,
    allocations: Slab<memory::Allocation<B>>,
    pool: Pool,
    handover: handover::Handover,
    ring: Option<(MemoryId, Ring)>,
    chunks: Chunks,
    /// Registered host memory by its address, with its size.
    host_memory: BTreeMap<usize, (MemoryId, u64)>,

    kernels: Table<launch::Kernel<B>>,
    programs: Table<launch::Program<B>>,
    /// Scratch space for a launch's bindings and their allocations.
    bound: Vec<Bound>,
    bound_allocations: Vec<usize>,

    reports: reports::Reports,
    observers: observe::Observers,
    /// What is destroyed when its ticket is complete.
    garbage: Vec<(Ticket, submit::Garbage<B>)>,
    resources: SharedResources<B>,
}

impl<B: Backend> Device<B> {
    /// `open` makes the back end, once the settings are known to be sound.
    pub(crate) fn new(
        settings: &Settings,
        adopted: bool,
        open: impl FnOnce(Arc<Faults>) -> Result<B>,
    ) -> Result<Self> {
        let memory_policy = memory::Policy::new(settings)?;
        let deterministic =
            settings.given("deterministic").is_some() && settings.flag("deterministic")?;
        let copier = Copier::new(settings.number("copy_threads")?);
        let faults = Arc::new(Faults::new(settings)?);
        settings.check_paths("disable")?;
        let backend = open(Arc::clone(&faults))?;
        let description = backend.description();
        if settings.checks()?.is_some() && description.checks.is_none() {
            return Err(Error::Unsupported(format!(
                "this plugin can't check kernels on {:?}. Run the cuda target with `--cuda-on vulkan`, \
                 or record it and use `maar replay --check`.",
                description.name
            )));
        }
        tracing::info!("opened {:?}", description.name);
        let traits =
            Traits { ordered: description.ordered, host_reads_buffers: description.unified };
        let resources = Arc::new(RwLock::new(Resources::new()));
        let state = Mutex::new(State {
            scheduler: Scheduler::new(traits),
            counters: Counters::default(),
            lost: None,
            novel_until: 8,
            idle_timer: None,
            courier_thread: None,
            buffers: Table::new("buffer"),
            allocations: Slab::new(),
            pool: Pool::new(memory_policy.slab_bytes),
            handover: Default::default(),
            ring: None,
            chunks: Chunks::default(),
            host_memory: BTreeMap::new(),
            kernels: Table::new("kernel"),
            programs: Table::new("program"),
            bound: Vec::new(),
            bound_allocations: Vec::new(),
            reports: Default::default(),
            observers: observe::Observers::default(),
            garbage: Vec::new(),
            resources: Arc::clone(&resources),
        });
        Ok(Self {
            state,
            resources,
            backend,
            courier: Default::default(),
            copier,
            faults,
            memory_policy,
            deterministic,
            adopted,
        })
    }

    /// Locks the state for a call that needs a working device.
    #[inline]
    fn lock(&self) -> Result<Locked<'_, B>> {
        let state = lock_eagerly(&self.state);
        state.check_not_lost().map(|()| state)
    }

    /// The module uses that its buffers and programs hold.
    pub(crate) fn uses(&self) -> u64 {
        let state = self.state.lock();
        (state.buffers.len() + state.programs.len()) as u64
    }

    pub(crate) fn properties(&self) -> Vec<(&'static str, String)> {
        let description = self.backend.description();
        let Counters { pooled_bytes, live_bytes, .. } = self.state.lock().counters;
        let unpooled = description.limits.memory_bytes.saturating_sub(pooled_bytes);
        let free = self.backend.free_memory().unwrap_or(unpooled)
            + pooled_bytes.saturating_sub(live_bytes);
        let mut all = description.properties();
        all.push(("free_memory_bytes", free.min(description.limits.memory_bytes).to_string()));
        all
    }

    pub(crate) fn counters(&self) -> Vec<(&'static str, u64)> {
        let state = self.state.lock();
        let counters = Counters {
            live_buffers: state.buffers.len() as u64,
            live_programs: state.programs.len() as u64,
            reused_submits: self.courier.reused_submits.load(Relaxed),
            copy_regions: self.courier.copy_regions.load(Relaxed),
            driver_calls: self.faults.calls(),
            ..state.counters
        };
        counters.list()
    }
}

impl<B: Backend> State<B> {
    #[inline]
    fn check_not_lost(&self) -> Result<()> {
        self.lost.clone().map_or(Ok(()), Err)
    }
}

impl<B: Backend> Drop for Device<B> {
    fn drop(&mut self) {
        self.drain(std::time::Duration::MAX);
        tracing::info!("closed {:?}", self.backend.description().name);
    }
}

/// Locks, spinning for up to about as long as a batch takes to record. Most holders need under a
/// microsecond, and a thread that sleeps costs whoever wakes it ten or more.
#[inline]
fn lock_eagerly<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    #[cold]
    fn contend<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        let start = std::time::Instant::now();
        let mut pause = 4;
        while start.elapsed().as_micros() < 200 {
            (0..pause).for_each(|_| std::hint::spin_loop());
            if let Some(guard) = mutex.try_lock() {
                return guard;
            }
            // Backing off keeps the state in the holder's cache, and lets it run if cores are few.
            if pause < 64 { pause *= 2 } else { std::thread::yield_now() }
        }
        mutex.lock()
    }
    mutex.try_lock().unwrap_or_else(|| contend(mutex))
}
