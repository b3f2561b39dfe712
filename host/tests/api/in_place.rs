//! Swaps in which the new build takes the driver's objects over, on lavapipe.

use crate::common::*;
use crate::swap::{assert_intact, awkward_buffers};
use crate::*;
use maar_host::Buffer;
use maar_host::abi::*;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

/// A session on the first of two builds. Each test's are modules of its own.
struct Builds {
    session: Session,
    paths: [PathBuf; 2],
    folder: tempfile::TempDir,
}

impl Builds {
    fn new(disable: &str) -> Self {
        let (folder, thread) = (tempfile::tempdir().unwrap(), std::thread::current());
        let (paths, disable) =
            (two_builds("vulkan", folder.path()), format!("pipeline_cache,{disable}"));
        let settings = [("test", thread.name().unwrap()), ("disable", &disable)];
        Self { session: Session::load(&paths[0], &settings).unwrap(), paths, folder }
    }

    /// To the build that doesn't serve.
    fn swap(&self) -> Result<()> {
        self.session.swap(&self.paths[usize::from(self.session.plugin().path() == self.paths[0])])
    }

    /// A third build, with the flags of `wrapper`.
    fn wrapped(&self, flags: &[&str]) -> PathBuf {
        std::fs::copy(&self.paths[0], self.folder.path().join("inner.so")).unwrap();
        wrapper(self.folder.path(), "wrapped", flags)
    }
}

fn counter(device: &Device, name: &str) -> u64 {
    device.counters().unwrap()[name]
}

/// Says whether the old device had to read its buffers for the swap.
fn copies(device: &Device, swap: impl FnOnce() -> Result<()>) -> bool {
    device.sync().unwrap();
    let log = Arc::new(Mutex::new(String::new()));
    let sink = log.clone();
    device.set_command_log(0, move |command| sink.lock().unwrap().push_str(command)).unwrap();
    swap().unwrap();
    log.lock().unwrap().contains("\"copy\"")
}

fn sum(device: &Device, buffer: Buffer) -> u32 {
    let bytes = download(device, buffer, 256);
    assert_eq!(bytes, bytes[..4].repeat(64));
    u32::from_ne_bytes(*bytes.first_chunk().unwrap())
}

#[test]
fn nothing_is_copied_or_allocated_and_holes_stay_in_the_pool() {
    for disable in ["", "cpu_tuning,mapped_memory", "vulkan12,transfer_queue"] {
        let builds = Builds::new(disable);
        let device = builds.session.open(0, &[]).unwrap();
        let mut buffers = awkward_buffers(&device);
        buffers.push((upload(&device, &pattern(5, 9 << 20)), pattern(5, 9 << 20)));
        let (mut first, held) = (None, ["pooled_bytes", "staging_bytes", "driver_allocations"]);
        for seed in 0..6 {
            // Each round leaves a survivor, and a hole that the next build must find.
            let passing = upload(&device, &pattern(seed, 5 << 20));
            buffers.push((upload(&device, &pattern(seed, 99)), pattern(seed, 99)));
            device.free(passing).unwrap();
            buffers.push((device.allocate_zeroed(777).unwrap(), vec![0; 777]));
            let live = counter(&device, "live_bytes");
            assert!(!copies(&device, || builds.swap()));
            assert_intact(&device, &buffers);
            assert_eq!(counter(&device, "live_bytes"), live);
            let held = held.map(|name| counter(&device, name));
            assert_eq!(*first.get_or_insert(held), held, "{disable}");
        }
        buffers.into_iter().for_each(|(buffer, _)| device.free(buffer).unwrap());
        device.trim().unwrap();
        assert_eq!(counter(&device, "pooled_bytes"), 0);
    }
}

#[test]
fn blocks_of_another_size_are_not_taken_for_larger_ones() {
    let builds = Builds::new("");
    let device = builds.session.open(0, &[]).unwrap();
    // The next build is told that the first block ends where no class of sizes does.
    let [odd, gap] = [8192, 256].map(|bytes| device.allocate(bytes).unwrap());
    let neighbour = (upload(&device, &pattern(1, 256)), pattern(1, 256));
    device.free(gap).unwrap();
    let tamper = "-DTAMPER=((MaarLentAllocation *)inventory->allocations)->block_bytes += 256";
    assert!(!copies(&device, || builds.session.swap(builds.wrapped(&[tamper]))));
    device.free(odd).unwrap();
    let sizes = [8192, 8448, 8704].into_iter().enumerate();
    let mut buffers =
        Vec::from_iter(sizes.map(|(i, n)| (upload(&device, &pattern(i, n)), pattern(i, n))));
    buffers.push(neighbour);
    assert_intact(&device, &buffers);
    assert!(!copies(&device, || builds.swap()));
    assert_intact(&device, &buffers);
}

