//! Loads, records and swaps Maar plugins.
//!
//! A [`Session`] is a plugin in use, and opens [`Device`]s. The handles that a device gives out
//! belong to the host, so they stay valid when the session [swaps](Session::swap) its plugin.

mod device;
mod error;
mod handle;
mod linux;
mod loader;
mod log;
mod plugin;
mod process;
mod properties;
mod raw;
mod session;
mod table;
pub mod trace;

pub use device::{Binding, Device, Launch};
pub use error::{Error, Result, catch};
pub use handle::{Buffer, Kernel, Mark, Program, Ticket};
pub use loader::find_plugin;
pub use log::init_logging;
pub use maar_plugin_abi as abi;
pub use maar_plugin_abi::Region;
pub use plugin::Plugin;
pub use properties::{Counters, Properties};
pub use session::Session;
