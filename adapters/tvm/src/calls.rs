//! The table that the shim calls. The shim passes valid pointers, and places for results that
//! hold nothing yet.

use crate::devices::{Api, Which};
use crate::error::{Error, Result};
use crate::ffi::{Any, ByteArray, TVM, Tensor, Tvm, Value, guarded};
use crate::kernel::Code;
use crate::{compile, copy, cuda, format, properties, vulkan};
use maar_host::Buffer;
use maar_host::abi::{MAAR_FORMAT_PTX, settings};
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::sync::Arc;

type Out<'a, T> = &'a mut MaybeUninit<T>;

enum Kernel {
    Vulkan(Box<vulkan::Kernel>),
    Cuda(cuda::Kernel),
}

/// A function that TVM took from a module may outlive it.
struct Module {
    kernels: BTreeMap<Vec<u8>, Arc<Kernel>>,
    ptx: Option<Arc<Code>>,
}

/// `MaarTvmCalls` in `shim.cc`.
#[repr(C)]
struct Calls {
    connect: extern "C" fn(Tvm),
    wants_cuda: extern "C" fn(Out<bool>) -> c_int,
    set_device: extern "C" fn(Which) -> c_int,
    attribute: extern "C" fn(Which, i32, Out<Any>) -> c_int,
    target_property: unsafe extern "C" fn(Which, *const c_char, Out<Any>) -> c_int,
    allocate: extern "C" fn(Which, usize, Out<u64>) -> c_int,
    free: extern "C" fn(Which, u64),
    copy: unsafe extern "C" fn(Api, &Tensor, &Tensor, usize) -> c_int,
    sync: extern "C" fn(Which) -> c_int,
    mark: extern "C" fn(Which, Out<u64>) -> c_int,
    mark_time: extern "C" fn(Which, u64, Out<u64>) -> c_int,
    compile: unsafe extern "C" fn(ByteArray, Out<Any>) -> c_int,
    cuda_source: unsafe extern "C" fn(ByteArray, Out<Any>) -> c_int,
    load_module: unsafe extern "C" fn(Api, ByteArray, Out<Box<Module>>) -> c_int,
    module_text: extern "C" fn(&Module, Out<Any>) -> c_int,
    drop_module: extern "C" fn(Box<Module>),
    get_function: unsafe extern "C" fn(&Module, ByteArray, Out<*const Kernel>) -> c_int,
    launch: unsafe extern "C" fn(&Kernel, *const Any, i32, *mut Any) -> c_int,
    drop_function: unsafe extern "C" fn(*const Kernel),
}

