//! Streams spans to a file in the Trace Event format, which Perfetto opens.

use super::json_list::JsonList;
use crate::abi::*;
use crate::{Error, Result};
use parking_lot::Mutex;
use std::fmt::{Arguments, Display};
use std::path::{Path, PathBuf};

/// In characters. Even if all are escaped, an event then fits a page.
const LONGEST_NAME: usize = 600;
const BUFFER_BYTES: usize = 256 << 10;
/// A device's track is a thread with a number above any that the kernel gives out.
const FIRST_DEVICE_TRACK: u64 = 1 << 23;

pub(crate) struct Timeline {
    path: PathBuf,
    process: u32,
    output: Mutex<Output>,
}

struct Output {
    events: JsonList,
    failure: Option<Error>,
}

fn this_thread() -> u64 {
    thread_local!(static ID: u32 = maar_os::threads::id());
    ID.with(|&id| id.into())
}

struct Microseconds(u64);

impl Display for Microseconds {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

fn quoted(text: &str) -> serde_json::Value {
    text.char_indices().nth(LONGEST_NAME).map_or(text, |(end, _)| &text[..end]).into()
}

impl Timeline {
    pub(super) fn create(path: &Path) -> Result<Self> {
        let process = std::process::id();
        let program = std::env::current_exe().unwrap_or_default();
        let program = quoted(&program.file_name().unwrap_or_default().to_string_lossy());
        let beginning = format!(
            "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n\
             {{\"pid\":{process},\"ph\":\"M\",\"name\":\"process_name\",\"args\":{{\"name\":{program}}}}}"
        );
        let events = JsonList::create(path, &beginning)
            .map_err(|cause| Error::io("write a timeline to", path, cause))?;
        Ok(Self {
            path: path.into(),
            process,
            output: Mutex::new(Output { events, failure: None }),
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn name_device(&self, device: u64, name: &str) {
        let name = quoted(&format!("GPU: {name}"));
        let fields = format_args!(r#""ph":"M","name":"thread_name","args":{{"name":{name}}}"#);
        self.event(FIRST_DEVICE_TRACK + device, fields);
    }

    /// A call that this thread made.
    pub(super) fn call(&self, name: &str, begin_ns: u64, end_ns: u64) {
        let (ts, dur) = (Microseconds(begin_ns), Microseconds(end_ns - begin_ns));
        let fields = format_args!(r#""ph":"X","cat":"call","name":"{name}","ts":{ts},"dur":{dur}"#);
        self.event(this_thread(), fields);
    }

    pub(super) fn span(&self, device: u64, span: &MaarSpan, name: &str) {
        let (category, track) = match span.kind {
            MAAR_SPAN_KERNEL => ("kernel", FIRST_DEVICE_TRACK + device),
            MAAR_SPAN_COPY => ("copy", FIRST_DEVICE_TRACK + device),
            MAAR_SPAN_SUBMIT => ("submit", this_thread()),
            MAAR_SPAN_WAIT => ("wait", this_thread()),
            MAAR_SPAN_HOST_COPY => ("host_copy", this_thread()),
            _ => return,
        };
        let MaarSpan { begin_ns, end_ns, bytes, ticket, .. } = *span;
        let (ts, dur) = (Microseconds(begin_ns), Microseconds(end_ns.saturating_sub(begin_ns)));
        let name = quoted(name);
        let time = format_args!(r#""ts":{ts},"dur":{dur}"#);
        let args = format_args!(r#""args":{{"batch":{ticket},"bytes":{bytes}}}"#);
        self.event(
            track,
            format_args!(r#""ph":"X","cat":"{category}","name":{name},{time},{args}"#),
        );
    }

    fn event(&self, track: u64, fields: Arguments) {
        let (mut output, process) = (self.output.lock(), self.process);
        let event = format_args!(r#"{{"pid":{process},"tid":{track},{fields}}}"#);
        if output.events.push(event) >= BUFFER_BYTES {
            self.write(&mut output);
        }
    }

    /// Writes the events so far, and says if any were lost.
    pub(crate) fn flush(&self) -> Result<()> {
        let mut output = self.output.lock();
        self.write(&mut output);
        output.failure.clone().map_or(Ok(()), Err)
    }

    fn write(&self, Output { events, failure }: &mut Output) {
        // In a forked child, the file is the parent's.
        if failure.is_some() || self.process != std::process::id() {
            events.discard();
        } else if let Err(cause) = events.flush() {
            *failure = Some(Error::io("write a timeline to", &self.path, cause));
        }
    }
}
