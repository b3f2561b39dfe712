//! Moves, conversions, and accesses to memory and parameters.

use super::{Written, integer_conversion};
use crate::Result;
use crate::ptx::ir::{Access, AtomicOp, Input, IntegerOp, Memory, Op, Register, Rounding, Type};
use crate::ptx::read::function::{Cells, Symbol};
use crate::ptx::read::statement::{Name, Operand};
use crate::ptx::read::tokens::{Number, shortened};

const CACHING: [&str; 10] =
    [".ca", ".cg", ".cs", ".lu", ".cv", ".wb", ".wt", ".weak", ".L1::", ".L2::"];

/// The order that an access asks for among other threads' accesses.
#[derive(Clone, Copy, Default)]
struct Ordering {
    volatile: bool,
    fence_before: bool,
    fence_after: bool,
}

impl<'a> Written<'_, 'a> {
    pub(super) fn movement(&mut self, mnemonic: &str) -> Option<Result<()>> {
        Some(match mnemonic {
            "mov" => self.mov(),
            "cvt" => self.convert(),
            "cvta" | "isspacep" => self.convert_address(mnemonic == "cvta"),
            "ld" | "ldu" => self.load_or_store(true),
            "st" => self.load_or_store(false),
            "atom" => self.atomic(true),
            "red" => self.atomic(false),
            "cp" => self.copy(),
            "createpolicy" => {
                self.modifiers.0.clear();
                Ok(())
            }
            _ => return None,
        })
    }

    fn mov(&mut self) -> Result<()> {
        let ty = self.modifiers.ty()?;
        self.count(2)?;
        let (to, from) = (self.items(0), self.items(1));
        let (op, parts) = match (to.len(), from.len()) {
            (1, 1) => (Op::Move, 1),
            (1, parts @ (2 | 4)) => (Op::Pack, parts as u32),
            (parts @ (2 | 4), 1) => (Op::Unpack, parts as u32),
            _ => bail!("it moves one value, or packs or unpacks two or four"),
        };
        ensure!(parts == 1 || ty.bits >= 8 * parts, "its parts are too small");
        let part = |count| if count == 1 { ty } else { Type::unsigned(ty.bits / parts) };
        let inputs = self.inputs(&from, part(from.len()))?;
        let results = self.results(&to, part(to.len()))?;
        self.reader.emit(op, ty, &results, &inputs);
        Ok(())
    }

    fn inputs(&mut self, operands: &[Operand<'a>], ty: Type) -> Result<Vec<Input>> {
        operands.iter().map(|each| self.reader.input(each, ty)).collect()
    }

    fn results(&mut self, operands: &[Operand<'a>], ty: Type) -> Result<Vec<Register>> {
        operands.iter().map(|each| self.reader.result(each, ty)).collect()
    }

    fn convert(&mut self) -> Result<()> {
        use Rounding::*;
        let ((to, lanes), from) = (self.modifiers.packed_type()?, self.modifiers.ty()?);
        ensure!(from.bits > 1 && to.bits > 1, "it takes no predicates");
        let to_whole = self.modifiers.choose(&[
            (".rni", Nearest),
            (".rzi", Zero),
            (".rmi", Down),
            (".rpi", Up),
        ]);
        let (rounding, clamp) = (self.rounding(), self.clamp());
        let fits = match to_whole {
            Some(_) => from.is_float() && (!to.is_float() || to == from),
            None => to.is_float() || !from.is_float(),
        };
        ensure!(fits && rounding != Approximate, "its rounding doesn't fit its types");
        let op = Op::Convert {
            from,
            rounding: to_whole.unwrap_or(rounding),
            whole: to_whole.is_some(),
            clamp,
        };
        if lanes == 1 {
            let (result, input) = self.operands(to, [from])?;
            self.reader.emit(op, to, &[result], &input);
            return Ok(());
        }
        let pair = Type::unsigned(2 * to.bits);
        let (result, [high, low]) = self.operands(pair, [from; 2])?;
        let halves = [low, high].map(|half| self.reader.compute(op.clone(), to, to.bits, &[half]));
        self.reader.emit(Op::Pack, pair, &[result], &halves);
        Ok(())
    }

    /// The memory that the instruction names. A global address is a generic one.
    fn memory(&mut self) -> Option<Memory> {
        self.modifiers.ignore(&[".global"]);
        self.modifiers.choose(&[
            (".shared", Memory::Shared),
            (".shared::cta", Memory::Shared),
            (".local", Memory::Local),
            (".const", Memory::Constant),
        ])
    }

    fn convert_address(&mut self, converts: bool) -> Result<()> {
        ensure!(!self.modifiers.take(".param"), Unsupported: "the address of a parameter is not supported");
        let (from_generic, memory) = (self.modifiers.take(".to"), self.memory());
        let (op, gives) = match memory {
            _ if !converts => (Op::IsIn(memory.unwrap_or(Memory::Anywhere)), Type::PREDICATE),
            None => (Op::Move, Type::U64),
            Some(memory) if from_generic => (Op::FromGeneric(memory), Type::U64),
            Some(memory) => (Op::ToGeneric(memory), Type::U64),
        };
        ensure!(!converts || self.modifiers.ty()?.bits == 64, Unsupported: "addresses must have 64 bits");
        let (result, input) = self.operands(gives, [Type::U64])?;
        self.reader.emit(op, Type::U64, &[result], &input);
        Ok(())
    }

    fn ordering(&mut self) -> Ordering {
        // The hint is a last operand.
        if self.modifiers.take(".L2::cache_hint") {
            self.operands.pop();
        }
        self.modifiers.ignore(&CACHING);
        self.modifiers.ignore(&[".cta", ".gpu", ".sys"]);
        let fences = [
            (".volatile", (false, false)),
            (".relaxed", (false, false)),
            (".acquire", (false, true)),
            (".release", (true, false)),
            (".acq_rel", (true, true)),
        ];
        self.modifiers.choose(&fences).map_or(Ordering::default(), |(fence_before, fence_after)| {
            Ordering { volatile: true, fence_before, fence_after }
        })
    }

    fn ordered(
        &mut self,
        order: Ordering,
        op: Op,
        ty: Type,
        results: &[Register],
        inputs: &[Input],
    ) {
        if order.fence_before {
            self.reader.emit(Op::Fence, ty, &[], &[]);
        }
        self.reader.emit(op, ty, results, inputs);
        if order.fence_after {
            self.reader.emit(Op::Fence, ty, &[], &[]);
        }
    }

    fn bracketed(&self, index: usize) -> Result<Name<'a>> {
        let Operand::Address(name) = self.operands[index] else {
            bail!("its operand {} must be an address in brackets", index + 1);
        };
        Ok(name)
    }

    fn access(&mut self, index: usize, mut memory: Option<Memory>) -> Result<(Input, Access)> {
        let name = self.bracketed(index)?;
        let base = Name { offset: 0, ..name };
        let address = match self.reader.symbol(name.text) {
            None if name.text.is_empty() => Input::Constant(0),
            Some(Symbol::Variable(index)) => {
                let variable = &self.reader.function.variables[index as usize];
                let own = (!variable.is_global).then_some(variable.memory);
                ensure!(
                    memory.is_none() || memory == own,
                    "{} is in another memory",
                    shortened(name.text)
                );
                memory = own;
                self.reader.variable_address(index, base)
            }
            _ => self
                .reader
                .register(base, Type::unsigned(if memory.is_some() { 32 } else { 64 }))?
                .into(),
        };
        let access = Access {
            memories: memory.into_iter().collect(),
            displacement: name.offset,
            ..Access::default()
        };
        Ok((address, access))
    }

    fn load_or_store(&mut self, loads: bool) -> Result<()> {
        let ty = self.modifiers.ty()?;
        let lanes = self.modifiers.choose(&[(".v2", 2), (".v4", 4), (".v8", 8)]).unwrap_or(1);
        let order = self.ordering();
        self.count(2)?;
        let (place, values) = (usize::from(loads), self.items(usize::from(!loads)));
        ensure!(values.len() == lanes, "it moves {lanes} values, not {}", values.len());
        ensure!((1..=32).contains(&(ty.bytes() * lanes as u32)), "it can't move that type");
        let (results, inputs) = match loads {
            true => (self.results(&values, ty)?, Vec::new()),
            false => (Vec::new(), self.inputs(&values, ty)?),
        };
        let mut memory = self.memory();
        let spellings = [(".param", ()), (".param::entry", ()), (".param::func", ())];
        if self.modifiers.choose(&spellings).is_some() {
            let name = self.bracketed(place)?;
            if !loads || !matches!(self.reader.symbol(name.text), Some(Symbol::Register(_))) {
                return self.move_parameter(name, ty, &results, &inputs);
            }
            memory = Some(Memory::Local);
        }
        let (address, mut access) = self.access(place, memory)?;
        access.invariant = loads && self.modifiers.take(".nc");
        access.volatile = order.volatile;
        let op = if loads { Op::Load(access) } else { Op::Store(access) };
        self.ordered(order, op, ty, &results, &[&[address], &inputs[..]].concat());
        Ok(())
    }

    fn move_parameter(
        &mut self,
        name: Name<'a>,
        ty: Type,
        results: &[Register],
        inputs: &[Input],
    ) -> Result<()> {
        let symbol = self.reader.symbol(name.text);
        let size = match symbol {
            Some(Symbol::Parameter(_, bytes)) if inputs.is_empty() => bytes,
            Some(Symbol::Cells(cells)) => (cells.count * cells.bytes).into(),
            Some(Symbol::Register(_) | Symbol::Parameter(..)) => {
                bail!(Unsupported: "such a parameter can only be read")
            }
            _ => bail!("there is no parameter {}", shortened(name.text)),
        };
        let bytes = u64::from(ty.bytes()) * (results.len() + inputs.len()) as u64;
        let fits = (name.offset as u64).checked_add(bytes).is_some_and(|end| end <= size);
        ensure!(fits, "it reaches past the parameter's {size} bytes");
        let offsets = (name.offset as u32..).step_by(ty.bytes() as usize);
        for (lane, offset) in offsets.take(results.len() + inputs.len()).enumerate() {
            match symbol {
                Some(Symbol::Cells(cells)) => {
                    self.move_cell(cells, offset, ty, results.get(lane), inputs.get(lane))?
                }
                Some(Symbol::Parameter(index, _)) => {
                    self.reader.emit(Op::Parameter { index, offset }, ty, &[results[lane]], &[]);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn move_cell(
        &mut self,
        cells: Cells,
        offset: u32,
        ty: Type,
        result: Option<&Register>,
        input: Option<&Input>,
    ) -> Result<()> {
        let (cell, skipped) =
            (Register(cells.first.0 + offset / cells.bytes), offset % cells.bytes);
        ensure!(skipped + ty.bytes() <= cells.bytes, "it is not aligned in its parameter");
        let (whole, bits) = (
            Type::unsigned(8 * cells.bytes),
            if ty.is_signed() { ty } else { Type::unsigned(ty.bits) },
        );
        let [position, length] = [8 * skipped, ty.bits].map(|count| Input::Constant(count.into()));
        let reader = &mut *self.reader;
        match (result, input) {
            (Some(&result), _) if ty.bits == whole.bits => {
                reader.emit(Op::Move, ty, &[result], &[cell.into()])
            }
            (_, Some(&input)) if ty.bits == whole.bits => {
                reader.emit(Op::Move, ty, &[cell], &[input])
            }
            (Some(&result), _) => {
                let low = reader.integer(IntegerOp::ShiftRight, whole, &[cell.into(), position]);
                reader.emit(integer_conversion(whole), bits, &[result], &[low]);
            }
            (_, Some(&input)) => {
                let field = reader.compute(integer_conversion(bits), whole, whole.bits, &[input]);
                reader.emit(
                    Op::Integer(IntegerOp::Insert),
                    whole,
                    &[cell],
                    &[field, cell.into(), position, length],
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn atomic(&mut self, returns: bool) -> Result<()> {
        use AtomicOp::*;
        let is_vector = self.modifiers.choose(&[(".v2", ()), (".v4", ()), (".v8", ())]).is_some();
        ensure!(!is_vector, Unsupported: "atomics on vectors are not supported");
        let (ty, lanes) = self.modifiers.packed_type()?;
        let op = self.modifiers.require(&[
            (".add", if lanes == 2 { AddPair } else { Add }),
            (".and", And),
            (".or", Or),
            (".xor", Xor),
            (".min", Minimum),
            (".max", Maximum),
            (".exch", Exchange),
            (".cas", CompareAndSwap),
            (".inc", Increment),
            (".dec", Decrement),
        ])?;
        let fits = match ty.is_float() {
            true => op == Add || op == AddPair && ty.bits == 16,
            false => lanes == 1 && ty.bits >= 16,
        };
        ensure!(fits, "it doesn't take that type");
        self.modifiers.ignore(&[".noftz"]);
        let (order, memory) = (self.ordering(), self.memory());
        let (whole, place) = (if lanes == 2 { Type::U32 } else { ty }, usize::from(returns));
        self.count(place + 2 + usize::from(op == CompareAndSwap))?;
        let (address, access) = self.access(place, memory)?;
        let mut inputs = vec![address];
        let values = self.operands.split_off(place + 1);
        inputs.extend(self.inputs(&values, whole)?);
        let result = match returns {
            true => self.reader.result(&self.operands[0], whole)?,
            false => self.reader.temporary(whole.bits),
        };
        self.ordered(order, Op::Atomic(op, access), ty, &[result], &inputs);
        Ok(())
    }

    /// An asynchronous copy is done at once, which leaves nothing to wait for.
    fn copy(&mut self) -> Result<()> {
        self.modifiers.require(&[(".async", ())])?;
        self.modifiers.refuse_unsupported()?;
        if self
            .modifiers
            .choose(&[(".commit_group", ()), (".wait_group", ()), (".wait_all", ())])
            .is_some()
        {
            return Ok(());
        }
        let (_, memory) = (self.ordering(), self.memory());
        ensure!(self.operands.len() != 4, Unsupported: "a copy that fills with zeros is not supported");
        self.count(3)?;
        let Operand::Number(Number::Integer(bytes @ (4 | 8 | 16))) = self.operands[2] else {
            bail!("it copies 4, 8 or 16 bytes");
        };
        let words: Vec<_> = (0..bytes / 4).map(|_| self.reader.temporary(32)).collect();
        let ((target, store), (source, load)) = (self.access(0, memory)?, self.access(1, None)?);
        self.reader.emit(Op::Load(load), Type::U32, &words, &[source]);
        let inputs: Vec<_> =
            [target].into_iter().chain(words.into_iter().map(Input::from)).collect();
        self.reader.emit(Op::Store(store), Type::U32, &[], &inputs);
        Ok(())
    }
}
