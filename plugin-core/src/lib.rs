//! Validation, pooling, batching and hazards, shared by Maar's plugins.

pub mod spirv;
