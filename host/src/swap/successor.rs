//! A device of the new build, on its way to taking an old one's place.

use super::contents::{self, Move, Window};
use super::imports::Imports;
use crate::abi::*;
use crate::device::buffers::{Family, Placement};
use crate::device::state::{Marked, Source, State};
use crate::pages::PagesByAddress;
use crate::raw::RawDevice;
use crate::stats::Carried;
use crate::{Buffer, Kernel, Program, Result};
use std::collections::{BTreeMap, VecDeque};

pub(super) struct Successor {
    raw: RawDevice,
    index: u32,
    programs: BTreeMap<Program, Built>,
    imports: Imports,
    /// The allocations that were copied before the pause, by their roots.
    ahead: BTreeMap<Buffer, MaarBuffer>,
    /// What the old device has counted as downloads for them.
    bytes_ahead: u64,
}

struct Built {
    program: MaarProgram,
    /// In the order of the source's kernels, to which more may have been added since.
    kernels: Vec<(Kernel, MaarKernel)>,
}

/// What changes in a device's state at the switch.
pub(super) struct Handover {
    buffers: Vec<(Buffer, MaarBuffer)>,
    marks: VecDeque<Marked>,
    last_ticket: MaarTicket,
    carried: Carried,
}

impl Successor {
    pub(super) fn new(raw: RawDevice, index: u32) -> Self {
        let (programs, imports, ahead) = Default::default();
        Self { raw, index, programs, imports, ahead, bytes_ahead: 0 }
    }

    /// Makes its programs, kernels and registered memory these.
    pub(super) fn catch_up(
        &mut self,
        sources: &BTreeMap<Program, Source>,
        host_memory: &PagesByAddress,
    ) -> Result<()> {
        let (kept, gone): (_, BTreeMap<_, _>) = std::mem::take(&mut self.programs)
            .into_iter()
            .partition(|(p, _)| sources.contains_key(p));
        self.programs = kept;
        gone.values().try_for_each(|built| self.raw.destroy_program(built.program))?;

        for (&handle, source) in sources {
            let mut built = match self.programs.remove(&handle) {
                Some(built) => built,
                None => Built {
                    program: self.raw.create_program(source.format, &source.code)?,
                    kernels: Vec::new(),
                },
            };
            for kernel in &source.kernels[built.kernels.len()..] {
                let target =
                    self.raw.create_kernel(built.program, &kernel.name, &kernel.parameters)?;
                built.kernels.push((kernel.handle, target));
            }
            self.programs.insert(handle, built);
        }
        self.raw.register_only(host_memory);
        Ok(())
    }

    /// Imports the old device's memory while calls go on, and says whether that was all of it.
    pub(super) fn import_ahead(&mut self, old: &State) -> bool {
        let lacking = |b: &Placement| self.imports.find(&old.raw, &self.raw, b.target).is_none();
        old.buffers.placements().filter(lacking).count() == 0
    }

    /// Gives the old device its memory back after a failed swap.
    pub(super) fn give_up(&self, old: &State) {
        if self.imports.any()
            && let Err(error) = old.raw.acquire_memory()
        {
            tracing::warn!("taking memory back after a failed swap: {error}");
        }
    }

    /// Copies allocations while calls go on. Those that change meanwhile are copied again later.
    pub(super) fn copy_ahead(&mut self, old: &State, mut families: Vec<Family>) -> Result<()> {
        families.retain(|f| self.imports.find(&old.raw, &self.raw, f.members[0].target).is_none());
        let total = families.iter().map(Family::reachable_bytes).sum();
        let mut window = Window::new(&old.raw, &self.raw, total)?;
        for family in families.iter().filter(|family| !has_changed(old, family)) {
            let root = self.raw.allocate(family.bytes, 0)?;
            let copied = Move::of(family, root)
                .try_for_each(|next| window.pass(&next).map(|()| self.bytes_ahead += next.bytes()));
            match copied {
                Ok(()) => _ = self.ahead.insert(family.root, root),
                // Another thread has freed a buffer of the family.
                Err(error) if error.status == MAAR_INVALID_HANDLE => self.raw.free(root)?,
                Err(error) => return Err(error),
            }
        }
        self.raw.drain().map(drop)
    }

    /// Completes the old device's work and takes over or copies its buffers, without changing them.
    pub(super) fn receive(&mut self, old: &State) -> Result<Handover> {
        let last_ticket = old.raw.drain()?;
        let mut counted = old.counters().unwrap_or_default();
        if let Some(bytes) = counted.get_mut("downloaded_bytes") {
            *bytes = bytes.saturating_sub(self.bytes_ahead);
        }
        let timed = |marked: &Marked| match *marked {
            Marked::Pending(mark) => old.raw.mark_time(mark).map(Marked::At),
            Marked::At(time) => Ok(Marked::At(time)),
        };
        let marks = old.marks.lock().recent.iter().map(timed).collect::<Result<_>>()?;

        let (mut buffers, mut moves, mut freed_roots) = (Vec::new(), Vec::new(), Vec::new());
        for family in old.buffers.families() {
            let ahead = self.ahead.remove(&family.root);
            let claim = || self.imports.claim(&old.raw, &self.raw, &family);
            let claimed = ahead.is_none().then(claim).flatten();
            let root = ahead.or(claimed).map_or_else(|| self.raw.allocate(family.bytes, 0), Ok)?;
            if family.root_is_live() {
                buffers.push((family.root, root));
            } else {
                freed_roots.push(root);
            }
            for view in family.views() {
                buffers.push((view.handle, self.raw.view(root, view.offset, view.bytes)?));
            }
            if claimed.is_none() && (ahead.is_none() || has_changed(old, &family)) {
                moves.extend(Move::of(&family, root));
            }
        }
        freed_roots.extend(std::mem::take(&mut self.ahead).into_values());
        contents::transfer(&old.raw, &self.raw, moves)?;
        if self.imports.any() {
            old.raw.release_memory()?;
            self.raw.acquire_memory()?;
        }
        freed_roots.into_iter().try_for_each(|root| self.raw.free(root))?;
        // A fault in the copies must come out while the old contents still exist.
        self.raw.drain()?;

        if let Some((sink, flags)) = &old.command_log {
            self.raw.set_command_sink(Some(sink.clone()), *flags)?;
        }
        let carried = Carried::new(counted, self.raw.counters().unwrap_or_default());
        Ok(Handover { buffers, marks, last_ticket, carried })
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
        for (program, built) in &self.programs {
            state.programs.retarget(program.0, built.program);
            for &(kernel, target) in &built.kernels {
                state.kernels.retarget(kernel.0, target);
            }
        }
        state.name_all_kernels();
        state.changed = None;
        state.index = Some(self.index);
        state.marks.get_mut().recent = handover.marks;
        state.ticket_base += handover.last_ticket;
        state.carried = handover.carried;
    }
}

fn has_changed(old: &State, family: &Family) -> bool {
    old.changed.as_ref().is_none_or(|changed| changed.lock().contains(&family.root))
}
