//! Allocations that were freed lately, kept to be handed out again.
//!
//! A pipeline allocates and frees the same intermediates on every call, and going to the plugin for
//! each takes twice as long as the free list of Halide's CUDA runtime.

use super::devices::Devices;
use super::memory::Memory;
use super::settings::environment;
use crate::abi::shape::Span;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

const MOST_SPARES: usize = 32;
const MOST_BYTES: u64 = 32 << 20;

pub(crate) struct Spares {
    wanted: AtomicBool,
    /// A call that finds it locked goes to the plugin, so no thread or forked child waits here.
    shelf: Mutex<Shelf>,
}

struct Shelf {
    /// The oldest first.
    all: VecDeque<Memory>,
    bytes: u64,
}

impl Spares {
    pub(crate) const fn new() -> Self {
        let shelf = Mutex::new(Shelf { all: VecDeque::new(), bytes: 0 });
        Self { wanted: AtomicBool::new(false), shelf }
    }

    /// Call this when a device opens.
    pub(crate) fn begin(&self) {
        // A spare is not cleared, and the file of counters is written while calls are going on.
        let unwanted = ["MAAR_ZERO_FILL", "MAAR_STATS"].map(environment);
        self.wanted.store(unwanted.iter().all(Option::is_none), Relaxed);
    }

    /// Until a device opens again, so that a released one closes with its last buffer.
    pub(crate) fn end(&self, devices: &Devices) {
        self.wanted.store(false, Relaxed);
        self.free_all(devices);
    }

    /// Says whether there were any. No call may be inside a device.
    pub(crate) fn free_all(&self, devices: &Devices) -> bool {
        let mut shelf = self.shelf.lock();
        let all: Vec<_> = shelf.all.drain(..).collect();
        shelf.bytes = 0;
        drop(shelf);
        all.iter().for_each(|&spare| Self::free(devices, spare));
        !all.is_empty()
    }

    fn free(devices: &Devices, spare: Memory) {
        // Its device may have been closed since.
        _ = devices.enter(spare.serial, |open| open.device.free(spare.buffer));
    }

    /// Keeps the memory of a buffer that is being freed, if it is worth that, and says so.
    #[inline]
    pub(crate) fn keep(&self, devices: &Devices, memory: Memory) -> bool {
        if memory.aliased || memory.bytes > MOST_BYTES / 2 {
            return false;
        }
        let shelf = self.shelf.try_lock();
        let Some(mut shelf) = shelf.filter(|_| self.wanted.load(Relaxed)) else {
            return false;
        };
        shelf.all.push_back(memory);
        shelf.bytes += memory.bytes;
        while (shelf.all.len() > MOST_SPARES || shelf.bytes > MOST_BYTES)
            && let Some(oldest) = shelf.all.pop_front()
        {
            shelf.bytes -= oldest.bytes;
            drop(shelf);
            Self::free(devices, oldest);
            shelf = self.shelf.lock();
        }
        true
    }

    /// A spare that has exactly this span.
    #[inline]
    pub(crate) fn take(&self, serial: u64, span: Span, zeros: bool) -> Option<Memory> {
        let mut shelf = self.shelf.try_lock()?;
        let wanted = (serial, span.bytes, span.origin);
        let fits = |m: &Memory| (m.serial, m.bytes, m.origin) == wanted && (m.zeros || !zeros);
        let at = shelf.all.iter().rposition(fits)?;
        shelf.bytes -= span.bytes;
        shelf.all.remove(at)
    }
}
