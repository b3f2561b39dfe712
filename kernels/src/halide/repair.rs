//! Makes SPIR-V that means what Halide meant, so that plugins and traces see only that.

use std::collections::{HashMap, HashSet};

use rspirv::binary::Assemble;
use rspirv::dr::{self, Instruction, Operand};
use rspirv::spirv::{BuiltIn, Capability, Decoration, ExecutionMode, Op, StorageClass, Word};

use super::arithmetic;
use crate::Result;
use crate::spirv::ir::{Operands, body, ids, plain};
use crate::spirv::load::load;

/// An instruction's length has 16 bits.
const LONGEST_NAME: usize = 1 << 16;

/// Where a launch's scalars hold one argument. The bytes that no argument fills are 0.
#[derive(Clone, Copy)]
pub struct Scalar {
    pub offset: u32,
    pub bytes: u32,
}

pub struct Repaired {
    pub code: Vec<u8>,
    /// The members of the uniform block.
    pub scalars: Vec<Scalar>,
    /// The offsets of the `bool`s among them that the code never uses. Halide drops a kernel's
    /// assertions, and still passes the conditions that it has worked out for them on the host.
    pub assertions: Vec<u32>,
    /// The specialization constants of the workgroup size, unless it is fixed.
    pub workgroup_ids: Option<[u32; 3]>,
}

/// Repairs a module of one kernel, and calls that kernel `name`.
pub fn repair(bytes: &[u8], name: &str, strict_float: bool) -> Result<Repaired> {
    let mut code = Code(load(bytes).map_err(|cause| cause.after("its code is not SPIR-V:"))?);
    code.rename_entry(name)?;
    code.shorten_names();
    let unused = code.unused_booleans();
    let scalars = code.lay_out_scalars()?;
    let assertions =
        unused.iter().filter_map(|&member| Some(scalars.get(member)?.offset)).collect();
    code.declare_narrow_storage();
    code.use_logic_on_booleans();
    arithmetic::mend(&mut code.0, strict_float);
    let workgroup_ids = code.specialize_workgroup()?;
    let code = code.0.assemble().into_iter().flat_map(u32::to_le_bytes).collect();
    Ok(Repaired { code, scalars, assertions, workgroup_ids })
}

/// A module that is not yet checked, so any id may stand for nothing.
struct Code(dr::Module);

fn points_into_uniform(global: &Instruction) -> bool {
    global.op() == Op::TypePointer && global.operands[0] == StorageClass::Uniform.into()
}

impl Code {
    fn globals(&self, op: Op) -> impl Iterator<Item = &Instruction> {
        self.0.types_global_values.iter().filter(move |global| global.op() == op)
    }

    fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.0.functions.iter().flat_map(body)
    }

    fn blocks(&mut self) -> impl Iterator<Item = &mut dr::Block> {
        self.0.functions.iter_mut().flat_map(|function| &mut function.blocks)
    }

    /// The ids with a decoration, and its value.
    fn decorated(&self, decoration: Decoration) -> impl Iterator<Item = (Word, u32)> {
        let wanted = move |each: &&Instruction| each.operands.get(1) == Some(&decoration.into());
        self.0.annotations.iter().filter(wanted).map(|each| (each.id(0), each.literal(2) as u32))
    }

    fn decorate(&mut self, id: Word, decoration: Decoration, value: Operand) {
        let operands = vec![Operand::IdRef(id), decoration.into(), value];
        self.0.annotations.push(plain(Op::Decorate, operands));
    }

    fn new_id(&mut self) -> Word {
        let header = self.0.header.get_or_insert_with(|| dr::ModuleHeader::new(1));
        header.bound += 1;
        header.bound - 1
    }

    fn declare(&mut self, op: Op, ty: Option<Word>, operands: Vec<Operand>) -> Word {
        let id = self.new_id();
        self.0.types_global_values.push(Instruction::new(op, ty, Some(id), operands));
        id
    }

    fn find_type(&self, op: Op, operands: &[Operand]) -> Option<Word> {
        self.globals(op).find(|global| global.operands == operands).map(Operands::result)
    }

    fn find_or_declare(&mut self, op: Op, operands: Vec<Operand>) -> Word {
        self.find_type(op, &operands).unwrap_or_else(|| self.declare(op, None, operands))
    }

    /// The unsigned 32-bit type, moved ahead of all types that could use it.
    fn word_type(&mut self) -> Word {
        let id = self.find_or_declare(Op::TypeInt, vec![32u32.into(), 0u32.into()]);
        self.0.types_global_values.sort_by_key(|global| global.result() != id);
        id
    }

    /// The size of each integer and floating-point type, and of the elements of each vector type.
    fn number_sizes(&self) -> HashMap<Word, u32> {
        let numbers = self.globals(Op::TypeInt).chain(self.globals(Op::TypeFloat));
        let mut sizes: HashMap<_, _> =
            numbers.map(|number| (number.result(), number.literal(0) as u32 / 8)).collect();
        for vector in self.globals(Op::TypeVector) {
            sizes.extend(sizes.get(&vector.id(0)).map(|&size| (vector.result(), size)));
        }
        sizes
    }

    fn rename_entry(&mut self, name: &str) -> Result<()> {
        ensure!(name.len() < LONGEST_NAME, "its name is too long for SPIR-V");
        let entry = self.0.entry_points.first_mut();
        let Some(old) = entry.and_then(|entry| entry.operands.get_mut(2)) else {
            bail!("its SPIR-V has no entry point");
        };
        *old = name.into();
        Ok(())
    }

    /// `k1_input` becomes `input`, as the program calls it.
    fn shorten_names(&mut self) {
        for each in &mut self.0.debug_names {
            let name = each.text(1).strip_prefix('k').and_then(|rest| rest.split_once('_'));
            if let Some((_, name)) = name.filter(|name| name.0.parse::<u32>().is_ok()) {
                each.operands[1] = name.into();
            }
        }
    }

    /// By their places in the uniform block.
    fn unused_booleans(&self) -> Vec<usize> {
        let Some(boolean) = self.find_type(Op::TypeBool, &[]) else { return Vec::new() };
        let pointers = self.0.types_global_values.iter().filter(|each| points_into_uniform(each));
        let pointers = HashSet::<Word>::from_iter(
            pointers.filter(|p| p.id(1) == boolean).map(Operands::result),
        );
        let numbers = HashMap::<Word, u64>::from_iter(
            self.globals(Op::Constant).map(|c| (c.result(), c.literal(0))),
        );
        let members = self.instructions().filter(|each| pointers.contains(&each.result_type()));
        let members =
            HashMap::<Word, Word>::from_iter(members.map(|chain| (chain.result(), chain.id(1))));
        let used = HashSet::<Word>::from_iter(self.instructions().flat_map(Operands::ids));
        let loads = self
            .instructions()
            .filter(|each| each.op() == Op::Load && !used.contains(&each.result()));
        loads.filter_map(|load| Some(*numbers.get(members.get(&load.id(0))?)? as usize)).collect()
    }

    /// Gives the members of the uniform block their natural alignment. Halide puts `bool`s there,
    /// which have no size in SPIR-V: they become words, which every device can read.
    fn lay_out_scalars(&mut self) -> Result<Vec<Scalar>> {
        let Some((block, _)) = self.decorated(Decoration::Block).next() else {
            return Ok(Vec::new());
        };
        let Some(members) = self.globals(Op::TypeStruct).find(|each| each.result() == block) else {
            bail!("its uniform block is not a struct");
        };
        let members: Vec<Word> = members.ids().collect();
        let (sizes, boolean) = (self.number_sizes(), self.find_type(Op::TypeBool, &[]));
        let (mut scalars, mut end) = (Vec::new(), 0u32);
        for member in &members {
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
        for each in self.0.annotations.iter_mut().filter(|each| each.id(0) == block) {
            if let Some(scalar) = scalars.get(each.literal(1) as usize)
                && let [_, _, Operand::Decoration(Decoration::Offset), offset] =
                    &mut each.operands[..]
            {
                *offset = scalar.offset.into();
            }
        }
        Ok(scalars)
    }

    fn store_booleans_as_words(&mut self, block: Word, boolean: Word) {
        let word = self.word_type();
        let zero = self.declare(Op::Constant, Some(word), vec![0u32.into()]);
        let (mut pointer_types, mut pointers) = (HashSet::new(), HashSet::new());
        for global in &mut self.0.types_global_values {
            if global.result() == block || points_into_uniform(global) && global.id(1) == boolean {
                pointer_types.insert(global.result());
                let booleans =
                    global.operands.iter_mut().filter(|o| o.id_ref_any() == Some(boolean));
                booleans.for_each(|operand| *operand = Operand::IdRef(word));
            }
        }
        let mut functions = std::mem::take(&mut self.0.functions);
        for block in functions.iter_mut().flat_map(|function| &mut function.blocks) {
            for mut each in std::mem::take(&mut block.instructions) {
                if pointer_types.contains(&each.result_type()) {
                    pointers.insert(each.result());
                } else if each.op() == Op::Load && pointers.contains(&each.id(0)) {
                    let (loaded, result) = (self.new_id(), each.result_id);
                    (each.result_type, each.result_id) = (Some(word), Some(loaded));
                    block.instructions.push(each);
                    each = Instruction::new(
                        Op::INotEqual,
                        Some(boolean),
                        result,
                        ids(&[loaded, zero]),
                    );
                }
                block.instructions.push(each);
            }
        }
        self.0.functions = functions;
    }

    /// Halide omits the capabilities for buffers of narrow types, and the extension for `float16`.
    fn declare_narrow_storage(&mut self) {
        use Capability::*;
        let sizes = self.number_sizes();
        let pointers = self.0.types_global_values.iter().filter(|each| points_into_uniform(each));
        let stored: HashSet<u32> = pointers.filter_map(|p| sizes.get(&p.id(1)).copied()).collect();
        let declaration = |capability: Capability| plain(Op::Capability, vec![capability.into()]);
        let uniform16 =
            self.0.capabilities.contains(&declaration(UniformAndStorageBuffer16BitAccess));
        for (needed, capability, extension) in [
            (stored.contains(&1), UniformAndStorageBuffer8BitAccess, "SPV_KHR_8bit_storage"),
            (stored.contains(&2) || uniform16, StorageBuffer16BitAccess, "SPV_KHR_16bit_storage"),
        ] {
            for (all, one) in [
                (&mut self.0.capabilities, declaration(capability)),
                (&mut self.0.extensions, plain(Op::Extension, vec![extension.into()])),
            ] {
                if needed && !all.contains(&one) {
                    all.push(one);
                }
            }
        }
    }

    /// Halide applies the bitwise operations and comparisons of integers to `bool`s.
    fn use_logic_on_booleans(&mut self) {
        let Some(boolean) = self.find_type(Op::TypeBool, &[]) else { return };
        let vectors = self.globals(Op::TypeVector).filter(|vector| vector.id(0) == boolean);
        let booleans: HashSet<Word> = vectors.map(Operands::result).chain([boolean]).collect();
        let values = self.0.all_inst_iter().filter(|each| booleans.contains(&each.result_type()));
        let values: HashSet<Word> = values.map(Operands::result).collect();
        for each in self.blocks().flat_map(|block| &mut block.instructions) {
            let op = match each.op() {
                _ if !values.contains(&each.result()) => continue,
                Op::BitwiseAnd => Op::LogicalAnd,
                Op::BitwiseOr => Op::LogicalOr,
                Op::BitwiseXor => Op::LogicalNotEqual,
                Op::Not => Op::LogicalNot,
                Op::IEqual if values.contains(&each.id(0)) => Op::LogicalEqual,
                Op::INotEqual if values.contains(&each.id(0)) => Op::LogicalNotEqual,
                _ => continue,
            };
            *each = Instruction::new(op, each.result_type, each.result_id, each.operands.clone());
        }
    }

    /// Lets each launch set the workgroup size, where it is not truly fixed.
    ///
    /// Halide's `LocalSizeId` needs an optional feature of Vulkan 1.3, and the `WorkgroupSize`
    /// built-in doesn't. Halide also writes a fixed size of 1 for a y or z that is known only at
    /// run time, whenever x is fixed, which would leave most of the output unwritten.
    fn specialize_workgroup(&mut self) -> Result<Option<[u32; 3]>> {
        let [fixed, by_id] =
            [ExecutionMode::LocalSize, ExecutionMode::LocalSizeId].map(Operand::from);
        let is_size = |each: &Instruction| matches!(&each.operands[..], [_, mode, _, _, _] if [&fixed, &by_id].contains(&mode));
        let Some(at) = self.0.execution_modes.iter().position(is_size) else {
            bail!("its SPIR-V gives no workgroup size");
        };
        let mode = self.0.execution_modes[at].clone();
        let is_fixed = mode.operands[1] == fixed;
        let grows = |axis: usize| mode.literal(2 + axis) == 1 && self.reads_thread_id(axis as u64);
        if is_fixed && !(1..3).any(grows) {
            return Ok(None);
        }
        let mut ones = vec![mode.operands[0].clone(), fixed];
        ones.extend([1u32; 3].map(Operand::from));
        self.0.execution_modes[at] = plain(Op::ExecutionMode, ones);
        let word = self.word_type();
        let constants = [2, 3, 4].map(|at| match is_fixed {
            true => self.new_constant(word, mode.literal(at) as u32),
            false => mode.id(at),
        });
        let vector = self.find_or_declare(Op::TypeVector, vec![Operand::IdRef(word), 3u32.into()]);
        let size = self.declare(Op::SpecConstantComposite, Some(vector), ids(&constants));
        self.decorate(size, Decoration::BuiltIn, BuiltIn::WorkgroupSize.into());
        let spec_id = |id| Some(self.decorated(Decoration::SpecId).find(|each| each.0 == id)?.1);
        match constants.map(spec_id) {
            [Some(x), Some(y), Some(z)] => Ok(Some([x, y, z])),
            _ => bail!("its workgroup size is not made of specialization constants"),
        }
    }

    /// Declares a specialization constant with an id of its own.
    fn new_constant(&mut self, ty: Word, default: u32) -> Word {
        let last = self.decorated(Decoration::SpecId).map(|each| each.1).max().unwrap_or(0);
        let id = self.declare(Op::SpecConstant, Some(ty), vec![default.into()]);
        self.decorate(id, Decoration::SpecId, last.saturating_add(1).into());
        id
    }

    fn reads_thread_id(&self, axis: u64) -> bool {
        let mut built_ins = self.decorated(Decoration::BuiltIn);
        let variable = built_ins.find(|each| each.1 == BuiltIn::LocalInvocationId as u32);
        let user =
            |op, of: Word| self.instructions().filter(move |i| i.op() == op && i.id(0) == of);
        let load = variable.and_then(|(variable, _)| user(Op::Load, variable).next());
        load.is_some_and(|load| {
            user(Op::CompositeExtract, load.result()).any(|i| i.literal(1) == axis)
        })
    }
}
