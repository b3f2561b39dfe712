//! TVM's numbered devices, each opened when first used, and each thread's active one.

use crate::error::{Error, Result};
use maar_host::abi::{MAAR_DEVICE_LOST, MAAR_INVALID_HANDLE, MAAR_NO_DEVICE, MAAR_UNSUPPORTED};
use maar_host::{Device, Mark, Properties, Session};
use parking_lot::RwLock;
use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// By DLPack's numbers. The shim passes no others.
#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Api {
    Cuda = 2,
    Vulkan = 7,
}

/// `DLDevice`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Which {
    pub api: Api,
    pub index: i32,
}

pub(crate) struct Open {
    pub device: Device,
    pub properties: Properties,
}

/// A device is closed only when it is lost, because TVM frees tensors up to the last static
/// destructor. Even then it stays in memory, for the threads that are in a call on it.
#[derive(Default)]
struct Slot {
    open: RwLock<Option<&'static Open>>,
    was_lost: AtomicBool,
}

static SLOTS: [OnceLock<Box<[Slot]>>; 2] = [OnceLock::new(), OnceLock::new()];

thread_local! {
    static ACTIVE: [Cell<i32>; 2] = const { [Cell::new(0), Cell::new(0)] };
    static SYNC_IS_NEEDLESS: Cell<bool> = const { Cell::new(false) };
}

impl Api {
    pub(crate) fn title(self) -> &'static str {
        if self == Self::Cuda { "CUDA" } else { "Vulkan" }
    }

    fn position(self) -> usize {
        usize::from(self == Self::Cuda)
    }

    fn session(self) -> Result<Session> {
        Ok(Session::shared(if self == Self::Cuda { "cuda" } else { "vulkan" })?)
    }

    /// A failure is not kept, so that it can be retried.
    #[inline]
    fn slots(self) -> Result<&'static [Slot]> {
        let cell = &SLOTS[self.position()];
        if let Some(slots) = cell.get() {
            return Ok(slots);
        }
        let count = self.session()?.devices()?.len();
        Ok(cell.get_or_init(|| (0..count).map(|_| Slot::default()).collect()))
    }

    #[inline]
    pub(crate) fn active(self) -> Which {
        Which { api: self, index: ACTIVE.with(|active| active[self.position()].get()) }
    }
}

impl Which {
    #[inline]
    fn slot(self) -> Result<&'static Slot> {
        let slots = self.api.slots()?;
        let slot = usize::try_from(self.index).ok().and_then(|index| slots.get(index));
        slot.ok_or_else(|| self.missing(slots.len()))
    }

    fn missing(self, count: usize) -> Error {
        Error::NoSuchDevice { api: self.api.title(), index: self.index, count }
    }

    /// A machine with no driver has no device. Any other failure is the user's to mend.
    pub(crate) fn exists(self) -> Result<bool> {
        match self.slot() {
            Ok(_) => Ok(true),
            Err(Error::NoSuchDevice { .. }) => Ok(false),
            Err(Error::Host(error)) if error.status == MAAR_NO_DEVICE => Ok(false),
            Err(error) => Err(error),
        }
    }

    #[inline]
    pub(crate) fn if_open(self) -> Result<Option<&'static Open>> {
        // In a forked child, another thread may have held a lock.
        maar_host::check_fork()?;
        Ok(*self.slot()?.open.read())
    }

    #[cold]
    fn open(self) -> Result<&'static Open> {
        // TVM's kernels are compiled with no limit on registers.
        let unlimited =
            self.api == Api::Cuda && std::env::var_os("MAAR_CUDA_MAX_REGISTERS").is_none();
        let settings: &[_] = if unlimited { &[("cuda_max_registers", "255")] } else { &[] };
        let device = self.api.session()?.open(self.index as u32, settings)?;
        let open = Open { properties: device.properties()?, device };
        // Where threads race, the losers' devices are dropped.
        Ok(self.slot()?.open.write().get_or_insert_with(|| Box::leak(Box::new(open))))
    }

    /// Runs `body` on the device. If that is lost, the next call opens it again.
    #[inline]
    pub(crate) fn enter<T>(self, body: impl FnOnce(&'static Open) -> Result<T>) -> Result<T> {
        let open = self.if_open()?.map_or_else(|| self.open(), Ok)?;
        body(open).map_err(|error| self.failed(open, error))
    }

    #[cold]
    fn failed(self, open: &'static Open, error: Error) -> Error {
        match (error, self.slot()) {
            (Error::Host(error), Ok(slot)) if error.status == MAAR_DEVICE_LOST => {
                slot.was_lost.store(true, Relaxed);
                let retired = slot.open.write().take_if(|current| std::ptr::eq(*current, open));
                // Closing can only say again that it is lost.
                _ = retired.map(|open| open.device.close());
                Error::Lost(error)
            }
            (Error::Host(error), Ok(slot))
                if error.status == MAAR_INVALID_HANDLE && slot.was_lost.load(Relaxed) =>
            {
                Error::AfterLoss(error)
            }
            (error, _) => error,
        }
    }

    /// Opens no device, so that a program that only compiles holds none.
    pub(crate) fn describe(self) -> Result<Properties> {
        if let Some(open) = self.if_open()? {
            return Ok(open.device.properties()?);
        }
        let listed = self.api.session()?.devices()?;
        let count = listed.len();
        listed.into_iter().nth(self.index as usize).ok_or(self.missing(count))
    }

    #[inline]
    pub(crate) fn activate(self) -> Result<()> {
        self.slot().map(|_| ACTIVE.with(|active| active[self.api.position()].set(self.index)))
    }

    /// If `is_shared` says so, it also waits for what other code has put on the device's stream.
    pub(crate) fn sync(self, is_shared: impl FnOnce() -> bool) -> Result<()> {
        let (is_open, fence) = (self.if_open()?.is_some(), is_shared());
        if SYNC_IS_NEEDLESS.replace(false) || !fence && !is_open {
            return Ok(());
        }
        self.enter(|open| {
            if fence {
                open.device.mark()?;
            }
            Ok(open.device.sync()?)
        })
    }

    pub(crate) fn mark(self) -> Result<u64> {
        static EPOCH: OnceLock<std::time::Instant> = OnceLock::new();
        self.enter(|Open { device, .. }| match device.mark() {
            Err(error) if error.status == MAAR_UNSUPPORTED => {
                device.sync()?;
                Ok(HOST_TIME
                    | EPOCH.get_or_init(std::time::Instant::now).elapsed().as_nanos() as u64)
            }
            mark => Ok(mark?.to_raw()),
        })
    }

    pub(crate) fn mark_time(self, mark: u64) -> Result<u64> {
        if mark & HOST_TIME != 0 {
            return Ok(mark - HOST_TIME);
        }
        self.enter(|open| Ok(open.device.mark_time(Mark::from_raw(mark))?))
    }
}

/// Set in a mark that is itself a time, taken on the host for a plugin that has no timestamps.
const HOST_TIME: u64 = 1 << 63;

/// Says whether this thread's next sync has nothing to wait for.
#[inline]
pub(crate) fn set_sync_needless(needless: bool) {
    SYNC_IS_NEEDLESS.set(needless);
}
