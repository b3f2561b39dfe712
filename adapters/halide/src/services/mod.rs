//! What is the same for every API. A [`call::HalideCall`] has a method for each request.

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
