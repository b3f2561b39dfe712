//! Faults that kernels report of themselves, such as a failed assertion.
//!
//! A fault is told by the next wait or read, since only through those can its results be seen. The
//! threads that launched the kernel each hear of it too, so that none takes wrong results for right.

use crate::command::{Bound, Level, MemoryId, MemoryKind, Place};
use crate::context::Context;
use crate::memory::Memory;
use crate::schedule::{Attempt, Delay, Goal, Schedule};
use crate::{Backend, Error, Signature};
use smallvec::SmallVec;
use std::sync::Arc;
use std::thread::{self, ThreadId};

const REPORT_BYTES: u64 = 256;
/// Threads may end without another wait, so only this many faults are kept for them.
const MOST_UNTOLD: usize = 64;

/// The threads that have launched a kernel.
#[derive(Default)]
pub(crate) struct Launchers(SmallVec<[ThreadId; 2]>);

impl Launchers {
    pub(crate) fn add_current(&mut self) {
        let this = thread::current().id();
        if !self.0.contains(&this) {
            self.0.push(this);
        }
    }
}

/// A kernel with launches that may yet report.
struct Watch {
    signature: Arc<Signature>,
    memory: MemoryId,
    last_launch: Level,
    launchers: Launchers,
}

#[derive(Default)]
pub(crate) struct Reports {
    watches: Vec<Watch>,
    /// Memories that no launch uses.
    unused: Vec<MemoryId>,
    /// Each is for a thread, or for whichever waits next.
    untold: Vec<(Option<ThreadId>, Error)>,
}

impl Reports {
    /// Gives the binding through which a launch reports. `launched` must follow its recording.
    pub(crate) fn watch<B: Backend>(
        &mut self,
        context: &Context<B>,
        memory: &mut Memory<B>,
        signature: &Arc<Signature>,
    ) -> Attempt<Bound> {
        let found = self.watches.iter().find(|watch| Arc::ptr_eq(&watch.signature, signature));
        let memory = match found {
            Some(watch) => watch.memory,
            None => {
                // Unlike readback memory, this kind takes the host's writes with no flush.
                let new = || memory.add_staging(MemoryKind::Upload, REPORT_BYTES);
                let memory = self.unused.pop().map_or_else(new, Ok)?;
                reported(context, memory, true);
                let (signature, launchers) = (Arc::clone(signature), Launchers::default());
                self.watches.push(Watch { signature, memory, last_launch: 0, launchers });
                memory
            }
        };
        Ok(Bound { place: Place { memory, start: 0, end: REPORT_BYTES }, origin: 0, writes: true })
    }

    pub(crate) fn launched(&mut self, report: Bound, level: Level) {
        for watch in self.watches.iter_mut().filter(|watch| watch.memory == report.place.memory) {
            watch.last_launch = watch.last_launch.max(level);
            watch.launchers.add_current();
        }
    }

    /// A failure that came after its launches had returned.
    pub(crate) fn post(&mut self, error: &Error, launchers: Launchers) {
        // A build may fail before its first launch is recorded, which then builds it again itself.
        if launchers.0.is_empty() {
            return;
        }
        let hearers = launchers.0.into_iter().map(Some).chain([None]);
        self.untold.extend(hearers.map(|thread| (thread, error.clone())));
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.watches.is_empty() && self.untold.is_empty()
    }

    /// Ends a wait or a read.
    pub(crate) fn tell<B: Backend>(
        &mut self,
        context: &Context<B>,
        schedule: &Schedule,
    ) -> Attempt<()> {
        // A launch that has begun to report must end first, or its fault would be told twice.
        let running = self.watches.iter().filter(|watch| watch.last_launch > schedule.completed());
        let faulty = running.filter(|watch| reported(context, watch.memory, false) != 0);
        if let Some(level) = faulty.map(|watch| watch.last_launch).max() {
            return Err(Delay::Until(Goal::Level(level)));
        }
        while let Some(index) =
            self.watches.iter().position(|w| w.last_launch <= schedule.completed())
        {
            let Watch { signature, memory, launchers, .. } = self.watches.remove(index);
            let word = reported(context, memory, false);
            if let Some(kernel) = signature.ptx.as_ref().filter(|_| word != 0) {
                self.post(&Error::KernelFault(kernel.describe_fault(word)), launchers);
            }
            self.unused.push(memory);
        }
        let (untold, this) = (&mut self.untold, thread::current().id());
        let own = untold.extract_if(.., |(thread, _)| thread.is_none_or(|thread| thread == this));
        let first = own.reduce(|first, _| first);
        untold.drain(..untold.len().saturating_sub(MOST_UNTOLD));
        first.map_or(Ok(()), |(_, error)| Err(error.into()))
    }
}

/// The word that a kernel has stored. With `clear`, no launch may be using the memory.
fn reported<B: Backend>(context: &Context<B>, memory: MemoryId, clear: bool) -> u32 {
    context.mapping(memory).map_or(0, |mapping| {
        let word = mapping.as_ptr().cast::<u32>();
        // SAFETY: the memory is aligned, holds a word, and lives as long as the device.
        unsafe {
            let found = word.read_volatile();
            if clear {
                word.write_volatile(0);
            }
            found
        }
    })
}
