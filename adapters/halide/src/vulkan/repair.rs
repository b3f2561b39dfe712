//! Mends the SPIR-V that Halide emits, so that plugins and traces see only valid code.

use crate::error::{Result, bail};
use crate::module::Scalar;
use spirv::{BuiltIn, Capability, Decoration, ExecutionMode, Op, StorageClass};
use std::collections::{HashMap, HashSet};

pub(super) struct Repaired {
    pub code: Vec<u8>,
    /// The members of the uniform block.
    pub scalars: Vec<Scalar>,
    /// The specialization constants of the workgroup size, unless it is fixed.
    pub workgroup_ids: Option<[u32; 3]>,
}

/// Repairs a module of one kernel, and calls that kernel `name`.
pub(super) fn repair(bytes: &[u8], name: &str) -> Result<Repaired> {
    let mut code = Code::parse(bytes)?;
    code.rename_entry(name)?;
    let scalars = code.lay_out_scalars()?;
    code.declare_narrow_storage();
    code.use_logic_on_booleans();
    let workgroup_ids = code.specialize_workgroup()?;
    Ok(Repaired { code: code.assemble()?, scalars, workgroup_ids })
}

struct Instruction {
    opcode: u32,
    operands: Vec<u32>,
}

impl Instruction {
    fn new(op: Op, operands: &[u32]) -> Self {
        Self { opcode: op as u32, operands: operands.to_vec() }
    }

    fn is(&self, op: Op) -> bool {
        self.opcode == op as u32
    }
}

struct Code {
    header: Vec<u32>,
    instructions: Vec<Instruction>,
}

const HEADER_WORDS: usize = 5;
const BOUND: usize = 3;
/// SPIR-V's universal limit.
const LARGEST_BOUND: u32 = 0x3F_FFFF;
const UNIFORM: u32 = StorageClass::Uniform as u32;

impl Code {
    fn parse(bytes: &[u8]) -> Result<Self> {
        let (words, tail) = bytes.as_chunks::<4>();
        let words: Vec<u32> = words.iter().map(|&word| u32::from_ne_bytes(word)).collect();
        if !tail.is_empty() || words.len() < HEADER_WORDS || words[0] != spirv::MAGIC_NUMBER {
            bail!("its code is not SPIR-V");
        }
        if words[BOUND] > LARGEST_BOUND {
            bail!("its SPIR-V claims {} ids", words[BOUND]);
        }
        let (header, mut rest) = words.split_at(HEADER_WORDS);
        let mut instructions = Vec::new();
        while let Some(&first) = rest.first() {
            let Some(([_, operands @ ..], after)) = rest.split_at_checked(first as usize >> 16)
            else {
                bail!("its SPIR-V has a broken instruction at word {}", words.len() - rest.len());
            };
            instructions.push(Instruction { opcode: first & 0xFFFF, operands: operands.to_vec() });
            rest = after;
        }
        Ok(Self { header: header.to_vec(), instructions })
    }

    fn assemble(self) -> Result<Vec<u8>> {
        let mut words = self.header;
        for instruction in self.instructions {
            let Ok(count) = u16::try_from(instruction.operands.len() + 1) else {
                bail!("its name is too long for SPIR-V");
            };
            words.push(u32::from(count) << 16 | instruction.opcode);
            words.extend(instruction.operands);
        }
        Ok(words.into_iter().flat_map(u32::to_ne_bytes).collect())
    }

    /// The operands of each instruction of one kind.
    fn all(&self, op: Op) -> impl Iterator<Item = &[u32]> {
        self.instructions.iter().filter(move |i| i.is(op)).map(|i| &i.operands[..])
    }

    fn all_mut(&mut self, op: Op) -> impl Iterator<Item = &mut Vec<u32>> {
        self.instructions.iter_mut().filter(move |i| i.is(op)).map(|i| &mut i.operands)
    }

    /// The ids with a decoration, and its value.
    fn decorated(&self, decoration: Decoration) -> impl Iterator<Item = (u32, Option<u32>)> {
        self.all(Op::Decorate).filter_map(move |operands| match *operands {
            [id, kind, ref value @ ..] if kind == decoration as u32 => {
                Some((id, value.first().copied()))
            }
            _ => None,
        })
    }

