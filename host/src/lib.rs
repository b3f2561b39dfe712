//! Loads, records and swaps Maar plugins.
//!
//! A [`Session`] is a plugin in use, and opens [`Device`]s. The handles that a device gives out
//! belong to the host, so they stay valid when the session [swaps](Session::swap) its plugin. A
//! [`Scope`] records, times and counts what the devices of its sessions do.
//!
//! Hidden items serve Maar's own crates, and may change in any release.

#![cfg_attr(not(feature = "c-api"), allow(dead_code))]

#[cfg(feature = "c-api")]
mod c;
#[doc(hidden)]
pub mod cuda_users;
mod device;
mod environment;
mod error;
mod fork;
mod handle;
mod handle_table;
mod host_memory;
mod loader;
mod log;
mod observe;
#[doc(hidden)]
pub mod output;
mod pages;
mod plugin;
mod process;
mod properties;
mod raw;
mod scope;
mod session;
mod stats;
mod swap;
#[doc(hidden)]
pub mod trace;

pub use device::{Binding, Device, KernelInfo, Launch, ParameterInfo};
pub use error::{Error, Result, catch};
#[doc(hidden)]
pub use fork::{check as check_fork, is_stranded as is_forked};
pub use handle::{Buffer, Kernel, Mark, Program, Ticket};
pub use host_memory::HostMemory;
pub use loader::find_plugin;
pub use maar_plugin_abi as abi;
pub use maar_plugin_abi::Region;
pub use observe::{Profile, ProfileRow};
pub use plugin::Plugin;
pub use properties::{Counters, Properties};
pub use scope::Scope;
pub use session::Session;
pub use stats::Stats;

#[cfg(doctest)]
#[doc = include_str!("../../docs/embedding.md")]
struct Manual;
