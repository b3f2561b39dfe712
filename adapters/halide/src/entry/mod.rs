//! The functions that Halide and the application call.

mod calls;
mod choices;
mod cuda;
mod fronts;
mod jit;
mod vulkan;
