//! How long commands take, learned from when their batches are seen to end.
//!
//! A command's *cost* is rough nanoseconds on a fast GPU, from its size alone. Its *time* is that
//! cost at the rate which was measured for its pipeline.

use crate::command::{Command, Dispatch, PipelineId, crosses_bus};

pub(super) const COMMAND_COST: u64 = 2_000;
const THREADS_PER_NS: u64 = 100;
const BYTES_PER_NS: u64 = 400;
const MOST_COST: u64 = 1 << 40;

// The kinds of work that have rates. The pipelines follow.
const ON_DEVICE: usize = 0;
const ACROSS_BUS: usize = 1;
const PIPELINES: usize = 2;

const BUS_RATE: f64 = 8.0;
const LEAST_RATE: f64 = 1.0 / 64.0;
/// Rates change only when they are off by this factor, so that repeated work is cut alike.
const TOLERANCE: f64 = 1.5;
/// A launch this many times larger than any that was measured is unknown again.
const REACH: u64 = 8;

#[derive(Clone, Copy)]
pub(crate) struct Work {
    kind: usize,
    pub(super) cost: u64,
}

impl Work {
    pub(crate) const SMALL: Self = Self { kind: ON_DEVICE, cost: COMMAND_COST };

    #[inline]
    pub(crate) fn of(command: &Command) -> Self {
        let (kind, cost) = match command {
            Command::Dispatch(dispatch) => return Self::of_dispatch(dispatch),
            Command::Copy { source, target, region } => {
                let across = crosses_bus(*source, *target);
                (if across { ACROSS_BUS } else { ON_DEVICE }, region.bytes() / BYTES_PER_NS)
            }
            Command::Fill { target, .. } => (ON_DEVICE, target.bytes() / BYTES_PER_NS),
            Command::Barrier(_) | Command::Mark(_) => (ON_DEVICE, 0),
        };
        Self { kind, cost: COMMAND_COST + cost.min(MOST_COST) }
    }

    #[inline]
    pub(crate) fn of_dispatch(dispatch: &Dispatch) -> Self {
        let sizes = dispatch.grid.into_iter().chain(dispatch.workgroup);
        let threads = sizes.fold(1u64, |all, size| all.saturating_mul(size.into()));
        let cost = COMMAND_COST + (threads / THREADS_PER_NS).min(MOST_COST);
        Self { kind: PIPELINES + dispatch.pipeline.0 as usize, cost }
    }

    pub(super) fn pipeline(self) -> Option<PipelineId> {
        self.kind.checked_sub(PIPELINES).map(|index| PipelineId(index as u32))
    }
}

/// Whether the driver has compiled a pipeline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Readiness {
    Building,
    Failed,
    /// It is ready, and has yet to run.
    New,
    Used,
}

#[derive(Clone, Copy)]
struct Estimate {
    rate: f64,
    /// Costs up to this one count as known.
    reach: u64,
    /// The cost of its commands in the window.
    waiting: u64,
    /// How many of its launches were recorded while their time was unknown.
    unknown_launches: u32,
    readiness: Readiness,
    /// The last lesson that changed its rate.
    lesson: u64,
}

pub(super) struct Estimates {
    all: Vec<Estimate>,
    /// Without measurements every time is taken as known.
    pub(super) measures: bool,
    window_time: f64,
    window_cost: u64,
    lessons: u64,
}

impl Estimates {
    pub(super) fn new(measures: bool) -> Self {
        let known = |rate| Estimate { rate, reach: u64::MAX, ..Estimate::new(Readiness::Used) };
        let all = vec![known(1.0), known(BUS_RATE)];
        Self { all, measures, window_time: 0.0, window_cost: 0, lessons: 0 }
    }

    /// A new pipeline, which may have the id of one that is gone.
    pub(super) fn add(&mut self, pipeline: PipelineId, readiness: Readiness) {
        let (kind, estimate) = (PIPELINES + pipeline.0 as usize, Estimate::new(readiness));
        self.all.resize(self.all.len().max(kind + 1), estimate);
        self.all[kind] = estimate;
    }

    pub(super) fn set_readiness(&mut self, pipeline: PipelineId, readiness: Readiness) {
        self.all[PIPELINES + pipeline.0 as usize].readiness = readiness;
    }

    #[inline]
    pub(super) fn readiness(&self, work: Work) -> Readiness {
        self.all[work.kind].readiness
    }

    #[inline]
    pub(super) fn time(&self, work: Work) -> f64 {
        work.cost as f64 * self.all[work.kind].rate
    }

    #[inline]
    pub(super) fn is_known(&self, work: Work) -> bool {
        work.cost <= self.all[work.kind].reach || !self.measures
    }

    #[inline]
    pub(super) fn unknown_launches(&self, work: Work) -> u32 {
        if self.is_known(work) { 0 } else { self.all[work.kind].unknown_launches }
    }

    #[inline]
    pub(super) fn window_time(&self) -> f64 {
        self.window_time
    }

    #[inline]
    pub(super) fn window_cost(&self) -> u64 {
        self.window_cost
    }

    #[inline]
    pub(super) fn enter_window(&mut self, work: Work) {
        self.window_time += self.time(work);
        self.window_cost += work.cost;
        self.all[work.kind].unknown_launches += u32::from(!self.is_known(work));
        self.all[work.kind].waiting += work.cost;
    }

    #[inline]
    pub(super) fn leave_window(&mut self, work: Work) {
        self.window_cost -= work.cost;
        // Starting from zero again keeps rounding errors from adding up.
        self.window_time =
            if self.window_cost == 0 { 0.0 } else { self.window_time - self.time(work) };
        let estimate = &mut self.all[work.kind];
        estimate.waiting -= work.cost;
        if estimate.readiness == Readiness::New {
            estimate.readiness = Readiness::Used;
        }
    }

    /// Whether a measurement of work that was expected to take `expected` would teach anything.
    #[inline]
    pub(super) fn surprises(expected: f64, least: f64, most: f64) -> bool {
        least > expected * TOLERANCE || most * TOLERANCE < expected
    }

    /// This work took from `least` to `most` nanoseconds in all. Its kinds share the blame evenly.
    /// One that gets too much ends up in a batch of its own, where that is put right.
    pub(super) fn learn(
        &mut self,
        works: impl Iterator<Item = Work> + Clone,
        least: f64,
        most: f64,
    ) {
        let total = |known| -> f64 {
            let chosen = works.clone().filter(|&work| self.is_known(work) == known);
            chosen.map(|work| self.time(work)).sum()
        };
        let (known, unknown) = (total(true), total(false));
        let factor = match unknown > 0.0 {
            true => (most - known).max(most / 2.0) / unknown,
            false => known.max(least).min(most) / known,
        };
        self.lessons += 1;
        for work in works.clone() {
            let blamed = unknown == 0.0 || !self.is_known(work);
            let estimate = &mut self.all[work.kind];
            if blamed && std::mem::replace(&mut estimate.lesson, self.lessons) != self.lessons {
                let rate = (estimate.rate * factor).max(LEAST_RATE);
                self.window_time += estimate.waiting as f64 * (rate - estimate.rate);
                estimate.rate = rate;
            }
        }
        for work in works {
            let estimate = &mut self.all[work.kind];
            estimate.reach = estimate.reach.max(work.cost * REACH);
            estimate.unknown_launches = 0;
        }
    }
}

impl Estimate {
    fn new(readiness: Readiness) -> Self {
        Self { rate: 1.0, reach: 0, waiting: 0, unknown_launches: 0, readiness, lesson: 0 }
    }
}
