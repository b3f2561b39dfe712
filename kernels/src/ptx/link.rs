//! Makes one graph of blocks of an entry and all that it calls, and gives variables their places.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::ir::{
    Block, Condition, Input, Instruction, IntegerOp, Memory, Op, Register, Registers, Type,
};
use super::read::{Function, Statement, Variable};
use crate::Result;

/// These count what calls bring in, each time. Halide's largest kernels have a hundredth of them.
const MOST_STATEMENTS: usize = 1 << 20;
const MOST_BLOCKS: usize = 1 << 15;
const MOST_CALL_DEPTH: usize = 32;
/// As on CUDA.
const MOST_LOCAL_BYTES: u64 = 512 << 10;
const MOST_CONSTANT_BYTES: u64 = 64 << 10;
const MOST_SHARED_BYTES: u64 = 16 << 20;

/// What a kernel's variables take in each memory.
#[derive(Clone, Debug, Default)]
pub(super) struct Variables {
    /// The bytes that a launch asks for follow these.
    pub shared_bytes: u32,
    pub local_bytes: u32,
    pub constants: Vec<u8>,
}

pub(super) struct Graph {
    /// The first is the start, to which nothing branches.
    pub blocks: Vec<Block>,
    pub registers: Registers,
    pub variables: Variables,
}

/// `read` gives a function by its place in the outline.
pub(super) fn link<'a>(
    entry: usize,
    read: &dyn Fn(usize) -> Result<&'a Function>,
) -> Result<Graph> {
    let mut linker = Linker { blocks: vec![Block::default(); 2], ..Linker::default() };
    linker.inline(entry, END, read)?;
    let Linker { mut blocks, registers, variables, .. } = linker;
    let (offsets, variables) = lay_out(&variables)?;
    for each in blocks.iter_mut().flat_map(|block| &mut block.code) {
        if let Op::Variable(index) = each.op {
            each.op = Op::Integer(IntegerOp::Add);
            each.inputs.push(Input::Constant(offsets[index as usize]));
        }
    }
    // The end has no code, so a branch there needs no block.
    for block in &mut blocks {
        if let Some((condition, END)) = block.branch {
            block.branch = block.next.replace(END).map(|next| (condition.negated(), next));
        }
        block.branch.take_if(|branch| branch.1 == END);
        block.next.take_if(|next| *next == END);
    }
    Ok(Graph { blocks, registers, variables })
}

const END: usize = 1;

#[derive(Default)]
struct Linker {
    blocks: Vec<Block>,
    current: usize,
    registers: Registers,
    variables: Vec<Arc<Variable>>,
    places: FxHashMap<*const Variable, u32>,
    callers: Vec<usize>,
    statements: usize,
}

impl Linker {
    fn new_blocks(&mut self, count: usize) -> Result<usize> {
        let first = self.blocks.len();
        ensure!(first + count <= MOST_BLOCKS, Limit: "it has over {MOST_BLOCKS} labels and branches");
        self.blocks.resize(first + count, Block::default());
        Ok(first)
    }

    /// Ends the current block with a jump, and goes on in `then`.
    fn jump(&mut self, target: usize, then: usize) {
        self.blocks[self.current].next = Some(target);
        self.current = then;
    }

    fn copy(&mut self, result: Register, input: Input, at: u32) {
        let ty = Type::unsigned(self.registers.bits(result));
        self.blocks[self.current].code.push(Instruction::new(
            Op::Move,
            ty,
            &[result],
            &[input],
            at,
        ));
    }

    fn place(&mut self, variable: &Arc<Variable>) -> u32 {
        *self.places.entry(Arc::as_ptr(variable)).or_insert_with(|| {
            self.variables.push(Arc::clone(variable));
            self.variables.len() as u32 - 1
        })
    }

