//! Turns a reducible graph of blocks into nested conditions and loops, and copies no code.
//!
//! A block that one branch alone leads to goes inside that branch. Any other follows the block that
//! dominates it, and where control can also be on its way past it, a flag says whether it is meant.

use std::collections::BTreeSet;

use super::ir::{Block, Condition, Input, Instruction, Node, Op, Register, Registers};
use crate::Result;

const MOST_LOOP_DEPTH: usize = 32;
/// From this depth on, blocks stand side by side under their flags. A long row of early exits would
/// otherwise nest past SPIR-V's limit, and past the stacks of drivers and of our own passes.
const MOST_NESTING: usize = 40;

pub(super) fn structure(blocks: Vec<Block>, registers: &mut Registers) -> Result<Vec<Node>> {
    let blocks = in_order(blocks);
    let shape = Shape::of(&blocks)?;
    let first_flag = registers.count();
    let flags = blocks.iter().map(|_| [(); 2].map(|()| registers.add(1))).collect();
    let mut writer = Writer { blocks, shape, flags, read: BTreeSet::new() };
    let (mut nodes, _) = writer.sequence(0, false, 0);
    let is_dead = |flag: &Register| flag.index() >= first_flag && !writer.read.contains(flag);
    prune(&mut nodes, &is_dead);
    Ok(nodes)
}

fn successors(block: &Block) -> impl Iterator<Item = usize> {
    block.branch.map(|branch| branch.1).into_iter().chain(block.next)
}

/// The blocks that can be reached, in reverse postorder: only a branch that closes a cycle goes back.
fn in_order(mut blocks: Vec<Block>) -> Vec<Block> {
    // A block that only jumps on would look like a reason for a flag.
    let mut onward: Vec<_> = (0..blocks.len()).collect();
    for (index, block) in blocks.iter().enumerate().rev() {
        if let (true, None, Some(next)) = (block.code.is_empty(), block.branch, block.next) {
            onward[index] = onward[next];
        }
    }
    retarget(&mut blocks, &onward);
    let (mut seen, mut finished) = (vec![false; blocks.len()], Vec::new());
    let mut stack = vec![(0, successors(&blocks[0]))];
    while let Some((block, rest)) = stack.last_mut() {
        match rest.next() {
            Some(next) if !std::mem::replace(&mut seen[next], true) => {
                stack.push((next, successors(&blocks[next])));
            }
            Some(_) => {}
            None => {
                finished.push(*block);
                stack.pop();
            }
        }
    }
    drop(stack);
    let mut numbers = vec![0; blocks.len()];
    finished.iter().rev().enumerate().for_each(|(number, &block)| numbers[block] = number);
    retarget(&mut blocks, &numbers);
    finished.iter().rev().map(|&block| std::mem::take(&mut blocks[block])).collect()
}

fn retarget(blocks: &mut [Block], targets: &[usize]) {
    for block in blocks {
        block.next = block.next.map(|next| targets[next]);
        block.branch = block.branch.map(|(condition, target)| (condition, targets[target]));
        block.branch.take_if(|branch| Some(branch.1) == block.next);
    }
}

/// Where each block belongs.
struct Shape {
    /// How many branches come to it from earlier blocks, and from itself or later ones.
    entries: Vec<[usize; 2]>,
    /// Whether it goes inside the one branch that leads to it.
    inline: Vec<bool>,
    /// The blocks that follow its code, and those that follow the loop that it heads.
    followers: Vec<[Vec<usize>; 2]>,
}

impl Shape {
    fn of(blocks: &[Block]) -> Result<Self> {
        let count = blocks.len();
        let (mut sources, mut entries) = (vec![Vec::new(); count], vec![[0; 2]; count]);
        for (from, block) in blocks.iter().enumerate() {
            for to in successors(block) {
                sources[to].push(from);
                entries[to][usize::from(from >= to)] += 1;
            }
        }
        let around = enclosing_loops(&sources)?;
        let (mut dominators, mut inline) = (vec![0; count], vec![false; count]);
        let mut followers = vec![[Vec::new(), Vec::new()]; count];
        for block in 1..count {
            // The latest first, since it is then mostly a short way up to the next.
            let earlier = sources[block].iter().rev().copied().filter(|&from| from < block);
            let common = earlier.reduce(|mut a, mut b| {
                while a != b {
                    let later = if a > b { &mut a } else { &mut b };
                    *later = dominators[*later];
                }
                a
            });
            let above = common.unwrap_or(0);
            dominators[block] = above;
            let innermost = if entries[above][1] > 0 { Some(above) } else { around[above] };
            let loops = std::iter::successors(innermost, |&header| around[header]);
            match loops.take_while(|&header| Some(header) != around[block]).last() {
                Some(left) => followers[left][1].push(block),
                None if entries[block][0] == 1 => inline[block] = true,
                None => followers[above][0].push(block),
            }
        }
        Ok(Self { entries, inline, followers })
    }
}

