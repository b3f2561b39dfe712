//! Writes, reads, copies and fills, each by the fastest route that is safe.

use super::memory::Buffer;
use super::{Device, Locked, State};
use crate::abi::{MAAR_SPAN_HOST_COPY, MaarBuffer, Region};
use crate::scheduler::Cause;
use crate::staging::{CHUNK_BYTES, Chunk, RING_BYTES, Ring, SMALL_BYTES};
use crate::{Backend, Error, Mapping, MemoryId, MemoryKind, Place, Result};
use parking_lot::MutexGuard;
use std::collections::VecDeque;

/// Across the bus, shorter rows are better packed here and spread by the device.
const SHORTEST_DIRECT_ROW: u64 = 256;
/// Chunks that a download keeps the device filling while the CPU empties one.
const READ_AHEAD: usize = 3;

#[derive(Clone, Copy)]
enum Side {
    Source,
    Target,
}

impl<B: Backend> Device<B> {
    /// # Safety
    /// The region's rows are readable from `source`.
    pub(crate) unsafe fn write(
        &self,
        source: *const u8,
        target: MaarBuffer,
        region: &Region,
    ) -> Result<()> {
        let mut region = checked(region, source)?;
        let mut state = self.lock_to_record()?;
        let target = state.place_region(target, &mut region, Side::Target)?;
        if region.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        holding(&mut state, &[target], |state| unsafe {
            self.upload(state, source, target, &region)
        })?;
        state.counters.uploaded_bytes += region.bytes();
        self.recorded(&mut state);
        Ok(())
    }

    /// # Safety
    /// The region's rows are writable from `target`.
    pub(crate) unsafe fn read(
        &self,
        source: MaarBuffer,
        target: *mut u8,
        region: &Region,
    ) -> Result<()> {
        let mut region = checked(region, target)?;
        let mut state = self.lock()?;
        let source = state.place_region(source, &mut region, Side::Source)?;
        if region.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        holding(&mut state, &[source], |state| unsafe {
            self.download(state, source, target, &region)
        })?;
        state.counters.downloaded_bytes += region.bytes();
        Ok(())
    }

    pub(crate) fn copy(
        &self,
        source: MaarBuffer,
        target: MaarBuffer,
        region: &Region,
    ) -> Result<()> {
        let mut region = checked(region, std::ptr::dangling())?;
        let mut state = self.lock_to_record()?;
        let source = state.place_region(source, &mut region, Side::Source)?;
        let target = state.place_region(target, &mut region, Side::Target)?;
        if region.is_empty() {
            return Ok(());
        }
        let (from, to) = (source.place.memory, target.place.memory);
        let overlap = Place::spanning(from, region.source_span())
            .overlaps(&Place::spanning(to, region.target_span()));
        // Wrapped memory may be another name for any shared memory.
        let may_alias = from != to
            && (from.kind == MemoryKind::Wrapped || to.kind == MemoryKind::Wrapped)
            && [source, target].iter().all(|b| state.allocations[b.allocation].shared);
        holding(&mut state, &[source, target], |state| {
            let between = (overlap || may_alias)
                .then(|| self.take_block(state, region.bytes()))
                .transpose()?;
            let mut shared = state.touch(source.allocation, false);
            state.skip_zeros_under(target, &region);
            shared |= state.touch(target.allocation, true);
            let Some(mut between) = between else {
                state.record_copy(from, to, region, shared);
                return Ok(());
            };
            let Place { memory, start, .. } = between.place;
            state.record_copy(from, memory, region.gathering(start), shared);
            state.record_copy(memory, to, region.scattering(start), shared);
            between.last_use = state.scheduler.open_ticket();
            state.pool.give(between);
            Ok(())
        })?;
        self.recorded(&mut state);
        Ok(())
    }

    pub(crate) fn fill(
        &self,
        buffer: MaarBuffer,
        offset: u64,
        bytes: u64,
        value: u8,
    ) -> Result<()> {
        let mut state = self.lock_to_record()?;
        let buffer = *state.buffers.get(buffer)?;
        let place = buffer.part(offset, bytes, "a fill")?;
        // Devices fill whole words, so the bytes at either end are written.
        let start = place.start.next_multiple_of(4).min(place.end);
        let words = Place { start, end: (place.end & !3).max(start), ..place };
        holding(&mut state, &[buffer], |state| {
            for (from, to) in [(place.start, words.start), (words.end, place.end)] {
                if from < to {
                    let (pattern, region) = ([value; 4], Region::contiguous(0, from, to - from));
                    // SAFETY: an end is shorter than the pattern.
                    unsafe { self.upload(state, pattern.as_ptr(), buffer, &region) }?;
                }
            }
            if words.bytes() > 0 {
                state.skip_zeros_under(buffer, &Region::contiguous(0, words.start, words.bytes()));
                let shared = state.touch(buffer.allocation, true);
                state.scheduler.fill(words, value, shared);
                state.counters.fills += 1;
            }
            Ok(())
        })?;
        self.recorded(&mut state);
        Ok(())
    }

