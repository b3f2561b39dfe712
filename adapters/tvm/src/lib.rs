//! Apache TVM's Vulkan device, served by Maar.
//!
//! `maar._tvm` loads the C++ shim (`shim.cc`) and hands it the table in `calls`. A launch goes from
//! TVM straight to that table, and from there through `kernel` to the host.

mod calls;
mod copy;
mod devices;
mod error;
mod ffi;
mod format;
mod kernel;
mod properties;
mod wgsl;
