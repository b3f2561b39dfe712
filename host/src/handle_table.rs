//! Maps the host's handles to a plugin's, with no lock.
//!
//! The process has one table, so that an adapter finds its payload by the handle alone. Each device
//! owns a part of it for each kind of handle.

use crate::abi::{MAAR_INVALID_HANDLE, MAAR_LIMIT_EXCEEDED};
use crate::{Error, Result};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

/// A handle is a generation, from 1 on, above a slot's index.
const INDEX_BITS: u32 = 24;
const INDEX: u64 = (1 << INDEX_BITS) - 1;
/// The first segment has this many slots, and each later one twice as many as the one before.
const FIRST_SEGMENT: u64 = 64;
const SEGMENT_COUNT: usize = (INDEX_BITS - FIRST_SEGMENT.ilog2()) as usize;
const CAPACITY: u64 = (1 << INDEX_BITS) - FIRST_SEGMENT;

/// Slots never move, so readers need no lock while the table grows.
static SEGMENTS: [OnceLock<Box<[Slot]>>; SEGMENT_COUNT] =
    [const { OnceLock::new() }; SEGMENT_COUNT];
static SLOTS_MADE: AtomicU64 = AtomicU64::new(0);
/// The top of the stack of free slots: its index plus 1, or 0. Above it is a count of pushes, which
/// keeps a pop from mistaking a slot that has come back.
static FREE: AtomicU64 = AtomicU64::new(0);

pub(crate) type Details = [u64; 4];
pub(crate) type Payload = [u64; 2];

#[derive(Default)]
struct Slot {
    /// While the slot is free, its last handle with another index, which no look-up here has.
    handle: AtomicU64,
    /// 0 while the slot is free.
    owner: AtomicU64,
    /// The plugin's handle. While the slot is free, the next free one, as in [`FREE`].
    target: AtomicU64,
    /// It lies below the generation, so raising it through a stale handle has no effect.
    level: AtomicU64,
    details: [AtomicU64; 4],
    payload: [AtomicU64; 2],
}

/// A live slot's contents.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) handle: u64,
    pub(crate) target: u64,
    /// A small number that only rises.
    pub(crate) level: u8,
    pub(crate) details: Details,
}

/// A handle's segment, and its place in it.
#[inline]
fn locate(handle: u64) -> (usize, usize) {
    let position = (handle & INDEX) + FIRST_SEGMENT;
    let bits = position.ilog2();
    ((bits - FIRST_SEGMENT.ilog2()) as usize, (position - (1 << bits)) as usize)
}

/// The slot at a handle's index, whatever it holds.
#[inline]
fn slot_at(handle: u64) -> Option<&'static Slot> {
    let (segment, place) = locate(handle);
    SEGMENTS.get(segment)?.get()?.get(place)
}

#[inline]
fn live_slot(handle: u64) -> Option<&'static Slot> {
    slot_at(handle).filter(|slot| slot.handle.load(Acquire) == handle)
}

/// Reads a live slot, then checks that no other thread reused it meanwhile.
#[inline]
fn read<T>(handle: u64, read: impl FnOnce(&Slot) -> Option<T>) -> Option<T> {
    let slot = live_slot(handle)?;
    let value = read(slot);
    fence(Acquire);
    value.filter(|_| slot.handle.load(Relaxed) == handle)
}

/// A live handle's payload, and the first of its details.
#[inline]
pub(crate) fn payload(handle: u64) -> Option<(Payload, u64)> {
    read(handle, |slot| {
        let [first, second] = &slot.payload;
        Some(([first.load(Relaxed), second.load(Relaxed)], slot.details[0].load(Relaxed)))
    })
}

/// Only for the thread that made the handle, before any other knows it.
#[inline]
pub(crate) fn set_payload(handle: u64, payload: Payload) {
    if let Some(slot) = live_slot(handle) {
        slot.payload[0].store(payload[0], Relaxed);
        slot.payload[1].store(payload[1], Relaxed);
    }
}

