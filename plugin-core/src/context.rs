//! What all parts of an open device share.

use crate::backend::{Backend, Resources};
use crate::command::MemoryId;
use crate::observers::Observers;
use crate::sync::RwLock;
use crate::{Error, Faults, Mapping, Result};
use std::sync::{Arc, OnceLock};

pub(crate) struct Context<B: Backend> {
    /// They change only under the state's lock, and a submit reads them without it. They are
    /// declared before the back end, to be dropped first.
    pub(crate) resources: RwLock<Resources<B>>,
    pub(crate) backend: B,
    pub(crate) faults: Arc<Faults>,
    pub(crate) observers: Observers,
    /// Why the device is lost. Any thread may set it, under any lock.
    pub(crate) loss: OnceLock<String>,
}

impl<B: Backend> Context<B> {
    #[cold]
    pub(crate) fn lose(&self, cause: &str) -> Error {
        Error::DeviceLost(self.loss.get_or_init(|| cause.to_owned()).clone())
    }

    pub(crate) fn mapping(&self, memory: MemoryId) -> Option<Mapping> {
        self.backend.mapping(self.resources.read().memory(memory))
    }

    pub(crate) fn staging_mapping(&self, memory: MemoryId) -> Result<Mapping> {
        self.mapping(memory).ok_or_else(|| Error::Internal("staging memory is not mapped".into()))
    }
}
