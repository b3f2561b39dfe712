//! Gets the record stream out of a file's chunks and journal, at any position.

use super::Error;
use super::format::*;
use super::spill::Spill;
use std::io::{Read, Seek, SeekFrom};

/// How many decompressed segments are kept.
const CACHED: usize = if cfg!(test) { 8 } else { 128 };
/// How many chunks' offsets are kept.
const INDEXED: usize = if cfg!(test) { 64 } else { 1 << 16 };

pub(super) struct Chunks<R> {
    source: R,
    file_bytes: u64,
    zstd: zstd::bulk::Decompressor<'static>,
    /// Each segment has one place here, given by its number.
    cache: Vec<Option<Segment>>,
    spill: Spill,
    /// The offset of every `stride`th chunk. The stride doubles when this is full.
    index: Vec<u64>,
    stride: u64,
    /// How many chunks have been checked, and where the next begins.
    checked: u64,
    end: u64,
    /// The segments that follow the chunks, once those have run out in an unfinished trace.
    journal: Option<Vec<Segment>>,
}

/// How a read relates to those around it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// It and its neighbours use much of each segment.
    Dense,
    Scattered,
}

struct Segment {
    number: u64,
    bytes: Vec<u8>,
}

impl<R: Read + Seek> Chunks<R> {
    pub(super) fn new(mut source: R) -> Result<Self, Error> {
        let mut chunks = Self {
            file_bytes: source.seek(SeekFrom::End(0))?,
            source,
            zstd: zstd::bulk::Decompressor::new()?,
            cache: (0..CACHED).map(|_| None).collect(),
            spill: Spill::default(),
            index: Vec::new(),
            stride: 1,
            checked: 0,
            end: HEADER_BYTES as u64,
            journal: None,
        };
        chunks.slots()?;
        Ok(chunks)
    }

    /// How many bytes of the file have been checked, and how many it has.
    pub(super) fn progress(&self) -> (u64, u64) {
        (self.end, self.file_bytes)
    }

    /// Whether the chunks have run out, and the file has a journal.
    pub(super) fn is_unfinished(&self) -> bool {
        self.journal.is_some()
    }

    /// Whether the stream up to `end` reaches into the journal, where it may break off anywhere.
    pub(super) fn reaches_journal(&self, end: u64) -> bool {
        self.is_unfinished() && end > self.checked * SEGMENT_BYTES as u64
    }

    /// Replaces `out` with `count` bytes of the stream, or with fewer where it ends. `position`
    /// lies no further than the end of an earlier read.
    pub(super) fn read(
        &mut self,
        position: u64,
        count: usize,
        access: Access,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        out.clear();
        while out.len() < count {
            let at = position + out.len() as u64;
            let (number, offset) = (at / SEGMENT_BYTES as u64, at as usize % SEGMENT_BYTES);
            if access == Access::Scattered && number < self.checked && !self.is_cached(number) {
                let wanted = (count - out.len()).min(SEGMENT_BYTES - offset);
                if self.spill.read(number, offset as u64, wanted, out) {
                    continue;
                }
                self.segment(number)?;
                if let Some(segment) = &self.cache[number as usize % CACHED] {
                    self.spill.missed(number, &segment.bytes);
                }
            }
            let segment = self.segment(number)?;
            let rest = segment.get(offset..).unwrap_or_default();
            out.extend_from_slice(&rest[..rest.len().min(count - out.len())]);
            if segment.len() < SEGMENT_BYTES {
                break;
            }
        }
        Ok(())
    }

    fn is_cached(&self, number: u64) -> bool {
        self.cache[number as usize % CACHED].as_ref().is_some_and(|kept| kept.number == number)
    }

    /// The last segment is shorter than the others, if need be empty.
    fn segment(&mut self, number: u64) -> Result<&[u8], Error> {
        if number == self.checked && self.journal.is_none() {
            self.advance()?;
        }
        if number >= self.checked {
            let found = self.journal.iter().flatten().find(|segment| segment.number == number);
            return Ok(found.map_or(&[], |segment| &segment.bytes));
        }
        let place = number as usize % CACHED;
        if !self.is_cached(number) {
            let mut offset = self.index[(number / self.stride) as usize];
            for _ in 0..number % self.stride {
                offset +=
                    (PREFIX_BYTES + parse_prefix(&self.exactly(offset, PREFIX_BYTES)?).0) as u64;
            }
            self.decompress(number, offset)?;
        }
        Ok(self.cache[place].as_ref().map_or(&[], |segment| &segment.bytes))
    }

