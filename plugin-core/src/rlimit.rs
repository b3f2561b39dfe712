//! Living within `ulimit`. Drivers crash when it stops them, or blame something else.

use crate::{Error, Result};
use maar_os::limits::Room;
pub use maar_os::signals::catch_size_signal;

const MIB: u64 = 1 << 20;
/// With less free than this, the limit is the likely reason why a driver doesn't load.
const AMPLE_BYTES: u64 = 1 << 30;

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
    if let Some(room) = Room::now().filter(|room| room.is_of_addresses() && room.free < AMPLE_BYTES)
    {
        tracing::info!("{room}, so new threads share the heaps that there are");
        maar_os::memory::share_heaps();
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
