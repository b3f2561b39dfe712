//! The vtable's entries. The contract of each is on its field in `MaarPlugin`.

use super::{Plugin, c_text, extensions, guard, log, watch_exit};
use crate::abi::{self, read, *};
use crate::kernels::{GridSource, Launch};
use crate::module::Need;
use crate::{Error, Result};
use std::ffi::{CStr, c_void};
use std::time::Duration;

/// Defines entries that end in an error pointer and return a status.
macro_rules! entries {
    ($(fn $name:ident<$plugin:ident>($($argument:ident: $type:ty),*) $body:block)*) => {$(
        unsafe extern "C" fn $name<$plugin: Plugin>(
            $($argument: $type,)*
            error: *mut MaarError,
        ) -> MaarStatus {
            // SAFETY: the ABI binds the caller to pass pointers that are null, or valid as the
            // entry's contract says. `read` refuses null.
            unsafe { guard(error, || $body) }
        }
    )*};
}
pub(super) use entries;

entries! {
    fn use_module<P>(desc: *const MaarModuleDesc) {
        P::module().take_use(|| {
            if desc.is_null() {
                return Ok(Vec::new());
            }
            let desc = read::versioned(desc, "the module's description")?;
            let settings = read::settings(desc.settings, desc.setting_count)?;
            log::connect(&desc);
            Ok(settings)
        })
    }

    fn release_module<P>() {
        P::module().release_use()
    }

    fn device_count<P>(count: *mut u32) {
        read::output(count, "the count")?.write(P::module().devices()?.len() as u32);
        Ok(())
    }

    fn describe_device<P>(index: u32, visit: MaarPropertyVisitor, context: *mut c_void) {
        visit_properties(P::module().describe(index)?.properties(), visit, context)
    }

    fn open_device<P>(desc: *const MaarDeviceDesc, device: *mut MaarDevice) {
        let desc = read::versioned(desc, "the device's description")?;
        let settings = read::settings(desc.settings, desc.setting_count)?;
        read::output(device, "the device")?.write(P::module().open(desc.index, settings)?);
        watch_exit::<P>();
        Ok(())
    }

    fn close_device<P>(device: MaarDevice) {
        P::module().close(device)
    }

    fn properties<P>(device: MaarDevice, visit: MaarPropertyVisitor, context: *mut c_void) {
        P::module().call(device, Need::Driver, |device| {
            visit_properties(device.properties(), visit, context)
        })
    }

    fn counters<P>(device: MaarDevice, visit: MaarCounterVisitor, context: *mut c_void) {
        P::module().call(device, Need::State, |device| {
            let visit = visit.ok_or_else(no_visitor)?;
            for (name, value) in device.counters() {
                visit(context, c_text(name).as_ptr(), value);
            }
            Ok(())
        })
    }

    fn allocate<P>(device: MaarDevice, bytes: u64, flags: u32, buffer: *mut MaarBuffer) {
        P::module().call(device, Need::Driver, |device| {
            read::output(buffer, "the buffer")?.write(device.allocate(bytes, flags)?);
            Ok(())
        })
    }

    fn view<P>(device: MaarDevice, parent: MaarBuffer, offset: u64, bytes: u64, view: *mut MaarBuffer) {
        P::module().call(device, Need::Driver, |device| {
            read::output(view, "the view")?.write(device.view(parent, offset, bytes)?);
            Ok(())
        })
    }

    fn free<P>(device: MaarDevice, buffer: MaarBuffer) {
        P::module().call(device, Need::Release, |device| device.free(buffer))?;
        P::module().stop_if_unused();
        Ok(())
    }

    fn write<P>(device: MaarDevice, source: *const c_void, target: MaarBuffer, region: *const MaarRegion) {
        P::module().call(device, Need::Driver, |device| {
            device.write(source.cast(), target, &read::region(region)?)
        })
    }

    fn read<P>(device: MaarDevice, source: MaarBuffer, target: *mut c_void, region: *const MaarRegion) {
        P::module().call(device, Need::Driver, |device| {
            device.read(source, target.cast(), &read::region(region)?)
        })
    }

    fn copy<P>(device: MaarDevice, source: MaarBuffer, target: MaarBuffer, region: *const MaarRegion) {
        P::module().call(device, Need::Driver, |device| {
            device.copy(source, target, &read::region(region)?)
        })
    }

    fn fill<P>(device: MaarDevice, buffer: MaarBuffer, offset: u64, bytes: u64, value: u8) {
        P::module().call(device, Need::Driver, |device| device.fill(buffer, offset, bytes, value))
    }

    fn trim<P>(device: MaarDevice) {
        P::module().call(device, Need::Release, |device| device.trim())
    }

    fn register_host_memory<P>(device: MaarDevice, memory: *mut c_void, bytes: u64) {
        P::module().call(device, Need::Driver, |device| {
            device.register_host_memory(memory.cast(), bytes)
        })
    }

    fn unregister_host_memory<P>(device: MaarDevice, memory: *mut c_void) {
        P::module().call(device, Need::Release, |device| {
            device.unregister_host_memory(memory.cast())
        })
    }

    fn create_program<P>(device: MaarDevice, desc: *const MaarProgramDesc, program: *mut MaarProgram) {
        P::module().call(device, Need::Driver, |device| {
            let desc = read::versioned(desc, "the program's description")?;
            let code = read::slice(desc.code, desc.code_bytes, "the code")?;
            read::output(program, "the program")?.write(device.create_program(desc.format, code)?);
            watch_exit::<P>();
            Ok(())
        })
    }

    fn destroy_program<P>(device: MaarDevice, program: MaarProgram) {
        P::module().call(device, Need::Release, |device| device.destroy_program(program))?;
        P::module().stop_if_unused();
        Ok(())
    }

    fn create_kernel<P>(device: MaarDevice, desc: *const MaarKernelDesc, kernel: *mut MaarKernel) {
        P::module().call(device, Need::Driver, |device| {
            let desc = read::versioned(desc, "the kernel's description")?;
            let name = read::text(desc.name, "the kernel's name")?;
            let parameters = read::slice(desc.parameters, desc.parameter_count, "the parameters")?;
            let kernel = read::output(kernel, "the kernel")?;
            kernel.write(device.create_kernel(desc.program, name, parameters)?);
            Ok(())
        })
    }

    fn run<P>(device: MaarDevice, launch: *const MaarLaunch) {
        P::module().call(device, Need::Driver, |device| {
            let launch = read::versioned(launch, "the launch")?;
            device.run(&Launch {
                kernel: launch.kernel,
                bindings: read::slice(launch.bindings, launch.binding_count, "the bindings")?,
                scalars: read::slice(launch.scalars, launch.scalar_bytes, "the scalars")?,
                constants: read::slice(launch.constants, launch.constant_count, "the constants")?,
                grid: launch.grid,
                grid_source: GridSource::LastBinding,
                workgroup: launch.workgroup,
                shared_bytes: launch.shared_bytes,
            })
        })
    }

    fn flush<P>(device: MaarDevice, ticket: *mut MaarTicket) {
        P::module().call(device, Need::Driver, |device| {
            read::output(ticket, "the ticket")?.write(device.flush()?);
            Ok(())
        })
    }

    fn wait<P>(device: MaarDevice, ticket: MaarTicket, timeout_ns: u64) {
        let timeout = match timeout_ns {
            MAAR_FOREVER => Duration::MAX,
            _ => Duration::from_nanos(timeout_ns),
        };
        P::module().call(device, Need::Driver, |device| device.wait(ticket, timeout))
    }
}

