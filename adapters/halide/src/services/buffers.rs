//! The device side of Halide's buffers: allocations, crops and the application's own memory.

use super::call::{HalideCall, Interface};
use super::memory::BufferMemory;
use crate::abi::error::{Result, bail};
use crate::abi::runtime::Runtime;
use crate::abi::shape::{Shape, Span};
use crate::abi::types::{Dirty, HalideBuffer};

/// What `halide_malloc` gives at the least.
const HOST_ALIGNMENT: usize = 128;

#[cold]
fn stale(field: u64) -> Result<BufferMemory> {
    bail!(
        "the buffer's device side, {field:#x}, was freed or never made, or its device was \
         released; free the device side to use the buffer again"
    )
}

impl HalideCall {
    #[inline]
    fn owns(&self, buffer: &HalideBuffer) -> bool {
        let is_same_service =
            |other: &Interface| std::ptr::eq(other.service, self.interface.service);
        std::ptr::eq(buffer.interface, &self.interface.raw)
            || self.interface_at(buffer.interface).is_some_and(is_same_service)
    }

    #[inline]
    pub(crate) fn memory(&self, buffer: &HalideBuffer) -> Result<BufferMemory> {
        if buffer.device == 0 {
            bail!("the buffer has no device side");
        }
        if !self.owns(buffer) {
            bail!(IncompatibleInterface: "the buffer belongs to another runtime; copy or free it");
        }
        match self.api().recall(self, buffer) {
            Some(memory) => Ok(memory),
            None => stale(buffer.device),
        }
    }

    /// Gives the buffer its `device` field.
    #[inline]
    pub(crate) fn attach(&self, field: u64, buffer: &mut HalideBuffer) {
        (buffer.device, buffer.interface) = (field, &self.interface.raw);
    }

    /// Gives the buffer a device side, unless it has one that is large enough.
    #[inline]
    pub(crate) fn allocate(&self, buffer: &mut HalideBuffer) -> Result<()> {
        let (service, span) = (self.interface.service, Shape::of(buffer).span()?);
        if buffer.device != 0 {
            let (memory, Span { bytes, origin }) = (self.memory(buffer)?, span);
            if origin > memory.origin || bytes - origin > memory.bytes - memory.origin {
                service.api.make_room(self, buffer)?;
            }
            if buffer.device != 0 {
                return Ok(());
            }
        }
        self.interface.register_pool();
        let field = service.api.allocate(self, span, !buffer.host.is_null())?;
        self.attach(field, buffer);
        Ok(())
    }

    /// Frees an allocation or a crop. The buffer loses its device side even if that fails.
    #[inline]
    pub(crate) fn free(&self, buffer: &mut HalideBuffer) -> Result<()> {
        let outcome = match buffer.device {
            0 => Ok(()),
            field => match self.owns(buffer).then(|| self.api().free(self, field)) {
                Some(Ok(true)) => Ok(()),
                Some(Err(error)) => Err(error),
                // Memory that is not the buffer's own is no error, but a stale or foreign field is.
                _ => self.memory(buffer).map(drop),
            },
        };
        buffer.clear_device();
        outcome
    }

    /// Whether freed memory may stay in the pool. It runs the application's code, so it is asked
    /// outside a device.
    #[inline]
    pub(crate) fn may_reuse_memory(&self) -> bool {
        let can_reuse = self.interface.runtime().and_then(|runtime| runtime.can_reuse_allocations);
        // SAFETY: the context is the one that this runtime passed.
        can_reuse.is_none_or(|can_reuse| unsafe { can_reuse(self.user_context) })
    }

    pub(crate) fn allocate_with_host(&self, buffer: &mut HalideBuffer) -> Result<()> {
        let Span { bytes, origin } = Shape::of(buffer).span()?;
        if origin != 0 {
            bail!("a buffer with negative strides needs a host side of the caller's own");
        }
        let size = (bytes as usize).max(1).next_multiple_of(HOST_ALIGNMENT);
        // SAFETY: the context is the one that this runtime passed.
        buffer.host = unsafe {
            match self.interface.runtime() {
                Some(Runtime { malloc: Some(malloc), .. }) => malloc(self.user_context, size),
                _ => maar_os::memory::allocate(size, HOST_ALIGNMENT),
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
            match self.interface.runtime() {
                _ if host.is_null() => {}
                Some(Runtime { free: Some(free), .. }) => free(self.user_context, host),
                _ => maar_os::memory::free(host),
            }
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

    fn view(&self, parent: &HalideBuffer, offset: i128, view: &mut HalideBuffer) -> Result<()> {
        if parent.device == 0 {
            return Ok(());
        }
        if view.device != 0 {
            bail!("the crop has a device side already");
        }
        self.api().view(self, parent, offset, view)
    }

    pub(crate) fn wrap(&self, buffer: &mut HalideBuffer, handle: u64) -> Result<()> {
        if buffer.device != 0 {
            bail!("the buffer has a device side already; free or detach it first");
        }
        // Halide's generic function has set it, and a buffer with only this half is invalid.
        buffer.interface = std::ptr::null();
        if handle == 0 {
            bail!("can't wrap a null handle");
        }
        self.api().wrap(self, buffer, handle)
    }

    /// Lets go of wrapped memory, once the work on it is complete.
    pub(crate) fn detach(&self, buffer: &mut HalideBuffer) -> Result<()> {
        // Memory that went with its device leaves only the field to clear.
        let is_gone = self.owns(buffer) && self.api().recall(self, buffer).is_none();
        if buffer.device != 0 && !is_gone && !self.api().can_detach(&self.memory(buffer)?) {
            bail!("the buffer wraps nothing; free it, don't detach it");
        }
        // Halide's destructors assert that this succeeds, and a lost device touches nothing more.
        self.serve_quietly("detaching a buffer", || self.api().let_go(self, buffer));
        Ok(())
    }
}
