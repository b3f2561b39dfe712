//! The C ABI between a Maar host and a plugin.
//!
//! `include/maar_plugin.h` is generated from [`types`], [`vtable`] and [`extensions`]; a test
//! keeps it current. The other modules are what Rust code on both sides needs to read them.

mod extensions;
mod layout;
pub mod read;
mod region;
mod types;
mod vtable;

pub use extensions::*;
pub use layout::layout_fingerprint;
pub use region::Region;
pub use types::*;
pub use vtable::*;
