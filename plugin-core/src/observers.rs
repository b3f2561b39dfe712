//! The command log, spans and marks.

use crate::abi::{MAAR_SPAN_COPY, MAAR_SPAN_KERNEL, MaarKernel};
use crate::backend::{Backend, Needs, QueueKind, Resources};
use crate::command::{Batch, Command, Level, MemoryKind, Ticket};
use crate::schedule::Planned;
use crate::sync::Mutex;
use crate::{Error, Result, command_log, monotonic_ns};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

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

/// The flags spare a call the lock while nobody listens.
#[derive(Default)]
pub(crate) struct Observers {
    sinks: Mutex<Sinks>,
    wants_commands: AtomicBool,
    wants_driver_calls: AtomicBool,
    wants_spans: AtomicBool,
}

#[derive(Default)]
struct Sinks {
    commands: Option<CommandSink>,
    spans: Option<SpanSink>,
    /// Each mark's level, and its time once that is complete.
    marks: BTreeMap<u64, (Level, Option<Result<u64>>)>,
}

impl Observers {
    pub(crate) fn set_command_sink(&self, sink: Option<CommandSink>, driver_calls: bool) {
        let mut sinks = self.sinks.lock();
        self.wants_commands.store(sink.is_some(), Relaxed);
        self.wants_driver_calls.store(sink.is_some() && driver_calls, Relaxed);
        sinks.commands = sink;
    }

    pub(crate) fn set_span_sink(&self, sink: Option<SpanSink>) {
        let mut sinks = self.sinks.lock();
        self.wants_spans.store(sink.is_some(), Relaxed);
        sinks.spans = sink;
    }

    pub(crate) fn add_mark(&self, mark: u64, level: Level) {
        let marks = &mut self.sinks.lock().marks;
        marks.insert(mark, (level, None));
        if marks.len() > MOST_MARKS {
            marks.pop_first();
        }
    }

    pub(crate) fn mark(&self, mark: u64) -> Option<(Level, Option<Result<u64>>)> {
        self.sinks.lock().marks.get(&mark).cloned()
    }

    #[inline]
    pub(crate) fn wants_spans(&self) -> bool {
        self.wants_spans.load(Relaxed)
    }

    /// The time, if anyone is listening for spans.
    #[inline]
    pub(crate) fn now(&self) -> Option<u64> {
        self.wants_spans().then(monotonic_ns)
    }

    /// Reports what this thread did since `begin`, which `now` gave.
    #[inline]
    pub(crate) fn host_span(
        &self,
        kind: u32,
        name: &str,
        begin: Option<u64>,
        bytes: u64,
        ticket: Ticket,
    ) {
        if let Some(time) = begin.map(|begin| begin..monotonic_ns())
            && let Some(sink) = &self.sinks.lock().spans
        {
            sink(&Span { kind, name, time, bytes, ticket, launch: Timed::default() });
        }
    }

    #[inline]
    pub(crate) fn wants_driver_calls(&self) -> bool {
        self.wants_driver_calls.load(Relaxed)
    }

    #[inline]
    pub(crate) fn log_batch<B: Backend>(
        &self,
        planned: &Planned,
        queue: QueueKind,
        resources: &Resources<B>,
        driver_calls: Vec<String>,
    ) {
        if self.wants_commands.load(Relaxed)
            && let Some(sink) = &self.sinks.lock().commands
        {
            for object in command_log::describe(planned, queue, resources, driver_calls) {
                sink(&object.to_string());
            }
        }
    }

    pub(crate) fn report_timings<B: Backend>(
        &self,
        ticket: Ticket,
        batch: &Batch,
        resources: &Resources<B>,
        timings: Result<Vec<Range<u64>>>,
    ) {
        if let Err(error) = &timings {
            tracing::warn!("batch {ticket} has no timings: {error}");
        }
        let mut sinks = self.sinks.lock();
        for (i, command) in batch.commands.iter().enumerate() {
            let time = timings.as_ref().map(|all| all[i].clone());
            let mut launch = Timed::default();
            let (kind, name, bytes) = match command {
                Command::Barrier(_) => continue,
                Command::Mark(mark) => {
                    if let Some((_, slot)) = sinks.marks.get_mut(mark) {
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
            if let (Some(sink), Ok(time)) = (&sinks.spans, time) {
                sink(&Span { kind, name, time, bytes, ticket, launch });
            }
        }
    }
}
