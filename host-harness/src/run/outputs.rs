//! The files that a run is asked for: checked before it starts, and gathered when it ends.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use maar_host::{Profile, Stats};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::Args;

#[derive(Default)]
pub(super) struct Outputs {
    stats: Option<(Parts, File)>,
    profile: Option<Parts>,
    /// The trace and the timeline, which the processes write themselves.
    streamed: Vec<PathBuf>,
}

impl Outputs {
    /// A file that can't be written is an error now, not after a long run.
    pub(super) fn prepare(args: &Args, command: &mut Command) -> Result<Self> {
        let cant_write = |path: &Path| format!("can't write {}", path.display());
        let named = [&args.stats, &args.record, &args.timeline].into_iter().flatten();
        let named = named.map(std::path::absolute).collect::<Result<Vec<_>, _>>()?;
        for (index, path) in named.iter().enumerate() {
            ensure!(!named[..index].contains(path), "two options name {}", path.display());
        }

        let mut outputs = Self::default();
        if let Some(path) = &args.stats {
            // Appending lets it follow the command's output, should it be /dev/stdout.
            let file =
                File::create(path).and_then(|_first| File::options().append(true).open(path));
            let file = file.with_context(|| cant_write(path))?;
            outputs.stats = Some((Parts::new("MAAR_STATS", command)?, file));
        }
        if args.profile {
            outputs.profile = Some(Parts::new("MAAR_PROFILE", command)?);
        }
        for (variable, path) in [("MAAR_RECORD", &args.record), ("MAAR_TIMELINE", &args.timeline)] {
            if let Some(path) = path {
                let path = vacate(path).with_context(|| cant_write(path))?;
                command.env(variable, &path);
                outputs.streamed.push(path);
            }
        }
        Ok(outputs)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.stats.is_none() && self.profile.is_none() && self.streamed.is_empty()
    }

    pub(super) fn finish(self) -> Result<()> {
        for path in self.streamed.iter().filter(|path| !path.exists()) {
            eprintln!(
                "maar: {} wasn't written, as no process opened a GPU through Maar. \
                 Does the program compile for vulkan or cuda?",
                path.display()
            );
        }
        if let Some(parts) = self.profile {
            let mut total = Profile::default();
            parts.for_each(|part| total.merge(&part))?;
            eprintln!("{}", total.to_string().trim_end());
        }
        if let Some((parts, mut file)) = self.stats {
            let mut total = Stats::default();
            parts.for_each(|part| total.merge(&part))?;
            let text = serde_json::to_string_pretty(&total)? + "\n";
            file.write_all(text.as_bytes()).context("can't write the counters")?;
        }
        Ok(())
    }
}

/// Frees a file's name, which the first process to open a device then takes.
fn vacate(path: &Path) -> Result<PathBuf> {
    ensure!(!path.exists() || path.is_file(), "it is not a regular file");
    File::create(path)?;
    let path = path.canonicalize()?;
    fs::remove_file(&path)?;
    Ok(path)
}

/// A private folder in which each process leaves one JSON file.
struct Parts(TempDir);

impl Parts {
    fn new(variable: &str, command: &mut Command) -> Result<Self> {
        let folder = TempDir::with_prefix("maar-run-").context("can't make a temporary folder")?;
        command.env(variable, std::path::absolute(folder.path().join("part.json"))?);
        Ok(Self(folder))
    }

    fn for_each<T: DeserializeOwned>(self, mut visit: impl FnMut(T)) -> Result<()> {
        let gone = "the command's temporary folder is gone";
        let entries = fs::read_dir(self.0.path()).context(gone)?;
        let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
        paths.sort();
        for path in paths {
            let bytes = fs::read(&path).context(gone)?;
            // An empty file is that of a process killed before it did anything.
            if !bytes.is_empty() {
                visit(serde_json::from_slice(&bytes).context("a process left a damaged report")?);
            }
        }
        Ok(())
    }
}
