//! Hot swap, as a transaction.
//!
//! While the old build serves, the new one opens a *successor* for each device, builds the programs
//! and imports the memory, or else copies the large buffers. Then calls pause, and the successors
//! catch up with what they did meanwhile. No byte of the old devices has changed so far, so any
//! failure just drops the successors. The switch can't fail.

mod contents;
mod imports;
mod successor;
pub(crate) mod watch;

use crate::abi::MAAR_INVALID_STATE;
use crate::device::Gate;
use crate::device::buffers::{Family, Sharing};
use crate::device::state::State;
use crate::fork::Hazard;
use crate::raw::ModuleUse;
use crate::scope::{Member, Members};
use crate::{Error, Plugin, Result, Session, environment};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use successor::Successor;

/// Allocations from this size on are copied before the pause.
const AHEAD_BYTES: u64 = 1 << 20;

/// Has a device note which allocations change, for as long as it lives.
struct Tracking(Arc<Gate>);

impl Tracking {
    /// Also gives the large allocations as they are at its start, unless there are none.
    fn begin(gate: &Arc<Gate>) -> Option<(Self, Vec<Family>)> {
        gate.read().as_ref()?.buffers.placements().find(|b| b.root_bytes >= AHEAD_BYTES)?;
        let mut guard = gate.write();
        let state = guard.as_mut()?;
        state.changed = Some(Default::default());
        let mut families = state.buffers.families();
        families.retain(|family| family.reachable_bytes() >= AHEAD_BYTES);
        Some((Self(gate.clone()), families))
    }
}

impl Drop for Tracking {
    fn drop(&mut self) {
        // The switch ends it too, which spares calls another pause.
        let running = self.0.read().as_ref().is_some_and(|state| state.changed.is_some());
        if running && let Some(state) = &mut *self.0.write() {
            state.changed = None;
        }
    }
}

impl Session {
    /// Moves every device, with its programs, buffers and contents, to another build of the
    /// plugin. Handles stay valid, and other threads' calls pause while the contents move.
    ///
    /// If it fails, the old build goes on serving. It is refused while the application holds a
    /// native handle. Where memory can't be handed over, the device needs room for two copies.
    pub fn swap(&self, name_or_path: impl AsRef<OsStr>) -> Result<()> {
        self.swap_to(self.load_build(name_or_path.as_ref())?)
    }

    /// Moves every open device to the device of that index, as [`swap`](Self::swap) does.
    pub fn move_to_device(&self, index: u32) -> Result<()> {
        self.replace(None, Some(index))
            .map_err(|error| error.during(format_args!("can't move to device {index}")))
    }

    /// Loads a build for this session, with the settings that it was itself loaded with.
    pub(crate) fn load_build(&self, name_or_path: &OsStr) -> Result<Plugin> {
        Plugin::load_for(name_or_path, &self.0.loaded_with)
    }

    pub(crate) fn swap_to(&self, plugin: Plugin) -> Result<()> {
        let what = format!("can't swap to {}", plugin.path().display());
        self.replace(Some(plugin), None).map_err(|error| error.during(what))
    }

    fn replace(&self, plugin: Option<Plugin>, index: Option<u32>) -> Result<()> {
        let _hazard = Hazard::begin()?;
        let mut control = self.0.control.lock();
        let plugin = plugin.unwrap_or_else(|| self.plugin());
        if environment::is_exiting() {
            return Err(Error::new(MAAR_INVALID_STATE, "the process is exiting"));
        }
        let mut tracking = Vec::new();
        let mut successors = self.prepare(&plugin, index, &mut tracking)?;

        let mut members = self.scope().members()?;
        let (observers, began) = (members.observers.clone(), Instant::now());
        observers.timed("swap", || self.switch(&mut members, &plugin, &mut successors))?;
        drop((members, tracking));
        tracing::info!("swapped to {plugin:?}; calls paused for {:?}", began.elapsed());

        // They hold the old devices now, which close while the new ones serve.
        drop(successors);
        control.listing = None;
        drop(control);
        if observers.reported {
            environment::after_call(true);
        }
        Ok(())
    }

