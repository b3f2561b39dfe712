//! Finds how values differ between a workgroup's threads: which conditions all agree on, and the
//! [`Pattern`] of each address.

use std::hash::{DefaultHasher, Hash, Hasher};

use rustc_hash::{FxHashMap, FxHashSet};

use super::ir::{
    Clamp, Input, Instruction, IntegerOp, Memory, Node, Op, Pattern, Register, Special,
    each_instruction,
};

/// Each pass learns of more values that loops spread. The last takes all to be so.
const MOST_PASSES: usize = 6;

#[derive(Clone, Copy, Default, PartialEq, Hash)]
struct Fact {
    pattern: Pattern,
    /// Patterns ignore overflow, so this is kept apart from them.
    varies: bool,
    /// How many of its low bits are known to be 0.
    zeros: u32,
}

fn random(seed: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    hasher.finish()
}

impl Fact {
    fn constant(value: u64, bits: u32) -> Self {
        let base = ((value << (64 - bits)) as i64 >> (64 - bits)) as u64;
        Self {
            pattern: Pattern { base, ..Pattern::default() },
            varies: false,
            zeros: base.trailing_zeros(),
        }
    }

    /// A quantity of which nothing is known but its name.
    fn unknown(name: u64, varies: bool, loops: u32) -> Self {
        let (base, rest) = if varies { (0, name) } else { (name, 0) };
        Self { pattern: Pattern { base, per_thread: [0; 3], rest, loops }, varies, zeros: 0 }
    }

    /// `self + other × factor`, where the factor is the same in all threads.
    fn plus(self, other: Self, factor: Self) -> Self {
        let (a, b) = (self.pattern, other.pattern);
        let term = |a: u64, b: u64| a.wrapping_add(b.wrapping_mul(factor.pattern.base));
        let pattern = Pattern {
            base: term(a.base, b.base),
            per_thread: [0, 1, 2].map(|axis| term(a.per_thread[axis], b.per_thread[axis])),
            rest: term(a.rest, b.rest),
            loops: a.loops.max(b.loops).max(factor.pattern.loops),
        };
        let zeros = self.zeros.min(other.zeros + factor.zeros);
        Self { pattern, varies: self.varies || other.varies, zeros }
    }

    /// Whether the two differ by the same amount in all threads.
    fn moves_with(self, other: Self) -> bool {
        let shape = |fact: Self| (fact.pattern.per_thread, fact.pattern.rest, fact.varies);
        shape(self) == shape(other)
    }

    fn with_base(self, base: u64, loops: u32) -> Self {
        Self { pattern: Pattern { base, loops, ..self.pattern }, zeros: 0, ..self }
    }
}

pub(super) fn analyze(nodes: &mut [Node], registers: usize, workgroup: [u32; 3]) {
    let mut spread = FxHashSet::default();
    for pass in 1..=MOST_PASSES {
        let known = spread.len();
        let mut walk = Walk {
            workgroup,
            facts: vec![None; registers],
            changes: Vec::new(),
            spread: &mut spread,
            all_spread: pass == MOST_PASSES,
            names: 0,
            loops_met: 0,
            depth: 0,
        };
        walk.nodes(nodes);
        if spread.len() == known {
            return;
        }
    }
}

struct Walk<'a> {
    workgroup: [u32; 3],
    facts: Vec<Option<Fact>>,
    /// Each register that was set, with what it held before.
    changes: Vec<(Register, Option<Fact>)>,
    /// The registers that a loop, by its number, changes by different amounts in different threads.
    spread: &'a mut FxHashSet<(u32, Register)>,
    all_spread: bool,
    names: u64,
    loops_met: u32,
    depth: u32,
}