/// For the shim alone.
#[unsafe(no_mangle)]
extern "C" fn maar_private_tvm_calls() -> &'static Calls {
    &Calls {
        connect,
        wants_cuda,
        set_device,
        attribute,
        target_property,
        allocate,
        free,
        copy,
        sync,
        mark,
        mark_time,
        compile,
        cuda_source,
        load_module,
        module_text,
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

extern "C" fn connect(tvm: Tvm) {
    TVM.get_or_init(|| tvm);
}

extern "C" fn wants_cuda(out: Out<bool>) -> c_int {
    giving(out, || {
        let asked = settings::read("tvm_cuda", settings::flag);
        Ok(asked.map_err(|bad| Error::Refused(bad.to_string()))?.unwrap_or(false))
    })
}

extern "C" fn set_device(which: Which) -> c_int {
    guarded(|| which.activate())
}

extern "C" fn attribute(which: Which, kind: i32, out: Out<Any>) -> c_int {
    giving(out, || properties::attribute(which, kind).map(Any::from_value))
}

unsafe extern "C" fn target_property(which: Which, name: *const c_char, out: Out<Any>) -> c_int {
    // SAFETY: the shim passes a terminated string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    giving(out, || Ok(Any::from_value(properties::target_property(&which.describe()?, &name))))
}

extern "C" fn allocate(which: Which, bytes: usize, out: Out<u64>) -> c_int {
    giving(out, || match which.api {
        Api::Cuda => cuda::allocate(which, bytes as u64),
        // A kernel may reach narrow elements through whole words.
        Api::Vulkan => {
            let bytes = (bytes as u64).saturating_add(3) & !3;
            which.enter(|open| Ok(open.device.allocate(bytes)?.to_raw()))
        }
    })
}

/// TVM frees in destructors, where an exception would end the process.
extern "C" fn free(which: Which, data: u64) {
    let free = || match which.api {
        _ if maar_host::is_forked() => Ok(()),
        Api::Cuda => cuda::free(data),
        // A device that was lost has taken its tensors with it.
        Api::Vulkan if which.if_open()?.is_none() => Ok(()),
        Api::Vulkan => which.enter(|open| Ok(open.device.free(Buffer::from_raw(data))?)),
    };
    _ = maar_host::catch(|| {
        if let Err(error) =
            maar_host::catch(|| Ok(free())).unwrap_or_else(|panic| Err(panic.into()))
        {
            tracing::warn!("a tensor was not freed: {error}");
        }
        Ok(())
    });
}

unsafe extern "C" fn copy(api: Api, from: &Tensor, to: &Tensor, bytes: usize) -> c_int {
    // SAFETY: the shim has checked that both tensors are contiguous and of that size.
    guarded(|| unsafe { copy::copy(api, from, to, bytes as u64) })
}

extern "C" fn sync(which: Which) -> c_int {
    guarded(|| which.sync(|| which.api == Api::Cuda && cuda::is_shared()))
}

extern "C" fn mark(which: Which, out: Out<u64>) -> c_int {
    giving(out, || which.mark())
}

extern "C" fn mark_time(which: Which, mark: u64, out: Out<u64>) -> c_int {
    giving(out, || which.mark_time(mark))
}

unsafe extern "C" fn compile(request: ByteArray, out: Out<Any>) -> c_int {
    // SAFETY: the shim keeps the bytes for this call.
    let request = unsafe { slice(request.data, request.size) };
    giving(out, || Ok(Any::from_bytes(&compile::compile(request)?)))
}

/// Gives None for a module that is compiled.
unsafe extern "C" fn cuda_source(module: ByteArray, out: Out<Any>) -> c_int {
    // SAFETY: the shim keeps the bytes for this call.
    let module = unsafe { slice(module.data, module.size) };
    giving(out, || {
        let (format, _, code) = format::read_cuda(module)?;
        Ok(if format == "cuda" { Any::from_bytes(code) } else { Any::from_value(None) })
    })
}

unsafe extern "C" fn load_module(api: Api, bytes: ByteArray, out: Out<Box<Module>>) -> c_int {
    // SAFETY: the shim keeps the bytes for this call.
    let bytes = unsafe { slice(bytes.data, bytes.size) };
    giving(out, || {
        Ok(Box::new(if api == Api::Cuda { load_cuda(bytes)? } else { load_vulkan(bytes)? }))
    })
}

fn load_vulkan(bytes: &[u8]) -> Result<Module> {
    let mut kernels = BTreeMap::new();
    for shader in format::read_vulkan(bytes)? {
        let name = shader.function.name.clone().into();
        kernels.insert(name, Arc::new(Kernel::Vulkan(vulkan::Kernel::new(shader)?.into())));
    }
    Ok(Module { kernels, ptx: None })
}

fn load_cuda(bytes: &[u8]) -> Result<Module> {
    let (format, functions, code) = format::read_cuda(bytes)?;
    if format != "ptx" {
        return Err(Error::Refused(format!(
            "this CUDA module holds {format}, and Maar runs PTX. Compile it again with \
             MAAR_TVM_CUDA=1, or run it without."
        )));
    }
    let text = code.split(|&byte| byte == 0).next().unwrap_or_default();
    let (code, mut kernels) = (Arc::new(Code::new(MAAR_FORMAT_PTX, text.into())), BTreeMap::new());
    for function in functions {
        let name = function.name.clone().into();
        kernels.insert(name, Arc::new(Kernel::Cuda(cuda::Kernel::new(function, &code)?)));
    }
    Ok(Module { kernels, ptx: Some(code) })
}

extern "C" fn module_text(module: &Module, out: Out<Any>) -> c_int {
    giving(out, || {
        let ptx = module.ptx.iter().map(|code| String::from_utf8_lossy(&code.bytes));
        let mut text: String = ptx.collect();
        for kernel in module.kernels.values() {
            if let Kernel::Vulkan(kernel) = &**kernel {
                text += &(kernel.disassemble()? + "\n");
            }
        }
        Ok(Any::from_value(Some(Value::Text(text))))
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
    giving(out, || Ok(module.kernels.get(name).cloned().map_or(std::ptr::null(), Arc::into_raw)))
}

unsafe extern "C" fn launch(
    kernel: &Kernel,
    arguments: *const Any,
    count: i32,
    _result: *mut Any,
) -> c_int {
    // SAFETY: TVM's calling convention.
    let arguments = unsafe { slice(arguments, count.max(0) as usize) };
    guarded(|| match kernel {
        Kernel::Vulkan(kernel) => kernel.launch(arguments),
        Kernel::Cuda(kernel) => kernel.launch(arguments),
    })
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
