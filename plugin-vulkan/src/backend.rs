//! The core's traits, each method served by the module that does the work.

use crate::capabilities::Capabilities;
use crate::copy::Copies;
use crate::disk_cache::{self, DiskCache};
use crate::gpu::{Gpu, Owned};
use crate::instance::Instance;
use crate::kernel::{Kernel, Program, Variant};
use crate::memory::{self, Heaps, Memory};
use crate::pipeline::Pipeline;
use crate::progress::VulkanProgress;
use crate::queue::VulkanQueue;
use ash::vk::{self, Handle};
use maar_plugin_core::abi::{MaarLentDevice, MaarLentMemory, MaarLentObject};
use maar_plugin_core::abi::{MaarNativeBuffer, MaarNativeDevice, MaarSharedMemory};
use maar_plugin_core::*;
use std::ffi::CString;
use std::ptr::NonNull;
use std::sync::Arc;

pub(crate) struct VulkanDriver(Arc<Instance>);

impl Driver for VulkanDriver {
    type Backend = VulkanDevice;

    fn start(settings: &Settings) -> Result<Self> {
        let instance = Instance::create(settings)?;
        // An instance without devices is not kept, so that a later try looks for drivers again.
        instance.physical_devices()?;
        Ok(Self(Arc::new(instance)))
    }

    fn devices(&self, settings: &Settings) -> Result<Vec<Description>> {
        Ok(Capabilities::list(&self.0, settings)?.iter().map(Capabilities::describe).collect())
    }

    fn open(&self, index: usize, settings: &Settings, faults: Arc<Faults>) -> Result<VulkanDevice> {
        let capabilities = Capabilities::list(&self.0, settings)?.into_iter().nth(index);
        let capabilities =
            capabilities.ok_or_else(|| Error::NoDevice(format!("device {index} is gone")))?;
        VulkanDevice::new(
            Gpu::create(Arc::clone(&self.0), capabilities, settings, faults)?,
            settings,
        )
    }

    unsafe fn adopt(
        native: &MaarNativeDevice,
        settings: &Settings,
        faults: Arc<Faults>,
    ) -> Result<VulkanDevice> {
        // SAFETY: the caller's promise.
        VulkanDevice::new(unsafe { Gpu::adopt(native, settings, faults) }?, settings)
    }

    unsafe fn join(loan: &Loan, settings: &Settings, faults: Arc<Faults>) -> Result<VulkanDevice> {
        // SAFETY: the lent device stays open meanwhile.
        let device = VulkanDevice::new(unsafe { Gpu::join(loan, settings, faults) }?, settings)?;
        loan.terms.require(&device.heaps.terms()).map(|()| device)
    }
}

pub(crate) struct VulkanDevice {
    gpu: Arc<Gpu>,
    description: Description,
    heaps: Arc<Heaps>,
    cache: Arc<DiskCache>,
    terms: CString,
}

impl VulkanDevice {
    fn new(gpu: Gpu, settings: &Settings) -> Result<Self> {
        let gpu = Arc::new(gpu);
        let Capabilities { properties, paths, .. } = &gpu.capabilities;
        let numbers = [properties.vendor_id, properties.device_id, properties.driver_version]
            .map(u32::to_le_bytes);
        let folder =
            disk_cache::folder(settings.path("cache_dir")?).filter(|_| paths.pipeline_cache);
        let cache = Arc::new(DiskCache::new(
            folder,
            &[numbers.as_flattened(), &properties.pipeline_cache_uuid].concat(),
        ));
        let heaps = Heaps::new(&gpu)?;
        let terms = gpu.terms.replacing("buffer ", &heaps.terms()).to_text();
        Ok(Self { description: gpu.capabilities.describe(), heaps, cache, terms, gpu })
    }
}

impl Backend for VulkanDevice {
    const NATIVE: bool = true;
    const HANDOVER: bool = true;
    const TAKEOVER: bool = true;

    type Queue = VulkanQueue;
    type Progress = VulkanProgress;
    type Memory = Memory;
    type Program = Program;
    type Kernel = Kernel;
    type Variant = Variant;
    type Pipeline = Pipeline;
    type Export = Option<Owned<vk::Buffer>>;

    fn description(&self) -> &Description {
        &self.description
    }

    fn free_memory(&self) -> Option<u64> {
        self.heaps.free_bytes()
    }

