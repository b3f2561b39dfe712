//! Generational handles for buffers' `device` fields, with no lock and no steady allocation.

use crate::services::memory::Memory;
use crate::services::slots::{Slots, join, next_generation, split};
use maar_host::Buffer;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

pub(super) static HANDLES: Handles = Handles::new();

#[derive(Default)]
struct Record {
    /// Moves on when the record is taken and when it is given back.
    generation: AtomicU32,
    /// While it is free: the index of the next free record plus 1, or 0.
    next: AtomicU32,
    serial: AtomicU64,
    buffer: AtomicU64,
    bytes: AtomicU64,
    origin: AtomicU64,
    wrapped: AtomicBool,
    aliased: AtomicBool,
    zeros: AtomicBool,
}

impl Record {
    #[inline]
    fn memory(&self) -> Memory {
        Memory {
            serial: self.serial.load(Relaxed),
            buffer: Buffer::from_raw(self.buffer.load(Relaxed)),
            bytes: self.bytes.load(Relaxed),
            origin: self.origin.load(Relaxed),
            wrapped: self.wrapped.load(Relaxed),
            aliased: self.aliased.load(Relaxed),
            zeros: self.zeros.load(Relaxed),
            address: 0,
        }
    }
}

pub(crate) struct Handles {
    records: Slots<Record>,
    count: AtomicU32,
    /// The top of the stack of free records, as in `Record::next`, below a count of pushes, which
    /// keeps a pop from mistaking a record that has come back.
    free: AtomicU64,
}

impl Handles {
    pub(crate) const fn new() -> Self {
        Self { records: Slots::new(), count: AtomicU32::new(0), free: AtomicU64::new(0) }
    }

    pub(crate) fn insert(&self, memory: Memory) -> u64 {
        let popped = self.free.fetch_update(AcqRel, Acquire, |top| {
            let (pushes, link) = split(top);
            Some(join(pushes, self.records.get(link.checked_sub(1)?)?.next.load(Relaxed)))
        });
        let index =
            popped.map_or_else(|_| self.count.fetch_add(1, Relaxed), |top| split(top).1 - 1);
        let record = self.records.get_or_grow(index);
        record.serial.store(memory.serial, Relaxed);
        record.buffer.store(memory.buffer.to_raw(), Relaxed);
        record.bytes.store(memory.bytes, Relaxed);
        record.origin.store(memory.origin, Relaxed);
        record.wrapped.store(memory.wrapped, Relaxed);
        record.aliased.store(memory.aliased, Relaxed);
        record.zeros.store(memory.zeros, Relaxed);
        let generation = next_generation(record.generation.load(Relaxed));
        record.generation.store(generation, Release);
        join(generation, index)
    }

    /// The caller may write to the memory, so it no longer counts as zeros.
    #[inline]
    pub(crate) fn get(&self, handle: u64) -> Option<Memory> {
        let record = self.record(handle)?;
        if record.zeros.load(Relaxed) {
            record.zeros.store(false, Relaxed);
        }
        Some(record.memory())
    }

    pub(crate) fn note_alias(&self, handle: u64) {
        self.record(handle).inspect(|record| record.aliased.store(true, Relaxed));
    }

    #[inline]
    pub(crate) fn remove(&self, handle: u64) -> Option<Memory> {
        let record = self.record(handle)?;
        let memory = record.memory();
        let (generation, index) = split(handle);
        record.generation.store(next_generation(generation), Relaxed);
        let _ = self.free.fetch_update(AcqRel, Acquire, |top| {
            let (pushes, link) = split(top);
            record.next.store(link, Relaxed);
            Some(join(pushes.wrapping_add(1), index + 1))
        });
        Some(memory)
    }

    #[inline]
    fn record(&self, handle: u64) -> Option<&Record> {
        let (generation, index) = split(handle);
        let record = self.records.get(index)?;
        (generation != 0 && record.generation.load(Acquire) == generation).then_some(record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(bytes: u64) -> Memory {
        Memory::new(1, Buffer::from_raw(1), crate::abi::shape::Span { bytes, origin: 0 })
    }

    #[test]
    fn a_removed_handle_stays_stale_when_its_record_is_reused() {
        let handles = Handles::new();
        let first = handles.insert(memory(1));
        handles.remove(first);
        let second = handles.insert(memory(2));
        handles.remove(first);
        assert_eq!(split(first).1, split(second).1);
        assert!(handles.get(first).is_none() && handles.get(7).is_none());
        assert_eq!(handles.get(second).unwrap().bytes, 2);
    }

    #[test]
    fn threads_never_share_a_record() {
        let handles = &Handles::new();
        std::thread::scope(|scope| {
            for thread in 0..4 {
                scope.spawn(move || {
                    for _ in 0..5000 {
                        let own = [0, 1, 2].map(|i| (handles.insert(memory(thread * 3 + i)), i));
                        for (handle, i) in own {
                            assert_eq!(handles.get(handle).unwrap().bytes, thread * 3 + i);
                            handles.remove(handle);
                        }
                    }
                });
            }
        });
        assert!(handles.count.load(Relaxed) <= 12);
    }
}
