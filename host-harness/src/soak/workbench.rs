//! One thread's buffers on one device, each beside the bytes that it should hold.

use std::cell::{RefCell, RefMut};
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use maar_host::{Binding, Buffer, Device, Region};

use super::count;
use super::kernel::Axpy;
use super::lane::Lane;
use super::regions::{self, any_region, any_size};

/// These bound the live memory, so that any growth is the plugin's.
const MOST_SLOTS: usize = 12;
const USUAL_BYTES: usize = 128 << 10;
const RARE_BYTES: usize = 6 << 20;

/// A buffer or a view, and its share of the model.
#[derive(Clone)]
struct Slot {
    buffer: Buffer,
    model: Rc<RefCell<Vec<u8>>>,
    range: Range<usize>,
}

impl Slot {
    fn len(&self) -> usize {
        self.range.len()
    }

    fn bytes(&self) -> RefMut<'_, [u8]> {
        RefMut::map(self.model.borrow_mut(), |all| &mut all[self.range.clone()])
    }

    /// The first byte that is aligned for a kernel's words.
    fn origin(&self) -> usize {
        self.range.start.wrapping_neg() % 4
    }

    fn words(&self) -> usize {
        self.len().saturating_sub(self.origin()) / 4
    }

    fn binding(&self) -> Binding {
        Binding { buffer: self.buffer, origin: self.origin() as u64 }
    }
}

pub(super) struct Workbench<'a> {
    lane: &'a Lane<'a>,
    generation: u64,
    device: Device,
    random: Rng,
    slots: Vec<Slot>,
    axpy: Option<Axpy>,
}

type Action<'a> = fn(&mut Workbench<'a>) -> Result<()>;

impl<'a> Workbench<'a> {
    /// Each with its weight.
    const ACTIONS: [(u32, &'static str, Action<'a>); 13] = [
        (500, "pipeline", Self::pipeline),
        (240, "allocate", Self::allocate),
        (200, "crop", Self::crop),
        (200, "free", Self::free),
        (200, "write", Self::write),
        (200, "read", Self::read),
        (250, "copy", Self::copy),
        (80, "fill", Self::fill),
        (30, "sync", |bench| bench.lane.call(|| bench.device.sync())),
        (20, "bad call", Self::bad_calls),
        (4, "unload", Self::unload),
        (4, "trim", |bench| bench.lane.call(|| bench.device.trim())),
        (2, "swap", |bench| bench.lane.swap()),
    ];

    pub(super) fn new(lane: &'a Lane, random: Rng) -> Self {
        let (generation, device) = lane.device();
        Self { lane, generation, device, random, slots: Vec::new(), axpy: None }
    }

    pub(super) fn step(&mut self) -> Result<()> {
        if self.slots.is_empty() {
            return self.attempt(Self::allocate).context("allocate");
        }
        let mut draw = self.random.u32(..Self::ACTIONS.iter().map(|action| action.0).sum::<u32>());
        for (weight, name, action) in Self::ACTIONS {
            if draw < weight {
                return self.attempt(action).context(name);
            }
            draw -= weight;
        }
        unreachable!("the draw is less than the sum of the weights")
    }

    /// Checks and frees all that is left.
    pub(super) fn finish(&mut self) -> Result<()> {
        while !self.slots.is_empty() {
            self.attempt(Self::check_and_free)?;
        }
        self.attempt(Self::unload)
    }

    /// After a planned loss of the device, work starts afresh on its successor.
    fn attempt(&mut self, action: Action<'a>) -> Result<()> {
        if let Err(error) = action(self) {
            self.lane.recover(self.generation, error)?;
            *self = Self::new(self.lane, self.random.fork());
        }
        Ok(())
    }

    fn any_slot(&mut self) -> Slot {
        self.slots[self.random.usize(..self.slots.len())].clone()
    }

    fn any_range(&mut self, length: usize) -> Range<usize> {
        let start = self.random.usize(..length);
        start..self.random.usize(start + 1..=length)
    }

    fn any_bytes(&mut self, length: usize) -> Vec<u8> {
        // A prime period is quick to make, and still shows a copy that is displaced.
        let mut period = [0; 1021];
        self.random.fill(&mut period);
        let mut bytes = period.repeat(length.div_ceil(period.len()));
        bytes.truncate(length);
        bytes
    }

    fn keep(&mut self, slot: Slot) -> Result<()> {
        self.slots.push(slot);
        if self.slots.len() > MOST_SLOTS { self.check_and_free() } else { Ok(()) }
    }

    fn allocate(&mut self) -> Result<()> {
        let most = if self.random.u8(..32) == 0 { RARE_BYTES } else { USUAL_BYTES };
        let length = 64 + any_size(&mut self.random, most);
        let (buffer, bytes) = if self.random.bool() {
            (self.lane.call(|| self.device.allocate_zeroed(length as u64))?, vec![0; length])
        } else {
            let buffer = self.lane.call(|| self.device.allocate(length as u64))?;
            let (bytes, whole) = (self.any_bytes(length), Region::contiguous(0, 0, length as u64));
            self.lane.call(|| self.device.write(&bytes, buffer, &whole))?;
            (buffer, bytes)
        };
        self.keep(Slot { buffer, model: Rc::new(RefCell::new(bytes)), range: 0..length })
    }

    fn crop(&mut self) -> Result<()> {
        let parent = self.any_slot();
        let Range { start, end } = self.any_range(parent.len());
        let view = || self.device.view(parent.buffer, start as u64, (end - start) as u64);
        let range = parent.range.start + start..parent.range.start + end;
        self.keep(Slot { buffer: self.lane.call(view)?, range, model: parent.model })
    }

