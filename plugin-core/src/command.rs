//! Commands as data: what the core plans and a back end consumes.

use maar_plugin_abi::Region;
use std::fmt;
use std::ops::Range;

/// Numbers a device's batches. Those of one queue ascend, with gaps.
pub type Ticket = u64;

/// A command's depth among all that were recorded: no lower than that of any which it depends on.
/// Levels complete in order, so one number says when a piece of memory is out of use.
pub(crate) type Level = u64;

/// What a piece of the driver's memory is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MemoryKind {
    /// A slab that buffers are cut from.
    Device,
    /// Staging that the host writes and the device reads.
    Upload,
    /// Staging that the device writes and the host reads through its caches.
    Readback,
    /// Memory of the caller's, registered for DMA.
    Host,
    /// A buffer of the application's.
    Wrapped,
}

impl MemoryKind {
    pub(crate) fn is_on_host(self) -> bool {
        !matches!(self, Self::Device | Self::Wrapped)
    }
}

/// One piece of the driver's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemoryId {
    pub kind: MemoryKind,
    pub(crate) index: u32,
}

/// Whether a copy between these goes to or from the host.
pub fn crosses_bus(source: MemoryId, target: MemoryId) -> bool {
    source.kind.is_on_host() || target.kind.is_on_host()
}

impl fmt::Display for MemoryId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let letter = match self.kind {
            MemoryKind::Device => 'd',
            MemoryKind::Upload => 'u',
            MemoryKind::Readback => 'r',
            MemoryKind::Host => 'h',
            MemoryKind::Wrapped => 'w',
        };
        write!(f, "{letter}{}", self.index)
    }
}

/// A range of bytes in physical memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub memory: MemoryId,
    pub start: u64,
    pub end: u64,
}

impl Place {
    /// `span` must not be negative.
    pub(crate) fn spanning(memory: MemoryId, span: Range<i64>) -> Self {
        Self { memory, start: span.start as u64, end: span.end as u64 }
    }

    /// What a copy may write. A strided one rewrites whole words.
    pub(crate) fn written_by(memory: MemoryId, region: &Region) -> Self {
        let place = Self::spanning(memory, region.target_span());
        match region.dimensions.is_empty() {
            true => place,
            false => Self { start: place.start & !3, end: place.end.next_multiple_of(4), memory },
        }
    }

    pub fn bytes(&self) -> u64 {
        self.end - self.start
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.memory == other.memory && self.start < other.end && other.start < self.end
    }

    /// The part of it at `offset`, if that lies inside.
    #[inline]
    pub(crate) fn part(&self, offset: u64, bytes: u64) -> Option<Self> {
        let end = offset.checked_add(bytes).filter(|&end| end <= self.bytes())?;
        Some(Self { memory: self.memory, start: self.start + offset, end: self.start + end })
    }
}

/// A kernel compiled for one set of constants and one way of binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PipelineId(pub(crate) u32);

/// A buffer argument of a dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bound {
    /// All that the kernel may reach.
    pub place: Place,
    /// Where in the memory its index 0 is.
    pub origin: u64,
    pub writes: bool,
}

/// One run of a kernel. Its arguments are in its [`Batch`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dispatch {
    pub pipeline: PipelineId,
    pub grid: [u32; 3],
    pub workgroup: [u32; 3],
    /// Dynamic shared memory, for PTX.
    pub shared_bytes: u32,
    /// Its last binding is not the kernel's, but holds the grid, which `grid` only estimates.
    pub indirect: bool,
    pub(crate) bindings: Range<u32>,
    pub(crate) scalars: Range<u32>,
}

/// Why a barrier is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    ReadAfterWrite(Place),
    WriteAfterRead(Place),
    WriteAfterWrite(Place),
    /// The host will read what the batch wrote. This one orders no commands.
    HostRead,
    /// The application's own commands, of any stage, may use the same memory.
    Shared,
    /// Commands are timed one at a time.
    Timing,
    /// Too many ranges were being tracked.
    TrackingLimit,
}

/// Why a batch was submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Flush,
    Read,
    Full,
    Timer,
    Memory,
    Transfer,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Command {
    /// All earlier commands, of any batch, complete before any later one starts.
    Barrier(Reason),
    /// The region is simplified, its offsets are into the memories, and its two spans are apart.
    /// A strided one may rewrite, unchanged, the rest of the 4-byte words that it touches.
    Copy {
        source: MemoryId,
        target: MemoryId,
        region: Region,
    },
    /// The place is aligned to 4 bytes at both ends.
    Fill {
        target: Place,
        value: u8,
    },
    Dispatch(Dispatch),
    /// Notes the time at which all earlier commands are complete.
    Mark(u64),
}

/// Commands that go to the driver together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Batch {
    pub(crate) scalars: Vec<u8>,
    pub(crate) bindings: Vec<Bound>,
    pub commands: Vec<Command>,
    /// Whether the back end is to note when each command begins and ends.
    pub timed: bool,
}

impl Batch {
    pub fn bindings(&self, dispatch: &Dispatch) -> &[Bound] {
        &self.bindings[dispatch.bindings.start as usize..dispatch.bindings.end as usize]
    }

    pub fn scalars(&self, dispatch: &Dispatch) -> &[u8] {
        &self.scalars[dispatch.scalars.start as usize..dispatch.scalars.end as usize]
    }

    /// Shows `visit` each range that a command touches and whether it writes there, until that gives
    /// something. An iterator over the kinds of command would cost a launch a tenth more.
    #[inline]
    pub(crate) fn find_access<T>(
        &self,
        command: &Command,
        mut visit: impl FnMut(Place, bool) -> Option<T>,
    ) -> Option<T> {
        match command {
            Command::Dispatch(dispatch) => {
                self.bindings(dispatch).iter().find_map(|bound| visit(bound.place, bound.writes))
            }
            Command::Copy { source, target, region } => {
                visit(Place::spanning(*source, region.source_span()), false)
                    .or_else(|| visit(Place::written_by(*target, region), true))
            }
            Command::Fill { target, .. } => visit(*target, true),
            Command::Barrier(_) | Command::Mark(_) => None,
        }
    }

    #[inline]
    pub(crate) fn each_access(&self, command: &Command, mut visit: impl FnMut(Place, bool)) {
        self.find_access(command, |place, writes| {
            visit(place, writes);
            None::<()>
        });
    }

    /// Appends a command. The arguments are a dispatch's.
    #[inline]
    pub(crate) fn push(&mut self, mut command: Command, bindings: &[Bound], scalars: &[u8]) {
        if let Command::Dispatch(dispatch) = &mut command {
            let appended = |at: usize, count: usize| at as u32..(at + count) as u32;
            dispatch.bindings = appended(self.bindings.len(), bindings.len());
            dispatch.scalars = appended(self.scalars.len(), scalars.len());
            self.bindings.extend_from_slice(bindings);
            self.scalars.extend_from_slice(scalars);
        }
        self.commands.push(command);
    }

    /// Appends a command of `other`, which is left with a stand-in.
    #[inline]
    pub(crate) fn take_from(&mut self, other: &mut Self, index: usize) {
        let command = std::mem::replace(&mut other.commands[index], Command::Mark(0));
        let (bindings, scalars) = match &command {
            Command::Dispatch(dispatch) => (other.bindings(dispatch), other.scalars(dispatch)),
            _ => (&[][..], &[][..]),
        };
        self.push(command, bindings, scalars);
    }

    pub(crate) fn clear(&mut self) {
        self.scalars.clear();
        self.bindings.clear();
        self.commands.clear();
        self.timed = false;
    }
}
