//! Any thread may call any entry at any time.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use maar_host::abi::*;

use super::{in_parallel, pattern, row, to_bytes};
use crate::conform::api::Device;
use crate::conform::kernels::AXPY;
use crate::conform::outcome::{Outcome, Stop, refused};

cases!(Device:
    threads_share_a_device,
    threads_share_a_kernel,
    calls_are_ordered_across_threads,
    waiting_and_trimming_go_on_beside_other_calls,
    only_one_thread_frees_a_buffer,
    a_device_may_close_under_other_calls,
);

fn round_trips(device: Device, rounds: usize, seed: usize) -> Outcome {
    for round in 0..rounds {
        let bytes = pattern(1 + round * 997, (seed * rounds + round) as u64);
        let (source, target) = (device.upload(&bytes)?, device.allocate(bytes.len() as u64, 0)?);
        device.copy(source, target, &row(0, 0, bytes.len()))?;
        device.free(source)?;
        device.holds(target, &bytes, "a thread's own buffer")?;
        device.free(target)?;
    }
    Ok(())
}

fn threads_share_a_device(device: Device) -> Outcome {
    in_parallel(4, |number| round_trips(device, 25, number))
}

fn threads_share_a_kernel(device: Device) -> Outcome {
    device.each_format(|format| {
        let launch = device.load(&AXPY, format)?.1;
        let ones = device.upload(&to_bytes(&[1; 64]))?;
        in_parallel(4, |number| {
            let sums = device.allocate(256, MAAR_BUFFER_ZEROED)?;
            let step = number as u32 + 1;
            for _ in 0..50 {
                device.run(&launch.axpy([(ones, 0), (sums, 0), (sums, 0)], 64, step, 1))?;
            }
            device.destroy_program(device.load(&AXPY, format)?.0)?;
            device.computed(sums, &to_bytes(&[50 * step; 64]), "a thread's sums")
        })
    })
}

fn calls_are_ordered_across_threads(device: Device) -> Outcome {
    let bytes = pattern(256, 1);
    let buffer = device.allocate(101 * 256, 0)?;
    device.write(&bytes, buffer, &row(0, 0, 256))?;
    let turn = Mutex::new(0);
    // Whoever has the lock moves the bytes on by one place.
    in_parallel(4, |_| {
        (0..25).try_for_each(|_| {
            std::thread::yield_now();
            let mut place = turn.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
            *place += 256;
            device.copy(buffer, buffer, &row(*place - 256, *place, 256))
        })
    })?;
    device.holds(buffer, &bytes.repeat(101), "bytes passed from thread to thread")
}

fn waiting_and_trimming_go_on_beside_other_calls(device: Device) -> Outcome {
    let finished = AtomicBool::new(false);
    in_parallel(3, |number| {
        if number == 0 {
            let outcome = round_trips(device, 25, 0);
            finished.store(true, SeqCst);
            return outcome;
        }
        while !finished.load(SeqCst) {
            device.sync()?;
            device.properties()?;
            if number == 1 && device.table().trim.is_some() {
                device.trim()?;
            }
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        Ok(())
    })
}

fn only_one_thread_frees_a_buffer(device: Device) -> Outcome {
    let buffers = (0..200).map(|_| device.allocate(64, 0)).collect::<Outcome<Vec<_>>>()?;
    let freed = AtomicUsize::new(0);
    in_parallel(4, |_| {
        for &buffer in &buffers {
            match device.free(buffer) {
                Ok(()) => drop(freed.fetch_add(1, SeqCst)),
                late => refused(late, MAAR_INVALID_HANDLE, "a second free")?,
            }
        }
        Ok(())
    })?;
    check_eq!(freed.into_inner(), buffers.len(), "successful frees");
    Ok(())
}

fn a_device_may_close_under_other_calls(first: Device) -> Outcome {
    let device = first.module.open(&[])?;
    in_parallel(4, |number| {
        if number == 0 {
            let outcome = round_trips(device, 5, 0);
            return device.close().and(outcome);
        }
        let stop = loop {
            if let Err(stop) = round_trips(device, 5, number) {
                break stop;
            }
        };
        refused(Err::<(), Stop>(stop), MAAR_INVALID_HANDLE, "a call on a device that was closed")
    })
}
