//! Memory as it passes to another build on the same `VkDevice`.
//!
//! Its objects are the `VkBuffer` and the `VkDeviceMemory`. Its words are the memory's type, its
//! size, and one of the three below.

use super::handover::Export;
use super::{Backing, Heaps, Memory, Origin, Whole};
use crate::gpu::Owned;
use ash::vk::{self, Handle};
use maar_plugin_core::abi::MaarLentMemory;
use maar_plugin_core::{Error, Mapping, MemoryKind, Result, Terms};
use std::ptr::NonNull;

const ORDINARY: u64 = 0;
const EXPORTABLE: u64 = 1;
/// It came from a descriptor, which stays with the giver.
const IMPORTED: u64 = 2;

impl Memory {
    /// The core lends nothing that is leased.
    pub(crate) fn lend(&self) -> MaarLentMemory {
        let mut lent = MaarLentMemory::default();
        lent.objects[0].handle = self.buffer.as_raw();
        if let Some((buffer, Backing::Whole(whole))) = &self.backing {
            let external = whole.export.as_ref().map_or(ORDINARY, |export| match export {
                Export::ByDriver => EXPORTABLE,
                Export::Kept(..) | Export::Impossible => IMPORTED,
            });
            lent.objects = [buffer.lend(), whole.memory.lend()];
            lent.words = [whole.origin.type_index.into(), whole.origin.size, external, 0];
            lent.mapping = whole.start.map_or(lent.mapping, |start| start.as_ptr().cast());
        }
        lent
    }
}

impl Heaps {
    /// What holds for all its buffers. Unlike the device's terms, a taker passes on only its own.
    pub(crate) fn terms(&self) -> Terms {
        let usage = self.buffer_info(1).usage.as_raw();
        let bits = (0..u32::BITS).filter(|bit| usage >> bit & 1 == 1);
        let sharing = self.gpu.has_two_families().then(|| "buffer sharing".to_owned());
        bits.map(|bit| format!("buffer usage {:#x}", 1 << bit)).chain(sharing).collect()
    }

    /// # Safety
    /// A device on the same `VkDevice`, whose terms have these, is lending it.
    pub(crate) unsafe fn take_lent(
        &self,
        kind: MemoryKind,
        lent: &MaarLentMemory,
    ) -> Result<Memory> {
        let ([buffer, memory], [type_index, size, external, _]) = (lent.objects, lent.words);
        if kind == MemoryKind::Wrapped {
            return Ok(Memory::wrap(buffer.handle, lent.bytes));
        }
        let types = self.gpu.capabilities.memory.memory_types_as_slice();
        let is_held = lent.objects.iter().all(|object| !object.holders.is_null());
        let Some(found) = types.get(type_index as usize).filter(|_| is_held) else {
            return Err(Error::Unsupported("lent memory lacks its holders or its type".into()));
        };
        // SAFETY: the giver holds both objects meanwhile, and the memory is mapped until it is freed.
        let (buffer, memory, start) = unsafe {
            let start = NonNull::new(lent.mapping.cast()).filter(|_| kind != MemoryKind::Host);
            (
                Owned::<vk::Buffer>::join(&self.gpu, buffer),
                Owned::join(&self.gpu, memory),
                start.map(|start| Mapping::new(start)),
            )
        };
        let export = match external {
            ORDINARY => None,
            EXPORTABLE => Some(Export::ByDriver),
            _ => Some(Export::Impossible),
        };
        let mapping = start.filter(|_| self.maps(kind, found.property_flags));
        let origin = Origin { type_index: type_index as u32, size };
        let whole = Whole { memory, origin, start, export };
        Ok(self.memory(buffer, lent.bytes, mapping, Backing::Whole(whole)))
    }
}
