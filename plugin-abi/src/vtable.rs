//! The table of entries that a plugin exports.

use crate::types::*;
use abi_stable::StableAbi;
use std::ffi::{c_char, c_void};

/// Changes only when old hosts or plugins can no longer work.
pub const MAAR_ABI_MAJOR: u32 = 1;
/// Grows when fields or entries are appended.
pub const MAAR_ABI_MINOR: u32 = 1;
/// A fingerprint of the fields of version 1.0, on a 64-bit machine. Appending leaves it as it is.
pub const MAAR_ABI_LAYOUT: u64 = 0x08803F39F3A9B1F4;

/// The type of `maar_plugin`, the one symbol that a plugin exports. It starts nothing, and its
/// table is valid while the library is loaded.
pub type MaarPluginEntry = Option<unsafe extern "C" fn() -> *const MaarPlugin>;

/// A plugin's entries.
///
/// Unless an entry says otherwise: it is required; any thread may call it at any time; its pointer
/// arguments are borrowed until it returns; and when it fails it has changed nothing and written
/// only `error`.
///
/// Calls on one device take effect in the order in which they were made. They record work and
/// return: the plugin starts that work soon without being asked. A fault found later is reported
/// by the next call on the device.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
#[sabi(unsafe_opaque_fields)]
pub struct MaarPlugin {
    /// `sizeof` this struct.
    pub size: usize,
    /// `MAAR_ABI_MAJOR`.
    pub major: u32,
    /// `MAAR_ABI_MINOR`.
    pub minor: u32,
    /// `MAAR_ABI_LAYOUT`.
    pub layout: u64,
    /// A short lower-case name, such as "vulkan".
    pub name: *const c_char,
    /// Text that differs between builds.
    pub build_id: *const c_char,

    /// Takes a use of the module. The use that starts the module applies `desc`, which may be
    /// null; later ones ignore it. The entries from `device_count` on need a use to be held.
    pub use_module: Option<
        unsafe extern "C" fn(desc: *const MaarModuleDesc, error: *mut MaarError) -> MaarStatus,
    >,
    /// Gives back a use that `use_module` took. Each live buffer, program and call in flight holds
    /// one too. When the last goes, the module closes its devices and stops its threads.
    pub release_module: Option<unsafe extern "C" fn(error: *mut MaarError) -> MaarStatus>,
    /// Counts the uses held by callers, buffers and programs.
    pub module_uses: Option<unsafe extern "C" fn() -> u64>,
    /// Optional. Returns the table of the named extension, valid while the library is loaded, or
    /// null.
    pub get_extension: Option<unsafe extern "C" fn(name: *const c_char) -> *const c_void>,

    /// Counts the devices, which are numbered from 0, the most capable first.
    pub device_count:
        Option<unsafe extern "C" fn(count: *mut u32, error: *mut MaarError) -> MaarStatus>,
    /// Lists the properties of a device without opening it.
    pub describe_device: Option<
        unsafe extern "C" fn(
            index: u32,
            visit: MaarPropertyVisitor,
            context: *mut c_void,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Opens a device. Opening one index twice gives two independent devices.
    pub open_device: Option<
        unsafe extern "C" fn(
            desc: *const MaarDeviceDesc,
            device: *mut MaarDevice,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Waits for the device's calls and work, then frees it with all its buffers and programs.
    pub close_device:
        Option<unsafe extern "C" fn(device: MaarDevice, error: *mut MaarError) -> MaarStatus>,
    /// Lists the properties of an open device as they are now, its free memory among them.
    pub properties: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            visit: MaarPropertyVisitor,
            context: *mut c_void,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Optional. Lists the device's counters. It works on a lost device too.
    pub counters: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            visit: MaarCounterVisitor,
            context: *mut c_void,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,

    /// Allocates a buffer of `bytes` bytes, which may be 0. `flags` holds `MAAR_BUFFER_*` bits.
    pub allocate: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            bytes: u64,
            flags: u32,
            buffer: *mut MaarBuffer,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Makes a view: a buffer that shares a range of `parent`, at any offset. The memory lives
    /// until the buffer and all its views are freed, in any order.
    pub view: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            parent: MaarBuffer,
            offset: u64,
            bytes: u64,
            view: *mut MaarBuffer,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Frees a buffer or a view. Work already recorded on it still completes.
    pub free: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            buffer: MaarBuffer,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Copies from the host to a buffer. The bytes are captured before it returns. If the driver
    /// fails midway, part of the region may have been written.
    pub write: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            source: *const c_void,
            target: MaarBuffer,
            region: *const MaarRegion,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Copies from a buffer to the host, after the earlier work on that buffer. If the driver
    /// fails midway, part of the region may have been written.
    pub read: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            source: MaarBuffer,
            target: *mut c_void,
            region: *const MaarRegion,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Copies between buffers. Source and target may overlap: all is read before any is written.
    pub copy: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            source: MaarBuffer,
            target: MaarBuffer,
            region: *const MaarRegion,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Sets `bytes` bytes from `offset` to `value`.
    pub fill: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            buffer: MaarBuffer,
            offset: u64,
            bytes: u64,
            value: u8,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Optional. Waits for the device's work and returns unused memory to the driver.
    pub trim: Option<unsafe extern "C" fn(device: MaarDevice, error: *mut MaarError) -> MaarStatus>,
    /// Optional. Lets the device reach host memory directly, so that `write` and `read` move it by
    /// DMA. The memory is the caller's, aligned to pages at both ends, and must stay mapped until
    /// it is unregistered or the device is closed.
    pub register_host_memory: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            memory: *mut c_void,
            bytes: u64,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Optional, with `register_host_memory`, which it undoes. No copy of that memory may be in
    /// progress.
    pub unregister_host_memory: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            memory: *mut c_void,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,

    /// Checks and loads a program.
    pub create_program: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            desc: *const MaarProgramDesc,
            program: *mut MaarProgram,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Frees a program and its kernels. Launches already recorded still complete.
    pub destroy_program: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            program: MaarProgram,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Makes a kernel of one of a program's entry points.
    pub create_kernel: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            desc: *const MaarKernelDesc,
            kernel: *mut MaarKernel,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Checks a launch against the device's limits and records it. Its scalars are captured before
    /// it returns.
    pub run: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            launch: *const MaarLaunch,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,

    /// Has all recorded work run, and gives the ticket that stands for it. Once the application has
    /// the device's queue or a buffer's native handle, that work is with the driver on return.
    pub flush: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            ticket: *mut MaarTicket,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Waits until the work of a ticket from `flush` is complete, for at most `timeout_ns`. Other
    /// threads' calls go on meanwhile.
    pub wait: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            ticket: MaarTicket,
            timeout_ns: u64,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
}
