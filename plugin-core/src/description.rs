//! What a device is and what it allows.

use maar_kernels::instrument::Checks;
use std::time::Duration;

/// What a launch or an allocation may ask.
#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub grid: [u32; 3],
    pub workgroup: [u32; 3],
    pub workgroup_threads: u32,
    pub shared_bytes: u64,
    pub allocation_bytes: u64,
    pub memory_bytes: u64,
    /// How many slabs, staging buffers and imports may exist at once, if there is a limit.
    pub memory_objects: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Description {
    pub name: String,
    /// The `MAAR_FORMAT_*`s that it runs.
    pub formats: Vec<u32>,
    /// Whether it runs PTX by translating it, so that the core must understand all of a kernel.
    pub translates_ptx: bool,
    /// What its kernels check beside bounds, if they check themselves.
    pub checks: Option<Checks>,
    /// A checked kernel counts a buffer's bytes from the last multiple of this before it.
    pub binding_alignment: u64,
    /// The newest SPIR-V that it runs.
    pub spirv_version: (u8, u8),
    /// What kernels may need, by the names in the ABI's reference.
    pub features: Vec<&'static str>,
    /// The sizes of subgroup that a SPIR-V kernel may require.
    pub subgroup_sizes: Vec<u32>,
    pub limits: Limits,
    /// Whether the driver runs commands in order by itself, so that none needs a barrier.
    pub ordered: bool,
    /// Whether it takes a dispatch that is indirect. If not, the core waits for the grid.
    pub reads_grids: bool,
    /// Its queue can't note the time, so marks and spans are refused.
    pub lacks_timestamps: bool,
    /// Whether it has a [`crate::QueueKind::Transfer`].
    pub has_transfer_queue: bool,
    /// Whether the host reads mapped slabs about as fast as its own memory.
    pub unified: bool,
    /// How long a wait polls before it blocks.
    pub spin: Duration,
    /// The properties that only the back end knows.
    pub other: Vec<(&'static str, String)>,
}

impl Description {
    pub(crate) fn properties(&self) -> Vec<(&'static str, String)> {
        let triple = |[x, y, z]: [u32; 3]| format!("{x},{y},{z}");
        let formats: Vec<_> = self.formats.iter().filter_map(|&f| format_name(f)).collect();
        let mut all = vec![
            ("name", self.name.clone()),
            ("formats", formats.join(",")),
            ("features", self.features.join(",")),
            ("max_grid", triple(self.limits.grid)),
            ("max_workgroup", triple(self.limits.workgroup)),
            ("max_workgroup_threads", self.limits.workgroup_threads.to_string()),
            ("max_shared_bytes", self.limits.shared_bytes.to_string()),
            ("max_allocation_bytes", self.limits.allocation_bytes.to_string()),
            ("memory_bytes", self.limits.memory_bytes.to_string()),
        ];
        if let (major @ 1.., minor) = self.spirv_version {
            all.push(("spirv_version", format!("{major}.{minor}")));
            let sizes = Vec::from_iter(self.subgroup_sizes.iter().map(u32::to_string));
            all.push(("subgroup_sizes", sizes.join(",")));
        }
        if let Some(Checks { unwritten, races }) = self.checks {
            let kinds = [(true, "bounds"), (unwritten, "unwritten"), (races, "races")];
            all.push((
                "checks",
                Vec::from_iter(kinds.iter().filter(|k| k.0).map(|k| k.1)).join(","),
            ));
        }
        all.extend(self.other.iter().cloned());
        all
    }
}

pub(crate) fn format_name(format: u32) -> Option<&'static str> {
    match format {
        maar_plugin_abi::MAAR_FORMAT_SPIRV => Some("spirv"),
        maar_plugin_abi::MAAR_FORMAT_PTX => Some("ptx"),
        maar_plugin_abi::MAAR_FORMAT_WGSL => Some("wgsl"),
        _ => None,
    }
}
