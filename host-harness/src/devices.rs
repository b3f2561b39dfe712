//! `maar devices`: what there is to run on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use maar_host::abi::MAAR_NO_DEVICE;
use maar_host::{Properties, Session};
use maar_kernels::halide::{TRANSLATED_CAPABILITY, cuda_target, vulkan_target};
use serde::Serialize;

use crate::Verdict;

/// List the devices, and the Halide target string that suits each
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  maar devices
  HL_GPU_DEVICE=1 HL_JIT_TARGET=host-vulkan-vk_v13 maar run -- python app.py

Exit status: 0, or 1 if there is no device.")]
pub(crate) struct Args {
    /// List this plugin's devices, not those of vulkan and cuda
    #[arg(long, value_name = "NAME|PATH")]
    plugin: Option<PathBuf>,
    /// Print a JSON array, with every property and limit
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Entry {
    plugin: String,
    index: usize,
    name: String,
    r#type: String,
    halide_target: Option<String>,
    /// The one for `--cuda-on vulkan`.
    halide_cuda_target: Option<String>,
    properties: BTreeMap<String, String>,
}

pub(crate) fn main(args: Args) -> Result<Verdict> {
    let mut entries = Vec::new();
    let mut absences = Vec::new();
    if let Some(plugin) = &args.plugin {
        entries = list(plugin)?;
    } else {
        // A machine needs only one of the two drivers.
        for plugin in ["vulkan", "cuda"] {
            match list(Path::new(plugin)) {
                Ok(found) => entries.extend(found),
                Err(error) => absences.push((plugin, error)),
            }
        }
    }

    if args.json {
        println!("{}", serde_json::to_string_pretty(&entries)?);
    } else {
        entries.iter().for_each(print);
    }
    if entries.is_empty() {
        eprintln!("maar: found no device.");
        absences.iter().for_each(|(plugin, error)| eprintln!("  {plugin}: {error:#}"));
        return Ok(Verdict::Failed);
    }
    for (plugin, error) in absences {
        if error.downcast_ref::<maar_host::Error>().is_none_or(|e| e.status != MAAR_NO_DEVICE) {
            eprintln!("maar: {plugin}: {error:#}");
        }
    }
    Ok(Verdict::Passed)
}

fn list(plugin: &Path) -> Result<Vec<Entry>> {
    let session = Session::load(plugin, &[])?;
    let entry = |(index, device): (usize, &Properties)| Entry {
        plugin: session.plugin().name().to_owned(),
        index,
        name: device.name().to_owned(),
        r#type: device.get("type").unwrap_or("other").to_owned(),
        halide_target: halide_target(device),
        halide_cuda_target: (takes(device, "spirv") && takes(device, "ptx"))
            .then(|| cuda_target(TRANSLATED_CAPABILITY)),
        properties: device.iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
    };
    Ok(session.devices()?.iter().enumerate().map(entry).collect())
}

fn print(entry: &Entry) {
    let property = |key: &str| entry.properties.get(key).filter(|value| !value.is_empty());
    let mut facts = vec![entry.r#type.clone()];
    let memory = property("memory_bytes").and_then(|bytes| bytes.parse::<f64>().ok());
    facts.extend(memory.map(|bytes| format!("{:.1} GiB", bytes / f64::from(1 << 30))));
    facts.extend(property("api_version").map(|version| format!("API {version}")));
    facts
        .extend(property("driver_info").or(property("driver_name")).map(|d| format!("driver {d}")));
    println!("{} {}: {}\n  {}", entry.plugin, entry.index, entry.name, facts.join(", "));
    if let Some(target) = &entry.halide_target {
        println!("  Halide target: {target}");
    }
    if let Some(target) = &entry.halide_cuda_target {
        println!("  With --cuda-on vulkan: {target}");
    }
}

/// The richest target that the device runs, and that every supported Halide knows.
fn halide_target(device: &Properties) -> Option<String> {
    if takes(device, "spirv") {
        Some(vulkan_target(device.version("api_version"), |feature| device.has_feature(feature)))
    } else {
        takes(device, "ptx").then(|| cuda_target(device.version("compute_capability")))
    }
}

fn takes(device: &Properties, format: &str) -> bool {
    device.list("formats").any(|taken| taken == format)
}
