//! A function's control flow, and that each value is defined wherever it is used.

use std::collections::{HashMap, HashSet};

use rspirv::dr::{Function, Instruction};
use rspirv::spirv::{Op, Word};

use super::fault;
use crate::Result;
use crate::spirv::ir::{Ir, Operands};

pub(super) fn check(ir: &Ir, function: &Function) -> Result<()> {
    ensure!(!function.blocks.is_empty(), "a function has no body");
    let graph = Graph::new(function)?;
    check_structure(function, &graph)?;
    check_values(ir, function, &graph)
}

/// Whether the id operand at `position` names a block.
fn is_label(instruction: &Instruction, position: usize) -> bool {
    match instruction.op() {
        Op::Branch | Op::SelectionMerge | Op::LoopMerge => true,
        Op::BranchConditional | Op::Switch => position > 0,
        Op::Phi => position % 2 == 1,
        _ => false,
    }
}

fn labels(instruction: &Instruction) -> impl Iterator<Item = Word> {
    instruction.ids().enumerate().filter(|each| is_label(instruction, each.0)).map(|each| each.1)
}

/// Blocks are named by their position in the function.
struct Graph {
    positions: HashMap<Word, usize>,
    successors: Vec<Vec<usize>>,
    predecessors: Vec<Vec<usize>>,
    /// Each reachable block's number in reverse postorder.
    order: Vec<Option<usize>>,
    /// The numbers of the blocks that each dominates, in a preorder of the dominator tree.
    spans: Vec<std::ops::Range<usize>>,
}

impl Graph {
    fn new(function: &Function) -> Result<Graph> {
        let blocks = &function.blocks;
        let positions: HashMap<Word, usize> =
            blocks.iter().enumerate().filter_map(|(at, b)| Some((b.label_id()?, at))).collect();
        let mut successors = vec![Vec::new(); blocks.len()];
        let mut predecessors = vec![Vec::new(); blocks.len()];
        for (at, block) in blocks.iter().enumerate() {
            for each in &block.instructions {
                if let Some(id) = labels(each).find(|id| !positions.contains_key(id)) {
                    return Err(fault(each, format_args!("names %{id}, no block of its function")));
                }
            }
            for target in block.instructions.last().into_iter().flat_map(labels) {
                let target = positions[&target];
                if predecessors[target].last() != Some(&at) {
                    predecessors[target].push(at);
                    successors[at].push(target);
                }
            }
        }
        ensure!(predecessors[0].is_empty(), "a branch leads to a function's first block");
        let (order, spans) = (vec![None; blocks.len()], vec![0..0; blocks.len()]);
        let mut graph = Graph { positions, successors, predecessors, order, spans };
        graph.find_dominators();
        Ok(graph)
    }

    fn reverse_postorder(&self) -> Vec<usize> {
        let mut seen = vec![false; self.successors.len()];
        let mut finished = Vec::new();
        let mut stack = vec![(0, self.successors[0].iter())];
        while let Some((block, rest)) = stack.last_mut() {
            match rest.next() {
                Some(&next) if !std::mem::replace(&mut seen[next], true) => {
                    stack.push((next, self.successors[next].iter()));
                }
                Some(_) => {}
                None => {
                    finished.push(*block);
                    stack.pop();
                }
            }
        }
        finished.reverse();
        finished
    }

    /// One pass that ignores back edges is exact for reducible graphs, and `check_structure`
    /// rejects the others.
    fn find_dominators(&mut self) {
        let blocks = self.reverse_postorder();
        let mut parents = vec![0; self.successors.len()];
        for (number, &block) in blocks.iter().enumerate() {
            let earlier = self.predecessors[block].iter().filter(|&&p| self.order[p].is_some());
            let common = earlier.copied().reduce(|mut a, mut b| {
                while a != b {
                    let later = if self.order[a] > self.order[b] { &mut a } else { &mut b };
                    *later = parents[*later];
                }
                a
            });
            parents[block] = common.unwrap_or(0);
            self.order[block] = Some(number);
        }
        let mut sizes = vec![1; parents.len()];
        for &block in blocks[1..].iter().rev() {
            sizes[parents[block]] += sizes[block];
        }
        let mut next = vec![1; parents.len()];
        self.spans[0] = 0..sizes[0];
        for &block in &blocks[1..] {
            let start = next[parents[block]];
            next[parents[block]] += sizes[block];
            next[block] = start + 1;
            self.spans[block] = start..start + sizes[block];
        }
    }