#[inline]
fn take_free_slot() -> Option<&'static Slot> {
    let mut top = FREE.load(Acquire);
    loop {
        let slot = slot_at((top & INDEX).checked_sub(1)?)?;
        let rest = top & !INDEX | slot.target.load(Relaxed) & INDEX;
        match FREE.compare_exchange_weak(top, rest, Acquire, Acquire) {
            Ok(_) => return Some(slot),
            Err(now) => top = now,
        }
    }
}

#[cold]
fn make_slot() -> Result<&'static Slot> {
    let one_more = |made| (made < CAPACITY).then_some(made + 1);
    let Ok(index) = SLOTS_MADE.fetch_update(Relaxed, Relaxed, one_more) else {
        let message =
            format!("a process can have at most {CAPACITY} live buffers, programs and kernels");
        return Err(Error::new(MAAR_LIMIT_EXCEEDED, message));
    };
    let (segment, place) = locate(index);
    let first = index - place as u64;
    let free = |place| Slot { handle: AtomicU64::new((first + place) ^ 1), ..Slot::default() };
    Ok(&SEGMENTS[segment].get_or_init(|| (0..FIRST_SEGMENT << segment).map(free).collect())[place])
}

/// One device's handles of one kind. Those of any other are stale here. Dropping it removes them.
pub(crate) struct Handles {
    kind: &'static str,
    owner: u64,
}

impl Handles {
    pub(crate) fn new(kind: &'static str) -> Self {
        static NEXT_OWNER: AtomicU64 = AtomicU64::new(1);
        Self { kind, owner: NEXT_OWNER.fetch_add(1, Relaxed) }
    }

    #[inline]
    fn owns(&self, slot: &Slot) -> bool {
        slot.owner.load(Relaxed) == self.owner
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
        read(handle, |slot| self.owns(slot).then(|| slot.target.load(Relaxed)))
            .ok_or_else(|| self.stale(handle))
    }

    pub(crate) fn entry(&self, handle: u64) -> Result<Entry> {
        let entry = |slot: &Slot| Entry {
            handle,
            target: slot.target.load(Relaxed),
            level: slot.level.load(Relaxed) as u8,
            details: slot.details.each_ref().map(|detail| detail.load(Relaxed)),
        };
        read(handle, |slot| self.owns(slot).then(|| entry(slot))).ok_or_else(|| self.stale(handle))
    }

    fn handles(&self) -> impl Iterator<Item = u64> {
        (0..SLOTS_MADE.load(Relaxed)).filter_map(|index| {
            let handle = slot_at(index).filter(|slot| self.owns(slot))?.handle.load(Relaxed);
            (handle & INDEX == index).then_some(handle)
        })
    }

    /// Every live entry, in no particular order.
    pub(crate) fn entries(&self) -> Vec<Entry> {
        self.handles().filter_map(|handle| self.entry(handle).ok()).collect()
    }

    /// Makes a handle with no level and no details.
    pub(crate) fn insert(&self, target: u64) -> Result<u64> {
        self.insert_with(target, 0, Details::default())
    }

    #[inline]
    pub(crate) fn insert_with(&self, target: u64, level: u8, details: Details) -> Result<u64> {
        let slot = take_free_slot().map_or_else(make_slot, Ok)?;
        let handle = (slot.handle.load(Relaxed) ^ 1) + (1 << INDEX_BITS);
        // Pairs with the fence in `read`: who sees the new values also sees the old handle gone.
        fence(Release);
        slot.owner.store(self.owner, Relaxed);
        slot.target.store(target, Relaxed);
        slot.level.store(handle & !INDEX | u64::from(level), Relaxed);
        for (detail, value) in slot.details.iter().zip(details) {
            detail.store(value, Relaxed);
        }
        slot.payload.iter().for_each(|word| word.store(0, Relaxed));
        slot.handle.store(handle, Release);
        Ok(handle)
    }

