//! Faults that kernels report of themselves, such as a failed assertion.
//!
//! A fault is told by the next wait or read, since only through those can its results be seen. The
//! threads that launched the kernel each hear of it too, so that none takes wrong results for right.

use super::{Device, Locked, State};
use crate::scheduler::Cause;
use crate::{Backend, Bound, Error, MemoryId, MemoryKind, Place, Result, Signature, Ticket};
use smallvec::SmallVec;
use std::sync::Arc;
use std::thread::{self, ThreadId};

const REPORT_BYTES: u64 = 256;
/// Threads may end without another wait, so only this many faults are kept for them.
const MOST_UNTOLD: usize = 64;

/// A kernel with launches that may yet report.
struct Watch {
    signature: Arc<Signature>,
    memory: MemoryId,
    last_launch: Ticket,
    threads: SmallVec<[ThreadId; 2]>,
}

#[derive(Default)]
pub(super) struct Reports {
    watches: Vec<Watch>,
    /// Memories that hold 0, and that no launch uses.
    unused: Vec<MemoryId>,
    untold: Vec<(ThreadId, Error)>,
}

impl<B: Backend> Device<B> {
    /// Gives the binding through which a launch in the open batch reports.
    pub(super) fn watch(&self, state: &mut State<B>, signature: Arc<Signature>) -> Result<Bound> {
        let found =
            state.reports.watches.iter().position(|w| Arc::ptr_eq(&w.signature, &signature));
        if found.is_none() {
            let unused = state.reports.unused.pop();
            // Unlike readback memory, this kind takes the host's writes with no flush.
            let memory = unused
                .map_or_else(|| self.add_memory(state, MemoryKind::Upload, REPORT_BYTES), Ok)?;
            self.reported(memory, true);
            state.reports.watches.push(Watch {
                signature,
                memory,
                last_launch: 0,
                threads: SmallVec::new(),
            });
        }
        let index = found.unwrap_or(state.reports.watches.len() - 1);
        let (watch, this) = (&mut state.reports.watches[index], thread::current().id());
        watch.last_launch = state.scheduler.open_ticket();
        if !watch.threads.contains(&this) {
            watch.threads.push(this);
        }
        Ok(Bound {
            place: Place { memory: watch.memory, start: 0, end: REPORT_BYTES },
            origin: 0,
            writes: true,
        })
    }

    /// The word that a kernel has stored. With `clear`, no launch may be using the memory.
    fn reported(&self, memory: MemoryId, clear: bool) -> u32 {
        self.mapping(memory).map_or(0, |mapping| {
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

    /// Ends a wait or a read. It may release the lock.
    #[inline]
    pub(super) fn tell_faults(&self, state: &mut Locked<B>) -> Result<()> {
        if state.reports.watches.is_empty() && state.reports.untold.is_empty() {
            return Ok(());
        }
        self.gather_faults(state)?;
        let (untold, this) = (&mut state.reports.untold, thread::current().id());
        let first = untold.extract_if(.., |(thread, _)| *thread == this).reduce(|first, _| first);
        untold.drain(..untold.len().saturating_sub(MOST_UNTOLD));
        first.map_or(Ok(()), |(_, error)| Err(error))
    }

    fn gather_faults(&self, state: &mut Locked<B>) -> Result<()> {
        // A launch that has begun to report must end first, or its fault would be told twice.
        loop {
            let running = state
                .reports
                .watches
                .iter()
                .filter(|w| w.last_launch > state.scheduler.completed());
            let faulty = running.filter(|watch| self.reported(watch.memory, false) != 0);
            match faulty.map(|watch| watch.last_launch).max() {
                Some(ticket) => self.finish(state, ticket, Cause::Read)?,
                None => break,
            }
        }
        let completed = state.scheduler.completed();
        let Reports { watches, unused, untold } = &mut state.reports;
        for watch in watches.extract_if(.., |watch| watch.last_launch <= completed) {
            let word = self.reported(watch.memory, false);
            if let Some(kernel) = watch.signature.ptx.as_ref().filter(|_| word != 0) {
                let error = Error::KernelFault(kernel.describe_fault(word));
                let threads = watch.threads.into_iter().chain([thread::current().id()]);
                untold.extend(threads.map(|thread| (thread, error.clone())));
            }
            unused.push(watch.memory);
        }
        Ok(())
    }
}
