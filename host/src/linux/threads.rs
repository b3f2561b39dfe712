//! Background threads, the clock, and the process's exit.

use std::mem::MaybeUninit;
use std::thread::JoinHandle;

/// Runs `body` with all signals blocked, so that threads which it starts take none of those that
/// the program expects.
pub(crate) fn without_signals<T>(body: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = body();
    // SAFETY: the call above wrote the set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    result
}

pub(crate) fn spawn(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> std::io::Result<JoinHandle<()>> {
    without_signals(|| std::thread::Builder::new().name(name.into()).spawn(body))
}

/// The calling thread's number, as debuggers and profilers show it.
pub(crate) fn id() -> u32 {
    thread_local! {
        // SAFETY: the call takes nothing and can't fail.
        static ID: u32 = unsafe { libc::syscall(libc::SYS_gettid) } as u32;
    }
    ID.with(|id| *id)
}

/// Nanoseconds of `CLOCK_MONOTONIC`, the clock of the ABI's spans.
pub(crate) fn now_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the result is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Has `exit` call `handler`, before those that were registered earlier.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is safe to call, and our code is never unloaded.
    unsafe { libc::atexit(handler) };
}
