//! Buffers and copies.

use super::Device;
use super::buffers::Sharing;
use crate::abi::*;
use crate::fork;
use crate::observe::Described;
use crate::trace::Call;
use crate::{Buffer, Error, Result, Ticket};
use std::borrow::Cow;
use std::ops::Range;

impl Device {
    /// Allocates a buffer whose contents are unspecified. It may have 0 bytes.
    #[inline]
    pub fn allocate(&self, bytes: u64) -> Result<Buffer> {
        self.allocate_with(bytes, 0)
    }

    /// Allocates a buffer that reads as zeros.
    #[inline]
    pub fn allocate_zeroed(&self, bytes: u64) -> Result<Buffer> {
        self.allocate_with(bytes, MAAR_BUFFER_ZEROED)
    }

    #[inline]
    pub(crate) fn allocate_with(&self, bytes: u64, flags: u32) -> Result<Buffer> {
        self.call(
            || Call::Allocate { bytes, flags },
            |state| {
                // A replay can't know what the memory held before.
                let zeroed =
                    if state.observers.recorder.is_some() { MAAR_BUFFER_ZEROED } else { 0 };
                let target = state.raw.allocate(bytes, flags | zeroed)?;
                let buffer = state.buffers.insert(target, bytes, Sharing::Private);
                buffer.inspect_err(|_| _ = state.raw.free(target))
            },
        )
        .map(Buffer)
    }

    /// Makes a buffer that shares a range of `parent`. The memory lives until the buffer and all
    /// its views are freed, in any order.
    pub fn view(&self, parent: Buffer, offset: u64, bytes: u64) -> Result<Buffer> {
        self.call(
            || Call::View { parent: parent.0, offset, bytes },
            |state| {
                let parent = state.buffers.placement(parent)?;
                let target = state.raw.view(parent.target, offset, bytes)?;
                let view = state.buffers.insert_view(target, &parent, offset, bytes);
                view.inspect_err(|_| _ = state.raw.free(target))
            },
        )
        .map(Buffer)
    }

    /// Frees a buffer or a view. Work already recorded on it still completes.
    #[inline]
    pub fn free(&self, buffer: Buffer) -> Result<()> {
        if fork::is_stranded() {
            return Ok(());
        }
        self.act(
            || Call::Free { buffer: buffer.0 },
            |state| {
                state.raw.free(state.buffers.target(buffer)?)?;
                state.buffers.remove(buffer);
                Ok(())
            },
        )
    }

    /// Copies from the host to a buffer. The bytes are captured before it returns.
    pub fn write(&self, source: &[u8], target: Buffer, region: &Region) -> Result<()> {
        check_inside(region, Region::source_span, source.len())?;
        // SAFETY: every row lies in the slice.
        unsafe { self.write_raw(source.as_ptr(), target, region) }
    }

    /// As [`write`](Self::write), with the region's source offsets counted from a pointer.
    ///
    /// # Safety
    /// Each row of the region is readable from `source`.
    pub unsafe fn write_raw(
        &self,
        source: *const u8,
        target: Buffer,
        region: &Region,
    ) -> Result<()> {
        self.act(
            // SAFETY: the rows stay readable until this function returns.
            || unsafe { Described::write(source, target, region) },
            // SAFETY: the caller vouches that each row is readable from `source`.
            |state| unsafe { state.raw.write(source, state.buffers.target(target)?, region) },
        )
    }

    /// Copies from a buffer to the host, after the earlier work on that buffer.
    pub fn read(&self, source: Buffer, target: &mut [u8], region: &Region) -> Result<()> {
        check_inside(region, Region::target_span, target.len())?;
        // SAFETY: every row lies in the slice.
        unsafe { self.read_raw(source, target.as_mut_ptr(), region) }
    }

    /// As [`read`](Self::read), with the region's target offsets counted from a pointer.
    ///
    /// # Safety
    /// Each row of the region is writable from `target`.
    pub unsafe fn read_raw(&self, source: Buffer, target: *mut u8, region: &Region) -> Result<()> {
        self.act(
            // SAFETY: the rows, being writable, can be read until this function returns.
            || unsafe { Described::read(source, target, region) },
            // SAFETY: the caller vouches that each row is writable from `target`.
            |state| unsafe { state.raw.read(state.buffers.target(source)?, target, region) },
        )
    }

    /// As [`read_raw`](Self::read_raw), but into [`HostMemory`](crate::HostMemory) it may return at once.
    /// The bytes are there when the ticket is complete.
    ///
    /// # Safety
    /// Each row of the region is writable from `target`, and is left alone until then, or after a
    /// failure until the device's work is complete.
    pub unsafe fn start_read(
        &self,
        source: Buffer,
        target: *mut u8,
        region: &Region,
    ) -> Result<Ticket> {
        self.act(
            // SAFETY: only a recording looks at the rows, and the read is then complete.
            || unsafe { Described::read(source, target, region) },
            // SAFETY: the caller vouches for the rows.
            |state| unsafe {
                match (state.buffers.target(source)?, &state.observers.recorder) {
                    (source, None) => state.raw.start_read(source, target, region),
                    (source, Some(_)) => state.raw.read(source, target, region),
                }
            },
        )?;
        self.flush()
    }

    /// Copies between buffers. They may overlap: all is read before any is written.
    pub fn copy(&self, source: Buffer, target: Buffer, region: &Region) -> Result<()> {
        self.act(
            || Call::Copy { source: source.0, target: target.0, region: Cow::Borrowed(region) },
            |state| {
                state.raw.copy(state.buffers.target(source)?, state.buffers.target(target)?, region)
            },
        )
    }

    /// Sets `bytes` bytes from `offset` to `value`.
    pub fn fill(&self, buffer: Buffer, offset: u64, bytes: u64, value: u8) -> Result<()> {
        self.act(
            || Call::Fill { buffer: buffer.0, offset, bytes, value },
            |state| state.raw.fill(state.buffers.target(buffer)?, offset, bytes, value),
        )
    }

    /// Waits for the device's work and returns unused memory to the driver.
    pub fn trim(&self) -> Result<()> {
        self.act(|| Call::Trim, |state| state.raw.trim())
    }
}

/// Checks that the host's side of a region lies in a slice.
fn check_inside(region: &Region, span: fn(&Region) -> Range<i64>, length: usize) -> Result<()> {
    if !region.fits_numbers() {
        return Err(Error::new(MAAR_INVALID_ARGUMENT, "the region's sizes or strides overflow"));
    }
    let span = span(region);
    if span.start < 0 || span.end as usize > length {
        let message = format!("the region covers bytes {span:?} of a slice of {length} bytes");
        return Err(Error::new(MAAR_INVALID_ARGUMENT, message));
    }
    Ok(())
}
