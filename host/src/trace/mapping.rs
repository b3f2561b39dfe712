//! What the journal needs of Linux: shared file mappings, locks and notice of a fork.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

/// Mappings start at multiples of this, the largest page size in use.
pub(super) const ALIGNMENT: u64 = 64 << 10;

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

/// Refuses to grow a file past `ulimit -f`, which would raise SIGXFSZ and end the process.
pub(super) fn check_size_limit(end: u64) -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    if end > limit.rlim_cur { Err(io::Error::from_raw_os_error(libc::EFBIG)) } else { Ok(()) }
}

/// A file's exclusive lock.
pub(super) struct Lock(File);

impl Lock {
    /// Fails if another holds it. A file system without locks counts as free.
    pub(super) fn take(file: File) -> Option<Self> {
        // SAFETY: takes only numbers.
        let status = unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) };
        let held = status != 0 && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock;
        (!held).then(|| Self(file))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing the file is not enough while a forked child has it open.
        // SAFETY: takes only numbers.
        unsafe { libc::flock(self.0.as_raw_fd(), libc::LOCK_UN) };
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
