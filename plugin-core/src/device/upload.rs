//! The routes from the host to a buffer, the fastest first.

use super::memory::Buffer;
use super::{Device, Locked};
use crate::abi::Region;
use crate::scheduler::Cause;
use crate::staging::{CHUNK_BYTES, SMALL_BYTES};
use crate::{Backend, MemoryKind, Result};

/// Across the bus, shorter rows are better packed here and spread by the device.
const SHORTEST_DIRECT_ROW: u64 = 256;

impl<B: Backend> Device<B> {
    /// # Safety
    /// The region's rows are readable from `source`, and lie in `target`, which is held.
    pub(super) unsafe fn upload(
        &self,
        state: &mut Locked<B>,
        source: *const u8,
        target: Buffer,
        region: &Region,
    ) -> Result<()> {
        self.backend.admit_host_copy()?;
        let zeros_skipped = state.skip_zeros_under(target, region);
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.route_upload(state, source, target, region) };
        state.allocations[target.allocation].needs_zeros |= zeros_skipped && outcome.is_err();
        outcome
    }

    /// # Safety
    /// As for `upload`.
    unsafe fn route_upload(
        &self,
        state: &mut Locked<B>,
        source: *const u8,
        target: Buffer,
        region: &Region,
    ) -> Result<()> {
        let to = target.place.memory;
        if let Some((host, offset)) = state.registered(source, region.source_span()) {
            let region = Region { source_offset: region.source_offset + offset, ..region.clone() };
            let shared = state.touch(target.allocation, true);
            state.record_copy(host, to, region, shared);
            return self.finish_host_copy(state);
        }

        let allocation = &state.allocations[target.allocation];
        let (last_use, untouched) =
            (allocation.block.last_use, !allocation.shared && !allocation.needs_zeros);
        let long_rows = region.dimensions.is_empty() || region.row_bytes >= SHORTEST_DIRECT_ROW;
        if untouched
            && (long_rows || self.backend.description().unified)
            && let Some(mapping) = self.mapping(to)
            && self.is_complete(state, last_use)
        {
            // SAFETY: the device has finished with the buffer, and the caller's promise.
            unsafe { self.host_copy(state, "upload", region, source, mapping.as_ptr()) };
            return Ok(());
        }

        if region.bytes() <= SMALL_BYTES {
            let place = loop {
                if let Some(place) = self.take_from_ring(state, region.bytes())? {
                    break place;
                }
            };
            let mapping = self.staging_mapping(place.memory)?;
            // SAFETY: the ring gave this space to the open batch, and the caller's promise.
            unsafe {
                self.host_copy(
                    state,
                    "upload",
                    &region.gathering(place.start),
                    source,
                    mapping.as_ptr(),
                )
            };
            let shared = state.touch(target.allocation, true);
            state.record_copy(place.memory, to, region.scattering(place.start), shared);
            return Ok(());
        }

        for piece in region.pieces(CHUNK_BYTES) {
            // The device moves the piece before while this one is packed.
            self.submit(state, Cause::Transfer)?;
            let (mut chunk, mapping) = self.borrow_chunk(state, MemoryKind::Upload, CHUNK_BYTES)?;
            // SAFETY: the chunk is ours and idle, and the caller's promise.
            unsafe {
                self.host_copy(state, "upload", &piece.gathering(0), source, mapping.as_ptr())
            };
            let shared = state.touch(target.allocation, true);
            state.record_copy(chunk.memory, to, piece.scattering(0), shared);
            chunk.last_use = state.scheduler.open_ticket();
            state.chunks.give_back(chunk);
        }
        Ok(())
    }
}
