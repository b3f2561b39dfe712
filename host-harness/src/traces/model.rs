//! What a trace has made so far, followed without running it.
//!
//! It checks each call against that, and renames each handle to the number of the call that made
//! it. So "buffer #12" means the same in every message, and is easy to find in `maar show`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use maar_host::Region;
use maar_host::trace::{Call, Entry};

use super::compare::Element;
use super::kernels::{ALL_CODE, Access, Code, MOST_BINDINGS};
use super::source::PORTION;
use super::text::short;

/// How many of the latest writers of a memory are remembered.
const WRITERS: usize = 64;

/// A call, with what it refers to.
pub(super) struct Step {
    pub(super) entry: Entry,
    /// The name of the kernel that it runs.
    pub(super) kernel: Option<Rc<str>>,
    /// The buffers that it reads or writes, in the order of its arguments.
    pub(super) uses: Vec<Use>,
    /// For a read: what wrote the memory, oldest first.
    pub(super) writers: Vec<Writer>,
    /// Its data, if that was loaded ahead.
    pub(super) loaded: Option<Vec<u8>>,
}

impl Step {
    /// About how many bytes its arguments take, where a trace can make them many.
    pub(super) fn weight(&self) -> u64 {
        // A field of one stored byte takes at most this many in memory.
        const GROWTH: u64 = 48;
        self.entry.stored_bytes * GROWTH + size_of_val(&self.writers[..]) as u64
    }
}

#[derive(Clone)]
pub(super) struct Use {
    pub(super) buffer: u64,
    pub(super) place: Placement,
    /// The part of the memory that the call may touch.
    pub(super) span: Range<u64>,
    pub(super) access: Access,
}

/// Where a buffer lies in the memory that it shares with its views.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    /// The call that allocated the memory.
    pub(super) memory: u64,
    pub(super) offset: u64,
    pub(super) bytes: u64,
}

#[derive(Clone)]
pub(super) struct Writer {
    pub(super) span: Range<u64>,
    pub(super) call: u64,
    /// The launch that computed the bytes, which is an earlier call if this one copied them.
    pub(super) launch: Option<(u64, Rc<str>)>,
    pub(super) element: Option<Element>,
}

/// Sessions and devices, by their recorded handles.
#[derive(Default)]
pub(super) struct Model {
    sessions: HashMap<u64, u64>,
    devices: HashMap<u64, Device>,
    /// The code that was last read, by the number of its program. Kernels tend to follow theirs.
    latest_code: Option<(u64, Code)>,
}

#[derive(Default)]
struct Device {
    number: u64,
    buffers: HashMap<u64, Buffer>,
    programs: HashMap<u64, Program>,
    kernels: HashMap<u64, Kernel>,
    /// The bytes that `programs` hold.
    code_bytes: usize,
}

#[derive(Clone)]
struct Buffer {
    number: u64,
    place: Placement,
    writers: Rc<RefCell<Vec<Writer>>>,
}

struct Program {
    number: u64,
    format: u32,
    code: Vec<u8>,
    kernels: Vec<u64>,
}

struct Kernel {
    number: u64,
    name: Rc<str>,
    accesses: Vec<Access>,
}

impl Model {
    /// `code` is that of a `CreateProgram`, or empty. A call that didn't succeed changes
    /// nothing, and those of its handles that name nothing become 0.
    pub(super) fn step(&mut self, entry: Entry, code: &[u8]) -> Result<Step> {
        let (number, target, given) = (entry.number, entry.target, entry.value());
        let mut step =
            Step { entry, kernel: None, uses: Vec::new(), writers: Vec::new(), loaded: None };
        let entry = &mut step.entry;
        let mut made = false;
        match entry.call {
            Call::Start => entry.target = 0,
            Call::UseModule { .. } => {
                entry.target = 0;
                self.sessions.extend(given.map(|handle| (handle, number)));
                made = true;
            }
            Call::ReleaseModule
            | Call::Swap { .. }
            | Call::DeviceCount
            | Call::DescribeDevice { .. }
            | Call::OpenDevice { .. } => {
                entry.target = self.sessions.get(&target).copied().unwrap_or(0);
                ensure!(entry.target != 0 || given.is_none(), "uses a session that doesn't exist");
                match (&entry.call, given) {
                    (Call::ReleaseModule, Some(_)) => _ = self.sessions.remove(&target),
                    (Call::OpenDevice { .. }, Some(handle)) => {
                        self.devices.insert(handle, Device { number, ..Device::default() });
                        made = true;
                    }
                    _ => {}
                }
            }
            _ => {
                let mut none = Device::default();
                let held = || self.devices.values().map(|device| device.code_bytes).sum::<usize>();
                let code =
                    if code.is_empty() || held() + code.len() <= ALL_CODE { code } else { &[] };
                let device = self.devices.get_mut(&target).unwrap_or(&mut none);
                entry.target = device.number;
                ensure!(entry.target != 0 || given.is_none(), "uses a device that doesn't exist");
                made = device.follow(&mut step, code, &mut self.latest_code)?;
                if step.entry.call == Call::CloseDevice && given.is_some() {
                    self.devices.remove(&target);
                }
            }
        }
        if let Some(outcome) = step.entry.outcome.as_mut().filter(|_| made && given.is_some()) {
            outcome.value = number;
        }
        Ok(step)
    }
}

