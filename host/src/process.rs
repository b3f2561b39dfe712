//! The sessions that a whole process shares.

use crate::abi::{MAAR_INVALID_ARGUMENT, settings};
use crate::fork::Hazard;
use crate::raw::Settings;
use crate::{Error, Plugin, Result, Scope, Session};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::OsStr;

static SESSIONS: Mutex<BTreeMap<String, Session>> = Mutex::new(BTreeMap::new());

/// The plugins that compilers ask for by name.
const APIS: [&str; 2] = ["vulkan", "cuda"];

impl Session {
    /// The process's session for a plugin's name or path, loaded at first use. It follows what
    /// `maar run` asks for, and belongs to [`Scope::process`].
    ///
    /// `MAAR_PLUGIN` takes the place of "vulkan" and "cuda", unless it is a build of the other one.
    pub fn shared(name_or_path: &str) -> Result<Self> {
        let _hazard = Hazard::begin()?;
        let mut sessions = SESSIONS.lock();
        if let Some(session) = sessions.get(name_or_path) {
            return Ok(session.clone());
        }
        let session =
            Self::new(plugin_for(name_or_path)?, Settings::default(), Scope::process().clone());
        sessions.insert(name_or_path.into(), session.clone());
        Ok(session)
    }
}

/// The shared sessions that are loaded, "vulkan" first.
pub(crate) fn sessions() -> Vec<Session> {
    let mut sessions = Vec::from_iter(SESSIONS.lock().clone());
    sessions.sort_by_key(|(name, _)| name != APIS[0]);
    sessions.into_iter().map(|(_, session)| session).collect()
}

/// [Swaps](Session::swap) the shared session that a build is meant for: the one of its name, or else
/// the only one.
pub(crate) fn swap(name_or_path: impl AsRef<OsStr>) -> Result<()> {
    let _hazard = Hazard::begin()?;
    let plugin = Plugin::load(name_or_path)?;
    let name = plugin.name();
    let mut sessions = SESSIONS.lock();
    let only = sessions.first_key_value().filter(|(key, _)| {
        // Vulkan can't take over CUDA's programs, nor the reverse.
        sessions.len() == 1 && !(APIS.contains(&name) && APIS.contains(&key.as_str()))
    });
    if let Some(session) = named(&sessions, name).or(only.map(|(_, session)| session)).cloned() {
        drop(sessions);
        return session.swap_to(plugin);
    }
    if !sessions.is_empty() && !APIS.contains(&name) {
        let names = Vec::from_iter(sessions.keys().map(String::as_str)).join(", ");
        let message = format!("the plugin {name:?} is a build of none of those in use: {names}");
        return Err(Error::new(MAAR_INVALID_ARGUMENT, message));
    }
    // Nothing runs on it yet, so it serves from the start.
    let key = if APIS.contains(&name) { name } else { APIS[0] };
    let session = Session::new(plugin, Settings::default(), Scope::process().clone());
    sessions.insert(key.into(), session);
    Ok(())
}

/// Moves the devices of the shared session that has this name, or whose plugin has.
pub(crate) fn move_to_device(name: &str, index: u32) -> Result<()> {
    let _hazard = Hazard::begin()?;
    let session = named(&SESSIONS.lock(), name).cloned();
    session.map_or_else(|| Session::shared(name), Ok)?.move_to_device(index)
}

fn named<'a>(sessions: &'a BTreeMap<String, Session>, name: &str) -> Option<&'a Session> {
    sessions.get(name).or_else(|| sessions.values().find(|s| s.plugin().name() == name))
}

fn plugin_for(name: &str) -> Result<Plugin> {
    let chosen = settings::read("plugin", settings::path)?;
    if let Some(chosen) = chosen.filter(|_| APIS.contains(&name)) {
        let plugin = Plugin::load(chosen).map_err(|error| error.during("MAAR_PLUGIN"))?;
        if plugin.name() == name || !APIS.contains(&plugin.name()) {
            return Ok(plugin);
        }
    }
    Plugin::load(name)
}
