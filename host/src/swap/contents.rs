//! Moves buffers' contents between two plugins' devices, through a fixed amount of host memory.

use crate::Result;
use crate::abi::{MAAR_OUT_OF_MEMORY, MaarBuffer, Region};
use crate::device::buffers::{Family, pieces};
use crate::pages::{self, Pages};
use crate::raw::RawDevice;
use std::ops::Range;
use std::sync::Arc;

/// The most host memory that a swap takes.
const WINDOW_BYTES: usize = 32 << 20;
/// Each read is a round trip to the device, so buffers up to this size are gathered and read
/// together.
const SMALL_BYTES: u64 = 64 << 10;
const GATHERED_TOGETHER: usize = 128;

/// A range of an old buffer, and where it goes.
pub(super) struct Move {
    source: MaarBuffer,
    range: Range<u64>,
    target: MaarBuffer,
    /// How much further on the bytes lie in the target.
    shift: u64,
}

impl Move {
    /// Those that carry a family's contents to a new allocation.
    pub(super) fn of(family: &Family, target: MaarBuffer) -> impl Iterator<Item = Self> {
        family.contents().map(move |(member, range)| Self {
            source: member.target,
            range,
            target,
            shift: member.offset,
        })
    }

    pub(super) fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// The host memory that large buffers pass through.
pub(super) struct Window<'a> {
    old: &'a RawDevice,
    new: &'a RawDevice,
    pages: Arc<Pages>,
}

impl<'a> Window<'a> {
    /// A window for `total` bytes in all.
    pub(super) fn new(old: &'a RawDevice, new: &'a RawDevice, total: u64) -> Result<Self> {
        let pages = pages::allocate(WINDOW_BYTES)?;
        // Importing it pays only if it is filled several times.
        if total > 2 * WINDOW_BYTES as u64 {
            old.register(&pages);
            new.register(&pages);
        }
        Ok(Self { old, new, pages })
    }

    pub(super) fn pass(&mut self, next: &Move) -> Result<()> {
        // SAFETY: the pages are ours alone, and the devices touch them only inside the copies below.
        let memory = unsafe { std::slice::from_raw_parts_mut(self.pages.as_ptr(), WINDOW_BYTES) };
        pieces(next.range.clone(), WINDOW_BYTES).try_for_each(|(offset, bytes)| {
            self.old.read_at(next.source, offset, &mut memory[..bytes])?;
            self.new.write_at(next.target, offset + next.shift, &memory[..bytes])
        })
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        self.old.unregister(self.pages.address());
        self.new.unregister(self.pages.address());
    }
}

pub(super) fn transfer(old: &RawDevice, new: &RawDevice, moves: Vec<Move>) -> Result<()> {
    let (small, mut large): (Vec<_>, Vec<_>) = moves.iter().partition(|m| m.bytes() <= SMALL_BYTES);
    for group in small.chunks(GATHERED_TOGETHER) {
        match gather(old, new, group) {
            // A full pool has no room to gather them in, but can still give them one by one.
            Err(error) if error.status == MAAR_OUT_OF_MEMORY => large.extend(group),
            outcome => outcome?,
        }
    }
    if large.is_empty() {
        return Ok(());
    }
    let mut window = Window::new(old, new, large.iter().map(|next| next.bytes()).sum())?;
    large.iter().try_for_each(|next| window.pass(next))
}

fn gather(old: &RawDevice, new: &RawDevice, group: &[&Move]) -> Result<()> {
    let mut total = 0;
    let place = |next: &&Move| {
        let start = total;
        total += next.bytes().next_multiple_of(16);
        start..start + next.bytes()
    };
    let places: Vec<_> = group.iter().map(place).collect();

    let mut memory = vec![0; total as usize];
    let scratch = old.allocate(total, 0)?;
    let copied = group.iter().zip(&places).try_for_each(|(next, place)| {
        old.copy(
            next.source,
            scratch,
            &Region::contiguous(next.range.start, place.start, next.bytes()),
        )
    });
    let read = copied.and_then(|()| old.read_at(scratch, 0, &mut memory));
    read.and(old.free(scratch))?;

    group.iter().zip(places).try_for_each(|(next, place)| {
        let bytes = &memory[place.start as usize..place.end as usize];
        new.write_at(next.target, next.range.start + next.shift, bytes)
    })
}
