//! The extensions' entries. The contract of each is on its field in the extension's table.

use super::entries::entries;
use super::{Context, Plugin, c_text, guard, watch_exit};
use crate::Needs;
use crate::abi::{read, *};
use crate::module::Need;
use crate::observers::{CommandSink, Span, SpanSink, Timed};
use crate::{Backend, Driver};
use std::ffi::{c_char, c_void};

entries! {
    fn adopt_device<P>(desc: *const MaarDeviceDesc, native: *const MaarNativeDevice, device: *mut MaarDevice) {
        let desc = read::versioned(desc, "the device's description")?;
        let settings = read::settings(desc.settings, desc.setting_count)?;
        let native = read::versioned(native, "the native device")?;
        read::output(device, "the device")?.write(P::module().adopt(&native, settings)?);
        watch_exit::<P>();
        Ok(())
    }

    fn export_device<P>(device: MaarDevice, native: *mut MaarNativeDevice) {
        P::module().call(device, Need::Driver, |device| {
            Ok(read::fill_in(native, device.export_device()?, "the native device")?)
        })
    }

    fn set_queue<P>(device: MaarDevice, queue: u64) {
        P::module().call(device, Need::Driver, |device| device.set_queue(queue))
    }

    fn wrap_buffer<P>(device: MaarDevice, native: *const MaarNativeBuffer, buffer: *mut MaarBuffer) {
        P::module().call(device, Need::Driver, |device| {
            let native = read::versioned(native, "the native buffer")?;
            read::output(buffer, "the buffer")?.write(device.wrap_buffer(&native)?);
            Ok(())
        })
    }

    fn export_buffer<P>(device: MaarDevice, buffer: MaarBuffer, native: *mut MaarNativeBuffer) {
        P::module().call(device, Need::Driver, |device| {
            Ok(read::fill_in(native, device.export_buffer(buffer)?, "the native buffer")?)
        })
    }

    fn start_read<P>(device: MaarDevice, source: MaarBuffer, target: *mut c_void, region: *const MaarRegion) {
        P::module().call(device, Need::Driver, |device| {
            device.start_read(source, target.cast(), &read::region(region)?)
        })
    }

    fn set_command_sink<P>(device: MaarDevice, sink: MaarCommandSink, context: *mut c_void, flags: u32) {
        let context = Context(context);
        let sink = sink.map(|sink| -> CommandSink {
            Box::new(move |json| sink(context.get(), c_text(json).as_ptr()))
        });
        P::module().call(device, Need::State, |device| {
            device.set_command_sink(sink, flags & MAAR_COMMAND_LOG_DRIVER != 0);
            Ok(())
        })
    }

    fn set_span_sink<P>(device: MaarDevice, sink: MaarSpanSink, context: *mut c_void) {
        let context = Context(context);
        let sink = sink.map(|sink| -> SpanSink {
            Box::new(move |&Span { kind, name, ref time, bytes, ticket, launch }| {
                let (size, name) = (size_of::<MaarSpan>(), c_text(name));
                let (name, begin_ns, end_ns) = (name.as_ptr(), time.start, time.end);
                let Timed { kernel, grid, workgroup, needs } = launch;
                let Needs { shared_bytes, registers, spill_bytes } = needs;
                #[rustfmt::skip]
                let span = MaarSpan {
                    size, name, begin_ns, end_ns, bytes, ticket, kind,
                    kernel, grid, workgroup, shared_bytes, registers, spill_bytes,
                };
                sink(context.get(), &span);
            })
        });
        P::module().call(device, Need::State, |device| device.set_span_sink(sink))
    }

    fn mark<P>(device: MaarDevice, mark: *mut u64) {
        P::module().call(device, Need::Driver, |device| {
            read::output(mark, "the mark")?.write(device.mark()?);
            Ok(())
        })
    }

    fn mark_time<P>(device: MaarDevice, mark: u64, time_ns: *mut u64) {
        P::module().call(device, Need::Driver, |device| {
            read::output(time_ns, "the time")?.write(device.mark_time(mark)?);
            Ok(())
        })
    }

    fn locate<P>(device: MaarDevice, buffer: MaarBuffer, memory: *mut u64, offset: *mut u64) {
        P::module().call(device, Need::Driver, |device| {
            let memory = read::output(memory, "the memory")?;
            let (offset, place) = (read::output(offset, "the offset")?, device.locate(buffer)?);
            memory.write(place.0);
            offset.write(place.1);
            Ok(())
        })
    }

    fn export_memory<P>(device: MaarDevice, buffer: MaarBuffer, shared: *mut MaarSharedMemory) {
        P::module().call(device, Need::Driver, |device| {
            // A struct that can't be filled in must not cost a descriptor.
            let fill_in = |value| read::fill_in(shared, value, "the shared memory");
            fill_in(MaarSharedMemory { fd: -1, ..Default::default() })?;
            Ok(fill_in(device.export_memory(buffer)?)?)
        })
    }

    fn import_memory<P>(device: MaarDevice, shared: *const MaarSharedMemory, memory: *mut u64) {
        P::module().call(device, Need::Driver, |device| {
            let shared = read::versioned(shared, "the shared memory")?;
            read::output(memory, "the memory")?.write(device.import_memory(&shared)?);
            Ok(())
        })
    }

    fn claim<P>(device: MaarDevice, memory: u64, offset: u64, bytes: u64, buffer: *mut MaarBuffer) {
        P::module().call(device, Need::Driver, |device| {
            read::output(buffer, "the buffer")?.write(device.claim(memory, offset, bytes)?);
            Ok(())
        })
    }

    fn release<P>(device: MaarDevice) {
        P::module().call(device, Need::Driver, |device| device.release())
    }

    fn acquire<P>(device: MaarDevice) {
        P::module().call(device, Need::Driver, |device| device.acquire())
    }
}

