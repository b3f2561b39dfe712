//! Random calls, held to a brute-force checker that shares no code with the scheduler.
//!
//! Synchronization validation misses hazards between dispatches and lavapipe hides them, so this
//! is what guards the barriers.

use crate::support::*;
use maar_host::abi::MaarDimension;
use maar_host::{Buffer, Device, Region};
use proptest::prelude::*;
use serde_json::{Value, json};

#[derive(Clone, Debug)]
enum Call {
    Allocate {
        words: usize,
        zeroed: bool,
    },
    View {
        of: usize,
        skip: usize,
    },
    Free(usize),
    Write(usize),
    Read(usize),
    Fill(usize),
    Copy(usize, usize),
    /// Every other word, spread by a strided copy.
    Spread(usize, usize),
    Launch(usize, usize),
    Flush,
    Sync,
}

fn calls() -> impl Strategy<Value = Vec<Call>> {
    let pick = || 0..1000usize;
    let call = prop_oneof![
        3 => (1..200usize, any::<bool>()).prop_map(|(words, zeroed)| Call::Allocate { words, zeroed }),
        3 => (pick(), pick()).prop_map(|(of, skip)| Call::View { of, skip }),
        3 => pick().prop_map(Call::Free),
        3 => pick().prop_map(Call::Write),
        1 => pick().prop_map(Call::Read),
        2 => pick().prop_map(Call::Fill),
        4 => (pick(), pick()).prop_map(|(a, b)| Call::Copy(a, b)),
        2 => (pick(), pick()).prop_map(|(a, b)| Call::Spread(a, b)),
        8 => (pick(), pick()).prop_map(|(a, b)| Call::Launch(a, b)),
        1 => prop_oneof![Just(Call::Flush), Just(Call::Sync)],
    ];
    prop::collection::vec(call, 1..80)
}

/// A buffer, and where its words are in the model.
#[derive(Clone, Copy)]
struct Live {
    buffer: Buffer,
    start: usize,
    words: usize,
}

/// Makes the calls, and reports each point at which the host has seen all work complete. It
/// also holds every read to a model.
fn play(device: &Device, calls: &[Call], kernels_run: bool, mut completed: impl FnMut()) {
    let add = Add::new(device).unwrap();
    let (mut live, mut model) = (Vec::<Live>::new(), Vec::<Option<i32>>::new());
    let check = |model: &[Option<i32>], it: Live| {
        let read = read_words(device, it.buffer, it.words);
        let agree = read
            .iter()
            .zip(&model[it.start..])
            .all(|(&got, want)| want.is_none_or(|want| got == want));
        assert!(agree, "{read:?} is not {:?}", &model[it.start..][..it.words]);
    };
    for (step, call) in (0..).zip(calls) {
        let pick = |i: usize| live[i % live.len()];
        match *call {
            Call::Allocate { words, zeroed } => {
                let allocate = if zeroed { Device::allocate_zeroed } else { Device::allocate };
                live.push(Live {
                    buffer: allocate(device, words as u64 * 4).unwrap(),
                    start: model.len(),
                    words,
                });
                model.extend(vec![zeroed.then_some(0); words]);
            }
            Call::Flush => _ = device.flush().unwrap(),
            Call::Sync => {
                device.sync().unwrap();
                completed();
            }
            _ if live.is_empty() => {}
            Call::View { of, skip } => {
                let parent = pick(of);
                let skip = skip % parent.words;
                let words = (parent.words - skip).div_ceil(2);
                let buffer = device.view(parent.buffer, skip as u64 * 4, words as u64 * 4).unwrap();
                live.push(Live { buffer, start: parent.start + skip, words });
            }
            Call::Free(i) => device.free(live.swap_remove(i % live.len()).buffer).unwrap(),
            Call::Write(i) => {
                let it = pick(i);
                device
                    .write(&bytes_of(vec![step; it.words]), it.buffer, &whole(it.words * 4))
                    .unwrap();
                model[it.start..][..it.words].fill(Some(step));
            }
            Call::Read(i) => {
                check(&model, pick(i));
                completed();
            }
            Call::Fill(i) => {
                let it = pick(i);
                device.fill(it.buffer, 0, it.words as u64 * 4, 1).unwrap();
                model[it.start..][..it.words].fill(Some(0x0101_0101));
            }
            Call::Copy(a, b) => {
                let (from, to) = (pick(a), pick(b));
                let words = from.words.min(to.words);
                device
                    .copy(from.buffer, to.buffer, &Region::contiguous(0, 0, words as u64 * 4))
                    .unwrap();
                model.copy_within(from.start..from.start + words, to.start);
            }
            Call::Spread(a, b) => {
                let (from, to) = (pick(a), pick(b));
                let words = from.words.min(to.words.div_ceil(2));
                let rows =
                    MaarDimension { extent: words as u64, source_stride: 4, target_stride: 8 };
                let region = Region { dimensions: [rows][..].into(), ..whole(4) };
                device.copy(from.buffer, to.buffer, &region).unwrap();
                let moved = model[from.start..][..words].to_vec();
                (0..words).for_each(|i| model[to.start + 2 * i] = moved[i]);
            }
            Call::Launch(a, b) => {
                let (from, to) = (pick(a), pick(b));
                let words = from.words.min(to.words);
                // A kernel whose two views overlap unevenly would race with itself.
                if from.start == to.start || from.start.abs_diff(to.start) >= words {
                    // Where nothing runs, some launches pass for long ones, which reads go around.
                    let count = if kernels_run || step % 3 != 0 { words as i32 } else { 1 << 24 };
                    add.run(device, from.buffer, to.buffer, count, step).unwrap();
                    (0..words).filter(|_| kernels_run).for_each(|i| {
                        model[to.start + i] =
                            model[from.start + i].map(|word| word.wrapping_add(step))
                    });
                }
            }
        }
    }
    for it in live {
        check(&model, it);
        completed();
        device.free(it.buffer).unwrap();
    }
}

