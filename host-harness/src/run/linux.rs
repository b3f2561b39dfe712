//! Preloading, and standing between a command and whoever started us without being noticed.

use std::ffi::{OsStr, OsString, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::ptr::null_mut;

use anyhow::{Result, ensure};

use crate::installation::LIBRARY;

pub(super) fn preload(command: &mut Command, folder: &Path) -> Result<()> {
    let text = folder.to_string_lossy();
    ensure!(
        !text.contains(':'),
        "can't preload from {text}. Install Maar in a path with no colon."
    );
    let inherited = |name| std::env::var_os(name).unwrap_or_default();
    let mut library = folder.join(LIBRARY).into_os_string();
    // LD_PRELOAD is split at spaces, and has no way to quote one.
    if text.contains(' ') {
        command.env("LD_LIBRARY_PATH", join(folder.as_os_str(), &inherited("LD_LIBRARY_PATH")));
        library = LIBRARY.into();
    }
    // The user's come first, as a sanitizer's runtime must.
    command.env("LD_PRELOAD", join(&inherited("LD_PRELOAD"), &library));
    Ok(())
}

fn join(first: &OsStr, second: &OsStr) -> OsString {
    let parts: Vec<_> = [first, second].into_iter().filter(|part| !part.is_empty()).collect();
    parts.join(OsStr::new(":"))
}

/// Replaces this process, and returns only if that failed.
pub(super) fn become_command(mut command: Command) -> io::Error {
    command.exec()
}

/// Runs the command to its end, passing on the signals that are sent to us.
pub(super) fn supervise(mut command: Command) -> io::Result<ExitStatus> {
    let all = signal_set(None);
    let mut mask = all;
    // SAFETY: both sets are valid. Where SIGCHLD is ignored, there would be no status to collect.
    let on_child = unsafe {
        libc::sigprocmask(libc::SIG_BLOCK, &all, &mut mask);
        libc::signal(libc::SIGCHLD, libc::SIG_DFL)
    };
    let restore = move || {
        // SAFETY: these are async-signal-safe, and the disposition is SIG_DFL or SIG_IGN.
        unsafe {
            // SIGKILL is the one fatal signal that we can't pass on.
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            libc::signal(libc::SIGCHLD, on_child);
            libc::sigprocmask(libc::SIG_SETMASK, &mask, null_mut());
        }
        Ok(())
    };
    // SAFETY: `restore` neither allocates nor locks.
    let mut child = unsafe { command.pre_exec(restore) }.spawn()?;
    let pid = child.id() as libc::pid_t;

    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        let mut info = MaybeUninit::zeroed();
        // SAFETY: both pointers are valid, and zeros are a valid `siginfo_t`.
        let (signal, info) =
            unsafe { (libc::sigwaitinfo(&all, info.as_mut_ptr()), info.assume_init()) };
        if signal < 0 || signal == libc::SIGCHLD {
            continue;
        }
        if !reached_child(&info, pid) {
            // SAFETY: the child hasn't been reaped, so its id is still its own.
            unsafe { libc::kill(pid, signal) };
        }
        // The shell knows that a job stopped from the process that it started, which is this one.
        if matches!(signal, libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) {
            suffer(signal);
        }
    }
}

/// Whether a signal went to the whole process group, as far as can be told.
fn reached_child(info: &libc::siginfo_t, child: libc::pid_t) -> bool {
    // SAFETY: a signal that a process sent carries its id, and the other calls have no conditions.
    unsafe {
        match info.si_code {
            // The terminal signals its group, but a hang-up goes to the session's leader alone.
            libc::SI_KERNEL => info.si_signo != libc::SIGHUP || libc::getsid(0) != libc::getpid(),
            libc::SI_USER => info.si_pid() == child,
            _ => false,
        }
    }
}

/// Dies of the signal that killed the command, or else returns its exit code.
pub(super) fn end_like(status: ExitStatus) -> u8 {
    let Some(signal) = status.signal() else {
        return status.code().map_or(u8::MAX, |code| code as u8);
    };
    // SAFETY: neither call takes a pointer. Our core dump would overwrite the command's.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
        libc::signal(signal, libc::SIG_DFL);
    }
    suffer(signal);
    128 + signal as u8
}

/// Lets a blocked signal take its effect on this process.
fn suffer(signal: c_int) {
    let set = signal_set(Some(signal));
    // SAFETY: the set is valid.
    unsafe {
        libc::raise(signal);
        libc::sigprocmask(libc::SIG_UNBLOCK, &set, null_mut());
        libc::sigprocmask(libc::SIG_BLOCK, &set, null_mut());
    }
}

/// The set of one signal, or of all.
fn signal_set(only: Option<c_int>) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: zeros are the empty set.
    unsafe {
        match only {
            Some(signal) => libc::sigaddset(set.as_mut_ptr(), signal),
            None => libc::sigfillset(set.as_mut_ptr()),
        };
        set.assume_init()
    }
}
