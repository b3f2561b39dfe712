//! What the entries of Halide's two tables of device functions do.
//!
//! The outer table usually holds Halide's generic functions, but those keep one lock for the whole
//! process during a copy, which would stall every other thread's pipeline. Maar has its own.

use crate::abi::error::{Result, bail};
use crate::abi::types::{Code, HalideBuffer, HalideInterface};
use crate::services::call::HalideCall;
use std::ffi::c_int;

pub(super) type Buffer = *mut HalideBuffer;
pub(super) type InterfacePointer = *const HalideInterface;

// The functions below are unsafe for one reason: their pointers must be null, or as Halide's headers
// ask.

/// # Safety
/// It is null or a buffer that no other thread changes for `'a`.
#[inline]
pub(crate) unsafe fn buffer<'a>(pointer: Buffer) -> Result<&'a mut HalideBuffer> {
    // SAFETY: the caller passes null or a buffer that no other thread changes.
    match unsafe { pointer.as_mut() } {
        Some(buffer) => Ok(buffer),
        None => bail!(BufferIsNull: "the buffer is null"),
    }
}

/// As [`buffer`], for one that is being freed. A forked child only forgets its device side.
#[inline]
unsafe fn ending<'a>(pointer: Buffer) -> Result<&'a mut HalideBuffer> {
    // SAFETY: the caller passes null or a buffer that no other thread changes.
    let buffer = unsafe { buffer(pointer) }?;
    if maar_host::is_forked() {
        buffer.clear_device();
    }
    Ok(buffer)
}

/// Defines a function that runs a method of `HalideCall` on one buffer.
macro_rules! on_buffer {
    ($($name:ident($($extra:ident: $kind:ty)?) = $method:ident, $code:ident;)*) => {$(
        #[inline]
        pub(crate) unsafe fn $name(call: HalideCall, pointer: Buffer $(, $extra: $kind)?) -> c_int {
            // SAFETY: the pointers are null, or as Halide's headers ask.
            call.serve(Code::$code, || call.$method(unsafe { buffer(pointer) }? $(, $extra)?))
        }
    )*};
}

on_buffer! {
    malloc() = allocate, Malloc;
    malloc_both() = allocate_with_host, Malloc;
    upload() = upload, CopyToDevice;
    download() = download, CopyToHost;
    wrap(handle: u64) = wrap, Wrap;
}

/// Halide's destructors assert that this succeeds.
pub(crate) unsafe fn detach(call: HalideCall, pointer: Buffer) -> c_int {
    // SAFETY: the pointers are null, or as Halide's headers ask.
    unsafe {
        if maar_host::is_forked() {
            return free(call, pointer);
        }
        call.serve(Code::Detach, || call.detach(buffer(pointer)?))
    }
}

/// Halide's destructors assert that this succeeds.
#[inline]
pub(crate) unsafe fn free(call: HalideCall, pointer: Buffer) -> c_int {
    // SAFETY: the pointers are null, or as Halide's headers ask.
    call.serve_quietly("freeing a buffer", || call.free(unsafe { ending(pointer) }?))
}

pub(crate) unsafe fn release_crop(call: HalideCall, pointer: Buffer) -> c_int {
    // SAFETY: the pointers are null, or as Halide's headers ask.
    call.serve_quietly("releasing a crop", || call.api().let_go(&call, unsafe { ending(pointer) }?))
}

pub(crate) unsafe fn free_both(call: HalideCall, pointer: Buffer) -> c_int {
    // SAFETY: the pointers are null, or as Halide's headers ask.
    call.serve_quietly("freeing a buffer", || call.free_with_host(unsafe { ending(pointer) }?))
}

/// The `profile` target passes no buffer.
pub(crate) unsafe fn sync(call: HalideCall, pointer: Buffer) -> c_int {
    // SAFETY: the pointers are null, or as Halide's headers ask.
    let buffer = unsafe { pointer.as_ref() }.filter(|buffer| buffer.device != 0);
    call.serve(Code::Sync, || {
        let memory = buffer.map(|buffer| call.memory(buffer)).transpose()?;
        call.api().sync(&call, memory.map(|memory| memory.which()))
    })
}

