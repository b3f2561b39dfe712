//! Chooses the commands of the next batch, and says when the device should get it.

use super::estimates::{COMMAND_COST, Readiness, Work};
use super::flights::Flight;
use super::window::Traits;
use super::{Access, Goal, Schedule};
use crate::command::{Batch, Cause, Command, Level, PipelineId, Place, Ticket};
use std::sync::Arc;

// The first batch after a pause is small, so that the device starts at once. Each next one is
// larger, as the one before keeps the device busy meanwhile, until a submit's price no longer shows.
const FIRST_BUDGET: u64 = 8 * COMMAND_COST;
const LAST_BUDGET: u64 = 128 * COMMAND_COST;

// Times are nanoseconds.
/// A batch takes at most this long, or holds one kernel. Drivers reset a device that runs one
/// submit for seconds, and a read waits for the whole batch of its writer.
pub(super) const BATCH_TIME: f64 = 2e6;
/// The work that is kept behind the running batch, to last until the host looks again. All other
/// work stays in the window, where it can share barriers or be overtaken.
const AHEAD_TIME: f64 = 500e3;
/// The end of a batch that takes this long is worth an event.
const WATCHED_TIME: f64 = 100e3;
/// A read takes other commands along while they add no more than this, and than that to each level.
const COMPANY_TIME: f64 = 100e3;
const COMPANY_LEVEL_TIME: f64 = 20e3;
/// The first batches run paths of the driver that are new to the process.
const NOVEL_TICKETS: Ticket = 8;

/// A batch that is ready for the driver.
pub(crate) struct Planned {
    pub(crate) ticket: Ticket,
    pub(crate) batch: Arc<Batch>,
    pub(crate) cause: Cause,
    /// The batches up to this one are complete.
    pub(crate) retired: Ticket,
    pub(crate) watched: bool,
    pub(crate) novel: bool,
}

/// What a goal needs next.
pub(crate) enum Step {
    /// This batch, which counts as in flight from now on.
    Submit(Planned),
    Pause(Pause),
}

/// Why a goal needs no batch now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pause {
    /// It needs the end of this batch, to make room.
    Room(Ticket),
    /// It needs the driver's compiler.
    Build(PipelineId),
    /// Its commands are in the batches up to this one, or complete if that is 0.
    Sent(Ticket),
}

/// What the commands of a batch add up to.
#[derive(Default)]
struct Load {
    cost: u64,
    time: f64,
    has_kernel: bool,
    has_unknown: bool,
    novel: bool,
}

impl Schedule {
    #[inline]
    fn budget(&self) -> u64 {
        (FIRST_BUDGET << self.streak.min(16)).min(LAST_BUDGET)
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.estimates.window_cost() >= self.budget()
    }

    /// Whether the host has been filling batch after batch.
    pub(crate) fn is_streaming(&self) -> bool {
        self.streak >= 2
    }

