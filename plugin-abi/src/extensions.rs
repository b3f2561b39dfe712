//! Optional tables, found by name through `get_extension`. They follow the vtable's rules.

use crate::types::*;
use abi_stable::StableAbi;
use std::ffi::{c_char, c_void};

/// The driver's own objects behind a device. Fields that an API lacks are 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
pub struct MaarNativeDevice {
    /// `sizeof` this struct. The caller sets it, also when the plugin fills in the rest.
    pub size: usize,
    /// `VkInstance`.
    pub instance: u64,
    /// `VkPhysicalDevice`, or `CUdevice`.
    pub physical_device: u64,
    /// `VkDevice`, or `CUcontext`.
    pub device: u64,
    /// `VkQueue`, or `CUstream`.
    pub queue: u64,
    /// The address of a `VkAllocationCallbacks` that outlives the device, or 0.
    pub allocator: u64,
    /// The family of a `VkQueue`.
    pub queue_family: u32,
}

/// The driver's own object behind a buffer.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
pub struct MaarNativeBuffer {
    /// `sizeof` this struct. The caller sets it, also when the plugin fills in the rest.
    pub size: usize,
    /// `VkBuffer`, or a `CUdeviceptr` that is a multiple of 16.
    pub handle: u64,
    /// Where the bytes start in it.
    pub offset: u64,
    pub bytes: u64,
}

/// The extension "maar.native": sharing devices and buffers with the application's own GPU code.
///
/// Work is ordered with the application's through the queue. What the application submitted
/// earlier is visible to later calls, and after a `flush` their results are visible to what it
/// submits next.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
#[sabi(unsafe_opaque_fields)]
pub struct MaarNativeExtension {
    /// `sizeof` this struct.
    pub size: usize,
    /// Opens a device on the application's objects, which must outlive it and which the plugin
    /// never destroys. `desc->index` is ignored. The plugin touches the queue only inside calls on
    /// the device, so the application's lock around them is enough, and work starts only at a
    /// `flush`, a `read` or a full batch.
    pub adopt_device: Option<
        unsafe extern "C" fn(
            desc: *const MaarDeviceDesc,
            native: *const MaarNativeDevice,
            device: *mut MaarDevice,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Gives a device's objects, valid until it is closed. The plugin touches the queue only
    /// while it has unflushed work or is inside a call: flush, and keep other calls out while you
    /// use the queue.
    pub export_device: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            native: *mut MaarNativeDevice,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Flushes, and sends later work to another queue of the same device, after all earlier work.
    /// Where queues are fixed, as in Vulkan, any other queue is `MAAR_UNSUPPORTED`.
    pub set_queue: Option<
        unsafe extern "C" fn(device: MaarDevice, queue: u64, error: *mut MaarError) -> MaarStatus,
    >,
    /// Makes a buffer of the application's memory, which the plugin never frees. It must stay
    /// valid until the buffer and its views are freed and their work is complete.
    pub wrap_buffer: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            native: *const MaarNativeBuffer,
            buffer: *mut MaarBuffer,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Gives a buffer's object, valid until the buffer is freed. The offset is 0 unless the buffer
    /// is a view, or was wrapped with one.
    pub export_buffer: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            buffer: MaarBuffer,
            native: *mut MaarNativeBuffer,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
}

/// Receives one command as a JSON object, on any thread, one call at a time for each device. It
/// must not call the plugin.
pub type MaarCommandSink = Option<unsafe extern "C" fn(context: *mut c_void, json: *const c_char)>;

/// A flag for the command log: also report the driver calls that each batch became.
pub const MAAR_COMMAND_LOG_DRIVER: u32 = 1;

/// The extension "maar.command_log": the command stream that calls turn into.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
#[sabi(unsafe_opaque_fields)]
pub struct MaarCommandLogExtension {
    /// `sizeof` this struct.
    pub size: usize,
    /// Sends each batch to `sink` as it is submitted. A null sink ends that. The earlier sink is
    /// not called once this returns.
    pub set_sink: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            sink: MaarCommandSink,
            context: *mut c_void,
            flags: u32,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
}

/// A kernel ran on the device.
pub const MAAR_SPAN_KERNEL: u32 = 1;
/// A copy or a fill ran on the device.
pub const MAAR_SPAN_COPY: u32 = 2;
/// A host thread handed a batch to the driver.
pub const MAAR_SPAN_SUBMIT: u32 = 3;
/// A host thread waited for the device.
pub const MAAR_SPAN_WAIT: u32 = 4;
/// A host thread copied to or from the device's memory itself.
pub const MAAR_SPAN_HOST_COPY: u32 = 5;

/// Something that took time.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct MaarSpan {
    /// `sizeof` this struct.
    pub size: usize,
    /// The kernel's name, or "upload", "download", "copy", "fill", "submit" or "wait".
    pub name: *const c_char,
    /// On the clock of `CLOCK_MONOTONIC`.
    pub begin_ns: u64,
    pub end_ns: u64,
    /// What a copy moved.
    pub bytes: u64,
    /// The batch that it belongs to, or 0.
    pub ticket: MaarTicket,
    /// A `MAAR_SPAN_*`. Skip kinds that you don't know.
    pub kind: u32,
    /// Since 1.1, as are the rest: the kernel that ran, which may be destroyed by now. For other
    /// kinds they are all 0.
    pub kernel: MaarKernel,
    pub grid: [u32; 3],
    pub workgroup: [u32; 3],
    pub shared_bytes: u32,
    /// For each thread. 0 if the driver doesn't tell, and then `spill_bytes` is unknown too.
    pub registers: u32,
    /// The memory that each thread needs for what doesn't fit its registers.
    pub spill_bytes: u32,
}