pub(crate) unsafe fn release(call: HalideCall) -> c_int {
    if maar_host::is_forked() { 0 } else { call.serve(Code::Generic, || call.release_devices()) }
}

pub(crate) unsafe fn trim(call: HalideCall) -> c_int {
    call.serve(Code::Generic, || call.api().trim(&call))
}

pub(crate) unsafe fn copy(
    call: HalideCall,
    from: Buffer,
    table: InterfacePointer,
    to: Buffer,
) -> c_int {
    // SAFETY: the pointers are null, or as Halide's headers ask.
    // The two may be one buffer, so neither is changed.
    let (Some(from), Some(to)) = (unsafe { (from.as_ref(), to.as_ref()) }) else {
        return call.serve(Code::BufferCopy, || bail!(BufferIsNull: "the buffer is null"));
    };
    let foreign = |table: InterfacePointer| !table.is_null() && call.interface_at(table).is_none();
    if foreign(table) || foreign(from.interface) && (from.device_dirty() || from.host.is_null()) {
        return Code::IncompatibleInterface as c_int;
    }
    call.serve(Code::BufferCopy, || call.copy(from, to, !table.is_null()))
}

pub(crate) unsafe fn crop(call: HalideCall, from: Buffer, to: Buffer) -> c_int {
    // SAFETY: the pointers are null, or as Halide's headers ask.
    call.serve(Code::Crop, || unsafe { call.crop(buffer(from)?, buffer(to)?) })
}

pub(crate) unsafe fn slice(
    call: HalideCall,
    from: Buffer,
    along: c_int,
    at: c_int,
    to: Buffer,
) -> c_int {
    // SAFETY: the pointers are null, or as Halide's headers ask.
    call.serve(Code::Crop, || unsafe { call.slice(buffer(from)?, along, at, buffer(to)?) })
}

/// Halide asserts that this succeeds, and takes 0.0 to mean that there is no device.
pub(crate) unsafe fn capability(call: HalideCall, major: *mut c_int, minor: *mut c_int) -> c_int {
    let capability = maar_host::catch(|| call.properties())
        .map_or((0, 0), |device| call.api().capability(&device));
    // SAFETY: the pointers are null, or as Halide's headers ask.
    if let (Some(major), Some(minor)) = unsafe { (major.as_mut(), minor.as_mut()) } {
        (*major, *minor) = (capability.0 as c_int, capability.1 as c_int);
    }
    0
}

/// What the outer table adds: the dirty flags, and the allocations that a copy needs.
pub(super) mod outer {
    use super::*;
    use crate::abi::types::Dirty;
    use parking_lot::{Mutex, MutexGuard};

