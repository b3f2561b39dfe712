//! All that Maar's plugins share: validation, pooling, batching and hazards.
//!
//! A plugin implements [`Driver`], [`Backend`], [`Queue`] and [`Progress`], which turn commands
//! into driver calls, and names its driver in [`export_plugin!`]. A call travels from `export` (the
//! C entries) to `device`, which checks it against `memory` and `kernels`, and records its commands
//! in `schedule`. That plans batches, and `submitter` takes them to the back end. `sync` has the
//! order of the locks.
//!
//! Only the C ABI is stable. This API may change in any release.

mod backend;
mod callback;
mod command;
mod command_log;
mod context;
mod counters;
mod description;
mod device;
mod error;
#[doc(hidden)]
pub mod export;
mod faults;
mod handles;
mod host_copy;
mod kernels;
mod loan;
mod log;
mod memory;
mod module;
mod observers;
mod process;
mod program;
mod repeats;
mod reports;
pub mod rlimit;
mod schedule;
mod settings;
mod submitter;
mod sync;

pub use backend::{
    Backend, Build, Compiled, Driver, Geometry, Mapping, Needs, Progress, Queue, QueueKind,
    Resources, Submission, Submitted,
};
pub use command::{
    Batch, Bound, Command, Dispatch, MemoryId, MemoryKind, PipelineId, Place, Reason, Ticket,
    crosses_bus,
};
pub use description::{Description, Limits};
pub use error::{Error, Result};
pub use faults::Faults;
pub use loan::{Loan, Share, Terms};
pub use maar_os::library::own_build_id as build_id;
pub use maar_os::system::monotonic_ns;
pub use maar_plugin_abi as abi;
pub use program::{BufferParameter, Code, Signature, ptx_arguments};
pub use repeats::{Repeats, Sighting};
pub use settings::Settings;
