//! Keeps decompressed segments in a temporary file, for small pieces that are repeated out of order.
//!
//! Each such piece would cost its whole segment, once they are too many for the cache. The file
//! only saves time, so any failure is a miss.

use super::format::SEGMENT_BYTES;
use maar_os::files;
use std::collections::HashMap;
use std::fs::File;

/// It starts afresh beyond this many segments, which are 2 GiB.
const MOST_SEGMENTS: usize = 8192;

#[derive(Default)]
pub(super) struct Spill {
    file: Option<File>,
    /// Where in the file each segment is.
    places: HashMap<u64, u64>,
    /// The segment that pieces which come in order would miss next.
    next: u64,
    failed: bool,
}

impl Spill {
    /// Appends `count` bytes of a segment to `out`, if it has them.
    pub(super) fn read(&self, number: u64, offset: u64, count: usize, out: &mut Vec<u8>) -> bool {
        let (Some(file), Some(&place)) = (&self.file, self.places.get(&number)) else {
            return false;
        };
        let start = out.len();
        out.resize(start + count, 0);
        let read = files::read_at(file, &mut out[start..], place + offset);
        read.inspect_err(|_| out.truncate(start)).is_ok()
    }

    /// Notes that a segment had to be decompressed.
    pub(super) fn missed(&mut self, number: u64, segment: &[u8]) {
        let in_order = std::mem::replace(&mut self.next, number + 1) == number;
        if !(in_order || self.failed || segment.len() < SEGMENT_BYTES)
            && let Err(error) = self.keep(number, segment)
        {
            tracing::warn!("repeated data is slow to read, for want of a file: {error}");
            self.failed = true;
        }
    }

    fn keep(&mut self, number: u64, segment: &[u8]) -> std::io::Result<()> {
        // It is here already only if reading it failed.
        if self.places.len() == MOST_SEGMENTS || self.places.contains_key(&number) {
            self.places.clear();
        }
        let place = (self.places.len() * SEGMENT_BYTES) as u64;
        files::check_size_limit(place + SEGMENT_BYTES as u64)?;
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        files::write_at(self.file.insert(file), segment, place)?;
        self.places.insert(number, place);
        Ok(())
    }
}
