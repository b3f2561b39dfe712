//! Puts barriers between commands whose order is decided. It knows nothing of levels, so it adds
//! just those that the bytes call for.

use super::hazards::Hazards;
use super::window::Traits;
use crate::command::{Batch, Command, Reason};

#[derive(Default)]
pub(super) struct Barriers {
    /// The driver runs commands in order by itself.
    ordered: bool,
    /// The host reads buffers in place.
    host_reads_buffers: bool,
    hazards: Hazards,
    /// Whether the batch writes to the host, and whether it touches shared memory.
    writes_host: bool,
    shares: bool,
    /// Whether the last command touched shared memory, which may alias anything.
    after_shared: bool,
}

impl Barriers {
    pub(super) fn new(ordered: bool, host_reads_buffers: bool) -> Self {
        Self { ordered, host_reads_buffers, ..Self::default() }
    }

    /// Moves a command to the end of `batch`, after the barrier that it needs.
    #[inline]
    pub(super) fn append(
        &mut self,
        batch: &mut Batch,
        from: &mut Batch,
        index: usize,
        traits: Traits,
    ) {
        batch.timed |= traits.timed;
        match &from.commands[index] {
            _ if self.ordered => {}
            Command::Mark(_) => {}
            command @ Command::Barrier(_) if batch.commands.last() == Some(command) => return,
            Command::Barrier(_) => self.hazards.clear(),
            command => {
                let hazard =
                    from.find_access(command, |at, writes| self.hazards.conflict(at, writes));
                let shared = (traits.shared || self.after_shared).then_some(Reason::Shared);
                if let Some(reason) = shared.or(hazard).or(traits.timed.then_some(Reason::Timing)) {
                    batch.commands.push(Command::Barrier(reason));
                    self.hazards.clear();
                }
                self.after_shared = traits.shared;
                self.shares |= traits.shared;
                from.each_access(command, |place, writes| {
                    self.hazards.note(place, writes);
                    self.writes_host |=
                        writes && (self.host_reads_buffers || place.memory.kind.is_on_host());
                });
            }
        }
        batch.take_from(from, index);
    }

    /// Ends a batch with the barriers that the host and the application need.
    #[inline]
    pub(super) fn close(&mut self, batch: &mut Batch) {
        if self.shares {
            batch.commands.push(Command::Barrier(Reason::Shared));
            self.hazards.clear();
        }
        if self.writes_host {
            batch.commands.push(Command::Barrier(Reason::HostRead));
        }
        (self.writes_host, self.shares, self.after_shared) = (false, false, false);
    }

    /// The host has seen all batches complete.
    pub(super) fn forget(&mut self) {
        self.hazards.clear();
    }
}
