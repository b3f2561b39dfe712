//! One kernel's launches in a profile.

use crate::abi::MaarSpan;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A time keeps this many of its leading bits, so a median is right to 0.4%.
const BITS: u32 = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct KernelTimes {
    pub(super) name: String,
    pub(super) total_ns: u64,
    pub(super) least_ns: u64,
    /// How many launches took each rounded time.
    counts: BTreeMap<u64, u64>,
    /// Those of the longest launch.
    pub(super) shape: Shape,
    longest_ns: u64,
    /// Another launch had another shape.
    pub(super) varies: bool,
}

/// All zeros from a plugin that doesn't tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Shape {
    pub(super) grid: [u32; 3],
    pub(super) workgroup: [u32; 3],
    pub(super) shared_bytes: u32,
    pub(super) registers: u32,
    pub(super) spill_bytes: u32,
}

impl KernelTimes {
    pub(super) fn of(span: &MaarSpan, name: &str) -> Self {
        let MaarSpan { grid, workgroup, shared_bytes, registers, spill_bytes, .. } = *span;
        let ns = span.end_ns.saturating_sub(span.begin_ns);
        let dropped = (u64::BITS - ns.leading_zeros()).saturating_sub(BITS);
        Self {
            name: name.into(),
            total_ns: ns,
            least_ns: ns,
            counts: [(ns >> dropped << dropped | 1 << dropped >> 1, 1)].into(),
            shape: Shape { grid, workgroup, shared_bytes, registers, spill_bytes },
            longest_ns: ns,
            varies: false,
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.least_ns = self.least_ns.min(other.least_ns);
        other.counts.iter().for_each(|(&ns, &count)| *self.counts.entry(ns).or_default() += count);
        self.varies |= other.varies || self.shape != other.shape;
        if other.longest_ns > self.longest_ns {
            (self.longest_ns, self.shape) = (other.longest_ns, other.shape);
        }
    }

    pub(super) fn count(&self) -> u64 {
        self.counts.values().sum()
    }

    pub(super) fn median_ns(&self) -> u64 {
        let mut left = self.count().div_ceil(2);
        let middle = self.counts.iter().find(|&(_, &count)| {
            left = left.saturating_sub(count);
            left == 0
        });
        middle.map_or(0, |(&ns, _)| ns.min(self.longest_ns).max(self.least_ns))
    }
}

#[cfg(test)]
mod tests {
    use super::KernelTimes;

    #[test]
    fn the_median_ignores_an_outlier() {
        let one = |ns: u64| KernelTimes {
            total_ns: ns,
            least_ns: ns,
            longest_ns: ns,
            counts: [(ns, 1)].into(),
            ..KernelTimes::default()
        };
        let mut all = one(9_000_000);
        [30, 10, 20, 20].into_iter().for_each(|ns| all.merge(&one(ns)));
        assert_eq!((all.count(), all.median_ns(), all.least_ns), (5, 20, 10));
    }
}
