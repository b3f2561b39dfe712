//! Finding Halide's functions, and an application's own versions of them.

pub(crate) use maar_os::library::{Address, Library, function};
use std::ffi::CStr;

/// The program or library with its own version of a function of Halide's runtime. One that defines
/// `stock` too just holds that runtime.
pub(crate) fn overriding(name: &CStr, stock: &CStr) -> Option<Library> {
    let has = |library: Library, name| library.foreign_symbol(name).is_some();
    let global = Some(Library::GLOBAL).filter(|&all| has(all, name) && !has(all, stock));
    global.or_else(|| Library::defining(name, |library| !has(library, stock)))
}
