//! Living within `ulimit`. Drivers crash when it stops them, or blame something else.

use crate::{Error, Result};
use std::mem::MaybeUninit;

const MIB: u64 = 1 << 20;
/// With less free than this, the limit is the likely reason why a driver doesn't load.
const AMPLE_BYTES: u64 = 1 << 30;

fn limit(resource: libc::__rlimit_resource_t) -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(resource, &mut limit) };
    Some(limit.rlim_cur).filter(|&limit| limit != libc::RLIM_INFINITY)
}

/// What the tightest limit on the process's memory leaves.
struct Room {
    free: u64,
    limit: u64,
    option: &'static str,
}

impl Room {
    fn now() -> Option<Self> {
        let limits = [(libc::RLIMIT_AS, 0, "-v"), (libc::RLIMIT_DATA, 5, "-d")];
        let rooms = limits.into_iter().filter_map(|(resource, column, option)| {
            let limit = limit(resource)?;
            let usage = std::fs::read_to_string("/proc/self/statm").ok()?;
            let pages: u64 = usage.split(' ').nth(column)?.parse().ok()?;
            let free = limit.saturating_sub(pages * crate::process::page_bytes());
            Some(Self { free, limit, option })
        });
        rooms.min_by_key(|room| room.free)
    }
}

impl std::fmt::Display for Room {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (option, limit, free) = (self.option, self.limit / MIB, self.free / MIB);
        write!(f, "`ulimit {option}` allows {limit} MiB of memory, of which {free} are free")
    }
}

/// Refuses a step of the driver's that would crash with less address space than this.
pub fn require_memory(mebibytes: u64, step: &str) -> Result<()> {
    match Room::now().filter(|room| room.free < mebibytes * MIB) {
        Some(room) => Err(Error::OutOfMemory(format!(
            "out of host memory: the driver needs {mebibytes} MiB to {step}, and {room}. Raise \
             that limit."
        ))),
        None => Ok(()),
    }
}

/// Call this before a driver starts its threads. glibc reserves 64 MiB for each thread's heap for as
/// long as it can, so under any tight limit it would leave the driver next to nothing.
pub fn share_heaps_if_tight() {
    if let Some(room) = Room::now().filter(|room| room.option == "-v" && room.free < AMPLE_BYTES) {
        tracing::info!("{room}, so new threads share the heaps that there are");
        // SAFETY: takes only numbers.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}

/// What to tell a user whose driver didn't start, given the advice for one that is missing.
pub fn advice(usual: &str) -> String {
    match Room::now() {
        None => usual.into(),
        Some(room) if room.free < AMPLE_BYTES => {
            format!("It probably lacks the memory to start: {room}. Raise that limit.")
        }
        Some(room) => format!("{usual} It may also lack the memory to start: {room}."),
    }
}

/// What to add to a failure that a limit may have caused.
pub fn remark() -> String {
    let tight = Room::now().filter(|room| room.free < AMPLE_BYTES);
    tight.map_or(String::new(), |room| format!("; {room}"))
}

/// Runs code that writes files of its own. A write past `ulimit -f` then fails, and doesn't end the process.
pub fn without_size_signal<T>(body: impl FnOnce() -> T) -> T {
    catch_size_signal(body).0
}

/// As [`without_size_signal`], and says whether there was such a write.
pub fn catch_size_signal<T>(body: impl FnOnce() -> T) -> (T, bool) {
    if limit(libc::RLIMIT_FSIZE).is_none() {
        return (body(), false);
    }
    let (mut signal, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read.
    unsafe {
        libc::sigemptyset(signal.as_mut_ptr());
        libc::sigaddset(signal.as_mut_ptr(), libc::SIGXFSZ);
        libc::pthread_sigmask(libc::SIG_BLOCK, signal.as_ptr(), before.as_mut_ptr());
    }
    let result = body();
    // SAFETY: the calls above wrote both sets. The signal goes to the thread that wrote.
    unsafe {
        let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        let caught = libc::sigtimedwait(signal.as_ptr(), std::ptr::null_mut(), &at_once) > 0;
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        (result, caught)
    }
}
