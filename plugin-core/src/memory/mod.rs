//! A device's buffers, the memory behind them, and the levels at which that was last used.

mod commands;
mod handover;
mod inventory;
mod native;
mod pool;
mod slabs;
mod staging;
mod written;

pub(crate) use commands::Use;
pub(crate) use inventory::Inventory;
pub(crate) use slabs::Policy;
pub(crate) use staging::{CHUNK_BYTES, Chunk, SMALL_BYTES};
pub(crate) use written::Written;

use crate::abi::MaarBuffer;
use crate::command::{Level, MemoryId, MemoryKind, Place};
use crate::context::Context;
use crate::counters::Counters;
use crate::handles::Table;
use crate::schedule::{Access, Attempt, Delay, Goal, Schedule};
use crate::{Backend, Error, Result};
use pool::{Block, Pool};
use slab::Slab;
use staging::{Chunks, RING_BYTES, Ring};
use std::collections::BTreeMap;
use std::sync::Arc;

/// What a handle stands for: an allocation, or a part of one.
#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    pub(crate) allocation: usize,
    pub(crate) place: Place,
}

pub(crate) struct Allocation<B: Backend> {
    block: Block,
    /// What was asked for, from the block's start.
    bytes: u64,
    /// Its buffer, its views, and transfers in progress.
    holders: u32,
    /// No command of a higher level writes it.
    last_write: Level,
    /// Whether it must read as zeros and has yet to be filled.
    pub(crate) needs_zeros: bool,
    /// While reads are checked, unless it began as zeros.
    pub(crate) written: Option<Box<Written>>,
    /// Whether the application's own commands may touch it.
    pub(crate) shared: bool,
    export: Option<(u64, B::Export)>,
}

enum Garbage<B: Backend> {
    Memory(MemoryId),
    Export(B::Export),
}

pub(crate) struct Memory<B: Backend> {
    pub(crate) buffers: Table<Buffer>,
    pub(crate) allocations: Slab<Allocation<B>>,
    pub(crate) counters: Counters,
    policy: Policy,
    pool: Pool,
    /// The sizes of the slabs that were lately given back to make room for others.
    released: Vec<u64>,
    handover: handover::Handover,
    ring: Option<(MemoryId, Ring)>,
    chunks: Chunks,
    /// Registered host memory by its address, with its size.
    host_memory: BTreeMap<usize, (MemoryId, u64)>,
    /// What is destroyed when its level is complete.
    garbage: Vec<(Level, Garbage<B>)>,
    context: Arc<Context<B>>,
}

impl<B: Backend> Memory<B> {
    pub(crate) fn new(context: &Arc<Context<B>>, policy: Policy) -> Self {
        Self {
            buffers: Table::new("buffer"),
            allocations: Slab::new(),
            counters: Counters::default(),
            pool: Pool::new(policy.slab_bytes, !context.backend.description().ordered),
            policy,
            released: Vec::new(),
            handover: Default::default(),
            ring: None,
            chunks: Chunks::default(),
            host_memory: BTreeMap::new(),
            garbage: Vec::new(),
            context: Arc::clone(context),
        }
    }

    #[inline]
    pub(crate) fn allocate(
        &mut self,
        schedule: &Schedule,
        bytes: u64,
        zeroed: bool,
    ) -> Attempt<MaarBuffer> {
        self.buffers.check_room()?;
        let block = self.take_block(schedule, bytes)?;
        let zeroed = zeroed || self.policy.zero_fill;
        let Some(checks) = self.context.backend.description().checks.filter(|_| !zeroed) else {
            return Ok(self.add_pooled_buffer(block, bytes, zeroed && bytes > 0));
        };
        // With zeros, a replay's reads match its recording though it allocates as the program did.
        let buffer = self.add_pooled_buffer(block, bytes, bytes > 0);
        let index = self.buffers.get(buffer)?.allocation;
        self.allocations[index].written =
            checks.unwritten.then(|| Box::new(Written::nothing(bytes)));
        Ok(buffer)
    }

    pub(crate) fn view(
        &mut self,
        parent: MaarBuffer,
        offset: u64,
        bytes: u64,
    ) -> Result<MaarBuffer> {
        self.buffers.check_room()?;
        let parent = *self.buffers.get(parent)?;
        let place = parent.part(offset, bytes, "a view")?;
        self.hold(parent);
        Ok(self.buffers.insert(Buffer { place, ..parent }))
    }

    #[inline]
    fn add_pooled_buffer(&mut self, block: Block, bytes: u64, zeros: bool) -> MaarBuffer {
        let counters = &mut self.counters;
        counters.allocations += 1;
        counters.live_bytes += bytes;
        counters.peak_live_bytes = counters.peak_live_bytes.max(counters.live_bytes);
        let buffer = self.add_allocation(block, bytes, zeros);
        self.buffers.insert(buffer)
    }

    #[inline]
    fn add_allocation(&mut self, block: Block, bytes: u64, needs_zeros: bool) -> Buffer {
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
        Buffer { allocation, place: Place { end: block.place.start + bytes, ..block.place } }
    }

    /// Keeps a buffer's memory from another thread's `free`, until `let_go`.
    #[inline]
    pub(crate) fn hold(&mut self, buffer: Buffer) {
        self.allocations[buffer.allocation].holders += 1;
    }

