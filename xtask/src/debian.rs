//! Unpacks Debian's packages into folders. With lists of its own, apt needs no root and leaves the
//! system as it is.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{command, run};
use crate::target_dir;

/// The newest packages of some suites.
pub(crate) struct Archive {
    scratch: PathBuf,
    architecture: Option<&'static str>,
}

impl Archive {
    pub(crate) fn of_this_system_with_backports() -> Result<Self> {
        let (release, _) = source()?;
        Self::open(&[&release, &format!("{release}-backports")], None)
    }

    /// For the system's architecture, unless another is named.
    pub(crate) fn open(suites: &[&str], architecture: Option<&'static str>) -> Result<Self> {
        let scratch = target_dir().join("apt");
        let _ = fs::remove_dir_all(&scratch);
        for folder in ["lists/partial", "cache/archives/partial", "none"] {
            fs::create_dir_all(scratch.join(folder))?;
        }
        let (_, mirror) = source()?;
        let lines = suites.iter().map(|suite| format!("deb {mirror} {suite} main\n"));
        fs::write(scratch.join("sources.list"), String::from_iter(lines))?;
        fs::write(scratch.join("newest"), "Package: *\nPin: release n=*\nPin-Priority: 500\n")?;
        fs::write(scratch.join("status"), "")?;
        let archive = Self { scratch, architecture };
        run(&mut archive.apt_get("update"))?;
        Ok(archive)
    }

    pub(crate) fn unpack(&self, packages: &str, folder: &Path) -> Result<()> {
        self.fetch(&format!("download {packages}"), folder)
    }

    pub(crate) fn unpack_with_dependencies(&self, packages: &str, folder: &Path) -> Result<()> {
        self.fetch(&format!("install --no-install-recommends --download-only {packages}"), folder)
    }

    /// The folder appears only when it is whole.
    fn fetch(&self, arguments: &str, folder: &Path) -> Result<()> {
        let (files, tree) = (self.scratch.join("cache/archives"), self.scratch.join("tree"));
        run(self.apt_get(arguments).current_dir(&files))?;
        for file in fs::read_dir(files)? {
            let file = file?.path();
            if file.extension().is_some_and(|kind| kind == "deb") {
                run(Command::new("dpkg-deb").arg("--extract").arg(&file).arg(&tree))?;
                fs::remove_file(file)?;
            }
        }
        Ok(fs::rename(tree, folder)?)
    }

    fn apt_get(&self, arguments: &str) -> Command {
        let mut apt_get = command("apt-get", &format!("-qq -oDebug::NoLocking=1 {arguments}"));
        for (option, file) in [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "none"),
            ("Etc::Preferences", "newest"),
            ("State::Lists", "lists"),
            ("State::Status", "status"),
            ("State::extended_states", "states"),
            ("Cache", "cache"),
        ] {
            apt_get.arg(format!("-oDir::{option}={}", self.scratch.join(file).display()));
        }
        if let Some(name) = self.architecture {
            apt_get
                .args(["Architecture", "Architectures"].map(|key| format!("-oAPT::{key}={name}")));
        }
        apt_get
    }
}

impl Drop for Archive {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.scratch);
    }
}

/// The system's release, and the mirror that it is installed from.
fn source() -> Result<(String, String)> {
    let system = fs::read_to_string("/etc/os-release")?;
    let release = system.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="));
    let release = release.context("the system's release has no name")?;
    let mut list = command("apt-get", "indextargets --no-release-info --format");
    let sources = list.arg("$(RELEASE) $(REPO_URI)").output().context("can't start apt-get")?;
    let sources = String::from_utf8_lossy(&sources.stdout);
    let mirror = sources.lines().find_map(|line| line.strip_prefix(release)?.strip_prefix(' '));
    Ok((release.into(), mirror.with_context(|| format!("apt has no source for {release}"))?.into()))
}