    /// Whether the device should get another batch.
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        !self.mode.paced
            || self.flights.all.len() < self.most_in_flight() && self.time_ahead() < AHEAD_TIME
    }

    /// The time of the batches behind the one that is running.
    pub(crate) fn time_ahead(&self) -> f64 {
        self.flights.all.iter().skip(1).map(at_worst).sum()
    }

    /// The time of the kernels that are in flight after a batch.
    pub(crate) fn kernel_time_after(&self, ticket: Ticket) -> f64 {
        let later = self.flights.all.iter().rev().take_while(|flight| flight.ticket > ticket);
        later.filter(|flight| flight.has_kernel).map(at_worst).sum()
    }

    /// With `urgent`, a batch goes also when the device has no room for it.
    #[inline]
    pub(crate) fn next(
        &mut self,
        goal: Goal,
        urgent: bool,
        cause: Cause,
        now: impl FnOnce() -> u64,
    ) -> Step {
        let through = match goal {
            Goal::Full if !self.is_full() => return Step::Pause(Pause::Sent(0)),
            Goal::Full => self.top(),
            Goal::Level(level) | Goal::Access(Access { level, .. }) => level.min(self.top()),
        };
        let mut time = self.estimates.window_time();
        self.picked.clear();
        match goal {
            Goal::Access(access) if through <= self.window.closed() => {
                return Step::Pause(Pause::Sent(self.last_flight_of(access)));
            }
            _ if through <= self.window.closed() => {
                return Step::Pause(Pause::Sent(self.flight_of(through)));
            }
            Goal::Access(access) if self.is_worth_overtaking(through) => {
                time = self.pick_ancestors(access);
                if self.picked.is_empty() {
                    return Step::Pause(Pause::Sent(self.last_flight_of(access)));
                }
            }
            _ => {}
        }
        // A read's few commands don't wait for room, which bulk work would take first.
        let slips_in = matches!(goal, Goal::Access(_)) && time < AHEAD_TIME;
        if !urgent && !slips_in && !self.has_room() {
            return Step::Pause(Pause::Room(self.flights.all[0].ticket));
        }
        if self.picked.is_empty() {
            let most = (LAST_BUDGET / COMMAND_COST) as usize;
            self.picked.extend(self.window.through(through).take(most));
        }
        match self.cut() {
            Ok(load) => Step::Submit(self.assemble(load, cause, now)),
            Err(pipeline) => Step::Pause(Pause::Build(pipeline)),
        }
    }

    fn is_worth_overtaking(&self, through: Level) -> bool {
        let levels = (through - self.window.closed()) as f64;
        self.fence <= self.window.closed()
            && self.estimates.window_time() > COMPANY_TIME + levels * COMPANY_LEVEL_TIME
    }

    /// Picks the commands that an access depends on, and gives their time.
    fn pick_ancestors(&mut self, access: Access) -> f64 {
        let (commands, mut time) = (&self.window.commands, 0.0);
        self.picked.extend(self.window.through(access.level));
        self.picked.reverse();
        self.needed.clear();
        self.picked.retain(|&index| {
            let command = &commands.commands[index];
            let is_needed = access.follows(commands, command)
                || commands
                    .find_access(command, |at, writes| self.needed.conflict(at, writes))
                    .is_some();
            if is_needed {
                commands.each_access(command, |at, writes| self.needed.note(at, writes));
                time += self.estimates.time(Work::of(command));
            }
            is_needed
        });
        self.picked.reverse();
        time
    }

    /// Keeps as many of the picked commands as one batch holds, unless the first isn't ready.
    #[inline]
    fn cut(&mut self) -> Result<Load, PipelineId> {
        let (mut load, mut count, budget) = (Load::default(), 0, self.budget());
        for &index in &self.picked {
            let work = Work::of(&self.window.commands.commands[index]);
            let (time, unknown) = (self.estimates.time(work), !self.estimates.is_known(work));
            let readiness = self.estimates.readiness(work);
            match work.pipeline().filter(|_| readiness == Readiness::Building) {
                Some(pipeline) if count == 0 => return Err(pipeline),
                Some(_) => break,
                None if load.cost >= budget || unknown && load.has_unknown => break,
                None if load.time + time > BATCH_TIME && load.time > WATCHED_TIME => break,
                None => {}
            }
            load.cost += work.cost;
            load.time += time;
            load.has_kernel |= work.pipeline().is_some();
            load.has_unknown |= unknown;
            load.novel |= readiness == Readiness::New;
            count += 1;
        }
        self.picked.truncate(count);
        Ok(load)
    }

    #[inline]
    fn assemble(&mut self, load: Load, cause: Cause, now: impl FnOnce() -> u64) -> Planned {
        let mut shared = self.flights.new_batch();
        let batch = Arc::make_mut(&mut shared);
        for &index in &self.picked {
            let work = Work::of(&self.window.commands.commands[index]);
            let traits = self.window.take(index);
            if self.estimates.readiness(work) != Readiness::Failed {
                self.barriers.append(batch, &mut self.window.commands, index, traits);
            }
            self.estimates.leave_window(work);
        }
        self.barriers.close(batch);
        self.window.settle();
        self.streak = match load.cost >= self.budget() {
            true if cause == Cause::Full || self.has_work() => self.streak.saturating_add(1),
            _ if self.has_work() => self.streak,
            _ => 0,
        };
        self.launch(shared, load, cause, now)
    }

    #[inline]
    fn launch(
        &mut self,
        batch: Arc<Batch>,
        load: Load,
        cause: Cause,
        now: impl FnOnce() -> u64,
    ) -> Planned {
        let Load { time, has_kernel, has_unknown, .. } = load;
        let ticket = self.draw_ticket();
        let retired = self.retired();
        let watched = has_unknown || time >= WATCHED_TIME;
        let novel = load.novel || ticket <= NOVEL_TICKETS;
        self.flights.push(Flight {
            ticket,
            batch: Arc::clone(&batch),
            novel,
            through: self.window.closed(),
            time,
            has_kernel,
            has_unknown,
            pollable: watched || !self.mode.ordered,
            sent_at: if self.estimates.measures { now() } else { 0 },
        });
        Planned { ticket, batch, cause, retired, watched, novel }
    }

    /// Plans a copy that never enters the window. All that it depends on must be in flight.
    pub(crate) fn plan_alone(&mut self, copy: Command, shared: bool, now: u64) -> Planned {
        let load = Load { time: self.estimates.time(Work::of(&copy)), ..Load::default() };
        self.alone.clear();
        self.alone.commands.push(copy);
        let mut batch = self.flights.new_batch();
        let traits = Traits { shared, timed: self.timing };
        self.barriers.append(Arc::make_mut(&mut batch), &mut self.alone, 0, traits);
        self.barriers.close(Arc::make_mut(&mut batch));
        self.launch(batch, load, Cause::Transfer, || now)
    }

    /// Takes the copy out of the batch that `plan_alone` just gave. Later batches count on its barriers.
    pub(crate) fn cancel_alone(&mut self, planned: &mut Planned) {
        let batch = Arc::make_mut(&mut planned.batch);
        batch.commands.retain(|command| matches!(command, Command::Barrier(_)));
        batch.timed = false;
        if let Some(flight) = self.flights.all.back_mut() {
            flight.batch = Arc::clone(&planned.batch);
        }
    }

    /// The batch that an access must wait for, or 0. `None` if one of its commands is in the window.
    pub(crate) fn last_user(&self, access: Access) -> Option<Ticket> {
        let commands = &self.window.commands;
        let mut waiting = self.window.through(access.level);
        (!waiting.any(|index| access.follows(commands, &commands.commands[index])))
            .then(|| self.last_flight_of(access))
    }

    /// The batch that completes a closed level, or 0.
    fn flight_of(&self, level: Level) -> Ticket {
        let first = self.flights.all.partition_point(|flight| flight.through < level);
        self.flights
            .all
            .get(first)
            .filter(|_| level > self.completed())
            .map_or(0, |flight| flight.ticket)
    }

    fn last_flight_of(&self, access: Access) -> Ticket {
        if access.level <= self.completed() {
            return 0;
        }
        let count = self.flights.all.partition_point(|flight| flight.through < access.level) + 1;
        let holds_one = |Flight { batch, .. }: &&Flight| {
            batch.commands.iter().rev().any(|command| access.follows(batch, command))
        };
        self.flights.all.iter().take(count).rfind(holds_one).map_or(0, |flight| flight.ticket)
    }
}

/// A kernel that was never measured may be a long one.
fn at_worst(flight: &Flight) -> f64 {
    if flight.has_unknown { flight.time.max(AHEAD_TIME) } else { flight.time }
}

impl Access {
    fn follows(&self, batch: &Batch, command: &Command) -> bool {
        let conflicts = |place: Place, writes| {
            ((writes || self.writes) && place.overlaps(&self.place)).then_some(())
        };
        batch.find_access(command, conflicts).is_some()
    }
}
