//! What the files that we write need of Linux: locks, the size limit, and changes that a kill can't tear.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A fatal signal can end a write only at a multiple of this, the smallest page size.
pub(crate) const PAGE_BYTES: u64 = 4096;
/// Mappings start at multiples of this, the largest page size in use.
pub(crate) const ALIGNMENT: u64 = 64 << 10;

/// The most bytes that `ulimit -f` allows a file.
pub(crate) fn size_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur
}

/// Refuses to write past the limit, which would raise SIGXFSZ and end the process.
pub(crate) fn check_size_limit(end: u64) -> io::Result<()> {
    if end > size_limit() { Err(io::Error::from_raw_os_error(libc::EFBIG)) } else { Ok(()) }
}

/// Fails if a file can't grow to this size. Its contents and length stay as they are.
pub(crate) fn check_room(file: &File, bytes: u64) -> io::Result<()> {
    check_size_limit(bytes)?;
    // SAFETY: takes only numbers.
    let status = unsafe {
        libc::fallocate(file.as_raw_fd(), libc::FALLOC_FL_KEEP_SIZE, 0, bytes as libc::off_t)
    };
    let error = io::Error::last_os_error();
    // Any other failure only means that the file system can't tell.
    let full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    if status != 0 && full { Err(error) } else { Ok(()) }
}

/// A file's exclusive lock.
pub(crate) struct Lock {
    file: File,
    owner: u32,
}

impl Lock {
    /// Gives `None` if another holds it. A file system without locks counts as free.
    pub(crate) fn take(file: &File) -> io::Result<Option<Self>> {
        let file = file.try_clone()?;
        Ok(try_lock(&file, libc::LOCK_EX).then(|| Self { file, owner: std::process::id() }))
    }

    pub(crate) fn is_held(path: &Path) -> bool {
        // Opening a pipe would wait for its writer.
        path.is_file() && File::open(path).is_ok_and(|file| !try_lock(&file, libc::LOCK_SH))
    }
}

fn try_lock(file: &File, kind: libc::c_int) -> bool {
    // SAFETY: takes only numbers.
    let status = unsafe { libc::flock(file.as_raw_fd(), kind | libc::LOCK_NB) };
    status == 0 || io::Error::last_os_error().kind() != io::ErrorKind::WouldBlock
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A forked child shares the lock, so closing is not enough, and the child must not unlock.
        if self.owner == std::process::id() {
            try_lock(&self.file, libc::LOCK_UN);
        }
    }
}

/// Renames a file over another.
pub(crate) fn replace(draft: &Path, path: &Path) -> io::Result<()> {
    let [from, to] = [draft, path].map(|path| CString::new(path.as_os_str().as_bytes()));
    let (from, to, here) = (from?, to?, libc::AT_FDCWD);
    // A plain rename has ext4 write the file to disk at once.
    // SAFETY: both names are C strings.
    match unsafe { libc::renameat2(here, from.as_ptr(), here, to.as_ptr(), libc::RENAME_EXCHANGE) }
    {
        0 => std::fs::remove_file(draft),
        _ => std::fs::rename(draft, path),
    }
}

/// Exchanges two short runs of a file's bytes, each given with its offset, the lower first. No
/// signal can leave one changed without the other.
///
/// Two writes could, and so could one that spans pages. So the kernel reads the bytes from a pipe
/// into a mapping of the file, which it interrupts only for a page fault. Unlike a store of ours,
/// that can't raise SIGBUS.
pub(crate) fn exchange<const N: usize>(file: &File, runs: [(u64, [u8; N]); 2]) -> io::Result<()> {
    let [(low, first), (high, second)] = runs;
    assert!(low + N as u64 <= high);
    let (reader, mut writer) = io::pipe()?;
    // The first round stores what is there already, and takes the page faults.
    writer.write_all([first, second, second, first].as_flattened())?;
    let start = low - low % ALIGNMENT;
    let (bytes, access) = ((high - start) as usize + N, libc::PROT_READ | libc::PROT_WRITE);
    let (fd, offset) = (file.as_raw_fd(), start as libc::off_t);
    // SAFETY: a new mapping, at an address that the kernel chooses.
    let memory =
        unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, libc::MAP_SHARED, fd, offset) };
    if memory == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    let places = [low, high].map(|at| libc::iovec {
        iov_base: memory.wrapping_byte_add((at - start) as usize),
        iov_len: N,
    });
    // SAFETY: both places lie in the mapping, which nothing else uses, and which ends here.
    unsafe {
        let store = || libc::readv(reader.as_raw_fd(), places.as_ptr(), 2) == 2 * N as isize;
        let stored = store() && store();
        libc::munmap(memory, bytes);
        if stored { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }
}
