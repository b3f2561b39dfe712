//! The old device's memory that the new one takes over in place, where both plugins can.
//!
//! Any failure here only means that buffers are copied.

use crate::abi::{MAAR_INVALID_HANDLE, MaarBuffer};
use crate::device::buffers::Family;
use crate::raw::RawDevice;
use crate::{Error, Result};
use std::collections::HashMap;

#[derive(Default)]
pub(super) struct Imports {
    /// Each memory's name on the new device, by its name on the old.
    names: HashMap<u64, u64>,
    /// After one refusal more would follow, each at a cost.
    refused: bool,
}

impl Imports {
    pub(super) fn any(&self) -> bool {
        !self.names.is_empty()
    }

    /// Where the new device finds a buffer, whose memory it imports if need be.
    pub(super) fn find(
        &mut self,
        old: &RawDevice,
        new: &RawDevice,
        buffer: MaarBuffer,
    ) -> Option<(u64, u64)> {
        if self.refused && !self.any() {
            return None;
        }
        let located = old.locate(buffer);
        let (memory, offset) = self.note(located)?;
        if !self.refused && !self.names.contains_key(&memory) {
            let name = self.note(new.import_memory(old, buffer))?;
            self.names.insert(memory, name);
        }
        Some((*self.names.get(&memory)?, offset))
    }

    /// A buffer of the new device that is a family's whole allocation.
    pub(super) fn claim(
        &mut self,
        old: &RawDevice,
        new: &RawDevice,
        family: &Family,
    ) -> Option<MaarBuffer> {
        let member = &family.members[0];
        let (memory, offset) = self.find(old, new, member.target)?;
        self.note(new.claim(memory, offset.checked_sub(member.offset)?, family.bytes))
    }

    fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        let note = |error: &Error| {
            // Before the pause, another thread may have freed the buffer.
            if error.status != MAAR_INVALID_HANDLE && !std::mem::replace(&mut self.refused, true) {
                tracing::info!("copying buffers, since {error}");
            }
        };
        outcome.inspect_err(note).ok()
    }
}
