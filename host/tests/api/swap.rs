//! Hot swap.

use crate::common::*;
use crate::*;
use maar_host::Buffer;
use maar_host::abi::*;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

/// Buffers of every shape that a swap must carry, each with its contents.
pub(crate) fn awkward_buffers(device: &Device) -> Vec<(Buffer, Vec<u8>)> {
    let mut all = Vec::new();
    for (seed, bytes) in [0, 1, 1001, 70_001, 1_100_001].into_iter().enumerate() {
        all.push((upload(device, &pattern(seed, bytes)), pattern(seed, bytes)));
    }
    for keep_parent in [true, false] {
        let bytes = pattern(9, 200_000);
        let parent = upload(device, &bytes);
        for range in [3..50, 40..90_000, 45..60, 150_000..150_000, 199_999..200_000] {
            let view = device.view(parent, range.start as u64, range.len() as u64).unwrap();
            all.push((view, bytes[range].to_vec()));
        }
        let outer = device.view(parent, 100_001, 99).unwrap();
        all.push((device.view(outer, 7, 11).unwrap(), bytes[100_008..100_019].to_vec()));
        device.free(outer).unwrap();
        if keep_parent { all.push((parent, bytes)) } else { device.free(parent).unwrap() }
    }
    all
}

#[track_caller]
pub(crate) fn assert_intact(device: &Device, buffers: &[(Buffer, Vec<u8>)]) {
    for (index, (buffer, bytes)) in buffers.iter().enumerate() {
        assert!(download(device, *buffer, bytes.len()) == *bytes, "buffer {index} changed");
    }
}

#[test]
fn a_build_written_over_the_same_path_brings_its_behaviour() {
    let folder = tempfile::tempdir().unwrap();
    let path = wrapper(folder.path(), "first", &[]);
    let (session, device) = open(&path);
    let buffer = device.allocate(2).unwrap();
    device.fill(buffer, 0, 2, 10).unwrap();

    let second = wrapper(folder.path(), "second", &["-DFILL_BIAS=5"]);
    std::fs::write(&path, std::fs::read(second).unwrap()).unwrap();
    assert_eq!(session.scope().stats().build_id, "first");
    session.swap(&path).unwrap();

    device.fill(buffer, 1, 1, 10).unwrap();
    assert_eq!(download(&device, buffer, 2), [10, 15]);
    assert_eq!(session.scope().stats().build_id, "second");
}

#[test]
fn buffers_views_and_kernels_cross_between_plugins() {
    let (session, device) = open("vulkan");
    let mut buffers = awkward_buffers(&device);
    let large = pattern(5, (70 << 20) + 3);
    buffers.push((upload(&device, &large), large));
    buffers.extend((0..300).map(|seed| (upload(&device, &pattern(seed, 33)), pattern(seed, 33))));
    let (kernel, sums) = (add_kernel(&device), device.allocate_zeroed(256).unwrap());
    add(&device, kernel, sums, 1).unwrap();

    session.swap("null").unwrap();
    assert_eq!(device.properties().unwrap().name(), "null 0");
    add(&device, kernel, sums, 10).unwrap(); // The null plugin runs no kernel.
    session.swap("vulkan").unwrap();
    add(&device, kernel, sums, 100).unwrap();

    assert_eq!(download(&device, sums, 256), 101_u32.to_ne_bytes().repeat(64));
    assert_intact(&device, &buffers);
}

