//! How a plugin meets a fork and the process's exit.

use maar_os::process::Hazard;
pub(crate) use maar_os::process::{Stage, stage};
use maar_os::threads;
use parking_lot::Mutex;
use std::cell::OnceCell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

static STOP: OnceLock<extern "C" fn()> = OnceLock::new();
static EXITING_THREAD: AtomicU32 = AtomicU32::new(0);

/// Says whether a child forked from now on inherits a started driver.
pub(crate) fn set_driver_started(started: bool) {
    static DRIVER: Mutex<Option<Hazard>> = Mutex::new(None);
    *DRIVER.lock() = started.then(Hazard::begin);
}

/// Arranges two calls at exit: `drain` among the main thread's thread-local destructors, before any
/// static is destroyed, and `stop` as an exit handler.
pub(crate) fn at_exit(drain: fn(), stop: extern "C" fn()) {
    struct OnDrop(fn());
    impl Drop for OnDrop {
        fn drop(&mut self) {
            (self.0)();
        }
    }
    thread_local!(static DRAIN: OnceCell<OnDrop> = const { OnceCell::new() });
    if threads::is_main() {
        _ = DRAIN.try_with(|cell| _ = cell.get_or_init(|| OnDrop(drain)));
    }
    STOP.get_or_init(|| stop);
    stop_first_at_exit();
}

/// Exit handlers run in reverse, and drivers and layers add theirs as they first compile, record
/// or run something. Call this after such a moment, so that the plugin stops before they do.
pub(crate) fn stop_first_at_exit() {
    // Each registration holds a little memory for good, and a driver has few statics to make.
    const MOST: u64 = 1024;
    static REGISTERED: AtomicU64 = AtomicU64::new(0);
    if let Some(&stop) = STOP.get()
        && stage() == Stage::Running
        && REGISTERED.fetch_add(1, Ordering::Relaxed) < MOST
    {
        maar_os::process::at_exit(stop);
    }
}

pub(crate) fn begin_exit() {
    EXITING_THREAD.store(threads::id(), Ordering::Relaxed);
    maar_os::process::begin_exit();
}

/// Holds back a thread that calls during another's exit: callers tend to abort on an error, which
/// would spoil the exit status. It lets go in the end, in case a destructor is joining the thread.
pub(crate) fn let_exit_finish() {
    if !is_part_of_exit() {
        std::thread::sleep(Duration::from_secs(5));
    }
}

/// Whether this thread exits, or is the one on which the host completes its files meanwhile.
fn is_part_of_exit() -> bool {
    threads::id() == EXITING_THREAD.load(Ordering::Relaxed) || threads::is_named("maar-exit")
}
