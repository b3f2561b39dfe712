//! The real device and its thread, over a back end that is as late as it may be, in many interleavings.

use super::*;
use crate::abi::Region;
use crate::{Batch, Bound, Code, Compiled, Geometry, Limits, Mapping, MemoryKind, Progress, Queue};
use crate::{Signature, Submission, Submitted, Ticket};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::thread;
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

const MEMORY_BYTES: u64 = 1 << 20;

struct Model(Description, Arc<Faults>);
type Bytes = Arc<[AtomicU8]>;

struct Late {
    faults: Arc<Faults>,
    submitted: AtomicU64,
    completed: AtomicU64,
    copies: Mutex<VecDeque<(Ticket, [Bytes; 2], Region)>>,
}

fn start(bytes: &Bytes) -> *mut u8 {
    bytes.as_ptr().cast_mut().cast()
}

impl Queue<Model> for Arc<Late> {
    fn submit(
        &mut self,
        Submission { ticket, batch, resources, .. }: Submission<Model>,
    ) -> Result<Submitted> {
        thread::yield_now();
        self.faults.call("submit")?;
        let mut copies = self.copies.lock();
        assert!(self.submitted.swap(ticket, Relaxed) < ticket, "a batch came late, or twice");
        for command in &batch.commands {
            if let Command::Copy { source, target, region } = command {
                copies.push_back((
                    ticket,
                    [source, target].map(|&id| resources.memory(id).clone()),
                    region.clone(),
                ));
            }
        }
        Ok(Submitted::default())
    }

    fn timings(&mut self, _: Ticket, _: &Batch) -> Result<Vec<std::ops::Range<u64>>> {
        unreachable!("nothing is timed")
    }
}

impl Progress for Late {
    fn poll(&self) -> Result<Ticket> {
        Ok(self.completed.load(Relaxed))
    }

    fn wait(&self, ticket: Ticket, _: Duration) -> Result<bool> {
        let mut copies = self.copies.lock();
        assert!(ticket <= self.submitted.load(Relaxed), "the wait would never end");
        while let Some((_, [source, target], region)) = copies.pop_front_if(|copy| copy.0 <= ticket)
        {
            // SAFETY: the core checked the region, and shuttle runs one thread at a time.
            unsafe { region.copy(start(&source), start(&target)) };
        }
        self.completed.fetch_max(ticket, Relaxed);
        Ok(true)
    }
}

impl Backend for Model {
    type Queue = Arc<Late>;
    type Progress = Late;
    type Memory = Bytes;
    type Program = ();
    type Kernel = ();
    type Variant = ();
    type Pipeline = ();
    type Export = ();

    fn description(&self) -> &Description {
        &self.0
    }

    fn free_memory(&self) -> Option<u64> {
        None
    }

    fn allocate(&self, _: MemoryKind, bytes: u64) -> Result<Bytes> {
        // SAFETY: zero is a valid byte.
        Ok(unsafe { Arc::new_zeroed_slice(bytes as usize).assume_init() })
    }

    fn mapping(&self, memory: &Bytes) -> Option<Mapping> {
        // SAFETY: the bytes are atomics, and so writable.
        NonNull::new(start(memory)).map(|start| unsafe { Mapping::new(start) })
    }

    unsafe fn import(&self, _: NonNull<u8>, _: u64) -> Result<Bytes> {
        unreachable!("no memory is registered")
    }

    fn load(&self, _: &Code) -> Result<()> {
        Ok(())
    }

    fn kernel(&self, _: &(), _: &Signature) -> Result<()> {
        Ok(())
    }

    fn variant(&self, _: &(), _: &Signature, _: &[Bound], _: &Geometry) -> Result<()> {
        Ok(())
    }

    fn compile(
        &self,
        _: &(),
        _: &Signature,
        _: (),
        _: &[(u32, u32)],
        _: bool,
    ) -> Result<Compiled<()>> {
        Ok(Compiled::ready((), Default::default()))
    }

