//! Faults injected on request, so that anyone can test what happens when a driver fails.

use crate::{Error, Result, Settings};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A device's count of driver calls, and the faults planned for it.
#[derive(Debug)]
pub struct Faults {
    calls: AtomicU64,
    fail_at: Option<u64>,
    fail_every: Option<u64>,
    panic_at: Option<u64>,
    compilations: AtomicU64,
    fail_compile_at: Option<u64>,
    /// The submit that loses the device.
    pub(crate) lose_at: Option<u64>,
    /// Kernels whose name contains this give a wrong result.
    pub(crate) wrong_kernel: Option<String>,
}

impl Faults {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        Ok(Self {
            calls: AtomicU64::new(0),
            fail_at: settings.number("fault_call")?,
            fail_every: settings.number("fault_every")?,
            compilations: AtomicU64::new(0),
            fail_compile_at: settings.number("fault_compile")?,
            panic_at: settings.number("fault_panic")?,
            lose_at: settings.number("fault_lose")?,
            wrong_kernel: settings.text("fault_kernel"),
        })
    }

    /// A back end calls this before each driver call that can fail, and fails with it.
    pub fn call(&self, name: &str) -> Result<()> {
        let number = self.calls.fetch_add(1, Relaxed) + 1;
        if self.panic_at == Some(number) {
            // Unlike a real panic, this prints nothing.
            std::panic::resume_unwind(Box::new(format!("{name} panicked (injected)")));
        }
        if self.fail_at == Some(number) || self.fail_every.is_some_and(|n| number.is_multiple_of(n))
        {
            let text = format!("{name} ran out of memory (injected at driver call {number})");
            return Err(Error::OutOfMemory(text));
        }
        Ok(())
    }

    /// A back end calls this before the driver compiles a kernel, and fails with it.
    pub fn compile(&self, kernel: &str) -> Result<()> {
        if self.fail_compile_at == Some(self.compilations.fetch_add(1, Relaxed) + 1) {
            return Err(Error::Driver(format!(
                "the driver can't compile kernel {kernel:?} (injected)"
            )));
        }
        Ok(())
    }

    /// Whether a driver call is to fail, which must then be one that its caller hears of.
    pub(crate) fn fail_calls(&self) -> bool {
        self.fail_at.or(self.fail_every).is_some()
    }

    pub(crate) fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }
}
