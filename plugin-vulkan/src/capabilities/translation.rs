//! A device's capabilities, as translated kernels may use them.

use super::Capabilities;
use ash::vk;
use maar_kernels::{Features, Floats};

const WARP: u32 = 32;

impl Capabilities {
    pub(super) fn has_shared_layout(&self) -> bool {
        let (f, layout) = (&self.features, &self.features.shared_layout);
        let needed = [
            layout.workgroup_memory_explicit_layout,
            layout.workgroup_memory_explicit_layout8_bit_access,
            layout.workgroup_memory_explicit_layout16_bit_access,
            f.small_types.shader_int8,
            f.core.shader_int16,
        ];
        self.version >= vk::API_VERSION_1_2 && !needed.contains(&vk::FALSE)
    }

    pub(super) fn shuffles(&self) -> bool {
        use vk::SubgroupFeatureFlags as Subgroup;
        self.subgroup.1.contains(Subgroup::BASIC | Subgroup::BALLOT | Subgroup::SHUFFLE)
    }

    fn chooses_subgroups(&self) -> bool {
        self.paths.subgroups
            && self.features.subgroup_sizes.subgroup_size_control != 0
            && self
                .subgroup_sizes
                .required_subgroup_size_stages
                .contains(vk::ShaderStageFlags::COMPUTE)
    }

    /// Those that the driver lets us ask for, or else the device's only one.
    pub(super) fn offered_subgroup_sizes(&self) -> Vec<u32> {
        let range = self.subgroup_sizes.min_subgroup_size..=self.subgroup_sizes.max_subgroup_size;
        match self.chooses_subgroups() {
            true => (0..8).map(|power| 1 << power).filter(|size| range.contains(size)).collect(),
            false => Vec::from_iter((range.start() == range.end()).then_some(self.subgroup.0)),
        }
    }

    /// How many subgroups a workgroup may have when their size is asked for, if it can be.
    pub(crate) fn most_chosen_subgroups(&self) -> Option<u32> {
        self.chooses_subgroups().then_some(self.subgroup_sizes.max_compute_workgroup_subgroups)
    }

    /// The size of subgroups unless another is asked for, and whether full ones can be asked for.
    pub(crate) fn full_subgroups(&self) -> (u32, bool) {
        let can_ask = self.features.subgroup_sizes.compute_full_subgroups != 0;
        (self.subgroup.0, can_ask && self.chooses_subgroups())
    }

    /// The subgroup size to ask of the driver for a kernel that uses warps, if it lets us ask.
    pub(crate) fn required_subgroup_size(&self) -> Option<u32> {
        let (sizes, limits) = (&self.subgroup_sizes, &self.properties.limits);
        let can_choose = self.chooses_subgroups()
            && sizes.max_compute_workgroup_subgroups
                >= limits.max_compute_work_group_invocations / WARP;
        Some(WARP).filter(|_| {
            can_choose && (sizes.min_subgroup_size..=sizes.max_subgroup_size).contains(&WARP)
        })
    }

    fn floats(&self) -> [Floats; 3] {
        let (f, controls, atomics) =
            (&self.features, &self.float_controls, &self.features.float_atomics);
        // Unless widths are independent, a mode is asked for all of them or for none.
        let together = |independence, modes: [u32; 3]| match independence {
            vk::ShaderFloatControlsIndependence::ALL => modes,
            vk::ShaderFloatControlsIndependence::TYPE_32_ONLY => {
                [modes[0] & modes[2], modes[1], modes[0] & modes[2]]
            }
            _ => [modes[0] & modes[1] & modes[2]; 3],
        };
        let present = [
            f.small_types.shader_float16 & u32::from(self.paths.narrow_types),
            1,
            f.core.shader_float64,
        ];
        let nans = [
            controls.shader_signed_zero_inf_nan_preserve_float16,
            controls.shader_signed_zero_inf_nan_preserve_float32,
            controls.shader_signed_zero_inf_nan_preserve_float64,
        ];
        let subnormals = together(
            controls.denorm_behavior_independence,
            [
                controls.shader_denorm_preserve_float16,
                controls.shader_denorm_preserve_float32,
                controls.shader_denorm_preserve_float64,
            ],
        );
        let even = together(
            controls.rounding_mode_independence,
            [
                controls.shader_rounding_mode_rte_float16,
                controls.shader_rounding_mode_rte_float32,
                controls.shader_rounding_mode_rte_float64,
            ],
        );
        let in_buffers =
            [0, atomics.shader_buffer_float32_atomic_add, atomics.shader_buffer_float64_atomic_add];
        let in_shared =
            [0, atomics.shader_shared_float32_atomic_add, atomics.shader_shared_float64_atomic_add];
        [0, 1, 2].map(|width| Floats {
            present: present[width] != 0,
            keeps_nans: nans[width] != 0,
            keeps_subnormals: subnormals[width] != 0,
            rounds_to_even: even[width] != 0,
            adds_in_buffers: self.paths.float_atomics && in_buffers[width] != 0,
            adds_in_shared: self.paths.float_atomics && in_shared[width] != 0,
        })
    }

    pub(crate) fn for_translation(&self) -> Features {
        let (f, paths) = (&self.features, &self.paths);
        let narrow = |feature: u32| paths.narrow_types && feature != 0;
        // Without the extension for sizes, a subgroup has the one size that the device states.
        let least = Some(self.subgroup_sizes.min_subgroup_size).filter(|&size| size > 0);
        let subgroup_size = self.required_subgroup_size().or(least).unwrap_or(self.subgroup.0);
        Features {
            int8: narrow(f.small_types.shader_int8),
            int16: narrow(f.core.shader_int16),
            int64: f.core.shader_int64 != 0,
            prefers_words: self.quirks.prefers_words,
            storage8: narrow(f.storage8.storage_buffer8_bit_access),
            storage16: narrow(f.storage16.storage_buffer16_bit_access),
            int64_atomics_in_buffers: f.atomics.shader_buffer_int64_atomics != 0,
            int64_atomics_in_shared: f.atomics.shader_shared_int64_atomics != 0,
            floats: self.floats(),
            fuses: self.quirks.fuses,
            divides_exactly: self.properties.device_type == vk::PhysicalDeviceType::CPU
                && paths.cpu_tuning,
            orders_zeros: self.quirks.orders_zeros,
            converts_exactly: self.quirks.converts_exactly,
            shared_layout: paths.shared_layout && paths.narrow_types && self.checks.is_none(),
            subgroup_size: if paths.subgroups { subgroup_size } else { 0 },
            reconverges: paths.subgroups
                && f.reconvergence.shader_subgroup_uniform_control_flow != 0,
            orders_warps: self.quirks.orders_warps,
            overlaps_loads: !paths.cpu_tuning && self.checks.is_none(),
            push_constant_bytes: self.properties.limits.max_push_constants_size,
        }
    }
}