fn stream_of(calls: &[Call]) -> Vec<Value> {
    let device = open_exact("null", &[("disable", "transfer_queue")]);
    let (log, mut waits) = (command_log(&device), 0);
    play(&device, calls, false, || {
        // A read of zeros waits for nothing, and any other for the last batch.
        if std::mem::replace(&mut waits, counter(&device, "waits")) != waits {
            log.lock().unwrap().push(json!({"op": "completed"}));
        }
    });
    device.sync().unwrap();
    log.lock().unwrap().clone()
}

/// Each byte range that a command touches, and whether it writes there.
fn accesses(command: &Value) -> Vec<(&Value, bool)> {
    match command["op"].as_str().unwrap() {
        "copy" => vec![(&command["source"], false), (&command["target"], true)],
        "fill" => vec![(&command["target"], true)],
        // The kernel's source says which binding it writes, so the plugin's word is not taken.
        "dispatch" => vec![(&command["bindings"][0], false), (&command["bindings"][1], true)],
        _ => vec![],
    }
}

fn orders_commands(command: &Value) -> bool {
    command["op"] == "completed" || command["op"] == "barrier" && command["reason"] != "host read"
}

/// Compares every command with every earlier one that nothing orders before it.
fn first_fault(stream: &[Value]) -> Option<String> {
    let number = |place: &Value, key: &str| place[key].as_u64().unwrap();
    let overlap = |a: &Value, b: &Value| {
        a["memory"] == b["memory"]
            && number(a, "start") < number(b, "end")
            && number(b, "start") < number(a, "end")
    };
    for (i, later) in stream.iter().enumerate() {
        for earlier in stream[..i].iter().rev().take_while(|command| !orders_commands(command)) {
            for (a, a_writes) in accesses(earlier) {
                if accesses(later)
                    .iter()
                    .any(|&(b, b_writes)| (a_writes || b_writes) && overlap(a, b))
                {
                    return Some(format!("{earlier} races with {later}"));
                }
            }
        }
        let to_host =
            later["op"] == "copy" && later["target"]["memory"].as_str().unwrap().starts_with('r');
        let mut until_read = stream[i..].iter().take_while(|command| command["op"] != "completed");
        if to_host && !until_read.any(|command| command["reason"] == "host read") {
            return Some(format!("the host may not see {later}"));
        }
    }
    None
}

#[test]
fn every_hazard_has_a_barrier_and_every_barrier_a_hazard() {
    let barriers = std::cell::Cell::new(0);
    let check = |calls: Vec<Call>| {
        let stream = stream_of(&calls);
        prop_assert_eq!(first_fault(&stream), None);
        for i in (0..stream.len()).filter(|&i| stream[i]["op"] == "barrier") {
            let without = [&stream[..i], &stream[i + 1..]].concat();
            prop_assert!(first_fault(&without).is_some(), "{} is not needed", stream[i]);
            barriers.set(barriers.get() + 1);
        }
        Ok(())
    };
    runner(60).run(&calls(), check).unwrap();
    assert!(barriers.get() > 300, "only {} barriers were tried", barriers.get());
}

#[test]
fn random_calls_give_the_values_of_a_model() {
    for off in FALLBACKS {
        let device = open("vulkan", &[("disable", off)]);
        let check = |calls: Vec<Call>| {
            play(&device, &calls, true, || {});
            Ok(())
        };
        runner(12).run(&calls(), check).unwrap();
        assert_eq!(counter(&device, "live_bytes"), 0);
    }
}

#[test]
fn a_device_that_is_late_and_out_of_order_on_two_queues_gives_the_same_values() {
    let device = open_exact("null", &[("fault_late", "1")]);
    let log = command_log(&device);
    let check = |calls: Vec<Call>| {
        play(&device, &calls, false, || {});
        Ok(())
    };
    runner(150).run(&calls(), check).unwrap();
    let detours = log.lock().unwrap().iter().filter(|each| each["queue"] == "transfer").count();
    assert!(detours > 20, "only {detours} copies took the transfer queue");
}
