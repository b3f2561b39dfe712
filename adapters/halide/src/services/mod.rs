//! What is the same for every API. A [`call::Call`] has a method for each thing that Halide asks.

pub(crate) mod access;
mod buffers;
pub(crate) mod call;
pub(crate) mod choice;
mod copies;
pub(crate) mod devices;
pub(crate) mod launch;
mod lifetime;
mod loans;
pub(crate) mod memory;
pub(crate) mod module;
mod programs;
pub(crate) mod ptx;
pub(crate) mod settings;
mod slots;
