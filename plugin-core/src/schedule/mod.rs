//! Records commands, and plans which of them go to the driver next.
//!
//! It is a pure state machine: it calls no driver, and is told the time.

#![forbid(unsafe_code)]

mod barriers;
mod estimates;
mod flights;
mod hazards;
mod plan;
#[cfg(test)]
mod tests;
mod window;

pub(crate) use estimates::{Readiness, Work};
pub(crate) use flights::{Flight, Report};
pub(crate) use plan::{Pause, Planned, Step};

use crate::command::{Batch, Bound, Command, Level, PipelineId, Place, Reason, Ticket};
use crate::error::Error;
use std::collections::VecDeque;
use window::Traits;

// Times are nanoseconds.
/// A caller waits while this much work is outstanding, so that Ctrl-C and the exit are prompt.
const BACKLOG_TIME: f64 = 250e6;
/// Short commands get in for longer, so that a thread of bulk work can't keep them out.
const SHORT_BACKLOG_TIME: f64 = 400e6;
const SHORT_TIME: f64 = 200e3;
/// What is outstanding may stay this large under a [`Restraint`].
const SMALL_BACKLOG_TIME: f64 = 500e3;
const SMALL_BACKLOG_BATCHES: usize = 2;
/// A kernel's launches beyond these wait until its time is known.
const MOST_UNKNOWN_LAUNCHES: u32 = 3;

// These bound the host's memory.
const MOST_RECORDED: usize = 8192;
const MOST_IN_FLIGHT: usize = 16;
/// For a driver that orders commands itself, whose batches are often one launch each.
const MOST_IN_FLIGHT_ORDERED: usize = 256;

/// What the schedule must know of the device.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mode {
    /// The driver runs commands in order by itself, so nothing is gained by changing theirs.
    pub(crate) ordered: bool,
    /// The host reads buffers in place.
    pub(crate) host_reads_buffers: bool,
    /// Full batches stay in the window while the device has enough to do.
    pub(crate) paced: bool,
    /// The ends of batches tell their times.
    pub(crate) measures: bool,
}

/// Shrinks the backlog while a swap is near. Beyond a small one, a command gets in only for each two
/// batches that end. So no call waits for longer than those, however wrong the estimates are.
#[derive(Clone, Copy)]
struct Restraint {
    /// Commands that take less are not what made the backlog, and get in as ever.
    least_time: f64,
    /// How many more batches must end before the next command.
    owed: u32,
}

/// What a new command depends on.
#[derive(Clone, Copy, Default)]
pub(crate) struct Order {
    /// The highest level of a command that it must follow.
    pub(crate) after: Level,
    /// The application's own commands may touch its memory.
    pub(crate) shared: bool,
}

/// A read or write from outside the window, which must follow the commands that conflict with it.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub(crate) place: Place,
    pub(crate) writes: bool,
    /// None of those is above this level.
    pub(crate) level: Level,
}

/// Which commands are wanted.
#[derive(Clone, Copy)]
pub(crate) enum Goal {
    /// As many as fill batches.
    Full,
    Level(Level),
    Access(Access),
}

/// Why a call can't go on yet. Whoever holds the device's lock releases it, and tries again later.
pub(crate) enum Delay {
    Failed(Error),
    /// These commands must complete.
    Until(Goal),
    /// Some batch must complete.
    Backlog,
    /// Memory that is unused must go back to the driver. If it has already, this is the error.
    Memory(Error),
}

pub(crate) type Attempt<T> = Result<T, Delay>;

impl From<Error> for Delay {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(crate) struct Schedule {
    mode: Mode,
    window: window::Window,
    barriers: barriers::Barriers,
    estimates: estimates::Estimates,
    flights: flights::Flights,
    /// The last level with a command that nothing may overtake.
    fence: Level,
    /// How many batches in a row were full.
    streak: u32,
    last_ticket: Ticket,
    /// Tickets that stand for levels which were still in the window at their flush.
    promises: VecDeque<(Ticket, Level)>,
    /// What was complete at the host's last wait. Unlike polls, waits repeat with the calls.
    settled: Level,
    recorded: u64,
    /// Whether each command is timed.
    pub(crate) timing: bool,
    restraint: Option<Restraint>,
    // Scratch space for planning.
    picked: Vec<usize>,
    needed: hazards::Hazards,
    alone: Batch,
}

impl Schedule {
    pub(crate) fn new(mode: Mode) -> Self {
        Self {
            mode,
            window: Default::default(),
            barriers: barriers::Barriers::new(mode.ordered, mode.host_reads_buffers),
            estimates: estimates::Estimates::new(mode.measures),
            flights: Default::default(),
            fence: 0,
            streak: 0,
            last_ticket: 0,
            promises: VecDeque::new(),
            settled: 0,
            recorded: 0,
            timing: false,
            restraint: None,
            picked: Vec::new(),
            needed: Default::default(),
            alone: Batch::default(),
        }
    }

    /// The level that covers every command so far.
    #[inline]
    pub(crate) fn top(&self) -> Level {
        self.window.top()
    }

    #[inline]
    pub(crate) fn completed(&self) -> Level {
        self.flights.completed
    }

    #[inline]
    pub(crate) fn settled(&self) -> Level {
        self.settled
    }

    /// How many commands there have been.
    #[inline]
    pub(crate) fn recorded(&self) -> u64 {
        self.recorded
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.window.len() > 0
    }

    #[inline]
    pub(crate) fn in_flight(&self) -> &VecDeque<Flight> {
        &self.flights.all
    }

    /// The last batch that is known to be complete.
    #[inline]
    pub(crate) fn retired(&self) -> Ticket {
        self.flights.retired
    }

