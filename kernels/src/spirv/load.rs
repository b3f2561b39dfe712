//! Bytes to `rspirv`'s representation, without the debug information but for names.

use std::collections::HashSet;

use rspirv::binary::{Consumer, ParseAction as Action, parse_words};
use rspirv::dr::{self, Instruction, Loader, ModuleHeader};
use rspirv::spirv::{MAGIC_NUMBER, Op, Word};

use super::ir::Operands;
use crate::Result;

const HEADER_WORDS: usize = 5;
/// Parsed code takes some 20 times its size in memory.
const MAX_BYTES: usize = 16 << 20;
/// The specification's universal limit.
const MAX_BOUND: u32 = 4_194_303;

pub(crate) fn load(bytes: &[u8]) -> Result<dr::Module> {
    let length = bytes.len();
    ensure!(length >= HEADER_WORDS * 4, "{length} bytes are too few for a header");
    ensure!(length <= MAX_BYTES, Limit: "it has {length} bytes, and the limit is {MAX_BYTES}");
    let (words, rest) = bytes.as_chunks();
    let words: Vec<u32> = words.iter().map(|&word| u32::from_le_bytes(word)).collect();
    ensure!(words[0] == MAGIC_NUMBER, "it begins with {:#010x}, not the magic number", words[0]);
    ensure!(rest.is_empty(), "its {length} bytes are not a whole number of words");
    let [_, minor, major, _] = words[1].to_le_bytes();
    ensure!(major == 1 && minor <= 6, Unsupported: "its version is {major}.{minor}; 1.0 to 1.6 are known");
    ensure!(words[3] <= MAX_BOUND, "its id bound is {}, and the limit is {MAX_BOUND}", words[3]);
    check_framing(&words)?;

    let mut filter = Filter::default();
    if let Err(cause) = parse_words(&words, &mut filter) {
        bail!("{}", cause.to_string().trim_start_matches("consumer error: "));
    }
    let mut module = filter.loader.module();
    module.execution_modes.append(&mut filter.modes_with_ids);
    module.functions.iter_mut().for_each(hoist_variables);
    if filter.looks_forward {
        define_before_use(&mut module.types_global_values)?;
    }
    Ok(module)
}

/// Compilers declare a pointer's type ahead even where no type holds a pointer to itself.
fn define_before_use(globals: &mut Vec<Instruction>) -> Result<()> {
    const MAX_PASSES: usize = 64;
    let mut pending = std::mem::take(globals);
    let mut undefined = HashSet::<Word>::from_iter(pending.iter().map(Operands::result));
    for _ in 0..MAX_PASSES {
        globals.extend(pending.extract_if(.., |each| {
            let is_ready = !each.ids().chain(each.result_type).any(|id| undefined.contains(&id));
            if is_ready {
                undefined.remove(&each.result());
            }
            is_ready
        }));
    }
    ensure!(pending.is_empty(), Unsupported: "it has a type that holds an address of its own kind");
    Ok(())
}

/// Rejects the two inputs on which `rspirv`'s parser panics.
fn check_framing(words: &[u32]) -> Result<()> {
    let mut at = HEADER_WORDS;
    while let Some(&first) = words.get(at) {
        let count = (first >> 16) as usize;
        ensure!(count > 0, "the instruction at word {at} has no length");
        let Some(instruction) = words.get(at..at + count) else {
            bail!("it is cut short in the instruction at word {at}");
        };
        if first & 0xffff == Op::SpecConstantOp as u32 {
            let operation = instruction.get(3).copied().unwrap_or(0);
            let allowed = Op::VectorShuffle as u32..=Op::Not as u32;
            ensure!(allowed.contains(&operation), "OpSpecConstantOp has operation {operation}");
        }
        at += count;
    }
    Ok(())
}

/// Drivers accept a variable anywhere in a function, but the specification wants it at the top.
fn hoist_variables(function: &mut dr::Function) {
    let mut variables = Vec::new();
    for block in &mut function.blocks {
        variables.extend(block.instructions.extract_if(.., |each| each.op() == Op::Variable));
    }
    if let Some(first) = function.blocks.first_mut() {
        first.instructions.splice(0..0, variables);
    }
}

/// Keeps from `rspirv`'s loader what it has no place for, and what no kernel needs.
#[derive(Default)]
struct Filter {
    loader: Loader,
    modes_with_ids: Vec<Instruction>,
    debug_sets: HashSet<Word>,
    looks_forward: bool,
}

impl Consumer for Filter {
    fn initialize(&mut self) -> Action {
        self.loader.initialize()
    }

    fn finalize(&mut self) -> Action {
        self.loader.finalize()
    }

    fn consume_header(&mut self, header: ModuleHeader) -> Action {
        self.loader.consume_header(header)
    }

    fn consume_instruction(&mut self, instruction: Instruction) -> Action {
        match instruction.op() {
            Op::TypeForwardPointer => self.looks_forward = true,
            Op::ExecutionModeId => self.modes_with_ids.push(instruction),
            Op::ExtInstImport if instruction.text(0).starts_with("NonSemantic.") => {
                self.debug_sets.insert(instruction.result());
            }
            Op::ExtInst if self.debug_sets.contains(&instruction.id(0)) => {}
            Op::Nop | Op::Line | Op::NoLine | Op::String | Op::ModuleProcessed => {}
            Op::Source | Op::SourceContinued | Op::SourceExtension => {}
            Op::DecorateId | Op::DecorateString | Op::MemberDecorateString => {}
            _ => return self.loader.consume_instruction(instruction),
        }
        Action::Continue
    }
}
