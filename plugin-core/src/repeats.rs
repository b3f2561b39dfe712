//! Notices work that comes again, and keeps what a back end made of it: command buffers or graphs.

use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::{BuildHasher, Hash};

const REMEMBERED: usize = 4096;
/// What is kept gives up its place only after this many sightings have passed it by. Evicting the
/// least recent at once would remake everything in a cycle that is longer than the cache.
const STALE_AFTER: u64 = 4096;

pub struct Repeats<K, V> {
    /// The hashes of recent work of which nothing is kept, and how often each came.
    candidates: Vec<(u64, u8)>,
    kept: FxHashMap<u64, Kept<K, V>>,
    sightings_to_keep: u8,
    most_kept: usize,
    most_weight: usize,
    weight: usize,
    /// Counts the sightings.
    clock: u64,
    next_sweep: u64,
}

struct Kept<K, V> {
    work: K,
    made: V,
    weight: usize,
    last_use: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting {
    /// [`Repeats::get`] takes this hash.
    Kept(u64),
    /// [`Repeats::keep`] takes this hash.
    WorthKeeping(u64),
    Rare,
}

impl<K: Hash + Eq, V> Repeats<K, V> {
    pub fn new(sightings_to_keep: u8, most_kept: usize, most_weight: usize) -> Self {
        let (candidates, kept) = (vec![(0, 0); REMEMBERED], FxHashMap::default());
        Self {
            candidates,
            kept,
            sightings_to_keep,
            most_kept,
            most_weight,
            weight: 0,
            clock: 0,
            next_sweep: 0,
        }
    }

    /// `evict` gets what must make room for this work.
    #[inline]
    pub fn see(&mut self, work: &K, weight: usize, mut evict: impl FnMut(V)) -> Sighting {
        self.clock += 1;
        let hash = FxBuildHasher.hash_one(work);
        match self.kept.get_mut(&hash) {
            Some(kept) if kept.work == *work => {
                kept.last_use = self.clock;
                return Sighting::Kept(hash);
            }
            Some(_) => return Sighting::Rare,
            None => {}
        }
        let candidate = &mut self.candidates[hash as usize % REMEMBERED];
        *candidate = (hash, if candidate.0 == hash { candidate.1 + 1 } else { 1 });
        if candidate.1 < self.sightings_to_keep {
            return Sighting::Rare;
        }
        candidate.1 = 0;
        let fits = |this: &Self| {
            this.kept.len() < this.most_kept && this.weight + weight <= this.most_weight
        };
        if !fits(self) && self.clock >= self.next_sweep {
            for (_, stale) in
                self.kept.extract_if(|_, kept| kept.last_use + STALE_AFTER <= self.clock)
            {
                self.weight -= stale.weight;
                evict(stale.made);
            }
            self.next_sweep = self.clock + self.most_kept as u64;
        }
        if fits(self) { Sighting::WorthKeeping(hash) } else { Sighting::Rare }
    }

    #[inline]
    pub fn get(&mut self, hash: u64) -> Option<&mut V> {
        self.kept.get_mut(&hash).map(|kept| &mut kept.made)
    }

    pub fn keep(&mut self, hash: u64, work: K, weight: usize, made: V) {
        self.weight += weight;
        self.kept.insert(hash, Kept { work, made, weight, last_use: self.clock });
    }

    /// Gives up all that is kept.
    pub fn clear(&mut self) -> impl Iterator<Item = V> {
        self.weight = 0;
        self.kept.drain().map(|(_, kept)| kept.made)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the work was found kept.
    fn see(repeats: &mut Repeats<u32, ()>, work: u32) -> bool {
        let sighting = repeats.see(&work, 1, drop);
        if let Sighting::WorthKeeping(hash) = sighting {
            repeats.keep(hash, work, 1, ());
        }
        matches!(sighting, Sighting::Kept(_))
    }

    #[test]
    fn a_cycle_longer_than_the_cache_keeps_a_part_and_new_work_takes_over_in_time() {
        let repeats = &mut Repeats::new(2, 8, 8);
        let mut round =
            |works: std::ops::Range<u32>| works.filter(|&work| see(repeats, work)).count();
        assert_eq!([(); 4].map(|()| round(0..12)), [0, 0, 8, 8]);
        assert_eq!((0..1100).map(|_| round(20..24)).last(), Some(4));
    }
}
