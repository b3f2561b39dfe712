//! What listens to calls: the recorder, the timeline and the profile.

mod capture;
mod control;
mod described;
mod json_list;
mod kernel_times;
mod names;
mod profile;
mod recorder;
mod timeline;

pub(crate) use described::Described;
pub(crate) use names::Names;
pub use profile::{Profile, ProfileRow};

use crate::device::state::State;
use crate::raw::{RawDevice, Settings, SpanSink};
use crate::trace::Call;
use crate::{Result, Session};
use maar_os::system::monotonic_ns as now_ns;
use parking_lot::Mutex;
use recorder::Recorder;
use std::sync::Arc;
use timeline::Timeline;

/// A scope's listeners. Each of its devices has a copy, so a call finds them without a lock.
#[derive(Clone, Default)]
pub(crate) struct Observers {
    pub(crate) recorder: Option<Arc<Recorder>>,
    pub(crate) timeline: Option<Arc<Timeline>>,
    pub(crate) profile: Option<Arc<Mutex<Profile>>>,
    /// Whether files that the environment asked for must be kept current.
    pub(crate) reported: bool,
}

impl Observers {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.recorder.is_none() && !self.is_timing() && !self.reported
    }

    #[inline]
    pub(crate) fn is_timing(&self) -> bool {
        self.timeline.is_some() || self.profile.is_some()
    }

    /// Makes a call on a device.
    #[inline(never)]
    pub(crate) fn observe(
        &self,
        state: &State,
        described: &Described,
        make: &mut dyn FnMut(&State) -> Result<u64>,
    ) -> Result<u64> {
        let result = self.timed(described.name(), || match &self.recorder {
            Some(recorder) => recorder.record(state, described, make),
            None => make(state),
        });
        // A launch of no workgroups runs nothing, and has no time.
        if let (Some(profile), Call::Run(launch), Ok(_)) = (&self.profile, &described.call, &result)
            && !launch.grid.contains(&0)
        {
            profile.lock().launches += 1;
        }
        result
    }

    /// Records a call that has been made, and holds its own result.
    pub(crate) fn note<'a>(&self, device: u64, call: impl FnOnce() -> Call<'a>) {
        if let Some(recorder) = &self.recorder {
            recorder.note(device, &call());
        }
    }

    pub(crate) fn open(
        &self,
        session: &Session,
        index: Option<u32>,
        settings: &Settings,
        open: impl FnOnce() -> Result<State>,
    ) -> Result<State> {
        self.timed("open_device", || match &self.recorder {
            Some(recorder) => recorder.open(session, index, settings, open),
            None => open(),
        })
    }

    pub(crate) fn close(&self, device: u64, close: impl FnOnce() -> Result<()>) -> Result<()> {
        self.timed("close_device", || match &self.recorder {
            Some(recorder) => recorder.close(device, close),
            None => close(),
        })
    }

    /// Puts a call of the host's on the timeline.
    #[inline]
    pub(crate) fn timed<T>(&self, name: &str, call: impl FnOnce() -> T) -> T {
        let Some(timeline) = &self.timeline else { return call() };
        let begin = now_ns();
        let result = call();
        timeline.call(name, begin, now_ns());
        result
    }

    /// Makes these the observers of a device.
    pub(crate) fn attach(&self, state: &mut State) {
        if self.is_timing() || state.observers.is_timing() {
            self.listen(&mut state.raw, state.id, &state.names);
        }
        state.observers = self.clone();
        state.name_all_kernels();
    }

    /// Sends a device's spans to the timeline and the profile.
    pub(crate) fn listen(&self, raw: &mut RawDevice, device: u64, names: &Arc<Names>) {
        if let Some(timeline) = &self.timeline {
            timeline.name_device(device, raw.properties().unwrap_or_default().name());
        }
        let (timeline, profile) = (self.timeline.clone(), self.profile.clone());
        let names = Arc::clone(names);
        let sink: SpanSink = Arc::new(move |span, name| {
            let known = names.get(span.kernel);
            let name = known.as_ref().and_then(|known| known.label.as_deref()).unwrap_or(name);
            if let Some(timeline) = &timeline {
                timeline.span(device, span, name);
            }
            if let Some(profile) = &profile {
                profile.lock().add(span, name, known.as_ref().map_or(0, |known| known.identity));
            }
        });
        if let Err(error) = raw.set_span_sink(self.is_timing().then_some(sink)) {
            tracing::warn!("the device's own times are left out: {error}");
        }
    }
}
