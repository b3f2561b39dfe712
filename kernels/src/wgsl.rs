//! Compiles WGSL to SPIR-V, with the guards that WGSL promises.

use naga::back::pipeline_constants::process_overrides;
use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, SubgroupOperationSet, ValidationFlags, Validator};

use crate::spirv::Module;
use crate::{Error, ErrorKind, Result};

const MAX_BYTES: usize = 4 << 20;

/// The module of a text's compute kernels. The text may have a terminator.
pub fn parse(bytes: &[u8]) -> Result<Module> {
    let length = bytes.len();
    ensure!(length <= MAX_BYTES, Limit: "the WGSL has {length} bytes; the limit is {MAX_BYTES}");
    let text = str::from_utf8(bytes).unwrap_or_default().trim_end_matches('\0');
    ensure!(!text.is_empty(), "malformed WGSL: it is empty, or is not text");
    let thread = std::thread::Builder::new().name("maar-wgsl".into()).stack_size(stack_bytes(text));
    let words = std::thread::scope(|scope| match thread.spawn_scoped(scope, || compile(text)) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(cause) => bail!(Limit: "there is no room for a thread to compile WGSL: {cause}"),
    })?;
    Module::parse(&Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())))
}

/// `naga` recurses along a chain of operators, `else`s or declarations, and an overflow would abort.
fn stack_bytes(text: &str) -> usize {
    let marks = |statement: &str| statement.bytes().filter(u8::is_ascii_punctuation).count();
    let longest = text.split(';').map(marks).max().unwrap_or(0);
    let depth = longest + text.matches("else").count();
    (16 << 20) + depth * (128 << 10) + text.matches([';', '{']).count() * (4 << 10)
}

fn compile(text: &str) -> Result<Vec<u32>> {
    let malformed = |cause: String| {
        Error::new(ErrorKind::Invalid, cause.trim_start_matches("error: ").trim_end().to_owned())
            .after("malformed WGSL:")
    };
    let unsupported = |cause: &dyn std::fmt::Display| {
        Error::new(ErrorKind::Unsupported, format!("can't run this WGSL: {cause}"))
    };
    let mut module = naga::front::wgsl::parse_str(text)
        .map_err(|cause| malformed(cause.emit_to_string(text)))?;
    module.entry_points.retain(|entry| entry.stage == naga::ShaderStage::Compute);
    // What the device lacks is found in the SPIR-V, for each kernel.
    let info = Validator::new(ValidationFlags::all(), Capabilities::all())
        .subgroup_stages(naga::valid::ShaderStages::COMPUTE)
        .subgroup_operations(SubgroupOperationSet::all())
        .validate(&module)
        .map_err(|cause| malformed(cause.emit_to_string(text)))?;
    let (module, info) = process_overrides(&module, &info, None, &Default::default())
        .map_err(|cause| unsupported(&format_args!("{cause}; each override needs a default")))?;
    let mut options = spv::Options {
        lang_version: (1, 3),
        // For the names.
        flags: spv::WriterFlags::DEBUG,
        fake_missing_bindings: true,
        bounds_check_policies: BoundsCheckPolicies {
            index: BoundsCheckPolicy::Restrict,
            buffer: BoundsCheckPolicy::ReadZeroSkipWrite,
            ..Default::default()
        },
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::Polyfill,
        force_loop_bounding: false,
        use_storage_input_output_16: false,
        ..Default::default()
    };
    let words = spv::write_vec(&module, &info, &options, None).or_else(|_| {
        // `naga` can't skip an atomic that is out of bounds. WGSL lets the index be clamped instead.
        options.bounds_check_policies.buffer = BoundsCheckPolicy::Restrict;
        spv::write_vec(&module, &info, &options, None)
    });
    words.map_err(|cause| unsupported(&cause))
}
