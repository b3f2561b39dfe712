//! Puts a warp's barrier wherever its threads may pass data through memory with none.
//!
//! Halide's `gpu_lanes` counts on a warp taking each step together. Only two accesses that are shown
//! to keep each lane to its own bytes go without, and these, since all unrolled code has them:
//! - stores that move alike from lane to lane, to a buffer that the kernel never reads;
//! - rows that lie a run-time stride apart, which is taken not to be 0.

use std::collections::BTreeSet;

use super::ir::{Barrier, Instruction, Memory, Node, Op, Pattern, Type, WARP};
use super::pointers::BufferUse;

/// With more accesses than this between two barriers, their exact places are forgotten.
const MOST_USES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effect {
    Read,
    Write,
    Atomic,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Use {
    memory: Memory,
    effect: Effect,
    /// How its address changes with the thread, as in a [`Pattern`].
    steps: Option<([u64; 3], u64)>,
    /// The pattern's base, its loop depth and the bytes, unless they have changed since.
    place: Option<(u64, u32, u32)>,
}

#[derive(Clone, Default)]
struct Uses(BTreeSet<Use>);

impl Uses {
    fn add(&mut self, other: &Self) {
        self.0.extend(&other.0);
        if self.0.len() > MOST_USES {
            self.forget(0);
        }
        if self.0.len() > MOST_USES {
            self.0 = self.0.iter().map(|&each| Use { steps: None, ..each }).collect();
        }
    }

    /// Forgets the places that change in loops of this depth or deeper.
    fn forget(&mut self, depth: u32) {
        let kept = |each: &Use| Use { place: each.place.filter(|place| place.1 < depth), ..*each };
        self.0 = self.0.iter().map(kept).collect();
    }
}

/// The accesses that may come before some code's first barrier, and after its last.
#[derive(Default)]
struct Ends {
    first: Uses,
    last: Uses,
    /// Whether each way through it meets a barrier.
    closed: bool,
}

/// Where a warp's accesses reach the memory in their order, unless the compiler can tell the
/// addresses apart. That takes a warp that is in one subgroup.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    None,
    InBuffers,
    Everywhere,
}

pub(super) struct Lockstep<'a> {
    buffers: &'a [BufferUse],
    workgroup: [u32; 3],
    order: Order,
    /// Each difference between the indices of two threads of one warp.
    distances: BTreeSet<[i64; 3]>,
}

impl<'a> Lockstep<'a> {
    pub(super) fn new(buffers: &'a [BufferUse], workgroup: [u32; 3], order: Order) -> Self {
        let [width, height, depth] = workgroup.map(i64::from);
        let threads: Vec<_> = (0..width * height * depth)
            .map(|i| [i % width, i / width % height, i / width / height])
            .collect();
        let mut distances = BTreeSet::new();
        for warp in threads.chunks(WARP as usize) {
            for (index, a) in warp.iter().enumerate() {
                distances
                    .extend(warp[..index].iter().map(|b| [0, 1, 2].map(|axis| a[axis] - b[axis])));
            }
        }
        Self { buffers, workgroup, order, distances }
    }

    pub(super) fn add_barriers(&self, nodes: &mut Vec<Node>) {
        if !self.distances.is_empty() {
            self.sequence(nodes, 0);
        }
    }

    fn sequence(&self, nodes: &mut Vec<Node>, depth: u32) -> Ends {
        let mut ends = Ends::default();
        for mut node in std::mem::take(nodes) {
            let next = self.node(&mut node, depth);
            if self.clash(&ends.last, &next.first) {
                nodes.push(barrier());
                (ends.last, ends.closed) = (Uses::default(), true);
            }
            nodes.push(node);
            if !ends.closed {
                ends.first.add(&next.first);
            }
            if next.closed {
                (ends.last, ends.closed) = (Uses::default(), true);
            }
            ends.last.add(&next.last);
        }
        ends
    }

    fn node(&self, node: &mut Node, depth: u32) -> Ends {
        match node {
            Node::Instruction(each) => {
                let uses = self.uses(each);
                Ends { first: uses.clone(), last: uses, closed: matches!(each.op, Op::Barrier(_)) }
            }
            Node::If { arms, .. } => {
                let [mut ends, other] = arms.each_mut().map(|arm| self.sequence(arm, depth));
                ends.first.add(&other.first);
                ends.last.add(&other.last);
                Ends { closed: ends.closed && other.closed, ..ends }
            }
            Node::Loop { body, .. } => {
                let mut ends = self.sequence(body, depth + 1);
                ends.first.forget(depth + 1);
                ends.last.forget(depth + 1);
                if self.clash(&ends.last, &ends.first) {
                    body.push(barrier());
                    (ends.last, ends.closed) = (Uses::default(), true);
                }
                ends
            }
        }
    }

