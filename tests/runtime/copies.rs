//! Copies of every shape, by every route, against a model on the CPU.

use crate::support::*;
use maar_host::abi::{self, MaarDimension};
use maar_host::{Device, Region};
use proptest::prelude::*;

const BYTES: usize = 1 << 16;

/// What the ABI says that a copy does, a byte at a time.
fn model(source: &[u8], target: &mut [u8], region: &Region) {
    fn walk(
        source: &[u8],
        target: &mut [u8],
        from: i64,
        to: i64,
        row: usize,
        rest: &[MaarDimension],
    ) {
        let Some((d, rest)) = rest.split_last() else {
            return target[to as usize..][..row].copy_from_slice(&source[from as usize..][..row]);
        };
        for i in 0..d.extent as i64 {
            walk(source, target, from + i * d.source_stride, to + i * d.target_stride, row, rest);
        }
    }
    walk(
        source,
        target,
        region.source_offset,
        region.target_offset,
        region.row_bytes as usize,
        &region.dimensions,
    );
}

/// Up to five dimensions, each side laid out in its own order, with gaps, flips and broadcasts.
fn regions() -> impl Strategy<Value = Region> {
    let side = || (0..3i64, any::<bool>(), any::<u8>());
    let dimension =
        (prop_oneof![1 => Just(0), 30 => 1..5u64], side(), side(), prop::bool::weighted(0.1));
    let unit = prop_oneof![Just(1), Just(4)];
    (unit, 1..6i64, 0..9i64, 0..9i64, prop::collection::vec(dimension, 0..6)).prop_map(
        |(unit, row, from, to, specs)| {
            let lay_out = |sides: Vec<(i64, bool, u8)>, mut offset: i64| {
                let mut order: Vec<_> = (0..specs.len()).collect();
                order.sort_by_key(|&i| sides[i].2);
                let (mut next, mut strides) = (row * unit, vec![0; specs.len()]);
                for i in order {
                    let (stride, extent) = (next + sides[i].0 / 2 * unit, specs[i].0.max(1) as i64);
                    strides[i] = if sides[i].1 { -stride } else { stride };
                    offset += if sides[i].1 { stride * (extent - 1) } else { 0 };
                    next = stride * extent;
                }
                (offset, strides)
            };
            let (source_offset, source) = lay_out(specs.iter().map(|s| s.1).collect(), from * unit);
            let (target_offset, target) = lay_out(specs.iter().map(|s| s.2).collect(), to * unit);
            let dimension = |i: usize| MaarDimension {
                extent: specs[i].0,
                source_stride: if specs[i].3 { 0 } else { source[i] },
                target_stride: target[i],
            };
            Region {
                source_offset,
                target_offset,
                row_bytes: (row * unit) as u64,
                dimensions: (0..specs.len()).map(dimension).collect(),
            }
        },
    )
}

/// Makes the copy in all three directions and within one buffer, through views at an odd offset.
fn check_all_ways(device: &Device, region: &Region, bytes: usize, shift: u64) {
    let (source, background) = (pattern(bytes, 1), pattern(bytes, 2));
    let (mut expected, mut within) = (background.clone(), source.clone());
    model(&source, &mut expected, region);
    model(&source, &mut within, region);
    let holding = |data: &[u8]| {
        let parent = device.allocate(bytes as u64 + shift).unwrap();
        let view = device.view(parent, shift, bytes as u64).unwrap();
        device.free(parent).unwrap();
        device.write(data, view, &whole(bytes)).unwrap();
        view
    };
    let (from, written, copied) = (holding(&source), holding(&background), holding(&background));
    device.write(&source, written, region).unwrap();
    device.copy(from, copied, region).unwrap();
    let mut read = background.clone();
    device.read(from, &mut read, region).unwrap();
    device.copy(from, from, region).unwrap();
    assert!(read == expected, "read {region:?}");
    for (way, buffer, expected) in
        [("write", written, &expected), ("copy", copied, &expected), ("move", from, &within)]
    {
        assert!(download(device, buffer, bytes) == *expected, "{way} {region:?}");
        device.free(buffer).unwrap();
    }
}

fn all_devices() -> impl Iterator<Item = Device> {
    let vulkan = FALLBACKS.iter().map(|off| open("vulkan", &[("disable", off)]));
    [open("null", &[])].into_iter().chain(vulkan)
}

