//! Cuts buffers from slabs of device memory.
//!
//! A freed block can be taken again at once: it carries the level of its last use, so its new work
//! is ordered after its old.

#![forbid(unsafe_code)]

use crate::command::{Level, MemoryId, MemoryKind, Place};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// Blocks start at multiples of this, the largest binding alignment that Vulkan allows.
pub(super) const GRANULE: u64 = 256;
/// Size classes for each doubling. Rounding up wastes under a sixteenth.
const STEPS: u64 = 16;
/// Taking a block that is still in use would tie its new work to its old. So this many of a size
/// take turns, if they are small enough for their kernels to gain by running together.
const MOST_BUSY: usize = 8;
const LARGEST_BUSY_BYTES: u64 = 1 << 20;
/// At the pool's bound, a small block may lie in a large one's slab of up to this many usual slabs.
const MOST_LENT_SLABS: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub(crate) place: Place,
    /// No command of a higher level touches it.
    pub(crate) last_use: Level,
}

/// Which blocks a slab is for. Large ones have their own, so that no small one pins a huge slab.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    Small,
    Large,
    /// For a program that has shown that it needs the same memory for each in turn.
    Any,
}

pub(crate) struct Pool {
    slab_bytes: u64,
    /// Whether commands that share no memory can run together.
    takes_turns: bool,
    /// Freed small blocks by size class, kept whole so that taking one again is a pop.
    recent: Vec<Class>,
    /// The other free blocks, merged with their neighbours.
    by_place: BTreeMap<(MemoryId, u64), Block>,
    by_size: BTreeSet<(Purpose, u64, MemoryId, u64)>,
    slabs: BTreeMap<MemoryId, Slab>,
}

#[derive(Default)]
struct Class {
    ready: Vec<Block>,
    /// Those used above the level `settled`, the oldest first.
    busy: VecDeque<Block>,
    settled: Level,
}

#[derive(Clone, Copy)]
struct Slab {
    bytes: u64,
    purpose: Purpose,
}

