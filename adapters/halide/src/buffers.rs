//! The device side of Halide's buffers: allocations, crops and the application's own memory.

use crate::abi::{Dirty, HalideBuffer};
use crate::api::Memory;
use crate::cuda;
use crate::devices::{Open, Which};
use crate::error::{Result, bail};
use crate::front::{Call, Front};
use crate::runtime::Runtime;
use crate::shape::{Shape, Span};
use maar_plugin_abi::{MAAR_OUT_OF_MEMORY, MaarNativeBuffer};
use std::sync::atomic::Ordering::Relaxed;

/// What `halide_malloc` gives at the least.
const HOST_ALIGNMENT: usize = 128;

impl Call {
    #[inline]
    pub(crate) fn memory(&self, buffer: &HalideBuffer) -> Result<Memory> {
        let service = self.front.service;
        if buffer.device == 0 {
            bail!("the buffer has no device side");
        }
        if !Front::of(buffer.interface).is_some_and(|front| std::ptr::eq(front.service, service)) {
            bail!(IncompatibleInterface: "the buffer belongs to another runtime; copy or free it");
        }
        match service.api.recall(buffer) {
            Some(memory) => Ok(memory),
            None => {
                bail!("the buffer's device side, {:#x}, was freed or never made", buffer.device)
            }
        }
    }

    /// Makes new memory the buffer's, or frees it.
    #[inline]
    fn attach(&self, open: &Open, memory: Memory, buffer: &mut HalideBuffer) -> Result<()> {
        let field = self.front.service.api.remember(&open.device, memory);
        buffer.device = field.inspect_err(|_| _ = open.device.free(memory.buffer))?;
        buffer.interface = &self.front.interface;
        if open.released.load(Relaxed) {
            open.released.store(false, Relaxed);
        }
        Ok(())
    }

    /// Gives the buffer a device side, unless it has one that is large enough.
    pub(crate) fn allocate(&self, buffer: &mut HalideBuffer) -> Result<()> {
        let Span { bytes, origin } = Shape::of(buffer).span()?;
        if buffer.device != 0 {
            let memory = self.memory(buffer)?;
            let fits = origin <= memory.origin && bytes - origin <= memory.bytes - memory.origin;
            // With CUDA it may be a crop, which can't be told from its parent and must not free it.
            if fits || self.is_cuda() {
                return Ok(());
            }
            if memory.wrapped {
                bail!("the buffer has outgrown the {} bytes that it wraps", memory.bytes);
            }
            self.free(buffer)?;
        }
        self.front.register_pool();
        if self.is_cuda()
            && let Some(address) = cuda::take_spare(self, Span { bytes, origin })
        {
            (buffer.device, buffer.interface) = (address, &self.front.interface);
            return Ok(());
        }
        self.batched_on(Which::Current, |open| {
            // Halide's own CUDA runtime clears nothing, and a fill would cost as much as a launch.
            let handle = match buffer.host.is_null() || self.is_cuda() {
                true => open.device.allocate(bytes).or_else(|error| match error.status {
                    MAAR_OUT_OF_MEMORY if self.is_cuda() => {
                        cuda::free_spares();
                        open.device.allocate(bytes)
                    }
                    _ => Err(error),
                })?,
                false => open.device.allocate_zeroed(bytes)?,
            };
            let memory = Memory {
                serial: open.serial,
                buffer: handle,
                bytes,
                origin,
                wrapped: false,
                address: 0,
            };
            self.attach(open, memory, buffer)
        })
    }

