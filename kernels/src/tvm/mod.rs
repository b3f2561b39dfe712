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
    /// The same kernel for a device without `int64`, where the target leaves that open and only
    /// indices need it. It reads the low half of each 64-bit integer among the scalars.
    pub narrow_code: Option<Vec<u32>>,
}

/// `graph` is a function as `maar._tvm_graph` describes it.
pub fn compile(name: &str, graph: &Json, target: &Target) -> Result<Compiled> {
    let attempt = |narrow| -> Result<(lower::Lowered, ir::Kernel)> {
        let mut kernel = read::kernel(graph, target, narrow)?;
        hazards::add_barriers(&mut kernel);
        converge::converge(&mut kernel);
        Ok((lower::lower(name, &kernel, target)?, kernel))
    };
    let work = || {
        let int64 = target.flag("supports_int64");
        let (lowered, kernel) = attempt(int64 == Some(false))?;
        let narrow = (int64.is_none() && lowered.uses_int64).then(|| attempt(true).ok()).flatten();
        Ok(Compiled {
            code: lowered.code,
            buffers: kernel.buffers(),
            scalars: kernel.scalars,
            narrow_code: narrow.filter(|(code, _)| !code.uses_int64).map(|(code, _)| code.code),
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
