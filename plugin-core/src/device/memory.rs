//! Buffers, views, and the slabs behind them.

use super::submit::Garbage;
use super::{Device, Locked, State};
use crate::abi::{MAAR_BUFFER_ZEROED, MaarBuffer};
use crate::pool::Block;
use crate::scheduler::Cause;
use crate::written::Written;
use crate::{Backend, Error, MemoryId, MemoryKind, Place, Result, Settings, Ticket};

const SLAB_BYTES: u64 = 32 << 20;

/// The settings that shape the pool.
pub(super) struct Policy {
    pub(super) slab_bytes: u64,
    slab_min: u64,
    slab_max: u64,
    slab_limit: u64,
    pool_limit: u64,
    size_multiple: Option<u64>,
    zero_fill: bool,
}

impl Policy {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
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

/// What a handle stands for: an allocation, or a part of one.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    pub(super) allocation: usize,
    pub(super) place: Place,
}

pub(super) struct Allocation<B: Backend> {
    pub(super) block: Block,
    /// What was asked for, from the block's start.
    pub(super) bytes: u64,
    /// Its buffer, its views, and transfers in progress.
    pub(super) holders: u32,
    /// No later batch writes it.
    pub(super) last_write: Ticket,
    /// Whether it must read as zeros and has yet to be filled.
    pub(super) needs_zeros: bool,
    /// While reads are checked, unless it began as zeros.
    pub(super) written: Option<Box<Written>>,
    /// Whether the application's own commands may touch it.
    pub(super) shared: bool,
    pub(super) export: Option<(u64, B::Export)>,
}

impl<B: Backend> Device<B> {
    #[inline]
    pub(crate) fn allocate(&self, bytes: u64, flags: u32) -> Result<MaarBuffer> {
        if flags & !MAAR_BUFFER_ZEROED != 0 {
            return Err(Error::InvalidArgument(format!("unknown buffer flags {flags:#x}")));
        }
        let mut state = self.lock()?;
        state.buffers.check_room()?;
        let block = self.take_block(&mut state, bytes)?;
        let zeroed = flags & MAAR_BUFFER_ZEROED != 0 || self.memory_policy.zero_fill;
        let Some(checks) = self.backend.description().checks.filter(|_| !zeroed) else {
            return Ok(state.add_pooled_buffer(block, bytes, zeroed && bytes > 0));
        };
        // With zeros, a replay's reads match its recording though it allocates as the program did.
        let buffer = state.add_pooled_buffer(block, bytes, bytes > 0);
        let index = state.buffers.get(buffer)?.allocation;
        state.allocations[index].written =
            checks.unwritten.then(|| Box::new(Written::nothing(bytes)));
        Ok(buffer)
    }

    pub(crate) fn view(&self, parent: MaarBuffer, offset: u64, bytes: u64) -> Result<MaarBuffer> {
        let mut state = self.lock()?;
        state.buffers.check_room()?;
        let parent = *state.buffers.get(parent)?;
        let place = parent.part(offset, bytes, "a view")?;
        state.allocations[parent.allocation].holders += 1;
        Ok(state.buffers.insert(Buffer { place, ..parent }))
    }

    #[inline]
    pub(crate) fn free(&self, buffer: MaarBuffer) -> Result<()> {
        let mut state = self.state.lock();
        let buffer = state.buffers.remove(buffer)?;
        state.let_go(buffer.allocation);
        Ok(())
    }

    pub(crate) fn trim(&self) -> Result<()> {
        let mut state = self.lock()?;
        self.release_unused(&mut state)
    }

    fn release_unused(&self, state: &mut Locked<B>) -> Result<()> {
        for chunk in state.chunks.take_all() {
            state.discard(chunk.last_use, Garbage::Memory(chunk.memory));
        }
        let last = state.scheduler.last_ticket();
        if let Some((ring, _)) = state.ring.take() {
            state.discard(last, Garbage::Memory(ring));
        }
        self.release_slabs(state, u64::MAX)?;
        self.finish(state, last, Cause::Memory)?;
        self.backend.trim(state.scheduler.completed());
        Ok(())
    }

