//! The commands that are recorded and not yet in a batch, by their levels.
//!
//! Level by level, and within one as they were recorded, they give the results of the calls' order.
//! Independent chains share levels, and so come to share barriers.

use crate::command::{Batch, Bound, Command, Level};

const NONE: u32 = u32::MAX;
/// Taken commands keep their room until they outnumber the others by this many.
const MOST_SPARE_TAKEN: usize = 1024;

/// How a command must be ordered, beside what its accesses say.
#[derive(Clone, Copy, Default)]
pub(super) struct Traits {
    /// The application's own commands may touch its memory.
    pub(super) shared: bool,
    pub(super) timed: bool,
}

#[derive(Clone, Copy)]
struct Entry {
    traits: Traits,
    taken: bool,
    /// The next command of its level.
    next: u32,
}

#[derive(Default)]
pub(super) struct Window {
    pub(super) commands: Batch,
    entries: Vec<Entry>,
    /// The first and last command of each level above `closed`.
    levels: std::collections::VecDeque<(u32, u32)>,
    /// No command is left in the levels up to this one.
    closed: Level,
    /// The lowest level that takes new commands.
    floor: Level,
    len: usize,
    spare: (Batch, Vec<Entry>),
}

impl Window {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn closed(&self) -> Level {
        self.closed
    }

    #[inline]
    pub(super) fn top(&self) -> Level {
        self.closed + self.levels.len() as u64
    }

    /// Keeps new commands out of the levels below this one.
    #[inline]
    pub(super) fn raise_floor(&mut self, level: Level) {
        self.floor = self.floor.max(level);
    }

    /// Adds a command at the first level from `lowest` that takes it.
    #[inline]
    pub(super) fn add(
        &mut self,
        lowest: Level,
        traits: Traits,
        (command, bindings, scalars): (Command, &[Bound], &[u8]),
    ) -> Level {
        let level = lowest.max(self.floor).max(self.closed + 1);
        debug_assert!(level <= self.top() + 1);
        let index = self.entries.len() as u32;
        self.commands.push(command, bindings, scalars);
        self.entries.push(Entry { traits, taken: false, next: NONE });
        match self.levels.get_mut((level - self.closed - 1) as usize) {
            Some(ends @ (NONE, _)) => *ends = (index, index),
            Some((_, last)) => self.entries[std::mem::replace(last, index) as usize].next = index,
            None => self.levels.push_back((index, index)),
        }
        self.len += 1;
        level
    }

    /// The indices of the commands up to a level, in an order in which they may run.
    #[inline]
    pub(super) fn through(&self, level: Level) -> impl Iterator<Item = usize> {
        let count = level.saturating_sub(self.closed) as usize;
        let (mut levels, mut next) = (self.levels.iter().take(count), NONE);
        std::iter::from_fn(move || {
            loop {
                while next == NONE {
                    next = levels.next()?.0;
                }
                let (index, entry) = (next as usize, self.entries[next as usize]);
                next = entry.next;
                if !entry.taken {
                    return Some(index);
                }
            }
        })
    }

    /// Takes a command out. It stays in `commands` until `settle`.
    #[inline]
    pub(super) fn take(&mut self, index: usize) -> Traits {
        self.entries[index].taken = true;
        self.len -= 1;
        self.entries[index].traits
    }

    /// Closes the levels that were emptied. Indices may change.
    #[inline]
    pub(super) fn settle(&mut self) {
        if self.len == 0 {
            self.closed = self.top();
            self.levels.clear();
            self.commands.clear();
            return self.entries.clear();
        }
        while let Some((first, _)) = self.levels.front_mut() {
            let before = *first;
            while let Some(entry) = self.entries.get(*first as usize).filter(|entry| entry.taken) {
                *first = entry.next;
            }
            if *first != NONE {
                // A level that has begun to go takes no more, or it might never end.
                let begun = *first != before;
                self.raise_floor(self.closed + 1 + u64::from(begun));
                break;
            }
            self.levels.pop_front();
            self.closed += 1;
        }
        if self.entries.len() > 2 * self.len + MOST_SPARE_TAKEN {
            self.compact();
        }
    }

    fn compact(&mut self) {
        let (commands, entries) = &mut self.spare;
        commands.clear();
        entries.clear();
        for ends in &mut self.levels {
            let (mut next, _) = std::mem::replace(ends, (NONE, NONE));
            while let Some(&entry) = self.entries.get(next as usize) {
                if !entry.taken {
                    let index = entries.len() as u32;
                    match entries.get_mut(ends.1 as usize) {
                        Some(last) => last.next = index,
                        None => ends.0 = index,
                    }
                    ends.1 = index;
                    commands.take_from(&mut self.commands, next as usize);
                    entries.push(Entry { next: NONE, ..entry });
                }
                next = entry.next;
            }
        }
        std::mem::swap(commands, &mut self.commands);
        std::mem::swap(entries, &mut self.entries);
    }
}
