//! A device of the new build, on its way to taking an old one's place.

use super::copies::Copies;
use super::programs::{Programs, Wanted};
use crate::abi::*;
use crate::device::Gate;
use crate::device::buffers::{Placement, Sharing};
use crate::device::state::{Marked, State};
use crate::pages::PagesByAddress;
use crate::raw::{ModuleUse, RawDevice};
use crate::stats::Carried;
use crate::{Buffer, Error, Result};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Other threads may compile on while it does, so it gives up on catching them after a few rounds.
const COMPILE_ROUNDS: usize = 3;

pub(super) struct Successor {
    raw: RawDevice,
    index: Option<u32>,
    programs: Programs,
    /// Present, with the reason, if it can't take the buffers in place.
    copies: Option<(Copies, String)>,
}

/// What changes in a device's state at the switch.
pub(super) struct Handover {
    buffers: Vec<(Buffer, MaarBuffer)>,
    marks: VecDeque<Marked>,
    last_ticket: MaarTicket,
    carried: Carried,
}

impl Successor {
    /// Joins the old device, unless there is an `obstacle` or one turns up. `None` if that is closed.
    pub(super) fn open(
        gate: &Gate,
        use_module: impl Fn() -> Result<ModuleUse>,
        index: Option<u32>,
        obstacle: Option<&str>,
    ) -> Result<Option<Self>> {
        let guard = gate.read();
        let Some(old) = &*guard else { return Ok(None) };
        let (index, programs) = (index.or(old.index), Programs::default());
        let reason = match obstacle.or((index != old.index).then_some("it is another device")) {
            Some(obstacle) => obstacle.to_owned(),
            None => match use_module()?.join(&old.raw, &old.settings) {
                Ok(raw) => return Ok(Some(Self { raw, index, programs, copies: None })),
                Err(error) if error.status == MAAR_UNSUPPORTED => error.message,
                Err(error) => return Err(error),
            },
        };
        let (current, settings) = (check_copyable(old, &reason)?, old.settings.clone());
        drop(guard);
        let raw = use_module()?.open(index.unwrap_or(current), &settings)?;
        Ok(Some(Self { raw, index, programs, copies: Some((Copies::default(), reason)) }))
    }

    pub(super) fn is_in_place(&self) -> bool {
        self.copies.is_none()
    }

    /// For the log.
    pub(super) fn way(&self) -> String {
        self.copies
            .as_ref()
            .map_or("in place".into(), |(_, why)| format!("by copying, since {why}"))
    }

    /// Does all that can be done while calls go on.
    pub(super) fn prepare(&mut self, gate: &Arc<Gate>, host_memory: &PagesByAddress) -> Result<()> {
        for _ in 0..COMPILE_ROUNDS {
            let Some(wanted) = gate.read().as_ref().map(Wanted::of) else { return Ok(()) };
            if !self.programs.compile(&self.raw, wanted?)? {
                break;
            }
        }
        let Some((copies, _)) = &mut self.copies else { return Ok(()) };
        self.raw.register_only(host_memory);
        copies.begin(gate, &self.raw)
    }

    /// Completes the old device's work and takes or copies its buffers, without changing them.
    pub(super) fn receive(
        &mut self,
        old: &State,
        host_memory: &PagesByAddress,
    ) -> Result<Handover> {
        self.programs.build(&self.raw, &old.sources.lock())?;
        let last_ticket = old.raw.drain()?;
        let mut counted = old.counters().unwrap_or_default();
        let timed = |marked: &Marked| match *marked {
            Marked::Pending(mark) => old.raw.mark_time(mark).map(Marked::At),
            Marked::At(time) => Ok(Marked::At(time)),
        };
        let marks = old.marks.lock().recent.iter().map(timed).collect::<Result<_>>()?;
        let buffers = match &mut self.copies {
            None => self.take_buffers(old)?,
            Some((copies, reason)) => {
                check_copyable(old, reason)?;
                if let Some(bytes) = counted.get_mut("downloaded_bytes") {
                    *bytes = bytes.saturating_sub(copies.bytes_ahead);
                }
                self.raw.register_only(host_memory);
                copies.finish(old, &self.raw)?
            }
        };
        if let Some((sink, flags)) = &old.command_log {
            self.raw.set_command_sink(Some(sink.clone()), *flags)?;
        }
        let carried = Carried::new(counted, self.raw.counters().unwrap_or_default());
        Ok(Handover { buffers, marks, last_ticket, carried })
    }

    fn take_buffers(&self, old: &State) -> Result<Vec<(Buffer, MaarBuffer)>> {
        let taken = self.raw.take_from(&old.raw)?;
        let found = |buffer: Placement| Some((buffer.handle, *taken.get(&buffer.target)?));
        let buffers: Option<_> = old.buffers.placements().map(found).collect();
        buffers.ok_or_else(|| Error::new(MAAR_UNSUPPORTED, "the old build left a buffer out"))
    }

    /// Trades places with the old device.
    pub(super) fn take_over(&mut self, state: &mut State, handover: Handover) {
        if state.observers.is_timing() {
            state.observers.listen(&mut self.raw, state.id, &state.names);
        }
        std::mem::swap(&mut state.raw, &mut self.raw);
        for (buffer, target) in handover.buffers {
            state.buffers.retarget(buffer, target);
        }
        self.programs.install(state);
        state.name_all_kernels();
        state.changed = None;
        state.index = self.index;
        state.marks.get_mut().recent = handover.marks;
        state.ticket_base += handover.last_ticket;
        state.carried = handover.carried;
    }
}

/// Gives the index of a device whose objects nobody else holds. `reason` says why it must be copied.
fn check_copyable(state: &State, reason: &str) -> Result<u32> {
    let refused = |hindrance: &str| {
        let message = format!("buffers must be copied, since {reason}. But {hindrance}");
        Err(Error::new(MAAR_INVALID_STATE, message))
    };
    let Some(index) = state.index else {
        return refused("a device runs on the application's own native handles. Release it first.");
    };
    if state.shared_natively.load(Relaxed) {
        return refused("a device's native handles are exported. Release the device first.");
    }
    match state.buffers.placements().filter(|buffer| buffer.sharing != Sharing::Private).count() {
        0 => Ok(index),
        count => refused(&format!(
            "the native handles of live buffers ({count}) are exported or wrapped, and can't move. Free or detach those buffers first."
        )),
    }
}
