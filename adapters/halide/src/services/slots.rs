//! A growing array whose elements never move, so that reading one takes no lock.

use std::sync::OnceLock;

/// Chunk n holds `FIRST << n` slots.
const FIRST: u64 = 64;
const CHUNKS: usize = 27;

pub(crate) struct Slots<T>([OnceLock<Box<[T]>>; CHUNKS]);

impl<T: Default> Slots<T> {
    pub(crate) const fn new() -> Self {
        Self([const { OnceLock::new() }; CHUNKS])
    }

    #[inline]
    pub(crate) fn get(&self, index: u32) -> Option<&T> {
        let (chunk, offset) = locate(index);
        self.0[chunk].get()?.get(offset)
    }

    #[inline]
    pub(crate) fn get_or_grow(&self, index: u32) -> &T {
        let (chunk, offset) = locate(index);
        &self.0[chunk].get_or_init(|| (0..FIRST << chunk).map(|_| T::default()).collect())[offset]
    }
}

#[inline]
fn locate(index: u32) -> (usize, usize) {
    let position = u64::from(index) + FIRST;
    let chunk = position.ilog2() - FIRST.ilog2();
    (chunk as usize, (position - (FIRST << chunk)) as usize)
}

/// An id: a generation, which is never 0, above the index of a slot.
#[inline]
pub(crate) fn join(generation: u32, index: u32) -> u64 {
    u64::from(generation) << 32 | u64::from(index)
}

#[inline]
pub(crate) fn split(id: u64) -> (u32, u32) {
    ((id >> 32) as u32, id as u32)
}

pub(crate) fn next_generation(generation: u32) -> u32 {
    generation.wrapping_add(1).max(1)
}
