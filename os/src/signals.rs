//! Keeping signals from threads, and from the process.

use crate::limits;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

#[derive(Clone, Copy)]
pub(crate) struct Set(pub(crate) libc::sigset_t);

impl Set {
    pub(crate) fn all() -> Self {
        let mut set = MaybeUninit::zeroed();
        // SAFETY: zeros are the empty set.
        unsafe {
            libc::sigfillset(set.as_mut_ptr());
            Self(set.assume_init())
        }
    }

    pub(crate) fn only(signal: c_int) -> Self {
        let mut set = MaybeUninit::zeroed();
        // SAFETY: zeros are the empty set.
        unsafe {
            libc::sigaddset(set.as_mut_ptr(), signal);
            Self(set.assume_init())
        }
    }

    /// Changes this thread's mask, and returns the one before.
    pub(crate) fn apply(mut self, how: c_int) -> Self {
        let set = self.0;
        // SAFETY: both sets are valid.
        unsafe { libc::pthread_sigmask(how, &set, &mut self.0) };
        self
    }

    fn while_blocked<T>(self, body: impl FnOnce() -> T) -> T {
        let before = self.apply(libc::SIG_BLOCK);
        let result = body();
        before.apply(libc::SIG_SETMASK);
        result
    }
}

/// Runs `body` with all signals blocked, so that threads which it starts take none of those that
/// the program expects.
pub fn without_any<T>(body: impl FnOnce() -> T) -> T {
    Set::all().while_blocked(body)
}

/// Runs code that writes files of its own. A write past `ulimit -f` then fails, and doesn't end the
/// process. It says whether there was such a write.
pub fn catch_size_signal<T>(body: impl FnOnce() -> T) -> (T, bool) {
    if limits::file_bytes().is_none() {
        return (body(), false);
    }
    let signal = Set::only(libc::SIGXFSZ);
    signal.while_blocked(|| {
        let (result, at_once) = (body(), libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: both pointers are valid. The signal goes to the thread that wrote.
        (result, unsafe { libc::sigtimedwait(&signal.0, null_mut(), &at_once) } > 0)
    })
}

/// Has a write past `ulimit -f` fail as one to a full disk does, here and in children.
pub fn ignore_size_signal() {
    // SAFETY: an ignored signal runs none of our code.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// Has a write to a pipe with no reader end the process quietly, as it does a C program.
pub fn end_on_broken_pipe() {
    // SAFETY: the default disposition runs none of our code.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
}
