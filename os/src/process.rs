//! The process's forks and its exit.
//!
//! A child that is forked while a driver runs has none of its threads, and its locks may be held
//! for ever. So callers ask for the [`stage`] before they take any lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Running,
    /// This is a child that was forked while a [`Hazard`] lived, or a descendant of one.
    Forked,
    /// [`begin_exit`] was called.
    Exiting,
}

static STAGE: AtomicU8 = AtomicU8::new(Stage::Running as u8);
static HAZARDS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicU64 = AtomicU64::new(0);

#[inline]
pub fn stage() -> Stage {
    match STAGE.load(Acquire) {
        0 => Stage::Running,
        1 => Stage::Forked,
        _ => Stage::Exiting,
    }
}

/// Whether the stage is [`Stage::Forked`], which a child enters before it has a second thread.
#[inline]
pub fn is_stranded() -> bool {
    STAGE.load(Relaxed) == Stage::Forked as u8
}

pub fn begin_exit() {
    STAGE.store(Stage::Exiting as u8, Release);
}

/// Has `exit` call `handler`, before those that were registered earlier.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is safe to call, and Maar's libraries are never unloaded.
    unsafe { libc::atexit(handler) };
}

fn watch_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        if HAZARDS.load(SeqCst) > 0 {
            STAGE.store(Stage::Forked as u8, Relaxed);
        }
    }
    // Not a `Once`, which a fork at the wrong moment would leave locked in the child.
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.load(Acquire) {
        // SAFETY: the handler only touches atomics, and may be registered twice.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        WATCHING.store(true, Release);
    }
}

/// Strands any child that is forked while it lives.
pub struct Hazard(());

impl Hazard {
    pub fn begin() -> Self {
        watch_forks();
        HAZARDS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Hazard {
    fn drop(&mut self) {
        HAZARDS.fetch_sub(1, SeqCst);
    }
}

/// Tells a process from its forked children, for less than `getpid` costs.
#[derive(Clone, Copy)]
pub struct Process(u64);

impl Process {
    pub fn current() -> Self {
        watch_forks();
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}