    /// Lets only one thread at a time bring a buffer up to date.
    fn lock(pointer: Buffer) -> MutexGuard<'static, ()> {
        static STRIPES: [Mutex<()>; 61] = [const { Mutex::new(()) }; 61];
        STRIPES[pointer.addr() % STRIPES.len()].lock()
    }

    fn check_flags(buffer: &HalideBuffer) -> Result<()> {
        if buffer.host_dirty() && buffer.device_dirty() {
            bail!(BothDirty: "the buffer is dirty on both the host and the device");
        }
        Ok(())
    }

    pub(crate) unsafe fn malloc(call: HalideCall, pointer: Buffer, _: InterfacePointer) -> c_int {
        // SAFETY: the pointers are null, or as Halide's headers ask.
        unsafe { super::malloc(call, pointer) }
    }

    pub(crate) unsafe fn malloc_both(
        call: HalideCall,
        pointer: Buffer,
        _: InterfacePointer,
    ) -> c_int {
        // SAFETY: the pointers are null, or as Halide's headers ask.
        unsafe { super::malloc_both(call, pointer) }
    }

    pub(crate) unsafe fn wrap(
        call: HalideCall,
        pointer: Buffer,
        handle: u64,
        _: InterfacePointer,
    ) -> c_int {
        // SAFETY: the pointers are null, or as Halide's headers ask.
        unsafe { super::wrap(call, pointer, handle) }
    }

    pub(crate) unsafe fn release(call: HalideCall, _: InterfacePointer) {
        // SAFETY: the pointers are null, or as Halide's headers ask.
        unsafe { super::release(call) };
    }

    pub(crate) unsafe fn copy_to_host(call: HalideCall, pointer: Buffer) -> c_int {
        // SAFETY: the pointers are null, or as Halide's headers ask.
        if maar_host::is_forked() && unsafe { buffer(pointer) }.is_ok_and(|b| !b.device_dirty()) {
            return 0;
        }
        call.serve(Code::CopyToHost, || {
            let _lock = lock(pointer);
            // SAFETY: the pointers are null, or as Halide's headers ask.
            let buffer = unsafe { buffer(pointer) }?;
            check_flags(buffer)?;
            if buffer.device_dirty() {
                call.download(buffer)?;
                buffer.set_dirty(Dirty::Neither);
            }
            Ok(())
        })
    }

    pub(crate) unsafe fn copy_to_device(
        call: HalideCall,
        pointer: Buffer,
        _: InterfacePointer,
    ) -> c_int {
        // A pipeline on another thread may be allocating for this input too, under Halide's lock.
        let generic = call.interface.runtime().and_then(|runtime| runtime.copy_to_device);
        // SAFETY: the pointers are null, or as Halide's headers ask.
        unsafe {
            let fresh =
                |b: &HalideBuffer| b.device == 0 && b.interface.is_null() && !b.device_dirty();
            if let Some(generic) = generic.filter(|_| pointer.as_ref().is_some_and(fresh)) {
                return generic(call.user_context, pointer, &call.interface.raw);
            }
        }
        call.serve(Code::CopyToDevice, || {
            let _lock = lock(pointer);
            // SAFETY: the pointers are null, or as Halide's headers ask.
            let buffer = unsafe { buffer(pointer) }?;
            check_flags(buffer)?;
            if !buffer.host_dirty() {
                return call.allocate(buffer);
            }
            call.upload(buffer)?;
            buffer.set_dirty(Dirty::Neither);
            Ok(())
        })
    }

    pub(crate) unsafe fn copy(
        call: HalideCall,
        from: Buffer,
        table: InterfacePointer,
        to: Buffer,
    ) -> c_int {
        // SAFETY: the pointers are null, or as Halide's headers ask.
        // The two may be one buffer, so no reference outlives its statement.
        unsafe {
            let own = |b: Buffer| b.as_ref().map_or(std::ptr::null(), |b| b.interface);
            let foreign =
                |table: InterfacePointer| !table.is_null() && call.interface_at(table).is_none();
            if [own(from), table, own(to)].into_iter().any(foreign)
                && let Some(generic) =
                    call.interface.runtime().and_then(|runtime| runtime.buffer_copy)
            {
                return generic(call.user_context, from, table, to);
            }
            // Halide reports nothing here, so its callers may check the code and have no handler.
            if table.is_null() && to.as_ref().is_some_and(|to| to.host.is_null()) {
                return Code::HostIsNull as c_int;
            }
            call.serve(Code::BufferCopy, || {
                let _lock = lock(to);
                buffer(from)?;
                buffer(to)?;
                if let Some(interface) = call.interface_at(table) {
                    call.through(interface).allocate(&mut *to)?;
                }
                call.copy(&*from, &*to, !table.is_null())?;
                if from != to {
                    (*to).set_dirty(if table.is_null() { Dirty::Host } else { Dirty::Device });
                }
                Ok(())
            })
        }
    }
}
