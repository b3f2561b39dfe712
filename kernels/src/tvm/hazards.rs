//! Adds the barriers that a kernel omits because a warp's threads run in lockstep on CUDA.
//!
//! TVM puts barriers between statements that use different places of shared memory. It misses a
//! statement that reads what its neighbours write, threads that share one index, and all of global
//! memory. A proof of safety would fail on most index arithmetic, and fill kernels with barriers.
//! So this pass runs the indices of one workgroup, with made-up scalars and data, and adds a
//! barrier wherever two threads meet. `--check` finds a race in shared memory that it leaves.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::expressions::{Binary, Id, Op};
use super::ir::{Kernel, Loop, Place, Space, Statement, Type};

/// Turns of a loop: one with no loop in it and known bounds, and any other.
const MANY_TURNS: i64 = 64;
const FEW_TURNS: i64 = 2;
/// After this many statements, times the threads, every loop takes one turn.
const BUDGET: usize = 1 << 24;

pub(super) fn add_barriers(kernel: &mut Kernel) {
    let (mut body, threads) = (std::mem::take(&mut kernel.body), kernel.threads() as usize);
    let mut read = vec![false; kernel.memories.len()];
    for id in 0..kernel.expressions.len() {
        if let Op::Load { memory, local: false, .. } = kernel.expressions[Id(id)].op {
            read[memory] = true;
        }
    }
    let watched: Vec<bool> =
        kernel.memories.iter().zip(read).map(|(m, r)| r && m.written).collect();
    if threads > 1 && watched.contains(&true) {
        let (variables, cache, locals, pending) = Default::default();
        let mut trial =
            Trial { kernel, watched: &watched, variables, cache, locals, pending, spent: 0 };
        trial.sequence(&mut body, &Rc::from_iter(0..threads));
    }
    let has_barriers = body.iter().any(Statement::waits);
    kernel.memories.iter_mut().zip(watched).for_each(|(m, is)| m.coherent = is && has_barriers);
    kernel.body = body;
}

/// A value for each thread, or one for all.
#[derive(Clone)]
struct Values {
    each: Rc<[i64]>,
    /// It follows from something that was made up.
    guessed: bool,
}

impl Values {
    fn at(&self, thread: usize) -> i64 {
        self.each[thread % self.each.len()]
    }

    fn combined(inputs: &[&Self], compute: impl Fn(usize) -> i64) -> Self {
        let count = inputs.iter().map(|input| input.each.len()).max().unwrap_or(1);
        Self { each: (0..count).map(compute).collect(), guessed: inputs.iter().any(|i| i.guessed) }
    }
}

/// Large numbers that don't collide, so that only threads with the same inputs share an index.
fn made_up(seed: usize, input: i64) -> i64 {
    let mixed =
        (input as u64 ^ (seed as u64) << 40).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (1 << 20) + (mixed >> 36) as i64
}

type Threads = Rc<[usize]>;

struct Access {
    memory: usize,
    /// In the smallest elements of its memory.
    first: Values,
    length: i64,
    threads: Threads,
}

impl Access {
    fn elements(&self) -> impl Iterator<Item = (i64, usize)> {
        let of = move |&thread| {
            (0..self.length).map(move |at| (self.first.at(thread).wrapping_add(at), thread))
        };
        self.threads.iter().flat_map(of)
    }
}

/// Stands for more than one thread.
const SEVERAL: usize = usize::MAX;

/// The reads or the writes of one memory since the last barrier.
#[derive(Default)]
struct Log {
    /// Most accesses are never looked up, so they are sorted only then.
    unsorted: Vec<Access>,
    threads: FxHashMap<i64, usize>,
}

impl Log {
    fn meets(&mut self, access: &Access) -> bool {
        for (element, thread) in self.unsorted.iter().flat_map(Access::elements) {
            let known = self.threads.entry(element).or_insert(thread);
            *known = if *known == thread { thread } else { SEVERAL };
        }
        self.unsorted.clear();
        let is_other = |(element, thread)| self.threads.get(&element).is_some_and(|&t| t != thread);
        !self.threads.is_empty() && access.elements().any(is_other)
    }
}

