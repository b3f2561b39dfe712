//! Maar's CUDA plugin: the core's commands, as calls of NVIDIA's driver, loaded at run time.

mod backend;
mod context;
mod copy;
mod describe;
mod driver;
mod graphs;
mod launches;
mod memory;
mod program;
mod progress;
mod queue;
mod timestamps;

maar_plugin_core::export_plugin!(backend::CudaDriver, c"cuda");
