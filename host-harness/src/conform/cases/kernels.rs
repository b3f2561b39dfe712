//! Launches. Those that must be refused are chosen to do no harm if they run after all.

use maar_host::abi::*;

use super::{pattern, to_bytes, to_words};
use crate::conform::api::{Device, Launch};
use crate::conform::kernels::{AXPY, COORDINATES, MEASURE, RECORDS, REVERSE, TABLE, WIDTHS, other};
use crate::conform::outcome::{Outcome, Stop, optional, refused};

cases!(Device:
    buffers_start_at_any_aligned_origin,
    negative_indices_reach_before_the_origin,
    grids_have_three_dimensions,
    an_empty_grid_runs_nothing,
    a_grid_may_come_from_earlier_work,
    workgroup_and_shared_memory_change_between_launches,
    scalars_have_every_width,
    scalars_may_exceed_the_push_constants,
    structs_and_atomics_work_at_scalar_alignment,
    an_array_ends_with_its_buffer,
    arguments_must_match_the_parameters,
    launches_beyond_the_limits_are_refused,
);

fn buffers_start_at_any_aligned_origin(device: Device) -> Outcome {
    device.each_format(|format| {
        let launch = device.load(&AXPY, format)?.1;
        let words = to_words(&pattern(1600, 1));
        let input = device.upload(&to_bytes(&words))?;
        for (view_start, origin) in [(0, 0), (0, 1), (3, 0), (64, 0), (5, 66)] {
            let output = device.upload(&to_bytes(&words))?;
            let shifted = |buffer| {
                let view = device.view(buffer, view_start as u64 * 4, 1200)?;
                Ok((view, origin as u64 * 4))
            };
            device.run(&launch.axpy([shifted(input)?, (input, 0), shifted(output)?], 200, 3, 1))?;
            let (mut expected, first) = (words.clone(), view_start + origin);
            for i in 0..200 {
                expected[first + i] = words[first + i].wrapping_mul(3).wrapping_add(words[i]);
            }
            device.computed(
                output,
                &to_bytes(&expected),
                &format!("the result from word {first}"),
            )?;
        }
        Ok(())
    })
}

fn negative_indices_reach_before_the_origin(device: Device) -> Outcome {
    device.each_format(|format| {
        let launch = device.load(&AXPY, format)?.1;
        let input = device.upload(&to_bytes(&(0..300).collect::<Vec<_>>()))?;
        let output = device.allocate(400, MAAR_BUFFER_ZEROED)?;
        device.run(&launch.axpy([(input, 297 * 4), (output, 0), (output, 0)], 100, 1, -3))?;
        let expected: Vec<u32> = (0..100).map(|i| 297 - 3 * i).collect();
        device.computed(output, &to_bytes(&expected), "the result")
    })
}

fn grids_have_three_dimensions(device: Device) -> Outcome {
    device.each_format(|format| {
        let launch = device.load(&COORDINATES, format)?.1;
        let expected: Vec<u32> =
            (0..8 * 6 * 10).map(|i| (i % 8) | (i / 8 % 6) << 8 | (i / 48) << 16).collect();
        let output = device.allocate(expected.len() as u64 * 4, 0)?;
        device.run(&Launch { bindings: vec![(output, 0)], grid: [2, 3, 5], ..launch })?;
        device.computed(output, &to_bytes(&expected), "the coordinates")
    })
}

fn an_empty_grid_runs_nothing(device: Device) -> Outcome {
    device.each_format(|format| {
        let bytes = pattern(256, 1);
        let buffer = device.upload(&bytes)?;
        let launch = device.load(&AXPY, format)?.1.axpy([(buffer, 0); 3], 64, 2, 1);
        for grid in [[0, 1, 1], [1, 0, 1], [1, 1, 0]] {
            device.run(&Launch { grid, ..launch.clone() })?;
        }
        device.holds(buffer, &bytes, "a buffer after empty launches")
    })
}

