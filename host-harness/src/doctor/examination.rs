//! Runs a kernel, and compares what it gave with the CPU's values.

use anyhow::Result;
use maar_host::abi::*;
use maar_host::{Binding, Device, Launch, Region};

use super::expectations::Thread;
use super::finding::Finding;
use super::kernels::Source;
use super::operands::{THREADS, WORKGROUP};
use super::routes::Route;

/// The most that any kernel has.
const ROWS: usize = 10;

/// Wrong values are a [`Finding::Failed`], and a call that fails is an error.
pub(super) fn examine(device: &Device, route: &Route, source: &Source) -> Result<Finding> {
    let properties = device.properties()?;
    // Whole vectors, and then a start that no descriptor can have: the plugin compiles for each.
    let mut trials = vec![(0, None), (8, None)];
    if source.needs.iter().any(|feature| feature.starts_with("subgroup")) {
        let sizes = properties.list("subgroup_sizes").flat_map(str::parse);
        trials.extend(sizes.map(|size| (0, Some(size))));
    }
    let lacking = source.needs.iter().find(|each| !properties.has_feature(each));
    let operands = (source.operands)();
    for (origin, subgroup) in trials {
        let results = match (run(device, route, source, &operands, origin, subgroup), lacking) {
            (Ok(results), _) => results,
            (Err(error), Some(feature)) if error.status == MAAR_UNSUPPORTED => {
                return Ok(Finding::Unsupported(format!("the device lacks {feature}")));
            }
            // A workgroup may hold only so many subgroups of a chosen size.
            (Err(error), _) if error.status == MAAR_LIMIT_EXCEEDED && subgroup.is_some() => {
                continue;
            }
            (Err(error), _) => return Err(error.into()),
        };
        let (results, kept) = results.split_at(ROWS * THREADS);
        if kept != operands {
            return Ok(Finding::Failed("the kernel changed a buffer that it only reads".into()));
        }
        let first = Thread { index: 0, language: route.language, operands: &operands, results };
        if let Some(difference) = compare(source, first) {
            let place = match (origin, subgroup) {
                (_, Some(size)) => format!("in subgroups of {size}, "),
                (0, _) => String::new(),
                _ => format!("with buffers that start at byte {origin}, "),
            };
            return Ok(Finding::Failed(place + &difference));
        }
    }
    Ok(Finding::Passed)
}

/// Gives the results, and then the operands as they are afterwards.
fn run(
    device: &Device,
    route: &Route,
    source: &Source,
    operands: &[u32],
    origin: u64,
    subgroup: Option<u32>,
) -> maar_host::Result<Vec<u32>> {
    let (format, code) = source.program(route);
    let program = device.create_program(format, &code)?;
    let parameter = |kind, location| MaarParameter { kind, location, bytes: 0 };
    let mut parameters = Vec::from([0, 1].map(|at| parameter(MAAR_PARAMETER_BUFFER, at)));
    parameters.extend(subgroup.map(|size| parameter(MAAR_PARAMETER_SUBGROUP_SIZE, size)));
    let kernel = device.create_kernel(program, source.name, &parameters)?;

    let given = Vec::from_iter(operands.iter().flat_map(|word| word.to_ne_bytes()));
    let mut found = vec![0xcd; ROWS * THREADS * 4];
    let (given_bytes, found_bytes) = (given.len() as u64, found.len() as u64);
    let input = device.allocate(origin + given_bytes)?;
    let output = device.allocate_zeroed(origin + found_bytes)?;
    let views =
        [device.view(input, origin, given_bytes)?, device.view(output, origin, found_bytes)?];
    device.write(&given, input, &Region::contiguous(0, origin, given_bytes))?;
    device.run(&Launch {
        bindings: &views.map(Binding::from),
        workgroup: [WORKGROUP as u32, 1, 1],
        ..Launch::new(kernel, [(THREADS / WORKGROUP) as u32, 1, 1])
    })?;
    device.read(output, &mut found, &Region::contiguous(origin, 0, found_bytes))?;
    let mut kept = vec![0xcd; given.len()];
    device.read(input, &mut kept, &Region::contiguous(origin, 0, given_bytes))?;
    found.extend(kept);
    views.into_iter().chain([input, output]).try_for_each(|buffer| device.free(buffer))?;
    device.destroy_program(program)?;
    Ok(found.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word)).collect())
}

/// For each row that is wrong: how often, and its first wrong value.
fn compare(source: &Source, first: Thread) -> Option<String> {
    let mut rows = [const { None }; ROWS];
    for thread in (0..THREADS).map(|index| Thread { index, ..first }) {
        for (row, (name, value)) in (source.expect)(thread).into_iter().enumerate() {
            if !value.admits(thread.result(row)) {
                rows[row].get_or_insert((name, value, thread, 0)).3 += 1;
            }
        }
    }
    let lines = rows.into_iter().enumerate().filter_map(|(row, wrong)| {
        let (name, value, thread, count) = wrong?;
        let ([a, b, c], found) = (thread.words(), thread.result(row));
        Some(format!(
            "{name} is wrong in {count} of {THREADS} threads: thread {} has {found:#x}, not \
             {value}, from {a:#x}, {b:#x} and {c:#x}",
            thread.index
        ))
    });
    lines.reduce(|all, line| format!("{all}; {line}"))
}
