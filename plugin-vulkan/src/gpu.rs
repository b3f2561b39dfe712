//! A logical device, and the ownership of its objects.

use crate::capabilities::Capabilities;
use crate::instance::{self, Instance, in_turn};
use ash::prelude::VkResult;
use ash::vk::{self, Handle};
use ash::{ext, khr};
use maar_plugin_core::abi::{MaarLentDevice, MaarLentObject, MaarNativeDevice};
use maar_plugin_core::{Error, Faults, Loan, Result, Settings, Share, Terms, rlimit};
use parking_lot::Mutex;
use std::ffi::CString;
use std::ops::Deref;
use std::sync::Arc;

/// Names the meaning of what this plugin lends. A build that changes that takes the next number.
const KIND: &str = "plugin vulkan 1";

/// The address of the application's `VkAllocationCallbacks`, or 0.
#[derive(Clone, Copy)]
pub(crate) struct Callbacks(pub(crate) u64);

impl Callbacks {
    pub(crate) fn from_settings(settings: &Settings) -> Result<Self> {
        let address = settings.given("vulkan_allocator").map_or(Ok(0), str::parse);
        address.map(Self).map_err(|_| {
            Error::InvalidArgument("the setting vulkan_allocator is not an address".into())
        })
    }

    pub(crate) fn as_ptr(self) -> *const vk::AllocationCallbacks<'static> {
        self.0 as _
    }

    pub(crate) fn get(&self) -> Option<&vk::AllocationCallbacks<'_>> {
        // SAFETY: the host that gave the address keeps the callbacks alive, as the ABI asks.
        unsafe { self.as_ptr().as_ref() }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct QueueHandle {
    pub(crate) handle: vk::Queue,
    pub(crate) family: u32,
}

pub(crate) struct Gpu {
    pub(crate) device: ash::Device,
    pub(crate) queue: QueueHandle,
    /// The same as `queue` on a device with no family for transfers alone.
    pub(crate) transfer_queue: QueueHandle,
    /// Those two's families.
    pub(crate) families: [u32; 2],
    /// Held while the main queue is in a call of the driver.
    queue_lock: Mutex<()>,
    pub(crate) capabilities: Capabilities,
    pub(crate) push_descriptors: Option<khr::push_descriptor::Device>,
    pub(crate) host_import: Option<ext::external_memory_host::Device>,
    pub(crate) memory_fd: Option<khr::external_memory_fd::Device>,
    pub(crate) calibration: Option<ext::calibrated_timestamps::Device>,
    pub(crate) statistics: Option<khr::pipeline_executable_properties::Device>,
    debug: Option<ext::debug_utils::Device>,
    pub(crate) callbacks: Callbacks,
    pub(crate) faults: Arc<Faults>,
    /// Absent for the application's device.
    owned: Option<Share>,
    /// What the instance and the device were made with.
    pub(crate) terms: Terms,
    pub(crate) instance: Arc<Instance>,
}

// SAFETY: the only raw pointers are the `p_next`s of feature structs, which are set anew each
// time that they are followed.
unsafe impl Send for Gpu {}
// SAFETY: as above. Each queue is used by one thread at a time, through `with_queue`.
unsafe impl Sync for Gpu {}

impl Gpu {
    pub(crate) fn create(
        instance: Arc<Instance>,
        capabilities: Capabilities,
        settings: &Settings,
        faults: Arc<Faults>,
    ) -> Result<Self> {
        let mut extensions = capabilities.wanted_extensions();
        let known: Vec<_> = capabilities.extensions.iter().map(CString::as_c_str).collect();
        for name in instance.device_extensions.iter().map(|name| name.to_string_lossy()) {
            let found = instance::find(&name, &known);
            extensions.push(found.ok_or_else(|| instance::missing("extension", &name, &known))?);
        }
        extensions.sort();
        extensions.dedup();
        let extensions = instance::pointers(&extensions);
        let (family, transfer) = capabilities.queue_families();
        let queue = |family| {
            vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(&[1.0])
        };
        let queues = Vec::from_iter([family].into_iter().chain(transfer).map(queue));
        let callbacks = Callbacks::from_settings(settings)?;
        rlimit::require_memory(32, "open a device")?;
        faults.call("vkCreateDevice")?;
        let device = capabilities.with_chain(&mut { capabilities.features }, |mut features| {
            let info = vk::DeviceCreateInfo::default()
                .queue_create_infos(&queues)
                .enabled_extension_names(&extensions)
                .push_next(&mut features);
            // SAFETY: it asks only for what the device reported.
            in_turn(|| unsafe {
                instance.raw.create_device(capabilities.physical, &info, callbacks.get())
            })
        });
        let device = device.map_err(|result| driver_error("vkCreateDevice", result))?;
        let terms = capabilities.terms().chain(instance.terms.clone()).chain([KIND.into()]);
        let ownership = (Some(Share::default()), terms.collect());
        // SAFETY: the device was created with those queues.
        let queues = unsafe { queues_of(&device, &capabilities) };
        Ok(Self::new(instance, capabilities, device, queues, callbacks, faults, ownership))
    }