fn a_grid_may_come_from_earlier_work(device: Device) -> Outcome {
    if device.table().minor < 1 {
        return Err(Stop::Unsupported("the plugin is of version 1.0".into()));
    }
    device.each_format(|format| {
        let (program, direct) = device.load(&AXPY, format)?;
        let parameters = [AXPY.parameters(format), vec![other(MAAR_PARAMETER_GRID, 0)]].concat();
        let kernel = optional(device.create_kernel(program, AXPY.name, &parameters))?;
        let (ones, sums) = (device.upload(&to_bytes(&[1; 256]))?, device.upload(&[0; 1024])?);
        let grid = device.upload(&to_bytes(&[9, 0, 1, 1]))?;
        let mut indirect =
            Launch { kernel, ..direct.axpy([(ones, 0), (sums, 0), (sums, 0)], 256, 1, 1) };
        refused(device.run(&indirect), MAAR_INVALID_ARGUMENT, "a launch without its grid")?;
        for origin in [2, 8] {
            let bindings = [&indirect.bindings[..], &[(grid, origin)]].concat();
            let launch = Launch { bindings, ..indirect.clone() };
            refused(
                device.run(&launch),
                MAAR_INVALID_ARGUMENT,
                &format!("a grid at byte {origin}"),
            )?;
        }
        indirect.bindings.push((grid, 4));
        // Grids of 0, 1, 2 and 3 workgroups.
        for _ in 0..4 {
            device.run(&indirect)?;
            device.run(&direct.axpy([(ones, 0), (grid, 4), (grid, 4)], 1, 1, 1))?;
        }
        let expected = Vec::from_iter((0..256).map(|i| 3 - i / 64));
        device.computed(sums, &to_bytes(&expected), "the sums")
    })
}

/// A launch of `REVERSE`, whose sizes are constants in SPIR-V and fields in PTX.
fn sized(launch: &Launch, format: u32, threads: u32, shared_words: u32) -> Launch {
    let launch = launch.clone();
    match format {
        MAAR_FORMAT_SPIRV => Launch { constants: vec![threads, shared_words], ..launch },
        _ => Launch { workgroup: [threads, 1, 1], shared_bytes: shared_words * 4, ..launch },
    }
}

fn workgroup_and_shared_memory_change_between_launches(device: Device) -> Outcome {
    device.each_format(|format| {
        let mut expected: Vec<u32> = (0..384).collect();
        let buffer = device.upload(&to_bytes(&expected))?;
        let launch = Launch { bindings: vec![(buffer, 0)], ..device.load(&REVERSE, format)?.1 };
        for threads in [128, 24, 128] {
            let grid = [384 / threads, 1, 1];
            device.run(&Launch { grid, ..sized(&launch, format, threads, threads) })?;
            expected.chunks_mut(threads as usize).for_each(<[u32]>::reverse);
        }
        device.computed(buffer, &to_bytes(&expected), "the reversed words")
    })
}

fn scalars_have_every_width(device: Device) -> Outcome {
    device.each_format(|format| {
        let features = device.list("features")?;
        let mut needed = ["int8", "int16", "int64", "storage8"].into_iter();
        if let Some(lacking) = needed.find(|&name| !features.iter().any(|has| has == name))
            && format == MAAR_FORMAT_SPIRV
        {
            return Err(Stop::Unsupported(format!("the device lacks {lacking}")));
        }
        let (sum, bytes) = (device.allocate(8, 0)?, device.upload(&[1, 2, 3, 4, 5])?);
        let (wide, real, half) = (-(5i64 << 40), 1024f32, -300i16);
        let scalars =
            [&wide.to_ne_bytes()[..], &real.to_ne_bytes(), &half.to_ne_bytes(), &[200, 0xff]];
        let (bindings, scalars) = (vec![(sum, 0), (bytes, 1)], scalars.concat());
        device.run(&Launch { bindings, scalars, ..device.load(&WIDTHS, format)?.1 })?;
        device.computed(sum, &(wide + 1024 - 300 + 200 - 1).to_ne_bytes(), "the scalars' sum")?;
        device.computed(bytes, &[1, 2, 200, 4, 5], "a byte stored at an odd origin")
    })
}

fn scalars_may_exceed_the_push_constants(device: Device) -> Outcome {
    device.each_format(|format| {
        let launch = Launch { grid: [4, 1, 1], ..device.load(&TABLE, format)?.1 };
        let expected = pattern(20 * 1024, 1);
        let output = device.allocate(expected.len() as u64, 0)?;
        for (index, scalars) in expected.chunks(1024).enumerate() {
            let bindings = vec![(output, index as u64 * 1024)];
            device.run(&Launch { bindings, scalars: scalars.into(), ..launch.clone() })?;
        }
        device.computed(output, &expected, "the scalars of 20 launches")
    })
}

fn structs_and_atomics_work_at_scalar_alignment(device: Device) -> Outcome {
    const RECORD_WORDS: usize = 12;
    let launch = device.load(&RECORDS, device.spirv()?)?.1;
    let steps: Vec<u32> = (1..=8).collect();
    for first in [0, 1] {
        // Whole numbers' bits, since a GPU need not keep those of a NaN or a denormal.
        let mut words: Vec<u32> = (0..=8 * RECORD_WORDS).map(|i| (i as f32).to_bits()).collect();
        let (records, total) = (device.upload(&to_bytes(&words))?, device.upload(&[0; 8])?);
        let origin = first as u64 * 4;
        let bindings = vec![(total, origin), (total, 0), (records, origin)];
        device.run(&Launch { bindings, scalars: to_bytes(&steps), ..launch.clone() })?;
        for (i, record) in words[first..].chunks_exact_mut(RECORD_WORDS).enumerate() {
            (0..4).for_each(|lane| record[lane] += steps[i % 2 * 4 + lane]);
            // Column 0, row 1 of the row-major matrix at word 6.
            record[4 + i % 2] = record[8];
        }
        device.computed(records, &to_bytes(&words), "the records")?;
        device.computed(total, &to_bytes([&[28, 0], &[0, 28]][first]), "the atomic sum")?;
    }
    Ok(())
}

