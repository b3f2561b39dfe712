//! Turns the arguments of a Python call into a launch.

use crate::buffer::Buffer;
use crate::element::Element;
use crate::host::{self, call};
use maar_plugin_abi::{MaarBinding, MaarDevice, MaarKernel, MaarLaunch};
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt, PyTuple};
use smallvec::SmallVec;

/// What one argument must be, and where it goes.
#[derive(FromPyObject)]
struct Slot {
    name: String,
    element: Option<Element>,
    /// Where it starts and ends among the scalars. An array has none.
    place: Option<(usize, usize)>,
}

#[pyclass(frozen, subclass, module = "maar._native")]
pub(crate) struct Launcher {
    device: MaarDevice,
    #[pyo3(get, name = "_handle")]
    kernel: MaarKernel,
    #[pyo3(get)]
    name: String,
    slots: Vec<Slot>,
    scalar_bytes: usize,
    constants: Vec<u32>,
    /// For a launch that names none. Without it, each must.
    workgroup: Option<[u32; 3]>,
}

#[pymethods]
impl Launcher {
    #[new]
    fn new(
        device: MaarDevice,
        kernel: MaarKernel,
        name: String,
        slots: Vec<Slot>,
        scalar_bytes: usize,
        constants: Vec<u32>,
        workgroup: Option<[u32; 3]>,
    ) -> Self {
        Self { device, kernel, name, slots, scalar_bytes, constants, workgroup }
    }

    #[pyo3(signature = (*arguments, grid, workgroup = None, shared_bytes = 0))]
    fn __call__(
        &self,
        arguments: &Bound<PyTuple>,
        grid: &Bound<PyAny>,
        workgroup: Option<&Bound<PyAny>>,
        shared_bytes: u32,
    ) -> PyResult<()> {
        if arguments.len() != self.slots.len() {
            return Err(self.wrong_count(arguments.len()));
        }
        let mut bindings = SmallVec::<[MaarBinding; 16]>::new();
        let mut scalars = SmallVec::<[u8; 256]>::from_elem(0, self.scalar_bytes);
        for (slot, value) in self.slots.iter().zip(arguments.iter_borrowed()) {
            match slot.place {
                None => bindings.push(self.binding(slot, &value)?),
                Some((start, end)) => store(slot.element, &value, &mut scalars[start..end])
                    .map_err(|cause| self.wrong_scalar(slot, end - start, &value, &cause))?,
            }
        }
        let grid = self.extents("grid", grid)?;
        let workgroup = match (workgroup, self.workgroup) {
            (Some(given), _) => self.extents("workgroup", given)?,
            (None, Some(own)) => own,
            (None, None) => {
                let name = &self.name;
                return Err(PyTypeError::new_err(format!(
                    "kernel {name:?} needs `workgroup`, since its PTX has none"
                )));
            }
        };
        call(arguments.py(), |error| {
            let launch = MaarLaunch {
                size: size_of::<MaarLaunch>(),
                kernel: self.kernel,
                bindings: bindings.as_ptr(),
                binding_count: bindings.len(),
                scalars: scalars.as_ptr(),
                scalar_bytes: scalars.len(),
                constants: self.constants.as_ptr(),
                constant_count: self.constants.len(),
                grid,
                workgroup,
                shared_bytes,
            };
            // SAFETY: each pointer and count come from one slice.
            unsafe { host::maar_run(self.device, &launch, error) }
        })
    }
}

impl Launcher {
    #[inline]
    fn binding(&self, slot: &Slot, value: &Bound<PyAny>) -> PyResult<MaarBinding> {
        let Ok(buffer) = value.cast::<Buffer>().map(Bound::get) else {
            return Err(PyTypeError::new_err(
                self.about(slot, format!("must be a maar.Array, not {}", type_name(value))),
            ));
        };
        if buffer.device != self.device {
            let text = "is on another device than the kernel. Copy it with `kernel.device.array`";
            return Err(PyValueError::new_err(self.about(slot, text.into())));
        }
        match slot.element {
            Some(wanted) if !wanted.admits(buffer.element) => {
                let text = format!(
                    "must be an array of {wanted}, not of {}. To pass its bytes, use its `view`",
                    buffer.element
                );
                Err(PyTypeError::new_err(self.about(slot, text)))
            }
            _ => Ok(MaarBinding { buffer: buffer.handle, origin: 0 }),
        }
    }

