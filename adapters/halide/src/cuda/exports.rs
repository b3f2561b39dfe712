//! The functions of Halide's CUDA runtime, under its names.

use super::context::{self, Handle, Hook};
use super::order;
use crate::abi::{Code, HalideBuffer, Interface, UserContext};
use crate::error::notify;
use crate::front::{CUDA_JIT, CUDA_LINKED, Call, FRONTS, exports_serve_jit};
use crate::loader::{Address, Library};
use crate::tables::{self, entry, exports};
use crate::{launch, runtime};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

type Buffer = *mut HalideBuffer;

exports! {
    CUDA_LINKED, CUDA_JIT;
    fn halide_cuda_run(
        state: u64, entry: *const c_char,
        blocks_x: c_int, blocks_y: c_int, blocks_z: c_int,
        threads_x: c_int, threads_y: c_int, threads_z: c_int, shared_bytes: c_int,
        sizes: *const usize, values: *const *const c_void, is_buffer: *const i8
    ) -> c_int = launch::run;
    fn halide_cuda_finalize_kernels(state: u64) = launch::finalize;
    fn halide_cuda_acquire_context(context: *mut Handle, create: bool) -> c_int = context::acquire;
    fn halide_cuda_release_context() -> c_int = context::release;
    fn halide_cuda_get_stream(context: Handle, stream: *mut Handle) -> c_int = context::stream;
    fn halide_default_cuda_acquire_context(context: *mut Handle, create: bool) -> c_int
        = context::default_acquire;
    fn halide_default_cuda_release_context() -> c_int = context::default_release;
    fn halide_default_cuda_get_stream(context: Handle, stream: *mut Handle) -> c_int
        = context::default_stream;
    fn halide_cuda_device_malloc(buffer: Buffer) -> c_int = tables::malloc;
    fn halide_cuda_device_free(buffer: Buffer) -> c_int = tables::free;
    fn halide_cuda_device_and_host_malloc(buffer: Buffer) -> c_int = tables::malloc_both;
    fn halide_cuda_device_and_host_free(buffer: Buffer) -> c_int = tables::free_both;
    fn halide_cuda_device_sync(buffer: Buffer) -> c_int = tables::sync;
    fn halide_cuda_device_release() -> c_int = tables::release;
    fn halide_cuda_release_unused_device_allocations() -> c_int = tables::trim;
    fn halide_cuda_copy_to_device(buffer: Buffer) -> c_int = tables::upload;
    fn halide_cuda_copy_to_host(buffer: Buffer) -> c_int = tables::download;
    fn halide_cuda_buffer_copy(from: Buffer, table: *const Interface, to: Buffer) -> c_int
        = tables::copy;
    fn halide_cuda_device_crop(from: Buffer, to: Buffer) -> c_int = tables::crop;
    fn halide_cuda_device_slice(from: Buffer, along: c_int, at: c_int, to: Buffer) -> c_int
        = tables::slice;
    fn halide_cuda_device_release_crop(buffer: Buffer) -> c_int = tables::release_crop;
    fn halide_cuda_compute_capability(major: *mut c_int, minor: *mut c_int) -> c_int
        = tables::capability;
    fn halide_cuda_wrap_device_ptr(buffer: Buffer, address: u64) -> c_int = tables::wrap;
    fn halide_cuda_detach_device_ptr(buffer: Buffer) -> c_int = tables::detach;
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

        fn setter_symbols() -> Vec<(&'static str, *const c_void)> {
            vec![$((stringify!($setter), $setter as *const c_void)),*]
        }
    };
}

setters! {
    halide_set_cuda_acquire_context: Acquire, halide_default_cuda_acquire_context;
    halide_set_cuda_release_context: Release, halide_default_cuda_release_context;
    halide_set_cuda_get_stream: Stream, halide_default_cuda_get_stream;
}

pub(super) fn jit_symbols() -> Vec<(&'static str, *const c_void)> {
    extern "C" fn interface() -> &'static Interface {
        &FRONTS[CUDA_JIT].interface
    }
    let initialize = entry!(
        CUDA_JIT, true, launch::initialize,
        (state: *mut u64, source: *const c_char, size: c_int) -> c_int
    );
    let others = vec![
        ("halide_cuda_device_interface", interface as *const c_void),
        ("halide_cuda_initialize_kernels", initialize as *const c_void),
    ];
    [call_symbols(), setter_symbols(), others].concat()
}

#[unsafe(no_mangle)]
extern "C" fn halide_cuda_device_interface() -> &'static Interface {
    &FRONTS[if exports_serve_jit() { CUDA_JIT } else { CUDA_LINKED }].interface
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
        launch::initialize(Call::new(CUDA_LINKED, user_context, true), state, source, size)
    }
}

/// 0 for a buffer with no device side, and after an error.
unsafe fn device_ptr(call: Call, pointer: Buffer) -> u64 {
    let mut address = 0;
    call.serve(Code::Generic, || {
        // SAFETY: Halide's contract.
        let buffer = unsafe { tables::buffer(pointer) }?;
        if buffer.device != 0 {
            call.memory(buffer)?;
            context::hand_over("it asked for a buffer's pointer")?;
            address = buffer.device;
        }
        Ok(())
    });
    address
}

/// A function of the driver's.
unsafe fn symbol(call: Call, name: *const c_char) -> Option<Address> {
    call.serve_quietly("finding a function of the driver", || {
        order::note_sharing("it asked for a function of the driver");
        call.capability().map(drop)
    });
    // SAFETY: Halide's contract.
    order::driver_symbol(unsafe { CStr::from_ptr(NonNull::new(name.cast_mut())?.as_ptr()) })
}

/// A program's own definitions win over a library's, and no call would ever reach Maar to say so.
#[used]
#[unsafe(link_section = ".init_array")]
static WARN_OF_STOCK: extern "C" fn() = {
    extern "C" fn warn() {
        if Library::GLOBAL.foreign_symbol(context::RUN).is_some() {
            notify(
                "Maar: this program holds Halide's own CUDA runtime, so its pipelines don't run on \
                 Maar. Compile them with no_runtime, and link a runtime built without cuda.",
            );
        }
    }
    warn
};
