//! Puts a batch's commands on the stream.

use crate::backend::CudaDevice;
use crate::context::{Current, call};
use crate::copy::{self, Copies, KERNEL_BYTES, Route, SMALL_BYTES};
use crate::driver::Handle;
use crate::graphs::Graphs;
use crate::launches::Launches;
use crate::progress::CudaProgress;
use crate::timestamps::Timestamps;
use maar_plugin_core::abi::Region;
use maar_plugin_core::*;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) struct CudaQueue {
    progress: Arc<CudaProgress>,
    tools: Tools,
}

/// What sending commands needs, apart from the stream.
struct Tools {
    /// How many commands of the next batch are on the stream already, after a submit that failed.
    sent: usize,
    launches: Launches,
    copies: Copies,
    graphs: Option<Graphs>,
    timestamps: Timestamps,
}

/// One submit.
struct Sender<'a> {
    tools: &'a mut Tools,
    current: &'a Current<'a>,
    stream: Handle,
    capturing: bool,
    batch: &'a Batch,
    resources: &'a Resources<CudaDevice>,
    log: Option<&'a mut Vec<String>>,
    submitted: Submitted,
}

impl CudaQueue {
    pub(crate) fn new(progress: &Arc<CudaProgress>, graphs: bool, copy_kernel: bool) -> Self {
        let context = &progress.context;
        let tools = Tools {
            sent: 0,
            launches: Launches::default(),
            copies: Copies::new(context, copy_kernel),
            graphs: graphs.then(|| Graphs::new(context)).flatten(),
            timestamps: Timestamps::new(context),
        };
        Self { progress: Arc::clone(progress), tools }
    }
}

impl Queue<CudaDevice> for CudaQueue {
    fn submit(&mut self, submission: Submission<CudaDevice>) -> Result<Submitted> {
        let Submission { ticket, batch, resources, log, watched, .. } = submission;
        let Self { progress, tools } = self;
        let current = &progress.context.enter_to_launch()?;
        let (mut across, mut is_large) = (false, false);
        for command in &batch.commands {
            if let Command::Copy { source, target, region } = command
                && crosses_bus(*source, *target)
            {
                (across, is_large) = (true, is_large || region.bytes() > SMALL_BYTES);
            }
        }
        let turn = progress.begin(current, ticket, watched, is_large)?;
        let (stream, capturing) = (turn.stream, turn.capturing);
        if capturing && across {
            return Err(uncapturable());
        }
        let timed = batch.timed && !capturing;
        if timed {
            tools.timestamps.prepare(current, ticket, batch.commands.len())?;
        }
        let submitted = Submitted::default();
        let mut sender =
            Sender { tools, current, stream, capturing, batch, resources, log, submitted };
        match sender.send_all(timed.then_some(ticket)) {
            // Nothing captured will run, as `cuStreamEndCapture` tells the application.
            Err(Error::Driver(text)) if capturing && progress.capture_is_spoiled(current) => {
                tracing::warn!("the application's capture is invalid: {text}");
            }
            outcome => outcome?,
        }
        let submitted = sender.submitted;
        // A copy may be on its way to the host's memory, so its batch can't be left for later.
        progress
            .end(current, ticket, turn)
            .map_err(|error| if across { lost(error) } else { error })?;
        tools.sent = 0;
        Ok(submitted)
    }

    fn timings(&mut self, ticket: Ticket, batch: &Batch) -> Result<Vec<Range<u64>>> {
        self.tools.timestamps.take(ticket, batch.commands.len())
    }

    fn prepare(&mut self) -> Result<()> {
        // PTX that the driver's cache lacks holds up other threads' launches while it is compiled.
        if self.progress.context.needs_copy_kernel.load(Relaxed) {
            self.tools.copies.kernel()?;
        }
        Ok(())
    }

    fn trim(&mut self, _: Ticket) {
        self.tools.graphs.iter_mut().for_each(Graphs::clear);
        self.tools.timestamps.trim();
    }
}

