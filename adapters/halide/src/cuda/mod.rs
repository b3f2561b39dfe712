//! Halide's `cuda` target.
//!
//! It differs from Vulkan in two ways. A buffer's `device` field is a real address ([`pointers`]),
//! and other code in the process may use that address on a stream at any time ([`order`]).

mod allocations;
pub(crate) mod context;
pub(crate) mod order;
mod pointers;

use crate::abi::error::{Result, bail};
use crate::abi::shape::Span;
use crate::abi::types::{Code, HalideBuffer, UserContext};
use crate::services::call::{Api, HalideCall, Service, Work};
use crate::services::devices::{Lease, Which};
use crate::services::memory::BufferMemory;
use crate::services::module::Module;
use crate::services::ptx;
use crate::services::settings::{Route, Settings, environment};
use maar_host::{Properties, Session};

pub(crate) static SERVICE: Service = Service::new(&Cuda);

struct Cuda;

impl Api for Cuda {
    fn plugin(&self) -> &'static str {
        "cuda"
    }

    fn title(&self) -> &'static str {
        "CUDA"
    }

    fn advice(&self) -> &'static str {
        " To run the cuda target on another GPU, or on none, use `maar run --cuda-on vulkan` or \
         MAAR_CUDA_ON=vulkan."
    }

    fn parse(&self, source: &[u8]) -> Result<Module> {
        ptx::parse(source)
    }

    fn configure(&self, call: &HalideCall, _: &Session) -> Result<Settings> {
        // A route that makes no sense leads here, where it can be reported.
        Route::chosen()?;
        order::configure(call)?;
        // To the driver 0 means no limit, and to the plugin no setting.
        let unlimited = vec![("cuda_max_registers", u32::MAX.to_string())];
        let Some(text) = environment("HL_CUDA_JIT_MAX_REGISTERS") else {
            // From that version, Halide's own runtime leaves the choice to the driver.
            let is_new = call.interface.runtime().is_some_and(|runtime| runtime.is_from_22);
            let is_free = is_new && environment("MAAR_CUDA_MAX_REGISTERS").is_none();
            return Ok(if is_free { unlimited } else { Settings::new() });
        };
        match text.parse::<u32>() {
            Ok(0) => Ok(unlimited),
            Ok(_) => Ok(vec![("cuda_max_registers", text)]),
            Err(_) => bail!("HL_CUDA_JIT_MAX_REGISTERS is {text:?}; give a number, up to 255"),
        }
    }

    fn default_device(&self, _: UserContext, devices: &[Properties]) -> Result<usize> {
        let cores = |&index: &usize| devices[index].get("cores")?.parse::<u32>().ok();
        // Of equals the first wins, since that is where other libraries put their memory.
        Ok((0..devices.len()).rev().max_by_key(cores).unwrap_or(0))
    }

    fn capability(&self, device: &Properties) -> (u32, u32) {
        device.version("compute_capability")
    }

    fn target(&self, device: &Properties) -> String {
        maar_kernels::halide::cuda_target(self.capability(device))
    }

    fn enter(&self, call: &HalideCall, which: Which, batched: bool, body: Work) -> Result<()> {
        context::enter(call, which, batched, body)
    }

    fn place_launch(
        &self,
        call: &HalideCall,
        memories: &[BufferMemory],
        first_call: bool,
    ) -> Result<(Which, bool)> {
        if memories.iter().any(|memory| memory.wrapped) {
            order::note_sharing(call, "it passed a pointer of its own");
        }
        let which = memories
            .iter()
            .find(|memory| !memory.wrapped)
            .map_or(Which::Current, BufferMemory::which);
        Ok((which, order::may_hold_back(call, first_call)))
    }

    fn is_leased(&self, call: &HalideCall) -> bool {
        context::is_leased(call)
    }

    fn acquire(&self, call: &HalideCall, create: bool) -> Result<Lease> {
        context::lease(call, create)
    }

    fn release(&self, call: &HalideCall, _: &Lease) {
        context::end_lease(call);
    }

    /// It is not cleared, since a fill would cost as much as a launch.
    fn allocate(&self, call: &HalideCall, span: Span, _: bool) -> Result<u64> {
        context::enter(call, Which::Current, true, |open| {
            let device = &open.device;
            let buffer = device.allocate(span.bytes)?;
            let shared = order::was_shared();
            let address = pointers::locate(device, buffer, shared)
                .inspect_err(|_| _ = device.free(buffer))?;
            open.note_buffer();
            let memory = BufferMemory { address, ..BufferMemory::new(open.serial, buffer, span) };
            let field = allocations::remember(memory);
            if !shared && order::was_shared() {
                // Another thread has just shared all allocations, perhaps without this one.
                _ = device.export_buffer(buffer);
            }
            Ok(field)
        })
    }

    fn recall(&self, call: &HalideCall, buffer: &HalideBuffer) -> Option<BufferMemory> {
        allocations::recall(call.devices(), buffer)
    }

    /// It needs no stream, and a destructor has no user context for the handlers.
    fn free(&self, call: &HalideCall, field: u64) -> Result<bool> {
        let Some(BufferMemory { serial, buffer, .. }) = allocations::forget(field) else {
            return Ok(false);
        };
        let (devices, reuse) = (call.devices(), call.may_reuse_memory());
        if devices.is_open(serial)
            && devices.enter(serial, |open| open.free(buffer, false, reuse))?
        {
            call.close_if_released(serial)?;
        }
        Ok(true)
    }

    /// It may be a crop, which can't be told from its parent and must not free it.
    fn make_room(&self, _: &HalideCall, _: &mut HalideBuffer) -> Result<()> {
        Ok(())
    }

    fn view(
        &self,
        call: &HalideCall,
        parent: &HalideBuffer,
        offset: i128,
        view: &mut HalideBuffer,
    ) -> Result<()> {
        pointers::view(call, parent, offset, view)
    }

    fn wrap(&self, call: &HalideCall, buffer: &mut HalideBuffer, address: u64) -> Result<()> {
        pointers::wrap(call, buffer, address)
    }

    /// A buffer may wrap the address of one of Maar's own.
    fn can_detach(&self, _: &BufferMemory) -> bool {
        true
    }

    fn let_go(&self, _: &HalideCall, buffer: &mut HalideBuffer) -> Result<()> {
        buffer.clear_device();
        Ok(())
    }

    fn sync(&self, call: &HalideCall, which: Option<Which>) -> Result<()> {
        match which.or_else(|| self.is_leased(call).then_some(Which::Current)) {
            Some(which) => order::sync(call, which),
            None => call.on_each_device(|serial| order::sync(call, Which::Serial(serial))),
        }
    }

    /// Halide's own runtime frees the memory of all contexts, and asks for none.
    fn trim(&self, call: &HalideCall) -> Result<()> {
        call.on_each_device(|serial| call.devices().enter(serial, |open| open.device.trim()))
    }

    fn leased_properties(&self, call: &HalideCall) -> Result<Option<Properties>> {
        let ask = || call.on(Which::Current, |open| open.device.properties());
        self.is_leased(call).then(ask).transpose()
    }

    /// The application counts on finding the work on its stream, so it must hear of a failure.
    fn finish_pipeline(&self, call: &HalideCall) {
        call.serve(Code::Run, || order::finish_pipeline(call));
    }
}
