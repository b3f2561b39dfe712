//! Runs many turns of a counted loop at once, so that their loads wait for memory together.
//!
//! Drivers unroll a loop that tests last, by little, and only in a tiny one does this do better. They
//! leave a loop that tests first as it is. The loop as it was follows the unrolled one, and makes the
//! last turns.

use rustc_hash::FxHashMap;

use super::hoist::{MOST_LOADED_WORDS, hoist_all};
use super::ir::{
    Clamp, Condition, Input, Instruction, IntegerOp, Memory, Node, Op, Register, Registers,
    Relation, Type, each_instruction,
};

const LONGEST_TINY_BODY: usize = 14;
/// With fewer, drivers do as well. With more, short loops would be left to the last turns.
const TURNS: usize = 16;
const LONGEST_UNROLLED: usize = 1024;
/// The threads of a larger workgroup have few registers each.
const FEW_THREADS: u32 = 256;

pub(super) fn unroll(nodes: &mut Vec<Node>, registers: &mut Registers, threads: u32) {
    let mut reads = FxHashMap::default();
    count_reads(nodes, &mut reads);
    let words = MOST_LOADED_WORDS * if threads <= FEW_THREADS { 2 } else { 1 };
    unroll_within(nodes, registers, words, &reads);
}

type Reads = FxHashMap<Register, usize>;

fn count_reads(nodes: &[Node], reads: &mut Reads) {
    for node in nodes {
        let mut note = |register| *reads.entry(register).or_default() += 1;
        match node {
            Node::Instruction(each) => each.registers_read().for_each(note),
            Node::If { condition, .. } => note(condition.predicate),
            Node::Loop { .. } => {}
        }
        node.children().iter().for_each(|child| count_reads(child, reads));
    }
}

fn unroll_within(nodes: &mut Vec<Node>, registers: &mut Registers, words: usize, reads: &Reads) {
    for mut node in std::mem::take(nodes) {
        if let Node::Loop { body, again, .. } = &node
            && let Some(turn) = Turn::of(body, *again, reads)
        {
            nodes.extend(turn.count(words).and_then(|turns| unrolled(&turn, turns, registers)));
        } else {
            for child in node.children_mut() {
                unroll_within(child, registers, words, reads);
            }
        }
        nodes.push(node);
    }
}

/// A turn of a loop that is followed by another, as straight code.
struct Turn {
    code: Vec<Instruction>,
    again: Register,
    tests_first: bool,
    /// What later code reads, and the loop's last turn may stop short of setting.
    outputs: Vec<Register>,
}

impl Turn {
    fn of(body: &[Node], again: Register, reads: &Reads) -> Option<Self> {
        let straight = |nodes: &[Node]| {
            let mut code = Vec::new();
            nodes.iter().all(Node::is_instruction).then(|| {
                each_instruction(nodes, &mut |each| code.push(each.clone()));
                code
            })
        };
        let (Node::If { condition, arms, .. }, head) = body.split_last()? else {
            let code = straight(body)?;
            return Some(Self { code, again, tests_first: false, outputs: Vec::new() });
        };
        let (goes_on, mut tail) = match arms {
            [arm, other] if other.is_empty() => (*condition, straight(arm)?),
            [other, arm] if other.is_empty() => (condition.negated(), straight(arm)?),
            _ => return None,
        };
        let last = tail.pop()?;
        if (last.op, &last.results[..], &last.inputs[..])
            != (Op::Move, &[again], &[Input::Constant(1)])
        {
            return None;
        }
        let mut own = Reads::default();
        count_reads(body, &mut own);
        let results = tail.iter().flat_map(|each| each.results.iter().copied());
        let outputs = results.filter(|result| reads.get(result) != own.get(result)).collect();
        let code = [straight(head)?, vec![goes_on.into_register(again)], tail].concat();
        Some(Self { code, again, tests_first: true, outputs })
    }

    /// How many to run at once, if they may load so many words.
    fn count(&self, most_words: usize) -> Option<usize> {
        let stores = self.code.iter().any(|each| matches!(each.op, Op::Store(_)));
        let is_plain = |each: &Instruction| match &each.op {
            Op::Load(access) => {
                access.invariant || !stores && !access.volatile && each.words_from_buffers() > 0
            }
            Op::Store(access) => !access.volatile && !access.memories.contains(&Memory::Shared),
            op => op.is_pure(),
        };
        let words: usize = self.code.iter().map(Instruction::words_from_buffers).sum();
        if words == 0 || !self.code.iter().all(is_plain) {
            return None;
        }
        if !self.tests_first {
            let turns = MOST_LOADED_WORDS / words;
            return (self.code.len() <= LONGEST_TINY_BODY && turns >= TURNS).then_some(turns);
        }
        let turns = (most_words / words).min(LONGEST_UNROLLED / self.code.len()).min(TURNS);
        // Most counts are multiples of a power of two.
        (turns >= 2).then(|| 1 << turns.ilog2())
    }
}