impl Device {
    /// Gives whether the call is of a kind that makes a handle.
    fn follow(
        &mut self,
        step: &mut Step,
        code: &[u8],
        latest: &mut Option<(u64, Code)>,
    ) -> Result<bool> {
        let (number, data_bytes) = (step.entry.number, step.entry.data.len());
        let Some(given) = step.entry.value() else {
            self.rename(step);
            return Ok(false);
        };
        let writer = Writer { span: 0..0, call: number, launch: None, element: None };
        let mut made = false;
        match &step.entry.call {
            &Call::Allocate { bytes, .. } | &Call::WrapBuffer { bytes } => {
                ensure!(bytes <= i64::MAX as u64, "claims a buffer of {bytes} bytes");
                let place = Placement { memory: number, offset: 0, bytes };
                self.buffers.insert(given, Buffer { number, place, writers: Rc::default() });
                made = true;
            }
            &Call::View { parent, offset, bytes } => {
                let parent = self.buffer(parent)?;
                let place =
                    Placement { offset: parent.part(offset, bytes)?.start, bytes, ..parent.place };
                let view = Buffer { number, place, writers: parent.writers.clone() };
                self.rename(step);
                self.buffers.insert(given, view);
                return Ok(true);
            }
            &Call::Free { buffer } => {
                self.buffer(buffer)?;
                self.rename(step);
                self.buffers.remove(&buffer);
                return Ok(false);
            }
            &Call::DestroyProgram { program } => {
                self.rename(step);
                let program =
                    self.programs.remove(&program).context("uses a program that doesn't exist")?;
                self.code_bytes -= program.code.len();
                program.kernels.iter().for_each(|kernel| _ = self.kernels.remove(kernel));
                return Ok(false);
            }
            Call::Write { buffer, region } => {
                let buffer = self.buffer(*buffer)?;
                let span = buffer.reach(region, Region::target_span)?;
                ensure!(
                    data_bytes == region.bytes(),
                    "has {data_bytes} bytes of data, not its region's"
                );
                step.uses.push(buffer.write(Writer { span, ..writer }));
            }
            Call::Read { buffer, region } => {
                let buffer = self.buffer(*buffer)?;
                step.uses.push(buffer.read(buffer.reach(region, Region::source_span)?));
                // With a stride of 0, a region may be far larger than its buffer.
                let bytes = region.bytes();
                let fits = data_bytes == bytes
                    || (data_bytes == 0 && bytes <= buffer.place.bytes.max(PORTION));
                ensure!(fits, "claims {bytes} bytes, and has {data_bytes} bytes of data");
                step.writers = buffer.writers.borrow().clone();
            }
            Call::Copy { source, target, region } => {
                let (source, target) = (self.buffer(*source)?, self.buffer(*target)?);
                let from = source.reach(region, Region::source_span)?;
                let span = target.reach(region, Region::target_span)?;
                let overlaps =
                    |old: &&Writer| old.span.start < from.end && from.start < old.span.end;
                let origin = source.writers.borrow().iter().rfind(overlaps).cloned();
                let writer = Writer { span, call: number, ..origin.unwrap_or(writer) };
                step.uses.extend([source.read(from), target.write(writer)]);
            }
            &Call::Fill { buffer, offset, bytes, .. }
            | &Call::Contents { buffer, offset, bytes } => {
                let buffer = self.buffer(buffer)?;
                step.uses
                    .push(buffer.write(Writer { span: buffer.part(offset, bytes)?, ..writer }));
                let fits = data_bytes == bytes || matches!(step.entry.call, Call::Fill { .. });
                ensure!(fits, "has {data_bytes} bytes of data, not {bytes}");
            }
            &Call::CreateProgram { format } => {
                let program = Program { number, format, code: code.to_vec(), kernels: Vec::new() };
                self.code_bytes += code.len();
                self.programs.insert(given, program);
                made = true;
            }
            Call::CreateKernel { program, name, parameters } => {
                let program =
                    self.programs.get_mut(program).context("uses a program that doesn't exist")?;
                let count = parameters.iter().filter(|each| each.takes_buffer()).count();
                ensure!(count <= MOST_BINDINGS, "claims a kernel of {count} buffers");
                latest.take_if(|(read, _)| *read != program.number);
                let read = || (program.number, Code::read(program.format, &program.code));
                let accesses = latest.get_or_insert_with(read).1.accesses(name, parameters);
                self.kernels.insert(given, Kernel { number, name: short(name).into(), accesses });
                program.kernels.push(given);
                made = true;
            }
            Call::Run(launch) => {
                let kernel =
                    self.kernels.get(&launch.kernel).context("uses a kernel that doesn't exist")?;
                let fits = launch.bindings.len() == kernel.accesses.len();
                ensure!(fits, "passes a kernel the wrong number of buffers");
                for (binding, access) in launch.bindings.iter().zip(&kernel.accesses) {
                    let buffer = self.buffer(binding.buffer)?;
                    let span = buffer.part(0, buffer.place.bytes)?;
                    step.uses.push(if access.writes && !launch.grid.contains(&0) {
                        let launch = Some((number, kernel.name.clone()));
                        buffer.write(Writer { span, call: number, launch, element: access.element })
                    } else {
                        buffer.read(span)
                    });
                }
            }
            _ => {}
        }
        self.rename(step);
        Ok(made)
    }

