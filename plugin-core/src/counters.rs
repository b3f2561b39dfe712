//! What a device has done, and what it holds.

use crate::{Batch, Command, Submitted};

macro_rules! counters {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Default)]
        pub(crate) struct Counters {
            $(pub(crate) $name: u64,)*
        }

        impl Counters {
            /// Each part of a device counts for itself, and only one of them keeps a given peak.
            pub(crate) fn plus(self, other: &Self) -> Self {
                Self { $($name: self.$name + other.$name),* }
            }

            pub(crate) fn list(&self) -> Vec<(&'static str, u64)> {
                vec![$((stringify!($name), self.$name)),*]
            }
        }
    };
}

counters! {
    dispatches, submits, reused_submits, background_submits, barriers, waits, copies, copy_regions, fills,
    uploaded_bytes, downloaded_bytes, allocations, driver_allocations, driver_calls, compilations,
    background_compilations, translations, live_buffers, live_bytes, live_programs, pooled_bytes, staging_bytes,
    peak_live_bytes, peak_pooled_bytes,
}

impl Counters {
    pub(crate) fn count_batch(&mut self, batch: &Batch, submitted: &Submitted) {
        self.submits += 1;
        self.reused_submits += u64::from(submitted.reused);
        self.copy_regions += submitted.copy_regions;
        self.barriers +=
            batch.commands.iter().filter(|c| matches!(c, Command::Barrier(_))).count() as u64;
    }
}
