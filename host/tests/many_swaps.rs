//! A process of its own, because it counts the process's threads and descriptors.

mod common;

use common::*;
use maar_host::Session;
use maar_os::library::{Library, function};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

#[test]
fn two_hundred_swaps_under_four_threads_lose_and_leak_nothing() {
    // In place, then with lavapipe driven as a GPU is, and then by copying.
    for (disable, swaps) in [("", 200), ("cpu_tuning", 30), ("handover", 30)] {
        swap_often("vulkan", &format!("pipeline_cache,{disable}"), swaps, || 0);
    }

    let folder = tempfile::tempdir().unwrap();
    let driver = simulated_driver(folder.path());
    // SAFETY: that is the function's type.
    let objects: extern "C" fn() -> i32 =
        unsafe { function(driver.symbol(c"simulated_objects").unwrap()) };
    swap_often("cuda", "", 200, || objects());
    assert_eq!(objects(), 0);
}

/// Once it is loaded, the plugin finds it by its name.
fn simulated_driver(folder: &Path) -> Library {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/cuda/native/simulated_driver.cpp");
    let (library, mut compiler) = (folder.join("libcuda.so.1"), Command::new("g++"));
    compiler.args(["-std=c++17", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o"]);
    assert!(compiler.arg(&library).status().unwrap().success());
    // SAFETY: it only makes its own statics.
    unsafe { Library::load(&library) }.unwrap()
}

/// `objects` counts what the driver has made.
fn swap_often(plugin: &str, disable: &str, swaps: usize, objects: impl Fn() -> i32) {
    let folder = tempfile::tempdir().unwrap();
    let builds = two_builds(plugin, folder.path());
    let session = Session::load(&builds[0], &[]).unwrap();
    let device = session.open(0, &[("disable", disable)]).unwrap();
    session.swap(&builds[1]).unwrap();
    let other = session.plugin();
    session.swap(&builds[0]).unwrap();
    let (before, objects_before) = (footprint(&device), objects());

    let launches = swap_under_load(&session, &device, &builds, swaps, Duration::from_millis(25));

    assert_eq!((footprint(&device), other.module_uses()), (before, 0));
    // The second footprint has added a program, and each build makes its own few events.
    assert!(objects() <= objects_before + 4, "{objects_before} became {}", objects());
    let counters = session.scope().stats().counters;
    assert_eq!((counters["swaps"], counters["dispatches"]), (swaps as u64 + 2, launches + 2));
}
