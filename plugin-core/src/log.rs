//! Forwards this plugin's own copy of `tracing` to the host's log callback.

use crate::abi::{self, MaarModuleDesc};
use crate::callback::{Context, c_text};
use parking_lot::RwLock;
use std::ffi::{c_char, c_void};
use std::fmt::Write;
use tracing::field::Field;
use tracing::{Event, Level, Metadata, span};

type Callback = unsafe extern "C" fn(*mut c_void, u32, *const c_char);

static SINK: RwLock<Option<(Callback, Context, u32)>> = RwLock::new(None);

pub(crate) fn install() {
    _ = tracing::subscriber::set_global_default(Forwarder);
    // The default hook prints. An entry reports its panic, and this covers our own threads.
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}

/// # Safety
/// The callback and its context are valid until `disconnect`.
pub(crate) unsafe fn connect(desc: &MaarModuleDesc) {
    *SINK.write() = desc.log.map(|log| (log, Context(desc.log_context), desc.log_level));
}

pub(crate) fn disconnect() {
    *SINK.write() = None;
}

fn level_of(metadata: &Metadata) -> u32 {
    match *metadata.level() {
        Level::ERROR => abi::MAAR_LOG_ERROR,
        Level::WARN => abi::MAAR_LOG_WARN,
        Level::INFO => abi::MAAR_LOG_INFO,
        Level::DEBUG => abi::MAAR_LOG_DEBUG,
        Level::TRACE => abi::MAAR_LOG_TRACE,
    }
}

struct Forwarder;

impl tracing::Subscriber for Forwarder {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> tracing::subscriber::Interest {
        // The level can change when the module starts again.
        tracing::subscriber::Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && SINK.read().is_some_and(|(_, _, level)| level_of(metadata) <= level)
    }

    fn event(&self, event: &Event) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        if let Some((log, context, _)) = *SINK.read() {
            // SAFETY: the promise of `connect`; the lock keeps `disconnect` waiting.
            unsafe { log(context.get(), level_of(event.metadata()), c_text(&text).as_ptr()) };
        }
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
