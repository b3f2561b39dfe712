//! What `ulimit` allows the process.

use crate::memory::page_bytes;
use rustix::process::{Resource, getrlimit};

/// The most bytes that a file may have, if there is a limit.
pub fn file_bytes() -> Option<u64> {
    getrlimit(Resource::Fsize).current
}

/// What the tightest limit on the process's memory leaves.
pub struct Room {
    pub free: u64,
    limit: u64,
    resource: Resource,
}

impl Room {
    pub fn now() -> Option<Self> {
        let columns = [(Resource::As, 0), (Resource::Data, 5)];
        let rooms = columns.into_iter().filter_map(|(resource, column)| {
            let limit = getrlimit(resource).current?;
            let usage = std::fs::read_to_string("/proc/self/statm").ok()?;
            let pages: u64 = usage.split(' ').nth(column)?.parse().ok()?;
            Some(Self { free: limit.saturating_sub(pages * page_bytes() as u64), limit, resource })
        });
        rooms.min_by_key(|room| room.free)
    }

    /// Whether addresses that are only reserved count too.
    pub fn is_of_addresses(&self) -> bool {
        self.resource == Resource::As
    }
}

impl std::fmt::Display for Room {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let option = if self.is_of_addresses() { "-v" } else { "-d" };
        let (limit, free) = (self.limit >> 20, self.free >> 20);
        write!(f, "`ulimit {option}` allows {limit} MiB of memory, of which {free} are free")
    }
}
