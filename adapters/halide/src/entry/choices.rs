//! The functions of maar_halide.h through which the application chooses where pipelines run.

use super::interfaces::{CUDA, INTERFACES, for_cuda_target, for_vulkan_target, side_of_exports};
use crate::abi::error::{Error, Result, status};
use crate::services::call::{HalideCall, Interface};
use crate::services::choice;
use crate::services::settings::Route;
use crate::vulkan::FOR_CUDA_TARGET;
use maar_plugin_abi::{MAAR_INVALID_STATE, MaarError, MaarStatus, read};
use std::ffi::{CString, c_char};

#[unsafe(no_mangle)]
extern "C" fn maar_halide_set_device(index: i32) {
    choice::choose(index);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn maar_halide_set_cuda_on(
    api: *const c_char,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header asks for a string, and for null or a `MaarError`.
    unsafe {
        status(error, || {
            change_route(Route::named(read::text(api, "the API")?, "the API for the cuda target")?)
        })
    }
}

fn change_route(route: Route) -> Result<()> {
    let left = if route == Route::Vulkan { INTERFACES[CUDA].service } else { &FOR_CUDA_TARGET };
    if left.devices.serials().next().is_some() {
        let message = format!(
            "the cuda target already runs as {:?}. Choose before its first pipeline or buffer.",
            left.api.title()
        );
        return Err(Error::new(MAAR_INVALID_STATE, message));
    }
    route.choose();
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn maar_halide_target(
    text: *mut *mut c_char,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header asks for a place for the text, and for null or a `MaarError`.
    unsafe {
        status(error, || {
            let text = read::output(text, "the place for the target")?;
            text.write(CString::new(best_target()?).unwrap_or_default().into_raw());
            Ok(())
        })
    }
}

/// Halide's kernels for CUDA are its best, so the vulkan target comes only when they can't run.
fn best_target() -> Result<String> {
    let on = |interface: &'static Interface| {
        // SAFETY: any runtime takes a null context.
        let call = unsafe { HalideCall::new(interface, std::ptr::null_mut(), false) };
        call.properties().map(|device| call.api().target(&device))
    };
    match (Route::chosen()?, on(for_cuda_target(side_of_exports()))) {
        (Route::Default, Err(_)) => on(for_vulkan_target(side_of_exports())),
        (_, outcome) => outcome,
    }
}
