//! Knowing when this process is a fork that can't use a device.
//!
//! Such a child has none of the driver's threads, and its locks may be held for ever. So callers
//! ask here before they take any lock.

use crate::abi::MAAR_INVALID_STATE;
use crate::{Error, Result};
use std::sync::Once;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// How many reasons there are why a child forked now couldn't work.
static HAZARDS: AtomicUsize = AtomicUsize::new(0);
static STRANDED: AtomicBool = AtomicBool::new(false);

extern "C" fn in_child() {
    STRANDED.store(HAZARDS.load(SeqCst) > 0, Relaxed);
}

#[inline]
pub fn is_stranded() -> bool {
    STRANDED.load(Relaxed)
}

/// Fails in such a child.
#[inline]
pub fn check() -> Result<()> {
    if is_stranded() {
        return Err(Error::new(
            MAAR_INVALID_STATE,
            "this process was forked after its parent opened a GPU device, and drivers don't \
             survive a fork. Fork before the first GPU call, or use the \"spawn\" start method.",
        ));
    }
    Ok(())
}

/// Strands any child that is forked while it lives.
pub(crate) struct Hazard(());

impl Hazard {
    pub(crate) fn begin() -> Result<Self> {
        static ONCE: Once = Once::new();
        check()?;
        // SAFETY: the handler only touches atomics.
        ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
        HAZARDS.fetch_add(1, SeqCst);
        Ok(Self(()))
    }

    /// Strands all later children.
    pub(crate) fn keep(self) {
        std::mem::forget(self);
    }
}

impl Drop for Hazard {
    fn drop(&mut self) {
        HAZARDS.fetch_sub(1, SeqCst);
    }
}
