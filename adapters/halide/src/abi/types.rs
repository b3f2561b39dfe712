//! The C types of Halide's runtime, which are the same from Halide 19 on.

use std::ffi::{c_int, c_void};

/// Halide's `user_context`, which only its runtime and the application understand.
pub(crate) type UserContext = *mut c_void;

/// `halide_dimension_t`. The stride counts elements.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dimension {
    pub min: i32,
    pub extent: i32,
    pub stride: i32,
    pub flags: u32,
}

/// `halide_buffer_t`.
///
/// Only Halide makes these, so the pointers in one are as valid as its own runtime needs them.
#[repr(C)]
pub(crate) struct HalideBuffer {
    pub device: u64,
    pub interface: *const HalideInterface,
    pub host: *mut u8,
    flags: u64,
    type_code: u8,
    type_bits: u8,
    type_lanes: u16,
    dimension_count: i32,
    dimensions: *const Dimension,
    padding: *mut c_void,
}

const HOST_DIRTY: u64 = 1;
const DEVICE_DIRTY: u64 = 2;

/// Which side of a buffer holds changes that the other lacks.
#[derive(Clone, Copy)]
pub(crate) enum Dirty {
    Neither,
    Host,
    Device,
}

impl HalideBuffer {
    pub(crate) fn dimensions(&self) -> &[Dimension] {
        if self.dimension_count <= 0 || self.dimensions.is_null() {
            return &[];
        }
        // SAFETY: Halide keeps that many dimensions alive as long as the buffer.
        unsafe { std::slice::from_raw_parts(self.dimensions, self.dimension_count as usize) }
    }

    pub(crate) fn element_bytes(&self) -> u64 {
        u64::from(self.type_bits).div_ceil(8)
    }

    pub(crate) fn host_dirty(&self) -> bool {
        self.flags & HOST_DIRTY != 0
    }

    pub(crate) fn device_dirty(&self) -> bool {
        self.flags & DEVICE_DIRTY != 0
    }

    pub(crate) fn set_dirty(&mut self, dirty: Dirty) {
        let flag = match dirty {
            Dirty::Neither => 0,
            Dirty::Host => HOST_DIRTY,
            Dirty::Device => DEVICE_DIRTY,
        };
        self.flags = self.flags & !(HOST_DIRTY | DEVICE_DIRTY) | flag;
    }

    /// Forgets the device side.
    pub(crate) fn clear_device(&mut self) {
        self.device = 0;
        self.interface = std::ptr::null();
        self.flags &= !DEVICE_DIRTY;
    }
}

// An application's error handler may throw, so every entry lets a C++ exception through.
type Buffer = *mut HalideBuffer;
pub(crate) type BufferCall = unsafe extern "C-unwind" fn(UserContext, Buffer) -> c_int;
pub(crate) type InterfaceCall =
    unsafe extern "C-unwind" fn(UserContext, Buffer, *const HalideInterface) -> c_int;
pub(crate) type CopyCall =
    unsafe extern "C-unwind" fn(UserContext, Buffer, *const HalideInterface, Buffer) -> c_int;
pub(crate) type ContextCall = unsafe extern "C-unwind" fn(UserContext) -> c_int;
type CropCall = unsafe extern "C-unwind" fn(UserContext, Buffer, Buffer) -> c_int;
type SliceCall = unsafe extern "C-unwind" fn(UserContext, Buffer, c_int, c_int, Buffer) -> c_int;

/// `halide_device_interface_t`: what `Halide::Buffer` calls.
#[repr(C)]
pub(crate) struct HalideInterface {
    pub device_malloc: InterfaceCall,
    pub device_free: BufferCall,
    pub device_sync: BufferCall,
    pub device_release: unsafe extern "C-unwind" fn(UserContext, *const HalideInterface),
    pub copy_to_host: BufferCall,
    pub copy_to_device: InterfaceCall,
    pub device_and_host_malloc: InterfaceCall,
    pub device_and_host_free: BufferCall,
    pub buffer_copy: CopyCall,
    pub device_crop: CropCall,
    pub device_slice: SliceCall,
    pub device_release_crop: BufferCall,
    pub wrap_native:
        unsafe extern "C-unwind" fn(UserContext, Buffer, u64, *const HalideInterface) -> c_int,
    pub detach_native: BufferCall,
    pub compute_capability:
        unsafe extern "C-unwind" fn(UserContext, *mut c_int, *mut c_int) -> c_int,
    pub inner: &'static HalideInnerInterface,
}

/// `halide_device_interface_impl_t`: what Halide's generic `halide_*` functions call.
#[repr(C)]
pub(crate) struct HalideInnerInterface {
    pub use_module: extern "C" fn(),
    pub release_module: extern "C" fn(),
    pub device_malloc: BufferCall,
    pub device_free: BufferCall,
    pub device_sync: BufferCall,
    pub device_release: ContextCall,
    pub copy_to_host: BufferCall,
    pub copy_to_device: BufferCall,
    pub device_and_host_malloc: BufferCall,
    pub device_and_host_free: BufferCall,
    pub buffer_copy: CopyCall,
    pub device_crop: CropCall,
    pub device_slice: SliceCall,
    pub device_release_crop: BufferCall,
    pub wrap_native: unsafe extern "C-unwind" fn(UserContext, Buffer, u64) -> c_int,
    pub detach_native: BufferCall,
}

/// `halide_device_allocation_pool`.
#[repr(C)]
pub(crate) struct AllocationPool {
    pub release_unused: ContextCall,
    pub next: *mut AllocationPool,
}

/// The values of `halide_error_code_t` that Maar returns.
#[derive(Clone, Copy)]
pub(crate) enum Code {
    Generic = -1,
    CopyToHost = -14,
    CopyToDevice = -15,
    Malloc = -16,
    Sync = -17,
    Run = -23,
    Wrap = -32,
    Detach = -33,
    HostIsNull = -34,
    BothDirty = -37,
    BufferIsNull = -38,
    BufferCopy = -39,
    Crop = -41,
    /// From `buffer_copy`, it asks Halide to take the copy through the host.
    IncompatibleInterface = -42,
}
