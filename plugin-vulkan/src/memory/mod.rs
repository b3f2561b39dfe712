//! Slabs, staging and imported memory, each behind one `VkBuffer`.

mod allocator;
mod handover;
mod loan;

use crate::gpu::{Gpu, Owned};
use allocator::Allocator;
use ash::vk::{self, BufferUsageFlags as Usage, Handle, MemoryPropertyFlags as Flags};
use gpu_allocator::vulkan::{Allocation, AllocationCreateDesc, AllocationScheme};
use gpu_allocator::{AllocationError, MemoryLocation};
use handover::Export;
pub(crate) use handover::pass_ownership;
use maar_plugin_core::{Error, Mapping, MemoryKind, Place, Result, rlimit};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Staging up to this size, such as a kernel's report, shares the allocator's blocks. All else has
/// memory of its own, which another build can take over.
const LEASED_BYTES: u64 = 4 << 10;
/// Upload memory up to this size holds arguments, which kernels read faster from the device.
const NEAR_UPLOAD_BYTES: u64 = 1 << 20;
/// What the application may do with an exported buffer, beside what Maar does.
const APPLICATION_USAGE: Usage = Usage::from_raw(
    Usage::VERTEX_BUFFER.as_raw()
        | Usage::INDEX_BUFFER.as_raw()
        | Usage::INDIRECT_BUFFER.as_raw()
        | Usage::UNIFORM_BUFFER.as_raw(),
);

pub(crate) struct Heaps {
    allocator: Allocator,
    gpu: Arc<Gpu>,
    /// Whether slabs can be exported as descriptors.
    hands_over: bool,
    /// Each descriptor that is kept holds a clone.
    kept: Arc<()>,
}

pub(crate) struct Memory {
    pub(crate) buffer: vk::Buffer,
    pub(crate) bytes: u64,
    pub(crate) address: Option<u64>,
    pub(crate) mapping: Option<Mapping>,
    /// Absent for the application's buffer.
    backing: Option<(Owned<vk::Buffer>, Backing)>,
}

enum Backing {
    Whole(Whole),
    Leased(Lease),
}

struct Whole {
    memory: Owned<vk::DeviceMemory>,
    origin: Origin,
    /// Where it is mapped, whether or not this build uses that.
    start: Option<Mapping>,
    /// Present if it was made for descriptors.
    export: Option<Export>,
}

/// What a memory was allocated as.
#[derive(Clone, Copy)]
struct Origin {
    type_index: u32,
    size: u64,
}

struct Lease {
    allocation: Allocation,
    heaps: Arc<Heaps>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let allocation = std::mem::take(&mut self.allocation);
        if let Err(error) = self.heaps.allocator.with(|allocator| allocator.free(allocation)) {
            tracing::error!("can't free device memory: {error}");
        }
    }
}

impl Heaps {
    pub(crate) fn new(gpu: &Arc<Gpu>) -> Result<Arc<Self>> {
        let mut heaps = Self {
            allocator: Allocator::new(gpu)?,
            gpu: Arc::clone(gpu),
            hands_over: false,
            kept: Arc::default(),
        };
        heaps.hands_over =
            handover::is_possible(gpu, heaps.buffer_info(1).usage | APPLICATION_USAGE);
        Ok(Arc::new(heaps))
    }

    pub(crate) fn allocate(self: &Arc<Self>, kind: MemoryKind, bytes: u64) -> Result<Memory> {
        let gpu = &self.gpu;
        if kind == MemoryKind::Device
            && self.hands_over
            && let Some(memory) = self.allocate_exportable(bytes)?
        {
            return Ok(memory);
        }
        let buffer =
            self.create_buffer(self.buffer_info(bytes))?.named(&format!("maar {kind:?} memory"));
        // SAFETY: the buffer is alive.
        let requirements = unsafe { gpu.device.get_buffer_memory_requirements(*buffer) };
        let mut outcome =
            Err(Error::Unsupported(format!("the device has no memory type for {kind:?} memory")));
        for type_index in self.types_for(kind, bytes, requirements.memory_type_bits) {
            let origin = Origin { type_index, size: requirements.size };
            outcome =
                within_file_limit(|| match kind != MemoryKind::Device && bytes <= LEASED_BYTES {
                    true => self.lease(type_index, requirements).map(Backing::Leased),
                    false => self.allocate_whole(kind, origin).map(Backing::Whole),
                });
            if outcome.is_ok() {
                break;
            }
        }
        let backing = outcome?;
        // SAFETY: the memory meets the buffer's requirements, and is mapped until it is freed.
        let mapping = unsafe {
            match &backing {
                Backing::Whole(whole) => self.bind(*buffer, *whole.memory, 0).map(|()| whole.start),
                Backing::Leased(Lease { allocation, .. }) => self
                    .bind(*buffer, allocation.memory(), allocation.offset())
                    .map(|()| allocation.mapped_ptr().map(|start| Mapping::new(start.cast()))),
            }
        }?;
        Ok(self.memory(buffer, bytes, mapping, backing))
    }

