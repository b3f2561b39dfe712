//! Makes a trace's calls on a plugin.
//!
//! The recorded settings are never applied, because settings can name files to load or write.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use maar_host::abi::*;
use maar_host::trace::{self, Call};
use maar_host::{Binding, Buffer, Device, Kernel, Launch, Mark, Program, Scope, Session, Ticket};

use super::model::Step;
use super::regions::reversed;
use super::side::Side;
use super::source::{PORTION, Trace};
use super::text::{escaped, short};
use super::{Failure, describe};

/// The only names from a trace that choose a plugin.
const OUR_PLUGINS: [&str; 3] = ["vulkan", "cuda", "null"];
/// How many of a device's latest tickets, and of its marks, are remembered.
const POINTS: usize = 4096;

/// Sees what a replay does.
pub(super) trait Observer {
    /// A device was opened by the call with this number.
    fn opened(&mut self, _number: u64, _device: &Device) -> Result<()> {
        Ok(())
    }

    /// A read returned `bytes`: those of its data from `at` on.
    fn read(&mut self, _trace: &mut Trace, _step: &Step, _at: u64, _bytes: &[u8]) -> Result<()> {
        Ok(())
    }
}

impl Observer for () {}

#[derive(Clone, Copy, Default)]
pub(super) struct Options {
    /// Allocate as the program asked, instead of zeroed as the recorder did.
    pub(super) unzeroed: bool,
    /// Make the calls that failed in the recording, too.
    pub(super) retry: bool,
    /// Keep devices and programs for the next run of the same trace.
    pub(super) warm: bool,
}

/// All handles are the numbers of the calls that made them.
pub(super) struct Player {
    /// Holds all its sessions.
    pub(super) scope: Scope,
    side: Side,
    options: Options,
    recorded_plugins: HashMap<u64, String>,
    sessions: HashMap<OsString, Session>,
    devices: HashMap<u64, Open>,
    /// The names of the devices opened so far, each once.
    pub(super) device_names: Vec<String>,
    bindings: Vec<Binding>,
    scratch: Vec<u8>,
}

struct Open {
    device: Device,
    name: String,
    buffers: HashMap<u64, Buffer>,
    programs: HashMap<u64, (Program, Vec<u64>)>,
    kernels: HashMap<u64, Kernel>,
    tickets: VecDeque<(u64, Ticket)>,
    marks: VecDeque<(u64, Mark)>,
}