    fn uses(&self, each: &Instruction) -> Uses {
        let Some(access) = each.access().filter(|access| !access.invariant) else {
            return Uses::default();
        };
        let Pattern { base, per_thread, rest, loops } = access.pattern;
        let effect = match each.op {
            Op::Load(_) => Effect::Read,
            Op::Store(_) => Effect::Write,
            _ => Effect::Atomic,
        };
        let changes = |memory: &&Memory| match **memory {
            Memory::Buffer(index) => self.buffers[index as usize].writes,
            other => matches!(other, Memory::Shared | Memory::Anywhere),
        };
        let (steps, place) = (Some((per_thread, rest)), Some((base, loops, each.access_bytes())));
        Uses(
            access
                .memories
                .iter()
                .filter(changes)
                .map(|&memory| Use { memory, effect, steps, place })
                .collect(),
        )
    }

    /// Whether a load from a buffer gives the same if it comes before an earlier instruction.
    pub(super) fn may_pass(&self, load: &Instruction, earlier: &Instruction) -> bool {
        let Some(loaded) = load.access().filter(|access| !access.volatile) else { return false };
        match &earlier.op {
            Op::Trap => false,
            op if loaded.invariant || op.is_pure() => true,
            Op::Load(other) => !other.volatile,
            Op::Store(stored) if !stored.memories.iter().any(|memory| memory.is_global()) => true,
            Op::Store(stored) => {
                let [a, b] = [stored, loaded].map(|access| access.pattern);
                let gap = b.base.wrapping_sub(a.base) as i64;
                let is_clear =
                    gap >= earlier.access_bytes().into() || gap <= -i64::from(load.access_bytes());
                let [stores, loads] = [earlier, load].map(|each| self.uses(each).0.pop_first());
                let meet = stores.zip(loads).and_then(|(a, b)| self.lanes_meet(&a, &b));
                a.per_thread == b.per_thread && is_clear && meet == Some(false)
            }
            _ => false,
        }
    }

    fn clash(&self, earlier: &Uses, later: &Uses) -> bool {
        later.0.iter().any(|b| earlier.0.iter().any(|a| self.needs_barrier(a, b)))
    }

    fn needs_barrier(&self, a: &Use, b: &Use) -> bool {
        let is_global = a.memory.is_global() && b.memory.is_global();
        let meet = a.memory == b.memory || is_global && a.memory.max(b.memory) == Memory::Anywhere;
        if !meet || a.effect == b.effect && a.effect != Effect::Write {
            return false;
        }
        let is_output = matches!(a.memory, Memory::Buffer(i) if !self.buffers[i as usize].reads);
        let alike = a.steps.is_some() && a.steps == b.steps;
        let in_order =
            self.order == Order::Everywhere || self.order == Order::InBuffers && is_global;
        self.lanes_meet(a, b).unwrap_or(!(in_order || is_output && alike))
    }

    /// Whether two different lanes reach the same byte, if that can be told.
    fn lanes_meet(&self, a: &Use, b: &Use) -> Option<bool> {
        let ((a_steps, a_rest), (b_steps, b_rest)) = (a.steps?, b.steps?);
        let ((a_base, _, a_bytes), (b_base, _, b_bytes)) = (a.place?, b.place?);
        let known = |value: u64| i32::try_from(value as i64).ok().map(i64::from);
        let gap = known(b_base.wrapping_sub(a_base)).filter(|_| a_rest == 0 && b_rest == 0)?;
        let overlap = |gap: i64| -i64::from(b_bytes) < gap && gap < a_bytes.into();
        if a_steps != b_steps {
            let reach = |steps: [u64; 3]| {
                let ends = (0..3)
                    .map(|axis| Some(known(steps[axis])? * i64::from(self.workgroup[axis] - 1)));
                ends.into_iter().try_fold((0, 0), |(low, high), end| {
                    Some((low + end?.min(0), high + end?.max(0)))
                })
            };
            let ((a_low, a_high), (b_low, b_high)) = (reach(a_steps)?, reach(b_steps)?);
            let apart = a_high + i64::from(a_bytes) <= gap + b_low
                || gap + b_high + i64::from(b_bytes) <= a_low;
            return apart.then_some(false);
        }
        let moved = |distance: &[i64; 3]| {
            let terms = distance
                .iter()
                .zip(a_steps)
                .map(|(&count, step)| (count as u64).wrapping_mul(step));
            known(terms.fold(0, u64::wrapping_add))
        };
        let mut are_all_known = true;
        for distance in &self.distances {
            match moved(distance) {
                Some(bytes) if overlap(gap + bytes) || overlap(gap - bytes) => return Some(true),
                other => are_all_known &= other.is_some(),
            }
        }
        (are_all_known || gap == 0).then_some(false)
    }
}

fn barrier() -> Node {
    Instruction::new(Op::Barrier(Barrier::Warp), Type::U32, &[], &[], 0).into()
}
