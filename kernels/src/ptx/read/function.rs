//! A function as it is being read: its statements so far, and what its names stand for.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::declarations::{Storage, constant_bits};
use super::outline::{Outline, Parameter, Variable};
use super::statement::{Name, Operand};
use super::tokens::shortened;
use crate::Result;
use crate::ptx::ir::{
    Access, Condition, Input, Instruction, IntegerOp, Memory, Op, Register, Registers, Special,
    Type, WARP,
};

const MOST_SCOPES: usize = 64;
/// A call's argument is held in registers.
const MOST_ARGUMENT_BYTES: u64 = 1024;

#[derive(Clone, Debug)]
pub(in crate::ptx) enum Statement {
    Instruction(Instruction),
    Label(u32),
    Branch(Option<Condition>, u32),
    /// The function is one of the outline's. The rest are the cells of its results and arguments.
    Call {
        function: usize,
        results: Vec<Register>,
        arguments: Vec<Input>,
        at: u32,
    },
    Return,
    Exit,
}

#[derive(Debug, Default)]
pub(in crate::ptx) struct Function {
    pub statements: Vec<Statement>,
    pub registers: Registers,
    pub labels: u32,
    pub variables: Vec<Arc<Variable>>,
    /// The cells of a called function's results and parameters.
    pub results: Vec<Register>,
    pub parameters: Vec<Register>,
}

/// The registers that hold a `.param` of a call, each some bytes of it.
#[derive(Clone, Copy)]
pub(super) struct Cells {
    pub first: Register,
    pub count: u32,
    pub bytes: u32,
}

impl Cells {
    pub(super) fn registers(self) -> impl Iterator<Item = Register> {
        (self.first.0..self.first.0 + self.count).map(Register)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Symbol {
    Register(Register),
    Variable(u32),
    Cells(Cells),
    /// One of an entry's, with its size.
    Parameter(u32, u64),
}

#[derive(Default)]
struct Scope<'a> {
    symbols: FxHashMap<&'a str, Symbol>,
    /// For `%r<9>`: the width and the count. Its registers are made as they are used.
    series: FxHashMap<&'a str, (u32, u64)>,
    /// Those that are defined here, or used here and not yet found. Their first use is noted.
    labels: FxHashMap<&'a str, (u32, Option<u32>)>,
}

pub(super) struct Reader<'a> {
    pub outline: &'a Outline,
    pub function: Function,
    /// Where the current statement begins.
    pub at: u32,
    /// The lists of `.branchtargets`.
    pub targets: FxHashMap<&'a str, Vec<u32>>,
    scopes: Vec<Scope<'a>>,
    /// For each label, the one of an outer scope that it turned out to be.
    aliases: Vec<u32>,
    carry: Option<Register>,
    /// Those of the parameters whose addresses it has taken.
    copied_bytes: u64,
}

impl<'a> Reader<'a> {
    pub(super) fn new(outline: &'a Outline, at: u32) -> Self {
        let (function, targets, aliases, carry, copied_bytes) = Default::default();
        Self {
            outline,
            function,
            at,
            targets,
            scopes: vec![Scope::default()],
            aliases,
            carry,
            copied_bytes,
        }
    }

