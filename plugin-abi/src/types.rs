//! Status codes, handles and argument structs.
//!
//! A struct that begins with `size` may gain fields at its end. The others are frozen.

use abi_stable::StableAbi;
use std::ffi::{c_char, c_void};

/// What a call returns: `MAAR_OK`, or the kind of failure. Treat an unknown code as a failure.
pub type MaarStatus = i32;
/// The call succeeded.
pub const MAAR_OK: MaarStatus = 0;
/// An argument makes no sense, or a range leaves its buffer.
pub const MAAR_INVALID_ARGUMENT: MaarStatus = 1;
/// A handle was never given out, is stale, or is of another kind.
pub const MAAR_INVALID_HANDLE: MaarStatus = 2;
/// The call doesn't fit the module's state: no use is held, or the process forked or is exiting.
pub const MAAR_INVALID_STATE: MaarStatus = 3;
/// A program's code is malformed, or doesn't fit its kernel's description.
pub const MAAR_INVALID_PROGRAM: MaarStatus = 4;
/// The plugin or the device lacks what was asked for.
pub const MAAR_UNSUPPORTED: MaarStatus = 5;
/// A launch is beyond one of the device's limits.
pub const MAAR_LIMIT_EXCEEDED: MaarStatus = 6;
/// Device or host memory ran out.
pub const MAAR_OUT_OF_MEMORY: MaarStatus = 7;
/// There is no driver, or no such device.
pub const MAAR_NO_DEVICE: MaarStatus = 8;
/// The device is lost. Only calls that free or close work on it; open it again to go on.
pub const MAAR_DEVICE_LOST: MaarStatus = 9;
/// The driver refused a call for another reason.
pub const MAAR_DRIVER_ERROR: MaarStatus = 10;
/// A wait ran out of time. The work goes on.
pub const MAAR_TIMEOUT: MaarStatus = 11;
/// A file could not be read or written.
pub const MAAR_IO_ERROR: MaarStatus = 12;
/// A bug in Maar or in the plugin.
pub const MAAR_INTERNAL: MaarStatus = 13;
/// An earlier launch stopped itself, so its results are wrong. The device goes on working. Since 1.1.
pub const MAAR_KERNEL_FAULT: MaarStatus = 14;

/// Bytes in an error's message, its terminator included.
pub const MAAR_ERROR_CAPACITY: usize = 2048;

/// Where a failing call says why. The caller owns it and need not initialize it. A call that
/// succeeds leaves it alone. Every call accepts null.
#[repr(C)]
#[derive(StableAbi)]
pub struct MaarError {
    /// NUL-terminated UTF-8.
    pub message: [c_char; MAAR_ERROR_CAPACITY],
}

/// An open device. No handle is 0, and a stale handle never becomes valid again.
pub type MaarDevice = u64;
/// A buffer, or a view of one. It belongs to one device.
pub type MaarBuffer = u64;
/// Code that holds kernels. It belongs to one device.
pub type MaarProgram = u64;
/// One entry point of a program. It lives as long as the program.
pub type MaarKernel = u64;
/// A point in a device's work. Later tickets are larger, and 0 is always complete.
pub type MaarTicket = u64;

/// The timeout of a wait that has none.
pub const MAAR_FOREVER: u64 = 0xFFFF_FFFF_FFFF_FFFF;

/// Log nothing.
pub const MAAR_LOG_OFF: u32 = 0;
/// Failures that no call could report.
pub const MAAR_LOG_ERROR: u32 = 1;
/// Something is off, and work goes on.
pub const MAAR_LOG_WARN: u32 = 2;
/// Devices and modules coming and going.
pub const MAAR_LOG_INFO: u32 = 3;
/// Slabs, compilations and batches.
pub const MAAR_LOG_DEBUG: u32 = 4;
/// Everything.
pub const MAAR_LOG_TRACE: u32 = 5;

/// A key and its value, both NUL-terminated UTF-8. A plugin ignores keys that it doesn't know.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct MaarSetting {
    pub key: *const c_char,
    pub value: *const c_char,
}

/// How to start a module.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
#[sabi(unsafe_opaque_fields)]
pub struct MaarModuleDesc {
    /// `sizeof` this struct.
    pub size: usize,
    /// Settings for the module, and defaults for each device that it opens.
    pub settings: *const MaarSetting,
    pub setting_count: usize,
    /// Receives log events on any thread until the module stops. It must not call the plugin.
    /// May be null.
    pub log: Option<unsafe extern "C" fn(context: *mut c_void, level: u32, text: *const c_char)>,
    /// Passed to `log`.
    pub log_context: *mut c_void,
    /// The most detailed `MAAR_LOG_*` level to send.
    pub log_level: u32,
}

/// Which device to open, and how.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct MaarDeviceDesc {
    /// `sizeof` this struct.
    pub size: usize,
    /// Settings for this device. They override the module's.
    pub settings: *const MaarSetting,
    pub setting_count: usize,
    /// Less than the device count.
    pub index: u32,
}

/// Receives a device's properties, one call each, before the call that was given it returns.
/// Numbers are decimal, and lists are separated by commas. It must not call the plugin.
pub type MaarPropertyVisitor =
    Option<unsafe extern "C" fn(context: *mut c_void, key: *const c_char, value: *const c_char)>;

/// Receives a device's counters, under the same rules as `MaarPropertyVisitor`.
pub type MaarCounterVisitor =
    Option<unsafe extern "C" fn(context: *mut c_void, name: *const c_char, value: u64)>;

/// A flag for `allocate`: the buffer reads as zeros. Without it the contents are unspecified.
pub const MAAR_BUFFER_ZEROED: u32 = 1;

