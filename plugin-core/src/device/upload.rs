//! The routes from the host to a buffer, the fastest first.

use super::{Device, State};
use crate::abi::Region;
use crate::command::Cause;
use crate::host_copy::has_rows_apart;
use crate::memory::{Buffer, CHUNK_BYTES, Chunk, SMALL_BYTES};
use crate::schedule::{Attempt, Goal, Work};
use crate::{Backend, Mapping, MemoryId, MemoryKind, Result, Ticket};
use smallvec::SmallVec;

/// Across the bus, shorter rows are better packed here and spread by the device.
const SHORTEST_DIRECT_ROW: u64 = 256;
/// Chunks that the transfer queue may be moving while the CPU packs one more.
const MOST_MOVING: usize = 3;

/// The routes that copy outside the lock.
enum Route {
    Registered(MemoryId, i64),
    Mapped(Mapping),
    Staged,
}

impl<B: Backend> Device<B> {
    /// # Safety
    /// The region's rows are readable from `source`, and lie in `target`, which is held.
    pub(super) unsafe fn upload(
        &self,
        source: *const u8,
        target: Buffer,
        region: &Region,
    ) -> Result<()> {
        self.context.backend.admit_host_copy()?;
        let mut zeros_skipped = false;
        let route = self.attempt(|state| {
            zeros_skipped |= state.memory.skip_zeros_under(target, region);
            // SAFETY: the rows are readable, and the target is held.
            unsafe { self.route_upload(state, source, target, region) }
        });
        let outcome = route.and_then(|route| match route {
            None => Ok(()),
            Some(Route::Registered(host, offset)) => {
                let region =
                    Region { source_offset: region.source_offset + offset, ..region.clone() };
                self.copy_registered(target.used(true), [host, target.place.memory], &region)
            }
            Some(Route::Mapped(mapping)) => {
                // SAFETY: the rows are readable, and the device has finished with the target.
                unsafe { self.host_copy("upload", region, source, mapping.as_ptr()) };
                Ok(())
            }
            Some(Route::Staged) => {
                let mut moving = SmallVec::new();
                // SAFETY: the rows are readable, and the target is held.
                let outcome = unsafe { self.upload_staged(source, target, region, &mut moving) };
                moving.into_iter().map(|each| self.end_upload(each)).fold(outcome, Result::and)
            }
        });
        if zeros_skipped && outcome.is_err() {
            self.state.lock().memory.allocations[target.allocation].needs_zeros = true;
        }
        outcome
    }

    /// Makes a small upload at once, and gives the route of any other.
    ///
    /// # Safety
    /// As for `upload`.
    unsafe fn route_upload(
        &self,
        state: &mut State<B>,
        source: *const u8,
        target: Buffer,
        region: &Region,
    ) -> Attempt<Option<Route>> {
        let (to, is_small) = (target.place.memory, region.bytes() <= SMALL_BYTES);
        if let Some((host, offset)) = state.memory.registered(source, region.source_span()) {
            return Ok(Some(Route::Registered(host, offset)));
        }
        let long_rows = region.dimensions.is_empty() || region.row_bytes >= SHORTEST_DIRECT_ROW;
        if (long_rows || self.description().unified)
            && let Some(mapping) = self.context.mapping(to)
            && self.is_idle(state, target, is_small)
        {
            if is_small {
                // SAFETY: the rows are readable, and the device has finished with the target.
                unsafe { self.host_copy("upload", region, source, mapping.as_ptr()) };
            }
            return Ok((!is_small).then_some(Route::Mapped(mapping)));
        }
        if !is_small {
            return Ok(Some(Route::Staged));
        }
        let State { memory, schedule, .. } = state;
        schedule.admit(Work::SMALL)?;
        let place = memory.take_from_ring(schedule, region.bytes())?;
        let mapping = self.context.staging_mapping(place.memory)?;
        // SAFETY: the rows are readable, and the ring gave this space to no other command.
        unsafe {
            self.host_copy("upload", &region.gathering(place.start), source, mapping.as_ptr())
        };
        let level = memory.record_copy(
            schedule,
            &[target.used(true)],
            [place.memory, to],
            &region.scattering(place.start),
        );
        memory.hold_ring(level);
        self.recorded(state);
        Ok(None)
    }

    /// Whether the host may write a buffer in place. If `quickly`, a no may be wrong.
    fn is_idle(&self, state: &mut State<B>, target: Buffer, quickly: bool) -> bool {
        let Some(access) = state.memory.access(target.used(true), target.place) else {
            return false;
        };
        if access.level > state.schedule.completed() {
            self.poll(state);
        }
        !state.memory.allocations[target.allocation].needs_zeros
            && (access.level <= state.schedule.completed()
                || !quickly && state.schedule.last_user(access) == Some(0))
    }

    /// # Safety
    /// As for `upload`.
    unsafe fn upload_staged(
        &self,
        source: *const u8,
        target: Buffer,
        region: &Region,
        moving: &mut SmallVec<[(Chunk, Ticket); MOST_MOVING]>,
    ) -> Result<()> {
        // Pieces that share bytes or words must all take one queue.
        let may_detour =
            region.dimensions.is_empty() || region.is_word_aligned() && has_rows_apart(region);
        for piece in region.pieces(CHUNK_BYTES) {
            if moving.len() == MOST_MOVING {
                self.end_upload(moving.remove(0))?;
            }
            let (mut chunk, mapping) = self.attempt(|state| {
                state.schedule.admit(Work::SMALL)?;
                // The device moves the piece before while this one is packed.
                self.feed(state, Goal::Level(state.schedule.top()), false, Cause::Transfer)?;
                self.borrow_chunk(state, MemoryKind::Upload, CHUNK_BYTES)
            })?;
            // SAFETY: the rows are readable, and the chunk is ours and idle.
            unsafe { self.host_copy("upload", &piece.gathering(0), source, mapping.as_ptr()) };
            let (ends, piece) = ([chunk.memory, target.place.memory], piece.scattering(0));
            let state = &mut *self.state.lock();
            state.memory.fill_zeros(&mut state.schedule, target.allocation);
            let goal = state.memory.goal(&state.schedule, target.used(true), ends[1], &piece);
            // An upload needn't wait for its buffer, so it goes around only if that is idle.
            match self.takes_detour(state, goal, &piece) {
                Ok(true) if may_detour => {
                    let started = self.start_detour(state, ends, &piece);
                    moving
                        .push((chunk, started.inspect_err(|_| state.memory.return_chunk(chunk))?));
                }
                _ => {
                    chunk.last_use = state.memory.record_copy(
                        &mut state.schedule,
                        &[target.used(true)],
                        ends,
                        &piece,
                    );
                    state.memory.return_chunk(chunk);
                    self.recorded(state);
                }
            }
        }
        Ok(())
    }

    fn end_upload(&self, (chunk, ticket): (Chunk, Ticket)) -> Result<()> {
        let outcome = self.finish_detour(ticket);
        self.state.lock().memory.return_chunk(chunk);
        outcome
    }
}
