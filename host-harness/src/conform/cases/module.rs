//! The module's lifetime. Each case finds it stopped.

use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use maar_host::abi::*;

use super::{in_parallel, pattern};
use crate::conform::api::{Module, raw_settings, string};
use crate::conform::kernels::AXPY;
use crate::conform::outcome::{Outcome, refused};

cases!(Stopped:
    the_table_names_its_plugin_and_build,
    entries_need_a_use,
    uses_are_counted_and_a_release_too_many_is_an_error,
    buffers_and_programs_keep_the_module_running,
    the_last_release_closes_devices_and_frees_threads,
    the_log_keeps_to_its_level_and_ends_with_the_module,
    threads_may_start_and_stop_the_module_at_once,
);

fn the_table_names_its_plugin_and_build(module: Module) -> Outcome {
    // SAFETY: both are strings, by the ABI.
    let (name, build_id) = unsafe { (string(module.table.name), string(module.table.build_id)) };
    check!(!name.is_empty() && name == name.to_lowercase(), "the name {name:?} is not lower-case");
    check!(!build_id.is_empty(), "the build id is empty");
    // SAFETY: the name is a string.
    let found = module.table.get_extension.map(|get| unsafe { get(c"no.such.table".as_ptr()) });
    check!(found.is_none_or(|table| table.is_null()), "an unknown extension is not null");
    Ok(())
}

fn entries_need_a_use(module: Module) -> Outcome {
    refused(module.device_count(), MAAR_INVALID_STATE, "device_count without a use")?;
    refused(module.describe(module.index), MAAR_INVALID_STATE, "describe_device without a use")?;
    refused(module.open(&[]), MAAR_INVALID_STATE, "open_device without a use")
}

fn uses_are_counted_and_a_release_too_many_is_an_error(module: Module) -> Outcome {
    for _ in 0..2 {
        module.take_use()?;
        module.take_use()?;
        check_eq!(module.uses(), 2, "uses after two were taken");
        module.release_use()?;
        check_eq!(module.uses(), 1, "uses after one was released");
        module.release_use()?;
        refused(module.release_use(), MAAR_INVALID_STATE, "a release too many")?;
        check_eq!(module.uses(), 0, "uses after a release too many");
    }
    Ok(())
}

fn buffers_and_programs_keep_the_module_running(module: Module) -> Outcome {
    module.take_use()?;
    let device = module.open(&[])?;
    let bytes = pattern(100, 1);
    let buffer = device.upload(&bytes)?;
    let view = device.view(buffer, 0, 100)?;
    let program =
        device.formats()?.first().map(|&format| device.load(&AXPY, format)).transpose()?;
    let held = 2 + u64::from(program.is_some());
    module.release_use()?;
    check_eq!(module.uses(), held, "uses held by a buffer, a view and any program");
    refused(module.release_use(), MAAR_INVALID_STATE, "releasing a buffer's use")?;
    device.free(buffer)?;
    device.holds(view, &bytes, "a view that outlived the caller's use")?;
    device.free(view)?;
    if let Some((program, _)) = program {
        device.sync()?;
        device.destroy_program(program)?;
    }
    refused(module.device_count(), MAAR_INVALID_STATE, "device_count after the last use went")
}

/// How many threads and descriptors the process has.
fn resources() -> [usize; 2] {
    let usage = maar_os::system::Usage::now();
    [usage.threads as usize, usage.files]
}

fn the_last_release_closes_devices_and_frees_threads(module: Module) -> Outcome {
    let mut previous = None;
    let mut cycle = || {
        module.take_use()?;
        let device = module.open(&[])?;
        if let Some(stale) = previous.replace(device) {
            refused(stale.flush(), MAAR_INVALID_HANDLE, "a device from before a restart")?;
        }
        let buffer = device.allocate(1 << 20, 0)?;
        device.fill(buffer, 0, 1 << 20, 1)?;
        device.free(buffer)?;
        module.release_use()
    };
    // A driver may keep some for good from its first start.
    cycle()?;
    let before = resources();
    cycle()?;
    cycle()?;
    let grown = || resources().into_iter().zip(before).any(|(now, before)| now > before);
    let deadline = Instant::now() + Duration::from_secs(2);
    while grown() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    check!(!grown(), "threads and descriptors grew from {before:?} to {:?}", resources());
    Ok(())
}

fn the_log_keeps_to_its_level_and_ends_with_the_module(module: Module) -> Outcome {
    /// A bit for each level that was sent.
    static LEVELS: AtomicU32 = AtomicU32::new(0);
    unsafe extern "C" fn log(context: *mut c_void, level: u32, _: *const c_char) {
        let right_context = context.cast_const() == (&raw const LEVELS).cast();
        LEVELS.fetch_or(if right_context { 1 << level.min(31) } else { 1 }, SeqCst);
    }
    let settings = raw_settings(&[(c"no_such_setting", c"1")]);
    let desc = MaarModuleDesc {
        size: size_of::<MaarModuleDesc>(),
        settings: settings.as_ptr(),
        setting_count: settings.len(),
        log: Some(log),
        log_context: (&raw const LEVELS).cast_mut().cast(),
        log_level: MAAR_LOG_INFO,
    };
    // SAFETY: the settings outlive the call, and the log's context is static.
    let take_use = || unsafe { call!(module.table, use_module(&desc)) };
    take_use()?;
    module.with_device(&[], |device| device.upload(&[1]).and_then(|_| device.sync()))?;
    module.release_use()?;
    let allowed = 1 << MAAR_LOG_ERROR | 1 << MAAR_LOG_WARN | 1 << MAAR_LOG_INFO;
    check!(LEVELS.swap(0, SeqCst) & !allowed == 0, "the log got a wrong level or context");

    // Only the use that starts the module applies its description.
    module.take_use()?;
    take_use()?;
    module.release_use()?;
    module.release_use()?;
    check!(LEVELS.load(SeqCst) == 0, "the log was called after its module stopped");
    Ok(())
}

fn threads_may_start_and_stop_the_module_at_once(module: Module) -> Outcome {
    in_parallel(4, |number| {
        for _ in 0..200 {
            module.take_use()?;
            check!(module.uses() > 0, "no use is counted while one is held");
            module.release_use()?;
        }
        module.take_use()?;
        let bytes = pattern(64, number as u64);
        module
            .with_device(&[], |device| device.holds(device.upload(&bytes)?, &bytes, "a buffer"))?;
        module.release_use()
    })
}
