//! Makes a finished kernel check itself. It serves rewritten SPIR-V and translated PTX alike.
//!
//! The kernel must bind its buffers by descriptors. It gets one more, the *record*, which says where
//! the others begin and end, and takes what the checks find.

mod accesses;
mod chain;
mod races;
mod record;
mod thread;
mod unwritten;

use std::collections::HashMap;

use rspirv::binary::Assemble;
use rspirv::dr::{Block, Function, Instruction, Operand};
use rspirv::spirv::{Op, Scope, Word};

use crate::Result;
use crate::builder::{Builder, Scalar};
use crate::spirv::emit::{Emitter, listed_variables};
use crate::spirv::ir::{Ir, Operands, body};
use crate::spirv::{check, load};
use accesses::Accesses;
use races::Races;
pub use record::{FINDING_WORDS, Finding, Launch, Window};
use thread::Thread;

/// What is checked beside bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checks {
    /// Reads of buffers' bytes that nothing has written.
    pub unwritten: bool,
    /// Races on shared memory, and barriers that only some threads reach.
    pub races: bool,
}

pub struct Plan {
    pub checks: Checks,
    /// The bindings below this are the launch's buffers.
    pub buffers: u32,
    pub record_binding: u32,
    pub ptx: Option<Translated>,
}

/// What is known of a kernel that was PTX.
#[derive(Clone, Copy)]
pub struct Translated {
    /// The rest of the shared memory is the translation's, whose accesses are volatile.
    pub shared_bytes: u32,
    /// It reaches narrow values through the words that hold them.
    pub through_words: bool,
}

pub struct Instrumented {
    pub words: Vec<u32>,
    /// What a workgroup needs in the record if it is to be checked for races.
    pub shadow_words: u32,
}

/// A translation adds barriers of its own, so it marks those of the program.
pub(crate) fn mark_barrier(builder: &Builder) {
    builder.raw(Op::Undef, Scalar::Bool, Vec::new());
}

pub fn instrument(words: &[u32], plan: &Plan) -> Result<Instrumented> {
    let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let ir = check::check(load::load(&bytes)?)?;
    let mut emit = Emitter::new(ir.bound());
    ir.module.types_global_values.iter().for_each(|global| emit.keep(global.clone()));
    emit.annotations.clone_from(&ir.module.annotations);

    let builder = Builder::extending(emit);
    let thread = Thread::new(&builder, &ir, plan);
    let races = Races::new(&thread, &ir, plan);
    let accesses = Accesses::new(&thread, races.as_ref(), &ir, plan)?;
    let pass = Pass { ir: &ir, plan, thread: &thread, races: races.as_ref(), accesses };
    let functions = Vec::from_iter(ir.module.functions.iter().map(|each| pass.function(each)));
    let shadow_words = races.as_ref().map_or(0, Races::shadow_words);

    let (mut emit, mut helpers) = builder.into_parts();
    helpers.extend(functions);
    emit.keep_only_what_serves(&helpers);
    let lists_all = ir.version() >= (1, 4);
    let mut module = ir.module;
    module.header.iter_mut().for_each(|header| header.bound = emit.bound());
    for entry in &mut module.entry_points {
        entry.operands.truncate(3);
        entry.operands.extend(listed_variables(&emit.globals, lists_all));
    }
    (module.types_global_values, module.annotations) = (emit.globals, emit.annotations);
    (module.functions, module.debug_names) = (helpers, Vec::new());
    Ok(Instrumented { words: module.assemble(), shadow_words })
}

struct Pass<'b> {
    ir: &'b Ir,
    plan: &'b Plan,
    thread: &'b Thread<'b>,
    races: Option<&'b Races<'b>>,
    accesses: Accesses<'b>,
}

impl Pass<'_> {
    fn function(&self, function: &Function) -> Function {
        let builder = self.thread.builder;
        let id = function.def.as_ref().map_or(0, Operands::result);
        let is_entry = self.ir.module.entry_points.iter().any(|entry| entry.id(1) == id);
        // A check may cut a block in pieces, and phis name the last.
        let mut last_pieces = HashMap::new();
        for (index, block) in function.blocks.iter().enumerate() {
            let last = self.block(block, is_entry, index == 0);
            last_pieces.extend(block.label_id().map(|label| (label, last)));
        }
        let old_phis = body(function).filter(|each| each.op() == Op::Phi).map(Operands::result);
        let old_phis = std::collections::HashSet::<Word>::from_iter(old_phis);
        let mut blocks = builder.take_blocks();
        let code = blocks.iter_mut().flat_map(|block| &mut block.instructions);
        for phi in code.filter(|each| old_phis.contains(&each.result())) {
            for parent in
                phi.operands.iter_mut().skip(1).step_by(2).filter_map(Operand::id_ref_any_mut)
            {
                *parent = *last_pieces.get(parent).unwrap_or(parent);
            }
        }
        let Function { def, end, parameters, .. } = function;
        Function { def: def.clone(), end: end.clone(), parameters: parameters.clone(), blocks }
    }

    /// Gives the label of the piece that it ends in.
    fn block(&self, block: &Block, in_entry: bool, is_first: bool) -> Word {
        let (builder, label) = (self.thread.builder, block.label_id().unwrap_or(0));
        let Some((terminator, code)) = block.instructions.split_last() else { return label };
        let leading = code.iter().take_while(|each| matches!(each.op(), Op::Phi | Op::Variable));
        let (leading, mut code) = code.split_at(leading.count());
        builder.begin(label);
        leading.iter().for_each(|each| builder.push(each.clone()));
        if in_entry && is_first {
            self.thread.start();
            self.races.inspect(|races| races.start());
        }
        // A loop's header must stay one block, so its other code moves into the loop.
        let mut latch = None;
        if let Some((merge, before)) = code.split_last().filter(|last| last.0.op() == Op::LoopMerge)
        {
            let [body, new_latch] = [(); 2].map(|()| builder.emit(Emitter::new_id));
            let mut merge = merge.clone();
            if merge.id(1) == label {
                (merge.operands[1], latch) = (Operand::IdRef(new_latch), Some(new_latch));
            }
            builder.push(merge);
            builder.step_to(body);
            code = before;
        }
        code.iter().for_each(|each| self.instruction(each));
        latch.inspect(|&latch| builder.step_to(latch));
        if in_entry && terminator.op() == Op::Return {
            self.races.inspect(|races| races.finish());
            self.thread.finish();
        }
        let last = builder.label();
        builder.end(terminator);
        last
    }

    fn instruction(&self, each: &Instruction) {
        if self.accesses.check(each) {
            return;
        }
        self.thread.builder.push(each.clone());
        let is_barrier = match self.plan.ptx {
            Some(_) => each.op() == Op::Undef,
            None => is_barrier(self.ir, each, Scope::Workgroup),
        };
        self.races.filter(|_| is_barrier).inspect(|races| races.barrier());
    }
}

fn is_barrier(ir: &Ir, each: &Instruction, scope: Scope) -> bool {
    each.op() == Op::ControlBarrier && ir.integer(each.id(0)) == Some(scope as i64)
}
