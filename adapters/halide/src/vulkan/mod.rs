//! Halide's `vulkan` target.

mod container;
mod context;
mod exports;
mod repair;
mod settings;

pub(crate) use container::parse;

use crate::abi::{HalideBuffer, UserContext};
use crate::api::{Api, Lease, Memory, Service, Settings};
use crate::error::Result;
use crate::front::Call;
use crate::handles::Handles;
use crate::module::Module;
use maar_host::{Device, Properties, Session};
use std::ffi::c_void;

pub(crate) static SERVICE: Service = Service::new(&Vulkan);
static HANDLES: Handles = Handles::new();

struct Vulkan;

impl Api for Vulkan {
    fn name(&self) -> &'static str {
        "vulkan"
    }

    fn title(&self) -> &'static str {
        "Vulkan"
    }

    fn jit_symbols(&self) -> Vec<(&'static str, *const c_void)> {
        [exports::jit_symbols(), settings::jit_symbols()].concat()
    }

    fn parse(&self, source: &[u8]) -> Result<Module> {
        parse(source)
    }

    fn configure(&self, user_context: UserContext, session: &Session) -> Result<Settings> {
        settings::configure(user_context, session)
    }

    fn default_device(&self, user_context: UserContext, devices: &[Properties]) -> Result<usize> {
        settings::default_device(user_context, devices)
    }

    fn capability_property(&self) -> &'static str {
        "api_version"
    }

    fn is_leased(&self, _: &Call) -> bool {
        context::hooks().is_some()
    }

    fn acquire(&self, call: &Call, create: bool) -> Result<Lease> {
        context::acquire(call.user_context, create)
    }

    fn release(&self, call: &Call, lease: &Lease) {
        context::release(call.user_context, lease);
    }

    fn remember(&self, _: &Device, memory: Memory) -> Result<u64> {
        Ok(HANDLES.insert(memory))
    }

    fn recall(&self, buffer: &HalideBuffer) -> Option<Memory> {
        HANDLES.get(buffer.device)
    }

    fn forget(&self, field: u64) -> bool {
        HANDLES.remove(field);
        true
    }
}
