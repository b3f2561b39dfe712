//! A process of its own, because it counts the process's threads and descriptors.

mod common;

use common::*;
use maar_host::Session;

#[test]
fn two_hundred_swaps_under_four_threads_lose_and_leak_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let builds = two_builds("vulkan", folder.path());
    let session = Session::load(&builds[0], &[("disable", "pipeline_cache")]).unwrap();
    let device = session.open(0, &[]).unwrap();
    let settled = || {
        let (kernel, buffer) = (add_kernel(&device), device.allocate(256).unwrap());
        add(&device, kernel, buffer, 1).unwrap();
        device.free(buffer).unwrap();
        device.trim().unwrap();
        (footprint(), device.counters().unwrap())
    };
    session.swap(&builds[1]).unwrap();
    let other = session.plugin();
    session.swap(&builds[0]).unwrap();
    let (footprint_before, before) = settled();

    let launches = swap_under_load(&session, &device, &builds, 200);

    let (footprint_after, after) = settled();
    assert_eq!(footprint_after, footprint_before);
    assert_eq!(footprint_after[2], 2);
    assert_eq!(after["dispatches"], before["dispatches"] + launches + 1);
    assert_eq!((after["live_buffers"], after["pooled_bytes"]), (0, before["pooled_bytes"]));
    assert_eq!(session.scope().stats().counters["swaps"], 202);
    assert_eq!(other.module_uses(), 0);
}
