//! Listing, opening and closing devices.

use maar_host::abi::*;

use super::{pattern, row};
use crate::conform::api::{Device, Module};
use crate::conform::kernels::AXPY;
use crate::conform::outcome::{Outcome, Stop, refused};

cases!(Device:
    every_device_is_described,
    limits_are_numbers,
    an_index_past_the_count_is_no_device,
    two_opens_are_independent,
    closing_frees_what_the_device_holds,
    counters_follow_the_calls,
    a_lost_device_can_be_freed_and_opened_again,
);

fn every_device_is_described(device: Device) -> Outcome {
    let module = device.module;
    for index in 0..module.device_count()? {
        let properties = module.describe(index)?;
        for key in ["name", "api", "type", "formats"] {
            check!(properties.contains_key(key), "device {index} has no property {key:?}");
        }
        let known = ["discrete", "integrated", "virtual", "cpu", "other"];
        check!(
            known.contains(&&*properties["type"]),
            "the type {:?} is unknown",
            properties["type"]
        );
    }
    let (closed, open) = (module.describe(module.index)?, device.properties()?);
    for key in ["name", "api", "type", "formats"] {
        check_eq!(open.get(key), closed.get(key), "{key} of the open device");
    }
    Ok(())
}

fn limits_are_numbers(device: Device) -> Outcome {
    device.each_format(|_| {
        let limits = [
            ("max_grid", 3),
            ("max_workgroup", 3),
            ("max_workgroup_threads", 1),
            ("max_shared_bytes", 1),
        ];
        for (key, count) in limits {
            let numbers = device.numbers(key)?;
            check!(numbers.len() == count && !numbers.contains(&0), "{key} is {numbers:?}");
        }
        Ok(())
    })
}

fn an_index_past_the_count_is_no_device(device: Device) -> Outcome {
    for index in [device.module.device_count()?, u32::MAX] {
        let module = Module { index, ..device.module };
        refused(module.describe(index), MAAR_NO_DEVICE, "describing a device past the count")?;
        refused(module.open(&[]), MAAR_NO_DEVICE, "opening a device past the count")?;
    }
    Ok(())
}

fn two_opens_are_independent(first: Device) -> Outcome {
    let bytes = pattern(256, 1);
    let buffer = first.upload(&bytes)?;
    first.module.with_device(&[(c"no_such_setting", c"1")], |second| {
        check!(second.handle != first.handle, "two opens gave one handle");
        let other = second.upload(&pattern(256, 2))?;
        refused(second.free(buffer), MAAR_INVALID_HANDLE, "freeing another device's buffer")?;
        refused(
            first.copy(other, buffer, &row(0, 0, 4)),
            MAAR_INVALID_HANDLE,
            "a copy across devices",
        )
    })?;
    first.holds(buffer, &bytes, "a buffer, after another device closed")
}

fn closing_frees_what_the_device_holds(first: Device) -> Outcome {
    let module = first.module;
    let device = module.open(&[])?;
    let buffer = device.allocate(1 << 20, MAAR_BUFFER_ZEROED)?;
    device.fill(device.view(buffer, 4, 1000)?, 0, 1000, 1)?;
    for format in device.formats()? {
        device.run(&device.load(&AXPY, format)?.1.axpy([(buffer, 0); 3], 4096, 2, 1))?;
    }
    device.close()?;
    check_eq!(module.uses(), 1, "uses after closing a device with buffers");
    module.with_device(&[], |next| {
        next.allocate(16, 0)?;
        refused(next.free(buffer), MAAR_INVALID_HANDLE, "freeing a closed device's buffer")?;
        refused(device.allocate(16, 0), MAAR_INVALID_HANDLE, "allocating on a closed device")?;
        refused(device.close(), MAAR_INVALID_HANDLE, "closing twice")
    })
}

/// A plugin may leave out any counter, but not give one another meaning.
fn counters_follow_the_calls(device: Device) -> Outcome {
    let expect = |expected: &[(&str, u64)]| {
        let counters = device.counters()?;
        for &(name, value) in expected {
            check_eq!(*counters.get(name).unwrap_or(&value), value, "the counter {name}");
        }
        Ok(())
    };
    expect(&[("live_buffers", 0), ("live_bytes", 0), ("allocations", 0), ("dispatches", 0)])?;
    let bytes = pattern(1000, 1);
    let buffer = device.upload(&bytes)?;
    device.holds(buffer, &bytes[..600], "a buffer")?;
    expect(&[("live_buffers", 1), ("live_bytes", 1000), ("allocations", 1)])?;
    expect(&[("uploaded_bytes", 1000), ("downloaded_bytes", 600)])?;
    let formats = device.formats()?;
    for &format in &formats {
        let (program, launch) = device.load(&AXPY, format)?;
        device.run(&launch.axpy([(buffer, 0); 3], 250, 2, 1))?;
        expect(&[("live_programs", 1)])?;
        device.destroy_program(program)?;
    }
    device.free(buffer)?;
    device.sync()?;
    expect(&[("live_buffers", 0), ("live_bytes", 0), ("live_programs", 0)])?;
    expect(&[("peak_live_bytes", 1000), ("dispatches", formats.len() as u64)])
}

/// The loss is pretended: it needs the setting `fault_lose`.
fn a_lost_device_can_be_freed_and_opened_again(healthy: Device) -> Outcome {
    healthy.module.with_device(&[(c"fault_lose", c"1")], |device| {
        let buffer = device.allocate(1 << 20, 0)?;
        match device.fill(buffer, 0, 1 << 20, 1).and_then(|()| device.sync()) {
            Ok(()) => return Err(Stop::Unsupported("the setting fault_lose does nothing".into())),
            lost => refused(lost, MAAR_DEVICE_LOST, "work on a lost device")?,
        }
        refused(device.allocate(16, 0), MAAR_DEVICE_LOST, "allocating on a lost device")?;
        refused(device.holds(buffer, &[1], ""), MAAR_DEVICE_LOST, "reading from a lost device")?;
        if device.table().counters.is_some() {
            device.counters()?;
        }
        device.free(buffer)
    })?;
    healthy.module.with_device(&[], |next| next.holds(next.upload(&[7])?, &[7], "a new device"))
}
