//! The C entries of a plugin. Each reads its arguments, makes one call and catches panics.

mod entries;
mod extensions;
mod takeover;

use crate::abi::{self, MaarError, MaarPlugin, MaarStatus};
use crate::callback::{Context, c_text};
pub use crate::module::Module;
use crate::{Driver, Error, Result, log};
use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Makes a library a plugin: `export_plugin!(MyDriver, c"name")`.
///
/// Link it with `-z nodelete` and `--build-id`.
#[macro_export]
macro_rules! export_plugin {
    ($driver:ty, $name:expr) => {
        /// The plugin's one symbol.
        #[unsafe(no_mangle)]
        pub extern "C" fn maar_plugin() -> *const $crate::abi::MaarPlugin {
            use $crate::export::{Module, Plugin, Table};
            struct This;
            impl Plugin for This {
                type Driver = $driver;
                #[inline]
                fn module() -> &'static Module<$driver> {
                    static MODULE: Module<$driver> = Module::new();
                    &MODULE
                }
            }
            static TABLE: ::std::sync::OnceLock<Table> = ::std::sync::OnceLock::new();
            TABLE.get_or_init(|| Table::new::<This>($name)).as_ptr()
        }
    };
}

/// Gives generic entries a static to reach.
pub trait Plugin: 'static {
    type Driver: Driver;
    fn module() -> &'static Module<Self::Driver>;
}

pub struct Table(MaarPlugin);

// SAFETY: its pointers are to static text that never changes.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

impl Table {
    pub fn new<P: Plugin>(name: &'static CStr) -> Self {
        log::install();
        let id = crate::build_id().unwrap_or_else(|| "unknown".into());
        let build_id = c_text(&format!("{}+{id}", env!("CARGO_PKG_VERSION")));
        Self(entries::table::<P>(name, Box::leak(build_id.into_boxed_c_str())))
    }

    pub fn as_ptr(&self) -> *const MaarPlugin {
        &self.0
    }
}

/// Runs an entry's body, and turns its failure or panic into a status and a message.
///
/// # Safety
/// `error` is null or writable.
#[inline]
unsafe fn guard(error: *mut MaarError, body: impl FnOnce() -> Result<()>) -> MaarStatus {
    let failure = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return abi::MAAR_OK,
        Ok(Err(failure)) => failure,
        Err(panic) => Error::from_panic(&*panic),
    };
    // SAFETY: the caller's promise.
    unsafe { abi::read::report(error, &failure.to_string()) };
    failure.status()
}

/// Arranges for the exit to drain and stop the plugin.
fn watch_exit<P: Plugin>() {
    extern "C" fn stop<P: Plugin>() {
        _ = catch_unwind(|| P::module().exit());
    }
    crate::process::at_exit(|| _ = catch_unwind(|| P::module().drain()), stop::<P>);
}
