//! Halide's side: its types, its runtime, and the internals of its JIT.

pub(crate) mod arguments;
pub(crate) mod error;
pub(crate) mod jit;
pub(crate) mod loader;
pub(crate) mod runtime;
pub(crate) mod shape;
pub(crate) mod types;
