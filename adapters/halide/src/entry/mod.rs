//! The functions that Halide and the application call.

mod calls;
mod choices;
mod cuda;
mod interfaces;
mod jit;
mod vulkan;
