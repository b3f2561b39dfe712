//! The application's own context and stream, and Maar's for an application that asks.

use super::order;
use crate::abi::error::{Result, bail};
use crate::abi::jit;
use crate::abi::loader::{Address, Library, function, overriding};
use crate::abi::types::{Code, UserContext};
use crate::services::call::HalideCall;
use crate::services::devices::{Lease, Open, Which};
use maar_plugin_abi::MaarNativeDevice;
use parking_lot::Mutex;
use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Once, OnceLock};

/// A `CUcontext` or a `CUstream`, on a 64-bit machine.
pub(crate) type Handle = u64;

const DEFAULT_STREAM: Handle = 0;
/// `CU_STREAM_PER_THREAD`, which names another stream on each thread.
const PER_THREAD_STREAM: Handle = 2;

#[derive(Clone, Copy)]
pub(crate) enum Hook {
    Acquire,
    Release,
    Stream,
}

type AcquireFn = unsafe extern "C" fn(UserContext, *mut Handle, bool) -> c_int;
type ReleaseFn = unsafe extern "C" fn(UserContext) -> c_int;
type StreamFn = unsafe extern "C" fn(UserContext, Handle, *mut Handle) -> c_int;

const NAMES: [&CStr; 3] =
    [c"halide_cuda_acquire_context", c"halide_cuda_release_context", c"halide_cuda_get_stream"];

/// Only Halide's own runtime defines it.
pub(crate) const RUN: &CStr = c"halide_cuda_run";

/// The application's own definitions of those names.
static DEFINED: [AtomicPtr<c_void>; 3] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 3];
/// What it gave to `halide_set_cuda_*`.
static SET: [AtomicPtr<c_void>; 3] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 3];

/// Replaces a handler, where `None` stands for the default.
pub(crate) fn set_handler(hook: Hook, handler: Option<Address>) -> Option<Address> {
    let handler = handler.map_or(std::ptr::null_mut(), Address::as_ptr);
    Address::new(SET[hook as usize].swap(handler, Release))
}

/// Looks for the application's definitions in a library, unless they are those of Halide's own
/// runtime. A Python extension keeps its symbols to itself, so the global ones are not enough.
#[cold]
pub(crate) fn find_definitions(library: Library) {
    if library.foreign_symbol(RUN).is_none() {
        for (name, slot) in NAMES.into_iter().zip(&DEFINED) {
            library.foreign_symbol(name).inspect(|address| slot.store(address.as_ptr(), Release));
        }
    }
}

/// The handlers for a call, in the order of [`Hook`].
#[derive(Clone, Copy)]
struct Handlers([Option<Address>; 3]);

impl Handlers {
    /// Those behind Maar's `halide_cuda_acquire_context` and its two companions.
    #[inline]
    fn chosen(call: &HalideCall) -> Self {
        // SAFETY: the context of a call from the JIT is null or a `JITUserContext`.
        let of_jit =
            call.interface.is_jit().then(|| unsafe { jit::cuda_handlers(call.user_context) });
        let of_jit = of_jit.unwrap_or_default();
        Self([0, 1, 2].map(|hook| of_jit[hook].or(Address::new(SET[hook].load(Acquire)))))
    }

    #[inline]
    fn of(call: &HalideCall) -> Self {
        static GLOBAL: Once = Once::new();
        let Self(chosen) = Self::chosen(call);
        if call.interface.is_jit() {
            return Self(chosen);
        }
        GLOBAL.call_once(|| {
            let libraries = NAMES.map(|name| overriding(name, RUN));
            libraries.into_iter().flatten().for_each(find_definitions);
        });
        Self([0, 1, 2].map(|hook| Address::new(DEFINED[hook].load(Acquire)).or(chosen[hook])))
    }

    #[inline]
    fn any(self) -> bool {
        self.0.iter().any(Option::is_some)
    }

    /// # Safety
    /// `context` is writable.
    unsafe fn acquire(
        self,
        call: &HalideCall,
        context: *mut Handle,
        create: bool,
    ) -> Option<c_int> {
        let handler = self.0[Hook::Acquire as usize]?;
        // SAFETY: the type is that of HalideRuntimeCuda.h, and the caller's `context` is writable.
        Some(unsafe { function::<AcquireFn>(handler)(call.user_context, context, create) })
    }

