//! Halide's `cuda` target.
//!
//! It differs from Vulkan in two ways. A buffer's `device` field is a real address ([`pointers`]),
//! and other code in the process may use that address on a stream at any time ([`order`]).

mod context;
mod exports;
mod kernels;
mod order;
mod pointers;

pub(crate) use context::enter;
pub(crate) use kernels::launch;
pub(crate) use order::{finish_pipeline, sync};
pub(crate) use pointers::{Loans, free_spares, keep_spare, keep_spares, take_spare, wrap};

use crate::abi::{HalideBuffer, UserContext};
use crate::api::{Api, Lease, Memory, Service, Settings};
use crate::error::{Result, bail};
use crate::front::Call;
use crate::module::Module;
use maar_host::{Device, Properties, Session};
use std::ffi::c_void;

pub(crate) static SERVICE: Service = Service::new(&Cuda);

struct Cuda;

impl Call {
    #[inline]
    pub(crate) fn is_cuda(&self) -> bool {
        std::ptr::eq(self.front.service, &SERVICE)
    }
}

impl Api for Cuda {
    fn name(&self) -> &'static str {
        "cuda"
    }

    fn title(&self) -> &'static str {
        "CUDA"
    }

    fn jit_symbols(&self) -> Vec<(&'static str, *const c_void)> {
        exports::jit_symbols()
    }

    fn parse(&self, source: &[u8]) -> Result<Module> {
        kernels::parse(source)
    }

    fn configure(&self, _: UserContext, _: &Session) -> Result<Settings> {
        order::configure()?;
        // A spare is not cleared, and the file of counters is written while calls are going on.
        let unwanted = ["MAAR_ZERO_FILL", "MAAR_STATS"].map(crate::environment);
        keep_spares(unwanted.iter().all(Option::is_none));
        let Some(text) = crate::environment("HL_CUDA_JIT_MAX_REGISTERS") else {
            return Ok(Settings::new());
        };
        match text.parse::<u32>() {
            // To the driver 0 means no limit, and to the plugin no setting.
            Ok(0) => Ok(vec![("cuda_max_registers", u32::MAX.to_string())]),
            Ok(_) => Ok(vec![("cuda_max_registers", text)]),
            Err(_) => bail!("HL_CUDA_JIT_MAX_REGISTERS is {text:?}; give a number, up to 255"),
        }
    }

    fn default_device(&self, _: UserContext, devices: &[Properties]) -> Result<usize> {
        let cores = |&index: &usize| devices[index].get("cores")?.parse::<u32>().ok();
        // Of equals the first wins, since that is where other libraries put their memory.
        Ok((0..devices.len()).rev().max_by_key(cores).unwrap_or(0))
    }

    fn capability_property(&self) -> &'static str {
        "compute_capability"
    }

    fn is_leased(&self, call: &Call) -> bool {
        context::is_leased(call)
    }

    fn acquire(&self, call: &Call, create: bool) -> Result<Lease> {
        context::lease(call, create)
    }

    fn release(&self, call: &Call, _: &Lease) {
        context::end_lease(call);
    }

    fn remember(&self, device: &Device, memory: Memory) -> Result<u64> {
        pointers::remember(device, memory)
    }

    fn recall(&self, buffer: &HalideBuffer) -> Option<Memory> {
        pointers::recall(buffer)
    }

    fn forget(&self, field: u64) -> bool {
        pointers::forget(field)
    }
}
