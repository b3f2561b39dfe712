//! The options that say where a trace runs.

use maar_host::abi::settings;
use std::ffi::OsString;

/// A plugin, a device and settings. What is left out is as in the recording.
#[derive(clap::Args, Clone, Default, PartialEq)]
pub(super) struct Side {
    /// The plugin to run on, by name or path [default: the recorded one]
    #[arg(long, value_name = "NAME|PATH")]
    pub(super) plugin: Option<OsString>,
    /// The device to run on, as `maar devices` numbers them [default: the recorded one, or 0]
    #[arg(long, value_name = "N")]
    pub(super) device: Option<u32>,
    /// A setting for the plugin; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting)]
    pub(super) settings: Vec<(String, String)>,
}

impl Side {
    pub(super) fn checks(&self) -> bool {
        let is_on = |value: &str| !value.is_empty() && settings::flag(value.as_ref()) != Ok(false);
        self.settings.iter().any(|(key, value)| key == "check" && is_on(value))
    }
}

/// The side that is taken to be right.
#[derive(clap::Args)]
pub(super) struct Reference {
    /// The plugin that is taken to be right [default: the recorded one]
    #[arg(long, value_name = "NAME|PATH")]
    reference_plugin: Option<OsString>,
    /// The device that is taken to be right [default: the recorded one, or 0]
    #[arg(long, value_name = "N")]
    reference_device: Option<u32>,
    /// A setting for the reference; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    reference_set: Vec<(String, String)>,
}

impl Reference {
    pub(super) fn side(&self) -> Side {
        Side {
            plugin: self.reference_plugin.clone(),
            device: self.reference_device,
            settings: self.reference_set.clone(),
        }
    }
}

pub(super) fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    let key = key.trim();
    // Another plugin may have keys of its own, so this is no error.
    if settings::kind(key).is_none() {
        let keys = Vec::from_iter(settings::ALL.iter().map(|each| each.0)).join(" ");
        eprintln!("maar: Maar's own plugins ignore the setting {key:?}. They know: {keys}");
    }
    Ok((key.to_owned(), value.to_owned()))
}
