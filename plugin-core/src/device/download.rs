//! The routes from a buffer to the host, the fastest first.

use super::memory::Buffer;
use super::{Device, Locked};
use crate::abi::Region;
use crate::scheduler::Cause;
use crate::staging::{CHUNK_BYTES, Chunk, SMALL_BYTES};
use crate::{Backend, Mapping, MemoryKind, Result};
use smallvec::SmallVec;

/// Chunks that a download keeps the device filling while the CPU empties one.
const READ_AHEAD: usize = 3;

impl<B: Backend> Device<B> {
    /// # Safety
    /// The region's rows are writable from `target`, and lie in `source`, which is held.
    pub(super) unsafe fn download(
        &self,
        state: &mut Locked<B>,
        source: Buffer,
        target: *mut u8,
        region: &Region,
    ) -> Result<()> {
        self.backend.admit_host_copy()?;
        let from = source.place.memory;
        // A device may rewrite the rest of a word, which another host thread could be writing.
        if let Some((host, offset)) = state.registered(target, region.target_span())
            && (region.dimensions.is_empty() || region.is_word_aligned() && offset % 4 == 0)
        {
            let region = Region { target_offset: region.target_offset + offset, ..region.clone() };
            let shared = state.touch(source.allocation, false);
            state.record_copy(from, host, region, shared);
            return self.finish_host_copy(state);
        }

        if self.backend.description().unified
            && !state.allocations[source.allocation].shared
            && let Some(mapping) = self.mapping(from)
        {
            if state.allocations[source.allocation].needs_zeros {
                state.touch(source.allocation, true);
            }
            let last_write = state.allocations[source.allocation].last_write;
            self.finish(state, last_write, Cause::Read)?;
            // SAFETY: the device has finished writing the buffer, and the caller's promise.
            unsafe { self.host_copy(state, "download", region, mapping.as_ptr(), target) };
            return Ok(());
        }

        let mut filling = SmallVec::new();
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.download_staged(state, source, target, region, &mut filling) };
        filling.into_iter().for_each(|(chunk, _, _)| state.chunks.give_back(chunk));
        outcome
    }

    /// # Safety
    /// As for `download`.
    unsafe fn download_staged(
        &self,
        state: &mut Locked<B>,
        source: Buffer,
        target: *mut u8,
        region: &Region,
        filling: &mut SmallVec<[(Chunk, Mapping, Region); READ_AHEAD]>,
    ) -> Result<()> {
        let chunk_bytes = if region.bytes() <= SMALL_BYTES { SMALL_BYTES } else { CHUNK_BYTES };
        let mut pieces = region.pieces(chunk_bytes);
        loop {
            while filling.len() < READ_AHEAD
                && let Some(piece) = pieces.next()
            {
                let (mut chunk, mapping) =
                    self.borrow_chunk(state, MemoryKind::Readback, chunk_bytes)?;
                let shared = state.touch(source.allocation, false);
                state.record_copy(source.place.memory, chunk.memory, piece.gathering(0), shared);
                chunk.last_use = state.scheduler.open_ticket();
                filling.push((chunk, mapping, piece));
                self.submit(state, Cause::Read)?;
            }
            let Some((chunk, mapping, piece)) = filling.first() else { return Ok(()) };
            self.finish(state, chunk.last_use, Cause::Read)?;
            self.backend.invalidate(self.resources.read().memory(chunk.memory))?;
            // SAFETY: the chunk is ours and filled, and the caller's promise.
            unsafe {
                self.host_copy(state, "download", &piece.scattering(0), mapping.as_ptr(), target)
            };
            state.chunks.give_back(*chunk);
            filling.remove(0);
        }
    }
}