    /// Frees an allocation or a crop. The buffer loses its device side even if that fails.
    pub(crate) fn free(&self, buffer: &mut HalideBuffer) -> Result<()> {
        if buffer.device == 0 {
            buffer.clear_device();
            return Ok(());
        }
        let can_reuse = self.front.runtime().and_then(|runtime| runtime.can_reuse_allocations);
        // SAFETY: the context is the one that this runtime passed.
        let reuse = can_reuse.is_none_or(|can_reuse| unsafe { can_reuse(self.user_context) });
        let own = self.is_cuda() && std::ptr::eq(buffer.interface, &self.front.interface);
        if own && reuse && cuda::keep_spare(buffer.device) {
            buffer.clear_device();
            return Ok(());
        }
        let (service, memory) = (self.front.service, self.memory(buffer));
        let owned = memory.is_ok() && service.api.forget(buffer.device);
        buffer.clear_device();
        let memory = memory?;
        if !owned || !service.devices.is_open(memory.serial) {
            return Ok(());
        }
        let free = |open: &Open| {
            open.device.free(memory.buffer)?;
            if !reuse {
                open.device.trim()?;
            } else if memory.wrapped {
                // The application may destroy its memory as soon as this returns.
                open.device.sync()?;
            }
            Ok(open.released.load(Relaxed))
        };
        let released = match self.is_cuda() {
            // It needs no stream, and a destructor has no user context for the handlers.
            true => service.devices.enter(memory.serial, free)?,
            false => self.batched_on(Which::Serial(memory.serial), free)?,
        };
        if released { self.close_if_released(memory.serial) } else { Ok(()) }
    }

    /// Ends a crop, or the wrapping of the application's memory.
    pub(crate) fn let_go(&self, buffer: &mut HalideBuffer) -> Result<()> {
        if !self.is_cuda() {
            return self.free(buffer);
        }
        buffer.clear_device();
        Ok(())
    }

    pub(crate) fn allocate_with_host(&self, buffer: &mut HalideBuffer) -> Result<()> {
        let Span { bytes, origin } = Shape::of(buffer).span()?;
        if origin != 0 {
            bail!("a buffer with negative strides needs a host side of the caller's own");
        }
        let size = (bytes as usize).max(1).next_multiple_of(HOST_ALIGNMENT);
        // SAFETY: the context is the one that this runtime passed.
        buffer.host = unsafe {
            match self.front.runtime() {
                Some(Runtime { malloc: Some(malloc), .. }) => malloc(self.user_context, size),
                _ => libc::aligned_alloc(HOST_ALIGNMENT, size).cast(),
            }
        };
        if buffer.host.is_null() {
            bail!("the host is out of memory for a buffer of {bytes} bytes");
        }
        self.allocate(buffer).inspect_err(|_| self.free_host(buffer))
    }

    pub(crate) fn free_with_host(&self, buffer: &mut HalideBuffer) -> Result<()> {
        let freed = self.free(buffer);
        self.free_host(buffer);
        freed
    }

    fn free_host(&self, buffer: &mut HalideBuffer) {
        let host = std::mem::take(&mut buffer.host);
        buffer.set_dirty(Dirty::Neither);
        // SAFETY: `allocate_with_host` made it, in the matching way.
        unsafe {
            match self.front.runtime() {
                _ if host.is_null() => {}
                Some(Runtime { free: Some(free), .. }) => free(self.user_context, host),
                _ => libc::free(host.cast()),
            }
        }
    }

    pub(crate) fn sync(&self, buffer: &HalideBuffer) -> Result<()> {
        let which = self.memory(buffer)?.which();
        if self.is_cuda() {
            cuda::sync(self, which)
        } else {
            self.on(which, |open| open.device.sync())
        }
    }

    pub(crate) fn crop(&self, parent: &HalideBuffer, crop: &mut HalideBuffer) -> Result<()> {
        let shape = Shape::of(parent);
        let (from, to) = (shape.dimensions.len(), crop.dimensions().len());
        if from != to {
            bail!("a crop of a buffer of {from} dimensions can't have {to}");
        }
        let pairs = shape.dimensions.iter().zip(crop.dimensions());
        self.view(parent, pairs.map(|(from, to)| shape.offset(from, to.min)).sum(), crop)
    }

