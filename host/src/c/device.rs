//! The functions that mirror the vtable.

use super::{c_string, entry};
use crate::abi::*;
use crate::fork;
use crate::{
    Binding, Buffer, Device, Error, Kernel, Launch, Mark, Program, Properties, Result, Session,
    Ticket,
};
use parking_lot::RwLock;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_void};
use std::time::Duration;

/// Handles rather than pointers, so that a stale one is an error.
static DEVICES: RwLock<BTreeMap<MaarDevice, Device>> = RwLock::new(BTreeMap::new());

pub(super) fn find(device: MaarDevice) -> Result<Device> {
    fork::check()?;
    DEVICES.read().get(&device).cloned().ok_or_else(|| not_open(device))
}

/// Opens a device as `open` does, given its index and settings, and gives its handle.
///
/// # Safety
/// `plugin` and `desc` are null or valid.
pub(super) unsafe fn add(
    plugin: *const c_char,
    desc: *const MaarDeviceDesc,
    open: impl FnOnce(&Session, u32, &[(&str, &str)]) -> Result<Device>,
) -> Result<MaarDevice> {
    // SAFETY: each reader refuses null, and the caller vouches for the rest.
    let (plugin, index, settings) = unsafe {
        let plugin = read::text(plugin, "the plugin")?;
        if desc.is_null() {
            (plugin, 0, Vec::new())
        } else {
            let desc = read::versioned(desc, "the device's description")?;
            (plugin, desc.index, read::settings(desc.settings, desc.setting_count)?)
        }
    };
    let settings: Vec<_> = settings.iter().map(|(key, value)| (&**key, &**value)).collect();
    let (device, handle) =
        (open(&Session::shared(plugin)?, index, &settings)?, crate::session::next_id());
    DEVICES.write().insert(handle, device);
    Ok(handle)
}

fn not_open(device: MaarDevice) -> Error {
    Error::new(MAAR_INVALID_HANDLE, format!("{device} is not an open device"))
}

/// Frees succeed in a forked child, whose destructors can't know better.
fn release(release: impl FnOnce() -> Result<()>) -> Result<()> {
    if fork::is_stranded() { Ok(()) } else { release() }
}

pub(super) fn no_visitor() -> Error {
    Error::new(MAAR_INVALID_ARGUMENT, "the visitor is null")
}

/// # Safety
/// The visitor accepts the context.
unsafe fn list(
    properties: &Properties,
    visit: MaarPropertyVisitor,
    context: *mut c_void,
) -> Result<()> {
    let visit = visit.ok_or_else(no_visitor)?;
    for (key, value) in properties.iter() {
        // SAFETY: the caller's visitor takes this context, and the strings outlive the call.
        unsafe { visit(context, c_string(key).as_ptr(), c_string(value).as_ptr()) };
    }
    Ok(())
}

/// Counts the devices of a plugin, given by name ("vulkan", "cuda") or by a path with a slash.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_device_count(
    plugin: *const c_char,
    count: *mut u32,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let count = read::output(count, "the place for the count")?;
            count
                .write(Session::shared(read::text(plugin, "the plugin")?)?.devices()?.len() as u32);
            Ok(())
        })
    }
}

/// Lists the properties of a device without opening it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_describe_device(
    plugin: *const c_char,
    index: u32,
    visit: MaarPropertyVisitor,
    context: *mut c_void,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let devices = Session::shared(read::text(plugin, "the plugin")?)?.devices()?;
            let device = devices.get(index as usize).ok_or_else(|| {
                let message =
                    format!("there is no device {index}; the plugin has {}", devices.len());
                Error::new(MAAR_NO_DEVICE, message)
            })?;
            list(device, visit, context)
        })
    }
}

/// Opens a device of a plugin. A null `desc` stands for device 0 with no settings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_open_device(
    plugin: *const c_char,
    desc: *const MaarDeviceDesc,
    device: *mut MaarDevice,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let device = read::output(device, "the place for the device")?;
            device.write(add(plugin, desc, Session::open)?);
            Ok(())
        })
    }
}

/// Waits for the device's calls and work, then frees it with all its buffers and programs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_close_device(
    device: MaarDevice,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            release(|| {
                let removed = DEVICES.write().remove(&device);
                removed.ok_or_else(|| not_open(device))?.close()
            })
        })
    }
}

