//! Passing slabs to another logical device by their descriptors, as "maar.handover" does.

use super::Memory;
use super::pool::Block;
use crate::abi::{MaarBuffer, MaarSharedMemory};
use crate::schedule::Schedule;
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

impl<B: Backend> Memory<B> {
    /// The name of a buffer's slab, and its offset there.
    pub(crate) fn locate(&mut self, buffer: MaarBuffer) -> Result<(u64, u64)> {
        let place = self.place_in_slab(buffer)?;
        Ok((self.handover.slab(place.memory).name, place.start))
    }

    pub(crate) fn export_memory(&mut self, buffer: MaarBuffer) -> Result<MaarSharedMemory> {
        let memory = self.place_in_slab(buffer)?.memory;
        let shared =
            self.context.backend.export_memory(self.context.resources.read().memory(memory))?;
        self.handover.slab(memory).exported = true;
        Ok(shared)
    }

    /// # Safety
    /// As for [`Backend::import_memory`].
    pub(crate) unsafe fn import_memory(&mut self, shared: &MaarSharedMemory) -> Result<u64> {
        self.check_slab_fits(shared.bytes)?;
        self.check_memory_objects()?;
        // SAFETY: the caller gives an open descriptor with its own description.
        let imported = unsafe { self.context.backend.import_memory(shared) }?;
        let memory = self.insert(MemoryKind::Device, imported, shared.bytes);
        self.pool.add_taken_slab(memory, shared.bytes);
        let slab = self.handover.slab(memory);
        slab.away = true;
        let (name, whole) = (slab.name, Place { memory, start: 0, end: shared.bytes });
        self.handover.imports.insert(name, Import { whole, claimed: BTreeMap::new() });
        Ok(name)
    }

    pub(crate) fn claim(&mut self, name: u64, offset: u64, bytes: u64) -> Result<MaarBuffer> {
        self.buffers.check_room()?;
        let import = self.handover.imports.get_mut(&name);
        let import =
            import.ok_or(Error::InvalidHandle { kind: "imported memory", handle: name })?;
        let is_free = |place: &Place| {
            import.claimed.range(..place.end).next_back().is_none_or(|(_, &end)| end <= place.start)
        };
        let Some(place) = self.pool.block_at(import.whole, offset, bytes).filter(is_free) else {
            return Err(Error::InvalidArgument(format!(
                "the pool can't have {bytes} bytes at offset {offset} of the imported memory"
            )));
        };
        if import.claimed.is_empty() {
            self.pool.devote_to(place);
        }
        import.claimed.insert(place.start, place.end);
        Ok(self.add_pooled_buffer(Block { place, last_use: 0 }, bytes, false))
    }

    /// The other device knows nothing of fills that were put off.
    pub(crate) fn fill_all_zeros(&mut self, schedule: &mut Schedule) {
        for index in Vec::from_iter(self.allocations.iter().map(|(index, _)| index)) {
            self.fill_zeros(schedule, index);
        }
    }

    pub(crate) fn acquire(&mut self) -> Result<()> {
        self.move_slabs(false)?;
        for Import { whole, claimed } in std::mem::take(&mut self.handover.imports).into_values() {
            let mut start = 0;
            for (end, next) in claimed.into_iter().chain([(whole.end, whole.end)]) {
                if start < end {
                    self.pool.merge(Block { place: Place { start, end, ..whole }, last_use: 0 });
                }
                start = next;
            }
        }
        Ok(())
    }

    /// Nothing may be submitted meanwhile.
    pub(crate) fn move_slabs(&mut self, away: bool) -> Result<()> {
        let slabs = self.handover.slabs.iter_mut();
        let moving: Vec<_> =
            slabs.filter(|(_, s)| s.away != away && (s.exported || !away)).collect();
        if !moving.is_empty() {
            let resources = self.context.resources.read();
            let memories: Vec<_> = moving.iter().map(|&(&id, _)| resources.memory(id)).collect();
            self.context.backend.pass_ownership(&memories, away)?;
        }
        moving.into_iter().for_each(|(_, slab)| slab.away = away);
        Ok(())
    }

    fn place_in_slab(&self, buffer: MaarBuffer) -> Result<Place> {
        let place = self.buffers.get(buffer)?.place;
        let pooled = place.memory.kind == MemoryKind::Device;
        pooled.then_some(place).ok_or_else(|| Error::Unsupported("the buffer is wrapped".into()))
    }
}
