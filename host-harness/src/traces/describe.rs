//! Calls as people and programs read them.

use std::fmt::Write;

use maar_host::Region;
use maar_host::abi::*;
use maar_host::trace::Call;
use serde_json::{Value, json};

use super::model::Step;
use super::text;

/// The fields that hold the number of the call that made something.
const HANDLES: [&str; 6] = ["buffer", "parent", "source", "target", "program", "kernel"];

/// A call's name, which is that of the ABI's entry, and its arguments.
fn parts(step: &Step) -> (&'static str, Vec<(&'static str, Value)>) {
    macro_rules! fields {
        ($($name:ident $(= $value:expr)?),*) => {
            vec![$((stringify!($name), json!(fields!(@value $name $($value)?)))),*]
        };
        (@value $name:ident) => { $name };
        (@value $name:ident $value:expr) => { $value };
    }
    fn map<T: Clone + Into<Value>>(pairs: &[(String, T)]) -> Value {
        pairs.iter().cloned().collect()
    }
    match &step.entry.call {
        Call::Start => ("start", vec![]),
        Call::UseModule { plugin, build_id, settings } => {
            ("use_module", fields!(plugin, build_id, settings = map(settings)))
        }
        Call::ReleaseModule => ("release_module", vec![]),
        Call::Swap { plugin, build_id } => ("swap", fields!(plugin, build_id)),
        Call::DeviceCount => ("device_count", vec![]),
        Call::DescribeDevice { index, properties } => {
            ("describe_device", fields!(index, properties = map(properties)))
        }
        Call::OpenDevice { index, settings, adopted } => (
            if *adopted { "adopt_device" } else { "open_device" },
            fields!(index, settings = map(settings)),
        ),
        Call::CloseDevice => ("close_device", vec![]),
        Call::Properties { properties } => ("properties", fields!(properties = map(properties))),
        Call::Counters { counters } => ("counters", fields!(counters = map(counters))),
        Call::Allocate { bytes, flags } => {
            ("allocate", fields!(bytes, zeroed = flags & MAAR_BUFFER_ZEROED != 0))
        }
        Call::View { parent, offset, bytes } => ("view", fields!(parent, offset, bytes)),
        Call::Free { buffer } => ("free", fields!(buffer)),
        Call::Write { buffer, region } => ("write", [fields!(buffer), geometry(region)].concat()),
        Call::Read { buffer, region } => ("read", [fields!(buffer), geometry(region)].concat()),
        Call::Copy { source, target, region } => {
            ("copy", [fields!(source, target), geometry(region)].concat())
        }
        Call::Fill { buffer, offset, bytes, value } => {
            ("fill", fields!(buffer, offset, bytes, value))
        }
        Call::Contents { buffer, offset, bytes } => ("contents", fields!(buffer, offset, bytes)),
        Call::Trim => ("trim", vec![]),
        Call::RegisterHostMemory { bytes } => ("register_host_memory", fields!(bytes)),
        Call::UnregisterHostMemory => ("unregister_host_memory", vec![]),
        Call::CreateProgram { format } => (
            "create_program",
            fields!(format = format_name(*format), bytes = step.entry.data.len()),
        ),
        Call::DestroyProgram { program } => ("destroy_program", fields!(program)),
        Call::CreateKernel { program, name, parameters } => {
            let parameters: Vec<_> = parameters.iter().map(parameter).collect();
            ("create_kernel", fields!(program, name, parameters))
        }
        Call::Run(launch) => {
            let maar_host::trace::Launch {
                kernel, constants, grid, workgroup, shared_bytes, ..
            } = launch;
            let (buffers, origins): (Vec<_>, Vec<_>) =
                launch.bindings.iter().map(|b| (b.buffer, b.origin)).unzip();
            let scalars: String = launch.scalars.iter().map(|byte| format!("{byte:02x}")).collect();
            let name = step.kernel.as_deref();
            (
                "run",
                fields!(
                    kernel,
                    name,
                    grid,
                    workgroup,
                    shared_bytes,
                    buffers,
                    origins,
                    constants,
                    scalars
                ),
            )
        }
        Call::Flush => ("flush", vec![]),
        Call::Wait { ticket, timeout_ns } => (
            "wait",
            fields!(ticket, timeout_ns = Some(timeout_ns).filter(|ns| **ns != MAAR_FOREVER)),
        ),
        Call::ExportDevice => ("export_device", vec![]),
        Call::SetQueue => ("set_queue", vec![]),
        Call::WrapBuffer { bytes } => ("wrap_buffer", fields!(bytes)),
        Call::ExportBuffer { buffer } => ("export_buffer", fields!(buffer)),
        Call::Mark => ("mark", vec![]),
        Call::MarkTime { mark } => ("mark_time", fields!(mark)),
        _ => ("unknown", vec![]),
    }
}