fn unrolled(turn: &Turn, turns: usize, registers: &mut Registers) -> Option<Node> {
    let code = &turn.code;
    let Count { counter, step, end, ty, is_ordered } = Count::of(code, turn.again)?;

    let (distance, enough) = (registers.add(ty.bits), registers.add(1));
    let ends = if step > 0 { [end, counter.into()] } else { [counter.into(), end] };
    let reach = [distance.into(), Input::Constant(step.unsigned_abs() * turns as u64)];
    let (greater, unsigned) = (Op::Compare(Relation(Relation::GREATER)), Type::unsigned(ty.bits));
    let mut body = vec![
        Instruction::new(Op::Integer(IntegerOp::Subtract), unsigned, &[distance], &ends, 0).into(),
        Instruction::new(greater.clone(), unsigned, &[enough], &reach, 0).into(),
    ];
    if is_ordered {
        let ahead = registers.add(1);
        let both = [enough.into(), ahead.into()];
        body.push(Instruction::new(greater, ty, &[ahead], &ends, 0).into());
        body.push(Instruction::logic(Op::Integer(IntegerOp::And), enough, &both).into());
    }

    let (mut together, mut names) = (Vec::new(), FxHashMap::default());
    let mut carried = turn.outputs.clone();
    for (index, each) in code.iter().cycle().take(turns * code.len()).enumerate() {
        let mut each = each.clone();
        if index < code.len() {
            carried.extend(each.registers_read().filter(|read| !names.contains_key(read)));
        }
        each.map_inputs(|register| *names.get(&register).unwrap_or(&register));
        for result in &mut each.results {
            let new = registers.add(registers.bits(*result));
            names.insert(std::mem::replace(result, new), new);
        }
        together.push(each);
    }
    hoist_all(&mut together);
    for (&kept, &last) in carried.iter().filter_map(|register| names.get_key_value(register)) {
        let ty = Type::unsigned(registers.bits(kept));
        together.push(Instruction::new(Op::Move, ty, &[kept], &[last.into()], 0));
    }
    body.push(Node::If {
        condition: Condition::on(enough),
        uniform: false,
        arms: [together.into_iter().map(Node::from).collect(), Vec::new()],
    });
    Some(Node::Loop { body, again: enough, uniform: false })
}

/// A loop that adds `step` to its counter, and goes on unless the low bits of that are `end`, or with
/// `is_ordered` have passed it.
struct Count {
    counter: Register,
    step: i64,
    end: Input,
    ty: Type,
    is_ordered: bool,
}

impl Count {
    fn of(code: &[Instruction], again: Register) -> Option<Self> {
        // The last of some instructions to set a register, and those before it.
        fn setter(code: &[Instruction], input: Input) -> Option<(&Instruction, &[Instruction])> {
            let at = code
                .iter()
                .rposition(|each| each.results.iter().any(|&r| Input::from(r) == input))?;
            Some((&code[at], &code[..at]))
        }
        let (flag, before) = setter(code, again.into())?;
        let (mut test, mut before) = setter(before, *flag.inputs.first()?)?;
        while test.op == Op::Move {
            (test, before) = setter(before, test.inputs[0])?;
        }
        let Op::Compare(Relation(holds)) = test.op else { return None };
        let goes_on = match flag.op {
            Op::Move => holds,
            Op::Integer(IntegerOp::Not) => !holds,
            _ => return None,
        } & (Relation::LESS | Relation::EQUAL | Relation::GREATER);
        if test.ty.is_float() || test.ty.bits < 32 {
            return None;
        }
        let (mut sum, mut before) = setter(before, test.inputs[0])?;
        if matches!(sum.op, Op::Convert { from, clamp: Clamp::None, .. } if from == Type::U64)
            && sum.ty == Type::U32
        {
            (sum, before) = setter(before, sum.inputs[0])?;
        }
        let (Op::Integer(IntegerOp::Add), &[counter], &[old, Input::Constant(step)]) =
            (&sum.op, &sum.results[..], &sum.inputs[..])
        else {
            return None;
        };
        let is_set_once =
            setter(before, old).is_none() && setter(code, old)?.1.len() == before.len();
        let step = if sum.ty.bits == 32 { (step as i32).into() } else { step as i64 };
        let (end, ty) = (test.inputs[1], test.ty);
        let is_ordered = goes_on != Relation::LESS | Relation::GREATER;
        if is_ordered && goes_on != if step > 0 { Relation::LESS } else { Relation::GREATER } {
            return None;
        }
        let is_wide = sum.ty.bits == ty.bits || sum.ty.bits > ty.bits && !is_ordered;
        let is_usual = is_wide && (1..1 << 24).contains(&step.unsigned_abs());
        (old == counter.into() && is_set_once && is_usual && setter(code, end).is_none())
            .then_some(Self { counter, step, end, ty, is_ordered })
    }
}
