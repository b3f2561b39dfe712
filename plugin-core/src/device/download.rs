//! The routes from a buffer to the host, the fastest first.

use super::{Device, State};
use crate::abi::Region;
use crate::command::Cause;
use crate::memory::{Buffer, CHUNK_BYTES, Chunk, SMALL_BYTES};
use crate::schedule::{Access, Attempt, Goal};
use crate::{Backend, Mapping, MemoryKind, Result, Ticket};
use smallvec::SmallVec;

/// Chunks that a download keeps the device filling while the CPU empties one.
const READ_AHEAD: usize = 3;

/// A chunk that the device is filling with a piece of the region.
struct Filling {
    chunk: Chunk,
    mapping: Mapping,
    piece: Region,
    /// Its batch, if that is on the transfer queue.
    detour: Option<Ticket>,
}

impl Filling {
    fn goal(&self) -> Goal {
        Goal::Access(Access {
            place: self.chunk.place(),
            writes: false,
            level: self.chunk.last_use,
        })
    }
}

/// Whether the device may write a region at that offset of registered memory. In a strided copy it may
/// rewrite the rest of a word, which another host thread could be writing.
pub(super) fn is_direct(region: &Region, offset: i64) -> bool {
    region.dimensions.is_empty() || region.is_word_aligned() && offset % 4 == 0
}

impl<B: Backend> Device<B> {
    /// # Safety
    /// The region's rows are writable from `target`, and lie in `source`, which is held.
    pub(super) unsafe fn download(
        &self,
        source: Buffer,
        target: *mut u8,
        region: &Region,
    ) -> Result<()> {
        self.context.backend.admit_host_copy()?;
        let (from, mut state) = (source.place.memory, self.lock()?);
        if state.memory.allocations[source.allocation].needs_zeros {
            drop(state);
            for (_, row) in region.rows() {
                // SAFETY: the rows are writable.
                unsafe { target.offset(row as isize).write_bytes(0, region.row_bytes as usize) };
            }
            return Ok(());
        }

        if let Some((host, offset)) = state.memory.registered(target, region.target_span())
            && is_direct(region, offset)
        {
            drop(state);
            let region = Region { target_offset: region.target_offset + offset, ..region.clone() };
            return self.copy_registered(source.used(false), [from, host], &region);
        }

        if region.bytes() > CHUNK_BYTES && region.dimensions.is_empty() {
            drop(state);
            // SAFETY: the region is one writable row.
            unsafe {
                self.copier.prepare(target.offset(region.target_offset as isize), region.bytes())
            };
            state = self.lock()?;
        }

        if self.description().unified
            && let goal @ Goal::Access(_) =
                state.memory.goal(&state.schedule, source.used(false), from, region)
            && let Some(mapping) = self.context.mapping(from)
        {
            drop(self.finish(state, goal, Cause::Read)?);
            // SAFETY: the rows are writable, and the device has finished writing the source.
            unsafe { self.host_copy("download", region, mapping.as_ptr(), target) };
            return Ok(());
        }

        drop(state);
        let mut filling = SmallVec::new();
        // SAFETY: the rows are writable, and the source is held.
        let outcome = unsafe { self.download_staged(source, target, region, &mut filling) };
        for Filling { chunk, detour, .. } in filling {
            _ = detour.map(|ticket| self.finish_detour(ticket));
            self.state.lock().memory.return_chunk(chunk);
        }
        outcome
    }

    /// # Safety
    /// As for `download`.
    unsafe fn download_staged(
        &self,
        source: Buffer,
        target: *mut u8,
        region: &Region,
        filling: &mut SmallVec<[Filling; READ_AHEAD]>,
    ) -> Result<()> {
        let chunk_bytes = if region.bytes() <= SMALL_BYTES { SMALL_BYTES } else { CHUNK_BYTES };
        let mut pieces = region.pieces(chunk_bytes).peekable();
        loop {
            while filling.len() < READ_AHEAD
                && let Some(piece) = pieces.next()
            {
                let started =
                    self.attempt(|state| self.start_piece(state, source, &piece, chunk_bytes))?;
                let (goal, is_recorded) = (started.goal(), started.detour.is_none());
                filling.push(started);
                // A piece that stands alone is sent by its wait.
                if is_recorded && (filling.len() > 1 || pieces.peek().is_some()) {
                    drop(self.send(self.lock()?, goal, false, Cause::Read, None)?);
                }
            }
            let Some(first @ Filling { chunk, mapping, piece, detour }) = filling.first() else {
                return Ok(());
            };
            match *detour {
                Some(ticket) => self.finish_detour(ticket)?,
                None => drop(self.finish(self.lock()?, first.goal(), Cause::Read)?),
            }
            self.context.backend.invalidate(self.context.resources.read().memory(chunk.memory))?;
            // SAFETY: the rows are writable, and the chunk is ours and filled.
            unsafe { self.host_copy("download", &piece.scattering(0), mapping.as_ptr(), target) };
            self.state.lock().memory.return_chunk(Chunk { last_use: 0, ..*chunk });
            filling.remove(0);
        }
    }

    fn start_piece(
        &self,
        state: &mut State<B>,
        source: Buffer,
        piece: &Region,
        bytes: u64,
    ) -> Attempt<Filling> {
        let (from, used) = (source.place.memory, source.used(false));
        let goal = state.memory.goal(&state.schedule, used, from, piece);
        let is_detour = self.takes_detour(state, goal, piece)?;
        let (mut chunk, mapping) = self.borrow_chunk(state, MemoryKind::Readback, bytes)?;
        let (ends, gathered, mut detour) = ([from, chunk.memory], piece.gathering(0), None);
        if is_detour {
            let started = self.start_detour(state, ends, &gathered);
            detour = Some(started.inspect_err(|_| state.memory.return_chunk(chunk))?);
        } else {
            chunk.last_use =
                state.memory.record_copy(&mut state.schedule, &[used], ends, &gathered);
        }
        Ok(Filling { chunk, mapping, piece: piece.clone(), detour })
    }
}
