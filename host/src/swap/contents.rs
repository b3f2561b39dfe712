//! Moves buffers' contents between two plugins' devices, through a fixed amount of host memory.

use crate::Result;
use crate::abi::{MaarBuffer, Region};
use crate::device::buffers::pieces;
use crate::linux::pages::Pages;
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
    pub(super) source: MaarBuffer,
    pub(super) range: Range<u64>,
    pub(super) target: MaarBuffer,
    /// How much further on the bytes lie in the target.
    pub(super) shift: u64,
}

impl Move {
    fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }
}

pub(super) fn transfer(old: &RawDevice, new: &RawDevice, moves: Vec<Move>) -> Result<()> {
    let (small, large): (Vec<_>, Vec<_>) =
        moves.into_iter().partition(|m| m.bytes() <= SMALL_BYTES);
    for group in small.chunks(GATHERED_TOGETHER) {
        gather(old, new, group)?;
    }
    if large.is_empty() {
        return Ok(());
    }
    let pages = Arc::new(Pages::new(WINDOW_BYTES)?);
    // Importing the window pays only if it is filled several times.
    if large.iter().map(Move::bytes).sum::<u64>() > 2 * WINDOW_BYTES as u64 {
        old.register(&pages);
        new.register(&pages);
    }
    // SAFETY: the pages are ours alone, and the devices touch them only inside the copies below.
    let window = unsafe { std::slice::from_raw_parts_mut(pages.as_ptr(), WINDOW_BYTES) };
    let moved = large.iter().try_for_each(|next| {
        pieces(next.range.clone(), WINDOW_BYTES).try_for_each(|(offset, bytes)| {
            old.read_at(next.source, offset, &mut window[..bytes])?;
            new.write_at(next.target, offset + next.shift, &window[..bytes])
        })
    });
    old.unregister(pages.address());
    new.unregister(pages.address());
    moved
}

fn gather(old: &RawDevice, new: &RawDevice, group: &[Move]) -> Result<()> {
    let mut total = 0;
    let place = |next: &Move| {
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
