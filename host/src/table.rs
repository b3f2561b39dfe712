//! Maps the host's handles to a plugin's. A look-up takes no lock.

use crate::abi::{MAAR_INVALID_HANDLE, MAAR_LIMIT_EXCEEDED};
use crate::{Error, Result};
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

/// A handle is a serial number above a slot's index.
const INDEX_BITS: u32 = 24;
/// The first segment has this many slots, and each later one twice as many as the one before.
const FIRST_SEGMENT: u64 = 64;
const SEGMENTS: usize = (INDEX_BITS - FIRST_SEGMENT.ilog2()) as usize;
const CAPACITY: u64 = (1 << INDEX_BITS) - FIRST_SEGMENT;

/// Serials are shared by all tables, so a handle of another device or kind matches no slot. A
/// table takes a block of them at a time.
static NEXT_BLOCK: AtomicU64 = AtomicU64::new(0);
const BLOCK: u64 = 1024;

struct Slot<const N: usize> {
    /// 0 while the slot is free.
    handle: AtomicU64,
    /// The plugin's handle.
    target: AtomicU64,
    details: [AtomicU64; N],
}

/// A live slot's contents.
#[derive(Clone, Copy)]
pub(crate) struct Entry<const N: usize> {
    pub(crate) handle: u64,
    pub(crate) target: u64,
    pub(crate) details: [u64; N],
}

#[derive(Default)]
struct Spare {
    indices: Vec<u32>,
    slots_made: u64,
    serials: Range<u64>,
}

/// Slots never move, so readers need no lock while the table grows.
pub(crate) struct Table<const N: usize> {
    kind: &'static str,
    segments: [OnceLock<Box<[Slot<N>]>>; SEGMENTS],
    spare: Mutex<Spare>,
}

/// A handle's segment, and its place in it.
#[inline]
fn locate(handle: u64) -> (usize, usize) {
    let position = (handle & ((1 << INDEX_BITS) - 1)) + FIRST_SEGMENT;
    let bits = position.ilog2();
    ((bits - FIRST_SEGMENT.ilog2()) as usize, (position - (1 << bits)) as usize)
}

impl<const N: usize> Table<N> {
    pub(crate) fn new(kind: &'static str) -> Self {
        Self { kind, segments: Default::default(), spare: Mutex::default() }
    }

    #[inline]
    fn slot(&self, handle: u64) -> Option<&Slot<N>> {
        let (segment, place) = locate(handle);
        let slot = &self.segments.get(segment)?.get()?[place];
        (handle != 0 && slot.handle.load(Acquire) == handle).then_some(slot)
    }

    /// Reads a live slot, then checks that no other thread reused it meanwhile.
    #[inline]
    fn read<T>(&self, handle: u64, read: impl FnOnce(&Slot<N>) -> T) -> Result<T> {
        if let Some(slot) = self.slot(handle) {
            let value = read(slot);
            fence(Acquire);
            if slot.handle.load(Relaxed) == handle {
                return Ok(value);
            }
        }
        Err(self.stale(handle))
    }

    #[cold]
    fn stale(&self, handle: u64) -> Error {
        let kind = self.kind;
        let message = format!("{handle:#x} is not a live {kind} of this device; was it freed?");
        Error::new(MAAR_INVALID_HANDLE, message)
    }

    /// The plugin's handle.
    #[inline]
    pub(crate) fn target(&self, handle: u64) -> Result<u64> {
        self.read(handle, |slot| slot.target.load(Relaxed))
    }

    pub(crate) fn entry(&self, handle: u64) -> Result<Entry<N>> {
        self.read(handle, |slot| Entry {
            handle,
            target: slot.target.load(Relaxed),
            details: slot.details.each_ref().map(|detail| detail.load(Relaxed)),
        })
    }

