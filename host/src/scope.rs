//! The devices that are recorded, timed and counted together.

use crate::abi::MAAR_UNSUPPORTED;
use crate::device::{Gate, state::State};
use crate::fork;
use crate::observe::Observers;
use crate::pages::PagesByAddress;
use crate::raw::{RawDevice, Settings};
use crate::trace::Call;
use crate::{Device, Result, Session, Stats, environment, process};
use parking_lot::{Mutex, MutexGuard};
use std::sync::{Arc, LazyLock};

/// The devices that are recorded, timed and counted together: those of all [shared](Session::shared)
/// sessions, or those of the sessions [loaded in](Session::load_in) a new scope.
#[derive(Clone, Default)]
pub struct Scope(Arc<Mutex<Members>>);

/// Its lock comes after a session's and before any gate.
#[derive(Default)]
pub(crate) struct Members {
    pub(crate) devices: Vec<Member>,
    pub(crate) observers: Observers,
    pub(crate) host_memory: PagesByAddress,
    /// What closed devices counted, and the swaps.
    pub(crate) history: Stats,
}

/// An open device.
#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) id: u64,
    pub(crate) session: Session,
    pub(crate) gate: Arc<Gate>,
}

impl Members {
    pub(crate) fn each_device(&self, mut visit: impl FnMut(&State)) {
        for member in &self.devices {
            member.gate.read().iter().for_each(&mut visit);
        }
    }
}

impl Scope {
    /// The scope of the shared sessions.
    pub fn process() -> &'static Self {
        static PROCESS: LazyLock<Scope> = LazyLock::new(Scope::default);
        &PROCESS
    }

    pub(crate) fn is_process(&self) -> bool {
        Arc::ptr_eq(&self.0, &Self::process().0)
    }

    pub(crate) fn members(&self) -> Result<MutexGuard<'_, Members>> {
        fork::check()?;
        Ok(self.0.lock())
    }

    /// Its counters. Asking loads no plugin. A forked child that can't use its parent's devices
    /// gets zeros.
    pub fn stats(&self) -> Stats {
        self.try_stats().0
    }

    /// The counters, and whether every device that keeps any gave them.
    pub(crate) fn try_stats(&self) -> (Stats, bool) {
        if fork::is_stranded() {
            return (Stats::default(), false);
        }
        let shared = if self.is_process() { process::sessions() } else { Vec::new() };
        let members = self.0.lock();
        let (mut stats, mut whole) = (members.history.clone(), true);
        members.each_device(|state| match state.counters() {
            Ok(counters) => stats.add(counters),
            Err(error) => whole &= error.status == MAAR_UNSUPPORTED,
        });
        let sessions = members.devices.iter().map(|member| &member.session).chain(&shared);
        let mut plugins: Vec<_> = sessions.map(Session::plugin).collect();
        stats.build_id = plugins.first().map_or("", |plugin| plugin.build_id()).into();
        plugins.sort_by_key(|plugin| std::ptr::from_ref(plugin.image));
        plugins.dedup_by(|a, b| a.is_same_build(b));
        let uses = plugins.iter().map(|plugin| plugin.module_uses()).sum();
        stats.counters.insert("module_uses".into(), uses);
        (stats, whole)
    }

    /// Waits for each device's work, and returns unused memory to the drivers.
    pub fn trim(&self) -> Result<()> {
        let devices = self.members()?.devices.clone();
        let mut outcome = Ok(());
        for member in devices {
            let gate = member.gate.read();
            let Some(state) = &*gate else { continue };
            let trim = &mut |state: &State| state.raw.trim().map(|()| 0);
            match state.observers.observe(state, &Call::Trim.into(), trim) {
                Err(error) if error.status != MAAR_UNSUPPORTED => outcome = outcome.and(Err(error)),
                _ => {}
            }
        }
        outcome
    }

    /// Takes in the device that `open` gives.
    pub(crate) fn open(
        &self,
        session: &Session,
        index: Option<u32>,
        settings: &Settings,
        open: impl FnOnce() -> Result<RawDevice>,
    ) -> Result<Device> {
        let mut members = self.members()?;
        let id = crate::session::next_id();
        let open = || open().map(|raw| State::new(raw, id, index, settings.clone()));
        let mut state = members.observers.open(session, index, settings, open)?;
        state.raw.register_only(&members.host_memory);
        members.observers.attach(&mut state);
        let gate = Arc::new(Gate::new(Some(state)));
        members.devices.push(Member { id, session: session.clone(), gate: gate.clone() });
        drop(members);
        if self.is_process() {
            environment::opened();
        }
        Ok(Device::new(session.clone(), id, gate))
    }

    pub(crate) fn close(&self, id: u64) -> Result<()> {
        let Ok(mut members) = self.members() else { return Ok(()) };
        let Some(place) = members.devices.iter().position(|member| member.id == id) else {
            return Ok(());
        };
        let Some(mut state) = members.devices.remove(place).gate.write().take() else {
            return Ok(());
        };
        if members.observers.is_timing() && state.index.is_some() {
            // A lost device has no more spans to give, and closes all the same.
            let _ = state.raw.drain();
        }
        members.history.retire(state.counters().unwrap_or_default());
        let observers = members.observers.clone();
        drop(members);
        let closed = observers.close(state.id, || state.raw.close());
        drop(state);
        if observers.reported {
            environment::after_call(true);
        }
        closed
    }
}