fn an_array_ends_with_its_buffer(device: Device) -> Outcome {
    let launch = device.load(&MEASURE, device.spirv()?)?.1;
    for (start, origin, pairs) in [(0, 0, 11), (4, 16, 9)] {
        let view = device.view(device.allocate(1000, 0)?, start, 100)?;
        device.run(&Launch { bindings: vec![(view, origin)], ..launch.clone() })?;
        device.computed(
            device.view(view, origin, 4)?,
            &to_bytes(&[pairs]),
            "the array's length",
        )?;
    }
    Ok(())
}

fn arguments_must_match_the_parameters(device: Device) -> Outcome {
    device.each_format(|format| {
        let (buffer, freed) = (device.allocate(64, 0)?, device.allocate(64, 0)?);
        device.free(freed)?;
        let good = device.load(&AXPY, format)?.1.axpy([(buffer, 0); 3], 0, 0, 0);
        let try_with = |status, what, change: &dyn Fn(&mut Launch)| {
            let mut launch = good.clone();
            change(&mut launch);
            refused(device.run(&launch), status, &format!("a launch with {what}"))
        };
        let invalid = MAAR_INVALID_ARGUMENT;
        try_with(invalid, "a buffer too few", &|launch| launch.bindings.truncate(2))?;
        try_with(invalid, "a buffer too many", &|launch| launch.bindings.push((buffer, 0)))?;
        try_with(invalid, "too few scalars", &|launch| launch.scalars.truncate(8))?;
        try_with(invalid, "too many scalars", &|launch| launch.scalars.push(0))?;
        try_with(invalid, "a constant too many", &|launch| launch.constants.push(1))?;
        try_with(invalid, "an origin past its buffer", &|launch| launch.bindings[0].1 = 68)?;
        if format == MAAR_FORMAT_SPIRV {
            try_with(invalid, "a misaligned origin", &|launch| launch.bindings[0].1 = 2)?;
        }
        try_with(MAAR_INVALID_HANDLE, "a freed buffer", &|launch| launch.bindings[2].0 = freed)?;
        try_with(MAAR_INVALID_HANDLE, "a buffer as its kernel", &|launch| launch.kernel = buffer)?;
        device.run(&good)?;
        device.sync()
    })
}

fn launches_beyond_the_limits_are_refused(device: Device) -> Outcome {
    device.each_format(|format| {
        let beyond = |limit: u64| u32::try_from(limit + 1).ok();
        let buffer = device.allocate(1 << 16, MAAR_BUFFER_ZEROED)?;
        let idle = device.load(&AXPY, format)?.1.axpy([(buffer, 0); 3], 0, 0, 0);
        for (axis, limit) in device.numbers("max_grid")?.into_iter().enumerate().take(3) {
            let Some(groups) = beyond(limit) else { continue };
            let mut launch = idle.clone();
            launch.grid[axis] = groups;
            // A plugin may split a launch of PTX.
            let outcome = device.run(&launch);
            if outcome.is_err() || format == MAAR_FORMAT_SPIRV {
                refused(outcome, MAAR_LIMIT_EXCEEDED, "a grid beyond max_grid")?;
            }
        }
        let launch = Launch { bindings: vec![(buffer, 0)], ..device.load(&REVERSE, format)?.1 };
        if let Some(threads) = beyond(device.numbers("max_workgroup_threads")?[0]) {
            let wide = device.run(&sized(&launch, format, threads, threads));
            refused(wide, MAAR_LIMIT_EXCEEDED, "a workgroup beyond max_workgroup_threads")?;
        }
        if let Some(words) = beyond(device.numbers("max_shared_bytes")?[0] / 4) {
            let greedy = device.run(&sized(&launch, format, 1, words));
            refused(greedy, MAAR_LIMIT_EXCEEDED, "shared memory beyond max_shared_bytes")?;
        }
        let empty = device.run(&sized(&launch, format, 0, 1));
        refused(empty, MAAR_INVALID_ARGUMENT, "a workgroup without threads")?;
        device.run(&idle)?;
        device.sync()
    })
}