    fn new_id(&mut self) -> u32 {
        self.header[BOUND] += 1;
        self.header[BOUND] - 1
    }

    /// Inserts before the first instruction of one of the given kinds, or else at the end.
    fn insert_before(&mut self, ops: &[Op], instruction: Instruction) {
        let at = self.instructions.iter().position(|i| ops.iter().any(|&op| i.is(op)));
        self.instructions.insert(at.unwrap_or(self.instructions.len()), instruction);
    }

    fn decorate(&mut self, id: u32, decoration: Decoration, value: u32) {
        let instruction = Instruction::new(Op::Decorate, &[id, decoration as u32, value]);
        self.insert_before(&[Op::Decorate, Op::TypeVoid], instruction);
    }

    /// Declares a constant, or a type that only constants use.
    fn declare(&mut self, op: Op, operands: &[u32]) {
        self.insert_before(&[Op::Function], Instruction::new(op, operands));
    }

    fn find_type(&self, op: Op, definition: &[u32]) -> Option<u32> {
        self.all(op).find(|operands| operands.get(1..) == Some(definition)).map(|found| found[0])
    }

    /// The unsigned 32-bit type, moved ahead of all types that could use it.
    fn word_type(&mut self) -> u32 {
        let id = self.find_type(Op::TypeInt, &[32, 0]).unwrap_or_else(|| self.new_id());
        self.instructions.retain(|i| !(i.is(Op::TypeInt) && i.operands.first() == Some(&id)));
        self.insert_before(&[Op::TypeVoid], Instruction::new(Op::TypeInt, &[id, 32, 0]));
        id
    }

    /// The size of each integer and floating-point type, and of the elements of each vector type.
    fn number_sizes(&self) -> HashMap<u32, u32> {
        let numbers = self.all(Op::TypeInt).chain(self.all(Op::TypeFloat));
        let mut sizes: HashMap<_, _> = numbers
            .filter_map(|operands| Some((*operands.first()?, operands.get(1)? / 8)))
            .collect();
        for operands in self.all(Op::TypeVector) {
            if let [id, element, _] = *operands
                && let Some(&size) = sizes.get(&element)
            {
                sizes.insert(id, size);
            }
        }
        sizes
    }

    fn rename_entry(&mut self, name: &str) -> Result<()> {
        let Some(operands) = self.all_mut(Op::EntryPoint).next() else {
            bail!("its SPIR-V has no entry point");
        };
        // The last word of a string ends in a zero byte.
        let Some(last) = operands.iter().skip(2).position(|word| word >> 24 == 0) else {
            bail!("its entry point has no name");
        };
        operands.splice(2..=2 + last, string(name));
        Ok(())
    }

    /// Gives the members of the uniform block their natural alignment. Halide puts `bool`s there,
    /// which have no size in SPIR-V: they become words, which every device can read.
    fn lay_out_scalars(&mut self) -> Result<Vec<Scalar>> {
        let Some((block, _)) = self.decorated(Decoration::Block).next() else {
            return Ok(Vec::new());
        };
        let Some([_, members @ ..]) = self.all(Op::TypeStruct).find(|s| s.first() == Some(&block))
        else {
            bail!("its uniform block is not a struct");
        };
        let (sizes, boolean) = (self.number_sizes(), self.find_type(Op::TypeBool, &[]));
        let (mut scalars, mut end) = (Vec::new(), 0u32);
        for member in members {
            let (bytes, stored_bytes) = match sizes.get(member) {
                Some(&bytes @ (1 | 2 | 4 | 8)) => (bytes, bytes),
                None if Some(*member) == boolean => (1, 4),
                _ => bail!("member {} of its uniform block is not a number", scalars.len()),
            };
            let offset = end.next_multiple_of(stored_bytes);
            scalars.push(Scalar { offset, bytes });
            end = offset + stored_bytes;
        }
        if let Some(boolean) = boolean.filter(|boolean| members.contains(boolean)) {
            self.store_booleans_as_words(block, boolean);
        }
        for operands in self.all_mut(Op::MemberDecorate) {
            if let [id, member, kind, ref mut offset] = operands[..]
                && (id, kind) == (block, Decoration::Offset as u32)
                && let Some(scalar) = scalars.get(member as usize)
            {
                *offset = scalar.offset;
            }
        }
        Ok(scalars)
    }

