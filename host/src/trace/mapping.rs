//! What the journal needs of Linux: shared file mappings, and notice of a fork.

use crate::linux::files::check_size_limit;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

/// Part of a file as memory. What is stored in it outlives the process without a system call.
pub(super) struct Mapping {
    start: *mut u8,
    bytes: usize,
}

// SAFETY: it owns its memory, as a `Box<[u8]>` does.
unsafe impl Send for Mapping {}

impl Mapping {
    /// Reserves the disk space first, because a store that finds the disk full raises SIGBUS.
    pub(super) fn new(file: &File, offset: u64, bytes: usize) -> io::Result<Self> {
        check_size_limit(offset + bytes as u64)?;
        let (fd, offset) = (file.as_raw_fd(), offset as libc::off_t);
        loop {
            // SAFETY: takes only numbers.
            match unsafe { libc::posix_fallocate(fd, offset, bytes as libc::off_t) } {
                0 => break,
                libc::EINTR => {}
                code => return Err(io::Error::from_raw_os_error(code)),
            }
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let start = unsafe {
            libc::mmap(std::ptr::null_mut(), bytes, access, libc::MAP_SHARED, fd, offset)
        };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the range is the new mapping. A forked child then has no way to store to it.
        unsafe { libc::madvise(start, bytes, libc::MADV_DONTFORK) };
        Ok(Self { start: start.cast(), bytes })
    }

    pub(super) fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the mapping lives as long as `self`, and the file's lock keeps other writers out.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.bytes) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is the mapping, and no borrow of it is left.
        unsafe { libc::munmap(self.start.cast(), self.bytes) };
    }
}

static FORKS: AtomicU64 = AtomicU64::new(0);

/// Tells a process from its forked children, for less than `getpid` costs.
#[derive(Clone, Copy)]
pub(super) struct Process(u64);

impl Process {
    pub(super) fn current() -> Self {
        extern "C" fn forked() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        // Not a `Once`, which a fork at the wrong moment would leave locked in the child.
        static WATCHING: AtomicBool = AtomicBool::new(false);
        if !WATCHING.load(Ordering::Acquire) {
            // SAFETY: the handler only touches an atomic, and may be registered twice.
            unsafe { libc::pthread_atfork(None, None, Some(forked)) };
            WATCHING.store(true, Ordering::Release);
        }
        Self(FORKS.load(Ordering::Relaxed))
    }

    pub(super) fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}
