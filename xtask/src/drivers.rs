//! Installs the Vulkan drivers that the tests use beside the system's, each in a folder of its own.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{command, run};
use crate::target_dir;

const NEW_LAVAPIPE: &str = "mesa-lavapipe=26.2.3 vulkan-validation-layers";

/// Folders, and the Debian packages to unpack there. The shim stands in for AMD's kernel driver.
const UNPACKED: [(&str, &str); 2] = [
    ("swiftshader", "chromium-common"),
    ("radv", "mesa-vulkan-drivers mesa-drm-shim libdrm2 libdrm-amdgpu1"),
];

/// A driver that can't be had stops nothing here. The tests that need it fail, and the rest run.
pub(crate) fn install() {
    let warn = |name: &str, outcome: Result<()>| {
        if let Err(error) = outcome {
            eprintln!("Can't install {name}, so its tests will fail: {error:#}");
        }
    };
    warn("conda-forge's lavapipe, which takes micromamba", new_lavapipe());
    warn("Debian's SwiftShader and RADV", unpack_debians());
}

/// It has cooperative matrices, and its validation layer survives swaps.
fn new_lavapipe() -> Result<()> {
    let folder = target_dir().join("mesa");
    if folder.join("share/vulkan").is_dir() {
        return Ok(());
    }
    let create = format!("create --quiet --yes -c conda-forge {NEW_LAVAPIPE} --prefix");
    run(command("micromamba", &create).arg(folder))
}

fn unpack_debians() -> Result<()> {
    let (target, scratch) = (target_dir(), target_dir().join("apt"));
    let missing = Vec::from_iter(UNPACKED.iter().filter(|each| !target.join(each.0).is_dir()));
    if missing.is_empty() {
        return Ok(());
    }
    // With lists of its own, apt needs no root and leaves the system as it is.
    let _ = fs::remove_dir_all(&scratch);
    for folder in ["lists/partial", "cache/archives/partial", "none"] {
        fs::create_dir_all(scratch.join(folder))?;
    }
    let (release, mirror) = debian_source()?;
    let suites = [release.clone(), format!("{release}-backports")];
    let lines = suites.map(|suite| format!("deb {mirror} {suite} main\n"));
    fs::write(scratch.join("sources.list"), lines.concat())?;
    fs::write(scratch.join("newest"), "Package: *\nPin: release n=*\nPin-Priority: 500\n")?;
    fs::write(scratch.join("status"), "")?;
    let apt_get = |arguments: &str| {
        let mut apt_get = command("apt-get", &format!("-qq {arguments}"));
        for (option, file) in [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "none"),
            ("Etc::Preferences", "newest"),
            ("State::Lists", "lists"),
            ("State::Status", "status"),
            ("Cache", "cache"),
        ] {
            apt_get.arg(format!("-oDir::{option}={}", scratch.join(file).display()));
        }
        apt_get
    };
    run(&mut apt_get("update"))?;
    for (name, packages) in missing {
        let (files, tree) = (scratch.join(name), scratch.join("tree"));
        fs::create_dir(&files)?;
        run(apt_get(&format!("download {packages}")).current_dir(&files))?;
        for file in fs::read_dir(files)? {
            run(Command::new("dpkg-deb").arg("--extract").arg(file?.path()).arg(&tree))?;
        }
        fs::rename(tree, target.join(name))?;
    }
    Ok(fs::remove_dir_all(&scratch)?)
}

/// The system's release, and the mirror that it is installed from.
fn debian_source() -> Result<(String, String)> {
    let system = fs::read_to_string("/etc/os-release")?;
    let release = system.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="));
    let release = release.context("the system's release has no name")?;
    let mut list = command("apt-get", "indextargets --no-release-info --format");
    let sources = list.arg("$(RELEASE) $(REPO_URI)").output().context("can't start apt-get")?;
    let sources = String::from_utf8_lossy(&sources.stdout);
    let mirror = sources.lines().find_map(|line| line.strip_prefix(release)?.strip_prefix(' '));
    Ok((release.into(), mirror.with_context(|| format!("apt has no source for {release}"))?.into()))
}
