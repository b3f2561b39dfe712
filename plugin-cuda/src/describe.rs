//! What the driver says of its devices.

use crate::driver::Cuda;
use maar_plugin_core::abi::MAAR_FORMAT_PTX;
use maar_plugin_core::{Description, Limits, Result};
use std::ffi::{CStr, c_int};

// Values of `CUdevice_attribute`. Those of a size are followed by the ones for y and z.
const MAX_THREADS_PER_BLOCK: c_int = 1;
const MAX_BLOCK_DIM_X: c_int = 2;
const MAX_GRID_DIM_X: c_int = 5;
const MAX_SHARED_MEMORY_PER_BLOCK: c_int = 8;
const WARP_SIZE: c_int = 10;
const MULTIPROCESSOR_COUNT: c_int = 16;
const INTEGRATED: c_int = 18;
const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
const COMPUTE_CAPABILITY_MINOR: c_int = 76;
pub(crate) const PAGEABLE_MEMORY_ACCESS: c_int = 88;
const MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: c_int = 97;

/// The devices by their CUDA ordinals, which the driver gives out fastest first. Any other order
/// would disagree with the rest of the process about which device is number 1.
pub(crate) fn devices(cuda: &Cuda) -> Result<Vec<c_int>> {
    let mut count = 0;
    // SAFETY: the result is writable.
    cuda.check("cuDeviceGetCount", unsafe { (cuda.functions.cuDeviceGetCount)(&mut count) })?;
    let device = |ordinal| {
        let mut device = 0;
        // SAFETY: the result is writable.
        let status = unsafe { (cuda.functions.cuDeviceGet)(&mut device, ordinal) };
        cuda.check("cuDeviceGet", status).map(|()| device)
    };
    (0..count).map(device).collect()
}

pub(crate) fn attribute(cuda: &Cuda, device: c_int, attribute: c_int) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the result is writable.
    let status = unsafe { (cuda.functions.cuDeviceGetAttribute)(&mut value, attribute, device) };
    cuda.check("cuDeviceGetAttribute", status).map(|()| value as u32)
}

pub(crate) fn describe(cuda: &Cuda, device: c_int, graphs: bool) -> Result<Description> {
    let get = |which| attribute(cuda, device, which);
    let triple = |x| Result::Ok([get(x)?, get(x + 1)?, get(x + 2)?]);
    let (mut name, mut uuid, mut memory_bytes, mut version) = ([0; 256], [0; 16], 0, 0);
    let functions = &cuda.functions;
    // SAFETY: each result is writable, and the name keeps its last terminator.
    unsafe {
        cuda.check("cuDeviceGetName", (functions.cuDeviceGetName)(name.as_mut_ptr(), 255, device))?;
        cuda.check("cuDeviceGetUuid", (functions.cuDeviceGetUuid)(&mut uuid, device))?;
        cuda.check("cuDeviceTotalMem", (functions.cuDeviceTotalMem)(&mut memory_bytes, device))?;
        cuda.check("cuDriverGetVersion", (functions.cuDriverGetVersion)(&mut version))?;
    }
    let (major, minor) = (get(COMPUTE_CAPABILITY_MAJOR)?, get(COMPUTE_CAPABILITY_MINOR)?);
    let api_version = format!("{}.{}", version / 1000, version % 1000 / 10);
    let mut features = vec!["int8", "int16", "int64", "float64", "storage8", "storage16"];
    features.push("int64_atomics");
    features.extend(((major, minor) >= (5, 3)).then_some("float16"));
    let shared_bytes =
        get(MAX_SHARED_MEMORY_PER_BLOCK)?.max(get(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?);
    Ok(Description {
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        formats: vec![MAAR_FORMAT_PTX],
        features,
        limits: Limits {
            grid: triple(MAX_GRID_DIM_X)?,
            workgroup: triple(MAX_BLOCK_DIM_X)?,
            workgroup_threads: get(MAX_THREADS_PER_BLOCK)?,
            shared_bytes: shared_bytes.into(),
            allocation_bytes: memory_bytes,
            memory_bytes,
            memory_objects: None,
        },
        ordered: true,
        other: vec![
            ("api", "cuda".into()),
            ("type", if get(INTEGRATED)? != 0 { "integrated" } else { "discrete" }.into()),
            ("driver_name", "NVIDIA".into()),
            ("driver_info", format!("CUDA {api_version}")),
            ("driver_version", version.to_string()),
            ("api_version", api_version),
            ("vendor_id", 0x10de.to_string()),
            ("uuid", uuid.iter().map(|byte| format!("{byte:02x}")).collect()),
            ("fast_paths", if graphs { "graphs" } else { "" }.into()),
            ("subgroup_size", get(WARP_SIZE)?.to_string()),
            ("compute_capability", format!("{major}.{minor}")),
            ("ordinal", device.to_string()),
            ("cores", get(MULTIPROCESSOR_COUNT)?.to_string()),
        ],
        ..Description::default()
    })
}
