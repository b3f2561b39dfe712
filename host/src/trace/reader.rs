//! Turns records back into calls. It trusts nothing in the file.

use super::chunks::{Access, Chunks};
use super::format::*;
use super::{Call, Error, Outcome};
use maar_plugin_abi::MAAR_OK;
use serde::de::DeserializeOwned;
use std::fs::File;
use std::io::{Read, Seek};
use std::ops::Range;
use std::path::Path;

/// A call, and all that the trace says of it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Entry {
    /// Calls count from 1.
    pub number: u64,
    /// The session or device that it was made on.
    pub target: u64,
    pub call: Call<'static>,
    /// How many bytes the call's own record has, before compression.
    pub stored_bytes: u64,
    pub data: Blob,
    /// `None` if the call had not returned when the next began, or when the recording broke off.
    pub outcome: Option<Outcome<'static>>,
}

impl Entry {
    /// The handle or number that the call gave, if it succeeded.
    pub fn value(&self) -> Option<u64> {
        self.outcome.as_ref().filter(|end| end.status == MAAR_OK).map(|end| end.value)
    }
}

/// Where a call's data is in its trace. [`Reader::load`] gets the bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Blob {
    /// Positions in the stream. All pieces but the last are whole.
    pieces: Vec<u64>,
    bytes: u64,
}

impl Blob {
    pub fn len(&self) -> u64 {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }
}

/// Gives a trace's calls in order. It ends after the first error.
pub struct Reader<R = File> {
    chunks: Chunks<R>,
    record: Vec<u8>,
    checksum: crc32fast::Hasher,
    /// Where the next record starts, or `None` at the end.
    position: Option<u64>,
    calls: u64,
    /// Whether the stream has been seen to end in the middle of a call or a record.
    torn: bool,
}

impl Reader {
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        // Opening a pipe would wait for its writer, and a trace is not read in one pass.
        if !path.as_ref().metadata()?.is_file() {
            return Err(Error::NoFile);
        }
        Self::new(File::open(path)?)
    }
}

impl<R: Read + Seek> Reader<R> {
    pub fn new(source: R) -> Result<Self, Error> {
        let (chunks, checksum) = (Chunks::new(source)?, crc32fast::Hasher::new());
        Ok(Self { chunks, record: Vec::new(), checksum, position: Some(0), calls: 0, torn: false })
    }

    /// Goes back to the first call.
    pub fn rewind(&mut self) {
        (self.position, self.calls) = (Some(0), 0);
    }

    /// Whether the recording was never stopped, as when its process was killed or left by `_exit`.
    /// Ask after the last call.
    pub fn is_unfinished(&self) -> bool {
        self.chunks.is_unfinished()
    }

    /// Whether it also ended in mid-call, as by a crash in the driver or a full disk.
    pub fn broke_off(&self) -> bool {
        self.is_unfinished() && self.torn
    }

    /// How many of the file's bytes have been read, and how many it has.
    pub fn progress(&self) -> (u64, u64) {
        self.chunks.progress()
    }

    /// Appends to `out` what a blob of this trace holds of `range`.
    pub fn load(&mut self, blob: &Blob, range: Range<u64>, out: &mut Vec<u8>) -> Result<(), Error> {
        const PIECE: u64 = PIECE_BYTES as u64;
        let (mut at, end) = (range.start, range.end.min(blob.bytes));
        while at < end {
            let (position, start) = (blob.pieces[(at / PIECE) as usize], at - at % PIECE);
            let length = (blob.bytes - start).min(PIECE);
            let access = if length < PIECE / 2 { Access::Scattered } else { Access::Dense };
            if self.read_record(position, access)? != Some(tag::PIECE)
                || self.body().len() as u64 != length
            {
                return Err(damaged(position, "is not the piece of data that a later one repeats"));
            }
            let stop = end.min(start + length);
            out.extend_from_slice(&self.body()[(at - start) as usize..(stop - start) as usize]);
            at = stop;
        }
        Ok(())
    }

