//! Adding up counters over devices, builds and processes.

use crate::Counters;
use serde::{Deserialize, Serialize};

/// These are there even before a device is opened.
const ALWAYS: [&str; 23] = [
    "allocations",
    "barriers",
    "compilations",
    "copies",
    "copy_regions",
    "dispatches",
    "downloaded_bytes",
    "driver_allocations",
    "driver_calls",
    "fills",
    "live_buffers",
    "live_bytes",
    "live_programs",
    "module_uses",
    "peak_live_bytes",
    "peak_pooled_bytes",
    "pooled_bytes",
    "reused_submits",
    "staging_bytes",
    "submits",
    "swaps",
    "uploaded_bytes",
    "waits",
];

/// What a counter's name says about it.
#[derive(PartialEq)]
enum Kind {
    /// It only grows.
    Total,
    /// It tells what is held now.
    Level,
    /// It is the highest that a level has been.
    Peak,
}

fn kind(name: &str) -> Kind {
    match name.split_once('_') {
        Some(("live" | "pooled" | "staging", _)) => Kind::Level,
        Some(("peak", _)) => Kind::Peak,
        _ => Kind::Total,
    }
}

/// The counters of several devices, closed ones included. As JSON it is one flat object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Which build serves. Empty until a plugin is loaded.
    pub build_id: String,
    /// Sums, with `module_uses` and `swaps` among them. A peak is the highest of any one device.
    #[serde(flatten)]
    pub counters: Counters,
}

impl Default for Stats {
    fn default() -> Self {
        Self { build_id: String::new(), counters: ALWAYS.map(|name| (name.into(), 0)).into() }
    }
}

impl Stats {
    /// Adds another process's figures.
    pub fn merge(&mut self, other: &Self) {
        if self.build_id.is_empty() {
            self.build_id.clone_from(&other.build_id);
        }
        self.add(other.counters.clone());
    }

    pub(crate) fn add(&mut self, counters: Counters) {
        for (name, value) in counters {
            let peak = kind(&name) == Kind::Peak;
            let sum = self.counters.entry(name).or_default();
            *sum = if peak { value.max(*sum) } else { value.saturating_add(*sum) };
        }
    }

    /// Adds what remains true of a device once it is closed.
    pub(crate) fn retire(&mut self, mut counters: Counters) {
        counters.retain(|name, _| kind(name) != Kind::Level);
        self.add(counters);
    }
}

/// Makes a device's counters go on from where they were before a swap.
#[derive(Default)]
pub(crate) struct Carried {
    before: Counters,
    /// What the new build had counted when it took over, which is the swap's own work.
    at_takeover: Counters,
}

impl Carried {
    pub(crate) fn new(mut before: Counters, at_takeover: Counters) -> Self {
        before.retain(|name, _| kind(name) != Kind::Level);
        Self { before, at_takeover }
    }

    pub(crate) fn apply(&self, mut counters: Counters) -> Counters {
        for (name, &before) in &self.before {
            let value = counters.entry(name.clone()).or_default();
            let own_work = self.at_takeover.get(name).copied().unwrap_or(0);
            *value = match kind(name) {
                Kind::Peak => before.max(*value),
                _ => before + value.saturating_sub(own_work),
            };
        }
        counters
    }
}
