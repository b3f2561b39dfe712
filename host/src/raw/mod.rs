//! The vtable's calls in Rust's terms, on the plugin's own handles.

/// Calls an entry of a table, with a place for its error appended to the arguments.
macro_rules! call {
    ($table:expr, $entry:ident($($argument:expr),*)) => {
        match $table.$entry {
            Some(entry) => $crate::raw::checked(|error| entry($($argument,)* error)),
            None => Err($crate::raw::missing(stringify!($entry))),
        }
    };
}

mod device;
mod extensions;
mod module;
mod takeover;

pub(crate) use device::RawDevice;
pub(crate) use extensions::{CommandSink, SpanSink};
pub(crate) use module::{ModuleUse, Settings};
pub(crate) use takeover::Shape;

use crate::abi::*;
use crate::{Error, Properties, Result};
use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::MaybeUninit;

#[inline(always)]
fn checked(call: impl FnOnce(*mut MaarError) -> MaarStatus) -> Result<()> {
    let mut error = MaybeUninit::<MaarError>::uninit();
    // SAFETY: the first byte of the message. A plugin might fail without writing one.
    unsafe { error.as_mut_ptr().cast::<u8>().write(0) };
    match call(error.as_mut_ptr()) {
        MAAR_OK => Ok(()),
        status => Err(failure(status, &error)),
    }
}

#[cold]
fn failure(status: MaarStatus, error: &MaybeUninit<MaarError>) -> Error {
    // SAFETY: the message is initialized up to its terminator, and no more is read.
    let message = unsafe { maar_os::text::terminated(error.as_ptr().cast(), MAAR_ERROR_CAPACITY) };
    match message {
        [] => Error::new(status, format!("the plugin failed with status {status}")),
        message => Error::new(status, String::from_utf8_lossy(message)),
    }
}

#[cold]
fn missing(what: &str) -> Error {
    Error::new(MAAR_UNSUPPORTED, format!("{what} is unsupported by this plugin"))
}

fn c_string(text: &str) -> Result<CString> {
    let invalid = |_| Error::new(MAAR_INVALID_ARGUMENT, format!("{text:?} contains a NUL"));
    CString::new(text).map_err(invalid)
}

/// # Safety
/// `text` is a C string.
unsafe fn owned(text: *const c_char) -> String {
    // SAFETY: the caller passes a C string.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// Gathers what `list` passes to its visitor.
fn properties(
    list: impl FnOnce(MaarPropertyVisitor, *mut c_void) -> Result<()>,
) -> Result<Properties> {
    type Pairs = Vec<(String, String)>;
    unsafe extern "C" fn visit(context: *mut c_void, key: *const c_char, value: *const c_char) {
        // SAFETY: the context is the list below, and the ABI promises C strings.
        unsafe { (*context.cast::<Pairs>()).push((owned(key), owned(value))) }
    }
    let mut pairs = Pairs::new();
    list(Some(visit), (&raw mut pairs).cast())?;
    Ok(pairs.into_iter().collect())
}