#[test]
fn calls_go_on_while_large_buffers_are_copied_and_their_changes_are_kept() {
    const BYTES: usize = 1 << 20;
    let folder = tempfile::tempdir().unwrap();
    let path = wrapper(folder.path(), "slow", &[]);
    let session = Session::load("null", &[]).unwrap();
    let device = session.open(0, &[]).unwrap();
    let [changed, orphaned, freed, idle] =
        [0, 1, 2, 3].map(|seed| upload(&device, &pattern(seed, BYTES)));
    let controls = controls(&Plugin::load(&path).unwrap());

    controls.hold.store(1, SeqCst);
    let (view, kernel) = std::thread::scope(|threads| {
        threads.spawn(|| session.swap(&path).unwrap());
        // Once it blocks, the first buffer has been read and the others have not.
        while controls.held.load(SeqCst) == 0 {
            std::thread::yield_now();
        }
        device.fill(device.view(changed, 0, 4).unwrap(), 0, 4, 7).unwrap();
        let made = (device.view(orphaned, 5, 9).unwrap(), add_kernel(&device));
        for buffer in [orphaned, freed] {
            device.free(buffer).unwrap();
        }
        controls.hold.store(0, SeqCst);
        made
    });

    let counters = device.counters().unwrap();
    assert_eq!((counters["live_buffers"], counters["downloaded_bytes"]), (4, 0));
    add(&device, kernel, idle, 1).unwrap();
    let filled = [&[7; 4], &pattern(0, BYTES)[4..]].concat();
    assert_intact(
        &device,
        &[(changed, filled), (view, pattern(1, 14)[5..].into()), (idle, pattern(3, BYTES))],
    );
}

#[test]
fn views_of_a_freed_parent_still_share_their_memory() {
    let (session, device) = open("null");
    let parent = upload(&device, &[0, 1, 2, 3, 4, 5]);
    let [left, right] = [1, 3].map(|offset| device.view(parent, offset, 3).unwrap());
    device.free(parent).unwrap();
    session.move_to_device(1).unwrap();
    session.move_to_device(0).unwrap();
    device.fill(left, 0, 3, 9).unwrap();
    assert_eq!(download(&device, right, 3), [9, 4, 5]);
    for view in [left, right] {
        device.free(view).unwrap();
    }
    assert_eq!(device.counters().unwrap()["live_bytes"], 0);
}

#[test]
fn counters_tickets_marks_and_the_command_log_carry_on() {
    let (session, device) = open("null");
    let log = Arc::new(Mutex::new(String::new()));
    let sink = log.clone();
    device.set_command_log(0, move |command| sink.lock().unwrap().push_str(command)).unwrap();
    let (kernel, buffer) = (add_kernel(&device), upload(&device, &[0; 256]));
    add(&device, kernel, buffer, 1).unwrap();
    let (mark, ticket) = (device.mark().unwrap(), device.flush().unwrap());
    let (time, before) = (device.mark_time(mark).unwrap(), device.counters().unwrap());

    session.move_to_device(1).unwrap();

    assert_eq!(device.properties().unwrap().name(), "null 1");
    let after = device.counters().unwrap();
    for name in [
        "dispatches",
        "submits",
        "uploaded_bytes",
        "downloaded_bytes",
        "allocations",
        "live_buffers",
        "live_programs",
    ] {
        assert_eq!(after[name], before[name], "{name}");
    }
    add(&device, kernel, buffer, 1).unwrap();
    let later = device.flush().unwrap();
    assert!(later > ticket);
    for ticket in [ticket, later] {
        device.wait(ticket, None).unwrap();
    }
    assert_eq!(device.mark_time(mark), Ok(time));
    assert!(device.mark_time(device.mark().unwrap()).unwrap() > time);
    assert_eq!(device.counters().unwrap()["dispatches"], 2);
    assert_eq!(log.lock().unwrap().matches("\"dispatch\"").count(), 2);
}

