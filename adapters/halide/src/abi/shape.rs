//! Where the elements of a Halide buffer lie, in bytes.

use super::error::{Result, bail};
use super::types::{Dimension, HalideBuffer};
use maar_plugin_abi::{MaarDimension, Region};

/// The geometry of a buffer.
#[derive(Clone, Copy)]
pub(crate) struct Shape<'a> {
    pub element_bytes: u64,
    pub dimensions: &'a [Dimension],
}

/// The bytes from a buffer's lowest element to its highest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub bytes: u64,
    /// Where the element at the minimum of each dimension lies: above 0 with negative strides.
    pub origin: u64,
}

/// No memory is this large, and sums of a few such numbers don't overflow.
const LARGEST: u64 = 1 << 60;

impl<'a> Shape<'a> {
    pub(crate) fn of(buffer: &'a HalideBuffer) -> Self {
        Self { element_bytes: buffer.element_bytes(), dimensions: buffer.dimensions() }
    }

    #[inline]
    pub(crate) fn span(self) -> Result<Span> {
        let (mut below, mut above) = (0_u64, 0_u64);
        for d in self.dimensions {
            if d.extent <= 0 {
                return Ok(Span::default());
            }
            let reach = i64::from(d.stride) * i64::from(d.extent - 1);
            let side = if reach < 0 { &mut below } else { &mut above };
            *side = side.saturating_add(reach.unsigned_abs());
        }
        let bytes =
            below.saturating_add(above).saturating_add(1).saturating_mul(self.element_bytes);
        if bytes > LARGEST {
            bail!("a buffer of at least {bytes} bytes is larger than any memory");
        }
        Ok(Span { bytes, origin: below * self.element_bytes })
    }

    /// How far `position` along a dimension lies from its minimum.
    pub(crate) fn offset(self, dimension: &Dimension, position: i32) -> i128 {
        let steps = i128::from(position) - i128::from(dimension.min);
        steps * i128::from(dimension.stride) * i128::from(self.element_bytes)
    }

    /// Whether each of the other's elements is also one of its own.
    pub(crate) fn covers(self, other: Shape) -> bool {
        let mut pairs = self.dimensions.iter().zip(other.dimensions);
        pairs.all(|(own, other)| own.min <= other.min && end(own) >= end(other))
    }

    /// The copy of the elements that two buffers share, with offsets from their origins.
    pub(crate) fn overlap(self, target: Shape) -> Result<Region> {
        let (from, to) = (self.dimensions.len(), target.dimensions.len());
        if from != to {
            bail!("can't copy a buffer of {from} dimensions to one of {to}");
        }
        let (from, to) = (self.element_bytes, target.element_bytes);
        if from != to {
            bail!("can't copy elements of {from} bytes to elements of {to} bytes");
        }
        // These bound every offset below.
        if self.span()?.bytes == 0 || target.span()?.bytes == 0 {
            return Ok(Region::default());
        }
        let element = self.element_bytes as i64;
        let mut region = Region::contiguous(0, 0, self.element_bytes);
        for (from, to) in self.dimensions.iter().zip(target.dimensions) {
            let min = from.min.max(to.min);
            let extent = end(from).min(end(to)) - i64::from(min);
            if extent <= 0 {
                return Ok(Region::default());
            }
            region.source_offset += self.offset(from, min) as i64;
            region.target_offset += target.offset(to, min) as i64;
            let source_stride = i64::from(from.stride) * element;
            let target_stride = i64::from(to.stride) * element;
            // Dense dimensions join the row at once, so that most copies have none to store.
            if source_stride == region.row_bytes as i64 && target_stride == source_stride {
                region.row_bytes *= extent as u64;
            } else if extent > 1 && target_stride != 0 {
                let extent = extent as u64;
                region.dimensions.push(MaarDimension { extent, source_stride, target_stride });
            }
        }
        if !region.fits_numbers() {
            bail!("the buffer has too many elements to copy");
        }
        Ok(region)
    }
}

fn end(dimension: &Dimension) -> i64 {
    i64::from(dimension.min) + i64::from(dimension.extent)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::{BTreeMap, BTreeSet};

    /// The byte offset of each element, by its coordinates.
    fn elements(shape: Shape) -> BTreeMap<Vec<i32>, i64> {
        let mut all = BTreeMap::from([(Vec::new(), 0)]);
        for d in shape.dimensions {
            let step = i64::from(d.stride) * shape.element_bytes as i64;
            let along = |(at, offset): (Vec<i32>, i64)| {
                (0..d.extent)
                    .map(move |i| ([&at[..], &[d.min + i]].concat(), offset + i64::from(i) * step))
            };
            all = all.into_iter().flat_map(along).collect();
        }
        all
    }

    fn dimension() -> impl Strategy<Value = Dimension> {
        let stride = prop_oneof![Just(1), Just(3), -9..10];
        (-1..2, 0..5, stride).prop_map(|(min, extent, stride)| Dimension {
            min,
            extent,
            stride,
            flags: 0,
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn a_span_is_the_range_of_the_elements(
            dimensions in prop::collection::vec(dimension(), 0..4),
            element_bytes in 1..9u64,
        ) {
            let shape = Shape { element_bytes, dimensions: &dimensions };
            let offsets: BTreeSet<_> = elements(shape).into_values().collect();
            let want = offsets.first().zip(offsets.last()).map(|(low, high)| Span {
                bytes: (high - low) as u64 + element_bytes,
                origin: -low as u64,
            });
            prop_assert_eq!(shape.span().unwrap(), want.unwrap_or_default());
        }

        #[test]
        fn an_overlap_moves_the_shared_elements_and_no_others(
            pairs in prop::collection::vec((dimension(), dimension()), 0..4),
            element_bytes in 1..5u64,
        ) {
            let (from, to): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
            let from = Shape { element_bytes, dimensions: &from };
            let to = Shape { element_bytes, dimensions: &to };
            let bytes = |(s, t): (i64, i64), n: u64| (0..n as i64).map(move |i| (s + i, t + i));
            let targets = elements(to);
            let shared = elements(from).into_iter().filter_map(|(at, s)| Some((s, *targets.get(&at)?)));
            let want: BTreeSet<_> = shared.flat_map(|pair| bytes(pair, element_bytes)).collect();
            let region = from.overlap(to).unwrap();
            let got: BTreeSet<_> = region.rows().flat_map(|row| bytes(row, region.row_bytes)).collect();
            // Where elements of the target share bytes, any of their sources may win.
            prop_assert!(got.is_subset(&want));
            let written = |moves: &BTreeSet<(i64, i64)>| moves.iter().map(|m| m.1).collect::<BTreeSet<_>>();
            prop_assert_eq!(written(&got), written(&want));
        }
    }
}