    fn store_booleans_as_words(&mut self, block: u32, boolean: u32) {
        let (word, zero) = (self.word_type(), self.new_id());
        self.declare(Op::Constant, &[word, zero, 0]);
        let (mut pointer_types, mut pointers) = (HashSet::new(), HashSet::new());
        for mut instruction in std::mem::take(&mut self.instructions) {
            let mut comparison = None;
            match (Op::from_u32(instruction.opcode), &mut instruction.operands[..]) {
                (Some(Op::TypeStruct), [id, members @ ..]) if *id == block => {
                    members.iter_mut().filter(|m| **m == boolean).for_each(|m| *m = word);
                }
                (Some(Op::TypePointer), [id, UNIFORM, pointee]) if *pointee == boolean => {
                    *pointee = word;
                    pointer_types.insert(*id);
                }
                (Some(Op::AccessChain | Op::InBoundsAccessChain), [kind, id, ..])
                    if pointer_types.contains(kind) =>
                {
                    pointers.insert(*id);
                }
                (Some(Op::Load), [kind, id, pointer, ..]) if pointers.contains(pointer) => {
                    let loaded = self.new_id();
                    comparison =
                        Some(Instruction::new(Op::INotEqual, &[boolean, *id, loaded, zero]));
                    (*kind, *id) = (word, loaded);
                }
                _ => {}
            }
            self.instructions.push(instruction);
            self.instructions.extend(comparison);
        }
    }

    /// Halide omits the capabilities for buffers of narrow types, and the extension for `float16`.
    fn declare_narrow_storage(&mut self) {
        let sizes = self.number_sizes();
        let stored: HashSet<u32> = self
            .all(Op::TypePointer)
            .filter_map(|operands| match *operands {
                [_, UNIFORM, pointee] => sizes.get(&pointee).copied(),
                _ => None,
            })
            .collect();
        let declared = |code: &Self, op, operands: &[u32]| code.all(op).any(|o| o == operands);
        let uniform16 = [Capability::UniformAndStorageBuffer16BitAccess as u32];
        for (bytes, capability, extension) in [
            (1, Capability::UniformAndStorageBuffer8BitAccess, "SPV_KHR_8bit_storage"),
            (2, Capability::StorageBuffer16BitAccess, "SPV_KHR_16bit_storage"),
        ] {
            if !(stored.contains(&bytes)
                || bytes == 2 && declared(self, Op::Capability, &uniform16))
            {
                continue;
            }
            if !declared(self, Op::Capability, &[capability as u32]) {
                self.instructions.insert(0, Instruction::new(Op::Capability, &[capability as u32]));
            }
            if !declared(self, Op::Extension, &string(extension)) {
                let instruction = Instruction::new(Op::Extension, &string(extension));
                self.insert_before(&[Op::ExtInstImport, Op::MemoryModel], instruction);
            }
        }
    }

    /// Halide applies the bitwise operations and comparisons of integers to `bool`s.
    fn use_logic_on_booleans(&mut self) {
        let Some(boolean) = self.find_type(Op::TypeBool, &[]) else { return };
        let vectors = self.all(Op::TypeVector).filter(|vector| vector.get(1) == Some(&boolean));
        let booleans: HashSet<u32> = vectors.map(|vector| vector[0]).chain([boolean]).collect();
        let mut values = HashSet::new();
        for instruction in self.instructions.iter_mut().filter(|i| !i.is(Op::Name)) {
            let [kind, id, ref inputs @ ..] = instruction.operands[..] else { continue };
            if !booleans.contains(&kind) {
                continue;
            }
            values.insert(id);
            let compares_booleans = inputs.first().is_some_and(|input| values.contains(input));
            instruction.opcode = match Op::from_u32(instruction.opcode) {
                Some(Op::BitwiseAnd) => Op::LogicalAnd,
                Some(Op::BitwiseOr) => Op::LogicalOr,
                Some(Op::BitwiseXor) => Op::LogicalNotEqual,
                Some(Op::Not) => Op::LogicalNot,
                Some(Op::IEqual) if compares_booleans => Op::LogicalEqual,
                Some(Op::INotEqual) if compares_booleans => Op::LogicalNotEqual,
                _ => continue,
            } as u32;
        }
    }

