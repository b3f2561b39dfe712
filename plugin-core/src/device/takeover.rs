//! The calls of the extension by which another build's device takes this one's place.

use super::{Device, Locked};
use crate::abi::*;
use crate::command::Cause;
use crate::kernels::Shape;
use crate::memory::Inventory;
use crate::schedule::Goal;
use crate::{Backend, Bound, Error, Geometry, MemoryId, MemoryKind, Place, Queue, Result};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Callers are restrained for this long, since nothing tells a giver that a swap has failed.
const RESTRAINT: Duration = Duration::from_secs(1);
/// Work that completes in this time is little enough for a swap's pause.
const SHORT_WAIT: Duration = Duration::from_millis(1);

impl<B: Backend> Device<B> {
    pub(crate) fn lend_device(&self) -> Result<(MaarNativeDevice, MaarLentDevice)> {
        drop(self.lock()?);
        let backend = &self.context.backend;
        let flags = u32::from(self.adopted) * MAAR_LENT_ADOPTED;
        Ok((backend.native_device()?, MaarLentDevice { flags, ..backend.lend_device()? }))
    }

    /// Makes a device that has just joined another ready for `take`, and for the calls after it.
    pub(crate) fn await_inventory(self) -> Result<Self> {
        self.queue.turn().queue.prepare()?;
        self.state.lock().may_take = true;
        Ok(self)
    }

    pub(crate) fn shapes(&self) -> Result<Vec<(MaarKernel, Arc<Shape>)>> {
        self.await_builds(0)?;
        Ok(self.lock()?.kernels.shapes())
    }

    pub(crate) fn compile_ahead(&self, kernel: MaarKernel, shape: Shape) -> Result<()> {
        let mut state = self.lock()?;
        let found = state.kernels.kernel(kernel)?;
        let signature = Arc::clone(&found.signature);
        let bind = |(binding, parameter): (&MaarBindingShape, &crate::BufferParameter)| {
            let &MaarBindingShape { start, end, origin, kind } = binding;
            let is_wrapped = kind == MAAR_MEMORY_WRAPPED;
            let kind = if is_wrapped { MemoryKind::Wrapped } else { MemoryKind::Device };
            let place = Place { memory: MemoryId { kind, index: 0 }, start, end };
            let fits = (start..=end).contains(&origin)
                && origin.is_multiple_of(parameter.alignment.into());
            fits.then_some(Bound { place, origin, writes: parameter.writes })
        };
        let bound: Option<Vec<_>> =
            shape.bindings.iter().zip(&signature.buffers).map(bind).collect();
        let counts_match = shape.bindings.len() == signature.buffers.len()
            && shape.constants.len() == signature.constant_ids.len();
        let bound = bound.filter(|_| counts_match).ok_or_else(|| {
            Error::InvalidArgument(format!("the shape doesn't fit kernel {:?}", signature.name))
        })?;
        let Geometry { workgroup, shared_bytes, .. } = shape.geometry;
        if signature.interface.is_none() {
            signature.check_workgroup(workgroup, shared_bytes.into(), self.description())?;
        }
        let variant =
            self.context.backend.variant(&found.inner, &signature, &bound, &shape.geometry)?;
        if found.pipeline(variant, &shape.constants).is_some() {
            return Ok(());
        }
        // Outside a burst it is built on this thread, which must hear of a failure.
        state.kernels.in_burst = false;
        drop(state);
        self.compile(kernel, variant, shape)?;
        self.lock()?.kernels.in_burst = false;
        Ok(())
    }

    pub(crate) fn lend(&self, receive: Option<impl FnOnce(&MaarInventory)>) -> Result<()> {
        let state = self.wind_down()?;
        let Some(receive) = receive else { return Ok(()) };
        if state.schedule.has_work() || !state.schedule.in_flight().is_empty() {
            return Err(Error::InvalidState("another call came while the device was lending"));
        }
        let queue = self.context.backend.lend_queue()?;
        state.memory.lend(|Inventory { memories, allocations, buffers }| {
            receive(&MaarInventory {
                size: size_of::<MaarInventory>(),
                memories: memories.as_ptr(),
                memory_count: memories.len(),
                allocations: allocations.as_ptr(),
                allocation_count: allocations.len(),
                buffers: buffers.as_ptr(),
                buffer_count: buffers.len(),
                queue,
                flags: u32::from(state.exported_queue) * MAAR_LENT_QUEUE_EXPORTED
                    + u32::from(state.queue_was_set) * MAAR_LENT_QUEUE_SET,
            })
        });
        Ok(())
    }

    /// Shortens the backlog while calls go on, for as long as that gets anywhere.
    fn wind_down(&self) -> Result<Locked<'_, B>> {
        let (mut state, mut last) = (self.lock()?, Duration::MAX);
        loop {
            // The caller doesn't hold the application's lock, as those who flush do.
            let has_unsent = || state.schedule.has_work() || self.queue.turn().unsent.is_some();
            if self.adopted && !self.description().ordered && has_unsent() {
                return Err(Error::Timeout);
            }
            if last == Duration::MAX {
                state.schedule.restrain(true);
            }
            let (start, all) = (Instant::now(), Goal::Level(state.schedule.top()));
            state.restraint_end = None;
            let finished = self.finish(state, all, Cause::Flush);
            let end = Some(Instant::now() + RESTRAINT);
            state = finished.inspect_err(|_| self.state.lock().restraint_end = end)?;
            state.restraint_end = end;
            let took = start.elapsed();
            if took < SHORT_WAIT || took > std::mem::replace(&mut last, took) / 4 * 3 {
                return Ok(state);
            }
        }
    }

    /// # Safety
    /// The inventory is that of the device which this one joined, and is being lent.
    pub(crate) unsafe fn take(
        &self,
        lent: &MaarInventory,
        found: impl FnMut(MaarBuffer),
    ) -> Result<()> {
        let mut state = self.lock()?;
        if !std::mem::take(&mut state.may_take) || state.memory.buffers.len() > 0 {
            return Err(Error::InvalidState("only a device that has just joined another can take"));
        }
        // SAFETY: the giver keeps the arrays, and the objects that they name, until this returns.
        unsafe {
            let inventory = Inventory {
                memories: read::slice(lent.memories, lent.memory_count, "the memories")?,
                allocations: read::slice(lent.allocations, lent.allocation_count, "the blocks")?,
                buffers: read::slice(lent.buffers, lent.buffer_count, "the buffers")?,
            };
            state.memory.take(&inventory, found)?;
            self.context.backend.take_queue(lent.queue);
        }
        state.exported_queue = lent.flags & MAAR_LENT_QUEUE_EXPORTED != 0;
        state.queue_was_set = lent.flags & MAAR_LENT_QUEUE_SET != 0;
        if state.queue_was_set {
            state.schedule.stop_measuring();
        }
        Ok(())
    }
}
