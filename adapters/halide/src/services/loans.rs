//! Memory that is not a device's own, wrapped for the length of one call. Only CUDA has any.

use super::devices::{Devices, Open};
use super::memory::BufferMemory;
use crate::abi::error::Result;
use maar_host::Buffer;
use maar_plugin_abi::MaarNativeBuffer;

/// The memory that one call on a device borrows, from the application or from another device.
pub(crate) struct Loans<'a> {
    devices: &'a Devices,
    open: &'a Open,
    buffers: Vec<Buffer>,
    /// Whether any is another device's, which knows nothing of this device's work on it.
    from_device: bool,
}

impl Loans<'_> {
    /// Runs `body`, which gets each of its buffers from [`Loans::buffer`].
    #[inline]
    pub(crate) fn during(
        devices: &Devices,
        open: &Open,
        body: impl FnOnce(&mut Loans) -> Result<()>,
    ) -> Result<()> {
        let mut loans = Loans { devices, open, buffers: Vec::new(), from_device: false };
        let outcome = body(&mut loans);
        for buffer in loans.buffers {
            _ = open.device.free(buffer);
        }
        if loans.from_device { outcome.and(open.device.sync()) } else { outcome }
    }

    #[inline]
    pub(crate) fn buffer(&mut self, memory: &BufferMemory) -> Result<Buffer> {
        if memory.serial == self.open.serial { Ok(memory.buffer) } else { self.borrow(memory) }
    }

    fn borrow(&mut self, memory: &BufferMemory) -> Result<Buffer> {
        if memory.serial != 0 {
            self.devices.enter(memory.serial, |owner| owner.device.sync())?;
            self.from_device = true;
        }
        // The plugin reads a buffer's alignment from its offset.
        let (size, offset) = (size_of::<MaarNativeBuffer>(), memory.address % 16);
        let native =
            MaarNativeBuffer { size, handle: memory.address - offset, offset, bytes: memory.bytes };
        // SAFETY: the application keeps its memory until the stream's work on it is complete.
        let buffer = unsafe { self.open.device.wrap_buffer(&native) }?;
        self.buffers.push(buffer);
        Ok(buffer)
    }
}
