//! The Khronos tools, which compile the tests' kernels and judge what the rewrite makes of them.

use std::io::Write;
use std::process::{Command, Stdio};

use maar_kernels::spirv::{Access, Interface, Module, Plan};

pub(crate) const ACCESSES: [Access; 3] =
    [Access::Addresses, Access::Descriptors, Access::OffsetDescriptors];

/// Runs a tool on `input`; gives what it wrote, or its complaint.
fn pipe(tool: &str, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>, String> {
    let mut command = Command::new(tool);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("{tool}: {error}"));
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let complaint = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into();
    if output.status.success() { Ok(output.stdout) } else { Err(complaint) }
}

pub(crate) fn glsl_for(environment: &str, source: &str) -> Vec<u8> {
    let source = format!(
        "#version 450\n\
         #extension GL_EXT_shader_explicit_arithmetic_types : enable\n\
         #extension GL_EXT_scalar_block_layout : enable\n{source}"
    );
    let name = format!("{}-{:?}.spv", std::process::id(), std::thread::current().id());
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let file = path.to_str().unwrap();
    let arguments = ["--stdin", "-S", "comp", "--target-env", environment, "-o", file];
    pipe("glslangValidator", &arguments, source.as_bytes()).unwrap_or_else(|text| panic!("{text}"));
    let code = std::fs::read(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    code
}

pub(crate) fn glsl(source: &str) -> Vec<u8> {
    glsl_for("vulkan1.1", source)
}

pub(crate) fn assemble(source: &str) -> Vec<u8> {
    let arguments = ["--target-env", "spv1.2", "-o", "-", "-"];
    pipe("spirv-as", &arguments, source.as_bytes()).unwrap_or_else(|text| panic!("{text}"))
}

pub(crate) fn plan(bindings: &[u32], access: Access) -> Plan<'_> {
    Plan { bindings, constants: &[], access, arguments_in_memory: false, aligned: false }
}

/// Rewrites "main", validates it for the oldest Vulkan that must take it, and disassembles it.
pub(crate) fn rewritten(module: &Module, plan: &Plan) -> String {
    validated(&module.interface("main").unwrap(), plan)
}

pub(crate) fn validated(interface: &Interface, plan: &Plan) -> String {
    let words = interface.rewrite(plan).unwrap();
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let text = String::from_utf8(pipe("spirv-dis", &["-"], &bytes).unwrap()).unwrap();
    let environment = match (interface.version, plan.access) {
        ((1, 6), _) => "vulkan1.3",
        ((1, 4..), _) | (_, Access::Addresses) => "vulkan1.2",
        _ => "vulkan1.1",
    };
    if let Err(complaint) = pipe("spirv-val", &["--target-env", environment, "-"], &bytes) {
        panic!("{plan:?}: {complaint}\n{text}");
    }
    text
}
