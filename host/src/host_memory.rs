//! Host memory that devices reach by DMA.

use crate::pages::{self, Pages};
use crate::{Result, Scope};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// Bytes that the devices of a scope copy without staging, where they can. It outlives swaps and
/// devices, and reads as zeros at first.
pub struct HostMemory {
    pages: Arc<Pages>,
    bytes: usize,
    scope: Scope,
}

impl Scope {
    /// Allocates memory for fast copies. It needs no device to be open.
    pub fn allocate_host_memory(&self, bytes: usize) -> Result<HostMemory> {
        let pages = pages::allocate(bytes)?;
        let mut members = self.members()?;
        members.each_device(|state| state.raw.register(&pages));
        members.host_memory.insert(pages.address(), pages.clone());
        Ok(HostMemory { pages, bytes, scope: self.clone() })
    }
}

impl Deref for HostMemory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the pages are mapped, and devices touch them only inside a copy that borrows them,
        // or in a started read, whose caller leaves them alone.
        unsafe { std::slice::from_raw_parts(self.pages.as_ptr(), self.bytes) }
    }
}

impl DerefMut for HostMemory {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.pages.as_ptr(), self.bytes) }
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        if let Ok(mut members) = self.scope.members() {
            members.host_memory.remove(&self.pages.address());
            members.each_device(|state| state.raw.unregister(self.pages.address()));
        }
    }
}