    fn rename(&self, step: &mut Step) {
        let rename = |handle: &mut u64| *handle = self.buffers.get(handle).map_or(0, |b| b.number);
        match &mut step.entry.call {
            Call::View { parent: buffer, .. }
            | Call::Free { buffer }
            | Call::Write { buffer, .. }
            | Call::Read { buffer, .. }
            | Call::Fill { buffer, .. }
            | Call::Contents { buffer, .. }
            | Call::ExportBuffer { buffer } => rename(buffer),
            Call::Copy { source, target, .. } => [source, target].into_iter().for_each(rename),
            Call::DestroyProgram { program } | Call::CreateKernel { program, .. } => {
                *program = self.programs.get(program).map_or(0, |program| program.number);
            }
            Call::Run(launch) => {
                let kernel = self.kernels.get(&launch.kernel);
                step.kernel = kernel.map(|kernel| kernel.name.clone());
                launch.kernel = kernel.map_or(0, |kernel| kernel.number);
                launch.bindings.to_mut().iter_mut().for_each(|binding| rename(&mut binding.buffer));
            }
            _ => {}
        }
    }

    fn buffer(&self, handle: u64) -> Result<&Buffer> {
        self.buffers.get(&handle).context("uses a buffer that doesn't exist")
    }
}

impl Buffer {
    /// Where some of its bytes are in its memory.
    fn part(&self, offset: u64, bytes: u64) -> Result<Range<u64>> {
        let (number, Placement { offset: start, bytes: size, .. }) = (self.number, self.place);
        if bytes == 0 {
            return Ok(start..start);
        }
        let fits = offset.saturating_add(bytes) <= size;
        ensure!(
            fits,
            "claims {bytes} bytes at offset {offset} of buffer #{number}, which has {size}"
        );
        Ok(start + offset..start + offset + bytes)
    }

    fn reach(&self, region: &Region, side: fn(&Region) -> Range<i64>) -> Result<Range<u64>> {
        ensure!(region.fits_numbers(), "claims a region larger than any memory");
        let span = side(region);
        ensure!(span.start >= 0, "reaches before the start of buffer #{}", self.number);
        self.part(span.start as u64, (span.end - span.start) as u64)
    }

    fn read(&self, span: Range<u64>) -> Use {
        Use { buffer: self.number, place: self.place, span, access: Access::default() }
    }

    fn write(&self, writer: Writer) -> Use {
        let access = Access { writes: true, element: writer.element };
        let used = Use { access, ..self.read(writer.span.clone()) };
        let mut writers = self.writers.borrow_mut();
        writers.retain(|old| old.span.start < writer.span.start || writer.span.end < old.span.end);
        if writers.len() == WRITERS {
            writers.remove(0);
        }
        writers.push(writer);
        used
    }
}