/// Lists the properties of an open device as they are now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_properties(
    device: MaarDevice,
    visit: MaarPropertyVisitor,
    context: *mut c_void,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe { entry(error, || list(&find(device)?.properties()?, visit, context)) }
}

/// Lists the device's counters, which carry on over swaps.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_counters(
    device: MaarDevice,
    visit: MaarCounterVisitor,
    context: *mut c_void,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let visit = visit.ok_or_else(no_visitor)?;
            for (name, value) in find(device)?.counters()? {
                visit(context, c_string(name).as_ptr(), value);
            }
            Ok(())
        })
    }
}

/// Allocates a buffer of `bytes` bytes, which may be 0. `flags` holds `MAAR_BUFFER_*` bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_allocate(
    device: MaarDevice,
    bytes: u64,
    flags: u32,
    buffer: *mut MaarBuffer,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let buffer = read::output(buffer, "the place for the buffer")?;
            buffer.write(find(device)?.allocate_with(bytes, flags)?.0);
            Ok(())
        })
    }
}

/// Makes a buffer that shares a range of `parent`. They may be freed in any order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_view(
    device: MaarDevice,
    parent: MaarBuffer,
    offset: u64,
    bytes: u64,
    view: *mut MaarBuffer,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let view = read::output(view, "the place for the view")?;
            view.write(find(device)?.view(Buffer(parent), offset, bytes)?.0);
            Ok(())
        })
    }
}

/// Frees a buffer or a view. Work already recorded on it still completes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_free(
    device: MaarDevice,
    buffer: MaarBuffer,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe { entry(error, || release(|| find(device)?.free(Buffer(buffer)))) }
}

/// Copies from the host to a buffer. The bytes are captured before it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_write(
    device: MaarDevice,
    source: *const c_void,
    target: MaarBuffer,
    region: *const MaarRegion,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            find(device)?.write_raw(source.cast(), Buffer(target), &read::region(region)?)
        })
    }
}

/// Copies from a buffer to the host, after the earlier work on that buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_read(
    device: MaarDevice,
    source: MaarBuffer,
    target: *mut c_void,
    region: *const MaarRegion,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            find(device)?.read_raw(Buffer(source), target.cast(), &read::region(region)?)
        })
    }
}

/// As `maar_read`, but the bytes are there only when `ticket` is complete. Leave them alone until
/// then. It returns at once if `target` is from `maar_allocate_host_memory` and the device reaches that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_start_read(
    device: MaarDevice,
    source: MaarBuffer,
    target: *mut c_void,
    region: *const MaarRegion,
    ticket: *mut MaarTicket,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let (ticket, region) =
                (read::output(ticket, "the place for the ticket")?, read::region(region)?);
            ticket.write(find(device)?.start_read(Buffer(source), target.cast(), &region)?.0);
            Ok(())
        })
    }
}

/// Copies between buffers. Source and target may overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_copy(
    device: MaarDevice,
    source: MaarBuffer,
    target: MaarBuffer,
    region: *const MaarRegion,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || find(device)?.copy(Buffer(source), Buffer(target), &read::region(region)?))
    }
}

/// Sets `bytes` bytes from `offset` to `value`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_fill(
    device: MaarDevice,
    buffer: MaarBuffer,
    offset: u64,
    bytes: u64,
    value: u8,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe { entry(error, || find(device)?.fill(Buffer(buffer), offset, bytes, value)) }
}

/// Sets `bytes` bytes from `offset` to repeats of a pattern, such as a `float`, of which they hold a
/// whole number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_fill_pattern(
    device: MaarDevice,
    buffer: MaarBuffer,
    offset: u64,
    bytes: u64,
    pattern: *const c_void,
    pattern_bytes: usize,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let pattern = read::slice(pattern.cast(), pattern_bytes, "the pattern")?;
            find(device)?.fill_pattern(Buffer(buffer), offset, bytes, pattern)
        })
    }
}