    fn scope(&mut self) -> &mut Scope<'a> {
        let last = self.scopes.len() - 1;
        &mut self.scopes[last]
    }

    pub(super) fn open_scope(&mut self) -> Result<()> {
        ensure!(self.scopes.len() <= MOST_SCOPES, Limit: "braces nest over {MOST_SCOPES} deep");
        self.scopes.push(Scope::default());
        Ok(())
    }

    /// Says whether that was the function's body.
    pub(super) fn close_scope(&mut self) -> Result<bool> {
        let labels = self.scopes.pop().unwrap_or_default().labels;
        let is_body = self.scopes.len() <= 1;
        let mut missing: Vec<_> =
            labels.into_iter().filter_map(|(name, (id, used))| Some((used?, name, id))).collect();
        missing.sort_unstable();
        for (used, name, id) in missing {
            self.at = used;
            ensure!(!is_body, "there is no label {}", shortened(name));
            self.aliases[id as usize] = self.label(name);
        }
        Ok(is_body)
    }

    pub(super) fn finish(mut self) -> Function {
        for statement in &mut self.function.statements {
            if let Statement::Branch(_, label) = statement {
                while self.aliases[*label as usize] != *label {
                    *label = self.aliases[*label as usize];
                }
            }
        }
        self.function
    }

    pub(super) fn new_label(&mut self) -> u32 {
        self.aliases.push(self.function.labels);
        self.function.labels += 1;
        self.function.labels - 1
    }

    pub(super) fn label(&mut self, name: &'a str) -> u32 {
        if let Some(&(id, _)) = self.scope().labels.get(name) {
            return id;
        }
        let entry = (self.new_label(), Some(self.at));
        self.scope().labels.insert(name, entry);
        entry.0
    }

    pub(super) fn define_label(&mut self, name: &'a str) -> Result<()> {
        let id = self.label(name);
        let before = self.scope().labels.insert(name, (id, None));
        ensure!(matches!(before, Some((_, Some(_)))), "the label is defined twice");
        self.push(Statement::Label(id));
        Ok(())
    }

    pub(super) fn declare(&mut self, name: &'a str, symbol: Symbol) {
        self.scope().symbols.insert(name, symbol);
    }

    pub(super) fn declare_series(&mut self, start: &'a str, bits: u32, count: u64) {
        self.scope().series.insert(start, (bits, count));
    }

    pub(super) fn add_variable(&mut self, variable: Arc<Variable>) -> Symbol {
        self.function.variables.push(variable);
        Symbol::Variable(self.function.variables.len() as u32 - 1)
    }

    pub(super) fn add_cells(&mut self, storage: &Storage) -> Result<Cells> {
        let size = storage.bytes;
        ensure!(size <= MOST_ARGUMENT_BYTES, Limit: "an argument has over {MOST_ARGUMENT_BYTES} bytes");
        let bytes = if storage.alignment >= 8 { 8 } else { 4 };
        let first = Register(self.function.registers.count() as u32);
        let count = (size as u32).div_ceil(bytes);
        (0..count).for_each(|_| _ = self.temporary(bytes * 8));
        Ok(Cells { first, count, bytes })
    }

    /// Declares the parameters or the results of a function that is called, and gives their cells.
    pub(super) fn declare_cells(&mut self, parameters: &'a [Parameter]) -> Result<Vec<Register>> {
        let mut all = Vec::new();
        for parameter in parameters {
            let symbol = match parameter.register_bits {
                Some(bits) => Symbol::Register(self.temporary(bits)),
                None => Symbol::Cells(self.add_cells(&parameter.storage)?),
            };
            match symbol {
                Symbol::Cells(cells) => all.extend(cells.registers()),
                _ => all.push(Register(self.function.registers.count() as u32 - 1)),
            }
            self.declare(&parameter.name, symbol);
        }
        Ok(all)
    }

    pub(super) fn symbol(&mut self, name: &'a str) -> Option<Symbol> {
        let digits = name.bytes().rev().take(10).take_while(u8::is_ascii_digit).count();
        for scope in self.scopes.iter_mut().rev() {
            if let Some(&symbol) = scope.symbols.get(name) {
                return Some(symbol);
            }
            for (start, number) in (1..=digits).rev().map(|count| name.split_at(name.len() - count))
            {
                if let Some(&(bits, count)) = scope.series.get(start)
                    && number.parse().is_ok_and(|number: u64| number < count)
                {
                    let symbol = Symbol::Register(self.function.registers.add(bits));
                    scope.symbols.insert(name, symbol);
                    return Some(symbol);
                }
            }
        }
        let symbol = self.add_variable(Arc::clone(self.outline.variables.get(name)?));
        self.scopes[0].symbols.insert(name, symbol);
        Some(symbol)
    }

    pub(super) fn temporary(&mut self, bits: u32) -> Register {
        self.function.registers.add(bits)
    }

    pub(super) fn carry(&mut self) -> Register {
        *self.carry.get_or_insert_with(|| self.function.registers.add(1))
    }

    pub(super) fn push(&mut self, statement: Statement) {
        self.function.statements.push(statement);
    }

    pub(super) fn emit(&mut self, op: Op, ty: Type, results: &[Register], inputs: &[Input]) {
        self.push(Statement::Instruction(Instruction::new(op, ty, results, inputs, self.at)));
    }

    /// Emits an instruction whose result has `bits` and no name.
    pub(super) fn compute(&mut self, op: Op, ty: Type, bits: u32, inputs: &[Input]) -> Input {
        let result = self.temporary(bits);
        self.emit(op, ty, &[result], inputs);
        result.into()
    }

    pub(super) fn integer(&mut self, op: IntegerOp, ty: Type, inputs: &[Input]) -> Input {
        self.compute(Op::Integer(op), ty, ty.bits, inputs)
    }

    /// The parts of `whole`, the lowest first.
    pub(super) fn unpack(&mut self, whole: Input, bits: u32, count: u32) -> Vec<Input> {
        if count == 1 {
            return vec![whole];
        }
        let parts: Vec<_> = (0..count).map(|_| self.temporary(bits)).collect();
        self.emit(Op::Unpack, Type::unsigned(bits * count), &parts, &[whole]);
        parts.into_iter().map(Input::from).collect()
    }

    fn fitting(&self, register: Register, name: &str, ty: Type) -> Result<Register> {
        let bits = self.function.registers.bits(register);
        let fits = bits >= ty.bits && (bits == 1) == (ty.bits == 1);
        ensure!(fits, "{} has {bits} bits, where {} are needed", shortened(name), ty.bits);
        Ok(register)
    }

    pub(super) fn register(&mut self, name: Name<'a>, ty: Type) -> Result<Register> {
        match self.symbol(name.text) {
            Some(Symbol::Register(register)) if name.field.is_empty() && name.element == 0 => {
                self.fitting(register, name.text, ty)
            }
            _ => bail!("there is no register {}", shortened(&[name.text, name.field].concat())),
        }
    }

    pub(super) fn result(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Register> {
        match *operand {
            Operand::Name(Name { text: "_", .. }) => Ok(self.temporary(ty.bits)),
            Operand::Name(name @ Name { negated: false, offset: 0, .. }) => self.register(name, ty),
            _ => bail!("a result must be a register"),
        }
    }

    pub(super) fn input(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Input> {
        let name = match *operand {
            Operand::Number(number) => return constant_bits(number, ty).map(Input::Constant),
            Operand::Name(name) => name,
            _ => bail!("an input must be a register or a number"),
        };
        let register = match self.symbol(name.text) {
            Some(Symbol::Register(_)) if name.offset == 0 => self.register(name, ty)?,
            Some(Symbol::Variable(variable)) if ty.bits >= 32 => {
                return Ok(self.variable_address(variable, name));
            }
            Some(Symbol::Parameter(index, bytes)) if ty.bits >= 32 => {
                return self.copy_parameter(index, bytes, name);
            }
            Some(Symbol::Cells(_) | Symbol::Parameter(..)) => {
                bail!(Unsupported: "the address of a function's parameter is not supported")
            }
            Some(_) => bail!("{} can't stand there", shortened(name.text)),
            None => return self.special(name),
        };
        ensure!(!name.negated || ty.bits == 1, "only a predicate can be negated");
        Ok(if name.negated {
            self.integer(IntegerOp::Not, ty, &[register.into()])
        } else {
            register.into()
        })
    }

    /// An entry's parameter has an address as a copy in local memory.
    fn copy_parameter(&mut self, index: u32, bytes: u64, name: Name) -> Result<Input> {
        // The copies are code, which must grow in line with the text.
        const MOST_BYTES: u64 = 16 << 10;
        self.copied_bytes += bytes.min(MOST_BYTES + 1);
        ensure!(self.copied_bytes <= MOST_BYTES, Limit: "it takes the addresses of over {MOST_BYTES} bytes of parameters");
        let storage = Storage { bytes, alignment: 16, element_bytes: 1, contents: Vec::new() };
        let variable = self.function.variables.len() as u32;
        self.function.variables.push(Arc::new(Variable {
            memory: Memory::Local,
            is_global: false,
            storage,
        }));
        let start = self.variable_address(variable, Name { offset: 0, element: 0, ..name });
        let ty = if bytes.is_multiple_of(4) { Type::U32 } else { Type::unsigned(8) };
        for offset in (0..bytes as u32).step_by(ty.bytes() as usize) {
            let value = self.compute(Op::Parameter { index, offset }, ty, 32, &[]);
            let access = Access {
                memories: [Memory::Local].into(),
                displacement: offset.into(),
                ..Access::default()
            };
            self.emit(Op::Store(access), ty, &[], &[start, value]);
        }
        Ok(self.variable_address(variable, name))
    }

    pub(super) fn variable_address(&mut self, index: u32, name: Name) -> Input {
        let variable = &self.function.variables[index as usize];
        let (is_global, stride) = (variable.is_global, variable.storage.element_bytes as i64);
        let offset = name.offset.wrapping_add(name.element.wrapping_mul(stride)) as u64;
        let address = self.compute(Op::Variable(index), Type::U64, 64, &[Input::Constant(offset)]);
        match is_global {
            true => self.compute(Op::ToGeneric(Memory::Constant), Type::U64, 64, &[address]),
            false => address,
        }
    }

    fn special(&mut self, name: Name) -> Result<Input> {
        let axis = [".x", ".y", ".z"].iter().position(|&field| field == name.field);
        let special = match (name.text, axis) {
            ("WARP_SZ", _) => return Ok(Input::Constant(WARP.into())),
            ("%tid", Some(axis)) => Special::Thread(axis),
            ("%ntid", Some(axis)) => Special::ThreadCount(axis),
            ("%ctaid", Some(axis)) => Special::Group(axis),
            ("%nctaid", Some(axis)) => Special::GroupCount(axis),
            ("%laneid", _) => Special::Lane,
            ("%warpid", _) => Special::Warp,
            (text, _) => {
                const OTHERS: [&str; 12] = [
                    "%clock",
                    "%globaltimer",
                    "%smid",
                    "%nsmid",
                    "%nwarpid",
                    "%gridid",
                    "%lanemask",
                    "%envreg",
                    "%cluster",
                    "%ncluster",
                    "%dynamic_smem",
                    "%total_smem",
                ];
                let is_valid = OTHERS.iter().any(|start| text.starts_with(start))
                    || self.outline.positions.contains_key(text);
                ensure!(!is_valid, Unsupported: "the value of {} is not supported", shortened(text));
                bail!("nothing is named {}", shortened(text));
            }
        };
        Ok(self.compute(Op::Special(special), Type::U32, 32, &[]))
    }
}
