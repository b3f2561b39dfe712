//! The extension "maar.takeover", by which two builds in one process share the driver's objects.

use crate::extensions::MaarNativeDevice;
use crate::types::*;
use std::ffi::{c_char, c_void};

/// An object of the driver that several devices may hold.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MaarLentObject {
    pub handle: u64,
    /// How many hold it: a word from `malloc`, changed atomically. A taker adds 1. Whoever takes
    /// it to 0 destroys the object and frees the word. Null if nobody is to destroy the object.
    pub holders: *mut u64,
}

/// A flag of a lent device: its objects are the application's, as after `adopt_device`.
pub const MAAR_LENT_ADOPTED: u32 = 1;

/// What a taker must know of a device, beside its `MaarNativeDevice`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MaarLentDevice {
    /// `sizeof` this struct. The caller sets it, also when the plugin fills in the rest.
    pub size: usize,
    /// Lines that say which kind of plugin this is, and what the objects were made with. A taker
    /// refuses the device unless each line that it needs is there.
    pub terms: *const c_char,
    /// As in `MaarLentObject`, for the native device's `instance` and `device`.
    pub instance_holders: *mut u64,
    pub device_holders: *mut u64,
    /// As the native device's `allocator`, for the instance.
    pub instance_allocator: u64,
    /// The version of the API that the instance was made for, or 0.
    pub api_version: u32,
    /// `MAAR_LENT_ADOPTED`, or 0.
    pub flags: u32,
}

/// A slab that small buffers are cut from.
pub const MAAR_MEMORY_SMALL_SLAB: u32 = 1;
/// A slab for large buffers.
pub const MAAR_MEMORY_LARGE_SLAB: u32 = 2;
/// A slab for both.
pub const MAAR_MEMORY_SLAB: u32 = 3;
/// Idle staging for uploads, which a taker may leave.
pub const MAAR_MEMORY_UPLOAD: u32 = 4;
/// Idle staging for downloads, which a taker may leave.
pub const MAAR_MEMORY_READBACK: u32 = 5;
/// Registered host memory.
pub const MAAR_MEMORY_HOST: u32 = 6;
/// A wrapped buffer of the application's.
pub const MAAR_MEMORY_WRAPPED: u32 = 7;

/// One piece of the driver's memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MaarLentMemory {
    /// A `MAAR_MEMORY_*`.
    pub kind: u32,
    pub bytes: u64,
    /// Where the host reaches it, or null.
    pub mapping: *mut c_void,
    /// What these two hold depends on the kind of plugin, which the terms name.
    pub objects: [MaarLentObject; 2],
    pub words: [u64; 4],
}

/// A flag of a lent allocation: it must read as zeros, and has yet to be filled.
pub const MAAR_LENT_UNFILLED: u32 = 1;
/// A flag of a lent allocation: the application's own commands may touch it.
pub const MAAR_LENT_SHARED: u32 = 2;

/// The memory behind a buffer and its views.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MaarLentAllocation {
    /// An index into the inventory's memories.
    pub memory: u32,
    /// `MAAR_LENT_UNFILLED` and `MAAR_LENT_SHARED`.
    pub flags: u32,
    /// Its block in that memory. Blocks don't overlap.
    pub offset: u64,
    pub block_bytes: u64,
    /// What was asked for, from the block's start.
    pub bytes: u64,
    /// What `export_buffer` gave, or a handle of 0.
    pub exported: MaarLentObject,
}

/// A buffer or a view.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MaarLentBuffer {
    /// The giver's handle.
    pub buffer: MaarBuffer,
    /// An index into the inventory's allocations.
    pub allocation: u64,
    /// Its range of that allocation.
    pub offset: u64,
    pub bytes: u64,
}

/// A flag of an inventory: `export_device` was called.
pub const MAAR_LENT_QUEUE_EXPORTED: u32 = 1;
/// A flag of an inventory: `set_queue` was called.
pub const MAAR_LENT_QUEUE_SET: u32 = 2;

