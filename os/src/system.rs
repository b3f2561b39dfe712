//! The clock, and what the kernel says of the machine and of this process.

use std::fs;

/// Nanoseconds of `CLOCK_MONOTONIC`, the clock of the ABI's spans.
#[inline]
pub fn monotonic_ns() -> u64 {
    // `rustix` would search for the kernel's quick clock itself, and panic where there is no /proc.
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn host_name() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into()
}

/// The system's name and version.
pub fn version() -> String {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    // What follows the number may name whoever built the kernel.
    let number = release.split(|c: char| c != '.' && !c.is_ascii_digit()).next().unwrap_or("");
    format!("Linux {number}")
}

/// What this process holds. What can't be told is 0.
pub struct Usage {
    pub resident_bytes: u64,
    pub threads: u64,
    pub files: usize,
}

impl Usage {
    pub fn now() -> Self {
        let count = |path| fs::read_dir(path).map_or(0, Iterator::count);
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        let kibibytes = resident.and_then(|rest| rest.split_whitespace().next()?.parse().ok());
        Self {
            resident_bytes: kibibytes.unwrap_or(0_u64) * 1024,
            threads: count("/proc/self/task") as u64,
            files: count("/proc/self/fd"),
        }
    }
}
