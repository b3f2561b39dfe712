//! Apache TVM's Vulkan device, served by Maar.
