//! A use of a module, and the calls that need no device.

use super::{RawDevice, c_string, properties};
use crate::abi::*;
use crate::fork;
use crate::loader::Image;
use crate::{Properties, Result, log};
use std::ffi::CString;

/// Keys and values for a plugin.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Settings(Vec<(CString, CString)>);

impl Settings {
    pub(crate) fn new(pairs: &[(&str, &str)]) -> Result<Self> {
        let pair = |&(key, value): &(&str, &str)| Ok((c_string(key)?, c_string(value)?));
        pairs.iter().map(pair).collect::<Result<_>>().map(Self)
    }

    /// Adds `others`, which win where keys are equal.
    pub(crate) fn extend(&mut self, others: Self) {
        self.0.retain(|(key, _)| others.0.iter().all(|(other, _)| other != key));
        self.0.extend(others.0);
    }

    pub(crate) fn pairs(&self) -> Vec<(String, String)> {
        let text = |text: &CString| text.to_string_lossy().into_owned();
        self.0.iter().map(|(key, value)| (text(key), text(value))).collect()
    }

    /// The C form, which borrows the text.
    fn as_raw(&self) -> Vec<MaarSetting> {
        self.0
            .iter()
            .map(|(key, value)| MaarSetting { key: key.as_ptr(), value: value.as_ptr() })
            .collect()
    }

    pub(super) fn with_device_desc<T>(
        &self,
        index: u32,
        body: impl FnOnce(&MaarDeviceDesc) -> T,
    ) -> T {
        let settings = self.as_raw();
        body(&MaarDeviceDesc {
            size: size_of::<MaarDeviceDesc>(),
            settings: settings.as_ptr(),
            setting_count: settings.len(),
            index,
        })
    }
}

/// Keeps a module running.
pub(crate) struct ModuleUse(pub(super) &'static Image);

impl ModuleUse {
    pub(crate) fn take(image: &'static Image, settings: &Settings) -> Result<Self> {
        let settings = settings.as_raw();
        let desc = MaarModuleDesc {
            size: size_of::<MaarModuleDesc>(),
            settings: settings.as_ptr(),
            setting_count: settings.len(),
            log: Some(log::forward),
            log_context: std::ptr::null_mut(),
            log_level: log::plugin_level(),
        };
        // SAFETY: the description outlives the call.
        unsafe { call!(image.table, use_module(&desc)) }?;
        Ok(Self(image))
    }

    pub(crate) fn devices(&self) -> Result<Vec<Properties>> {
        let mut count = 0;
        // SAFETY: the count is writable.
        unsafe { call!(self.0.table, device_count(&mut count)) }?;
        let describe = |index| {
            // SAFETY: the visitor and its context belong together.
            properties(|visit, context| unsafe {
                call!(self.0.table, describe_device(index, visit, context))
            })
        };
        (0..count).map(describe).collect()
    }

    pub(crate) fn open(self, index: u32, settings: &Settings) -> Result<RawDevice> {
        let mut handle = 0;
        // SAFETY: the description outlives the call, and the handle is writable.
        settings.with_device_desc(index, |desc| unsafe {
            call!(self.0.table, open_device(desc, &mut handle))
        })?;
        Ok(RawDevice::new(self, handle))
    }
}

impl Drop for ModuleUse {
    fn drop(&mut self) {
        if fork::is_stranded() {
            return;
        }
        // SAFETY: this gives back the use that `take` took.
        if let Err(error) = unsafe { call!(self.0.table, release_module()) } {
            tracing::warn!("releasing {}: {error}", self.0.name);
        }
    }
}
