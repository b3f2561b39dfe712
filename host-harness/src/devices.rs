//! `maar devices`: what there is to run on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use maar_host::abi::MAAR_NO_DEVICE;
use maar_host::{Properties, Session};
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
}

/// The richest target that the device runs, and that every supported Halide knows.
fn halide_target(device: &Properties) -> Option<String> {
    let takes = |format: &str| device.list("formats").any(|taken| taken == format);
    let version = |key: &str| {
        let mut numbers = device.get(key).unwrap_or_default().split('.').map(str::parse::<u32>);
        let mut next = || numbers.next().and_then(Result::ok).unwrap_or(0);
        (next(), next())
    };
    if takes("spirv") {
        Some(vulkan_target(version("api_version"), |feature| device.has_feature(feature)))
    } else {
        takes("ptx").then(|| cuda_target(version("compute_capability")))
    }
}

fn vulkan_target(version: (u32, u32), has: impl Fn(&str) -> bool) -> String {
    const TYPES: [(&str, &[&str]); 5] = [
        ("-vk_int8", &["int8", "storage8"]),
        ("-vk_int16", &["int16", "storage16"]),
        ("-vk_int64", &["int64"]),
        ("-vk_float16", &["float16", "storage16"]),
        ("-vk_float64", &["float64"]),
    ];
    let types = TYPES.iter().filter(|(_, needs)| needs.iter().all(|feature| has(feature)));
    let types: String = types.map(|(name, _)| *name).collect();
    let (major, minor) = [(1, 3), (1, 2)].into_iter().find(|&v| v <= version).unwrap_or((1, 0));
    format!("host-vulkan{types}-vk_v{major}{minor}")
}

fn cuda_target(capability: (u32, u32)) -> String {
    const KNOWN: [(u32, u32); 7] = [(8, 6), (8, 0), (7, 5), (7, 0), (6, 1), (5, 0), (3, 5)];
    match KNOWN.into_iter().find(|&known| known <= capability) {
        Some((major, minor)) => format!("host-cuda-cuda_capability_{major}{minor}"),
        None => "host-cuda".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_needs_both_its_arithmetic_and_its_storage() {
        let phone = |feature: &str| ["int8", "int16", "float16", "storage16"].contains(&feature);
        assert_eq!(vulkan_target((1, 1), phone), "host-vulkan-vk_int16-vk_float16-vk_v10");
    }

    #[test]
    fn a_version_rounds_down_to_one_that_halide_knows() {
        assert_eq!(vulkan_target((1, 4), |_| false), "host-vulkan-vk_v13");
        assert_eq!(vulkan_target((1, 2), |_| false), "host-vulkan-vk_v12");
        assert_eq!(cuda_target((12, 0)), "host-cuda-cuda_capability_86");
        assert_eq!(cuda_target((6, 0)), "host-cuda-cuda_capability_50");
        assert_eq!(cuda_target((0, 0)), "host-cuda");
    }
}
