//! Lists all memory and buffers for another build's device, and takes in such a list.

use super::pool::{Block, GRANULE, Purpose};
use super::staging::{RING_BYTES, Ring};
use super::{Buffer, CHUNK_BYTES, Chunk, Memory, SMALL_BYTES};
use crate::abi::*;
use crate::{Backend, Error, MemoryId, MemoryKind, Place, Result};

const SLAB_KINDS: [(u32, Purpose); 3] = [
    (MAAR_MEMORY_SMALL_SLAB, Purpose::Small),
    (MAAR_MEMORY_LARGE_SLAB, Purpose::Large),
    (MAAR_MEMORY_SLAB, Purpose::Any),
];

/// The arrays of a [`MaarInventory`].
pub(crate) struct Inventory<'a> {
    pub(crate) memories: &'a [MaarLentMemory],
    pub(crate) allocations: &'a [MaarLentAllocation],
    pub(crate) buffers: &'a [MaarLentBuffer],
}

fn unfit(what: &str) -> Error {
    Error::Unsupported(format!("the inventory has {what}"))
}

impl<B: Backend> Memory<B> {
    /// All work is complete.
    pub(crate) fn lend(&self, receive: impl FnOnce(Inventory)) {
        let (resources, backend) = (self.context.resources.read(), &self.context.backend);
        let slabs = self.pool.slabs().flat_map(|(id, purpose)| {
            SLAB_KINDS.iter().filter(move |kind| kind.1 == purpose).map(move |kind| (id, kind.0))
        });
        let staging = self.ring.iter().map(|ring| ring.0).chain(self.chunks.memories());
        let staging = staging.map(|id| match id.kind {
            MemoryKind::Upload => (id, MAAR_MEMORY_UPLOAD),
            _ => (id, MAAR_MEMORY_READBACK),
        });
        let host = self.host_memory.values().map(|&(id, _)| (id, MAAR_MEMORY_HOST));
        let wrapped = self.allocations.iter().map(|(_, each)| each.block.place.memory);
        let wrapped = wrapped.filter(|id| id.kind == MemoryKind::Wrapped);
        let wrapped = wrapped.map(|id| (id, MAAR_MEMORY_WRAPPED));

        let (mut memories, mut places) = (Vec::new(), vec![0; resources.memories.capacity()]);
        for (id, kind) in slabs.chain(staging).chain(host).chain(wrapped) {
            let (memory, bytes) = &resources.memories[id.index as usize];
            places[id.index as usize] = memories.len() as u32;
            memories.push(MaarLentMemory { kind, bytes: *bytes, ..backend.lend_memory(memory) });
        }
        for (&start, &(id, _)) in &self.host_memory {
            memories[places[id.index as usize] as usize].mapping = start as *mut _;
        }
        drop(resources);

        let (mut allocations, mut numbers) = (Vec::new(), vec![0; self.allocations.capacity()]);
        for (index, each) in &self.allocations {
            let (place, export) = (each.block.place, each.export.as_ref());
            numbers[index] = allocations.len() as u64;
            allocations.push(MaarLentAllocation {
                memory: places[place.memory.index as usize],
                flags: u32::from(each.needs_zeros) * MAAR_LENT_UNFILLED
                    + u32::from(each.shared) * MAAR_LENT_SHARED,
                offset: place.start,
                block_bytes: place.bytes(),
                bytes: each.bytes,
                exported: export.map_or_else(Default::default, |(handle, export)| MaarLentObject {
                    handle: *handle,
                    holders: backend.lend_export(export),
                }),
            });
        }
        let buffers = Vec::from_iter(self.buffers.iter().map(|(buffer, each)| MaarLentBuffer {
            buffer,
            allocation: numbers[each.allocation],
            offset: each.place.start - self.allocations[each.allocation].start(),
            bytes: each.place.bytes(),
        }));
        receive(Inventory { memories: &memories, allocations: &allocations, buffers: &buffers });
    }