    fn release(self, call: &HalideCall) -> c_int {
        // SAFETY: the type is that of HalideRuntimeCuda.h.
        let release = |handler| unsafe { function::<ReleaseFn>(handler)(call.user_context) };
        self.0[Hook::Release as usize].map_or(0, release)
    }

    /// # Safety
    /// `stream` is writable.
    unsafe fn stream(
        self,
        call: &HalideCall,
        context: Handle,
        stream: *mut Handle,
    ) -> Option<c_int> {
        let handler = self.0[Hook::Stream as usize]?;
        // SAFETY: the type is that of HalideRuntimeCuda.h, and the caller's `stream` is writable.
        Some(unsafe { function::<StreamFn>(handler)(call.user_context, context, stream) })
    }
}

#[inline]
pub(crate) fn is_leased(call: &HalideCall) -> bool {
    Handlers::of(call).any()
}

/// The lease's queue is always the default stream, so that a context has one device.
pub(crate) fn lease(call: &HalideCall, create: bool) -> Result<Lease> {
    order::note_sharing(call, "it has handlers for the context or the stream");
    let mut context = 0;
    // SAFETY: the result is writable.
    match unsafe { Handlers::of(call).acquire(call, &mut context, create) } {
        None => context = own_context(call, create)?,
        Some(0) => {}
        Some(status) => {
            // As Halide's own runtime does, so the handler may have taken its lock.
            end_lease(call);
            bail!("the application's halide_cuda_acquire_context failed with code {status}")
        }
    }
    let size = size_of::<MaarNativeDevice>();
    Ok(Lease { native: MaarNativeDevice { size, device: context, ..Default::default() }, token: 0 })
}

pub(crate) fn end_lease(call: &HalideCall) {
    Handlers::of(call).release(call);
}

/// The primary context of the device that a call asks for. Without `create`, it may be 0.
fn own_context(call: &HalideCall, create: bool) -> Result<Handle> {
    let serial = if create { Some(call.own_device()?) } else { call.opened_device() };
    serial.map_or(Ok(0), |serial| call.devices().publish(serial))
}

/// Runs `body` in the call's context and on its stream. Its work is then on that stream, unless it
/// is `batched`.
#[inline]
pub(crate) fn enter<T>(
    call: &HalideCall,
    which: Which,
    batched: bool,
    body: impl FnOnce(&Open) -> Result<T>,
) -> Result<T> {
    let handlers = Handlers::of(call);
    if !handlers.any() {
        let serial = match which {
            Which::Current => call.own_device()?,
            Which::Serial(serial) => serial,
        };
        return on_stream(call, serial, DEFAULT_STREAM, batched, body);
    }
    call.leasing(true, |lease| {
        let (context, mut stream) = (lease.native.device, DEFAULT_STREAM);
        let serial = match (context, which) {
            // Handlers give none when they get no user context, as from a buffer's own methods.
            (0, Which::Serial(serial)) => return on_stream(call, serial, stream, batched, body),
            (0, _) => bail!("the application's halide_cuda_acquire_context gave a null context"),
            _ => call.devices().leased(lease).map_or_else(|| meet(call, lease), Ok)?,
        };
        let status = handlers.0[Hook::Stream as usize].map_or(0, |_| {
            // SAFETY: the result is writable.
            within(context, || unsafe { handlers.stream(call, context, &mut stream) }).unwrap_or(0)
        });
        if status != 0 {
            bail!("the application's halide_cuda_get_stream failed with code {status}");
        }
        on_stream(call, serial, stream, batched, body)
    })
}

/// Runs `body` with a context current, as a handler that makes its stream at first use needs.
fn within<T>(context: Handle, body: impl FnOnce() -> T) -> T {
    type Push = unsafe extern "C" fn(Handle) -> c_int;
    type Pop = unsafe extern "C" fn(*mut Handle) -> c_int;
    static FUNCTIONS: OnceLock<Option<(Push, Pop)>> = OnceLock::new();
    let find = || {
        let push = order::driver_symbol(c"cuCtxPushCurrent_v2")?;
        let pop = order::driver_symbol(c"cuCtxPopCurrent_v2")?;
        // SAFETY: the types are those of cuda.h.
        Some(unsafe { (function(push), function(pop)) })
    };
    // SAFETY: a device is open on the context.
    let pushed = FUNCTIONS.get_or_init(find).filter(|(push, _)| unsafe { push(context) } == 0);
    let result = body();
    // SAFETY: the result is writable, and this thread pushed the context.
    pushed.map(|(_, pop)| unsafe { pop(&mut 0) });
    result
}

