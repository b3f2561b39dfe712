//! Which bytes of an allocation have been written, for the check of reads.

use super::{Buffer, Memory};
use crate::abi::{MaarBuffer, Region};
use crate::{Backend, Error, Result};
use std::ops::Range;

/// A bit for each byte, in the order in which a checked kernel reads them.
#[derive(Clone)]
pub(crate) struct Written {
    pub(crate) words: Vec<u32>,
    bytes: u64,
    /// What a kernel did that put values from unwritten memory here. They count as unwritten too.
    pub(crate) cause: Option<String>,
}

impl Written {
    pub(crate) fn nothing(bytes: u64) -> Self {
        Self { words: vec![0; bytes.div_ceil(32) as usize], bytes, cause: None }
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.gaps(0..self.bytes).next().is_none()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.words.iter().all(|&word| word == 0)
    }

    pub(crate) fn set(&mut self, Range { mut start, end }: Range<u64>, written: bool) {
        while start < end {
            let count = (32 - start % 32).min(end - start);
            let (word, mask) =
                (&mut self.words[start as usize / 32], u32::MAX >> (32 - count) << (start % 32));
            *word = if written { *word | mask } else { *word & !mask };
            start += count;
        }
    }

    /// The runs of bytes in a range that nothing has written.
    pub(crate) fn gaps(
        &self,
        Range { mut start, end }: Range<u64>,
    ) -> impl Iterator<Item = Range<u64>> {
        let next = move |mut at: u64, flip: u32| loop {
            let bits =
                self.words.get(at as usize / 32).map_or(1, |word| (word ^ flip) >> (at % 32));
            if bits != 0 || at >= end {
                return end.min(at + u64::from(bits.trailing_zeros()));
            }
            at = (at | 31) + 1;
        };
        std::iter::from_fn(move || {
            let first = next(start, u32::MAX);
            start = next(first, 0);
            (first < end).then_some(first..start)
        })
    }
}

impl<B: Backend> Memory<B> {
    /// The region's target is in the buffer's memory.
    #[inline]
    pub(crate) fn note_written(&mut self, target: Buffer, region: &Region) {
        let allocation = &mut self.allocations[target.allocation];
        let Some(written) = &mut allocation.written else { return };
        for start in region.rows().map(|(_, to)| to as u64 - allocation.block.place.start) {
            written.set(start..start + region.row_bytes, true);
        }
    }

    /// What was unwritten in the source becomes so in a target that is followed too.
    #[inline]
    pub(crate) fn note_copied(&mut self, source: Buffer, target: Buffer, region: &Region) {
        let from = &self.allocations[source.allocation];
        let (known, source_start) = (from.written.clone().filter(|_| !from.shared), from.start());
        self.note_written(target, region);
        let to = &mut self.allocations[target.allocation];
        let Some((known, written)) = known.zip(to.written.as_mut()) else { return };
        for (from, row) in region.rows() {
            let (from, row) = (from as u64 - source_start, row as u64 - to.block.place.start);
            for gap in known.gaps(from..from + region.row_bytes) {
                written.set(gap.start - from + row..gap.end - from + row, false);
            }
        }
        written.cause = written.cause.take().or(known.cause);
    }

    /// Fails, once, a read of what a kernel may have computed from unwritten memory.
    #[inline]
    pub(crate) fn check_read(&mut self, source: MaarBuffer, region: &Region) -> Result<()> {
        let Some(allocation) =
            self.buffers.get(source).ok().map(|b| &mut self.allocations[b.allocation])
        else {
            return Ok(());
        };
        let Some(written) = allocation.written.as_mut().filter(|written| written.cause.is_some())
        else {
            return Ok(());
        };
        let mut rows = region.rows().map(|(from, _)| from as u64 - allocation.block.place.start);
        let has_gap =
            rows.any(|start| written.gaps(start..start + region.row_bytes).next().is_some());
        written.cause.take_if(|_| has_gap).map_or(Ok(()), |cause| {
            Err(Error::KernelFault(format!("what is read may be garbage, because {cause}")))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Written;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]
        #[test]
        fn it_agrees_with_a_flag_for_each_byte(changes: Vec<(u8, u8, bool)>, from: u8, to: u8) {
            let (mut written, mut flags) = (Written::nothing(255), [false; 255]);
            for (start, end, value) in changes {
                written.set(start.into()..end.into(), value);
                (start..end).for_each(|byte| flags[usize::from(byte)] = value);
            }
            let gaps = Vec::from_iter(written.gaps(from.into()..to.into()).flatten());
            prop_assert_eq!(gaps, Vec::from_iter((from..to).filter(|&b| !flags[usize::from(b)]).map(u64::from)));
            prop_assert_eq!(written.is_complete(), !flags.contains(&false));
        }
    }
}
