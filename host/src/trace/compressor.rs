//! Compresses segments, and spends little time on those that hardly shrink.
//!
//! Photos and measured floats lose a fifth or so, and that takes most of the time of recording them.

use std::io;
use zstd::zstd_safe::CParameter::CompressionLevel;

const LEVEL: i32 = 1;
/// It finds long runs and repeats, and codes no single bytes.
const HASTY_LEVEL: i32 = -50;
/// How many segments get the hasty level after one that didn't shrink to half.
const HASTY_SEGMENTS: u32 = 32;

pub(super) struct Compressor {
    zstd: zstd::bulk::Compressor<'static>,
    hasty_left: u32,
}

impl Compressor {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { zstd: zstd::bulk::Compressor::new(LEVEL)?, hasty_left: 0 })
    }

    pub(super) fn compress(&mut self, segment: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let is_hasty = self.hasty_left > 0;
        self.zstd.set_parameter(CompressionLevel(if is_hasty { HASTY_LEVEL } else { LEVEL }))?;
        let halved = self.zstd.compress_to_buffer(segment, out)? <= segment.len() / 2;
        self.hasty_left = match (halved, is_hasty) {
            (true, _) => 0,
            (false, true) => self.hasty_left - 1,
            (false, false) => HASTY_SEGMENTS,
        };
        Ok(())
    }
}
