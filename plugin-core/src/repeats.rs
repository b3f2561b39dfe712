//! Notices batches that come again, whose recording a back end can keep and resubmit.

use crate::{Batch, Command};
use std::hash::BuildHasher;

const REMEMBERED: usize = 512;

/// The hashes of recent batches.
pub struct Repeats(Box<[u64; REMEMBERED]>);

pub struct Sighting {
    /// Equal for equal batches. Compare the batches themselves before trusting it.
    pub hash: u64,
    /// Whether it came before, and so is likely to come again.
    pub again: bool,
}

impl Default for Repeats {
    fn default() -> Self {
        Self(Box::new([0; REMEMBERED]))
    }
}

impl Repeats {
    /// `None` for a batch that can't be reused, as it needs more than its recording.
    pub fn see(&mut self, batch: &Batch) -> Option<Sighting> {
        let spills =
            |command: &Command| matches!(command, Command::Dispatch(d) if d.spill.is_some());
        if batch.timed || batch.commands.iter().any(spills) {
            return None;
        }
        let hash = rustc_hash::FxBuildHasher.hash_one(batch);
        let before = std::mem::replace(&mut self.0[hash as usize % REMEMBERED], hash);
        Some(Sighting { hash, again: before == hash })
    }
}
