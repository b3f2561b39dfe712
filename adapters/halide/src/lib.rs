//! Halide's device interface, served by Maar.
//!
//! Halide enters through a [`front`], whose tables lead to [`buffers`], [`copies`] and [`launch`].
//! Those are the same for every GPU API; an [`api::Api`] supplies what differs. Ahead-of-time code
//! links to the exported `halide_*` functions, and [`jit`] hands them to the JIT.

mod abi;
mod api;
mod arguments;
mod buffers;
mod choice;
mod copies;
mod cuda;
mod devices;
mod error;
mod front;
mod jit;
mod launch;
mod lifetime;
mod loader;
mod module;
mod programs;
mod runtime;
mod shape;
mod slots;
mod spares;
mod tables;
mod vulkan;

/// Parses a container of Vulkan kernels, and gives the repaired SPIR-V of each. For fuzzing.
#[doc(hidden)]
pub fn parse_vulkan_kernels(source: &[u8]) -> maar_host::Result<Vec<Vec<u8>>> {
    vulkan::parse(source).map(|module| module.programs)
}

/// An environment variable without stray spaces, unless it is empty.
fn environment(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    Some(value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}