/// Copies between buffers of any two devices. Unless those are one, the bytes pass through the host,
/// and it waits for the earlier work on the source.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_transfer(
    source_device: MaarDevice,
    source: MaarBuffer,
    source_offset: u64,
    target_device: MaarDevice,
    target: MaarBuffer,
    target_offset: u64,
    bytes: u64,
    error: *mut MaarError,
) -> MaarStatus {
    let (source, target) = ((Buffer(source), source_offset), (Buffer(target), target_offset));
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || find(source_device)?.transfer(source, &find(target_device)?, target, bytes))
    }
}

/// Waits for the device's work and returns unused memory to the driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_trim(device: MaarDevice, error: *mut MaarError) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe { entry(error, || find(device)?.trim()) }
}

/// Checks and loads a program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_create_program(
    device: MaarDevice,
    desc: *const MaarProgramDesc,
    program: *mut MaarProgram,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let program = read::output(program, "the place for the program")?;
            let desc = read::versioned(desc, "the program's description")?;
            let code = read::slice(desc.code, desc.code_bytes, "the code")?;
            program.write(find(device)?.create_program(desc.format, code)?.0);
            Ok(())
        })
    }
}

/// Frees a program and its kernels. Launches already recorded still complete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_destroy_program(
    device: MaarDevice,
    program: MaarProgram,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe { entry(error, || release(|| find(device)?.destroy_program(Program(program)))) }
}

/// Gives a kernel the name that timelines and profiles show in place of its entry's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_label_kernel(
    device: MaarDevice,
    kernel: MaarKernel,
    label: *const c_char,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || find(device)?.label_kernel(Kernel(kernel), read::text(label, "the label")?))
    }
}

/// Makes a kernel of one of a program's entry points.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_create_kernel(
    device: MaarDevice,
    desc: *const MaarKernelDesc,
    kernel: *mut MaarKernel,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let kernel = read::output(kernel, "the place for the kernel")?;
            let desc = read::versioned(desc, "the kernel's description")?;
            let name = read::text(desc.name, "the kernel's name")?;
            let parameters = read::slice(desc.parameters, desc.parameter_count, "the parameters")?;
            kernel.write(find(device)?.create_kernel(Program(desc.program), name, parameters)?.0);
            Ok(())
        })
    }
}

/// Checks a launch against the device's limits and records it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_run(
    device: MaarDevice,
    launch: *const MaarLaunch,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let launch = read::versioned(launch, "the launch")?;
            let bindings = launch.bindings.cast::<Binding>();
            find(device)?.run(&Launch {
                kernel: Kernel(launch.kernel),
                bindings: read::slice(bindings, launch.binding_count, "the bindings")?,
                scalars: read::slice(launch.scalars, launch.scalar_bytes, "the scalars")?,
                constants: read::slice(launch.constants, launch.constant_count, "the constants")?,
                grid: launch.grid,
                workgroup: launch.workgroup,
                shared_bytes: launch.shared_bytes,
            })
        })
    }
}

/// Hands all recorded work to the driver, and gives the ticket that stands for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_flush(
    device: MaarDevice,
    ticket: *mut MaarTicket,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let ticket = read::output(ticket, "the place for the ticket")?;
            ticket.write(find(device)?.flush()?.0);
            Ok(())
        })
    }
}

/// Waits until a ticket's work is complete, for at most `timeout_ns` or `MAAR_FOREVER`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_wait(
    device: MaarDevice,
    ticket: MaarTicket,
    timeout_ns: u64,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || find(device)?.wait(Ticket(ticket), Some(Duration::from_nanos(timeout_ns))))
    }
}

/// Records a mark: the device notes the time when all earlier work is complete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_mark(
    device: MaarDevice,
    mark: *mut u64,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let mark = read::output(mark, "the place for the mark")?;
            mark.write(find(device)?.mark()?.0);
            Ok(())
        })
    }
}

/// Waits for one of the device's latest 4096 marks, and gives its time on the clock of
/// `CLOCK_MONOTONIC`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn maar_mark_time(
    device: MaarDevice,
    mark: u64,
    time_ns: *mut u64,
    error: *mut MaarError,
) -> MaarStatus {
    // SAFETY: the header's rule.
    unsafe {
        entry(error, || {
            let time_ns = read::output(time_ns, "the place for the time")?;
            time_ns.write(find(device)?.mark_time(Mark(mark))?);
            Ok(())
        })
    }
}
