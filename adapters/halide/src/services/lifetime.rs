//! Calls on whole devices, and their release.

use super::call::HalideCall;
use super::devices::Open;
use crate::abi::error::Result;
use maar_host::{Properties, Session};
use std::sync::atomic::Ordering::Relaxed;

impl HalideCall {
    /// Runs `body` on the application's device, or else on each open one. It opens none.
    pub(crate) fn on_open_devices(&self, body: impl Fn(u64) -> Result<()>) -> Result<()> {
        let devices = self.devices();
        if self.api().is_leased(self) {
            return self.leasing(false, |lease| devices.leased(lease).map_or(Ok(()), body));
        }
        self.on_each_device(body)
    }

    pub(crate) fn on_each_device(&self, body: impl Fn(u64) -> Result<()>) -> Result<()> {
        // One device's failure doesn't keep the others from their turn.
        self.devices().serials().map(body).collect::<Vec<_>>().into_iter().collect()
    }

    /// Closes devices. One of Maar's own that works and still has buffers keeps just those, so that
    /// their contents are not lost, and closes with the last.
    pub(crate) fn release_devices(&self) -> Result<()> {
        let keep_buffers = |open: &Open| {
            open.released.store(true, Relaxed);
            open.device.trim().and_then(|()| open.device.sync()).is_ok()
        };
        // A CUDA context may come with some calls and not with others, and only those release it.
        let leased = self.api().is_leased(self);
        let ready = |open: &Open| match open.adopted {
            true => leased,
            false => !has_buffers(open) || !keep_buffers(open),
        };
        self.on_open_devices(|serial| self.devices().close_if(serial, ready))
    }

    /// Finishes the release of a device, once its buffers are gone.
    #[cold]
    pub(crate) fn close_if_released(&self, serial: u64) -> Result<()> {
        let ready = |open: &Open| open.released.load(Relaxed) && !has_buffers(open);
        self.devices().close_if(serial, ready)
    }

    pub(crate) fn is_initialized(&self) -> bool {
        let devices = self.devices();
        let in_use = |serial| devices.enter(serial, |open| Ok(!open.released.load(Relaxed)));
        devices.serials().any(|serial| in_use(serial) == Ok(true))
    }

    /// The properties of the device that this call asks for. It opens none of Maar's own.
    pub(crate) fn properties(&self) -> Result<Properties> {
        let session = Session::shared(self.api().plugin())?;
        self.api().configure(self, &session)?;
        match self.api().leased_properties(self)? {
            Some(device) => Ok(device),
            None => self.find_device(&session).map(|found| found.1),
        }
    }
}

fn has_buffers(open: &Open) -> bool {
    open.device.counters().is_ok_and(|counters| counters.get("live_buffers") != Some(&0))
}
