//! What a module has made on each device.

use crate::devices::Open;
use crate::error::{Error, Result};
use maar_host::abi::{MAAR_DEVICE_LOST, MaarParameter};
use maar_host::{Kernel, Program};
use parking_lot::RwLock;

/// A value for each device. It is empty until the first launch, so that compiling needs no driver.
pub(crate) struct PerDevice<T>(RwLock<Vec<(&'static Open, T)>>);

impl<T> Default for PerDevice<T> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<T: Copy> PerDevice<T> {
    #[inline]
    pub(crate) fn get(&self, open: &'static Open, make: impl FnOnce() -> Result<T>) -> Result<T> {
        let find =
            |list: &[(&Open, T)]| Some(list.iter().find(|each| std::ptr::eq(each.0, open))?.1);
        if let Some(value) = find(&self.0.read()) {
            return Ok(value);
        }
        let mut list = self.0.write();
        find(&list).map_or_else(|| make().inspect(|&value| list.push((open, value))), Ok)
    }
}

/// Code, and the program that each device has made of it.
pub(crate) struct Code {
    format: u32,
    pub bytes: Vec<u8>,
    programs: PerDevice<Program>,
}

impl Code {
    pub(crate) fn new(format: u32, bytes: Vec<u8>) -> Self {
        Self { format, bytes, programs: PerDevice::default() }
    }

    #[cold]
    pub(crate) fn kernel(
        &self,
        open: &'static Open,
        name: &str,
        parameters: &[MaarParameter],
    ) -> Result<Kernel> {
        let create = || match open.device.create_program(self.format, &self.bytes) {
            Err(error) if error.status != MAAR_DEVICE_LOST => {
                Err(Error::of_kernel(name, format_args!("can't be loaded: {error}")))
            }
            program => Ok(program?),
        };
        Ok(open.device.create_kernel(self.programs.get(open, create)?, name, parameters)?)
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        for (open, program) in self.programs.0.get_mut().drain(..) {
            // A lost device has taken its programs with it.
            _ = open.device.destroy_program(program);
        }
    }
}
