//! `cargo xtask`: the project's own commands. Each installs what it needs first.

mod drivers;
mod process;
mod setup;
mod test;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Result, bail};

use process::run;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  demo [IMAGE]     Run an image pipeline under stock Halide and under Maar
  test [STAGE]...  Run every check and test on lavapipe, or only some stages:
                   lint, rust, python
  test --gpu       Run the tests that need a real GPU
  test --drivers   Run the conformance suite and the scenarios on each Vulkan driver
  bench [ARGS]...  Run the benchmarks; `bench --help` lists the choices
  sweep [TARGET]   Compare every Halide operator, and random pipelines, with the CPU
  snapshots        Rewrite snapshots/ to what the scheduler does now
  dist             Build the wheel, the source distribution and the C SDK into dist/

Debian packages come from apt-get, by sudo if need be. All else goes under target/.";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

fn target_dir() -> PathBuf {
    let chosen = std::env::var_os("CARGO_TARGET_DIR").and_then(|dir| std::path::absolute(dir).ok());
    chosen.unwrap_or_else(|| root().join("target"))
}

fn cargo(arguments: &str) -> Command {
    let mut command = process::command("cargo", arguments);
    command.current_dir(root()).env("CARGO_TARGET_DIR", target_dir());
    command
}

/// Runs a module of benches/ on a release build, in the caller's folder.
fn benchmark(module: &str, debian_packages: &[&str], arguments: &[OsString]) -> Result<()> {
    let install = || {
        setup::vulkan_driver()?;
        setup::debian_packages(debian_packages)?;
        setup::python_packages("demo")
    };
    process::both(install, || run(&mut cargo("build --locked --release")))?;
    let mut python = setup::python(&format!("-m {module}"));
    process::prepend(&mut python, "PYTHONPATH", &root().join("python"))?;
    process::prepend(&mut python, "PYTHONPATH", root())?;
    run(python.env("MAAR_LIBRARY_DIR", target_dir().join("release")).args(arguments))
}

/// On the default Vulkan device, unless MAAR_CUDA_ON says otherwise.
fn sweep(target: Option<&OsString>) -> Result<()> {
    setup::vulkan_driver()?;
    setup::python_packages("test")?;
    run(&mut cargo("build --locked"))?;
    let target = target.map_or("host-cuda-cuda_capability_86".as_ref(), OsString::as_os_str);
    let api = std::env::var_os("MAAR_CUDA_ON").unwrap_or_else(|| "vulkan".into());
    let script = |name: &str, arguments: &[&str]| {
        let mut maar = Command::new(target_dir().join("debug/maar"));
        process::prepend(&mut maar, "PYTHONPATH", &root().join("python"))?;
        maar.env("MAAR_CUDA_ON", &api).args(["run", "--"]).arg(setup::python("").get_program());
        run(maar.arg(root().join("tests/halide/sweeps").join(name)).arg(target).args(arguments))
    };
    script("operators.py", &[]).and(script("pipelines.py", &["0", "100"]))
}

fn snapshots() -> Result<()> {
    setup::debian_packages(&["libvulkan1", "mesa-vulkan-drivers", "vulkan-validationlayers"])?;
    run(&mut cargo("build --workspace"))?;
    run(cargo("test --workspace --test snapshots").env("INSTA_UPDATE", "always"))?;
    setup::python_packages("test")?;
    run(test::python("-m pytest -q tests/cuda/test_cuda_snapshots.py")
        .env("INSTA_UPDATE", "always"))
}

fn dist() -> Result<()> {
    setup::python_packages("dist")?;
    run(setup::python("packages/dist.py").current_dir(root()))
}

fn dispatch(arguments: &[OsString]) -> Result<()> {
    let rest = arguments.get(1..).unwrap_or_default();
    match arguments.first().and_then(|name| name.to_str()) {
        Some("demo") => benchmark("benches.demo", &[], rest),
        Some("bench") => benchmark("benches", &["glslang-tools", "libvulkan-dev"], rest),
        Some("test") if rest == ["--gpu"] => test::on_gpu(),
        Some("test") if rest == ["--drivers"] => test::on_each_driver(),
        Some("test") => test::on_lavapipe(rest),
        Some("sweep") if rest.len() < 2 => sweep(rest.first()),
        Some("snapshots") if rest.is_empty() => snapshots(),
        Some("dist") if rest.is_empty() => dist(),
        Some("help" | "--help" | "-h") => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("no such command.\n\n{USAGE}"),
    }
}

fn main() -> ExitCode {
    match dispatch(&std::env::args_os().skip(1).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