    fn allocate_whole(&self, kind: MemoryKind, origin: Origin) -> Result<Whole> {
        let mut flags = self.gpu.allocation_flags();
        let info = vk::MemoryAllocateInfo::default().allocation_size(origin.size);
        let info = info.memory_type_index(origin.type_index).push_next(&mut flags);
        // SAFETY: the type is one of the device's, and the core checked the size.
        let memory = self.gpu.create_object("vkAllocateMemory", |device, callbacks| unsafe {
            device.allocate_memory(&info, callbacks)
        })?;
        Ok(Whole { start: self.map(kind, &memory, origin)?, memory, origin, export: None })
    }

    /// Maps new memory, if the host is to reach it.
    fn map(
        &self,
        kind: MemoryKind,
        memory: &Owned<vk::DeviceMemory>,
        origin: Origin,
    ) -> Result<Option<Mapping>> {
        if !self.maps(kind, self.flags_of(origin)) {
            return Ok(None);
        }
        // SAFETY: the host can reach the memory, which stays mapped until it is freed.
        self.gpu.call("vkMapMemory", |device| unsafe {
            let start = device.map_memory(**memory, 0, vk::WHOLE_SIZE, Default::default());
            let start = start.map_err(|result| match result {
                vk::Result::ERROR_MEMORY_MAP_FAILED => vk::Result::ERROR_OUT_OF_HOST_MEMORY,
                result => result,
            })?;
            Ok(NonNull::new(start.cast()).map(|start| Mapping::new(start)))
        })
    }

    /// The memory types that can serve, the best first.
    fn types_for(&self, kind: MemoryKind, bytes: u64, allowed: u32) -> Vec<u32> {
        let capabilities = &self.gpu.capabilities;
        let mapped = capabilities.paths.mapped_memory;
        let ordinary =
            Flags::DEVICE_LOCAL | Flags::HOST_VISIBLE | Flags::HOST_COHERENT | Flags::HOST_CACHED;
        let rank = |&vk::MemoryType { property_flags: flags, heap_index }| {
            let [local, visible, coherent, cached] = [
                Flags::DEVICE_LOCAL,
                Flags::HOST_VISIBLE,
                Flags::HOST_COHERENT,
                Flags::HOST_CACHED,
            ]
            .map(|f| flags.contains(f));
            let main = heap_index as usize == capabilities.main_heap();
            let (serves, merits) = match kind {
                MemoryKind::Device => {
                    (main, [if mapped { coherent } else { !visible }, cached, local])
                }
                MemoryKind::Upload => {
                    (coherent, [local == (mapped && bytes <= NEAR_UPLOAD_BYTES), cached, main])
                }
                _ => (visible, [cached, coherent, !local]),
            };
            (serves && ordinary.contains(flags)).then_some(merits)
        };
        let types = (0..).zip(capabilities.memory.memory_types_as_slice());
        let mut ranked: Vec<_> = types
            .filter(|(i, _)| allowed >> i & 1 == 1)
            .filter_map(|(i, t)| Some((rank(t)?, i)))
            .collect();
        ranked.sort_by_key(|&(merits, _)| std::cmp::Reverse(merits));
        ranked.into_iter().map(|(_, index)| index).collect()
    }

    fn lease(
        self: &Arc<Self>,
        type_index: u32,
        requirements: vk::MemoryRequirements,
    ) -> Result<Lease> {
        let desc = AllocationCreateDesc {
            name: "maar",
            requirements: requirements.memory_type_bits(1 << type_index),
            location: MemoryLocation::Unknown,
            linear: true,
            allocation_scheme: AllocationScheme::GpuAllocatorManaged,
        };
        let allocation = self.gpu.call("vkAllocateMemory", |_| {
            self.allocator.with(|each| each.allocate(&desc)).map_err(|error| match error {
                AllocationError::OutOfMemory => vk::Result::ERROR_OUT_OF_DEVICE_MEMORY,
                AllocationError::FailedToMap(_) => vk::Result::ERROR_OUT_OF_HOST_MEMORY,
                _ => vk::Result::ERROR_UNKNOWN,
            })
        })?;
        Ok(Lease { allocation, heaps: Arc::clone(self) })
    }