/// The device for a context that is new to Maar, unless it is a primary one that Maar has open.
#[cold]
fn meet(call: &HalideCall, lease: &Lease) -> Result<u64> {
    // Handlers need not lock, so two threads may come with the same context.
    static MEETING: Mutex<()> = Mutex::new(());
    let _meeting = MEETING.lock();
    for serial in call.devices().serials() {
        _ = call.devices().publish(serial);
    }
    call.devices().leased(lease).map_or_else(|| call.adopt(lease), Ok)
}

#[inline]
fn on_stream<T>(
    call: &HalideCall,
    serial: u64,
    stream: Handle,
    batched: bool,
    body: impl FnOnce(&Open) -> Result<T>,
) -> Result<T> {
    if stream != DEFAULT_STREAM {
        call.devices().let_queue_change(serial, DEFAULT_STREAM)?;
    }
    call.devices().enter(serial, |open| {
        let mut last = open.queue.as_ref().map(Mutex::lock);
        // SAFETY: Halide's contract has the stream belong to the context, and outlive the call.
        let set_queue = || unsafe { open.device.set_queue(stream) };
        if let Some(last) = last.as_deref_mut() {
            if stream != *last || stream == PER_THREAD_STREAM {
                set_queue()?;
            }
            *last = stream;
        }
        let result = body(open)?;
        if stream == PER_THREAD_STREAM {
            // Another thread may submit the work, to its own stream. Setting the queue before and
            // after orders that with this thread's.
            set_queue()?;
        } else if !batched {
            open.device.flush()?;
        }
        Ok(result)
    })
}

// The functions below serve the application's own calls. They are unsafe for one reason: their
// pointers are null, or as Halide's headers ask.

/// Whoever asks for the context, the stream or an address is about to use the stream.
pub(crate) fn hand_over(call: &HalideCall, evidence: &str) -> Result<()> {
    order::note_sharing(call, evidence);
    order::flush_all(call)
}

pub(crate) unsafe fn acquire(call: HalideCall, context: *mut Handle, create: bool) -> c_int {
    // SAFETY: the pointers are null, or as Halide's headers ask.
    unsafe {
        match Handlers::chosen(&call).acquire(&call, context, create) {
            Some(0) => call.serve(Code::Generic, || hand_over(&call, "it acquired the context")),
            Some(status) => status,
            None => default_acquire(call, context, create),
        }
    }
}

pub(crate) unsafe fn default_acquire(
    call: HalideCall,
    context: *mut Handle,
    create: bool,
) -> c_int {
    call.serve(Code::Generic, || {
        // SAFETY: the pointers are null, or as Halide's headers ask.
        let Some(context) = (unsafe { context.as_mut() }) else { bail!("the result is null") };
        *context = own_context(&call, create)?;
        hand_over(&call, "it acquired the context")
    })
}

pub(crate) unsafe fn release(call: HalideCall) -> c_int {
    Handlers::chosen(&call).release(&call)
}

pub(crate) unsafe fn default_release(_: HalideCall) -> c_int {
    0
}

pub(crate) unsafe fn stream(call: HalideCall, context: Handle, stream: *mut Handle) -> c_int {
    // SAFETY: the pointers are null, or as Halide's headers ask.
    unsafe {
        match Handlers::chosen(&call).stream(&call, context, stream) {
            Some(0) => call.serve(Code::Generic, || hand_over(&call, "it asked for the stream")),
            Some(status) => status,
            None => default_stream(call, context, stream),
        }
    }
}

pub(crate) unsafe fn default_stream(call: HalideCall, _: Handle, stream: *mut Handle) -> c_int {
    call.serve(Code::Generic, || {
        // SAFETY: the pointers are null, or as Halide's headers ask.
        let Some(stream) = (unsafe { stream.as_mut() }) else { bail!("the result is null") };
        *stream = DEFAULT_STREAM;
        hand_over(&call, "it asked for the stream")
    })
}