impl Sender<'_> {
    /// `timed` holds the ticket of a batch whose timestamps are prepared.
    fn send_all(&mut self, timed: Option<Ticket>) -> Result<()> {
        let commands = &self.batch.commands;
        let first = self.tools.sent;
        if let Some(ticket) = timed {
            (0..=first).try_for_each(|index| self.stamp(ticket, index))?;
        }
        while let Some(command) = commands.get(self.tools.sent) {
            let rest = &commands[self.tools.sent..];
            self.tools.launches.clear();
            for command in if timed.is_some() { &rest[..1] } else { rest } {
                if !self.add_launch(command)? {
                    break;
                }
            }
            if self.tools.launches.len() > 0 {
                self.send_launches()?;
            } else {
                self.send_other(command)?;
                self.tools.sent += 1;
            }
            if let Some(ticket) = timed {
                self.stamp(ticket, self.tools.sent)?;
            }
        }
        Ok(())
    }

    fn stamp(&mut self, ticket: Ticket, index: usize) -> Result<()> {
        // SAFETY: the promise of `CudaProgress::set_stream`.
        unsafe { self.tools.timestamps.stamp(self.current, self.stream, ticket, index) }
            .map_err(|error| if let Error::Busy(_) = error { error } else { lost(error) })
    }

    /// Adds a command to the run of launches, if it is exactly one launch.
    #[inline]
    fn add_launch(&mut self, command: &Command) -> Result<bool> {
        match command {
            Command::Dispatch(dispatch) => self.add_dispatch(dispatch),
            Command::Copy { source, target, region }
                if region.bytes() <= KERNEL_BYTES
                    && self.route(*source, *target, region) == Route::Kernel =>
            {
                let ends = self.reach(*source, *target)?;
                self.tools.copies.add_launch(&mut self.tools.launches, ends, region)?;
                self.submitted.copy_regions += 1;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    #[inline]
    fn add_dispatch(&mut self, dispatch: &Dispatch) {
        let (launches, resources) = (&mut self.tools.launches, self.resources);
        let &Dispatch { pipeline, grid, workgroup, shared_bytes, .. } = dispatch;
        let kernel = resources.pipeline(pipeline);
        let block = launches.add(kernel, grid, workgroup, shared_bytes, kernel.layout.bytes);
        let address = |b: &Bound| resources.memory(b.place.memory).address().wrapping_add(b.origin);
        let addresses = self.batch.bindings(dispatch).iter().map(address);
        kernel.layout.fill(block, addresses, self.batch.scalars(dispatch));
    }

    fn send_launches(&mut self) -> Result<()> {
        let Tools { launches, graphs, sent, .. } = self.tools;
        // SAFETY: the core keeps what the commands name, `Kernel::matching` checked the arguments,
        // and the promise of `CudaProgress::set_stream`.
        unsafe {
            if let Some(graphs) = graphs.as_mut().filter(|_| !self.capturing)
                && graphs.launch(launches, self.current, self.stream)?
            {
                *sent += launches.len();
                self.submitted.reused = true;
                note(&mut self.log, || format!("cuGraphLaunch of {} nodes", launches.len()));
                return Ok(());
            }
            for index in 0..launches.len() {
                launches.launch(index, self.current, self.stream)?;
                note(&mut self.log, || {
                    let name = match &self.batch.commands[*sent] {
                        Command::Dispatch(d) => &self.resources.signature(d.pipeline).name,
                        _ => "maar_copy",
                    };
                    format!("cuLaunchKernel {name}")
                });
                *sent += 1;
            }
        }
        Ok(())
    }

    fn send_other(&mut self, command: &Command) -> Result<()> {
        let (current, stream) = (self.current, self.stream);
        let function = match command {
            Command::Copy { source, target, region } => {
                let ends = self.reach(*source, *target)?;
                if self.route(*source, *target, region) == Route::Kernel {
                    return self.send_huge_copy(ends, region);
                }
                self.submitted.copy_regions += 1;
                // SAFETY: the core checked the region, and the promise of `CudaProgress::set_stream`.
                unsafe { copy::by_engine(current, stream, ends, region) }?
            }
            Command::Fill { target, value } => {
                let start = self.resources.memory(target.memory).address() + target.start;
                let (word, words) = (u32::from_ne_bytes([*value; 4]), target.bytes() / 4);
                // SAFETY: as above.
                unsafe { call!(current, cuMemsetD32Async(start, word, words, stream)) }?;
                "cuMemsetD32Async"
            }
            Command::Barrier(_) | Command::Mark(_) | Command::Dispatch(_) => return Ok(()),
        };
        note(&mut self.log, || function.into());
        Ok(())
    }

    /// Sends a copy of several launches. Its two sides are apart, so repeating some does no harm.
    #[cold]
    fn send_huge_copy(&mut self, ends: [u64; 2], region: &Region) -> Result<()> {
        let Tools { launches, copies, .. } = self.tools;
        region
            .pieces(KERNEL_BYTES)
            .try_for_each(|piece| copies.add_launch(launches, ends, &piece))?;
        for index in 0..launches.len() {
            // SAFETY: as in `send_launches`.
            unsafe {
                // A copy that fails may be taken back, and must not reach the host after that.
                let finish =
                    |_: &_| _ = (self.current.functions().cuStreamSynchronize)(self.stream);
                launches.launch(index, self.current, self.stream).inspect_err(finish)?;
            }
            self.submitted.copy_regions += 1;
            note(&mut self.log, || "cuLaunchKernel maar_copy".into());
        }
        Ok(())
    }

    fn route(&self, source: MemoryId, target: MemoryId, region: &Region) -> Route {
        self.tools.copies.route(region, crosses_bus(source, target))
    }

    fn reach(&self, source: MemoryId, target: MemoryId) -> Result<[u64; 2]> {
        let reach = |id| self.resources.memory(id).reach(self.current);
        Ok([reach(source)?, reach(target)?])
    }
}

pub(crate) fn uncapturable() -> Error {
    let text = "a copy to or from the host can't be captured into a CUDA graph; put the buffers on \
                the device first";
    Error::Unsupported(text.into())
}

/// For a failure after which the device's progress can't be known.
fn lost(error: Error) -> Error {
    Error::DeviceLost(error.to_string())
}

#[inline]
fn note(log: &mut Option<&mut Vec<String>>, line: impl FnOnce() -> String) {
    if let Some(log) = log {
        log.push(line());
    }
}
