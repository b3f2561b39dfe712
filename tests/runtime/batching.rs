//! How many submits, barriers and allocations the common patterns take.

use crate::support::*;
use maar_host::{Region, abi};

#[test]
fn a_thousand_dependent_launches_share_a_few_submits() {
    let device = open_exact("null", &[]);
    let (add, buffer) = (Add::new(&device).unwrap(), device.allocate(256).unwrap());
    let [submits, barriers, waits, compilations] =
        growth(&device, ["submits", "barriers", "waits", "compilations"], || {
            (0..1000).for_each(|i| add.run(&device, buffer, buffer, 64, i).unwrap());
            device.sync().unwrap();
        });
    assert!(submits <= 12, "{submits}");
    assert_eq!([barriers, waits, compilations], [999, 1, 1]);
}

#[test]
fn launches_that_share_only_an_input_need_no_barrier() {
    let device = open_exact("null", &[]);
    let (add, input) = (Add::new(&device).unwrap(), device.allocate(256).unwrap());
    let outputs = device.allocate(500 * 100).unwrap();
    for i in 0..500 {
        add.run(&device, input, device.view(outputs, i * 100, 100).unwrap(), 25, 1).unwrap();
    }
    device.sync().unwrap();
    assert_eq!([counter(&device, "dispatches"), counter(&device, "barriers")], [500, 0]);
}

#[test]
fn a_small_round_trip_is_one_submit() {
    for off in FALLBACKS {
        let device = open_exact("vulkan", &[("disable", off)]);
        let (add, target) = (Add::new(&device).unwrap(), device.allocate_zeroed(4096).unwrap());
        let source = upload(&device, &bytes_of(0..1024));
        add.run(&device, source, target, 1024, 5).unwrap();
        assert_eq!(read_words(&device, target, 1024), Vec::from_iter(5..1029));
        assert_eq!([counter(&device, "submits"), counter(&device, "waits")], [1, 1]);
    }
}

#[test]
fn repeated_work_reuses_its_commands_and_sees_new_data() {
    for off in &FALLBACKS[..3] {
        let device = open_exact("vulkan", &[("disable", off)]);
        let (add, buffer) = (Add::new(&device).unwrap(), device.allocate(4).unwrap());
        let round = |value: i32, addend: i32| {
            device.write(&value.to_ne_bytes(), buffer, &whole(4)).unwrap();
            add.run(&device, buffer, buffer, 1, addend).unwrap();
            assert_eq!(read_words(&device, buffer, 1), [value + addend]);
        };
        (0..10).for_each(|value| round(value, 1));
        assert_eq!(counter(&device, "reused_submits"), 8);
        round(0, 2);
        // New objects may take the ids of old ones, so a trim ends all reuse.
        device.trim().unwrap();
        round(0, 1);
        assert_eq!(counter(&device, "reused_submits"), 8);
    }
}

#[test]
fn work_whose_arguments_exceed_the_push_constants_is_reused_too() {
    const LAUNCHES: i32 = 40;
    let glsl = "
        layout(binding = 0) buffer S { int sum; };
        layout(binding = 1) uniform U { ivec4 terms[300]; };
        void main() { sum += terms[0].x + terms[299].w; }";
    for off in &FALLBACKS[..3] {
        let device = open_exact("vulkan", &[("disable", off)]);
        let kernel = kernel(&device, glsl, 1, 4800, 0).unwrap();
        let sum = device.allocate_zeroed(4).unwrap();
        let round = |first: i32| {
            for start in first..first + LAUNCHES {
                let (bindings, scalars) = (&[sum.into()], &bytes_of((start..).take(1200)));
                let launch = maar_host::Launch::new(kernel, [1; 3]);
                device.run(&maar_host::Launch { bindings, scalars, ..launch }).unwrap();
            }
            read_words(&device, sum, 1)[0]
        };
        let mut right = 0;
        let mut check = |first: i32| {
            right += (first..first + LAUNCHES).map(|start| 2 * start + 1199).sum::<i32>();
            assert_eq!(round(first), right);
        };
        [0, 0, 0, 100, 100].into_iter().for_each(&mut check);
        let again = || [0, 100, 0].into_iter().for_each(&mut check);
        let [submits, reused] = growth(&device, ["submits", "reused_submits"], again);
        assert!(reused == submits && submits >= 3, "{reused} of {submits}");
    }
}

