//! Launches whose grid is in a buffer.

use super::Device;
use crate::abi::{MaarBinding, Region};
use crate::kernels::{GridSource, Launch};
use crate::memory::{Memory, Use};
use crate::{Backend, Bound, Error, MemoryKind, Result};

type Grid = [u32; 3];
const GRID_BYTES: u64 = size_of::<Grid>() as u64;

pub(super) fn bind_grid<B: Backend>(
    memory: &Memory<B>,
    binding: MaarBinding,
) -> Result<(Bound, Use)> {
    let buffer = memory.buffers.get(binding.buffer)?;
    let place = buffer.part(binding.origin, GRID_BYTES, "a grid")?;
    if !place.start.is_multiple_of(4) {
        return Err(Error::InvalidArgument("a grid must start at a multiple of 4 bytes".into()));
    }
    Ok((Bound { place, origin: place.start, writes: false }, buffer.used(false)))
}

impl<B: Backend> Device<B> {
    /// `launch` has at least one binding.
    pub(super) fn run_indirect(&self, launch: &Launch) -> Result<()> {
        let (bindings, last) = launch.bindings.split_at(launch.bindings.len() - 1);
        let (launch, binding) = (Launch { bindings, ..*launch }, last[0]);
        let (bound, _) = bind_grid(&self.lock()?.memory, binding)?;
        // The checks need the grid, and a wrapped buffer may not have been made for this use.
        let device = self.description();
        if device.reads_grids
            && device.checks.is_none()
            && bound.place.memory.kind != MemoryKind::Wrapped
        {
            return self.run(&Launch { grid_source: GridSource::Binding(binding), ..launch });
        }
        let mut grid = Grid::default();
        if !launch.grid.contains(&0) {
            let region = Region::contiguous(binding.origin, 0, GRID_BYTES);
            // SAFETY: the region is the grid's bytes.
            unsafe { self.read(binding.buffer, grid.as_mut_ptr().cast(), &region) }?;
        }
        self.run(&Launch { grid, grid_source: GridSource::Read, ..launch })
    }
}
