//! Null pointers, and structs from older and newer callers.

use std::ptr::{null, null_mut};

use maar_host::abi::*;

use super::row;
use crate::conform::api::{Device, output};
use crate::conform::outcome::{Outcome, refused, same};

cases!(Device:
    null_pointers_are_invalid_arguments,
    the_error_may_be_null,
    a_struct_that_is_too_short_is_refused,
    a_struct_from_a_newer_caller_is_accepted,
    every_entry_checks_its_device,
);

fn all_refused<const N: usize>(calls: [Outcome; N], status: MaarStatus, what: &str) -> Outcome {
    let mut calls = calls.into_iter().enumerate();
    calls.try_for_each(|(index, call)| refused(call, status, &format!("{what} (call {index})")))
}

fn null_pointers_are_invalid_arguments(device: Device) -> Outcome {
    let (table, handle, index) = (device.table(), device.handle, device.module.index);
    let (buffer, desc) = (device.allocate(16, 0)?, device.module.device_desc(&[]));
    let region = row(0, 0, 4);
    let region = region.as_raw();
    let no_dimensions = MaarRegion { dimensions: null(), dimension_count: 1, ..region };
    let mut word = 0u64;
    let out = &raw mut word;
    // SAFETY: each pointer is null or valid, and a plugin must refuse null.
    let calls = unsafe {
        [
            call!(table, device_count(null_mut())),
            call!(table, describe_device(index, None, null_mut())),
            call!(table, open_device(null(), out)),
            call!(table, open_device(&desc, null_mut())),
            call!(table, properties(handle, None, null_mut())),
            call!(table, allocate(handle, 16, 0, null_mut())),
            call!(table, view(handle, buffer, 0, 4, null_mut())),
            call!(table, write(handle, null(), buffer, &region)),
            call!(table, write(handle, out.cast(), buffer, null())),
            call!(table, read(handle, buffer, null_mut(), &region)),
            call!(table, read(handle, buffer, out.cast(), null())),
            call!(table, copy(handle, buffer, buffer, null())),
            call!(table, copy(handle, buffer, buffer, &no_dimensions)),
            call!(table, create_program(handle, null(), out)),
            call!(table, create_kernel(handle, null(), out)),
            call!(table, run(handle, null())),
            call!(table, flush(handle, null_mut())),
        ]
    };
    all_refused(calls, MAAR_INVALID_ARGUMENT, "a null pointer")?;
    check_eq!(word, 0, "the output of calls that failed");
    check_eq!(device.module.uses(), 2, "uses, with one buffer, after calls that failed");
    Ok(())
}

fn the_error_may_be_null(device: Device) -> Outcome {
    let buffer = device.allocate(16, 0)?;
    // SAFETY: every entry accepts a null error.
    let free =
        || device.table().free.map(|free| unsafe { free(device.handle, buffer, null_mut()) });
    check_eq!([free(), free()], [Some(MAAR_OK), Some(MAAR_INVALID_HANDLE)], "two frees");
    Ok(())
}

fn a_struct_that_is_too_short_is_refused(device: Device) -> Outcome {
    let (table, handle, buffer) = (device.table(), device.handle, device.allocate(16, 0)?);
    // Its size says that it ends after that field; the rest keeps a careless plugin from crashing.
    let mut short = [0usize; 32];
    short[0] = size_of::<usize>();
    let (short, mut word) = (short.as_ptr(), 0u64);
    let out = &raw mut word;
    // SAFETY: each struct is readable, and the output is writable.
    let calls = unsafe {
        [
            call!(table, open_device(short.cast(), out)),
            call!(table, write(handle, out.cast(), buffer, short.cast())),
            call!(table, read(handle, buffer, out.cast(), short.cast())),
            call!(table, copy(handle, buffer, buffer, short.cast())),
            call!(table, create_program(handle, short.cast(), out)),
            call!(table, create_kernel(handle, short.cast(), out)),
            call!(table, run(handle, short.cast())),
        ]
    };
    all_refused(calls, MAAR_INVALID_ARGUMENT, "a struct that holds only its size")
}

/// A struct with fields that a later version appended.
#[repr(C)]
struct Grown<T>(T, [u64; 4]);

fn a_struct_from_a_newer_caller_is_accepted(first: Device) -> Outcome {
    let (module, table) = (first.module, first.table());
    let size = size_of::<Grown<MaarDeviceDesc>>();
    let desc = Grown(MaarDeviceDesc { size, ..module.device_desc(&[]) }, [0; 4]);
    let desc = (&raw const desc).cast();
    // SAFETY: the struct is as long as it says, and the output is writable.
    let handle = output(|device| unsafe { call!(table, open_device(desc, device)) })?;
    Device { module, handle }.close_after(|device| {
        let (buffer, region) = (device.upload(&[1, 2, 3, 4])?, row(0, 0, 4));
        let region =
            Grown(MaarRegion { size: size_of::<Grown<MaarRegion>>(), ..region.as_raw() }, [0; 4]);
        let region = (&raw const region).cast();
        // SAFETY: as above.
        let bytes = output(|bytes: *mut [u8; 4]| unsafe {
            call!(table, read(handle, buffer, bytes.cast(), region))
        })?;
        same(&bytes, &[1, 2, 3, 4], "a read with a longer region")
    })
}

fn every_entry_checks_its_device(real: Device) -> Outcome {
    let (buffer, region) = (real.allocate(16, 0)?, row(0, 0, 4));
    for handle in [0, u64::MAX, buffer] {
        let device = Device { handle, ..real };
        let mut calls = vec![
            device.close(),
            device.properties().map(drop),
            device.allocate(4, 0).map(drop),
            device.view(buffer, 0, 4).map(drop),
            device.free(buffer),
            device.write(&[0; 4], buffer, &region),
            device.read(buffer, &mut [0; 4], &region),
            device.copy(buffer, buffer, &region),
            device.fill(buffer, 0, 4, 0),
            device.create_program(MAAR_FORMAT_SPIRV, &[0; 4]).map(drop),
            device.destroy_program(1),
            device.create_kernel(1, c"main", &[]).map(drop),
            device.run(&Default::default()),
            device.flush().map(drop),
            device.wait(0, 0),
        ];
        calls.extend(real.table().counters.map(|_| device.counters().map(drop)));
        calls.extend(real.table().trim.map(|_| device.trim()));
        for (index, call) in calls.into_iter().enumerate() {
            refused(call, MAAR_INVALID_HANDLE, &format!("the device {handle:#x} (call {index})"))?;
        }
    }
    Ok(())
}
