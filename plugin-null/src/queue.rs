//! Runs copies and fills: at once, or as late and as far out of order as a device may.

use crate::NullDevice;
use crate::memory::Memory;
use maar_plugin_core::abi::Region;
use maar_plugin_core::*;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

pub(crate) struct NullQueue(Arc<NullProgress>);

pub(crate) struct NullProgress {
    faults: Arc<Faults>,
    completed: AtomicU64,
    /// With the setting `fault_late`, what no wait has asked for yet.
    pending: Option<Mutex<VecDeque<(Ticket, Action)>>>,
}

enum Action {
    Copy(Arc<Memory>, Arc<Memory>, Region),
    Fill(Arc<Memory>, Place, u8),
    Barrier,
}

impl Action {
    fn of(command: &Command, resources: &Resources<NullDevice>) -> Option<Self> {
        let memory = |id| Arc::clone(resources.memory(id));
        match command {
            Command::Copy { source, target, region } => {
                Some(Self::Copy(memory(*source), memory(*target), region.clone()))
            }
            Command::Fill { target, value } => {
                Some(Self::Fill(memory(target.memory), *target, *value))
            }
            Command::Barrier(Reason::HostRead) | Command::Dispatch(_) | Command::Mark(_) => None,
            Command::Barrier(_) => Some(Self::Barrier),
        }
    }

    fn run(&self) {
        match self {
            // SAFETY: the core checked the region, and keeps both memories from others.
            Self::Copy(source, target, region) => unsafe {
                region.copy(source.start(), target.start())
            },
            // SAFETY: as above.
            Self::Fill(memory, place, value) => unsafe {
                memory.start().add(place.start as usize).write_bytes(*value, place.bytes() as usize)
            },
            Self::Barrier => {}
        }
    }
}

impl NullQueue {
    pub(crate) fn new(faults: &Arc<Faults>, late: bool) -> (Self, Arc<NullProgress>) {
        let (faults, pending) = (Arc::clone(faults), late.then(Mutex::default));
        let progress = Arc::new(NullProgress { faults, completed: AtomicU64::new(0), pending });
        (Self(Arc::clone(&progress)), progress)
    }
}

impl Queue<NullDevice> for NullQueue {
    fn submit(&mut self, submission: Submission<NullDevice>) -> Result<Submitted> {
        let Submission { ticket, batch, resources, .. } = submission;
        self.0.faults.call("submit")?;
        let actions = batch.commands.iter().filter_map(|command| Action::of(command, resources));
        match &self.0.pending {
            Some(pending) => {
                pending
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .extend(actions.map(|action| (ticket, action)));
            }
            None => {
                actions.for_each(|action| action.run());
                self.0.completed.store(ticket, Ordering::Release);
            }
        }
        let copies =
            batch.commands.iter().filter(|command| matches!(command, Command::Copy { .. }));
        Ok(Submitted { reused: false, copy_regions: copies.count() as u64 })
    }

    fn timings(&mut self, _: Ticket, batch: &Batch) -> Result<Vec<Range<u64>>> {
        let now = monotonic_ns();
        Ok(vec![now..now; batch.commands.len()])
    }
}

impl Progress for NullProgress {
    fn poll(&self) -> Result<Ticket> {
        Ok(self.completed.load(Ordering::Acquire))
    }

    fn wait(&self, ticket: Ticket, _: Duration) -> Result<bool> {
        self.faults.call("wait")?;
        if let Some(pending) = &self.pending {
            let mut pending = pending.lock().unwrap_or_else(PoisonError::into_inner);
            let count = pending.partition_point(|each| each.0 <= ticket);
            let due = Vec::from_iter(pending.drain(..count).map(|each| each.1));
            for unordered in due.split(|action| matches!(action, Action::Barrier)) {
                unordered.iter().rev().for_each(Action::run);
            }
            self.completed.fetch_max(ticket, Ordering::Release);
        }
        Ok(true)
    }
}
