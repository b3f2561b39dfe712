//! An adapter may keep buffers that its user has freed, to hand them out again. They must not show
//! in the counters, outlast a trim or stand in the way of a swap.

use crate::linux::fork;
use std::sync::OnceLock;

static FREE: OnceLock<fn()> = OnceLock::new();

/// Has `free` called before each of those, with no lock of the host's held.
#[doc(hidden)]
pub fn on_spares_unwanted(free: fn()) {
    FREE.get_or_init(|| free);
}

pub(crate) fn free() {
    if let Some(free) = FREE.get().filter(|_| !fork::is_stranded()) {
        free();
    }
}
