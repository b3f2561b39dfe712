//! The stream, and how far the device has come on it.
//!
//! An event after each batch would cost a good part of a launch, and most batches are one launch.
//! So on the default stream only some batches get one, and a wait asks the stream itself. The
//! application may destroy its own stream between calls, so there each batch gets an event.

use crate::context::{Context, Current, Event, Stream, call};
use crate::driver::Handle;
use maar_plugin_core::{Progress, Result, Ticket};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

/// The legacy default stream, as 0 and as `CU_STREAM_LEGACY`.
const DEFAULT_STREAMS: [Handle; 2] = [0, 1];
/// `CU_STREAM_PER_THREAD`, which names another stream on each thread.
const PER_THREAD_STREAM: Handle = 2;

/// On the default stream, one batch in this many gets an event, so that old ones retire.
const BATCHES_PER_EVENT: u64 = 64;
/// Others may keep the stream busy for ever, so after this long a wait records an event.
const STREAM_PATIENCE: Duration = Duration::from_micros(100);
/// After this long a wait sleeps between its queries, each time for a small part of its length.
const SPIN: Duration = Duration::from_millis(4);
const LONGEST_SLEEP: Duration = Duration::from_millis(5);

pub(crate) struct CudaProgress {
    pub(crate) context: Arc<Context>,
    completed: AtomicU64,
    state: Mutex<State>,
    /// The stream, if it was made for this.
    #[expect(dead_code, reason = "held to be destroyed")]
    own_stream: Option<Stream>,
}

#[derive(Default)]
struct State {
    stream: Handle,
    /// Whether the application was capturing the stream into a graph when it was last used.
    capturing: bool,
    submitted: Ticket,
    /// Events that are not known to be complete, each with the last batch before it.
    pending: VecDeque<(Ticket, Event)>,
    spare: Vec<Event>,
}

/// Where a batch goes, and what ends it.
pub(crate) struct Turn {
    pub(crate) stream: Handle,
    pub(crate) capturing: bool,
    event: Option<Event>,
}

impl CudaProgress {
    pub(crate) fn new(context: &Arc<Context>, stream: Handle) -> Self {
        let state = Mutex::new(State { stream, ..State::default() });
        Self { context: Arc::clone(context), completed: AtomicU64::new(0), state, own_stream: None }
    }

    pub(crate) fn on_new_stream(context: &Arc<Context>) -> Result<Self> {
        let stream = Stream::new(context)?;
        let progress = Self::new(context, stream.handle);
        Ok(Self { own_stream: Some(stream), ..progress })
    }

    pub(crate) fn stream(&self) -> Handle {
        self.state.lock().stream
    }

    /// Whether the application is capturing the stream into a graph now.
    pub(crate) fn is_captured(&self) -> Result<bool> {
        let stream = self.stream();
        Ok(!DEFAULT_STREAMS.contains(&stream) && is_capturing(&self.context.enter()?, stream)?)
    }

    pub(crate) fn capture_is_spoiled(&self, current: &Current) -> bool {
        const INVALIDATED: i32 = 2;
        capture_status(current, self.stream()).is_ok_and(|status| status == INVALIDATED)
    }

    /// # Safety
    /// The stream is one of the context's, and stays valid while batches go to it.
    pub(crate) unsafe fn set_stream(&self, stream: Handle) -> Result<()> {
        let mut state = self.state.lock();
        if stream == state.stream && stream != PER_THREAD_STREAM {
            return Ok(());
        }
        let current = self.context.enter()?;
        // A capture can't depend on work outside it, and runs later in any case.
        let capturing = is_capturing(&current, stream)?;
        if !capturing {
            self.cover(&mut state, &current)?;
            state.follow(&current, stream)?;
            if stream == PER_THREAD_STREAM {
                // Whichever thread submits next must follow what this one has put on its stream.
                self.retire_events(&mut state, &current)?;
                let (event, submitted) = (self.event(&mut state)?, state.submitted);
                // SAFETY: the caller's promise.
                unsafe { event.record(&current, stream) }?;
                state.pending.push_back((submitted, event));
            }
        }
        (state.stream, state.capturing) = (stream, capturing);
        Ok(())
    }

    /// Gives the stream, once no event is left that a later batch would have to follow.
    pub(crate) fn settle(&self) -> Result<Handle> {
        let (mut state, current) = (self.state.lock(), self.context.enter()?);
        loop {
            self.retire_events(&mut state, &current)?;
            if state.pending.is_empty() {
                return Ok(state.stream);
            }
            std::thread::yield_now();
        }
    }

    /// Goes on where another device has settled. The driver is not asked, as the application may
    /// have destroyed the stream.
    ///
    /// # Safety
    /// As for `set_stream`.
    pub(crate) unsafe fn resume(&self, stream: Handle) {
        self.state.lock().stream = stream;
    }

    /// Does all for a batch that could fail after its commands. The core will want to know of the
    /// end of one that is `watched` or `copies` much while later ones run, and of the end of those
    /// before the first kind while it runs.
    #[inline]
    pub(crate) fn begin(
        &self,
        current: &Current,
        ticket: Ticket,
        watched: bool,
        copies: bool,
    ) -> Result<Turn> {
        let mut state = self.state.lock();
        let (stream, capturing) = (state.stream, is_capturing(current, state.stream)?);
        // The application may have destroyed its stream, and got the same handle for a new one.
        if !capturing && (state.capturing || !DEFAULT_STREAMS.contains(&stream)) {
            self.cover(&mut state, current)?;
            state.follow(current, stream)?;
        }
        if watched && !capturing {
            self.cover(&mut state, current)?;
        }
        state.capturing = capturing;
        if capturing {
            self.context.was_captured.store(true, Release);
        }
        let due = ticket >= self.covered(&state) + BATCHES_PER_EVENT;
        let wanted = !capturing && (watched || copies || due || !DEFAULT_STREAMS.contains(&stream));
        let event = wanted.then(|| self.event(&mut state)).transpose()?;
        Ok(Turn { stream, capturing, event })
    }