    /// Returns unused slabs of about `bytes` to the driver, after their work.
    fn release_slabs(&self, state: &mut Locked<B>, bytes: u64) -> Result<()> {
        let mut last_use = 0;
        for slab in state.pool.take_empty_slabs(bytes) {
            last_use = last_use.max(slab.last_use);
            state.discard(slab.last_use, Garbage::Memory(slab.place.memory));
        }
        self.finish(state, last_use, Cause::Memory)
    }

    /// Takes device memory for `bytes`. It may release the lock.
    #[inline]
    pub(super) fn take_block(&self, state: &mut Locked<B>, bytes: u64) -> Result<Block> {
        let largest =
            self.backend.description().limits.allocation_bytes.min(self.memory_policy.slab_max);
        let rounded = self
            .memory_policy
            .size_multiple
            .map_or(Some(bytes), |m| bytes.checked_next_multiple_of(m));
        let Some(rounded) = rounded.filter(|&rounded| rounded <= largest) else {
            return Err(self.out_of_memory(
                state,
                bytes,
                &format!("one buffer holds at most {largest} bytes"),
            ));
        };
        let size = state.pool.block_size(rounded);
        match state.pool.take(size) {
            Some(block) => Ok(block),
            None => self.grow(state, bytes, size),
        }
    }

    #[cold]
    fn grow(&self, state: &mut Locked<B>, bytes: u64, size: u64) -> Result<Block> {
        // Unused slabs are kept for speed, up to a quarter over the peak and one slab.
        let peak = state.counters.peak_live_bytes.max(state.counters.live_bytes + bytes);
        let allowed = peak + peak / 4 + self.memory_policy.slab_bytes;
        let slab_bytes = state.pool.slab_size(size).max(self.memory_policy.slab_min);
        let excess = (state.counters.pooled_bytes + slab_bytes).saturating_sub(allowed);
        if excess > 0 {
            self.release_slabs(state, excess)?;
        }
        let mut outcome = self.add_slab(state, slab_bytes, size);
        if matches!(outcome, Err(Error::OutOfMemory(_))) {
            self.release_unused(state)?;
            outcome = self
                .add_slab(state, slab_bytes, size)
                .or_else(|_| self.add_slab(state, size, size));
        }
        match (state.pool.take(size), outcome) {
            (Some(block), _) => Ok(block),
            (None, Err(Error::OutOfMemory(cause))) => Err(self.out_of_memory(state, bytes, &cause)),
            (None, Err(error)) => Err(error),
            (None, Ok(())) => Err(Error::Internal("a new slab has no room".into())),
        }
    }

    pub(super) fn check_slab_fits(&self, state: &State<B>, bytes: u64) -> Result<()> {
        let Policy { slab_limit, .. } = self.memory_policy;
        if state.counters.pooled_bytes.saturating_add(bytes) > self.budget() {
            return Err(Error::OutOfMemory("it is over the budget".into()));
        }
        if state.pool.slab_count() >= slab_limit {
            return Err(Error::OutOfMemory(format!("the pool may have only {slab_limit} slabs")));
        }
        Ok(())
    }

    fn add_slab(&self, state: &mut State<B>, bytes: u64, size: u64) -> Result<()> {
        self.check_slab_fits(state, bytes)?;
        let memory = self.add_memory(state, MemoryKind::Device, bytes)?;
        state.pool.add_slab(memory, bytes, size);
        Ok(())
    }

    /// Allocates a slab or staging from the driver.
    pub(super) fn add_memory(
        &self,
        state: &mut State<B>,
        kind: MemoryKind,
        bytes: u64,
    ) -> Result<MemoryId> {
        self.check_memory_objects()?;
        Ok(state.count_memory(kind, self.backend.allocate(kind, bytes)?, bytes))
    }

    pub(super) fn check_memory_objects(&self) -> Result<()> {
        match self.backend.description().limits.memory_objects {
            Some(most) if self.resources.read().memories.len() >= most => {
                Err(Error::OutOfMemory(format!("the driver allows only {most} allocations")))
            }
            _ => Ok(()),
        }
    }

    fn budget(&self) -> u64 {
        self.memory_policy.pool_limit.min(self.backend.description().limits.memory_bytes)
    }

    #[cold]
    fn out_of_memory(&self, state: &State<B>, bytes: u64, cause: &str) -> Error {
        Error::OutOfMemory(format!(
            "out of device memory: can't allocate {bytes} bytes on {:?} ({cause}). {} bytes are in \
             use, of a budget of {}.",
            self.backend.description().name,
            state.counters.live_bytes,
            self.budget()
        ))
    }
}

