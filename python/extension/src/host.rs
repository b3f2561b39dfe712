//! The functions of `maar.h`, called without the GIL, since any of them may wait.

use maar_plugin_abi::*;
use pyo3::prelude::*;
use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;

/// How long a wait goes without looking for Ctrl-C.
const PATIENCE_NS: u64 = 50_000_000;

pyo3::import_exception!(maar._library, Error);

unsafe extern "C" {
    pub(crate) fn maar_allocate(
        device: MaarDevice,
        bytes: u64,
        flags: u32,
        buffer: *mut MaarBuffer,
        error: *mut MaarError,
    ) -> MaarStatus;
    pub(crate) fn maar_free(
        device: MaarDevice,
        buffer: MaarBuffer,
        error: *mut MaarError,
    ) -> MaarStatus;
    pub(crate) fn maar_write(
        device: MaarDevice,
        source: *const c_void,
        target: MaarBuffer,
        region: *const MaarRegion,
        error: *mut MaarError,
    ) -> MaarStatus;
    pub(crate) fn maar_read(
        device: MaarDevice,
        source: MaarBuffer,
        target: *mut c_void,
        region: *const MaarRegion,
        error: *mut MaarError,
    ) -> MaarStatus;
    pub(crate) fn maar_run(
        device: MaarDevice,
        launch: *const MaarLaunch,
        error: *mut MaarError,
    ) -> MaarStatus;
    fn maar_flush(device: MaarDevice, ticket: *mut MaarTicket, error: *mut MaarError)
    -> MaarStatus;
    fn maar_wait(
        device: MaarDevice,
        ticket: MaarTicket,
        timeout_ns: u64,
        error: *mut MaarError,
    ) -> MaarStatus;
}

#[inline]
pub(crate) fn call(
    py: Python,
    function: impl Send + FnOnce(*mut MaarError) -> MaarStatus,
) -> PyResult<()> {
    let failure = py.detach(|| {
        let mut error = MaybeUninit::<MaarError>::uninit();
        let failed = function(error.as_mut_ptr()) != MAAR_OK;
        failed.then(|| {
            // SAFETY: a function that fails writes a terminated message.
            unsafe { CStr::from_ptr(error.as_ptr().cast()) }.to_string_lossy().into_owned()
        })
    });
    failure.map_or(Ok(()), |message| Err(Error::new_err(message)))
}

#[pyfunction]
pub(crate) fn sync(py: Python, device: MaarDevice) -> PyResult<()> {
    let mut ticket = 0;
    // SAFETY: the ticket is writable.
    call(py, |error| unsafe { maar_flush(device, &mut ticket, error) })?;
    wait(py, device, ticket)
}

/// Waits for a ticket's work, or until a signal's handler raises.
#[pyfunction]
pub(crate) fn wait(py: Python, device: MaarDevice, ticket: MaarTicket) -> PyResult<()> {
    let mut is_done = false;
    while !is_done {
        py.check_signals()?;
        call(py, |error| {
            // SAFETY: the error is the only pointer.
            let status = unsafe { maar_wait(device, ticket, PATIENCE_NS, error) };
            is_done = status != MAAR_TIMEOUT;
            if is_done { status } else { MAAR_OK }
        })?;
    }
    Ok(())
}
