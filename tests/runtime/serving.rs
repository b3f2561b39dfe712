//! Work that overlaps: reads beside kernels, builds beside launches, and the timer's thread.

use crate::support::*;
use maar_host::{Buffer, Device, Region, abi};

const LARGE: usize = 9 << 20;

/// Enough threads for the schedule to take the kernel for a long one. They do nothing.
fn launch_long(device: &Device, add: Add, buffer: Buffer) {
    let launch = maar_host::Launch::new(add.0, [1024, 256, 1]);
    let bindings = [buffer.into(); 2];
    device.run(&maar_host::Launch { bindings: &bindings, scalars: &[0; 12], ..launch }).unwrap();
}

#[test]
fn independent_chains_share_barriers() {
    let device = open_exact("null", &[]);
    let add = Add::new(&device).unwrap();
    for _ in 0..8 {
        // Each chain frees its buffers, and those of the next must not tie it to this one.
        let buffer = device.allocate(256).unwrap();
        (0..1000).for_each(|_| add.run(&device, buffer, buffer, 64, 1).unwrap());
        device.free(buffer).unwrap();
    }
    device.sync().unwrap();
    assert!(counter(&device, "barriers") < 1500, "{}", counter(&device, "barriers"));
}

#[test]
fn a_read_submits_only_what_it_depends_on() {
    let device = open_exact("null", &[("fault_late", "1"), ("disable", "transfer_queue")]);
    let (add, bulk) = (Add::new(&device).unwrap(), device.allocate(256).unwrap());
    let log = command_log(&device);
    (0..40).for_each(|_| launch_long(&device, add, bulk));
    let before = log.lock().unwrap().len();
    let (source, target) = (upload(&device, &[7; 64]), device.allocate(64).unwrap());
    device.copy(source, target, &whole(64)).unwrap();
    assert_eq!(download(&device, target, 64), [7; 64]);
    let kernels =
        |from: usize| log.lock().unwrap()[from..].iter().filter(|c| c["op"] == "dispatch").count();
    assert!(kernels(before) == 0 && kernels(0) < 10);
    device.sync().unwrap();
    assert_eq!(kernels(0), 40);
}

#[test]
fn copies_go_around_unrelated_kernels() {
    let gpu_like = "mapped_memory,cpu_tuning";
    for (plugin, off) in
        [("null", ""), ("vulkan", gpu_like), ("vulkan", "mapped_memory,cpu_tuning,timeline")]
    {
        let device = open_exact(plugin, &[("fault_late", "1"), ("disable", off)]);
        let (add, bulk) = (Add::new(&device).unwrap(), device.allocate(256).unwrap());
        let log = command_log(&device);
        launch_long(&device, add, bulk);
        device.flush().unwrap();
        let data = pattern(LARGE, 1);
        let buffer = upload(&device, &data);
        assert!(
            download(&device, buffer, LARGE) == data && download(&device, buffer, 9) == data[..9]
        );
        let zeros = device.allocate_zeroed(100).unwrap();
        assert_eq!(download(&device, zeros, 100), [0; 100]);
        let log = log.lock().unwrap();
        let queues = Vec::from_iter(
            log.iter().filter(|c| c["op"] == "batch").map(|c| c["queue"] == "transfer"),
        );
        assert_eq!(queues, [false, true, true, true, true, true, true, true], "{plugin} {off}");
    }
}

#[test]
fn kernels_that_follow_each_other_are_built_together() {
    for (off, in_background) in [("", 5), ("parallel_compile", 0)] {
        let device = open("vulkan", &[("disable", off)]);
        let buffer = device.allocate_zeroed(4).unwrap();
        (0..6).for_each(|_| Add::new(&device).unwrap().run(&device, buffer, buffer, 1, 1).unwrap());
        assert_eq!(read_words(&device, buffer, 1), [6]);
        let has_cores = std::thread::available_parallelism().unwrap().get() > 1;
        assert_eq!(
            counter(&device, "background_compilations"),
            in_background * u64::from(has_cores)
        );
    }
}

#[test]
fn a_build_that_fails_late_is_named_by_the_next_wait() {
    let device = open("vulkan", &[("fault_compile", "2")]);
    let (buffer, adds) =
        (device.allocate_zeroed(4).unwrap(), [(); 2].map(|()| Add::new(&device).unwrap()));
    adds[0].run(&device, buffer, buffer, 1, 1).unwrap();
    // With nothing left to plan, no other thread notices the failure before the next launch is in.
    device.flush().unwrap();
    let error =
        adds[1].run(&device, buffer, buffer, 1, 10).and_then(|()| device.sync()).unwrap_err();
    assert!(error.message.contains("\"main\"") && error.message.contains("injected"), "{error}");
    adds[1].run(&device, buffer, buffer, 1, 100).unwrap();
    assert_eq!(read_words(&device, buffer, 1), [101]);
}

#[test]
fn a_copy_goes_by_rows_if_its_kernel_fails_to_compile() {
    let device = open("vulkan", &[("fault_compile", "1")]);
    let (source, target) = (upload(&device, &bytes_of(0..40)), device.allocate(80).unwrap());
    let every_other = abi::MaarDimension { extent: 20, source_stride: 8, target_stride: 4 };
    device
        .copy(source, target, &Region { dimensions: [every_other][..].into(), ..whole(4) })
        .unwrap();
    assert_eq!(read_words(&device, target, 20), Vec::from_iter((0..40).step_by(2)));
    assert!(counter(&device, "copy_regions") >= 20);
}

#[test]
fn a_loss_or_a_panic_on_the_timers_thread_ends_the_device() {
    for (fault, cause) in [(("fault_lose", "1"), "injected"), (("fault_panic", "3"), "panicked")] {
        let device = open("null", &[fault]);
        let buffer = device.allocate(4).unwrap();
        device.fill(buffer, 0, 4, 1).unwrap();
        // A view makes no submit of its own.
        eventually(|| device.view(buffer, 0, 4).is_err());
        let error = device.sync().unwrap_err();
        assert!(error.status == abi::MAAR_DEVICE_LOST && error.message.contains(cause), "{error}");
        assert!(counter(&device, "submits") <= 1);
        device.free(buffer).unwrap();
    }
}

#[test]
fn a_panic_in_a_call_ends_the_device() {
    let device = open("null", &[("fault_panic", "2")]);
    assert_eq!(device.allocate(4).unwrap_err().status, abi::MAAR_INTERNAL);
    assert_eq!(device.allocate(4).unwrap_err().status, abi::MAAR_DEVICE_LOST);
    device.close().unwrap();
}

#[test]
fn rows_that_overlap_in_a_large_read_are_written_in_order() {
    let device = open("vulkan", &[("copy_threads", "8")]);
    let (rows, row) = (4096, 1024);
    let data = pattern(rows * row, 3);
    let same_place =
        abi::MaarDimension { extent: rows as u64, source_stride: row as i64, target_stride: 0 };
    let (buffer, mut read) = (upload(&device, &data), vec![0; row]);
    for _ in 0..20 {
        device
            .read(buffer, &mut read, &Region { dimensions: [same_place][..].into(), ..whole(row) })
            .unwrap();
        assert_eq!(read, data[(rows - 1) * row..]);
    }
}