    #[inline]
    fn extents(&self, what: &str, value: &Bound<PyAny>) -> PyResult<[u32; 3]> {
        let mut extents = [1; 3];
        let mut set = |axis: usize, value: &Bound<PyAny>| {
            *extents.get_mut(axis)? = value.extract().ok()?;
            Some(())
        };
        let filled = if let Ok(tuple) = value.cast::<PyTuple>() {
            tuple.iter_borrowed().enumerate().try_for_each(|(axis, each)| set(axis, &each))
        } else if let Some(items) =
            (!value.is_instance_of::<PyInt>()).then(|| value.try_iter().ok()).flatten()
        {
            items.enumerate().try_for_each(|(axis, each)| set(axis, &each.ok()?))
        } else {
            set(0, value)
        };
        filled.map(|()| extents).ok_or_else(|| {
            PyValueError::new_err(format!(
                "the {what} of kernel {:?} must be up to three integers from 0 to 2**32 - 1, not {value:?}",
                self.name
            ))
        })
    }

    #[cold]
    fn about(&self, slot: &Slot, problem: String) -> String {
        format!("parameter {:?} of kernel {:?} {problem}", slot.name, self.name)
    }

    #[cold]
    fn wrong_count(&self, given: usize) -> PyErr {
        let names = Vec::from_iter(self.slots.iter().map(|slot| &*slot.name));
        let missing =
            names.get(given).map_or(String::new(), |name| format!(", so {name:?} is missing"));
        PyTypeError::new_err(format!(
            "kernel {:?} takes {} arguments ({}) and was given {given}{missing}",
            self.name,
            names.len(),
            names.join(", ")
        ))
    }

    #[cold]
    fn wrong_scalar(
        &self,
        slot: &Slot,
        bytes: usize,
        value: &Bound<PyAny>,
        cause: &PyErr,
    ) -> PyErr {
        let wanted = match slot.element {
            Some(element) if element.1 == bytes => format!("a number of type {element}"),
            Some(element) => format!("{} numbers of type {element}", bytes / element.1),
            None => format!("a `bytes` of length {bytes}"),
        };
        if cause.is_instance_of::<PyOverflowError>(value.py()) {
            return PyOverflowError::new_err(
                self.about(slot, format!("must be {wanted}, which {value} doesn't fit")),
            );
        }
        let found = match value.len() {
            _ if value.is_instance_of::<Buffer>() && bytes == 8 => {
                "an array. If it is an address, name it in the kernel's `arrays`".to_owned()
            }
            Ok(length) => format!("{} of length {length}", type_name(value)),
            Err(_) => type_name(value),
        };
        PyTypeError::new_err(self.about(slot, format!("must be {wanted}, not {found}")))
    }
}

#[inline]
fn store(element: Option<Element>, value: &Bound<PyAny>, place: &mut [u8]) -> PyResult<()> {
    let wrong_length = || Err(PyTypeError::new_err(()));
    match element {
        Some(element) if element.1 == place.len() => element.store(value, place),
        Some(element) if value.len()? * element.1 == place.len() => {
            let mut items = value.try_iter()?.zip(place.chunks_mut(element.1));
            items.try_for_each(|(item, place)| element.store(&item?, place))
        }
        Some(_) => wrong_length(),
        None => match value.cast::<PyBytes>()?.as_bytes() {
            bytes if bytes.len() == place.len() => {
                place.copy_from_slice(bytes);
                Ok(())
            }
            _ => wrong_length(),
        },
    }
}

fn type_name(value: &Bound<PyAny>) -> String {
    value.get_type().fully_qualified_name().map(|name| name.to_string()).unwrap_or_default()
}
