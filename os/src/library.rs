//! The dynamic loader: finding libraries and their symbols, and standing in for a function.

use crate::{images, text};
use libc::{RTLD_GLOBAL, RTLD_LAZY, RTLD_NOLOAD, RTLD_NOW};
use std::ffi::{CStr, CString, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

pub type Address = NonNull<c_void>;

/// A loaded shared library or program, which is never unloaded.
#[derive(Clone, Copy)]
pub struct Library(*mut c_void);

// SAFETY: the loader's handles work from any thread.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

impl Library {
    /// The program and all libraries whose symbols are global.
    pub const GLOBAL: Self = Self(libc::RTLD_DEFAULT);

    /// Loads a library whose symbols stay its own. The error is the loader's.
    ///
    /// # Safety
    /// It runs the library's initializers.
    pub unsafe fn load(path: &Path) -> Result<Self, String> {
        let path = CString::new(text::bytes(path.as_ref())).map_err(|error| error.to_string())?;
        // SAFETY: the caller accepts that the initializers run. After a failure the loader has a
        // message, which is valid until its next call on this thread.
        unsafe {
            match libc::dlopen(path.as_ptr(), RTLD_NOW) {
                handle if handle.is_null() => Err(NonNull::new(libc::dlerror()).map_or_else(
                    || "the loader gives no reason".into(),
                    |cause| CStr::from_ptr(cause.as_ptr()).to_string_lossy().into(),
                )),
                handle => Ok(Self(handle)),
            }
        }
    }

    fn reopen(path: &CStr, flags: c_int) -> Option<Self> {
        // SAFETY: with `RTLD_NOLOAD` no code runs.
        let handle = unsafe { libc::dlopen(path.as_ptr(), RTLD_LAZY | RTLD_NOLOAD | flags) };
        (!handle.is_null()).then_some(Self(handle))
    }

    /// # Safety
    /// No copy of this handle is used again, nor a symbol that only it kept loaded.
    pub(crate) unsafe fn close(self) {
        // SAFETY: the handle is open, and this is its last use.
        unsafe { libc::dlclose(self.0) };
    }

    /// The library of this name, if the process has loaded it.
    pub fn loaded(name: &CStr) -> Option<Self> {
        Self::reopen(name, 0)
    }

    pub fn containing(address: *const c_void) -> Option<Self> {
        Self::loaded(&origin(address.addr())?.1)
    }

    /// A library, other than this one, that defines a symbol, even if its symbols are not global.
    pub fn defining(name: &CStr, wanted: impl Fn(Self) -> bool) -> Option<Self> {
        let mut paths = Vec::<CString>::new();
        images::each(|image| paths.push(image.path.into()));
        paths.iter().find_map(|path| {
            let library = Self::loaded(path)?;
            let address = library.foreign_symbol(name).filter(|_| wanted(library));
            let found = address.and_then(|address| Self::containing(address.as_ptr()));
            // SAFETY: it gives back the reference taken above, and `found` has its own.
            unsafe { library.close() };
            found
        })
    }

    pub fn symbol(self, name: &CStr) -> Option<Address> {
        // SAFETY: the handle is open.
        NonNull::new(unsafe { libc::dlsym(self.0, name.as_ptr()) })
    }

    /// As `symbol`, unless the definition that it finds is this library's own.
    pub fn foreign_symbol(self, name: &CStr) -> Option<Address> {
        let base = |address| origin(address).map(|(base, _)| base);
        self.symbol(name).filter(|address| base(address.addr().get()) != base(here()))
    }
}

/// Takes an address for a function.
///
/// # Safety
/// `F` is a pointer to a function of the right type.
#[inline]
pub unsafe fn function<F: Copy>(address: Address) -> F {
    const { assert!(size_of::<F>() == size_of::<Address>()) };
    // SAFETY: the caller names the function's type, which has the size of an address.
    unsafe { std::mem::transmute_copy(&address) }
}

/// Points each loaded library's imports of a function at `replacement`, and counts them.
///
/// # Safety
/// `replacement` can stand in for the function.
pub unsafe fn redirect(name: &CStr, replacement: *const c_void) -> usize {
    let mut redirected = 0;
    // SAFETY: the caller passes a function that can stand in.
    images::each(|image| redirected += unsafe { image.redirect(name, replacement) });
    redirected
}

/// The start and the path of the library that holds an address.
fn origin(address: usize) -> Option<(usize, CString)> {
    // SAFETY: `dladdr` takes any address, and zeros are a valid `Dl_info`.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(address as *const _, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| (info.dli_fbase.addr(), CStr::from_ptr(info.dli_fname).into()))
    }
}

/// An address in this library.
fn here() -> usize {
    here as *const () as usize
}

/// Lets this library's symbols win in those that are loaded from now on.
pub fn make_own_symbols_global() -> bool {
    origin(here()).and_then(|(_, path)| Library::reopen(&path, RTLD_GLOBAL)).is_some()
}

/// The path by which this library was loaded.
pub fn own_path() -> Option<PathBuf> {
    Some(text::from_bytes(origin(here())?.1.to_bytes()).into())
}

/// The folder in which this library's file really is.
pub fn own_folder() -> Option<PathBuf> {
    // The map has absolute paths, which stay right after the program changes its directory.
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let mapped = maps.split(|&byte| byte == b'\n').find_map(|line| {
        let range = std::str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?;
        let (start, end) = range.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let path = &line[line.iter().position(|&byte| byte == b'/')?..];
        range.contains(&here()).then(|| PathBuf::from(text::from_bytes(path)))
    });
    let file = mapped.or_else(|| own_path().filter(|path| path.is_absolute()))?;
    file.parent().map(Path::to_owned)
}

/// The start of the linker's hash of this library, in hex.
pub fn own_build_id() -> Option<String> {
    let hex = |id: &[u8]| id.iter().take(8).map(|byte| format!("{byte:02x}")).collect();
    let mut found = None;
    images::each(|image| {
        if image.contains(here()) {
            found = image.build_id().map(hex);
        }
    });
    found
}

/// Has the loader call an `extern "C" fn()` as it starts this library. A preloaded library starts
/// after those that the program links.
#[macro_export]
macro_rules! at_load {
    ($function:path) => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static AT_LOAD: extern "C" fn() = $function;
    };
}
