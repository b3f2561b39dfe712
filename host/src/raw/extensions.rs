//! The calls of the optional tables.

use super::{ModuleUse, RawDevice, Settings, missing};
use crate::Result;
use crate::abi::read::Versioned;
use crate::abi::*;
use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

pub(crate) type CommandSink = Arc<dyn Fn(&str) + Send + Sync>;
/// Receives a span with its name.
pub(crate) type SpanSink = Arc<dyn Fn(&MaarSpan, &str) + Send + Sync>;

pub(super) trait Extension: Versioned {
    const NAME: &CStr;

    fn of(table: &MaarPlugin) -> Result<Self> {
        // SAFETY: the name is a C string, and `Self` is the type that the ABI gives for it.
        let found = table.get_extension.and_then(|get| unsafe {
            read::versioned(get(Self::NAME.as_ptr()).cast::<Self>(), "the extension").ok()
        });
        found.ok_or_else(|| missing(&format!("the extension {:?}", Self::NAME)))
    }
}

impl Extension for MaarNativeExtension {
    const NAME: &CStr = c"maar.native";
}

impl Extension for MaarCommandLogExtension {
    const NAME: &CStr = c"maar.command_log";
}

impl Extension for MaarTimestampsExtension {
    const NAME: &CStr = c"maar.timestamps";
}

impl Extension for MaarReadsExtension {
    const NAME: &CStr = c"maar.reads";
}

fn context<T>(sink: Option<&T>) -> *mut c_void {
    sink.map_or(std::ptr::null_mut(), |sink| std::ptr::from_ref(sink).cast_mut().cast())
}

impl ModuleUse {
    /// # Safety
    /// The objects are valid, and outlive the device.
    pub(crate) unsafe fn adopt(
        self,
        native: &MaarNativeDevice,
        settings: &Settings,
    ) -> Result<RawDevice> {
        let table = MaarNativeExtension::of(&self.0.table)?;
        let native = MaarNativeDevice { size: size_of::<MaarNativeDevice>(), ..*native };
        let mut handle = 0;
        // SAFETY: the caller keeps the application's objects valid for the device's life.
        settings.with_device_desc(0, |desc| unsafe {
            call!(table, adopt_device(desc, &native, &mut handle))
        })?;
        Ok(RawDevice::new(self, handle))
    }
}

impl RawDevice {
    /// A plugin without the extension completes the read at once.
    ///
    /// # Safety
    /// Each row of the region is writable from `target`, until the work so far is complete.
    pub(crate) unsafe fn start_read(
        &self,
        source: MaarBuffer,
        target: *mut u8,
        region: &Region,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the rows.
        unsafe {
            match MaarReadsExtension::of(self.table) {
                Ok(table) => {
                    call!(table, start_read(self.handle, source, target.cast(), &region.as_raw()))
                }
                Err(_) => self.read(source, target, region),
            }
        }
    }

    pub(crate) fn export_device(&self) -> Result<MaarNativeDevice> {
        let table = MaarNativeExtension::of(self.table)?;
        let mut native =
            MaarNativeDevice { size: size_of::<MaarNativeDevice>(), ..Default::default() };
        // SAFETY: the result is writable, and has its size.
        unsafe { call!(table, export_device(self.handle, &mut native)) }?;
        Ok(native)
    }

    /// # Safety
    /// The queue is a valid one of this device.
    pub(crate) unsafe fn set_queue(&self, queue: u64) -> Result<()> {
        let table = MaarNativeExtension::of(self.table)?;
        // SAFETY: the caller passes a valid queue of this device.
        unsafe { call!(table, set_queue(self.handle, queue)) }
    }

    /// # Safety
    /// The memory is valid until the buffer and its views are freed and their work is complete.
    pub(crate) unsafe fn wrap_buffer(&self, native: &MaarNativeBuffer) -> Result<MaarBuffer> {
        let table = MaarNativeExtension::of(self.table)?;
        let native = MaarNativeBuffer { size: size_of::<MaarNativeBuffer>(), ..*native };
        let mut buffer = 0;
        // SAFETY: the caller keeps the memory valid until the buffer's work is complete.
        unsafe { call!(table, wrap_buffer(self.handle, &native, &mut buffer)) }?;
        Ok(buffer)
    }

    pub(crate) fn export_buffer(&self, buffer: MaarBuffer) -> Result<MaarNativeBuffer> {
        let table = MaarNativeExtension::of(self.table)?;
        let mut native =
            MaarNativeBuffer { size: size_of::<MaarNativeBuffer>(), ..Default::default() };
        // SAFETY: the result is writable, and has its size.
        unsafe { call!(table, export_buffer(self.handle, buffer, &mut native)) }?;
        Ok(native)
    }

    pub(crate) fn set_command_sink(&mut self, sink: Option<CommandSink>, flags: u32) -> Result<()> {
        unsafe extern "C" fn receive(context: *mut c_void, json: *const c_char) {
            // SAFETY: the context is the boxed sink, and the ABI promises a C string.
            let (sink, json) = unsafe { (&*context.cast::<CommandSink>(), CStr::from_ptr(json)) };
            let _ = catch_unwind(AssertUnwindSafe(|| sink(&json.to_string_lossy())));
        }
        let table = MaarCommandLogExtension::of(self.table)?;
        let sink = sink.map(Box::new);
        let receive: MaarCommandSink = sink.is_some().then_some(receive);
        // SAFETY: the box is kept until the sink is replaced or the device closed.
        unsafe { call!(table, set_sink(self.handle, receive, context(sink.as_deref()), flags)) }?;
        self.command_sink = sink;
        Ok(())
    }

    pub(crate) fn set_span_sink(&mut self, sink: Option<SpanSink>) -> Result<()> {
        unsafe extern "C" fn receive(context: *mut c_void, span: *const MaarSpan) {
            // SAFETY: the context is the boxed sink, and the ABI promises a span with a name.
            unsafe {
                let Ok(span) = read::versioned(span, "the span") else { return };
                let name = read::text(span.name, "its name").unwrap_or("unnamed");
                let sink = &*context.cast::<SpanSink>();
                let _ = catch_unwind(AssertUnwindSafe(|| sink(&span, name)));
            }
        }
        let table = MaarTimestampsExtension::of(self.table)?;
        let sink = sink.map(Box::new);
        let receive: MaarSpanSink = sink.is_some().then_some(receive);
        // SAFETY: the box is kept until the sink is replaced or the device closed.
        unsafe { call!(table, set_sink(self.handle, receive, context(sink.as_deref()))) }?;
        self.span_sink = sink;
        Ok(())
    }

    pub(crate) fn mark(&self) -> Result<u64> {
        let table = MaarTimestampsExtension::of(self.table)?;
        let mut mark = 0;
        // SAFETY: the result is writable.
        unsafe { call!(table, mark(self.handle, &mut mark)) }?;
        Ok(mark)
    }

    pub(crate) fn mark_time(&self, mark: u64) -> Result<u64> {
        let table = MaarTimestampsExtension::of(self.table)?;
        let mut time = 0;
        // SAFETY: the result is writable.
        unsafe { call!(table, mark_time(self.handle, mark, &mut time)) }?;
        Ok(time)
    }
}
