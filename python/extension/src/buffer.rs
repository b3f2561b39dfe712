//! A buffer that frees itself.

use crate::element::Element;
use crate::host::{self, call};
use maar_plugin_abi::{MaarBuffer, MaarDevice, Region};
use pyo3::prelude::*;

#[pyclass(frozen, subclass, module = "maar._native")]
pub(crate) struct Buffer {
    pub(crate) device: MaarDevice,
    #[pyo3(get, name = "_handle")]
    pub(crate) handle: MaarBuffer,
    pub(crate) element: Element,
    /// What must outlive the buffer: its device, or the owner of its memory.
    #[pyo3(get, name = "_owner")]
    owner: Py<PyAny>,
}

#[pymethods]
impl Buffer {
    #[new]
    fn new(device: MaarDevice, handle: MaarBuffer, element: Element, owner: Py<PyAny>) -> Self {
        Self { device, handle, element, owner }
    }

    fn _write(&self, py: Python, address: usize, bytes: u64) -> PyResult<()> {
        let region = Region::contiguous(0, 0, bytes);
        // SAFETY: the package passes the place and size of an array that it holds.
        call(py, |error| unsafe {
            host::maar_write(self.device, address as _, self.handle, &region.as_raw(), error)
        })
    }

    fn _read(&self, py: Python, address: usize, bytes: u64) -> PyResult<()> {
        let region = Region::contiguous(0, 0, bytes);
        // SAFETY: the package passes the place and size of a writable array that it holds.
        call(py, |error| unsafe {
            host::maar_read(self.device, self.handle, address as _, &region.as_raw(), error)
        })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the error may be null. The call fails only once the device is gone, with its buffers.
        unsafe { host::maar_free(self.device, self.handle, std::ptr::null_mut()) };
    }
}

#[pyfunction]
pub(crate) fn allocate(
    py: Python,
    device: MaarDevice,
    bytes: u64,
    flags: u32,
) -> PyResult<MaarBuffer> {
    let mut buffer = 0;
    // SAFETY: the result is writable.
    call(py, |error| unsafe { host::maar_allocate(device, bytes, flags, &mut buffer, error) })?;
    Ok(buffer)
}
