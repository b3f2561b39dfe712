//! The bytes that were read and written since the last barrier.

use crate::command::{MemoryKind, Place, Reason};
use std::ops::Range;

/// Inserting into a sorted vector is linear, so a barrier ends a run of this many ranges.
const MOST_RANGES: usize = 8192;

/// A place in device memory, as numbers that compare at once: the slab's index above the offset.
type Span = Range<u128>;

/// `None` for what needs no tracking. Staging and host memory are reused only after a wait, and
/// wrapped memory is always shared.
#[inline]
fn span(Place { memory, start, end }: Place) -> Option<Span> {
    let base = u128::from(memory.index) << 64;
    (memory.kind == MemoryKind::Device && start < end)
        .then(|| base | u128::from(start)..base | u128::from(end))
}

/// Spans in ascending order, apart from each other.
#[derive(Default)]
struct RangeSet(Vec<Span>);

impl RangeSet {
    /// The index of the first that ends at `position` or later. New buffers mostly lie at the end.
    #[inline]
    fn first_reaching(&self, position: u128) -> usize {
        match &self.0[..] {
            [.., last] if last.end < position => self.0.len(),
            [.., before, _] if before.end >= position => {
                self.0.partition_point(|s| s.end < position)
            }
            all => all.len().saturating_sub(1),
        }
    }

    #[inline]
    fn overlaps(&self, span: &Span) -> bool {
        self.0.get(self.first_reaching(span.start + 1)).is_some_and(|next| next.start < span.end)
    }

    #[inline]
    fn insert(&mut self, span: Span) {
        let first = self.first_reaching(span.start);
        let count = self.0[first..].iter().take_while(|next| next.start <= span.end).count();
        if count == 0 {
            return self.0.insert(first, span);
        }
        let (start, end) = (self.0[first].start, self.0[first + count - 1].end);
        self.0[first] = start.min(span.start)..end.max(span.end);
        if count > 1 {
            self.0.drain(first + 1..first + count);
        }
    }
}

#[derive(Default)]
pub(super) struct Hazards {
    reads: RangeSet,
    writes: RangeSet,
}

impl Hazards {
    /// Why this access must wait for a barrier, if it must.
    #[inline]
    pub(super) fn conflict(&self, place: Place, writes: bool) -> Option<Reason> {
        let span = span(place)?;
        if self.writes.overlaps(&span) {
            Some(if writes {
                Reason::WriteAfterWrite(place)
            } else {
                Reason::ReadAfterWrite(place)
            })
        } else if writes && self.reads.overlaps(&span) {
            Some(Reason::WriteAfterRead(place))
        } else {
            (self.reads.0.len() + self.writes.0.len() >= MOST_RANGES)
                .then_some(Reason::TrackingLimit)
        }
    }

    #[inline]
    pub(super) fn note(&mut self, place: Place, writes: bool) {
        if let Some(span) = span(place) {
            if writes { &mut self.writes } else { &mut self.reads }.insert(span);
        }
    }

    pub(super) fn clear(&mut self) {
        self.reads.0.clear();
        self.writes.0.clear();
    }
}
