//! Halide's device interface, served by Maar. Each layer uses only those below it:
//!
//! | Layer | Holds |
//! |---|---|
//! | [`entry`] | The tables and the exported functions that Halide calls, and the way into its JIT |
//! | [`vulkan`], [`cuda`] | What differs between the APIs, behind one trait. Neither knows the other |
//! | [`services`] | Devices, programs, buffers, copies and launches, alike for every API |
//! | [`abi`] | Halide's types, and the parts of its runtime and its JIT that Maar calls |

mod abi;
mod cuda;
mod entry;
mod services;
mod vulkan;

/// Parses a container of Vulkan kernels, and gives the repaired SPIR-V of each. For fuzzing.
#[doc(hidden)]
pub fn parse_vulkan_kernels(source: &[u8]) -> maar_host::Result<Vec<Vec<u8>>> {
    vulkan::parse(source).map(|module| module.programs)
}
