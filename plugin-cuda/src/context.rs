//! A CUDA context, and the way that calls are made in it.

use crate::driver::{Cuda, Functions, Handle, SUCCESS, Status};
use maar_plugin_core::{Faults, Result};
use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Makes a driver call that injected faults can fail, and checks it. It is unsafe, as the call is.
macro_rules! call {
    ($current:expr, $function:ident($($argument:expr),*)) => {
        call!($current, $current.functions(), $function($($argument),*))
    };
    ($current:expr, $table:expr, $function:ident($($argument:expr),*)) => {
        match $current.context.faults.call(stringify!($function)) {
            Ok(()) => $current.check(stringify!($function), ($table.$function)($($argument),*)),
            Err(error) => Err(error),
        }
    };
}
pub(crate) use call;

pub(crate) struct Context {
    pub(crate) cuda: &'static Cuda,
    pub(crate) faults: Arc<Faults>,
    pub(crate) handle: Handle,
    pub(crate) device: c_int,
    /// Whether it holds a reference to the device's primary context.
    retained: bool,
    /// Whether a graph of the application's has captured launches of this device.
    pub(crate) was_captured: AtomicBool,
    /// Whether another build has been offered this device's place.
    pub(crate) was_lent: AtomicBool,
    /// Whether this device, or one whose place it took, has needed the copy kernel.
    pub(crate) needs_copy_kernel: AtomicBool,
}

impl Context {
    fn new(
        cuda: &'static Cuda,
        faults: Arc<Faults>,
        handle: Handle,
        device: c_int,
        retained: bool,
    ) -> Self {
        let (was_captured, was_lent, needs_copy_kernel) = Default::default();
        Self { cuda, faults, handle, device, retained, was_captured, was_lent, needs_copy_kernel }
    }

    /// The context that the CUDA runtime uses, and with it PyTorch and CuPy.
    pub(crate) fn primary(cuda: &'static Cuda, device: c_int, faults: Arc<Faults>) -> Result<Self> {
        const FUNCTION: &str = "cuDevicePrimaryCtxRetain";
        let mut handle = 0;
        faults.call(FUNCTION)?;
        // SAFETY: the result is writable.
        let status = unsafe { (cuda.functions.cuDevicePrimaryCtxRetain)(&mut handle, device) };
        cuda.check(FUNCTION, status)?;
        Ok(Self::new(cuda, faults, handle, device, true))
    }

    /// # Safety
    /// `handle` is a context that outlives the result.
    pub(crate) unsafe fn adopt(
        cuda: &'static Cuda,
        handle: Handle,
        faults: Arc<Faults>,
    ) -> Result<Self> {
        let mut context = Self::new(cuda, faults, handle, 0, false);
        let (current, mut device) = (context.enter()?, 0);
        // SAFETY: the result is writable.
        unsafe { call!(current, cuCtxGetDevice(&mut device)) }?;
        drop(current);
        context.device = device;
        Ok(context)
    }

    /// Makes it the thread's current context, until the result is dropped.
    ///
    /// While any thread captures a graph, the driver takes a query or an allocation for a mistake,
    /// and spoils the capture. Ours are no part of it, so the thread is exempt meanwhile.
    pub(crate) fn enter(&self) -> Result<Current<'_>> {
        const RELAXED: c_int = 2;
        let (mut current, mut mode) = (self.enter_to_launch()?, RELAXED);
        // SAFETY: the mode is writable.
        let status = unsafe { (current.functions().cuThreadExchangeStreamCaptureMode)(&mut mode) };
        current.capture_mode = (status == SUCCESS).then_some(mode);
        Ok(current)
    }

    /// As `enter`, for calls that a capture allows.
    #[inline]
    pub(crate) fn enter_to_launch(&self) -> Result<Current<'_>> {
        let (functions, mut before) = (&self.cuda.functions, 0);
        // SAFETY: the result is writable, and the context is alive.
        unsafe {
            (functions.cuCtxGetCurrent)(&mut before);
            let pushed = before != self.handle;
            if pushed {
                self.cuda.check("cuCtxPushCurrent", (functions.cuCtxPushCurrent)(self.handle))?;
            }
            Ok(Current { context: self, pushed, capture_mode: None, thread: PhantomData })
        }
    }

    /// Destroys an object of the context, where no caller could hear of a failure.
    pub(crate) fn destroy(&self, object: &str, call: impl FnOnce(&Functions) -> Status) {
        let destroyed =
            self.enter().and_then(|current| current.check(object, call(current.functions())));
        if let Err(error) = destroyed {
            tracing::debug!("{error}");
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.retained {
            // SAFETY: every object of ours holds the context, so none is left.
            unsafe { (self.cuda.functions.cuDevicePrimaryCtxRelease)(self.device) };
        }
    }
}