impl Walk<'_> {
    fn name(&mut self) -> u64 {
        self.names += 1;
        random(self.names)
    }

    fn unknown(&mut self, varies: bool) -> Fact {
        Fact::unknown(self.name(), varies, self.depth)
    }

    fn get(&mut self, register: Register) -> Fact {
        self.facts[register.index()].unwrap_or_else(|| self.unknown(true))
    }

    fn set(&mut self, register: Register, fact: Fact) {
        self.changes.push((register, self.facts[register.index()].replace(fact)));
    }

    fn nodes(&mut self, nodes: &mut [Node]) {
        for node in nodes {
            match node {
                Node::Instruction(each) => self.instruction(each),
                Node::If { condition, uniform, arms } => {
                    *uniform = !self.get(condition.predicate).varies;
                    self.choice(arms, *uniform);
                }
                Node::Loop { body, again, uniform } => *uniform = self.repeat(body, *again),
            }
        }
    }

    fn choice(&mut self, arms: &mut [Vec<Node>; 2], uniform: bool) {
        let mut outcomes = FxHashMap::<Register, [Option<Fact>; 2]>::default();
        for (side, arm) in arms.iter_mut().enumerate() {
            let start = self.changes.len();
            self.nodes(arm);
            for (register, before) in self.changes.drain(start..).rev() {
                let after = std::mem::replace(&mut self.facts[register.index()], before);
                outcomes.entry(register).or_default()[side]
                    .get_or_insert_with(|| after.unwrap_or_default());
            }
        }
        for (register, sides) in outcomes {
            let fact = match sides.map(|side| side.or(self.facts[register.index()])) {
                [Some(a), Some(b)] if a == b => a,
                [Some(a), Some(b)] if uniform && a.moves_with(b) => {
                    a.with_base(self.name(), self.depth)
                }
                [Some(only), None] | [None, Some(only)] => {
                    Fact { varies: only.varies || !uniform, ..only }
                }
                _ => self.unknown(true),
            };
            self.set(register, fact);
        }
    }

    /// Says whether all threads leave the loop together.
    fn repeat(&mut self, body: &mut [Node], again: Register) -> bool {
        (self.loops_met, self.depth) = (self.loops_met + 1, self.depth + 1);
        let (number, mut changed) = (self.loops_met, Vec::new());
        each_instruction(body, &mut |each| changed.extend(&each.results));
        changed.sort_unstable();
        changed.dedup();
        let mut guesses = Vec::new();
        for &register in &changed {
            let guess = match self.all_spread || self.spread.contains(&(number, register)) {
                true => self.unknown(true),
                false => {
                    let before = self.facts[register.index()].unwrap_or_default();
                    let guess = before.with_base(self.name(), self.depth);
                    guesses.push((register, guess));
                    guess
                }
            };
            self.set(register, guess);
        }
        self.nodes(body);
        for (register, guess) in guesses {
            if !self.get(register).moves_with(guess) {
                self.spread.insert((number, register));
            }
        }
        let uniform = !self.get(again).varies;
        self.depth -= 1;
        for register in changed {
            let mut fact = if uniform { self.get(register) } else { self.unknown(true) };
            fact.pattern.loops = fact.pattern.loops.min(self.depth);
            self.set(register, fact);
        }
        uniform
    }

    fn instruction(&mut self, each: &mut Instruction) {
        let bits = if each.access().is_some() { 64 } else { each.ty.bits };
        let inputs: Vec<_> = (each.inputs.iter())
            .map(|&input| match input {
                Input::Register(register) => self.get(register),
                Input::Constant(value) => Fact::constant(value, bits),
            })
            .collect();
        if let Some(access) = each.access_mut() {
            let base = inputs[0].pattern.base.wrapping_add(access.displacement as u64);
            access.pattern = Pattern { base, ..inputs[0].pattern };
        }
        for (index, &result) in each.results.iter().enumerate() {
            let fact = match &each.op {
                Op::Load(access) => {
                    let is_private = access.volatile || access.memories.contains(&Memory::Local);
                    self.unknown(inputs[0].varies || is_private)
                }
                Op::Atomic(..) | Op::Shuffle(_) | Op::Ballot => self.unknown(true),
                _ => self.linear(each, &inputs).unwrap_or_else(|| {
                    let varies = inputs.iter().any(|input| input.varies)
                        || matches!(each.op, Op::Special(Special::Lane | Special::Warp));
                    let loops = inputs.iter().map(|input| input.pattern.loops).max();
                    Fact::unknown(
                        random((&each.op, each.ty, &inputs, index)),
                        varies,
                        loops.unwrap_or(0),
                    )
                }),
            };
            self.set(result, fact);
        }
    }

    fn linear(&self, each: &Instruction, inputs: &[Fact]) -> Option<Fact> {
        use IntegerOp::*;
        let [zero, one, minus_one] = [0, 1, u64::MAX].map(|value| Fact::constant(value, 64));
        let small = |fact: Fact, limit: u64| {
            (!fact.varies && fact.pattern.base < limit).then_some(fact.pattern.base)
        };
        Some(match (&each.op, inputs) {
            _ if each.ty.bits == 1 && each.op != Op::Move => return None,
            (&Op::Special(Special::Thread(axis)), _) if self.workgroup[axis] == 1 => zero,
            (&Op::Special(Special::Thread(axis)), _) => {
                let per_thread = [0, 1, 2].map(|other| u64::from(other == axis));
                Fact {
                    pattern: Pattern { per_thread, ..Pattern::default() },
                    varies: true,
                    zeros: 0,
                }
            }
            (&Op::Special(Special::ThreadCount(axis)), _) => {
                Fact::constant(self.workgroup[axis].into(), 64)
            }
            (Op::Move | Op::ToGeneric(_) | Op::FromGeneric(_), &[a]) => a,
            (&Op::Convert { from, clamp: Clamp::None, .. }, &[a])
                if !from.is_float() && !each.ty.is_float() && from.bits.min(each.ty.bits) >= 32 =>
            {
                a
            }
            (Op::Integer(Add), &[a, b]) => a.plus(b, one),
            (Op::Integer(Subtract), &[a, b]) => a.plus(b, minus_one),
            (Op::Integer(Negate), &[a]) => zero.plus(a, minus_one),
            (Op::Integer(Not), &[a]) => minus_one.plus(a, minus_one),
            (Op::Integer(Multiply | MultiplyWide), &[a, b] | &[b, a]) if !b.varies => {
                zero.plus(a, b)
            }
            (Op::Integer(ShiftLeft), &[a, b]) => {
                zero.plus(a, Fact::constant(1 << small(b, 32)?, 64))
            }
            // LLVM writes a sum so when no bits meet.
            (Op::Integer(Or), &[a, b]) => small(b, 1 << a.zeros.min(32)).map(|_| a.plus(b, one))?,
            _ => return None,
        })
    }
}