impl Pool {
    pub(crate) fn new(slab_bytes: u64, takes_turns: bool) -> Self {
        Self {
            slab_bytes,
            takes_turns,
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

    pub(crate) fn purpose(&self, size: u64) -> Purpose {
        if self.is_large(size) { Purpose::Large } else { Purpose::Small }
    }

    /// What a slab is for that begins with a block of `size`.
    pub(crate) fn purpose_of_slab(&self, bytes: u64, size: u64) -> Purpose {
        if self.is_large(size) && bytes > snug(size) { Purpose::Any } else { self.purpose(size) }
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

    /// Takes a block of a size from `block_size`, if the slabs have room. Levels up to `settled`
    /// are complete.
    #[inline]
    pub(crate) fn take(&mut self, size: u64, settled: Level) -> Option<Block> {
        self.take_recent(size, settled).or_else(|| self.cut(size)).or_else(|| {
            self.merge_recent();
            self.cut(size)
        })
    }

    #[inline]
    fn take_recent(&mut self, size: u64, settled: Level) -> Option<Block> {
        let index = self.class(size)?;
        let class = self.recent.get_mut(index)?;
        if class.settled != settled && !class.busy.is_empty() {
            class.settle(settled);
        }
        match class.busy.len() {
            _ if !class.ready.is_empty() => class.ready.pop(),
            0 => None,
            MOST_BUSY.. => class.busy.pop_front(),
            _ => self.cut(size).or_else(|| self.recent[index].busy.pop_front()),
        }
    }

    /// As `take` after that failed, from a slab that is meant for blocks of the other kind.
    pub(crate) fn borrow(&mut self, size: u64) -> Option<Block> {
        match self.purpose(size) {
            Purpose::Small => {
                self.cut_from(Purpose::Large, size, MOST_LENT_SLABS * self.slab_bytes)
            }
            _ => self.cut_from(Purpose::Small, size, u64::MAX),
        }
    }

    #[inline]
    pub(crate) fn give(&mut self, block: Block, settled: Level) {
        let size = block.place.bytes();
        // A block that another build cut may be of a size between two classes.
        let class = self.class(size).filter(|_| self.block_size(size) == size);
        let Some(class) = class else { return self.merge(block) };
        if self.recent.len() <= class {
            self.recent.resize_with(class + 1, Class::default);
        }
        if block.last_use > settled && self.takes_turns && size <= LARGEST_BUSY_BYTES {
            self.recent[class].busy.push_back(block);
        } else {
            self.recent[class].ready.push(block);
        }
    }

    pub(crate) fn add_slab(&mut self, memory: MemoryId, bytes: u64, purpose: Purpose) {
        self.slabs.insert(memory, Slab { bytes, purpose });
        self.insert(Block { place: Place { memory, start: 0, end: bytes }, last_use: 0 });
    }

    /// Adds a slab of which no part is free until it is merged.
    pub(crate) fn add_full_slab(&mut self, memory: MemoryId, bytes: u64, purpose: Purpose) {
        self.slabs.insert(memory, Slab { bytes, purpose });
    }

    pub(crate) fn slabs(&self) -> impl Iterator<Item = (MemoryId, Purpose)> {
        self.slabs.iter().map(|(&memory, slab)| (memory, slab.purpose))
    }

    /// As `add_full_slab`, for one whose purpose is not known.
    pub(crate) fn add_taken_slab(&mut self, memory: MemoryId, bytes: u64) {
        let purpose = if bytes > self.slab_bytes { Purpose::Large } else { Purpose::Small };
        self.add_full_slab(memory, bytes, purpose);
    }

    /// Keeps a slab that has no free part for blocks like this one of it.
    pub(crate) fn devote_to(&mut self, block: Place) {
        let purpose = self.purpose_of_slab(self.slabs[&block.memory].bytes, block.bytes());
        self.slabs.entry(block.memory).and_modify(|slab| slab.purpose = purpose);
    }

    /// The block that holds `bytes` at an offset of a slab, if one can lie there.
    pub(crate) fn block_at(&self, slab: Place, offset: u64, bytes: u64) -> Option<Place> {
        let fits = offset.is_multiple_of(GRANULE) && bytes <= slab.bytes();
        fits.then(|| slab.part(offset, self.block_size(bytes)))?
    }

    /// The slabs that hold no buffer.
    pub(crate) fn empty_slabs(&mut self) -> Vec<Block> {
        self.merge_recent();
        let whole = |(&memory, slab): (&MemoryId, &Slab)| {
            self.by_place.get(&(memory, 0)).filter(|block| block.place.end == slab.bytes).copied()
        };
        self.slabs.iter().filter_map(whole).collect()
    }

    /// Takes out one of those.
    pub(crate) fn remove_slab(&mut self, slab: Block) {
        self.remove(slab);
        self.slabs.remove(&slab.place.memory);
    }

    fn cut(&mut self, size: u64) -> Option<Block> {
        let most = if self.is_large(size) { snug(size) } else { u64::MAX };
        let own = self.cut_from(self.purpose(size), size, most);
        own.or_else(|| self.cut_from(Purpose::Any, size, u64::MAX))
    }

    /// Cuts from the smallest free block that fits, if its slab is no larger than `most`.
    fn cut_from(&mut self, purpose: Purpose, size: u64, most: u64) -> Option<Block> {
        let lowest = MemoryId { kind: MemoryKind::Device, index: 0 };
        let fit = self.by_size.range((purpose, size, lowest, 0)..).next();
        let &(_, _, memory, start) =
            fit.filter(|fit| fit.0 == purpose && self.slabs[&fit.2].bytes <= most)?;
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

    fn size_key(&self, place: Place) -> (Purpose, u64, MemoryId, u64) {
        (self.slabs[&place.memory].purpose, place.bytes(), place.memory, place.start)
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

/// The largest slab that a large block may take. What it leaves would be lost to the pool's bound.
fn snug(size: u64) -> u64 {
    size + size / 6
}

impl Class {
    fn pop(&mut self) -> Option<Block> {
        self.ready.pop().or_else(|| self.busy.pop_back())
    }

    /// Sorted, they go out in the same order each time, so that repeated work repeats its commands.
    fn settle(&mut self, settled: Level) {
        let before = self.ready.len();
        self.ready.extend(self.busy.iter().filter(|block| block.last_use <= settled));
        self.busy.retain(|block| block.last_use > settled);
        let key = |block: &Block| std::cmp::Reverse((block.place.memory, block.place.start));
        self.ready[before..].sort_unstable_by_key(key);
        self.settled = settled;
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
            let mut pool = Pool::new(1 << 20, true);
            let (mut live, mut freed, mut slabs) = (Vec::<Block>::new(), Vec::<Block>::new(), 0);
            for (ticket, (bits, random, frees)) in (1u64..).zip(steps) {
                if frees && !live.is_empty() {
                    let block = live.swap_remove(random as usize % live.len());
                    freed.push(Block { last_use: ticket, ..block });
                    pool.give(freed[freed.len() - 1], ticket & !15);
                    continue;
                }
                let bytes = random % (1 << bits);
                let size = pool.block_size(bytes);
                prop_assert!(size >= bytes && size <= bytes + (bytes / 16).max(256) + 256);
                let block = pool.take(size, ticket & !15).unwrap_or_else(|| {
                    let memory = MemoryId { kind: MemoryKind::Device, index: slabs };
                    slabs += 1;
                    pool.add_slab(memory, pool.slab_size(size), pool.purpose(size));
                    pool.take(size, 0).unwrap()
                });
                prop_assert!(block.place.bytes() == size && block.place.start.is_multiple_of(GRANULE));
                prop_assert!(!live.iter().any(|other| other.place.overlaps(&block.place)));
                for old in freed.iter().filter(|old| old.place.overlaps(&block.place)) {
                    prop_assert!(block.last_use >= old.last_use);
                }
                live.push(block);
            }
            live.into_iter().for_each(|block| pool.give(block, 0));
            prop_assert_eq!(pool.empty_slabs().len(), slabs as usize);
        }
    }
}
