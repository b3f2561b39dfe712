//! Holds the traces in snapshots/ to what the scheduler and the Vulkan back end make of them.
//! snapshots/README.md says how to update them.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("snapshots")
}

fn maar(arguments: &[&str], trace: &Path) -> String {
    let output =
        Command::new(env!("CARGO_BIN_EXE_maar")).args(arguments).arg(trace).output().unwrap();
    let (out, errors) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && errors.is_empty(), "{}:\n{out}{errors}", trace.display());
    assert!(!out.contains("VUID-"), "{}:\n{out}", trace.display());
    out.into_owned()
}

/// Checks every trace of a folder before it fails, so that one run shows all that changed.
fn check(traces: &str, snapshots: &str, options: &[&str]) -> usize {
    let files = folder().join(traces).read_dir().unwrap().map(|file| file.unwrap().path());
    let mut changed = Vec::new();
    let checked = files.map(|trace| {
        let name = trace.file_stem().unwrap().to_str().unwrap();
        let stream = maar(&[&["show", "--commands"], options].concat(), &trace);
        let mut settings = insta::Settings::new();
        settings.set_snapshot_path(folder().join(snapshots));
        settings.set_prepend_module_to_snapshot(false);
        settings.set_omit_expression(true);
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            settings.bind(|| insta::assert_snapshot!(name, stream))
        }))
        .is_err()
        {
            changed.push(name.to_owned());
        }
    });
    let count = checked.count();
    assert!(changed.is_empty(), "{changed:?} changed. If intended, run `cargo xtask snapshots`.");
    count
}

/// Lavapipe's index, which is not 0 on a machine with a GPU.
fn lavapipe() -> String {
    let devices = maar_host::Session::load("vulkan", &[]).unwrap().devices().unwrap();
    let found = devices.iter().position(|device| device.name().starts_with("llvmpipe"));
    found.expect("lavapipe is installed").to_string()
}

#[test]
fn the_scheduler_makes_the_stored_command_streams() {
    assert!(check("traces", "commands", &[]) >= 12);
}

#[test]
fn the_vulkan_back_end_makes_the_stored_driver_calls() {
    // Lavapipe's memory is all the host's. Without mapping it, it is driven as a discrete GPU is.
    let options = [
        "--plugin=vulkan",
        "--device",
        &lavapipe(),
        "--set=disable=mapped_memory,cpu_tuning",
        "--driver-calls",
    ];
    assert!(check("traces", "vulkan", &options) >= 12);
}

#[test]
fn the_traces_replay_on_lavapipe() {
    let device = lavapipe();
    for trace in folder().join("traces").read_dir().unwrap() {
        let report = maar(&["replay", "--device", &device], &trace.unwrap().path());
        assert!(report.contains("all match") && !report.contains(" 0 reads"), "{report}");
    }
}

/// The file is never recorded again: it stands for those that users have kept.
#[test]
fn a_trace_of_version_1_is_still_read_and_replayed() {
    let trace = folder().join("version-1/mixed.trace");
    let listing = std::fs::read_to_string(trace.with_extension("json")).unwrap();
    let [stored, now] = [listing, maar(&["show", "--json"], &trace)]
        .map(|text| serde_json::from_str(&text).unwrap());
    assert_holds(&now, &stored);
    assert!(maar(&["replay", "--device", &lavapipe()], &trace).contains("all match"));
}

/// Objects may gain fields.
fn assert_holds(now: &Value, stored: &Value) {
    match (now, stored) {
        (_, Value::Object(fields)) => {
            fields.iter().for_each(|(key, old)| assert_holds(&now[key], old))
        }
        (Value::Array(items), Value::Array(old)) if items.len() == old.len() => {
            items.iter().zip(old).for_each(|(item, old)| assert_holds(item, old));
        }
        _ => assert_eq!(now, stored),
    }
}
