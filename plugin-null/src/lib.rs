//! A plugin without a GPU, for snapshots, failure tests and overhead figures.
//!
//! It acts as a discrete GPU whose limits never change, so its command streams are the same on
//! every machine. Copies and fills are real; kernels don't run.

mod memory;
mod queue;

use maar_plugin_core::abi::{MAAR_FORMAT_PTX, MAAR_FORMAT_SPIRV, MAAR_FORMAT_WGSL};
use maar_plugin_core::*;
use memory::Memory;
use queue::{NullProgress, NullQueue};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

export_plugin!(NullDriver, c"null");

const DEVICES: usize = 2;
const FEATURES: &[&str] = &[
    "int8",
    "int16",
    "int64",
    "float16",
    "float64",
    "storage8",
    "storage16",
    "int64_atomics",
    "float32_atomics",
    "float32_shared_atomics",
    "float64_atomics",
    "float64_shared_atomics",
    "buffer_addresses",
    "shared_layout",
    "variable_pointers",
    "vulkan_memory_model",
    "integer_dot_product",
    "cooperative_matrix",
    "subgroup_basic",
    "subgroup_vote",
    "subgroup_arithmetic",
    "subgroup_ballot",
    "subgroup_shuffle",
    "subgroup_shuffle_relative",
    "subgroup_clustered",
    "subgroup_quad",
];

fn describe(index: usize) -> Description {
    let other = [
        ("api", "null"),
        ("type", "other"),
        ("driver_name", "null"),
        ("api_version", "1.3.0"),
        ("subgroup_size", "32"),
        ("subgroup_operations", "255"),
        ("max_bindings", "4096"),
        ("max_binding_bytes", "4294967295"),
        ("max_push_constant_bytes", "128"),
        ("max_uniform_bytes", "16384"),
    ];
    Description {
        name: format!("null {index}"),
        formats: vec![MAAR_FORMAT_SPIRV, MAAR_FORMAT_PTX, MAAR_FORMAT_WGSL],
        subgroup_sizes: vec![32],
        spirv_version: (1, 6),
        features: FEATURES.to_vec(),
        limits: Limits {
            grid: [i32::MAX as u32, 65535, 65535],
            workgroup: [1024, 1024, 64],
            workgroup_threads: 1024,
            shared_bytes: 64 << 10,
            allocation_bytes: 16 << 30,
            memory_bytes: 16 << 30,
            memory_objects: Some(4096),
        },
        reads_grids: true,
        has_transfer_queue: true,
        spin: Duration::from_micros(1),
        other: other.map(|(key, value)| (key, value.to_owned())).into(),
        ..Description::default()
    }
}

struct NullDriver;

impl Driver for NullDriver {
    type Backend = NullDevice;

    fn start(_: &Settings) -> Result<Self> {
        Ok(Self)
    }

    fn devices(&self, _: &Settings) -> Result<Vec<Description>> {
        Ok((0..DEVICES).map(describe).collect())
    }

    fn open(&self, index: usize, settings: &Settings, faults: Arc<Faults>) -> Result<NullDevice> {
        faults.call("open")?;
        let description = Description {
            has_transfer_queue: settings.allows("transfer_queue")?,
            ..describe(index)
        };
        Ok(NullDevice { description, faults, late: settings.flag("fault_late")? })
    }
}

struct NullDevice {
    description: Description,
    faults: Arc<Faults>,
    late: bool,
}

impl Backend for NullDevice {
    type Queue = NullQueue;
    type Progress = NullProgress;
    type Memory = Arc<Memory>;
    type Program = ();
    type Kernel = ();
    type Variant = ();
    type Pipeline = ();
    type Export = ();

    fn description(&self) -> &Description {
        &self.description
    }

    fn free_memory(&self) -> Option<u64> {
        None
    }

    fn allocate(&self, kind: MemoryKind, bytes: u64) -> Result<Arc<Memory>> {
        self.faults.call("allocate")?;
        Memory::allocate(kind, bytes).map(Arc::new)
    }

    fn mapping(&self, memory: &Arc<Memory>) -> Option<Mapping> {
        memory.mapping()
    }

    unsafe fn import(&self, start: NonNull<u8>, _: u64) -> Result<Arc<Memory>> {
        self.faults.call("import")?;
        // SAFETY: the caller keeps the pages mapped.
        Ok(Arc::new(unsafe { Memory::borrow(start) }))
    }

    fn load(&self, _: &Code) -> Result<()> {
        self.faults.call("load")
    }

    fn kernel(&self, _: &(), _: &Signature) -> Result<()> {
        Ok(())
    }

    fn variant(&self, _: &(), _: &Signature, _: &[Bound], _: &Geometry) -> Result<()> {
        Ok(())
    }

    fn compile(
        &self,
        _: &(),
        _: &Signature,
        _: (),
        _: &[(u32, u32)],
        _: bool,
    ) -> Result<Compiled<()>> {
        self.faults.call("compile")?;
        Ok(Compiled::ready((), Needs::default()))
    }

    fn open_queue(&self, _: QueueKind) -> Result<(NullQueue, Arc<NullProgress>)> {
        Ok(NullQueue::new(&self.faults, self.late))
    }
}