#[test]
fn work_starts_when_the_host_stops_calling() {
    let device = open("null", &[]);
    let (add, buffer) = (Add::new(&device).unwrap(), device.allocate(4).unwrap());
    for submits in 1..=3 {
        add.run(&device, buffer, buffer, 1, 1).unwrap();
        eventually(|| counter(&device, "background_submits") == submits);
    }
}

/// A call that clears a backlog makes many driver calls, and gets further with each try.
fn until_it_works<T>(mut call: impl FnMut() -> maar_host::Result<T>) -> T {
    let is_injected = |error: &maar_host::Error| error.message.contains("injected");
    (0..1000)
        .map(|_| call())
        .find(|outcome| !outcome.as_ref().is_err_and(is_injected))
        .unwrap()
        .unwrap()
}

#[test]
fn a_stream_that_another_thread_submits_keeps_its_order_through_faults() {
    for every in ["0", "7"] {
        let device = open("null", &[("fault_every", every)]);
        let buffer = until_it_works(|| device.allocate(4 * 20_000));
        until_it_works(|| device.write(&bytes_of([42]), buffer, &whole(4)));
        for i in 1..20_000 {
            until_it_works(|| {
                device.copy(buffer, buffer, &Region::contiguous(4 * (i - 1), 4 * i, 4))
            });
        }
        let mut words = vec![0; 4 * 20_000];
        until_it_works(|| device.read(buffer, &mut words, &whole(4 * 20_000)));
        assert!(words == bytes_of([42]).repeat(20_000));
        assert_eq!(counter(&device, "copy_regions"), counter(&device, "copies"));
        assert!(counter(&device, "background_submits") > 0);
    }
}

#[test]
fn a_stream_of_new_launches_is_right_when_another_thread_records_it() {
    for off in ["cpu_tuning", "cpu_tuning,addresses,push_descriptors,timeline"] {
        let device = open("vulkan", &[("disable", off)]);
        let (add, buffer) = (Add::new(&device).unwrap(), device.allocate_zeroed(4).unwrap());
        for round in 1..=12 {
            (0..250).for_each(|i| add.run(&device, buffer, buffer, 1, round * i).unwrap());
            assert_eq!(read_words(&device, buffer, 1), [round * (round + 1) / 2 * 31_125]);
        }
        assert!(counter(&device, "background_submits") > 0);
    }
}

#[test]
fn a_producer_that_runs_ahead_is_held_back() {
    let device = open_exact("null", &[]);
    let (add, buffer) = (Add::new(&device).unwrap(), device.allocate(4).unwrap());
    (0..20_000).for_each(|_| add.run(&device, buffer, buffer, 1, 1).unwrap());
    assert!(counter(&device, "submits") - counter(&device, "waits") <= 16);
}

#[test]
fn threads_keep_their_own_order() {
    for off in &FALLBACKS[..3] {
        let device = open("vulkan", &[("disable", off)]);
        let add = Add::new(&device).unwrap();
        std::thread::scope(|scope| {
            for thread in 0..6 {
                let device = &device;
                scope.spawn(move || {
                    for round in 0..10 {
                        let words = 1 << (thread * 3);
                        let buffer = upload(device, &bytes_of([round]).repeat(words));
                        (0..8).for_each(|_| {
                            add.run(device, buffer, buffer, words as i32, 1).unwrap()
                        });
                        assert!(
                            download(device, buffer, words * 4)
                                == bytes_of([round + 8]).repeat(words)
                        );
                        device.free(buffer).unwrap();
                    }
                });
            }
        });
    }
}

#[test]
fn marks_are_in_order_and_a_ticket_must_exist() {
    let device = open("vulkan", &[]);
    let (add, buffer) = (Add::new(&device).unwrap(), device.allocate_zeroed(1 << 18).unwrap());
    let before = device.mark().unwrap();
    add.run(&device, buffer, buffer, 1 << 16, 1).unwrap();
    let after = device.mark().unwrap();
    assert!(device.mark_time(after).unwrap() > device.mark_time(before).unwrap());
    let other = open("vulkan", &[]);
    assert_eq!(
        other.wait(device.flush().unwrap(), None).unwrap_err().status,
        abi::MAAR_INVALID_ARGUMENT
    );
}
