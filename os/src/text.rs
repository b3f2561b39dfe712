//! Paths and variables as the bytes that C has.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

pub fn from_bytes(bytes: &[u8]) -> &OsStr {
    OsStr::from_bytes(bytes)
}

pub fn bytes(text: &OsStr) -> &[u8] {
    text.as_bytes()
}

/// The bytes before the terminator, and at most `capacity`.
///
/// # Safety
/// Those bytes and the terminator are initialized, and outlive the result.
pub unsafe fn terminated<'a>(start: *const u8, capacity: usize) -> &'a [u8] {
    // SAFETY: neither call looks further.
    unsafe { std::slice::from_raw_parts(start, libc::strnlen(start.cast(), capacity)) }
}
