//! The open devices of one API.
//!
//! A device stays open from its first use until `halide_device_release`. Each opening has a serial
//! number, so that buffers and kernels of a closed device are recognized.

use crate::abi::error::{Error, Result, bail};
use maar_host::{Buffer, Device, Program};
use maar_os::threads;
use maar_plugin_abi::{MAAR_INVALID_STATE, MaarNativeDevice};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

pub(crate) const MOST_DEVICES: usize = 16;

/// The application's own device, under the application's lock.
pub(crate) struct Lease {
    pub native: MaarNativeDevice,
    /// Whatever else the application wants back at release.
    pub token: u64,
}

/// The programs on one device.
#[derive(Default)]
pub(crate) struct LoadedPrograms {
    /// By their module's id and their index in it.
    pub programs: BTreeMap<(u64, usize), Program>,
    /// The cache's count of evictions when those of evicted modules were last destroyed.
    pub evictions: u64,
}

pub(crate) struct Open {
    pub device: Device,
    pub serial: u64,
    /// Whether the application made it.
    pub adopted: bool,
    /// Set while it stays open only for the buffers that outlived its release.
    pub released: AtomicBool,
    pub programs: Mutex<LoadedPrograms>,
    /// The queue that it was last given, once calls bring their own. The lock keeps one call's work
    /// from going to another's queue.
    pub queue: Option<Mutex<u64>>,
}

impl Open {
    /// A new buffer takes back the device's release.
    #[inline]
    pub(crate) fn note_buffer(&self) {
        if self.released.load(Relaxed) {
            self.released.store(false, Relaxed);
        }
    }

    /// Frees memory, which goes back to the driver unless it may be used again. Says whether the
    /// device was released, and so may be due to close.
    #[inline]
    pub(crate) fn free(&self, buffer: Buffer, is_wrapped: bool, reuse: bool) -> Result<bool> {
        self.device.free(buffer)?;
        if !reuse {
            self.device.trim()?;
        } else if is_wrapped {
            // The application may destroy its memory as soon as this returns.
            self.device.sync()?;
        }
        Ok(self.released.load(Relaxed))
    }
}

struct DeviceSlot {
    /// Calls read it. Closing, and an application that borrows the queue, write it.
    gate: RwLock<Option<Open>>,
    /// The thread that has borrowed the queue, or 0.
    borrower: AtomicUsize,
}

pub(crate) struct Devices {
    slots: [DeviceSlot; MOST_DEVICES],
    /// The serial number of each slot's device, or 0. Apart, because CUDA reads all at each launch.
    serials: [AtomicU64; MOST_DEVICES],
    /// For each requested number from -1 on, the serial number that served it last.
    served: [AtomicU64; MOST_DEVICES + 1],
    known: Mutex<Known>,
}

/// Changes only as devices open. Entries of closed devices are dropped then.
struct Known {
    openings: u64,
    /// The serial numbers of Maar's own devices, by index.
    own: Vec<(usize, u64)>,
    /// Those of the devices that the application knows, by the driver's device and queue.
    native: Vec<([u64; 2], u64)>,
}

/// The device that a call works on.
#[derive(Clone, Copy)]
pub(crate) enum Which {
    /// The application's, or else the one that the call asks for. It is opened if need be.
    Current,
    Serial(u64),
}

pub(crate) fn slot_of(serial: u64) -> usize {
    serial as usize % MOST_DEVICES
}

impl Devices {
    pub(crate) const fn new() -> Self {
        Self {
            slots: [const { DeviceSlot { gate: RwLock::new(None), borrower: AtomicUsize::new(0) } };
                MOST_DEVICES],
            serials: [const { AtomicU64::new(0) }; MOST_DEVICES],
            served: [const { AtomicU64::new(0) }; MOST_DEVICES + 1],
            known: Mutex::new(Known { openings: 0, own: Vec::new(), native: Vec::new() }),
        }
    }

    #[inline]
    pub(crate) fn is_open(&self, serial: u64) -> bool {
        serial != 0 && self.serials[slot_of(serial)].load(Acquire) == serial
    }

    pub(crate) fn serials(&self) -> impl Iterator<Item = u64> {
        self.serials.iter().map(|serial| serial.load(Acquire)).filter(|&serial| serial != 0)
    }

