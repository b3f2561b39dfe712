//! A device's capabilities, in the core's terms.

use super::{Capabilities, text};
use ash::vk;
use maar_plugin_core::{Description, Limits, abi};
use std::time::Duration;

/// Long enough for short work to finish, short enough not to show beside a long wait.
const SPIN: Duration = Duration::from_micros(400);

impl Capabilities {
    fn feature_names(&self) -> Vec<&'static str> {
        use vk::SubgroupFeatureFlags as Subgroup;
        let (f, subgroup) = (&self.features, |flag| u32::from(self.subgroup.1.contains(flag)));
        let (floats, atomics) = (&f.float_atomics, u32::from(self.paths.float_atomics));
        let all = [
            ("int8", f.small_types.shader_int8),
            ("int16", f.core.shader_int16),
            ("int64", f.core.shader_int64),
            ("float16", f.small_types.shader_float16),
            ("float64", f.core.shader_float64),
            ("storage8", f.storage8.storage_buffer8_bit_access),
            ("storage16", f.storage16.storage_buffer16_bit_access),
            ("int64_atomics", f.atomics.shader_buffer_int64_atomics),
            (
                "float32_atomics",
                atomics
                    & floats.shader_buffer_float32_atomic_add
                    & floats.shader_buffer_float32_atomics,
            ),
            (
                "float32_shared_atomics",
                atomics
                    & floats.shader_shared_float32_atomic_add
                    & floats.shader_shared_float32_atomics,
            ),
            (
                "float64_atomics",
                atomics
                    & floats.shader_buffer_float64_atomic_add
                    & floats.shader_buffer_float64_atomics,
            ),
            (
                "float64_shared_atomics",
                atomics
                    & floats.shader_shared_float64_atomic_add
                    & floats.shader_shared_float64_atomics,
            ),
            ("fused_multiply_add", self.quirks.fuses.into()),
            ("buffer_addresses", self.paths.addresses.into()),
            ("shared_layout", self.paths.shared_layout.into()),
            ("variable_pointers", f.pointers.variable_pointers),
            ("vulkan_memory_model", f.memory_model.vulkan_memory_model),
            ("integer_dot_product", f.dot_product.shader_integer_dot_product),
            ("cooperative_matrix", f.matrices.cooperative_matrix),
            ("subgroup_basic", subgroup(Subgroup::BASIC)),
            ("subgroup_vote", subgroup(Subgroup::VOTE)),
            ("subgroup_arithmetic", subgroup(Subgroup::ARITHMETIC)),
            ("subgroup_ballot", subgroup(Subgroup::BALLOT)),
            ("subgroup_shuffle", subgroup(Subgroup::SHUFFLE)),
            ("subgroup_shuffle_relative", subgroup(Subgroup::SHUFFLE_RELATIVE)),
            ("subgroup_clustered", subgroup(Subgroup::CLUSTERED)),
            ("subgroup_quad", subgroup(Subgroup::QUAD)),
        ];
        all.into_iter().filter(|&(_, present)| present != 0).map(|(name, _)| name).collect()
    }

    fn path_names(&self) -> String {
        macro_rules! names {
            ($($path:ident),*) => { [$(self.paths.$path.then_some(stringify!($path))),*] };
        }
        let all = names! {
            addresses, coherent_readback, copy_kernel, cpu_tuning, float_atomics, handover,
            host_import, mapped_memory, narrow_types, pipeline_cache, push_descriptors, reuse,
            shared_layout, subgroups, timeline, transfer_queue
        };
        all.into_iter().flatten().collect::<Vec<_>>().join(",")
    }

    pub(crate) fn describe(&self) -> Description {
        let (properties, limits) = (&self.properties, &self.properties.limits);
        let (major, minor) =
            (vk::api_version_major(self.version), vk::api_version_minor(self.version));
        let extensions: Vec<_> =
            self.extensions.iter().map(|name| name.to_string_lossy()).collect();
        let cached =
            self.mappable_type().is_some_and(|f| f.contains(vk::MemoryPropertyFlags::HOST_CACHED));
        Description {
            name: text(properties.device_name_as_c_str()),
            formats: vec![abi::MAAR_FORMAT_SPIRV, abi::MAAR_FORMAT_PTX, abi::MAAR_FORMAT_WGSL],
            translates_ptx: true,
            checks: self.checks,
            binding_alignment: limits.min_storage_buffer_offset_alignment.max(4),
            spirv_version: (
                1,
                if minor >= 3 {
                    6
                } else if minor == 2 {
                    5
                } else {
                    3
                },
            ),
            features: self.feature_names(),
            lacks_timestamps: self.timestamp_bits() == 0,
            subgroup_sizes: self.offered_subgroup_sizes(),
            limits: Limits {
                grid: limits.max_compute_work_group_count,
                workgroup: limits.max_compute_work_group_size,
                workgroup_threads: limits.max_compute_work_group_invocations,
                shared_bytes: limits.max_compute_shared_memory_size.into(),
                allocation_bytes: self.allocation_bytes(),
                memory_bytes: self.memory.memory_heaps[self.main_heap()].size,
                // One is left for the block that the allocator keeps of each type.
                memory_objects: Some(
                    limits.max_memory_allocation_count.saturating_sub(self.memory.memory_type_count)
                        as usize,
                ),
            },
            ordered: false,
            reads_grids: true,
            has_transfer_queue: self.paths.transfer_queue,
            unified: self.paths.mapped_memory && cached,
            spin: if self.paths.cpu_tuning { Duration::ZERO } else { SPIN },
            other: vec![
                ("api", "vulkan".into()),
                ("type", self.kind().1.into()),
                ("driver_name", self.driver.0.clone()),
                ("driver_info", self.driver.1.clone()),
                ("driver_version", properties.driver_version.to_string()),
                (
                    "api_version",
                    format!("{major}.{minor}.{}", vk::api_version_patch(properties.api_version)),
                ),
                ("vendor_id", properties.vendor_id.to_string()),
                ("device_id", properties.device_id.to_string()),
                ("uuid", self.uuid.map(|byte| format!("{byte:02x}")).concat()),
                ("fast_paths", self.path_names()),
                ("extensions", extensions.join(",")),
                ("max_bindings", self.max_descriptors().to_string()),
                ("max_binding_bytes", limits.max_storage_buffer_range.to_string()),
                ("max_push_constant_bytes", limits.max_push_constants_size.to_string()),
                ("max_uniform_bytes", limits.max_uniform_buffer_range.to_string()),
                ("subgroup_size", self.subgroup.0.to_string()),
                ("subgroup_operations", self.subgroup.1.as_raw().to_string()),
                ("cooperative_matrices", self.matrix_shapes.join(",")),
            ],
        }
    }
}
