//! When the pool takes memory from the driver, and when it gives some back.

use super::Memory;
use super::pool::{Block, Purpose};
use crate::command::{MemoryId, MemoryKind};
use crate::schedule::{Attempt, Delay, Goal, Schedule};
use crate::{Backend, Error, Result, Settings};

const SLAB_BYTES: u64 = 32 << 20;
const REMEMBERED_SLABS: usize = 64;

/// The settings that shape the pool.
pub(crate) struct Policy {
    pub(super) slab_bytes: u64,
    slab_min: u64,
    slab_max: u64,
    slab_limit: u64,
    pool_limit: u64,
    size_multiple: Option<u64>,
    pub(super) zero_fill: bool,
}

impl Policy {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let limit = |key| Ok::<_, Error>(settings.number(key)?.unwrap_or(u64::MAX));
        let (slab_min, slab_max) = (settings.number("slab_min")?.unwrap_or(0), limit("slab_max")?);
        if slab_min > slab_max {
            return Err(Error::InvalidArgument(format!(
                "the smallest slab ({slab_min} bytes) is set larger than the largest ({slab_max})"
            )));
        }
        let pool_limit = limit("pool_limit")?;
        Ok(Self {
            // Under a tight limit, small buffers' slabs must leave room for large ones.
            slab_bytes: SLAB_BYTES.min(pool_limit / 4).clamp(slab_min, slab_max),
            slab_min,
            slab_max,
            slab_limit: limit("slab_limit")?,
            pool_limit,
            size_multiple: settings.number("size_multiple")?,
            zero_fill: settings.flag("zero_fill")?,
        })
    }
}

impl<B: Backend> Memory<B> {
    /// Takes device memory for `bytes`.
    #[inline]
    pub(super) fn take_block(&mut self, schedule: &Schedule, bytes: u64) -> Attempt<Block> {
        let largest = self.largest_slab();
        let rounded =
            self.policy.size_multiple.map_or(Some(bytes), |m| bytes.checked_next_multiple_of(m));
        let Some(rounded) = rounded.filter(|&rounded| rounded <= largest) else {
            let cause = format!("one buffer holds at most {largest} bytes");
            return Err(self.out_of_memory(bytes, &cause).into());
        };
        let size = self.pool.block_size(rounded).min(largest);
        if !self.released.is_empty() && self.pool.purpose(size) == Purpose::Large {
            self.unite_slabs(schedule, bytes, size)?;
        }
        match self.pool.take(size, schedule.settled()) {
            Some(block) => Ok(block),
            None => self.grow(schedule, bytes, size),
        }
    }

    /// Whole words, since those are what a device fills.
    #[inline]
    fn largest_slab(&self) -> u64 {
        self.context.backend.description().limits.allocation_bytes.min(self.policy.slab_max) & !3
    }

    /// Unused slabs are kept for speed, up to a quarter over the peak and one slab.
    fn bound(&self, new_bytes: u64) -> u64 {
        let peak = self.counters.peak_live_bytes.max(self.counters.live_bytes + new_bytes);
        (peak + peak / 4 + self.policy.slab_bytes).min(self.budget())
    }

    fn slab_size(&self, size: u64) -> u64 {
        self.pool.slab_size(size).max(self.policy.slab_min)
    }

    /// Needing again what was given back shows a loop whose parts want slabs of other sizes. One
    /// slab in place of all that are empty then serves each part in turn.
    fn unite_slabs(&mut self, schedule: &Schedule, bytes: u64, size: u64) -> Attempt<()> {
        let least = self.slab_size(size);
        let is_alike = |gone: &u64| (least..2 * least).contains(gone);
        if !self.released.iter().any(is_alike) {
            return Ok(());
        }
        let bound = self.bound(bytes);
        if self.release_slabs(schedule, u64::MAX)? == 0 {
            self.released.retain(|gone| !is_alike(gone));
            return Ok(());
        }
        self.released.clear();
        let room =
            bound.saturating_sub(self.counters.pooled_bytes).min(self.largest_slab()) & !0xffff;
        // Without it the pool grows as usual.
        _ = self.add_slab(room.max(least), Purpose::Any);
        Ok(())
    }

