//! What a physical device offers, and which of it the plugin uses.

mod describe;
mod matrices;
mod quirks;
mod terms;
mod translation;

use crate::instance::{Instance, no_driver};
use ash::{ext, khr, vk};
use maar_kernels::instrument::Checks;
use maar_plugin_core::{Result, Settings};
use std::ffi::{CStr, CString};

/// The optional feature structs, by the extensions that brought them, so that 1.1 is served too.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Features {
    pub(crate) core: vk::PhysicalDeviceFeatures,
    storage16: vk::PhysicalDevice16BitStorageFeatures<'static>,
    pointers: vk::PhysicalDeviceVariablePointersFeatures<'static>,
    storage8: vk::PhysicalDevice8BitStorageFeatures<'static>,
    small_types: vk::PhysicalDeviceShaderFloat16Int8Features<'static>,
    atomics: vk::PhysicalDeviceShaderAtomicInt64Features<'static>,
    memory_model: vk::PhysicalDeviceVulkanMemoryModelFeatures<'static>,
    subgroup_types: vk::PhysicalDeviceShaderSubgroupExtendedTypesFeatures<'static>,
    dot_product: vk::PhysicalDeviceShaderIntegerDotProductFeatures<'static>,
    zero_shared: vk::PhysicalDeviceZeroInitializeWorkgroupMemoryFeatures<'static>,
    matrices: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    shared_layout: vk::PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR<'static>,
    float_atomics: vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT<'static>,
    subgroup_sizes: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
    reconvergence: vk::PhysicalDeviceShaderSubgroupUniformControlFlowFeaturesKHR<'static>,
    pub(crate) statistics: vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR<'static>,
    timeline: vk::PhysicalDeviceTimelineSemaphoreFeatures<'static>,
    addresses: vk::PhysicalDeviceBufferDeviceAddressFeatures<'static>,
}

/// The fast paths that are in use. Each has a fallback.
#[derive(Clone, Copy, Default)]
pub(crate) struct Paths {
    pub(crate) addresses: bool,
    pub(crate) coherent_readback: bool,
    pub(crate) copy_kernel: bool,
    /// Lavapipe runs kernels twice as fast through descriptors as through addresses, and needs the
    /// cores that spinning would take.
    pub(crate) cpu_tuning: bool,
    /// Slabs can be exported as descriptors, which no swap needs, and default settings don't give.
    pub(crate) handover: bool,
    pub(crate) host_import: bool,
    pub(crate) mapped_memory: bool,
    pub(crate) pipeline_cache: bool,
    pub(crate) push_descriptors: bool,
    pub(crate) reuse: bool,
    pub(crate) timeline: bool,
    /// Lavapipe, when driven as a GPU is, has its one queue serve as both.
    pub(crate) transfer_queue: bool,
    // These four are what kernels may use.
    pub(crate) float_atomics: bool,
    pub(crate) narrow_types: bool,
    pub(crate) shared_layout: bool,
    pub(crate) subgroups: bool,
}

pub(crate) struct Capabilities {
    pub(crate) physical: vk::PhysicalDevice,
    pub(crate) properties: vk::PhysicalDeviceProperties,
    pub(crate) memory: vk::PhysicalDeviceMemoryProperties,
    pub(crate) families: Vec<vk::QueueFamilyProperties>,
    pub(crate) extensions: Vec<CString>,
    pub(crate) version: u32,
    pub(crate) features: Features,
    pub(crate) paths: Paths,
    pub(crate) quirks: quirks::Quirks,
    pub(crate) checks: Option<Checks>,
    pub(crate) max_push_descriptors: u32,
    pub(crate) import_alignment: u64,
    imports: bool,
    max_allocation: u64,
    subgroup: (u32, vk::SubgroupFeatureFlags),
    subgroup_sizes: vk::PhysicalDeviceSubgroupSizeControlProperties<'static>,
    float_controls: vk::PhysicalDeviceFloatControlsProperties<'static>,
    matrix_shapes: Vec<String>,
    driver: (String, String),
    pub(crate) uuid: [u8; 16],
    pub(crate) driver_uuid: [u8; 16],
}

