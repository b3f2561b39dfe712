//! A device's live buffers, and how views share their memory.

use crate::abi::MaarBuffer;
use crate::handle_table::{self, Entry, Handles};
use crate::{Buffer, Result};
use std::collections::BTreeMap;
use std::ops::Range;

/// What the application holds of a buffer's native object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    Private,
    /// It knows the object, which therefore can't move.
    Pinned,
    /// It may also write to it.
    Shared,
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
    pub(crate) sharing: Sharing,
}

/// The live buffers of one allocation.
pub(crate) struct Family {
    pub(crate) root: Buffer,
    pub(crate) bytes: u64,
    /// The root first if it is live, then the views by offset.
    pub(crate) members: Vec<Placement>,
}

impl Family {
    pub(crate) fn root_is_live(&self) -> bool {
        self.members[0].handle == self.root
    }

    pub(crate) fn views(&self) -> &[Placement] {
        &self.members[usize::from(self.root_is_live())..]
    }

    pub(crate) fn reachable_bytes(&self) -> u64 {
        self.contents().map(|(_, range)| range.end - range.start).sum()
    }

    /// Each byte that can still be reached, once, as a range of a member.
    pub(crate) fn contents(&self) -> impl Iterator<Item = (&Placement, Range<u64>)> {
        let mut covered = 0_u64;
        self.members.iter().filter_map(move |member| {
            let range = covered.saturating_sub(member.offset)..member.bytes;
            covered = covered.max(member.offset + member.bytes);
            (!range.is_empty()).then_some((member, range))
        })
    }
}

/// Cuts a range into pieces of at most `limit` bytes, each an offset and a length.
pub(crate) fn pieces(range: Range<u64>, limit: usize) -> impl Iterator<Item = (u64, usize)> {
    range.clone().step_by(limit).map(move |at| (at, (range.end - at).min(limit as u64) as usize))
}

impl Buffer {
    /// Keeps two words for the adapter that has just made the buffer, so that it needs no table of
    /// its own. They start as zeros.
    #[doc(hidden)]
    #[inline]
    pub fn set_payload(self, payload: [u64; 2]) {
        handle_table::set_payload(self.0, payload);
    }

    /// Those words and the buffer's size, until it is freed or its device is closed.
    #[doc(hidden)]
    #[inline]
    pub fn payload(self) -> Option<([u64; 2], u64)> {
        handle_table::payload(self.0)
    }
}

/// An entry's level is its sharing. Its details are its bytes, root (0 for itself), root's bytes and
/// offset.
pub(crate) struct Buffers(Handles);

impl Buffers {
    pub(crate) fn new() -> Self {
        Self(Handles::new("buffer"))
    }

    #[inline]
    pub(crate) fn target(&self, buffer: Buffer) -> Result<MaarBuffer> {
        self.0.target(buffer.0)
    }

    #[inline]
    pub(crate) fn insert(&self, target: MaarBuffer, bytes: u64, sharing: Sharing) -> Result<u64> {
        self.0.insert_with(target, sharing as u8, [bytes, 0, bytes, 0])
    }

    pub(crate) fn insert_view(
        &self,
        target: MaarBuffer,
        parent: &Placement,
        offset: u64,
        bytes: u64,
    ) -> Result<u64> {
        let Placement { root, root_bytes, sharing, .. } = *parent;
        self.0.insert_with(
            target,
            sharing as u8,
            [bytes, root.0, root_bytes, parent.offset + offset],
        )
    }

    #[inline]
    pub(crate) fn remove(&self, buffer: Buffer) {
        self.0.remove(buffer.0);
    }

    pub(crate) fn retarget(&mut self, buffer: Buffer, target: MaarBuffer) {
        self.0.retarget(buffer.0, target);
    }

    pub(crate) fn share(&self, buffer: Buffer, sharing: Sharing) {
        self.0.raise_level(buffer.0, sharing as u8);
    }

    pub(crate) fn placement(&self, buffer: Buffer) -> Result<Placement> {
        self.0.entry(buffer.0).map(decode)
    }

    pub(crate) fn placements(&self) -> impl Iterator<Item = Placement> {
        self.0.entries().into_iter().map(decode)
    }

    pub(crate) fn families(&self) -> Vec<Family> {
        let mut by_root = BTreeMap::<_, Vec<_>>::new();
        for placement in self.placements() {
            by_root.entry(placement.root).or_default().push(placement);
        }
        let family = |(root, mut members): (Buffer, Vec<Placement>)| {
            members.sort_by_key(|member| (member.handle != root, member.offset, member.handle));
            Family { root, bytes: members[0].root_bytes, members }
        };
        by_root.into_iter().map(family).collect()
    }
}

fn decode(entry: Entry) -> Placement {
    let [bytes, root, root_bytes, offset] = entry.details;
    let (handle, target) = (Buffer(entry.handle), entry.target);
    let root = if root == 0 { handle } else { Buffer(root) };
    let sharing = [Sharing::Private, Sharing::Pinned, Sharing::Shared][usize::from(entry.level)];
    Placement { handle, target, bytes, root, root_bytes, offset, sharing }
}
