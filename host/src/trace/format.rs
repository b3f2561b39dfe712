//! The constants and fixed layouts of version 1, which the writer and the reader share.

use super::{Error, VERSION};

/// The high bit and the line ends show when a transfer took the file for text.
const MAGIC: &[u8; 12] = b"\x89MAARTRC\r\n\x1a\n";
pub(super) const HEADER_BYTES: usize = 52;

/// The record stream is cut into segments of this size, each compressed into one chunk.
pub(super) const SEGMENT_BYTES: usize = 256 << 10;
/// The most that a chunk's compressed bytes may take.
pub(super) const MAX_CHUNK_BYTES: usize = SEGMENT_BYTES + 2048;
/// The journal holds this many segments that are not compressed yet, each in a slot.
pub(super) const SLOTS: usize = 4;
/// A slot begins with its segment's number plus 1, or with 0 while it has none.
pub(super) const STAMP_BYTES: usize = 8;

/// The length and the checksum that begin a chunk or a record.
pub(super) const PREFIX_BYTES: usize = 8;
pub(super) const MAX_RECORD_BYTES: usize = 1 << 20;
/// A call's data is cut into pieces of this size.
pub(super) const PIECE_BYTES: usize = 128 << 10;
pub(super) const MAX_DATA_BYTES: u64 = 256 << 30;

/// The first byte of a record.
pub(super) mod tag {
    pub(crate) const CALL: u8 = 1;
    pub(crate) const OUTCOME: u8 = 2;
    pub(crate) const PIECE: u8 = 3;
    pub(crate) const REPEAT: u8 = 4;
    /// A reader skips tags from here on that it doesn't know, and refuses lower ones.
    pub(crate) const OPTIONAL: u8 = 128;
}

/// Where the journal's slots are in the file. All are 0 in a finished trace.
pub(super) type SlotOffsets = [u64; SLOTS];

pub(super) fn header(slots: &SlotOffsets) -> Vec<u8> {
    let mut bytes = MAGIC.to_vec();
    bytes.extend(VERSION.to_le_bytes());
    bytes.extend(slots.iter().flat_map(|offset| offset.to_le_bytes()));
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// Checks what a file holds of its first [`HEADER_BYTES`].
pub(super) fn parse_header(bytes: &[u8]) -> Result<SlotOffsets, Error> {
    if bytes.is_empty() {
        return Err(Error::Empty);
    }
    if bytes.iter().zip(MAGIC).any(|(found, expected)| found != expected) {
        return Err(Error::Foreign);
    }
    // The version comes before all else, because a newer header may have another layout.
    if bytes.len() >= 16 && u32_at(bytes, 12) > VERSION {
        return Err(Error::NewerVersion(u32_at(bytes, 12)));
    }
    if bytes.len() < HEADER_BYTES {
        return Err(Error::Truncated(bytes.len() as u64));
    }
    let slots = std::array::from_fn(|slot| u64_at(bytes, 16 + 8 * slot));
    if header(&slots) != bytes {
        return Err(Error::Damaged("its header fails its checksum".into()));
    }
    Ok(slots)
}

/// It covers the chunk's number, so that chunks can't be dropped or reordered unnoticed.
pub(super) fn chunk_checksum(number: u64, compressed: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&number.to_le_bytes());
    hasher.update(compressed);
    hasher.finalize()
}

pub(super) fn prefix(length: usize, checksum: u32) -> [u8; PREFIX_BYTES] {
    (length as u64 | u64::from(checksum) << 32).to_le_bytes()
}

pub(super) fn parse_prefix(bytes: &[u8]) -> (usize, u32) {
    (u32_at(bytes, 0) as usize, u32_at(bytes, 4))
}

fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|i| bytes[at + i]))
}

pub(super) fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|i| bytes[at + i]))
}