    fn open_queue(&self, _: QueueKind) -> Result<(Arc<Late>, Arc<Late>)> {
        let (faults, copies) = (Arc::clone(&self.1), Mutex::default());
        let late = Arc::new(Late { faults, submitted: 0.into(), completed: 0.into(), copies });
        Ok((Arc::clone(&late), late))
    }
}

fn counter(device: &Device<Model>, name: &str) -> u64 {
    device.counters().into_iter().find(|counter| counter.0 == name).unwrap().1
}

/// Runs `test` in many interleavings, and checks that the timer's thread had a part in some.
fn explore(settings: &'static [(&str, &str)], test: fn(&Arc<Device<Model>>)) {
    let in_background = Arc::new(AtomicU64::new(0));
    let sum = Arc::clone(&in_background);
    let run = move || {
        let limits = Limits {
            allocation_bytes: MEMORY_BYTES,
            memory_bytes: MEMORY_BYTES,
            ..Limits::default()
        };
        let description =
            Description { limits, spin: Duration::from_nanos(1), ..Description::default() };
        let pairs = settings.iter().map(|&(key, value)| (key.into(), value.into()));
        let settings = Settings::default().with(pairs.collect());
        let device = Arc::new(
            Device::new(&settings, false, |faults| Ok(Model(description, faults))).unwrap(),
        );
        let timer = Timer::start(&device).unwrap();
        test(&device);
        drop(timer);
        sum.fetch_add(counter(&device, "background_submits"), Relaxed);
    };
    let mut config = shuttle::Config::new();
    config.stack_size = 1 << 20;
    shuttle::Runner::new(RandomScheduler::new_from_seed(1, 200), config.clone()).run(run.clone());
    shuttle::Runner::new(PctScheduler::new_from_seed(1, 3, 100), config).run(run);
    assert!(in_background.load(Relaxed) > 0);
}

fn retried<T>(mut call: impl FnMut() -> Result<T>) -> T {
    loop {
        match call() {
            Err(Error::OutOfMemory(text)) if text.contains("injected") => {}
            outcome => return outcome.unwrap(),
        }
    }
}

/// Passes a byte along a buffer, one copy for each step.
fn chain(device: &Device<Model>, value: u8, steps: u64) -> MaarBuffer {
    let buffer = retried(|| device.allocate(256, 0));
    // SAFETY: the region is the one byte.
    retried(|| unsafe { device.write(&value, buffer, &Region::contiguous(0, 0, 1)) });
    (0..steps)
        .for_each(|i| retried(|| device.copy(buffer, buffer, &Region::contiguous(i, i + 1, 1))));
    buffer
}

fn two_callers(device: &Arc<Device<Model>>) {
    let callers = [1, 2].map(|value| {
        let device = Arc::clone(device);
        thread::spawn(move || {
            let (buffer, mut last) = (chain(&device, value, 70), 0);
            if value == 1 {
                retried(|| device.wait(device.flush()?, Duration::MAX));
                retried(|| device.trim());
            }
            // SAFETY: the region is the one byte.
            retried(|| unsafe {
                device.read(buffer, &raw mut last, &Region::contiguous(70, 0, 1))
            });
            assert_eq!(last, value);
            device.free(buffer).unwrap();
        })
    });
    callers.into_iter().for_each(|caller| caller.join().unwrap());
}

#[test]
fn callers_and_the_timer_keep_the_order_and_never_deadlock() {
    explore(&[], two_callers);
}

#[test]
fn a_batch_that_failed_on_any_thread_goes_once() {
    explore(&[("fault_every", "3")], two_callers);
}

#[test]
fn the_timer_never_sleeps_on_waiting_work() {
    explore(&[], |device| {
        for _ in 0..2 {
            while !device.state.lock().timer.is_asleep() {
                thread::yield_now();
            }
            chain(device, 1, 1);
            while device.state.lock().schedule.has_work() {
                thread::yield_now();
            }
        }
    });
}
