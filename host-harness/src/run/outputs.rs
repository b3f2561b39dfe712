//! The files that a run is asked for: checked before it starts, and gathered when it ends.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use maar_host::output::{Output, Reservation};
use maar_host::{Profile, Stats};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::Args;

#[derive(Default)]
pub(super) struct Outputs {
    stats: Option<(Parts, Target)>,
    profile: Option<Parts>,
    /// The trace and the timeline, which the processes write themselves.
    streamed: Vec<(PathBuf, Reservation)>,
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
            let target = Target::open(path).with_context(|| cant_write(path))?;
            outputs.stats = Some((Parts::new("MAAR_STATS", command)?, target));
        }
        if args.profile {
            outputs.profile = Some(Parts::new("MAAR_PROFILE", command)?);
        }
        for (variable, path) in [("MAAR_RECORD", &args.record), ("MAAR_TIMELINE", &args.timeline)] {
            if let Some(path) = path {
                let (path, reservation) = reserve(path).with_context(|| cant_write(path))?;
                command.env(variable, &path);
                outputs.streamed.push((path, reservation));
            }
        }
        Ok(outputs)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.stats.is_none() && self.profile.is_none() && self.streamed.is_empty()
    }

    pub(super) fn finish(self) -> Result<()> {
        for (path, _) in self.streamed.iter().filter(|(_, name)| !name.is_claimed()) {
            let written = if path.exists() { "is still the old file" } else { "wasn't written" };
            eprintln!(
                "maar: {} {written}, as no process opened a GPU through Maar. \
                 Does the program compile for vulkan or cuda?",
                path.display()
            );
        }
        if let Some(parts) = self.profile {
            let mut total = Profile::default();
            parts.for_each(|part| total.merge(&part))?;
            writeln!(io::stderr(), "{}", total.to_string().trim_end())
                .context("can't print the profile")?;
        }
        if let Some((parts, target)) = self.stats {
            let mut total = Stats::default();
            parts.for_each(|part| total.merge(&part))?;
            let text = serde_json::to_string_pretty(&total)? + "\n";
            target.write(text.as_bytes()).context("can't write the counters")?;
        }
        Ok(())
    }
}

/// Holds a file's name for the first process to open a device. An old file stays until then.
fn reserve(path: &Path) -> Result<(PathBuf, Reservation)> {
    let is_new = !path.exists();
    ensure!(is_new || path.is_file(), "it is not a regular file");
    // This shows that it can be written, and follows a link that leads nowhere yet.
    File::options().append(true).create(true).open(path)?;
    let path = path.canonicalize()?;
    if is_new {
        fs::remove_file(&path)?;
    }
    let reservation = Reservation::new(&path)?;
    Ok((path, reservation))
}

/// Where the counters go.
enum Target {
    /// They follow the command's own output, as on /dev/stdout.
    Stream(File),
    File(Output),
}

impl Target {
    fn open(path: &Path) -> io::Result<Self> {
        let is_stream =
            path.metadata().is_ok_and(|file| !file.is_file() || maar_os::files::is_open(&file));
        match is_stream {
            true => File::options().append(true).open(path).map(Self::Stream),
            false => Output::open(path).map(Self::File),
        }
    }

    fn write(self, text: &[u8]) -> io::Result<()> {
        match self {
            Self::Stream(mut file) => file.write_all(text),
            Self::File(output) => output.replace(text),
        }
    }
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
