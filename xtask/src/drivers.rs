//! Installs the Vulkan drivers that the tests use beside the system's, each in a folder of its own.

use anyhow::Result;

use crate::debian::Archive;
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
    let target = target_dir();
    let missing = Vec::from_iter(UNPACKED.iter().filter(|each| !target.join(each.0).is_dir()));
    if missing.is_empty() {
        return Ok(());
    }
    let archive = Archive::of_this_system_with_backports()?;
    missing
        .into_iter()
        .try_for_each(|(name, packages)| archive.unpack(packages, &target.join(name)))
}
