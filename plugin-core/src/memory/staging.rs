//! Bookkeeping for staging memory: a ring for small uploads, and chunks lent to transfers.

#![forbid(unsafe_code)]

use crate::command::{Level, MemoryId, MemoryKind, Place};
use std::collections::VecDeque;

pub(crate) const RING_BYTES: u64 = 1 << 20;
/// Transfers up to this size use the ring or a small chunk, and copy under the device's lock.
pub(crate) const SMALL_BYTES: u64 = 64 << 10;
/// Larger ones go in pieces of this size, so that the CPU's copy overlaps the device's.
pub(crate) const CHUNK_BYTES: u64 = 4 << 20;
/// A transfer waits for a chunk rather than make one more than this.
const MOST_CHUNKS: usize = 8;
/// The largest alignment that Vulkan may ask of a binding.
const ALIGNMENT: u64 = 256;

/// Space that is reused in the order in which it was taken. Positions grow without wrapping.
#[derive(Default)]
pub(crate) struct Ring {
    head: u64,
    taken: u64,
    /// Ascending levels that hold space, and where that space starts.
    holders: VecDeque<(Level, u64)>,
}

impl Ring {
    /// Takes space for a command and gives its offset, or the level to wait for first. `hold` must
    /// follow, with the command's level.
    pub(crate) fn take(&mut self, bytes: u64, completed: Level) -> Result<u64, Level> {
        while self.holders.front().is_some_and(|&(holder, _)| holder <= completed) {
            self.holders.pop_front();
        }
        // Starting afresh makes repeated work repeat its commands, which can then be reused.
        let mut start = if self.holders.is_empty() { 0 } else { self.head };
        if start % RING_BYTES + bytes > RING_BYTES {
            start = start.next_multiple_of(RING_BYTES);
        }
        if let Some(&(oldest, tail)) = self.holders.front()
            && start + bytes > tail + RING_BYTES
        {
            return Err(oldest);
        }
        (self.taken, self.head) = (start, (start + bytes).next_multiple_of(ALIGNMENT));
        Ok(start % RING_BYTES)
    }

    /// The space that was taken last is in use until this level is complete.
    pub(crate) fn hold(&mut self, level: Level) {
        if self.holders.back().is_none_or(|&(holder, _)| holder < level) {
            self.holders.push_back((level, self.taken));
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Chunk {
    pub(crate) memory: MemoryId,
    pub(crate) bytes: u64,
    /// No command of a higher level touches it.
    pub(crate) last_use: Level,
}

impl Chunk {
    pub(crate) fn place(&self) -> Place {
        Place { memory: self.memory, start: 0, end: self.bytes }
    }
}

/// The chunks that no transfer holds.
#[derive(Default)]
pub(crate) struct Chunks(Vec<Chunk>);

impl Chunks {
    /// Lends the chunk to use next, which may need a wait. `None` means: make a new one.
    pub(crate) fn lend(&mut self, kind: MemoryKind, bytes: u64, completed: Level) -> Option<Chunk> {
        let fitting =
            || self.0.iter().enumerate().filter(|(_, c)| (c.memory.kind, c.bytes) == (kind, bytes));
        let (index, chunk) =
            fitting().min_by_key(|(_, c)| (c.last_use.max(completed), c.memory))?;
        (chunk.last_use <= completed || fitting().count() >= MOST_CHUNKS)
            .then(|| self.0.swap_remove(index))
    }

    pub(crate) fn give_back(&mut self, chunk: Chunk) {
        self.0.push(chunk);
    }

    pub(crate) fn memories(&self) -> impl Iterator<Item = MemoryId> {
        self.0.iter().map(|chunk| chunk.memory)
    }

    pub(crate) fn take_all(&mut self) -> Vec<Chunk> {
        std::mem::take(&mut self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: proptest::test_runner::RngSeed::Fixed(3),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_ring_never_hands_out_space_that_a_batch_holds(
            steps in prop::collection::vec((1..=SMALL_BYTES, 0..8u8), 1..300),
        ) {
            let (mut ring, mut held) = (Ring::default(), Vec::new());
            let (mut ticket, mut completed) = (1, 0);
            for (bytes, event) in steps {
                ticket += u64::from(event == 0);
                let start = loop {
                    match ring.take(bytes, completed) {
                        Ok(start) => break start,
                        Err(oldest) => (completed, ticket) = (oldest, ticket.max(oldest + 1)),
                    }
                };
                ring.hold(ticket);
                held.retain(|&(holder, _, _)| holder > completed);
                prop_assert!(start + bytes <= RING_BYTES && start.is_multiple_of(ALIGNMENT));
                prop_assert!(held.iter().all(|&(_, from, to)| to <= start || start + bytes <= from));
                held.push((ticket, start, start + bytes));
            }
        }
    }
}
