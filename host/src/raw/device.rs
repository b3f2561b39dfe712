//! The calls on an open device.

use super::{CommandSink, ModuleUse, SpanSink, c_string, owned, properties};
use crate::abi::*;
use crate::fork;
use crate::pages::{Pages, PagesByAddress};
use crate::{Counters, Launch, Properties, Result};
use parking_lot::Mutex;
use std::ffi::{c_char, c_void};
use std::sync::Arc;

/// A plugin's open device. Dropping it closes it.
pub(crate) struct RawDevice {
    pub(super) table: &'static MaarPlugin,
    /// 0 once it is closed.
    pub(super) handle: MaarDevice,
    /// The plugin holds the addresses of these.
    pub(super) command_sink: Option<Box<CommandSink>>,
    pub(super) span_sink: Option<Box<SpanSink>>,
    pub(super) registered: Mutex<PagesByAddress>,
    _module: ModuleUse,
}

// SAFETY: the table's pointers are to constant strings, and any thread may call its entries.
unsafe impl Send for RawDevice {}
// SAFETY: as above.
unsafe impl Sync for RawDevice {}

impl RawDevice {
    pub(super) fn new(module: ModuleUse, handle: MaarDevice) -> Self {
        Self {
            table: &module.0.table,
            handle,
            command_sink: None,
            span_sink: None,
            registered: Mutex::default(),
            _module: module,
        }
    }

    pub(crate) fn close(&mut self) -> Result<()> {
        let handle = std::mem::take(&mut self.handle);
        // SAFETY: no pointer is passed.
        unsafe { call!(self.table, close_device(handle)) }.inspect_err(|_| {
            // The plugin may still use them.
            std::mem::forget(std::mem::take(self.registered.get_mut()));
            std::mem::forget((self.command_sink.take(), self.span_sink.take()));
        })
    }

    pub(crate) fn properties(&self) -> Result<Properties> {
        // SAFETY: the visitor and its context belong together.
        properties(|visit, context| unsafe {
            call!(self.table, properties(self.handle, visit, context))
        })
    }

    pub(crate) fn counters(&self) -> Result<Counters> {
        unsafe extern "C" fn visit(context: *mut c_void, name: *const c_char, value: u64) {
            // SAFETY: the context is the map below, and the ABI promises a C string.
            unsafe { (*context.cast::<Counters>()).insert(owned(name), value) };
        }
        let mut counters = Counters::new();
        let context = (&raw mut counters).cast();
        // SAFETY: the visitor and its context belong together.
        unsafe { call!(self.table, counters(self.handle, Some(visit), context)) }?;
        Ok(counters)
    }

    #[inline]
    pub(crate) fn allocate(&self, bytes: u64, flags: u32) -> Result<MaarBuffer> {
        let mut buffer = 0;
        // SAFETY: the result is writable.
        unsafe { call!(self.table, allocate(self.handle, bytes, flags, &mut buffer)) }?;
        Ok(buffer)
    }

    pub(crate) fn view(&self, parent: MaarBuffer, offset: u64, bytes: u64) -> Result<MaarBuffer> {
        let mut view = 0;
        // SAFETY: the result is writable.
        unsafe { call!(self.table, view(self.handle, parent, offset, bytes, &mut view)) }?;
        Ok(view)
    }

    #[inline]
    pub(crate) fn free(&self, buffer: MaarBuffer) -> Result<()> {
        // SAFETY: no pointer is passed.
        unsafe { call!(self.table, free(self.handle, buffer)) }
    }

    /// # Safety
    /// Each row of the region is readable from `source`.
    pub(crate) unsafe fn write(
        &self,
        source: *const u8,
        target: MaarBuffer,
        region: &Region,
    ) -> Result<()> {
        // SAFETY: the caller vouches that each row is readable from `source`.
        unsafe { call!(self.table, write(self.handle, source.cast(), target, &region.as_raw())) }
    }

    /// # Safety
    /// Each row of the region is writable from `target`.
    pub(crate) unsafe fn read(
        &self,
        source: MaarBuffer,
        target: *mut u8,
        region: &Region,
    ) -> Result<()> {
        // SAFETY: the caller vouches that each row is writable from `target`.
        unsafe { call!(self.table, read(self.handle, source, target.cast(), &region.as_raw())) }
    }

    pub(crate) fn write_at(&self, target: MaarBuffer, offset: u64, bytes: &[u8]) -> Result<()> {
        let region = Region::contiguous(0, offset, bytes.len() as u64);
        // SAFETY: the region's one row is the slice.
        unsafe { self.write(bytes.as_ptr(), target, &region) }
    }

    pub(crate) fn read_at(&self, source: MaarBuffer, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let region = Region::contiguous(offset, 0, bytes.len() as u64);
        // SAFETY: the region's one row is the slice.
        unsafe { self.read(source, bytes.as_mut_ptr(), &region) }
    }

    pub(crate) fn copy(
        &self,
        source: MaarBuffer,
        target: MaarBuffer,
        region: &Region,
    ) -> Result<()> {
        // SAFETY: the region outlives the call.
        unsafe { call!(self.table, copy(self.handle, source, target, &region.as_raw())) }
    }

