//! Memory that is shared with the application.

use super::pool::Block;
use super::{Memory, SMALL_BYTES};
use crate::abi::{MaarBuffer, MaarNativeBuffer};
use crate::command::{MemoryId, MemoryKind, Place};
use crate::schedule::Schedule;
use crate::{Backend, Error, Result};
use std::ops::Range;

impl<B: Backend> Memory<B> {
    pub(crate) fn register(&mut self, range: Range<usize>, memory: B::Memory) -> Result<()> {
        let before = self.host_memory.range(..range.end).next_back();
        if before.is_some_and(|(&other, &(_, size))| other + size as usize > range.start) {
            return Err(Error::InvalidArgument(format!(
                "host memory at {:#x} is already registered",
                range.start
            )));
        }
        let id = self.insert(MemoryKind::Host, memory, range.len() as u64);
        self.host_memory.insert(range.start, (id, range.len() as u64));
        Ok(())
    }

    pub(crate) fn unregister(&mut self, start: usize) -> Result<()> {
        let missing =
            || Error::InvalidArgument(format!("no host memory is registered at {start:#x}"));
        let (id, _) = self.host_memory.remove(&start).ok_or_else(missing)?;
        // Each copy of it is complete.
        self.destroy(id);
        Ok(())
    }

    /// As `registered_at_all`, for a span that is large enough to gain by it.
    pub(crate) fn registered(
        &self,
        pointer: *const u8,
        span: Range<i64>,
    ) -> Option<(MemoryId, i64)> {
        ((span.end - span.start) as u64 > SMALL_BYTES)
            .then(|| self.registered_at_all(pointer, span))?
    }

    /// The registered memory that holds a span around `pointer`, and the pointer's offset.
    pub(crate) fn registered_at_all(
        &self,
        pointer: *const u8,
        span: Range<i64>,
    ) -> Option<(MemoryId, i64)> {
        let first = pointer.addr().checked_add_signed(span.start as isize)?;
        let (&start, &(memory, bytes)) = self.host_memory.range(..=first).next_back()?;
        let offset = pointer.addr().wrapping_sub(start) as i64;
        ((offset + span.end) as u64 <= bytes).then_some((memory, offset))
    }

    /// # Safety
    /// As for [`Backend::wrap`].
    pub(crate) unsafe fn wrap(&mut self, native: &MaarNativeBuffer) -> Result<MaarBuffer> {
        let &MaarNativeBuffer { handle, offset, bytes, .. } = native;
        let end = offset.checked_add(bytes).filter(|&end| handle != 0 && end < 1 << 60);
        let Some(end) = end else {
            return Err(Error::InvalidArgument(format!(
                "can't wrap {bytes} bytes at offset {offset} of the handle {handle:#x}"
            )));
        };
        self.buffers.check_room()?;
        // SAFETY: the caller keeps the handle valid.
        let memory = unsafe { self.context.backend.wrap(native) }?;
        let memory = self.insert(MemoryKind::Wrapped, memory, end);
        let block = Block { place: Place { memory, start: offset, end }, last_use: 0 };
        let buffer = self.add_allocation(block, bytes, false);
        Ok(self.buffers.insert(buffer))
    }

    /// With `shares`, the application's commands may touch the buffer from now on.
    pub(crate) fn export(
        &mut self,
        schedule: &mut Schedule,
        buffer: MaarBuffer,
        shares: bool,
    ) -> Result<MaarNativeBuffer> {
        let buffer = *self.buffers.get(buffer)?;
        let allocation = &mut self.allocations[buffer.allocation];
        let mut whole = allocation.block.place;
        if whole.memory.kind == MemoryKind::Wrapped {
            whole.start = 0;
        }
        let handle = match &allocation.export {
            Some((handle, _)) => *handle,
            None => {
                let resources = self.context.resources.read();
                allocation
                    .export
                    .insert(self.context.backend.export(resources.memory(whole.memory), whole)?)
                    .0
            }
        };
        if shares && !std::mem::replace(&mut allocation.shared, true) {
            // The application's commands must find it filled, and follow all its earlier uses.
            let busy = allocation.needs_zeros || allocation.block.last_use > schedule.completed();
            self.fill_zeros(schedule, buffer.allocation);
            if busy {
                schedule.separate_from_application();
            }
        }
        let (offset, bytes) = (buffer.place.start - whole.start, buffer.place.bytes());
        Ok(MaarNativeBuffer { size: size_of::<MaarNativeBuffer>(), handle, offset, bytes })
    }
}
