//! Each way of rewriting a region moves the same bytes as the region itself.

use maar_plugin_abi::{MaarDimension, Region};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::collections::BTreeMap;

/// For each target byte, the source byte that lands there.
fn moves(region: &Region) -> BTreeMap<i64, i64> {
    let mut rows = vec![(region.source_offset, region.target_offset)];
    for d in &region.dimensions {
        let step = |i: i64, (s, t): (i64, i64)| (s + i * d.source_stride, t + i * d.target_stride);
        rows = (0..d.extent as i64).flat_map(|i| rows.iter().map(move |&r| step(i, r))).collect();
    }
    let bytes = region.row_bytes as i64;
    rows.into_iter().flat_map(|(s, t)| (0..bytes).map(move |b| (t + b, s + b))).collect()
}

/// Regions whose target rows don't overlap, with every kind of source stride.
fn regions() -> impl Strategy<Value = Region> {
    let dimension = (0..5u64, 0..3i64, any::<bool>(), prop::option::of(-40..40i64));
    (0..9u64, prop::collection::vec(dimension, 0..5)).prop_flat_map(|(row_bytes, specs)| {
        let mut next = row_bytes as i64;
        let make = |(extent, gap, flip, source): (u64, i64, bool, Option<i64>)| {
            let stride = (next + gap / 2) * if flip { -1 } else { 1 };
            next = stride.abs() * extent as i64;
            MaarDimension { extent, source_stride: source.unwrap_or(stride), target_stride: stride }
        };
        Just(specs.into_iter().map(make).collect::<Vec<_>>()).prop_shuffle().prop_map(move |all| {
            Region { source_offset: 7, target_offset: -3, row_bytes, dimensions: all.into() }
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn simplifying_moves_the_same_bytes(region in regions()) {
        prop_assert_eq!(moves(&region.simplified()), moves(&region));
    }

    #[test]
    fn spans_are_tight(region in regions()) {
        let moves = moves(&region);
        let hull = |all: Vec<i64>| {
            all.iter().min().map_or(0..0, |&low| low..all.iter().max().unwrap() + 1)
        };
        prop_assert_eq!(region.target_span(), hull(moves.keys().copied().collect()));
        prop_assert_eq!(region.source_span(), hull(moves.values().copied().collect()));
    }

    #[test]
    fn pieces_cover_the_region_in_dense_order(region in regions(), limit in 1..70u64) {
        let (mut gathered, mut done) = (BTreeMap::new(), 0);
        for piece in region.pieces(limit) {
            prop_assert!((1..=limit).contains(&piece.bytes()));
            gathered.extend(moves(&piece.gathering(done)));
            done += piece.bytes();
        }
        prop_assert_eq!(&gathered, &moves(&region.gathering(0)));
        let scattered = moves(&region.scattering(0)).into_iter();
        let both: BTreeMap<_, _> = scattered.map(|(to, dense)| (to, gathered[&dense])).collect();
        prop_assert_eq!(both, moves(&region));
    }

    #[test]
    fn the_cpu_copy_touches_only_its_rows(region in regions()) {
        const MIDDLE: i64 = 8192;
        let source: Vec<u8> = (0..2 * MIDDLE).map(|i| (i % 251) as u8).collect();
        let mut target = vec![255; source.len()];
        let mut expected = target.clone();
        for (to, from) in moves(&region) {
            expected[(MIDDLE + to) as usize] = source[(MIDDLE + from) as usize];
        }
        let middle = MIDDLE as usize;
        // SAFETY: the model indexed the same bytes without leaving the vectors.
        unsafe { region.copy(source.as_ptr().add(middle), target.as_mut_ptr().add(middle)) };
        prop_assert_eq!(target, expected);
    }
}

#[test]
fn huge_numbers_are_refused_unless_nothing_moves() {
    let mut region = Region::contiguous(0, 0, 8);
    region.dimensions.push(MaarDimension { extent: 3, source_stride: i64::MIN, target_stride: 8 });
    assert!(!region.fits_numbers());
    region.row_bytes = 0;
    assert!(region.fits_numbers());
}