    /// # Safety
    /// The lent device stays open meanwhile.
    pub(crate) unsafe fn join(
        loan: &Loan,
        settings: &Settings,
        faults: Arc<Faults>,
    ) -> Result<Self> {
        let Loan { native, lent, terms } = loan;
        terms.require(&Terms::from_iter([KIND]))?;
        if loan.is_adopted() {
            // SAFETY: the application's promise to the giver.
            return unsafe { Self::adopt(native, settings, faults) };
        }
        if lent.instance_holders.is_null() || lent.device_holders.is_null() {
            return Err(Error::InvalidArgument("the lent device lacks its holders".into()));
        }
        // SAFETY: the giver's shares keep the objects until ours do, and the terms show that the
        // device has the queues.
        unsafe {
            let instance = Arc::new(Instance::join(loan, settings)?);
            let physical = vk::PhysicalDevice::from_raw(native.physical_device);
            let capabilities = Capabilities::query(&instance, physical, settings, false)?;
            let capabilities = capabilities
                .ok_or_else(|| Error::Unsupported("this build can't use the device".into()))?;
            terms.require(&capabilities.terms().collect())?;
            let device =
                ash::Device::load(instance.raw.fp_v1_0(), vk::Device::from_raw(native.device));
            let (queues, callbacks) =
                (queues_of(&device, &capabilities), Callbacks(native.allocator));
            let ownership = (Some(Share::join(lent.device_holders)), terms.clone());
            Ok(Self::new(instance, capabilities, device, queues, callbacks, faults, ownership))
        }
    }

