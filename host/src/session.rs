//! A plugin in use.

use crate::abi::MaarNativeDevice;
use crate::fork::Hazard;
use crate::raw::{ModuleUse, RawDevice, Settings};
use crate::{Device, Plugin, Properties, Result, Scope, environment};
use parking_lot::Mutex;
use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A number for a session or a device that no other in the process has.
pub(crate) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// A plugin in use, with the devices opened through it. Clones share it.
///
/// The plugin's module starts when devices are first listed or opened, and stops when the last
/// device is closed.
#[derive(Clone)]
pub struct Session(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) id: u64,
    /// Held while a device opens and throughout a swap. Take it before the scope's lock.
    pub(crate) control: Mutex<Control>,
    /// These two are held only to read or replace them.
    pub(crate) plugin: Mutex<Plugin>,
    settings: Mutex<Settings>,
    pub(crate) loaded_with: Settings,
    scope: Scope,
}

#[derive(Default)]
pub(crate) struct Control {
    /// Keeps the module running from listing the devices to opening one.
    pub(crate) listing: Option<ModuleUse>,
}

impl Session {
    /// Loads a session in a [`Scope`] of its own, which `maar run`'s options don't reach. The
    /// settings go to the module, and are defaults for its devices.
    pub fn load(name_or_path: impl AsRef<OsStr>, settings: &[(&str, &str)]) -> Result<Self> {
        Self::load_in(&Scope::default(), name_or_path, settings)
    }

    /// As [`load`](Self::load), in a scope that other sessions may share.
    pub fn load_in(
        scope: &Scope,
        name_or_path: impl AsRef<OsStr>,
        settings: &[(&str, &str)],
    ) -> Result<Self> {
        let settings = Settings::new(settings)?;
        let plugin = Plugin::load_for(name_or_path.as_ref(), &settings)?;
        Ok(Self::new(plugin, settings, scope.clone()))
    }

    pub(crate) fn new(plugin: Plugin, settings: Settings, scope: Scope) -> Self {
        let loaded_with = settings.clone();
        let (plugin, settings) = (Mutex::new(plugin), Mutex::new(settings));
        Self(Arc::new(Inner {
            id: next_id(),
            control: Mutex::default(),
            plugin,
            settings,
            loaded_with,
            scope,
        }))
    }

    /// What records, times and counts its devices.
    pub fn scope(&self) -> &Scope {
        &self.0.scope
    }

    pub(crate) fn settings(&self) -> Settings {
        self.0.settings.lock().clone()
    }

    fn use_module(&self) -> Result<ModuleUse> {
        ModuleUse::take(self.plugin().image, &self.settings())
    }

    /// Adds settings for the module, which takes them when it next starts: at once, unless a device
    /// is open.
    #[doc(hidden)]
    pub fn configure(&self, settings: &[(&str, &str)]) -> Result<()> {
        let _hazard = Hazard::begin()?;
        let mut control = self.0.control.lock();
        let mut extended = self.settings();
        extended.extend(Settings::new(settings)?);
        if extended != self.settings() {
            *self.0.settings.lock() = extended;
            control.listing = None;
        }
        Ok(())
    }

    /// The build that serves now.
    pub fn plugin(&self) -> Plugin {
        self.0.plugin.lock().clone()
    }

    /// Describes the devices without opening them, the most capable first.
    pub fn devices(&self) -> Result<Vec<Properties>> {
        let _hazard = Hazard::begin()?;
        let mut control = self.0.control.lock();
        let devices = control.listing.insert(self.use_module()?).devices()?;
        if let Some(recorder) = &self.scope().members()?.observers.recorder {
            recorder.devices(self, &devices);
        }
        Ok(devices)
    }

    /// Opens a device. Opening one index twice gives two independent devices.
    pub fn open(&self, index: u32, settings: &[(&str, &str)]) -> Result<Device> {
        self.add(Some(index), settings, |module, settings| module.open(index, settings))
    }

    /// Opens a device on the application's own objects. It can only be swapped in place.
    ///
    /// # Safety
    /// The objects are valid, and outlive the device.
    pub unsafe fn adopt(
        &self,
        native: &MaarNativeDevice,
        settings: &[(&str, &str)],
    ) -> Result<Device> {
        // SAFETY: the caller keeps the objects valid for the device's life.
        self.add(None, settings, |module, settings| unsafe { module.adopt(native, settings) })
    }

    fn add(
        &self,
        index: Option<u32>,
        settings: &[(&str, &str)],
        open: impl FnOnce(ModuleUse, &Settings) -> Result<RawDevice>,
    ) -> Result<Device> {
        let hazard = Hazard::begin()?;
        let settings = Settings::new(settings)?;
        if self.scope().is_process() {
            environment::start();
        }
        let mut control = self.0.control.lock();
        let device =
            self.scope().open(self, index, &settings, || open(self.use_module()?, &settings))?;
        hazard.keep();
        control.listing = None;
        Ok(device)
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Session({})", self.0.id)
    }
}
