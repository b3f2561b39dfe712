//! A device's properties under TVM's names.

use crate::devices::{Api, Which};
use crate::error::Result;
use crate::ffi::Value;
use maar_host::Properties;

/// Subgroups are not warps: they may be smaller than the device says, and TVM's reductions go
/// wrong if they count on them. Its own runtime also answers 1.
const WARP_SIZE: Value = Value::Number(1);

/// What a kernel has without asking, which TVM's own runtime answers too.
const CUDA_STATIC_SHARED_BYTES: Value = Value::Number(48 << 10);

/// The threads that hold one of TVM's fragments. A wider subgroup would span two such groups.
const FRAGMENT_THREADS: u64 = 32;

/// The newest SPIR-V that TVM's generator validates against.
const NEWEST_SPIRV: u64 = 0x1_05_00;

// The members of TVM's `DeviceAttrKind` that Maar has an answer for.
const EXIST: i32 = 0;
const MAX_THREADS_PER_BLOCK: i32 = 1;
const THREADS_PER_WARP: i32 = 2;
const MAX_SHARED_MEMORY_PER_BLOCK: i32 = 3;
const COMPUTE_VERSION: i32 = 4;
const DEVICE_NAME: i32 = 5;
const MULTIPROCESSOR_COUNT: i32 = 7;
const MAX_THREAD_DIMENSIONS: i32 = 8;
const API_VERSION: i32 = 11;
const DRIVER_VERSION: i32 = 12;
const TOTAL_GLOBAL_MEMORY: i32 = 14;
const AVAILABLE_GLOBAL_MEMORY: i32 = 15;

pub(crate) fn attribute(which: Which, kind: i32) -> Result<Option<Value>> {
    if kind == EXIST {
        return Ok(Some(Value::Number(which.exists()?.into())));
    }
    if kind == AVAILABLE_GLOBAL_MEMORY {
        // Only an open device knows.
        which.enter(|_| Ok(()))?;
    }
    let (device, is_cuda) = (which.describe()?, which.api == Api::Cuda);
    Ok(match kind {
        THREADS_PER_WARP if is_cuda => number(&device, "subgroup_size"),
        MAX_SHARED_MEMORY_PER_BLOCK if is_cuda => Some(CUDA_STATIC_SHARED_BYTES),
        COMPUTE_VERSION if is_cuda => text(&device, "compute_capability"),
        MULTIPROCESSOR_COUNT => number(&device, "cores"),
        API_VERSION if is_cuda => number(&device, "driver_version"),
        DRIVER_VERSION if is_cuda => None,
        MAX_THREADS_PER_BLOCK => number(&device, "max_workgroup_threads"),
        THREADS_PER_WARP => Some(WARP_SIZE),
        MAX_SHARED_MEMORY_PER_BLOCK => number(&device, "max_shared_bytes"),
        COMPUTE_VERSION => text(&device, "api_version"),
        DEVICE_NAME => text(&device, "name"),
        MAX_THREAD_DIMENSIONS => {
            device.triple("max_workgroup").map(|[x, y, z]| Value::Text(format!("[{x}, {y}, {z}]")))
        }
        // The revision of the Vulkan headers, which is the last part of a version.
        API_VERSION => version(&device, "api_version").map(|[.., patch]| Value::Number(patch)),
        DRIVER_VERSION => device
            .number("driver_version")
            .map(|v| Value::Text(format!("{}.{}.{}", v >> 22, (v >> 12) & 0x3ff, v & 0xfff))),
        TOTAL_GLOBAL_MEMORY => number(&device, "memory_bytes"),
        AVAILABLE_GLOBAL_MEMORY => number(&device, "free_memory_bytes"),
        _ => None,
    })
}

pub(crate) fn target_property(device: &Properties, name: &str) -> Option<Value> {
    let listed = |key, item| Some(Value::Bool(device.list(key).any(|listed| listed == item)));
    let workgroup = |axis: usize| device.triple("max_workgroup").map(|n| Value::Number(n[axis]));
    let fits = device.number("subgroup_size").is_some_and(|size| size <= FRAGMENT_THREADS);
    let matrices = device.get("cooperative_matrices").filter(|list| fits && !list.is_empty());
    match name {
        // Part of Vulkan 1.1, which every device of Maar's has.
        "supports_float32"
        | "supports_int32"
        | "supports_storage_buffer_storage_class"
        | "supports_dedicated_allocation" => Some(Value::Bool(true)),
        "supports_float16" => listed("features", "float16"),
        "supports_float64" => listed("features", "float64"),
        "supports_int8" => listed("features", "int8"),
        "supports_int16" => listed("features", "int16"),
        "supports_int64" => listed("features", "int64"),
        "supports_8bit_buffer" => listed("features", "storage8"),
        "supports_16bit_buffer" => listed("features", "storage16"),
        "supports_integer_dot_product" => listed("features", "integer_dot_product"),
        "supports_cooperative_matrix" => Some(Value::Bool(matrices.is_some())),
        // The shim makes a list of it.
        "mattr" => matrices.map(|list| Value::Text(list.into())),
        "supports_push_descriptor" => listed("fast_paths", "push_descriptors"),
        "supported_subgroup_operations" => number(device, "subgroup_operations"),
        "max_num_threads" => number(device, "max_workgroup_threads"),
        "thread_warp_size" => Some(WARP_SIZE),
        "max_block_size_x" => workgroup(0),
        "max_block_size_y" => workgroup(1),
        "max_block_size_z" => workgroup(2),
        "max_push_constants_size" => number(device, "max_push_constant_bytes"),
        "max_uniform_buffer_range" => number(device, "max_uniform_bytes"),
        "max_storage_buffer_range" => number(device, "max_binding_bytes"),
        "max_per_stage_descriptor_storage_buffer" => number(device, "max_bindings"),
        "max_shared_memory_per_block" => number(device, "max_shared_bytes"),
        "device_name" => text(device, "name"),
        "device_type" => text(device, "type"),
        "driver_name" => text(device, "driver_name"),
        "driver_version" => number(device, "driver_version"),
        "vulkan_api_version" => version(device, "api_version")
            .map(|[major, minor, patch]| Value::Number(major << 22 | minor << 12 | patch)),
        "max_spirv_version" => version(device, "spirv_version")
            .map(|[major, minor, _]| Value::Number((major << 16 | minor << 8).min(NEWEST_SPIRV))),
        _ => None,
    }
}

fn number(device: &Properties, key: &str) -> Option<Value> {
    device.number(key).map(Value::Number)
}

fn text(device: &Properties, key: &str) -> Option<Value> {
    device.get(key).map(|text| Value::Text(text.into()))
}

fn version(device: &Properties, key: &str) -> Option<[u64; 3]> {
    let mut parts = device.get(key)?.split('.').map(|part| part.parse().ok());
    Some([parts.next()??, parts.next()??, parts.next().flatten().unwrap_or(0)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_packed_as_vulkan_and_spirv_pack_them() {
        let pairs = [("api_version", "1.3.230"), ("spirv_version", "1.3")];
        let device = pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        assert_eq!(target_property(&device, "vulkan_api_version"), Some(Value::Number(0x40_30e6)));
        assert_eq!(target_property(&device, "max_spirv_version"), Some(Value::Number(0x1_0300)));
        assert_eq!(target_property(&device, "driver_version"), None);
    }
}
