//! Where the rest of Maar lies, seen from the `maar` binary.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub(crate) const LIBRARY: &str = "libmaar.so";

/// The folder of `libmaar.so` and the plugins: beside the binary, or `../lib` in the C SDK.
pub(crate) fn library_dir() -> Result<PathBuf> {
    let binary = std::env::current_exe().context("can't find the maar binary")?;
    let folder = binary.parent().context("the maar binary has no folder")?;
    let choices = [folder.to_owned(), folder.with_file_name("lib")];
    match choices.into_iter().find(|choice| choice.join(LIBRARY).is_file()) {
        Some(found) => Ok(found),
        None => bail!(
            "{LIBRARY} is missing from {}. Reinstall Maar, or in a checkout run `cargo build`.",
            folder.display()
        ),
    }
}

/// The folders of the C headers.
pub(crate) fn include_dirs() -> Result<Vec<PathBuf>> {
    let installed = library_dir()?.with_file_name("include");
    if installed.join("maar.h").is_file() {
        return Ok(vec![installed]);
    }
    // In a checkout, each crate keeps its own header.
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("no checkout")?;
    let crates = ["host", "plugin-abi", "adapters/halide"];
    let folders = crates.iter().map(|name| checkout.join(name).join("include"));
    let found: Vec<_> = folders.filter(|folder| folder.is_dir()).collect();
    if found.is_empty() {
        bail!("the headers are missing from {}. Reinstall Maar.", installed.display());
    }
    Ok(found)
}
