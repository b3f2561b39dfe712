//! Loading a private copy of a library.
//!
//! `dlopen` gives back the old code for a path that it has seen, and a library that is overwritten
//! in place crashes. A sealed memory file can't be changed by anyone, and leaves nothing behind.

use super::files;
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use std::ffi::{CStr, CString, OsStr};
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::{ffi::OsStrExt, fs::PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Changes when a file is written or replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp(u64, u64, i64, i64);

impl Stamp {
    pub(crate) fn of(file: &std::fs::Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self(file.ino(), file.len(), file.mtime(), file.mtime_nsec())
    }
}

/// A loaded library. It is the file itself only where `ulimit -f` allows no copy.
pub(crate) struct PrivateCopy {
    pub(crate) library: Library,
    /// Kept open, because debuggers and profilers read symbols through it.
    _file: Option<File>,
}

impl PrivateCopy {
    /// # Safety
    /// It runs the library's initializers.
    pub(crate) unsafe fn load(original: &Path, bytes: &[u8]) -> Result<Self, String> {
        let name = original.file_name().unwrap_or_default();
        let open_with = |path: &Path, flags| {
            // SAFETY: the caller accepts that the initializers run.
            unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL | flags) }.map_err(|error| {
                let cause = std::error::Error::source(&error).unwrap_or(&error).to_string();
                explain(cause.replace(&format!("{}: ", path.display()), ""))
            })
        };
        let open = |path: &Path| open_with(path, 0);
        // The limit holds for memory files too.
        if files::check_size_limit(bytes.len() as u64).is_err() {
            let path = spelled_anew(original);
            if open_with(&path, libc::RTLD_NOLOAD).is_ok() {
                return Err(format!(
                    "it is loaded already, and its {} bytes are more than `ulimit -f` allows a \
                     second copy. Raise that limit.",
                    bytes.len()
                ));
            }
            tracing::warn!("`ulimit -f` allows no copy of {original:?}, so don't overwrite it");
            return Ok(Self { library: open(&path)?, _file: None });
        }
        if let Ok((file, path)) = memory_file(name, bytes) {
            return Ok(Self { library: open(&path)?, _file: Some(file) });
        }
        // Some sandboxes lack /proc or memory files.
        let no_copy = |error: io::Error| format!("there is no place for a private copy: {error}");
        let mut builder = tempfile::Builder::new();
        builder.prefix("maar-").permissions(Permissions::from_mode(0o700));
        let folder = builder.tempdir().map_err(no_copy)?;
        let path = folder.path().join(name);
        std::fs::write(&path, bytes).map_err(no_copy)?;
        Ok(Self { library: open(&path)?, _file: None })
    }
}

fn memory_file(name: &OsStr, bytes: &[u8]) -> io::Result<(File, PathBuf)> {
    let name = CString::new(name.as_bytes())?;
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(name.as_ptr(), flags) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    file.write_all(bytes)?;
    let seals = libc::F_SEAL_WRITE | libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
    // SAFETY: this request takes an integer.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) } != 0 {
        return Err(io::Error::last_os_error());
    }

    // Not /proc/self, which a debugger would take for itself.
    let process = std::fs::read_link("/proc/self")?;
    let path = spelled_anew(format!("/proc/{}/fd/{descriptor}", process.display()).as_ref());
    File::open(&path)?;
    Ok((file, path))
}

/// A spelling of a path that `dlopen` has not seen, since the path may now lead to another file.
fn spelled_anew(path: &Path) -> PathBuf {
    static LOADS: AtomicUsize = AtomicUsize::new(0);
    let count = LOADS.fetch_add(1, Relaxed);
    let mut spelling = path.parent().unwrap_or(path).as_os_str().to_owned();
    spelling.push("/");
    for bit in 0..usize::BITS - count.leading_zeros() {
        spelling.push(["/", "./"][count >> bit & 1]);
    }
    spelling.push(path.file_name().unwrap_or_default());
    spelling.into()
}

/// `dlopen` doesn't say why a mapping failed.
fn explain(cause: String) -> String {
    if !cause.contains("failed to map") && !cause.contains("cannot map") {
        return cause;
    }
    format!("{cause}. Memory may be short (see `ulimit -v`), or running code from there forbidden.")
}

/// The folder of the library or program that this code is linked into.
pub(crate) fn own_folder() -> Option<PathBuf> {
    let address = own_folder as *const () as usize;
    // The map has absolute paths, which stay right after the program changes its directory.
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let mapped = maps.split(|&byte| byte == b'\n').find_map(|line| {
        let range = std::str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?;
        let (start, end) = range.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let path = &line[line.iter().position(|&byte| byte == b'/')?..];
        range.contains(&address).then(|| PathBuf::from(OsStr::from_bytes(path)))
    });
    let file = mapped.or_else(|| {
        // SAFETY: zeros are a valid `Dl_info`, and on success its name is a C string.
        let name = unsafe {
            let mut info = std::mem::zeroed::<libc::Dl_info>();
            (libc::dladdr(address as *const _, &mut info) != 0)
                .then(|| CStr::from_ptr(info.dli_fname))?
        };
        Some(PathBuf::from(OsStr::from_bytes(name.to_bytes()))).filter(|path| path.is_absolute())
    })?;
    file.parent().map(Path::to_owned)
}
