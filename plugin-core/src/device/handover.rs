//! Passing slabs to another build's device, so that a swap copies nothing.

use super::{Device, State};
use crate::abi::{MaarBuffer, MaarSharedMemory};
use crate::pool::Block;
use crate::scheduler::Cause;
use crate::{Backend, Error, MemoryId, MemoryKind, Place, Result};
use std::collections::BTreeMap;

#[derive(Default)]
pub(super) struct Handover {
    slabs: BTreeMap<MemoryId, Slab>,
    /// By their names, until `acquire`.
    imports: BTreeMap<u64, Import>,
}

struct Slab {
    /// Unlike its id, this never comes to mean another slab.
    name: u64,
    exported: bool,
    /// Whether it belongs to another device for now.
    away: bool,
}

struct Import {
    whole: Place,
    /// The end of each claimed block, by its start.
    claimed: BTreeMap<u64, u64>,
}

impl Handover {
    fn slab(&mut self, memory: MemoryId) -> &mut Slab {
        let name = || crate::handles::draw_generations(1).start;
        self.slabs.entry(memory).or_insert_with(|| Slab {
            name: name(),
            exported: false,
            away: false,
        })
    }

    pub(super) fn forget(&mut self, memory: MemoryId) {
        self.slabs.remove(&memory);
    }
}

impl<B: Backend> Device<B> {
    /// The name of a buffer's slab, and its offset there.
    pub(crate) fn locate(&self, buffer: MaarBuffer) -> Result<(u64, u64)> {
        let mut state = self.lock()?;
        let place = state.place_in_slab(buffer)?;
        Ok((state.handover.slab(place.memory).name, place.start))
    }

    pub(crate) fn export_memory(&self, buffer: MaarBuffer) -> Result<MaarSharedMemory> {
        let mut state = self.lock()?;
        let memory = state.place_in_slab(buffer)?.memory;
        let shared = self.backend.export_memory(self.resources.read().memory(memory))?;
        state.handover.slab(memory).exported = true;
        Ok(shared)
    }

    /// # Safety
    /// As for [`Backend::import_memory`].
    pub(crate) unsafe fn import_memory(&self, shared: &MaarSharedMemory) -> Result<u64> {
        let mut state = self.lock()?;
        self.check_slab_fits(&state, shared.bytes)?;
        self.check_memory_objects()?;
        // SAFETY: the caller's promise.
        let imported = unsafe { self.backend.import_memory(shared) }?;
        let memory = state.count_memory(MemoryKind::Device, imported, shared.bytes);
        state.pool.add_taken_slab(memory, shared.bytes);
        let slab = state.handover.slab(memory);
        slab.away = true;
        let (name, whole) = (slab.name, Place { memory, start: 0, end: shared.bytes });
        state.handover.imports.insert(name, Import { whole, claimed: BTreeMap::new() });
        Ok(name)
    }

    pub(crate) fn claim(&self, name: u64, offset: u64, bytes: u64) -> Result<MaarBuffer> {
        let state = &mut *self.lock()?;
        state.buffers.check_room()?;
        let import = state.handover.imports.get_mut(&name);
        let import =
            import.ok_or(Error::InvalidHandle { kind: "imported memory", handle: name })?;
        let is_free = |place: &Place| {
            import.claimed.range(..place.end).next_back().is_none_or(|(_, &end)| end <= place.start)
        };
        let Some(place) = state.pool.block_at(import.whole, offset, bytes).filter(is_free) else {
            return Err(Error::InvalidArgument(format!(
                "the pool can't have {bytes} bytes at offset {offset} of the imported memory"
            )));
        };
        if import.claimed.is_empty() {
            state.pool.devote_to(place);
        }
        import.claimed.insert(place.start, place.end);
        Ok(state.add_pooled_buffer(Block { place, last_use: 0 }, bytes, false))
    }

    pub(crate) fn release(&self) -> Result<()> {
        let mut state = self.lock()?;
        // The other device knows nothing of fills that were put off.
        let unfilled = state.allocations.iter().filter(|(_, each)| each.needs_zeros);
        for index in unfilled.map(|(index, _)| index).collect::<Vec<_>>() {
            state.touch(index, true);
        }
        let last = state.scheduler.last_ticket();
        self.finish(&mut state, last, Cause::Flush)?;
        self.move_slabs(&mut state, true)
    }

    pub(crate) fn acquire(&self) -> Result<()> {
        let state = &mut *self.lock()?;
        self.move_slabs(state, false)?;
        for Import { whole, claimed } in std::mem::take(&mut state.handover.imports).into_values() {
            let mut start = 0;
            for (end, next) in claimed.into_iter().chain([(whole.end, whole.end)]) {
                if start < end {
                    state.pool.merge(Block { place: Place { start, end, ..whole }, last_use: 0 });
                }
                start = next;
            }
        }
        Ok(())
    }

    fn move_slabs(&self, state: &mut State<B>, away: bool) -> Result<()> {
        let slabs = state.handover.slabs.iter_mut();
        let moving: Vec<_> =
            slabs.filter(|(_, s)| s.away != away && (s.exported || !away)).collect();
        if !moving.is_empty() {
            let resources = self.resources.read();
            let memories: Vec<_> = moving.iter().map(|&(&id, _)| resources.memory(id)).collect();
            self.backend.pass_ownership(&memories, away)?;
        }
        moving.into_iter().for_each(|(_, slab)| slab.away = away);
        Ok(())
    }
}

impl<B: Backend> State<B> {
    fn place_in_slab(&self, buffer: MaarBuffer) -> Result<Place> {
        let place = self.buffers.get(buffer)?.place;
        let pooled = place.memory.kind == MemoryKind::Device;
        pooled.then_some(place).ok_or_else(|| Error::Unsupported("the buffer is wrapped".into()))
    }
}
