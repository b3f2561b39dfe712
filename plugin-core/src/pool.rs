//! Cuts buffers from slabs of device memory.
//!
//! A freed block can be taken again at once: hazards are tracked in physical memory, so the
//! scheduler orders its new work after its old.

#![forbid(unsafe_code)]

use crate::command::{MemoryId, Place, Ticket};
use std::collections::{BTreeMap, BTreeSet};

/// Blocks start at multiples of this, the largest binding alignment that Vulkan allows.
const GRANULE: u64 = 256;
/// Size classes for each doubling. Rounding up wastes under a sixteenth.
const STEPS: u64 = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub(crate) place: Place,
    /// No later batch touches it.
    pub(crate) last_use: Ticket,
}

pub(crate) struct Pool {
    slab_bytes: u64,
    /// Freed small blocks by size class, kept whole so that taking one again is a pop.
    recent: Vec<Vec<Block>>,
    /// The other free blocks, merged with their neighbours.
    by_place: BTreeMap<(MemoryId, u64), Block>,
    by_size: BTreeSet<(bool, u64, MemoryId, u64)>,
    slabs: BTreeMap<MemoryId, Slab>,
}

#[derive(Clone, Copy)]
struct Slab {
    bytes: u64,
    /// Large blocks have slabs of their own, so that no small one can pin a huge slab.
    for_large: bool,
}

impl Pool {
    pub(crate) fn new(slab_bytes: u64) -> Self {
        Self {
            slab_bytes,
            recent: Vec::new(),
            by_place: BTreeMap::new(),
            by_size: BTreeSet::new(),
            slabs: BTreeMap::new(),
        }
    }

    pub(crate) fn slab_count(&self) -> u64 {
        self.slabs.len() as u64
    }

    fn is_large(&self, size: u64) -> bool {
        size > self.slab_bytes / 4
    }

    /// The size of the block that holds `bytes`.
    #[inline]
    pub(crate) fn block_size(&self, bytes: u64) -> u64 {
        let size = bytes.max(1).next_multiple_of(GRANULE);
        // The step stops growing, so that a buffer near the device's limit still fits.
        let step = ((1 << size.ilog2()) / STEPS).clamp(GRANULE, 1 << 20);
        (size + step - 1) & !(step - 1)
    }

    /// The size of a new slab for blocks of `size`: a whole number of them.
    pub(crate) fn slab_size(&self, size: u64) -> u64 {
        if self.is_large(size) { size } else { self.slab_bytes / size * size }
    }

    /// The class of a block that `recent` keeps.
    #[inline]
    fn class(&self, size: u64) -> Option<usize> {
        let shift = (size / GRANULE / STEPS).checked_ilog2().unwrap_or(0);
        let class = u64::from(shift) * STEPS + ((size / GRANULE) >> shift);
        (!self.is_large(size) && size <= STEPS << 20).then_some(class as usize)
    }

    /// Takes a block of a size from `block_size`, if the slabs have room.
    #[inline]
    pub(crate) fn take(&mut self, size: u64) -> Option<Block> {
        let recent = self.class(size).and_then(|class| self.recent.get_mut(class)?.pop());
        recent.or_else(|| self.cut(size)).or_else(|| {
            self.merge_recent();
            self.cut(size)
        })
    }

    #[inline]
    pub(crate) fn give(&mut self, block: Block) {
        let Some(class) = self.class(block.place.bytes()) else { return self.merge(block) };
        if self.recent.len() <= class {
            self.recent.resize_with(class + 1, Vec::new);
        }
        self.recent[class].push(block);
    }

    /// Adds a slab that was made for a block of `size`.
    pub(crate) fn add_slab(&mut self, memory: MemoryId, bytes: u64, size: u64) {
        self.slabs.insert(memory, Slab { bytes, for_large: self.is_large(size) });
        self.insert(Block { place: Place { memory, start: 0, end: bytes }, last_use: 0 });
    }

    /// Adds a slab of which no part is free until it is merged.
    pub(crate) fn add_taken_slab(&mut self, memory: MemoryId, bytes: u64) {
        self.slabs.insert(memory, Slab { bytes, for_large: bytes > self.slab_bytes });
    }

    /// Keeps a slab that has no free part for blocks like this one of it.
    pub(crate) fn devote_to(&mut self, block: Place) {
        let for_large = self.is_large(block.bytes());
        self.slabs.entry(block.memory).and_modify(|slab| slab.for_large = for_large);
    }

