//! The host's side of a transfer: staging memory, mappings and copies on the CPU.

use super::{Device, Locked};
use crate::abi::{MAAR_SPAN_HOST_COPY, Region};
use crate::scheduler::Cause;
use crate::staging::{Chunk, RING_BYTES, Ring, SMALL_BYTES};
use crate::{Backend, Error, Mapping, MemoryId, MemoryKind, Place, Result};
use parking_lot::MutexGuard;

impl<B: Backend> Device<B> {
    /// Completes the copy just recorded, which reaches the caller's memory and so must not run
    /// after the call has returned.
    pub(super) fn finish_host_copy(&self, state: &mut Locked<B>) -> Result<()> {
        let ticket = state.scheduler.open_ticket();
        self.submit(state, Cause::Transfer).inspect_err(|_| state.scheduler.cancel_last())?;
        self.finish(state, ticket, Cause::Transfer)
    }

    /// Copies on the CPU. A large copy releases the lock.
    ///
    /// # Safety
    /// As for [`Region::copy`].
    pub(super) unsafe fn host_copy(
        &self,
        state: &mut Locked<B>,
        name: &str,
        region: &Region,
        source: *const u8,
        target: *mut u8,
    ) {
        let begin = state.observers.now();
        // SAFETY: the caller's promise.
        let copy = || unsafe { self.copier.copy(region, source, target) };
        if region.bytes() <= SMALL_BYTES {
            copy()
        } else {
            MutexGuard::unlocked(state, copy)
        }
        state.observers.host_span(MAAR_SPAN_HOST_COPY, name, begin, region.bytes(), 0);
    }

    /// Takes upload memory for the open batch. `None` means that it released the lock to wait for
    /// room: look again, and ask again.
    pub(super) fn take_from_ring(
        &self,
        state: &mut Locked<B>,
        bytes: u64,
    ) -> Result<Option<Place>> {
        let (ticket, completed) = (state.scheduler.open_ticket(), state.scheduler.completed());
        let Some((memory, ring)) = &mut state.ring else {
            let memory = self.add_memory(state, MemoryKind::Upload, RING_BYTES)?;
            state.ring = Some((memory, Ring::default()));
            return self.take_from_ring(state, bytes);
        };
        match ring.take(bytes, ticket, completed) {
            Ok(start) => Ok(Some(Place { memory: *memory, start, end: start + bytes })),
            Err(oldest) => self.finish(state, oldest, Cause::Memory).map(|()| None),
        }
    }

    /// Borrows an idle chunk. It may release the lock.
    pub(super) fn borrow_chunk(
        &self,
        state: &mut Locked<B>,
        kind: MemoryKind,
        bytes: u64,
    ) -> Result<(Chunk, Mapping)> {
        self.poll(state);
        let completed = state.scheduler.completed();
        let chunk = match state.chunks.lend(kind, bytes, completed) {
            Some(chunk) => chunk,
            None => Chunk { memory: self.add_memory(state, kind, bytes)?, bytes, last_use: 0 },
        };
        (self.finish(state, chunk.last_use, Cause::Memory))
            .and_then(|()| Ok((chunk, self.staging_mapping(chunk.memory)?)))
            .inspect_err(|_| state.chunks.give_back(chunk))
    }

    pub(super) fn mapping(&self, memory: MemoryId) -> Option<Mapping> {
        self.backend.mapping(self.resources.read().memory(memory))
    }

    pub(super) fn staging_mapping(&self, memory: MemoryId) -> Result<Mapping> {
        self.mapping(memory).ok_or_else(|| Error::Internal("staging memory is not mapped".into()))
    }
}