    /// Lets each launch set the workgroup size, where it is not truly fixed.
    ///
    /// Halide's `LocalSizeId` needs an optional feature of Vulkan 1.3, and the `WorkgroupSize`
    /// built-in doesn't. Halide also writes a fixed size of 1 for a y or z that is known only at
    /// run time, whenever x is fixed, which would leave most of the output unwritten.
    fn specialize_workgroup(&mut self) -> Result<Option<[u32; 3]>> {
        const BY_ID: u32 = ExecutionMode::LocalSizeId as u32;
        const FIXED: u32 = ExecutionMode::LocalSize as u32;
        let is_size = |i: &Instruction| {
            (i.is(Op::ExecutionMode) || i.is(Op::ExecutionModeId))
                && matches!(i.operands[..], [_, BY_ID | FIXED, _, _, _])
        };
        let Some(at) = self.instructions.iter().position(is_size) else {
            bail!("its SPIR-V gives no workgroup size");
        };
        let mode = &self.instructions[at].operands;
        let (entry, by_id, given) = (mode[0], mode[1] == BY_ID, [mode[2], mode[3], mode[4]]);
        if !by_id && !(1..3).any(|axis| given[axis] == 1 && self.reads_thread_id(axis as u32)) {
            return Ok(None);
        }
        self.instructions[at] = Instruction::new(Op::ExecutionMode, &[entry, FIXED, 1, 1, 1]);
        let word = self.word_type();
        let constants = if by_id { given } else { given.map(|size| self.new_constant(word, size)) };
        let vector = self.find_type(Op::TypeVector, &[word, 3]).unwrap_or_else(|| {
            let id = self.new_id();
            self.declare(Op::TypeVector, &[id, word, 3]);
            id
        });
        let (size, [x, y, z]) = (self.new_id(), constants);
        self.declare(Op::SpecConstantComposite, &[vector, size, x, y, z]);
        self.decorate(size, Decoration::BuiltIn, BuiltIn::WorkgroupSize as u32);
        let spec_id = |id| self.decorated(Decoration::SpecId).find(|d| d.0 == id)?.1;
        match constants.map(spec_id) {
            [Some(x), Some(y), Some(z)] => Ok(Some([x, y, z])),
            _ => bail!("its workgroup size is not made of specialization constants"),
        }
    }

    /// Declares a specialization constant with an id of its own.
    fn new_constant(&mut self, kind: u32, default: u32) -> u32 {
        let last = self.decorated(Decoration::SpecId).filter_map(|d| d.1).max().unwrap_or(0);
        let id = self.new_id();
        self.declare(Op::SpecConstant, &[kind, id, default]);
        self.decorate(id, Decoration::SpecId, last.saturating_add(1));
        id
    }

    fn reads_thread_id(&self, axis: u32) -> bool {
        let built_in = Some(BuiltIn::LocalInvocationId as u32);
        let variable = self.decorated(Decoration::BuiltIn).find(|d| d.1 == built_in).map(|d| d.0);
        let load = self.all(Op::Load).find(|load| load.len() > 2 && Some(load[2]) == variable);
        load.is_some_and(|load| {
            self.all(Op::CompositeExtract).any(|extract| extract.get(2..) == Some(&[load[1], axis]))
        })
    }
}

/// A SPIR-V string literal.
fn string(text: &str) -> Vec<u32> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((text.len() / 4 + 1) * 4, 0);
    bytes.as_chunks::<4>().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}
