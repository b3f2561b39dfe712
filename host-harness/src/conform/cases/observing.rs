//! The extensions "maar.command_log" and "maar.timestamps".

use maar_os::system::monotonic_ns;
use std::ffi::{c_char, c_void};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use maar_host::abi::*;
use serde_json::Value;

use super::row;
use crate::conform::api::{Device, output, string};
use crate::conform::kernels::AXPY;
use crate::conform::outcome::{Outcome, optional, refused};

cases!(Device:
    the_command_log_gives_each_batch_as_json,
    work_starts_without_being_asked,
    spans_arrive_by_the_wait,
    marks_lie_on_the_monotonic_clock,
);

/// How far a device's clock may be from the host's.
const CLOCK_SLACK_NS: u64 = 50_000_000;

/// What a sink has received. It is leaked, so that a late call finds it and can be reported.
struct Inbox<T>(Mutex<Vec<T>>);

impl<T> Inbox<T> {
    fn new() -> &'static Inbox<T> {
        Box::leak(Box::new(Inbox(Mutex::new(Vec::new()))))
    }

    fn context(&'static self) -> *mut c_void {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    fn put(&self, item: T) {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).push(item);
    }

    fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner()))
    }
}

fn log_commands(device: Device, inbox: Option<&'static Inbox<Value>>, flags: u32) -> Outcome {
    unsafe extern "C" fn sink(inbox: *mut c_void, json: *const c_char) {
        // SAFETY: the context is the inbox, and the ABI promises a string.
        let (inbox, json) = unsafe { (&*inbox.cast::<Inbox<Value>>(), string(json)) };
        inbox.put(serde_json::from_str(&json).unwrap_or(Value::String(json)));
    }
    let (sink, context) =
        (inbox.map(|_| sink as _), inbox.map_or(std::ptr::null_mut(), Inbox::context));
    // SAFETY: that is the extension's table, and the inbox lives for ever.
    optional(unsafe {
        let table: MaarCommandLogExtension = device.module.extension(c"maar.command_log")?;
        call!(table, set_sink(device.handle, sink, context, flags))
    })
}

/// A fill, a copy and, if the device takes programs, a launch, and a wait for them.
fn work(device: Device) -> Outcome<bool> {
    let buffer = device.allocate(1 << 16, 0)?;
    device.fill(buffer, 0, 1 << 16, 1)?;
    device.copy(buffer, buffer, &row(0, 4096, 4096))?;
    let format = device.formats()?.first().copied();
    if let Some(format) = format {
        device.run(&device.load(&AXPY, format)?.1.axpy([(buffer, 0); 3], 100, 2, 1))?;
    }
    device.sync().map(|()| format.is_some())
}

fn the_command_log_gives_each_batch_as_json(device: Device) -> Outcome {
    let inbox = Inbox::new();
    for flags in [0, MAAR_COMMAND_LOG_DRIVER] {
        log_commands(device, Some(inbox), flags)?;
        let launched = work(device)?;
        let commands = inbox.take();
        let find = |op: &str| commands.iter().find(|command| command["op"] == op);
        if let Some(other) = commands.iter().find(|command| !command["op"].is_string()) {
            check!(false, "the log holds {other}, which is no object with an \"op\"");
        }
        check!(
            commands.first().is_some_and(|first| first["op"] == "batch"),
            "no batch comes first"
        );
        check!(
            find("fill").is_some() && find("copy").is_some(),
            "the log lacks the fill or the copy"
        );
        check!(flags != 0 || find("driver").is_none(), "the log has driver calls, unasked");
        let launch = find("dispatch").map(|launch| (&launch["kernel"], &launch["grid"]));
        let expected = (&Value::from("axpy"), &Value::from([2, 1, 1]));
        check_eq!(launch, launched.then_some(expected), "the logged launch");
    }
    log_commands(device, None, 0)?;
    work(device)?;
    check!(inbox.take().is_empty(), "the sink was called after it was removed");
    Ok(())
}

fn work_starts_without_being_asked(device: Device) -> Outcome {
    let inbox = Inbox::new();
    log_commands(device, Some(inbox), 0)?;
    let buffer = device.allocate(4096, 0)?;
    let (mut fills, deadline) = (0, Instant::now() + Duration::from_secs(10));
    (0..3).try_for_each(|part| device.fill(buffer, part * 1024, 512, part as u8))?;
    while fills < 3 {
        check!(Instant::now() < deadline, "recorded work was not submitted within 10 s");
        std::thread::sleep(Duration::from_millis(1));
        fills += inbox.take().iter().filter(|command| command["op"] == "fill").count();
    }
    Ok(())
}

fn timestamps(device: Device) -> Outcome<MaarTimestampsExtension> {
    // SAFETY: that is the extension's table.
    unsafe { device.module.extension(c"maar.timestamps") }
}

fn spans_arrive_by_the_wait(device: Device) -> Outcome {
    /// The kind, name, beginning and end.
    type Span = (u32, String, u64, u64);
    unsafe extern "C" fn sink(inbox: *mut c_void, span: *const MaarSpan) {
        // SAFETY: the context is the inbox, and the ABI promises a span that has a name.
        unsafe {
            let (inbox, span) = (&*inbox.cast::<Inbox<Span>>(), &*span);
            inbox.put((span.kind, string(span.name), span.begin_ns, span.end_ns));
        }
    }
    let (table, inbox) = (timestamps(device)?, Inbox::<Span>::new());
    // SAFETY: the inbox lives for ever.
    let set_sink = |sink| unsafe { call!(table, set_sink(device.handle, sink, inbox.context())) };
    optional(set_sink(Some(sink)))?;
    let earliest = monotonic_ns().saturating_sub(CLOCK_SLACK_NS);
    let launched = work(device)?;
    let (spans, latest) = (inbox.take(), monotonic_ns() + CLOCK_SLACK_NS);
    for (_, name, begin, end) in &spans {
        let times = [earliest, *begin, *end, latest];
        check!(times.is_sorted(), "the span of {name:?} is not within its calls: {times:?}");
    }
    let count =
        |kind, name: &str| spans.iter().filter(|span| span.0 == kind && span.1 == name).count();
    check_eq!(count(MAAR_SPAN_KERNEL, "axpy"), usize::from(launched), "spans of the kernel");
    check!(count(MAAR_SPAN_COPY, "copy") > 0, "the copy has no span");
    set_sink(None)?;
    work(device)?;
    check!(inbox.take().is_empty(), "the sink was called after it was removed");
    Ok(())
}

fn marks_lie_on_the_monotonic_clock(device: Device) -> Outcome {
    let table = timestamps(device)?;
    // SAFETY: the output is writable.
    let mark = || output(|out| unsafe { call!(table, mark(device.handle, out)) });
    // SAFETY: as above.
    let time = |mark| output(|out| unsafe { call!(table, mark_time(device.handle, mark, out)) });
    let buffer = device.allocate(1 << 20, 0)?;
    let earliest = monotonic_ns().saturating_sub(CLOCK_SLACK_NS);
    let first = optional(mark())?;
    device.fill(buffer, 0, 1 << 20, 1)?;
    let second = mark()?;
    let (end, begin) = (optional(time(second))?, time(first)?);
    let times = [earliest, begin, end, monotonic_ns() + CLOCK_SLACK_NS];
    check!(times.is_sorted(), "two marks are not in order between their calls: {times:?}");
    check_eq!(time(first)?, begin, "a mark's time, asked again");
    refused(time(u64::MAX), MAAR_INVALID_HANDLE, "a mark that was never made")
}
