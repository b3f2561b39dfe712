//! Tests of the core and its plugins, through the host and the vtable.

mod batching;
mod checks;
mod copies;
mod faults;
mod hazards;
mod heap;
mod kernels;
mod memory;
mod ptx;
mod serving;
mod support;
