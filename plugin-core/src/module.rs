//! A plugin's one module: its uses, its driver and its open devices.

use crate::abi::{MaarDevice, MaarNativeDevice};
use crate::device::{Device, Timer};
use crate::process::{self, Stage};
use crate::{Backend, Description, Driver, Error, Loan, Result, Settings};
use parking_lot::{Mutex, RwLock};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

const MOST_DEVICES: usize = 64;
/// How long the exit waits for calls and work in flight.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);

pub struct Module<D: Driver> {
    /// Uses taken by `use_module`. It changes under the lock of `started`.
    callers: AtomicU64,
    started: Mutex<Option<Started<D>>>,
    /// A call holds its device's slot for reading, which is the use that a call in flight holds.
    slots: [RwLock<Option<Open<D::Backend>>>; MOST_DEVICES],
}

struct Started<D> {
    settings: Settings,
    driver: Option<D>,
}

struct Open<B: Backend> {
    handle: MaarDevice,
    // Declared first, so that its thread has let go of the device when that is dropped.
    timer: Mutex<Option<Timer>>,
    device: Arc<Device<B>>,
}

/// What a call does once the driver is out of reach, in a forked child or during the exit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// It fails.
    Driver,
    /// It has nothing left to do, and succeeds.
    Release,
    /// It still works during the exit.
    State,
}

impl<D: Driver> Default for Module<D> {
    fn default() -> Self {
        Self::new()
    }
}

impl<D: Driver> Module<D> {
    pub const fn new() -> Self {
        Self {
            callers: AtomicU64::new(0),
            started: Mutex::new(None),
            slots: [const { RwLock::new(None) }; MOST_DEVICES],
        }
    }

    /// `start` runs if this use starts the module, and gives the settings.
    pub(crate) fn take_use(
        &self,
        start: impl FnOnce() -> Result<Vec<(String, String)>>,
    ) -> Result<()> {
        check_stage()?;
        let mut started = self.started.lock();
        if started.is_none() {
            *started = Some(Started { settings: Settings::default().with(start()?), driver: None });
        }
        self.callers.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }

