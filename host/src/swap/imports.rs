//! The old device's memory that the new one takes over in place, where both plugins can.
//!
//! Any failure here only means that buffers are copied.

use crate::Error;
use crate::abi::{MAAR_INVALID_HANDLE, MaarBuffer};
use crate::device::buffers::Family;
use crate::raw::RawDevice;
use std::collections::HashMap;

#[derive(Default)]
pub(super) struct Imports {
    /// Each memory's name on the new device, by its name on the old. `None` if it was refused.
    names: HashMap<u64, Option<u64>>,
    /// Whether the old plugin can't locate buffers at all.
    impossible: bool,
}

impl Imports {
    pub(super) fn any(&self) -> bool {
        self.names.values().any(Option::is_some)
    }

    /// Where the new device finds a buffer, whose memory it imports if need be.
    pub(super) fn find(
        &mut self,
        old: &RawDevice,
        new: &RawDevice,
        buffer: MaarBuffer,
    ) -> Option<(u64, u64)> {
        let located = (!self.impossible).then(|| old.locate(buffer))?;
        // Before the pause, another thread may have freed the buffer.
        let was_freed = |error: &Error| error.status == MAAR_INVALID_HANDLE;
        let (memory, offset) = located.inspect_err(|e| self.impossible = !was_freed(e)).ok()?;
        if !self.names.contains_key(&memory) {
            let name = match new.import_memory(old, buffer) {
                Err(error) if was_freed(&error) => return None,
                Err(error) if self.names.is_empty() => {
                    tracing::info!("copying buffers, since {error}");
                    None
                }
                outcome => outcome.ok(),
            };
            self.names.insert(memory, name);
        }
        Some((self.names[&memory]?, offset))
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
        new.claim(memory, offset.checked_sub(member.offset)?, family.bytes).ok()
    }
}
