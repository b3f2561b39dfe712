//! The functions of Halide's Vulkan runtime, under its names.

use super::calls::{self, Buffer};
use super::interfaces::{entry, exports, for_vulkan_target, side_of_exports};
use crate::abi::error::notify;
use crate::abi::jit::Symbols;
use crate::abi::loader::Library;
use crate::abi::runtime;
use crate::abi::types::{Code, HalideInterface, UserContext};
use crate::services::call::{HalideCall, Side};
use crate::services::launch;
use crate::vulkan::context::{self, Handle, Out};
use crate::vulkan::settings::{self, RUN};
use maar_plugin_abi::MaarNativeBuffer;
use std::ffi::{c_char, c_int, c_void};

exports! {
    for_vulkan_target;
    fn halide_vulkan_run(
        state: u64, entry: *const c_char,
        blocks_x: c_int, blocks_y: c_int, blocks_z: c_int,
        threads_x: c_int, threads_y: c_int, threads_z: c_int, shared_bytes: c_int,
        sizes: *const usize, values: *const *const c_void, is_buffer: *const i8
    ) -> c_int = launch::run;
    fn halide_vulkan_finalize_kernels(state: u64) = launch::finalize;
    fn halide_vulkan_acquire_context(
        allocator: Out, instance: Out, device: Out, physical_device: Out, queue: Out,
        queue_family: *mut u32, messenger: Out, create: bool
    ) -> c_int = context::lend;
    fn halide_vulkan_release_context(
        instance: Handle, device: Handle, queue: Handle, messenger: Handle
    ) -> c_int = context::take_back;
    fn halide_vulkan_device_malloc(buffer: Buffer) -> c_int = calls::malloc;
    fn halide_vulkan_device_free(buffer: Buffer) -> c_int = calls::free;
    fn halide_vulkan_device_and_host_malloc(buffer: Buffer) -> c_int = calls::malloc_both;
    fn halide_vulkan_device_and_host_free(buffer: Buffer) -> c_int = calls::free_both;
    fn halide_vulkan_device_sync(buffer: Buffer) -> c_int = calls::sync;
    fn halide_vulkan_device_release() -> c_int = calls::release;
    fn halide_vulkan_release_unused_device_allocations() -> c_int = calls::trim;
    fn halide_vulkan_copy_to_device(buffer: Buffer) -> c_int = calls::upload;
    fn halide_vulkan_copy_to_host(buffer: Buffer) -> c_int = calls::download;
    fn halide_vulkan_buffer_copy(from: Buffer, table: *const HalideInterface, to: Buffer) -> c_int
        = calls::copy;
    fn halide_vulkan_device_crop(from: Buffer, to: Buffer) -> c_int = calls::crop;
    fn halide_vulkan_device_slice(from: Buffer, along: c_int, at: c_int, to: Buffer) -> c_int
        = calls::slice;
    fn halide_vulkan_device_release_crop(buffer: Buffer) -> c_int = calls::free;
    fn halide_vulkan_compute_capability(major: *mut c_int, minor: *mut c_int) -> c_int
        = calls::capability;
    fn halide_vulkan_wrap_vk_buffer(buffer: Buffer, handle: Handle) -> c_int = calls::wrap;
    fn halide_vulkan_detach_vk_buffer(buffer: Buffer) -> c_int = calls::detach;
    fn halide_vulkan_get_vk_buffer(buffer: Buffer) -> Handle = vk_buffer;
    fn maar_halide_get_vk_buffer_offset(buffer: Buffer) -> u64 = vk_buffer_offset;
}

pub(super) fn jit_symbols() -> Symbols {
    extern "C" fn interface() -> &'static HalideInterface {
        &for_vulkan_target(Side::Jit).raw
    }
    let initialize = entry!(
        @[] for_vulkan_target(Side::Jit), true, launch::initialize,
        (state: *mut u64, source: *const c_char, size: c_int) -> c_int
    );
    let mut symbols = [call_symbols(), settings::jit_symbols()].concat();
    symbols.extend([
        ("halide_vulkan_device_interface", interface as *const c_void),
        ("halide_vulkan_initialize_kernels", initialize as *const c_void),
        ("halide_vulkan_is_initialized", is_initialized as *const c_void),
    ]);
    symbols
}

#[unsafe(no_mangle)]
extern "C" fn halide_vulkan_device_interface() -> &'static HalideInterface {
    &for_vulkan_target(side_of_exports()).raw
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn halide_vulkan_initialize_kernels(
    user_context: UserContext,
    state: *mut u64,
    source: *const c_char,
    size: c_int,
) -> c_int {
    runtime::meet_linked(source.cast());
    // SAFETY: the arguments are Halide's, under the contract of its headers.
    unsafe {
        launch::initialize(
            HalideCall::new(for_vulkan_target(Side::Linked), user_context, true),
            state,
            source,
            size,
        )
    }
}

#[unsafe(no_mangle)]
extern "C" fn halide_vulkan_is_initialized() -> bool {
    is_initialized()
}

extern "C" fn is_initialized() -> bool {
    // SAFETY: any runtime takes a null context.
    let call =
        unsafe { HalideCall::new(for_vulkan_target(Side::Linked), std::ptr::null_mut(), false) };
    maar_host::catch(|| Ok(call.is_initialized())) == Ok(true)
}

/// All zeros for a buffer with no device side, and after an error.
///
/// # Safety
/// `pointer` is null or a buffer.
unsafe fn native(call: HalideCall, pointer: Buffer) -> MaarNativeBuffer {
    let mut native = MaarNativeBuffer::default();
    call.serve(Code::Generic, || {
        // SAFETY: the caller passes null or a buffer.
        let buffer = unsafe { calls::buffer(pointer) }?;
        if buffer.device != 0 {
            native = crate::vulkan::buffers::export(&call, buffer)?;
        }
        Ok(())
    });
    native
}

unsafe fn vk_buffer(call: HalideCall, pointer: Buffer) -> Handle {
    // SAFETY: Halide's contract.
    unsafe { native(call, pointer) }.handle
}

unsafe fn vk_buffer_offset(call: HalideCall, pointer: Buffer) -> u64 {
    // SAFETY: Halide's contract.
    unsafe { native(call, pointer) }.offset
}

maar_os::at_load!(warn_of_stock);

/// A program's own definitions win over a library's, and no call would ever reach Maar to say so.
extern "C" fn warn_of_stock() {
    if Library::GLOBAL.foreign_symbol(RUN).is_some() {
        notify(
            "Maar: this program holds Halide's own Vulkan runtime, so its pipelines don't run \
             on Maar. Compile them with no_runtime, and link a runtime built without vulkan. \
             In CMake, maar_serve_halide does so.",
        );
    }
}
