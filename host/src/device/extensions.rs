//! Native handles, the command log and marks. A plugin without them gives `MAAR_UNSUPPORTED`.

use super::buffers::Sharing;
use super::state::Marked;
use super::{Device, closed};
use crate::abi::*;
use crate::fork;
use crate::raw::CommandSink;
use crate::trace::Call;
use crate::{Buffer, Error, Mark, Result};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// As many as the ABI promises.
const MARKS_KEPT: usize = 4096;

impl Device {
    /// The driver's objects behind the device. Until it is closed, a swap can only be in place.
    pub fn export_device(&self) -> Result<MaarNativeDevice> {
        let mut native = MaarNativeDevice::default();
        self.call(
            || Call::ExportDevice,
            |state| {
                native = state.raw.export_device()?;
                state.shared_natively.store(true, Relaxed);
                Ok(0)
            },
        )?;
        Ok(native)
    }

    /// Flushes, and sends later work to another queue. Until the device is closed, a swap can only
    /// be in place.
    ///
    /// # Safety
    /// The queue belongs to this device, and stays valid while it is in use.
    pub unsafe fn set_queue(&self, queue: u64) -> Result<()> {
        self.act(
            || Call::SetQueue,
            |state| {
                // SAFETY: the caller passes a queue of this device, and keeps it valid.
                unsafe { state.raw.set_queue(queue) }?;
                state.shared_natively.store(true, Relaxed);
                Ok(())
            },
        )
    }

    /// Makes a buffer of the application's memory. Until it and its views are freed, a swap can
    /// only be in place.
    ///
    /// # Safety
    /// The memory stays valid until then, and until their work is complete.
    pub unsafe fn wrap_buffer(&self, native: &MaarNativeBuffer) -> Result<Buffer> {
        self.call(
            || Call::WrapBuffer { bytes: native.bytes },
            |state| {
                // SAFETY: the caller keeps the memory valid until the buffer's work is complete.
                let target = unsafe { state.raw.wrap_buffer(native) }?;
                let buffer = state.buffers.insert(target, native.bytes, Sharing::Shared);
                buffer.inspect_err(|_| _ = state.raw.free(target))
            },
        )
        .map(Buffer)
    }

    /// The driver's object behind a buffer. Until that is freed, a swap can only be in place. A
    /// recording reads the buffer around each use, to capture what the application writes to it.
    pub fn export_buffer(&self, buffer: Buffer) -> Result<MaarNativeBuffer> {
        self.share(buffer, Sharing::Shared)
    }

    /// As [`export_buffer`](Self::export_buffer), for a caller that only needs the object as the
    /// buffer's name. A recording doesn't look for writes by the application.
    #[doc(hidden)]
    pub fn pin_buffer(&self, buffer: Buffer) -> Result<MaarNativeBuffer> {
        self.share(buffer, Sharing::Pinned)
    }

    fn share(&self, buffer: Buffer, sharing: Sharing) -> Result<MaarNativeBuffer> {
        let mut native = MaarNativeBuffer::default();
        self.call(
            || Call::ExportBuffer { buffer: buffer.0 },
            |state| {
                native = state.raw.export_buffer(state.buffers.target(buffer)?)?;
                state.buffers.share(buffer, sharing);
                Ok(0)
            },
        )?;
        Ok(native)
    }

    /// Sends each command to `sink` as a JSON object when its batch is submitted. `flags` holds
    /// `MAAR_COMMAND_LOG_*` bits. The sink runs on any thread, and must not call the device.
    pub fn set_command_log(
        &self,
        flags: u32,
        sink: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<()> {
        fork::check()?;
        let mut gate = self.gate.write();
        let state = gate.as_mut().ok_or_else(closed)?;
        let sink: CommandSink = Arc::new(sink);
        state.raw.set_command_sink(Some(sink.clone()), flags)?;
        state.command_log = Some((sink, flags));
        Ok(())
    }

    /// Has the device note the time when all earlier work is complete.
    pub fn mark(&self) -> Result<Mark> {
        self.call(
            || Call::Mark,
            |state| {
                let mut marks = state.marks.lock();
                marks.recent.push_back(Marked::Pending(state.raw.mark()?));
                if marks.recent.len() > MARKS_KEPT {
                    marks.recent.pop_front();
                    marks.dropped += 1;
                }
                Ok(marks.dropped + marks.recent.len() as u64)
            },
        )
        .map(Mark)
    }

    /// Waits for one of the latest 4096 marks, and gives its time in nanoseconds of
    /// `CLOCK_MONOTONIC`.
    pub fn mark_time(&self, mark: Mark) -> Result<u64> {
        self.call(
            || Call::MarkTime { mark: mark.0 },
            |state| {
                let marks = state.marks.lock();
                let index = mark.0.checked_sub(marks.dropped + 1);
                let marked = index.and_then(|index| marks.recent.get(index as usize).copied());
                drop(marks);
                match marked {
                    Some(Marked::Pending(target)) => state.raw.mark_time(target),
                    Some(Marked::At(time)) => Ok(time),
                    None => Err(Error::new(
                        MAAR_INVALID_HANDLE,
                        format!("mark {} is not among the device's latest {MARKS_KEPT}", mark.0),
                    )),
                }
            },
        )
    }
}
