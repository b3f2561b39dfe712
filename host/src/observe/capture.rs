//! Puts in a trace what no recorded call made: whatever was live when it began, and what the
//! application's own GPU code writes to buffers that it shares.

use super::Described;
use super::recorder::{Recording, opening};
use crate::device::buffers::{Placement, Sharing, pieces};
use crate::device::state::State;
use crate::trace::Call;
use crate::{Buffer, Result, Session};
use std::collections::BTreeMap;
use std::ops::Range;

/// Buffers are read in pieces of this size, so that memory doesn't grow with them.
const PIECE_BYTES: usize = 8 << 20;

/// Writes the calls that would rebuild a device.
pub(super) fn device(recording: &mut Recording, session: &Session, state: &State) -> Result<()> {
    let (session, device) = (recording.introduce(session), state.id);
    recording.done(session, &opening(state.index, &state.settings), &[], device);
    recording.describe(state);
    for (program, source) in state.sources.lock().iter() {
        recording.done(
            device,
            &Call::CreateProgram { format: source.format },
            &source.code,
            program.0,
        );
        for kernel in &source.kernels {
            let (name, parameters) = ((&kernel.name).into(), (&kernel.parameters).into());
            let call = Call::CreateKernel { program: program.0, name, parameters };
            recording.done(device, &call, &[], kernel.handle.0);
        }
    }
    for family in state.buffers.families() {
        let root = family.root.0;
        recording.done(device, &Call::Allocate { bytes: family.bytes, flags: 0 }, &[], root);
        for &Placement { handle, offset, bytes, .. } in family.views() {
            recording.done(device, &Call::View { parent: root, offset, bytes }, &[], handle.0);
        }
        if !family.root_is_live() {
            recording.done(device, &Call::Free { buffer: root }, &[], 0);
        }
        for (member, range) in family.contents() {
            contents(recording, state, member, range)?;
        }
        for member in &family.members {
            recording.shared.watch(state, member.handle, true);
        }
    }
    Ok(())
}

fn read(
    state: &State,
    buffer: &Placement,
    range: Range<u64>,
    mut take: impl FnMut(u64, &[u8]),
) -> Result<()> {
    let mut memory = Vec::new();
    for (offset, bytes) in pieces(range, PIECE_BYTES) {
        memory.resize(bytes, 0);
        state.raw.read_at(buffer.target, offset, &mut memory)?;
        take(offset, &memory);
    }
    Ok(())
}

fn contents(
    recording: &mut Recording,
    state: &State,
    buffer: &Placement,
    range: Range<u64>,
) -> Result<()> {
    if !recording.is_running() {
        return Ok(());
    }
    read(state, buffer, range, |offset, data| {
        let call = Call::Contents { buffer: buffer.handle.0, offset, bytes: data.len() as u64 };
        recording.done(state.id, &call, data, 0);
    })
}

fn digest(state: &State, buffer: &Placement) -> Option<blake3::Hash> {
    let mut hasher = blake3::Hasher::new();
    read(state, buffer, 0..buffer.bytes, |_, data| _ = hasher.update(data)).ok()?;
    Some(hasher.finalize())
}

/// A device, an allocation and one of its buffers.
type Key = (u64, Buffer, Buffer);

/// For each shared buffer, a digest of what a replay would hold there, if that is known.
///
/// Contents are stored only when they differ from it. Storing them at every use would overwrite
/// the wrong results that a replay is meant to find.
#[derive(Default)]
pub(super) struct SharedBuffers(BTreeMap<Key, Option<blake3::Hash>>);

/// Stores what the application wrote to the shared memory that a call is about to use, and gives
/// the buffers of that memory.
pub(super) fn before_call(
    recording: &mut Recording,
    state: &State,
    described: &Described,
) -> Vec<Placement> {
    if recording.shared.0.is_empty() {
        return Vec::new();
    }
    let mut touched = Vec::<Placement>::new();
    for used in described.buffers().into_iter().filter_map(|b| state.buffers.placement(b).ok()) {
        if touched.iter().all(|known| known.root != used.root) {
            let family = (state.id, used.root, Buffer(0))..(state.id, used.root, Buffer(u64::MAX));
            let members =
                recording.shared.0.range(family).map(|(key, _)| state.buffers.placement(key.2));
            touched.extend(members.flatten());
        }
    }
    for buffer in &touched {
        let found = digest(state, buffer);
        if recording.shared.0.insert((state.id, buffer.root, buffer.handle), found) != Some(found) {
            // If the device can't be read, the call itself reports why.
            let _ = contents(recording, state, buffer, 0..buffer.bytes);
        }
    }
    touched
}

impl SharedBuffers {
    /// Starts to watch a buffer, if it is shared. `known` says that the trace has its contents.
    fn watch(&mut self, state: &State, buffer: Buffer, known: bool) {
        if let Ok(buffer) = state.buffers.placement(buffer)
            && buffer.sharing == Sharing::Shared
        {
            let entry = self.0.entry((state.id, buffer.root, buffer.handle));
            entry.or_insert_with(|| known.then(|| digest(state, &buffer)).flatten());
        }
    }

    pub(super) fn after_call(
        &mut self,
        state: &State,
        call: &Call,
        value: u64,
        touched: &[Placement],
    ) {
        match *call {
            Call::ExportBuffer { buffer } => self.watch(state, Buffer(buffer), true),
            Call::WrapBuffer { .. } | Call::View { .. } => self.watch(state, Buffer(value), false),
            Call::Free { buffer } => self.0.retain(|key, _| key.2 != Buffer(buffer)),
            Call::Read { .. } => {}
            _ => {
                for buffer in touched {
                    self.0.insert((state.id, buffer.root, buffer.handle), digest(state, buffer));
                }
            }
        }
    }

    pub(super) fn forget(&mut self, device: u64) {
        self.0.retain(|key, _| key.0 != device);
    }
}
