//! The Vulkan API. It serves Halide's `vulkan` target, and on request its `cuda` target too.

pub(crate) mod buffers;
mod container;
pub(crate) mod context;
mod handles;
pub(crate) mod settings;

pub(crate) use container::parse;

use crate::abi::error::{Error, Result, bail};
use crate::abi::types::{Dirty, HalideBuffer, UserContext};
use crate::services::call::{Api, Call, Freeing, Service, Work};
use crate::services::devices::{Lease, Which};
use crate::services::memory::Memory;
use crate::services::module::Module;
use crate::services::ptx;
use crate::services::settings::Settings;
use handles::HANDLES;
use maar_host::{Buffer, Device, Properties, Session};
use maar_kernels::halide::{TRANSLATED_CAPABILITY, cuda_target, vulkan_target};

pub(crate) static SERVICE: Service = Service::new(&Vulkan { cuda_target: false });
pub(crate) static FOR_CUDA_TARGET: Service = Service::new(&Vulkan { cuda_target: true });

struct Vulkan {
    /// Its kernels are PTX, and the application knows nothing of Vulkan.
    cuda_target: bool,
}

/// For a function of Halide's CUDA runtime that hands CUDA's own objects in or out.
#[cold]
pub(crate) fn needs_cuda(what: &str) -> Error {
    let message = format!(
        "{what} needs CUDA itself, but the cuda target runs on Vulkan here (MAAR_CUDA_ON). Pass the \
         data through the host, or use the vulkan target to share Vulkan's objects."
    );
    Error::new(maar_plugin_abi::MAAR_UNSUPPORTED, message)
}

#[cold]
fn mixed_devices(call: &Call, serials: [u64; 2]) -> Result<(Which, bool)> {
    for serial in serials {
        call.devices().enter(serial, |_| Ok(()))?;
    }
    bail!("its buffers are on different devices; move them to one with halide_buffer_copy")
}

impl Api for Vulkan {
    fn plugin(&self) -> &'static str {
        "vulkan"
    }

    fn title(&self) -> &'static str {
        if self.cuda_target { "CUDA on Vulkan" } else { "Vulkan" }
    }

    fn advice(&self) -> &'static str {
        ""
    }

    fn parse(&self, source: &[u8]) -> Result<Module> {
        if self.cuda_target { ptx::parse(source) } else { parse(source) }
    }

    fn configure(&self, call: &Call, session: &Session) -> Result<Settings> {
        settings::configure(call.user_context, session)
    }

    fn default_device(&self, user_context: UserContext, devices: &[Properties]) -> Result<usize> {
        settings::default_device(user_context, devices)
    }

    fn capability(&self, device: &Properties) -> (u32, u32) {
        if self.cuda_target { TRANSLATED_CAPABILITY } else { device.version("api_version") }
    }

    fn target(&self, device: &Properties) -> String {
        match self.cuda_target {
            true => cuda_target(self.capability(device)),
            false => vulkan_target(self.capability(device), |name| device.has_feature(name)),
        }
    }

    fn enter(&self, call: &Call, which: Which, batched: bool, body: Work) -> Result<()> {
        let devices = call.devices();
        if !self.is_leased(call) {
            return match which {
                Which::Serial(serial) => devices.enter(serial, body),
                Which::Current => devices.enter_current(|| call.own_device(), body),
            };
        }
        call.leasing(true, |lease| {
            let current = devices.leased(lease);
            let serial = match (which, current) {
                (Which::Serial(serial), _) | (_, Some(serial)) => serial,
                (Which::Current, None) => call.adopt(lease)?,
            };
            devices.enter(serial, |open| {
                body(open)?;
                if !(batched && current == Some(serial)) {
                    open.device.flush()?;
                }
                Ok(())
            })
        })
    }

    fn place_launch(&self, call: &Call, memories: &[Memory], _: bool) -> Result<(Which, bool)> {
        let Some(first) = memories.first() else { return Ok((Which::Current, true)) };
        match memories.iter().find(|memory| memory.serial != first.serial) {
            Some(other) => mixed_devices(call, [other.serial, first.serial]),
            None => Ok((Which::Serial(first.serial), true)),
        }
    }

    fn is_leased(&self, _: &Call) -> bool {
        !self.cuda_target && context::hooks().is_some()
    }

    fn acquire(&self, call: &Call, create: bool) -> Result<Lease> {
        context::acquire(call.user_context, create)
    }

    fn release(&self, call: &Call, lease: &Lease) {
        context::release(call.user_context, lease);
    }

    fn clears_memory(&self) -> bool {
        !self.cuda_target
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

    fn recall(&self, _: &Call, buffer: &HalideBuffer) -> Option<Memory> {
        HANDLES.get(buffer.device)
    }

    fn forget(&self, field: u64) -> Option<Memory> {
        // A spare is freed outside the application's lock, so its devices have none.
        let leased = !self.cuda_target && context::hooks().is_some();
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
        buffers::view(call, parent, offset, view)?;
        // Halide's own CUDA runtime passes this on, though its Vulkan one leaves it to the caller.
        if self.cuda_target && parent.device_dirty() {
            view.set_dirty(Dirty::Device);
        }
        Ok(())
    }

    fn wrap(&self, call: &Call, buffer: &mut HalideBuffer, handle: u64) -> Result<()> {
        if self.cuda_target {
            return Err(needs_cuda("wrapping a pointer"));
        }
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
            None => call.on_open_devices(|at| call.devices().enter(at, |open| open.device.sync())),
        }
    }

    fn trim(&self, call: &Call) -> Result<()> {
        call.on_open_devices(|serial| call.devices().enter(serial, |open| open.device.trim()))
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
