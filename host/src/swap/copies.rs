//! Buffers for a new device that can't take the old one's in place.

use super::contents::{self, Move, Window};
use crate::abi::{MAAR_INVALID_HANDLE, MaarBuffer};
use crate::device::Gate;
use crate::device::buffers::Family;
use crate::device::state::State;
use crate::raw::RawDevice;
use crate::{Buffer, Result};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Allocations from this size on are copied before the pause.
const AHEAD_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Copies {
    /// The allocations that were copied before the pause, by their roots.
    ahead: BTreeMap<Buffer, MaarBuffer>,
    /// What the old device has counted as downloads for them.
    pub(super) bytes_ahead: u64,
    tracking: Option<Tracking>,
}

/// Has a device note which allocations change, for as long as it lives.
struct Tracking(Arc<Gate>);

impl Tracking {
    /// Also gives the large allocations as they are at its start, unless there are none.
    fn begin(gate: &Arc<Gate>) -> Option<(Self, Vec<Family>)> {
        gate.read().as_ref()?.buffers.placements().find(|b| b.root_bytes >= AHEAD_BYTES)?;
        let mut guard = gate.write();
        let state = guard.as_mut()?;
        state.changed = Some(Default::default());
        let mut families = state.buffers.families();
        families.retain(|family| family.reachable_bytes() >= AHEAD_BYTES);
        Some((Self(gate.clone()), families))
    }
}

impl Drop for Tracking {
    fn drop(&mut self) {
        // The switch ends it too, which spares calls another pause.
        let running = self.0.read().as_ref().is_some_and(|state| state.changed.is_some());
        if running && let Some(state) = &mut *self.0.write() {
            state.changed = None;
        }
    }
}

impl Copies {
    /// Copies allocations while calls go on. Those that change meanwhile are copied again later.
    pub(super) fn begin(&mut self, gate: &Arc<Gate>, new: &RawDevice) -> Result<()> {
        let Some((tracking, families)) = Tracking::begin(gate) else { return Ok(()) };
        self.tracking = Some(tracking);
        let Some(old) = &*gate.read() else { return Ok(()) };
        let total = families.iter().map(Family::reachable_bytes).sum();
        let mut window = Window::new(&old.raw, new, total)?;
        for family in families.iter().filter(|family| !has_changed(old, family)) {
            let root = new.allocate(family.bytes, 0)?;
            let copied = Move::of(family, root)
                .try_for_each(|next| window.pass(&next).map(|()| self.bytes_ahead += next.bytes()));
            match copied {
                Ok(()) => _ = self.ahead.insert(family.root, root),
                // Another thread has freed a buffer of the family.
                Err(error) if error.status == MAAR_INVALID_HANDLE => new.free(root)?,
                Err(error) => return Err(error),
            }
        }
        new.drain().map(drop)
    }

    /// Copies the rest, in the pause. Gives the new device's handle for each buffer.
    pub(super) fn finish(
        &mut self,
        old: &State,
        new: &RawDevice,
    ) -> Result<Vec<(Buffer, MaarBuffer)>> {
        let (mut buffers, mut moves, mut freed_roots) = (Vec::new(), Vec::new(), Vec::new());
        for family in old.buffers.families() {
            let ahead = self.ahead.remove(&family.root);
            let root = ahead.map_or_else(|| new.allocate(family.bytes, 0), Ok)?;
            if family.root_is_live() {
                buffers.push((family.root, root));
            } else {
                freed_roots.push(root);
            }
            for view in family.views() {
                buffers.push((view.handle, new.view(root, view.offset, view.bytes)?));
            }
            if ahead.is_none() || has_changed(old, &family) {
                moves.extend(Move::of(&family, root));
            }
        }
        freed_roots.extend(std::mem::take(&mut self.ahead).into_values());
        contents::transfer(&old.raw, new, moves)?;
        freed_roots.into_iter().try_for_each(|root| new.free(root))?;
        // A fault in the copies must come out while the old contents still exist.
        new.drain().map(|_| buffers)
    }
}

fn has_changed(old: &State, family: &Family) -> bool {
    old.changed.as_ref().is_none_or(|changed| changed.lock().contains(&family.root))
}
