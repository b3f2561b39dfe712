//! What differs between the GPU APIs that Halide targets.

use crate::abi::{HalideBuffer, UserContext};
use crate::devices::{Devices, Which};
use crate::error::Result;
use crate::front::Call;
use crate::module::Module;
use crate::programs::Programs;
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
    /// For CUDA, the address of its lowest byte.
    pub address: u64,
}

impl Memory {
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

    /// Makes the value of a buffer's `device` field, which is not 0.
    fn remember(&self, device: &Device, memory: Memory) -> Result<u64>;

    fn recall(&self, buffer: &HalideBuffer) -> Option<Memory>;

    /// Says whether the memory is to be freed with the buffer.
    fn forget(&self, field: u64) -> bool;
}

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

pub(crate) fn borrow(settings: &Settings) -> Vec<(&str, &str)> {
    settings.iter().map(|(key, value)| (*key, value.as_str())).collect()
}
