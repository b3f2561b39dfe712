//! Gets the record stream into the file, so that a crash loses none of it.
//!
//! The calling thread stores bytes in a slot, which is a mapped part of the file. A thread of ours
//! compresses each full slot into a chunk and hands the slot back. Slots lie beyond the chunks and
//! move on before those reach them, so finishing only has to cut them off.

use super::Error;
use super::compressor::Compressor;
use super::format::*;
use maar_os::files::{self, ALIGNMENT, Lock, Mapping};
use maar_os::process::Process;
use std::fs::File;
use std::io;
use std::sync::atomic::{Ordering, compiler_fence};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

const SLOT_BYTES: usize = STAMP_BYTES + SEGMENT_BYTES;
/// How far the chunks can grow while a slot is in use: by one for each slot.
const REACH: u64 = (SLOTS * (PREFIX_BYTES + MAX_CHUNK_BYTES)) as u64;
/// More than all slots take, so that the file's end doesn't run away from the chunks.
const HEADROOM: u64 = 2 << 20;
/// A long trace gets more, because new slots cost more than the chunks that displace them.
const MOST_HEADROOM: u64 = 32 << 20;
/// The most that a file takes with its first slots.
const FIRST_BYTES: u64 =
    REACH + HEADROOM + SLOTS as u64 * (SLOT_BYTES as u64 + ALIGNMENT) + ALIGNMENT;

pub(super) struct Journal {
    process: Process,
    /// `None` once it has stopped.
    running: Option<Running>,
    position: u64,
}

struct Running {
    slot: Slot,
    full: Sender<Slot>,
    empty: Receiver<Slot>,
    compressor: JoinHandle<io::Result<()>>,
    lock: Lock,
}

struct Slot {
    memory: Mapping,
    used: usize,
}

impl Journal {
    pub(super) fn new(file: File) -> Result<Self, Error> {
        if !file.metadata()?.is_file() {
            return Err(Error::NoFile);
        }
        // Emptying a file that another recording has mapped would crash that process.
        let lock = Lock::take(&file)?.ok_or(Error::Busy)?;
        // What the file holds now stays, unless the recording can start.
        files::check_room(&file, FIRST_BYTES)?;
        let zstd = Compressor::new()?;
        let mut store =
            Store { file, zstd, end: HEADER_BYTES as u64, slots: [0; SLOTS], chunks: 0 };
        store.file.set_len(0)?;
        let (full, to_compress) = channel();
        let (recycled, empty) = channel();
        let slot = store.prepare(0, None)?;
        for segment in 1..SLOTS as u64 {
            _ = recycled.send(store.prepare(segment, None)?);
        }
        let compressor = std::thread::Builder::new()
            .name("maar-trace".into())
            .spawn(move || store.serve(&to_compress, &recycled))?;
        let running = Some(Running { slot, full, empty, compressor, lock });
        Ok(Self { process: Process::current(), running, position: 0 })
    }

    /// How many bytes the stream holds.
    pub(super) fn position(&self) -> u64 {
        self.position
    }

    /// Blocks only while the compressor is a whole journal behind.
    pub(super) fn append(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        if !self.process.is_current() {
            return Err(Error::Forked);
        }
        let running = self.running.as_mut().ok_or(Error::Stopped)?;
        self.position += bytes.len() as u64;
        loop {
            let slot = &mut running.slot;
            let room = &mut slot.memory.bytes()[STAMP_BYTES + slot.used..];
            let (now, later) = bytes.split_at(bytes.len().min(room.len()));
            room[..now.len()].copy_from_slice(now);
            slot.used += now.len();
            if slot.used < SEGMENT_BYTES {
                return Ok(());
            }
            let Ok(next) = running.empty.recv() else {
                return self.finish().and(Err(Error::Stopped));
            };
            _ = running.full.send(std::mem::replace(slot, next));
            bytes = later;
        }
    }

    pub(super) fn finish(&mut self) -> Result<(), Error> {
        let running = self.running.take().ok_or(Error::Stopped)?;
        if !self.process.is_current() {
            // The child has neither the thread nor the mappings.
            std::mem::forget(running);
            return Err(Error::Forked);
        }
        _ = running.full.send(running.slot);
        let result = running.compressor.join();
        drop(running.lock);
        Ok(result.map_err(|_| Error::Stopped)??)
    }

    /// Stops, and leaves the file as a crash would, so that nobody takes it for the whole run.
    pub(super) fn abandon(&mut self) {
        if let Some(Running { full, compressor, lock: _lock, .. }) =
            self.running.take_if(|_| self.process.is_current())
        {
            drop(full);
            _ = compressor.join();
        }
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        _ = self.finish();
    }
}

/// The file, as the compressor's thread sees it.
struct Store {
    file: File,
    zstd: Compressor,
    /// Where the next chunk goes.
    end: u64,
    slots: SlotOffsets,
    chunks: u64,
}

impl Store {
    /// Compresses slots until one comes that is not full, which is the last.
    fn serve(mut self, full: &Receiver<Slot>, empty: &Sender<Slot>) -> io::Result<()> {
        let mut compressed = Vec::with_capacity(MAX_CHUNK_BYTES);
        for mut slot in full {
            let segment = &slot.memory.bytes()[STAMP_BYTES..][..slot.used];
            self.zstd.compress(segment, &mut compressed)?;
            let checksum = chunk_checksum(self.chunks, &compressed);
            self.put(&compressed, self.end + PREFIX_BYTES as u64)?;
            self.put(&prefix(compressed.len(), checksum), self.end)?;
            self.end += (PREFIX_BYTES + compressed.len()) as u64;
            self.chunks += 1;
            if slot.used < SEGMENT_BYTES {
                self.file.set_len(self.end)?;
                return self.put(&header(&[0; SLOTS]), 0);
            }
            _ = empty.send(self.prepare(self.chunks + SLOTS as u64 - 1, Some(slot.memory))?);
        }
        Ok(())
    }

    /// Makes an empty slot for a segment, of the old one if the chunks can't reach that.
    fn prepare(&mut self, segment: u64, old: Option<Mapping>) -> io::Result<Slot> {
        let index = segment as usize % SLOTS;
        let mut memory = match old {
            Some(memory) if self.slots[index] >= self.end + REACH => memory,
            _ => {
                let last = self.slots.iter().fold(0, |last, &offset| offset.max(last));
                let headroom = (self.end / 8).clamp(HEADROOM, MOST_HEADROOM);
                let offset = (self.end + REACH + headroom).max(last + SLOT_BYTES as u64);
                self.slots[index] = offset.next_multiple_of(ALIGNMENT);
                // SAFETY: the lock keeps other recordings out, and chunks stay short of the slots.
                let memory = unsafe { Mapping::new(&self.file, self.slots[index], SLOT_BYTES) }?;
                self.put(&header(&self.slots), 0)?;
                memory
            }
        };
        // The new stamp must never stand before old records. Clearing also takes the page faults.
        memory.bytes().fill(0);
        compiler_fence(Ordering::SeqCst);
        memory.bytes()[..STAMP_BYTES].copy_from_slice(&(segment + 1).to_le_bytes());
        Ok(Slot { memory, used: 0 })
    }

    fn put(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        files::check_size_limit(offset + bytes.len() as u64)?;
        files::write_at(&self.file, bytes, offset)
    }
}
