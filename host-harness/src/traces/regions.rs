//! Geometry that replay needs beyond that of the ABI.

use maar_host::Region;

/// The copy that goes the other way.
pub(super) fn reversed(region: &Region) -> Region {
    let mut back = region.clone();
    std::mem::swap(&mut back.source_offset, &mut back.target_offset);
    back.dimensions
        .iter_mut()
        .for_each(|d| std::mem::swap(&mut d.source_stride, &mut d.target_stride));
    back
}

/// Where in the source a region finds the byte at `index` of its dense rows.
pub(super) fn source_offset(region: &Region, index: u64) -> u64 {
    let mut row = index / region.row_bytes;
    let mut offset = region.source_offset + (index % region.row_bytes) as i64;
    for dimension in &region.dimensions {
        offset += (row % dimension.extent) as i64 * dimension.source_stride;
        row /= dimension.extent;
    }
    offset as u64
}

/// Whether rows may overlap in the target, where the ABI lets any of them win.
pub(super) fn rows_overlap(region: &Region) -> bool {
    let mut dimensions: Vec<_> = region.dimensions.iter().filter(|d| d.extent > 1).collect();
    dimensions.sort_by_key(|dimension| dimension.target_stride.unsigned_abs());
    let mut reach = region.row_bytes;
    dimensions.into_iter().any(|dimension| {
        let (stride, inner) = (dimension.target_stride.unsigned_abs(), reach);
        reach += stride * (dimension.extent - 1);
        stride < inner
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use maar_host::abi::MaarDimension;

    fn region(dimensions: &[(u64, i64, i64)]) -> Region {
        let dimension = |&(extent, source_stride, target_stride)| MaarDimension {
            extent,
            source_stride,
            target_stride,
        };
        Region {
            dimensions: dimensions.iter().map(dimension).collect(),
            ..Region::contiguous(50, 0, 2)
        }
    }

    #[test]
    fn dense_indices_lead_back_to_their_rows() {
        let region = region(&[(3, -4, 2), (2, 20, 6)]);
        let expected = region.rows().flat_map(|(row, _)| [row as u64, row as u64 + 1]);
        assert!((0..region.bytes()).map(|index| source_offset(&region, index)).eq(expected));
    }

    #[test]
    fn rows_overlap_when_a_stride_is_shorter_than_what_it_repeats() {
        assert!(!rows_overlap(&region(&[(2, 0, -6), (3, 0, 2), (1, 0, 0)])));
        assert!(rows_overlap(&region(&[(3, 2, 1)])));
        assert!(rows_overlap(&region(&[(3, 2, 2), (2, 6, 5)])));
    }
}
