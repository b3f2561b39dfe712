//! What the host knows of an open device: enough to build it again elsewhere.

use crate::abi::*;
use crate::raw::{CommandSink, RawDevice, Settings};
use crate::table::Table;
use crate::{Buffer, Counters, Kernel, Program, Result};
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Calls share this behind a read lock. A swap takes the write lock, and replaces `raw`.
pub(crate) struct State {
    pub(crate) raw: RawDevice,
    /// `None` for a device that was adopted.
    pub(crate) index: Option<u32>,
    pub(crate) settings: Settings,
    pub(crate) buffers: Buffers,
    pub(crate) kernels: Table<0>,
    pub(crate) programs: Table<0>,
    pub(crate) sources: Mutex<BTreeMap<Program, Source>>,
    pub(crate) marks: Mutex<Marks>,
    /// Added to the plugin's tickets. Those up to it come from earlier builds, and are complete.
    pub(crate) ticket_base: u64,
    /// What earlier builds counted.
    pub(crate) earlier_counters: Counters,
    pub(crate) command_log: Option<(CommandSink, u32)>,
    /// Whether the application holds the driver's own objects.
    pub(crate) shared_natively: AtomicBool,
}

impl State {
    pub(crate) fn new(raw: RawDevice, index: Option<u32>, settings: Settings) -> Self {
        Self {
            raw,
            index,
            settings,
            buffers: Buffers(Table::new("buffer")),
            kernels: Table::new("kernel"),
            programs: Table::new("program"),
            sources: Mutex::default(),
            marks: Mutex::default(),
            ticket_base: 0,
            earlier_counters: Counters::new(),
            command_log: None,
            shared_natively: AtomicBool::new(false),
        }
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

/// Where a buffer lies in the allocation that it shares with its views.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub(crate) handle: Buffer,
    pub(crate) target: MaarBuffer,
    pub(crate) bytes: u64,
    /// The buffer that was allocated, which may have been freed since. Itself, unless it is a view.
    pub(crate) root: Buffer,
    pub(crate) root_bytes: u64,
    pub(crate) offset: u64,
    /// Whether the application holds the driver's own object for it.
    pub(crate) native: bool,
}

/// The details of an entry are its bytes, root (0 for itself), root's bytes, offset and nativeness.
pub(crate) struct Buffers(pub(crate) Table<5>);

impl Buffers {
    #[inline]
    pub(crate) fn target(&self, buffer: Buffer) -> Result<MaarBuffer> {
        self.0.target(buffer.0)
    }

    #[inline]
    pub(crate) fn insert(&self, target: MaarBuffer, bytes: u64, native: bool) -> Result<Buffer> {
        self.0.insert(target, [bytes, 0, bytes, 0, native.into()]).map(Buffer)
    }

    pub(crate) fn insert_view(
        &self,
        target: MaarBuffer,
        parent: &Placement,
        offset: u64,
        bytes: u64,
    ) -> Result<Buffer> {
        let Placement { root, root_bytes, native, .. } = *parent;
        let details = [bytes, root.0, root_bytes, parent.offset + offset, native.into()];
        self.0.insert(target, details).map(Buffer)
    }

    pub(crate) fn set_native(&self, buffer: Buffer) {
        self.0.set_detail(buffer.0, 4, 1);
    }

    pub(crate) fn placement(&self, buffer: Buffer) -> Result<Placement> {
        self.0.entry(buffer.0).map(Self::decode)
    }

    /// The live buffers of each allocation. A live root is the first of its family.
    pub(crate) fn families(&self) -> Vec<Vec<Placement>> {
        let mut families = BTreeMap::<_, Vec<_>>::new();
        for placement in self.0.entries().into_iter().map(Self::decode) {
            families.entry(placement.root).or_default().push(placement);
        }
        for family in families.values_mut() {
            family.sort_by_key(|member| (member.handle != member.root, member.offset));
        }
        families.into_values().collect()
    }

    fn decode(entry: crate::table::Entry<5>) -> Placement {
        let [bytes, root, root_bytes, offset, native] = entry.details;
        let (handle, target) = (Buffer(entry.handle), entry.target);
        let root = if root == 0 { handle } else { Buffer(root) };
        Placement { handle, target, bytes, root, root_bytes, offset, native: native != 0 }
    }
}