    fn allocate(&self, kind: MemoryKind, bytes: u64) -> Result<Memory> {
        self.heaps.allocate(kind, bytes)
    }

    fn mapping(&self, memory: &Memory) -> Option<Mapping> {
        memory.mapping
    }

    fn invalidate(&self, memory: &Memory) -> Result<()> {
        self.heaps.invalidate(memory)
    }

    unsafe fn import(&self, start: NonNull<u8>, bytes: u64) -> Result<Memory> {
        // SAFETY: the caller's promise.
        unsafe { self.heaps.import(start, bytes) }
    }

    fn load(&self, code: &Code) -> Result<Program> {
        Ok(Program::new(code))
    }

    fn kernel(&self, program: &Program, signature: &Signature) -> Result<Kernel> {
        Ok(Kernel::new(&self.gpu, program, signature))
    }

    #[inline]
    fn variant(
        &self,
        kernel: &Kernel,
        signature: &Signature,
        bindings: &[Bound],
        geometry: &Geometry,
    ) -> Result<Variant> {
        kernel.variant(&self.gpu, signature, bindings, geometry)
    }

    fn compile(
        &self,
        kernel: &Kernel,
        signature: &Signature,
        variant: Variant,
        constants: &[(u32, u32)],
        timed: bool,
    ) -> Result<Compiled<Pipeline>> {
        kernel.compile(
            (&self.gpu, &self.cache, &self.description),
            signature,
            variant,
            constants,
            timed,
        )
    }

    fn open_queue(&self, kind: QueueKind) -> Result<(VulkanQueue, Arc<VulkanProgress>)> {
        let progress = Arc::new(VulkanProgress::new(&self.gpu, kind)?);
        // A transfer queue runs no kernel.
        let by_kernel = kind == QueueKind::Main && self.gpu.capabilities.paths.copy_kernel;
        let copies = Copies::new(by_kernel.then(|| Arc::clone(&self.cache)));
        Ok((VulkanQueue::new(&progress, &self.heaps, copies), progress))
    }

    fn native_device(&self) -> Result<MaarNativeDevice> {
        Ok(self.gpu.native())
    }

    unsafe fn set_queue(&self, queue: u64) -> Result<()> {
        let same = queue == self.gpu.queue.handle.as_raw();
        same.then_some(())
            .ok_or_else(|| Error::Unsupported("a Vulkan device keeps its one queue".into()))
    }

    unsafe fn wrap(&self, native: &MaarNativeBuffer) -> Result<Memory> {
        Ok(Memory::wrap(native.handle, native.offset + native.bytes))
    }

    fn export(&self, memory: &Memory, place: Place) -> Result<(u64, Self::Export)> {
        self.heaps.export(memory, place)
    }

    fn export_memory(&self, memory: &Memory) -> Result<MaarSharedMemory> {
        self.heaps.give(memory)
    }

    unsafe fn import_memory(&self, shared: &MaarSharedMemory) -> Result<Memory> {
        // SAFETY: the caller's promise.
        unsafe { self.heaps.take(shared) }
    }

    fn pass_ownership(&self, memories: &[&Memory], away: bool) -> Result<()> {
        memory::pass_ownership(&self.gpu, memories.iter().map(|m| m.buffer), away)
    }

    fn lend_device(&self) -> Result<MaarLentDevice> {
        Ok(MaarLentDevice { terms: self.terms.as_ptr(), ..self.gpu.lend() })
    }

    fn lend_memory(&self, memory: &Memory) -> MaarLentMemory {
        memory.lend()
    }

    unsafe fn take_memory(&self, kind: MemoryKind, lent: &MaarLentMemory) -> Result<Memory> {
        // SAFETY: the giver is lending it, and `join` has checked its terms.
        unsafe { self.heaps.take_lent(kind, lent) }
    }

    fn lend_export(&self, export: &Self::Export) -> *mut u64 {
        export.as_ref().map_or(std::ptr::null_mut(), |buffer| buffer.lend().holders)
    }

    unsafe fn take_export(&self, lent: MaarLentObject) -> Result<Self::Export> {
        // SAFETY: the giver is lending it, on this `VkDevice`.
        Ok((!lent.holders.is_null()).then(|| unsafe { Owned::join(&self.gpu, lent) }))
    }
}
