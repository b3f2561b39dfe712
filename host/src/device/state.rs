//! What the host knows of an open device: enough to build it again elsewhere.

use super::buffers::Buffers;
use crate::abi::*;
use crate::handle_table::Handles;
use crate::observe::{Described, Names, Observers};
use crate::raw::{CommandSink, RawDevice, Settings};
use crate::stats::Carried;
use crate::{Buffer, Counters, Kernel, Program, Result};
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Calls share this behind a read lock. A swap takes the write lock, and replaces `raw`.
pub(crate) struct State {
    pub(crate) raw: RawDevice,
    /// Unique in the process.
    pub(crate) id: u64,
    pub(crate) observers: Observers,
    /// `None` for a device that was adopted.
    pub(crate) index: Option<u32>,
    pub(crate) settings: Settings,
    pub(crate) buffers: Buffers,
    pub(crate) kernels: Handles,
    pub(crate) programs: Handles,
    pub(crate) sources: Mutex<BTreeMap<Program, Source>>,
    pub(crate) names: Arc<Names>,
    pub(crate) marks: Mutex<Marks>,
    /// Added to the plugin's tickets. Those up to it come from earlier builds, and are complete.
    pub(crate) ticket_base: u64,
    pub(crate) carried: Carried,
    pub(crate) command_log: Option<(CommandSink, u32)>,
    /// Whether the application holds the driver's own objects.
    pub(crate) shared_natively: AtomicBool,
    /// While a swap copies ahead of its pause: the allocations that calls may have changed.
    pub(crate) changed: Option<Mutex<HashSet<Buffer>>>,
}

impl State {
    pub(crate) fn new(raw: RawDevice, id: u64, index: Option<u32>, settings: Settings) -> Self {
        Self {
            raw,
            id,
            observers: Observers::default(),
            index,
            settings,
            buffers: Buffers::new(),
            kernels: Handles::new("kernel"),
            programs: Handles::new("program"),
            sources: Mutex::default(),
            names: Arc::default(),
            marks: Mutex::default(),
            ticket_base: 0,
            carried: Carried::default(),
            command_log: None,
            shared_natively: AtomicBool::new(false),
            changed: None,
        }
    }

    pub(crate) fn note_changes(&self, call: &Described) {
        if let Some(changed) = self.changed.as_ref().filter(|_| !call.waits()) {
            let used = call.buffers().into_iter().filter_map(|b| self.buffers.placement(b).ok());
            changed.lock().extend(used.map(|buffer| buffer.root));
        }
    }

    pub(crate) fn counters(&self) -> Result<Counters> {
        Ok(self.carried.apply(self.raw.counters()?))
    }
}

/// What a program was made from.
#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) format: u32,
    pub(crate) code: Arc<[u8]>,
    pub(crate) kernels: Vec<KernelSource>,
}

#[derive(Clone)]
pub(crate) struct KernelSource {
    pub(crate) handle: Kernel,
    pub(crate) name: String,
    pub(crate) label: Option<String>,
    pub(crate) parameters: Vec<MaarParameter>,
}

/// The latest marks.
#[derive(Default)]
pub(crate) struct Marks {
    /// How many came before `recent`.
    pub(crate) dropped: u64,
    pub(crate) recent: VecDeque<Marked>,
}

#[derive(Clone, Copy)]
pub(crate) enum Marked {
    /// The plugin's handle.
    Pending(u64),
    /// The time that an earlier build gave.
    At(u64),
}
