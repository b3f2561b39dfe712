//! Drivers that fail.

use crate::support::*;
use maar_host::abi::{self, MaarDimension};
use maar_host::{Device, Region};

/// Uses every route, and checks every result.
fn workload(device: &Device, kernels_run: bool) {
    const WORDS: usize = 20_000;
    let add = again(|| Add::new(device));
    let data = bytes_of([3]).repeat(WORDS);
    let [source, target] = [(); 2].map(|()| again(|| device.allocate_zeroed(WORDS as u64 * 4)));
    again(|| device.write(&data, source, &whole(data.len())));
    again(|| device.write(&bytes_of([7]), source, &whole(4)));
    (0..10).for_each(|_| again(|| add.run(device, source, source, 2, 1)));
    let spread = MaarDimension { extent: 20, source_stride: 4, target_stride: 8 };
    again(|| device.copy(source, target, &Region { dimensions: [spread][..].into(), ..whole(4) }));
    let mut read = vec![0; data.len()];
    again(|| device.read(target, &mut read, &whole(data.len())));
    let added = if kernels_run { 10 } else { 0 };
    assert_eq!(read[..24], bytes_of([7 + added, 0, 3 + added, 0, 3, 0]));
    device.free(source).unwrap();
    device.free(target).unwrap();
    again(|| device.trim());
    assert_eq!(
        ["live_buffers", "pooled_bytes", "staging_bytes"].map(|name| counter(device, name)),
        [0; 3]
    );
}

/// The validation layer reports any object that is left when a device closes.
#[test]
fn each_driver_call_may_fail_and_the_next_try_works() {
    for (plugin, off) in [
        ("null", ""),
        ("vulkan", FALLBACKS[1]),
        ("vulkan", "addresses,push_descriptors,timeline,pipeline_cache"),
    ] {
        let healthy = open_exact(plugin, &[("disable", off)]);
        workload(&healthy, plugin != "null");
        let calls = counter(&healthy, "driver_calls");
        assert!(calls >= 10, "{calls}");
        for call in 1..=calls {
            match try_open(
                plugin,
                &[("deterministic", "1"), ("disable", off), ("fault_call", &call.to_string())],
            ) {
                Ok(device) => workload(&device, plugin != "null"),
                Err(error) => assert!(error.message.contains("injected") && call <= 2, "{error}"),
            }
        }
    }
}

#[test]
fn a_lost_device_names_its_kernels_and_a_new_one_works() {
    let device = open_exact("vulkan", &[("fault_lose", "1")]);
    let buffer = device.allocate_zeroed(4).unwrap();
    Add::new(&device).unwrap().run(&device, buffer, buffer, 1, 1).unwrap();
    for error in [device.sync().unwrap_err(), device.allocate(4).unwrap_err()] {
        assert!(
            error.status == abi::MAAR_DEVICE_LOST && error.message.contains("\"main\""),
            "{error}"
        );
    }
    device.free(buffer).unwrap();
    device.close().unwrap();
    workload(&open("vulkan", &[]), true);
}
