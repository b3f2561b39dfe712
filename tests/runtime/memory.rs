//! The pool, and what new memory holds.

use crate::support::*;
use maar_host::{Region, abi};
use proptest::prelude::*;

const MIB: u64 = 1 << 20;

#[test]
fn allocating_again_calls_no_driver_and_waits_for_nothing() {
    let device = open_exact("null", &[]);
    let churn = || {
        for bytes in [1, 5000, MIB, 40 * MIB] {
            let buffer = device.allocate(bytes).unwrap();
            device.fill(buffer, 0, 1, 1).unwrap();
            device.free(buffer).unwrap();
        }
    };
    churn();
    assert_eq!(
        growth(&device, ["driver_allocations", "waits"], || (0..20).for_each(|_| churn())),
        [0, 0]
    );
}

#[test]
fn zeros_are_filled_only_when_they_can_be_seen() {
    for (plugin, off) in [("null", ""), ("vulkan", ""), ("vulkan", "mapped_memory")] {
        let device = open(plugin, &[("disable", off)]);
        let fills = |work: &dyn Fn(maar_host::Buffer), expected: &[u8]| {
            device.free(upload(&device, &[9; 10])).unwrap();
            device.sync().unwrap();
            let buffer = device.allocate_zeroed(10).unwrap();
            let [fills] = growth(&device, ["fills"], || {
                work(buffer);
                assert_eq!(download(&device, buffer, expected.len()), expected);
            });
            device.free(buffer).unwrap();
            fills
        };
        let source = upload(&device, &[2; 10]);
        assert_eq!(fills(&|_| {}, &[]), 0);
        assert_eq!(fills(&|_| {}, &[0; 10]), 0);
        assert_eq!(fills(&|b| device.write(&[1; 10], b, &whole(10)).unwrap(), &[1; 10]), 0);
        assert_eq!(fills(&|b| device.copy(source, b, &whole(10)).unwrap(), &[2; 10]), 0);
        assert_eq!(fills(&|b| device.copy(b, b, &whole(10)).unwrap(), &[0; 10]), 1);
        assert_eq!(
            fills(&|b| device.write(&[1], b, &Region::contiguous(0, 1, 1)).unwrap(), &[0, 1, 0]),
            1
        );
    }
}

#[test]
fn plain_buffers_are_cleared_only_on_request() {
    for (setting, expected) in [("0", 9), ("1", 0)] {
        let device = open("null", &[("zero_fill", setting)]);
        device.free(upload(&device, &[9])).unwrap();
        device.sync().unwrap();
        assert_eq!(download(&device, device.allocate(1).unwrap(), 1), [expected]);
    }
}

#[test]
fn the_pool_stays_near_the_peak_that_was_live() {
    let phase = (10..27u32, 1..60usize, any::<u64>());
    let check = |phases: Vec<(u32, usize, u64)>| {
        let device = open_exact("null", &[]);
        for (bits, count, mut random) in phases {
            let allocate = |_| {
                random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                device.allocate((1 << bits) + (random >> 20) % (1 << bits)).unwrap()
            };
            Vec::from_iter((0..count).map(allocate))
                .into_iter()
                .for_each(|buffer| device.free(buffer).unwrap());
        }
        let (live, pooled) =
            (counter(&device, "peak_live_bytes"), counter(&device, "peak_pooled_bytes"));
        prop_assert!(pooled <= live + live / 4 + 32 * MIB, "{pooled} pooled for {live} live");
        device.trim().unwrap();
        prop_assert_eq!(counter(&device, "pooled_bytes"), 0);
        Ok(())
    };
    runner(60).run(&prop::collection::vec(phase, 1..8), check).unwrap();
}

