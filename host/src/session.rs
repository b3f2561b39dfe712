//! A plugin in use.

use crate::abi::MaarNativeDevice;
use crate::device::state::State;
use crate::linux::fork::{self, Hazard};
use crate::raw::{ModuleUse, RawDevice, Settings};
use crate::{Device, Plugin, Properties, Result};
use parking_lot::Mutex;
use std::ffi::OsStr;
use std::sync::Arc;

/// A plugin in use, with the devices opened through it. Clones share it.
///
/// The plugin's module starts when devices are first listed or opened, and stops when the last
/// device is closed.
#[derive(Clone)]
pub struct Session(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) serving: Mutex<Serving>,
}

pub(crate) struct Serving {
    pub(crate) plugin: Plugin,
    pub(crate) settings: Settings,
    /// Keeps the module running from listing the devices to opening one.
    pub(crate) listing: Option<ModuleUse>,
}

impl Session {
    /// Loads a session of its own, which `maar run` and the process-wide functions don't see. The
    /// settings go to the module, and are defaults for its devices.
    pub fn load(name_or_path: impl AsRef<OsStr>, settings: &[(&str, &str)]) -> Result<Self> {
        let settings = Settings::new(settings)?;
        Ok(Self::new(Plugin::load_for(name_or_path.as_ref(), &settings)?, settings))
    }

    pub(crate) fn new(plugin: Plugin, settings: Settings) -> Self {
        Self(Arc::new(Inner { serving: Mutex::new(Serving { plugin, settings, listing: None }) }))
    }

    /// Adds settings for the module, which takes them when it next starts: at once, unless a device
    /// is open.
    pub fn configure(&self, settings: &[(&str, &str)]) -> Result<()> {
        let _hazard = Hazard::begin()?;
        let mut serving = self.0.serving.lock();
        let mut extended = serving.settings.clone();
        extended.extend(Settings::new(settings)?);
        if extended != serving.settings {
            (serving.settings, serving.listing) = (extended, None);
        }
        Ok(())
    }

    /// The build that serves now.
    pub fn plugin(&self) -> Plugin {
        self.0.serving.lock().plugin.clone()
    }

    /// Describes the devices without opening them, the most capable first.
    pub fn devices(&self) -> Result<Vec<Properties>> {
        let _hazard = Hazard::begin()?;
        let mut serving = self.0.serving.lock();
        let module = ModuleUse::take(serving.plugin.image, &serving.settings)?;
        serving.listing.insert(module).devices()
    }

    /// Opens a device. Opening one index twice gives two independent devices.
    pub fn open(&self, index: u32, settings: &[(&str, &str)]) -> Result<Device> {
        self.add(Some(index), settings, |module, settings| module.open(index, settings))
    }

    /// Opens a device on the application's own objects. Swaps are refused until it is closed.
    ///
    /// # Safety
    /// The objects are valid, and outlive the device.
    pub unsafe fn adopt(
        &self,
        native: &MaarNativeDevice,
        settings: &[(&str, &str)],
    ) -> Result<Device> {
        // SAFETY: the caller's promise.
        self.add(None, settings, |module, settings| unsafe { module.adopt(native, settings) })
    }

    fn add(
        &self,
        index: Option<u32>,
        settings: &[(&str, &str)],
        open: impl FnOnce(ModuleUse, &Settings) -> Result<RawDevice>,
    ) -> Result<Device> {
        fork::check()?;
        let hazard = Hazard::begin()?;
        let settings = Settings::new(settings)?;
        let mut serving = self.0.serving.lock();
        let raw = open(ModuleUse::take(serving.plugin.image, &serving.settings)?, &settings)?;
        hazard.keep();
        serving.listing = None;
        Ok(Device::new(self.clone(), State::new(raw, index, settings)))
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Session({:p})", self.0)
    }
}
