//! Slabs that another device can take over, through `VK_KHR_external_memory_fd`.

use super::{Backing, Heaps, Memory, Origin, Whole};
use crate::gpu::{Gpu, Owned, driver_error};
use ash::vk::{self, ExternalMemoryFeatureFlags as Features};
use maar_plugin_core::abi::MaarSharedMemory;
use maar_plugin_core::{Error, MemoryKind, Result};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::sync::Arc;

pub(super) const FD: vk::ExternalMemoryHandleTypeFlags =
    vk::ExternalMemoryHandleTypeFlags::OPAQUE_FD;

/// A process may have as few as 1,024 descriptors, and they are not ours to use up.
const MOST_KEPT: usize = 128;

/// How a slab's memory can be exported.
pub(super) enum Export {
    ByDriver,
    /// It was imported. NVIDIA's driver gives fresh memory for an import that is to be exportable
    /// too, so the descriptor is kept to be passed on.
    Kept(OwnedFd, #[expect(dead_code, reason = "held to be counted")] Arc<()>),
    Impossible,
}

fn duplicate(fd: BorrowedFd) -> Result<OwnedFd> {
    let failed = |error| Error::Driver(format!("can't duplicate a descriptor: {error}"));
    fd.try_clone_to_owned().map_err(failed)
}

fn unsupported() -> Error {
    let text =
        "the device can't hand this memory over (NVIDIA's can with MAAR_DISABLE=mapped_memory)";
    Error::Unsupported(text.into())
}

/// Whether buffers of this usage can be handed over, and share their memory with others.
pub(super) fn is_possible(gpu: &Gpu, usage: vk::BufferUsageFlags) -> bool {
    let info = vk::PhysicalDeviceExternalBufferInfo::default().usage(usage).handle_type(FD);
    let (instance, physical) = (&gpu.instance.raw, gpu.capabilities.physical);
    let mut found = vk::ExternalBufferProperties::default();
    // SAFETY: Vulkan 1.1 has the query.
    unsafe { instance.get_physical_device_external_buffer_properties(physical, &info, &mut found) };
    let found = found.external_memory_properties;
    gpu.memory_fd.is_some()
        && found.external_memory_features == Features::EXPORTABLE | Features::IMPORTABLE
}

fn describe(gpu: &Gpu, Origin { type_index, size }: Origin) -> [u64; 8] {
    let (capabilities, mut words) = (&gpu.capabilities, [0; 8]);
    words[..3].copy_from_slice(&[type_index.into(), size, capabilities.paths.addresses.into()]);
    let identity = [capabilities.uuid, capabilities.driver_uuid];
    for (word, bytes) in words[3..].iter_mut().zip(identity.as_flattened().as_chunks().0) {
        *word = u64::from_ne_bytes(*bytes);
    }
    words
}

/// Refuses memory of another device or driver.
fn origin_of(gpu: &Gpu, shared: &MaarSharedMemory) -> Result<Origin> {
    let origin = Origin { type_index: shared.description[0] as u32, size: shared.description[1] };
    let fits = (1..=origin.size).contains(&shared.bytes) && shared.fd >= 0;
    (fits && describe(gpu, origin) == shared.description).then_some(origin).ok_or_else(unsupported)
}

/// Allocates memory that can be exported, or imports that of `from`.
fn allocate(
    gpu: &Arc<Gpu>,
    origin: Origin,
    from: Option<BorrowedFd>,
) -> Result<Owned<vk::DeviceMemory>> {
    let fd = from.map(duplicate).transpose()?;
    let mut export = vk::ExportMemoryAllocateInfo::default().handle_types(FD);
    let mut import = vk::ImportMemoryFdInfoKHR::default().handle_type(FD);
    let mut flags = gpu.allocation_flags();
    let info = vk::MemoryAllocateInfo::default();
    let info = info.allocation_size(origin.size).memory_type_index(origin.type_index);
    let info = match &fd {
        Some(fd) => {
            import.fd = fd.as_raw_fd();
            info.push_next(&mut import)
        }
        None => info.push_next(&mut export),
    };
    let info = info.push_next(&mut flags);
    // SAFETY: the type is one that an external buffer allows, and `origin_of` checked an import.
    let memory = gpu.create_object("vkAllocateMemory", |device, callbacks| unsafe {
        // Lavapipe's is a memory file.
        maar_plugin_core::rlimit::without_size_signal(|| device.allocate_memory(&info, callbacks))
    })?;
    // It is the driver's now.
    _ = fd.map(IntoRawFd::into_raw_fd);
    Ok(memory)
}

impl Heaps {
    /// `None` where such memory can't be had, or would be of a worse type than the allocator's.
    /// NVIDIA exports none that the host can write, and uploads matter more.
    pub(super) fn allocate_exportable(&self, bytes: u64) -> Result<Option<Memory>> {
        let (buffer, needs) = self.external_buffer(bytes)?;
        let best = self.types_for(MemoryKind::Device, bytes, u32::MAX).first().copied();
        let Some(type_index) = best.filter(|index| needs.memory_type_bits >> index & 1 == 1) else {
            return Ok(None);
        };
        match self.back(buffer, bytes, Origin { type_index, size: needs.size }, None) {
            Err(Error::OutOfMemory(_) | Error::Driver(_)) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    pub(crate) fn give(&self, memory: &Memory) -> Result<MaarSharedMemory> {
        let (Some(functions), Some((_, Backing::Whole(slab)))) =
            (&self.gpu.memory_fd, &memory.backing)
        else {
            return Err(unsupported());
        };
        let (origin, export) = (&slab.origin, slab.export.as_ref().ok_or_else(unsupported)?);
        let info = vk::MemoryGetFdInfoKHR::default().memory(*slab.memory).handle_type(FD);
        let fd = match export {
            Export::ByDriver => {
                // SAFETY: `allocate` made the memory to be exported.
                self.gpu.call("vkGetMemoryFdKHR", |_| unsafe { functions.get_memory_fd(&info) })?
            }
            Export::Kept(fd, _) => duplicate(fd.as_fd())?.into_raw_fd(),
            Export::Impossible => return Err(unsupported()),
        };
        let (size, description) = (size_of::<MaarSharedMemory>(), describe(&self.gpu, *origin));
        Ok(MaarSharedMemory { size, bytes: memory.bytes, description, fd })
    }

    /// # Safety
    /// The descriptor is open, and is the one that came with the description.
    pub(crate) unsafe fn take(&self, shared: &MaarSharedMemory) -> Result<Memory> {
        if !self.hands_over {
            return Err(unsupported());
        }
        let origin = origin_of(&self.gpu, shared)?;
        let (buffer, needs) = self.external_buffer(shared.bytes)?;
        let types = self.types_for(MemoryKind::Device, shared.bytes, needs.memory_type_bits);
        if needs.size > origin.size || !types.contains(&origin.type_index) {
            return Err(unsupported());
        }
        // SAFETY: the caller's promise.
        self.back(buffer, shared.bytes, origin, Some(unsafe { BorrowedFd::borrow_raw(shared.fd) }))
    }

    fn external_buffer(&self, bytes: u64) -> Result<(Owned<vk::Buffer>, vk::MemoryRequirements)> {
        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(FD);
        let buffer = self.create_buffer(self.buffer_info(bytes).push_next(&mut external))?;
        // SAFETY: the buffer is alive.
        let needs = unsafe { self.gpu.device.get_buffer_memory_requirements(*buffer) };
        Ok((buffer.named("maar Device memory"), needs))
    }

    /// Gives a buffer its memory, which meets its requirements.
    fn back(
        &self,
        buffer: Owned<vk::Buffer>,
        bytes: u64,
        origin: Origin,
        from: Option<BorrowedFd>,
    ) -> Result<Memory> {
        let memory = allocate(&self.gpu, origin, from)?;
        // SAFETY: see above.
        unsafe { self.bind(*buffer, *memory, 0) }?;
        let start = self.map(MemoryKind::Device, &memory, origin)?;
        let export = match from {
            None => Export::ByDriver,
            Some(_) if Arc::strong_count(&self.kept) > MOST_KEPT => Export::Impossible,
            Some(fd) => Export::Kept(duplicate(fd)?, Arc::clone(&self.kept)),
        };
        let whole = Whole { memory, origin, start, export: Some(export) };
        Ok(self.memory(buffer, bytes, start, Backing::Whole(whole)))
    }
}

/// Releases buffers to another device or acquires them, and waits. Without that Vulkan leaves
/// their contents undefined.
pub(crate) fn pass_ownership(
    gpu: &Arc<Gpu>,
    buffers: impl Iterator<Item = vk::Buffer>,
    away: bool,
) -> Result<()> {
    let own = if gpu.has_two_families() { vk::QUEUE_FAMILY_IGNORED } else { gpu.queue.family };
    let other = vk::QUEUE_FAMILY_EXTERNAL;
    let barrier = vk::BufferMemoryBarrier::default()
        .src_queue_family_index(if away { own } else { other })
        .dst_queue_family_index(if away { other } else { own })
        .src_access_mask(vk::AccessFlags::MEMORY_WRITE)
        .dst_access_mask(vk::AccessFlags::MEMORY_READ | vk::AccessFlags::MEMORY_WRITE)
        .size(vk::WHOLE_SIZE);
    let barriers: Vec<_> = buffers.map(|buffer| barrier.buffer(buffer)).collect();
    let (_pool, commands) = crate::queue::command_buffer(gpu, gpu.queue.family)?;
    let all = vk::PipelineStageFlags::ALL_COMMANDS;
    // SAFETY: the command buffer is new and outlives its work, and the queue is ours.
    gpu.with_queue(gpu.queue, |queue| unsafe {
        gpu.call("vkQueueSubmit", |device| {
            device.begin_command_buffer(commands, &Default::default())?;
            device.cmd_pipeline_barrier(
                commands,
                all,
                all,
                Default::default(),
                &[],
                &barriers,
                &[],
            );
            device.end_command_buffer(commands)?;
            let info = vk::SubmitInfo::default().command_buffers(std::slice::from_ref(&commands));
            device.queue_submit(queue, &[info], vk::Fence::null())
        })?;
        gpu.device.queue_wait_idle(queue).map_err(|e| driver_error("vkQueueWaitIdle", e))
    })
}
