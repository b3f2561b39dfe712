//! All that Maar's plugins share: validation, pooling, batching and hazards.
//!
//! A plugin implements [`Driver`] and [`Backend`], which turn commands into driver calls, and
//! names its driver in [`export_plugin!`]. A call travels from `export` (the C entries) through
//! `device` (checks and resources) to `scheduler` (batches and barriers), and its batch to the
//! back end.
//!
//! Only the C ABI is stable. This API may change in any release.

mod backend;
mod command;
mod command_log;
mod copier;
mod counters;
mod description;
mod device;
mod error;
#[doc(hidden)]
pub mod export;
mod faults;
mod handles;
mod hazards;
mod module;
mod pool;
mod process;
mod program;
mod repeats;
mod scheduler;
mod settings;
mod staging;
mod written;

pub use backend::{
    Backend, Compiled, Driver, Geometry, Mapping, Needs, Resources, Submission, Submitted,
};
pub use command::{
    Batch, Bound, Command, Dispatch, MemoryId, MemoryKind, PipelineId, Place, Reason, Ticket,
};
pub use description::{Description, Limits};
pub use error::{Error, Result};
pub use faults::Faults;
pub use maar_plugin_abi as abi;
pub use process::{build_id, monotonic_ns};
pub use program::{BufferParameter, Code, Signature, ptx_arguments};
pub use repeats::{Repeats, Sighting};
pub use settings::Settings;
