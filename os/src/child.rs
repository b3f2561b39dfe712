//! Other processes: preloading a library into one, standing between it and whoever started us
//! without being noticed, and hearing from one.

use crate::signals::Set;
use rustix::process::{DumpableBehavior, Resource, Rlimit, Signal};
use std::ffi::{OsStr, OsString, c_int};
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

/// Has the command load a library of this folder first, so that its symbols win.
pub fn preload(command: &mut Command, folder: &Path, name: &str) -> io::Result<()> {
    let text = folder.to_string_lossy();
    if text.contains(':') {
        let message = format!("can't preload from {text}. Install Maar in a path with no colon.");
        return Err(io::Error::other(message));
    }
    let inherited = |name| std::env::var_os(name).unwrap_or_default();
    let mut library = folder.join(name).into_os_string();
    // LD_PRELOAD is split at spaces, and has no way to quote one.
    if text.contains(' ') {
        command.env("LD_LIBRARY_PATH", join(folder.as_os_str(), &inherited("LD_LIBRARY_PATH")));
        library = name.into();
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
pub fn become_command(mut command: Command) -> io::Error {
    command.exec()
}

/// Runs the command to its end, passing on the signals that are sent to us.
pub fn supervise(mut command: Command) -> io::Result<ExitStatus> {
    let all = Set::all();
    let mask = all.apply(libc::SIG_BLOCK);
    // SAFETY: it installs no handler. Where SIGCHLD is ignored, there would be no status to collect.
    let on_child = unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    let restore = move || {
        // SIGKILL is the one fatal signal that we can't pass on.
        end_with_parent();
        // SAFETY: the disposition is SIG_DFL or SIG_IGN.
        unsafe { libc::signal(libc::SIGCHLD, on_child) };
        mask.apply(libc::SIG_SETMASK);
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
            unsafe { (libc::sigwaitinfo(&all.0, info.as_mut_ptr()), info.assume_init()) };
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
pub fn end_like(status: ExitStatus) -> u8 {
    let Some(signal) = status.signal() else {
        return status.code().map_or(u8::MAX, |code| code as u8);
    };
    // Our core dump would overwrite the command's.
    _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    // SAFETY: the default disposition runs none of our code.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    suffer(signal);
    128 + signal as u8
}

/// Lets a blocked signal take its effect on this process.
fn suffer(signal: c_int) {
    // SAFETY: takes only a number.
    unsafe { libc::raise(signal) };
    Set::only(signal).apply(libc::SIG_UNBLOCK);
    Set::only(signal).apply(libc::SIG_BLOCK);
}

/// The signal that ended a process.
pub fn fatal_signal(status: ExitStatus) -> Option<i32> {
    status.signal()
}

/// Has this process killed when the thread that started it ends.
pub fn end_with_parent() {
    _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
}

pub fn leave_no_core_file() {
    _ = rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
}

/// Gives the command a channel in place of its standard input. A read fails after `timeout`.
pub fn listen(command: &mut Command, timeout: Duration) -> io::Result<impl Read + use<>> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(timeout))?;
    command.stdin(OwnedFd::from(theirs));
    Ok(ours)
}

/// The child's end of that channel.
pub fn to_listener() -> io::Result<impl Write> {
    Ok(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?))
}
