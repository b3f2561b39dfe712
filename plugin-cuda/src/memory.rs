//! Device memory, pinned host memory, and the application's own pointers.

use crate::context::{Context, Current, call};
use crate::driver::{ALREADY_REGISTERED, Address, INVALID_VALUE};
use maar_plugin_core::{Error, Mapping, Result};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

/// Host memory that every context can reach from its kernels.
const PORTABLE_AND_MAPPED: u32 = 1 | 2;

pub(crate) enum Memory {
    Device(Arc<Context>, Address),
    Staging(Arc<Context>, Mapping, Address),
    Registered(Registered),
    Wrapped(Address),
}

/// Pages of the caller's.
///
/// They can be registered only once in a process. While another device holds the registration, as
/// the outgoing one does in a swap, this one uses it, and takes over when it is gone.
pub(crate) struct Registered {
    context: Arc<Context>,
    start: Mapping,
    bytes: u64,
    holds_registration: AtomicBool,
}

impl Memory {
    pub(crate) fn on_device(context: &Arc<Context>, bytes: u64) -> Result<Self> {
        let (current, mut address) = (context.enter()?, 0);
        // SAFETY: the result is writable.
        unsafe { call!(current, cuMemAlloc(&mut address, bytes)) }?;
        Ok(Self::Device(Arc::clone(context), address))
    }

    pub(crate) fn staging(context: &Arc<Context>, bytes: u64) -> Result<Self> {
        let (current, mut start) = (context.enter()?, std::ptr::null_mut());
        // SAFETY: the result is writable.
        unsafe { call!(current, cuMemHostAlloc(&mut start, bytes, PORTABLE_AND_MAPPED)) }?;
        let start = NonNull::new(start).ok_or(Error::Driver("cuMemHostAlloc gave null".into()))?;
        // SAFETY: it stays allocated until the result is dropped.
        let mapping = unsafe { Mapping::new(start) };
        // With unified addressing, which every 64-bit driver has, the device uses the same address.
        Ok(Self::Staging(Arc::clone(context), mapping, start.addr().get() as Address))
    }

    /// # Safety
    /// The pages stay mapped while the result lives.
    pub(crate) unsafe fn register(
        context: &Arc<Context>,
        start: NonNull<u8>,
        bytes: u64,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (start, holds_registration) = (unsafe { Mapping::new(start) }, AtomicBool::new(false));
        let pages = Registered { context: Arc::clone(context), start, bytes, holds_registration };
        pages.register(&context.enter()?)?;
        Ok(Self::Registered(pages))
    }

    /// Checks that kernels can reach both ends of the application's memory, since a kernel that
    /// faults takes the whole context with it.
    pub(crate) fn wrap(
        context: &Context,
        address: Address,
        ends: [u64; 2],
        reaches_pageable: bool,
    ) -> Result<Self> {
        const MEMORY_TYPE: i32 = 2;
        const DEVICE_POINTER: i32 = 3;
        let current = context.enter_to_launch()?;
        let ask = |attribute, end| {
            let (get, mut value) = (current.functions().cuPointerGetAttribute, 0);
            // SAFETY: the result is writable, and the driver takes any address.
            match unsafe { get(&mut value, attribute, end) } {
                INVALID_VALUE => Ok(None),
                status => current.check("cuPointerGetAttribute", status).map(|()| Some(value)),
            }
        };
        for end in ends.map(|offset| address.wrapping_add(offset)) {
            let why = match ask(DEVICE_POINTER, end)? {
                Some(on_device) if on_device == end => continue,
                Some(_) => "it has them at the address that cuMemHostGetDevicePointer gives",
                None if reaches_pageable && ask(MEMORY_TYPE, end)?.is_none() => continue,
                None => "they are not all CUDA memory, were freed, or are on another device",
            };
            let (bytes, first) = (ends[1] - ends[0] + 1, address.wrapping_add(ends[0]));
            return Err(Error::InvalidArgument(format!(
                "the device can't reach the {bytes} bytes at {first:#x}: {why}"
            )));
        }
        Ok(Self::Wrapped(address))
    }

    pub(crate) fn mapping(&self) -> Option<Mapping> {
        match self {
            Self::Staging(_, mapping, _) => Some(*mapping),
            Self::Registered(pages) => Some(pages.start),
            Self::Device(..) | Self::Wrapped(_) => None,
        }
    }

    /// Where the device finds it. For registered memory, ask `reach`.
    #[inline]
    pub(crate) fn address(&self) -> Address {
        match self {
            Self::Device(_, address) | Self::Staging(_, _, address) | Self::Wrapped(address) => {
                *address
            }
            Self::Registered(pages) => pages.start.as_ptr().addr() as Address,
        }
    }

    /// Where a copy finds it.
    pub(crate) fn reach(&self, current: &Current) -> Result<Address> {
        let Self::Registered(pages) = self else { return Ok(self.address()) };
        if !pages.holds_registration.load(Acquire) {
            pages.register(current)?;
        }
        let mut address = 0;
        // SAFETY: the result is writable.
        unsafe {
            call!(current, cuMemHostGetDevicePointer(&mut address, pages.start.as_ptr(), 0))
        }?;
        Ok(address)
    }
}

impl Registered {
    fn register(&self, current: &Current) -> Result<()> {
        const FUNCTION: &str = "cuMemHostRegister";
        let (functions, start) = (current.functions(), self.start.as_ptr());
        let is_registered = |byte: *mut u8| {
            // SAFETY: the result is writable, and the driver takes any address.
            unsafe { (functions.cuMemHostGetDevicePointer)(&mut 0, byte, 0) == 0 }
        };
        if is_registered(start) && is_registered(start.wrapping_add(self.bytes as usize - 1)) {
            return Ok(());
        }
        self.context.faults.call(FUNCTION)?;
        // SAFETY: the promise of `Memory::register`.
        match unsafe { (functions.cuMemHostRegister)(start, self.bytes, PORTABLE_AND_MAPPED) } {
            ALREADY_REGISTERED => Err(Error::InvalidArgument(format!(
                "part of the host memory at {start:p} is already registered"
            ))),
            status => current
                .check(FUNCTION, status)
                .inspect(|()| self.holds_registration.store(true, Release)),
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the core drops memory once, when the device has finished with it.
        unsafe {
            match self {
                Self::Device(context, address) => {
                    context.destroy("cuMemFree", |f| (f.cuMemFree)(*address));
                }
                Self::Staging(context, mapping, _) => {
                    context.destroy("cuMemFreeHost", |f| (f.cuMemFreeHost)(mapping.as_ptr()));
                }
                Self::Registered(pages) if pages.holds_registration.load(Acquire) => {
                    let start = pages.start.as_ptr();
                    pages
                        .context
                        .destroy("cuMemHostUnregister", |f| (f.cuMemHostUnregister)(start));
                }
                Self::Registered(_) | Self::Wrapped(_) => {}
            }
        }
    }
}