#[test]
fn strided_copies_match_the_model() {
    for device in all_devices() {
        let check = |(region, shift): (Region, u64)| {
            check_all_ways(&device, &region, BYTES, shift);
            Ok(())
        };
        runner(100).run(&(regions(), prop_oneof![Just(0), Just(3), Just(20)]), check).unwrap();
    }
}

#[test]
fn copies_larger_than_a_chunk_match_the_model() {
    let rows = |row_bytes, extent, source_stride: i64, target_stride| Region {
        source_offset: (-source_stride * (extent as i64 - 1)).max(1),
        target_offset: 4,
        row_bytes,
        dimensions: [MaarDimension { extent, source_stride, target_stride }][..].into(),
    };
    let regions = [
        Region::contiguous(1, 2, 17_000_001),
        rows(7680, 1080, -8192, 8192),
        rows(5 << 20, 3, 5 << 20, (5 << 20) + 9),
    ];
    for device in all_devices().take(3) {
        regions.iter().for_each(|region| check_all_ways(&device, region, 18 << 20, 0));
    }
}

#[test]
fn fills_of_any_alignment_touch_only_their_bytes() {
    for device in all_devices().take(3) {
        let mut expected = pattern(32, 3);
        let buffer = upload(&device, &expected);
        for (value, (offset, bytes)) in
            (0..).zip((0..6).flat_map(|offset| (0..14).map(move |bytes| (offset, bytes))))
        {
            device.fill(buffer, offset as u64, bytes as u64, value).unwrap();
            expected[offset..][..bytes].fill(value);
            assert_eq!(download(&device, buffer, 32), expected);
        }
    }
}

#[test]
fn many_rows_are_one_command_and_one_region() {
    let device = open_exact("vulkan", &[("disable", "mapped_memory")]);
    let unit = MaarDimension { extent: 1, source_stride: 5, target_stride: 7 };
    let rows = MaarDimension { extent: 5000, source_stride: 16, target_stride: 32 };
    let region = Region { dimensions: [unit, rows, unit][..].into(), ..whole(12) };
    let buffer = device.allocate(160_000).unwrap();
    let counts = growth(&device, ["copies", "copy_regions"], || {
        device.write(&pattern(80_000, 0), buffer, &region).unwrap();
        device.sync().unwrap();
    });
    assert_eq!(counts, [1, 1]);
}

#[test]
fn unified_memory_needs_no_staging() {
    let device = open("vulkan", &[]);
    if device.properties().unwrap().get("type") == Some("discrete") {
        return assert!(download(&device, upload(&device, &[7]), 1) == [7]);
    }
    let data = pattern(3 << 20, 4);
    assert!(download(&device, upload(&device, &data), data.len()) == data);
    assert_eq!([counter(&device, "copies"), counter(&device, "staging_bytes")], [0, 0]);
}

#[test]
fn uploads_are_captured_before_the_call_returns() {
    for device in all_devices().take(3) {
        // Enough to go round the ring several times.
        let mut data = vec![0; 60_000];
        let upload_one = |value| {
            data.fill(value);
            upload(&device, &data)
        };
        let buffers: Vec<_> = (0..80).map(upload_one).collect();
        for (value, buffer) in (0..).zip(buffers) {
            assert!(download(&device, buffer, 60_000) == vec![value; 60_000]);
        }
    }
}

#[test]
fn a_copy_that_leaves_its_buffer_is_refused_and_changes_nothing() {
    let device = open("null", &[]);
    let buffer = upload(&device, &[1; 16]);
    let backwards = MaarDimension { extent: 2, source_stride: 4, target_stride: -4 };
    let endless = MaarDimension { extent: u64::MAX, source_stride: 0, target_stride: 0 };
    let strided = |d| Region { dimensions: [d][..].into(), ..whole(4) };
    for region in [
        Region::contiguous(0, 1, 16),
        strided(backwards),
        strided(endless),
        Region::contiguous(0, u64::MAX, 1),
    ] {
        let error = device.write(&[2; 16], buffer, &region).unwrap_err();
        assert_eq!(error.status, abi::MAAR_INVALID_ARGUMENT, "{error}");
    }
    assert_eq!(download(&device, buffer, 16), [1; 16]);
}
