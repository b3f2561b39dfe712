//! Files: their identity, locks, the size limit, and changes that a kill can't tear.

use crate::limits;
use memmap2::{Advice, MmapMut, MmapOptions};
use rustix::fs::{CWD, FallocateFlags, FlockOperation, RenameFlags};
use rustix::io::Errno;
use std::fs::{self, File, Metadata};
use std::io::{self, IoSliceMut, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::Path;

/// A fatal signal can end a write only at a multiple of this, the smallest page size.
pub const PAGE_BYTES: u64 = 4096;
/// Mappings start at multiples of this, the largest page size in use.
pub const ALIGNMENT: u64 = 64 << 10;

/// Changes when a file is written or replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp(u64, u64, i64, i64);

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self(file.ino(), file.len(), file.mtime(), file.mtime_nsec())
    }
}

pub fn is_same(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// Whether this process has the file open.
pub fn is_open(file: &Metadata) -> bool {
    let mut entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    entries.any(|entry| entry.path().metadata().is_ok_and(|open| is_same(&open, file)))
}

/// Makes a folder and its parents, for this user alone.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(bytes, offset)
}

pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

/// The most bytes that `ulimit -f` allows a file.
pub fn size_limit() -> u64 {
    limits::file_bytes().unwrap_or(u64::MAX)
}

/// Refuses to write past the limit, which would raise SIGXFSZ and end the process.
pub fn check_size_limit(end: u64) -> io::Result<()> {
    if end > size_limit() { Err(Errno::FBIG.into()) } else { Ok(()) }
}

/// Fails if a file can't grow to this size. Its contents and length stay as they are.
pub fn check_room(file: &File, bytes: u64) -> io::Result<()> {
    check_size_limit(bytes)?;
    match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, 0, bytes) {
        Err(full @ (Errno::NOSPC | Errno::DQUOT)) => Err(full.into()),
        // Any other failure only means that the file system can't tell.
        _ => Ok(()),
    }
}

/// A file's exclusive lock.
pub struct Lock {
    file: File,
    owner: u32,
}

impl Lock {
    /// Gives `None` if another holds it. A file system without locks counts as free.
    pub fn take(file: &File) -> io::Result<Option<Self>> {
        let file = file.try_clone()?;
        let is_taken = try_lock(&file, FlockOperation::NonBlockingLockExclusive);
        Ok(is_taken.then(|| Self { file, owner: std::process::id() }))
    }

    pub fn is_held(path: &Path) -> bool {
        let is_locked = |file| !try_lock(&file, FlockOperation::NonBlockingLockShared);
        // Opening a pipe would wait for its writer.
        path.is_file() && File::open(path).is_ok_and(is_locked)
    }
}

fn try_lock(file: &File, operation: FlockOperation) -> bool {
    rustix::fs::flock(file, operation) != Err(Errno::WOULDBLOCK)
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A forked child shares the lock, so closing is not enough, and the child must not unlock.
        if self.owner == std::process::id() {
            try_lock(&self.file, FlockOperation::NonBlockingUnlock);
        }
    }
}

/// Renames a file over another.
pub fn replace(draft: &Path, path: &Path) -> io::Result<()> {
    // A plain rename has ext4 write the file to disk at once.
    match rustix::fs::renameat_with(CWD, draft, CWD, path, RenameFlags::EXCHANGE) {
        Ok(()) => fs::remove_file(draft),
        Err(_) => fs::rename(draft, path),
    }
}

/// Exchanges two short runs of a file's bytes, each given with its offset, the lower first. No
/// signal can leave one changed without the other.
///
/// Two writes could, and so could one that spans pages. So the kernel reads the bytes from a pipe
/// into a mapping of the file, which it interrupts only for a page fault. Unlike a store of ours,
/// that can't raise SIGBUS.
pub fn exchange<const N: usize>(file: &File, runs: [(u64, [u8; N]); 2]) -> io::Result<()> {
    let [(low, first), (high, second)] = runs;
    assert!(low + N as u64 <= high);
    let (mut reader, mut writer) = io::pipe()?;
    // The first round stores what is there already, and takes the page faults.
    writer.write_all([first, second, second, first].as_flattened())?;
    let apart = (high - low) as usize;
    // SAFETY: only the kernel touches the mapping, so a change to the file can't mislead our code.
    let mut memory = unsafe { MmapOptions::new().offset(low).len(apart + N).map_mut(file) }?;
    let (lower, higher) = memory.split_at_mut(apart);
    let mut store = || {
        let places = &mut [IoSliceMut::new(&mut lower[..N]), IoSliceMut::new(higher)];
        reader.read_vectored(places).is_ok_and(|bytes| bytes == 2 * N)
    };
    if store() && store() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}

/// Part of a file as memory. What is stored in it outlives the process without a system call. A
/// forked child doesn't have it, and must not drop it.
pub struct Mapping(MmapMut);

impl Mapping {
    /// Reserves the disk space first, because a store that finds the disk full raises SIGBUS.
    ///
    /// # Safety
    /// Nothing else writes or cuts off that part of the file while this lives.
    pub unsafe fn new(file: &File, offset: u64, bytes: usize) -> io::Result<Self> {
        check_size_limit(offset + bytes as u64)?;
        loop {
            // The C library's also serves a file system that has no such call.
            // SAFETY: takes only numbers.
            match unsafe { libc::posix_fallocate(file.as_raw_fd(), offset as _, bytes as _) } {
                0 => break,
                libc::EINTR => {}
                code => return Err(io::Error::from_raw_os_error(code)),
            }
        }
        // SAFETY: the caller keeps other writers out.
        let memory = unsafe { MmapOptions::new().offset(offset).len(bytes).map_mut(file) }?;
        _ = memory.advise(Advice::DontFork);
        Ok(Self(memory))
    }

    #[inline]
    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
