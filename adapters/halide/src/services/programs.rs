//! The bounded cache of parsed modules, keyed by their content.
//!
//! Halide hands over a pipeline's source on every call and never says when the pipeline is gone.
//! Only the first call hashes it: the pipeline's state word then holds the module's id, and a call
//! just pins that id until it returns.

use super::devices::MOST_DEVICES;
use super::module::Module;
use super::slots::{Slots, join, next_generation, split};
use crate::abi::error::{Result, bail};
use parking_lot::Mutex;
use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

const DEFAULT_LIMIT: usize = 4096;

pub(crate) struct Cached {
    pub module: Module,
    /// For each kernel, its handle on each device.
    pub loaded: Vec<[Loaded; MOST_DEVICES]>,
    /// Whether a call of its pipeline has returned.
    pub has_returned: AtomicBool,
}

/// A kernel's handle, good while the device's serial number matches.
#[derive(Default)]
pub(crate) struct Loaded {
    pub serial: AtomicU64,
    pub kernel: AtomicU64,
}

#[derive(Default)]
struct Slot {
    /// The generation above the number of pins, or 0 while the slot is empty.
    state: AtomicU64,
    /// Spares the slot from the next sweep.
    used: AtomicBool,
    cached: UnsafeCell<Option<Cached>>,
}

// SAFETY: `cached` is written only under the index's lock while `state` is 0, and read only while
// the slot is pinned, which keeps `state` from becoming 0.
unsafe impl Sync for Slot {}

struct Index {
    ids: BTreeMap<[u8; 32], u64>,
    /// The hash and the kernel count of what each slot holds.
    contents: Vec<([u8; 32], usize)>,
    empty: Vec<u32>,
    kernels: usize,
    /// The slot that the sweep visits next.
    hand: usize,
}

pub(crate) struct Programs {
    slots: Slots<Slot>,
    index: Mutex<Index>,
    evictions: AtomicU64,
}

impl Programs {
    pub(crate) const fn new() -> Self {
        let index = Index {
            ids: BTreeMap::new(),
            contents: Vec::new(),
            empty: Vec::new(),
            kernels: 0,
            hand: 0,
        };
        Self { slots: Slots::new(), index: Mutex::new(index), evictions: AtomicU64::new(0) }
    }

    /// Keeps a module from eviction until `unpin`. False if it is gone.
    #[inline]
    pub(crate) fn pin(&self, id: u64) -> bool {
        let (generation, index) = split(id);
        let Some(slot) = self.slots.get(index).filter(|_| generation != 0) else { return false };
        let one_more = |state| (split(state).0 == generation).then(|| state + 1);
        slot.used.store(true, Relaxed);
        slot.state.fetch_update(Acquire, Relaxed, one_more).is_ok()
    }

    #[inline]
    pub(crate) fn unpin(&self, id: u64) {
        let (generation, index) = split(id);
        if let Some(slot) = self.slots.get(index) {
            let one_less = |state| is_pinned(state, generation).then(|| state - 1);
            let _ = slot.state.fetch_update(Release, Relaxed, one_less);
        }
    }

    /// The module of an id, if it is pinned.
    ///
    /// # Safety
    /// The pin outlives the reference.
    #[inline]
    pub(crate) unsafe fn pinned(&self, id: u64) -> Option<&Cached> {
        let (generation, index) = split(id);
        let slot = self.slots.get(index)?;
        // SAFETY: a pinned slot is not written.
        let cached = || unsafe { (*slot.cached.get()).as_ref() };
        is_pinned(slot.state.load(Acquire), generation).then(cached)?
    }

    pub(crate) fn contains(&self, id: u64) -> bool {
        let (generation, index) = split(id);
        self.slots.get(index).is_some_and(|slot| split(slot.state.load(Acquire)).0 == generation)
    }

    /// Grows whenever devices have programs to drop.
    pub(crate) fn evictions(&self) -> u64 {
        self.evictions.load(Acquire)
    }

