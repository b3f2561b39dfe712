//! Events between the commands of timed batches, and their times on the host's clock.

use crate::context::{Context, Current, Event, Stream, call};
use crate::driver::Handle;
use maar_plugin_core::{Error, Result, Ticket, monotonic_ns};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// The driver gives the time between two events as 32-bit milliseconds, which grow coarse.
const ANCHOR_LIFE_NS: u64 = 250_000_000;

/// An event whose time on the host's clock is known.
struct Anchor {
    event: Event,
    time_ns: u64,
}

/// A batch's events: one before each command, and one after the last.
struct Stamps {
    anchor: Arc<Anchor>,
    events: Vec<Event>,
}

pub(crate) struct Timestamps {
    context: Arc<Context>,
    /// A stream that never has work, so that its events complete at once.
    idle_stream: Option<Stream>,
    anchor: Option<Arc<Anchor>>,
    batches: BTreeMap<Ticket, Stamps>,
    spare: Vec<Event>,
}

impl Timestamps {
    pub(crate) fn new(context: &Arc<Context>) -> Self {
        let (context, batches) = (Arc::clone(context), BTreeMap::new());
        Self { context, idle_stream: None, anchor: None, batches, spare: Vec::new() }
    }

    /// Makes the events for a batch of so many commands.
    pub(crate) fn prepare(
        &mut self,
        current: &Current,
        ticket: Ticket,
        commands: usize,
    ) -> Result<()> {
        let anchor = match &self.anchor {
            Some(anchor) if monotonic_ns() < anchor.time_ns + ANCHOR_LIFE_NS => Arc::clone(anchor),
            _ => self.renew_anchor(current)?,
        };
        let stamps = self.batches.entry(ticket).or_insert(Stamps { anchor, events: Vec::new() });
        while stamps.events.len() <= commands {
            stamps
                .events
                .push(self.spare.pop().map_or_else(|| Event::new(&self.context, true), Ok)?);
        }
        Ok(())
    }

    /// Notes the time before a command of a prepared batch, or after its last.
    ///
    /// # Safety
    /// The stream is one of the context's.
    pub(crate) unsafe fn stamp(
        &self,
        current: &Current,
        stream: Handle,
        ticket: Ticket,
        index: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.batches[&ticket].events[index].record(current, stream) }
    }

    /// When each command of a completed batch ran.
    pub(crate) fn take(&mut self, ticket: Ticket, commands: usize) -> Result<Vec<Range<u64>>> {
        let captured = || Error::Unsupported("work that is captured has no times".into());
        let Stamps { anchor, events } = self.batches.remove(&ticket).ok_or_else(captured)?;
        let current = self.context.enter()?;
        let time = |event: &Event| {
            let (mut ms, start) = (0.0, anchor.event.handle);
            // SAFETY: the result is writable, and both events are alive.
            unsafe { call!(current, cuEventElapsedTime(&mut ms, start, event.handle)) }?;
            Ok(anchor.time_ns.saturating_add_signed((f64::from(ms) * 1e6) as i64))
        };
        let times: Result<Vec<_>> = events[..=commands].iter().map(time).collect();
        self.spare.extend(events);
        Ok(times?.windows(2).map(|pair| pair[0]..pair[1].max(pair[0])).collect())
    }

    pub(crate) fn trim(&mut self) {
        self.spare.clear();
    }

    fn renew_anchor(&mut self, current: &Current) -> Result<Arc<Anchor>> {
        let stream = match &self.idle_stream {
            Some(stream) => stream.handle,
            None => self.idle_stream.insert(Stream::new(&self.context)?).handle,
        };
        let event = Event::new(&self.context, true)?;
        // The first round may find the device asleep, and so measures less exactly.
        for _ in 0..2 {
            // SAFETY: the stream is ours.
            unsafe { event.record(current, stream) }?;
            while !event.is_complete(current)? {
                std::hint::spin_loop();
            }
        }
        Ok(Arc::clone(self.anchor.insert(Arc::new(Anchor { event, time_ns: monotonic_ns() }))))
    }
}
