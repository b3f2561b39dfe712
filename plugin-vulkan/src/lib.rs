//! Maar's Vulkan plugin: the core's commands, as calls of a Vulkan 1.1 or newer driver.

mod backend;
mod capabilities;
mod copy;
mod copy_kernel;
mod descriptors;
mod disk_cache;
mod encode;
mod gpu;
mod instance;
mod kernel;
mod memory;
mod pipeline;
mod progress;
mod queue;
mod spills;
mod timestamps;
mod translation;

maar_plugin_core::export_plugin!(backend::VulkanDriver, c"vulkan");
