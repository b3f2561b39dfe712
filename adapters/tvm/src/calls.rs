//! The table that the shim calls. The shim passes valid pointers, and places for results that
//! hold nothing yet.

use crate::error::Result;
use crate::ffi::{Any, ByteArray, Constructor, Raise, TVM, Tensor, Tvm, guarded};
use crate::kernel::Kernel;
use crate::{copy, devices, format, properties, wgsl};
use maar_host::Buffer;
use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::sync::Arc;

type Out<'a, T> = &'a mut MaybeUninit<T>;

/// A function that TVM took from a module may outlive it.
struct Module(HashMap<Vec<u8>, Arc<Kernel>>);

/// `MaarTvmCalls` in `shim.cc`.
#[repr(C)]
struct Calls {
    connect: extern "C" fn(Raise, Constructor, Constructor),
    set_device: extern "C" fn(i32) -> c_int,
    attribute: extern "C" fn(i32, i32, Out<Any>) -> c_int,
    target_property: unsafe extern "C" fn(i32, *const c_char, Out<Any>) -> c_int,
    allocate: extern "C" fn(i32, usize, Out<Buffer>) -> c_int,
    free: extern "C" fn(i32, Buffer),
    copy: unsafe extern "C" fn(&Tensor, &Tensor, usize) -> c_int,
    sync: extern "C" fn(i32) -> c_int,
    mark: extern "C" fn(i32, Out<u64>) -> c_int,
    mark_time: extern "C" fn(i32, u64, Out<u64>) -> c_int,
    translate: unsafe extern "C" fn(ByteArray, Out<Any>) -> c_int,
    load_module: unsafe extern "C" fn(ByteArray, Out<Box<Module>>) -> c_int,
    drop_module: extern "C" fn(Box<Module>),
    get_function: unsafe extern "C" fn(&Module, ByteArray, Out<*const Kernel>) -> c_int,
    launch: unsafe extern "C" fn(&Kernel, *const Any, i32, *mut Any) -> c_int,
    drop_function: unsafe extern "C" fn(*const Kernel),
}

/// For `maar._tvm` alone, which passes it to the shim.
#[unsafe(no_mangle)]
extern "C" fn maar_private_tvm_calls() -> &'static Calls {
    &Calls {
        connect,
        set_device,
        attribute,
        target_property,
        allocate,
        free,
        copy,
        sync,
        mark,
        mark_time,
        translate,
        load_module,
        drop_module,
        get_function,
        launch,
        drop_function,
    }
}

/// For `maar._tvm` alone: the shim's source, for a TVM that no shipped build of it fits.
#[unsafe(no_mangle)]
extern "C" fn maar_private_tvm_shim_source() -> *const c_char {
    concat!(include_str!("../shim.cc"), "\0").as_ptr().cast()
}

fn giving<T>(out: Out<T>, body: impl FnOnce() -> Result<T>) -> c_int {
    guarded(|| body().map(|value| _ = out.write(value)))
}

/// # Safety
/// `data` points to `count` items that stay unchanged for `'a`, or `count` is 0.
unsafe fn slice<'a, T>(data: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller vouches for `count` items that stay unchanged for `'a`.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(data, count) } }
}

extern "C" fn connect(raise: Raise, new_string: Constructor, new_bytes: Constructor) {
    TVM.get_or_init(|| Tvm { raise, new_string, new_bytes });
}

extern "C" fn set_device(device: i32) -> c_int {
    guarded(|| devices::activate(device))
}

extern "C" fn attribute(device: i32, kind: i32, out: Out<Any>) -> c_int {
    giving(out, || properties::attribute(device, kind).map(Any::from_value))
}

unsafe extern "C" fn target_property(device: i32, name: *const c_char, out: Out<Any>) -> c_int {
    // SAFETY: the shim passes a terminated string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    giving(out, || {
        Ok(Any::from_value(properties::target_property(&devices::describe(device)?, &name)))
    })
}

extern "C" fn allocate(device: i32, bytes: usize, out: Out<Buffer>) -> c_int {
    giving(out, || Ok(devices::get(device)?.allocate(bytes as u64)?))
}

extern "C" fn free(device: i32, buffer: Buffer) {
    // TVM frees in destructors, where an exception would end the process.
    _ = maar_host::catch(|| Ok(devices::get(device).map(|device| device.free(buffer))));
}

unsafe extern "C" fn copy(from: &Tensor, to: &Tensor, bytes: usize) -> c_int {
    // SAFETY: the shim has checked that both tensors are contiguous and of that size.
    guarded(|| unsafe { copy::copy(from, to, bytes as u64) })
}

extern "C" fn sync(device: i32) -> c_int {
    guarded(|| devices::sync(device))
}

extern "C" fn mark(device: i32, out: Out<u64>) -> c_int {
    giving(out, || devices::mark(device))
}

extern "C" fn mark_time(device: i32, mark: u64, out: Out<u64>) -> c_int {
    giving(out, || devices::mark_time(device, mark))
}

unsafe extern "C" fn translate(module: ByteArray, out: Out<Any>) -> c_int {
    // SAFETY: the shim keeps the bytes for this call.
    let module = unsafe { slice(module.data, module.size) };
    giving(out, || Ok(Any::from_bytes(&wgsl::translate(module)?)))
}

unsafe extern "C" fn load_module(bytes: ByteArray, out: Out<Box<Module>>) -> c_int {
    // SAFETY: the shim keeps the bytes for this call.
    let bytes = unsafe { slice(bytes.data, bytes.size) };
    giving(out, || {
        let mut kernels = HashMap::new();
        for stored in format::read_vulkan(bytes)? {
            kernels.insert(stored.name.clone().into(), Arc::new(Kernel::new(stored)?));
        }
        Ok(Box::new(Module(kernels)))
    })
}

extern "C" fn drop_module(module: Box<Module>) {
    discard(module);
}

unsafe extern "C" fn get_function(
    module: &Module,
    name: ByteArray,
    out: Out<*const Kernel>,
) -> c_int {
    // SAFETY: the shim keeps the name for this call.
    let name = unsafe { slice(name.data, name.size) };
    giving(out, || Ok(module.0.get(name).cloned().map_or(std::ptr::null(), Arc::into_raw)))
}

unsafe extern "C" fn launch(
    kernel: &Kernel,
    arguments: *const Any,
    count: i32,
    _result: *mut Any,
) -> c_int {
    // SAFETY: TVM's calling convention.
    guarded(|| kernel.launch(unsafe { slice(arguments, count.max(0) as usize) }))
}

unsafe extern "C" fn drop_function(kernel: *const Kernel) {
    // SAFETY: `get_function` made it, and TVM drops it once.
    discard(unsafe { Arc::from_raw(kernel) });
}

/// Drops a value without letting a panic reach C++.
fn discard<T>(value: T) {
    _ = maar_host::catch(|| {
        drop(value);
        Ok(())
    });
}
