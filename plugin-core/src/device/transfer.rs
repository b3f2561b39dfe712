//! Writes, reads, copies and fills, checked against their buffers.

use super::download::is_direct;
use super::{Device, State};
use crate::abi::{MAAR_SPAN_HOST_COPY, MaarBuffer, Region};
use crate::memory::{Buffer, Chunk, Memory};
use crate::schedule::{Attempt, Work};
use crate::{Backend, Error, Mapping, MemoryKind, Place, Result};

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
        let target = self.hold(|memory| place_region(memory, target, &mut region, Side::Target))?;
        let outcome = if region.is_empty() {
            Ok(())
        } else {
            // SAFETY: the rows are readable, and the target is held.
            unsafe { self.upload(source, target, &region) }
        };
        let State { memory, schedule, .. } = &mut *self.state.lock();
        if outcome.is_ok() {
            memory.note_written(target, &region);
            memory.counters.uploaded_bytes += region.bytes();
        }
        memory.let_go(schedule, target);
        outcome
    }

    /// # Safety
    /// The region's rows are writable from `target`.
    pub(crate) unsafe fn read(
        &self,
        handle: MaarBuffer,
        target: *mut u8,
        region: &Region,
    ) -> Result<()> {
        let mut region = checked(region, target)?;
        let source = self.hold(|memory| place_region(memory, handle, &mut region, Side::Source))?;
        let outcome = if region.is_empty() {
            Ok(())
        } else {
            // SAFETY: the rows are writable, and the source is held.
            unsafe { self.download(source, target, &region) }
        };
        let mut state = self.state.lock();
        let State { memory, schedule, .. } = &mut *state;
        memory.let_go(schedule, source);
        if outcome.is_err() || region.is_empty() {
            return outcome;
        }
        memory.counters.downloaded_bytes += region.bytes();
        let is_sound = memory.check_read(handle, &region);
        self.tell_faults(state).and(is_sound)
    }

    /// Records a read into registered memory as any other copy. Other memory needs the CPU, and waits.
    ///
    /// # Safety
    /// The region's rows are writable from `target` until the work so far is complete.
    pub(crate) unsafe fn start_read(
        &self,
        handle: MaarBuffer,
        target: *mut u8,
        given: &Region,
    ) -> Result<()> {
        let region = checked(given, target)?;
        self.context.backend.admit_host_copy()?;
        let is_recorded = self.attempt(|state| {
            let mut region = region.clone();
            let source = place_region(&state.memory, handle, &mut region, Side::Source)?;
            // A check must tell of unwritten bytes in this call.
            let may_wait = region.is_empty() || self.description().checks.is_some();
            let found = state.memory.registered_at_all(target, region.target_span());
            let Some((host, offset)) = found.filter(|&(_, at)| !may_wait && is_direct(&region, at))
            else {
                return Ok(false);
            };
            region.target_offset += offset;
            state.schedule.admit(Work::SMALL)?;
            let (used, ends) = (source.used(false), [source.place.memory, host]);
            let level = state.memory.record_copy(&mut state.schedule, &[used], ends, &region);
            state.last_started_read = level.max(state.last_started_read);
            state.memory.counters.downloaded_bytes += region.bytes();
            self.recorded(state);
            Ok(true)
        })?;
        // SAFETY: the rows are writable.
        if is_recorded { Ok(()) } else { unsafe { self.read(handle, target, given) } }
    }

    pub(crate) fn copy(
        &self,
        source: MaarBuffer,
        target: MaarBuffer,
        region: &Region,
    ) -> Result<()> {
        let region = checked(region, std::ptr::dangling())?;
        self.attempt(|state| {
            let mut region = region.clone();
            let source = place_region(&state.memory, source, &mut region, Side::Source)?;
            let target = place_region(&state.memory, target, &mut region, Side::Target)?;
            if !region.is_empty() {
                state.schedule.admit(Work::SMALL)?;
                state.memory.copy(&mut state.schedule, [source, target], &region)?;
                self.recorded(state);
            }
            Ok(())
        })
    }

    pub(crate) fn fill(
        &self,
        handle: MaarBuffer,
        offset: u64,
        bytes: u64,
        value: u8,
    ) -> Result<()> {
        let buffer = self.hold(|memory| memory.buffers.get(handle).copied())?;
        let outcome = buffer
            .part(offset, bytes, "a fill")
            .and_then(|place| self.fill_held(buffer, place, value));
        let State { memory, schedule, .. } = &mut *self.state.lock();
        memory.let_go(schedule, buffer);
        outcome
    }

    fn fill_held(&self, buffer: Buffer, place: Place, value: u8) -> Result<()> {
        // Devices fill whole words, so the bytes at either end are written.
        let start = place.start.next_multiple_of(4).min(place.end);
        let words = Place { start, end: (place.end & !3).max(start), ..place };
        for (from, to) in [(place.start, words.start), (words.end, place.end)] {
            if from < to {
                let (pattern, region) = ([value; 4], Region::contiguous(0, from, to - from));
                // SAFETY: an end is shorter than the pattern, and the buffer is held.
                unsafe { self.upload(pattern.as_ptr(), buffer, &region) }?;
            }
        }
        self.attempt(|state| {
            state.memory.note_written(buffer, &Region::contiguous(0, place.start, place.bytes()));
            if words.bytes() > 0 {
                state.schedule.admit(Work::SMALL)?;
                state.memory.record_fill(&mut state.schedule, buffer, words, value);
                self.recorded(state);
            }
            Ok(())
        })
    }

    /// Finds a buffer, and keeps it from another thread's `free` until `let_go`.
    fn hold(&self, find: impl FnOnce(&Memory<B>) -> Result<Buffer>) -> Result<Buffer> {
        let memory = &mut self.lock()?.memory;
        find(memory).inspect(|&buffer| memory.hold(buffer))
    }

    /// # Safety
    /// As for [`Region::copy`].
    pub(super) unsafe fn host_copy(
        &self,
        name: &str,
        region: &Region,
        source: *const u8,
        target: *mut u8,
    ) {
        let begin = self.context.observers.now();
        // SAFETY: the rows are readable on one side, and writable on the other.
        unsafe { self.copier.copy(region, source, target) };
        self.context.observers.host_span(MAAR_SPAN_HOST_COPY, name, begin, region.bytes(), 0);
    }

    pub(super) fn borrow_chunk(
        &self,
        state: &mut State<B>,
        kind: MemoryKind,
        bytes: u64,
    ) -> Attempt<(Chunk, Mapping)> {
        if kind == MemoryKind::Upload {
            self.poll(state);
        }
        let chunk = state.memory.borrow_chunk(&state.schedule, kind, bytes)?;
        let mapping = self.context.staging_mapping(chunk.memory);
        Ok((chunk, mapping.inspect_err(|_| state.memory.return_chunk(chunk))?))
    }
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

/// Checks one side of a region against its buffer, and makes its offset one into the memory.
fn place_region<B: Backend>(
    memory: &Memory<B>,
    buffer: MaarBuffer,
    region: &mut Region,
    side: Side,
) -> Result<Buffer> {
    let buffer = *memory.buffers.get(buffer)?;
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
