//! An open device. Each call passes the gate that a swap closes, then goes to the plugin with the
//! plugin's handles in place of the host's.

pub(crate) mod buffers;
mod composed;
mod extensions;
mod kernels;
mod memory;
mod reflection;
pub(crate) mod state;

pub use kernels::{Binding, Launch};
pub use reflection::{KernelInfo, ParameterInfo};

use crate::abi::*;
use crate::fork;
use crate::observe::Described;
use crate::trace::Call;
use crate::{Counters, Error, Properties, Result, Session, Ticket, environment};
use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};
use state::State;
use std::sync::Arc;
use std::time::Duration;

/// Calls hold it for reading, so none waits for another. It holds `None` once the device is closed.
pub(crate) type Gate = RwLock<Option<State>>;

/// An open device. Clones share it, and dropping the last one closes it.
///
/// Any thread may call it at any time. Calls take effect in the order in which they were made; they
/// record work and return, and only reads and waits block.
#[derive(Clone)]
pub struct Device {
    gate: Arc<Gate>,
    owner: Arc<Owner>,
}

/// Closes the device when the last clone goes. The scope holds the gate too, but not this.
struct Owner {
    session: Session,
    id: u64,
    /// Whether it runs on the application's objects.
    is_adopted: bool,
}

#[cold]
fn closed() -> Error {
    Error::new(MAAR_INVALID_HANDLE, "the device is closed")
}

impl Device {
    pub(crate) fn new(session: Session, id: u64, gate: Arc<Gate>) -> Self {
        let is_adopted = gate.read().as_ref().is_some_and(|state| state.index.is_none());
        Self { gate, owner: Arc::new(Owner { session, id, is_adopted }) }
    }

    #[inline]
    fn enter(&self) -> Result<MappedRwLockReadGuard<'_, State>> {
        fork::check()?;
        RwLockReadGuard::try_map(self.gate.read(), Option::as_ref).map_err(|_| closed())
    }

    /// Makes a call, which gives a handle, a number or 0. It is described only if anyone listens.
    #[inline(always)]
    fn call<'a, D: Into<Described<'a>>>(
        &self,
        describe: impl FnOnce() -> D,
        mut make: impl FnMut(&State) -> Result<u64>,
    ) -> Result<u64> {
        let state = self.enter()?;
        if state.observers.is_empty() && state.changed.is_none() {
            return make(&state);
        }
        let (described, reported) = (describe().into(), state.observers.reported);
        state.note_changes(&described);
        let result = state.observers.observe(&state, &described, &mut make);
        drop(state);
        if reported {
            environment::after_call(described.waits());
        }
        result
    }

    /// Makes a call that gives nothing.
    #[inline(always)]
    fn act<'a, D: Into<Described<'a>>>(
        &self,
        describe: impl FnOnce() -> D,
        make: impl Fn(&State) -> Result<()>,
    ) -> Result<()> {
        self.call(describe, |state| make(state).map(|()| 0)).map(drop)
    }

    /// Waits for its calls and work, then frees it with all its buffers and programs. Later calls
    /// on its clones fail; closing it again does nothing.
    pub fn close(&self) -> Result<()> {
        self.owner.close()
    }

    /// Its properties as they are now, its free memory among them.
    pub fn properties(&self) -> Result<Properties> {
        let state = self.enter()?;
        let properties = state.raw.properties()?;
        state
            .observers
            .note(state.id, || Call::Properties { properties: properties.pairs().into() });
        Ok(properties)
    }

    /// Its counters, which carry on over swaps.
    pub fn counters(&self) -> Result<Counters> {
        let state = self.enter()?;
        let counters = state.counters()?;
        state
            .observers
            .note(state.id, || Call::Counters { counters: counters.clone().into_iter().collect() });
        Ok(counters)
    }

    /// Hands all recorded work to the driver, and gives the ticket that stands for it.
    pub fn flush(&self) -> Result<Ticket> {
        self.call(|| Call::Flush, |state| Ok(state.ticket_base + state.raw.flush()?)).map(Ticket)
    }

    /// Waits until a ticket's work is complete. Other threads' calls go on meanwhile.
    pub fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<()> {
        let timeout_ns = timeout.and_then(|t| t.as_nanos().try_into().ok()).unwrap_or(MAAR_FOREVER);
        self.act(
            || Call::Wait { ticket: ticket.0, timeout_ns },
            |state| state.raw.wait(ticket.0.saturating_sub(state.ticket_base), timeout_ns),
        )
    }

    /// Waits until all recorded work is complete.
    pub fn sync(&self) -> Result<()> {
        self.wait(self.flush()?, None)
    }
}

impl Owner {
    fn close(&self) -> Result<()> {
        // The application may destroy its objects next, which a swap's other device still uses.
        let waits = self.is_adopted && fork::check().is_ok();
        let _no_swap = waits.then(|| self.session.0.control.lock());
        self.session.scope().close(self.id)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!("closing a device: {error}");
        }
    }
}

/// Clones of one device are equal.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.owner.id == other.owner.id
    }
}

impl Eq for Device {}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Device({})", self.owner.id)
    }
}
