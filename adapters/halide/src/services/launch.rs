//! A pipeline's call: `initialize_kernels`, its launches, and `finalize_kernels`.

use super::call::HalideCall;
use super::devices::{Open, slot_of};
use super::loans::Loans;
use super::memory::BufferMemory;
use super::module::Kernel;
use super::programs::{Cached, Programs};
use super::settings::DEBUGS_CUDA;
use super::{choice, ptx};
use crate::abi::arguments::{self, Argument, Arguments, Scalars};
use crate::abi::error::{Error, Result, Within, bail};
use crate::abi::types::Code;
use maar_host::{Binding, Launch};
use maar_plugin_abi::{
    MAAR_FORMAT_PTX, MAAR_KERNEL_FAULT, MAAR_PARAMETER_BUFFER, MAAR_PARAMETER_CONSTANT,
    MAAR_PARAMETER_SCALAR, MaarParameter,
};
use smallvec::SmallVec;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// # Safety
/// `state` is a word that starts as 0 and belongs to this source alone, which has `size` bytes.
#[inline]
pub(crate) unsafe fn initialize(
    call: HalideCall,
    state: *mut u64,
    source: *const c_char,
    size: c_int,
) -> c_int {
    call.serve(Code::Generic, || {
        if state.is_null() || source.is_null() || size < 0 {
            bail!("a pipeline's kernels are null, or have a negative size");
        }
        let service = call.interface.service;
        // SAFETY: the caller's word is this source's own, and only Maar touches it, atomically.
        let state = unsafe { AtomicU64::from_ptr(state) };
        if !service.programs.pin(state.load(Relaxed)) {
            // SAFETY: the caller's source has `size` bytes.
            let source = unsafe { std::slice::from_raw_parts(source.cast(), size as usize) };
            state
                .store(service.programs.load(source, |source| service.api.parse(source))?, Relaxed);
        }
        choice::begin_pipeline(call.user_context);
        Ok(())
    })
}

/// # Safety
/// No launch of the call of `initialize` that this matches comes later.
#[inline]
pub(crate) unsafe fn finalize(call: HalideCall, state: u64) {
    let programs = &call.interface.service.programs;
    // SAFETY: the pin is given back below.
    if let Some(cached) = unsafe { programs.pinned(state) }
        && !cached.has_returned.load(Relaxed)
    {
        cached.has_returned.store(true, Relaxed);
    }
    choice::end_pipeline(call.user_context);
    programs.unpin(state);
    call.api().finish_pipeline(&call);
}

/// # Safety
/// It comes between `initialize` and `finalize`. The three arrays end at the first size of 0, and
/// each argument points to a buffer or to a scalar of its size.
#[inline]
#[expect(clippy::too_many_arguments, reason = "Halide's signature")]
pub(crate) unsafe fn run(
    call: HalideCall,
    state: u64,
    entry: *const c_char,
    blocks_x: c_int,
    blocks_y: c_int,
    blocks_z: c_int,
    threads_x: c_int,
    threads_y: c_int,
    threads_z: c_int,
    shared_bytes: c_int,
    sizes: *const usize,
    values: *const *const c_void,
    is_buffer: *const i8,
) -> c_int {
    call.serve(Code::Run, || {
        // SAFETY: the caller is between `initialize` and `finalize`, which hold the pin.
        let Some(cached) = (unsafe { call.interface.service.programs.pinned(state) }) else {
            bail!("a kernel was launched, but its pipeline's kernels failed to load");
        };
        // SAFETY: Halide names the kernel with a C string.
        let entry = unsafe { CStr::from_ptr(entry) };
        let Some(index) = cached.module.find(entry.to_bytes()) else {
            bail!("the pipeline has no kernel {entry:?}");
        };
        // The extent of an empty loop can be negative.
        let count = |number: c_int| number.max(0) as u32;
        let grid = [blocks_x, blocks_y, blocks_z].map(count);
        let workgroup = [threads_x, threads_y, threads_z].map(count);
        if grid.contains(&0) || workgroup.contains(&0) {
            return Ok(());
        }
        let (kernel, shared_bytes) = (&cached.module.kernels[index], count(shared_bytes));
        let within = |error: Error| error.within(format_args!("kernel {:?}", kernel.name));
        // SAFETY: the caller's three arrays end at the first size of 0, and outlive this call.
        let given = unsafe { Arguments::new(sizes, values, is_buffer) };
        let (mut memories, mut scalars) = (SmallVec::<[BufferMemory; 64]>::new(), Scalars::new());
        for argument in given.iter() {
            if let Argument::Buffer(buffer) = argument {
                memories.push(call.memory(buffer).map_err(within)?);
            }
        }
        let is_ptx = cached.module.format == MAAR_FORMAT_PTX;
        match is_ptx {
            true => ptx::gather(given, &mut scalars),
            false => gather(kernel, given, memories.len(), &mut scalars).map_err(within)?,
        }
        let mut constants = SmallVec::<[u32; 8]>::new();
        for (_, constant) in &kernel.constants {
            constants.push(constant.value(workgroup, shared_bytes));
        }

        let first_call = !cached.has_returned.load(Relaxed);
        let (which, batched) =
            call.api().place_launch(&call, &memories, first_call).map_err(within)?;
        call.enter(which, batched, |open| {
            if kernel.assertions.iter().any(|&offset| scalars[offset as usize] == 0) {
                tell_of_assertion(open, kernel)?;
            }
            let loaded = &cached.loaded[index][slot_of(open.serial)];
            if loaded.serial.load(Acquire) != open.serial {
                let parameters = if is_ptx { ptx::parameters(given) } else { parameters(kernel) };
                load(open, &call.interface.service.programs, state, cached, index, &parameters)?;
            }
            Loans::during(call.devices(), open, |loans| {
                let mut bindings = SmallVec::<[Binding; 64]>::new();
                for memory in &memories {
                    let buffer = loans.buffer(memory).map_err(within)?;
                    bindings.push(Binding { buffer, origin: memory.origin });
                }
                let launch =
                    Launch::new(maar_host::Kernel::from_raw(loaded.kernel.load(Relaxed)), grid);
                let (bindings, scalars, constants) = (&bindings[..], &scalars[..], &constants[..]);
                open.device.run(&Launch {
                    bindings,
                    scalars,
                    constants,
                    workgroup,
                    shared_bytes,
                    ..launch
                })?;
                if is_ptx && DEBUGS_CUDA.load(Relaxed) { open.device.sync() } else { Ok(()) }
            })
        })
    })
}

