//! Makes a Vulkan module of the kernels that `maar._tvm_build` describes.

use crate::error::{Error, Result};
use crate::format::{self, DataType, Function, Shader};
use maar_kernels::tvm::{Kind, PUSHED_SCALARS, Target, Type};
use serde_json::Value as Json;

/// `request` holds the `target`'s attributes and the `kernels`, each with a `name`, its
/// `launch_tags` and its `graph`.
pub(crate) fn compile(request: &[u8]) -> Result<Vec<u8>> {
    let request: Json = serde_json::from_slice(request)
        .map_err(|cause| Error::Refused(format!("the kernels' description is no JSON: {cause}")))?;
    let target = Target(request["target"].as_object().cloned().unwrap_or_default());
    let kernels = request["kernels"].as_array().into_iter().flatten();
    let shaders: Result<Vec<_>> = kernels.map(|kernel| shader(kernel, &target)).collect();
    Ok(format::write_vulkan(&shaders?))
}

fn shader(kernel: &Json, target: &Target) -> Result<Shader> {
    let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
    let name = text(&kernel["name"]);
    let compiled = maar_kernels::tvm::compile(&name, &kernel["graph"], target)?;
    let scalar = |ty: &Type| {
        let code = match ty.kind {
            Kind::Float => DataType::FLOAT,
            Kind::Uint => DataType::UINT,
            Kind::Int | Kind::Bool => DataType::INT,
        };
        DataType { code, bits: ty.bits as u8, lanes: 1 }
    };
    let mut arguments =
        vec![DataType { code: DataType::HANDLE, bits: 64, lanes: 1 }; compiled.buffers];
    arguments.extend(compiled.scalars.iter().map(scalar));
    let launch_tags = kernel["launch_tags"].as_array().into_iter().flatten().map(text).collect();
    let bytes = |words: Vec<u32>| words.into_iter().flat_map(u32::to_le_bytes).collect();
    Ok(Shader {
        function: Function { name, arguments, launch_tags },
        uniform: compiled.scalars.len() > PUSHED_SCALARS,
        code: bytes(compiled.code),
        plain_code: compiled.plain_code.map(bytes),
    })
}
