//! A few speeds, which show a driver that works but is driven badly. None can fail for being slow.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use maar_host::abi::{MAAR_FORMAT_PTX, MAAR_FORMAT_SPIRV};
use maar_host::{Binding, Device, Launch, Region};

use super::finding::Finding;
use super::routes::{BY_ADDRESS, BY_DESCRIPTOR, Route, USUAL};
use crate::conform::kernels::AXPY;

const TIME: Duration = Duration::from_millis(250);
/// Nearly 16 MiB: the most that every device's grid covers.
const WORDS: u32 = 65_535 * AXPY.workgroup[0];

pub(super) struct Speed {
    pub name: &'static str,
    pub route: &'static Route,
    pub measure: fn(&Device) -> Result<Finding>,
}

pub(super) static SPEEDS: [Speed; 6] = [
    Speed { name: "upload", route: USUAL, measure: |device| copy(device, true) },
    Speed { name: "download", route: USUAL, measure: |device| copy(device, false) },
    Speed { name: "small_launch", route: USUAL, measure: |device| latency(device, 256) },
    Speed { name: "launch_and_wait", route: USUAL, measure: |device| latency(device, 1) },
    Speed { name: "kernel_by_address", route: &BY_ADDRESS, measure: traffic },
    Speed { name: "kernel_by_descriptor", route: &BY_DESCRIPTOR, measure: traffic },
];

/// The median seconds of some work and the wait for it, once warm.
fn time(device: &Device, mut work: impl FnMut() -> maar_host::Result<()>) -> Result<f64> {
    work()?;
    device.sync()?;
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || start.elapsed() < TIME {
        let before = Instant::now();
        work()?;
        device.sync()?;
        times.push(before.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64())
}

fn rate(bytes: u32, seconds: f64) -> Finding {
    Finding::Measured(format!("{:.2} GB/s", f64::from(bytes) / seconds / 1e9))
}

fn copy(device: &Device, up: bool) -> Result<Finding> {
    let given = Vec::from_iter(0..251).repeat(WORDS as usize * 4 / 251);
    let (mut found, bytes) = (vec![0; given.len()], given.len() as u64);
    let (buffer, all) = (device.allocate(bytes)?, Region::contiguous(0, 0, bytes));
    device.write(&given, buffer, &all)?;
    let seconds = time(device, || match up {
        true => device.write(&given, buffer, &all),
        false => device.read(buffer, &mut found, &all),
    })?;
    device.read(buffer, &mut found, &all)?;
    ensure!(found == given, "the bytes that came back are wrong");
    device.free(buffer)?;
    Ok(rate(bytes as u32, seconds))
}

fn latency(device: &Device, launches: u32) -> Result<Finding> {
    Ok(Finding::Measured(format!("{:.1} µs", axpy(device, 64, launches)? * 1e6)))
}

fn traffic(device: &Device) -> Result<Finding> {
    Ok(rate(3 * 4 * WORDS, axpy(device, WORDS, 4)?))
}

/// The seconds of one launch, among so many between waits.
fn axpy(device: &Device, words: u32, launches: u32) -> Result<f64> {
    let takes_spirv = device.properties()?.list("formats").any(|format| format == "spirv");
    let format = if takes_spirv { MAAR_FORMAT_SPIRV } else { MAAR_FORMAT_PTX };
    let program = device.create_program(format, AXPY.code(format))?;
    let kernel = device.create_kernel(program, AXPY.name.to_str()?, &AXPY.parameters(format))?;
    let bytes = u64::from(words) * 4;
    let filled = |value| {
        let buffer = device.allocate(bytes)?;
        device.fill(buffer, 0, bytes, value).map(|()| buffer)
    };
    let buffers = [filled(2)?, filled(1)?, filled(0)?];
    let scalars = [words, 3, 1].map(u32::to_ne_bytes);
    let launch = Launch {
        bindings: &buffers.map(Binding::from),
        scalars: scalars.as_flattened(),
        workgroup: AXPY.workgroup,
        ..Launch::new(kernel, [words / AXPY.workgroup[0], 1, 1])
    };
    let seconds = time(device, || (0..launches).try_for_each(|_| device.run(&launch)))?;
    let mut found = vec![0; bytes as usize];
    device.read(buffers[2], &mut found, &Region::contiguous(0, 0, bytes))?;
    ensure!(found == vec![2 * 3 + 1; found.len()], "the kernel's result is wrong");
    buffers.into_iter().try_for_each(|buffer| device.free(buffer))?;
    device.destroy_program(program)?;
    Ok(seconds / f64::from(launches))
}