    /// Finds or adds the module of a source, and gives its id, pinned.
    #[cold]
    pub(crate) fn load(
        &self,
        source: &[u8],
        parse: impl Fn(&[u8]) -> Result<Module>,
    ) -> Result<u64> {
        let hash = *blake3::hash(source).as_bytes();
        let find = |index: &Index| index.ids.get(&hash).copied().filter(|&id| self.pin(id));
        if let Some(id) = find(&self.index.lock()) {
            return Ok(id);
        }
        let (module, limit) = (parse(source)?, limit()?);
        let mut index = self.index.lock();
        if let Some(id) = find(&index) {
            return Ok(id);
        }
        let kernels = module.kernels.len().max(1);
        self.evict(&mut index, limit.saturating_sub(kernels));

        let at = index.empty.pop().unwrap_or_else(|| {
            index.contents.push(Default::default());
            index.contents.len() as u32 - 1
        });
        let slot = self.slots.get_or_grow(at);
        let loaded = module.kernels.iter().map(|_| Default::default()).collect();
        // SAFETY: the slot is empty, and the index is locked.
        unsafe { *slot.cached.get() = Some(Cached { module, loaded, has_returned: false.into() }) };
        // One count for all caches, so that a pipeline's word from one means nothing to another.
        static GENERATION: AtomicU32 = AtomicU32::new(0);
        let before = GENERATION.fetch_update(Relaxed, Relaxed, |last| Some(next_generation(last)));
        let generation = next_generation(before.unwrap_or(0));
        slot.used.store(false, Relaxed);
        slot.state.store(join(generation, 1), Release);
        let id = join(generation, at);
        index.contents[at as usize] = (hash, kernels);
        index.ids.insert(hash, id);
        index.kernels += kernels;
        Ok(id)
    }

    /// Drops modules that were not used lately, until at most `keep` kernels or only pinned ones
    /// are left.
    fn evict(&self, index: &mut Index, keep: usize) {
        for _ in 0..2 * index.contents.len() {
            if index.kernels <= keep {
                return;
            }
            let at = index.hand % index.contents.len();
            index.hand = at + 1;
            let slot = self.slots.get_or_grow(at as u32);
            let empty = |state| (state != 0 && split(state).1 == 0).then_some(0);
            if slot.used.swap(false, Relaxed)
                || slot.state.fetch_update(AcqRel, Acquire, empty).is_err()
            {
                continue;
            }
            // SAFETY: `state` is 0, and the index is locked.
            unsafe { *slot.cached.get() = None };
            let (hash, kernels) = index.contents[at];
            index.ids.remove(&hash);
            index.kernels -= kernels;
            index.empty.push(at as u32);
            self.evictions.fetch_add(1, Release);
        }
    }
}

#[inline]
fn is_pinned(state: u64, generation: u32) -> bool {
    matches!(split(state), (current, 1..) if current == generation)
}

/// How many kernels the cache holds.
fn limit() -> Result<usize> {
    let Some(text) = super::settings::environment("MAAR_PROGRAM_LIMIT") else {
        return Ok(DEFAULT_LIMIT);
    };
    match text.parse() {
        Ok(limit) => Ok(limit),
        Err(_) => bail!("MAAR_PROGRAM_LIMIT is {text:?}; give a number of kernels"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(programs: &Programs, number: usize) -> u64 {
        let parse = |source: &[u8]| Ok(Module::new(0, vec![source.to_vec()], Vec::new()));
        programs.load(&number.to_le_bytes(), parse).unwrap()
    }

    #[test]
    fn equal_sources_share_a_module() {
        let programs = Programs::new();
        let first = load(&programs, 1);
        assert_ne!(load(&programs, 2), first);
        assert_eq!(load(&programs, 1), first);
    }

    #[test]
    fn eviction_spares_pinned_and_busy_modules_and_an_evicted_id_stays_stale() {
        let programs = Programs::new();
        let [pinned, busy, idle] = [0, 1, 2].map(|number| load(&programs, number));
        programs.unpin(busy);
        programs.unpin(idle);
        for number in 3..3 * DEFAULT_LIMIT {
            assert!(programs.pin(busy));
            programs.unpin(busy);
            programs.unpin(load(&programs, number));
        }
        assert_eq!(programs.index.lock().contents.len(), DEFAULT_LIMIT);
        assert!(programs.contains(pinned) && !programs.contains(idle) && !programs.pin(idle));
        assert!(!programs.pin(0));
    }
}
