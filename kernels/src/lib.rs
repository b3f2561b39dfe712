//! Reads, checks, translates and builds GPU code.
//!
//! All of it is pure: code goes in, with a plain description of the device, and code comes out.
//! This API serves Maar's own crates, and may change in any release.

#![forbid(unsafe_code)]

#[macro_use]
mod error;

mod builder;
mod features;
pub mod halide;
pub mod instrument;
pub mod ptx;
pub mod reflection;
pub mod spirv;
pub mod tvm;
pub mod wgsl;

pub use error::{Error, ErrorKind, Result};
pub use features::{Features, Floats};
