//! Copies between tensors. The data pointer of a Vulkan tensor is a buffer's handle.

use crate::devices;
use crate::error::{Error, Result};
use crate::ffi::Tensor;
use maar_host::{Buffer, Region};

/// How much of a copy between two devices is in host memory at a time.
const BOUNCE_BYTES: u64 = 16 << 20;

enum Location {
    Host,
    Vulkan(i32, Buffer),
    Foreign,
}

fn location(tensor: &Tensor) -> Location {
    match tensor.device_type {
        // The CPU, and the pinned memory of CUDA and ROCm.
        1 | 3 | 11 => Location::Host,
        7 => Location::Vulkan(tensor.device_id, Buffer::from_raw(tensor.data as u64)),
        _ => Location::Foreign,
    }
}

/// TVM syncs after copying a plain array of bytes, in case the copy still needs the array. Ours
/// never does. It gives that array no strides, while a real tensor always has them, so a sync
/// that the user asks for still waits.
fn is_plain_array(tensor: &Tensor) -> bool {
    tensor.strides.is_null() && tensor.ndim > 0
}

/// # Safety
/// A tensor on the host holds `bytes` bytes from its offset, which no other thread writes.
pub(crate) unsafe fn copy(from: &Tensor, to: &Tensor, bytes: u64) -> Result<()> {
    devices::set_sync_needless(false);
    let region = Region::contiguous(from.byte_offset, to.byte_offset, bytes);
    match (location(from), location(to)) {
        // An empty tensor may have no data pointer.
        _ if bytes == 0 => {}
        (Location::Host, Location::Vulkan(device, target)) => {
            // SAFETY: the caller vouches for the host tensor's bytes, which are the region.
            unsafe { devices::get(device)?.write_raw(from.data.cast(), target, &region)? };
            devices::set_sync_needless(is_plain_array(from));
        }
        (Location::Vulkan(device, source), Location::Host) => {
            // SAFETY: the caller vouches for the host tensor's bytes, which are the region.
            unsafe { devices::get(device)?.read_raw(source, to.data.cast(), &region)? };
            devices::set_sync_needless(is_plain_array(to));
        }
        (Location::Vulkan(first, source), Location::Vulkan(second, target)) if first == second => {
            devices::get(first)?.copy(source, target, &region)?;
        }
        (Location::Vulkan(first, source), Location::Vulkan(second, target)) => {
            let (first, second) = (devices::get(first)?, devices::get(second)?);
            let mut bounce = vec![0; bytes.min(BOUNCE_BYTES) as usize];
            for piece in region.pieces(BOUNCE_BYTES) {
                first.read(source, &mut bounce, &piece.gathering(0))?;
                second.write(&bounce, target, &piece.scattering(0))?;
            }
        }
        _ => return Err(Error::ForeignCopy { from: from.device_type, to: to.device_type }),
    }
    Ok(())
}
