//! Installs what a command needs and the machine lacks.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{command, prepend, run, succeeds};
use crate::{cargo, root, target_dir};

const CARGO_DENY: &str = "0.19.0";
const OLDEST_HALIDE: &str = "19.0.0";
/// Byte-compiling every module would take longer than the download.
const PIP_INSTALL: &str = "-m pip install --quiet --disable-pip-version-check --no-compile";

pub(crate) fn debian_packages(names: &[&str]) -> Result<()> {
    if !succeeds(&mut command("apt-get", "--version")) {
        eprintln!("This isn't Debian. Install the likes of these yourself: {}", names.join(" "));
        return Ok(());
    }
    let installed = |name: &str| {
        let status =
            command("dpkg-query", "--show --showformat=${db:Status-Status}\\n").arg(name).output();
        status.is_ok_and(|status| status.stdout.starts_with(b"installed"))
    };
    let missing: Vec<_> = names.iter().filter(|name| !installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let is_root = command("id", "-u").output()?.stdout == b"0\n";
    let apt_get = |arguments: &str| {
        let line = format!("DEBIAN_FRONTEND=noninteractive apt-get -qq {arguments}");
        command(if is_root { "env" } else { "sudo" }, &line)
    };
    // One unreachable source fails the update, though the others may have all that we need.
    if let Err(error) = run(&mut apt_get("update")) {
        eprintln!("{error:#}");
    }
    run(apt_get("install -y --no-install-recommends -o DPkg::Lock::Timeout=120").args(missing))
        .context("can't install Debian packages; run that command as root, then try again")
}

/// The manifests of the installed Vulkan drivers.
fn vulkan_manifests() -> impl Iterator<Item = PathBuf> {
    let folders = ["/etc", "/usr/share", "/usr/local/share"];
    let folders = folders.into_iter().flat_map(|top| fs::read_dir(format!("{top}/vulkan/icd.d")));
    folders.flatten().flatten().map(|entry| entry.path())
}

/// Installs the Vulkan loader, and lavapipe where there is no driver.
pub(crate) fn vulkan_driver() -> Result<()> {
    let named = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].into_iter().find_map(std::env::var_os);
    if named.is_some() || vulkan_manifests().next().is_some() {
        debian_packages(&["libvulkan1"])
    } else {
        debian_packages(&["libvulkan1", "mesa-vulkan-drivers"])
    }
}

pub(crate) fn lavapipe_manifest() -> Result<PathBuf> {
    let names = [format!("lvp_icd.{}.json", std::env::consts::ARCH), "lvp_icd.json".to_owned()];
    let found = vulkan_manifests().find(|path| names.iter().any(|name| path.ends_with(name)));
    found.context("lavapipe, Mesa's Vulkan driver for the CPU, is not installed")
}

fn venv() -> PathBuf {
    target_dir().join("venv")
}

/// Gives a command the virtual environment's programs.
pub(crate) fn activate(command: &mut Command) -> &mut Command {
    // A folder that can't be in PATH costs only the tools that are looked up there.
    let _ = prepend(command, "PATH", &venv().join("bin"));
    command
}

/// The virtual environment's Python.
pub(crate) fn python(arguments: &str) -> Command {
    let mut python = command(venv().join("bin/python"), arguments);
    activate(&mut python);
    python
}

/// Makes the virtual environment, and installs xtask/requirements/`list`.txt into it.
pub(crate) fn python_packages(list: &str) -> Result<()> {
    if !succeeds(&mut python("-m pip --version")) {
        if !succeeds(command("python3", "-c").arg("import ensurepip")) {
            debian_packages(&["python3-venv"])?;
        }
        run(command("python3", "-m venv --clear").arg(venv()))?;
    }
    let requirements = root().join(format!("xtask/requirements/{list}.txt"));
    // When all is there, this takes a second and no network.
    run(python(PIP_INSTALL).arg("-r").arg(requirements))
}

/// Installs the oldest supported Halide into a folder of its own, where the tests look for it.
pub(crate) fn oldest_halide() -> Result<()> {
    let folder = target_dir().join("halide-19");
    if folder.join(format!("halide-{OLDEST_HALIDE}.dist-info")).is_dir() {
        return Ok(());
    }
    let mut pip = python(&format!("{PIP_INSTALL} --no-deps --upgrade"));
    run(pip.arg(format!("halide=={OLDEST_HALIDE}")).arg("--target").arg(folder))
}

pub(crate) fn rust_linters() -> Result<()> {
    if !succeeds(&mut cargo("fmt --version")) || !succeeds(&mut cargo("clippy --version")) {
        run(&mut command("rustup", "component add rustfmt clippy"))?;
    }
    Ok(())
}

/// Returns `cargo deny`, installing it if need be: prebuilt where micromamba can fetch it.
pub(crate) fn cargo_deny(arguments: &str) -> Result<Command> {
    let tools = target_dir().join("tools");
    let deny = |arguments: &str| {
        let mut deny = cargo(&format!("deny {arguments}"));
        prepend(&mut deny, "PATH", &tools.join("bin")).map(|()| deny)
    };
    if !succeeds(&mut deny("--version")?) {
        let create =
            format!("create --quiet --yes -c conda-forge cargo-deny={CARGO_DENY} --prefix");
        if !succeeds(command("micromamba", &create).arg(&tools)) {
            let install = format!("install --locked --debug cargo-deny@{CARGO_DENY} --root");
            run(command("cargo", &install).arg(&tools))?;
        }
    }
    deny(arguments)
}
