//! Hot swap, as a transaction.
//!
//! While the old build serves, the new one opens a *successor* for each device, on the same objects
//! of the driver if it can, and compiles the pipelines. Then calls pause, and the successors take
//! the buffers, or else copy them. No byte of the old devices has changed so far, so any failure
//! just drops the successors. The switch can't fail.

mod contents;
mod copies;
mod programs;
mod successor;
pub(crate) mod watch;

use crate::abi::{MAAR_INVALID_STATE, MAAR_TIMEOUT, MAAR_UNSUPPORTED};
use crate::device::state::State;
use crate::fork::Hazard;
use crate::raw::ModuleUse;
use crate::scope::{Member, Members};
use crate::{Error, Plugin, Result, Session, environment};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::time::{Duration, Instant};
use successor::Successor;

/// How long a swap looks for a moment at which all work for the application's queue is flushed.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);
const FLUSH_INTERVAL: Duration = Duration::from_micros(200);

/// By the ids of the devices.
type Successors = BTreeMap<u64, Successor>;

impl Session {
    /// Moves every device, with its programs, buffers and contents, to another build of the
    /// plugin. Handles stay valid, and other threads' calls pause while the work so far completes.
    ///
    /// If it fails, the old build goes on serving. A build that can't take the driver's objects
    /// over gets copies, which needs room for them, and no native handle in the application's hands.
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
        let mut successors = self.prepare(&plugin, index, None)?;
        let paused = match self.switch_when_flushed(&plugin, &mut successors) {
            // Only the inventory shows whether the new build can keep the old one's blocks.
            Err(error)
                if error.status == MAAR_UNSUPPORTED
                    && successors.values().any(Successor::is_in_place) =>
            {
                successors.clear();
                successors = self.prepare(&plugin, index, Some(&error.message))?;
                self.switch_when_flushed(&plugin, &mut successors)?
            }
            outcome => outcome?,
        };
        let mut ways = Vec::from_iter(successors.values().map(|each| format!(" {}", each.way())));
        ways.dedup();
        tracing::info!("swapped to {plugin:?}{}; calls paused for {paused:?}", ways.join(", and"));

        // They hold the old devices now, which close while the new ones serve.
        drop(successors);
        control.listing = None;
        drop(control);
        if self.scope().members().is_ok_and(|members| members.observers.reported) {
            environment::after_call(true);
        }
        Ok(())
    }

    fn own_devices(&self, members: &Members) -> Vec<Member> {
        members.devices.iter().filter(|member| member.session.0.id == self.0.id).cloned().collect()
    }

    /// Does all that can be done while calls go on. With an `obstacle`, every device is copied.
    fn prepare(
        &self,
        plugin: &Plugin,
        index: Option<u32>,
        obstacle: Option<&str>,
    ) -> Result<Successors> {
        let members = self.scope().members()?;
        let (devices, host_memory) = (self.own_devices(&members), members.host_memory.clone());
        drop(members);
        if devices.is_empty() && index.is_some() {
            return Err(Error::new(MAAR_INVALID_STATE, "no device is open"));
        }
        let use_module = || ModuleUse::take(plugin.image, &self.settings());
        // Even with no device to move, a build that can't start must not take over.
        let _started = use_module()?;
        let mut opened = Vec::new();
        for member in &devices {
            let successor = Successor::open(&member.gate, use_module, index, obstacle)?;
            opened.extend(successor.map(|successor| (member, successor)));
        }
        for (member, successor) in &mut opened {
            successor.prepare(&member.gate, &host_memory)?;
        }
        for (member, _) in opened.iter().filter(|(_, successor)| successor.is_in_place()) {
            // This leaves the pause little to wait for. A failure comes again there.
            _ = member.gate.read().as_ref().map(|old| old.raw.settle());
        }
        Ok(opened.into_iter().map(|(member, successor)| (member.id, successor)).collect())
    }

    /// Gives the length of the pause.
    fn switch_when_flushed(
        &self,
        plugin: &Plugin,
        successors: &mut Successors,
    ) -> Result<Duration> {
        let first = Instant::now();
        while first.elapsed() < FLUSH_PATIENCE {
            let mut members = self.scope().members()?;
            let (observers, began) = (members.observers.clone(), Instant::now());
            if observers.timed("swap", || self.switch(&mut members, plugin, successors))? {
                return Ok(began.elapsed());
            }
            drop(members);
            std::thread::sleep(FLUSH_INTERVAL);
        }
        let message = "a device on the application's own queue has work that was not flushed, and a \
                       swap must not submit it without the application's lock. Flush it first.";
        Err(Error::new(MAAR_INVALID_STATE, message))
    }

    /// The pause. It says false, and does nothing, if a device waits for the application's flush.
    fn switch(
        &self,
        members: &mut Members,
        plugin: &Plugin,
        successors: &mut Successors,
    ) -> Result<bool> {
        // No device has opened since `prepare`, but some may have closed.
        let devices = self.own_devices(members);
        let mut gates: Vec<_> = devices.iter().map(|member| member.gate.write()).collect();
        let mut states: Vec<_> = gates.iter_mut().filter_map(|gate| gate.as_mut()).collect();
        for state in states.iter().filter(|state| successors[&state.id].is_in_place()) {
            match state.raw.settle() {
                Err(error) if error.status == MAAR_TIMEOUT => return Ok(false),
                outcome => outcome?,
            }
        }
        let receive = |state: &&mut State| {
            let successor = successors.get_mut(&state.id).expect("`prepare` saw every device");
            successor.receive(state, &members.host_memory)
        };
        let handovers = states.iter().map(receive).collect::<Result<Vec<_>>>()?;

        for (state, handover) in states.iter_mut().zip(handovers) {
            let successor = successors.get_mut(&state.id).expect("`prepare` saw every device");
            successor.take_over(state, handover);
        }
        if let Some(recorder) = &members.observers.recorder {
            recorder.swapped(self, plugin, &states);
        }
        *self.0.plugin.lock() = plugin.clone();
        members.history.add([("swaps".into(), 1)].into());
        Ok(true)
    }
}
