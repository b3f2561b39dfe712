//! One call from Halide, the API that it is for, and the way that its errors go back.

use super::devices::{Devices, Lease, Open, Which};
use super::memory::BufferMemory;
use super::module::Module;
use super::programs::Programs;
use super::settings::Settings;
use crate::abi::error::{Error, Result, notify};
use crate::abi::jit;
use crate::abi::runtime::{self, Runtime};
use crate::abi::shape::Span;
use crate::abi::types::{
    AllocationPool, Code, ContextCall, HalideBuffer, HalideInterface, UserContext,
};
use maar_host::{Properties, Session};
use std::ffi::{CString, c_int};
use std::sync::atomic::Ordering::Relaxed;

/// What differs between the GPU APIs that Halide targets.
pub(crate) trait Api: Sync {
    fn plugin(&self) -> &'static str;

    /// Its name in messages.
    fn title(&self) -> &'static str;

    /// What to try when it has no device.
    fn advice(&self) -> &'static str;

    fn parse(&self, source: &[u8]) -> Result<Module>;

    /// Gives the session the user's settings, and returns those for a device.
    fn configure(&self, call: &HalideCall, session: &Session) -> Result<Settings>;

    /// The device for those who ask for none by number. `devices` is not empty.
    fn default_device(&self, user_context: UserContext, devices: &[Properties]) -> Result<usize>;

    /// The major and minor number for `compute_capability`.
    fn capability(&self, device: &Properties) -> (u32, u32);

    /// The richest Halide target that the device runs.
    fn target(&self, device: &Properties) -> String;

    /// Runs `body` once on a device. Unless it is `batched`, the application then finds its work on
    /// a queue that the two share.
    fn enter(&self, call: &HalideCall, which: Which, batched: bool, body: Work) -> Result<()>;

    /// The device for a launch on these memories, and whether the launch may be batched.
    fn place_launch(
        &self,
        call: &HalideCall,
        memories: &[BufferMemory],
        first_call: bool,
    ) -> Result<(Which, bool)>;

    /// Whether the application brings its own device, through `acquire` and `release`.
    fn is_leased(&self, call: &HalideCall) -> bool;

    fn acquire(&self, call: &HalideCall, create: bool) -> Result<Lease>;

    fn release(&self, call: &HalideCall, lease: &Lease);

    /// Allocates on the call's device, and gives the value of the `device` field, which is not 0.
    fn allocate(&self, call: &HalideCall, span: Span, has_host: bool) -> Result<u64>;

    /// The memory behind a buffer's `device` field.
    fn recall(&self, call: &HalideCall, buffer: &HalideBuffer) -> Option<BufferMemory>;

    /// Frees the memory that is a field's own, and says whether there was any.
    fn free(&self, call: &HalideCall, field: u64) -> Result<bool>;

    /// Frees a device side that has become too small, if it can tell that it may.
    fn make_room(&self, call: &HalideCall, buffer: &mut HalideBuffer) -> Result<()>;

    /// Makes `view` the part of `parent` whose origin lies `offset` bytes from the parent's.
    fn view(
        &self,
        call: &HalideCall,
        parent: &HalideBuffer,
        offset: i128,
        view: &mut HalideBuffer,
    ) -> Result<()>;

    /// Makes the application's memory, from its first byte on, the buffer's device side.
    fn wrap(&self, call: &HalideCall, buffer: &mut HalideBuffer, handle: u64) -> Result<()>;

    fn can_detach(&self, memory: &BufferMemory) -> bool;

    /// Ends a crop, or the wrapping of the application's memory.
    fn let_go(&self, call: &HalideCall, buffer: &mut HalideBuffer) -> Result<()>;

    /// Waits for a device, or with `None` for all that the call concerns.
    fn sync(&self, call: &HalideCall, which: Option<Which>) -> Result<()>;

    /// Returns unused memory to the driver.
    fn trim(&self, call: &HalideCall) -> Result<()>;

    /// The properties of the application's device, where they decide `compute_capability`.
    fn leased_properties(&self, call: &HalideCall) -> Result<Option<Properties>>;

    /// Does what is due when a pipeline returns, and reports any failure.
    fn finish_pipeline(&self, call: &HalideCall);
}

pub(crate) type Work<'a> = &'a mut dyn FnMut(&Open) -> Result<()>;

/// An API, with all that the process holds for it.
pub(crate) struct Service {
    pub api: &'static dyn Api,
    pub devices: Devices,
    pub programs: Programs,
}

impl Service {
    pub(crate) const fn new(api: &'static dyn Api) -> Self {
        Self { api, devices: Devices::new(), programs: Programs::new() }
    }
}

/// An API, as one of Halide's two runtimes sees it. A process can have both, and each has its own
/// idea of a user context.
pub(crate) struct Interface {
    pub raw: HalideInterface,
    pub service: &'static Service,
    pub side: Side,
    /// Its place in `all`.
    pub number: usize,
    pub release_unused: ContextCall,
    pub all: &'static [Interface],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    /// The runtime that is linked beside ahead-of-time code.
    Linked,
    Jit,
}

impl Interface {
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
pub(crate) struct HalideCall {
    pub interface: &'static Interface,
    pub user_context: UserContext,
    /// False for calls that may come after their pipeline has returned.
    in_pipeline: bool,
}

impl HalideCall {
    /// # Safety
    /// The context is one that the interface's runtime takes, and outlives the `HalideCall`.
    #[inline]
    pub(crate) unsafe fn new(
        interface: &'static Interface,
        user_context: UserContext,
        in_pipeline: bool,
    ) -> Self {
        Self { interface, user_context, in_pipeline }
    }

    #[inline]
    pub(crate) fn api(&self) -> &'static dyn Api {
        self.interface.service.api
    }

    #[inline]
    pub(crate) fn devices(&self) -> &'static Devices {
        &self.interface.service.devices
    }

    /// The interface that a buffer or a call points to, if it is Maar's.
    #[inline]
    pub(crate) fn interface_at(&self, raw: *const HalideInterface) -> Option<&'static Interface> {
        self.interface.all.iter().find(|interface| std::ptr::eq(&interface.raw, raw))
    }

    /// The same call, for work on another API's buffer.
    pub(crate) fn through(&self, interface: &'static Interface) -> Self {
        Self { interface, ..*self }
    }

    /// Runs `body`, and turns its failure into a Halide error and `code`.
    #[inline]
    pub(crate) fn serve(&self, code: Code, body: impl FnOnce() -> Result<()>) -> c_int {
        // A forked child may have inherited held locks, so it must reach none.
        match maar_host::check_fork().and_then(|()| maar_host::catch(body)) {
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
            log_failure(what, &error);
        }
        0
    }

    /// The handler may throw or never return, so no lock is held here.
    #[cold]
    fn report(&self, error: &Error) {
        let message = format!("Maar ({}): {error}", self.interface.service.api.title());
        let handler = self.interface.runtime().and_then(|runtime| runtime.error);
        // SAFETY: `new` requires a context that this runtime takes.
        unsafe {
            let delivered = self.interface.side == Side::Linked
                || jit::delivers_errors(self.user_context, self.in_pipeline);
            match (handler, CString::new(message.replace('\0', " "))) {
                (Some(handler), Ok(text)) if delivered => handler(self.user_context, text.as_ptr()),
                _ => notify(message),
            }
        }
    }
}

#[cold]
fn log_failure(what: &str, error: &Error) {
    tracing::error!("{what}: {error}");
}
