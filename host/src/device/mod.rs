//! An open device. Each call passes the gate that a swap closes, then goes to the plugin with the
//! plugin's handles in place of the host's.

mod extensions;
mod kernels;
mod memory;
pub(crate) mod state;

pub use kernels::{Binding, Launch};

use crate::abi::*;
use crate::linux::fork;
use crate::{Counters, Error, Properties, Result, Session, Ticket};
use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};
use state::State;
use std::sync::Arc;
use std::time::Duration;

/// An open device. Clones share it, and dropping the last one closes it.
///
/// Any thread may call it at any time. Calls take effect in the order in which they were made; they
/// record work and return, and only reads and waits block.
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) session: Session,
    /// `None` once it is closed.
    pub(crate) gate: RwLock<Option<State>>,
}

#[cold]
fn closed() -> Error {
    Error::new(MAAR_INVALID_HANDLE, "the device is closed")
}

impl Device {
    pub(crate) fn new(session: Session, state: State) -> Self {
        Self(Arc::new(Shared { session, gate: RwLock::new(Some(state)) }))
    }

    #[inline]
    pub(crate) fn enter(&self) -> Result<MappedRwLockReadGuard<'_, State>> {
        fork::check()?;
        RwLockReadGuard::try_map(self.0.gate.read(), Option::as_ref).map_err(|_| closed())
    }

    /// The session that opened it.
    pub fn session(&self) -> &Session {
        &self.0.session
    }

    /// Waits for its calls and work, then frees it with all its buffers and programs. Later calls
    /// on its clones fail; closing it again does nothing.
    pub fn close(&self) -> Result<()> {
        self.0.close()
    }

    /// Its properties as they are now, its free memory among them.
    pub fn properties(&self) -> Result<Properties> {
        self.enter()?.raw.properties()
    }

    /// Its counters, which carry on over swaps.
    pub fn counters(&self) -> Result<Counters> {
        self.enter()?.raw.counters()
    }

    /// Hands all recorded work to the driver, and gives the ticket that stands for it.
    pub fn flush(&self) -> Result<Ticket> {
        let state = self.enter()?;
        Ok(Ticket(state.ticket_base + state.raw.flush()?))
    }

    /// Waits until a ticket's work is complete. Other threads' calls go on meanwhile.
    pub fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<()> {
        let timeout_ns = timeout.and_then(|t| t.as_nanos().try_into().ok()).unwrap_or(MAAR_FOREVER);
        let state = self.enter()?;
        state.raw.wait(ticket.0.saturating_sub(state.ticket_base), timeout_ns)
    }

    /// Waits until all recorded work is complete.
    pub fn sync(&self) -> Result<()> {
        self.wait(self.flush()?, None)
    }
}

impl Shared {
    fn close(&self) -> Result<()> {
        if fork::is_stranded() {
            return Ok(());
        }
        let Some(mut state) = self.gate.write().take() else { return Ok(()) };
        state.raw.close()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!("closing a device: {error}");
        }
    }
}

/// Clones of one device are equal.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Device({:p})", self.0)
    }
}
