//! Runs many turns of a tiny counted loop at once, so that their loads wait for memory together.
//!
//! Drivers unroll too, but by little, and in other loops they do better than this would. The loop as
//! it was follows the unrolled one, and makes the last turns.

use rustc_hash::FxHashMap;

use super::hoist::{MOST_LOADED_WORDS, hoist};
use super::ir::{
    Clamp, Condition, Input, Instruction, IntegerOp, Memory, Node, Op, Register, Registers,
    Relation, Type, each_instruction,
};

const LONGEST_BODY: usize = 14;
/// With fewer, drivers do as well.
const FEWEST_TURNS: usize = 16;

pub(super) fn unroll(nodes: &mut Vec<Node>, registers: &mut Registers) {
    for mut node in std::mem::take(nodes) {
        match &node {
            Node::Loop { body, again, .. } if body.iter().all(Node::is_instruction) => {
                nodes.extend(unrolled(body, *again, registers));
            }
            _ => node.children_mut().iter_mut().for_each(|child| unroll(child, registers)),
        }
        nodes.push(node);
    }
}

fn unrolled(body: &[Node], again: Register, registers: &mut Registers) -> Option<Node> {
    let mut code = Vec::new();
    each_instruction(body, &mut |each| code.push(each));
    let is_plain = |each: &&Instruction| match &each.op {
        Op::Load(access) => access.invariant,
        Op::Store(access) => !access.volatile && !access.memories.contains(&Memory::Shared),
        op => op.is_pure(),
    };
    let turns =
        MOST_LOADED_WORDS.checked_div(code.iter().map(|each| each.words_from_buffers()).sum())?;
    if code.len() > LONGEST_BODY || turns < FEWEST_TURNS || !code.iter().all(is_plain) {
        return None;
    }
    let Count { counter, step, end, ty } = Count::of(&code, again)?;

    let (distance, enough) = (registers.add(ty.bits), registers.add(1));
    let ends = if step > 0 { [end, counter.into()] } else { [counter.into(), end] };
    let reach = [distance.into(), Input::Constant(step.unsigned_abs() * turns as u64)];
    let mut body = vec![
        Instruction::new(Op::Integer(IntegerOp::Subtract), ty, &[distance], &ends, 0).into(),
        Instruction::new(Op::Compare(Relation(Relation::GREATER)), ty, &[enough], &reach, 0).into(),
    ];

    let (mut together, mut names) = (Vec::new(), FxHashMap::default());
    let mut carried = Vec::new();
    for (index, &each) in code.iter().cycle().take(turns * code.len()).enumerate() {
        let mut each = each.clone();
        if index < code.len() {
            carried.extend(each.registers_read().filter(|read| !names.contains_key(read)));
        }
        each.map_inputs(|register| *names.get(&register).unwrap_or(&register));
        for result in &mut each.results {
            let new = registers.add(registers.bits(*result));
            names.insert(std::mem::replace(result, new), new);
        }
        together.push(each.into());
    }
    hoist(&mut together, &|_, _| true, true);
    for (&kept, &last) in carried.iter().filter_map(|register| names.get_key_value(register)) {
        let ty = Type::unsigned(registers.bits(kept));
        together.push(Instruction::new(Op::Move, ty, &[kept], &[last.into()], 0).into());
    }
    body.push(Node::If {
        condition: Condition::on(enough),
        uniform: false,
        arms: [together, Vec::new()],
    });
    Some(Node::Loop { body, again: enough, uniform: false })
}

/// A loop that adds `step` to its counter, and goes on unless the low bits of that are `end`.
struct Count {
    counter: Register,
    step: i64,
    end: Input,
    ty: Type,
}

impl Count {
    fn of(code: &[&Instruction], again: Register) -> Option<Self> {
        // The last of some instructions to set a register, and those before it.
        fn setter<'a>(
            code: &'a [&Instruction],
            input: Input,
        ) -> Option<(&'a Instruction, &'a [&'a Instruction])> {
            let at = code
                .iter()
                .rposition(|each| each.results.iter().any(|&r| Input::from(r) == input))?;
            Some((code[at], &code[..at]))
        }
        let (flag, before) = setter(code, again.into())?;
        let (mut test, mut before) = setter(before, *flag.inputs.first()?)?;
        while test.op == Op::Move {
            (test, before) = setter(before, test.inputs[0])?;
        }
        let goes_on = match flag.op {
            Op::Move => Relation::LESS | Relation::GREATER,
            Op::Integer(IntegerOp::Not) => Relation::EQUAL,
            _ => return None,
        };
        if test.op != Op::Compare(Relation(goes_on)) || test.ty.is_float() || test.ty.bits < 32 {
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
        let (end, ty) = (test.inputs[1], Type::unsigned(test.ty.bits));
        let is_usual = sum.ty.bits >= ty.bits && (1..1 << 24).contains(&step.unsigned_abs());
        (old == counter.into() && is_set_once && is_usual && setter(code, end).is_none())
            .then_some(Self { counter, step, end, ty })
    }
}
