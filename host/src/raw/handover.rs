//! The calls of the extension "maar.handover".

use super::RawDevice;
use super::extensions::Extension;
use crate::Result;
use crate::abi::*;
use std::ffi::CStr;
use std::os::fd::{FromRawFd, OwnedFd};

impl Extension for MaarHandoverExtension {
    const NAME: &CStr = c"maar.handover";
}

impl RawDevice {
    /// The name of a buffer's memory, and its offset there.
    pub(crate) fn locate(&self, buffer: MaarBuffer) -> Result<(u64, u64)> {
        let (table, mut memory, mut offset) = (MaarHandoverExtension::of(self.table)?, 0, 0);
        // SAFETY: the results are writable.
        unsafe { call!(table, locate(self.handle, buffer, &mut memory, &mut offset)) }?;
        Ok((memory, offset))
    }

    /// Imports the memory behind a buffer of another device, and gives its name here.
    pub(crate) fn import_memory(&self, from: &Self, buffer: MaarBuffer) -> Result<u64> {
        let (ours, theirs) =
            (MaarHandoverExtension::of(self.table)?, MaarHandoverExtension::of(from.table)?);
        let size = size_of::<MaarSharedMemory>();
        let (mut shared, mut memory) = (MaarSharedMemory { size, fd: -1, ..Default::default() }, 0);
        // SAFETY: the results are writable, and the ABI gives the descriptor to the caller.
        unsafe {
            call!(theirs, export_memory(from.handle, buffer, &mut shared))?;
            let _fd = (shared.fd >= 0).then(|| OwnedFd::from_raw_fd(shared.fd));
            call!(ours, import_memory(self.handle, &shared, &mut memory))?;
        }
        Ok(memory)
    }

    pub(crate) fn claim(&self, memory: u64, offset: u64, bytes: u64) -> Result<MaarBuffer> {
        let (table, mut buffer) = (MaarHandoverExtension::of(self.table)?, 0);
        // SAFETY: the result is writable.
        unsafe { call!(table, claim(self.handle, memory, offset, bytes, &mut buffer)) }?;
        Ok(buffer)
    }

    pub(crate) fn release_memory(&self) -> Result<()> {
        // SAFETY: no pointer is passed.
        unsafe { call!(MaarHandoverExtension::of(self.table)?, release(self.handle)) }
    }

    pub(crate) fn acquire_memory(&self) -> Result<()> {
        // SAFETY: no pointer is passed.
        unsafe { call!(MaarHandoverExtension::of(self.table)?, acquire(self.handle)) }
    }
}