    #[cold]
    fn grow(&mut self, schedule: &Schedule, bytes: u64, size: u64) -> Attempt<Block> {
        let (wanted, purpose, bound) =
            (self.slab_size(size), self.pool.purpose(size), self.bound(bytes));
        if self.counters.pooled_bytes + wanted > bound {
            if let Some(block) = self.pool.borrow(size) {
                return Ok(block);
            }
            self.unite_slabs(schedule, bytes, size)?;
            if let Some(block) = self.pool.take(size, schedule.settled()) {
                return Ok(block);
            }
            self.release_slabs(
                schedule,
                (self.counters.pooled_bytes + wanted).saturating_sub(bound),
            )?;
        }
        let mut outcome = self.add_slab(wanted, self.pool.purpose_of_slab(wanted, size));
        if matches!(outcome, Err(Error::OutOfMemory(_))) && size < wanted {
            outcome = self.add_slab(size, purpose);
        }
        match outcome {
            Ok(()) => {
                let block = self.pool.take(size, schedule.settled());
                Ok(block.ok_or_else(|| Error::Internal("a new slab has no room".into()))?)
            }
            Err(Error::OutOfMemory(cause)) => Err(Delay::Memory(self.out_of_memory(bytes, &cause))),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns empty slabs of at least `bytes` to the driver if there are as many, and gives their size.
    fn release_slabs(&mut self, schedule: &Schedule, bytes: u64) -> Attempt<u64> {
        let (mut slabs, mut found) = (self.pool.empty_slabs(), 0);
        slabs.retain(|slab| {
            let wanted = found < bytes;
            found += if wanted { slab.place.bytes() } else { 0 };
            wanted
        });
        let last_use = slabs.iter().map(|slab| slab.last_use).max().unwrap_or(0);
        if last_use > schedule.completed() {
            return Err(Delay::Until(Goal::Level(last_use)));
        }
        for slab in slabs {
            self.pool.remove_slab(slab);
            self.destroy(slab.place.memory);
            self.released.push(slab.place.bytes());
        }
        self.released.drain(..self.released.len().saturating_sub(REMEMBERED_SLABS));
        Ok(found)
    }

    /// Has all that no buffer needs go back to the driver, each piece after its work.
    pub(crate) fn release_unused(&mut self, schedule: &Schedule) {
        for chunk in self.chunks.take_all() {
            self.discard(schedule, chunk.last_use, chunk.memory);
        }
        if let Some((ring, _)) = self.ring.take() {
            self.discard(schedule, schedule.top(), ring);
        }
        for slab in self.pool.empty_slabs() {
            self.pool.remove_slab(slab);
            self.discard(schedule, slab.last_use, slab.place.memory);
        }
    }

    pub(super) fn check_slab_fits(&self, bytes: u64) -> Result<()> {
        let Policy { slab_limit, .. } = self.policy;
        if self.counters.pooled_bytes.saturating_add(bytes) > self.budget() {
            return Err(Error::OutOfMemory("it is over the budget".into()));
        }
        if self.pool.slab_count() >= slab_limit {
            return Err(Error::OutOfMemory(format!("the pool may have only {slab_limit} slabs")));
        }
        Ok(())
    }

    fn add_slab(&mut self, bytes: u64, purpose: Purpose) -> Result<()> {
        self.check_slab_fits(bytes)?;
        let memory = self.allocate_from_driver(MemoryKind::Device, bytes)?;
        self.pool.add_slab(memory, bytes, purpose);
        Ok(())
    }

    pub(crate) fn add_staging(&mut self, kind: MemoryKind, bytes: u64) -> Attempt<MemoryId> {
        self.allocate_from_driver(kind, bytes).map_err(|error| match error {
            Error::OutOfMemory(_) => Delay::Memory(error),
            error => error.into(),
        })
    }

    fn allocate_from_driver(&mut self, kind: MemoryKind, bytes: u64) -> Result<MemoryId> {
        self.check_memory_objects()?;
        let memory = self.context.backend.allocate(kind, bytes)?;
        Ok(self.insert(kind, memory, bytes))
    }

    pub(crate) fn check_memory_objects(&self) -> Result<()> {
        match self.context.backend.description().limits.memory_objects {
            Some(most) if self.context.resources.read().memories.len() >= most => {
                Err(Error::OutOfMemory(format!("the driver allows only {most} allocations")))
            }
            _ => Ok(()),
        }
    }

    fn budget(&self) -> u64 {
        self.policy.pool_limit.min(self.context.backend.description().limits.memory_bytes)
    }

    #[cold]
    fn out_of_memory(&self, bytes: u64, cause: &str) -> Error {
        Error::OutOfMemory(format!(
            "out of device memory: can't allocate {bytes} bytes on {:?} ({cause}). {} bytes are in \
             use, of a budget of {}.",
            self.context.backend.description().name,
            self.counters.live_bytes,
            self.budget()
        ))
    }
}
