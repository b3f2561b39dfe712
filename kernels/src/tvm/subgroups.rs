//! Shuffles and reductions: in a subgroup where the device's are wide enough, and else through
//! shared memory. The kernel holds both, and the driver drops one.

use super::expressions::{Binary, Id, Op};
use super::ir::{Kernel, Place, Space, Statement, Type};

/// The widest reduction that goes by shuffles. Few devices have wider subgroups.
const WARP: u32 = 32;

pub(super) struct Exchanges {
    /// The target has the instruction.
    shuffles: bool,
    /// For each type, shared memory with a place for each thread.
    scratch: Vec<(Type, usize)>,
}

/// `if thread < distance: memory[place] = op(memory[place], memory[place + distance])`.
#[derive(Clone, Copy, PartialEq)]
struct Step {
    memory: usize,
    index: Id,
    op: Binary,
    own: Id,
}

impl Exchanges {
    pub(super) fn new(shuffles: bool) -> Self {
        Self { shuffles, scratch: Vec::new() }
    }

    /// The value that `thread` has, which is in this thread's run of `width`.
    pub(super) fn shuffle(
        &mut self,
        kernel: &mut Kernel,
        code: &mut Vec<Statement>,
        [value, thread]: [Id; 2],
        width: u32,
    ) -> Id {
        let (ty, threads) = (kernel.expressions[value].ty, kernel.threads());
        let stored = ty.in_memory();
        let memory = self.scratch.iter().find(|each| each.0 == stored).map(|each| each.1);
        let memory = memory.unwrap_or_else(|| {
            let memory = kernel.allocate(Space::Shared, u64::from(threads * ty.bytes()));
            self.scratch.push((stored, memory));
            memory
        });
        let own = Place { memory, index: kernel.expressions.position(Op::ThreadIndex, threads) };
        let (result, value) =
            (kernel.cell(Space::Local, ty), kernel.expressions.cast(value, stored));
        let taken = kernel.load(Place { memory, index: thread }, stored, 1)[0];
        let (publish, take) = (kernel.store(vec![(own, vec![value])]), kernel.set(result, taken));
        let by_memory = vec![publish, Statement::Barrier, take, Statement::Barrier];
        if self.shuffles {
            let condition = kernel.expressions.add(Type::BOOL, Op::InSubgroups(width));
            let shuffle = vec![Statement::Shuffle { value, thread, result }];
            code.push(Statement::If { condition, arms: [shuffle, by_memory] });
        } else {
            code.extend(by_memory);
        }
        kernel.get(result, ty)
    }

    /// For Vulkan, TVM reduces across threads in a tree in shared memory, with a barrier after each
    /// level. This gives the last levels a way by shuffles, which combines in the same order.
    pub(super) fn reduction(
        &self,
        kernel: &mut Kernel,
        mut code: Vec<Statement>,
    ) -> Vec<Statement> {
        let Some(last) = code.iter().rposition(|each| step(kernel, each, 1).is_some()) else {
            return code;
        };
        let (found, mut first, mut width) = (step(kernel, &code[last], 1), last, 2);
        while width < WARP
            && first >= 2
            && matches!(code[first - 1], Statement::Barrier)
            && step(kernel, &code[first - 2], width) == found
        {
            (first, width) = (first - 2, width * 2);
        }
        let Some(Step { memory, index, op, own }) =
            found.filter(|_| self.shuffles && kernel.workgroup[0].is_multiple_of(width))
        else {
            return code;
        };
        let (ty, threads, mut shuffles) =
            (kernel.expressions[own].ty, kernel.threads(), Vec::new());
        let mut value = kernel.bind_one(own, &mut shuffles);
        for distance in (0..width.ilog2()).rev().map(|level| 1u32 << level) {
            let thread = kernel.expressions.position(Op::ThreadIndex, threads);
            let thread = kernel.expressions.with(Binary::Xor, thread, distance);
            let result = kernel.cell(Space::Local, ty);
            shuffles.push(Statement::Shuffle { value, thread, result });
            let other = kernel.get(result, ty);
            let both = kernel.expressions.binary(op, value, other);
            value = kernel.bind_one(both, &mut shuffles);
        }
        let x = kernel.expressions.position(Op::Thread(0), kernel.workgroup[0]);
        let is_first = kernel.expressions.with(Binary::Equal, x, 0);
        let store = kernel.store(vec![(Place { memory, index }, vec![value])]);
        shuffles.push(Statement::guarded(is_first, vec![store]));
        let condition = kernel.expressions.add(Type::BOOL, Op::InSubgroups(width));
        let tree = code.drain(first..=last).collect();
        code.insert(first, Statement::If { condition, arms: [shuffles, tree] });
        code
    }
}

/// The statement as a level of a tree along x, if it is the one of that distance.
fn step(kernel: &Kernel, statement: &Statement, distance: u32) -> Option<Step> {
    let all = &kernel.expressions;
    let Statement::If { condition, arms: [yes, no] } = statement else { return None };
    let ([Statement::Store(parts)], []) = (&yes[..], &no[..]) else { return None };
    let [(Place { memory, index }, values)] = &parts[..] else { return None };
    let (&[value], &Op::Binary(Binary::Less, x, bound)) = (&values[..], &all[*condition].op) else {
        return None;
    };
    let x = if let Op::Cast(inner) = all[x].op { inner } else { x };
    let Op::Binary(op, own, other) = all[value].op else { return None };
    let read_at = |value: Id| match all[value].op {
        Op::Lane(load, 0) => match all[load].op {
            Op::Load { memory: from, index, .. } if from == *memory => Some(index),
            _ => None,
        },
        _ => None,
    };
    let Op::Binary(Binary::Add, base, offset) = all[read_at(other)?].op else { return None };
    let is_step = all[x].op == Op::Thread(0)
        && [bound, offset].map(|id| all.known(id)) == [Some(distance.into()); 2]
        && [read_at(own)?, base] == [*index; 2];
    is_step.then_some(Step { memory: *memory, index: *index, op, own })
}
