//! Strided writes, reads and copies, against a model.

use maar_host::abi::*;

use super::{Random, pattern, row};
use crate::conform::api::Device;
use crate::conform::outcome::{Outcome, refused, same};

cases!(Device:
    random_regions_match_the_model,
    very_many_short_rows_match_the_model,
    large_copies_arrive_whole,
    overlapping_copies_read_before_they_write,
    an_empty_region_is_nothing,
    a_region_must_stay_inside_its_buffer,
);

/// Dimensions are (extent, source stride, target stride).
fn strided(offsets: (i64, i64), row_bytes: u64, dimensions: &[(u64, i64, i64)]) -> Region {
    let dimension = |&(extent, source_stride, target_stride)| MaarDimension {
        extent,
        source_stride,
        target_stride,
    };
    let dimensions = dimensions.iter().map(dimension).collect();
    Region { source_offset: offsets.0, target_offset: offsets.1, row_bytes, dimensions }
}

/// The meaning of a region, written apart from the code that Maar's own plugins share.
fn model(source: &[u8], target: &[u8], region: &Region) -> Vec<u8> {
    let mut rows = vec![(region.source_offset, region.target_offset)];
    for dimension in &region.dimensions {
        let along = |(from, to): (i64, i64)| {
            (0..dimension.extent as i64).map(move |i| {
                (from + i * dimension.source_stride, to + i * dimension.target_stride)
            })
        };
        rows = rows.into_iter().flat_map(along).collect();
    }
    let (mut result, bytes) = (target.to_vec(), region.row_bytes as usize);
    for (from, to) in rows {
        result[to as usize..][..bytes].copy_from_slice(&source[from as usize..][..bytes]);
    }
    result
}

/// Checks the region in all three directions, between views at offset `shift`.
fn check_region(device: Device, region: &Region, shift: usize) -> Outcome {
    let source = pattern(region.source_span().end as usize, 1);
    let target = pattern(region.target_span().end as usize + 3, 2);
    let expected = model(&source, &target, region);
    let shifted = |bytes: &[u8]| {
        let whole = device.upload(&[&vec![0; shift], bytes].concat())?;
        let view = device.view(whole, shift as u64, bytes.len() as u64)?;
        device.free(whole).map(|()| view)
    };
    let (from, written, copied) = (shifted(&source)?, shifted(&target)?, shifted(&target)?);
    device.write(&source, written, region)?;
    device.copy(from, copied, region)?;
    let mut read = target.clone();
    device.read(from, &mut read, region)?;
    same(&read, &expected, &format!("a read of {region:?}"))?;
    device.holds(written, &expected, &format!("a write of {region:?}"))?;
    device.holds(copied, &expected, &format!("a copy of {region:?}"))?;
    [from, written, copied].into_iter().try_for_each(|buffer| device.free(buffer))
}

/// Up to 5 dimensions, in any order and direction. Rows may repeat in the source.
fn random_region(random: &mut Random) -> Region {
    let unit = [1, 4][random.below(2)];
    let mut units = |limit| (random.below(limit) * unit) as i64;
    let mut region = strided((units(5), units(5)), units(9) as u64 + unit as u64, &[]);
    let mut reach = region.row_bytes as i64;
    for _ in 0..random.below(6) {
        let extent = 1 + random.below(4) as i64;
        let source_stride = (random.below(41) as i64 - 20) * unit as i64;
        let step = reach + (random.below(3) * unit) as i64;
        let target_stride = step * [1, -1][random.below(2)];
        reach = step * extent;
        region.source_offset -= source_stride.min(0) * (extent - 1);
        region.target_offset -= target_stride.min(0) * (extent - 1);
        let position = random.below(region.dimensions.len() + 1);
        let dimension = MaarDimension { extent: extent as u64, source_stride, target_stride };
        region.dimensions.insert(position, dimension);
    }
    region
}

fn random_regions_match_the_model(device: Device) -> Outcome {
    let mut random = Random(1);
    (0..40).try_for_each(|_| check_region(device, &random_region(&mut random), random.below(2) * 3))
}

