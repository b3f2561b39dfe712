//! The sessions that a whole process shares.

use crate::linux::fork::Hazard;
use crate::raw::Settings;
use crate::{Plugin, Result, Session};
use parking_lot::Mutex;
use std::collections::BTreeMap;

static SESSIONS: Mutex<BTreeMap<String, Session>> = Mutex::new(BTreeMap::new());

/// The plugins that compilers ask for by name.
const APIS: [&str; 2] = ["vulkan", "cuda"];

impl Session {
    /// The process's session for a plugin's name or path, loaded at first use. It follows what
    /// `maar run` asks for, and the process-wide functions act on it.
    ///
    /// `MAAR_PLUGIN` takes the place of "vulkan" and "cuda", unless it is a build of the other one.
    pub fn shared(name_or_path: &str) -> Result<Self> {
        let _hazard = Hazard::begin()?;
        let mut sessions = SESSIONS.lock();
        if let Some(session) = sessions.get(name_or_path) {
            return Ok(session.clone());
        }
        let session = Self::new(plugin_for(name_or_path)?, Settings::default());
        sessions.insert(name_or_path.into(), session.clone());
        Ok(session)
    }
}

fn plugin_for(name: &str) -> Result<Plugin> {
    let chosen = std::env::var_os("MAAR_PLUGIN").filter(|chosen| !chosen.is_empty());
    if let Some(chosen) = chosen.filter(|_| APIS.contains(&name)) {
        let plugin = Plugin::load(chosen).map_err(|error| error.during("MAAR_PLUGIN"))?;
        if plugin.name() == name || !APIS.contains(&plugin.name()) {
            return Ok(plugin);
        }
    }
    Plugin::load(name)
}
