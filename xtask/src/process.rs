//! Running other programs.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};

/// What the Khronos validation layer's messages contain.
const VALIDATION_MARKS: [&str; 4] =
    ["Validation Error", "Validation Warning", "Validation Performance Warning", "VUID-"];

/// `arguments` is split at spaces.
pub(crate) fn command(program: impl AsRef<OsStr>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace());
    // `cargo run` sets these for xtask itself. Build scripts watch some, and would rerun.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    // It also puts the debug build on the library path, ahead of any program's own run path.
    if let Some(path) = std::env::var_os("LD_LIBRARY_PATH") {
        let others =
            std::env::split_paths(&path).filter(|dir| !dir.starts_with(crate::target_dir()));
        command.env("LD_LIBRARY_PATH", std::env::join_paths(others).unwrap_or_default());
    }
    command
}

/// Puts `folder` first in the search path `name`.
pub(crate) fn prepend(command: &mut Command, name: &str, folder: &Path) -> Result<()> {
    let set = command.get_envs().find(|(key, _)| *key == name).and_then(|(_, value)| value);
    let old = set.map(OsStr::to_owned).or_else(|| std::env::var_os(name)).unwrap_or_default();
    let rest = std::env::split_paths(&old).filter(|dir| !dir.as_os_str().is_empty());
    command.env(name, std::env::join_paths([folder.to_owned()].into_iter().chain(rest))?);
    Ok(())
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    let text = announce(command);
    check(&text, command.status().with_context(|| format!("can't start `{text}`"))?)
}

/// As [`run`], but a message of the validation layer, which writes to stdout, is a failure too.
pub(crate) fn run_validated(command: &mut Command) -> Result<()> {
    let text = announce(command);
    command.env("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation").stdout(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("can't start `{text}`"))?;
    let mut messages = 0;
    for line in BufReader::new(child.stdout.take().context("no stdout")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        messages += usize::from(VALIDATION_MARKS.iter().any(|mark| line.contains(mark)));
        writeln!(std::io::stdout(), "{line}")?;
    }
    check(&text, child.wait()?)?;
    ensure!(messages == 0, "`{text}` caused {messages} validation messages");
    Ok(())
}

/// Whether a command exists and succeeds. It prints nothing.
pub(crate) fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}

/// Does two jobs at once, such as a download and a build.
pub(crate) fn both(
    first: impl FnOnce() -> Result<()> + Send,
    second: impl FnOnce() -> Result<()>,
) -> Result<()> {
    std::thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second();
        first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(second)
    })
}

fn announce(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let text = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
    eprintln!("$ {text}");
    text
}

fn check(text: &str, status: ExitStatus) -> Result<()> {
    ensure!(status.success(), "`{text}` failed ({status})");
    Ok(())
}
