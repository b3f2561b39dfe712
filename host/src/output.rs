//! The files that a program is asked to write.
//!
//! A file is locked while it is written, and nothing changes it before it has the lock. So no run
//! spoils another's file, which for a trace, being mapped, would crash that program.

use maar_os::files::{self, Lock};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};

fn busy() -> io::Error {
    io::Error::new(ErrorKind::ResourceBusy, "another run is writing it. Choose another file.")
}

/// A file that only we write.
pub struct Output {
    file: File,
    /// A device, such as /dev/null, has none.
    lock: Option<Lock>,
}

impl Output {
    /// Opens or creates a file, and keeps what it holds.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let is_file = file.metadata()?.is_file();
        let lock = is_file.then(|| Lock::take(&file)?.ok_or_else(busy)).transpose()?;
        Ok(Self { file, lock })
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn is_file(&self) -> bool {
        self.lock.is_some()
    }

    pub(crate) fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        if self.is_file() {
            files::check_size_limit(offset + bytes.len() as u64)?;
        }
        files::write_at(&self.file, bytes, offset)
    }

    /// Makes these bytes all that it holds. Where they don't fit, it stays as it was.
    pub fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        if !self.is_file() {
            return self.write_at(bytes, 0);
        }
        files::check_room(&self.file, bytes.len() as u64)?;
        self.write_at(bytes, 0)?;
        self.file.set_len(bytes.len() as u64)
    }
}

/// Keeps other runs from a file's name, and lets one process [`claim`] it though the file exists.
///
/// It is a locked file beside the other, empty until the name is claimed.
pub struct Reservation {
    marker: PathBuf,
    output: Output,
}

fn marker_of(path: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.extend([path.file_name().unwrap_or_default(), ".maar-lock".as_ref()]);
    path.with_file_name(name)
}

impl Reservation {
    pub fn new(path: &Path) -> io::Result<Self> {
        let marker = marker_of(path);
        let reservation = Self { output: Output::open(&marker)?, marker };
        // A run that was killed may have left it.
        reservation.output.file.set_len(0)?;
        if Lock::is_held(path) { Err(busy()) } else { Ok(reservation) }
    }

    pub fn is_claimed(&self) -> bool {
        self.output.file.metadata().is_ok_and(|marker| marker.len() > 0)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.marker);
    }
}

/// If the name is reserved: whether this process is the first to ask for it.
fn is_first(path: &Path) -> io::Result<Option<bool>> {
    let marker = marker_of(path);
    if !Lock::is_held(&marker) {
        return Ok(None);
    }
    let mut marker = File::options().append(true).open(marker)?;
    files::check_size_limit(marker.metadata()?.len() + 1)?;
    marker.write_all(b"\n")?;
    Ok(Some(marker.stream_position()? == 1))
}

/// Takes a file's name for this process: the one asked for if it is free or reserved for it, and
/// else `STEM.PID.EXT`.
pub(crate) fn claim(asked: &Path) -> io::Result<PathBuf> {
    let create = |path: &Path| match File::create_new(path) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(false),
        created => created.map(|_| true),
    };
    let mut path = asked.to_owned();
    let mut is_ours = asked.metadata().is_ok_and(|found| !found.is_file())
        || match is_first(asked)? {
            Some(first) => first && !Lock::is_held(asked),
            None => create(asked)?,
        };
    while !is_ours {
        let mut extension = OsString::from(std::process::id().to_string());
        if let Some(old) = path.extension() {
            extension.extend([".".as_ref(), old]);
        }
        path.set_extension(extension);
        is_ours = create(&path)?;
    }
    Ok(path)
}
