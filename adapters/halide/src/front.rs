//! Halide's ways into Maar, and the way that errors go back.

use crate::abi::{AllocationPool, Code, ContextCall, Interface, UserContext};
use crate::api::{Api, Service};
use crate::error::{Error, Result, notify};
use crate::runtime::{self, Runtime};
use crate::{cuda, jit, tables, vulkan};
use std::ffi::{CString, c_int};
use std::sync::atomic::Ordering::Relaxed;

/// An API, as one of Halide's two runtimes sees it. A process can have both, and each has its own
/// idea of a user context.
pub(crate) struct Front {
    pub interface: Interface,
    pub service: &'static Service,
    side: Side,
    number: usize,
    release_unused: ContextCall,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    /// The runtime that is linked beside ahead-of-time code.
    Linked,
    Jit,
}

pub(crate) const VULKAN_LINKED: usize = 0;
pub(crate) const VULKAN_JIT: usize = 1;
pub(crate) const CUDA_LINKED: usize = 2;
pub(crate) const CUDA_JIT: usize = 3;

pub(crate) static FRONTS: [Front; 4] = [
    Front::new::<VULKAN_LINKED>(&vulkan::SERVICE, Side::Linked),
    Front::new::<VULKAN_JIT>(&vulkan::SERVICE, Side::Jit),
    Front::new::<CUDA_LINKED>(&cuda::SERVICE, Side::Linked),
    Front::new::<CUDA_JIT>(&cuda::SERVICE, Side::Jit),
];

/// The APIs whose runtimes Maar replaces in the JIT.
pub(crate) fn jit_fronts() -> impl Iterator<Item = &'static Front> {
    FRONTS.iter().filter(|front| front.side == Side::Jit)
}

/// Whether calls of the exported functions belong to the JIT, because there is no other runtime.
#[inline]
pub(crate) fn exports_serve_jit() -> bool {
    runtime::linked().is_none() && jit::is_present()
}

impl Front {
    const fn new<const F: usize>(service: &'static Service, side: Side) -> Self {
        let (interface, release_unused) = (tables::interface::<F>(), tables::release_unused::<F>());
        Self { interface, service, side, number: F, release_unused }
    }

    /// The front behind an interface, if it is Maar's.
    #[inline]
    pub(crate) fn of(interface: *const Interface) -> Option<&'static Self> {
        FRONTS.iter().find(|front| std::ptr::eq(&front.interface, interface))
    }

    #[inline]
    pub(crate) fn is_jit(&self) -> bool {
        self.side == Side::Jit
    }

    #[inline]
    pub(crate) fn runtime(&self) -> Option<&'static Runtime> {
        match self.side {
            Side::Linked => runtime::linked(),
            Side::Jit => jit::runtime(),
        }
    }

    /// Has `halide_reuse_device_allocations(false)` trim this API's devices.
    #[inline]
    pub(crate) fn register_pool(&self) {
        let bit = 1 << self.number;
        if let Some(Runtime { pools, register_pool: Some(register), .. }) = self.runtime()
            && pools.load(Relaxed) & bit == 0
            && pools.fetch_or(bit, Relaxed) & bit == 0
        {
            let next = std::ptr::null_mut();
            let pool = Box::new(AllocationPool { release_unused: self.release_unused, next });
            // SAFETY: the pool is never freed.
            unsafe { register(Box::leak(pool)) };
        }
    }
}

/// One call from Halide.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub front: &'static Front,
    pub user_context: UserContext,
    /// False for calls that may come after their pipeline has returned.
    in_pipeline: bool,
}

impl Call {
    /// # Safety
    /// The context is one that the front's runtime takes, and outlives the `Call`.
    #[inline]
    pub(crate) unsafe fn new(front: usize, user_context: UserContext, in_pipeline: bool) -> Self {
        Self { front: &FRONTS[front], user_context, in_pipeline }
    }

    #[inline]
    pub(crate) fn api(&self) -> &'static dyn Api {
        self.front.service.api
    }

    /// The same call, for work on another API's buffer.
    pub(crate) fn through(&self, front: &'static Front) -> Self {
        Self { front, ..*self }
    }

    /// Runs `body`, and turns its failure into a Halide error and `code`.
    #[inline]
    pub(crate) fn serve(&self, code: Code, body: impl FnOnce() -> Result<()>) -> c_int {
        match maar_host::catch(body) {
            Ok(()) => 0,
            Err(error) => {
                self.report(&error);
                if error.status < 0 { error.status } else { code as c_int }
            }
        }
    }

    /// Runs `body` for a caller that can't take a failure. A lost device fails the next call too.
    #[inline]
    pub(crate) fn serve_quietly(&self, what: &str, body: impl FnOnce() -> Result<()>) -> c_int {
        if let Err(error) = maar_host::catch(body) {
            tracing::error!("{what}: {error}");
        }
        0
    }

    /// The handler may throw or never return, so no lock is held here.
    #[cold]
    fn report(&self, error: &Error) {
        let message = format!("Maar ({}): {error}", self.front.service.api.title());
        let handler = self.front.runtime().and_then(|runtime| runtime.error);
        // SAFETY: the promise of `new`.
        unsafe {
            let delivered = self.front.side == Side::Linked
                || jit::delivers_errors(self.user_context, self.in_pipeline);
            match (handler, CString::new(message.replace('\0', " "))) {
                (Some(handler), Ok(text)) if delivered => handler(self.user_context, text.as_ptr()),
                _ => notify(message),
            }
        }
    }
}
