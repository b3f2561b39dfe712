//! Calls take effect in their order, however the plugin batches them.

use maar_host::abi::*;

use super::{Random, pattern, row, to_bytes, to_words};
use crate::conform::api::{Device, Launch};
use crate::conform::kernels::AXPY;
use crate::conform::outcome::{Outcome, Stop, refused};

cases!(Device:
    written_bytes_are_captured_at_the_call,
    dependent_launches_see_each_other,
    a_buffer_freed_in_flight_is_not_reused_too_soon,
    random_calls_match_the_model,
    tickets_grow_and_stay_complete,
    a_wait_that_times_out_loses_nothing,
);

fn written_bytes_are_captured_at_the_call(device: Device) -> Outcome {
    for bytes in [16, 1 << 20] {
        let (slot, all) =
            (device.allocate(bytes as u64, 0)?, device.allocate(8 * bytes as u64, 0)?);
        let expected = pattern(8 * bytes, 1);
        let mut host = vec![0; bytes];
        for (index, part) in expected.chunks(bytes).enumerate() {
            host.copy_from_slice(part);
            device.write(&host, slot, &row(0, 0, bytes))?;
            device.copy(slot, all, &row(0, index * bytes, bytes))?;
        }
        device.holds(all, &expected, "copies of a buffer that was rewritten between them")?;
    }
    Ok(())
}

fn dependent_launches_see_each_other(device: Device) -> Outcome {
    const WORDS: usize = 2048;
    device.each_format(|format| {
        let launch = device.load(&AXPY, format)?.1;
        let start = to_words(&pattern(WORDS * 4, 1));
        let (mut from, mut to) =
            (device.upload(&to_bytes(&start))?, device.allocate(WORDS as u64 * 4, 0)?);
        let zeros = device.allocate(WORDS as u64 * 4, MAAR_BUFFER_ZEROED)?;
        let mut product = 1u32;
        // Each reverses its input, so that a thread reads what another workgroup wrote.
        for factor in (1..400).step_by(2) {
            let bindings = [(from, WORDS as u64 * 4 - 4), (zeros, 0), (to, 0)];
            device.run(&launch.axpy(bindings, WORDS as u32, factor, -1))?;
            (from, to, product) = (to, from, product.wrapping_mul(factor));
        }
        let expected: Vec<u32> = start.iter().map(|word| word.wrapping_mul(product)).collect();
        device.computed(from, &to_bytes(&expected), "the end of a chain of 200 launches")
    })
}

fn a_buffer_freed_in_flight_is_not_reused_too_soon(device: Device) -> Outcome {
    const BYTES: usize = 1 << 16;
    let expected = pattern(32 * BYTES, 1);
    let all = device.allocate(expected.len() as u64, 0)?;
    for (index, part) in expected.chunks(BYTES).enumerate() {
        let temporary = device.upload(part)?;
        device.copy(temporary, all, &row(0, index * BYTES, BYTES))?;
        device.free(temporary)?;
    }
    device.holds(all, &expected, "copies of buffers that were freed at once")
}

/// A buffer, and what it should hold.
struct Modelled {
    buffer: MaarBuffer,
    words: Vec<u32>,
}

const MODEL_WORDS: usize = 512;

fn random_calls_match_the_model(device: Device) -> Outcome {
    let format = device.formats()?.first().copied();
    let launch = match format {
        Some(format) if device.runs_kernels()? => Some(device.load(&AXPY, format)?.1),
        _ => None,
    };
    let mut random = Random(2);
    let mut all = (0..4).map(|_| zeroed(device)).collect::<Outcome<Vec<_>>>()?;
    for _ in 0..500 {
        random_call(device, launch.as_ref(), &mut all, &mut random)?;
    }
    all.iter().try_for_each(|each| device.holds(each.buffer, &to_bytes(&each.words), "the end"))
}

fn zeroed(device: Device) -> Outcome<Modelled> {
    let buffer = device.allocate(MODEL_WORDS as u64 * 4, MAAR_BUFFER_ZEROED)?;
    Ok(Modelled { buffer, words: vec![0; MODEL_WORDS] })
}

fn random_call(
    device: Device,
    launch: Option<&Launch>,
    all: &mut [Modelled],
    random: &mut Random,
) -> Outcome {
    let count = 1 + random.below(MODEL_WORDS / 2);
    let (from, to) = (random.below(MODEL_WORDS - count), random.below(MODEL_WORDS - count));
    let first = random.below(all.len());
    let second = (first + 1 + random.below(all.len() - 1)) % all.len();
    let (source, input) = (all[first].buffer, all[first].words[from..][..count].to_vec());
    let target = &mut all[second];
    let output = &mut target.words[to..][..count];
    match (random.below(20), launch) {
        (0, _) => device.flush().map(drop),
        (1, _) => device.holds(target.buffer, &to_bytes(&target.words), "a read between calls"),
        (2, _) => device.free(target.buffer).and_then(|()| zeroed(device)).map(|new| *target = new),
        (3..5, _) => {
            let value = random.next() as u8;
            output.fill(u32::from_ne_bytes([value; 4]));
            device.fill(target.buffer, to as u64 * 4, count as u64 * 4, value)
        }
        (5..9, _) => {
            let bytes = pattern(count * 4, random.next());
            output.copy_from_slice(&to_words(&bytes));
            device.write(&bytes, target.buffer, &row(0, to * 4, count * 4))
        }
        (9..16, Some(launch)) => {
            for (word, input) in output.iter_mut().zip(input) {
                *word = input.wrapping_mul(3).wrapping_add(*word);
            }
            let view = device.view(target.buffer, to as u64 * 4, count as u64 * 4)?;
            let bindings = [(source, from as u64 * 4), (view, 0), (view, 0)];
            device.run(&launch.axpy(bindings, count as u32, 3, 1))?;
            device.free(view)
        }
        _ => {
            output.copy_from_slice(&input);
            device.copy(source, target.buffer, &row(from * 4, to * 4, count * 4))
        }
    }
}

fn tickets_grow_and_stay_complete(device: Device) -> Outcome {
    device.wait(0, 0)?;
    let buffer = device.allocate(4096, 0)?;
    let mut tickets = vec![device.flush()?];
    for value in 0..5 {
        device.fill(buffer, 0, 4096, value)?;
        tickets.push(device.flush()?);
    }
    tickets.push(device.flush()?);
    check!(tickets.is_sorted(), "the tickets {tickets:?} don't grow");
    device.wait(tickets[6], MAAR_FOREVER)?;
    tickets.iter().try_for_each(|&ticket| device.wait(ticket, 0))?;
    refused(device.wait(u64::MAX, 0), MAAR_INVALID_ARGUMENT, "a ticket that flush never gave")
}

fn a_wait_that_times_out_loses_nothing(device: Device) -> Outcome {
    const BYTES: u64 = 4 << 20;
    let buffer = device.allocate(BYTES, 0)?;
    (1..=8).try_for_each(|value| device.fill(buffer, 0, BYTES, value))?;
    let ticket = device.flush()?;
    for timeout_ns in [0, 1000] {
        match device.wait(ticket, timeout_ns) {
            Ok(()) | Err(Stop::Status(_, MAAR_TIMEOUT, _)) => {}
            Err(stop) => return Err(stop),
        }
    }
    device.wait(ticket, MAAR_FOREVER - 1)?;
    device.holds(buffer, &[8; 4096], "a buffer after short waits")
}
