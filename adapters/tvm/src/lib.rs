//! Apache TVM's Vulkan and CUDA devices, served by Maar.
//!
//! The C++ shim (`shim.cc`) takes the table in `calls`. A launch goes from TVM straight to that
//! table, and from there through `vulkan` or `cuda` to the host.

mod arguments;
mod calls;
mod compile;
mod copy;
mod cuda;
mod devices;
mod error;
mod ffi;
mod format;
mod kernel;
mod preload;
mod properties;
mod vulkan;
