//! Pipelines, from SPIR-V that reads its buffers' places and its scalars from one block of
//! arguments. `maar_kernels::spirv` describes the block.

use crate::disk_cache::{DiskCache, bytes_of};
use crate::gpu::{Gpu, Owned};
use ash::vk;
use maar_kernels::spirv::{Access, argument_bytes};
use maar_plugin_core::{Error, Needs, Result, rlimit};
use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// What a kernel takes.
#[derive(Clone, Copy)]
pub(crate) struct Arguments {
    pub(crate) buffers: usize,
    pub(crate) access: Access,
    pub(crate) scalar_bytes: usize,
}

impl Arguments {
    fn bytes(self) -> usize {
        argument_bytes(self.buffers, self.access, self.scalar_bytes)
    }

    /// Whether they don't fit the push constants.
    pub(crate) fn spill(self, gpu: &Gpu) -> bool {
        self.bytes() > gpu.limits().max_push_constants_size as usize
    }

    /// How many descriptors and bytes of push constants they take, if the device has as many.
    pub(crate) fn layout(self, gpu: &Gpu, entry: &str) -> Result<(usize, usize)> {
        let (Self { buffers, access, .. }, block_bytes, spills) =
            (self, self.bytes(), self.spill(gpu));
        let (descriptors, push_bytes) = match (access, spills) {
            (Access::Addresses, true) => (0, 8),
            (Access::Addresses, false) => (0, block_bytes),
            (_, true) => (buffers + 1, 0),
            (_, false) => (buffers, block_bytes),
        };
        let most = gpu.capabilities.max_descriptors() as usize;
        if descriptors > most {
            return Err(Error::LimitExceeded(format!(
                "kernel {entry:?} binds {descriptors} buffers; the device allows {most}. Split the stage."
            )));
        }

        Ok((descriptors, push_bytes))
    }
}

pub(crate) struct Source<'a> {
    pub(crate) words: &'a [u32],
    pub(crate) entry: &'a str,
    pub(crate) arguments: Arguments,
    pub(crate) subgroup_size: Option<u32>,
    pub(crate) full_subgroups: bool,
    /// The driver is to keep its statistics, which may cost it its cache.
    pub(crate) measured: bool,
}

pub(crate) struct Pipeline {
    pub(crate) handle: Owned<vk::Pipeline>,
    pub(crate) layout: Owned<vk::PipelineLayout>,
    /// Absent when it binds no descriptor.
    pub(crate) set_layout: Option<Owned<vk::DescriptorSetLayout>>,
    pub(crate) pushes_descriptors: bool,
    pub(crate) access: Access,
    /// It reads its arguments from memory.
    pub(crate) spills: bool,
    /// How much of a launch's scalars the code reads.
    pub(crate) scalar_bytes: usize,
    /// Lavapipe compiles it only when it first runs.
    pub(crate) is_pending: AtomicBool,
}

impl Pipeline {
    pub(crate) fn compile(gpu: &Arc<Gpu>, cache: &DiskCache, source: &Source) -> Result<Self> {
        let Source { entry, arguments, .. } = *source;
        let Arguments { access, scalar_bytes, .. } = arguments;
        let (descriptors, push_bytes) = arguments.layout(gpu, entry)?;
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
        let handle = build(gpu, cache, source, *layout)?.named(entry);
        Ok(Self {
            handle,
            layout,
            set_layout,
            pushes_descriptors,
            access,
            spills: arguments.spill(gpu),
            scalar_bytes,
            is_pending: (gpu.capabilities.properties.device_type == vk::PhysicalDeviceType::CPU)
                .into(),
        })
    }

    /// What the driver tells of a pipeline that is `measured`. Each driver has names of its own.
    pub(crate) fn needs(&self, gpu: &Gpu) -> Needs {
        const REGISTERS: [&str; 4] = ["Register Count", "VGPRs", "GPRs", "Max live registers"];
        const SPILLS: [&str; 3] = ["Local Memory Size", "Scratch size", "Scratch Memory Size"];
        let info = vk::PipelineExecutableInfoKHR::default().pipeline(*self.handle);
        // SAFETY: the feature is enabled, and a compute pipeline has one executable.
        let all = gpu
            .statistics
            .as_ref()
            .and_then(|api| unsafe { api.get_pipeline_executable_statistics(&info) }.ok());
        let find = |names: &[&str]| {
            let found = all.iter().flatten().find(|each| {
                each.format == vk::PipelineExecutableStatisticFormatKHR::UINT64
                    && each
                        .name_as_c_str()
                        .is_ok_and(|name| names.contains(&&*name.to_string_lossy()))
            });
            // SAFETY: the format says so. NVIDIA's driver leaves something else in the upper half.
            found.map_or(0, |each| unsafe { each.value.u64 } as u32)
        };
        Needs { shared_bytes: 0, registers: find(&REGISTERS), spill_bytes: find(&SPILLS) }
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
    &Source { words, entry, subgroup_size, full_subgroups, measured, .. }: &Source,
    layout: vk::PipelineLayout,
) -> Result<Owned<vk::Pipeline>> {
    gpu.faults.compile(entry)?;
    rlimit::require_memory(16, "compile a kernel")?;
    let info = vk::ShaderModuleCreateInfo::default().code(words);
    // SAFETY: the core checked the code, and that the device has what it needs.
    let module = gpu.create_object("vkCreateShaderModule", |device, callbacks| unsafe {
        device.create_shader_module(&info, callbacks)
    })?;

    let file = cache.file_for(&bytes_of(words));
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
    let mut size = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default()
        .required_subgroup_size(subgroup_size.unwrap_or(0));
    let mut stage = vk::PipelineShaderStageCreateInfo::default()
        .stage(vk::ShaderStageFlags::COMPUTE)
        .module(*module)
        .name(&name);
    if subgroup_size.is_some() {
        stage = stage.push_next(&mut size);
    }
    if full_subgroups {
        stage.flags = vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS;
    }
    let mut info = [vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout)];
    if measured && gpu.statistics.is_some() {
        info[0].flags = vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR;
    }
    let pipeline = gpu.create_object(
        &format!("vkCreateComputePipelines for kernel {entry:?}"),
        |device, callbacks| {
            // SAFETY: the layout is the one that the code was rewritten for.
            let make = || unsafe {
                device.create_compute_pipelines(driver_cache.unwrap_or_default(), &info, callbacks)
            };
            rlimit::without_size_signal(make).map(|all| all[0]).map_err(|(_, result)| result)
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
