//! Branches, calls, barriers, and what the threads of a warp do together.

use super::Written;
use crate::Result;
use crate::ptx::ir::{Barrier, Condition, Input, IntegerOp, Op, Register, Relation, Shuffle, Type};
use crate::ptx::read::function::{Statement, Symbol};
use crate::ptx::read::statement::Operand;
use crate::ptx::read::tokens::shortened;

const ALL_LANES: Input = Input::Constant(u32::MAX as u64);

impl<'a> Written<'_, 'a> {
    pub(super) fn control(&mut self, mnemonic: &str) -> Option<Result<()>> {
        let mut end = |statement| {
            self.modifiers.ignore(&[".uni"]);
            self.count(0).map(|()| self.reader.push(statement))
        };
        Some(match mnemonic {
            "ret" => end(Statement::Return),
            "exit" => end(Statement::Exit),
            "trap" => self.count(0).map(|()| {
                self.reader.emit(Op::Trap, Type::U32, &[], &[]);
                self.reader.push(Statement::Exit);
            }),
            "brx" => self.branch_by_index(),
            "call" => self.call(),
            "bar" | "barrier" => self.barrier(),
            "membar" | "fence" => {
                self.modifiers.ignore(&[".sc", ".acq_rel", ".acquire", ".release"]);
                self.modifiers.ignore(&[".cta", ".gl", ".gpu", ".sys"]);
                self.count(0).map(|()| self.reader.emit(Op::Fence, Type::U32, &[], &[]))
            }
            "shfl" => self.shuffle(),
            "vote" => self.vote(),
            "activemask" => self.modifiers.ty().and_then(|_| {
                let (result, []) = self.operands(Type::U32, [])?;
                self.reader.emit(Op::Ballot, Type::U32, &[result], &[Input::Constant(1)]);
                Ok(())
            }),
            "nanosleep" | "prefetch" | "prefetchu" => {
                self.modifiers.0.clear();
                Ok(())
            }
            _ => return None,
        })
    }

    fn name(&self, index: usize) -> Result<&'a str> {
        match self.operands.get(index) {
            Some(Operand::Name(name)) => Ok(name.text),
            _ => bail!("its operand {} must be a name", index + 1),
        }
    }

    pub(super) fn branch(&mut self, guard: Option<Condition>) -> Result<()> {
        self.modifiers.ignore(&[".uni"]);
        self.count(1)?;
        let label = self.reader.label(self.name(0)?);
        self.reader.push(Statement::Branch(guard, label));
        Ok(())
    }

    fn branch_by_index(&mut self) -> Result<()> {
        self.modifiers.ignore(&[".idx", ".uni"]);
        self.count(2)?;
        let (index, list) = (self.input(0, Type::U32)?, self.name(1)?);
        // Taken, or many branches on one long list would make the code quadratic.
        let labels = self.reader.targets.remove(list).unwrap_or_default();
        let Some((&last, others)) = labels.split_last() else {
            bail!("{} is no list of labels, or is used twice", shortened(list));
        };
        for (number, &label) in (0..).zip(others) {
            let (chosen, equal) = (self.reader.temporary(1), Relation(Relation::EQUAL));
            self.reader.emit(
                Op::Compare(equal),
                Type::U32,
                &[chosen],
                &[index, Input::Constant(number)],
            );
            self.reader.push(Statement::Branch(Some(Condition::on(chosen)), label));
        }
        self.reader.push(Statement::Branch(None, last));
        Ok(())
    }

    fn call(&mut self) -> Result<()> {
        self.modifiers.ignore(&[".uni"]);
        let at = usize::from(matches!(self.operands.first(), Some(Operand::List(_))));
        let name = self.name(at)?;
        let Some(&function) = self.reader.outline.positions.get(name) else {
            bail!(Unsupported: "it calls {}, which the program doesn't define", shortened(name));
        };
        let head = &self.reader.outline.functions[function];
        ensure!(!head.is_entry, "an entry can't be called");
        let list = |index| if index < self.operands.len() { self.items(index) } else { Vec::new() };
        let (returned, passed) = (if at == 1 { list(0) } else { Vec::new() }, list(at + 1));
        let counts = (head.results.len(), head.parameters.len());
        ensure!(
            counts == (returned.len(), passed.len()),
            "the function has {} results and {} parameters",
            counts.0,
            counts.1
        );
        let (mut results, mut arguments) = (Vec::new(), Vec::new());
        for (operand, parameter) in passed.iter().zip(&head.parameters) {
            let ty = Type::unsigned(
                parameter.register_bits.unwrap_or(8 * parameter.storage.bytes.clamp(1, 8) as u32),
            );
            match self.cells(operand) {
                Some(cells) => arguments.extend(cells.into_iter().map(Input::from)),
                None => arguments.push(self.reader.input(operand, ty)?),
            }
        }
        for (operand, result) in returned.iter().zip(&head.results) {
            let ty = Type::unsigned(result.register_bits.unwrap_or(8));
            match self.cells(operand) {
                Some(cells) => results.extend(cells),
                None => results.push(self.reader.result(operand, ty)?),
            }
        }
        self.reader.push(Statement::Call { function, results, arguments, at: self.reader.at });
        Ok(())
    }

    fn cells(&mut self, operand: &Operand<'a>) -> Option<Vec<Register>> {
        let Operand::Name(name) = operand else { return None };
        let Symbol::Cells(cells) = self.reader.symbol(name.text)? else { return None };
        Some(cells.registers().collect())
    }

    fn barrier(&mut self) -> Result<()> {
        let barrier = if self.modifiers.take(".warp") { Barrier::Warp } else { Barrier::Program };
        self.modifiers.ignore(&[".cta", ".aligned"]);
        self.modifiers.require(&[(".sync", ())])?;
        ensure!(self.operands.len() != 2, Unsupported: "a barrier for some of the warps is not supported");
        self.count(1)?;
        self.reader.emit(Op::Barrier(barrier), Type::U32, &[], &[]);
        Ok(())
    }

    /// Takes the mask of the lanes that take part from the end of the operands, if it is there.
    fn members(&mut self) -> Result<Input> {
        match self.modifiers.take(".sync").then(|| self.operands.pop()).flatten() {
            Some(mask) => self.reader.input(&mask, Type::U32),
            None => Ok(ALL_LANES),
        }
    }

    fn shuffle(&mut self) -> Result<()> {
        use Shuffle::*;
        let mode = self.modifiers.require(&[
            (".up", Up),
            (".down", Down),
            (".bfly", Butterfly),
            (".idx", Index),
        ])?;
        ensure!(self.modifiers.ty()?.bits == 32, "it needs a type of 32 bits");
        self.members()?;
        self.count(4)?;
        let inputs =
            [self.input(1, Type::U32)?, self.input(2, Type::U32)?, self.input(3, Type::U32)?];
        let results = match &self.items(0)[..] {
            [value] => [self.reader.result(value, Type::U32)?, self.reader.temporary(1)],
            [value, within] => [
                self.reader.result(value, Type::U32)?,
                self.reader.result(within, Type::PREDICATE)?,
            ],
            _ => bail!("it has one result or two"),
        };
        self.reader.emit(Op::Shuffle(mode), Type::U32, &results, &inputs);
        Ok(())
    }

    fn vote(&mut self) -> Result<()> {
        // Whether each mode asks if no lane says yes, and if none says no.
        let modes = [
            (".ballot", (false, false)),
            (".any", (true, false)),
            (".all", (false, true)),
            (".uni", (true, true)),
        ];
        let asks = self.modifiers.require(&modes)?;
        let gives = if asks == (false, false) { Type::U32 } else { Type::PREDICATE };
        ensure!(self.modifiers.ty()? == gives, "it doesn't give that type");
        let members = self.members()?;
        let (result, [yes]) = self.operands(gives, [Type::PREDICATE])?;
        let reader = &mut *self.reader;
        let no = reader.integer(IntegerOp::Not, Type::PREDICATE, &[yes]);
        let mut lanes = |answer, relation: Option<u8>| {
            let ballot = reader.compute(Op::Ballot, Type::U32, 32, &[answer]);
            let lanes = reader.integer(IntegerOp::And, Type::U32, &[ballot, members]);
            relation.map_or(lanes, |relation| {
                reader.compute(
                    Op::Compare(Relation(relation)),
                    Type::U32,
                    1,
                    &[lanes, Input::Constant(0)],
                )
            })
        };
        let value = match asks {
            (false, false) => lanes(yes, None),
            (true, false) => lanes(yes, Some(Relation::GREATER)),
            (false, true) => lanes(no, Some(Relation::EQUAL)),
            (true, true) => {
                let silent = [yes, no].map(|answer| lanes(answer, Some(Relation::EQUAL)));
                reader.integer(IntegerOp::Or, gives, &silent)
            }
        };
        reader.emit(Op::Move, gives, &[result], &[value]);
        Ok(())
    }
}