#[test]
fn pipelines_are_compiled_before_the_switch_while_calls_go_on() {
    for disable in ["", "handover"] {
        let builds = Builds::new(disable);
        let (device, path) = (builds.session.open(0, &[]).unwrap(), builds.wrapped(&[]));
        let (kernel, late) = (add_kernel(&device), add_kernel(&device));
        let parent = device.allocate_zeroed(1024).unwrap();
        // These two are bound in different ways, so each has a pipeline.
        let views = [0, 260].map(|offset| device.view(parent, offset, 256).unwrap());
        views.iter().for_each(|&view| add(&device, kernel, view, 1).unwrap());
        let session = &builds.session;
        session.swap(&path).unwrap();
        let controls = controls(&session.plugin());
        builds.swap().unwrap();

        controls.hold.store(1, SeqCst);
        std::thread::scope(|threads| {
            threads.spawn(|| session.swap(&path).unwrap());
            while controls.held.load(SeqCst) == 0 {
                std::thread::yield_now();
            }
            add(&device, late, views[0], 10).unwrap();
            controls.hold.store(0, SeqCst);
        });

        views.iter().for_each(|&view| add(&device, kernel, view, 100).unwrap());
        add(&device, late, views[0], 1000).unwrap();
        assert_eq!(views.map(|view| sum(&device, view)), [1111, 101]);
        assert_eq!(counter(&device, "compilations"), 3);
    }
}

#[test]
fn a_build_that_needs_more_of_the_device_gets_copies_and_one_that_needs_less_does_not() {
    for path in ["timeline", "push_descriptors", "addresses", "vulkan12"] {
        let builds = Builds::new(path);
        let device = builds.session.open(0, &[]).unwrap();
        let buffers = awkward_buffers(&device);
        let mut swap_with = |disable: &str| {
            builds.session.configure(&[("disable", &format!("pipeline_cache,{disable}"))]).unwrap();
            let copied = copies(&device, || builds.swap());
            assert_intact(&device, &buffers);
            copied
        };
        // The device keeps its features, but slabs that are made meanwhile have no addresses.
        let expected = match path {
            "addresses" => [true, false, true],
            "vulkan12" => [true; 3],
            _ => [true, false, false],
        };
        assert_eq!(["", path, ""].map(&mut swap_with), expected, "{path}");
    }
}

#[test]
fn a_build_that_cannot_keep_the_blocks_gets_copies() {
    let builds = Builds::new("");
    let device = builds.session.open(0, &[]).unwrap();
    let buffers = awkward_buffers(&device);
    let path =
        builds.wrapped(&["-DTAMPER=((MaarLentAllocation *)inventory->allocations)->offset++"]);
    assert!(copies(&device, || builds.session.swap(&path)));
    assert_intact(&device, &buffers);
}

#[test]
fn a_build_without_the_extension_gets_copies_and_gives_them() {
    let builds = Builds::new("");
    let device = builds.session.open(0, &[]).unwrap();
    let buffers = awkward_buffers(&device);
    for path in [&builds.wrapped(&["-DCOPIES"]), &builds.paths[0]] {
        assert!(copies(&device, || builds.session.swap(path)));
        assert_intact(&device, &buffers);
    }
}

#[test]
fn a_failure_of_any_driver_call_of_the_new_build_leaves_the_old_one_serving() {
    let builds = Builds::new("");
    let device = builds.session.open(0, &[]).unwrap();
    let (buffers, kernel) = (awkward_buffers(&device), add_kernel(&device));
    let (sums, old) = (device.allocate_zeroed(256).unwrap(), builds.session.plugin());
    let failures = (1..).take_while(|call: &u32| {
        add(&device, kernel, sums, 1).unwrap();
        builds.session.configure(&[("fault_call", &call.to_string())]).unwrap();
        let Err(error) = builds.swap() else { return false };
        assert!(error.message.contains("injected") && builds.session.plugin().path() == old.path());
        assert_intact(&device, &buffers);
        assert_eq!(sum(&device, sums), *call);
        true
    });
    assert!(failures.count() > 20);
}

