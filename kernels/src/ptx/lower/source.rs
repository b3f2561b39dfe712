//! What is to be lowered, and what must be known of all of it beforehand.

use crate::Features;
use crate::ptx::ir::{AtomicOp, Barrier, Memory, Node, Op, Registers, each_instruction};
use crate::ptx::link::Variables;
use crate::ptx::plan::{Argument, Plan};
use crate::ptx::pointers::BufferUse;

pub(in crate::ptx) struct Source<'a> {
    pub name: &'a str,
    pub text: &'a str,
    pub nodes: &'a [Node],
    pub registers: &'a Registers,
    pub variables: &'a Variables,
    pub arguments: &'a [Argument],
    pub buffers: &'a [BufferUse],
    /// Each warp lies within one subgroup. If not, shared memory stands in for that.
    pub in_subgroup: bool,
    pub features: &'a Features,
    pub plan: &'a Plan,
}

impl Source<'_> {
    /// The size of a launch's scalars, in whole words.
    pub(super) fn scalar_bytes(&self) -> u32 {
        let end = |argument: &Argument| match *argument {
            Argument::Buffer => 0,
            Argument::Scalar { offset, bytes } => offset + bytes,
        };
        self.arguments.iter().map(end).max().unwrap_or(0).next_multiple_of(4)
    }

    pub(super) fn threads(&self) -> u32 {
        self.plan.workgroup.iter().product()
    }
}

#[derive(Default)]
pub(super) struct Survey {
    /// The sizes of the accesses to shared memory, ORed together, and those of the atomics there.
    pub shared_widths: u32,
    pub shared_atomic_widths: u32,
    pub adds_shared_floats: bool,
    pub has_wide_atomics: bool,
    pub uses_warps: bool,
    /// It shuffles or votes.
    pub exchanges: bool,
    /// It asks whether any thread of the workgroup holds a predicate.
    pub polls: bool,
    /// Some thread may pass by one of the program's barriers.
    pub guards_barriers: bool,
    /// Its threads may learn of each other's stores to buffers.
    pub synchronizes: bool,
    pub reports: bool,
}

impl Survey {
    pub(super) fn of(source: &Source) -> Self {
        let mut survey = Self::default();
        each_instruction(source.nodes, &mut |each| {
            if each.access().is_some_and(|access| access.memories.contains(&Memory::Shared)) {
                let bytes = each.access_bytes().min(16);
                survey.shared_widths |= bytes;
                if let Op::Atomic(op, _) = each.op {
                    survey.shared_atomic_widths |= bytes.max(4);
                    survey.adds_shared_floats |= op == AtomicOp::Add && each.ty.is_float();
                }
            }
            survey.synchronizes |= each.access().is_some_and(|access| access.volatile);
            match each.op {
                Op::Shuffle(_) | Op::Ballot => (survey.uses_warps, survey.exchanges) = (true, true),
                Op::Barrier(Barrier::Warp) => {
                    survey.uses_warps = true;
                    survey.synchronizes |= !source.in_subgroup;
                }
                Op::Barrier(Barrier::Program) => {
                    survey.guards_barriers |= !each.inputs.is_empty();
                    survey.synchronizes = true;
                }
                Op::Atomic(..) => survey.has_wide_atomics |= each.ty.bits == 64,
                Op::Fence => survey.synchronizes = true,
                Op::Any => survey.polls = true,
                Op::Trap => survey.reports = true,
                _ => {}
            }
        });
        survey.polls |= survey.guards_barriers;
        survey.reports |= survey.guards_barriers;
        survey
    }
}
