//! Kernels, and the pipelines compiled from them.
//!
//! Every kernel is rewritten to read its buffers' places and its scalars from one block of
//! arguments. `maar_kernels::spirv` describes the block.

use crate::disk_cache::DiskCache;
use crate::gpu::{Gpu, Owned};
use ash::vk;
use maar_kernels::spirv::{Access, Module, Plan};
use maar_plugin_core::{Bound, Error, MemoryKind, Result, Signature};
use std::ffi::CString;
use std::sync::Arc;

/// A way of binding a launch's buffers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Variant {
    pub(crate) access: Access,
    /// Whether every buffer starts at a whole vector, so that the kernel can load those at once.
    pub(crate) aligned: bool,
}

pub(crate) struct Kernel {
    pub(crate) module: Arc<Module>,
    takes_addresses: bool,
}

/// What compiling needs to know of a kernel.
pub(crate) struct Source<'a> {
    pub(crate) module: &'a Module,
    pub(crate) entry: &'a str,
    pub(crate) bindings: &'a [u32],
    pub(crate) scalar_bytes: usize,
    pub(crate) constants: &'a [(u32, u32)],
}

pub(crate) struct Pipeline {
    pub(crate) handle: Owned<vk::Pipeline>,
    pub(crate) layout: Owned<vk::PipelineLayout>,
    /// Absent when it binds no descriptor.
    pub(crate) set_layout: Option<Owned<vk::DescriptorSetLayout>>,
    pub(crate) pushes_descriptors: bool,
    pub(crate) access: Access,
    /// How much of a launch's scalars the code reads.
    pub(crate) scalar_bytes: usize,
    /// The size of the arguments if they don't fit the push constants, or 0.
    pub(crate) spill_bytes: u64,
}

impl Kernel {
    pub(crate) fn new(gpu: &Gpu, module: &Arc<Module>, signature: &Signature) -> Self {
        let takes_addresses = gpu.capabilities.paths.addresses
            && signature.interface.as_ref().is_some_and(|interface| interface.takes_addresses);
        Self { module: Arc::clone(module), takes_addresses }
    }

    /// The fastest variant that can bind these buffers.
    #[inline]
    pub(crate) fn variant(
        &self,
        gpu: &Gpu,
        signature: &Signature,
        bindings: &[Bound],
    ) -> Result<Variant> {
        let mut pairs = bindings.iter().zip(&signature.buffers);
        let aligned = pairs.all(|(bound, p)| bound.origin & u64::from(p.vector_alignment - 1) == 0);
        let addressable = self.takes_addresses
            && bindings.iter().all(|b| b.place.memory.kind != MemoryKind::Wrapped);
        let capabilities = &gpu.capabilities;
        let access = if !addressable {
            Self::descriptor_access(gpu, signature, bindings)?
        } else if capabilities.paths.cpu_tuning
            && bindings.len() < capabilities.max_descriptors() as usize
        {
            Self::descriptor_access(gpu, signature, bindings).unwrap_or(Access::Addresses)
        } else {
            Access::Addresses
        };
        Ok(Variant { access, aligned })
    }

    fn descriptor_access(gpu: &Gpu, signature: &Signature, bindings: &[Bound]) -> Result<Access> {
        let (name, limits) = (&signature.name, gpu.limits());
        let mut access = Access::Descriptors;
        for (i, (bound, parameter)) in bindings.iter().zip(&signature.buffers).enumerate() {
            let start = descriptor_start(gpu, bound.place.start);
            let (bytes, most) = (bound.place.end - start, limits.max_storage_buffer_range);
            if bytes > most.into() {
                return Err(Error::LimitExceeded(format!(
                    "buffer {i} of kernel {name:?} spans {bytes} bytes; the device binds at most \
                     {most}. Process it in crops."
                )));
            }
            if bound.origin != start {
                let mut uses = signature.interface.iter().flat_map(|interface| &interface.buffers);
                if uses.any(|used| used.binding == parameter.binding && !used.any_origin) {
                    return Err(Error::Unsupported(format!(
                        "buffer {i} of kernel {name:?} must start at a multiple of {} bytes, with no \
                         negative stride",
                        limits.min_storage_buffer_offset_alignment
                    )));
                }
                access = Access::OffsetDescriptors;
            }
        }
        Ok(access)
    }
}

pub(crate) fn bindings(signature: &Signature) -> Vec<u32> {
    signature.buffers.iter().map(|buffer| buffer.binding).collect()
}

/// The last offset up to `start` at which a descriptor may begin.
pub(crate) fn descriptor_start(gpu: &Gpu, start: u64) -> u64 {
    start & !(gpu.limits().min_storage_buffer_offset_alignment.max(4) - 1)
}

/// The bytes that one buffer takes in the arguments.
fn slot_bytes(access: Access) -> usize {
    match access {
        Access::Addresses => 8,
        Access::OffsetDescriptors => 4,
        Access::Descriptors => 0,
    }
}

