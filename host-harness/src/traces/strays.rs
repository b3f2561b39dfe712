//! Finds a kernel that changes memory which it wasn't given to write.
//!
//! Such a change stays until the memory is rightly written again. So each part is looked at only then,
//! and the trace is played once more to find who changed it.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;

use anyhow::Result;
use maar_host::Region;
use maar_host::trace::Call;

use super::Failure;
use super::model::{Step, Use};
use super::player::{Options, Player};
use super::side::Side;
use super::source::Trace;

/// How much of a buffer is read at once.
pub(super) const PORTION: u64 = 16 << 20;
/// How many parts of one memory are watched.
const MOST_PARTS: usize = 64;

/// Bytes that both sides held after a call.
pub(super) struct Part {
    device: u64,
    buffer: u64,
    call: u64,
    span: Range<u64>,
    region: Region,
    hash: u64,
}

/// A part that a side no longer holds.
pub(super) struct Spoilt {
    part: Part,
    side: usize,
    by_call: u64,
}

/// By the call that allocated their memory.
#[derive(Default)]
pub(super) struct Watch(HashMap<u64, Vec<Part>>);

impl Part {
    fn hash_on(&self, player: &Player, call: u64) -> Result<u64> {
        let (mut hasher, mut bytes) = (DefaultHasher::new(), Vec::new());
        // A read waits only for the kernels that were given its buffer.
        player.sync(call)?;
        for portion in self.region.pieces(PORTION) {
            player.peek((self.device, call), self.buffer, &portion, &mut bytes)?;
            hasher.write(&bytes);
        }
        Ok(hasher.finish())
    }
}

impl Watch {
    pub(super) fn covers(&self, used: &Use) -> bool {
        self.0
            .get(&used.place.memory)
            .is_some_and(|parts| parts.iter().any(|part| meets(part, used)))
    }

    /// `hash` is that of the region's portions, one after the other.
    pub(super) fn add(&mut self, step: &Step, used: &Use, region: Region, hash: u64) {
        let (device, call, span) = (step.entry.target, step.entry.number, used.span.clone());
        let parts = self.0.entry(used.place.memory).or_default();
        parts.retain(|part| !meets(part, used));
        parts.drain(..parts.len().saturating_sub(MOST_PARTS - 1));
        parts.push(Part { device, buffer: used.buffer, call, span, region, hash });
    }

    /// Looks at the parts that the step is about to overwrite or free, and lets them go.
    pub(super) fn before(&mut self, step: &Step, players: &[Player]) -> Result<Option<Spoilt>> {
        let mut due = Vec::new();
        for used in step.uses.iter().filter(|used| used.access.writes) {
            let parts = self.0.get_mut(&used.place.memory).into_iter();
            due.extend(parts.flat_map(|parts| parts.extract_if(.., |part| meets(part, used))));
        }
        if let Call::Free { .. } | Call::CloseDevice = step.entry.call {
            let ends = |part: &mut Part| match step.entry.call {
                Call::Free { buffer } => part.buffer == buffer,
                _ => part.device == step.entry.target,
            };
            due.extend(self.0.values_mut().flat_map(|parts| parts.extract_if(.., ends)));
            self.0.retain(|_, parts| !parts.is_empty());
        }
        first_spoilt(due, players, step.entry.number)
    }

    pub(super) fn finish(self, players: &[Player], call: u64) -> Result<Option<Spoilt>> {
        first_spoilt(self.0.into_values().flatten().collect(), players, call)
    }
}

fn meets(part: &Part, used: &Use) -> bool {
    part.span.start < used.span.end && used.span.start < part.span.end
}

fn first_spoilt(mut parts: Vec<Part>, players: &[Player], by_call: u64) -> Result<Option<Spoilt>> {
    parts.sort_by_key(|part| (part.call, part.buffer));
    for part in parts {
        for (side, player) in players.iter().enumerate() {
            if part.hash_on(player, by_call)? != part.hash {
                return Ok(Some(Spoilt { part, side, by_call }));
            }
        }
    }
    Ok(None)
}

impl Spoilt {
    pub(super) fn blame(self, trace: &mut Trace, sides: [&Side; 2]) -> Result<Failure> {
        let Self { part, side, by_call } = self;
        let (mut player, mut hash) = (Player::new(sides[side], Options::default()), None);
        let (mut call, mut culprit) =
            (by_call, format!("a kernel between calls {} and {by_call}", part.call));
        trace.rewind(Some("Finding the kernel"));
        while let Some(step) = trace.next()?.filter(|step| step.entry.number <= by_call) {
            let number = step.entry.number;
            if number == by_call && step.kernel.is_none() {
                break;
            }
            player.play(trace, &step, &mut ())?;
            if number == part.call {
                hash = Some(part.hash_on(&player, number)?);
            } else if let (Some(hash), Some(kernel)) = (hash, &step.kernel)
                && step.uses.iter().all(|used| !used.access.writes || used.buffer != part.buffer)
                && part.hash_on(&player, number)? != hash
            {
                (call, culprit) = (number, format!("kernel {kernel:?} in call {number}"));
                break;
            }
        }
        let report = format!(
            "Stray write: {culprit}\n  changed: buffer #{}, which is not its output, on the {} side\n\
             `maar replay --check` gives the access.",
            part.buffer,
            ["reference", "other"][side]
        );
        Ok(Failure::Mismatch(call, report))
    }
}
