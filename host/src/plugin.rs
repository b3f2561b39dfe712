//! A loaded build of a plugin.

use crate::abi::{MAAR_UNSUPPORTED, MaarPlugin};
use crate::fork::Hazard;
use crate::loader::Image;
use crate::raw::Settings;
use crate::{Error, Result, find_plugin};
use maar_os::files::Stamp;
use parking_lot::Mutex;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// Every build loaded so far, by its content, so that going back to one maps no more code. A module
/// takes only the settings that start it, so other settings need a copy of their own.
static IMAGES: Mutex<Vec<(blake3::Hash, Settings, &'static Image)>> = Mutex::new(Vec::new());

/// One build of a plugin, checked and loaded from a private copy of its file.
#[derive(Clone)]
pub struct Plugin {
    pub(crate) image: &'static Image,
    path: PathBuf,
    /// Of the file, when it was copied.
    pub(crate) stamp: Stamp,
}

impl Plugin {
    /// Loads the file that [`find_plugin`] gives, as it is now. It starts no driver.
    pub fn load(name_or_path: impl AsRef<OsStr>) -> Result<Self> {
        Self::load_for(name_or_path.as_ref(), &Settings::default())
    }

    pub(crate) fn load_for(name_or_path: &OsStr, settings: &Settings) -> Result<Self> {
        let _hazard = Hazard::begin()?;
        crate::log::init_logging();
        let path = find_plugin(name_or_path)?;
        let unreadable = |cause| Error::io("read the plugin", &path, cause);
        let refused = |cause: &str| {
            Error::new(MAAR_UNSUPPORTED, format!("can't load {}: {cause}", path.display()))
        };
        // Reading a pipe or a device might never end.
        let before = path.metadata().map_err(unreadable)?;
        if !before.is_file() {
            return Err(refused("it is not a file"));
        }
        let bytes = std::fs::read(&path).map_err(unreadable)?;
        let stamp = Stamp::of(&path.metadata().map_err(unreadable)?);
        if stamp != Stamp::of(&before) {
            return Err(refused("it is still being written"));
        }
        let hash = blake3::hash(&bytes);

        let mut images = IMAGES.lock();
        if let Some(known) = images.iter().find(|known| known.0 == hash && known.1 == *settings) {
            return Ok(Self { image: known.2, path, stamp });
        }
        let image = Image::load(&path, &bytes);
        let image = &*Box::leak(Box::new(image.map_err(|cause| refused(&cause))?));
        images.push((hash, settings.clone(), image));
        tracing::info!("loaded {} build {} from {}", image.name, image.build_id, path.display());
        Ok(Self { image, path, stamp })
    }

    pub(crate) fn is_same_build(&self, other: &Self) -> bool {
        std::ptr::eq(self.image, other.image)
    }

    /// The name that the plugin gives itself, such as "vulkan".
    pub fn name(&self) -> &'static str {
        &self.image.name
    }

    pub fn build_id(&self) -> &'static str {
        &self.image.build_id
    }

    /// The file that it was copied from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its vtable, in which every required entry is present.
    #[doc(hidden)]
    pub fn table(&self) -> &'static MaarPlugin {
        &self.image.table
    }

    /// The uses of its module that callers, buffers and programs hold.
    #[doc(hidden)]
    pub fn module_uses(&self) -> u64 {
        // SAFETY: the entry takes nothing, and needs no use.
        self.table().module_uses.map_or(0, |count| unsafe { count() })
    }
}

impl std::fmt::Debug for Plugin {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} build {} from {}", self.name(), self.build_id(), self.path.display())
    }
}
