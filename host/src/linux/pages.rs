//! Whole pages of host memory, which a driver can import.

use crate::abi::MAAR_OUT_OF_MEMORY;
use crate::{Error, Result};
use std::collections::BTreeMap;
use std::sync::Arc;

const HUGE_PAGE: usize = 2 << 20;

pub(crate) type PagesByAddress = BTreeMap<usize, Arc<Pages>>;

/// An anonymous mapping, which reads as zeros at first.
pub(crate) struct Pages {
    address: usize,
    bytes: usize,
}

impl Pages {
    /// At least one page.
    pub(crate) fn new(wanted: usize) -> Result<Self> {
        let failed = |cause: std::io::Error| {
            let message = format!("can't allocate {wanted} bytes of host memory: {cause}");
            Error::new(MAAR_OUT_OF_MEMORY, message)
        };
        // SAFETY: it only reads a setting.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let bytes = wanted.max(1).checked_next_multiple_of(page).unwrap_or(usize::MAX);
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let memory = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, flags, -1, 0) };
        if memory == libc::MAP_FAILED {
            return Err(failed(std::io::Error::last_os_error()));
        }
        if bytes >= HUGE_PAGE {
            // SAFETY: advice about our own mapping. Huge pages are quicker to touch and to pin.
            unsafe { libc::madvise(memory, bytes, libc::MADV_HUGEPAGE) };
        }
        Ok(Self { address: memory as usize, bytes })
    }

    pub(crate) fn address(&self) -> usize {
        self.address
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and whoever used it held this value.
        unsafe { libc::munmap(self.as_ptr().cast(), self.bytes) };
    }
}