    /// # Safety
    /// The application's objects are valid, and outlive the result.
    pub(crate) unsafe fn adopt(
        native: &MaarNativeDevice,
        settings: &Settings,
        faults: Arc<Faults>,
    ) -> Result<Self> {
        let invalid =
            |problem| Error::InvalidArgument(format!("the application's Vulkan context {problem}"));
        if [native.instance, native.physical_device, native.device, native.queue].contains(&0) {
            return Err(invalid("lacks its instance, physical device, device or queue"));
        }
        // SAFETY: the caller's promise.
        let (instance, capabilities, device) = unsafe {
            let instance = Instance::borrow(native.instance, settings)?;
            let physical = vk::PhysicalDevice::from_raw(native.physical_device);
            let capabilities = Capabilities::query(&instance, physical, settings, true)?;
            let device =
                ash::Device::load(instance.raw.fp_v1_0(), vk::Device::from_raw(native.device));
            (Arc::new(instance), capabilities, device)
        };
        let capabilities = capabilities.ok_or_else(|| invalid("is older than Vulkan 1.1"))?;
        let family = capabilities.families.get(native.queue_family as usize);
        if !family.is_some_and(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE)) {
            return Err(invalid("has a queue family that can't compute"));
        }
        let queue =
            QueueHandle { handle: vk::Queue::from_raw(native.queue), family: native.queue_family };
        Ok(Self::new(
            instance,
            capabilities,
            device,
            [queue; 2],
            Callbacks(native.allocator),
            faults,
            (None, Terms::from_iter([KIND])),
        ))
    }

    fn new(
        instance: Arc<Instance>,
        capabilities: Capabilities,
        device: ash::Device,
        [queue, transfer_queue]: [QueueHandle; 2],
        callbacks: Callbacks,
        faults: Arc<Faults>,
        (owned, terms): (Option<Share>, Terms),
    ) -> Self {
        let (raw, paths) = (&instance.raw, capabilities.paths);
        let calibrates = owned.is_some() && capabilities.has(ext::calibrated_timestamps::NAME);
        Self {
            push_descriptors: paths
                .push_descriptors
                .then(|| khr::push_descriptor::Device::new(raw, &device)),
            host_import: paths
                .host_import
                .then(|| ext::external_memory_host::Device::new(raw, &device)),
            memory_fd: paths.handover.then(|| khr::external_memory_fd::Device::new(raw, &device)),
            calibration: calibrates.then(|| ext::calibrated_timestamps::Device::new(raw, &device)),
            statistics: (owned.is_some()
                && capabilities.features.statistics.pipeline_executable_info != 0)
                .then(|| khr::pipeline_executable_properties::Device::new(raw, &device)),
            debug: instance.debug_names.then(|| ext::debug_utils::Device::new(raw, &device)),
            device,
            queue,
            transfer_queue,
            families: [queue.family, transfer_queue.family],
            queue_lock: Mutex::new(()),
            capabilities,
            callbacks,
            faults,
            owned,
            terms,
            instance,
        }
    }

    pub(crate) fn native(&self) -> MaarNativeDevice {
        MaarNativeDevice {
            size: size_of::<MaarNativeDevice>(),
            instance: self.instance.raw.handle().as_raw(),
            physical_device: self.capabilities.physical.as_raw(),
            device: self.device.handle().as_raw(),
            queue: self.queue.handle.as_raw(),
            allocator: self.callbacks.0,
            queue_family: self.queue.family,
        }
    }

    /// All of a loan but its terms.
    pub(crate) fn lend(&self) -> MaarLentDevice {
        let device_holders = self.owned.as_ref().map_or(std::ptr::null_mut(), Share::lend);
        MaarLentDevice { device_holders, ..self.instance.lend() }
    }

    /// Whether buffers are used from two families, and so belong to neither.
    pub(crate) fn has_two_families(&self) -> bool {
        self.families[0] != self.families[1]
    }

    /// Lends a queue that no other thread is using. The core sees to that for the transfer queue,
    /// but doesn't know that it may be the main one.
    pub(crate) fn with_queue<T>(&self, queue: QueueHandle, call: impl FnOnce(vk::Queue) -> T) -> T {
        let _guard = (queue.handle == self.queue.handle).then(|| self.queue_lock.lock());
        call(queue.handle)
    }

    pub(crate) fn limits(&self) -> &vk::PhysicalDeviceLimits {
        &self.capabilities.properties.limits
    }

    /// For memory that doesn't come from the allocator.
    pub(crate) fn allocation_flags(&self) -> vk::MemoryAllocateFlagsInfo<'static> {
        let mut info = vk::MemoryAllocateFlagsInfo::default();
        if self.capabilities.paths.addresses {
            info.flags = vk::MemoryAllocateFlags::DEVICE_ADDRESS;
        }
        info
    }

    /// Makes a driver call that can fail. All go through here, so that faults can be injected.
    pub(crate) fn call<T>(
        &self,
        name: &str,
        call: impl FnOnce(&ash::Device) -> VkResult<T>,
    ) -> Result<T> {
        self.faults.call(name)?;
        call(&self.device).map_err(|result| driver_error(name, result))
    }

    /// Makes a driver call that creates an object, and takes ownership of that.
    pub(crate) fn create_object<H: Object>(
        self: &Arc<Self>,
        name: &str,
        create: impl FnOnce(&ash::Device, Option<&vk::AllocationCallbacks>) -> VkResult<H>,
    ) -> Result<Owned<H>> {
        let handle = self.call(name, |device| create(device, self.callbacks.get()))?;
        Ok(Owned { handle, share: Share::default(), gpu: Arc::clone(self) })
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        if self.owned.as_mut().is_some_and(Share::end) {
            // SAFETY: every object of any build holds the device, so none is left; and the core has waited.
            unsafe {
                // Tools that wrap the driver learn from this that the queue is empty.
                _ = self.device.device_wait_idle();
                in_turn(|| self.device.destroy_device(self.callbacks.get()));
            }
        }
    }
}