    /// # Safety
    /// The pages stay mapped while the result lives.
    pub(crate) unsafe fn import(&self, start: NonNull<u8>, bytes: u64) -> Result<Memory> {
        const HOST: vk::ExternalMemoryHandleTypeFlags =
            vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT;
        let (gpu, pointer) = (&self.gpu, start.as_ptr().cast());
        let refused = || Error::Unsupported("the device can't import this host memory".into());
        let aligned =
            (start.addr().get() as u64 | bytes).is_multiple_of(gpu.capabilities.import_alignment);
        let fits = bytes <= gpu.capabilities.allocation_bytes();
        let import = gpu.host_import.as_ref().filter(|_| aligned && fits).ok_or_else(refused)?;
        let mut properties = vk::MemoryHostPointerPropertiesEXT::default();
        // SAFETY: the caller's promise.
        gpu.call("vkGetMemoryHostPointerPropertiesEXT", |device| unsafe {
            (import.fp().get_memory_host_pointer_properties_ext)(
                device.handle(),
                HOST,
                pointer,
                &mut properties,
            )
            .result()
        })?;
        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(HOST);
        // It never holds a grid, and a driver may import less readily for each use.
        let mut info = self.buffer_info(bytes).push_next(&mut external);
        info.usage &= !Usage::INDIRECT_BUFFER;
        let buffer = self.create_buffer(info)?.named("maar host memory");
        // SAFETY: the buffer is alive.
        let requirements = unsafe { gpu.device.get_buffer_memory_requirements(*buffer) };
        let types = self.types_for(
            MemoryKind::Upload,
            u64::MAX,
            requirements.memory_type_bits & properties.memory_type_bits,
        );
        let &type_index =
            types.first().filter(|_| requirements.size <= bytes).ok_or_else(refused)?;

        let mut host =
            vk::ImportMemoryHostPointerInfoEXT::default().handle_type(HOST).host_pointer(pointer);
        let mut flags = gpu.allocation_flags();
        let info =
            vk::MemoryAllocateInfo::default().allocation_size(bytes).memory_type_index(type_index);
        let info = info.push_next(&mut host).push_next(&mut flags);
        // SAFETY: the caller's promise; the type and the alignment were checked above.
        let memory = gpu.create_object("vkAllocateMemory", |device, callbacks| unsafe {
            device.allocate_memory(&info, callbacks)
        })?;
        // SAFETY: the memory meets the buffer's requirements.
        unsafe { self.bind(*buffer, *memory, 0) }?;
        let origin = Origin { type_index, size: bytes };
        let whole = Whole { memory, origin, start: None, export: None };
        Ok(self.memory(buffer, bytes, None, Backing::Whole(whole)))
    }

    /// A handle whose offset 0 is the start of `place`: in a slab, a second buffer over it.
    pub(crate) fn export(
        &self,
        memory: &Memory,
        place: Place,
    ) -> Result<(u64, Option<Owned<vk::Buffer>>)> {
        // The application uses it on the main queue alone.
        let mut info = self.buffer_info(place.bytes()).sharing_mode(vk::SharingMode::EXCLUSIVE);
        info.usage |= APPLICATION_USAGE;
        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(handover::FD);
        let Some((_, Backing::Whole(slab))) = &memory.backing else {
            return Ok((memory.buffer.as_raw(), None));
        };
        if slab.export.is_some() {
            info = info.push_next(&mut external);
        }
        let (handle, Origin { type_index, size }) = (*slab.memory, slab.origin);
        let buffer = self.create_buffer(info)?.named("maar exported buffer");
        // SAFETY: the buffer is alive.
        let needs = unsafe { self.gpu.device.get_buffer_memory_requirements(*buffer) };
        let offset = place.start;
        let fits = offset.is_multiple_of(needs.alignment) && offset + needs.size <= size;
        if !fits || needs.memory_type_bits >> type_index & 1 == 0 {
            return Err(Error::Unsupported(format!(
                "the driver aligns a VkBuffer to {0} bytes, which this buffer isn't; set MAAR_SIZE_MULTIPLE={0}",
                needs.alignment
            )));
        }
        // SAFETY: the requirements were checked above.
        unsafe { self.bind(*buffer, handle, offset) }?;
        Ok((buffer.as_raw(), Some(buffer)))
    }