/// Proof that a context is current on this thread.
pub(crate) struct Current<'a> {
    pub(crate) context: &'a Context,
    pushed: bool,
    /// The thread's mode, to be put back.
    capture_mode: Option<c_int>,
    thread: PhantomData<*const ()>,
}

impl Current<'_> {
    #[inline]
    pub(crate) fn functions(&self) -> &'static Functions {
        &self.context.cuda.functions
    }

    #[inline]
    pub(crate) fn check(&self, function: &str, status: Status) -> Result<()> {
        self.context.cuda.check(function, status)
    }

    /// Checks the result of a query, and says whether the work is complete.
    #[inline]
    pub(crate) fn is_ready(&self, function: &str, status: Status) -> Result<bool> {
        match status {
            crate::driver::NOT_READY => Ok(false),
            status => self.check(function, status).map(|()| status == SUCCESS),
        }
    }
}

impl Drop for Current<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(mode) = &mut self.capture_mode {
            // SAFETY: the mode is writable.
            unsafe { (self.context.cuda.functions.cuThreadExchangeStreamCaptureMode)(mode) };
        }
        if self.pushed {
            // SAFETY: the result is writable, and this thread pushed the context.
            unsafe { (self.functions().cuCtxPopCurrent)(&mut 0) };
        }
    }
}

/// A `CUevent`.
pub(crate) struct Event {
    context: Arc<Context>,
    pub(crate) handle: Handle,
}

impl Event {
    pub(crate) fn new(context: &Arc<Context>, timed: bool) -> Result<Self> {
        const DISABLE_TIMING: u32 = 2;
        let (current, mut handle) = (context.enter()?, 0);
        // SAFETY: the result is writable.
        unsafe {
            call!(current, cuEventCreate(&mut handle, if timed { 0 } else { DISABLE_TIMING }))
        }?;
        Ok(Self { context: Arc::clone(context), handle })
    }

    /// Faults are injected by the caller, who knows where a failure does no harm.
    ///
    /// # Safety
    /// The stream is one of the context's.
    pub(crate) unsafe fn record(&self, current: &Current, stream: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        current.check("cuEventRecord", unsafe {
            (current.functions().cuEventRecord)(self.handle, stream)
        })
    }

    pub(crate) fn is_complete(&self, current: &Current) -> Result<bool> {
        // SAFETY: the event is alive.
        current.is_ready("cuEventQuery", unsafe { (current.functions().cuEventQuery)(self.handle) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the driver keeps an event for as long as a stream needs it.
        self.context.destroy("cuEventDestroy", |f| unsafe { (f.cuEventDestroy)(self.handle) });
    }
}

/// A `CUstream` that doesn't wait for the default one.
pub(crate) struct Stream {
    context: Arc<Context>,
    pub(crate) handle: Handle,
}

impl Stream {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        const NON_BLOCKING: u32 = 1;
        let (current, mut handle) = (context.enter()?, 0);
        // SAFETY: the result is writable.
        unsafe { call!(current, cuStreamCreate(&mut handle, NON_BLOCKING)) }?;
        Ok(Self { context: Arc::clone(context), handle })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the driver keeps a stream until its work has ended.
        self.context.destroy("cuStreamDestroy", |f| unsafe { (f.cuStreamDestroy)(self.handle) });
    }
}
