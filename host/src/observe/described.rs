//! A call, with the data that a trace stores beside it.

use crate::trace::{self, Call, Writer};
use crate::{Buffer, Region};
use std::borrow::Cow;

pub(crate) struct Described<'a> {
    pub(super) call: Call<'a>,
    /// A program's code.
    code: &'a [u8],
    /// The host's side of a read or a write.
    memory: *const u8,
}

impl<'a> From<Call<'a>> for Described<'a> {
    fn from(call: Call<'a>) -> Self {
        debug_assert!(!matches!(call, Call::Read { .. } | Call::Write { .. }));
        Self { call, code: &[], memory: std::ptr::null() }
    }
}

/// A region that overflows is stored as it is, with the error that it gets.
fn stored(region: &Region) -> Cow<'_, Region> {
    if region.fits_numbers() { Cow::Owned(region.simplified()) } else { Cow::Borrowed(region) }
}

impl<'a> Described<'a> {
    pub(crate) fn create_program(format: u32, code: &'a [u8]) -> Self {
        Self { code, ..Call::CreateProgram { format }.into() }
    }

    /// # Safety
    /// If the write succeeds, its rows are readable from `source` while this value lives.
    pub(crate) unsafe fn write(source: *const u8, buffer: Buffer, region: &'a Region) -> Self {
        let call = Call::Write { buffer: buffer.0, region: stored(region) };
        Self { call, code: &[], memory: source }
    }

    /// # Safety
    /// If the read succeeds, its rows are readable from `target` while this value lives.
    pub(crate) unsafe fn read(buffer: Buffer, target: *const u8, region: &'a Region) -> Self {
        let call = Call::Read { buffer: buffer.0, region: stored(region) };
        Self { call, code: &[], memory: target }
    }

    /// Writes what is known before the call is made.
    pub(super) fn begin(&self, writer: &mut Writer, target: u64) -> Result<(), trace::Error> {
        writer.call(target, &self.call)?;
        if self.code.is_empty() { Ok(()) } else { writer.data(self.code) }
    }

    /// Writes the bytes that the call moved, once it has succeeded.
    pub(super) fn succeeded(&self, writer: &mut Writer) -> Result<(), trace::Error> {
        match &self.call {
            // SAFETY: `write` requires the rows of a write that succeeded to be readable.
            Call::Write { region, .. } => unsafe { writer.written(self.memory, region) },
            // SAFETY: `read` requires the rows of a read that succeeded to be readable.
            Call::Read { region, .. } => unsafe { writer.returned(self.memory, region) },
            _ => Ok(()),
        }
    }

    /// The buffers whose contents it may touch.
    pub(crate) fn buffers(&self) -> Vec<Buffer> {
        match &self.call {
            Call::Write { buffer, .. }
            | Call::Read { buffer, .. }
            | Call::Fill { buffer, .. }
            | Call::ExportBuffer { buffer } => {
                vec![Buffer(*buffer)]
            }
            Call::Copy { source, target, .. } => vec![Buffer(*source), Buffer(*target)],
            Call::Run(launch) => launch.bindings.iter().map(|b| Buffer(b.buffer)).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether it blocks until the device has done some work.
    pub(crate) fn waits(&self) -> bool {
        use Call::*;
        matches!(self.call, Read { .. } | Wait { .. } | MarkTime { .. } | Trim)
    }

    /// The name of its entry in the ABI.
    pub(super) fn name(&self) -> &'static str {
        match self.call {
            Call::Allocate { .. } => "allocate",
            Call::View { .. } => "view",
            Call::Free { .. } => "free",
            Call::Write { .. } => "write",
            Call::Read { .. } => "read",
            Call::Copy { .. } => "copy",
            Call::Fill { .. } => "fill",
            Call::Trim => "trim",
            Call::CreateProgram { .. } => "create_program",
            Call::DestroyProgram { .. } => "destroy_program",
            Call::CreateKernel { .. } => "create_kernel",
            Call::Run(_) => "run",
            Call::Flush => "flush",
            Call::Wait { .. } => "wait",
            Call::ExportDevice => "export_device",
            Call::SetQueue => "set_queue",
            Call::WrapBuffer { .. } => "wrap_buffer",
            Call::ExportBuffer { .. } => "export_buffer",
            Call::Mark => "mark",
            Call::MarkTime { .. } => "mark_time",
            _ => "call",
        }
    }
}