#[test]
fn native_handles_stay_the_same() {
    let builds = Builds::new("");
    let device = builds.session.open(0, &[]).unwrap();
    let (kernel, buffer) = (add_kernel(&device), device.allocate_zeroed(512).unwrap());
    let handles = || (device.export_device().unwrap(), device.export_buffer(buffer).unwrap());
    let before = handles();
    // SAFETY: the exported buffer outlives the wrapped one and its view.
    let wrapped = unsafe { device.wrap_buffer(&before.1) }.unwrap();
    let view = device.view(wrapped, 256, 256).unwrap();
    device.free(wrapped).unwrap();
    let second_half = device.view(buffer, 256, 256).unwrap();
    for round in 1..=3 {
        add(&device, kernel, view, 1).unwrap();
        builds.swap().unwrap();
        add(&device, kernel, second_half, 10).unwrap();
        assert_eq!((handles(), sum(&device, view)), (before, 11 * round));
    }
    assert_eq!(counter(&device, "compilations"), 1);
}

#[test]
fn the_applications_queue_gets_no_work_from_a_swap() {
    let (_, lender) = open("vulkan");
    let builds = Builds::new("");
    // SAFETY: the lender outlives the adopted device.
    let device = unsafe { builds.session.adopt(&lender.export_device().unwrap(), &[]) }.unwrap();
    let (kernel, sums) = (add_kernel(&device), device.allocate_zeroed(256).unwrap());
    add(&device, kernel, sums, 1).unwrap();
    assert_fails(builds.swap(), MAAR_INVALID_STATE, "Flush it first");
    assert_eq!(counter(&device, "submits"), 0);

    device.flush().unwrap();
    let unfilled = device.allocate_zeroed(256).unwrap();
    builds.swap().unwrap();
    assert_eq!(counter(&device, "submits"), 1);
    [sums, unfilled].into_iter().for_each(|buffer| add(&device, kernel, buffer, 2).unwrap());
    assert_eq!([sum(&device, sums), sum(&device, unfilled)], [3, 2]);
    device.close().unwrap();
    assert_eq!(download(&lender, upload(&lender, &[7]), 1), [7]);
}

#[test]
fn host_memory_stays_registered_and_can_be_freed() {
    let builds = Builds::new("cpu_tuning,mapped_memory");
    let mut memory = builds.session.scope().allocate_host_memory(1 << 20).unwrap();
    memory.copy_from_slice(&pattern(1, 1 << 20));
    let device = builds.session.open(0, &[]).unwrap();
    for _ in 0..2 {
        builds.swap().unwrap();
        let buffer = upload(&device, &memory);
        memory.fill(0);
        device.read(buffer, &mut memory, &Region::contiguous(0, 0, 1 << 20)).unwrap();
        assert!(*memory == *pattern(1, 1 << 20) && counter(&device, "staging_bytes") == 0);
    }
    drop(memory);
    builds.swap().unwrap();
}

#[test]
fn devices_that_share_an_instance_close_in_any_order_even_during_a_swap() {
    let builds = Builds::new("");
    let path = builds.wrapped(&[]);
    let devices = [0; 3].map(|index| builds.session.open(index, &[]).unwrap());
    let buffers = devices.each_ref().map(awkward_buffers);
    add(&devices[0], add_kernel(&devices[0]), buffers[0][2].0, 0).unwrap();
    builds.session.swap(&path).unwrap();
    let controls = controls(&builds.session.plugin());
    builds.swap().unwrap();

    controls.hold.store(1, SeqCst);
    std::thread::scope(|threads| {
        threads.spawn(|| builds.session.swap(&path).unwrap());
        while controls.held.load(SeqCst) == 0 {
            std::thread::yield_now();
        }
        devices[0].close().unwrap();
        controls.hold.store(0, SeqCst);
    });
    let fresh = builds.session.open(0, &[]).unwrap();
    devices[2].close().unwrap();
    builds.swap().unwrap();
    assert_intact(&devices[1], &buffers[1]);
    assert_intact(&fresh, &awkward_buffers(&fresh));
}