    /// Takes in the next chunk, or else the journal.
    fn advance(&mut self) -> Result<(), Error> {
        let (end, last) = match self.decompress(self.checked, self.end) {
            Ok(found) => found,
            Err(error) => {
                let journal = self.read_journal()?;
                if !journal.iter().any(|segment| segment.number == self.checked) {
                    return Err(error);
                }
                self.journal = Some(journal);
                return Ok(());
            }
        };
        // A crash just before the journal was cut off leaves a longer file that names its slots.
        if last && end < self.file_bytes && self.slots()? == [0; SLOTS] {
            return Err(Error::Damaged(format!("other bytes follow its end at byte {end}")));
        }
        if self.index.len() == INDEXED {
            self.index = self.index.iter().copied().step_by(2).collect();
            self.stride *= 2;
        }
        if self.checked.is_multiple_of(self.stride) {
            self.index.push(self.end);
        }
        (self.checked, self.end) = (self.checked + 1, end);
        Ok(())
    }

    /// Puts a chunk's segment in the cache. Gives where the chunk ends, and whether it is the last.
    fn decompress(&mut self, number: u64, offset: u64) -> Result<(u64, bool), Error> {
        let damaged =
            |problem: &str| Error::Damaged(format!("the chunk at byte {offset} {problem}"));
        let (length, checksum) = parse_prefix(&self.exactly(offset, PREFIX_BYTES)?);
        if length > MAX_CHUNK_BYTES {
            return Err(damaged(&format!("claims {length} bytes; the most is {MAX_CHUNK_BYTES}")));
        }
        let compressed = self.exactly(offset + PREFIX_BYTES as u64, length)?;
        if length == 0 || chunk_checksum(number, &compressed) != checksum {
            return Err(damaged("fails its checksum"));
        }
        let place = &mut self.cache[number as usize % CACHED];
        let mut bytes =
            place.take().map_or_else(|| Vec::with_capacity(SEGMENT_BYTES), |old| old.bytes);
        if let Err(error) = self.zstd.decompress_to_buffer(&compressed, &mut bytes) {
            return Err(damaged(&format!("doesn't decompress to a segment ({error})")));
        }
        let last = bytes.len() < SEGMENT_BYTES;
        *place = Some(Segment { number, bytes });
        Ok((offset + (PREFIX_BYTES + length) as u64, last))
    }

    fn read_journal(&mut self) -> Result<Vec<Segment>, Error> {
        let mut journal = Vec::new();
        for offset in self.slots()?.into_iter().filter(|&offset| offset != 0) {
            let mut bytes = self.exactly(offset, STAMP_BYTES + SEGMENT_BYTES)?;
            if let Some(number) = u64_at(&bytes, 0).checked_sub(1) {
                journal.push(Segment { number, bytes: bytes.split_off(STAMP_BYTES) });
            }
        }
        Ok(journal)
    }

    /// Reads the header anew, because it changes while a recording goes on.
    fn slots(&mut self) -> Result<SlotOffsets, Error> {
        parse_header(&self.exactly(0, self.file_bytes.min(HEADER_BYTES as u64) as usize)?)
    }

    fn exactly(&mut self, offset: u64, count: usize) -> Result<Vec<u8>, Error> {
        if offset.saturating_add(count as u64) > self.file_bytes {
            return Err(Error::Truncated(self.file_bytes));
        }
        let mut bytes = vec![0; count];
        self.source.seek(SeekFrom::Start(offset))?;
        self.source.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn early_segments_are_found_after_the_index_was_thinned() {
        let mut file = header(&[0; SLOTS]);
        let count = 6 * INDEXED as u64;
        for number in 0..count {
            let chunk =
                zstd::bulk::compress(&vec![(number % 251) as u8; SEGMENT_BYTES], 1).unwrap();
            file.extend(prefix(chunk.len(), chunk_checksum(number, &chunk)));
            file.extend(chunk);
        }
        let mut chunks = Chunks::new(std::io::Cursor::new(file)).unwrap();
        for number in (0..count).chain((0..count).step_by(7)) {
            assert_eq!(chunks.segment(number).unwrap()[0], (number % 251) as u8);
        }
        assert!(chunks.stride > 2 && chunks.index.len() <= INDEXED);
    }
}
