//! The calls of the extensions for native handles and for handing memory over.

use super::Device;
use crate::abi::{MaarBuffer, MaarNativeBuffer, MaarNativeDevice, MaarSharedMemory};
use crate::command::Cause;
use crate::schedule::Goal;
use crate::{Backend, Error, Result};
use maar_os::memory::page_bytes;
use std::ptr::NonNull;

impl<B: Backend> Device<B> {
    /// # Safety
    /// The pages stay mapped until they are unregistered or the device is dropped.
    pub(crate) unsafe fn register_host_memory(&self, start: *mut u8, bytes: u64) -> Result<()> {
        let (page, address) = (page_bytes() as u64, start.addr());
        let whole_pages = bytes > 0 && (address as u64 | bytes).is_multiple_of(page);
        let end = address.checked_add(bytes as usize).filter(|_| whole_pages);
        let (Some(pointer), Some(end)) = (NonNull::new(start), end) else {
            return Err(Error::InvalidArgument(format!(
                "host memory of {bytes} bytes at {start:p} is not whole pages of {page} bytes"
            )));
        };
        self.lock()?.memory.check_memory_objects()?;
        // Pinning pages takes milliseconds, so it is done outside the lock.
        // SAFETY: the caller keeps the pages mapped.
        let memory = unsafe { self.context.backend.import(pointer, bytes) }?;
        self.lock()?.memory.register(address..end, memory)
    }

    pub(crate) fn unregister_host_memory(&self, start: *mut u8) -> Result<()> {
        let mut state = self.state.lock();
        if state.last_started_read > state.schedule.completed() {
            let goal = Goal::Level(state.last_started_read);
            drop(state);
            state = match self.lock().and_then(|state| self.finish(state, goal, Cause::Read)) {
                // A lost device writes nothing more.
                Err(Error::DeviceLost(_)) => self.state.lock(),
                outcome => outcome?,
            };
        }
        state.memory.unregister(start.addr())
    }

    pub(crate) fn export_device(&self) -> Result<MaarNativeDevice> {
        let native = self.context.backend.native_device()?;
        let mut state = self.state.lock();
        // The application may now use the queue, counting on what it has flushed to be there.
        if !std::mem::replace(&mut state.exported_queue, true) && state.schedule.promised() > 0 {
            let promised = Goal::Level(state.schedule.promised());
            drop(self.send(state, promised, true, Cause::Flush, None)?);
        }
        Ok(native)
    }

    /// # Safety
    /// As for [`Backend::set_queue`].
    pub(crate) unsafe fn set_queue(&self, queue: u64) -> Result<()> {
        let state = self.lock()?;
        let all = Goal::Level(state.schedule.top());
        let (mut state, _) = self.send(state, all, true, Cause::Flush, None)?;
        // SAFETY: the caller keeps the queue valid.
        unsafe { self.context.backend.set_queue(queue) }?;
        state.queue_was_set = true;
        state.schedule.stop_measuring();
        Ok(())
    }

    /// # Safety
    /// As for [`Backend::wrap`].
    pub(crate) unsafe fn wrap_buffer(&self, native: &MaarNativeBuffer) -> Result<MaarBuffer> {
        // SAFETY: the caller keeps the handle valid.
        unsafe { self.lock()?.memory.wrap(native) }
    }

    pub(crate) fn export_buffer(&self, buffer: MaarBuffer) -> Result<MaarNativeBuffer> {
        let state = &mut *self.lock()?;
        let before = state.schedule.recorded();
        let native = state.memory.export(&mut state.schedule, buffer, !self.private_buffers)?;
        if state.schedule.recorded() > before && self.description().ordered {
            // The queue orders the application's commands after all that is on it, so only a
            // pending fill must get there, which spares callers a flush for each buffer.
            self.feed(state, Goal::Level(state.schedule.top()), true, Cause::Flush)?;
        }
        self.recorded(state);
        Ok(native)
    }

    /// The name of a buffer's slab, and its offset there.
    pub(crate) fn locate(&self, buffer: MaarBuffer) -> Result<(u64, u64)> {
        self.lock()?.memory.locate(buffer)
    }

    pub(crate) fn export_memory(&self, buffer: MaarBuffer) -> Result<MaarSharedMemory> {
        self.lock()?.memory.export_memory(buffer)
    }

    /// # Safety
    /// As for [`Backend::import_memory`].
    pub(crate) unsafe fn import_memory(&self, shared: &MaarSharedMemory) -> Result<u64> {
        // SAFETY: the caller gives an open descriptor with its own description.
        unsafe { self.lock()?.memory.import_memory(shared) }
    }

    pub(crate) fn claim(&self, name: u64, offset: u64, bytes: u64) -> Result<MaarBuffer> {
        self.lock()?.memory.claim(name, offset, bytes)
    }

    pub(crate) fn release(&self) -> Result<()> {
        let mut state = self.lock()?;
        let super::State { memory, schedule, .. } = &mut *state;
        memory.fill_all_zeros(schedule);
        let all = Goal::Level(schedule.top());
        let mut state = self.finish(state, all, Cause::Flush)?;
        let _turn = self.queue.turn();
        state.memory.move_slabs(true)
    }

    pub(crate) fn acquire(&self) -> Result<()> {
        let mut state = self.lock()?;
        let _turn = self.queue.turn();
        state.memory.acquire()
    }
}
