//! What differs between the GPU APIs that Halide targets.

use crate::abi::{HalideBuffer, UserContext};
use crate::devices::{Devices, Open, Which};
use crate::error::Result;
use crate::front::Call;
use crate::module::Module;
use crate::programs::Programs;
use crate::shape::Span;
use crate::spares::Spares;
use maar_host::{Buffer, Device, Properties, Session};
use maar_plugin_abi::MaarNativeDevice;
use std::ffi::c_void;

pub(crate) type Settings = Vec<(&'static str, String)>;

/// The device side of a Halide buffer.
#[derive(Clone, Copy)]
pub(crate) struct Memory {
    /// The serial number of its device, or 0 for CUDA memory that is on none of Maar's.
    pub serial: u64,
    pub buffer: Buffer,
    pub bytes: u64,
    /// Where the element at the minimum of each dimension lies.
    pub origin: u64,
    /// Whether the application owns the memory.
    pub wrapped: bool,
    /// Whether a crop or the application may still reach it once its buffer is freed.
    pub aliased: bool,
    /// Whether it reads as zeros, having never been used.
    pub zeros: bool,
    /// For CUDA, the address of its lowest byte.
    pub address: u64,
}

impl Memory {
    #[inline]
    pub(crate) fn new(serial: u64, buffer: Buffer, Span { bytes, origin }: Span) -> Self {
        let (wrapped, aliased, zeros) = Default::default();
        Self { serial, buffer, bytes, origin, wrapped, aliased, zeros, address: 0 }
    }

    /// The device for work on it.
    #[inline]
    pub(crate) fn which(&self) -> Which {
        if self.serial == 0 { Which::Current } else { Which::Serial(self.serial) }
    }
}

/// The application's own device, under the application's lock.
pub(crate) struct Lease {
    pub native: MaarNativeDevice,
    /// Whatever else the application wants back at release.
    pub token: u64,
}

pub(crate) trait Api: Sync {
    /// The name of its plugin, and of its feature in a Halide target.
    fn name(&self) -> &'static str;

    /// Its name in messages.
    fn title(&self) -> &'static str;

    /// What the JIT gets in place of Halide's own runtime for this API.
    fn jit_symbols(&self) -> Vec<(&'static str, *const c_void)>;

    fn parse(&self, source: &[u8]) -> Result<Module>;

    /// Gives the session the user's settings, and returns those for a device.
    fn configure(&self, user_context: UserContext, session: &Session) -> Result<Settings>;

    /// The device for those who ask for none by number. `devices` is not empty.
    fn default_device(&self, user_context: UserContext, devices: &[Properties]) -> Result<usize>;

    /// The property that holds "major.minor" for `compute_capability`.
    fn capability_property(&self) -> &'static str;

    /// Whether the application brings its own device, through `acquire` and `release`.
    fn is_leased(&self, call: &Call) -> bool;

    fn acquire(&self, call: &Call, create: bool) -> Result<Lease>;

    fn release(&self, call: &Call, lease: &Lease);

    /// Whether a new buffer that has a host side reads as zeros, as under Halide's own runtime.
    fn clears_memory(&self) -> bool;

    /// The device whose spares the call may take, if any.
    fn spares_device(&self, call: &Call) -> Option<u64>;

    /// The `address` of a new allocation.
    fn locate(&self, device: &Device, buffer: Buffer) -> Result<u64>;

    /// Makes the value of a buffer's `device` field, which is not 0.
    fn remember(&self, memory: Memory) -> u64;

    /// A buffer's memory, for the caller to use.
    fn recall(&self, buffer: &HalideBuffer) -> Option<Memory>;

    /// Ends a field, and gives the memory that is to be freed with it, if any.
    fn forget(&self, field: u64) -> Option<Memory>;

    /// Runs the `body` that frees memory of a device.
    fn freeing(&self, call: &Call, serial: u64, body: Freeing) -> Result<bool>;

    /// Frees a device side that has become too small, if it can tell that it may.
    fn make_room(&self, call: &Call, buffer: &mut HalideBuffer) -> Result<()>;

    /// Makes `view` the part of `parent` whose origin lies `offset` bytes from the parent's.
    fn view(
        &self,
        call: &Call,
        parent: &HalideBuffer,
        offset: i128,
        view: &mut HalideBuffer,
    ) -> Result<()>;

    /// Makes the application's memory, from its first byte on, the buffer's device side.
    fn wrap(&self, call: &Call, buffer: &mut HalideBuffer, handle: u64) -> Result<()>;

    fn can_detach(&self, memory: &Memory) -> bool;

    /// Ends a crop, or the wrapping of the application's memory.
    fn let_go(&self, call: &Call, buffer: &mut HalideBuffer) -> Result<()>;

    /// Waits for a device, or with `None` for all that the call concerns.
    fn sync(&self, call: &Call, which: Option<Which>) -> Result<()>;

    /// Returns unused memory to the driver.
    fn trim(&self, call: &Call) -> Result<()>;

    /// The properties of the application's device, where they decide `compute_capability`.
    fn leased_properties(&self, call: &Call) -> Result<Option<Properties>>;

    /// Does what is due when a pipeline returns, and reports any failure.
    fn finish_pipeline(&self, call: &Call);
}

/// It says whether the device was released.
pub(crate) type Freeing<'a> = &'a dyn Fn(&Open) -> Result<bool>;

/// An API, with all that the process holds for it.
pub(crate) struct Service {
    pub api: &'static dyn Api,
    pub devices: Devices,
    pub programs: Programs,
    pub spares: Spares,
}

impl Service {
    pub(crate) const fn new(api: &'static dyn Api) -> Self {
        Self { api, devices: Devices::new(), programs: Programs::new(), spares: Spares::new() }
    }
}

pub(crate) fn borrow(settings: &Settings) -> Vec<(&str, &str)> {
    settings.iter().map(|(key, value)| (*key, value.as_str())).collect()
}
