//! What only Halide's code needs.

mod arithmetic;
mod repair;
mod target;

pub use repair::{Repaired, Scalar, repair};
pub use target::{TRANSLATED_CAPABILITY, cuda_target, vulkan_target};
