//! Whether other code in the process uses CUDA, for the adapters. While none does, launches may be
//! held back from the stream, so that they can go as a graph.

use crate::{Error, Result};
use maar_os::library::Library;
use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// It never goes back.
static SEEN: AtomicBool = AtomicBool::new(false);

/// A function of the driver, if that is loaded.
fn function(name: &CStr) -> Option<*mut c_void> {
    Some(Library::loaded(c"libcuda.so.1")?.symbol(name)?.as_ptr())
}

#[inline]
pub fn were_seen() -> bool {
    SEEN.load(Relaxed)
}

#[inline]
pub fn note(evidence: &str) {
    if !were_seen() && !SEEN.swap(true, Relaxed) {
        tracing::info!("the application uses CUDA itself: {evidence}");
    }
}

/// As [`were_seen`], after a look at this thread. The CUDA runtime leaves its context current, and
/// Maar leaves none.
#[inline]
pub fn look() -> bool {
    type GetCurrent = extern "C" fn(&mut u64) -> c_int;
    static GET_CURRENT: OnceLock<GetCurrent> = OnceLock::new();
    let find = || {
        let address = function(c"cuCtxGetCurrent")?;
        // SAFETY: the type is that of cuda.h.
        Some(GET_CURRENT.get_or_init(|| unsafe { std::mem::transmute::<_, GetCurrent>(address) }))
    };
    let mut context = 0;
    if !were_seen()
        && let Some(get_current) = GET_CURRENT.get().or_else(find)
    {
        get_current(&mut context);
    }
    if context != 0 {
        note("a context is current on its thread");
    }
    were_seen()
}

/// What `MAAR_CUDA_BATCH` answers, where its default is to hold back unless `is_risky`.
#[inline]
pub fn may_hold_back(is_risky: bool) -> Result<bool> {
    static FORCED: OnceLock<Option<bool>> = OnceLock::new();
    if let Some(forced) = FORCED.get() {
        return Ok(forced.unwrap_or(!is_risky));
    }
    let text = std::env::var("MAAR_CUDA_BATCH").unwrap_or_default();
    let forced = match text.trim().to_lowercase().as_str() {
        "" | "auto" => None,
        "always" => Some(true),
        "never" => Some(false),
        _ => {
            let message = format!("MAAR_CUDA_BATCH is {text:?}; use auto, always or never");
            return Err(Error::new(crate::abi::MAAR_INVALID_ARGUMENT, message));
        }
    };
    Ok(FORCED.get_or_init(|| forced).unwrap_or(!is_risky))
}

/// The start and the size of the driver's allocation that holds an address.
pub fn allocation_at(address: u64) -> Option<(u64, u64)> {
    type GetAttribute = extern "C" fn(&mut u64, c_int, u64) -> c_int;
    const RANGE_START: c_int = 11;
    const RANGE_SIZE: c_int = 12;
    let get = function(c"cuPointerGetAttribute")?;
    // SAFETY: the type is that of cuda.h, for attributes of 64 bits.
    let get: GetAttribute = unsafe { std::mem::transmute(get) };
    let (mut start, mut bytes) = (0, 0);
    let statuses = [get(&mut start, RANGE_START, address), get(&mut bytes, RANGE_SIZE, address)];
    (statuses == [0, 0]).then_some((start, bytes))
}
