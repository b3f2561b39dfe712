//! DLPack's capsules. A consumer may call the deleter on any thread, with or without the GIL.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::ffi::CStr;
use std::ptr::NonNull;

const NAME: &CStr = c"dltensor";

/// A `DLManagedTensor`, followed by what it points to and holds.
#[repr(C)]
struct Managed {
    data: u64,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
    context: usize,
    deleter: unsafe extern "C" fn(*mut Managed),
    numbers: Vec<i64>,
    owner: Py<PyAny>,
}

unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: it came from `Box::leak`, and DLPack has it deleted once.
    let owner = unsafe { Box::from_raw(managed) }.owner;
    // Once the interpreter is gone, this leaks it.
    Python::try_attach(|py| owner.drop_ref(py));
}

unsafe extern "C" fn destroy(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule. A consumer that takes the tensor renames it.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, NAME.as_ptr()) != 0 {
            delete(ffi::PyCapsule_GetPointer(capsule, NAME.as_ptr()).cast());
        }
    }
}

/// A capsule of memory that `owner` keeps alive.
#[pyfunction]
pub(crate) fn capsule(
    owner: Bound<PyAny>,
    data: u64,
    device: [i32; 2],
    element: (u8, u8),
    shape: Vec<i64>,
    strides: Vec<i64>,
) -> PyResult<Bound<PyCapsule>> {
    let (py, numbers) = (owner.py(), [&shape[..], &strides].concat());
    let managed = Box::leak(Box::new(Managed {
        data,
        device,
        dimensions: shape.len() as i32,
        code: element.0,
        bits: element.1,
        lanes: 1,
        shape: numbers.as_ptr(),
        strides: numbers[shape.len()..].as_ptr(),
        byte_offset: 0,
        context: 0,
        deleter: delete,
        numbers,
        owner: owner.unbind(),
    }));
    // SAFETY: the tensor lives until the destructor or a consumer deletes it.
    unsafe {
        PyCapsule::new_with_pointer_and_destructor(
            py,
            NonNull::from(managed).cast(),
            NAME,
            Some(destroy),
        )
    }
}
