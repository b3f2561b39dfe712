//! The batches that the device has yet to complete, and what their ends tell of their times.

use super::estimates::{Estimates, Work};
use crate::command::{Batch, Command, Level, Ticket};
use std::collections::VecDeque;
use std::sync::Arc;

/// Starting a batch and hearing of its end may take this many nanoseconds, which are not its own.
const LATENCY: f64 = 100_000.0;

pub(crate) struct Flight {
    pub(crate) ticket: Ticket,
    pub(crate) batch: Arc<Batch>,
    /// Whether it may take the driver down paths that it has not run yet.
    pub(crate) novel: bool,
    /// Its end completes this level.
    pub(super) through: Level,
    pub(super) time: f64,
    pub(super) has_kernel: bool,
    pub(super) has_unknown: bool,
    /// Whether a poll tells of its end at once. On some drivers only a wait does for the others.
    pub(super) pollable: bool,
    pub(super) sent_at: u64,
}

/// What a poll or a wait found.
#[derive(Clone, Copy)]
pub(crate) struct Report {
    pub(crate) completed: Ticket,
    pub(crate) now: u64,
    /// When the wait began, if it was one.
    pub(crate) waited_since: Option<u64>,
}

#[derive(Default)]
pub(super) struct Flights {
    pub(super) all: VecDeque<Flight>,
    pub(super) time: f64,
    pub(super) completed: Level,
    pub(super) retired: Ticket,
    spare: Vec<Arc<Batch>>,
    /// When the oldest was last seen unfinished.
    seen_running: Option<u64>,
    /// The one before the oldest ended between these times.
    last_end: (u64, u64),
}

impl Flights {
    /// An empty batch that nothing else holds.
    #[inline]
    pub(super) fn new_batch(&mut self) -> Arc<Batch> {
        let mut batch = self.spare.pop().unwrap_or_default();
        Arc::make_mut(&mut batch).clear();
        batch
    }

    #[inline]
    pub(super) fn push(&mut self, flight: Flight) {
        self.time += flight.time;
        self.all.push_back(flight);
    }

    /// `each` sees every batch that the report ends.
    pub(super) fn retire(
        &mut self,
        report: Report,
        estimates: &mut Estimates,
        mut each: impl FnMut(&Flight),
    ) {
        let count = self.all.iter().take_while(|flight| flight.ticket <= report.completed).count();
        let learned = count > 0 && estimates.measures && self.measure(count, report, estimates);
        for flight in self.all.drain(..count) {
            each(&flight);
            (self.completed, self.time) = (flight.through, self.time - flight.time);
            self.retired = flight.ticket;
            self.spare.push(flight.batch);
        }
        if learned || self.all.is_empty() {
            for flight in &mut self.all {
                flight.time = works(flight).map(|work| estimates.time(work)).sum();
                let has_unknown = works(flight).any(|work| !estimates.is_known(work));
                flight.has_unknown = has_unknown;
            }
            self.time = self.all.iter().map(|flight| flight.time).sum();
        }
        let polled = report.waited_since.is_none();
        if count > 0 || polled {
            self.seen_running =
                self.all.front().filter(|oldest| oldest.pollable && polled).map(|_| report.now);
        }
    }

    /// Bounds the time of the oldest `count`, and says whether a rate has changed.
    fn measure(&mut self, count: usize, report: Report, estimates: &mut Estimates) -> bool {
        let (first, last, now) = (&self.all[0], &self.all[count - 1], report.now);
        let span = |from: u64, to: u64| to.saturating_sub(from) as f64;
        let (ended_after, ended_by) = self.last_end;
        // A wait that took any time ended when the work did.
        let blocked = report.waited_since.is_some_and(|since| span(since, now) > LATENCY);
        let first_ran =
            self.seen_running.map_or(0.0, |seen| span(first.sent_at.max(ended_by), seen));
        let all_ran = if blocked { span(last.sent_at.max(ended_by), now) } else { 0.0 };
        let (least, most) =
            (first_ran.max(all_ran) - LATENCY, span(first.sent_at.max(ended_after), now));
        let ran_until = if blocked { now - LATENCY as u64 } else { self.seen_running.unwrap_or(0) };
        self.last_end = (ran_until.max(ended_after), now);

        let ended = self.all.range(..count);
        let expected = ended.clone().map(|flight| flight.time).sum();
        let teaches = ended.clone().any(|flight| flight.has_unknown)
            || Estimates::surprises(expected, least, most);
        if teaches {
            estimates.learn(ended.flat_map(works), least, most);
        }
        teaches
    }
}

fn works(flight: &Flight) -> impl Iterator<Item = Work> + Clone {
    let commands = flight.batch.commands.iter();
    commands.filter(|command| !matches!(command, Command::Barrier(_))).map(Work::of)
}