impl Buffer {
    /// The place of a range of the buffer, or an error that calls the range `what`.
    #[inline]
    pub(super) fn part(&self, offset: u64, bytes: u64, what: &str) -> Result<Place> {
        self.place.part(offset, bytes).ok_or_else(|| self.left_by(offset, bytes, what))
    }

    #[cold]
    fn left_by(&self, offset: u64, bytes: u64, what: &str) -> Error {
        let size = self.place.bytes();
        Error::InvalidArgument(format!(
            "{what} of {bytes} bytes at offset {offset} leaves a buffer of {size} bytes"
        ))
    }
}

impl<B: Backend> State<B> {
    pub(super) fn insert_memory(
        &mut self,
        kind: MemoryKind,
        memory: B::Memory,
        bytes: u64,
    ) -> MemoryId {
        MemoryId { kind, index: self.resources.write().memories.insert((memory, bytes)) as u32 }
    }

    /// As `insert_memory`, for a slab or staging.
    pub(super) fn count_memory(
        &mut self,
        kind: MemoryKind,
        memory: B::Memory,
        bytes: u64,
    ) -> MemoryId {
        let id = self.insert_memory(kind, memory, bytes);
        tracing::debug!("allocated {id}, {bytes} bytes");
        let counters = &mut self.counters;
        counters.driver_allocations += 1;
        if kind == MemoryKind::Device {
            counters.pooled_bytes += bytes;
            counters.peak_pooled_bytes = counters.peak_pooled_bytes.max(counters.pooled_bytes);
        } else {
            counters.staging_bytes += bytes;
        }
        id
    }

    #[inline]
    pub(super) fn add_pooled_buffer(
        &mut self,
        block: Block,
        bytes: u64,
        zeros: bool,
    ) -> MaarBuffer {
        let counters = &mut self.counters;
        counters.allocations += 1;
        counters.live_bytes += bytes;
        counters.peak_live_bytes = counters.peak_live_bytes.max(counters.live_bytes);
        self.add_buffer(block, bytes, zeros)
    }

    #[inline]
    pub(super) fn add_buffer(&mut self, block: Block, bytes: u64, needs_zeros: bool) -> MaarBuffer {
        let allocation = self.allocations.insert(Allocation {
            block,
            bytes,
            holders: 1,
            last_write: block.last_use,
            needs_zeros,
            written: None,
            shared: block.place.memory.kind == MemoryKind::Wrapped,
            export: None,
        });
        let place = Place { end: block.place.start + bytes, ..block.place };
        self.buffers.insert(Buffer { allocation, place })
    }

    /// Drops one holder of an allocation. After the last, its memory returns to the pool.
    #[inline]
    pub(super) fn let_go(&mut self, index: usize) {
        self.allocations[index].holders -= 1;
        if self.allocations[index].holders > 0 {
            return;
        }
        let Allocation { mut block, bytes, export, .. } = self.allocations.remove(index);
        if block.place.memory.kind == MemoryKind::Wrapped {
            return self.discard(block.last_use, Garbage::Memory(block.place.memory));
        }
        if let Some((_, export)) = export {
            self.scheduler.unshare();
            block.last_use = self.scheduler.last_ticket();
            if std::mem::needs_drop::<B::Export>() {
                self.discard(block.last_use, Garbage::Export(export));
            }
        }
        self.counters.live_bytes -= bytes;
        self.pool.give(block);
    }

    /// Readies an allocation for a command of the open batch, and says whether it is shared.
    #[inline]
    pub(super) fn touch(&mut self, index: usize, writes: bool) -> bool {
        let ticket = self.scheduler.open_ticket();
        let allocation = &mut self.allocations[index];
        allocation.block.last_use = ticket;
        if writes || allocation.needs_zeros {
            allocation.last_write = ticket;
        }
        if std::mem::take(&mut allocation.needs_zeros) {
            let place = allocation.block.place;
            let end = place.start + allocation.bytes.next_multiple_of(4);
            self.scheduler.fill(Place { end, ..place }, 0, false);
            self.counters.fills += 1;
        }
        allocation.shared
    }
}