extern "C" fn module_uses<P: Plugin>() -> u64 {
    std::panic::catch_unwind(|| P::module().uses()).unwrap_or(0)
}

fn no_visitor() -> Error {
    Error::InvalidArgument("the visitor is null".into())
}

/// # Safety
/// `visit` may be called with `context`.
unsafe fn visit_properties(
    all: Vec<(&str, String)>,
    visit: MaarPropertyVisitor,
    context: *mut c_void,
) -> Result<()> {
    let visit = visit.ok_or_else(no_visitor)?;
    for (key, value) in all {
        // SAFETY: the caller's promise.
        unsafe { visit(context, c_text(key).as_ptr(), c_text(&value).as_ptr()) };
    }
    Ok(())
}

pub(super) fn table<P: Plugin>(name: &'static CStr, build_id: &'static CStr) -> MaarPlugin {
    MaarPlugin {
        size: size_of::<MaarPlugin>(),
        major: MAAR_ABI_MAJOR,
        minor: MAAR_ABI_MINOR,
        layout: abi::layout_fingerprint(),
        name: name.as_ptr(),
        build_id: build_id.as_ptr(),
        use_module: Some(use_module::<P>),
        release_module: Some(release_module::<P>),
        module_uses: Some(module_uses::<P>),
        get_extension: Some(extensions::get::<P>),
        device_count: Some(device_count::<P>),
        describe_device: Some(describe_device::<P>),
        open_device: Some(open_device::<P>),
        close_device: Some(close_device::<P>),
        properties: Some(properties::<P>),
        counters: Some(counters::<P>),
        allocate: Some(allocate::<P>),
        view: Some(view::<P>),
        free: Some(free::<P>),
        write: Some(write::<P>),
        read: Some(read::<P>),
        copy: Some(copy::<P>),
        fill: Some(fill::<P>),
        trim: Some(trim::<P>),
        register_host_memory: Some(register_host_memory::<P>),
        unregister_host_memory: Some(unregister_host_memory::<P>),
        create_program: Some(create_program::<P>),
        destroy_program: Some(destroy_program::<P>),
        create_kernel: Some(create_kernel::<P>),
        run: Some(run::<P>),
        flush: Some(flush::<P>),
        wait: Some(wait::<P>),
    }
}
