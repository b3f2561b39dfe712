//! Refusing calls in a fork that can't use a device. Callers ask here before they take any lock.

use crate::abi::MAAR_INVALID_STATE;
use crate::{Error, Result};
pub use maar_os::process::is_stranded;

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
pub(crate) struct Hazard {
    _held: maar_os::process::Hazard,
}

impl Hazard {
    pub(crate) fn begin() -> Result<Self> {
        check()?;
        Ok(Self { _held: maar_os::process::Hazard::begin() })
    }

    /// Strands all later children.
    pub(crate) fn keep(self) {
        std::mem::forget(self);
    }
}
