//! The calls of the extension "maar.takeover".

use super::extensions::Extension;
use super::{ModuleUse, RawDevice, Settings};
use crate::abi::*;
use crate::{Error, Result};
use std::collections::HashMap;
use std::ffi::{CStr, c_void};

impl Extension for MaarTakeoverExtension {
    const NAME: &CStr = c"maar.takeover";
}

/// A [`MaarLaunchShape`] that owns its arrays.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub(crate) kernel: MaarKernel,
    bindings: Vec<MaarBindingShape>,
    constants: Vec<u32>,
    workgroup: [u32; 3],
    shared_bytes: u32,
    flags: u32,
}

impl ModuleUse {
    /// Opens a device on the driver's objects behind `giver`.
    pub(crate) fn join(self, giver: &RawDevice, settings: &Settings) -> Result<RawDevice> {
        let of = |table, which| {
            let lacking = format!("the {which} build lacks the extension \"maar.takeover\"");
            MaarTakeoverExtension::of(table).map_err(|_| Error::new(MAAR_UNSUPPORTED, lacking))
        };
        let (theirs, ours) = (of(giver.table, "old")?, of(&self.0.table, "new")?);
        let mut native =
            MaarNativeDevice { size: size_of::<MaarNativeDevice>(), ..Default::default() };
        let mut lent = MaarLentDevice { size: size_of::<MaarLentDevice>(), ..Default::default() };
        let mut handle = 0;
        // SAFETY: the results are writable and have their sizes, and the giver stays open.
        settings.with_device_desc(0, |desc| unsafe {
            call!(theirs, lend_device(giver.handle, &mut native, &mut lent))?;
            call!(ours, join_device(desc, &native, &lent, &mut handle))
        })?;
        Ok(RawDevice::new(self, handle))
    }
}

impl RawDevice {
    /// One for each pipeline, or none if the plugin can't tell.
    pub(crate) fn shapes(&self) -> Result<Vec<Shape>> {
        unsafe extern "C" fn visit(context: *mut c_void, shape: *const MaarLaunchShape) {
            // SAFETY: the ABI promises a shape with its arrays.
            let owned = || unsafe {
                let shape = read::versioned(shape, "").ok()?;
                let MaarLaunchShape { kernel, workgroup, shared_bytes, flags, .. } = shape;
                let bindings = read::slice(shape.bindings, shape.binding_count, "").ok()?.into();
                let constants = read::slice(shape.constants, shape.constant_count, "").ok()?.into();
                Some(Shape { kernel, bindings, constants, workgroup, shared_bytes, flags })
            };
            // SAFETY: the context is the list below.
            unsafe { &mut *context.cast::<Vec<Shape>>() }.extend(owned());
        }
        let mut shapes = Vec::<Shape>::new();
        if let Ok(table) = MaarTakeoverExtension::of(self.table) {
            // SAFETY: the visitor and its context belong together.
            unsafe {
                call!(table, list_shapes(self.handle, Some(visit), (&raw mut shapes).cast()))
            }?;
        }
        Ok(shapes)
    }

    /// Compiles `kernel` for another device's shape, if the plugin can do that ahead of a launch.
    pub(crate) fn compile(&self, kernel: MaarKernel, shape: &Shape) -> Result<()> {
        let Ok(table) = MaarTakeoverExtension::of(self.table) else { return Ok(()) };
        let shape = MaarLaunchShape {
            size: size_of::<MaarLaunchShape>(),
            kernel,
            bindings: shape.bindings.as_ptr(),
            binding_count: shape.bindings.len(),
            constants: shape.constants.as_ptr(),
            constant_count: shape.constants.len(),
            workgroup: shape.workgroup,
            shared_bytes: shape.shared_bytes,
            flags: shape.flags,
        };
        // SAFETY: each pointer and count come from one slice.
        unsafe { call!(table, compile(self.handle, &shape)) }
    }

    /// Completes all work, unless that takes the application's lock: then it is `MAAR_TIMEOUT`.
    pub(crate) fn settle(&self) -> Result<()> {
        let table = MaarTakeoverExtension::of(self.table)?;
        // SAFETY: there is no receiver to take the context.
        unsafe { call!(table, lend(self.handle, None, std::ptr::null_mut())) }
    }

    /// Takes all that the device which it joined holds. Gives its handle for each of the giver's.
    pub(crate) fn take_from(&self, giver: &Self) -> Result<HashMap<MaarBuffer, MaarBuffer>> {
        struct Taking<'a>(&'a RawDevice, Result<HashMap<MaarBuffer, MaarBuffer>>);
        unsafe extern "C" fn receive(context: *mut c_void, inventory: *const MaarInventory) {
            // SAFETY: the context is the struct below, and the ABI promises an inventory.
            unsafe {
                let Taking(taker, outcome) = &mut *context.cast();
                *outcome = taker.take(inventory);
            }
        }
        // The pages must stay mapped for as long as either device holds them.
        self.registered.lock().clone_from(&giver.registered.lock());
        let table = MaarTakeoverExtension::of(giver.table)?;
        let mut taking = Taking(self, Err(Error::new(MAAR_INTERNAL, "the plugin lent nothing")));
        // SAFETY: the receiver and its context belong together.
        unsafe { call!(table, lend(giver.handle, Some(receive), (&raw mut taking).cast())) }?;
        taking.1
    }

    /// # Safety
    /// The device that this one joined is lending the inventory.
    unsafe fn take(
        &self,
        inventory: *const MaarInventory,
    ) -> Result<HashMap<MaarBuffer, MaarBuffer>> {
        let table = MaarTakeoverExtension::of(self.table)?;
        // SAFETY: the inventory has its arrays, and `taken` has a place for each buffer.
        unsafe {
            let lent = read::versioned(inventory, "the inventory")?;
            let given = read::slice(lent.buffers, lent.buffer_count, "its buffers")?;
            let mut taken = vec![0; given.len()];
            call!(table, take(self.handle, inventory, taken.as_mut_ptr()))?;
            Ok(given.iter().map(|each| each.buffer).zip(taken).collect())
        }
    }
}