    /// Nothing waits first, so work on the buffer may be in flight.
    fn free(&mut self) -> Result<()> {
        let slot = self.slots.swap_remove(self.random.usize(..self.slots.len()));
        self.lane.call(|| self.device.free(slot.buffer))
    }

    fn check_and_free(&mut self) -> Result<()> {
        let slot = self.slots.swap_remove(self.random.usize(..self.slots.len()));
        self.check(&slot, &Region::contiguous(0, 0, slot.len() as u64))?;
        self.lane.call(|| self.device.free(slot.buffer))
    }

    fn write(&mut self) -> Result<()> {
        let target = self.any_slot();
        let source = self.any_bytes(target.len());
        let region = any_region(&mut self.random, source.len(), target.len());
        regions::copy(&source, &mut target.bytes(), &region);
        self.lane.call(|| self.device.write(&source, target.buffer, &region))
    }

    fn read(&mut self) -> Result<()> {
        let source = self.any_slot();
        let region = any_region(&mut self.random, source.len(), source.len());
        self.check(&source, &region)
    }

    /// The bytes between the rows are checked too.
    fn check(&mut self, source: &Slot, region: &Region) -> Result<()> {
        let mut got = self.any_bytes(source.len());
        let mut wanted = got.clone();
        regions::copy(&source.bytes(), &mut wanted, region);
        self.lane.call(|| self.device.read(source.buffer, &mut got, region))?;
        if got != wanted {
            let at = got.iter().zip(&wanted).take_while(|(got, wanted)| got == wanted).count();
            bail!(
                "wrong byte {at}: {:#04x}, not {:#04x}, reading {region:?} of {:?}",
                got[at],
                wanted[at],
                source.buffer
            );
        }
        count(&self.lane.tally.checked_bytes, region.bytes() as usize);
        Ok(())
    }

    /// The two may be one buffer, or overlapping views of one.
    fn copy(&mut self) -> Result<()> {
        let (source, target) = (self.any_slot(), self.any_slot());
        let region = any_region(&mut self.random, source.len(), target.len());
        let before = source.bytes().to_vec();
        regions::copy(&before, &mut target.bytes(), &region);
        self.lane.call(|| self.device.copy(source.buffer, target.buffer, &region))
    }

    fn fill(&mut self) -> Result<()> {
        let (target, value) = (self.any_slot(), self.random.u8(..));
        let range = self.any_range(target.len());
        target.bytes()[range.clone()].fill(value);
        self.lane
            .call(|| self.device.fill(target.buffer, range.start as u64, range.len() as u64, value))
    }

    /// Two to five stages, through intermediates that are freed as soon as they have been passed.
    fn pipeline(&mut self) -> Result<()> {
        let [first, second, output] = [(); 3].map(|()| self.any_slot());
        let words = first.words().min(second.words()).min(output.words());
        if words == 0 {
            return Ok(());
        }
        let axpy = match self.axpy {
            Some(axpy) => axpy,
            None => *self.axpy.insert(Axpy::load(self.lane, &self.device)?),
        };
        let contents = |slot: &Slot| slot.bytes()[slot.origin()..][..words * 4].to_vec();
        let mut inputs = [&first, &second].map(|slot| (slot.binding(), contents(slot)));
        let mut intermediate = None;
        for stages_left in (0..self.random.usize(2..=5)).rev() {
            let allocate = || self.lane.call(|| self.device.allocate(words as u64 * 4));
            let next = (stages_left > 0).then(allocate).transpose()?;
            let target = next.map_or(output.binding(), Binding::from);
            // With an even factor, one plus it is odd, so no stage loses a bit of its input.
            let factor = self.random.u32(..) & !1;
            let bindings = [inputs[0].0, inputs[1].0, target];
            self.lane.call(|| axpy.launch(&self.device, bindings, words as u32, factor))?;
            count(&self.lane.tally.launches, 1);
            if let Some(passed) = std::mem::replace(&mut intermediate, next) {
                self.lane.call(|| self.device.free(passed))?;
            }
            let result = (target, Axpy::on_cpu(&inputs[0].1, &inputs[1].1, factor));
            inputs = [result.clone(), result];
        }
        output.bytes()[output.origin()..][..words * 4].copy_from_slice(&inputs[0].1);
        Ok(())
    }

    fn unload(&mut self) -> Result<()> {
        let Some(axpy) = self.axpy.take() else { return Ok(()) };
        self.lane.call(|| self.device.destroy_program(axpy.program))
    }

    /// Each must fail, and later checks show that it changed nothing.
    fn bad_calls(&mut self) -> Result<()> {
        let slot = self.any_slot();
        let (device, length) = (&self.device, slot.len() as u64);
        let stale = self.lane.call(|| device.view(slot.buffer, 0, length))?;
        self.lane.call(|| device.free(stale))?;
        ensure!(device.fill(stale, 0, length, 1).is_err(), "a freed view was filled");
        ensure!(device.free(stale).is_err(), "a view was freed twice");
        ensure!(device.fill(slot.buffer, 0, length + 1, 1).is_err(), "a fill passed the end");
        ensure!(device.view(slot.buffer, 1, length).is_err(), "a view passed the end");
        let shifted = Region::contiguous(0, 1, length);
        ensure!(device.copy(slot.buffer, slot.buffer, &shifted).is_err(), "a copy passed the end");
        Ok(())
    }
}
