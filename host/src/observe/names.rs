//! What the timeline and the profile call each kernel of a device.

use crate::device::state::{KernelSource, Source, State};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

#[derive(Clone)]
pub(crate) struct Name {
    /// A hash of its code and entry, so that it is one kernel in every process and after a swap.
    pub(crate) identity: u64,
    pub(crate) label: Option<String>,
}

/// By the plugin's handles. It is kept only while the device is timed, and then for kernels that are
/// gone too, since their spans come later.
#[derive(Default)]
pub(crate) struct Names(Mutex<HashMap<u64, Name>>);

impl Names {
    pub(crate) fn get(&self, target: u64) -> Option<Name> {
        self.0.lock().get(&target).cloned()
    }
}

impl State {
    pub(crate) fn name_kernel(&self, source: &Source, kernel: &KernelSource) {
        if let Some(target) =
            self.kernels.target(kernel.handle.0).ok().filter(|_| self.observers.is_timing())
        {
            let mut hasher = DefaultHasher::new();
            (&source.code, &kernel.name, &kernel.label).hash(&mut hasher);
            let name = Name { identity: hasher.finish(), label: kernel.label.clone() };
            self.names.0.lock().insert(target, name);
        }
    }

    pub(crate) fn name_all_kernels(&self) {
        for source in self.sources.lock().values() {
            source.kernels.iter().for_each(|kernel| self.name_kernel(source, kernel));
        }
    }
}
