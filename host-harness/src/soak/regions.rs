//! Random strided copies, and what they do on the CPU.

use fastrand::Rng;
use maar_host::Region;
use maar_host::abi::MaarDimension;

/// A number from 1 to `most`, each magnitude as likely as any other.
pub(super) fn any_size(random: &mut Rng, most: usize) -> usize {
    let magnitude = 1 << random.u32(0..=most.ilog2());
    random.usize(magnitude..2 * magnitude).min(most)
}

/// A region of up to three dimensions, padded and flipped at random, that fits both lengths.
pub(super) fn any_region(random: &mut Rng, source: usize, target: usize) -> Region {
    let lengths = [source, target];
    let row = any_size(random, source.min(target));
    let mut region = Region::contiguous(0, 0, row as u64);
    let (mut spans, mut offsets) = ([row; 2], [0; 2]);
    for _ in 0..random.usize(0..=3) {
        let steps = spans.map(|span| span + random.usize(0..2) * random.usize(0..20));
        let room = |side: usize| 1 + (lengths[side] - spans[side]) / steps[side];
        let extent = random.usize(1..=room(0).min(room(1)).min(24));
        let [source_stride, target_stride] = [0, 1].map(|side| {
            let reach = (extent - 1) * steps[side];
            spans[side] += reach;
            if random.u8(..4) > 0 {
                return steps[side] as i64;
            }
            offsets[side] += reach;
            -(steps[side] as i64)
        });
        region.dimensions.push(MaarDimension {
            extent: extent as u64,
            source_stride,
            target_stride,
        });
    }
    [region.source_offset, region.target_offset] =
        [0, 1].map(|side| (offsets[side] + random.usize(0..=lengths[side] - spans[side])) as i64);
    region
}

/// Copies row by row, sharing no code with any plugin.
pub(super) fn copy(source: &[u8], target: &mut [u8], region: &Region) {
    let mut rows = vec![(region.source_offset, region.target_offset)];
    for dimension in &region.dimensions {
        let along = |(from, to): (i64, i64)| {
            (0..dimension.extent as i64).map(move |i| {
                (from + i * dimension.source_stride, to + i * dimension.target_stride)
            })
        };
        rows = rows.into_iter().flat_map(along).collect();
    }
    let bytes = region.row_bytes as usize;
    for (from, to) in rows {
        target[to as usize..][..bytes].copy_from_slice(&source[from as usize..][..bytes]);
    }
}
