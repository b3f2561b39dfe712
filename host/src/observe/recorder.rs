//! Writes calls to a trace, in the order in which they take effect.
//!
//! One lock is held from before a call until after its outcome. A failure to write ends the
//! recording, and the call goes on.

use super::Described;
use super::capture::{self, SharedBuffers};
use crate::device::state::State;
use crate::raw::Settings;
use crate::trace::{self, Call, Outcome, Writer};
use crate::{Error, Plugin, Properties, Result, Session, log};
use maar_os::signals;
use parking_lot::{Mutex, MutexGuard};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

pub(crate) struct Recorder(Mutex<Recording>);

pub(super) struct Recording {
    path: PathBuf,
    /// `None` once the recording has ended.
    writer: Option<Writer>,
    /// Why it ended early.
    failure: Option<Error>,
    /// Whether to print that, because no call will return it.
    announce: bool,
    /// Those that the trace has introduced.
    sessions: HashSet<u64>,
    pub(super) shared: SharedBuffers,
}

impl Recording {
    pub(super) fn is_running(&self) -> bool {
        self.writer.is_some()
    }

    fn write(&mut self, write: impl FnOnce(&mut Writer) -> Result<(), trace::Error>) {
        if let Some(Err(cause)) = self.writer.as_mut().map(write) {
            self.writer = None;
            self.fail(cause);
        }
    }

    #[cold]
    fn fail(&mut self, cause: trace::Error) {
        let error = Error::io("go on recording to", &self.path, cause);
        if self.announce {
            log::notify(&error);
        } else {
            tracing::error!("{error}");
        }
        self.failure = Some(error);
    }

    fn calls(&self) -> u64 {
        self.writer.as_ref().map_or(0, Writer::calls)
    }

    fn outcome(&mut self, result: Result<u64, &Error>) {
        self.write(|writer| match result {
            Ok(value) => writer.outcome(&Outcome::success(value)),
            Err(error) => writer.outcome(&Outcome::failure(error.status, &error.message)),
        });
    }

    /// Writes a call that succeeded and gave `value`.
    pub(super) fn done(&mut self, target: u64, call: &Call, data: &[u8], value: u64) {
        self.write(|writer| {
            writer.call(target, call)?;
            writer.data(data)?;
            writer.outcome(&Outcome::success(value))
        });
    }

    /// Gives a session's id, which the trace then knows.
    pub(super) fn introduce(&mut self, session: &Session) -> u64 {
        let id = session.0.id;
        if self.sessions.insert(id) {
            let (plugin, settings) = (session.plugin(), session.settings().pairs().into());
            let (plugin, build_id) = (plugin.name().into(), plugin.build_id().into());
            self.done(0, &Call::UseModule { plugin, build_id, settings }, &[], id);
        }
        id
    }

    pub(super) fn describe(&mut self, state: &State) {
        let properties = state.raw.properties().unwrap_or_default().pairs().into();
        self.done(state.id, &Call::Properties { properties }, &[], 0);
    }
}

pub(super) fn opening(index: Option<u32>, settings: &Settings) -> Call<'static> {
    let settings = settings.pairs().into();
    Call::OpenDevice { index: index.unwrap_or(0), settings, adopted: index.is_none() }
}

impl Recorder {
    /// Starts a trace with what is live on these devices, whose calls must be held back.
    pub(super) fn start(path: &Path, live: &[(&Session, &State)], announce: bool) -> Result<Self> {
        let writer = signals::without_any(|| Writer::create(path));
        let mut recording = Recording {
            path: path.into(),
            writer: Some(writer.map_err(|cause| Error::io("record to", path, cause))?),
            failure: None,
            announce: false,
            sessions: HashSet::new(),
            shared: SharedBuffers::default(),
        };
        for (session, state) in live {
            capture::device(&mut recording, session, state)
                .map_err(|error| error.during("can't capture the live buffers"))?;
        }
        if !live.is_empty() {
            recording.done(0, &Call::Start, &[], 0);
        }
        match recording.failure {
            Some(error) => Err(error),
            None => Ok(Self(Mutex::new(Recording { announce, ..recording }))),
        }
    }

    /// Completes the file, and says if the recording had ended early.
    pub(crate) fn finish(&self) -> Result<()> {
        let mut recording = self.0.lock();
        if let Some(Err(cause)) = recording.writer.take().map(Writer::finish) {
            recording.fail(cause);
        }
        recording.failure.clone().map_or(Ok(()), Err)
    }

    pub(super) fn path(&self) -> PathBuf {
        self.0.lock().path.clone()
    }

    pub(super) fn record(
        &self,
        state: &State,
        described: &Described,
        make: &mut dyn FnMut(&State) -> Result<u64>,
    ) -> Result<u64> {
        let mut recording = self.0.lock();
        if !recording.is_running() {
            drop(recording);
            return make(state);
        }
        let touched = capture::before_call(&mut recording, state, described);
        recording.write(|writer| described.begin(writer, state.id));
        let result = if matches!(described.call, Call::Wait { .. } | Call::MarkTime { .. }) {
            // It changes nothing, so other calls may pass it. It is then written again.
            let calls = recording.calls();
            let result = MutexGuard::unlocked(&mut recording, || make(state));
            if recording.calls() != calls {
                recording.write(|writer| described.begin(writer, state.id));
            }
            result
        } else {
            make(state)
        };
        if result.is_ok() {
            recording.write(|writer| described.succeeded(writer));
        }
        recording.outcome(result.as_ref().copied());
        if let Ok(value) = result {
            recording.shared.after_call(state, &described.call, value, &touched);
        }
        result
    }

    pub(super) fn note(&self, device: u64, call: &Call) {
        self.0.lock().done(device, call, &[], 0);
    }

    pub(crate) fn devices(&self, session: &Session, devices: &[Properties]) {
        let mut recording = self.0.lock();
        let session = recording.introduce(session);
        recording.done(session, &Call::DeviceCount, &[], devices.len() as u64);
        for (index, device) in (0..).zip(devices) {
            recording.done(
                session,
                &Call::DescribeDevice { index, properties: device.pairs().into() },
                &[],
                0,
            );
        }
    }

    pub(super) fn open(
        &self,
        session: &Session,
        index: Option<u32>,
        settings: &Settings,
        open: impl FnOnce() -> Result<State>,
    ) -> Result<State> {
        let mut recording = self.0.lock();
        let session = recording.introduce(session);
        recording.write(|writer| writer.call(session, &opening(index, settings)));
        let result = open();
        recording.outcome(result.as_ref().map(|state| state.id));
        result.inspect(|state| recording.describe(state))
    }

    pub(super) fn close(&self, device: u64, close: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut recording = self.0.lock();
        recording.write(|writer| writer.call(device, &Call::CloseDevice));
        let result = close();
        recording.outcome(result.as_ref().map(|()| 0));
        recording.shared.forget(device);
        result
    }

    /// Notes a swap, before the session's plugin is replaced.
    pub(crate) fn swapped(&self, session: &Session, plugin: &Plugin, devices: &[&mut State]) {
        let mut recording = self.0.lock();
        let session = recording.introduce(session);
        let (plugin, build_id) = (plugin.name().into(), plugin.build_id().into());
        recording.done(session, &Call::Swap { plugin, build_id }, &[], 0);
        devices.iter().for_each(|state| recording.describe(state));
    }
}
