//! Swaps a shared session when its plugin's file is rebuilt.

use crate::{Result, Session, environment, log, process};
use maar_os::files::Stamp;
use std::collections::HashMap;
use std::time::Duration;

/// Polling works on network file systems too, and sees a file that is replaced.
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Watched {
    last_seen: Option<Stamp>,
    last_tried: Option<Stamp>,
}

/// Runs until the process exits.
pub(crate) fn run() {
    let mut watched = HashMap::<u64, Watched>::new();
    while !environment::is_exiting() {
        for session in process::sessions() {
            if let Err(error) =
                crate::catch(|| poll(&session, watched.entry(session.0.id).or_default()))
                && !environment::is_exiting()
            {
                log::notify(format_args!("{error} (the old build goes on serving)"));
            }
        }
        std::thread::sleep(INTERVAL);
    }
}

fn poll(session: &Session, watched: &mut Watched) -> Result<()> {
    let serving = session.plugin();
    // The file is missing for a moment when a linker replaces it.
    let stamp = serving.path().metadata().ok().map(|file| Stamp::of(&file));
    let settled = std::mem::replace(&mut watched.last_seen, stamp) == stamp;
    if !settled || stamp.is_none() || stamp == Some(serving.stamp) || stamp == watched.last_tried {
        return Ok(());
    }
    // A half-written file is refused by the loader, and tried again when it changes.
    watched.last_tried = stamp;
    let rebuilt = session.load_build(serving.path().as_os_str())?;
    if !rebuilt.is_same_build(&serving) {
        session.swap_to(rebuilt.clone())?;
        log::notify(format_args!("swapped to {rebuilt:?}"));
    }
    Ok(())
}
