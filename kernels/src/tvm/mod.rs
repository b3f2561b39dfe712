//! Makes SPIR-V of the kernels that TVM has lowered.
//!
//! The code takes its arguments as TVM's own Vulkan runtime passes them, and counts on no more than
//! the target states, since it may be exported and run on another device.

mod converge;
mod expressions;
mod grid;
mod hazards;
mod ir;
mod lower;
mod read;
mod subgroups;
mod target;

use rspirv::spirv::{Capability, Op};
use serde_json::Value as Json;

use crate::Result;
pub use grid::with_first_workgroup;
pub use ir::{Kind, Type};
pub use lower::{PUSHED_SCALARS, SLOT_BYTES};
pub use target::Target;

/// The passes recurse as deeply as the kernel nests, and the caller's stack may be small.
const STACK_BYTES: usize = 256 << 20;

pub struct Compiled {
    pub code: Vec<u32>,
    pub buffers: usize,
    /// The type in which each scalar is passed.
    pub scalars: Vec<Type>,
    /// The same kernel for a device with 32-bit types alone, where the target leaves others open
    /// and it can do without them. It reads the low half of each 64-bit integer among the scalars.
    pub plain_code: Option<Vec<u32>>,
}

/// `graph` is a function as `maar._tvm_graph` describes it.
pub fn compile(name: &str, graph: &Json, target: &Target) -> Result<Compiled> {
    let attempt = |target: &Target| -> Result<(lower::Lowered, ir::Kernel)> {
        let mut kernel = read::kernel(graph, target)?;
        hazards::add_barriers(&mut kernel);
        converge::converge(&mut kernel);
        Ok((lower::lower(name, &kernel, target)?, kernel))
    };
    let work = || {
        let (lowered, kernel) = attempt(target)?;
        let plain =
            target.plain().filter(|_| !lowered.is_plain).and_then(|plain| attempt(&plain).ok());
        Ok(Compiled {
            plain_code: plain.map(|(plain, _)| plain.code).filter(|code| *code != lowered.code),
            code: lowered.code,
            buffers: kernel.buffers(),
            scalars: kernel.scalars,
        })
    };
    let result: Result<Compiled> = std::thread::scope(|scope| {
        match std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work) {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(cause) => bail!(Limit: "can't get a thread to be compiled on: {cause}"),
        }
    });
    result.map_err(|cause| cause.in_kernel(name))
}

/// The text of any SPIR-V.
pub fn disassemble(code: &[u8]) -> Result<String> {
    Ok(rspirv::binary::Disassemble::disassemble(&crate::spirv::load::load(code)?))
}

/// Whether SPIR-V declares cooperative matrices. Its capabilities follow the header.
pub fn has_matrices(code: &[u8]) -> bool {
    let instruction =
        |value: u32| u64::from(2 << 16 | Op::Capability as u32) | u64::from(value) << 32;
    let pairs =
        code.get(20..).unwrap_or_default().as_chunks().0.iter().map(|&p| u64::from_le_bytes(p));
    let mut capabilities = pairs.take_while(|&pair| pair as u32 == instruction(0) as u32);
    capabilities.any(|pair| pair == instruction(Capability::CooperativeMatrixKHR as u32))
}
