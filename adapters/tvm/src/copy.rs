//! Copies between tensors.

use crate::cuda;
use crate::devices::{self, Api, Open, Which};
use crate::error::{Error, Result};
use crate::ffi::Tensor;
use maar_host::{Binding, Buffer, Region};

/// How much of a copy between two devices is in host memory at a time.
const BOUNCE_BYTES: u64 = 16 << 20;

enum Location {
    Host,
    Device(Which),
    Foreign,
}

/// `served` is the device whose copy TVM has asked for. Maar may not serve the other API.
fn location(tensor: &Tensor, served: Api) -> Location {
    match tensor.device_type {
        // The CPU, and the pinned memory of CUDA and ROCm.
        1 | 3 | 11 => Location::Host,
        own if own == served as i32 => {
            Location::Device(Which { api: served, index: tensor.device_id })
        }
        _ => Location::Foreign,
    }
}

/// TVM syncs after copying a plain array of bytes, in case the copy still needs the array. Ours
/// never does. It gives that array no strides, while a real tensor always has them, so a sync
/// that the user asks for still waits.
fn is_plain_array(tensor: &Tensor) -> bool {
    tensor.strides.is_null() && tensor.ndim > 0
}

/// Runs `body` with the buffer of each tensor, and where the tensor starts in it.
fn with_buffers<const N: usize>(
    which: Which,
    tensors: [&Tensor; N],
    body: impl FnOnce(&Open, [Binding; N]) -> maar_host::Result<()>,
) -> Result<()> {
    let pointers = tensors.map(|tensor| tensor.data as u64);
    let run = |open: &Open, bindings: &[Binding]| {
        let start = |at: usize| Binding {
            origin: bindings[at].origin + tensors[at].byte_offset,
            ..bindings[at]
        };
        Ok(body(open, std::array::from_fn(start))?)
    };
    match which.api {
        Api::Cuda => cuda::with_bindings(which, &pointers, run),
        Api::Vulkan => {
            which.enter(|open| run(open, &pointers.map(|data| Buffer::from_raw(data).into())))
        }
    }
}

/// # Safety
/// A tensor on the host holds `bytes` bytes from its offset, which no other thread writes.
pub(crate) unsafe fn copy(api: Api, from: &Tensor, to: &Tensor, bytes: u64) -> Result<()> {
    devices::set_sync_needless(false);
    match (location(from, api), location(to, api)) {
        // An empty tensor may have no data pointer.
        _ if bytes == 0 => {}
        (Location::Host, Location::Host) => {
            let [source, target] = [from, to]
                .map(|tensor| tensor.data.cast::<u8>().wrapping_add(tensor.byte_offset as usize));
            // SAFETY: the caller vouches for the bytes of both.
            unsafe { std::ptr::copy(source, target, bytes as usize) };
        }
        (Location::Host, Location::Device(which)) => {
            with_buffers(which, [to], |open, [target]| {
                let region = Region::contiguous(from.byte_offset, target.origin, bytes);
                // SAFETY: the caller vouches for the host tensor's bytes, which are the region.
                unsafe { open.device.write_raw(from.data.cast(), target.buffer, &region) }
            })?;
            devices::set_sync_needless(is_plain_array(from));
        }
        (Location::Device(which), Location::Host) => {
            with_buffers(which, [from], |open, [source]| {
                let region = Region::contiguous(source.origin, to.byte_offset, bytes);
                // SAFETY: the caller vouches for the host tensor's bytes, which are the region.
                unsafe { open.device.read_raw(source.buffer, to.data.cast(), &region) }
            })?;
            devices::set_sync_needless(is_plain_array(to));
        }
        (Location::Device(first), Location::Device(second)) if first == second => {
            with_buffers(first, [from, to], |open, [source, target]| {
                let region = Region::contiguous(source.origin, target.origin, bytes);
                open.device.copy(source.buffer, target.buffer, &region)
            })?;
        }
        (Location::Device(first), Location::Device(second)) => {
            let mut bounce = vec![0; bytes.min(BOUNCE_BYTES) as usize];
            for done in (0..bytes).step_by(BOUNCE_BYTES as usize) {
                let length = BOUNCE_BYTES.min(bytes - done);
                with_buffers(first, [from], |open, [source]| {
                    let region = Region::contiguous(source.origin + done, 0, length);
                    open.device.read(source.buffer, &mut bounce, &region)
                })?;
                with_buffers(second, [to], |open, [target]| {
                    let region = Region::contiguous(0, target.origin + done, length);
                    open.device.write(&bounce, target.buffer, &region)
                })?;
            }
        }
        _ => return Err(Error::ForeignCopy { from: from.device_type, to: to.device_type }),
    }
    Ok(())
}