    /// Every live entry, oldest first.
    pub(crate) fn entries(&self) -> Vec<Entry<N>> {
        let slots = self.segments.iter().filter_map(OnceLock::get).flatten();
        let handles = slots.map(|slot| slot.handle.load(Relaxed)).filter(|&handle| handle != 0);
        let mut entries: Vec<_> = handles.filter_map(|handle| self.entry(handle).ok()).collect();
        entries.sort_unstable_by_key(|entry| entry.handle);
        entries
    }

    #[inline]
    pub(crate) fn insert(&self, target: u64, details: [u64; N]) -> Result<u64> {
        let mut spare = self.spare.lock();
        let index = match spare.indices.pop() {
            Some(index) => u64::from(index),
            None => self.grow(&mut spare)?,
        };
        if spare.serials.is_empty() {
            let block = NEXT_BLOCK.fetch_add(BLOCK, Relaxed) % (1 << (64 - INDEX_BITS));
            spare.serials = block + 1..block + BLOCK;
        }
        let handle = (spare.serials.start << INDEX_BITS) | index;
        spare.serials.start += 1;

        let (segment, place) = locate(handle);
        let slot = &self.segments[segment].get().expect("`grow` made the segment")[place];
        // Pairs with the fence in `read`: who sees the new values also sees the old handle gone.
        fence(Release);
        slot.target.store(target, Relaxed);
        for (detail, value) in slot.details.iter().zip(details) {
            detail.store(value, Relaxed);
        }
        slot.handle.store(handle, Release);
        Ok(handle)
    }

    #[cold]
    fn grow(&self, spare: &mut Spare) -> Result<u64> {
        let index = spare.slots_made;
        if index == CAPACITY {
            let message = format!("a device can have at most {CAPACITY} live {}s", self.kind);
            return Err(Error::new(MAAR_LIMIT_EXCEEDED, message));
        }
        let (segment, _) = locate(index);
        let free = |_| Slot {
            handle: AtomicU64::new(0),
            target: AtomicU64::new(0),
            details: [const { AtomicU64::new(0) }; N],
        };
        self.segments[segment].get_or_init(|| (0..FIRST_SEGMENT << segment).map(free).collect());
        spare.slots_made += 1;
        Ok(index)
    }

    #[inline]
    pub(crate) fn remove(&self, handle: u64) {
        let mut spare = self.spare.lock();
        if let Some(slot) = self.slot(handle) {
            slot.handle.store(0, Release);
            spare.indices.push((handle & ((1 << INDEX_BITS) - 1)) as u32);
        }
    }

    pub(crate) fn raise_detail(&self, handle: u64, detail: usize, value: u64) {
        let _no_reuse = self.spare.lock();
        if let Some(slot) = self.slot(handle) {
            slot.details[detail].fetch_max(value, Relaxed);
        }
    }

    /// Points a handle at another plugin's.
    pub(crate) fn retarget(&mut self, handle: u64, target: u64) {
        if let Some(slot) = self.slot(handle) {
            slot.target.store(target, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stale_and_foreign_handles_match_nothing() {
        let (table, other) = (Table::<0>::new("buffer"), Table::<0>::new("buffer"));
        let (first, foreign) = (table.insert(7, []).unwrap(), other.insert(8, []).unwrap());
        table.remove(first);
        let second = table.insert(9, []).unwrap();
        table.remove(first);
        assert_eq!(table.target(second), Ok(9));
        for handle in [0, first, foreign, u64::MAX, second + 1] {
            assert_eq!(table.target(handle).unwrap_err().status, MAAR_INVALID_HANDLE);
        }
    }

    #[test]
    fn entries_span_segments_in_order_of_age() {
        let table = Table::<1>::new("buffer");
        let handles: Vec<_> = (0..5000).map(|i| table.insert(i, [i * 2]).unwrap()).collect();
        table.remove(handles[0]);
        table.insert(5000, [10_000]).unwrap();
        let found = table.entries().into_iter().map(|entry| (entry.target, entry.details[0]));
        assert!(found.eq((1..=5000).map(|i| (i, i * 2))));
    }
}
