//! The C ABI between a Maar host and a plugin.
//!
//! `include/maar_plugin.h` is generated from [`types`], [`vtable`], [`extensions`] and
//! [`takeover`]; a test keeps it current.
//! The other modules are what Rust code on both sides needs to read them.
//! Hidden items serve Maar's own crates, and may change in any release.

mod extensions;
mod layout;
#[doc(hidden)]
pub mod read;
mod region;
#[doc(hidden)]
pub mod settings;
mod takeover;
mod types;
mod vtable;

pub use extensions::*;
#[doc(hidden)]
pub use layout::layout_fingerprint;
pub use region::Region;
pub use takeover::*;
pub use types::*;
pub use vtable::*;
