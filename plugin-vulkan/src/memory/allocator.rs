//! `gpu-allocator`, with the application's allocation callbacks.
//!
//! It passes none, and takes no context. So it gets a device whose two functions for memory add
//! those of the call that their thread is in.

use crate::gpu::Gpu;
use ash::vk;
use gpu_allocator::AllocationSizes;
use gpu_allocator::vulkan::{self, AllocatorCreateDesc};
use maar_plugin_core::{Error, Result};
use parking_lot::Mutex;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::Arc;

/// The smallest block.
const BLOCK_BYTES: u64 = 4 << 20;

thread_local! {
    /// Set for the length of [`Allocator::with`].
    static CALLER: Cell<*const Gpu> = const { Cell::new(std::ptr::null()) };
}

pub(super) struct Allocator {
    inner: Mutex<ManuallyDrop<vulkan::Allocator>>,
    gpu: Arc<Gpu>,
}

impl Allocator {
    pub(super) fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let own = &gpu.device;
        let device = ash::Device::from_parts_1_3(
            own.handle(),
            ash::DeviceFnV1_0 { allocate_memory, free_memory, ..own.fp_v1_0().clone() },
            own.fp_v1_1().clone(),
            own.fp_v1_2().clone(),
            own.fp_v1_3().clone(),
        );
        let inner = vulkan::Allocator::new(&AllocatorCreateDesc {
            instance: gpu.instance.raw.clone(),
            device,
            physical_device: gpu.capabilities.physical,
            debug_settings: Default::default(),
            buffer_device_address: gpu.capabilities.paths.addresses,
            allocation_sizes: AllocationSizes::new(BLOCK_BYTES, BLOCK_BYTES),
        });
        let inner = inner.map_err(|error| Error::Driver(error.to_string()))?;
        Ok(Self { inner: Mutex::new(ManuallyDrop::new(inner)), gpu: Arc::clone(gpu) })
    }

    pub(super) fn with<T>(
        &self,
        work: impl FnOnce(&mut ManuallyDrop<vulkan::Allocator>) -> T,
    ) -> T {
        let outer = CALLER.replace(Arc::as_ptr(&self.gpu));
        let result = work(&mut self.inner.lock());
        CALLER.set(outer);
        result
    }
}

impl Drop for Allocator {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        self.with(|inner| unsafe { ManuallyDrop::drop(inner) });
    }
}

unsafe extern "system" fn allocate_memory(
    device: vk::Device,
    info: *const vk::MemoryAllocateInfo,
    _: *const vk::AllocationCallbacks,
    memory: *mut vk::DeviceMemory,
) -> vk::Result {
    // SAFETY: the allocator runs only inside `with`, and its arguments are valid for the driver.
    unsafe {
        let gpu = &*CALLER.get();
        (gpu.device.fp_v1_0().allocate_memory)(device, info, gpu.callbacks.as_ptr(), memory)
    }
}

unsafe extern "system" fn free_memory(
    device: vk::Device,
    memory: vk::DeviceMemory,
    _: *const vk::AllocationCallbacks,
) {
    // SAFETY: as in `allocate_memory`, which made it with the same callbacks.
    unsafe {
        let gpu = &*CALLER.get();
        (gpu.device.fp_v1_0().free_memory)(device, memory, gpu.callbacks.as_ptr());
    }
}
