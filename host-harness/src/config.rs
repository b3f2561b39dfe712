//! `maar config`: the flags that build a C or C++ program against Maar.

use std::path::Path;

use anyhow::{Context, Result};

use crate::{Verdict, installation};

/// The flags work at any place in a link line. Halide's runtime needs the last two.
const LIBS: &str = "-Wl,--push-state,--no-as-needed -lmaar -Wl,--pop-state -ldl -pthread";

/// Print the compiler and linker flags for ahead-of-time pipelines and the C API
#[derive(clap::Args)]
#[group(required = true, multiple = true)]
#[command(after_help = "\
Example, with a Halide runtime that was generated without a GPU feature:
  c++ main.cpp blur.a runtime.a $(maar config --cflags --libs) -o app")]
pub(crate) struct Args {
    /// Print the flags that find Maar's headers
    #[arg(long)]
    cflags: bool,
    /// Print the flags that link libmaar.so, and find it again at run time
    #[arg(long)]
    libs: bool,
    /// Print the installation's folder, for CMAKE_PREFIX_PATH
    #[arg(long, conflicts_with_all = ["cflags", "libs"])]
    prefix: bool,
}

pub(crate) fn main(args: Args) -> Result<Verdict> {
    let mut flags = Vec::new();
    if args.prefix {
        let prefix = installation::prefix()?;
        flags.push(
            prefix.context("a checkout has no prefix. Install Maar first.")?.display().to_string(),
        );
    }
    if args.cflags {
        flags.extend(installation::include_dirs()?.iter().map(|dir| format!("-I{}", quote(dir))));
    }
    if args.libs {
        let dir = quote(&installation::library_dir()?);
        flags.push(format!("-L{dir} -Wl,-rpath,{dir} {LIBS}"));
    }
    println!("{}", flags.join(" "));
    Ok(Verdict::Passed)
}

/// Escapes as pkg-config does, so that make, `eval` and `shlex` read a path with spaces.
fn quote(path: &Path) -> String {
    let mut quoted = String::new();
    for character in path.to_string_lossy().chars() {
        if " \t\n\"'\\$`&|;<>()*?[]#!{}".contains(character) {
            quoted.push('\\');
        }
        quoted.push(character);
    }
    quoted
}
