//! Tables behind generational handles.

use crate::{Error, Result};
use slab::Slab;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const INDEX_BITS: u32 = 24;

/// Generations are unique across tables, so a handle of another kind, of another device or from
/// before a restart is refused too. Tables draw them in runs, to keep atomics off the hot path.
pub(crate) fn draw_generations(count: u64) -> Range<u64> {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let first = NEXT.fetch_add(count, Relaxed);
    first..first + count
}

pub(crate) struct Table<T> {
    kind: &'static str,
    slots: Slab<(u64, T)>,
    generations: Range<u64>,
}

impl<T> Table<T> {
    pub(crate) fn new(kind: &'static str) -> Self {
        Self { kind, slots: Slab::new(), generations: 0..0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.slots.iter().map(|(_, (handle, value))| (*handle, value))
    }

    /// Call this before acquiring what `insert` will store, so that `insert` can't fail.
    #[inline]
    pub(crate) fn check_room(&self) -> Result<()> {
        // The margin is for threads that passed this check and have yet to insert.
        let limit = (1 << INDEX_BITS) - (1 << 16);
        if self.len() >= limit {
            let kind = self.kind;
            return Err(Error::LimitExceeded(format!("a device holds at most {limit} {kind}s")));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn insert(&mut self, value: T) -> u64 {
        if self.generations.is_empty() {
            self.generations = draw_generations(4096);
        }
        let handle = (self.generations.start << INDEX_BITS | self.slots.vacant_key() as u64).max(1);
        self.generations.start += 1;
        self.slots.insert((handle, value));
        handle
    }

    #[inline]
    pub(crate) fn get(&self, handle: u64) -> Result<&T> {
        match self.slots.get(index(handle)) {
            Some((current, value)) if *current == handle => Ok(value),
            _ => Err(Error::InvalidHandle { kind: self.kind, handle }),
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, handle: u64) -> Result<&mut T> {
        match self.slots.get_mut(index(handle)) {
            Some((current, value)) if *current == handle => Ok(value),
            _ => Err(Error::InvalidHandle { kind: self.kind, handle }),
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, handle: u64) -> Result<T> {
        self.get(handle)?;
        Ok(self.slots.remove(index(handle)).1)
    }
}

fn index(handle: u64) -> usize {
    (handle & ((1 << INDEX_BITS) - 1)) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stale_and_foreign_handles_are_refused() {
        let (mut table, mut other) = (Table::new("buffer"), Table::new("program"));
        let stale = table.insert('a');
        assert_eq!(table.remove(stale).unwrap(), 'a');
        let fresh = table.insert('b');
        for handle in [0, stale, other.insert('c'), u64::MAX] {
            assert!(table.get(handle).is_err());
        }
        assert_eq!(table.get(fresh).unwrap(), &'b');
    }
}