    pub(crate) fn release_use(&self) -> Result<()> {
        if process::stage() != Stage::Running {
            return Ok(());
        }
        let started = self.started.lock();
        let fewer =
            self.callers.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |n| n.checked_sub(1));
        drop(started);
        fewer.map_err(|_| {
            Error::InvalidState("release_module was called more often than use_module")
        })?;
        self.stop_if_unused();
        Ok(())
    }

    pub(crate) fn uses(&self) -> u64 {
        let held = if process::stage() == Stage::Forked { 0 } else { self.held_by_devices() };
        self.callers.load(Ordering::SeqCst) + held
    }

    fn held_by_devices(&self) -> u64 {
        self.slots.iter().filter_map(|slot| Some(slot.read().as_ref()?.device.uses())).sum()
    }

    /// Call this after giving back any kind of use.
    #[inline]
    pub(crate) fn stop_if_unused(&self) {
        if self.callers.load(Ordering::SeqCst) == 0 && process::stage() == Stage::Running {
            self.try_to_stop();
        }
    }

    #[cold]
    fn try_to_stop(&self) {
        let mut started = self.started.lock();
        if started.is_none() || self.uses() > 0 {
            return;
        }
        // Calls in flight end first, and may have made buffers.
        let mut slots: Vec<_> = self.slots.iter().map(RwLock::write).collect();
        if slots.iter().any(|slot| slot.as_ref().is_some_and(|open| open.device.uses() > 0)) {
            return;
        }
        slots.iter_mut().for_each(|slot| **slot = None);
        *started = None;
        process::set_driver_started(false);
        tracing::info!("the module stopped");
        crate::log::disconnect();
    }

    fn with_started<T>(&self, work: impl FnOnce(&mut Started<D>) -> Result<T>) -> Result<T> {
        check_stage()?;
        let not_started = Error::InvalidState("the module is not in use; call use_module first");
        work(self.started.lock().as_mut().ok_or(not_started)?)
    }

    pub(crate) fn devices(&self) -> Result<Vec<Description>> {
        self.with_started(|started| {
            let settings = started.settings.clone();
            started.driver()?.devices(&settings)
        })
    }

    pub(crate) fn describe(&self, index: u32) -> Result<Description> {
        pick(self.devices()?, index)
    }

    pub(crate) fn open(&self, index: u32, overrides: Vec<(String, String)>) -> Result<MaarDevice> {
        self.with_started(|started| {
            let settings = started.settings.with(overrides);
            let driver = started.driver()?;
            pick(driver.devices(&settings)?, index)?;
            self.install(Device::new(&settings, false, |faults| {
                driver.open(index as usize, &settings, faults)
            })?)
        })
    }

    /// # Safety
    /// As for [`Driver::adopt`].
    pub(crate) unsafe fn adopt(
        &self,
        native: &MaarNativeDevice,
        overrides: Vec<(String, String)>,
    ) -> Result<MaarDevice> {
        self.with_started(|started| {
            let settings = started.settings.with(overrides);
            process::set_driver_started(true);
            // SAFETY: the caller's promise.
            self.install(Device::new(&settings, true, |faults| unsafe {
                D::adopt(native, &settings, faults)
            })?)
        })
    }

    /// # Safety
    /// As for [`Driver::join`].
    pub(crate) unsafe fn join(
        &self,
        loan: &Loan,
        overrides: Vec<(String, String)>,
    ) -> Result<MaarDevice> {
        self.with_started(|started| {
            let settings = started.settings.with(overrides);
            if !settings.allows("handover")? {
                return Err(Error::Unsupported("the setting `disable` lists handover".into()));
            }
            process::set_driver_started(true);
            // SAFETY: the caller keeps the lent device open.
            let join = |faults| unsafe { D::join(loan, &settings, faults) };
            self.install(Device::new(&settings, loan.is_adopted(), join)?.await_inventory()?)
        })
    }

    /// Runs under the lock of `started`, so no other thread takes the same slot.
    fn install(&self, device: Device<D::Backend>) -> Result<MaarDevice> {
        let vacant =
            self.slots.iter().position(|slot| slot.try_read().is_some_and(|slot| slot.is_none()));
        let index = vacant.ok_or_else(|| {
            Error::LimitExceeded(format!("at most {MOST_DEVICES} devices can be open"))
        })?;
        let handle = crate::handles::draw_generations(1).start * MOST_DEVICES as u64 + index as u64;
        let device = Arc::new(device);
        let timer = Mutex::new(Timer::start(&device)?);
        *self.slots[index].write() = Some(Open { handle, timer, device });
        Ok(handle)
    }

    pub(crate) fn close(&self, handle: MaarDevice) -> Result<()> {
        if process::stage() != Stage::Running {
            return Ok(());
        }
        // Under this lock, so that the module can't stop its driver while the device goes.
        let started = self.started.lock();
        let open = self.slot(handle).write().take_if(|open| open.handle == handle);
        drop(open.ok_or(Error::InvalidHandle { kind: "device", handle })?);
        drop(started);
        self.stop_if_unused();
        Ok(())
    }

    #[inline]
    fn slot(&self, handle: MaarDevice) -> &RwLock<Option<Open<D::Backend>>> {
        &self.slots[handle as usize % MOST_DEVICES]
    }

    /// Makes a call on a device.
    #[inline]
    pub(crate) fn call(
        &self,
        handle: MaarDevice,
        need: Need,
        work: impl FnOnce(&Device<D::Backend>) -> Result<()>,
    ) -> Result<()> {
        // A forked child may have inherited held locks, so it takes none.
        if process::stage() != Stage::Forked {
            let slot = self.slot(handle).read();
            if process::stage() == Stage::Running || need == Need::State {
                let open = slot.as_ref().filter(|open| open.handle == handle);
                let device = &open.ok_or(Error::InvalidHandle { kind: "device", handle })?.device;
                return catch_unwind(AssertUnwindSafe(|| work(device))).unwrap_or_else(|panic| {
                    device.note_panic();
                    Err(Error::from_panic(&*panic))
                });
            }
        }
        if need == Need::Release { Ok(()) } else { check_stage() }
    }

    /// Lets the work in flight finish while the driver is surely whole.
    pub(crate) fn drain(&self) {
        self.each_open(|open| open.device.before_exit(true, EXIT_PATIENCE));
    }

    /// Ends all use of the driver, and destroys nothing: the process is about to.
    pub(crate) fn exit(&self) {
        if process::stage() != Stage::Running {
            return;
        }
        process::begin_exit();
        for slot in &self.slots {
            drop(slot.try_write_for(EXIT_PATIENCE));
        }
        self.each_open(|open| drop(open.timer.lock().take()));
        self.each_open(|open| open.device.before_exit(false, EXIT_PATIENCE));
    }

    fn each_open(&self, work: impl Fn(&Open<D::Backend>)) {
        if process::stage() != Stage::Forked {
            let slots = self.slots.iter().filter_map(|slot| slot.try_read_for(EXIT_PATIENCE));
            slots.for_each(|slot| slot.iter().for_each(&work));
        }
    }
}

impl<D: Driver> Started<D> {
    fn driver(&mut self) -> Result<&D> {
        let driver = match self.driver.take() {
            Some(driver) => driver,
            None => D::start(&self.settings)?,
        };
        process::set_driver_started(true);
        Ok(self.driver.insert(driver))
    }
}

fn pick(mut devices: Vec<Description>, index: u32) -> Result<Description> {
    if (index as usize) < devices.len() {
        return Ok(devices.swap_remove(index as usize));
    }
    let choices: Vec<_> =
        devices.iter().enumerate().map(|(i, d)| format!("{i} ({})", d.name)).collect();
    let choices = if choices.is_empty() { "none".to_owned() } else { choices.join(", ") };
    Err(Error::NoDevice(format!("there is no device {index}. Devices: {choices}")))
}

fn check_stage() -> Result<()> {
    match process::stage() {
        Stage::Running => Ok(()),
        Stage::Forked => Err(Error::InvalidState(
            "this process was forked after its parent started the GPU driver, which a child can't \
             use. Fork before the first GPU call, or start workers with \"spawn\".",
        )),
        Stage::Exiting => {
            process::let_exit_finish();
            Err(Error::InvalidState("the process is exiting, and the GPU driver may be gone"))
        }
    }
}
