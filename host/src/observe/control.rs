//! Starting and stopping a scope's observers.

use super::{Observers, Profile, Recorder, Timeline};
use crate::abi::MAAR_INVALID_STATE;
use crate::device::state::State;
use crate::{Error, Result, Scope, Session, environment};
use std::path::Path;
use std::sync::Arc;

fn invalid(message: impl Into<String>) -> Error {
    Error::new(MAAR_INVALID_STATE, message)
}

impl Scope {
    /// Records every call to a trace, after the programs and buffers that are live now. New buffers
    /// read as zeros meanwhile. The trace holds the program's data.
    pub fn start_recording(&self, path: impl AsRef<Path>) -> Result<()> {
        self.record(path.as_ref(), false)
    }

    /// `announce` prints a later failure, for a recording that nobody will stop.
    pub(crate) fn record(&self, path: &Path, announce: bool) -> Result<()> {
        if self.is_process() {
            environment::finish_at_exit();
        }
        self.change(|observers, live| {
            if let Some(recorder) = &observers.recorder {
                return Err(invalid(format!("already recording to {}", recorder.path().display())));
            }
            observers.recorder = Some(Arc::new(Recorder::start(path, live, announce)?));
            Ok(())
        })
    }

    /// Completes the trace. If the recording ended early, as on a full disk, this gives the reason;
    /// the file still opens.
    pub fn stop_recording(&self) -> Result<()> {
        let recorder = self.change(|observers, _| Ok(observers.recorder.take()))?;
        recorder.ok_or_else(|| invalid("nothing is being recorded"))?.finish()
    }

    /// Writes a timeline that Perfetto opens. Commands run one at a time meanwhile.
    pub fn start_timeline(&self, path: impl AsRef<Path>) -> Result<()> {
        self.change(|observers, _| {
            if let Some(timeline) = &observers.timeline {
                return Err(invalid(format!("already writing {}", timeline.path().display())));
            }
            observers.timeline = Some(Arc::new(Timeline::create(path.as_ref())?));
            Ok(())
        })
    }

    /// Waits for the work so far, and completes the timeline.
    pub fn stop_timeline(&self) -> Result<()> {
        self.collect_spans()?;
        let timeline = self.change(|observers, _| Ok(observers.timeline.take()))?;
        timeline.ok_or_else(|| invalid("no timeline is being written"))?.flush()
    }

    /// Adds up time by kernel and by copy. Commands run one at a time meanwhile.
    pub fn start_profile(&self) -> Result<()> {
        self.change(|observers, _| {
            if observers.profile.is_some() {
                return Err(invalid("already profiling"));
            }
            observers.profile = Some(Arc::default());
            Ok(())
        })
    }

    /// Waits for the work so far, and gives the profile.
    pub fn stop_profile(&self) -> Result<Profile> {
        self.collect_spans()?;
        let profile = self.change(|observers, _| Ok(observers.profile.take()))?;
        let profile = profile.ok_or_else(|| invalid("nothing is being profiled"))?;
        Ok(std::mem::take(&mut profile.lock()))
    }

    /// A device reports a command's time once the command is waited for.
    pub(crate) fn collect_spans(&self) -> Result<()> {
        self.members()?.each_device(|state| {
            // An adopted device's queue may be used only under the application's lock.
            if state.observers.is_timing()
                && state.index.is_some()
                && let Err(error) = state.raw.drain()
            {
                tracing::warn!("the last commands are not timed: {error}");
            }
        });
        Ok(())
    }

    /// Changes the observers, between two calls of every device.
    pub(crate) fn change<T>(
        &self,
        change: impl FnOnce(&mut Observers, &[(&Session, &State)]) -> Result<T>,
    ) -> Result<T> {
        let members = &mut *self.members()?;
        let mut gates: Vec<_> = members.devices.iter().map(|member| member.gate.write()).collect();
        let live = members.devices.iter().zip(&gates);
        let live: Vec<_> =
            live.filter_map(|(member, gate)| Some((&member.session, gate.as_ref()?))).collect();
        let result = change(&mut members.observers, &live)?;
        for state in gates.iter_mut().filter_map(|gate| gate.as_mut()) {
            members.observers.attach(state);
        }
        Ok(result)
    }
}
