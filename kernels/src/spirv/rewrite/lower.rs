//! Replaces each access to the scalar block, and to buffers that have an origin.

use std::collections::{BTreeMap, HashMap};

use rspirv::dr::{Block, Function, Instruction, Operand};
use rspirv::spirv::{Decoration, MemoryAccess, Op, Word};

use super::buffers::{Addressed, Indexed, Shifted};
use crate::Result;
use crate::spirv::arguments::Arguments;
use crate::spirv::emit::Emitter;
use crate::spirv::interface::Kernel;
use crate::spirv::ir::{Ir, MAX_NEW_IDS, Operands, Type, body, ids, plain};
use crate::spirv::pointers::{Place, derives};
use crate::spirv::{Access, Plan, address_binding};

const MAX_BUFFERS: usize = 1 << 16;

pub(super) struct Lowering<'a> {
    ir: &'a Ir,
    kernel: &'a Kernel<'a>,
    by_address: bool,
    emit: Emitter,
    arguments: Arguments,
    shifted: HashMap<Word, Shifted>,
    addressed: Addressed,
    indexed: Indexed,
    /// Each shifted variable's address or origin, loaded at the top of the current function.
    origins: BTreeMap<Word, Word>,
}

impl<'a> Lowering<'a> {
    pub(super) fn new(
        ir: &'a Ir,
        kernel: &'a Kernel<'a>,
        plan: &Plan,
        mut emit: Emitter,
    ) -> Result<Lowering<'a>> {
        ensure!(plan.bindings.len() <= MAX_BUFFERS, "is given more than {MAX_BUFFERS} buffers");
        let by_address = plan.access == Access::Addresses;
        let mut shifted = HashMap::new();
        for (&variable, buffer) in &kernel.buffers {
            let binding = buffer.binding;
            let (Some(argument), Some(used)) = (
                plan.bindings.iter().position(|&given| given == binding).map(|at| at as u32),
                kernel.interface.buffers.iter().find(|used| used.binding == binding),
            ) else {
                bail!("uses binding {binding}, but no buffer is given for it");
            };
            let usage = kernel.pointers.usage.get(&variable).copied().unwrap_or_default();
            if let Some(op) = usage.escapes.or(usage.measures.then_some(Op::ArrayLength)) {
                ensure!(!by_address, "needs a descriptor for its Op{op:?} on binding {binding}");
            }
            if plan.access == Access::Descriptors || !used.any_origin {
                emit.bind(variable, argument);
                continue;
            }
            let decorations = [
                (Decoration::Coherent, buffer.contents.coherent),
                (Decoration::Volatile, buffer.contents.volatile),
                (Decoration::NonWritable, !used.writes),
            ];
            let decorations = decorations.iter().filter(|each| each.1).map(|each| each.0).collect();
            let alignment = if plan.aligned { used.vector_alignment } else { used.alignment };
            shifted.insert(variable, Shifted { argument, alignment, decorations });
        }
        let mut arguments = Arguments::declare(
            &mut emit,
            (plan.bindings.len() as u32, plan.access),
            kernel.interface.scalar_bytes,
            plan.arguments_in_memory,
        );
        for &offset in &kernel.interface.passing.addresses {
            let argument = plan.bindings.iter().position(|&given| given == address_binding(offset));
            let Some(argument) = argument.filter(|_| by_address) else {
                bail!("needs the address of a buffer at offset {offset} of its scalars");
            };
            arguments.redirect(offset, argument as u32);
        }
        let (addressed, indexed, origins) = Default::default();
        Ok(Lowering {
            ir,
            kernel,
            by_address,
            emit,
            arguments,
            shifted,
            addressed,
            indexed,
            origins,
        })
    }

    pub(super) fn finish(mut self) -> Emitter {
        self.indexed.mark_aliases(&mut self.emit);
        self.emit
    }

    pub(super) fn function(&mut self, function: &Function) -> Result<Function> {
        let mut blocks = Vec::new();
        for block in &function.blocks {
            let count = block.instructions.iter().take_while(|i| i.op() == Op::Variable).count();
            let (variables, rest) = block.instructions.split_at(count);
            self.emit.code.extend_from_slice(variables);
            if blocks.is_empty() {
                self.load_origins(function);
            }
            rest.iter().try_for_each(|instruction| self.instruction(instruction))?;
            let instructions = std::mem::take(&mut self.emit.code);
            blocks.push(Block { label: block.label.clone(), instructions });
        }
        let Function { def, end, parameters, .. } = function;
        Ok(Function { def: def.clone(), end: end.clone(), parameters: parameters.clone(), blocks })
    }

    fn load_origins(&mut self, function: &Function) {
        self.origins.clear();
        for variable in body(function).map(|instruction| instruction.id(0)) {
            let Some(&Shifted { argument, .. }) = self.shifted.get(&variable) else { continue };
            self.origins.entry(variable).or_insert_with(|| match self.by_address {
                true => self.arguments.address(&mut self.emit, argument),
                false => self.arguments.origin(&mut self.emit, argument),
            });
        }
    }

    fn instruction(&mut self, instruction: &Instruction) -> Result<()> {
        let kernel = self.kernel;
        let place = kernel.pointers.places.get(&instruction.id(0)).filter(|place| {
            kernel.scalars.contains_key(&place.variable)
                || self.shifted.contains_key(&place.variable)
        });
        let Some(place) = place else {
            self.addressed.observe(self.ir, instruction);
            self.emit.code.push(instruction.clone());
            return Ok(());
        };
        let value = match instruction.op() {
            _ if derives(instruction) => return Ok(()),
            Op::Store => return self.store(place, instruction.id(1), &instruction.operands[2..]),
            Op::Load => self.load(place, &instruction.operands[1..])?,
            Op::ArrayLength => {
                let buffer = buffer(&self.shifted, &self.origins, place)?;
                let member = instruction.literal(1) as u32;
                self.indexed.length(&mut self.emit, self.ir, buffer, place, member)?
            }
            // Only atomics are left: any other use keeps a buffer from being shifted.
            _ => {
                let mut atomic = instruction.clone();
                atomic.operands[0] = Operand::IdRef(self.pointer(place, &[])?.0);
                self.emit.code.push(atomic);
                return Ok(());
            }
        };
        let (ty, id) = (instruction.result_type, instruction.result_id);
        self.emit.code.push(Instruction::new(Op::CopyObject, ty, id, ids(&[value])));
        Ok(())
    }

    /// Whether one instruction can move what is at that place.
    fn is_whole(&self, place: &Place) -> Result<bool> {
        ensure!(self.emit.bound() - self.ir.bound() < MAX_NEW_IDS, "is too large to rewrite");
        Ok(if self.by_address && !self.kernel.scalars.contains_key(&place.variable) {
            place.layout.is_packed(self.ir)
        } else {
            let ty = self.ir.ty(place.layout.ty);
            matches!(ty, Type::Int { .. } | Type::Float { .. } | Type::Pointer { .. })
        })
    }

    fn load(&mut self, place: &Place, access: &[Operand]) -> Result<Word> {
        let ty = place.layout.ty;
        if !self.is_whole(place)? {
            let parts = place.layout.parts(self.ir)?.into_iter();
            let parts = parts.map(|(part, offset)| self.load(&place.part(part, offset), access));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            return Ok(self.emit.op(Op::CompositeConstruct, ty, &parts));
        }
        if let Some(&start) = self.kernel.scalars.get(&place.variable) {
            let place = place.part(place.layout, start.into());
            return self.arguments.scalar(&mut self.emit, self.ir, &place);
        }
        let (pointer, access) = self.pointer(place, access)?;
        Ok(self.emit.instruction(Op::Load, ty, [ids(&[pointer]), access].concat()))
    }

    fn store(&mut self, place: &Place, value: Word, access: &[Operand]) -> Result<()> {
        if self.is_whole(place)? {
            let (pointer, access) = self.pointer(place, access)?;
            self.emit.code.push(plain(Op::Store, [ids(&[pointer, value]), access].concat()));
            return Ok(());
        }
        for (index, (part, offset)) in place.layout.parts(self.ir)?.into_iter().enumerate() {
            let operands = vec![Operand::IdRef(value), (index as u32).into()];
            let value = self.emit.instruction(Op::CompositeExtract, part.ty, operands);
            self.store(&place.part(part, offset), value, access)?;
        }
        Ok(())
    }

    /// A pointer to the place, and the memory operands for it, given the original ones.
    fn pointer(&mut self, place: &Place, access: &[Operand]) -> Result<(Word, Vec<Operand>)> {
        let buffer = buffer(&self.shifted, &self.origins, place)?;
        // Of the operands that follow the mask, an alignment comes first.
        let (mask, rest) = match access {
            [Operand::MemoryAccess(mask), Operand::LiteralBit32(_), rest @ ..]
            | [Operand::MemoryAccess(mask), rest @ ..] => (*mask - MemoryAccess::ALIGNED, rest),
            _ => (MemoryAccess::NONE, access),
        };
        let (pointer, first) = if self.by_address {
            let (pointer, alignment) =
                self.addressed.pointer(&mut self.emit, self.ir, buffer, place);
            (pointer, vec![(mask | MemoryAccess::ALIGNED).into(), alignment.into()])
        } else {
            (self.indexed.pointer(&mut self.emit, self.ir, buffer, place), vec![mask.into()])
        };
        Ok((pointer, [&first, rest].concat()))
    }
}

/// The buffer that a place is in, and its address or origin.
fn buffer<'a>(
    shifted: &'a HashMap<Word, Shifted>,
    origins: &BTreeMap<Word, Word>,
    place: &Place,
) -> Result<(&'a Shifted, Word)> {
    match (shifted.get(&place.variable), origins.get(&place.variable)) {
        (Some(buffer), Some(&origin)) => Ok((buffer, origin)),
        _ => bail!("uses its scalars as a buffer"),
    }
}
