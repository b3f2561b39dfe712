//! Pages, and the C library's heap.

use memmap2::{Advice, MmapMut, MmapRaw};
use std::io;

/// With pages of 4 KiB. Systems with larger pages have larger ones, or ignore the advice.
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

pub fn page_bytes() -> usize {
    // SAFETY: it only reads a constant.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Whole pages, which a driver can import. They read as zeros at first.
pub struct Pages(MmapRaw);

#[expect(clippy::len_without_is_empty, reason = "there is always a page")]
impl Pages {
    /// At least one page.
    pub fn new(wanted: usize) -> io::Result<Self> {
        let bytes = wanted.max(1).checked_next_multiple_of(page_bytes());
        let bytes = bytes.filter(|&bytes| isize::try_from(bytes).is_ok());
        let memory = MmapMut::map_anon(bytes.ok_or(rustix::io::Errno::NOMEM)?)?;
        if memory.len() >= HUGE_PAGE_BYTES {
            // They are quicker to touch and to pin.
            _ = memory.advise(Advice::HugePage);
        }
        Ok(Self(memory.into()))
    }

    #[inline]
    pub fn address(&self) -> usize {
        self.as_ptr() as usize
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }
}

/// Asks for huge pages for a range of whole pages if its last was never touched, and says so.
pub fn prefer_huge_pages(start: usize, bytes: usize) -> bool {
    let (last, mut resident) = (start + bytes - page_bytes(), 1);
    // SAFETY: the first writes one byte for its one page, and the second changes no contents.
    unsafe {
        let is_fresh = libc::mincore(last as *mut _, 1, &mut resident) == 0 && resident & 1 == 0;
        let advice = rustix::mm::Advice::LinuxHugepage;
        is_fresh && rustix::mm::madvise(start as *mut _, bytes, advice).is_ok()
    }
}

/// Memory that [`free`] takes back without being told its size, or null.
pub fn allocate(bytes: usize, alignment: usize) -> *mut u8 {
    // SAFETY: takes only numbers.
    unsafe { libc::aligned_alloc(alignment, bytes).cast() }
}

/// # Safety
/// It came from [`allocate`], and is not used again.
pub unsafe fn free(memory: *mut u8) {
    // SAFETY: it came from the same heap.
    unsafe { libc::free(memory.cast()) };
}

/// Has new threads share the heaps that there are. glibc would reserve 64 MiB for each.
pub fn share_heaps() {
    #[cfg(target_env = "gnu")]
    // SAFETY: takes only numbers.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Returns the freed memory that the heaps keep.
pub fn trim_heaps() {
    #[cfg(target_env = "gnu")]
    // SAFETY: any thread may call it at any time.
    unsafe {
        libc::malloc_trim(0);
    }
}
