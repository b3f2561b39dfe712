//! Finding a plugin's file, and checking that it speaks our ABI.

use crate::abi::*;
use crate::{Error, Result};
use maar_os::{library, private_copy::PrivateCopy};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

const PREFIX: &str = "libmaar_plugin_";

/// The file of a plugin. A text with a slash is a path. Any other is a name, which is looked for in
/// the absolute folders of `MAAR_PLUGIN_PATH` and then beside Maar itself, never in the current
/// directory.
pub fn find_plugin(name_or_path: impl AsRef<OsStr>) -> Result<PathBuf> {
    let given = Path::new(name_or_path.as_ref());
    let name = given.to_string_lossy();
    if name.contains('/') {
        return std::path::absolute(given).map_err(|cause| Error::io("find", given, cause));
    }
    let folders = folders();
    let mut files = folders.iter().map(|folder| folder.join(format!("{PREFIX}{name}.so")));
    files.find(|file| file.is_file()).ok_or_else(|| not_found(&name, &folders))
}

fn folders() -> Vec<PathBuf> {
    let listed = std::env::var_os("MAAR_PLUGIN_PATH").unwrap_or_default();
    let listed = std::env::split_paths(&listed).filter_map(|f| settings::path(f.as_ref()).ok());
    let mut folders: Vec<_> = listed.filter(|folder| folder.is_absolute()).collect();
    if let Some(own) = library::own_folder() {
        // Cargo puts tests and examples one folder below the libraries.
        let nested = own.ends_with("deps") || own.ends_with("examples");
        let parent = own.parent().filter(|parent| nested && parent.join(".fingerprint").is_dir());
        folders.push(parent.unwrap_or(&own).to_owned());
    }
    folders
}

fn not_found(name: &str, folders: &[PathBuf]) -> Error {
    let files = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let names = files.filter_map(|file| {
        Some(file.file_name().to_str()?.strip_prefix(PREFIX)?.strip_suffix(".so")?.to_owned())
    });
    let names = Vec::from_iter(names.collect::<std::collections::BTreeSet<_>>());
    let names = if names.is_empty() { "none".into() } else { names.join(", ") };
    let folders: Vec<_> = folders.iter().map(|folder| folder.to_string_lossy()).collect();
    let message = format!(
        "no plugin is named {name:?} in {}; there are: {names}. Add its folder to \
         MAAR_PLUGIN_PATH, or give a path with a slash.",
        folders.join(", ")
    );
    Error::new(MAAR_INVALID_ARGUMENT, message)
}

/// A plugin's code. It stays mapped for ever: unloading code with thread-locals would crash.
pub(crate) struct Image {
    /// Every required entry is there.
    pub(crate) table: MaarPlugin,
    pub(crate) name: String,
    pub(crate) build_id: String,
    _copy: PrivateCopy,
}

// SAFETY: the table's pointers are to constant strings, and any thread may call its entries.
unsafe impl Send for Image {}
// SAFETY: as above.
unsafe impl Sync for Image {}

impl Image {
    /// The error says why the file is no usable plugin.
    pub(crate) fn load(file: &Path, bytes: &[u8]) -> Result<Self, String> {
        // SAFETY: whoever names a plugin trusts its code, as with any library.
        let copy = unsafe { PrivateCopy::load(file, bytes) }?;
        if copy.is_original() {
            tracing::warn!("`ulimit -f` allows no copy of {file:?}, so don't overwrite it");
        }
        // SAFETY: this is the symbol's type in the ABI.
        let entry: MaarPluginEntry =
            copy.symbol(c"maar_plugin").map(|address| unsafe { library::function(address) });
        let entry = entry.ok_or("it is not a Maar plugin: it doesn't export maar_plugin")?;
        // SAFETY: the entry takes nothing, and returns null or a table that begins with its size.
        let table = unsafe { checked_table(entry()) }?;
        let text = |pointer, what| {
            // SAFETY: the layout matches, so these fields are null or C strings.
            unsafe { read::text(pointer, what) }.map(str::to_owned).map_err(|bad| bad.0)
        };
        let (name, build_id) =
            (text(table.name, "its name")?, text(table.build_id, "its build id")?);
        Ok(Self { table, name, build_id, _copy: copy })
    }
}

/// # Safety
/// `table` is null, or points to as many bytes as its first field says.
unsafe fn checked_table(table: *const MaarPlugin) -> Result<MaarPlugin, String> {
    if table.is_null() {
        return Err("its maar_plugin returned null".into());
    }
    // Every major version begins with the size and the version, whatever follows.
    // SAFETY: the table is not null, and its size is its first field.
    let size = unsafe { (*table).size };
    if size >= std::mem::offset_of!(MaarPlugin, layout) {
        // SAFETY: the size covers these fields.
        let (major, minor) = unsafe { ((*table).major, (*table).minor) };
        if major != MAAR_ABI_MAJOR {
            return Err(format!(
                "it has ABI version {major}.{minor}, and this host needs major version \
                 {MAAR_ABI_MAJOR}. Build it with this Maar's header."
            ));
        }
    }
    let changed = |detail: String| {
        format!("its layout differs from the ABI's: {detail}. Build it with an unchanged header.")
    };
    // SAFETY: the table has as many bytes as its size says, as the caller must ensure.
    let table = unsafe { read::versioned(table, "its table") }.map_err(|bad| changed(bad.0))?;
    let (theirs, ours) = (table.layout, layout_fingerprint());
    if theirs != ours {
        return Err(changed(format!("its fingerprint is {theirs:#x}, not {ours:#x}")));
    }
    macro_rules! require {
        ($($entry:ident)*) => {$(
            table.$entry.ok_or(concat!("it lacks the required entry ", stringify!($entry)))?;
        )*};
    }
    require! {
        use_module release_module module_uses device_count describe_device open_device close_device
        properties allocate view free write read copy fill create_program destroy_program
        create_kernel run flush wait
    }
    Ok(table)
}
