//! The bytes that were read and written since the last barrier.

#![forbid(unsafe_code)]

use crate::command::{MemoryKind, Place, Reason};

/// Inserting into a sorted vector is linear, so a barrier ends a run of this many ranges.
const MOST_RANGES: usize = 8192;

/// Ranges in ascending order, apart from each other.
#[derive(Default)]
struct RangeSet(Vec<Place>);

impl RangeSet {
    fn overlaps(&self, place: &Place) -> bool {
        let next = self.0.partition_point(|p| (p.memory, p.end) <= (place.memory, place.start));
        self.0.get(next).is_some_and(|p| p.overlaps(place))
    }

    fn insert(&mut self, mut place: Place) {
        let first = self.0.partition_point(|p| (p.memory, p.end) < (place.memory, place.start));
        let touches = |p: &&Place| p.memory == place.memory && p.start <= place.end;
        let count = self.0[first..].iter().take_while(touches).count();
        if count == 0 {
            return self.0.insert(first, place);
        }
        place.start = place.start.min(self.0[first].start);
        place.end = place.end.max(self.0[first + count - 1].end);
        self.0[first] = place;
        if count > 1 {
            self.0.drain(first + 1..first + count);
        }
    }
}

#[derive(Default)]
pub(crate) struct Hazards {
    reads: RangeSet,
    writes: RangeSet,
}

impl Hazards {
    /// Why this access must wait for a barrier, if it must.
    pub(crate) fn conflict(&self, place: Place, writes: bool) -> Option<Reason> {
        if !tracked(&place) {
            None
        } else if self.writes.overlaps(&place) {
            Some(if writes {
                Reason::WriteAfterWrite(place)
            } else {
                Reason::ReadAfterWrite(place)
            })
        } else if writes && self.reads.overlaps(&place) {
            Some(Reason::WriteAfterRead(place))
        } else {
            (self.reads.0.len() + self.writes.0.len() >= MOST_RANGES)
                .then_some(Reason::TrackingLimit)
        }
    }

    pub(crate) fn note(&mut self, place: Place, writes: bool) {
        if tracked(&place) {
            if writes { &mut self.writes } else { &mut self.reads }.insert(place);
        }
    }

    pub(crate) fn clear(&mut self) {
        self.reads.0.clear();
        self.writes.0.clear();
    }
}

/// Staging and host memory are reused only after a wait, and wrapped memory is always shared.
fn tracked(place: &Place) -> bool {
    place.memory.kind == MemoryKind::Device && place.start < place.end
}