    /// Reads from `position` up to the next call, or to the end of its outcome.
    fn read_entry(&mut self, mut position: u64) -> Result<Option<Entry>, Error> {
        let mut entry: Option<Entry> = None;
        while let Some(tag) = self.read_record(position, Access::Dense)? {
            let next = position + (PREFIX_BYTES + self.record.len()) as u64;
            match (tag, &mut entry) {
                (tag::CALL, None) => {
                    if postcard::from_bytes(self.body()).is_ok_and(|kind: u32| kind >= Call::KINDS)
                    {
                        return Err(Error::NewerRecord);
                    }
                    let (call, target) = self.decode(position)?;
                    self.calls += 1;
                    entry = Some(Entry {
                        number: self.calls,
                        target,
                        call,
                        stored_bytes: self.record.len() as u64,
                        data: Blob::default(),
                        outcome: None,
                    });
                }
                (tag::CALL, Some(_)) => {
                    self.position = Some(position);
                    break;
                }
                (tag::OUTCOME, Some(entry)) => {
                    entry.outcome = Some(self.decode(position)?);
                    self.position = Some(next);
                    break;
                }
                (tag::PIECE | tag::REPEAT, Some(entry)) => {
                    self.add_piece(position, &mut entry.data)?
                }
                (tag::OUTCOME | tag::PIECE | tag::REPEAT, None) => {
                    return Err(damaged(position, "belongs to no call"));
                }
                (tag::OPTIONAL.., _) => {}
                _ => return Err(Error::NewerRecord),
            }
            position = next;
        }
        self.torn |= self.position.is_none() && entry.is_some();
        Ok(entry)
    }

    fn add_piece(&self, position: u64, blob: &mut Blob) -> Result<(), Error> {
        let (piece, length) = match self.record[0] {
            tag::PIECE => (position, self.body().len() as u32),
            _ => self.decode(position)?,
        };
        if piece > position || length == 0 || length as usize > PIECE_BYTES {
            return Err(damaged(position, "is no valid piece of data"));
        }
        if !blob.bytes.is_multiple_of(PIECE_BYTES as u64) || blob.bytes >= MAX_DATA_BYTES {
            return Err(damaged(position, "adds to data that has ended"));
        }
        blob.pieces.push(piece);
        blob.bytes += u64::from(length);
        Ok(())
    }

    /// Reads and checks a record, and gives its tag, or `None` where the stream ends.
    fn read_record(&mut self, position: u64, access: Access) -> Result<Option<u8>, Error> {
        self.chunks.read(position, PREFIX_BYTES, access, &mut self.record)?;
        // A recorder that can go on always has a slot with zeros at the end of its stream.
        let is_blank = !self.record.is_empty() && self.record.iter().all(|&byte| byte == 0);
        if self.record.is_empty() {
            self.torn = true;
            return Ok(None);
        }
        let mut end = position + PREFIX_BYTES as u64;
        let mut problem = "is cut short".into();
        if self.record.len() == PREFIX_BYTES {
            let (length, expected) = parse_prefix(&self.record);
            if (1..=MAX_RECORD_BYTES).contains(&length) {
                self.chunks.read(end, length, access, &mut self.record)?;
                end += length as u64;
                let mut checksum = self.checksum.clone();
                checksum.update(&self.record);
                if self.record.len() == length && checksum.finalize() == expected {
                    return Ok(Some(self.record[0]));
                }
                problem = "fails its checksum".into();
            } else {
                problem = std::borrow::Cow::from(format!(
                    "claims {length} bytes; a record has 1 to {MAX_RECORD_BYTES}"
                ));
            }
        }
        self.torn |= !is_blank;
        if self.chunks.reaches_journal(end) { Ok(None) } else { Err(damaged(position, &problem)) }
    }

    fn body(&self) -> &[u8] {
        &self.record[1..]
    }

    fn decode<T: DeserializeOwned>(&self, position: u64) -> Result<T, Error> {
        match postcard::take_from_bytes(self.body()) {
            Ok((value, [])) => Ok(value),
            _ => Err(damaged(position, "doesn't have the fields of its kind")),
        }
    }
}

impl<R: Read + Seek> Iterator for Reader<R> {
    type Item = Result<Entry, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let position = self.position.take()?;
        self.read_entry(position).transpose()
    }
}

fn damaged(position: u64, problem: &str) -> Error {
    Error::Damaged(format!("the record at byte {position} of its stream {problem}"))
}