    /// Notes that all of a batch is on the stream.
    #[inline]
    pub(crate) fn end(&self, current: &Current, ticket: Ticket, turn: Turn) -> Result<()> {
        if let Some(event) = &turn.event {
            // SAFETY: the promise of `set_stream`.
            unsafe { event.record(current, turn.stream) }?;
        }
        let mut state = self.state.lock();
        let all_covered = self.covered(&state) == state.submitted;
        state.submitted = ticket;
        match (turn.event, state.pending.back_mut()) {
            (Some(event), _) => state.pending.push_back((ticket, event)),
            // A captured batch runs nothing now, so it is complete with those before it.
            (None, Some(last)) if turn.capturing && all_covered => last.0 = ticket,
            (None, None) if turn.capturing && all_covered => self.completed.store(ticket, Release),
            (None, _) => {}
        }
        Ok(())
    }

    fn advance(
        &self,
        state: &mut State,
        current: &Current,
        ticket: Ticket,
        impatient: bool,
    ) -> Result<()> {
        if ticket > self.covered(state) {
            // SAFETY: the default stream is always there.
            let status = unsafe { (current.functions().cuStreamQuery)(DEFAULT_STREAMS[0]) };
            if !current.is_ready("cuStreamQuery", status)? {
                return if impatient { self.cover(state, current) } else { Ok(()) };
            }
            // Earlier streams' work came before the default stream's, unless it was captured.
            let State { pending, spare, submitted, .. } = state;
            spare.extend(pending.drain(..).map(|(_, event)| event));
            self.completed.store(*submitted, Release);
            return Ok(());
        }
        self.retire_events(state, current)
    }

    /// The last batch that is complete, or that an event follows.
    #[inline]
    fn covered(&self, state: &State) -> Ticket {
        state.pending.back().map_or_else(|| self.completed.load(Acquire), |last| last.0)
    }

    /// Has an event follow every batch. Those without one are on the default stream.
    fn cover(&self, state: &mut State, current: &Current) -> Result<()> {
        if self.covered(state) < state.submitted {
            let event = self.event(state)?;
            // SAFETY: the default stream is always there.
            unsafe { event.record(current, DEFAULT_STREAMS[0]) }?;
            state.pending.push_back((state.submitted, event));
        }
        Ok(())
    }

    /// An event that is about to be recorded.
    fn event(&self, state: &mut State) -> Result<Event> {
        self.context.faults.call("cuEventRecord")?;
        state.spare.pop().map_or_else(|| Event::new(&self.context, false), Ok)
    }

    fn retire_events(&self, state: &mut State, current: &Current) -> Result<()> {
        while let Some((ticket, event)) = state.pending.front()
            && event.is_complete(current)?
        {
            self.completed.store(*ticket, Release);
            state.spare.extend(state.pending.pop_front().map(|(_, event)| event));
        }
        Ok(())
    }
}

impl Progress for CudaProgress {
    fn poll(&self) -> Result<Ticket> {
        let mut state = self.state.lock();
        if !state.pending.is_empty() {
            self.retire_events(&mut state, &self.context.enter()?)?;
        }
        Ok(self.completed.load(Acquire))
    }

    fn wait(&self, ticket: Ticket, timeout: Duration) -> Result<bool> {
        let is_complete = || self.completed.load(Acquire) >= ticket;
        if is_complete() {
            return Ok(true);
        }
        self.context.faults.call("cuStreamQuery")?;
        let (current, start, mut waited) = (self.context.enter()?, Instant::now(), Duration::ZERO);
        loop {
            // Whoever holds the lock is asking too, or submitting, and should not be held up.
            if let Some(mut state) = self.state.try_lock() {
                self.advance(&mut state, &current, ticket, waited >= STREAM_PATIENCE.min(timeout))?;
            }
            if is_complete() || waited >= timeout {
                return Ok(is_complete());
            }
            waited = start.elapsed();
            if waited > SPIN {
                let left = timeout.saturating_sub(waited);
                std::thread::sleep((waited / 32).min(LONGEST_SLEEP).min(left));
            } else if waited > STREAM_PATIENCE {
                std::thread::yield_now();
            }
        }
    }
}

impl State {
    /// Has a stream wait for the last event.
    fn follow(&self, current: &Current, stream: Handle) -> Result<()> {
        let Some((_, last)) = self.pending.back() else { return Ok(()) };
        // SAFETY: the promise of `set_stream`.
        unsafe { call!(current, cuStreamWaitEvent(stream, last.handle, 0)) }
    }
}

#[inline]
fn is_capturing(current: &Current, stream: Handle) -> Result<bool> {
    Ok(capture_status(current, stream)? != 0)
}

/// A `CUstreamCaptureStatus`.
#[inline]
fn capture_status(current: &Current, stream: Handle) -> Result<i32> {
    let mut status = 0;
    if !DEFAULT_STREAMS.contains(&stream) {
        // SAFETY: the result is writable, and the promise of `set_stream`.
        unsafe { call!(current, cuStreamIsCapturing(stream, &mut status)) }?;
    }
    Ok(status)
}
