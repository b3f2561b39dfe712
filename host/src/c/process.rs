//! The functions that act on the whole process.

use super::{c_string, entry, path};
use crate::abi::*;
use crate::fork::{self, Hazard};
use crate::{Error, HostMemory, Scope, process};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_void};

static HOST_MEMORY: Mutex<BTreeMap<usize, HostMemory>> = Mutex::new(BTreeMap::new());

/// Frees text that one of these functions gave. Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_free_text(text: *mut c_char) {
    if !text.is_null() {
        // SAFETY: it came from `CString::into_raw`.
        drop(unsafe { CString::from_raw(text) });
    }
}

/// Gives the counters of all devices, closed ones included, as one JSON object with "build_id",
/// "module_uses" and "swaps". It loads no plugin. Free the text with `maar_free_text`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_stats(json: *mut *mut c_char, error: *mut MaarError) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let json = read::output(json, "the place for the text")?;
            let text = serde_json::to_string(&Scope::process().stats()).unwrap_or_default();
            json.write(c_string(text).into_raw());
            Ok(())
        })
    }
}

/// Gives the file of the plugin of that name, such as "vulkan". Free it with `maar_free_text`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_plugin_path(
    name: *const c_char,
    file: *mut *mut c_char,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let file = read::output(file, "the place for the path")?;
            let found = crate::find_plugin(path(name, "the plugin's name")?)?;
            file.write(c_string(maar_os::text::bytes(found.as_ref())).into_raw());
            Ok(())
        })
    }
}

/// Records every call to a trace, after the programs and buffers that are live now. The trace
/// holds the program's data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_start_recording(
    file: *const c_char,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe { entry(error, || Scope::process().start_recording(path(file, "the trace's path")?)) }
}

/// Completes the trace. If the recording ended early, as on a full disk, this gives the reason.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_stop_recording(error: *mut MaarError) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe { entry(error, || Scope::process().stop_recording()) }
}

/// Replaces a plugin in use with another build, given by name or path: the plugin of the same
/// name, or else the only one. Handles and contents carry on. If it fails, the old build serves.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_swap(plugin: *const c_char, error: *mut MaarError) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe { entry(error, || process::swap(path(plugin, "the plugin")?)) }
}

/// Moves all that is open on a plugin to its device of that index, as a swap does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_move_to_device(
    plugin: *const c_char,
    index: u32,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe { entry(error, || process::move_to_device(read::text(plugin, "the plugin")?, index)) }
}

/// Waits for every device's work, and returns unused memory to the drivers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_trim_all(error: *mut MaarError) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe { entry(error, || Scope::process().trim()) }
}

/// Allocates zeroed, page-aligned host memory that devices copy by DMA where they can. It outlives
/// swaps and devices.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_allocate_host_memory(
    bytes: u64,
    memory: *mut *mut c_void,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let _hazard = Hazard::begin()?;
            let memory = read::output(memory, "the place for the address")?;
            let mut owner = Scope::process().allocate_host_memory(bytes as usize)?;
            let address = *memory.write(owner.as_mut_ptr().cast());
            HOST_MEMORY.lock().insert(address as usize, owner);
            Ok(())
        })
    }
}

/// Frees what `maar_allocate_host_memory` gave. No copy of it may be in progress. Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_free_host_memory(
    memory: *mut c_void,
    error: *mut MaarError,
) -> MaarStatus {
    let free = || {
        if memory.is_null() || fork::is_stranded() {
            return Ok(());
        }
        let _hazard = Hazard::begin()?;
        let owner = HOST_MEMORY.lock().remove(&(memory as usize));
        owner.map(drop).ok_or_else(|| {
            Error::new(
                MAAR_INVALID_ARGUMENT,
                format!("{memory:p} is not live host memory of Maar's"),
            )
        })
    };
    // SAFETY: the header's rule.
    unsafe { entry(error, free) }
}
