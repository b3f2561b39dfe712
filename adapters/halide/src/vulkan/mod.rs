//! Halide's `vulkan` target.

mod buffers;
mod container;
mod context;
mod exports;
mod handles;
mod settings;

pub(crate) use container::parse;

use crate::abi::{HalideBuffer, UserContext};
use crate::api::{Api, Freeing, Lease, Memory, Service, Settings};
use crate::devices::Which;
use crate::error::{Result, bail};
use crate::front::Call;
use crate::module::Module;
use handles::Handles;
use maar_host::{Buffer, Device, Properties, Session};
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

    fn clears_memory(&self) -> bool {
        true
    }

    fn spares_device(&self, call: &Call) -> Option<u64> {
        if self.is_leased(call) { None } else { call.opened_device() }
    }

    fn locate(&self, _: &Device, _: Buffer) -> Result<u64> {
        Ok(0)
    }

    fn remember(&self, memory: Memory) -> u64 {
        HANDLES.insert(memory)
    }

    fn recall(&self, buffer: &HalideBuffer) -> Option<Memory> {
        HANDLES.get(buffer.device)
    }

    fn forget(&self, field: u64) -> Option<Memory> {
        // A spare is freed outside the application's lock, so its devices have none.
        let leased = context::hooks().is_some();
        HANDLES.remove(field).map(|memory| Memory { aliased: memory.aliased || leased, ..memory })
    }

    fn freeing(&self, call: &Call, serial: u64, body: Freeing) -> Result<bool> {
        call.batched_on(Which::Serial(serial), body)
    }

    fn make_room(&self, call: &Call, buffer: &mut HalideBuffer) -> Result<()> {
        let memory = call.memory(buffer)?;
        if memory.wrapped {
            bail!("the buffer has outgrown the {} bytes that it wraps", memory.bytes);
        }
        call.free(buffer)
    }

    fn view(
        &self,
        call: &Call,
        parent: &HalideBuffer,
        offset: i128,
        view: &mut HalideBuffer,
    ) -> Result<()> {
        buffers::view(call, parent, offset, view)
    }

    fn wrap(&self, call: &Call, buffer: &mut HalideBuffer, handle: u64) -> Result<()> {
        buffers::wrap(call, buffer, handle)
    }

    fn can_detach(&self, memory: &Memory) -> bool {
        memory.wrapped
    }

    fn let_go(&self, call: &Call, buffer: &mut HalideBuffer) -> Result<()> {
        call.free(buffer)
    }

    fn sync(&self, call: &Call, which: Option<Which>) -> Result<()> {
        match which {
            Some(which) => call.on(which, |open| open.device.sync()),
            None => call.on_open_devices(|at| SERVICE.devices.enter(at, |open| open.device.sync())),
        }
    }

    fn trim(&self, call: &Call) -> Result<()> {
        call.on_open_devices(|serial| SERVICE.devices.enter(serial, |open| open.device.trim()))
    }

    fn leased_properties(&self, _: &Call) -> Result<Option<Properties>> {
        Ok(None)
    }

    fn finish_pipeline(&self, call: &Call) {
        if self.is_leased(call) {
            // Entering the application's device submits the work to its queue.
            call.serve_quietly("finishing a pipeline", || call.on(Which::Current, |_| Ok(())));
        }
    }
}
