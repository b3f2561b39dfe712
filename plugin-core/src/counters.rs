//! What a device has done, and what it holds.

macro_rules! counters {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Default)]
        pub(crate) struct Counters {
            $(pub(crate) $name: u64,)*
        }

        impl Counters {
            pub(crate) fn list(&self) -> Vec<(&'static str, u64)> {
                vec![$((stringify!($name), self.$name)),*]
            }
        }
    };
}

counters! {
    dispatches, submits, reused_submits, barriers, waits, copies, copy_regions, fills,
    uploaded_bytes, downloaded_bytes, allocations, driver_allocations, driver_calls, compilations,
    live_buffers, live_bytes, live_programs, pooled_bytes, staging_bytes,
    peak_live_bytes, peak_pooled_bytes,
}
