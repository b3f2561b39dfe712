//! Where the rest of Maar lies, seen from the `maar` binary.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub(crate) const LIBRARY: &str = "libmaar.so";

/// The folder of the binary, `libmaar.so` and the plugins.
pub(crate) fn library_dir() -> Result<PathBuf> {
    let mut folder = std::env::current_exe().context("can't find the maar binary")?;
    folder.pop();
    if !folder.join(LIBRARY).is_file() {
        bail!(
            "{LIBRARY} is missing from {}. Reinstall Maar, or in a checkout run `cargo build`.",
            folder.display()
        );
    }
    Ok(folder)
}

/// The folder that holds lib/ and include/, in the Python package and in the C SDK.
pub(crate) fn prefix() -> Result<Option<PathBuf>> {
    let mut folder = library_dir()?;
    folder.pop();
    Ok(folder.join("include/maar.h").is_file().then_some(folder))
}

/// The folders of the C headers.
pub(crate) fn include_dirs() -> Result<Vec<PathBuf>> {
    if let Some(prefix) = prefix()? {
        return Ok(vec![prefix.join("include")]);
    }
    // In a checkout, each crate keeps its own header.
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("no checkout")?;
    let crates = ["host", "plugin-abi", "adapters/halide"];
    let folders = crates.iter().map(|name| checkout.join(name).join("include"));
    let found: Vec<_> = folders.filter(|folder| folder.is_dir()).collect();
    if found.is_empty() {
        bail!("the headers are missing. Reinstall Maar.");
    }
    Ok(found)
}
