//! The functions that mirror the extension "maar.native".

use super::device::{add, find};
use super::entry;
use crate::Buffer;
use crate::abi::*;
use std::ffi::c_char;

/// Opens a device on the application's own objects, as `MaarNativeExtension` describes. `desc` may
/// be null. A swap can then only be in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_adopt_device(
    plugin: *const c_char,
    desc: *const MaarDeviceDesc,
    native: *const MaarNativeDevice,
    device: *mut MaarDevice,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let device = read::output(device, "the place for the device")?;
            let native = read::versioned(native, "the native device")?;
            device
                .write(add(plugin, desc, |session, _, settings| session.adopt(&native, settings))?);
            Ok(())
        })
    }
}

/// Gives the driver's objects behind a device. A swap can then only be in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_export_device(
    device: MaarDevice,
    native: *mut MaarNativeDevice,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            read::versioned(native, "the native device")?;
            Ok(read::fill_in(native, find(device)?.export_device()?, "the native device")?)
        })
    }
}

/// Flushes, and sends later work to another queue. A swap can then only be in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_set_queue(
    device: MaarDevice,
    queue: u64,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe { entry(error, || find(device)?.set_queue(queue)) }
}

/// Makes a buffer of the application's memory, which must stay valid until the buffer and its views
/// are freed and their work is complete. Until then a swap can only be in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_wrap_buffer(
    device: MaarDevice,
    native: *const MaarNativeBuffer,
    buffer: *mut MaarBuffer,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let buffer = read::output(buffer, "the place for the buffer")?;
            let native = read::versioned(native, "the native buffer")?;
            buffer.write(find(device)?.wrap_buffer(&native)?.0);
            Ok(())
        })
    }
}

/// Gives the driver's object behind a buffer. Until it is freed, a swap can only be in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_export_buffer(
    device: MaarDevice,
    buffer: MaarBuffer,
    native: *mut MaarNativeBuffer,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            read::versioned(native, "the native buffer")?;
            Ok(read::fill_in(
                native,
                find(device)?.export_buffer(Buffer(buffer))?,
                "the native buffer",
            )?)
        })
    }
}
