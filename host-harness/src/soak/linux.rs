//! What this process holds, as the kernel counts it.

use std::fs;

pub(super) struct Usage {
    pub(super) resident_bytes: u64,
    pub(super) threads: u64,
    pub(super) files: usize,
}

impl Usage {
    pub(super) fn now() -> Self {
        // Freed memory that the allocator keeps for its threads would look like a leak.
        #[cfg(target_env = "gnu")]
        // SAFETY: any thread may call it at any time.
        unsafe {
            libc::malloc_trim(0);
        }
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let number = |key: &str| {
            let rest = status.lines().find_map(|line| line.strip_prefix(key));
            rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok()).unwrap_or(0)
        };
        Self {
            resident_bytes: number("VmRSS:") * 1024,
            threads: number("Threads:"),
            files: fs::read_dir("/proc/self/fd").map_or(0, Iterator::count),
        }
    }
}
