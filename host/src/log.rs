//! `MAAR_LOG`, and the events that plugins forward.

use crate::abi::*;
use std::ffi::{CStr, c_char, c_void};
use std::sync::Once;
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

const PLUGIN: &str = "maar_plugin";

/// Prints the events that `MAAR_LOG` selects to standard error, unless the program has its own
/// `tracing` subscriber. Loading a plugin calls it.
pub(crate) fn init_logging() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let text = std::env::var("MAAR_LOG").unwrap_or_default().replace(' ', "").to_lowercase();
        if text.is_empty() {
            return;
        }
        // A bare word that is no level would parse as a target, and silently select nothing.
        let ours = |targets: &Targets| targets.iter().all(|(name, _)| name.contains("maar"));
        let Some(targets) = text.parse::<Targets>().ok().filter(ours) else {
            return notify(format_args!(
                "MAAR_LOG={text} is ignored; use off, error, warn, info, debug or trace, \
                 or a list such as {PLUGIN}=debug,maar_host=info"
            ));
        };
        let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let subscriber = tracing_subscriber::registry().with(layer).with(targets);
        // It fails when there is a subscriber already, which then gets our events.
        let _ = tracing::subscriber::set_global_default(subscriber);
    });
}

/// Tells the user about something that they asked for through the environment, where no call can
/// return an error.
pub(crate) fn notify(message: impl std::fmt::Display) {
    use std::io::Write;
    // Unlike `eprintln`, this doesn't panic when standard error is closed.
    let _ = std::io::stderr().write_all(format!("maar: {message}\n").as_bytes());
}

/// The most detailed `MAAR_LOG_*` level that anyone listens to.
pub(crate) fn plugin_level() -> u32 {
    let enabled = [
        tracing::enabled!(target: PLUGIN, Level::ERROR),
        tracing::enabled!(target: PLUGIN, Level::WARN),
        tracing::enabled!(target: PLUGIN, Level::INFO),
        tracing::enabled!(target: PLUGIN, Level::DEBUG),
        tracing::enabled!(target: PLUGIN, Level::TRACE),
    ];
    enabled.iter().rposition(|&on| on).map_or(MAAR_LOG_OFF, |index| index as u32 + 1)
}

/// # Safety
/// `text` is a NUL-terminated string.
pub(crate) unsafe extern "C" fn forward(_: *mut c_void, level: u32, text: *const c_char) {
    // SAFETY: the caller passes a NUL-terminated string.
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
    let _ = std::panic::catch_unwind(|| match level {
        MAAR_LOG_ERROR => tracing::error!(target: PLUGIN, "{text}"),
        MAAR_LOG_WARN => tracing::warn!(target: PLUGIN, "{text}"),
        MAAR_LOG_INFO => tracing::info!(target: PLUGIN, "{text}"),
        MAAR_LOG_DEBUG => tracing::debug!(target: PLUGIN, "{text}"),
        _ => tracing::trace!(target: PLUGIN, "{text}"),
    });
}