fn parameter(parameter: &MaarParameter) -> Value {
    let kind = match parameter.kind {
        MAAR_PARAMETER_BUFFER => "buffer",
        MAAR_PARAMETER_SCALAR => "scalar",
        MAAR_PARAMETER_CONSTANT => "constant",
        MAAR_PARAMETER_UNIFORM => "uniform",
        MAAR_PARAMETER_ADDRESS => "address",
        MAAR_PARAMETER_GRID => "grid",
        MAAR_PARAMETER_SUBGROUP_SIZE => "subgroup_size",
        _ => "unknown",
    };
    json!({"kind": kind, "location": parameter.location, "bytes": parameter.bytes})
}

fn geometry(region: &Region) -> Vec<(&'static str, Value)> {
    let dimensions =
        region.dimensions.iter().map(|d| json!([d.extent, d.source_stride, d.target_stride]));
    vec![
        ("source_offset", region.source_offset.into()),
        ("target_offset", region.target_offset.into()),
        ("row_bytes", region.row_bytes.into()),
        ("dimensions", dimensions.collect()),
    ]
}

pub(super) fn format_name(format: u32) -> &'static str {
    match format {
        MAAR_FORMAT_SPIRV => "spirv",
        MAAR_FORMAT_PTX => "ptx",
        MAAR_FORMAT_WGSL => "wgsl",
        _ => "unknown",
    }
}

/// `call 12 (run "blur")`, for messages.
pub(super) fn title(step: &Step) -> String {
    let detail = match (&step.entry.call, &step.kernel) {
        (Call::CreateKernel { name, .. }, _) => format!(" {name:?}"),
        (_, Some(kernel)) => format!(" {kernel:?}"),
        _ => String::new(),
    };
    format!("call {} ({}{detail})", step.entry.number, parts(step).0)
}

/// One line. It leaves out what is zero or empty, and of properties all but the name.
pub(super) fn line(step: &Step, with_target: bool) -> String {
    let ((name, fields), entry) = (parts(step), &step.entry);
    let mut line = format!("{:>6}  {name}", entry.number);
    if with_target && entry.target != 0 {
        _ = write!(line, " on=#{}", entry.target);
    }
    for (key, value) in fields {
        _ = match key {
            _ if HANDLES.contains(&key) => write!(line, " {key}=#{value}"),
            "buffers" => {
                let buffers =
                    value.as_array().into_iter().flatten().map(|number| format!("#{number}"));
                write!(line, " buffers=[{}]", buffers.collect::<Vec<_>>().join(","))
            }
            "parameters" => {
                let kinds =
                    value.as_array().into_iter().flatten().filter_map(|each| each["kind"].as_str());
                write!(line, " parameters=[{}]", kinds.collect::<Vec<_>>().join(","))
            }
            "properties" => write!(line, " name={}", text::json(&value["name"])),
            "bytes" | "row_bytes" | "value" | "index" | "grid" => write!(line, " {key}={value}"),
            _ if is_blank(&value) => Ok(()),
            _ => write!(line, " {key}={}", text::json(&value)),
        };
    }
    _ = match (&entry.outcome, entry.value()) {
        (None, _) => write!(line, " -> no result"),
        (Some(end), None) => {
            write!(line, " -> error {}: {}", end.status, text::escaped(&end.message))
        }
        (_, Some(value)) if matches!(entry.call, Call::Flush | Call::DeviceCount | Call::Mark) => {
            write!(line, " -> {value}")
        }
        _ => Ok(()),
    };
    line
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_blank),
        Value::Object(fields) => fields.is_empty(),
    }
}

pub(super) fn json(step: &Step) -> Value {
    let ((name, fields), entry) = (parts(step), &step.entry);
    let result = entry
        .outcome
        .as_ref()
        .map(|end| json!({"status": end.status, "value": end.value, "message": end.message}));
    let arguments: Value = fields.into_iter().collect();
    json!({"number": entry.number, "call": name, "on": entry.target, "arguments": arguments, "result": result})
}