#[test]
fn host_memory_stays_registered() {
    let session = Session::load("null", &[]).unwrap();
    let mut memory = session.scope().allocate_host_memory(4 << 20).unwrap();
    memory.copy_from_slice(&pattern(1, 4 << 20));
    let device = session.open(0, &[]).unwrap();
    let log = Arc::new(Mutex::new(String::new()));
    let sink = log.clone();
    device.set_command_log(0, move |command| sink.lock().unwrap().push_str(command)).unwrap();
    for index in [1, 0] {
        let buffer = upload(&device, &memory);
        device.sync().unwrap();
        assert!(std::mem::take(&mut *log.lock().unwrap()).contains(r#""memory":"h"#));
        session.move_to_device(index).unwrap();
        assert!(download(&device, buffer, memory.len()) == *memory);
    }
}

#[test]
fn a_failure_at_any_step_leaves_the_old_build_serving() {
    fail_each_step("null", [0, 1], [10, 50]);
}

#[test]
fn a_failure_at_any_step_in_place_does_too() {
    fail_each_step("vulkan", [0, 0], [12, 12]);
}

/// `least` says how many steps there are at least, in the old build and in the new.
fn fail_each_step(inner: &str, indices: [u32; 2], least: [usize; 2]) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(maar_host::find_plugin(inner).unwrap(), folder.path().join("inner.so")).unwrap();
    let paths = ["old", "new"].map(|name| wrapper(folder.path(), name, &[]));
    let session = Session::load(&paths[0], &[]).unwrap();
    let plugins = paths.each_ref().map(|path| Plugin::load(path).unwrap());
    let devices =
        indices.map(|index| session.open(index, &[("disable", "pipeline_cache")]).unwrap());
    let contents = devices.each_ref().map(|device| (awkward_buffers(device), add_kernel(device)));
    let launch = |device, (buffers, kernel): &(Vec<(Buffer, _)>, _)| {
        add(device, *kernel, buffers[2].0, 0).unwrap()
    };
    devices.iter().zip(&contents).for_each(|(device, held)| launch(device, held));
    // Both builds wrap one module, so anything that either leaves behind shows here.
    let uses = plugins[0].module_uses();

    for (failing, least) in plugins.iter().zip(least) {
        let mut spared = 0;
        let failures = (1..).take_while(|&step| {
            controls(failing).countdown.store(step, SeqCst);
            let swapped = session.swap(&paths[1]);
            if controls(failing).countdown.swap(0, SeqCst) > 0 {
                swapped.unwrap();
                return false;
            }
            // The wait ahead of the pause may fail, since the pause waits again.
            if swapped.is_ok() && inner == "vulkan" && failing.build_id() == "old" {
                session.swap(&paths[0]).unwrap();
                spared += 1;
                return true;
            }
            assert_fails(swapped, MAAR_DRIVER_ERROR, "new.so: injected failure");
            assert_eq!((session.plugin().build_id(), failing.module_uses()), ("old", uses));
            for (device, held) in devices.iter().zip(&contents) {
                assert_intact(device, &held.0);
                launch(device, held);
            }
            true
        });
        assert!(failures.count() >= least && spared <= devices.len());
        assert_eq!(session.plugin().build_id(), "new");
        session.swap(&paths[0]).unwrap();
    }
}

#[test]
fn a_missing_file_or_device_changes_nothing() {
    let (session, device) = open("null");
    let buffers = awkward_buffers(&device);
    assert_fails(session.swap("./missing.so"), MAAR_IO_ERROR, "missing.so");
    assert_fails(session.move_to_device(2), MAAR_NO_DEVICE, "can't move to device 2");
    assert_intact(&device, &buffers);
    assert_eq!(session.scope().stats().counters["swaps"], 0);
}

#[test]
fn native_handles_hold_off_a_swap_that_must_copy() {
    let (session, device) = open("vulkan");
    let (lender_session, lender) = open("vulkan");
    let refused = |session: &Session| {
        assert_fails(session.swap("null"), MAAR_INVALID_STATE, "native handles");
        assert_fails(session.swap("null"), MAAR_INVALID_STATE, "since the new build lacks");
    };

    let buffer = device.allocate(256).unwrap();
    let native = device.export_buffer(buffer).unwrap();
    refused(&session);
    // SAFETY: the exported buffer outlives the wrapped one and its view.
    let wrapped = unsafe { device.wrap_buffer(&native) }.unwrap();
    let view = device.view(wrapped, 0, 4).unwrap();
    for buffer in [wrapped, buffer] {
        device.free(buffer).unwrap();
    }
    refused(&session);
    device.free(view).unwrap();
    session.swap("null").unwrap();
    session.swap("vulkan").unwrap();

    // SAFETY: the lender outlives the adopted device.
    let adopted = unsafe { session.adopt(&lender.export_device().unwrap(), &[]) }.unwrap();
    refused(&lender_session);
    refused(&session);
    adopted.close().unwrap();
    session.swap("null").unwrap();
}
