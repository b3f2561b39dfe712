//! Device memory, pinned host memory, and the application's own pointers.

use crate::context::{Context, Current, call};
use crate::driver::{ALREADY_REGISTERED, Address, INVALID_VALUE};
use maar_plugin_core::abi::{MaarLentMemory, MaarLentObject};
use maar_plugin_core::{Error, Mapping, MemoryKind, Result, Share};
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

/// Host memory that every context can reach from its kernels.
const PORTABLE_AND_MAPPED: u32 = 1 | 2;

pub(crate) enum Memory {
    Device(Arc<Context>, Address, Share),
    Staging(Arc<Context>, Mapping, Address, Share),
    Registered(Registered),
    Wrapped(Address),
}

/// Pages of the caller's.
///
/// They can be registered only once in a process. While another device holds the registration, as
/// the outgoing one does in a move, this one uses it, and takes over when it is gone.
pub(crate) struct Registered {
    context: Arc<Context>,
    start: Mapping,
    bytes: u64,
    registration: OnceLock<Share>,
}

impl Memory {
    pub(crate) fn on_device(context: &Arc<Context>, bytes: u64) -> Result<Self> {
        let (current, mut address) = (context.enter()?, 0);
        // SAFETY: the result is writable.
        unsafe { call!(current, cuMemAlloc(&mut address, bytes)) }?;
        Ok(Self::Device(Arc::clone(context), address, Share::default()))
    }

    pub(crate) fn staging(context: &Arc<Context>, bytes: u64) -> Result<Self> {
        let (current, mut start) = (context.enter()?, std::ptr::null_mut());
        // SAFETY: the result is writable.
        unsafe { call!(current, cuMemHostAlloc(&mut start, bytes, PORTABLE_AND_MAPPED)) }?;
        let start = NonNull::new(start).ok_or(Error::Driver("cuMemHostAlloc gave null".into()))?;
        // SAFETY: it stays allocated until the result is dropped.
        let mapping = unsafe { Mapping::new(start) };
        // With unified addressing, which every 64-bit driver has, the device uses the same address.
        Ok(Self::Staging(
            Arc::clone(context),
            mapping,
            start.addr().get() as Address,
            Share::default(),
        ))
    }

    /// # Safety
    /// The pages stay mapped while the result lives.
    pub(crate) unsafe fn register(
        context: &Arc<Context>,
        start: NonNull<u8>,
        bytes: u64,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (start, registration) = (unsafe { Mapping::new(start) }, OnceLock::new());
        let pages = Registered { context: Arc::clone(context), start, bytes, registration };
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

    /// Its first object is its address.
    pub(crate) fn lend(&self) -> MaarLentMemory {
        let share = match self {
            Self::Device(.., share) | Self::Staging(.., share) => Some(share),
            Self::Registered(pages) => pages.registration.get(),
            Self::Wrapped(_) => None,
        };
        let holders = share.map_or(std::ptr::null_mut(), Share::lend);
        MaarLentMemory {
            mapping: self.mapping().map_or(std::ptr::null_mut(), |start| start.as_ptr().cast()),
            objects: [MaarLentObject { handle: self.address(), holders }, Default::default()],
            ..Default::default()
        }
    }

    /// # Safety
    /// A device on the same context is lending it.
    pub(crate) unsafe fn take(
        context: &Arc<Context>,
        kind: MemoryKind,
        lent: &MaarLentMemory,
    ) -> Result<Self> {
        let (context, MaarLentObject { handle, holders }) = (Arc::clone(context), lent.objects[0]);
        // SAFETY: the memory is mapped there for as long as any device holds it.
        let mapping = NonNull::new(lent.mapping.cast()).map(|start| unsafe { Mapping::new(start) });
        // SAFETY: the giver holds its share meanwhile.
        let join = || unsafe { Share::join(holders) };
        Ok(match (kind, mapping, !holders.is_null()) {
            (MemoryKind::Wrapped, ..) => Self::Wrapped(handle),
            (MemoryKind::Device, _, true) => Self::Device(context, handle, join()),
            (MemoryKind::Upload | MemoryKind::Readback, Some(mapping), true) => {
                Self::Staging(context, mapping, handle, join())
            }
            (MemoryKind::Host, Some(start), is_held) => {
                let registration = is_held.then(join).map_or_else(OnceLock::new, OnceLock::from);
                Self::Registered(Registered { context, start, bytes: lent.bytes, registration })
            }
            _ => return Err(Error::Unsupported("lent memory lacks its holders or mapping".into())),
        })
    }

    pub(crate) fn mapping(&self) -> Option<Mapping> {
        match self {
            Self::Staging(_, mapping, ..) => Some(*mapping),
            Self::Registered(pages) => Some(pages.start),
            Self::Device(..) | Self::Wrapped(_) => None,
        }
    }

    /// Where the device finds it. For registered memory, ask `reach`.
    #[inline]
    pub(crate) fn address(&self) -> Address {
        match self {
            Self::Device(_, address, _)
            | Self::Staging(_, _, address, _)
            | Self::Wrapped(address) => *address,
            Self::Registered(pages) => pages.start.as_ptr().addr() as Address,
        }
    }

    /// Where a copy finds it.
    pub(crate) fn reach(&self, current: &Current) -> Result<Address> {
        let Self::Registered(pages) = self else { return Ok(self.address()) };
        if pages.registration.get().is_none() {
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
                .inspect(|()| _ = self.registration.set(Share::default())),
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let share = match self {
            Self::Device(.., share) | Self::Staging(.., share) => Some(share),
            Self::Registered(pages) => pages.registration.get_mut(),
            Self::Wrapped(_) => None,
        };
        if !share.is_some_and(Share::end) {
            return;
        }
        // SAFETY: this was its last holder, and each drops it when its device has finished with it.
        unsafe {
            match self {
                Self::Device(context, address, _) => {
                    context.destroy("cuMemFree", |f| (f.cuMemFree)(*address));
                }
                Self::Staging(context, mapping, ..) => {
                    context.destroy("cuMemFreeHost", |f| (f.cuMemFreeHost)(mapping.as_ptr()));
                }
                Self::Registered(Registered { context, start, .. }) => {
                    let start = start.as_ptr();
                    context.destroy("cuMemHostUnregister", |f| (f.cuMemHostUnregister)(start));
                }
                Self::Wrapped(_) => {}
            }
        }
    }
}