/// All the memory and the buffers of a device whose work is complete.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MaarInventory {
    /// `sizeof` this struct.
    pub size: usize,
    pub memories: *const MaarLentMemory,
    pub memory_count: usize,
    pub allocations: *const MaarLentAllocation,
    pub allocation_count: usize,
    pub buffers: *const MaarLentBuffer,
    pub buffer_count: usize,
    /// Where work goes now. The application may have destroyed it, so a taker only notes it.
    pub queue: u64,
    /// `MAAR_LENT_QUEUE_EXPORTED` and `MAAR_LENT_QUEUE_SET`.
    pub flags: u32,
}

/// Receives an inventory, which is valid until it returns. It may call `take` on another device,
/// and nothing else of a plugin.
pub type MaarInventoryReceiver =
    Option<unsafe extern "C" fn(context: *mut c_void, inventory: *const MaarInventory)>;

/// Where a launch's buffer lay in its memory, which may decide how the kernel is compiled.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MaarBindingShape {
    pub start: u64,
    pub end: u64,
    pub origin: u64,
    /// `MAAR_MEMORY_SLAB` or `MAAR_MEMORY_WRAPPED`.
    pub kind: u32,
}

/// A flag of a launch's shape: it was a part of a launch beyond `max_grid`.
pub const MAAR_SHAPE_SPLIT: u32 = 1;
/// A flag of a launch's shape: commands were being timed.
pub const MAAR_SHAPE_TIMED: u32 = 2;

/// A launch for which a kernel was compiled, without its data.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MaarLaunchShape {
    /// `sizeof` this struct.
    pub size: usize,
    pub kernel: MaarKernel,
    /// Without one that holds the grid.
    pub bindings: *const MaarBindingShape,
    pub binding_count: usize,
    /// These four are as in `MaarLaunch`.
    pub constants: *const u32,
    pub constant_count: usize,
    pub workgroup: [u32; 3],
    pub shared_bytes: u32,
    /// `MAAR_SHAPE_SPLIT` and `MAAR_SHAPE_TIMED`.
    pub flags: u32,
}

/// Receives one shape, which is valid until it returns.
pub type MaarShapeVisitor =
    Option<unsafe extern "C" fn(context: *mut c_void, shape: *const MaarLaunchShape)>;

/// The extension "maar.takeover": a device of another build takes a device's place, on the same
/// objects of the driver. Since 1.1.
///
/// While the giver works on, the taker joins it and compiles its pipelines. Then calls on the giver
/// stop, it lends, and the taker takes. Both now hold every object, and neither has changed a byte.
/// Close the giver to go on, or the taker to give up. Use neither's buffers before that is decided.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MaarTakeoverExtension {
    /// `sizeof` this struct.
    pub size: usize,
    /// Describes a device for `join_device`, or gives `MAAR_UNSUPPORTED`. The results are valid
    /// until it is closed.
    pub lend_device: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            native: *mut MaarNativeDevice,
            lent: *mut MaarLentDevice,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Opens a device on another's objects, or gives `MAAR_UNSUPPORTED` and says which term is
    /// missing. `desc->index` is ignored. Until `take`, give it only programs, kernels and
    /// `compile`, since the queues are still the giver's.
    pub join_device: Option<
        unsafe extern "C" fn(
            desc: *const MaarDeviceDesc,
            native: *const MaarNativeDevice,
            lent: *const MaarLentDevice,
            device: *mut MaarDevice,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Visits a shape for each pipeline that the device keeps.
    pub list_shapes: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            visit: MaarShapeVisitor,
            context: *mut c_void,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Compiles what a launch of that shape would need. It works on any device.
    pub compile: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            shape: *const MaarLaunchShape,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Completes all work, and passes the inventory to `receive` unless that is null. It changes
    /// nothing, but may keep later calls from running far ahead, for a while: so call it once
    /// with null before calls stop. Work that would have to go to an adopted `VkQueue` is `MAAR_TIMEOUT`: flush first.
    pub lend: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            receive: MaarInventoryReceiver,
            context: *mut c_void,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
    /// Takes the inventory of the device that this one joined, once. `buffers` receives a handle
    /// for each of its buffers. Memory that the taker can't use is `MAAR_UNSUPPORTED`. After any
    /// failure, close the taker.
    pub take: Option<
        unsafe extern "C" fn(
            device: MaarDevice,
            inventory: *const MaarInventory,
            buffers: *mut MaarBuffer,
            error: *mut MaarError,
        ) -> MaarStatus,
    >,
}
