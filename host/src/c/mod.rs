//! The C API. `include/maar.h` is generated from the modules below; a test keeps it current.
//!
//! Each function's safety rule is the header's: pointers are null or valid for what they name.
#![allow(clippy::missing_safety_doc, unreachable_pub)]

mod device;
mod native;
mod process;
mod reflection;

use crate::abi::*;
use crate::{Result, catch};
use std::ffi::{CStr, CString, OsStr, c_char};

/// Runs a function's body, and reports its error or panic.
///
/// # Safety
/// `error` is null or writable.
#[inline]
unsafe fn entry(error: *mut MaarError, body: impl FnOnce() -> Result<()>) -> MaarStatus {
    let Err(failure) = catch(body) else { return MAAR_OK };
    // SAFETY: the caller passes null or a writable `error`.
    unsafe { read::report(error, &failure.message) };
    failure.status
}

/// A path, which need not be UTF-8.
///
/// # Safety
/// `pointer` is null, or a C string that lives for `'a`.
unsafe fn path<'a>(pointer: *const c_char, what: &str) -> Result<&'a OsStr> {
    if pointer.is_null() {
        return Err(read::BadArgument(format!("{what} is null")).into());
    }
    // SAFETY: it is not null, so the caller passed a C string that lives for `'a`.
    Ok(maar_os::text::from_bytes(unsafe { CStr::from_ptr(pointer) }.to_bytes()))
}

/// Paths, JSON and what came from C have no NUL.
fn c_string(text: impl Into<Vec<u8>>) -> CString {
    CString::new(text).unwrap_or_default()
}
