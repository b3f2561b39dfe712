//! The entries of "maar.takeover". The contract of each is on its field in the table.

use super::entries::entries;
use super::{Plugin, guard, watch_exit};
use crate::abi::{read, *};
use crate::kernels::Shape;
use crate::module::Need;
use crate::{Error, Geometry, Loan};
use std::ffi::c_void;

entries! {
    fn lend_device<P>(device: MaarDevice, native: *mut MaarNativeDevice, lent: *mut MaarLentDevice) {
        P::module().call(device, Need::Driver, |device| {
            let found = device.lend_device()?;
            read::fill_in(native, found.0, "the native device")?;
            Ok(read::fill_in(lent, found.1, "the lent device")?)
        })
    }

    fn join_device<P>(desc: *const MaarDeviceDesc, native: *const MaarNativeDevice, lent: *const MaarLentDevice, device: *mut MaarDevice) {
        let desc = read::versioned(desc, "the device's description")?;
        let settings = read::settings(desc.settings, desc.setting_count)?;
        let loan = Loan::read(native, lent)?;
        read::output(device, "the device")?.write(P::module().join(&loan, settings)?);
        watch_exit::<P>();
        Ok(())
    }

    fn list_shapes<P>(device: MaarDevice, visit: MaarShapeVisitor, context: *mut c_void) {
        P::module().call(device, Need::Driver, |device| {
            let visit = visit.ok_or_else(|| Error::InvalidArgument("the visitor is null".into()))?;
            for (kernel, shape) in device.shapes()? {
                let Geometry { workgroup, shared_bytes, split } = shape.geometry;
                visit(context, &MaarLaunchShape {
                    size: size_of::<MaarLaunchShape>(),
                    kernel,
                    bindings: shape.bindings.as_ptr(),
                    binding_count: shape.bindings.len(),
                    constants: shape.constants.as_ptr(),
                    constant_count: shape.constants.len(),
                    workgroup,
                    shared_bytes,
                    flags: u32::from(split) * MAAR_SHAPE_SPLIT + u32::from(shape.timed) * MAAR_SHAPE_TIMED,
                });
            }
            Ok(())
        })
    }

    fn compile<P>(device: MaarDevice, shape: *const MaarLaunchShape) {
        P::module().call(device, Need::Driver, |device| {
            let shape = read::versioned(shape, "the shape")?;
            let MaarLaunchShape { workgroup, shared_bytes, flags, .. } = shape;
            device.compile_ahead(shape.kernel, Shape {
                bindings: read::slice(shape.bindings, shape.binding_count, "the bindings")?.into(),
                constants: read::slice(shape.constants, shape.constant_count, "the constants")?.into(),
                geometry: Geometry { workgroup, shared_bytes, split: flags & MAAR_SHAPE_SPLIT != 0 },
                timed: flags & MAAR_SHAPE_TIMED != 0,
            })
        })
    }

    fn lend<P>(device: MaarDevice, receive: MaarInventoryReceiver, context: *mut c_void) {
        P::module().call(device, Need::Driver, |device| {
            device.lend(receive.map(|receive| move |inventory: &MaarInventory| receive(context, inventory)))
        })
    }

    fn take<P>(device: MaarDevice, inventory: *const MaarInventory, buffers: *mut MaarBuffer) {
        P::module().call(device, Need::Driver, |device| {
            let inventory = read::versioned(inventory, "the inventory")?;
            if inventory.buffer_count > 0 {
                read::output(buffers, "the array of handles")?;
            }
            let mut next = buffers;
            device.take(&inventory, |buffer| {
                next.write(buffer);
                next = next.add(1);
            })
        })
    }
}

pub(super) const fn table<P: Plugin>() -> MaarTakeoverExtension {
    MaarTakeoverExtension {
        size: size_of::<MaarTakeoverExtension>(),
        lend_device: Some(lend_device::<P>),
        join_device: Some(join_device::<P>),
        list_shapes: Some(list_shapes::<P>),
        compile: Some(compile::<P>),
        lend: Some(lend::<P>),
        take: Some(take::<P>),
    }
}
