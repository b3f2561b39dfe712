//! A process of its own, because it counts the process's threads and descriptors.

mod common;

use common::*;
use maar_host::Session;
use std::path::PathBuf;
use std::time::Duration;

#[test]
fn two_hundred_swaps_under_four_threads_lose_and_leak_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let builds = two_builds("vulkan", folder.path());
    // Lavapipe copies the buffers, unless it is driven as a GPU is.
    for disable in ["pipeline_cache", "pipeline_cache,cpu_tuning"] {
        swap_often(&builds, disable);
    }
}

fn swap_often(builds: &[PathBuf; 2], disable: &str) {
    let session = Session::load(&builds[0], &[]).unwrap();
    let device = session.open(0, &[("disable", disable)]).unwrap();
    session.swap(&builds[1]).unwrap();
    let other = session.plugin();
    session.swap(&builds[0]).unwrap();
    let before = footprint(&device);

    let launches = swap_under_load(&session, &device, builds, 200, Duration::from_millis(25));

    assert_eq!(footprint(&device), before);
    assert_eq!((before.mapped_plugins, other.module_uses()), (2, 0));
    let counters = session.scope().stats().counters;
    assert_eq!((counters["swaps"], counters["dispatches"]), (202, launches + 2));
}