    /// Every block dominates one that can't be reached.
    fn dominates(&self, above: usize, below: usize) -> bool {
        self.order[below].is_none() || self.spans[above].contains(&self.spans[below].start)
    }
}

fn check_structure(function: &Function, graph: &Graph) -> Result<()> {
    let mut merges = HashSet::new();
    let mut exits = HashSet::new();
    let mut headers = vec![None; function.blocks.len()];
    for (at, block) in function.blocks.iter().enumerate() {
        for (index, each) in block.instructions.iter().enumerate() {
            let next = block.instructions.get(index + 1).map(Operands::op);
            let placed = match each.op() {
                Op::SelectionMerge => matches!(next, Some(Op::BranchConditional | Op::Switch)),
                Op::LoopMerge => matches!(next, Some(Op::Branch | Op::BranchConditional)),
                _ => continue,
            };
            let targets = || labels(each).map(|id| graph.positions[&id]);
            let merge = graph.positions[&each.id(0)];
            let nested = graph.order[at].is_none() || targets().all(|to| graph.dominates(at, to));
            if !placed
                || !nested
                || merge == at
                || each.id(0) == each.id(1)
                || !merges.insert(merge)
            {
                return Err(fault(each, "does not begin a well-formed construct"));
            }
            exits.extend(targets());
            headers[at] = Some(each.op());
        }
    }
    let mut closed = HashSet::new();
    for (at, block) in function.blocks.iter().enumerate() {
        let (Some(branch), Some(_)) = (block.instructions.last(), graph.order[at]) else {
            continue;
        };
        let mut onward = 0;
        for &target in &graph.successors[at] {
            if graph.order[target] > graph.order[at] {
                onward += usize::from(!exits.contains(&target));
            } else if headers[target] != Some(Op::LoopMerge)
                || !graph.dominates(target, at)
                || !closed.insert(target)
            {
                return Err(fault(branch, "makes a loop that is not structured"));
            }
        }
        if headers[at].is_none() && (onward > 1 || branch.op() == Op::Switch) {
            return Err(fault(branch, "lacks its OpSelectionMerge"));
        }
        // The branch back may come from a block that can't be reached.
        let returns = |&from: &usize| graph.dominates(at, from);
        if headers[at] == Some(Op::LoopMerge) && !graph.predecessors[at].iter().any(returns) {
            return Err(fault(branch, "begins a loop that never branches back"));
        }
    }
    Ok(())
}

fn check_values(ir: &Ir, function: &Function, graph: &Graph) -> Result<()> {
    let mut homes: HashMap<Word, usize> =
        function.parameters.iter().map(|parameter| (parameter.result(), 0)).collect();
    let reaches = |homes: &HashMap<Word, usize>, id: Word, block: usize| match homes.get(&id) {
        Some(&home) => graph.dominates(home, block),
        None => ir.globals.contains_key(&id) && ir.value_types.contains_key(&id),
    };
    let mut phis = Vec::new();
    for (at, block) in function.blocks.iter().enumerate() {
        let leading = block.instructions.iter().take_while(|each| each.op() == Op::Phi).count();
        for (index, each) in block.instructions.iter().enumerate() {
            if index < leading {
                phis.push((at, each));
            } else if each.op() == Op::Phi {
                return Err(fault(each, "is not at the start of its block"));
            } else {
                // These begin with a function, an instruction set or a type.
                let skipped = matches!(
                    each.op(),
                    Op::FunctionCall | Op::ExtInst | Op::CooperativeMatrixLengthKHR
                );
                for (position, id) in each.ids().enumerate().skip(skipped.into()) {
                    if !is_label(each, position) && !reaches(&homes, id, at) {
                        return Err(fault(each, format_args!("uses %{id}, no value there")));
                    }
                }
            }
            homes.extend(each.result_id.map(|id| (id, at)));
        }
    }
    for (at, phi) in phis {
        let mut parents: Vec<usize> = labels(phi).map(|id| graph.positions[&id]).collect();
        let mut sources = phi.ids().step_by(2).zip(&parents);
        let defined = sources.all(|(id, &parent)| reaches(&homes, id, parent));
        parents.sort_unstable();
        if !defined || parents != graph.predecessors[at] {
            return Err(fault(phi, "does not have one value from each branch to it"));
        }
    }
    Ok(())
}
