//! Background threads, and telling threads apart.

use crate::signals;
use std::thread::JoinHandle;

/// Starts a thread that takes no signals.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    signals::without_any(|| std::thread::Builder::new().name(name.into()).spawn(body))
}

/// The calling thread's number, as debuggers and profilers show it. It takes a system call.
pub fn id() -> u32 {
    rustix::thread::gettid().as_raw_nonzero().get() as u32
}

/// Differs between living threads, is never 0, and takes no system call.
#[inline]
pub fn token() -> usize {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() as usize }
}

pub fn is_main() -> bool {
    id() == std::process::id()
}

/// Unlike `std`, this also knows the names that another library gave.
pub fn is_named(name: &str) -> bool {
    rustix::thread::name().is_ok_and(|own| own.to_bytes() == name.as_bytes())
}