    /// Keeps a device open, unless it is closed already.
    #[inline]
    fn admit(&self, serial: u64) -> Option<Admitted<'_>> {
        let slot = &self.slots[slot_of(serial)];
        let borrower = slot.borrower.load(Relaxed);
        let guard = (borrower == 0 || borrower != threads::token()).then(|| slot.gate.read());
        // SAFETY: this thread holds the gate, for reading or as the borrower, which doesn't write.
        let open = unsafe { &*slot.gate.data_ptr() };
        open.as_ref().filter(|open| open.serial == serial).map(|open| Admitted { open, guard })
    }

    /// Runs `body` on a device, unless it is closed.
    #[inline]
    pub(crate) fn enter<T>(&self, serial: u64, body: impl FnOnce(&Open) -> Result<T>) -> Result<T> {
        self.admit(serial).ok_or_else(closed)?.run(body)
    }

    /// Gives the driver's device, after which a lease of it finds this one.
    pub(crate) fn publish(&self, serial: u64) -> Result<u64> {
        if let Some(entry) = self.known.lock().native.iter().find(|entry| entry.1 == serial) {
            return Ok(entry.0[0]);
        }
        let native = self.enter(serial, |open| open.device.export_device())?;
        self.known.lock().note_native([native.device, native.queue], serial);
        Ok(native.device)
    }

    /// Keeps other threads' calls out of a device until `give_back`, and gives its objects.
    pub(crate) fn borrow_queue(&self, serial: u64) -> Result<MaarNativeDevice> {
        let slot = &self.slots[slot_of(serial)];
        if slot.borrower.load(Relaxed) == threads::token() {
            bail!("this thread has acquired the context already; release it first");
        }
        let native = self.enter(serial, |open| open.device.export_device())?;
        self.known.lock().note_native([native.device, native.queue], serial);
        let gate = slot.gate.write();
        gate.as_ref().filter(|open| open.serial == serial).ok_or_else(closed)?.device.flush()?;
        slot.borrower.store(threads::token(), Relaxed);
        std::mem::forget(gate);
        Ok(native)
    }

    pub(crate) fn give_back(&self) {
        for slot in self.slots.iter().filter(|slot| slot.borrower.load(Relaxed) == threads::token())
        {
            slot.borrower.store(0, Relaxed);
            // SAFETY: this thread forgot the guard in `borrow_queue`.
            unsafe { slot.gate.force_unlock_write() };
        }
    }

    /// Gives a device its [`Open::queue`], after the calls that entered without that lock.
    #[inline]
    pub(crate) fn let_queue_change(&self, serial: u64, current: u64) -> Result<()> {
        if !self.enter(serial, |open| Ok(open.queue.is_some()))? {
            let mut gate = self.slots[slot_of(serial)].gate.write();
            let open = gate.as_mut().filter(|open| open.serial == serial).ok_or_else(closed)?;
            open.queue.get_or_insert(Mutex::new(current));
        }
        Ok(())
    }

    /// Closes a device if `ready` says so, with no call in it.
    pub(crate) fn close_if(&self, serial: u64, ready: impl FnOnce(&Open) -> bool) -> Result<()> {
        let slot = &self.slots[slot_of(serial)];
        if slot.borrower.load(Relaxed) == threads::token() {
            bail!("the device can't be released while this thread holds its context");
        }
        let mut gate = slot.gate.write();
        let Some(open) = gate.take_if(|open| open.serial == serial && ready(open)) else {
            return Ok(());
        };
        self.serials[slot_of(serial)].store(0, Release);
        open.device.close()
    }

    /// Runs `body` on the device that `current` gives, which another thread may release meanwhile.
    #[inline]
    pub(crate) fn enter_current<T>(
        &self,
        current: impl Fn() -> Result<u64>,
        body: impl FnOnce(&Open) -> Result<T>,
    ) -> Result<T> {
        loop {
            if let Some(admitted) = self.admit(current()?) {
                return admitted.run(body);
            }
        }
    }

    /// The open device that a request for this number was last served by.
    #[inline]
    pub(crate) fn served(&self, requested: i32) -> Option<u64> {
        let serial = self.served.get(requested.wrapping_add(1) as usize)?.load(Relaxed);
        self.is_open(serial).then_some(serial)
    }

    /// Serves a request by the device of an index, which `open` opens if need be.
    pub(crate) fn serve(
        &self,
        requested: i32,
        index: usize,
        open: impl FnOnce() -> Result<Device>,
    ) -> Result<u64> {
        let mut known = self.known.lock();
        let serial = match self.find(&known.own, index) {
            Some(serial) => serial,
            None => {
                let serial = self.insert(&mut known, open()?, false)?;
                known.own.push((index, serial));
                serial
            }
        };
        if let Some(served) = self.served.get(requested.wrapping_add(1) as usize) {
            served.store(serial, Relaxed);
        }
        Ok(serial)
    }

    pub(crate) fn adopt(&self, device: Device, lease: &Lease) -> Result<u64> {
        let mut known = self.known.lock();
        let serial = self.insert(&mut known, device, true)?;
        known.note_native([lease.native.device, lease.native.queue], serial);
        Ok(serial)
    }

    fn insert(&self, known: &mut Known, device: Device, adopted: bool) -> Result<u64> {
        known.own.retain(|&(_, serial)| self.is_open(serial));
        known.native.retain(|&(_, serial)| self.is_open(serial));
        let Some(at) = self.serials.iter().position(|serial| serial.load(Acquire) == 0) else {
            bail!("{MOST_DEVICES} devices are open; release one with halide_device_release");
        };
        known.openings += 1;
        let serial = known.openings * MOST_DEVICES as u64 + at as u64;
        let (released, programs, queue) = Default::default();
        *self.slots[at].gate.write() =
            Some(Open { device, serial, adopted, released, programs, queue });
        self.serials[at].store(serial, Release);
        Ok(serial)
    }

    /// The open device that a lease stands for.
    pub(crate) fn leased(&self, lease: &Lease) -> Option<u64> {
        self.find(&self.known.lock().native, [lease.native.device, lease.native.queue])
    }

    fn find<K: PartialEq>(&self, entries: &[(K, u64)], key: K) -> Option<u64> {
        entries.iter().find(|entry| entry.0 == key && self.is_open(entry.1)).map(|entry| entry.1)
    }
}

struct Admitted<'a> {
    open: &'a Open,
    /// `None` on the thread that has borrowed the queue.
    guard: Option<RwLockReadGuard<'a, Option<Open>>>,
}

impl Admitted<'_> {
    #[inline]
    fn run<T>(self, body: impl FnOnce(&Open) -> Result<T>) -> Result<T> {
        let result = body(self.open);
        if self.guard.is_none() {
            // Or the plugin would submit the work later, while the application uses the queue.
            self.open.device.flush()?;
        }
        result
    }
}

impl Known {
    fn note_native(&mut self, key: [u64; 2], serial: u64) {
        if !self.native.contains(&(key, serial)) {
            self.native.push((key, serial));
        }
    }
}

#[cold]
fn closed() -> Error {
    let message = "the buffer's device was released; free the buffer's device side to use it again";
    Error::new(MAAR_INVALID_STATE, message)
}
