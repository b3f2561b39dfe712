//! Maar's Vulkan plugin.
