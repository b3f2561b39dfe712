//! A device that all threads share, and the trouble that is made for it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use maar_host::abi::{MAAR_DEVICE_LOST, MAAR_FORMAT_PTX, MAAR_FORMAT_SPIRV, MAAR_OUT_OF_MEMORY};
use maar_host::{Device, Plugin, Session};
use tempfile::NamedTempFile;

use super::{Tally, count};

/// How often a call may meet an injected failure before we call it stuck.
const TRIES: usize = 100;

/// Two files to swap between.
pub(super) struct Builds {
    original: PathBuf,
    twin: NamedTempFile,
}

impl Builds {
    pub(super) fn new(plugin: &Path) -> Result<Self> {
        let original = Plugin::load(plugin)?.path().to_owned();
        let mut twin = NamedTempFile::with_prefix("maar-soak-")?;
        std::io::copy(&mut std::fs::File::open(&original)?, &mut twin)?;
        // With one more byte it is another build to the loader, with its own code and state.
        twin.write_all(&[0])?;
        Ok(Self { original, twin })
    }

    fn paths(&self) -> [&Path; 2] {
        [&self.original, self.twin.path()]
    }

    pub(super) fn check_released(&self) -> Result<()> {
        for path in self.paths() {
            let uses = Plugin::load(path)?.module_uses();
            ensure!(uses == 0, "{uses} module uses are left with every device closed");
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trouble {
    /// A swap starts the plugin afresh, and would hide what builds up over a long run.
    None,
    Swaps,
    SwapsAndFaults,
}

pub(super) struct Lane<'a> {
    pub(super) tally: &'a Tally,
    /// The `MAAR_FORMAT_*` that the device takes.
    pub(super) format: u32,
    builds: &'a Builds,
    trouble: Trouble,
    index: u32,
    session: Session,
    /// The device, and how many were lost before it.
    current: Mutex<(u64, Device)>,
}

impl<'a> Lane<'a> {
    pub(super) fn open(
        builds: &'a Builds,
        index: u32,
        trouble: Trouble,
        tally: &'a Tally,
    ) -> Result<Self> {
        let session = Session::load(&builds.original, &[])?;
        let device = open_device(&session, index, trouble, 0)?;
        let takes_spirv = device.properties()?.list("formats").any(|format| format == "spirv");
        let format = if takes_spirv { MAAR_FORMAT_SPIRV } else { MAAR_FORMAT_PTX };
        Ok(Self {
            tally,
            format,
            builds,
            trouble,
            index,
            session,
            current: Mutex::new((0, device)),
        })
    }

    pub(super) fn device(&self) -> (u64, Device) {
        self.current.lock().expect("no thread panics").clone()
    }

    pub(super) fn counter(&self, name: &str) -> u64 {
        self.device().1.counters().ok().and_then(|all| all.get(name).copied()).unwrap_or(0)
    }

    /// Makes a call, again and again while it meets an injected failure.
    pub(super) fn call<T>(&self, mut call: impl FnMut() -> maar_host::Result<T>) -> Result<T> {
        for _ in 0..TRIES {
            match call() {
                Err(error) if self.injected(&error, MAAR_OUT_OF_MEMORY) => {
                    count(&self.tally.failed_calls, 1);
                }
                result => return Ok(result?),
            }
        }
        call().with_context(|| format!("a call failed {TRIES} times in a row"))
    }

    fn injected(&self, error: &maar_host::Error, status: i32) -> bool {
        self.trouble == Trouble::SwapsAndFaults && error.status == status
    }

    /// Replaces the device if `error` is its planned loss. Any other error is returned.
    pub(super) fn recover(&self, generation: u64, error: anyhow::Error) -> Result<()> {
        if !error.downcast_ref().is_some_and(|cause| self.injected(cause, MAAR_DEVICE_LOST)) {
            return Err(error);
        }
        let mut current = self.current.lock().expect("no thread panics");
        if current.0 == generation {
            count(&self.tally.lost_devices, 1);
            let device = open_device(&self.session, self.index, self.trouble, generation + 1)?;
            *current = (generation + 1, device);
        }
        Ok(())
    }

    pub(super) fn swap(&self) -> Result<()> {
        if self.trouble == Trouble::None {
            return Ok(());
        }
        let [original, twin] = self.builds.paths();
        match self.session.swap(if self.session.plugin().path() == twin { original } else { twin })
        {
            Ok(_) => count(&self.tally.swaps, 1),
            Err(error)
                if [MAAR_OUT_OF_MEMORY, MAAR_DEVICE_LOST]
                    .iter()
                    .any(|&status| self.injected(&error, status)) =>
            {
                count(&self.tally.failed_swaps, 1);
            }
            Err(error) => return Err(error).context("a swap failed"),
        }
        Ok(())
    }

    /// Checks that nothing is left, once every thread has freed what it had.
    pub(super) fn close(&self) -> Result<()> {
        let device = self.device().1;
        // A lost device's buffers go only when it is closed.
        if self.trouble != Trouble::SwapsAndFaults {
            device.trim()?;
            for name in ["live_buffers", "live_bytes", "live_programs", "pooled_bytes"] {
                let level = self.counter(name);
                ensure!(level == 0, "{name} is {level} with all freed and trimmed");
            }
        }
        Ok(device.close()?)
    }
}

fn open_device(session: &Session, index: u32, trouble: Trouble, generation: u64) -> Result<Device> {
    if trouble != Trouble::SwapsAndFaults {
        return Ok(session.open(index, &[])?);
    }
    // A swap restarts both counts, so they must run out before the next one is likely.
    let lose = 20 + generation * 53 % 200;
    let every = 23 + generation * 7 % 40;
    let faults = [("fault_every", &*every.to_string()), ("fault_lose", &*lose.to_string())];
    Ok(session.open(index, &faults)?)
}