    pub(crate) fn invalidate(&self, memory: &Memory) -> Result<()> {
        let Some((_, Backing::Whole(whole))) = &memory.backing else { return Ok(()) };
        let is_coherent = self.gpu.capabilities.paths.coherent_readback
            && self.flags_of(whole.origin).contains(Flags::HOST_COHERENT);
        if is_coherent || whole.start.is_none() {
            return Ok(());
        }
        let range = vk::MappedMemoryRange::default().memory(*whole.memory).size(vk::WHOLE_SIZE);
        // SAFETY: the memory is mapped, and holds nothing that the host writes.
        self.gpu.call("vkInvalidateMappedMemoryRanges", |device| unsafe {
            device.invalidate_mapped_memory_ranges(&[range])
        })
    }

    /// What the driver would still give from the main heap.
    pub(crate) fn free_bytes(&self) -> Option<u64> {
        let capabilities = &self.gpu.capabilities;
        capabilities.has(ash::ext::memory_budget::NAME).then(|| {
            let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
            let mut all = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
            // SAFETY: the device has the extension.
            unsafe {
                self.gpu
                    .instance
                    .raw
                    .get_physical_device_memory_properties2(capabilities.physical, &mut all)
            };
            let heap = capabilities.main_heap();
            budget.heap_budget[heap].saturating_sub(budget.heap_usage[heap])
        })
    }

    /// Whether the host reaches memory of a type with these flags.
    fn maps(&self, kind: MemoryKind, flags: Flags) -> bool {
        kind != MemoryKind::Device
            || self.gpu.capabilities.paths.mapped_memory && flags.contains(Flags::HOST_COHERENT)
    }

    fn flags_of(&self, origin: Origin) -> Flags {
        self.gpu.capabilities.memory.memory_types[origin.type_index as usize].property_flags
    }

    /// # Safety
    /// The buffer is unbound, and the memory meets its requirements at that offset.
    unsafe fn bind(&self, buffer: vk::Buffer, memory: vk::DeviceMemory, offset: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        self.gpu.call("vkBindBufferMemory", |device| unsafe {
            device.bind_buffer_memory(buffer, memory, offset)
        })
    }

    fn buffer_info(&self, bytes: u64) -> vk::BufferCreateInfo<'_> {
        let mut usage = Usage::STORAGE_BUFFER | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        usage |= Usage::INDIRECT_BUFFER;
        if self.gpu.capabilities.paths.addresses {
            usage |= Usage::SHADER_DEVICE_ADDRESS;
        }
        let info = vk::BufferCreateInfo::default().size(bytes).usage(usage);
        match self.gpu.has_two_families() {
            true => info
                .sharing_mode(vk::SharingMode::CONCURRENT)
                .queue_family_indices(&self.gpu.families),
            false => info,
        }
    }

    fn create_buffer(&self, info: vk::BufferCreateInfo) -> Result<Owned<vk::Buffer>> {
        // SAFETY: the size is not zero and within the device's limit, which the core checked.
        self.gpu.create_object("vkCreateBuffer", |device, callbacks| unsafe {
            device.create_buffer(&info, callbacks)
        })
    }

    fn memory(
        &self,
        buffer: Owned<vk::Buffer>,
        bytes: u64,
        mapping: Option<Mapping>,
        backing: Backing,
    ) -> Memory {
        let info = vk::BufferDeviceAddressInfo::default().buffer(*buffer);
        // SAFETY: with this path on, the buffer and its memory were made for addresses.
        let address = self
            .gpu
            .capabilities
            .paths
            .addresses
            .then(|| unsafe { self.gpu.device.get_buffer_device_address(&info) });
        Memory { buffer: *buffer, bytes, address, mapping, backing: Some((buffer, backing)) }
    }
}

/// Newer lavapipe overlooks that its memory file didn't grow, now and in later allocations.
fn within_file_limit<T>(allocate: impl FnOnce() -> Result<T>) -> Result<T> {
    static HIT_LIMIT: AtomicBool = AtomicBool::new(false);
    let (outcome, hit_limit) = rlimit::catch_size_signal(allocate);
    if HIT_LIMIT.fetch_or(hit_limit, Relaxed) || hit_limit {
        let advice = "the driver keeps its memory in a file, which `ulimit -f` stops from \
                      growing. Raise that limit";
        return Err(Error::OutOfMemory(advice.into()));
    }
    outcome
}

impl Memory {
    /// The application's buffer. It may have no address, so it is bound through descriptors.
    pub(crate) fn wrap(handle: u64, bytes: u64) -> Self {
        Self {
            buffer: vk::Buffer::from_raw(handle),
            bytes,
            address: None,
            mapping: None,
            backing: None,
        }
    }
}
