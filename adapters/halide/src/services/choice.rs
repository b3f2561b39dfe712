//! Which device a call asks for.

use super::call::HalideCall;
use crate::abi::error::{Error, Result, bail};
use crate::abi::types::UserContext;
use maar_host::Properties;
use parking_lot::Mutex;
use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Halide's number for no device in particular.
const ANY: i32 = -1;

thread_local! {
    static CHOSEN: Cell<i32> = const { Cell::new(ANY) };
}

/// The user context and the device of each running pipeline whose thread chose one, so that
/// Halide's worker threads follow.
static PIPELINES: Mutex<Vec<(usize, i32)>> = Mutex::new(Vec::new());
static PIPELINE_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Chooses this thread's device.
pub(crate) fn choose(index: i32) {
    CHOSEN.set(index);
}

#[inline]
pub(crate) fn begin_pipeline(user_context: UserContext) {
    if !user_context.is_null() && CHOSEN.get() != ANY {
        let mut pipelines = PIPELINES.lock();
        pipelines.push((user_context.addr(), CHOSEN.get()));
        PIPELINE_COUNT.store(pipelines.len(), Relaxed);
    }
}

#[inline]
pub(crate) fn end_pipeline(user_context: UserContext) {
    if PIPELINE_COUNT.load(Relaxed) != 0 && CHOSEN.get() != ANY {
        let mut pipelines = PIPELINES.lock();
        if let Some(at) = pipelines.iter().position(|p| p.0 == user_context.addr()) {
            pipelines.swap_remove(at);
            PIPELINE_COUNT.store(pipelines.len(), Relaxed);
        }
    }
}

impl HalideCall {
    /// The number that the thread, its pipeline or Halide's runtime asks for.
    #[inline]
    pub(crate) fn requested_device(&self) -> i32 {
        if CHOSEN.get() != ANY {
            return CHOSEN.get();
        }
        if PIPELINE_COUNT.load(Relaxed) != 0
            && let Some(pipeline) =
                PIPELINES.lock().iter().find(|p| p.0 == self.user_context.addr())
        {
            return pipeline.1;
        }
        match self.interface.runtime().and_then(|runtime| runtime.get_gpu_device) {
            // SAFETY: the context is the one that this runtime passed.
            Some(get) => unsafe { get(self.user_context) },
            None => variable().ok().flatten().unwrap_or(ANY),
        }
    }

    /// The index of the device that a number stands for.
    pub(crate) fn resolve_device(&self, requested: i32, devices: &[Properties]) -> Result<usize> {
        let api = self.api();
        if devices.is_empty() {
            let message = format!("no device was found. Is a {} driver installed?", api.title());
            return Err(Error::new(maar_plugin_abi::MAAR_NO_DEVICE, message));
        }
        // Halide reads any text as a number.
        if let Err(text) = variable() {
            bail!("HL_GPU_DEVICE is {text:?}, not a number; {}", choices(devices));
        }
        let default = api.default_device(self.user_context, devices)?;
        match usize::try_from(requested) {
            _ if requested == ANY => Ok(default),
            Ok(index) if index < devices.len() => Ok(index),
            _ => bail!(
                "there is no device {requested} (from HL_GPU_DEVICE, halide_set_gpu_device or \
                 the thread's choice); {}",
                choices(devices)
            ),
        }
    }
}

fn variable() -> Result<Option<i32>, String> {
    super::settings::environment("HL_GPU_DEVICE")
        .map(|text| text.parse().map_err(|_| text))
        .transpose()
}

pub(crate) fn choices(devices: &[Properties]) -> String {
    let describe = |(index, device): (usize, &Properties)| {
        format!("{index}: {} ({})", device.name(), device.get("type").unwrap_or("other"))
    };
    let list: Vec<_> = devices.iter().enumerate().map(describe).collect();
    format!("the devices are {}", list.join(", "))
}
