//! Memory for the arguments that don't fit in push constants.
//!
//! It belongs to one command buffer, which so can be submitted again as it is.

use crate::memory::{Heaps, Memory};
use maar_plugin_core::{Error, MemoryKind, Result};
use std::ops::Range;
use std::sync::Arc;

/// Room for a full batch of launches that take the least.
const PAGE_BYTES: u64 = 32 << 10;
/// The largest alignment that Vulkan may ask of a binding.
const ALIGNMENT: u64 = 256;

pub(crate) struct Spills {
    heaps: Arc<Heaps>,
    /// Each with the count of its bytes that are taken.
    pages: Vec<(Memory, u64)>,
}

impl Spills {
    pub(crate) fn new(heaps: &Arc<Heaps>) -> Self {
        Self { heaps: Arc::clone(heaps), pages: Vec::new() }
    }

    /// The device must have finished with all that was stored.
    pub(crate) fn reset(&mut self) {
        self.pages.iter_mut().for_each(|page| page.1 = 0);
    }

    pub(crate) fn store(&mut self, arguments: &[u8]) -> Result<(&Memory, Range<u64>)> {
        let bytes = arguments.len() as u64;
        let found = self.pages.iter().position(|(memory, taken)| taken + bytes <= memory.bytes);
        if found.is_none() {
            self.pages.push((self.heaps.allocate(MemoryKind::Upload, bytes.max(PAGE_BYTES))?, 0));
        }
        let index = found.unwrap_or(self.pages.len() - 1);
        let (memory, taken) = &mut self.pages[index];
        let start = std::mem::replace(taken, (*taken + bytes).next_multiple_of(ALIGNMENT));
        let mapping =
            memory.mapping.ok_or_else(|| Error::Internal("upload memory is not mapped".into()))?;
        // SAFETY: the range lies in the page, and no command that may still run reads it.
        unsafe {
            mapping.as_ptr().add(start as usize).copy_from(arguments.as_ptr(), arguments.len())
        };
        Ok((memory, start..start + bytes))
    }
}