    pub(crate) fn last_ticket(&self) -> Ticket {
        self.last_ticket
    }

    pub(crate) fn draw_ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        self.last_ticket
    }

    pub(crate) fn add_pipeline(&mut self, pipeline: PipelineId, readiness: Readiness) {
        self.estimates.add(pipeline, readiness);
    }

    pub(crate) fn set_readiness(&mut self, pipeline: PipelineId, readiness: Readiness) {
        self.estimates.set_readiness(pipeline, readiness);
    }

    /// The application puts work of its own on the queue, so a batch's end says nothing of its time.
    pub(crate) fn stop_measuring(&mut self) {
        self.estimates.measures = false;
    }

    /// Begins or ends a [`Restraint`].
    pub(crate) fn restrain(&mut self, on: bool) {
        let sent: usize = self.flights.all.iter().map(|flight| flight.batch.commands.len()).sum();
        let time = self.estimates.window_time() + self.flights.time;
        let least_time = time / (self.window.len() + sent).max(1) as f64 / 2.0;
        self.restraint = on.then_some(Restraint { least_time, owed: 0 });
    }

    /// Holds back a caller that is far ahead of the device.
    #[inline]
    pub(crate) fn admit(&self, work: Work) -> Attempt<()> {
        let estimates = &self.estimates;
        let backlog = estimates.window_time() + self.flights.time;
        let limit =
            || if estimates.time(work) < SHORT_TIME { SHORT_BACKLOG_TIME } else { BACKLOG_TIME };
        let far_ahead = self.window.len() >= MOST_RECORDED
            || self.flights.all.len() > self.most_in_flight()
            || backlog > BACKLOG_TIME && backlog > limit() && estimates.measures
            || self.restraint.is_some_and(|Restraint { least_time, owed }| {
                (backlog > SMALL_BACKLOG_TIME
                    || self.is_full()
                    || self.flights.all.len() > SMALL_BACKLOG_BATCHES)
                    && estimates.time(work) >= least_time
                    && owed > 0
            })
            || estimates.unknown_launches(work) >= MOST_UNKNOWN_LAUNCHES;
        if far_ahead && self.completed() < self.top() { Err(Delay::Backlog) } else { Ok(()) }
    }

    #[inline]
    fn most_in_flight(&self) -> usize {
        if self.mode.ordered { MOST_IN_FLIGHT_ORDERED } else { MOST_IN_FLIGHT }
    }

    /// Records a command, with a dispatch's arguments, and gives its level.
    #[inline]
    pub(crate) fn record(
        &mut self,
        order: Order,
        command: Command,
        bindings: &[Bound],
        scalars: &[u8],
    ) -> Level {
        let timed = self.timing || matches!(command, Command::Mark(_));
        let is_fence = self.mode.ordered || order.shared || timed;
        let lowest = if is_fence { self.top() } else { order.after + 1 };
        let work = Work::of(&command);
        self.estimates.enter_window(work);
        if let Some(restraint) = &mut self.restraint
            && self.estimates.time(work) >= restraint.least_time
        {
            restraint.owed = 2;
        }
        self.recorded += 1;
        let traits = Traits { shared: order.shared, timed };
        let level = self.window.add(lowest, traits, (command, bindings, scalars));
        if is_fence {
            self.window.raise_floor(level);
            self.fence = level;
        }
        level
    }

    /// Orders later commands after the application's, and those after the earlier ones.
    pub(crate) fn separate_from_application(&mut self) {
        if !self.mode.ordered {
            let order = Order { after: 0, shared: true };
            self.record(order, Command::Barrier(Reason::Shared), &[], &[]);
        }
    }

    /// Whether a flush may leave commands in the window, for others to overtake.
    pub(crate) fn may_promise(&self) -> bool {
        self.mode.paced && self.fence <= self.window.closed()
    }

    /// A ticket that stands for every command so far, also those in the window.
    pub(crate) fn promise(&mut self) -> Ticket {
        let top = self.top();
        if self.has_work() && self.promised() < top {
            // Later commands must not add to what its wait waits for.
            self.window.raise_floor(top + 1);
            let ticket = self.draw_ticket();
            self.promises.push_back((ticket, top));
        }
        self.last_ticket
    }

    /// The level that the last flush has asked for.
    pub(crate) fn promised(&self) -> Level {
        self.promises.back().map_or(0, |&(_, level)| level)
    }

    /// What a ticket stands for: a level, and the batches up to the second result.
    pub(crate) fn redeem(&self, ticket: Ticket) -> (Level, Ticket) {
        let promise = self.promises.iter().rfind(|&&(promised, _)| promised <= ticket);
        let flight = self.flights.all.iter().rfind(|flight| flight.ticket <= ticket);
        (promise.map_or(0, |&(_, level)| level), flight.map_or(0, |flight| flight.ticket))
    }

    /// Takes in the device's progress. `each` sees every batch that this ends.
    #[inline]
    pub(crate) fn retire(&mut self, report: Report, each: impl FnMut(&Flight)) {
        let before = self.flights.all.len();
        self.flights.retire(report, &mut self.estimates, each);
        if let Some(Restraint { owed, .. }) = &mut self.restraint {
            *owed = owed.saturating_sub((before - self.flights.all.len()) as u32);
        }
        while self.promises.front().is_some_and(|&(_, level)| level <= self.completed()) {
            self.promises.pop_front();
        }
    }

    /// The host waited. If that ended all batches, what comes next needs no barrier before it.
    #[inline]
    pub(crate) fn waited(&mut self) {
        self.settled = self.completed();
        if self.flights.all.is_empty() {
            self.barriers.forget();
            self.streak = if self.has_work() { self.streak } else { 0 };
        }
    }
}
