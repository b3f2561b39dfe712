//! A trace file as checked steps.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::ProgressBar;
use maar_host::trace::{Call, Reader};

use super::model::{Model, Step};
use super::{kernels, text};

/// The most of a call's data that is in memory at once. A larger copy is made in portions.
pub(super) const PORTION: u64 = 64 << 20;

pub(super) struct Trace {
    path: PathBuf,
    reader: Reader,
    model: Model,
    data: Vec<u8>,
    bar: ProgressBar,
    /// How many calls there are, once the end was reached.
    calls: Option<u64>,
    latest: u64,
}

impl Trace {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let reader = Reader::open(path).with_context(|| shown(path))?;
        let (model, bar) = (Model::default(), text::progress("Reading", reader.progress().1));
        Ok(Self {
            path: path.to_owned(),
            reader,
            model,
            data: Vec::new(),
            bar,
            calls: None,
            latest: 0,
        })
    }

    /// Reads the whole file once, so that a bad one is refused before any of it runs.
    pub(super) fn checked(path: &Path) -> Result<Self> {
        let mut trace = Self::open(path)?;
        while trace.next()?.is_some() {}
        Ok(trace)
    }

    /// As [`checked`](Self::checked), with no progress bar.
    pub(super) fn quiet(path: &Path) -> Result<Self> {
        let mut trace = Self::open(path)?;
        trace.bar = ProgressBar::hidden();
        while trace.next()?.is_some() {}
        Ok(trace)
    }

    /// Goes back to the first call. With a label, it shows progress.
    pub(super) fn rewind(&mut self, label: Option<&'static str>) {
        self.reader.rewind();
        self.bar.finish_and_clear();
        self.bar =
            label.map_or_else(ProgressBar::hidden, |label| text::progress(label, self.calls()));
        (self.model, self.latest) = (Model::default(), 0);
    }

    pub(super) fn next(&mut self) -> Result<Option<Step>> {
        let Some(entry) = self.reader.next().transpose().with_context(|| shown(&self.path))? else {
            self.bar.finish_and_clear();
            self.calls = Some(self.latest);
            return Ok(None);
        };
        let number = entry.number;
        self.latest = number;
        self.bar.set_position(if self.calls.is_some() { number } else { self.reader.progress().0 });
        self.data.clear();
        if let Call::CreateProgram { .. } = entry.call {
            let (name, bytes) = (shown(&self.path), entry.data.len());
            ensure!(
                bytes <= PORTION,
                "{name}: call {number} claims {bytes} bytes of code; the most is {PORTION}"
            );
            if bytes <= kernels::LARGEST_CODE {
                self.reader.load(&entry.data, 0..bytes, &mut self.data).context(name)?;
            }
        }
        let step = self.model.step(entry, &self.data);
        let damaged =
            |error| anyhow!("{}: the trace is damaged: call {number} {error}", shown(&self.path));
        step.map(Some).map_err(damaged)
    }

    /// What a step's data holds of `range`.
    pub(super) fn data<'a>(&'a mut self, step: &'a Step, range: Range<u64>) -> Result<&'a [u8]> {
        if let Some(loaded) = &step.loaded {
            let within = |at: u64| loaded.len().min(at as usize);
            return Ok(&loaded[within(range.start)..within(range.end)]);
        }
        self.data.clear();
        self.data.reserve_exact(
            range.end.min(step.entry.data.len()).saturating_sub(range.start) as usize
        );
        self.reader
            .load(&step.entry.data, range, &mut self.data)
            .with_context(|| shown(&self.path))?;
        Ok(&self.data)
    }

    /// Puts a step's data in the step, so that making the call needs no file.
    pub(super) fn load_ahead(&mut self, step: &mut Step) -> Result<()> {
        let (blob, mut data) =
            (&step.entry.data, Vec::with_capacity(step.entry.data.len() as usize));
        self.reader.load(blob, 0..blob.len(), &mut data).with_context(|| shown(&self.path))?;
        step.loaded = Some(data);
        Ok(())
    }

    /// Known once the end was reached, as is [`is_unfinished`](Self::is_unfinished).
    pub(super) fn calls(&self) -> u64 {
        self.calls.unwrap_or(self.latest)
    }

    pub(super) fn is_unfinished(&self) -> bool {
        self.reader.is_unfinished()
    }

    /// A trace that merely ends between calls, as a pool's workers leave theirs, lacks nothing.
    pub(super) fn broke_off(&self) -> bool {
        self.reader.broke_off()
    }

    pub(super) fn file_bytes(&self) -> u64 {
        self.reader.progress().1
    }
}

/// A file's name may come from a stranger too.
pub(super) fn shown(path: &Path) -> String {
    text::escaped(&path.to_string_lossy())
}

pub(super) fn is_same_file(one: &Path, other: &Path) -> bool {
    let files = one.metadata().ok().zip(other.metadata().ok());
    files.is_some_and(|(one, other)| maar_os::files::is_same(&one, &other))
}
