//! Writes, reads, copies and fills, checked against their buffers.

use super::memory::Buffer;
use super::{Device, Locked, State};
use crate::abi::{MaarBuffer, Region};
use crate::staging::SMALL_BYTES;
use crate::{Backend, Error, MemoryId, MemoryKind, Place, Result};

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
            self.upload(state, source, target, &region)?;
            state.note_written(target, &region);
            Ok(())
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
        let (handle, source) = (source, state.place_region(source, &mut region, Side::Source)?);
        if region.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        holding(&mut state, &[source], |state| unsafe {
            self.download(state, source, target, &region)
        })?;
        state.counters.downloaded_bytes += region.bytes();
        self.tell_faults(&mut state)?;
        state.check_read(handle, &region)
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
            && [source, target].iter().all(|b| state.allocations[b.allocation].shared)
            && !self.are_apart(from, to, &region);
        holding(&mut state, &[source, target], |state| {
            let between = (overlap || may_alias)
                .then(|| self.take_block(state, region.bytes()))
                .transpose()?;
            state.note_copied(source, target, &region);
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

    /// Whether the addresses of a copy's two sides show that they don't meet.
    fn are_apart(&self, from: MemoryId, to: MemoryId, region: &Region) -> bool {
        let resources = self.resources.read();
        let range = |memory, span: std::ops::Range<i64>| {
            let base = self.backend.address(resources.memory(memory))?;
            Some(base.checked_add_signed(span.start)?..base.checked_add_signed(span.end)?)
        };
        let sides = range(from, region.source_span()).zip(range(to, region.target_span()));
        sides.is_some_and(|(from, to)| from.end <= to.start || to.end <= from.start)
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
            state.note_written(buffer, &Region::contiguous(0, place.start, place.bytes()));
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
    pub(super) fn skip_zeros_under(&mut self, target: Buffer, region: &Region) -> bool {
        let allocation = &mut self.allocations[target.allocation];
        let skips = allocation.needs_zeros && covers(region, allocation.bytes);
        allocation.needs_zeros &= !skips;
        skips
    }

    /// The registered memory that holds a large span around `pointer`, and the pointer's offset.
    pub(super) fn registered(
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

    pub(super) fn record_copy(
        &mut self,
        source: MemoryId,
        target: MemoryId,
        region: Region,
        shared: bool,
    ) {
        self.counters.copies += 1;
        self.scheduler.copy(source, target, region.simplified(), shared);
    }
}

/// Whether a simplified region writes `bytes` bytes with no gap between them.
fn covers(region: &Region, bytes: u64) -> bool {
    let dense = region.gathering(0).dimensions;
    region.bytes() == bytes && dense == region.dimensions
}