    /// Drops one holder of an allocation. After the last, its memory returns to the pool.
    #[inline]
    pub(crate) fn let_go(&mut self, schedule: &mut Schedule, buffer: Buffer) {
        self.allocations[buffer.allocation].holders -= 1;
        if self.allocations[buffer.allocation].holders > 0 {
            return;
        }
        let Allocation { mut block, bytes, export, .. } =
            self.allocations.remove(buffer.allocation);
        if block.place.memory.kind == MemoryKind::Wrapped {
            return self.discard(schedule, block.last_use, block.place.memory);
        }
        if let Some((_, export)) = export {
            schedule.separate_from_application();
            if !self.context.backend.description().ordered {
                block.last_use = schedule.top();
            }
            if std::mem::needs_drop::<B::Export>() {
                self.garbage.push((block.last_use, Garbage::Export(export)));
            }
        }
        self.counters.live_bytes -= bytes;
        self.pool.give(block, schedule.settled());
    }

    /// Takes upload memory for the next command, whose level `hold_ring` must get.
    pub(crate) fn take_from_ring(&mut self, schedule: &Schedule, bytes: u64) -> Attempt<Place> {
        let (memory, ring) = match &mut self.ring {
            Some(ring) => ring,
            None => {
                let memory = self.add_staging(MemoryKind::Upload, RING_BYTES)?;
                self.ring.insert((memory, Ring::default()))
            }
        };
        match ring.take(bytes, schedule.completed()) {
            Ok(start) => Ok(Place { memory: *memory, start, end: start + bytes }),
            Err(oldest) => Err(Delay::Until(Goal::Level(oldest))),
        }
    }

    pub(crate) fn hold_ring(&mut self, level: Level) {
        self.ring.iter_mut().for_each(|(_, ring)| ring.hold(level));
    }

    /// Lends a chunk of staging that is out of use.
    pub(crate) fn borrow_chunk(
        &mut self,
        schedule: &Schedule,
        kind: MemoryKind,
        bytes: u64,
    ) -> Attempt<Chunk> {
        let Some(chunk) = self.chunks.lend(kind, bytes, schedule.completed()) else {
            return Ok(Chunk { memory: self.add_staging(kind, bytes)?, bytes, last_use: 0 });
        };
        let access = Access { place: chunk.place(), writes: true, level: chunk.last_use };
        if schedule.last_user(access) == Some(0) {
            return Ok(Chunk { last_use: 0, ..chunk });
        }
        self.chunks.give_back(chunk);
        Err(Delay::Until(Goal::Access(access)))
    }

    pub(crate) fn return_chunk(&mut self, chunk: Chunk) {
        self.chunks.give_back(chunk);
    }

    fn insert(&mut self, kind: MemoryKind, memory: B::Memory, bytes: u64) -> MemoryId {
        let index = self.context.resources.write().memories.insert((memory, bytes)) as u32;
        let counters = &mut self.counters;
        match kind {
            MemoryKind::Host | MemoryKind::Wrapped => return MemoryId { kind, index },
            MemoryKind::Device => counters.pooled_bytes += bytes,
            MemoryKind::Upload | MemoryKind::Readback => counters.staging_bytes += bytes,
        }
        counters.driver_allocations += 1;
        counters.peak_pooled_bytes = counters.peak_pooled_bytes.max(counters.pooled_bytes);
        tracing::debug!("allocated {}, {bytes} bytes", MemoryId { kind, index });
        MemoryId { kind, index }
    }

    /// Destroys a memory once `level` is complete.
    fn discard(&mut self, schedule: &Schedule, level: Level, memory: MemoryId) {
        if level <= schedule.completed() {
            self.destroy(memory);
        } else {
            self.garbage.push((level, Garbage::Memory(memory)));
        }
    }

    #[inline]
    pub(crate) fn collect_garbage(&mut self, completed: Level) {
        let mut garbage = std::mem::take(&mut self.garbage);
        // An export goes before the slab that it is part of.
        for (_, each) in garbage.extract_if(.., |(level, _)| *level <= completed) {
            match each {
                Garbage::Memory(memory) => self.destroy(memory),
                Garbage::Export(export) => drop(export),
            }
        }
        self.garbage = garbage;
    }

    fn destroy(&mut self, id: MemoryId) {
        let mut resources = self.context.resources.write();
        resources.epoch += 1;
        let (_, bytes) = resources.memories.remove(id.index as usize);
        self.handover.forget(id);
        match id.kind {
            MemoryKind::Device => self.counters.pooled_bytes -= bytes,
            MemoryKind::Upload | MemoryKind::Readback => self.counters.staging_bytes -= bytes,
            MemoryKind::Host | MemoryKind::Wrapped => {}
        }
    }
}

impl<B: Backend> Allocation<B> {
    /// Where it starts in its memory.
    pub(crate) fn start(&self) -> u64 {
        self.block.place.start
    }
}

impl Buffer {
    /// The place of a range of the buffer, or an error that calls the range `what`.
    #[inline]
    pub(crate) fn part(&self, offset: u64, bytes: u64, what: &str) -> Result<Place> {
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
