//! Calls that the host makes of several, so that every plugin serves them and a trace holds their parts.

use super::Device;
use super::buffers::pieces;
use crate::abi::*;
use crate::{Buffer, Error, Result};

/// What a fill writes before it copies. It fits the ring that small uploads take.
const SEED_BYTES: u64 = 16 << 10;
/// What a copy between devices holds on the host at a time.
const PIECE_BYTES: usize = 16 << 20;

impl Device {
    /// A call of several parts must not fail halfway for its arguments.
    fn check_range(&self, buffer: Buffer, offset: u64, bytes: u64) -> Result<()> {
        let size = self.enter()?.buffers.placement(buffer)?.bytes;
        if offset.checked_add(bytes).is_none_or(|end| end > size) {
            let message = format!("{bytes} bytes from offset {offset} leave a buffer of {size}");
            return Err(Error::new(MAAR_INVALID_ARGUMENT, message));
        }
        Ok(())
    }

    /// Sets `bytes` bytes from `offset` to repeats of a pattern, of which they hold a whole number.
    pub fn fill_pattern(
        &self,
        buffer: Buffer,
        offset: u64,
        bytes: u64,
        pattern: &[u8],
    ) -> Result<()> {
        let period = pattern.len() as u64;
        if period == 0 || !bytes.is_multiple_of(period) {
            let message = format!("{bytes} bytes are no whole number of patterns of {period}");
            return Err(Error::new(MAAR_INVALID_ARGUMENT, message));
        }
        self.check_range(buffer, offset, bytes)?;
        if pattern.iter().all(|&byte| byte == pattern[0]) {
            return self.fill(buffer, offset, bytes, pattern[0]);
        }
        let seed = pattern.repeat(bytes.min(SEED_BYTES).div_ceil(period) as usize);
        let mut done = seed.len() as u64;
        self.write(&seed, buffer, &Region::contiguous(0, offset, done))?;
        while done < bytes {
            let more = done.min(bytes - done);
            self.copy(buffer, buffer, &Region::contiguous(offset, offset + done, more))?;
            done += more;
        }
        Ok(())
    }

    /// Copies `bytes` bytes from a buffer and offset here to those on any device. To another device
    /// they pass through the host, so it waits for the earlier work on the source.
    pub fn transfer(
        &self,
        (source, from): (Buffer, u64),
        device: &Device,
        (target, to): (Buffer, u64),
        bytes: u64,
    ) -> Result<()> {
        self.check_range(source, from, bytes)?;
        device.check_range(target, to, bytes)?;
        if self == device {
            return self.copy(source, target, &Region::contiguous(from, to, bytes));
        }
        let mut piece = vec![0; bytes.min(PIECE_BYTES as u64) as usize];
        pieces(0..bytes, PIECE_BYTES).try_for_each(|(at, length)| {
            self.read(source, &mut piece, &Region::contiguous(from + at, 0, length as u64))?;
            device.write(&piece, target, &Region::contiguous(0, to + at, length as u64))
        })
    }
}
