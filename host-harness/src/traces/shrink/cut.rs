//! Writing a trace that holds only some of another's calls.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use maar_host::trace::{Call, Writer};

use crate::traces::model::Step;
use crate::traces::regions::rows_overlap;
use crate::traces::source::{PORTION, Trace, shown};

/// A set of calls, by their numbers.
pub(super) type Calls = HashSet<u64>;

/// The calls that made what a step refers to.
fn makers(step: &Step) -> Vec<u64> {
    let mut makers = vec![step.entry.target];
    match &step.entry.call {
        Call::View { parent: handle, .. }
        | Call::Free { buffer: handle }
        | Call::Write { buffer: handle, .. }
        | Call::Read { buffer: handle, .. }
        | Call::Fill { buffer: handle, .. }
        | Call::Contents { buffer: handle, .. }
        | Call::ExportBuffer { buffer: handle }
        | Call::DestroyProgram { program: handle }
        | Call::CreateKernel { program: handle, .. } => makers.push(*handle),
        Call::Copy { source, target, .. } => makers.extend([source, target]),
        Call::Run(launch) => {
            makers.push(launch.kernel);
            makers.extend(launch.bindings.iter().map(|binding| binding.buffer));
        }
        _ => {}
    }
    makers.retain(|&maker| maker != 0);
    makers
}

/// The calls that `wanted` picks, with those that make what they use and describe their devices.
pub(super) fn closure(trace: &mut Trace, wanted: impl Fn(u64) -> bool) -> Result<Calls> {
    let (mut calls, mut needs) = (Calls::new(), HashMap::<u64, Vec<u64>>::new());
    let (mut described, mut frees) = (Calls::new(), Vec::new());
    trace.rewind(None);
    while let Some(step) = trace.next()? {
        let (number, mut pending) = (step.entry.number, makers(&step));
        match step.entry.call {
            Call::Properties { .. } if described.insert(step.entry.target) => {
                frees.push((number, pending));
                continue;
            }
            // Freeing something is no reason to make it.
            Call::Free { .. }
            | Call::DestroyProgram { .. }
            | Call::CloseDevice
            | Call::ReleaseModule => {
                frees.extend(wanted(number).then_some((number, pending)));
                continue;
            }
            _ if !wanted(number) => {
                if step.entry.value() == Some(number) {
                    needs.insert(number, pending);
                }
                continue;
            }
            _ => _ = calls.insert(number),
        }
        while let Some(maker) = pending.pop() {
            calls.insert(maker);
            pending.extend(needs.remove(&maker).unwrap_or_default());
        }
    }
    frees.retain(|(_, makers)| makers.iter().all(|maker| calls.contains(maker)));
    calls.extend(frees.into_iter().map(|(number, _)| number));
    Ok(calls)
}

/// The calls that the bytes of a read can depend on. Leaving out the others keeps what the read
/// recorded true.
pub(super) fn slice(trace: &mut Trace, read: u64) -> Result<Calls> {
    let mut steps = Vec::new();
    trace.rewind(None);
    while let Some(step) = trace.next()?.filter(|step| step.entry.number <= read) {
        // Whether it replaces all the bytes of the span that it writes.
        let replaces = match &step.entry.call {
            Call::Write { region, .. } | Call::Copy { region, .. } => {
                let span = region.fits_numbers().then(|| region.target_span());
                span.is_some_and(|span| {
                    !span.is_empty() && span.end - span.start == region.bytes() as i64
                }) && !rows_overlap(region)
            }
            call => matches!(call, Call::Fill { .. } | Call::Contents { .. }),
        };
        if !step.uses.is_empty() {
            steps.push((step.entry.number, step.uses, replaces));
        }
    }
    // For each memory, one range that holds all bytes that still matter.
    let (mut calls, mut live) = (Calls::new(), HashMap::<u64, Range<u64>>::new());
    for (number, uses, replaces) in steps.into_iter().rev() {
        let matters = uses.iter().filter(|used| used.access.writes).any(|used| {
            let range = live.get(&used.place.memory);
            range.is_some_and(|range| range.start < used.span.end && used.span.start < range.end)
        });
        if !matters && number != read {
            continue;
        }
        calls.insert(number);
        for used in uses.into_iter().rev() {
            let range = live.entry(used.place.memory).or_insert(used.span.clone());
            if !(replaces && used.access.writes) {
                *range = range.start.min(used.span.start)..range.end.max(used.span.end);
            } else if used.span.start <= range.start && range.end <= used.span.end {
                live.remove(&used.place.memory);
            }
        }
    }
    closure(trace, |number| calls.contains(&number))
}

/// Writes the given calls. Without `with_reads`, reads lose their data, so they aren't compared.
pub(super) fn write(trace: &mut Trace, calls: &Calls, with_reads: bool, path: &Path) -> Result<()> {
    let mut writer = create(path)?;
    trace.rewind(None);
    while let Some(step) = trace.next()? {
        if calls.contains(&step.entry.number) {
            begin(trace, &step, with_reads, &mut writer)?;
            end(&step, &mut writer)?;
        }
    }
    writer.finish().with_context(|| shown(path))
}

pub(super) fn create(path: &Path) -> Result<Writer> {
    Writer::create(path).with_context(|| shown(path))
}

/// Copies a call and its data.
pub(super) fn begin(
    trace: &mut Trace,
    step: &Step,
    with_reads: bool,
    writer: &mut Writer,
) -> Result<()> {
    writer.call(step.entry.target, &step.entry.call)?;
    if with_reads || !matches!(step.entry.call, Call::Read { .. }) {
        for at in (0..step.entry.data.len()).step_by(PORTION as usize) {
            writer.more_data(trace.data(step, at..at + PORTION)?)?;
        }
    }
    Ok(())
}

pub(super) fn end(step: &Step, writer: &mut Writer) -> Result<()> {
    Ok(step.entry.outcome.iter().try_for_each(|outcome| writer.outcome(outcome))?)
}