impl Pipeline {
    pub(crate) fn compile(
        gpu: &Arc<Gpu>,
        cache: &DiskCache,
        source: &Source,
        variant: Variant,
    ) -> Result<Self> {
        let Variant { access, aligned } = variant;
        let &Source { module, entry, bindings, scalar_bytes, constants } = source;
        let block_bytes = (bindings.len() * slot_bytes(access)).next_multiple_of(8)
            + scalar_bytes.next_multiple_of(4);
        let spills = block_bytes > gpu.limits().max_push_constants_size as usize;
        let (descriptors, push_bytes) = match (access, spills) {
            (Access::Addresses, true) => (0, 8),
            (Access::Addresses, false) => (0, block_bytes),
            (_, true) => (bindings.len() + 1, 0),
            (_, false) => (bindings.len(), block_bytes),
        };
        let most = gpu.capabilities.max_descriptors() as usize;
        if descriptors > most {
            return Err(Error::LimitExceeded(format!(
                "kernel {entry:?} binds {descriptors} buffers; the device allows {most}. Split the stage."
            )));
        }
        let plan = Plan { bindings, constants, access, aligned, arguments_in_memory: spills };
        let words = module.rewrite(entry, &plan)?;

        let pushes_descriptors = gpu.push_descriptors.is_some()
            && descriptors <= gpu.capabilities.max_push_descriptors as usize;
        let set_layout = (descriptors > 0)
            .then(|| set_layout(gpu, descriptors as u32, pushes_descriptors))
            .transpose()?;
        let set = set_layout.as_deref().copied();
        let range = vk::PushConstantRange {
            stage_flags: vk::ShaderStageFlags::COMPUTE,
            offset: 0,
            size: push_bytes as u32,
        };
        let range = (push_bytes > 0).then_some(range);
        let info = vk::PipelineLayoutCreateInfo::default()
            .set_layouts(set.as_slice())
            .push_constant_ranges(range.as_slice());
        // SAFETY: the sizes are within the device's limits, as checked above.
        let layout = gpu.create_object("vkCreatePipelineLayout", |device, callbacks| unsafe {
            device.create_pipeline_layout(&info, callbacks)
        })?;
        let handle = build(gpu, cache, &words, entry, *layout)?.named(entry);
        let spill_bytes = if spills { block_bytes as u64 } else { 0 };
        Ok(Self {
            handle,
            layout,
            set_layout,
            pushes_descriptors,
            access,
            scalar_bytes,
            spill_bytes,
        })
    }
}

fn set_layout(gpu: &Arc<Gpu>, count: u32, pushed: bool) -> Result<Owned<vk::DescriptorSetLayout>> {
    let binding = |binding| {
        vk::DescriptorSetLayoutBinding::default()
            .binding(binding)
            .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
            .descriptor_count(1)
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
    };
    let bindings: Vec<_> = (0..count).map(binding).collect();
    let mut info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
    if pushed {
        info.flags = vk::DescriptorSetLayoutCreateFlags::PUSH_DESCRIPTOR_KHR;
    }
    // SAFETY: the caller checked the count against the device's limits.
    gpu.create_object("vkCreateDescriptorSetLayout", |device, callbacks| unsafe {
        device.create_descriptor_set_layout(&info, callbacks)
    })
}

fn build(
    gpu: &Arc<Gpu>,
    cache: &DiskCache,
    words: &[u32],
    entry: &str,
    layout: vk::PipelineLayout,
) -> Result<Owned<vk::Pipeline>> {
    let info = vk::ShaderModuleCreateInfo::default().code(words);
    // SAFETY: the core checked the code, and that the device has what it needs.
    let module = gpu.create_object("vkCreateShaderModule", |device, callbacks| unsafe {
        device.create_shader_module(&info, callbacks)
    })?;

    let file = cache.file_for(words);
    let stored = file.as_ref().and_then(|file| cache.load(file));
    let info =
        vk::PipelineCacheCreateInfo::default().initial_data(stored.as_deref().unwrap_or_default());
    let create = || {
        // SAFETY: stored data is this driver's own, and whole, as its name and checksum show.
        gpu.create_object("vkCreatePipelineCache", |device, callbacks| unsafe {
            device.create_pipeline_cache(&info, callbacks)
        })
    };
    let driver_cache = file.is_some().then(create).transpose()?;
    let driver_cache = driver_cache.as_deref().copied();

    let name = CString::new(entry).unwrap_or_default();
    let stage = vk::PipelineShaderStageCreateInfo::default()
        .stage(vk::ShaderStageFlags::COMPUTE)
        .module(*module)
        .name(&name);
    let info = [vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout)];
    let pipeline = gpu.create_object(
        &format!("vkCreateComputePipelines for kernel {entry:?}"),
        |device, callbacks| {
            // SAFETY: the layout is the one that the code was rewritten for.
            let made = unsafe {
                device.create_compute_pipelines(driver_cache.unwrap_or_default(), &info, callbacks)
            };
            made.map(|all| all[0]).map_err(|(_, result)| result)
        },
    );
    let pipeline = pipeline.map_err(|error| match error {
        Error::Driver(text) => Error::Driver(format!(
            "{text}. The driver's compiler gives no reason; the usual one is a large array in each \
             thread, so try a smaller tile, or shared memory."
        )),
        error => error,
    })?;

    if let (Some(file), Some(driver_cache), None) = (file, driver_cache, stored)
        // SAFETY: the cache is alive.
        && let Ok(data) = gpu.call("vkGetPipelineCacheData", |device| unsafe { device.get_pipeline_cache_data(driver_cache) })
    {
        cache.store(&file, &data);
    }
    Ok(pipeline)
}