/// For each block, the header of the innermost loop that holds it and that it doesn't head.
fn enclosing_loops(sources: &[Vec<usize>]) -> Result<Vec<Option<usize>>> {
    let mut around: Vec<Option<usize>> = vec![None; sources.len()];
    let mut heights = vec![0; sources.len()];
    for header in (0..sources.len()).rev() {
        let mut pending: Vec<_> =
            sources[header].iter().copied().filter(|&b| b >= header).collect();
        heights[header] = usize::from(!pending.is_empty());
        while let Some(block) = pending.pop() {
            let top =
                std::iter::successors(Some(block), |&block| around[block]).last().unwrap_or(block);
            ensure!(top >= header, Unsupported: "it has a loop with two ways in");
            if top != header {
                around[top] = Some(header);
                heights[header] = heights[header].max(heights[top] + 1);
                pending.extend(&sources[top]);
            }
        }
        ensure!(heights[header] <= MOST_LOOP_DEPTH, Limit: "its loops nest over {MOST_LOOP_DEPTH} deep");
    }
    Ok(around)
}

struct Writer {
    blocks: Vec<Block>,
    shape: Shape,
    /// For each block: that control is on its way to it, and on its way back to it.
    flags: Vec<[Register; 2]>,
    read: BTreeSet<Register>,
}

/// Code that is being written, with the blocks that are still to come in it.
#[derive(Default)]
struct Sequence {
    nodes: Vec<Node>,
    queue: BTreeSet<usize>,
    /// How many of the branches in its code have not yet come to their blocks.
    open: usize,
}

impl Sequence {
    fn set(&mut self, flag: Register, value: bool) {
        self.nodes
            .push(Instruction::logic(Op::Move, flag, &[Input::Constant(value.into())]).into());
    }
}

impl Writer {
    /// The code of a block and of all that it dominates, and the number of branches that leave it.
    fn sequence(&mut self, first: usize, as_body: bool, depth: usize) -> (Vec<Node>, usize) {
        let mut sequence = Sequence::default();
        self.write(first, as_body, depth, &mut sequence);
        while let Some(block) = sequence.queue.pop_first() {
            sequence.open -= self.shape.entries[block][0];
            if sequence.open == 0 {
                self.write(block, false, depth, &mut sequence);
                continue;
            }
            let (body, open) = if depth < MOST_NESTING {
                self.sequence(block, false, depth + 1)
            } else {
                let mut inner = Sequence::default();
                self.write(block, false, depth + 1, &mut inner);
                // Their flags must be clear also when this block is passed over.
                for later in inner.queue {
                    self.enqueue(later, &mut sequence);
                }
                (inner.nodes, inner.open)
            };
            self.read.insert(self.flags[block][0]);
            sequence.nodes.push(Node::guarded(self.flags[block][0], body));
            sequence.open += open;
        }
        (sequence.nodes, sequence.open)
    }

    fn enqueue(&self, block: usize, sequence: &mut Sequence) {
        sequence.set(self.flags[block][0], false);
        sequence.queue.insert(block);
    }

    /// Writes one block, or the whole loop that it heads.
    fn write(&mut self, index: usize, as_body: bool, depth: usize, sequence: &mut Sequence) {
        let (returns, again) = (self.shape.entries[index][1], self.flags[index][1]);
        let is_loop = returns > 0 && !as_body;
        for &follower in &self.shape.followers[index][usize::from(is_loop)] {
            self.enqueue(follower, sequence);
        }
        if is_loop {
            let (body, open) = self.sequence(index, true, depth + 1);
            self.read.insert(again);
            sequence.nodes.push(Node::Loop { body, again, uniform: false });
            sequence.open += open - returns;
            return;
        }
        if as_body {
            sequence.set(again, false);
        }
        let Block { code, branch, next } = std::mem::take(&mut self.blocks[index]);
        sequence.nodes.extend(code.into_iter().map(Node::from));
        let Some((condition, target)) = branch else {
            return self.jump(index, next, None, sequence);
        };
        let arms = [(condition, Some(target)), (condition.negated(), next)].map(|(taken, to)| {
            match to.filter(|&to| to > index && self.shape.inline[to] && depth < MOST_NESTING) {
                Some(inside) => {
                    let (nodes, open) = self.sequence(inside, false, depth + 1);
                    sequence.open += open;
                    nodes
                }
                None => {
                    self.jump(index, to, Some(taken), sequence);
                    Vec::new()
                }
            }
        });
        sequence.nodes.push(Node::If { condition, uniform: false, arms });
    }

    /// The flag is clear until now, or this code would be passed over, so it can be set outright.
    fn jump(
        &self,
        from: usize,
        to: Option<usize>,
        taken: Option<Condition>,
        sequence: &mut Sequence,
    ) {
        sequence.open += 1;
        let Some(to) = to else { return };
        let flag = self.flags[to][usize::from(to <= from)];
        if to > from && self.shape.inline[to] {
            sequence.queue.insert(to);
        }
        match taken {
            Some(condition) => sequence.nodes.push(condition.into_register(flag).into()),
            None => sequence.set(flag, true),
        }
    }
}

/// Drops the settings of flags that nothing reads, and conditions with no code.
fn prune(nodes: &mut Vec<Node>, is_dead: &impl Fn(&Register) -> bool) {
    nodes.retain_mut(|node| {
        node.children_mut().iter_mut().for_each(|child| prune(child, is_dead));
        match node {
            Node::Instruction(each) => !each.results.first().is_some_and(is_dead),
            Node::If { arms, .. } => arms.iter().any(|arm| !arm.is_empty()),
            Node::Loop { .. } => true,
        }
    });
}
