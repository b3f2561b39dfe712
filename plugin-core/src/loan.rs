//! What a back end needs to share the driver's objects with another build of itself.

use crate::abi::{MAAR_LENT_ADOPTED, MaarLentDevice, MaarLentObject, MaarNativeDevice, read};
use crate::{Error, Result};
use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeSet;
use std::ffi::CString;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU64};

/// One device's share in an object. It is the only one, and costs nothing, until the object is lent.
///
/// The count is in `malloc`'s memory, so it belongs to no build.
#[derive(Default)]
pub struct Share(AtomicPtr<u64>);

const COUNT: Layout = Layout::new::<AtomicU64>();

impl Share {
    /// Another share in what was lent.
    ///
    /// # Safety
    /// `holders` comes from [`Share::lend`], whose share has not ended.
    pub unsafe fn join(holders: *mut u64) -> Self {
        // SAFETY: the lender's share keeps the count allocated.
        unsafe { AtomicU64::from_ptr(holders) }.fetch_add(1, Relaxed);
        Self(AtomicPtr::new(holders))
    }

    /// The count of all shares.
    pub fn lend(&self) -> *mut u64 {
        let known = self.0.load(Acquire);
        if !known.is_null() {
            return known;
        }
        // SAFETY: the layout is not empty, and the count is ours alone until it is stored.
        unsafe {
            let new = System.alloc(COUNT).cast::<u64>();
            if new.is_null() {
                std::alloc::handle_alloc_error(COUNT);
            }
            new.write(1);
            self.0.compare_exchange(known, new, AcqRel, Acquire).map_or_else(
                |other| {
                    System.dealloc(new.cast(), COUNT);
                    other
                },
                |_| new,
            )
        }
    }

    /// The object with this handle, for an inventory.
    pub fn lend_object(&self, handle: u64) -> MaarLentObject {
        MaarLentObject { handle, holders: self.lend() }
    }

    /// Ends the share, and says whether it was the last, so that the object must be destroyed. It
    /// is for the holder's `drop`.
    #[must_use]
    pub fn end(&mut self) -> bool {
        let holders = std::mem::take(self.0.get_mut());
        // SAFETY: this share has kept the count allocated, and after the last nobody looks at it.
        holders.is_null()
            || unsafe {
                let is_last = AtomicU64::from_ptr(holders).fetch_sub(1, AcqRel) == 1;
                if is_last {
                    System.dealloc(holders.cast(), COUNT);
                }
                is_last
            }
    }
}

/// What a device's objects were made with, as lines of text.
#[derive(Clone, Default)]
pub struct Terms(BTreeSet<String>);

impl Terms {
    /// Refuses the device unless it has all that is `needed`.
    pub fn require(&self, needed: &Self) -> Result<()> {
        let missing = Vec::from_iter(needed.0.difference(&self.0).map(String::as_str));
        missing.is_empty().then_some(()).ok_or_else(|| {
            Error::Unsupported(format!("the open device lacks {}", missing.join(", ")))
        })
    }

    /// These, with `own` in place of those that begin with `prefix`.
    pub fn replacing(&self, prefix: &str, own: &Self) -> Self {
        self.0.iter().filter(|term| !term.starts_with(prefix)).chain(&own.0).cloned().collect()
    }

    pub fn has(&self, term: &str) -> bool {
        self.0.contains(term)
    }

    /// For [`MaarLentDevice::terms`].
    pub fn to_text(&self) -> CString {
        crate::callback::c_text(&Vec::from_iter(self.0.iter().map(String::as_str)).join("\n"))
    }
}

impl<T: Into<String>> FromIterator<T> for Terms {
    fn from_iter<I: IntoIterator<Item = T>>(terms: I) -> Self {
        Self(terms.into_iter().map(Into::into).collect())
    }
}

/// Another build's open device, for as long as the call that joins it.
pub struct Loan {
    pub native: MaarNativeDevice,
    pub lent: MaarLentDevice,
    pub terms: Terms,
}

impl Loan {
    /// # Safety
    /// The pointers are null, or are what `lend_device` filled in.
    pub(crate) unsafe fn read(
        native: *const MaarNativeDevice,
        lent: *const MaarLentDevice,
    ) -> Result<Self> {
        // SAFETY: the structs are as long as they say, and the terms are a string.
        unsafe {
            let lent = read::versioned(lent, "the lent device")?;
            let terms = read::text(lent.terms, "the text of the terms")?.lines().collect();
            Ok(Self { native: read::versioned(native, "the native device")?, lent, terms })
        }
    }

    /// Whether the objects are the application's.
    pub fn is_adopted(&self) -> bool {
        self.lent.flags & MAAR_LENT_ADOPTED != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_share_destroys_whichever_that_is() {
        assert!(Share::default().end());
        for order in [[0, 1, 2], [2, 0, 1], [1, 2, 0]] {
            let first = Share::default();
            // SAFETY: each lender is alive.
            let second = unsafe { Share::join(first.lend()) };
            // SAFETY: as above.
            let third = unsafe { Share::join(second.lend()) };
            let mut shares = [first, second, third];
            assert_eq!(order.map(|index| shares[index].end()), [false, false, true]);
        }
    }
}
