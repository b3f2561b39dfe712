//! What the plugin needs from Linux: forks, the exit, the clock and its own build id.

use std::cell::OnceCell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicU64, Ordering};
use std::sync::{Once, OnceLock};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Running,
    /// This is a child of a process that had started the driver, whose state it can't use.
    Forked,
    /// The driver may have been torn down.
    Exiting,
}

static STAGE: AtomicU8 = AtomicU8::new(Stage::Running as u8);
static DRIVER_STARTED: AtomicBool = AtomicBool::new(false);
static STOP: OnceLock<extern "C" fn()> = OnceLock::new();
static EXITING_THREAD: AtomicI32 = AtomicI32::new(0);

#[inline]
pub(crate) fn stage() -> Stage {
    match STAGE.load(Ordering::Acquire) {
        0 => Stage::Running,
        1 => Stage::Forked,
        _ => Stage::Exiting,
    }
}

fn thread_id() -> i32 {
    // SAFETY: it has no arguments and can't fail.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

/// Says whether a child forked from now on inherits a started driver.
pub(crate) fn set_driver_started(started: bool) {
    extern "C" fn in_child() {
        if DRIVER_STARTED.load(Ordering::Relaxed) {
            STAGE.store(Stage::Forked as u8, Ordering::Release);
        }
    }
    static REGISTER: Once = Once::new();
    // SAFETY: the handler only touches atomics, and a plugin is never unloaded.
    REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    DRIVER_STARTED.store(started, Ordering::Relaxed);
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
    if thread_id() as u32 == std::process::id() {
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
        // SAFETY: the handler catches panics and may run often, and a plugin is never unloaded.
        unsafe { libc::atexit(stop) };
    }
}

pub(crate) fn begin_exit() {
    EXITING_THREAD.store(thread_id(), Ordering::Relaxed);
    STAGE.store(Stage::Exiting as u8, Ordering::Release);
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
    let mut name = [0_u8; 16];
    // SAFETY: a thread's name takes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    thread_id() == EXITING_THREAD.load(Ordering::Relaxed) || name.starts_with(b"maar-exit\0")
}

/// Nanoseconds of `CLOCK_MONOTONIC`.
pub fn monotonic_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub(crate) fn page_bytes() -> u64 {
    // SAFETY: it only reads a constant.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// Asks for huge pages for a range of whole pages if its last was never touched, and says so.
pub(crate) fn prefer_huge_pages(start: *mut u8, bytes: u64) -> bool {
    let (last, mut resident) = (start.wrapping_add((bytes - page_bytes()) as usize), 1);
    // SAFETY: the first writes one byte for its one page, and the second changes no contents.
    unsafe {
        let is_fresh = libc::mincore(last.cast(), 1, &mut resident) == 0 && resident & 1 == 0;
        is_fresh && libc::madvise(start.cast(), bytes as usize, libc::MADV_HUGEPAGE) == 0
    }
}

/// The linker's hash of the library that this code is in, in hex.
pub fn build_id() -> Option<String> {
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        found: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a loaded object, whose note segments are mapped; `found` is
        // the variable below.
        unsafe {
            let base = (*info).dlpi_addr as usize;
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            let segments = |kind| {
                let of_kind = headers.iter().filter(move |header| header.p_type == kind);
                of_kind.map(|header| (base + header.p_vaddr as usize, header.p_memsz as usize))
            };
            let here = (&raw const STAGE).addr();
            if !segments(libc::PT_LOAD).any(|(start, bytes)| (start..start + bytes).contains(&here))
            {
                return 0;
            }
            *found.cast() = segments(libc::PT_NOTE).find_map(|(start, bytes)| {
                id_in_notes(std::slice::from_raw_parts(start as *const u8, bytes))
            });
        }
        1
    }
    let mut found: Option<String> = None;
    // SAFETY: `visit` takes this argument as the type that it is.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}

fn id_in_notes(mut notes: &[u8]) -> Option<String> {
    const NT_GNU_BUILD_ID: usize = 3;
    loop {
        let word = |at: usize| Some(u32::from_ne_bytes(*notes.get(at..)?.first_chunk()?) as usize);
        let start = 12 + word(0)?.next_multiple_of(4);
        let contents = notes.get(start..start + word(4)?)?;
        if word(8)? == NT_GNU_BUILD_ID {
            return Some(contents.iter().take(8).map(|byte| format!("{byte:02x}")).collect());
        }
        notes = notes.get(start + contents.len().next_multiple_of(4)..)?;
    }
}