    /// The block that holds `bytes` at an offset of a slab, if one can lie there.
    pub(crate) fn block_at(&self, slab: Place, offset: u64, bytes: u64) -> Option<Place> {
        let fits = offset.is_multiple_of(GRANULE) && bytes <= slab.bytes();
        fits.then(|| slab.part(offset, self.block_size(bytes)))?
    }

    /// Takes out unused slabs, until `wanted` bytes are found or none is left.
    pub(crate) fn take_empty_slabs(&mut self, wanted: u64) -> Vec<Block> {
        self.merge_recent();
        let (mut found, mut taken) = (0, Vec::new());
        for (memory, slab) in self.slabs.clone() {
            let whole = self.by_place.get(&(memory, 0)).filter(|b| b.place.end == slab.bytes);
            if let Some(&block) = whole.filter(|_| found < wanted) {
                self.remove(block);
                self.slabs.remove(&memory);
                found += slab.bytes;
                taken.push(block);
            }
        }
        taken
    }

    /// Cuts from the smallest free block that fits.
    fn cut(&mut self, size: u64) -> Option<Block> {
        let large = self.is_large(size);
        let lowest = MemoryId { kind: crate::MemoryKind::Device, index: 0 };
        let fit = self.by_size.range((large, size, lowest, 0)..).next();
        let &(_, _, memory, start) = fit.filter(|fit| fit.0 == large)?;
        let mut block = self.by_place[&(memory, start)];
        self.remove(block);
        let mut rest = block;
        (block.place.end, rest.place.start) = (start + size, start + size);
        if rest.place.bytes() > 0 {
            self.insert(rest);
        }
        Some(block)
    }

    fn merge_recent(&mut self) {
        for class in 0..self.recent.len() {
            while let Some(block) = self.recent[class].pop() {
                self.merge(block);
            }
        }
    }

    /// Frees a block of any size.
    pub(crate) fn merge(&mut self, mut block: Block) {
        let Place { memory, start, end } = block.place;
        let before = self.by_place.range((memory, 0)..(memory, start)).next_back();
        let before = before.map(|(_, &b)| b).filter(|b| b.place.end == start);
        for neighbour in before.into_iter().chain(self.by_place.get(&(memory, end)).copied()) {
            self.remove(neighbour);
            block.place.start = block.place.start.min(neighbour.place.start);
            block.place.end = block.place.end.max(neighbour.place.end);
            block.last_use = block.last_use.max(neighbour.last_use);
        }
        self.insert(block);
    }

    fn size_key(&self, place: Place) -> (bool, u64, MemoryId, u64) {
        (self.slabs[&place.memory].for_large, place.bytes(), place.memory, place.start)
    }

    fn insert(&mut self, block: Block) {
        self.by_size.insert(self.size_key(block.place));
        self.by_place.insert((block.place.memory, block.place.start), block);
    }

    fn remove(&mut self, block: Block) {
        self.by_size.remove(&self.size_key(block.place));
        self.by_place.remove(&(block.place.memory, block.place.start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: proptest::test_runner::RngSeed::Fixed(2),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn blocks_stay_apart_remember_their_use_and_all_come_back(
            steps in prop::collection::vec((0..21u32, any::<u64>(), any::<bool>()), 1..200),
        ) {
            let mut pool = Pool::new(1 << 20);
            let (mut live, mut freed, mut slabs) = (Vec::<Block>::new(), Vec::<Block>::new(), 0);
            for (ticket, (bits, random, frees)) in (1..).zip(steps) {
                if frees && !live.is_empty() {
                    let block = live.swap_remove(random as usize % live.len());
                    freed.push(Block { last_use: ticket, ..block });
                    pool.give(freed[freed.len() - 1]);
                    continue;
                }
                let bytes = random % (1 << bits);
                let size = pool.block_size(bytes);
                prop_assert!(size >= bytes && size <= bytes + (bytes / 16).max(256) + 256);
                let block = pool.take(size).unwrap_or_else(|| {
                    let memory = MemoryId { kind: crate::MemoryKind::Device, index: slabs };
                    slabs += 1;
                    pool.add_slab(memory, pool.slab_size(size), size);
                    pool.take(size).unwrap()
                });
                prop_assert!(block.place.bytes() == size && block.place.start.is_multiple_of(GRANULE));
                prop_assert!(!live.iter().any(|other| other.place.overlaps(&block.place)));
                for old in freed.iter().filter(|old| old.place.overlaps(&block.place)) {
                    prop_assert!(block.last_use >= old.last_use);
                }
                live.push(block);
            }
            live.into_iter().for_each(|block| pool.give(block));
            prop_assert_eq!(pool.take_empty_slabs(u64::MAX).len(), slabs as usize);
        }
    }
}
