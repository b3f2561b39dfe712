//! The extension "maar.native". The suite has no GPU code of its own, so what it hands to the
//! plugin is what the plugin exported.

use maar_host::abi::*;

use super::{pattern, to_bytes};
use crate::conform::api::{Device, output};
use crate::conform::kernels::AXPY;
use crate::conform::outcome::{Outcome, optional, refused};

cases!(Device:
    a_view_exports_its_offset,
    a_wrapped_buffer_shares_the_bytes,
    an_adopted_device_leaves_its_objects_alive,
    setting_the_same_queue_keeps_the_order,
);

fn extension(device: Device) -> Outcome<MaarNativeExtension> {
    // SAFETY: that is the extension's table.
    unsafe { device.module.extension(c"maar.native") }
}

fn export_device(device: Device) -> Outcome<MaarNativeDevice> {
    let table = extension(device)?;
    let mut native = MaarNativeDevice { size: size_of::<MaarNativeDevice>(), ..Default::default() };
    let out = &raw mut native;
    // SAFETY: the struct is writable, and as long as it says.
    optional(unsafe { call!(table, export_device(device.handle, out)) })?;
    Ok(native)
}

fn export_buffer(device: Device, buffer: MaarBuffer) -> Outcome<MaarNativeBuffer> {
    let table = extension(device)?;
    let mut native = MaarNativeBuffer { size: size_of::<MaarNativeBuffer>(), ..Default::default() };
    let out = &raw mut native;
    // SAFETY: the struct is writable, and as long as it says.
    optional(unsafe { call!(table, export_buffer(device.handle, buffer, out)) })?;
    Ok(native)
}

fn a_view_exports_its_offset(device: Device) -> Outcome {
    device.allocate(1000, 0)?;
    let buffer = device.allocate(1000, 0)?;
    let whole = export_buffer(device, buffer)?;
    check!(whole.handle != 0, "an exported buffer's handle is 0");
    check_eq!((whole.offset, whole.bytes), (0, 1000), "a buffer's offset and bytes");
    let part = export_buffer(device, device.view(buffer, 100, 50)?)?;
    check_eq!(part, MaarNativeBuffer { offset: 100, bytes: 50, ..whole }, "its view");
    device.free(buffer)?;
    refused(export_buffer(device, buffer), MAAR_INVALID_HANDLE, "exporting a freed buffer")
}

fn a_wrapped_buffer_shares_the_bytes(device: Device) -> Outcome {
    let table = extension(device)?;
    let mut bytes = pattern(1000, 1);
    let owner = device.upload(&bytes)?;
    let native = MaarNativeBuffer { offset: 256, bytes: 500, ..export_buffer(device, owner)? };
    device.sync()?;
    // SAFETY: the handle is valid while `owner` lives, and a plugin must refuse the handle 0.
    let wrap =
        |native| output(|out| unsafe { call!(table, wrap_buffer(device.handle, &native, out)) });
    let wrapped = optional(wrap(native))?;
    refused(wrap(MaarNativeBuffer { handle: 0, ..native }), MAAR_INVALID_ARGUMENT, "wrapping 0")?;
    device.holds(wrapped, &bytes[256..756], "a wrapped buffer")?;
    check_eq!(export_buffer(device, wrapped)?, native, "a wrapped buffer, exported");
    device.fill(wrapped, 0, 500, 7)?;
    device.free(wrapped)?;
    device.sync()?;
    bytes[256..756].fill(7);
    device.holds(owner, &bytes, "a buffer whose wrapper was filled and freed")
}

fn an_adopted_device_leaves_its_objects_alive(owner: Device) -> Outcome {
    let (table, native) = (extension(owner)?, export_device(owner)?);
    check!(native.device != 0, "an exported device is 0");
    let desc = owner.module.device_desc(&[]);
    // SAFETY: the owner outlives the adopted device, and leaves the queue alone meanwhile.
    let handle =
        optional(output(|out| unsafe { call!(table, adopt_device(&desc, &native, out)) }))?;
    Device { handle, ..owner }.close_after(|device| {
        check_eq!(export_device(device)?, native, "an adopted device, exported");
        device.each_format(|format| {
            let buffer = device.upload(&to_bytes(&[5]))?;
            device.run(&device.load(&AXPY, format)?.1.axpy([(buffer, 0); 3], 1, 2, 1))?;
            device.computed(buffer, &to_bytes(&[15]), "a result on an adopted device")
        })
    })?;
    owner.holds(owner.upload(&[1, 2])?, &[1, 2], "the owner, after the adopted device closed")
}

fn setting_the_same_queue_keeps_the_order(device: Device) -> Outcome {
    let (table, queue) = (extension(device)?, export_device(device)?.queue);
    let buffer = device.upload(&[1; 8])?;
    device.fill(buffer, 0, 6, 2)?;
    // SAFETY: the queue is the device's own.
    unsafe { call!(table, set_queue(device.handle, queue)) }?;
    device.fill(buffer, 0, 2, 3)?;
    device.holds(buffer, &[3, 3, 2, 2, 2, 2, 1, 1], "fills on both sides of set_queue")
}