    /// Gives each buffer's new handle to `found`. It records no command.
    ///
    /// # Safety
    /// The inventory is that of the device which this one joined, and is being lent.
    pub(crate) unsafe fn take(
        &mut self,
        inventory: &Inventory,
        mut found: impl FnMut(MaarBuffer),
    ) -> Result<()> {
        // SAFETY: the memories are being lent.
        let memories = inventory.memories.iter().map(|lent| unsafe { self.take_memory(lent) });
        let memories = memories.collect::<Result<Vec<_>>>()?;
        let blocks = inventory.allocations.iter().map(|lent| block_of(lent, &memories));
        let blocks = blocks.collect::<Result<Vec<_>>>()?;
        self.free_all_but(&memories, &blocks)?;

        let mut wholes = Vec::with_capacity(blocks.len());
        for (lent, place) in inventory.allocations.iter().zip(blocks) {
            let needs_zeros = lent.flags & MAAR_LENT_UNFILLED != 0;
            let whole = self.add_allocation(Block { place, last_use: 0 }, lent.bytes, needs_zeros);
            let allocation = &mut self.allocations[whole.allocation];
            allocation.holders = 0;
            allocation.shared |= lent.flags & MAAR_LENT_SHARED != 0;
            if lent.exported.handle != 0 {
                // SAFETY: the export is being lent.
                let export = unsafe { self.context.backend.take_export(lent.exported) }?;
                allocation.export = Some((lent.exported.handle, export));
            }
            if place.memory.kind == MemoryKind::Device {
                self.counters.live_bytes += lent.bytes;
            }
            wholes.push(whole);
        }
        self.counters.peak_live_bytes = self.counters.live_bytes;
        for lent in inventory.buffers {
            self.buffers.check_room()?;
            let whole = wholes.get(lent.allocation as usize);
            let whole = *whole.ok_or_else(|| unfit("a buffer with no allocation"))?;
            let place = whole.part(lent.offset, lent.bytes, "a lent buffer")?;
            self.hold(whole);
            found(self.buffers.insert(Buffer { place, ..whole }));
        }
        Ok(())
    }

    /// Gives the whole of it, or `None` for staging of a size that this build has no use for.
    ///
    /// # Safety
    /// It is being lent.
    unsafe fn take_memory(&mut self, lent: &MaarLentMemory) -> Result<Option<Place>> {
        let bytes = lent.bytes;
        let purpose = SLAB_KINDS.iter().find(|kind| kind.0 == lent.kind).map(|kind| kind.1);
        let is_ring = lent.kind == MAAR_MEMORY_UPLOAD && bytes == RING_BYTES && self.ring.is_none();
        let is_useful = is_ring || [SMALL_BYTES, CHUNK_BYTES].contains(&bytes);
        let kind = match lent.kind {
            _ if purpose.is_some() => MemoryKind::Device,
            MAAR_MEMORY_UPLOAD | MAAR_MEMORY_READBACK if !is_useful => return Ok(None),
            MAAR_MEMORY_UPLOAD => MemoryKind::Upload,
            MAAR_MEMORY_READBACK => MemoryKind::Readback,
            MAAR_MEMORY_HOST => MemoryKind::Host,
            MAAR_MEMORY_WRAPPED => MemoryKind::Wrapped,
            _ => return Err(unfit("an unknown kind of memory")),
        };
        // SAFETY: the caller's inventory is of the device that the back end joined.
        let taken = unsafe { self.context.backend.take_memory(kind, lent) }?;
        let memory = self.insert(kind, taken, bytes);
        match (kind, purpose) {
            (_, Some(purpose)) => self.pool.add_full_slab(memory, bytes, purpose),
            (MemoryKind::Upload, _) if is_ring => self.ring = Some((memory, Ring::default())),
            (MemoryKind::Host, _) => {
                _ = self.host_memory.insert(lent.mapping.addr(), (memory, bytes));
            }
            (MemoryKind::Wrapped, _) => {}
            _ => self.chunks.give_back(Chunk { memory, bytes, last_use: 0 }),
        }
        Ok(Some(Place { memory, start: 0, end: bytes }))
    }

    /// Gives the pool the parts of the slabs that lie between the blocks.
    fn free_all_but(&mut self, memories: &[Option<Place>], blocks: &[Place]) -> Result<()> {
        let ends = memories.iter().flatten().map(|whole| Place { start: whole.end, ..*whole });
        let mut taken = Vec::from_iter(blocks.iter().copied().chain(ends));
        taken.retain(|place| place.memory.kind == MemoryKind::Device);
        taken.sort_unstable_by_key(|place| (place.memory, place.start));
        let mut last: Option<(MemoryId, u64)> = None;
        for place in taken {
            let start = last.filter(|last| last.0 == place.memory).map_or(0, |last| last.1);
            if start > place.start {
                return Err(unfit("blocks that overlap"));
            }
            if start < place.start {
                let place = Place { start, end: place.start, ..place };
                self.pool.merge(Block { place, last_use: 0 });
            }
            last = Some((place.memory, place.end));
        }
        Ok(())
    }
}

/// Another build may round sizes differently, but the pool's blocks must still start at granules
/// and hold whole words.
fn block_of(lent: &MaarLentAllocation, memories: &[Option<Place>]) -> Result<Place> {
    let fitting = |whole: Place| {
        let block = whole.part(lent.offset, lent.block_bytes)?;
        let fits = match whole.memory.kind {
            MemoryKind::Wrapped => lent.bytes == block.bytes(),
            MemoryKind::Device => {
                block.start.is_multiple_of(GRANULE)
                    && (block.end.is_multiple_of(GRANULE) || block.end == whole.end)
                    && lent.bytes.max(1) <= block.bytes() & !3
            }
            _ => false,
        };
        fits.then_some(block)
    };
    let whole = memories.get(lent.memory as usize).copied().flatten();
    whole.and_then(fitting).ok_or_else(|| unfit("a block that this build's pool can't keep"))
}