/// Receives one span, under the same rules as `MaarCommandSink`. A span of the host is reported
/// on the thread that it timed.
pub type MaarSpanSink = Option<unsafe extern "C" fn(context: *mut c_void, span: *const MaarSpan)>;

/// The extension "maar.timestamps": where time goes.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
#[sabi(unsafe_opaque_fields)]
pub struct MaarTimestampsExtension {
    /// `sizeof` this struct.
    pub size: usize,
    /// Times each command, and reports it no later than the `wait` for its ticket. Commands then
    /// run one at a time. A null sink ends that. The earlier sink is not called once this returns.
    pub set_sink: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            sink: MaarSpanSink,
            context: *mut c_void,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Records a mark: the device notes the time when all earlier work is complete.
    pub mark: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            mark: *mut u64,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Waits for a mark and gives its time, on the clock of `CLOCK_MONOTONIC`. Only the latest
    /// 4096 marks of a device are kept.
    pub mark_time: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            mark: u64,
            time_ns: *mut u64,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
}

/// The extension "maar.reads": reads that don't wait. Since 1.1.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
#[sabi(unsafe_opaque_fields)]
pub struct MaarReadsExtension {
    /// `sizeof` this struct.
    pub size: usize,
    /// As `read`, but it may return before the bytes arrive, if `target` is registered memory. Leave
    /// them alone until the ticket of a later `flush` is complete. Unregistering waits for them.
    pub start_read: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            source: MaarBuffer,
            target: *mut c_void,
            region: *const MaarRegion,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
}

/// A piece of a device's memory, on its way to another logical device of the same GPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, StableAbi)]
pub struct MaarSharedMemory {
    /// `sizeof` this struct. The caller sets it, also when the plugin fills in the rest.
    pub size: usize,
    pub bytes: u64,
    /// The exporter's own words, by which an importer knows whether it can take the memory.
    pub description: [u64; 8],
    /// A file descriptor, which the caller closes.
    pub fd: i32,
}

/// The extension "maar.handover": buffers pass to another device in place, as in a swap.
///
/// The giver exports its memory, and the taker imports it, while the giver works on. Then calls on
/// the giver stop, the taker claims each buffer, the giver releases, and the taker acquires. To
/// give up at any step, the giver acquires and the taker is closed.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
#[sabi(unsafe_opaque_fields)]
pub struct MaarHandoverExtension {
    /// `sizeof` this struct.
    pub size: usize,
    /// Gives a name for the memory that a buffer or a view lies in, and its offset there. The device
    /// never gives that name to other memory.
    pub locate: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            buffer: MaarBuffer,
            memory: *mut u64,
            offset: *mut u64,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Exports the whole memory that a buffer lies in, or gives `MAAR_UNSUPPORTED`.
    pub export_memory: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            buffer: MaarBuffer,
            shared: *mut MaarSharedMemory,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Imports memory and gives its name here, or `MAAR_UNSUPPORTED` for another GPU's or driver's.
    /// The device leaves its bytes alone until `acquire`.
    pub import_memory: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            shared: *const MaarSharedMemory,
            memory: *mut u64,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Makes a buffer of imported bytes, which must not be used or freed before `acquire`. A range
    /// that is taken, or that the plugin can't keep, is `MAAR_INVALID_ARGUMENT`.
    pub claim: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            memory: u64,
            offset: u64,
            bytes: u64,
            buffer: *mut MaarBuffer,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Completes all work, and gives up the exported memory. Its buffers must not be used before
    /// `acquire`.
    pub release:
        Option<unsafe extern "C" fn(device: MaarDevice, error: *mut MaarError) -> MaarStatus>,
    /// Takes the imported or released memory for the device's own. What nobody claimed becomes free.
    pub acquire:
        Option<unsafe extern "C" fn(device: MaarDevice, error: *mut MaarError) -> MaarStatus>,
}
