//! Memory and queues that are shared with the application.

use super::Device;
use super::submit::Garbage;
use crate::abi::{MaarBuffer, MaarNativeBuffer, MaarNativeDevice};
use crate::pool::Block;
use crate::process::page_bytes;
use crate::scheduler::Cause;
use crate::{Backend, Error, MemoryKind, Place, Result};
use std::ptr::NonNull;

impl<B: Backend> Device<B> {
    /// # Safety
    /// The pages stay mapped until they are unregistered or the device is dropped.
    pub(crate) unsafe fn register_host_memory(&self, start: *mut u8, bytes: u64) -> Result<()> {
        let (page, address) = (page_bytes(), start.addr());
        let whole_pages = bytes > 0 && (address as u64 | bytes).is_multiple_of(page);
        let end = address.checked_add(bytes as usize).filter(|_| whole_pages);
        let (Some(pointer), Some(end)) = (NonNull::new(start), end) else {
            return Err(Error::InvalidArgument(format!(
                "host memory of {bytes} bytes at {start:p} is not whole pages of {page} bytes"
            )));
        };
        self.check_memory_objects()?;
        // Pinning pages takes milliseconds, so it is done outside the lock.
        // SAFETY: the caller's promise.
        let memory = unsafe { self.backend.import(pointer, bytes) }?;
        let mut state = self.lock()?;
        let before = state.host_memory.range(..end).next_back();
        if before.is_some_and(|(&other, &(_, size))| other + size as usize > address) {
            return Err(Error::InvalidArgument(format!(
                "host memory at {start:p} is already registered"
            )));
        }
        let id = state.insert_memory(MemoryKind::Host, memory, bytes);
        state.host_memory.insert(address, (id, bytes));
        Ok(())
    }

    pub(crate) fn unregister_host_memory(&self, start: *mut u8) -> Result<()> {
        let mut state = self.state.lock();
        let Some((id, _)) = state.host_memory.remove(&start.addr()) else {
            return Err(Error::InvalidArgument(format!(
                "no host memory is registered at {start:p}"
            )));
        };
        // Each copy of it was complete when its call returned.
        state.discard(0, Garbage::Memory(id));
        Ok(())
    }

    pub(crate) fn export_device(&self) -> Result<MaarNativeDevice> {
        self.backend.native_device()
    }

    /// # Safety
    /// As for [`Backend::set_queue`].
    pub(crate) unsafe fn set_queue(&self, queue: u64) -> Result<()> {
        let mut state = self.lock()?;
        self.submit(&mut state, Cause::Flush)?;
        // SAFETY: the caller's promise.
        unsafe { self.backend.set_queue(queue) }
    }

    /// # Safety
    /// As for [`Backend::wrap`].
    pub(crate) unsafe fn wrap_buffer(&self, native: &MaarNativeBuffer) -> Result<MaarBuffer> {
        let &MaarNativeBuffer { handle, offset, bytes, .. } = native;
        let end = offset.checked_add(bytes).filter(|&end| handle != 0 && end < 1 << 60);
        let Some(end) = end else {
            return Err(Error::InvalidArgument(format!(
                "can't wrap {bytes} bytes at offset {offset} of the handle {handle:#x}"
            )));
        };
        let mut state = self.lock()?;
        state.buffers.check_room()?;
        // SAFETY: the caller's promise.
        let memory =
            state.insert_memory(MemoryKind::Wrapped, unsafe { self.backend.wrap(native) }?, end);
        let block = Block { place: Place { memory, start: offset, end }, last_use: 0 };
        Ok(state.add_buffer(block, bytes, false))
    }

    pub(crate) fn export_buffer(&self, buffer: MaarBuffer) -> Result<MaarNativeBuffer> {
        let state = &mut *self.lock()?;
        let buffer = *state.buffers.get(buffer)?;
        let allocation = &mut state.allocations[buffer.allocation];
        let mut whole = allocation.block.place;
        if whole.memory.kind == MemoryKind::Wrapped {
            whole.start = 0;
        }
        let handle = match &allocation.export {
            Some((handle, _)) => *handle,
            None => {
                allocation
                    .export
                    .insert(self.backend.export(self.resources.read().memory(whole.memory), whole)?)
                    .0
            }
        };
        if self.backend.description().ordered {
            // The queue orders the application's commands after all that is on it, so only a
            // pending fill must get there, which spares callers a flush for each buffer.
            allocation.shared = true;
            if allocation.needs_zeros {
                state.touch(buffer.allocation, false);
                self.submit(state, Cause::Flush)?;
            }
        } else if !allocation.shared {
            // The application's commands must find it filled, and follow all its earlier uses.
            let busy =
                allocation.needs_zeros || allocation.block.last_use > state.scheduler.completed();
            if busy {
                state.touch(buffer.allocation, false);
                state.scheduler.unshare();
            }
            state.allocations[buffer.allocation].shared = true;
            self.recorded(state);
        }
        let (offset, bytes) = (buffer.place.start - whole.start, buffer.place.bytes());
        Ok(MaarNativeBuffer { size: size_of::<MaarNativeBuffer>(), handle, offset, bytes })
    }
}
