//! A buffer's `device` field is the host's handle, so each crop and each wrapped buffer has its own.

use crate::abi::error::{Result, bail};
use crate::abi::shape::Shape;
use crate::abi::types::HalideBuffer;
use crate::services::call::HalideCall;
use crate::services::devices::{Open, Which};
use crate::services::memory::BufferMemory;
use maar_host::Buffer;
use maar_plugin_abi::MaarNativeBuffer;

/// Gives the field for a buffer that was just made. The host keeps the rest, as its payload.
#[inline]
pub(super) fn remember(open: &Open, buffer: Buffer, origin: u64, wrapped: bool) -> u64 {
    open.note_buffer();
    buffer.set_payload([open.serial, origin << 1 | u64::from(wrapped)]);
    buffer.to_raw()
}

#[inline]
pub(super) fn recall(field: u64) -> Option<BufferMemory> {
    let buffer = Buffer::from_raw(field);
    // With no serial number, it is a handle of the host's other users.
    let ([serial, packed], bytes) = buffer.payload().filter(|found| found.0[0] != 0)?;
    let (origin, wrapped) = (packed >> 1, packed & 1 == 1);
    Some(BufferMemory { serial, buffer, bytes, origin, wrapped, address: 0 })
}

pub(super) fn view(
    call: &HalideCall,
    parent: &HalideBuffer,
    offset: i128,
    view: &mut HalideBuffer,
) -> Result<()> {
    let (whole, span) = (call.memory(parent)?, Shape::of(view).span()?);
    let (start, end, origin) = match u64::try_from(i128::from(whole.origin) + offset) {
        _ if span.bytes == 0 => (0, 0, 0),
        // Halide lets a crop reach past its parent where nothing will touch it.
        Ok(origin) if origin < whole.bytes => {
            let end = (origin + span.bytes - span.origin).min(whole.bytes);
            (origin.saturating_sub(span.origin), end, origin)
        }
        _ => bail!("the crop starts outside its parent, {offset} bytes from its first element"),
    };
    call.batched_on(Which::Serial(whole.serial), |open| {
        let part = open.device.view(whole.buffer, start, end - start)?;
        call.attach(remember(open, part, origin - start, whole.wrapped), view);
        Ok(())
    })
}

pub(super) fn wrap(call: &HalideCall, buffer: &mut HalideBuffer, handle: u64) -> Result<()> {
    let span = Shape::of(buffer).span()?;
    let size = size_of::<MaarNativeBuffer>();
    let native = MaarNativeBuffer { size, handle, offset: 0, bytes: span.bytes };
    call.on(Which::Current, |open| {
        // SAFETY: the application keeps it until the buffer is detached, which waits.
        let wrapped = unsafe { open.device.wrap_buffer(&native) }?;
        call.attach(remember(open, wrapped, span.origin, true), buffer);
        Ok(())
    })
}

/// The `VkBuffer` behind a buffer, with the offset of the buffer's first element.
pub(crate) fn export(call: &HalideCall, buffer: &HalideBuffer) -> Result<MaarNativeBuffer> {
    let memory = call.memory(buffer)?;
    call.on(Which::Serial(memory.serial), |open| {
        let native = open.device.export_buffer(memory.buffer)?;
        open.device.flush()?;
        Ok(MaarNativeBuffer { offset: native.offset + memory.origin, ..native })
    })
}