#[test]
fn a_full_pool_is_trimmed_before_it_refuses_and_loses_nothing() {
    let device = open("vulkan", &[("pool_limit", "67108864")]);
    let kept = upload(&device, &[5; 100]);
    for bytes in [20 * MIB, 30 * MIB, 45 * MIB] {
        let buffer = device.allocate(bytes).unwrap();
        device.fill(buffer, 0, 64, 1).unwrap();
        device.free(buffer).unwrap();
    }
    for bytes in [60 * MIB, 1 << 48, u64::MAX] {
        let error = device.allocate(bytes).unwrap_err();
        assert_eq!(error.status, abi::MAAR_OUT_OF_MEMORY);
        for fact in [&format!("{bytes} bytes"), "100 bytes are in use", "67108864"] {
            assert!(error.message.contains(fact), "{error}");
        }
    }
    assert_eq!(download(&device, kept, 100), [5; 100]);
}

#[test]
fn the_drivers_count_of_allocations_is_never_passed() {
    let device = open("null", &[("slab_max", "256")]);
    (0..4096).for_each(|_| _ = device.allocate(1).unwrap());
    assert!(device.allocate(1).unwrap_err().message.contains("only 4096 allocations"));
}

#[test]
fn the_slab_settings_hold() {
    let device =
        open("null", &[("slab_max", "1048576"), ("slab_limit", "2"), ("size_multiple", "524288")]);
    (0..2).for_each(|_| _ = device.allocate(1).unwrap());
    assert_eq!(counter(&device, "pooled_bytes"), MIB);
    assert!(device.allocate(1).unwrap_err().message.contains("only 2 slabs"));
    assert!(device.allocate(MIB + 1).unwrap_err().message.contains("at most 1048576"));

    let device = open("null", &[("slab_min", "104857600")]);
    device.allocate(30 * MIB).unwrap();
    assert!(counter(&device, "pooled_bytes") >= 100 * MIB);
}

#[test]
fn a_loop_over_several_sizes_soon_calls_no_driver() {
    let phase = (16..27u32, 1..12usize, any::<u64>());
    let check = |phases: Vec<(u32, usize, u64)>| {
        let device = open_exact("null", &[]);
        let round = || {
            for &(bits, count, random) in &phases {
                let size = |i: usize| (1 << bits) + random.rotate_left(5 * i as u32) % (1 << bits);
                let buffers = Vec::from_iter((0..count).map(|i| device.allocate(size(i)).unwrap()));
                buffers.into_iter().for_each(|buffer| device.free(buffer).unwrap());
            }
        };
        (0..4).for_each(|_| round());
        prop_assert_eq!(
            growth(&device, ["driver_allocations"], || (0..3).for_each(|_| round())),
            [0]
        );
        let (live, pooled) =
            (counter(&device, "peak_live_bytes"), counter(&device, "peak_pooled_bytes"));
        prop_assert!(pooled <= live + live / 4 + 32 * MIB, "{pooled} pooled for {live} live");
        Ok(())
    };
    runner(200).run(&prop::collection::vec(phase, 2..6), check).unwrap();
}

#[test]
fn an_idle_device_gives_back_what_no_buffer_needs() {
    let device = open("null", &[("pool_idle_ms", "20")]);
    let kept = upload(&device, &[5; 100]);
    device.free(upload(&device, &vec![1; 40 * MIB as usize])).unwrap();
    device.sync().unwrap();
    eventually(|| {
        counter(&device, "pooled_bytes") <= 32 * MIB && counter(&device, "staging_bytes") == 0
    });
    assert_eq!(download(&device, kept, 100), [5; 100]);
}

#[test]
fn staging_gets_the_room_of_unused_slabs() {
    let device = open("null", &[("slab_max", "256")]);
    let buffers = Vec::from_iter((0..4096).map(|_| device.allocate(1).unwrap()));
    buffers[1..].iter().for_each(|&buffer| device.free(buffer).unwrap());
    device.write(&[3], buffers[0], &whole(1)).unwrap();
    assert_eq!(download(&device, buffers[0], 1), [3]);
}

#[test]
fn rounding_never_takes_a_slab_past_its_largest_size() {
    let device = open("null", &[("slab_max", "1000000")]);
    device.allocate(999_999).unwrap();
    assert_eq!(counter(&device, "pooled_bytes"), 1_000_000);
}
