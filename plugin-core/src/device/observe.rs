//! The command log, spans and marks.

use super::Device;
use crate::abi::{MAAR_SPAN_COPY, MAAR_SPAN_KERNEL, MaarKernel};
use crate::scheduler::Cause;
use crate::{Backend, Batch, Command, Error, MemoryKind, Needs, Resources, Result, Ticket};
use crate::{command_log, monotonic_ns};
use std::collections::BTreeMap;
use std::ops::Range;

const MOST_MARKS: usize = 4096;

pub(crate) type CommandSink = Box<dyn Fn(&str) + Send>;
pub(crate) type SpanSink = Box<dyn Fn(&Span) + Send>;

pub(crate) struct Span<'a> {
    pub(crate) kind: u32,
    pub(crate) name: &'a str,
    pub(crate) time: Range<u64>,
    pub(crate) bytes: u64,
    pub(crate) ticket: Ticket,
    pub(crate) launch: Timed,
}

/// What the span of a kernel tells of its launch.
#[derive(Clone, Copy, Default)]
pub(crate) struct Timed {
    pub(crate) kernel: MaarKernel,
    pub(crate) grid: [u32; 3],
    pub(crate) workgroup: [u32; 3],
    pub(crate) needs: Needs,
}

#[derive(Default)]
pub(super) struct Observers {
    /// With whether it wants the driver's calls.
    commands: Option<(CommandSink, bool)>,
    spans: Option<SpanSink>,
    /// Each mark's batch, and its time once that is complete.
    marks: BTreeMap<u64, (Ticket, Option<Result<u64>>)>,
}

impl<B: Backend> Device<B> {
    pub(crate) fn set_command_sink(&self, sink: Option<CommandSink>, driver_calls: bool) {
        self.state.lock().observers.commands = sink.map(|sink| (sink, driver_calls));
    }

    pub(crate) fn set_span_sink(&self, sink: Option<SpanSink>) {
        let mut state = self.state.lock();
        state.scheduler.timing = sink.is_some();
        state.observers.spans = sink;
    }

    pub(crate) fn mark(&self) -> Result<u64> {
        let mut state = self.lock_to_record()?;
        let (mark, ticket) =
            (crate::handles::draw_generations(1).start, state.scheduler.open_ticket());
        state.scheduler.mark(mark);
        state.observers.marks.insert(mark, (ticket, None));
        if state.observers.marks.len() > MOST_MARKS {
            state.observers.marks.pop_first();
        }
        self.recorded(&mut state);
        Ok(mark)
    }

    pub(crate) fn mark_time(&self, mark: u64) -> Result<u64> {
        let unknown = || Error::InvalidHandle { kind: "mark", handle: mark };
        let mut state = self.lock()?;
        let &(ticket, _) = state.observers.marks.get(&mark).ok_or_else(unknown)?;
        self.finish(&mut state, ticket, Cause::Read)?;
        state.observers.marks.get(&mark).and_then(|(_, time)| time.clone()).ok_or_else(unknown)?
    }
}

impl Observers {
    /// The time, if anyone is listening for spans.
    #[inline]
    pub(super) fn now(&self) -> Option<u64> {
        self.spans.is_some().then(monotonic_ns)
    }

    /// Reports what this thread did since `begin`, which `now` gave.
    #[inline]
    pub(super) fn host_span(
        &self,
        kind: u32,
        name: &str,
        begin: Option<u64>,
        bytes: u64,
        ticket: Ticket,
    ) {
        if let (Some(sink), Some(begin)) = (&self.spans, begin) {
            sink(&Span {
                kind,
                name,
                time: begin..monotonic_ns(),
                bytes,
                ticket,
                launch: Timed::default(),
            });
        }
    }

    pub(super) fn are_absent(&self) -> bool {
        self.commands.is_none() && self.spans.is_none()
    }

    pub(super) fn wants_driver_calls(&self) -> bool {
        matches!(self.commands, Some((_, true)))
    }

    pub(super) fn log_batch<B: Backend>(
        &self,
        ticket: Ticket,
        cause: Cause,
        batch: &Batch,
        resources: &Resources<B>,
        driver_calls: Vec<String>,
    ) {
        if let Some((sink, _)) = &self.commands {
            for object in command_log::describe(ticket, cause, batch, resources, driver_calls) {
                sink(&object.to_string());
            }
        }
    }

    pub(super) fn report_timings<B: Backend>(
        &mut self,
        ticket: Ticket,
        batch: &Batch,
        resources: &Resources<B>,
        timings: Result<Vec<Range<u64>>>,
    ) {
        if let Err(error) = &timings {
            tracing::warn!("batch {ticket} has no timings: {error}");
        }
        for (i, command) in batch.commands.iter().enumerate() {
            let time = timings.as_ref().map(|all| all[i].clone());
            let mut launch = Timed::default();
            let (kind, name, bytes) = match command {
                Command::Barrier(_) => continue,
                Command::Mark(mark) => {
                    if let Some((_, slot)) = self.marks.get_mut(mark) {
                        *slot = Some(time.map(|time| time.end).map_err(Error::clone));
                    }
                    continue;
                }
                Command::Dispatch(dispatch) => {
                    let (kernel, mut needs) = resources.origin(dispatch.pipeline);
                    needs.shared_bytes += dispatch.shared_bytes;
                    launch =
                        Timed { kernel, grid: dispatch.grid, workgroup: dispatch.workgroup, needs };
                    (MAAR_SPAN_KERNEL, &*resources.signature(dispatch.pipeline).name, 0)
                }
                Command::Fill { target, .. } => (MAAR_SPAN_COPY, "fill", target.bytes()),
                Command::Copy { source, target, region } => {
                    let name = match (source.kind, target.kind) {
                        (MemoryKind::Upload | MemoryKind::Host, _) => "upload",
                        (_, MemoryKind::Readback | MemoryKind::Host) => "download",
                        _ => "copy",
                    };
                    (MAAR_SPAN_COPY, name, region.bytes())
                }
            };
            if let (Some(sink), Ok(time)) = (&self.spans, time) {
                sink(&Span { kind, name, time, bytes, ticket, launch });
            }
        }
    }
}
