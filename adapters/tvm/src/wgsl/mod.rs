//! Turns a WebGPU module into a Vulkan module, for a TVM that has no SPIR-V generator.

mod rewrite;

use crate::error::{Error, Result};
use crate::format::{self, DataType, Stored};
use naga::back::spv;
use naga::valid::{Capabilities, ValidationFlags, Validator};

/// How many scalars TVM's runtime passes as push constants.
const PUSHED_SCALARS: usize = 16;

pub(crate) fn translate(webgpu_module: &[u8]) -> Result<Vec<u8>> {
    let mut kernels = format::read_webgpu(webgpu_module)?;
    for kernel in &mut kernels {
        translate_kernel(kernel)
            .map_err(|cause| Error::Translation { kernel: kernel.name.clone(), cause })?;
    }
    Ok(format::write_vulkan(&kernels))
}

fn translate_kernel(kernel: &mut Stored) -> Result<(), String> {
    let scalars = kernel.arguments.iter().filter(|a| a.code != DataType::HANDLE).count();
    kernel.uniform = scalars > PUSHED_SCALARS;
    kernel.launch_tags.retain(|tag| !tag.starts_with("paramWriteAccess:"));
    let source = String::from_utf8_lossy(&kernel.code);
    let source = rewrite::for_vulkan(&source, scalars, kernel.uniform);
    kernel.code = compile(&source)?.into_iter().flat_map(u32::to_le_bytes).collect();
    Ok(())
}

fn compile(source: &str) -> Result<Vec<u32>, String> {
    let module = naga::front::wgsl::parse_str(source).map_err(|e| e.emit_to_string(source))?;
    let capabilities =
        Capabilities::IMMEDIATES | Capabilities::SHADER_FLOAT16 | Capabilities::SHADER_INT16;
    // TVM places barriers by its own analysis, which knows more than WGSL's rules do.
    let checks = ValidationFlags::all() - ValidationFlags::CONTROL_FLOW_UNIFORMITY;
    let info = Validator::new(checks, capabilities)
        .validate(&module)
        .map_err(|e| e.emit_to_string(source))?;
    // None of the guards that a browser needs: TVM's own generator has none, and they cost time.
    let options = spv::Options {
        flags: spv::WriterFlags::empty(),
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        use_storage_input_output_16: false,
        ..Default::default()
    };
    spv::write_vec(&module, &info, &options, None).map_err(|e| e.to_string())
}
