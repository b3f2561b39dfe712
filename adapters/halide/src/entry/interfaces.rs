//! Maar's device interfaces, and the macros that make C functions for them.

use super::calls::*;
use crate::abi::types::{ContextCall, HalideInnerInterface, HalideInterface};
use crate::abi::{jit, runtime};
use crate::services::call::{Interface, Service, Side};
use crate::services::settings::Route;
use crate::{cuda, vulkan};
use std::ffi::c_int;

// Each is the number of an interface for ahead-of-time code. The JIT's comes next.
const VULKAN: usize = 0;
pub(super) const CUDA: usize = 2;
const CUDA_ON_VULKAN: usize = 4;

pub(super) static INTERFACES: [Interface; 6] = [
    interface::<0>(&vulkan::SERVICE),
    interface::<1>(&vulkan::SERVICE),
    interface::<2>(&cuda::SERVICE),
    interface::<3>(&cuda::SERVICE),
    interface::<4>(&vulkan::FOR_CUDA_TARGET),
    interface::<5>(&vulkan::FOR_CUDA_TARGET),
];

#[inline]
pub(super) fn for_vulkan_target(side: Side) -> &'static Interface {
    &INTERFACES[VULKAN + side as usize]
}

#[inline]
pub(super) fn for_cuda_target(side: Side) -> &'static Interface {
    let first = if Route::chosen() == Ok(Route::Vulkan) { CUDA_ON_VULKAN } else { CUDA };
    &INTERFACES[first + side as usize]
}

/// Calls of the exported functions belong to the JIT if there is no other runtime.
#[inline]
pub(super) fn side_of_exports() -> Side {
    if runtime::linked().is_none() && jit::is_present() { Side::Jit } else { Side::Linked }
}

/// A C function whose first parameter is the user context, for the interface of a number or the one
/// that an expression gives at each call.
macro_rules! entry {
    (F, $($rest:tt)*) => { $crate::entry::interfaces::entry!(@[F] &$crate::entry::interfaces::INTERFACES[F], $($rest)*) };
    (@[$($number:ident)?] $interface:expr, $in_pipeline:expr, $target:path, ($($name:ident: $kind:ty),*) $(-> $result:ty)?) => {{
        unsafe extern "C-unwind" fn entry$(<const $number: usize>)?(
            user_context: $crate::abi::types::UserContext,
            $($name: $kind),*
        ) $(-> $result)? {
            let interface = $interface;
            // SAFETY: the arguments are Halide's, under the contract of its headers.
            unsafe { $target($crate::services::call::HalideCall::new(interface, user_context, $in_pipeline), $($name),*) }
        }
        entry$(::<$number>)?
    }};
}
pub(super) use entry;

/// Exports functions for ahead-of-time code, and defines `call_symbols` to list them for the JIT.
macro_rules! exports {
    ($interface:path; $(
        fn $export:ident($($name:ident: $kind:ty),*) $(-> $result:ty)? = $target:path;
    )*) => {
        $(
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $export(
                user_context: $crate::abi::types::UserContext,
                $($name: $kind),*
            ) $(-> $result)? {
                let interface = $interface($crate::entry::interfaces::side_of_exports());
                // SAFETY: the arguments are Halide's, under the contract of its headers.
                unsafe { $target($crate::services::call::HalideCall::new(interface, user_context, true), $($name),*) }
            }
        )*

        fn call_symbols() -> $crate::abi::jit::Symbols {
            vec![$((
                stringify!($export),
                $crate::entry::interfaces::entry!(
                    @[] $interface($crate::services::call::Side::Jit), true, $target, ($($name: $kind),*) $(-> $result)?
                ) as *const std::ffi::c_void,
            )),*]
        }
    };
}
pub(super) use exports;

const fn interface<const F: usize>(service: &'static Service) -> Interface {
    let side = if F.is_multiple_of(2) { Side::Linked } else { Side::Jit };
    let release_unused: ContextCall = entry!(F, true, trim, () -> c_int);
    Interface {
        raw: outer_table::<F>(),
        service,
        side,
        number: F,
        release_unused,
        all: &INTERFACES,
    }
}

const fn outer_table<const F: usize>() -> HalideInterface {
    HalideInterface {
        device_malloc: entry!(F, false, outer::malloc, (buffer: Buffer, table: InterfacePointer) -> c_int),
        device_free: entry!(F, false, free, (buffer: Buffer) -> c_int),
        device_sync: entry!(F, false, sync, (buffer: Buffer) -> c_int),
        device_release: entry!(F, false, outer::release, (table: InterfacePointer)),
        copy_to_host: entry!(F, false, outer::copy_to_host, (buffer: Buffer) -> c_int),
        copy_to_device: entry!(F, false, outer::copy_to_device, (buffer: Buffer, table: InterfacePointer) -> c_int),
        device_and_host_malloc: entry!(F, false, outer::malloc_both, (buffer: Buffer, table: InterfacePointer) -> c_int),
        device_and_host_free: entry!(F, false, free_both, (buffer: Buffer) -> c_int),
        buffer_copy: entry!(F, false, outer::copy, (from: Buffer, table: InterfacePointer, to: Buffer) -> c_int),
        device_crop: entry!(F, false, crop, (from: Buffer, to: Buffer) -> c_int),
        device_slice: entry!(F, false, slice, (from: Buffer, along: c_int, at: c_int, to: Buffer) -> c_int),
        device_release_crop: entry!(F, false, release_crop, (buffer: Buffer) -> c_int),
        wrap_native: entry!(F, false, outer::wrap, (buffer: Buffer, handle: u64, table: InterfacePointer) -> c_int),
        detach_native: entry!(F, false, detach, (buffer: Buffer) -> c_int),
        compute_capability: entry!(F, false, capability, (major: *mut c_int, minor: *mut c_int) -> c_int),
        inner: const { &inner_table::<F>() },
    }
}

const fn inner_table<const F: usize>() -> HalideInnerInterface {
    /// libmaar.so is never unloaded, and each buffer holds its own use of the plugin's module.
    extern "C" fn nothing() {}
    HalideInnerInterface {
        use_module: nothing,
        release_module: nothing,
        device_malloc: entry!(F, true, malloc, (buffer: Buffer) -> c_int),
        device_free: entry!(F, true, free, (buffer: Buffer) -> c_int),
        device_sync: entry!(F, true, sync, (buffer: Buffer) -> c_int),
        device_release: entry!(F, true, release, () -> c_int),
        copy_to_host: entry!(F, true, download, (buffer: Buffer) -> c_int),
        copy_to_device: entry!(F, true, upload, (buffer: Buffer) -> c_int),
        device_and_host_malloc: entry!(F, true, malloc_both, (buffer: Buffer) -> c_int),
        device_and_host_free: entry!(F, true, free_both, (buffer: Buffer) -> c_int),
        buffer_copy: entry!(F, true, copy, (from: Buffer, table: InterfacePointer, to: Buffer) -> c_int),
        device_crop: entry!(F, true, crop, (from: Buffer, to: Buffer) -> c_int),
        device_slice: entry!(F, true, slice, (from: Buffer, along: c_int, at: c_int, to: Buffer) -> c_int),
        device_release_crop: entry!(F, true, release_crop, (buffer: Buffer) -> c_int),
        wrap_native: entry!(F, true, wrap, (buffer: Buffer, handle: u64) -> c_int),
        detach_native: entry!(F, true, detach, (buffer: Buffer) -> c_int),
    }
}