const NEVER: u32 = u32::MAX;
/// Extensions behind `Features`, with the version that made each a part of Vulkan.
const FEATURE_EXTENSIONS: [(&CStr, u32); 13] = [
    (khr::_8bit_storage::NAME, vk::API_VERSION_1_2),
    (khr::shader_float16_int8::NAME, vk::API_VERSION_1_2),
    (khr::shader_atomic_int64::NAME, vk::API_VERSION_1_2),
    (khr::vulkan_memory_model::NAME, vk::API_VERSION_1_2),
    (khr::shader_subgroup_extended_types::NAME, vk::API_VERSION_1_2),
    (khr::shader_integer_dot_product::NAME, vk::API_VERSION_1_3),
    (khr::zero_initialize_workgroup_memory::NAME, vk::API_VERSION_1_3),
    (khr::cooperative_matrix::NAME, NEVER),
    (khr::workgroup_memory_explicit_layout::NAME, NEVER),
    (ext::shader_atomic_float::NAME, NEVER),
    (ext::subgroup_size_control::NAME, vk::API_VERSION_1_3),
    (khr::shader_subgroup_uniform_control_flow::NAME, NEVER),
    (khr::pipeline_executable_properties::NAME, NEVER),
];

impl Capabilities {
    /// The devices that can compute, discrete GPUs first.
    pub(crate) fn list(instance: &Instance, settings: &Settings) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for physical in instance.physical_devices()? {
            // SAFETY: the instance listed it.
            all.extend(unsafe { Self::query(instance, physical, settings, false) }?);
        }
        if all.is_empty() {
            return Err(no_driver("no device offers Vulkan 1.1 with a compute queue"));
        }
        all.sort_by_key(|device| device.kind().0);
        Ok(all)
    }

    /// `None` for a device that can't serve. An `adopted` one has only the optional Vulkan
    /// features that the setting `enable` lists, since nothing tells which its maker enabled.
    ///
    /// # Safety
    /// `physical` belongs to `instance`.
    pub(crate) unsafe fn query(
        instance: &Instance,
        physical: vk::PhysicalDevice,
        settings: &Settings,
        adopted: bool,
    ) -> Result<Option<Self>> {
        let raw = &instance.raw;
        // SAFETY: the caller's promise.
        let (properties, memory, families, extensions) = unsafe {
            (
                raw.get_physical_device_properties(physical),
                raw.get_physical_device_memory_properties(physical),
                raw.get_physical_device_queue_family_properties(physical),
                raw.enumerate_device_extension_properties(physical).unwrap_or_default(),
            )
        };
        let extensions = extensions.iter().filter_map(|e| e.extension_name_as_c_str().ok());
        let mut this = Self {
            physical,
            properties,
            memory,
            families,
            extensions: extensions.map(CStr::to_owned).collect(),
            version: properties.api_version.min(instance.version),
            features: Features::default(),
            paths: Paths::default(),
            quirks: Default::default(),
            checks: settings.checks()?,
            max_push_descriptors: 0,
            import_alignment: 0,
            imports: false,
            max_allocation: 0,
            subgroup: Default::default(),
            subgroup_sizes: Default::default(),
            float_controls: Default::default(),
            matrix_shapes: Vec::new(),
            driver: Default::default(),
            uuid: [0; 16],
            driver_uuid: [0; 16],
        };
        if this.version < vk::API_VERSION_1_1 || this.compute_family().is_none() {
            return Ok(None);
        }
        this.query_properties(raw);
        this.query_features(raw);
        this.query_import(raw);
        if this.features.matrices.cooperative_matrix != 0 {
            // SAFETY: the caller's promise, and the feature is there.
            this.matrix_shapes = unsafe { matrices::query(instance, physical) };
        }
        this.choose_paths(settings, adopted)?;
        Ok(Some(this))
    }

    fn query_properties(&mut self, instance: &ash::Instance) {
        let mut subgroup = vk::PhysicalDeviceSubgroupProperties::default();
        let mut id = vk::PhysicalDeviceIDProperties::default();
        let mut allocation = vk::PhysicalDeviceMaintenance3Properties::default();
        let mut buffer =
            vk::PhysicalDeviceMaintenance4Properties::default().max_buffer_size(u64::MAX);
        let mut driver = vk::PhysicalDeviceDriverProperties::default();
        let mut push = vk::PhysicalDevicePushDescriptorPropertiesKHR::default();
        let mut import = vk::PhysicalDeviceExternalMemoryHostPropertiesEXT::default();
        let (mut sizes, mut floats) = (self.subgroup_sizes, self.float_controls);
        let mut all = vk::PhysicalDeviceProperties2::default();
        all = all.push_next(&mut subgroup).push_next(&mut id).push_next(&mut allocation);
        if self.version >= vk::API_VERSION_1_3 {
            all = all.push_next(&mut buffer);
        }
        if self.version >= vk::API_VERSION_1_2 || self.has(khr::driver_properties::NAME) {
            all = all.push_next(&mut driver);
        }
        if self.version >= vk::API_VERSION_1_2 {
            all = all.push_next(&mut floats);
        }
        if self.version >= vk::API_VERSION_1_3 || self.has(ext::subgroup_size_control::NAME) {
            all = all.push_next(&mut sizes);
        }
        if self.has(khr::push_descriptor::NAME) {
            all = all.push_next(&mut push);
        }
        if self.has(ext::external_memory_host::NAME) {
            all = all.push_next(&mut import);
        }
        // SAFETY: the chain holds only structs that the device knows.
        unsafe { instance.get_physical_device_properties2(self.physical, &mut all) };
        (self.subgroup_sizes, self.float_controls) = (sizes, floats);
        self.max_push_descriptors = push.max_push_descriptors;
        self.import_alignment = import.min_imported_host_pointer_alignment;
        self.max_allocation = allocation.max_memory_allocation_size.min(buffer.max_buffer_size);
        let computes = subgroup.supported_stages.contains(vk::ShaderStageFlags::COMPUTE);
        self.subgroup = (
            subgroup.subgroup_size,
            if computes { subgroup.supported_operations } else { Default::default() },
        );
        self.driver = (text(driver.driver_name_as_c_str()), text(driver.driver_info_as_c_str()));
        (self.uuid, self.driver_uuid) = (id.device_uuid, id.driver_uuid);
    }

    fn query_features(&mut self, instance: &ash::Instance) {
        let mut found = Features::default();
        let core = self.with_chain(&mut found, |mut chain| {
            // SAFETY: the chain holds only structs that the device knows.
            unsafe { instance.get_physical_device_features2(self.physical, &mut chain) };
            chain.features
        });
        // Only what kernels need: robust access, above all, would slow them.
        found.core = vk::PhysicalDeviceFeatures {
            shader_int16: core.shader_int16,
            shader_int64: core.shader_int64,
            shader_float64: core.shader_float64,
            ..Default::default()
        };
        found.matrices.cooperative_matrix_robust_buffer_access = vk::FALSE;
        found.addresses.buffer_device_address_capture_replay = vk::FALSE;
        found.addresses.buffer_device_address_multi_device = vk::FALSE;
        self.features = found;
    }

    /// SwiftShader has the extension, and yet imports for no buffer.
    fn query_import(&mut self, instance: &ash::Instance) {
        use vk::BufferUsageFlags as Usage;
        if !self.has(ext::external_memory_host::NAME) {
            return;
        }
        let info = vk::PhysicalDeviceExternalBufferInfo::default()
            .usage(Usage::STORAGE_BUFFER | Usage::TRANSFER_SRC | Usage::TRANSFER_DST)
            .handle_type(vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT);
        let mut found = vk::ExternalBufferProperties::default();
        // SAFETY: the device has the extension of that handle type.
        unsafe {
            instance.get_physical_device_external_buffer_properties(
                self.physical,
                &info,
                &mut found,
            )
        };
        let features = found.external_memory_properties.external_memory_features;
        self.imports = features.contains(vk::ExternalMemoryFeatureFlags::IMPORTABLE);
    }

    /// Links the feature structs that the device knows, for the length of `work`.
    pub(crate) fn with_chain<T>(
        &self,
        features: &mut Features,
        work: impl FnOnce(vk::PhysicalDeviceFeatures2) -> T,
    ) -> T {
        let knows = FEATURE_EXTENSIONS.map(|(name, core)| self.version >= core || self.has(name));
        let modern = self.version >= vk::API_VERSION_1_2;
        let mut chain = vk::PhysicalDeviceFeatures2::default().features(features.core);
        macro_rules! link {
            ($($field:ident if $known:expr),*) => {$(
                features.$field.p_next = std::ptr::null_mut();
                if $known {
                    chain = chain.push_next(&mut features.$field);
                }
            )*};
        }
        link! {
            storage16 if true, pointers if true, storage8 if knows[0], small_types if knows[1],
            atomics if knows[2], memory_model if knows[3], subgroup_types if knows[4],
            dot_product if knows[5], zero_shared if knows[6], matrices if knows[7],
            shared_layout if knows[8], float_atomics if knows[9], subgroup_sizes if knows[10],
            reconvergence if knows[11], statistics if knows[12],
            timeline if modern, addresses if modern
        }
        work(chain)
    }

    fn choose_paths(&mut self, settings: &Settings, adopted: bool) -> Result<()> {
        let optional = |name, present: bool| {
            Ok::<_, maar_plugin_core::Error>(
                present
                    && settings.allows(name)?
                    && (!adopted || settings.names_path("enable", name)?),
            )
        };
        if !settings.allows("int64")? {
            (self.features.core.shader_int64, self.features.atomics) = Default::default();
        }
        let addresses =
            self.features.addresses.buffer_device_address & self.features.core.shader_int64;
        let cpu_tuning = settings.allows("cpu_tuning")? && self.kind().1 == "cpu";
        self.quirks = quirks::Quirks::of(&quirks::Identity {
            vendor: self.properties.vendor_id,
            driver: &self.driver.0,
            is_cpu: self.kind().1 == "cpu",
            has_shading_rates: self.has(khr::fragment_shading_rate::NAME),
        });
        // These two are what has always made NVIDIA's driver and lavapipe export.
        let is_asked = !settings.allows("mapped_memory")? || !settings.allows("cpu_tuning")?;
        let exports =
            is_asked && self.has(khr::external_memory_fd::NAME) && self.quirks.exports_freely;
        self.paths = Paths {
            handover: settings.allows("handover")? && exports && !adopted && !cpu_tuning,
            addresses: optional("addresses", addresses != 0)?,
            host_import: optional("host_import", self.imports)?,
            push_descriptors: optional("push_descriptors", self.has(khr::push_descriptor::NAME))?,
            timeline: optional("timeline", self.features.timeline.timeline_semaphore != 0)?,
            coherent_readback: settings.allows("coherent_readback")?,
            copy_kernel: settings.allows("copy_kernel")?,
            transfer_queue: settings.allows("transfer_queue")?
                && !adopted
                && (self.transfer_family().is_some() || self.kind().1 == "cpu" && !cpu_tuning),
            cpu_tuning,
            mapped_memory: settings.allows("mapped_memory")? && self.mappable_type().is_some(),
            pipeline_cache: settings.allows("pipeline_cache")?,
            reuse: settings.allows("reuse")?,
            float_atomics: optional("float_atomics", self.has(ext::shader_atomic_float::NAME))?,
            narrow_types: settings.allows("narrow_types")?,
            shared_layout: optional("shared_layout", self.has_shared_layout())?,
            subgroups: optional("subgroups", self.shuffles())?,
        };
        // Left off when unused, so that the validation layer checks the fallbacks.
        self.features.addresses.buffer_device_address = self.paths.addresses.into();
        self.features.timeline.timeline_semaphore = self.paths.timeline.into();
        Ok(())
    }

    pub(crate) fn has(&self, extension: &CStr) -> bool {
        self.extensions.iter().any(|known| **known == *extension)
    }

    /// The extensions to create the device with.
    pub(crate) fn wanted_extensions(&self) -> Vec<&CStr> {
        let features = FEATURE_EXTENSIONS.iter().filter(|(_, core)| self.version < *core);
        let mut all: Vec<_> = features.map(|&(name, _)| name).collect();
        all.extend([ext::calibrated_timestamps::NAME, khr::portability_subset::NAME]);
        all.extend(self.paths.push_descriptors.then_some(khr::push_descriptor::NAME));
        all.extend(self.paths.host_import.then_some(ext::external_memory_host::NAME));
        all.extend(self.paths.handover.then_some(khr::external_memory_fd::NAME));
        all.retain(|name| self.has(name));
        all
    }

    pub(crate) fn compute_family(&self) -> Option<u32> {
        let computes = |family: &vk::QueueFamilyProperties| {
            family.queue_flags.contains(vk::QueueFlags::COMPUTE)
        };
        self.families.iter().position(computes).map(|index| index as u32)
    }

    fn timestamp_bits(&self) -> u32 {
        self.compute_family()
            .map_or(0, |family| self.families[family as usize].timestamp_valid_bits)
    }

    /// The family of the copy engines, which work beside the kernels.
    pub(crate) fn transfer_family(&self) -> Option<u32> {
        let extras = vk::QueueFlags::SPARSE_BINDING | vk::QueueFlags::PROTECTED;
        let copies = |family: &vk::QueueFamilyProperties| {
            family.queue_flags & !extras == vk::QueueFlags::TRANSFER
        };
        self.families.iter().position(copies).map(|index| index as u32)
    }

    /// The largest heap on the device.
    pub(crate) fn main_heap(&self) -> usize {
        let heaps = self.memory.memory_heaps_as_slice().iter().enumerate().rev();
        let best = heaps.max_by_key(|(_, heap)| {
            (heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL), heap.size)
        });
        best.map_or(0, |(index, _)| index)
    }

    /// The flags of a type through which the host reaches the whole main heap, not just a window.
    fn mappable_type(&self) -> Option<vk::MemoryPropertyFlags> {
        use vk::MemoryPropertyFlags as Flags;
        let types = self.memory.memory_types_as_slice().iter();
        let flags =
            types.filter(|t| t.heap_index as usize == self.main_heap()).map(|t| t.property_flags);
        let mappable =
            flags.filter(|flags| flags.contains(Flags::HOST_VISIBLE | Flags::HOST_COHERENT));
        mappable.max_by_key(|flags| flags.contains(Flags::HOST_CACHED))
    }

    /// Its rank among devices, and its name for the property `type`.
    fn kind(&self) -> (u8, &'static str) {
        match self.properties.device_type {
            vk::PhysicalDeviceType::DISCRETE_GPU => (0, "discrete"),
            vk::PhysicalDeviceType::INTEGRATED_GPU => (1, "integrated"),
            vk::PhysicalDeviceType::VIRTUAL_GPU => (2, "virtual"),
            vk::PhysicalDeviceType::CPU => (4, "cpu"),
            _ => (3, "other"),
        }
    }

    /// The largest allocation, rounded down so that the pool's rounding up stays within it.
    pub(crate) fn allocation_bytes(&self) -> u64 {
        self.max_allocation.min(1 << 48) & !((1 << 20) - 1)
    }

    /// How many storage buffers a kernel may bind through descriptors.
    pub(crate) fn max_descriptors(&self) -> u32 {
        let limits = &self.properties.limits;
        (limits.max_per_stage_descriptor_storage_buffers)
            .min(limits.max_descriptor_set_storage_buffers)
            .min(limits.max_per_stage_resources)
    }
}

fn text<E>(name: std::result::Result<&CStr, E>) -> String {
    name.map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
}
