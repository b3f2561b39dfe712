//! Whole pages of host memory, which a driver can import.

use crate::abi::MAAR_OUT_OF_MEMORY;
use crate::{Error, Result};
pub(crate) use maar_os::memory::Pages;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) type PagesByAddress = BTreeMap<usize, Arc<Pages>>;

pub(crate) fn allocate(bytes: usize) -> Result<Arc<Pages>> {
    Pages::new(bytes).map(Arc::new).map_err(|cause| {
        let message = format!("can't allocate {bytes} bytes of host memory: {cause}");
        Error::new(MAAR_OUT_OF_MEMORY, message)
    })
}
