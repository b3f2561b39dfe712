//! Moves loads from buffers ahead of the stores and barriers that don't concern them.
//!
//! A driver sees only addresses, and so keeps most loads where they are, each waiting for the last.

use rustc_hash::FxHashSet;

use super::ir::{Instruction, Node, Op, Register};

/// What is loaded early takes registers.
pub(super) const MOST_LOADED_WORDS: usize = 32;
/// A load moves past at most this many instructions, which keeps the pass linear.
const REACH: usize = 256;

/// Straight code, split into what goes first and what keeps its place.
#[derive(Default)]
struct Window {
    code: Vec<(Instruction, bool)>,
    loaded_words: usize,
    /// A load has passed a store or a barrier. If none has, the code stays as it was.
    gains: bool,
}

/// Whether a load may come before an earlier instruction.
type MayPass<'a> = &'a dyn Fn(&Instruction, &Instruction) -> bool;

/// Makes all loads first, in code whose stores can't concern them.
pub(super) fn hoist_all(code: &mut Vec<Instruction>) {
    let mut window = Window::default();
    for each in code.drain(..) {
        let is_early = each.words_from_buffers() > 0 && window.make_way(&each, &|_, _| true);
        window.code.push((each, is_early));
    }
    window.code.sort_by_key(|&(_, is_early)| !is_early);
    code.extend(window.code.into_iter().map(|(each, _)| each));
}

pub(super) fn hoist(nodes: &mut Vec<Node>, may_pass: MayPass) {
    let mut window = Window::default();
    for node in std::mem::take(nodes) {
        match node {
            Node::Instruction(each) => {
                let words = each.words_from_buffers();
                if window.code.len() == REACH || window.loaded_words + words > MOST_LOADED_WORDS {
                    window.finish(nodes);
                }
                let is_early = words > 0 && window.make_way(&each, may_pass);
                window.loaded_words += words;
                window.code.push((each, is_early));
            }
            mut other => {
                window.finish(nodes);
                other.children_mut().iter_mut().for_each(|child| hoist(child, may_pass));
                nodes.push(other);
            }
        }
    }
    window.finish(nodes);
}

impl Window {
    /// Marks what the load's address needs as early, if the load and all that can be.
    fn make_way(&mut self, load: &Instruction, may_pass: MayPass) -> bool {
        let mut read = FxHashSet::<Register>::from_iter(load.registers_read());
        let mut written = FxHashSet::from_iter(load.results.iter().copied());
        let (mut moved, mut gains) = (Vec::new(), false);
        for (index, (each, _)) in
            self.code.iter().enumerate().rev().filter(|(_, (_, early))| !early)
        {
            let must_precede = each.results.iter().any(|r| read.contains(r) || written.contains(r))
                || each.registers_read().any(|register| written.contains(&register));
            if must_precede && each.op.is_pure() {
                read.extend(each.registers_read());
                written.extend(&each.results);
                moved.push(index);
            } else if must_precede || !may_pass(load, each) {
                return false;
            }
            gains |= !each.op.is_pure() && !matches!(each.op, Op::Load(_));
        }
        moved.into_iter().for_each(|index| self.code[index].1 = true);
        self.gains |= gains;
        true
    }

    fn finish(&mut self, nodes: &mut Vec<Node>) {
        let Self { mut code, gains, .. } = std::mem::take(self);
        code.sort_by_key(|&(_, is_early)| gains && !is_early);
        nodes.extend(code.into_iter().map(|(each, _)| each.into()));
    }
}
