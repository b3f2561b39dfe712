//! `cargo xtask test`: every check and test.

use std::ffi::OsString;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, bail, ensure};

use crate::process::{both, run, run_validated};
use crate::{cargo, drivers, root, setup};

const STAGES: [&str; 3] = ["lint", "rust", "python"];

const DEBIAN_PACKAGES: [&str; 8] = [
    "git",
    "glslang-tools",
    "libvulkan-dev",
    "make",
    "mesa-vulkan-drivers",
    "pkgconf",
    "spirv-tools",
    "vulkan-validationlayers",
];

fn prepare() -> Result<()> {
    let install = || {
        setup::debian_packages(&DEBIAN_PACKAGES)?;
        setup::python_packages("test")?;
        drivers::install();
        setup::oldest_halide()
    };
    both(install, || run(&mut cargo("build --locked --workspace --all-targets")))?;
    // Otherwise each test would compile the shim into a cache folder of its own.
    let shim = crate::target_dir().join("debug/libmaar_tvm.so");
    run(python("python/maar/_tvm_shim.py adapters/tvm/shim.cc").arg(shim))
}

pub(crate) fn python(arguments: &str) -> Command {
    let mut python = setup::python(arguments);
    // The tests then use this checkout's build, and insist on the validation layer.
    python.current_dir(root()).env_remove("MAAR_LIBRARY_DIR");
    python.env("CARGO_TARGET_DIR", crate::target_dir());
    python
}

/// Hides the other drivers: snapshots and limits in the tests are lavapipe's.
fn with_lavapipe(mut command: Command) -> Result<Command> {
    let manifest = setup::lavapipe_manifest()?;
    command.env("VK_DRIVER_FILES", &manifest).env("VK_ICD_FILENAMES", &manifest);
    Ok(command)
}

/// The steps so far. A failure doesn't stop later steps, so one run shows all that is wrong.
#[derive(Default)]
struct Report {
    lines: Vec<String>,
    failures: usize,
}

impl Report {
    fn step(&mut self, name: &str, work: impl FnOnce() -> Result<()>) {
        let start = Instant::now();
        let outcome = match work() {
            Ok(()) => "ok".to_owned(),
            Err(error) => {
                self.failures += 1;
                format!("FAILED: {error:#}")
            }
        };
        self.lines.push(format!("{name:<16}{:>5} s  {outcome}", start.elapsed().as_secs()));
    }

    fn finish(self) -> Result<()> {
        println!("\n{}", self.lines.join("\n"));
        ensure!(self.failures == 0, "{} of {} steps failed", self.failures, self.lines.len());
        Ok(())
    }
}

pub(crate) fn on_lavapipe(stages: &[OsString]) -> Result<()> {
    if let Some(unknown) = stages.iter().find(|stage| !STAGES.iter().any(|known| stage == known)) {
        bail!(
            "there is no stage {unknown:?}; choose from {}, or --gpu or --drivers alone",
            STAGES.join(", ")
        );
    }
    let wanted = |name: &str| stages.is_empty() || stages.iter().any(|stage| stage == name);

    let mut report = Report::default();
    report.step("set up, build", prepare);
    if report.failures > 0 {
        return report.finish();
    }
    if wanted("lint") {
        report.step("rustfmt", || {
            setup::rust_linters()?;
            run(&mut cargo("fmt --all --check"))
        });
        report.step("clippy", || {
            run(&mut cargo("clippy --locked --workspace --all-targets -- --deny warnings"))
        });
        report.step("cargo deny", || {
            run(&mut setup::cargo_deny("--locked check licenses sources bans")?)
        });
        report.step("ruff check", || run(&mut python("-m ruff check")));
        report.step("ruff format", || run(&mut python("-m ruff format --check")));
        report.step("mypy", || run(&mut python("-m mypy")));
    }
    if wanted("rust") {
        report.step("Rust tests", || {
            let mut tests = with_lavapipe(cargo("test --locked --workspace --no-fail-fast"))?;
            // Debian's validation layer keeps all devices in one map with no lock, so a test that
            // opens one could crash another's call.
            tests.env("RUST_TEST_THREADS", "1");
            run_validated(setup::activate(&mut tests))
        });
    }
    if wanted("python") {
        report.step("Python tests", || {
            let pytest = python("-m pytest -n auto --dist loadfile --durations 10");
            run_validated(&mut with_lavapipe(pytest)?)
        });
    }
    report.finish()
}

pub(crate) fn on_gpu() -> Result<()> {
    prepare()?;
    run_validated(&mut python("-m pytest --gpu -m gpu"))
}

pub(crate) fn on_each_driver() -> Result<()> {
    prepare()?;
    let pytest = python("-m pytest tests/drivers --drivers -n auto --dist loadgroup");
    run_validated(&mut with_lavapipe(pytest)?)
}
