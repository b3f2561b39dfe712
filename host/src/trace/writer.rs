//! Turns calls into records.

use super::format::*;
use super::journal::Journal;
use super::{Call, Error, Outcome};
use maar_plugin_abi::Region;
use serde::Serialize;
use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use twox_hash::XxHash3_128;

/// At least this many of the latest distinct pieces are remembered, and at most twice as many.
const REMEMBERED_PIECES: usize = 100_000;
/// A shorter piece takes no more room than a reference to it.
const SHORTEST_SHARED: usize = 16;

/// Writes a trace: for each call, [`call`](Self::call), then any data, then
/// [`outcome`](Self::outcome).
///
/// What a method wrote survives a crash as soon as it returns. The first error stops the writer
/// and leaves a file that opens. In a forked child, every method fails and touches nothing.
/// Dropping it finishes the file.
pub struct Writer {
    journal: Journal,
    record: Vec<u8>,
    checksum: crc32fast::Hasher,
    /// The end of the current call's data, until there is a whole piece of it.
    partial: Vec<u8>,
    data_bytes: u64,
    /// Where pieces are in the stream. The newer map replaces the older when it is full.
    pieces: [HashMap<u128, u64>; 2],
    /// Random, so that no data can be made to collide with other data.
    seed: u64,
    calls: u64,
}

impl Writer {
    /// Creates or replaces a file.
    pub fn create(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(File::options().read(true).write(true).create(true).truncate(false).open(path)?)
    }

    /// Takes a file that is open for reading and writing. Don't truncate it: this does, once it
    /// knows that no other recording has it mapped.
    pub fn new(file: File) -> Result<Self, Error> {
        Ok(Self {
            journal: Journal::new(file)?,
            record: Vec::new(),
            checksum: crc32fast::Hasher::new(),
            partial: Vec::new(),
            data_bytes: 0,
            pieces: Default::default(),
            seed: RandomState::new().hash_one(()),
            calls: 0,
        })
    }

    /// How many calls it has written, which is the number of the latest.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// Writes a call on a session or a device. Do so before making it.
    pub fn call(&mut self, target: u64, call: &Call) -> Result<(), Error> {
        self.end_data()?;
        self.calls += 1;
        self.encode(tag::CALL, &(call, target))
    }

    /// Writes all the data of the latest call.
    pub fn data(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.more_data(bytes)?;
        self.end_data()
    }

    /// Adds to the data of the latest call. The outcome ends it.
    pub fn more_data(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        self.data_bytes += bytes.len() as u64;
        self.check("a call's data", self.data_bytes, MAX_DATA_BYTES)?;
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(PIECE_BYTES - self.partial.len()));
            if now.len() == PIECE_BYTES {
                self.piece(now)?;
            } else {
                self.partial.extend_from_slice(now);
                if self.partial.len() == PIECE_BYTES {
                    self.flush_partial()?;
                }
            }
            bytes = later;
        }
        Ok(())
    }

    /// Writes the data of a `Write`, from the host's memory.
    ///
    /// # Safety
    /// The region's source rows are readable from `source`, as they are once the write succeeded.
    pub unsafe fn written(&mut self, source: *const u8, region: &Region) -> Result<(), Error> {
        // SAFETY: the caller vouches for the source rows, which are the side that is chosen.
        unsafe { self.rows(source, region, |(source, _)| source) }
    }

    /// Writes the data of a `Read`, from the host's memory.
    ///
    /// # Safety
    /// The region's target rows are readable from `target`, as they are once the read succeeded.
    pub unsafe fn returned(&mut self, target: *const u8, region: &Region) -> Result<(), Error> {
        // SAFETY: the caller vouches for the target rows, which are the side that is chosen.
        unsafe { self.rows(target, region, |(_, target)| target) }
    }

    /// Writes how the latest call ended.
    pub fn outcome(&mut self, outcome: &Outcome) -> Result<(), Error> {
        self.end_data()?;
        self.encode(tag::OUTCOME, outcome)
    }

    /// Compresses what is left, and cuts off the journal.
    pub fn finish(mut self) -> Result<(), Error> {
        self.end_data()?;
        self.journal.finish()
    }

    /// # Safety
    /// The rows at the offsets that `side` picks are readable from `memory`.
    unsafe fn rows(
        &mut self,
        memory: *const u8,
        region: &Region,
        side: impl Fn((i64, i64)) -> i64,
    ) -> Result<(), Error> {
        self.check("a call's data", region.bytes(), MAX_DATA_BYTES)?;
        for row in region.rows() {
            let start = memory.wrapping_offset(side(row) as isize);
            // SAFETY: `written` and `returned` require each row of this side to be readable.
            self.more_data(unsafe {
                std::slice::from_raw_parts(start, region.row_bytes as usize)
            })?;
        }
        self.end_data()
    }

    fn end_data(&mut self) -> Result<(), Error> {
        self.data_bytes = 0;
        if self.partial.is_empty() { Ok(()) } else { self.flush_partial() }
    }

    fn flush_partial(&mut self) -> Result<(), Error> {
        let partial = std::mem::take(&mut self.partial);
        let result = self.piece(&partial);
        self.partial = partial;
        self.partial.clear();
        result
    }

    fn piece(&mut self, bytes: &[u8]) -> Result<(), Error> {
        if bytes.len() >= SHORTEST_SHARED {
            let hash = XxHash3_128::oneshot_with_seed(self.seed, bytes);
            let earlier = self.pieces.iter().find_map(|pieces| pieces.get(&hash)).copied();
            if self.pieces[0].len() == REMEMBERED_PIECES {
                self.pieces.swap(0, 1);
                self.pieces[0].clear();
            }
            self.pieces[0].insert(hash, earlier.unwrap_or(self.journal.position()));
            if let Some(position) = earlier {
                return self.encode(tag::REPEAT, &(position, bytes.len() as u32));
            }
        }
        // It goes straight to the journal, since a copy to `record` would cost as much again.
        let mut checksum = self.checksum.clone();
        checksum.update(&[tag::PIECE]);
        checksum.update(bytes);
        let mut head = [tag::PIECE; PREFIX_BYTES + 1];
        head[..PREFIX_BYTES].copy_from_slice(&prefix(1 + bytes.len(), checksum.finalize()));
        self.journal.append(&head)?;
        self.journal.append(bytes)
    }

    fn encode(&mut self, tag: u8, value: &impl Serialize) -> Result<(), Error> {
        self.record.clear();
        self.record.extend_from_slice(&[0; PREFIX_BYTES]);
        self.record.push(tag);
        postcard::to_io(value, &mut self.record).map_err(std::io::Error::other)?;
        let length = self.record.len() - PREFIX_BYTES;
        self.check("a call", length as u64, MAX_RECORD_BYTES as u64)?;
        // A copy, because making a hasher looks for CPU features each time.
        let mut checksum = self.checksum.clone();
        checksum.update(&self.record[PREFIX_BYTES..]);
        self.record[..PREFIX_BYTES].copy_from_slice(&prefix(length, checksum.finalize()));
        self.journal.append(&self.record)
    }

    fn check(&mut self, what: &'static str, bytes: u64, limit: u64) -> Result<(), Error> {
        if bytes > limit {
            self.journal.abandon();
            return Err(Error::TooLarge { what, bytes, limit });
        }
        Ok(())
    }
}
