//! The functions of Halide's CUDA runtime, under its names.

use super::calls::{self, Buffer};
use super::interfaces::{entry, exports, for_cuda_target, side_of_exports};
use crate::abi::error::notify;
use crate::abi::jit::Symbols;
use crate::abi::loader::{Address, Library};
use crate::abi::runtime;
use crate::abi::types::{Code, HalideInterface, UserContext};
use crate::cuda::context::{self, Handle, Hook};
use crate::cuda::order;
use crate::services::call::{HalideCall, Side};
use crate::services::launch;
use crate::vulkan::{FOR_CUDA_TARGET, needs_cuda};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

exports! {
    for_cuda_target;
    fn halide_cuda_run(
        state: u64, entry: *const c_char,
        blocks_x: c_int, blocks_y: c_int, blocks_z: c_int,
        threads_x: c_int, threads_y: c_int, threads_z: c_int, shared_bytes: c_int,
        sizes: *const usize, values: *const *const c_void, is_buffer: *const i8
    ) -> c_int = launch::run;
    fn halide_cuda_finalize_kernels(state: u64) = launch::finalize;
    fn halide_cuda_acquire_context(context: *mut Handle, create: bool) -> c_int = acquire;
    fn halide_cuda_release_context() -> c_int = context::release;
    fn halide_cuda_get_stream(context: Handle, result: *mut Handle) -> c_int = stream;
    fn halide_default_cuda_acquire_context(context: *mut Handle, create: bool) -> c_int
        = default_acquire;
    fn halide_default_cuda_release_context() -> c_int = context::default_release;
    fn halide_default_cuda_get_stream(context: Handle, result: *mut Handle) -> c_int
        = default_stream;
    fn halide_cuda_device_malloc(buffer: Buffer) -> c_int = calls::malloc;
    fn halide_cuda_device_free(buffer: Buffer) -> c_int = calls::free;
    fn halide_cuda_device_and_host_malloc(buffer: Buffer) -> c_int = calls::malloc_both;
    fn halide_cuda_device_and_host_free(buffer: Buffer) -> c_int = calls::free_both;
    fn halide_cuda_device_sync(buffer: Buffer) -> c_int = calls::sync;
    fn halide_cuda_device_release() -> c_int = calls::release;
    fn halide_cuda_release_unused_device_allocations() -> c_int = calls::trim;
    fn halide_cuda_copy_to_device(buffer: Buffer) -> c_int = calls::upload;
    fn halide_cuda_copy_to_host(buffer: Buffer) -> c_int = calls::download;
    fn halide_cuda_buffer_copy(from: Buffer, table: *const HalideInterface, to: Buffer) -> c_int
        = calls::copy;
    fn halide_cuda_device_crop(from: Buffer, to: Buffer) -> c_int = calls::crop;
    fn halide_cuda_device_slice(from: Buffer, along: c_int, at: c_int, to: Buffer) -> c_int
        = calls::slice;
    fn halide_cuda_device_release_crop(buffer: Buffer) -> c_int = calls::release_crop;
    fn halide_cuda_compute_capability(major: *mut c_int, minor: *mut c_int) -> c_int
        = calls::capability;
    fn halide_cuda_wrap_device_ptr(buffer: Buffer, address: u64) -> c_int = calls::wrap;
    fn halide_cuda_detach_device_ptr(buffer: Buffer) -> c_int = calls::detach;
    fn halide_cuda_get_device_ptr(buffer: Buffer) -> u64 = device_ptr;
    fn halide_cuda_get_symbol(name: *const c_char) -> Option<Address> = symbol;
}

/// Defines the setters, which give back the handler before, so that a new one can call it.
macro_rules! setters {
    ($($setter:ident: $hook:ident, $default:ident;)*) => {
        $(
            #[unsafe(no_mangle)]
            extern "C" fn $setter(handler: Option<Address>) -> Option<Address> {
                let default = Address::new($default as *mut c_void);
                context::set_handler(Hook::$hook, handler.filter(|_| handler != default)).or(default)
            }
        )*

        fn setter_symbols() -> Symbols {
            vec![$((stringify!($setter), $setter as *const c_void)),*]
        }
    };
}

setters! {
    halide_set_cuda_acquire_context: Acquire, halide_default_cuda_acquire_context;
    halide_set_cuda_release_context: Release, halide_default_cuda_release_context;
    halide_set_cuda_get_stream: Stream, halide_default_cuda_get_stream;
}

