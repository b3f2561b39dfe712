//! The extension "maar.takeover", between two devices of the plugin.

use std::collections::BTreeMap;
use std::ffi::c_void;

use maar_host::abi::*;

use super::{pattern, to_bytes};
use crate::conform::api::{Device, output};
use crate::conform::kernels::AXPY;
use crate::conform::outcome::{Outcome, Stop, optional, refused};

cases!(Device:
    buffers_outlive_the_giver_and_the_rest_joins_the_pool,
    the_giver_goes_on_when_the_taker_closes,
    a_listed_shape_compiles_what_its_launch_needs,
    foreign_terms_and_a_second_take_are_refused,
);

/// The taker's handles, by the giver's.
type Taken = BTreeMap<MaarBuffer, MaarBuffer>;

#[derive(Clone, Copy)]
struct Side(MaarTakeoverExtension, Device);

// SAFETY, for each call below: the results are writable, and the structs as long as they say.
impl Side {
    fn of(device: Device) -> Outcome<Self> {
        // SAFETY: that is the extension's table.
        Ok(Self(unsafe { device.module.extension(c"maar.takeover") }?, device))
    }

    /// A taker for this device, whose description `edit` may spoil.
    fn join(self, edit: impl FnOnce(&mut MaarLentDevice)) -> Outcome<Self> {
        let mut native =
            MaarNativeDevice { size: size_of::<MaarNativeDevice>(), ..Default::default() };
        let mut lent = MaarLentDevice { size: size_of::<MaarLentDevice>(), ..Default::default() };
        let results = (&raw mut native, &raw mut lent);
        // SAFETY: see above.
        optional(unsafe { call!(self.0, lend_device(self.1.handle, results.0, results.1)) })?;
        edit(&mut lent);
        let desc = self.1.module.device_desc(&[]);
        // SAFETY: see above, and the giver stays open.
        let handle =
            output(|out| unsafe { call!(self.0, join_device(&desc, &native, &lent, out)) })?;
        Ok(Self(self.0, Device { handle, ..self.1 }))
    }

    fn lend_to(self, taker: Self) -> Outcome<Taken> {
        unsafe extern "C" fn receive(context: *mut c_void, inventory: *const MaarInventory) {
            // SAFETY: the context is the pair below, and the ABI promises an inventory.
            unsafe {
                let (Side(table, taker), outcome) = &mut *context.cast::<(Side, Outcome<Taken>)>();
                let given = read::slice((*inventory).buffers, (*inventory).buffer_count, "");
                let given = given.unwrap_or_default();
                let mut taken = vec![0; given.len()];
                let handles = taken.as_mut_ptr();
                *outcome = call!(table, take(taker.handle, inventory, handles))
                    .map(|()| given.iter().map(|each| each.buffer).zip(taken).collect());
            }
        }
        let nothing = Stop::Failed("lend succeeded, and gave no inventory".into());
        let mut taking: (Side, Outcome<Taken>) = (taker, Err(nothing));
        let context = (&raw mut taking).cast();
        // SAFETY: the receiver takes that context.
        unsafe { call!(self.0, lend(self.1.handle, Some(receive), context)) }?;
        taking.1
    }

    /// Has `taker` compile `kernel` for each of this device's shapes, and gives their number.
    fn compile_on(self, taker: Self, kernel: MaarKernel) -> Outcome<usize> {
        type Listed = Vec<(MaarLaunchShape, Vec<MaarBindingShape>, Vec<u32>)>;
        unsafe extern "C" fn visit(listed: *mut c_void, shape: *const MaarLaunchShape) {
            // SAFETY: the context is the list below, and the ABI promises a shape with its arrays.
            unsafe {
                let shape = *shape;
                let bindings = read::slice(shape.bindings, shape.binding_count, "").unwrap_or(&[]);
                let constants =
                    read::slice(shape.constants, shape.constant_count, "").unwrap_or(&[]);
                (*listed.cast::<Listed>()).push((shape, bindings.into(), constants.into()));
            }
        }
        // SAFETY: the visitor takes that context.
        let listed = output(|all: *mut Listed| unsafe {
            call!(self.0, list_shapes(self.1.handle, Some(visit), all.cast()))
        })?;
        for (shape, bindings, constants) in &listed {
            let (bindings, constants) = (bindings.as_ptr(), constants.as_ptr());
            let shape = MaarLaunchShape { kernel, bindings, constants, ..*shape };
            // SAFETY: the arrays are as long as the shape says.
            let compile = |shape| unsafe { call!(self.0, compile(taker.1.handle, &shape)) };
            let short = MaarLaunchShape { binding_count: 1, ..shape };
            refused(compile(short), MAAR_INVALID_ARGUMENT, "a shape with too few bindings")?;
            compile(shape)?;
        }
        Ok(listed.len())
    }
}