fn very_many_short_rows_match_the_model(device: Device) -> Outcome {
    let transposed = strided((0, 0), 4, &[(150, 4, 400), (100, 600, 4)]);
    let one_channel_flipped = strided((14_999, 1), 1, &[(15_000, -1, 3)]);
    let four_dimensions = strided((1, 2), 3, &[(9, 7, 4), (9, 0, 40), (9, 100, 400), (9, 1, 4000)]);
    check_region(device, &transposed, 0)?;
    check_region(device, &one_channel_flipped, 1)?;
    check_region(device, &four_dimensions, 0)
}

fn large_copies_arrive_whole(device: Device) -> Outcome {
    let bytes = pattern((20 << 20) + 5, 1);
    let (source, target) = (device.upload(&bytes)?, device.allocate(bytes.len() as u64, 0)?);
    device.copy(source, target, &row(1, 0, bytes.len() - 1))?;
    device.holds(target, &bytes[1..], "a large copy")?;
    check_region(device, &strided((0, 0), 7001, &[(300, 7040, 7168)]), 0)
}

fn overlapping_copies_read_before_they_write(device: Device) -> Outcome {
    let bytes = pattern(100_000, 1);
    let regions = [
        row(0, 1, 99_999),
        row(4096, 0, 90_000),
        row(8, 8, 100),
        strided((0, 3996), 4, &[(1000, 4, -4)]),
        strided((0, 0), 1, &[(50, 1, 50), (50, 50, 1)]),
    ];
    for region in regions {
        let buffer = device.upload(&bytes)?;
        device.copy(buffer, device.view(buffer, 0, 100_000)?, &region)?;
        device.holds(
            buffer,
            &model(&bytes, &bytes, &region),
            &format!("{region:?} in one buffer"),
        )?;
    }
    Ok(())
}

fn an_empty_region_is_nothing(device: Device) -> Outcome {
    let bytes = pattern(16, 1);
    let (buffer, other) = (device.upload(&bytes)?, device.upload(&[0; 16])?);
    for region in [row(0, 0, 0), row(16, 16, 0), strided((0, 0), 8, &[(3, 8, 8), (0, 1, 1)])] {
        let mut host = [0; 16];
        device.write(&host, buffer, &region)?;
        device.copy(other, buffer, &region)?;
        device.read(buffer, &mut host, &region)?;
        same(&host, &[0; 16], "host memory after an empty read")?;
    }
    device.holds(buffer, &bytes, "a buffer after empty copies")
}

fn a_region_must_stay_inside_its_buffer(device: Device) -> Outcome {
    let bytes = pattern(300, 1);
    let whole = device.upload(&bytes)?;
    let (view, large) = (device.view(whole, 100, 100)?, device.upload(&[0; 200])?);
    // An offset, a row's bytes, an extent and a stride in the view.
    let outside = [(0, 101, 1, 0), (100, 1, 1, 0), (-1, 4, 1, 0), (0, 4, 26, 4), (8, 4, 4, -4)];
    for (offset, row_bytes, extent, stride) in outside {
        let inward = strided((0, offset), row_bytes, &[(extent, 4, stride)]);
        let outward = strided((offset, 0), row_bytes, &[(extent, stride, 4)]);
        let calls = [
            device.write(&[0; 200], view, &inward),
            device.copy(large, view, &inward),
            device.read(view, &mut [0; 200], &outward),
            device.copy(view, large, &outward),
        ];
        for call in calls {
            refused(call, MAAR_INVALID_ARGUMENT, &format!("{inward:?} in 100 bytes"))?;
        }
    }
    let overflowing = [
        strided((0, i64::MAX), 4, &[]),
        strided((0, 0), u64::MAX, &[]),
        strided((0, 0), 4, &[(5, 0, 1 << 62)]),
        strided((0, 0), 4, &[(u64::MAX, 4, 4), (u64::MAX, 4, 4)]),
    ];
    for region in overflowing {
        refused(device.copy(large, view, &region), MAAR_INVALID_ARGUMENT, &format!("{region:?}"))?;
    }
    device.holds(whole, &bytes, "a buffer after refused copies")
}
