//! Takes the place of Halide's GPU runtimes inside its JIT.
//!
//! libHalide asks `JITSharedRuntime::get` for a target's runtime modules, through its PLT. Maar's
//! version asks the real one for the same target without the APIs that Maar serves, and adds Maar's
//! functions to what the main module exports.

use super::{cuda, vulkan};
use crate::abi::error::{Error, Result, bail, notify, status};
use crate::abi::jit::{GET, Modules, find};
use crate::services::settings::DEBUGS_CUDA;
use maar_os::library;
use maar_plugin_abi::{MaarError, MaarStatus};
use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

#[unsafe(export_name = "_ZN6Halide8Internal16JITSharedRuntime3getEPN4llvm6ModuleERKNS_6TargetEb")]
unsafe extern "C-unwind" fn exported_get(
    module: *mut c_void,
    target: *const c_void,
    create: bool,
) -> Modules {
    // SAFETY: libHalide's own arguments.
    unsafe { get(module, target, create) }
}

/// Has an address of its own, which no other library's symbol can take the place of.
unsafe extern "C-unwind" fn get(
    module: *mut c_void,
    target: *const c_void,
    create: bool,
) -> Modules {
    let Some(found) = find() else {
        notify("Maar: Halide's JIT was called, and no libHalide is loaded");
        let null = std::ptr::null_mut();
        return Modules { begin: null, end: null, capacity: null };
    };
    // SAFETY: libHalide's own arguments. The main module comes first, if it exists.
    unsafe {
        let halide = match &found.halide {
            Ok(halide) => halide,
            Err(error) => {
                static TOLD: std::sync::Once = std::sync::Once::new();
                TOLD.call_once(|| notify(format_args!("{error}. It runs on its own runtime.")));
                return (found.get)(module, target, create);
            }
        };
        let (stripped, used) = halide.strip(target, &["vulkan", "cuda"]);
        if halide.strip(target, &["cuda"]).1 && halide.strip(target, &["debug"]).1 {
            DEBUGS_CUDA.store(true, Relaxed);
        }
        let modules = (found.get)(module, stripped.as_ptr().cast(), create);
        if modules.begin != modules.end {
            halide.export(modules.begin, used, || {
                [vulkan::jit_symbols(), cuda::jit_symbols()].concat()
            });
        }
        modules
    }
}

fn install() -> Result<()> {
    if !library::make_own_symbols_global() {
        bail!("Maar can serve Halide's JIT only from libmaar.so");
    }
    if let Some(found) = find() {
        found.halide.as_ref().map_err(Error::clone)?;
        // SAFETY: it has the same signature and contract.
        if unsafe { library::redirect(GET, get as *const c_void) } == 0 {
            bail!("this libHalide binds its own calls, so Maar can't reach its JIT");
        }
    }
    Ok(())
}

/// See maar_halide.h.
#[unsafe(no_mangle)]
unsafe extern "C" fn maar_halide_install(error: *mut MaarError) -> MaarStatus {
    // SAFETY: the header asks for null or a `MaarError`.
    unsafe { status(error, install) }
}