/// # Safety
/// The device was created with the queues that these capabilities call for.
unsafe fn queues_of(device: &ash::Device, capabilities: &Capabilities) -> [QueueHandle; 2] {
    let (main, transfer) = capabilities.queue_families();
    [main, transfer.unwrap_or(main)].map(|family| {
        // SAFETY: the device has a queue of this family.
        QueueHandle { handle: unsafe { device.get_device_queue(family, 0) }, family }
    })
}

pub(crate) fn driver_error(call: &str, result: vk::Result) -> Error {
    let text = format!("{call} gave VK_{result:?}");
    match result {
        vk::Result::ERROR_DEVICE_LOST => Error::DeviceLost(text),
        vk::Result::ERROR_OUT_OF_DEVICE_MEMORY
        | vk::Result::ERROR_OUT_OF_HOST_MEMORY
        | vk::Result::ERROR_TOO_MANY_OBJECTS => Error::OutOfMemory(text + &rlimit::remark()),
        _ => Error::Driver(text),
    }
}

/// A kind of object that a device makes and destroys.
pub(crate) trait Object: Handle + Copy {
    /// # Safety
    /// The device made it with these callbacks, and has finished with it.
    unsafe fn destroy(self, device: &ash::Device, callbacks: Option<&vk::AllocationCallbacks>);
}

macro_rules! objects {
    ($($kind:ident => $destroy:ident),* $(,)?) => {$(
        impl Object for vk::$kind {
            unsafe fn destroy(self, device: &ash::Device, callbacks: Option<&vk::AllocationCallbacks>) {
                // SAFETY: the caller's promise.
                unsafe { device.$destroy(self, callbacks) }
            }
        }
    )*};
}

objects! {
    Buffer => destroy_buffer,
    CommandPool => destroy_command_pool,
    DescriptorPool => destroy_descriptor_pool,
    DescriptorSetLayout => destroy_descriptor_set_layout,
    DeviceMemory => free_memory,
    Fence => destroy_fence,
    Pipeline => destroy_pipeline,
    PipelineCache => destroy_pipeline_cache,
    PipelineLayout => destroy_pipeline_layout,
    QueryPool => destroy_query_pool,
    Semaphore => destroy_semaphore,
    ShaderModule => destroy_shader_module,
}

/// An object that is destroyed when its last holder drops it, which each does after its last use.
pub(crate) struct Owned<H: Object> {
    handle: H,
    share: Share,
    gpu: Arc<Gpu>,
}

impl<H: Object> Owned<H> {
    pub(crate) fn lend(&self) -> MaarLentObject {
        self.share.lend_object(self.handle.as_raw())
    }

    /// # Safety
    /// It comes from `lend` of such an object on the same `VkDevice`, which is still held.
    pub(crate) unsafe fn join(gpu: &Arc<Gpu>, lent: MaarLentObject) -> Self {
        // SAFETY: the lender's share has not ended.
        let share = unsafe { Share::join(lent.holders) };
        Self { handle: H::from_raw(lent.handle), share, gpu: Arc::clone(gpu) }
    }

    /// Names the object for RenderDoc and Nsight.
    pub(crate) fn named(self, name: &str) -> Self {
        if let (Some(debug), Ok(name)) = (&self.gpu.debug, CString::new(name)) {
            let info = vk::DebugUtilsObjectNameInfoEXT::default()
                .object_handle(self.handle)
                .object_name(&name);
            // SAFETY: no other thread has the object yet. A name that fails is only not shown.
            _ = unsafe { debug.set_debug_utils_object_name(&info) };
        }
        self
    }
}

impl<H: Object> Deref for Owned<H> {
    type Target = H;

    fn deref(&self) -> &H {
        &self.handle
    }
}

impl<H: Object> Drop for Owned<H> {
    fn drop(&mut self) {
        if self.share.end() {
            // SAFETY: `create_object` made it, and each holder has waited for its last use.
            unsafe { self.handle.destroy(&self.gpu.device, self.gpu.callbacks.get()) };
        }
    }
}
