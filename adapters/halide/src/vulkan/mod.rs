//! The Vulkan API. It serves Halide's `vulkan` target, and on request its `cuda` target too.

pub(crate) mod buffers;
mod container;
pub(crate) mod context;
pub(crate) mod settings;

pub(crate) use container::parse;

use crate::abi::error::{Error, Result, bail};
use crate::abi::shape::Span;
use crate::abi::types::{Dirty, HalideBuffer, UserContext};
use crate::services::call::{Api, HalideCall, Service, Work};
use crate::services::devices::{Lease, Open, Which};
use crate::services::memory::BufferMemory;
use crate::services::module::Module;
use crate::services::ptx;
use crate::services::settings::Settings;
use maar_host::{Properties, Session};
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
fn mixed_devices(call: &HalideCall, serials: [u64; 2]) -> Result<(Which, bool)> {
    for serial in serials {
        call.devices().enter(serial, |_| Ok(()))?;
    }
    bail!("its buffers are on different devices; move them to one with halide_buffer_copy")
}

impl Vulkan {
    /// [`Api::enter`], for any kind of body.
    #[inline]
    fn on<T>(
        &self,
        call: &HalideCall,
        which: Which,
        batched: bool,
        body: impl FnOnce(&Open) -> Result<T>,
    ) -> Result<T> {
        match which {
            _ if self.is_leased(call) => on_leased(call, which, batched, body),
            Which::Serial(serial) => call.devices().enter(serial, body),
            Which::Current => call.devices().enter_current(|| call.own_device(), body),
        }
    }
}

#[inline(never)]
fn on_leased<T>(
    call: &HalideCall,
    which: Which,
    batched: bool,
    body: impl FnOnce(&Open) -> Result<T>,
) -> Result<T> {
    call.leasing(true, |lease| {
        let current = call.devices().leased(lease);
        let serial = match (which, current) {
            (Which::Serial(serial), _) | (_, Some(serial)) => serial,
            (Which::Current, None) => call.adopt(lease)?,
        };
        call.devices().enter(serial, |open| {
            let result = body(open)?;
            if !(batched && current == Some(serial)) {
                open.device.flush()?;
            }
            Ok(result)
        })
    })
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

    fn configure(&self, call: &HalideCall, session: &Session) -> Result<Settings> {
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

    fn enter(&self, call: &HalideCall, which: Which, batched: bool, body: Work) -> Result<()> {
        self.on(call, which, batched, body)
    }

    fn place_launch(
        &self,
        call: &HalideCall,
        memories: &[BufferMemory],
        _: bool,
    ) -> Result<(Which, bool)> {
        let Some(first) = memories.first() else { return Ok((Which::Current, true)) };
        match memories.iter().find(|memory| memory.serial != first.serial) {
            Some(other) => mixed_devices(call, [other.serial, first.serial]),
            None => Ok((Which::Serial(first.serial), true)),
        }
    }

    fn is_leased(&self, _: &HalideCall) -> bool {
        !self.cuda_target && context::hooks().is_some()
    }

    fn acquire(&self, call: &HalideCall, create: bool) -> Result<Lease> {
        context::acquire(call.user_context, create)
    }

    fn release(&self, call: &HalideCall, lease: &Lease) {
        context::release(call.user_context, lease);
    }

    fn allocate(&self, call: &HalideCall, span: Span, has_host: bool) -> Result<u64> {
        // As under Halide's own Vulkan runtime.
        let zeroed = has_host && !self.cuda_target;
        self.on(call, Which::Current, true, |open| {
            let buffer = match zeroed {
                true => open.device.allocate_zeroed(span.bytes)?,
                false => open.device.allocate(span.bytes)?,
            };
            Ok(buffers::remember(open, buffer, span.origin, false))
        })
    }

    fn recall(&self, _: &HalideCall, buffer: &HalideBuffer) -> Option<BufferMemory> {
        buffers::recall(buffer.device)
    }

    fn free(&self, call: &HalideCall, field: u64) -> Result<bool> {
        let Some(BufferMemory { serial, buffer, wrapped, .. }) = buffers::recall(field) else {
            return Ok(false);
        };
        let reuse = call.may_reuse_memory();
        if self.on(call, Which::Serial(serial), true, |open| open.free(buffer, wrapped, reuse))? {
            call.close_if_released(serial)?;
        }
        Ok(true)
    }

    fn make_room(&self, call: &HalideCall, buffer: &mut HalideBuffer) -> Result<()> {
        let memory = call.memory(buffer)?;
        if memory.wrapped {
            bail!("the buffer has outgrown the {} bytes that it wraps", memory.bytes);
        }
        call.free(buffer)
    }

    fn view(
        &self,
        call: &HalideCall,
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

    fn wrap(&self, call: &HalideCall, buffer: &mut HalideBuffer, handle: u64) -> Result<()> {
        if self.cuda_target {
            return Err(needs_cuda("wrapping a pointer"));
        }
        buffers::wrap(call, buffer, handle)
    }

    fn can_detach(&self, memory: &BufferMemory) -> bool {
        memory.wrapped
    }

    fn let_go(&self, call: &HalideCall, buffer: &mut HalideBuffer) -> Result<()> {
        call.free(buffer)
    }

    fn sync(&self, call: &HalideCall, which: Option<Which>) -> Result<()> {
        match which {
            Some(which) => call.on(which, |open| open.device.sync()),
            None => call.on_open_devices(|at| call.devices().enter(at, |open| open.device.sync())),
        }
    }

    fn trim(&self, call: &HalideCall) -> Result<()> {
        call.on_open_devices(|serial| call.devices().enter(serial, |open| open.device.trim()))
    }

    fn leased_properties(&self, _: &HalideCall) -> Result<Option<Properties>> {
        Ok(None)
    }

    fn finish_pipeline(&self, call: &HalideCall) {
        if self.is_leased(call) {
            // Entering the application's device submits the work to its queue.
            call.serve_quietly("finishing a pipeline", || call.on(Which::Current, |_| Ok(())));
        }
    }
}
