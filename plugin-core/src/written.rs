//! Which bytes of an allocation have been written, for the check of reads.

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