    pub(crate) fn slice(
        &self,
        parent: &HalideBuffer,
        along: i32,
        position: i32,
        slice: &mut HalideBuffer,
    ) -> Result<()> {
        let shape = Shape::of(parent);
        let (from, to) = (shape.dimensions.len(), slice.dimensions().len());
        let Some(dimension) = shape.dimensions.get(along as usize).filter(|_| from == to + 1)
        else {
            bail!("can't slice dimension {along} of {from} and leave {to}");
        };
        self.view(parent, shape.offset(dimension, position), slice)
    }

    /// Makes `view` the part of `parent` whose origin lies `offset` bytes from the parent's.
    fn view(&self, parent: &HalideBuffer, offset: i128, view: &mut HalideBuffer) -> Result<()> {
        if parent.device == 0 {
            return Ok(());
        }
        if view.device != 0 {
            bail!("the crop has a device side already");
        }
        let (whole, span) = (self.memory(parent)?, Shape::of(view).span()?);
        if self.is_cuda() {
            view.device =
                parent.device.wrapping_add(if span.bytes == 0 { 0 } else { offset as u64 });
            view.interface = &self.front.interface;
            return Ok(());
        }
        let (start, end, origin) = match u64::try_from(i128::from(whole.origin) + offset) {
            _ if span.bytes == 0 => (0, 0, 0),
            // Halide lets a crop reach past its parent where nothing will touch it.
            Ok(origin) if origin < whole.bytes => {
                let end = (origin + span.bytes - span.origin).min(whole.bytes);
                (origin.saturating_sub(span.origin), end, origin)
            }
            _ => bail!("the crop starts outside its parent, {offset} bytes from its first element"),
        };
        self.batched_on(Which::Serial(whole.serial), |open| {
            let (bytes, origin) = (end - start, origin - start);
            let buffer = open.device.view(whole.buffer, start, bytes)?;
            self.attach(open, Memory { buffer, bytes, origin, ..whole }, view)
        })
    }

    /// Makes the application's memory, from its first byte on, the buffer's device side.
    pub(crate) fn wrap(&self, buffer: &mut HalideBuffer, handle: u64) -> Result<()> {
        if buffer.device != 0 {
            bail!("the buffer has a device side already; free or detach it first");
        }
        // Halide's generic function has set it, and a buffer with only this half is invalid.
        buffer.interface = std::ptr::null();
        if handle == 0 {
            bail!("can't wrap a null handle");
        }
        if self.is_cuda() {
            return cuda::wrap(self, buffer, handle);
        }
        let Span { bytes, origin } = Shape::of(buffer).span()?;
        let native =
            MaarNativeBuffer { size: size_of::<MaarNativeBuffer>(), handle, offset: 0, bytes };
        self.on(Which::Current, |open| {
            // SAFETY: the application keeps it until the buffer is detached, which waits.
            let handle = unsafe { open.device.wrap_buffer(&native) }?;
            let memory = Memory {
                serial: open.serial,
                buffer: handle,
                bytes,
                origin,
                wrapped: true,
                address: 0,
            };
            self.attach(open, memory, buffer)
        })
    }

    /// Lets go of wrapped memory, once the work on it is complete.
    pub(crate) fn detach(&self, buffer: &mut HalideBuffer) -> Result<()> {
        // With CUDA a buffer may wrap the address of one of Maar's own.
        if buffer.device != 0 && !self.memory(buffer)?.wrapped && !self.is_cuda() {
            bail!("the buffer wraps nothing; free it, don't detach it");
        }
        // Halide's destructors assert that this succeeds, and a lost device touches nothing more.
        self.serve_quietly("detaching a buffer", || self.let_go(buffer));
        Ok(())
    }

    /// The driver's object behind a buffer, with the offset of the buffer's first element.
    pub(crate) fn export(&self, buffer: &HalideBuffer) -> Result<MaarNativeBuffer> {
        let memory = self.memory(buffer)?;
        self.on(Which::Serial(memory.serial), |open| {
            let native = open.device.export_buffer(memory.buffer)?;
            open.device.flush()?;
            Ok(MaarNativeBuffer { offset: native.offset + memory.origin, ..native })
        })
    }
}
