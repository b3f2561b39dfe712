//! When work must be on the stream.
//!
//! Halide's own runtime puts each launch there at once. Maar has it there when the pipeline
//! returns, and inside a pipeline would rather hold launches back, so that they can go as a graph.
//! But Halide gives no sign before it calls an extern stage, which may use the buffers on the
//! stream. So launches are held back only while nothing suggests that other code uses CUDA.

use super::allocations;
use crate::abi::error::{Result, bail};
use crate::abi::loader::{Address, Library, function};
use crate::services::call::HalideCall;
use crate::services::devices::Which;
use maar_plugin_abi::MAAR_DEVICE_LOST;
use std::ffi::{CStr, c_int};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Once, OnceLock};

const DRIVER: &CStr = c"libcuda.so.1";

// The values of `MAAR_CUDA_BATCH`.
const AUTO: u8 = 0;
const ALWAYS: u8 = 1;
const NEVER: u8 = 2;
static BATCH: AtomicU8 = AtomicU8::new(AUTO);

/// Whether other code in the process has been seen to use CUDA. It never goes back.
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
    let text = crate::services::settings::environment("MAAR_CUDA_BATCH").unwrap_or_default();
    let batch = match text.to_lowercase().as_str() {
        "" | "auto" => AUTO,
        "always" => ALWAYS,
        "never" => NEVER,
        _ => bail!("MAAR_CUDA_BATCH is {text:?}; use auto, always or never"),
    };
    BATCH.store(batch, Relaxed);
    Ok(())
}

#[inline]
pub(super) fn was_shared() -> bool {
    SHARED.load(Relaxed)
}

/// No call may be inside a device.
#[inline]
pub(crate) fn note_sharing(call: &HalideCall, evidence: &str) {
    if !was_shared() && !SHARED.swap(true, Relaxed) {
        tracing::info!("the application uses CUDA itself: {evidence}");
        allocations::share_all(call.interface.service);
    }
}

/// As `was_shared`, after a look at this thread. The CUDA runtime leaves its context current, and
/// Maar leaves none.
#[inline]
fn is_shared(call: &HalideCall) -> bool {
    type GetCurrent = unsafe extern "C" fn(*mut u64) -> c_int;
    static GET_CURRENT: OnceLock<GetCurrent> = OnceLock::new();
    let find = || {
        let address = driver_symbol(c"cuCtxGetCurrent")?;
        // SAFETY: the type is that of cuda.h.
        Some(GET_CURRENT.get_or_init(|| unsafe { function(address) }))
    };
    let mut context = 0;
    if !was_shared()
        && let Some(get_current) = GET_CURRENT.get().or_else(find)
    {
        // SAFETY: the result is writable.
        unsafe { get_current(&mut context) };
    }
    if context != 0 {
        note_sharing(call, "a context is current on its thread");
    }
    was_shared()
}

/// Whether a launch may wait for the next. A pipeline's first call gives its extern stages the
/// chance to show themselves.
#[inline]
pub(super) fn may_hold_back(call: &HalideCall, first_call: bool) -> bool {
    let shared = is_shared(call);
    match BATCH.load(Relaxed) {
        AUTO => !shared && !first_call,
        batch => batch == ALWAYS,
    }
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