pub(super) unsafe extern "C" fn get<P: Plugin>(name: *const c_char) -> *const c_void {
    fn address<T>(table: &'static T) -> *const c_void {
        std::ptr::from_ref(table).cast()
    }
    // SAFETY: the ABI binds the caller to pass null or a string.
    match unsafe { read::text(name, "the name") } {
        Ok("maar.native") if <P::Driver as Driver>::Backend::NATIVE => address(
            &const {
                MaarNativeExtension {
                    size: size_of::<MaarNativeExtension>(),
                    adopt_device: Some(adopt_device::<P>),
                    export_device: Some(export_device::<P>),
                    set_queue: Some(set_queue::<P>),
                    wrap_buffer: Some(wrap_buffer::<P>),
                    export_buffer: Some(export_buffer::<P>),
                }
            },
        ),
        Ok("maar.command_log") => address(
            &const {
                MaarCommandLogExtension {
                    size: size_of::<MaarCommandLogExtension>(),
                    set_sink: Some(set_command_sink::<P>),
                }
            },
        ),
        Ok("maar.timestamps") => address(
            &const {
                MaarTimestampsExtension {
                    size: size_of::<MaarTimestampsExtension>(),
                    set_sink: Some(set_span_sink::<P>),
                    mark: Some(mark::<P>),
                    mark_time: Some(mark_time::<P>),
                }
            },
        ),
        Ok("maar.reads") => address(
            &const {
                MaarReadsExtension {
                    size: size_of::<MaarReadsExtension>(),
                    start_read: Some(start_read::<P>),
                }
            },
        ),
        Ok("maar.handover") if <P::Driver as Driver>::Backend::HANDOVER => address(
            &const {
                MaarHandoverExtension {
                    size: size_of::<MaarHandoverExtension>(),
                    locate: Some(locate::<P>),
                    export_memory: Some(export_memory::<P>),
                    import_memory: Some(import_memory::<P>),
                    claim: Some(claim::<P>),
                    release: Some(release::<P>),
                    acquire: Some(acquire::<P>),
                }
            },
        ),
        Ok("maar.takeover") if <P::Driver as Driver>::Backend::TAKEOVER => {
            address(&const { super::takeover::table::<P>() })
        }
        _ => std::ptr::null(),
    }
}