    fn own_devices(&self, members: &Members) -> Vec<Member> {
        members.devices.iter().filter(|member| member.session.0.id == self.0.id).cloned().collect()
    }

    /// Does all that can be done while calls go on.
    fn prepare(
        &self,
        plugin: &Plugin,
        index: Option<u32>,
        tracking: &mut Vec<Tracking>,
    ) -> Result<BTreeMap<u64, Successor>> {
        let members = self.scope().members()?;
        let (devices, host_memory) = (self.own_devices(&members), members.host_memory.clone());
        drop(members);
        if devices.is_empty() && index.is_some() {
            return Err(Error::new(MAAR_INVALID_STATE, "no device is open"));
        }
        let mut plans = Vec::new();
        for member in &devices {
            if let Some(state) = &*member.gate.read() {
                let current = check_movable(state)?;
                let sources = state.sources.lock().clone();
                plans.push((state.id, index.unwrap_or(current), state.settings.clone(), sources));
            }
        }
        let use_module = || ModuleUse::take(plugin.image, &self.settings());
        // Even with no device to move, a build that can't start must not take over.
        let _started = use_module()?;
        let mut successors = BTreeMap::new();
        for (id, index, settings, sources) in plans {
            let mut successor = Successor::new(use_module()?.open(index, &settings)?, index);
            successor.catch_up(&sources, &host_memory)?;
            successors.insert(id, successor);
        }
        for member in &devices {
            if let Some(successor) = successors.get_mut(&member.id)
                && !member.gate.read().as_ref().is_some_and(|old| successor.import_ahead(old))
                && let Some((begun, families)) = Tracking::begin(&member.gate)
            {
                tracking.push(begun);
                if let Some(old) = &*member.gate.read() {
                    successor.copy_ahead(old, families)?;
                }
            }
        }
        Ok(successors)
    }

    /// The pause.
    fn switch(
        &self,
        members: &mut Members,
        plugin: &Plugin,
        successors: &mut BTreeMap<u64, Successor>,
    ) -> Result<()> {
        // No device has opened since `prepare`, but some may have closed.
        let devices = self.own_devices(members);
        let mut gates: Vec<_> = devices.iter().map(|member| member.gate.write()).collect();
        let mut states: Vec<_> = gates.iter_mut().filter_map(|gate| gate.as_mut()).collect();
        let receive = |state: &&mut State| {
            check_movable(state)?;
            let successor = successors.get_mut(&state.id).expect("`prepare` saw every device");
            successor.catch_up(&state.sources.lock(), &members.host_memory)?;
            successor.receive(state)
        };
        let handovers: Result<Vec<_>> = states.iter().map(receive).collect();
        let handovers = handovers.inspect_err(|_| {
            states.iter().for_each(|state| successors[&state.id].give_up(state))
        })?;

        for (state, handover) in states.iter_mut().zip(handovers) {
            let successor = successors.get_mut(&state.id).expect("`prepare` saw every device");
            successor.take_over(state, handover);
        }
        if let Some(recorder) = &members.observers.recorder {
            recorder.swapped(self, plugin, &states);
        }
        *self.0.plugin.lock() = plugin.clone();
        members.history.add([("swaps".into(), 1)].into());
        Ok(())
    }
}

/// Gives the index of a device whose objects nobody else holds.
fn check_movable(state: &State) -> Result<u32> {
    let refused = |reason: &str| Err(Error::new(MAAR_INVALID_STATE, reason));
    let Some(index) = state.index else {
        return refused("a device runs on the application's own native handles. Release it first.");
    };
    if state.shared_natively.load(Relaxed) {
        return refused("a device's native handles are exported. Release the device first.");
    }
    match state.buffers.placements().filter(|buffer| buffer.sharing != Sharing::Private).count() {
        0 => Ok(index),
        count => refused(&format!(
            "the native handles of live buffers ({count}) are exported or wrapped, and can't move. Free or detach those buffers first."
        )),
    }
}
