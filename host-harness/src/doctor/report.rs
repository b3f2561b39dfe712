//! Tells the findings: all of them to the file, and those that matter to the terminal.
//!
//! A step's name is on the disk before it runs, so the file shows what froze a machine.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use maar_host::Properties;

use super::finding::Finding;
use super::privacy::{Filter, is_public};
use super::traps;
use crate::Verdict;

pub(super) struct Report<'a> {
    file: File,
    path: &'a Path,
    filter: Filter,
    /// Hidden unless standard error is a terminal.
    bar: ProgressBar,
    start: Instant,
    remaining: usize,
    passed: usize,
    unsupported: usize,
    warnings: usize,
    failures: Vec<String>,
}

impl<'a> Report<'a> {
    pub(super) fn create(path: &'a Path, plugin: &Path, steps: usize) -> Result<Self> {
        let file = File::create(path).with_context(|| unwritable(path))?;
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")?;
        let mut report = Self {
            file,
            path,
            filter: Filter::new(plugin),
            bar: ProgressBar::new(steps as u64).with_style(style),
            start: Instant::now(),
            remaining: steps,
            passed: 0,
            unsupported: 0,
            warnings: 0,
            failures: Vec::new(),
        };
        let (version, machine) = (env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
        let system = maar_os::system::version();
        let build = if cfg!(debug_assertions) { ", unoptimized" } else { "" };
        report.write(&format!("maar doctor {version}{build}, on {machine} {system}\n\n"))?;
        report.bar.enable_steady_tick(Duration::from_millis(250));
        Ok(report)
    }

    fn write(&mut self, text: &str) -> Result<()> {
        self.file.write_all(text.as_bytes()).with_context(|| unwritable(self.path))
    }

    fn show(&self, text: &str) {
        self.bar.suspend(|| println!("{text}"));
    }

    pub(super) fn begin(&mut self, title: &str) -> Result<()> {
        self.bar.set_message(title.to_owned());
        self.write(&format!("{title}: "))?;
        // A pipe can't be synchronized, and needn't be.
        let _ = self.file.sync_data();
        Ok(())
    }

    pub(super) fn end(&mut self, title: &str, finding: &Finding) -> Result<()> {
        self.remaining -= 1;
        self.bar.inc(1);
        let (label, text) = match finding {
            Finding::Described { plugin, device } => return self.describe(plugin, device),
            Finding::Passed => {
                self.passed += 1;
                return self.write("ok\n");
            }
            Finding::Unsupported(what) => {
                self.unsupported += 1;
                return self.write(&format!("unsupported: {}\n", self.filter.apply(what)));
            }
            Finding::Measured(figure) => {
                self.passed += 1;
                self.show(&format!("{title:<28} {figure}"));
                return self.write(&format!("{figure}\n"));
            }
            Finding::Warning(text) => {
                self.warnings += 1;
                ("warning", text)
            }
            Finding::Failed(cause) | Finding::Stalled(cause) => {
                self.failures.push(title.to_owned());
                ("FAILED", cause)
            }
        };
        self.write(&format!("{label}: {}\n", self.filter.apply(text)))?;
        self.show(&format!("{label}: {title}: {text}"));
        Ok(())
    }

    fn describe(&mut self, plugin: &str, device: &Properties) -> Result<()> {
        self.passed += 1;
        self.write(&format!("ok\n  plugin: {}\n", self.filter.apply(plugin)))?;
        for (key, value) in device.iter().filter(|(key, _)| is_public(key)) {
            self.write(&format!("  {}\n", self.filter.apply(&format!("{key}: {value}"))))?;
        }
        self.show(&format!("Testing {}", device.name()));
        for warning in traps::known(device) {
            self.warnings += 1;
            self.write(&format!("  warning: {warning}\n"))?;
            self.show(&format!("warning: {warning}"));
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Verdict> {
        self.bar.finish_and_clear();
        let Self { passed, unsupported, warnings, remaining, .. } = self;
        let (failed, seconds) = (self.failures.len(), self.start.elapsed().as_secs());
        let mut summary = format!(
            "{passed} passed, {unsupported} unsupported, {warnings} warned, {failed} failed, in \
             {seconds} s"
        );
        if remaining > 0 {
            summary += &format!("\n{remaining} were not run, since the device doesn't work");
        }
        let list = String::from_iter(self.failures.iter().map(|title| format!("  {title}\n")));
        self.write(&format!("\n{summary}\n{list}"))?;
        println!("{summary}\nThe report is in {}", self.path.display());
        Ok(if failed == 0 { Verdict::Passed } else { Verdict::Failed })
    }
}

fn unwritable(path: &Path) -> String {
    format!("can't write the report to {}", path.display())
}
