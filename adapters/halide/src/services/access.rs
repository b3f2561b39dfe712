//! A call's way into a device, which is opened at its first use.

use super::call::HalideCall;
use super::devices::{Lease, Open, Which};
use super::settings::borrow;
use crate::abi::error::{Error, Result};
use maar_host::{Properties, Session};
use maar_plugin_abi::MAAR_NO_DEVICE;

impl HalideCall {
    /// Runs `body` on a device. On the application's own, its work is then submitted.
    #[inline]
    pub(crate) fn on<T>(&self, which: Which, body: impl FnOnce(&Open) -> Result<T>) -> Result<T> {
        self.enter(which, false, body)
    }

    /// As `on`, for work that can wait until the pipeline returns.
    #[inline]
    pub(crate) fn batched_on<T>(
        &self,
        which: Which,
        body: impl FnOnce(&Open) -> Result<T>,
    ) -> Result<T> {
        self.enter(which, true, body)
    }

    #[inline]
    pub(crate) fn enter<T>(
        &self,
        which: Which,
        batched: bool,
        body: impl FnOnce(&Open) -> Result<T>,
    ) -> Result<T> {
        let (mut body, mut result) = (Some(body), None);
        self.api().enter(self, which, batched, &mut |open| {
            result = body.take().map(|body| body(open)).transpose()?;
            Ok(())
        })?;
        result.ok_or_else(|| {
            Error::new(maar_plugin_abi::MAAR_INTERNAL, "a call never reached its device")
        })
    }

    /// Runs `body` inside the application's lock.
    pub(crate) fn leasing<T>(
        &self,
        create: bool,
        body: impl FnOnce(&Lease) -> Result<T>,
    ) -> Result<T> {
        let api = self.api();
        let lease = api.acquire(self, create)?;
        let result = maar_host::catch(|| body(&lease));
        api.release(self, &lease);
        result
    }

    /// The serial number of Maar's own device for this call.
    #[inline]
    pub(crate) fn own_device(&self) -> Result<u64> {
        self.opened_device().map_or_else(|| self.open(), Ok)
    }

    /// As `own_device`, if this call's request has been served before.
    #[inline]
    pub(crate) fn opened_device(&self) -> Option<u64> {
        self.devices().served(self.requested_device())
    }

    /// The index and the properties of the device that this call asks for. It opens none.
    pub(crate) fn find_device(&self, session: &Session) -> Result<(usize, Properties)> {
        let advise = |error: Error| match error.status {
            MAAR_NO_DEVICE => Error::new(error.status, error.message + self.api().advice()),
            _ => error,
        };
        let mut devices = session.devices().map_err(advise)?;
        let index = self.resolve_device(self.requested_device(), &devices).map_err(advise)?;
        Ok((index, devices.swap_remove(index)))
    }

    #[cold]
    fn open(&self) -> Result<u64> {
        let session = Session::shared(self.api().plugin())?;
        let settings = self.api().configure(self, &session)?;
        let (index, _) = self.find_device(&session)?;
        self.devices().serve(self.requested_device(), index, || {
            session.open(index as u32, &borrow(&settings))
        })
    }

    #[cold]
    pub(crate) fn adopt(&self, lease: &Lease) -> Result<u64> {
        let session = Session::shared(self.api().plugin())?;
        let settings = self.api().configure(self, &session)?;
        // SAFETY: Halide's contract has the application keep its objects until it has called
        // `halide_device_release`.
        let device = unsafe { session.adopt(&lease.native, &borrow(&settings)) }?;
        self.devices().adopt(device, lease)
    }
}