/// Puts the scalars where a SPIR-V kernel takes them.
// In a function of its own, its loop keeps to registers.
#[inline(never)]
fn gather(kernel: &Kernel, given: Arguments, buffers: usize, scalars: &mut Scalars) -> Result<()> {
    let block = arguments::zeros(scalars, kernel.scalar_bytes() as usize);
    let mut members = kernel.scalars.iter();
    for (i, argument) in given.iter().enumerate() {
        let Argument::Scalar(value) = argument else { continue };
        match members.next() {
            Some(member) if member.bytes as usize == value.len() => {
                arguments::put(value, block, member.offset as usize);
            }
            _ => return unexpected_scalar(i, value.len()),
        }
    }
    // After Halide 21 each buffer has a member for the index at which its crop starts. They
    // stay 0, since a crop's binding starts at its first element.
    if buffers != kernel.buffers || ![0, kernel.buffers].contains(&members.len()) {
        bail!("its launch has too few arguments, or too many");
    }
    Ok(())
}

/// Only while kernels are checked, since the assertion may lie where no thread comes.
#[cold]
fn tell_of_assertion(open: &Open, kernel: &Kernel) -> Result<()> {
    if open.device.properties()?.get("checks").is_none() {
        return Ok(());
    }
    let message = format!(
        "kernel {:?} has an assertion whose condition is false, such as that of a bound_extent \
         that is too small. Halide's vulkan target leaves assertions out, so its result would be wrong.",
        kernel.name
    );
    Err(Error::new(MAAR_KERNEL_FAULT, message))
}

#[cold]
fn unexpected_scalar(index: usize, bytes: usize) -> Result<()> {
    bail!("argument {index}, a scalar of {bytes} bytes, is not one that it takes")
}

/// Creates a kernel on a device, and drops the programs of modules that have left the cache.
#[cold]
fn load(
    open: &Open,
    cache: &Programs,
    id: u64,
    cached: &Cached,
    index: usize,
    parameters: &[MaarParameter],
) -> Result<()> {
    let mut on_device = open.programs.lock();
    let loaded = &cached.loaded[index][slot_of(open.serial)];
    if loaded.serial.load(Acquire) == open.serial {
        return Ok(());
    }
    let evictions = cache.evictions();
    if std::mem::replace(&mut on_device.evictions, evictions) != evictions {
        on_device.programs.retain(|&(id, _), &mut program| {
            cache.contains(id) || open.device.destroy_program(program).is_err()
        });
    }
    let (module, kernel) = (&cached.module, &cached.module.kernels[index]);
    let program = match on_device.programs.get(&(id, kernel.program)) {
        Some(&program) => program,
        None => open
            .device
            .create_program(module.format, &module.programs[kernel.program])
            .map_err(|error| error.within(format_args!("loading kernel {:?}", kernel.name)))?,
    };
    on_device.programs.insert((id, kernel.program), program);
    let handle = open.device.create_kernel(program, &kernel.name, parameters)?;
    loaded.kernel.store(handle.to_raw(), Relaxed);
    loaded.serial.store(open.serial, Release);
    Ok(())
}

fn parameters(kernel: &Kernel) -> Vec<MaarParameter> {
    let parameter = |kind, location, bytes| MaarParameter { kind, location, bytes };
    let bindings = (kernel.first_binding..).take(kernel.buffers);
    let buffers = bindings.map(|binding| parameter(MAAR_PARAMETER_BUFFER, binding, 0));
    let scalars = Some(kernel.scalar_bytes()).filter(|&bytes| bytes != 0);
    let scalars = scalars.map(|bytes| parameter(MAAR_PARAMETER_SCALAR, 0, bytes));
    let constants = kernel.constants.iter().map(|c| parameter(MAAR_PARAMETER_CONSTANT, c.0, 0));
    buffers.chain(scalars).chain(constants).collect()
}