fn handle(taken: &Taken, buffer: MaarBuffer) -> Outcome<MaarBuffer> {
    taken.get(&buffer).copied().ok_or_else(|| Stop::Failed("the inventory lacks a buffer".into()))
}

fn buffers_outlive_the_giver_and_the_rest_joins_the_pool(device: Device) -> Outcome {
    Side::of(device)?;
    let (giver, bytes) = (Side::of(device.module.open(&[])?)?, pattern(1000, 1));
    let (stale, parent) = (giver.1.upload(&bytes)?, giver.1.upload(&bytes)?);
    giver.1.free(stale)?;
    let (zeroed, view) = (giver.1.allocate(1000, MAAR_BUFFER_ZEROED)?, giver.1.view(parent, 7, 9)?);
    let taker = optional(giver.join(|_| {})).or_else(|stop| giver.1.close().and(Err(stop)))?;
    giver.1.fill(view, 0, 4, 9)?;
    giver.1.free(parent)?;
    let taken = giver.lend_to(taker)?;
    giver.1.close()?;
    taker.1.close_after(|taker| {
        check_eq!(taken.len(), 2, "the buffers of the inventory");
        (0..20).try_for_each(|_| taker.upload(&[7; 1000]).map(drop))?;
        taker.holds(handle(&taken, view)?, &[&[9; 4], &bytes[11..16]].concat(), "a taken view")?;
        taker.holds(handle(&taken, zeroed)?, &[0; 1000], "a zeroed buffer that was taken")
    })
}

fn the_giver_goes_on_when_the_taker_closes(device: Device) -> Outcome {
    let (giver, bytes) = (Side::of(device)?, pattern(1000, 2));
    let (buffer, taker) = (device.upload(&bytes)?, optional(giver.join(|_| {}))?);
    taker.1.close_after(|_| giver.lend_to(taker).map(drop))?;
    device.upload(&[7; 1000])?;
    device.holds(buffer, &bytes, "a buffer whose taker gave up")
}

fn a_listed_shape_compiles_what_its_launch_needs(device: Device) -> Outcome {
    Side::of(device)?;
    device.each_format(|format| {
        let giver = Side::of(device.module.open(&[])?)?;
        let buffer = giver.1.upload(&to_bytes(&[5]))?;
        giver.1.run(&giver.1.load(&AXPY, format)?.1.axpy([(buffer, 0); 3], 1, 2, 1))?;
        let taker = optional(giver.join(|_| {})).or_else(|stop| giver.1.close().and(Err(stop)))?;
        let launch = taker.1.load(&AXPY, format)?.1;
        check_eq!(giver.compile_on(taker, launch.kernel)?, 1, "the shapes of one launch");
        let buffer = handle(&giver.lend_to(taker)?, buffer)?;
        giver.1.close()?;
        taker.1.close_after(|taker| {
            let compilations = || Outcome::Ok(taker.counters()?.remove("compilations"));
            let before = compilations()?;
            taker.run(&launch.axpy([(buffer, 0); 3], 1, 2, 1))?;
            check_eq!(compilations()?, before, "the compilations after a known launch");
            taker.computed(buffer, &to_bytes(&[45]), "the result of both devices' launches")
        })
    })
}

fn foreign_terms_and_a_second_take_are_refused(device: Device) -> Outcome {
    let giver = Side::of(device)?;
    let taker = optional(giver.join(|_| {}))?;
    taker.1.close_after(|_| {
        let foreign = giver.join(|lent| lent.terms = c"plugin of another kind".as_ptr());
        refused(foreign.map(drop), MAAR_UNSUPPORTED, "another plugin's device")?;
        giver.lend_to(taker)?;
        refused(giver.lend_to(taker), MAAR_INVALID_STATE, "a second take")
    })
}