    /// # Safety
    /// The region's rows are readable from `source`, and lie in `target`, which is held.
    unsafe fn upload(
        &self,
        state: &mut Locked<B>,
        source: *const u8,
        target: Buffer,
        region: &Region,
    ) -> Result<()> {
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

    /// # Safety
    /// The region's rows are writable from `target`, and lie in `source`, which is held.
    unsafe fn download(
        &self,
        state: &mut Locked<B>,
        source: Buffer,
        target: *mut u8,
        region: &Region,
    ) -> Result<()> {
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

        let mut filling = VecDeque::new();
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
        filling: &mut VecDeque<(Chunk, Mapping, Region)>,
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
                filling.push_back((chunk, mapping, piece));
                self.submit(state, Cause::Read)?;
            }
            let Some((chunk, mapping, piece)) = filling.front() else { return Ok(()) };
            self.finish(state, chunk.last_use, Cause::Read)?;
            self.backend.invalidate(self.resources.read().memory(chunk.memory))?;
            // SAFETY: the chunk is ours and filled, and the caller's promise.
            unsafe {
                self.host_copy(state, "download", &piece.scattering(0), mapping.as_ptr(), target)
            };
            state.chunks.give_back(*chunk);
            filling.pop_front();
        }
    }

    /// Completes the copy just recorded, which reaches the caller's memory and so must not run
    /// after the call has returned.
    fn finish_host_copy(&self, state: &mut Locked<B>) -> Result<()> {
        let ticket = state.scheduler.open_ticket();
        self.submit(state, Cause::Transfer).inspect_err(|_| state.scheduler.cancel_last())?;
        self.finish(state, ticket, Cause::Transfer)
    }

    /// Copies on the CPU. A large copy releases the lock.
    ///
    /// # Safety
    /// As for [`Region::copy`].
    unsafe fn host_copy(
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
    fn borrow_chunk(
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

    fn mapping(&self, memory: MemoryId) -> Option<Mapping> {
        self.backend.mapping(self.resources.read().memory(memory))
    }

    fn staging_mapping(&self, memory: MemoryId) -> Result<Mapping> {
        self.mapping(memory).ok_or_else(|| Error::Internal("staging memory is not mapped".into()))
    }
}

/// Runs `work`, which may release the lock, so that no other thread's `free` ends the buffers.
fn holding<B: Backend>(
    state: &mut Locked<B>,
    buffers: &[Buffer],
    work: impl FnOnce(&mut Locked<B>) -> Result<()>,
) -> Result<()> {
    buffers.iter().for_each(|buffer| state.allocations[buffer.allocation].holders += 1);
    let outcome = work(state);
    buffers.iter().for_each(|buffer| state.let_go(buffer.allocation));
    outcome
}

/// A caller's region, checked and simplified.
fn checked(region: &Region, host: *const u8) -> Result<Region> {
    if !region.fits_numbers() {
        return Err(Error::InvalidArgument(format!(
            "the copy's sizes are impossibly large: {region:?}"
        )));
    }
    if host.is_null() && !region.is_empty() {
        return Err(Error::InvalidArgument("the host pointer is null".into()));
    }
    Ok(region.simplified())
}

impl<B: Backend> State<B> {
    /// Checks one side of a region against its buffer, and makes its offset one into the memory.
    fn place_region(&self, buffer: MaarBuffer, region: &mut Region, side: Side) -> Result<Buffer> {
        let buffer = *self.buffers.get(buffer)?;
        let (span, verb, offset) = match side {
            Side::Source => (region.source_span(), "reads", &mut region.source_offset),
            Side::Target => (region.target_span(), "writes", &mut region.target_offset),
        };
        let size = buffer.place.bytes();
        if span.start < 0 || span.end as u64 > size {
            return Err(Error::InvalidArgument(format!(
                "the copy {verb} bytes {span:?} of a buffer of {size} bytes"
            )));
        }
        *offset += buffer.place.start as i64;
        Ok(buffer)
    }

    /// Cancels an allocation's zero fill if `region` is about to write all of it, and says so.
    fn skip_zeros_under(&mut self, target: Buffer, region: &Region) -> bool {
        let allocation = &mut self.allocations[target.allocation];
        let skips = allocation.needs_zeros && covers(region, allocation.bytes);
        allocation.needs_zeros &= !skips;
        skips
    }

    /// The registered memory that holds a large span around `pointer`, and the pointer's offset.
    fn registered(
        &self,
        pointer: *const u8,
        span: std::ops::Range<i64>,
    ) -> Option<(MemoryId, i64)> {
        let first = pointer.addr().checked_add_signed(span.start as isize)?;
        let (&start, &(memory, bytes)) = self.host_memory.range(..=first).next_back()?;
        let offset = pointer.addr().wrapping_sub(start) as i64;
        let large = (span.end - span.start) as u64 > SMALL_BYTES;
        (large && (offset + span.end) as u64 <= bytes).then_some((memory, offset))
    }

    fn record_copy(&mut self, source: MemoryId, target: MemoryId, region: Region, shared: bool) {
        self.counters.copies += 1;
        self.scheduler.copy(source, target, region.simplified(), shared);
    }
}

/// Whether a simplified region writes `bytes` bytes with no gap between them.
fn covers(region: &Region, bytes: u64) -> bool {
    let dense = region.gathering(0).dimensions;
    region.bytes() == bytes && dense == region.dimensions
}
