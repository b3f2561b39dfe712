//! Calls on whole devices: sync, trim and release.

use crate::cuda;
use crate::devices::{Open, Which};
use crate::error::Result;
use crate::front::Call;
use maar_host::Session;
use std::sync::atomic::Ordering::Relaxed;

impl Call {
    /// Runs `body` on the application's device, or else on each open one. It opens none.
    fn on_open_devices(&self, body: impl Fn(u64) -> Result<()>) -> Result<()> {
        let devices = &self.front.service.devices;
        if self.front.service.api.is_leased(self) {
            return self.leasing(false, |lease| devices.leased(lease).map_or(Ok(()), body));
        }
        self.on_each_device(body)
    }

    fn on_each_device(&self, body: impl Fn(u64) -> Result<()>) -> Result<()> {
        // One device's failure doesn't keep the others from their turn.
        self.front.service.devices.serials().map(body).collect::<Vec<_>>().into_iter().collect()
    }

    pub(crate) fn sync_devices(&self) -> Result<()> {
        let devices = &self.front.service.devices;
        match self.is_cuda() {
            true if self.front.service.api.is_leased(self) => cuda::sync(self, Which::Current),
            true => self.on_each_device(|serial| cuda::sync(self, Which::Serial(serial))),
            false => {
                self.on_open_devices(|serial| devices.enter(serial, |open| open.device.sync()))
            }
        }
    }

    pub(crate) fn trim_devices(&self) -> Result<()> {
        let devices = &self.front.service.devices;
        let trim = |serial| devices.enter(serial, |open| open.device.trim());
        // Halide's own CUDA runtime frees the memory of all contexts, and asks for none.
        if self.is_cuda() {
            cuda::free_spares();
            return self.on_each_device(trim);
        }
        self.on_open_devices(trim)
    }

    /// Closes devices. One of Maar's own that works and still has buffers keeps just those, so that
    /// their contents are not lost, and closes with the last.
    pub(crate) fn release_devices(&self) -> Result<()> {
        if self.is_cuda() {
            // Until a device opens again, so that a released one closes with its last buffer.
            cuda::keep_spares(false);
        }
        let keep_buffers = |open: &Open| {
            open.released.store(true, Relaxed);
            open.device.trim().and_then(|()| open.device.sync()).is_ok()
        };
        // A CUDA context may come with some calls and not with others, and only those release it.
        let leased = self.front.service.api.is_leased(self);
        let ready = |open: &Open| match open.adopted {
            true => leased,
            false => !has_buffers(open) || !keep_buffers(open),
        };
        self.on_open_devices(|serial| self.front.service.devices.close_if(serial, ready))
    }

    /// Finishes the release of a device, once its buffers are gone.
    #[cold]
    pub(crate) fn close_if_released(&self, serial: u64) -> Result<()> {
        let ready = |open: &Open| open.released.load(Relaxed) && !has_buffers(open);
        self.front.service.devices.close_if(serial, ready)
    }

    pub(crate) fn is_initialized(&self) -> bool {
        let devices = &self.front.service.devices;
        let in_use = |serial| devices.enter(serial, |open| Ok(!open.released.load(Relaxed)));
        devices.serials().any(|serial| in_use(serial) == Ok(true))
    }

    /// Submits a finished pipeline's work to the application's queue.
    pub(crate) fn submit_to_application(&self) -> Result<()> {
        match self.front.service.api.is_leased(self) {
            true => self.on(Which::Current, |_| Ok(())),
            false => Ok(()),
        }
    }

    /// The major and minor capability of the device that this call asks for. It opens none of
    /// Maar's own.
    pub(crate) fn capability(&self) -> Result<(i32, i32)> {
        let api = self.front.service.api;
        let session = Session::shared(api.name())?;
        api.configure(self.user_context, &session)?;
        let device = if self.is_cuda() && api.is_leased(self) {
            self.on(Which::Current, |open| open.device.properties())?
        } else {
            let mut devices = session.devices()?;
            devices.swap_remove(self.resolve_device(self.requested_device(), &devices)?)
        };
        let text = device.get(api.capability_property()).unwrap_or_default();
        let mut numbers = text.split('.').map(|number| number.parse().unwrap_or(0));
        Ok((numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)))
    }
}

fn has_buffers(open: &Open) -> bool {
    open.device.counters().is_ok_and(|counters| counters.get("live_buffers") != Some(&0))
}
