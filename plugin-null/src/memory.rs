//! Host memory standing in for a device's.

use maar_plugin_core::{Error, Mapping, MemoryKind, Result};
use std::alloc::Layout;
use std::ptr::NonNull;

pub(crate) struct Memory {
    start: Mapping,
    kind: MemoryKind,
    /// Present when the memory is ours to free.
    layout: Option<Layout>,
}

impl Memory {
    pub(crate) fn allocate(kind: MemoryKind, bytes: u64) -> Result<Self> {
        let refused = || Error::OutOfMemory("the host has no more memory".into());
        let layout = Layout::from_size_align(bytes.max(1) as usize, 8).map_err(|_| refused())?;
        // Zeroed pages cost nothing until they are touched, and leak nothing of the process.
        // SAFETY: the size is not zero.
        let start =
            NonNull::new(unsafe { std::alloc::alloc_zeroed(layout) }).ok_or_else(refused)?;
        // SAFETY: it stays allocated until `drop`.
        Ok(Self { start: unsafe { Mapping::new(start) }, kind, layout: Some(layout) })
    }

    /// # Safety
    /// The memory at `start` outlives the result.
    pub(crate) unsafe fn borrow(start: NonNull<u8>) -> Self {
        // SAFETY: the caller's promise.
        Self { start: unsafe { Mapping::new(start) }, kind: MemoryKind::Host, layout: None }
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// Slabs have none, so that every transfer shows in the command stream.
    pub(crate) fn mapping(&self) -> Option<Mapping> {
        (self.kind != MemoryKind::Device).then_some(self.start)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(layout) = self.layout {
            // SAFETY: `allocate` made it with this layout.
            unsafe { std::alloc::dealloc(self.start(), layout) };
        }
    }
}
