//! A buffer's `device` field is a handle, so each crop and each wrapped buffer has its own.

use super::handles::HANDLES;
use crate::abi::error::{Result, bail};
use crate::abi::shape::Shape;
use crate::abi::types::HalideBuffer;
use crate::services::call::Call;
use crate::services::devices::Which;
use crate::services::memory::Memory;
use maar_plugin_abi::MaarNativeBuffer;

pub(super) fn view(
    call: &Call,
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
    HANDLES.note_alias(parent.device);
    call.batched_on(Which::Serial(whole.serial), |open| {
        let (bytes, origin) = (end - start, origin - start);
        let buffer = open.device.view(whole.buffer, start, bytes)?;
        open.note_buffer();
        call.attach(Memory { buffer, bytes, origin, aliased: true, ..whole }, view);
        Ok(())
    })
}

pub(super) fn wrap(call: &Call, buffer: &mut HalideBuffer, handle: u64) -> Result<()> {
    let span = Shape::of(buffer).span()?;
    let size = size_of::<MaarNativeBuffer>();
    let native = MaarNativeBuffer { size, handle, offset: 0, bytes: span.bytes };
    call.on(Which::Current, |open| {
        // SAFETY: the application keeps it until the buffer is detached, which waits.
        let memory = Memory::new(open.serial, unsafe { open.device.wrap_buffer(&native) }?, span);
        open.note_buffer();
        call.attach(Memory { wrapped: true, aliased: true, ..memory }, buffer);
        Ok(())
    })
}

/// The `VkBuffer` behind a buffer, with the offset of the buffer's first element.
pub(crate) fn export(call: &Call, buffer: &HalideBuffer) -> Result<MaarNativeBuffer> {
    let memory = call.memory(buffer)?;
    HANDLES.note_alias(buffer.device);
    call.on(Which::Serial(memory.serial), |open| {
        let native = open.device.export_buffer(memory.buffer)?;
        open.device.flush()?;
        Ok(MaarNativeBuffer { offset: native.offset + memory.origin, ..native })
    })
}
