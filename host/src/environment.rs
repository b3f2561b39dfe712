//! What `maar run` asks of a process through its environment.
//!
//! Nothing happens until a shared session opens a device. Workers often end by `_exit` or a signal,
//! so each file is brought up to date after every call that waits, and soon after any other.

use crate::abi::settings;
use crate::fork::{self, Hazard};
use crate::output::{self, Output};
use crate::{Error, Result, Scope, catch, log, process, swap};
use maar_os::{files, process::at_exit, threads};
use parking_lot::{Condvar, Mutex};
use serde::Serialize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Once, OnceLock};
use std::thread::Thread;
use std::time::Duration;

/// How far the files may be behind calls that don't wait.
const REPORT_DELAY: Duration = Duration::from_millis(50);
/// Exit gives up on the files after this, in case a thread is stuck in a call.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);

static REPORTS: Mutex<Reports> =
    Mutex::new(Reports { stats: None, profile: None, timeline: false });
static REPORTER: OnceLock<Thread> = OnceLock::new();
static BEHIND: AtomicBool = AtomicBool::new(false);
static EXITING: AtomicBool = AtomicBool::new(false);
/// Whether exit has anything to do.
static UNFINISHED: AtomicBool = AtomicBool::new(false);

/// The files to keep current. One that fails is dropped.
struct Reports {
    stats: Option<Report>,
    profile: Option<Report>,
    timeline: bool,
}

/// A JSON file that is rewritten so that a signal can't leave half of it.
struct Report {
    path: PathBuf,
    output: Output,
    bytes: usize,
}

impl Report {
    fn create(path: &Path) -> Result<Self> {
        let output = Output::open(path).map_err(|cause| Error::io("write", path, cause))?;
        Ok(Self { path: path.into(), output, bytes: 0 })
    }

    fn rewrite(&mut self, value: &impl Serialize) -> bool {
        let mut text = serde_json::to_vec(value).unwrap_or_default();
        self.bytes = self.bytes.max(text.len());
        text.resize(self.bytes, b' ');
        text.push(b'\n');
        let written = if text.len() as u64 > files::PAGE_BYTES && self.output.is_file() {
            let draft = self.path.with_extension("maar-draft");
            Output::open(&draft)
                .and_then(|output| output.write_at(&text, 0))
                .and_then(|()| files::replace(&draft, &self.path))
        } else {
            self.output.write_at(&text, 0)
        };
        written.inspect_err(|cause| log::notify(Error::io("write", &self.path, cause))).is_ok()
    }
}

/// Starts what a variable asks for. A failure is printed, and the program goes on without it.
fn with_file<T>(key: &str, start: impl FnOnce(&Path) -> Result<T>) -> Option<T> {
    let asked = settings::read(key, settings::path).inspect_err(|bad| log::notify(bad)).ok()??;
    let path = output::claim(&asked).map_err(|cause| Error::io("create", &asked, cause));
    path.and_then(|path| start(&path)).inspect_err(|error| log::notify(error)).ok()
}

/// Called before a shared session opens a device.
pub(crate) fn start() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let scope = Scope::process();
        let recording = with_file("record", |path| scope.record(path, true)).is_some();
        let reports = Reports {
            stats: with_file("stats", Report::create),
            profile: with_file("profile", |path| scope.start_profile().and(Report::create(path))),
            timeline: with_file("timeline", |path| scope.start_timeline(path)).is_some(),
        };
        let reported = reports.stats.is_some() || reports.profile.is_some() || reports.timeline;
        *REPORTS.lock() = reports;
        if reported {
            let _ =
                scope.change(|observers, _| Ok(std::mem::replace(&mut observers.reported, true)));
            if let Some(thread) = spawn("maar-report", report_when_behind) {
                REPORTER.get_or_init(|| thread);
            }
        }
        let watching = settings::read("watch", settings::flag).inspect_err(|bad| log::notify(bad));
        let watching = watching == Ok(Some(true));
        if watching {
            spawn("maar-watch", swap::watch::run);
        }
        if recording || reported || watching {
            // A child would inherit our files and lack our threads, even if no device opens.
            let _ = Hazard::begin().map(Hazard::keep);
            finish_at_exit();
        }
    });
}

fn spawn(name: &str, body: fn()) -> Option<Thread> {
    let failed = |cause: &_| log::notify(format_args!("can't start the thread {name}: {cause}"));
    Some(threads::spawn(name, body).inspect_err(failed).ok()?.thread().clone())
}

/// Called after a shared session has opened a device.
pub(crate) fn opened() {
    if UNFINISHED.load(Relaxed) {
        // Once more, so that it runs before the handlers that the driver has just registered.
        static ONCE: Once = Once::new();
        ONCE.call_once(|| at_exit(on_exit));
        after_call(true);
    }
}

/// Called after a call on a device, with no lock held.
pub(crate) fn after_call(waited: bool) {
    // Static destructors go on freeing buffers after our exit handler.
    if waited || is_exiting() {
        report();
    } else if !BEHIND.load(Relaxed) && !BEHIND.swap(true, SeqCst) {
        REPORTER.get().inspect(|thread| thread.unpark());
    }
}

fn report_when_behind() {
    loop {
        while !BEHIND.load(SeqCst) {
            std::thread::park();
        }
        std::thread::sleep(REPORT_DELAY);
        if is_exiting() {
            return;
        }
        BEHIND.store(false, SeqCst);
        report();
    }
}

fn report() {
    let (scope, mut reports) = (Scope::process(), REPORTS.lock());
    reports.stats.take_if(|report| {
        let (stats, whole) = scope.try_stats();
        whole && !report.rewrite(&stats)
    });
    let Ok(observers) = scope.members().map(|members| members.observers.clone()) else { return };
    if let Some(profile) = &observers.profile {
        reports.profile.take_if(|report| !report.rewrite(&*profile.lock()));
    }
    if let Some(timeline) = observers.timeline.filter(|_| reports.timeline) {
        reports.timeline = timeline.flush().inspect_err(|error| log::notify(error)).is_ok();
    }
}

pub(crate) fn is_exiting() -> bool {
    EXITING.load(SeqCst)
}

/// Has the process's files completed when it exits.
pub(crate) fn finish_at_exit() {
    if !UNFINISHED.swap(true, Relaxed) {
        at_exit(on_exit);
    }
}

extern "C" fn on_exit() {
    static FINISHED: (Mutex<bool>, Condvar) = (Mutex::new(false), Condvar::new());
    if fork::is_stranded() || EXITING.swap(true, SeqCst) {
        return;
    }
    // On another thread, because this one may have called `exit` from inside one of our calls.
    // A plugin that has stopped holds back other threads, and knows this one by its name.
    let finisher = threads::spawn("maar-exit", || {
        let _ = catch(finish);
        *FINISHED.0.lock() = true;
        FINISHED.1.notify_one();
    });
    if finisher.is_ok() {
        FINISHED.1.wait_while_for(&mut FINISHED.0.lock(), |finished| !*finished, EXIT_PATIENCE);
    }
}

fn finish() -> Result<()> {
    // A swap in progress must end before the drivers unload.
    process::sessions().iter().for_each(|session| drop(session.0.control.lock()));
    let scope = Scope::process();
    let recorder = scope.members()?.observers.recorder.clone();
    // The recorder has reported any failure itself.
    let _ = recorder.map(|recorder| recorder.finish());
    // Exit may give up on the wait, and must then leave all that is known.
    report();
    scope.collect_spans()?;
    report();
    Ok(())
}
