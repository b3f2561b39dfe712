//! When work must be on the stream.
//!
//! Halide's own runtime puts each launch there at once. Maar has it there when the pipeline
//! returns, and inside a pipeline would rather hold launches back, so that they can go as a graph.
//! But Halide gives no sign before it calls an extern stage, which may use the buffers on the
//! stream. So launches are held back only while nothing suggests that other code uses CUDA.

use super::allocations;
use crate::abi::error::Result;
use crate::abi::loader::{Address, Library};
use crate::services::call::HalideCall;
use crate::services::devices::Which;
use maar_host::cuda_users;
use maar_plugin_abi::MAAR_DEVICE_LOST;
use std::ffi::CStr;
use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

const DRIVER: &CStr = c"libcuda.so.1";

/// Whether Halide's buffers have been given over to other code that uses CUDA. It never goes back.
static SHARED: AtomicBool = AtomicBool::new(false);

/// A function of the driver, if that is loaded.
pub(crate) fn driver_symbol(name: &CStr) -> Option<Address> {
    Library::loaded(DRIVER)?.symbol(name)
}

/// Runs before Maar loads the driver, and before it opens a device.
pub(super) fn configure(call: &HalideCall) -> Result<()> {
    static FIRST: Once = Once::new();
    FIRST.call_once(|| {
        if Library::loaded(DRIVER).is_some() {
            note_sharing(call, "it loaded the driver");
        }
    });
    cuda_users::may_hold_back(true).map(drop)
}

#[inline]
pub(super) fn was_shared() -> bool {
    SHARED.load(Relaxed)
}

/// No call may be inside a device.
#[inline]
pub(crate) fn note_sharing(call: &HalideCall, evidence: &str) {
    cuda_users::note(evidence);
    share(call);
}

#[inline]
fn share(call: &HalideCall) {
    if !was_shared() && !SHARED.swap(true, Relaxed) {
        allocations::share_all(call.interface.service);
    }
}

/// As `was_shared`, after a look at this thread.
#[inline]
fn is_shared(call: &HalideCall) -> bool {
    if cuda_users::look() {
        share(call);
    }
    was_shared()
}

/// Whether a launch may wait for the next. A pipeline's first call gives its extern stages the
/// chance to show themselves.
#[inline]
pub(super) fn may_hold_back(call: &HalideCall, first_call: bool) -> bool {
    cuda_users::may_hold_back(is_shared(call) || first_call).unwrap_or(false)
}

/// Puts all work on its stream. A lost device is left for its own next call to report.
#[inline]
pub(super) fn flush_all(call: &HalideCall) -> Result<()> {
    let mut outcome = Ok(());
    for serial in call.devices().serials() {
        if let Err(error) = call.devices().enter(serial, |open| open.device.flush())
            && error.status != MAAR_DEVICE_LOST
            && call.devices().is_open(serial)
        {
            outcome = Err(error);
        }
    }
    outcome
}

#[inline]
pub(super) fn finish_pipeline(call: &HalideCall) -> Result<()> {
    is_shared(call);
    flush_all(call)
}

/// Waits for the stream, and so also for what other code has put on it.
pub(super) fn sync(call: &HalideCall, which: Which) -> Result<()> {
    let shared = is_shared(call);
    let (device, ticket) = call.batched_on(which, |open| {
        if shared || was_shared() {
            open.device.mark()?;
        }
        Ok((open.device.clone(), open.device.flush()?))
    })?;
    // Outside the application's lock and the stream's, so that other threads go on.
    device.wait(ticket, None)
}