    /// Two threads never remove one handle at once: the plugin lets only one of them free it.
    #[inline]
    pub(crate) fn remove(&self, handle: u64) {
        let Some(slot) = live_slot(handle).filter(|slot| self.owns(slot)) else { return };
        slot.handle.store(handle ^ 1, Relaxed);
        // As in `insert_with`.
        fence(Release);
        slot.owner.store(0, Relaxed);
        // A slot whose generations are spent is never used again.
        if handle < !INDEX {
            _ = FREE.fetch_update(AcqRel, Relaxed, |top| {
                slot.target.store(top & INDEX, Relaxed);
                Some((top | INDEX).wrapping_add(1) | ((handle & INDEX) + 1))
            });
        }
    }

    pub(crate) fn raise_level(&self, handle: u64, level: u8) {
        if let Some(slot) = live_slot(handle).filter(|slot| self.owns(slot)) {
            slot.level.fetch_max(handle & !INDEX | u64::from(level), Relaxed);
        }
    }

    /// Points a handle at another plugin's.
    pub(crate) fn retarget(&mut self, handle: u64, target: u64) {
        if let Some(slot) = live_slot(handle).filter(|slot| self.owns(slot)) {
            slot.target.store(target, Relaxed);
        }
    }
}

impl Drop for Handles {
    fn drop(&mut self) {
        self.handles().for_each(|handle| self.remove(handle));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stale_and_foreign_handles_match_nothing() {
        let (own, other) = (Handles::new("buffer"), Handles::new("buffer"));
        let (first, foreign) = (own.insert(7).unwrap(), other.insert(8).unwrap());
        own.remove(first);
        let second = own.insert(9).unwrap();
        own.remove(first);
        own.remove(foreign);
        own.raise_level(first, 2);
        assert_eq!((own.target(second), other.target(foreign)), (Ok(9), Ok(8)));
        assert_eq!(own.entry(second).unwrap().level, 0);
        for handle in [0, 1, first, first ^ 1, foreign, u64::MAX, second + 1] {
            assert_eq!(own.target(handle).unwrap_err().status, MAAR_INVALID_HANDLE);
        }
    }

    #[test]
    fn entries_span_segments() {
        let own = Handles::new("buffer");
        let insert = |i| own.insert_with(i, 1, [i * 2; 4]).unwrap();
        let handles = Vec::from_iter((0..5000).map(insert));
        own.remove(handles[0]);
        insert(5000);
        let mut found = Vec::from_iter(own.entries().iter().map(|e| (e.target, e.details[3])));
        found.sort_unstable();
        assert!(found.into_iter().eq((1..=5000).map(|i| (i, i * 2))));
    }

    #[test]
    fn a_payload_ends_with_its_handle_or_its_device() {
        let own = Handles::new("buffer");
        let [freed, kept] = [1, 2].map(|target| own.insert_with(target, 0, [64; 4]).unwrap());
        set_payload(freed, [3, 4]);
        assert_eq!(payload(freed), Some(([3, 4], 64)));
        own.remove(freed);
        assert_eq!(payload(own.insert(5).unwrap()), Some(([0, 0], 0)));
        drop(own);
        assert_eq!([freed, kept].map(payload), [None, None]);
    }

    #[test]
    fn threads_never_share_a_slot_and_free_ones_are_used_again() {
        let own = &Handles::new("buffer");
        std::thread::scope(|scope| {
            for thread in 0..4 {
                scope.spawn(move || {
                    for _ in 0..20_000 {
                        let targets = [0, 1, 2].map(|i| thread * 3 + i);
                        for (handle, target) in targets.map(|t| (own.insert(t).unwrap(), t)) {
                            assert_eq!(own.target(handle), Ok(target));
                            own.remove(handle);
                        }
                    }
                });
            }
        });
        assert!(SLOTS_MADE.load(Relaxed) < 10_000);
    }
}