pub(super) fn jit_symbols() -> Symbols {
    extern "C" fn interface() -> &'static HalideInterface {
        &for_cuda_target(Side::Jit).raw
    }
    let start = entry!(
        @[] for_cuda_target(Side::Jit), true, initialize,
        (state: *mut u64, source: *const c_char, size: c_int) -> c_int
    );
    let others = vec![
        ("halide_cuda_device_interface", interface as *const c_void),
        ("halide_cuda_initialize_kernels", start as *const c_void),
    ];
    [call_symbols(), setter_symbols(), others].concat()
}

#[unsafe(no_mangle)]
extern "C" fn halide_cuda_device_interface() -> &'static HalideInterface {
    &for_cuda_target(side_of_exports()).raw
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn halide_cuda_initialize_kernels(
    user_context: UserContext,
    state: *mut u64,
    source: *const c_char,
    size: c_int,
) -> c_int {
    runtime::meet_linked(source.cast());
    // SAFETY: the arguments are Halide's, under the contract of its headers.
    unsafe {
        let first_call = !state.is_null() && AtomicU64::from_ptr(state).load(Relaxed) == 0;
        if let Some(library) = first_call.then(|| Library::containing(source.cast())).flatten() {
            context::find_definitions(library);
        }
        initialize(
            HalideCall::new(for_cuda_target(Side::Linked), user_context, true),
            state,
            source,
            size,
        )
    }
}

/// Reports an error, and gives its code, if the call's target runs on Vulkan.
#[inline]
fn refusal(call: HalideCall, what: &str) -> Option<c_int> {
    let on_vulkan = std::ptr::eq(call.interface.service, &FOR_CUDA_TARGET);
    on_vulkan.then(|| call.serve(Code::Generic, || Err(needs_cuda(what))))
}

unsafe fn initialize(
    call: HalideCall,
    state: *mut u64,
    source: *const c_char,
    size: c_int,
) -> c_int {
    // Such an application counts on finding the work on its stream.
    let has_handlers =
        std::ptr::eq(call.interface.service, &FOR_CUDA_TARGET) && context::is_leased(&call);
    let refused = has_handlers.then(|| refusal(call, "a handler for the context or the stream"));
    // SAFETY: Halide's contract.
    refused.flatten().unwrap_or_else(|| unsafe { launch::initialize(call, state, source, size) })
}

/// Defines the versions of functions in `context` that first ask whether there is any CUDA.
macro_rules! only_on_cuda {
    ($($function:ident($($name:ident: $kind:ty),*), $what:literal;)*) => {$(
        unsafe fn $function(call: HalideCall, $($name: $kind),*) -> c_int {
            // SAFETY: Halide's contract.
            refusal(call, $what).unwrap_or_else(|| unsafe { context::$function(call, $($name),*) })
        }
    )*};
}

only_on_cuda! {
    acquire(result: *mut Handle, create: bool), "halide_cuda_acquire_context";
    default_acquire(result: *mut Handle, create: bool), "halide_cuda_acquire_context";
    stream(of: Handle, result: *mut Handle), "halide_cuda_get_stream";
    default_stream(of: Handle, result: *mut Handle), "halide_cuda_get_stream";
}

/// 0 for a buffer with no device side, and after an error.
unsafe fn device_ptr(call: HalideCall, pointer: Buffer) -> u64 {
    if refusal(call, "halide_cuda_get_device_ptr").is_some() {
        return 0;
    }
    let mut address = 0;
    call.serve(Code::Generic, || {
        // SAFETY: Halide's contract.
        let buffer = unsafe { calls::buffer(pointer) }?;
        if buffer.device != 0 {
            call.memory(buffer)?;
            context::hand_over(&call, "it asked for a buffer's pointer")?;
            address = buffer.device;
        }
        Ok(())
    });
    address
}

/// A function of the driver's.
unsafe fn symbol(call: HalideCall, name: *const c_char) -> Option<Address> {
    if refusal(call, "halide_cuda_get_symbol").is_some() {
        return None;
    }
    call.serve_quietly("finding a function of the driver", || {
        order::note_sharing(&call, "it asked for a function of the driver");
        call.properties().map(drop)
    });
    // SAFETY: Halide's contract.
    order::driver_symbol(unsafe { CStr::from_ptr(NonNull::new(name.cast_mut())?.as_ptr()) })
}

maar_os::at_load!(warn_of_stock);

/// A program's own definitions win over a library's, and no call would ever reach Maar to say so.
extern "C" fn warn_of_stock() {
    if Library::GLOBAL.foreign_symbol(context::RUN).is_some() {
        notify(
            "Maar: this program holds Halide's own CUDA runtime, so its pipelines don't run on \
             Maar. Compile them with no_runtime, and link a runtime built without cuda. \
             In CMake, maar_serve_halide does so.",
        );
    }
}