impl Player {
    pub(super) fn new(side: &Side, options: Options) -> Self {
        Self {
            scope: Scope::default(),
            side: side.clone(),
            options,
            recorded_plugins: HashMap::new(),
            sessions: HashMap::new(),
            devices: HashMap::new(),
            device_names: Vec::new(),
            bindings: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub(super) fn play(
        &mut self,
        trace: &mut Trace,
        step: &Step,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let status = step.entry.outcome.as_ref().map(|outcome| outcome.status);
        let result = match status {
            // A check refused it, so it must not run without one.
            Some(MAAR_KERNEL_FAULT) if self.side.checks() && step.kernel.is_some() => {
                self.make(trace, step, observer)
            }
            // The fault came from earlier work, so see whether that fails here too.
            Some(MAAR_DEVICE_LOST | MAAR_KERNEL_FAULT) => {
                match self.devices.get(&step.entry.target) {
                    Some(open) => open.device.sync().map_err(Error::from),
                    None => Ok(()),
                }
            }
            Some(MAAR_OK) | None => self.make(trace, step, observer),
            Some(_) if self.options.retry => self.make(trace, step, observer),
            // It changed nothing then, so it must change nothing now.
            Some(_) => Ok(()),
        };
        let Err(error) = result else { return Ok(()) };
        let error = error.downcast::<maar_host::Error>()?;
        let refused = !matches!(
            error.status,
            MAAR_DEVICE_LOST | MAAR_KERNEL_FAULT | MAAR_DRIVER_ERROR | MAAR_INTERNAL
        );
        if refused && status.is_none() {
            // It may have been about to be refused in the recording too.
            return Ok(());
        }
        let name = self.devices.get(&step.entry.target).map(|open| format!(" on {:?}", open.name));
        let again = if status == Some(error.status) { ", as in the recording" } else { "" };
        let (call, name, cause) =
            (describe::title(step), name.unwrap_or_default(), escaped(&error.message));
        if refused && again.is_empty() {
            bail!("can't replay {call}{name}: {cause}");
        }
        let report = format!("Failure in {call}{name}{again}: {cause}");
        Err(Failure::Fault(step.entry.number, error.status, report).into())
    }

    /// Waits for all work, in the order in which the devices were opened.
    pub(super) fn sync(&self, calls: u64) -> Result<()> {
        let mut devices: Vec<_> = self.devices.iter().collect();
        devices.sort_by_key(|(number, _)| **number);
        for (_, Open { device, name, .. }) in devices {
            device.sync().map_err(|error| fault(calls, name, error))?;
        }
        Ok(())
    }

    /// Frees the buffers that a run left, for the next one.
    pub(super) fn reset(&mut self) -> Result<()> {
        self.devices.values_mut().try_for_each(Open::reset)
    }

    /// Reads bytes of a device's buffer, once the call of that number was played.
    pub(super) fn peek(
        &self,
        (device, call): (u64, u64),
        buffer: u64,
        region: &Region,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let open = self.devices.get(&device).context("the device is closed")?;
        out.resize(region.bytes() as usize, 0);
        let result = open.device.read(open.buffer(buffer), out, &region.gathering(0));
        result.map_err(|error| fault(call, &open.name, error))
    }

    /// Undoes a difference that [`peek`](Self::peek) found.
    pub(super) fn poke(
        &self,
        step: &Step,
        buffer: u64,
        region: &Region,
        bytes: &[u8],
    ) -> Result<()> {
        let open = self.devices.get(&step.entry.target).context("the device is closed")?;
        let result = open.device.write(bytes, open.buffer(buffer), &reversed(&region.gathering(0)));
        result.map_err(|error| fault(step.entry.number, &open.name, error))
    }

    fn make(&mut self, trace: &mut Trace, step: &Step, observer: &mut dyn Observer) -> Result<()> {
        let trace::Entry { number, target, ref call, .. } = step.entry;
        // A check must know which buffers the program never had zeroed.
        let (unzeroed, warm) = (self.options.unzeroed || self.side.checks(), self.options.warm);
        match call {
            Call::UseModule { plugin, .. } | Call::Swap { plugin, .. } => {
                let session = if target == 0 { number } else { target };
                self.recorded_plugins.insert(session, short(plugin).to_owned());
            }
            Call::ReleaseModule => _ = self.recorded_plugins.remove(&target),
            Call::OpenDevice { index, .. }
                if target != 0 && !self.devices.contains_key(&number) =>
            {
                let open = self.open(target, *index)?;
                observer.opened(number, &open.device)?;
                self.devices.insert(number, open);
            }
            _ => {}
        }
        let Some(open) = self.devices.get_mut(&target) else { return Ok(()) };
        let device = &open.device;
        match call {
            Call::CloseDevice => {
                device.sync()?;
                if warm {
                    open.reset()?;
                } else {
                    device.close()?;
                    self.devices.remove(&target);
                }
            }
            &Call::Allocate { bytes, flags } if unzeroed && flags & MAAR_BUFFER_ZEROED == 0 => {
                open.buffers.insert(number, device.allocate(bytes)?);
            }
            &Call::Allocate { bytes, .. } | &Call::WrapBuffer { bytes } => {
                open.buffers.insert(number, device.allocate_zeroed(bytes)?);
            }
            &Call::View { parent, offset, bytes } => {
                open.buffers.insert(number, device.view(open.buffer(parent), offset, bytes)?);
            }
            Call::Free { buffer } => {
                device.free(open.buffer(*buffer))?;
                open.buffers.remove(buffer);
            }
            Call::Write { buffer, region } => {
                open.write(trace, step, *buffer, region, &mut self.scratch)?
            }
            &Call::Contents { buffer, offset, bytes } => {
                open.write(
                    trace,
                    step,
                    buffer,
                    &Region::contiguous(0, offset, bytes),
                    &mut self.scratch,
                )?;
            }
            Call::Read { buffer, region } => {
                for (at, portion) in portions(step, region, Region::gathering) {
                    let bytes = sized(&mut self.scratch, portion.bytes());
                    device.read(open.buffer(*buffer), bytes, &portion)?;
                    observer.read(trace, step, at, bytes)?;
                }
            }
            Call::Copy { source, target, region } => {
                device.copy(open.buffer(*source), open.buffer(*target), region)?;
            }
            &Call::Fill { buffer, offset, bytes, value } => {
                device.fill(open.buffer(buffer), offset, bytes, value)?;
            }
            Call::Trim => _ = optional(device.trim())?,
            &Call::CreateProgram { format } if !open.programs.contains_key(&number) => {
                let program = device.create_program(format, trace.data(step, 0..PORTION)?)?;
                open.programs.insert(number, (program, Vec::new()));
            }
            Call::DestroyProgram { program } if !warm => {
                device.destroy_program(open.program(*program))?;
                for kernel in open.programs.remove(program).into_iter().flat_map(|found| found.1) {
                    open.kernels.remove(&kernel);
                }
            }
            Call::CreateKernel { program, name, parameters }
                if !open.kernels.contains_key(&number) =>
            {
                open.kernels.insert(
                    number,
                    device.create_kernel(open.program(*program), name, parameters)?,
                );
                open.programs.entry(*program).and_modify(|found| found.1.push(number));
            }
            Call::Run(launch) => {
                let bind = |old: &MaarBinding| Binding {
                    buffer: open.buffer(old.buffer),
                    origin: old.origin,
                };
                self.bindings.clear();
                self.bindings.extend(launch.bindings.iter().map(bind));
                let kernel =
                    open.kernels.get(&launch.kernel).copied().unwrap_or(Kernel::from_raw(0));
                device.run(&Launch {
                    bindings: &self.bindings,
                    scalars: &launch.scalars,
                    constants: &launch.constants,
                    workgroup: launch.workgroup,
                    shared_bytes: launch.shared_bytes,
                    ..Launch::new(kernel, launch.grid)
                })?;
            }
            Call::Flush | Call::SetQueue => {
                remember(&mut open.tickets, step, Some(device.flush()?))
            }
            &Call::Wait { ticket, timeout_ns } => {
                // A wait that succeeded saw the work complete, however fast that GPU was.
                let timeout =
                    step.entry.value().is_none().then_some(Duration::from_nanos(timeout_ns));
                device
                    .wait(recall(&open.tickets, ticket).unwrap_or(Ticket::from_raw(0)), timeout)?;
            }
            Call::Mark => remember(&mut open.marks, step, optional(device.mark())?),
            &Call::MarkTime { mark } => {
                recall(&open.marks, mark).map(|mark| device.mark_time(mark)).transpose()?;
            }
            // The rest ask questions, or concern objects of the recorded process.
            _ => {}
        }
        Ok(())
    }

    fn open(&mut self, session: u64, recorded_index: u32) -> Result<Open> {
        let recorded = self.recorded_plugins.get(&session).map_or("", String::as_str);
        let plugin = match &self.side.plugin {
            Some(plugin) => plugin.clone(),
            None if recorded == "cuda" && self.side.checks() => "vulkan".into(),
            None if OUR_PLUGINS.contains(&recorded) => recorded.into(),
            None => bail!(
                "the trace was recorded on the plugin {recorded:?}. Choose one with --plugin."
            ),
        };
        // No trace is to blame for these errors, so they must not pass for a failed call.
        let plain = |error: maar_host::Error| match error.status {
            MAAR_NO_DEVICE if plugin == "cuda" => {
                anyhow!(
                    "{}\nA trace of CUDA also runs on the plugin vulkan: see --help.",
                    error.message
                )
            }
            _ => anyhow!(error.message),
        };
        if !self.sessions.contains_key(&plugin) {
            let settings: Vec<_> =
                self.side.settings.iter().map(|(k, v)| (&k[..], &v[..])).collect();
            self.sessions.insert(
                plugin.clone(),
                Session::load_in(&self.scope, &plugin, &settings).map_err(plain)?,
            );
        }
        let session = &self.sessions[&plugin];
        let count = session.devices().map_err(plain)?.len();
        let index =
            self.side.device.or(Some(recorded_index).filter(|&index| (index as usize) < count));
        let device = session.open(index.unwrap_or(0), &[]).map_err(plain)?;
        let name = device.properties().map_err(plain)?.name().to_owned();
        if !self.device_names.contains(&name) {
            self.device_names.push(name.clone());
        }
        let (buffers, programs, kernels, tickets, marks) = Default::default();
        Ok(Open { device, name, buffers, programs, kernels, tickets, marks })
    }
}

impl Open {
    /// The device refuses handle 0, which stands for one that the recorded call got wrong.
    fn buffer(&self, number: u64) -> Buffer {
        self.buffers.get(&number).copied().unwrap_or(Buffer::from_raw(0))
    }

    fn program(&self, number: u64) -> Program {
        self.programs.get(&number).map_or(Program::from_raw(0), |found| found.0)
    }

    fn write(
        &self,
        trace: &mut Trace,
        step: &Step,
        buffer: u64,
        region: &Region,
        zeros: &mut Vec<u8>,
    ) -> Result<()> {
        for (at, portion) in portions(step, region, Region::scattering) {
            let mut bytes = trace.data(step, at..at + portion.bytes())?;
            // A write that didn't succeed has no data.
            if (bytes.len() as u64) < portion.bytes() {
                zeros.clear();
                bytes = sized(zeros, portion.bytes());
            }
            self.device.write(bytes, self.buffer(buffer), &portion)?;
        }
        Ok(())
    }

    fn reset(&mut self) -> Result<()> {
        self.tickets.clear();
        self.marks.clear();
        // In order, so that each run finds the pool as the one before did.
        let mut buffers: Vec<_> = self.buffers.drain().collect();
        buffers.sort();
        Ok(buffers.into_iter().try_for_each(|(_, buffer)| self.device.free(buffer))?)
    }
}

/// Cuts a copy into portions whose host side is dense, each with its start in the call's data.
fn portions(step: &Step, region: &Region, dense: fn(&Region, u64) -> Region) -> Vec<(u64, Region)> {
    if region.is_empty() || !region.fits_numbers() {
        return Vec::new();
    }
    // Only data or a buffer's size vouches for a region, which could otherwise take for ever.
    let vouched = step.uses.first().map_or(0, |used| used.place.bytes).max(step.entry.data.len());
    let mut next = 0;
    let portions = region.pieces(PORTION).map(|piece| {
        next += piece.bytes();
        (next - piece.bytes(), dense(&piece, 0))
    });
    portions.take_while(|(at, _)| *at <= vouched).collect()
}

fn sized(scratch: &mut Vec<u8>, bytes: u64) -> &mut [u8] {
    if scratch.len() < bytes as usize {
        *scratch = vec![0; bytes as usize];
    }
    &mut scratch[..bytes as usize]
}

/// For a call that changes no result, on a plugin that may lack it.
fn optional<T>(result: maar_host::Result<T>) -> maar_host::Result<Option<T>> {
    match result {
        Err(error) if error.status == MAAR_UNSUPPORTED => Ok(None),
        other => other.map(Some),
    }
}

fn remember<T>(points: &mut VecDeque<(u64, T)>, step: &Step, point: Option<T>) {
    if points.len() == POINTS {
        points.pop_front();
    }
    points.extend(step.entry.value().filter(|&recorded| recorded != 0).zip(point));
}

/// The latest point that is no later than the recorded one.
fn recall<T: Copy>(points: &VecDeque<(u64, T)>, recorded: u64) -> Option<T> {
    points.iter().rfind(|point| point.0 <= recorded).map(|point| point.1)
}

fn fault(call: u64, device: &str, error: maar_host::Error) -> Error {
    let report = format!("Failure after call {call} on {device:?}: {}", escaped(&error.message));
    Failure::Fault(call, error.status, report).into()
}
