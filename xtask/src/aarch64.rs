//! Building for aarch64 on an x86-64 machine, and testing the result under `qemu-user`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::debian::Archive;
use crate::process::{both, command, run, succeeds};
use crate::{root, setup, target_dir, test};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const CONDA_RUST: &str = "1.94.0";
/// PyPI has no Halide for aarch64 Linux, and this is the first release of Debian with one that Maar
/// serves.
const GUEST_RELEASE: &str = "trixie";
const GUEST_PACKAGES: &str = "libvulkan1 mesa-vulkan-drivers python3-halide";
const GUEST_HOSTS: [&str; 2] = ["apache-tvm", "tinygrad"];
const GUEST_PYTHON: &str = "3.13";
/// Later versions of qemu can't give a program larger pages than the machine has.
const QEMU_RELEASE: &str = "bookworm";

fn home() -> PathBuf {
    target_dir().join("aarch64")
}

/// A compiler with aarch64's standard library: the user's, or else conda-forge's.
fn rustc() -> Result<PathBuf> {
    let has_target = |rustc: &Path| {
        let folder = command(rustc, "--print target-libdir --target").arg(TARGET).output();
        folder.is_ok_and(|it| Path::new(String::from_utf8_lossy(&it.stdout).trim()).is_dir())
    };
    let own = PathBuf::from(std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    let condas = home().join("rust/bin/rustc");
    if let Some(found) = [&own, &condas].into_iter().find(|rustc| has_target(rustc)) {
        return Ok(found.clone());
    }
    if succeeds(command("rustup", "target add").arg(TARGET)) && has_target(&own) {
        return Ok(own);
    }
    let packages = ["rust", "rust-std-x86_64-unknown-linux-gnu", &format!("rust-std-{TARGET}")];
    // Its dependencies are a C compiler, and Debian's serves.
    let mut create = command("micromamba", "create --quiet --yes -c conda-forge --no-deps");
    create.args(packages.map(|name| format!("{name}={CONDA_RUST}")));
    run(create.arg("--prefix").arg(home().join("rust")))
        .with_context(|| format!("can't get Rust for aarch64; try `rustup target add {TARGET}`"))?;
    Ok(condas)
}

/// Has a command that builds the packages build them for aarch64.
pub(crate) fn cross(build: &mut Command) -> Result<&mut Command> {
    let machine = std::env::consts::ARCH;
    ensure!(machine == "x86_64", "--aarch64 is for x86-64 machines, and this is {machine}");
    setup::debian_packages(&["g++-aarch64-linux-gnu"])?;
    build.env("RUSTC", rustc()?).env("CARGO_BUILD_TARGET", TARGET);
    build.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
    Ok(build.env("CARGO_TARGET_DIR", home().join("build")).env("CXX", "aarch64-linux-gnu-g++"))
}

/// With large pages, qemu reserves no more for a library than its file's size, and the next library
/// then lands on its variables. Holes at the files' ends prevent that, and take no room.
fn pad_libraries(folder: &Path) -> Result<()> {
    let pad = "-type f ( -name *.so -o -name *.so.[0-9]* ) -exec truncate --size=+16M {} +";
    run(command("find", "").arg(folder).args(pad.split(' ')))
}

fn install_guest() -> Result<()> {
    fs::create_dir_all(home())?;
    let (qemu, system) = (home().join("qemu"), home().join("system"));
    if !qemu.is_dir() {
        Archive::open(&[QEMU_RELEASE], None)?.unpack("qemu-user-static", &qemu)?;
    }
    if !system.is_dir() {
        let archive = Archive::open(&[GUEST_RELEASE], Some("arm64"))?;
        archive.unpack_with_dependencies(GUEST_PACKAGES, &system)?;
        pad_libraries(&system)?;
        // Programs look for the loader there.
        std::os::unix::fs::symlink("usr/lib", system.join("lib"))?;
    }
    let packages = home().join("python");
    if packages.is_dir() {
        return Ok(());
    }
    let platform = "--only-binary :all: --platform manylinux_2_28_aarch64 --python-version";
    let mut pip = setup::python(&format!("{} {platform} {GUEST_PYTHON}", setup::PIP_INSTALL));
    for list in ["dist", "test"] {
        let pins = fs::read_to_string(root().join(format!("xtask/requirements/{list}.txt")))?;
        pip.args(pins.lines().filter(|pin| GUEST_HOSTS.iter().any(|host| pin.starts_with(host))));
    }
    run(pip.arg("--target").arg(&packages))?;
    pad_libraries(&packages)
}

pub(crate) fn test() -> Result<()> {
    setup::python_packages("test")?;
    let dist = home().join("dist");
    _ = fs::remove_dir_all(&dist);
    let mut build = test::python("packages/dist.py");
    cross(build.arg(&dist))?;
    both(install_guest, || run(&mut build))?;
    run(&mut test::python("-m pytest -n auto --durations 10 tests/packages/aarch64.py"))
}
