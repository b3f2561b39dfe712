//! Loading a private copy of a library.
//!
//! `dlopen` gives back the old code for a path that it has seen, and a library that is overwritten
//! in place crashes. A sealed memory file can't be changed by anyone, and leaves nothing behind.

use crate::library::{Address, Library};
use crate::{elf, files, text};
use rustix::fs::{MemfdFlags, SealFlags};
use std::ffi::{CStr, CString, OsStr};
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A loaded library, which is unloaded when this is dropped.
pub struct PrivateCopy {
    library: Library,
    is_original: bool,
    /// Kept open, because debuggers and profilers read symbols through it.
    _file: Option<File>,
}

impl PrivateCopy {
    /// The error says why the bytes can't be loaded.
    ///
    /// # Safety
    /// It runs the library's initializers, and its finalizers when it is dropped.
    pub unsafe fn load(original: &Path, bytes: &[u8]) -> Result<Self, String> {
        elf::check(bytes)?;
        let name = original.file_name().unwrap_or_default();
        let open = |path: &Path, is_original, _file| {
            // SAFETY: the caller accepts that the initializers run.
            match unsafe { Library::load(path) } {
                Ok(library) => Ok(Self { library, is_original, _file }),
                Err(cause) => Err(explain(cause.replace(&format!("{}: ", path.display()), ""))),
            }
        };
        // The limit holds for memory files too.
        if files::check_size_limit(bytes.len() as u64).is_err() {
            let path = spelled_anew(original);
            let spelling = CString::new(text::bytes(path.as_ref())).unwrap_or_default();
            if Library::loaded(&spelling).is_some() {
                return Err(format!(
                    "it is loaded already, and its {} bytes are more than `ulimit -f` allows a \
                     second copy. Raise that limit.",
                    bytes.len()
                ));
            }
            return open(&path, true, None);
        }
        if let Ok((file, path)) = memory_file(name, bytes) {
            return open(&path, false, Some(file));
        }
        // Some sandboxes lack /proc or memory files.
        let no_copy = |error: io::Error| format!("there is no place for a private copy: {error}");
        let mut builder = tempfile::Builder::new();
        builder.prefix("maar-").permissions(Permissions::from_mode(0o700));
        let folder = builder.tempdir().map_err(no_copy)?;
        let path = folder.path().join(name);
        std::fs::write(&path, bytes).map_err(no_copy)?;
        open(&path, false, None)
    }

    /// Whether the file itself was loaded, because `ulimit -f` allows no copy.
    pub fn is_original(&self) -> bool {
        self.is_original
    }

    /// The address is valid while this lives.
    pub fn symbol(&self, name: &CStr) -> Option<Address> {
        self.library.symbol(name)
    }
}

impl Drop for PrivateCopy {
    fn drop(&mut self) {
        // SAFETY: the handle never leaves this value.
        unsafe { self.library.close() };
    }
}

fn memory_file(name: &OsStr, bytes: &[u8]) -> io::Result<(File, PathBuf)> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(rustix::fs::memfd_create(name, flags)?);
    file.write_all(bytes)?;
    let seals = SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
    rustix::fs::fcntl_add_seals(&file, seals)?;

    // Not /proc/self, which a debugger would take for itself.
    let (process, descriptor) = (std::fs::read_link("/proc/self")?, file.as_raw_fd());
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
