//! `maar config`: the flags that build a C or C++ program against Maar.

use std::path::Path;

use anyhow::Result;

use crate::{Verdict, installation};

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
}

pub(crate) fn main(args: Args) -> Result<Verdict> {
    let mut flags = Vec::new();
    if args.cflags {
        flags.extend(installation::include_dirs()?.iter().map(|dir| format!("-I{}", quote(dir))));
    }
    if args.libs {
        let dir = quote(&installation::library_dir()?);
        flags.extend([format!("-L{dir}"), format!("-Wl,-rpath,{dir}"), "-lmaar".to_owned()]);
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