/// One dimension of a strided copy. Strides are in bytes, and may be negative or zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, StableAbi)]
pub struct MaarDimension {
    pub extent: u64,
    pub source_stride: i64,
    pub target_stride: i64,
}

/// What a copy moves: for each index of the dimensions, one row of contiguous bytes. With no
/// dimension it is one row; with an extent or a row of 0 it is nothing. Bytes between rows stay
/// untouched. Where rows overlap in the target, which one wins is unspecified.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct MaarRegion {
    /// `sizeof` this struct.
    pub size: usize,
    /// Where the row at index 0 starts, from the start of the buffer or from the host pointer.
    pub source_offset: i64,
    pub target_offset: i64,
    pub row_bytes: u64,
    /// In any order.
    pub dimensions: *const MaarDimension,
    pub dimension_count: usize,
}

/// SPIR-V for Vulkan compute, as 32-bit words in the machine's byte order.
pub const MAAR_FORMAT_SPIRV: u32 = 1;
/// PTX text, with or without a terminator.
pub const MAAR_FORMAT_PTX: u32 = 2;
/// WGSL text, with or without a terminator. What holds for SPIR-V holds for it. Since 1.1.
pub const MAAR_FORMAT_WGSL: u32 = 3;

/// Code to load.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct MaarProgramDesc {
    /// `sizeof` this struct.
    pub size: usize,
    /// At any alignment.
    pub code: *const u8,
    pub code_bytes: usize,
    /// A `MAAR_FORMAT_*`.
    pub format: u32,
}

/// A parameter that takes the launch's next buffer. In SPIR-V, `location` is its storage-buffer
/// binding, plus `MAAR_SET_STRIDE` times its set; the code need not declare it.
pub const MAAR_PARAMETER_BUFFER: u32 = 1;
/// A parameter that takes `bytes` bytes of the launch's scalars, from offset `location`. In SPIR-V
/// the scalars, as they are, fill the blocks that the kernel uses: push constants, then uniform
/// blocks by location, each from a multiple of 16 bytes. So one parameter may cover them all.
pub const MAAR_PARAMETER_SCALAR: u32 = 2;
/// A parameter that takes the launch's next constant. `location` is the id of a 32-bit SPIR-V
/// specialization constant.
pub const MAAR_PARAMETER_CONSTANT: u32 = 3;
/// A parameter that takes the launch's next buffer as the SPIR-V uniform block at `location`, which
/// the scalars then don't fill. Since 1.1.
pub const MAAR_PARAMETER_UNIFORM: u32 = 4;
/// A parameter that takes the launch's next buffer, whose address a SPIR-V kernel finds in place of
/// the 8 bytes at offset `location` of the scalars. Since 1.1.
pub const MAAR_PARAMETER_ADDRESS: u32 = 5;
/// A parameter that takes nothing: the kernel runs in subgroups of `location` threads, which must be
/// one of the device's `subgroup_sizes`. Since 1.1.
pub const MAAR_PARAMETER_SUBGROUP_SIZE: u32 = 6;
/// A last parameter that takes the launch's last buffer, for an indirect launch. Its first three
/// words, as earlier work leaves them, are the grid, and must be within the device's `max_grid`. The
/// launch's own `grid` is an estimate of them, and with a 0 in it nothing runs. Since 1.1.
pub const MAAR_PARAMETER_GRID: u32 = 7;

/// What each descriptor set adds to a location. Since 1.1.
pub const MAAR_SET_STRIDE: u32 = 65536;

/// One parameter of a kernel. For PTX, list them in the order of the entry's `.param`s.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, StableAbi)]
pub struct MaarParameter {
    /// A `MAAR_PARAMETER_*`.
    pub kind: u32,
    pub location: u32,
    /// A scalar's size; 0 for the other kinds.
    pub bytes: u32,
}

impl MaarParameter {
    /// Whether it takes one of the launch's buffers.
    pub const fn takes_buffer(&self) -> bool {
        matches!(
            self.kind,
            MAAR_PARAMETER_BUFFER
                | MAAR_PARAMETER_UNIFORM
                | MAAR_PARAMETER_ADDRESS
                | MAAR_PARAMETER_GRID
        )
    }
}

/// An entry point of a program, and what a launch passes to it.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct MaarKernelDesc {
    /// `sizeof` this struct.
    pub size: usize,
    pub program: MaarProgram,
    /// The entry point's name, which messages and timelines also use.
    pub name: *const c_char,
    pub parameters: *const MaarParameter,
    pub parameter_count: usize,
}

/// A buffer as a kernel's argument. The kernel may reach every byte of the buffer, and no other.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, StableAbi)]
pub struct MaarBinding {
    pub buffer: MaarBuffer,
    /// The byte of the buffer that the kernel sees as index 0. Negative indices reach the bytes
    /// before it. It, with the offset of a view, must be aligned to the kernel's scalar type.
    pub origin: u64,
}

/// One run of a kernel. The counts must be those that the kernel's parameters ask for.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct MaarLaunch {
    /// `sizeof` this struct.
    pub size: usize,
    pub kernel: MaarKernel,
    pub bindings: *const MaarBinding,
    pub binding_count: usize,
    /// At any alignment.
    pub scalars: *const u8,
    pub scalar_bytes: usize,
    pub constants: *const u32,
    pub constant_count: usize,
    /// Workgroups along each axis. With a 0 among them, nothing runs.
    pub grid: [u32; 3],
    /// Threads in a workgroup, for PTX. SPIR-V takes them from its code and constants, and a checked
    /// launch fails if it has others here than those, zeros or ones.
    pub workgroup: [u32; 3],
    /// Dynamic shared memory, for PTX. SPIR-V takes it from its code and constants.
    pub shared_bytes: u32,
}