struct Trial<'a> {
    kernel: &'a mut Kernel,
    /// The memories that threads share, read and write.
    watched: &'a [bool],
    variables: FxHashMap<Id, Values>,
    /// For the current statement.
    cache: FxHashMap<Id, Values>,
    /// The integers in local memory, by memory and index.
    locals: FxHashMap<(usize, i64), Values>,
    /// By memory, and whether it is written.
    pending: FxHashMap<(usize, bool), Log>,
    spent: usize,
}

impl Trial<'_> {
    fn sequence(&mut self, list: &mut Vec<Statement>, threads: &Threads) {
        let mut at = 0;
        while at < list.len() && !threads.is_empty() {
            self.cache.clear();
            self.spent += threads.len();
            match &mut list[at] {
                Statement::Barrier => self.pending.clear(),
                Statement::If { condition, arms } => {
                    let takers = self.takers(*condition, threads);
                    arms.iter_mut()
                        .zip(takers)
                        .for_each(|(arm, takers)| self.sequence(arm, &takers));
                }
                Statement::Loop(each) => self.turns(each, threads),
                statement => {
                    // The new statements, the barrier among them, are run next.
                    if let Some(mended) = self.mend(statement, threads) {
                        list.splice(at..=at, mended);
                        continue;
                    }
                }
            }
            at += 1;
        }
    }

    /// With other data, or where all threads agree on a guess, either arm might be the one that runs.
    fn takers(&mut self, condition: Id, threads: &Threads) -> [Threads; 2] {
        let holds = self.value(condition);
        let (yes, no): (Vec<_>, Vec<_>) =
            threads.iter().partition(|&&thread| holds.at(thread) != 0);
        let is_open = self.kernel.expressions[condition].is_data || yes.is_empty() || no.is_empty();
        match holds.guessed && is_open {
            true => [threads.clone(), threads.clone()],
            false => [yes.into(), no.into()],
        }
    }

    fn turns(&mut self, each: &mut Loop, threads: &Threads) {
        let (start, step) = (self.value(each.start), self.value(each.step));
        let nests = each.body.iter().any(|s| s.any(&|s| matches!(s, Statement::Loop(_))));
        let mut threads = threads.clone();
        for turn in 0..MANY_TURNS {
            let counter =
                |thread| start.at(thread).wrapping_add(step.at(thread).wrapping_mul(turn));
            self.variables.insert(each.counter, Values::combined(&[&start, &step], counter));
            self.cache.clear();
            let is_long = nests || self.value(each.condition).guessed;
            [threads, _] = self.takers(each.condition, &threads);
            if threads.is_empty() || is_long && turn >= FEW_TURNS || turn > 0 && self.spent > BUDGET
            {
                break;
            }
            self.sequence(&mut each.body, &threads);
        }
    }

    /// Runs a statement that holds no others, or gives what must replace it.
    fn mend(&mut self, statement: &Statement, threads: &Threads) -> Option<Vec<Statement>> {
        let (mut inputs, mut writes) = (Vec::new(), Vec::new());
        match statement {
            Statement::Bind { values, .. } => inputs.extend(values),
            Statement::Atomic { place, operands, .. } => {
                inputs.extend([&[place.index], &operands[..]].concat())
            }
            Statement::Store(parts) => {
                for (place, values) in parts {
                    inputs.extend([&[place.index], &values[..]].concat());
                    let ty = self.kernel.expressions[values[0]].ty;
                    writes.extend(self.access(*place, ty, values.len() as u32, threads));
                }
            }
            _ => {}
        }
        let (mut reads, mut seen) = (Vec::new(), FxHashSet::default());
        inputs.iter().for_each(|&input| self.reads(input, threads, &mut seen, &mut reads));
        let splits =
            writes.iter().any(|write| reads.iter().any(|read| read.memory == write.memory));

        for (accesses, is_write) in [(reads, false), (writes, true)] {
            for access in &accesses {
                let mut others = [true, false].into_iter().take(1 + usize::from(is_write));
                if others.any(|kind| {
                    self.pending.entry((access.memory, kind)).or_default().meets(access)
                }) {
                    return Some(match statement {
                        Statement::Store(parts) if is_write && splits => self.split(parts.clone()),
                        _ => vec![Statement::Barrier, statement.clone()],
                    });
                }
            }
            for access in accesses {
                self.pending.entry((access.memory, is_write)).or_default().unsorted.push(access);
            }
        }
        self.assign(statement, threads);
        None
    }

    /// Puts a barrier between a store's reads and its writes.
    fn split(&mut self, mut parts: Vec<(Place, Vec<Id>)>) -> Vec<Statement> {
        let mut code = Vec::new();
        for (place, values) in &mut parts {
            *values = self.kernel.bind(values.clone(), &mut code);
            if self.kernel.expressions[place.index].reads {
                place.index = self.kernel.bind_one(place.index, &mut code);
            }
        }
        code.extend([Statement::Barrier, Statement::Store(parts)]);
        code
    }

    fn assign(&mut self, statement: &Statement, threads: &Threads) {
        let all = self.kernel.threads() as usize;
        match statement {
            Statement::Bind { variables, values } => {
                for (&variable, &value) in variables.iter().zip(values) {
                    let values = self.value(value);
                    self.variables.insert(variable, values);
                }
            }
            Statement::Store(parts) => {
                for (Place { memory, index }, values) in parts {
                    let is_local = self.kernel.memories[*memory].space == Space::Local;
                    if !is_local || self.kernel.expressions[values[0]].ty.is_float() {
                        continue;
                    }
                    let (index, mut new) = (self.value(*index), self.value(values[0]));
                    let [index] = index.each[..] else {
                        self.locals.retain(|key, _| key.0 != *memory);
                        continue;
                    };
                    if let Some(old) =
                        self.locals.get(&(*memory, index)).filter(|_| threads.len() < all)
                    {
                        let mut each: Vec<i64> = (0..all).map(|thread| old.at(thread)).collect();
                        threads.iter().for_each(|&thread| each[thread] = new.at(thread));
                        new = Values { each: each.into(), guessed: old.guessed || new.guessed };
                    }
                    self.locals.insert((*memory, index), new);
                }
            }
            _ => {}
        }
    }

    fn access(&mut self, place: Place, ty: Type, lanes: u32, threads: &Threads) -> Option<Access> {
        let Place { memory, index } = place;
        if !self.watched[memory] {
            return None;
        }
        let sizes = self.kernel.memories[memory].accesses.iter().map(|access| access.0.bits);
        let (scale, index) = (i64::from(ty.bits / sizes.min()?), self.value(index));
        let first = Values::combined(&[&index], |thread| index.at(thread).wrapping_mul(scale));
        Some(Access { memory, first, length: scale * i64::from(lanes), threads: threads.clone() })
    }

    fn reads(
        &mut self,
        id: Id,
        threads: &Threads,
        seen: &mut FxHashSet<Id>,
        found: &mut Vec<Access>,
    ) {
        if !self.kernel.expressions[id].reads_shared || threads.is_empty() || !seen.insert(id) {
            return;
        }
        let (ty, op) = (self.kernel.expressions[id].ty, self.kernel.expressions[id].op.clone());
        if let Op::Choice(condition, arms) = op {
            self.reads(condition, threads, seen, found);
            for (arm, takers) in arms.into_iter().zip(self.takers(condition, threads)) {
                let mut seen = FxHashSet::default();
                arm.into_iter().for_each(|value| self.reads(value, &takers, &mut seen, found));
            }
            return;
        }
        if let Op::Load { memory, index, lanes, .. } = op {
            found.extend(self.access(Place { memory, index }, ty, lanes, threads));
        }
        op.operands().into_iter().for_each(|operand| self.reads(operand, threads, seen, found));
    }

    fn value(&mut self, id: Id) -> Values {
        if let Some(values) = self.variables.get(&id).or(self.cache.get(&id)) {
            return values.clone();
        }
        let values = self.new_value(id).unwrap_or_else(|| {
            let each = (0..self.kernel.threads()).map(|thread| made_up(id.0, thread.into()));
            Values { each: each.collect(), guessed: true }
        });
        self.cache.insert(id, values.clone());
        values
    }

    /// Gives nothing for what isn't followed, such as floats.
    fn new_value(&mut self, id: Id) -> Option<Values> {
        let (ty, op) = (self.kernel.expressions[id].ty, self.kernel.expressions[id].op.clone());
        let (sizes, threads) = (self.kernel.workgroup.map(i64::from), self.kernel.threads().into());
        let same = |value, guessed| Values { each: [value].into(), guessed };
        let select = |trial: &mut Self, ids: [Id; 3]| {
            let [holds, yes, no] = ids.map(|id| trial.value(id));
            Values::combined(&[&holds, &yes, &no], |t| {
                if holds.at(t) != 0 { yes.at(t) } else { no.at(t) }
            })
        };
        Some(match op {
            _ if ty.is_float() => return None,
            Op::Constant(value) => same(value as i64, false),
            Op::Scalar(position) => same(made_up(position, 0), true),
            Op::Block(_) | Op::InSubgroups(_) => same(0, true),
            Op::ThreadIndex => Values { each: (0..threads).collect(), guessed: false },
            Op::Thread(axis) => {
                let below: i64 = sizes[..axis].iter().product();
                Values {
                    each: (0..threads).map(|t| t / below % sizes[axis]).collect(),
                    guessed: false,
                }
            }
            Op::Cast(a) | Op::Not(a) => {
                let (a, flips) = (self.value(a), matches!(op, Op::Not(_)));
                Values::combined(&[&a], |thread| match ty == Type::BOOL {
                    true => ((a.at(thread) != 0) != flips).into(),
                    false => a.at(thread) ^ -i64::from(flips),
                })
            }
            Op::Binary(op, a, b) => {
                let (a, b) = (self.value(a), self.value(b));
                Values::combined(&[&a, &b], |thread| compute(op, a.at(thread), b.at(thread)))
            }
            Op::Select(condition, yes, no) => select(self, [condition, yes, no]),
            Op::Lane(whole, lane) => match self.kernel.expressions[whole].op.clone() {
                Op::Choice(condition, [yes, no]) => select(self, [condition, yes[lane], no[lane]]),
                Op::Load { memory, index, local: true, .. } => {
                    let [index] = self.value(index).each[..] else { return None };
                    self.locals.get(&(memory, index))?.clone()
                }
                Op::Load { memory, index, .. } => {
                    let index = self.value(index);
                    let at = |&index: &i64| made_up(memory + 64, index.wrapping_add(lane as i64));
                    Values { each: index.each.iter().map(at).collect(), guessed: true }
                }
                _ => return None,
            },
            _ => return None,
        })
    }
}

fn compute(op: Binary, a: i64, b: i64) -> i64 {
    match op {
        Binary::Add => a.wrapping_add(b),
        Binary::Subtract => a.wrapping_sub(b),
        Binary::Multiply => a.wrapping_mul(b),
        Binary::Divide => a.checked_div(b).unwrap_or(0),
        Binary::Remainder => a.checked_rem(b).unwrap_or(0),
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::ShiftLeft => a.wrapping_shl(b as u32),
        Binary::ShiftRight => a.wrapping_shr(b as u32),
        Binary::Equal => (a == b).into(),
        Binary::Unequal => (a != b).into(),
        Binary::Less => (a < b).into(),
        Binary::AtMost => (a <= b).into(),
    }
}