    /// Appends a function's code, whose registers follow those so far. It returns to `after`.
    fn inline<'a>(
        &mut self,
        index: usize,
        after: usize,
        read: &dyn Fn(usize) -> Result<&'a Function>,
    ) -> Result<()> {
        ensure!(!self.callers.contains(&index), Unsupported: "its functions are recursive");
        ensure!(self.callers.len() < MOST_CALL_DEPTH, Limit: "its calls nest over {MOST_CALL_DEPTH} deep");
        let function = read(index)?;
        self.statements += function.statements.len().max(function.registers.count()) + 1;
        ensure!(
            self.statements <= MOST_STATEMENTS,
            Limit: "it has over {MOST_STATEMENTS} instructions, with those of its calls"
        );
        self.callers.push(index);
        let (first, labels) =
            (self.registers.count() as u32, self.new_blocks(function.labels as usize)?);
        self.registers.0.extend(&function.registers.0);
        let own = move |register: Register| Register(first + register.0);
        // What follows a jump is reached only through a label.
        let unreached = self.new_blocks(1)?;
        for statement in &function.statements {
            match statement {
                Statement::Instruction(each) => {
                    let mut each = each.clone();
                    each.map_inputs(own);
                    each.results.iter_mut().for_each(|result| *result = own(*result));
                    if let Op::Variable(variable) = &mut each.op {
                        *variable = self.place(&function.variables[*variable as usize]);
                    }
                    self.blocks[self.current].code.push(each);
                }
                &Statement::Label(label) => {
                    self.jump(labels + label as usize, labels + label as usize)
                }
                &Statement::Branch(None, label) => self.jump(labels + label as usize, unreached),
                &Statement::Branch(Some(condition), label) => {
                    let condition = Condition { predicate: own(condition.predicate), ..condition };
                    self.blocks[self.current].branch = Some((condition, labels + label as usize));
                    let next = self.new_blocks(1)?;
                    self.jump(next, next);
                }
                Statement::Return => self.jump(after, unreached),
                Statement::Exit => self.jump(END, unreached),
                Statement::Call { function, results, arguments, at } => {
                    let (callee, start) = (read(*function)?, self.registers.count() as u32);
                    ensure!(
                        (callee.results.len(), callee.parameters.len())
                            == (results.len(), arguments.len()),
                        "a call's arguments differ in size from its function's parameters"
                    );
                    for (&parameter, &argument) in callee.parameters.iter().zip(arguments) {
                        let ty = Type::unsigned(callee.registers.bits(parameter));
                        let mut passed = Instruction::new(
                            Op::Move,
                            ty,
                            &[Register(start + parameter.0)],
                            &[argument],
                            *at,
                        );
                        passed.map_inputs(own);
                        self.blocks[self.current].code.push(passed);
                    }
                    let back = self.new_blocks(1)?;
                    self.inline(*function, back, read)?;
                    for (&result, cell) in results.iter().zip(&callee.results) {
                        self.copy(own(result), Register(start + cell.0).into(), *at);
                    }
                }
            }
        }
        self.jump(after, after);
        self.callers.pop();
        Ok(())
    }
}

/// Gives each variable's offset in its memory.
fn lay_out(variables: &[Arc<Variable>]) -> Result<(Vec<u64>, Variables)> {
    let (mut offsets, mut constants) = (vec![0; variables.len()], Vec::new());
    let (mut shared, mut local, mut constant) = (0u64, 0, 0);
    // Arrays with no size all begin where the others end.
    let mut order: Vec<_> = variables.iter().enumerate().collect();
    order.sort_by_key(|(_, each)| {
        (each.storage.bytes == 0, std::cmp::Reverse(each.storage.alignment))
    });
    for (index, variable) in order {
        let (end, most, name) = match variable.memory {
            Memory::Shared => (&mut shared, MOST_SHARED_BYTES, "shared"),
            Memory::Local => (&mut local, MOST_LOCAL_BYTES, "local"),
            _ => (&mut constant, MOST_CONSTANT_BYTES, "constant"),
        };
        offsets[index] = end.next_multiple_of(variable.storage.alignment);
        *end = offsets[index] + variable.storage.bytes;
        ensure!(*end <= most, Limit: "it has over {most} bytes of {name} variables");
        if variable.memory == Memory::Constant {
            constants.resize(offsets[index] as usize, 0);
            constants.extend(&variable.storage.contents);
            constants.resize(*end as usize, 0);
        }
    }
    Ok((offsets, Variables { shared_bytes: shared as u32, local_bytes: local as u32, constants }))
}
