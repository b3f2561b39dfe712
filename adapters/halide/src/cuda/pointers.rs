//! A buffer's `device` field is the address of its first element, as in Halide's own runtime.
//!
//! Crops are arithmetic, and applications fill in the field themselves, so nothing is kept for a
//! buffer. An address either lies in one of Maar's allocations, or is borrowed for a single call.

use super::order;
use crate::abi::error::{Result, bail};
use crate::abi::shape::Shape;
use crate::abi::types::{Dirty, HalideBuffer};
use crate::services::call::HalideCall;
use maar_host::{Buffer, Device};

pub(super) fn locate(device: &Device, buffer: Buffer, shared: bool) -> Result<u64> {
    let native = match shared {
        true => device.export_buffer(buffer)?,
        false => device.pin_buffer(buffer)?,
    };
    Ok(native.handle + native.offset)
}

pub(super) fn view(
    call: &HalideCall,
    parent: &HalideBuffer,
    offset: i128,
    view: &mut HalideBuffer,
) -> Result<()> {
    call.memory(parent)?;
    let offset = if Shape::of(view).span()?.bytes == 0 { 0 } else { offset as u64 };
    (view.device, view.interface) = (parent.device.wrapping_add(offset), &call.interface.raw);
    // Halide's own CUDA runtime passes this on, though its Vulkan one leaves it to the caller.
    if parent.device_dirty() {
        view.set_dirty(Dirty::Device);
    }
    Ok(())
}

/// The address is checked when it is used: the call that wraps it may not know the context.
pub(super) fn wrap(call: &HalideCall, buffer: &mut HalideBuffer, address: u64) -> Result<()> {
    if address < Shape::of(buffer).span()?.origin {
        bail!("{address:#x} can't be the address of this buffer's first element");
    }
    order::note_sharing(call, "it wrapped a pointer");
    (buffer.device, buffer.interface) = (address, &call.interface.raw);
    Ok(())
}
