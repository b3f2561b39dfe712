//! `halide_vulkan_acquire_context` and `halide_vulkan_release_context`, both ways: the
//! application's versions lend Maar a device, and Maar's lend its own to the application.

use super::settings::{allocation_callbacks, overridden};
use crate::abi::error::{Result, bail};
use crate::abi::loader::function;
use crate::abi::types::{Code, UserContext};
use crate::services::call::HalideCall;
use crate::services::devices::Lease;
use maar_plugin_abi::MaarNativeDevice;
use std::ffi::c_int;
use std::sync::OnceLock;

/// Any Vulkan handle, on a 64-bit machine.
pub(crate) type Handle = u64;
pub(crate) type Out = *mut Handle;

pub(super) struct Hooks {
    acquire:
        unsafe extern "C" fn(UserContext, Out, Out, Out, Out, Out, *mut u32, Out, bool) -> c_int,
    release: Option<unsafe extern "C" fn(UserContext, Handle, Handle, Handle, Handle) -> c_int>,
}

/// The application's versions, if it has them.
#[inline]
pub(super) fn hooks() -> Option<&'static Hooks> {
    static HOOKS: OnceLock<Option<Hooks>> = OnceLock::new();
    // SAFETY: the types are those of HalideRuntimeVulkan.h.
    let find = || unsafe {
        Some(Hooks {
            acquire: function(overridden(c"halide_vulkan_acquire_context")?),
            release: overridden(c"halide_vulkan_release_context").map(|f| function(f)),
        })
    };
    HOOKS.get_or_init(find).as_ref()
}

pub(super) fn acquire(user_context: UserContext, create: bool) -> Result<Lease> {
    let Some(hooks) = hooks() else { bail!("the application has no device to lend") };
    let size = size_of::<MaarNativeDevice>();
    let mut native = MaarNativeDevice { size, ..Default::default() };
    // The allocator is a private type of Halide's own runtime, and of no use here.
    let (mut allocator, mut messenger) = (0, 0);
    // SAFETY: each result has a place.
    let status = unsafe {
        (hooks.acquire)(
            user_context,
            &mut allocator,
            &mut native.instance,
            &mut native.device,
            &mut native.physical_device,
            &mut native.queue,
            &mut native.queue_family,
            &mut messenger,
            create,
        )
    };
    native.allocator = allocation_callbacks(user_context).addr() as u64;
    let lease = Lease { native, token: messenger };
    if status != 0 {
        // As Halide's own runtime does, so the application may have taken its lock.
        release(user_context, &lease);
        bail!("the application's halide_vulkan_acquire_context failed with code {status}");
    }
    if create && [native.instance, native.physical_device, native.device, native.queue].contains(&0)
    {
        release(user_context, &lease);
        bail!("the application's halide_vulkan_acquire_context gave a null handle");
    }
    Ok(lease)
}

pub(super) fn release(user_context: UserContext, lease: &Lease) {
    if let Some(release) = hooks().and_then(|hooks| hooks.release) {
        let MaarNativeDevice { instance, device, queue, .. } = lease.native;
        // SAFETY: they are what the application's `acquire` gave.
        unsafe { release(user_context, instance, device, queue, lease.token) };
    }
}

/// # Safety
/// Each pointer is null or writable.
#[expect(clippy::too_many_arguments, reason = "Halide's signature")]
pub(crate) unsafe fn lend(
    call: HalideCall,
    allocator: Out,
    instance: Out,
    device: Out,
    physical_device: Out,
    queue: Out,
    queue_family: *mut u32,
    messenger: Out,
    create: bool,
) -> c_int {
    call.serve(Code::Generic, || {
        let serial = if create { Some(call.own_device()?) } else { call.opened_device() };
        let native = serial.map(|serial| call.devices().borrow_queue(serial));
        let native = native.transpose()?.unwrap_or_default();
        let results = [
            (allocator, 0),
            (instance, native.instance),
            (device, native.device),
            (physical_device, native.physical_device),
            (queue, native.queue),
            (messenger, 0),
        ];
        // SAFETY: the caller's pointers that are not null are writable.
        unsafe {
            for (place, value) in results.into_iter().filter(|(place, _)| !place.is_null()) {
                *place = value;
            }
            if !queue_family.is_null() {
                *queue_family = native.queue_family;
            }
        }
        Ok(())
    })
}

/// # Safety
/// The application has stopped using the queue.
pub(crate) unsafe fn take_back(
    call: HalideCall,
    _: Handle,
    _: Handle,
    _: Handle,
    _: Handle,
) -> c_int {
    call.devices().give_back();
    0
}