    pub(crate) fn fill(
        &self,
        buffer: MaarBuffer,
        offset: u64,
        bytes: u64,
        value: u8,
    ) -> Result<()> {
        // SAFETY: no pointer is passed.
        unsafe { call!(self.table, fill(self.handle, buffer, offset, bytes, value)) }
    }

    pub(crate) fn trim(&self) -> Result<()> {
        // SAFETY: no pointer is passed.
        unsafe { call!(self.table, trim(self.handle)) }
    }

    /// Lets the device reach the pages by DMA. Where it can't, copies of them are ordinary ones.
    pub(crate) fn register(&self, pages: &Arc<Pages>) {
        let (memory, bytes) = (pages.as_ptr().cast(), pages.len() as u64);
        let mut registered = self.registered.lock();
        // SAFETY: `registered` keeps the pages mapped until they are unregistered.
        match unsafe { call!(self.table, register_host_memory(self.handle, memory, bytes)) } {
            Ok(()) => _ = registered.insert(pages.address(), pages.clone()),
            Err(error) => tracing::debug!("{bytes} bytes of host memory stay ordinary: {error}"),
        }
    }

    /// Undoes `register`, once no copy of the pages is in progress.
    pub(crate) fn unregister(&self, address: usize) {
        let mut registered = self.registered.lock();
        let Some(pages) = registered.get(&address) else { return };
        let memory = pages.as_ptr().cast();
        // SAFETY: the pages are registered.
        match unsafe { call!(self.table, unregister_host_memory(self.handle, memory)) } {
            Ok(()) => _ = registered.remove(&address),
            Err(error) => {
                tracing::debug!("host memory stays mapped until its device closes: {error}")
            }
        }
    }

    /// Makes `wanted` the pages that are registered.
    pub(crate) fn register_only(&self, wanted: &PagesByAddress) {
        let registered = self.registered.lock().clone();
        for &address in registered.keys().filter(|address| !wanted.contains_key(address)) {
            self.unregister(address);
        }
        for pages in wanted.values().filter(|pages| !registered.contains_key(&pages.address())) {
            self.register(pages);
        }
    }

    pub(crate) fn create_program(&self, format: u32, code: &[u8]) -> Result<MaarProgram> {
        let size = size_of::<MaarProgramDesc>();
        let desc = MaarProgramDesc { size, code: code.as_ptr(), code_bytes: code.len(), format };
        let mut program = 0;
        // SAFETY: the description outlives the call, and the result is writable.
        unsafe { call!(self.table, create_program(self.handle, &desc, &mut program)) }?;
        Ok(program)
    }

    pub(crate) fn destroy_program(&self, program: MaarProgram) -> Result<()> {
        // SAFETY: no pointer is passed.
        unsafe { call!(self.table, destroy_program(self.handle, program)) }
    }

    pub(crate) fn create_kernel(
        &self,
        program: MaarProgram,
        name: &str,
        parameters: &[MaarParameter],
    ) -> Result<MaarKernel> {
        let name = c_string(name)?;
        let desc = MaarKernelDesc {
            size: size_of::<MaarKernelDesc>(),
            program,
            name: name.as_ptr(),
            parameters: parameters.as_ptr(),
            parameter_count: parameters.len(),
        };
        let mut kernel = 0;
        // SAFETY: the description outlives the call, and the result is writable.
        unsafe { call!(self.table, create_kernel(self.handle, &desc, &mut kernel)) }?;
        Ok(kernel)
    }

    /// Runs `launch`, with the plugin's `kernel` and `bindings` in place of its own.
    #[inline]
    pub(crate) fn run(
        &self,
        kernel: MaarKernel,
        bindings: &[MaarBinding],
        launch: &Launch,
    ) -> Result<()> {
        let launch = MaarLaunch {
            size: size_of::<MaarLaunch>(),
            kernel,
            bindings: bindings.as_ptr(),
            binding_count: bindings.len(),
            scalars: launch.scalars.as_ptr(),
            scalar_bytes: launch.scalars.len(),
            constants: launch.constants.as_ptr(),
            constant_count: launch.constants.len(),
            grid: launch.grid,
            workgroup: launch.workgroup,
            shared_bytes: launch.shared_bytes,
        };
        // SAFETY: each pointer and count come from one slice.
        unsafe { call!(self.table, run(self.handle, &launch)) }
    }

    pub(crate) fn flush(&self) -> Result<MaarTicket> {
        let mut ticket = 0;
        // SAFETY: the result is writable.
        unsafe { call!(self.table, flush(self.handle, &mut ticket)) }?;
        Ok(ticket)
    }

    pub(crate) fn wait(&self, ticket: MaarTicket, timeout_ns: u64) -> Result<()> {
        // SAFETY: no pointer is passed.
        unsafe { call!(self.table, wait(self.handle, ticket, timeout_ns)) }
    }

    /// Completes all work, and gives its ticket.
    pub(crate) fn drain(&self) -> Result<MaarTicket> {
        let ticket = self.flush()?;
        self.wait(ticket, MAAR_FOREVER)?;
        Ok(ticket)
    }
}

impl Drop for RawDevice {
    fn drop(&mut self) {
        if self.handle != 0
            && !fork::is_stranded()
            && let Err(error) = self.close()
        {
            tracing::warn!("closing a device: {error}");
        }
    }
}
