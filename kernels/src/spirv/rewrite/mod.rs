//! Makes a module of one kernel that takes its arguments as a [`Plan`] says.

mod buffers;
mod lower;
mod shared_layout;

use std::collections::HashSet;

use rspirv::binary::Assemble;
use rspirv::dr::{self, Instruction, Operand};
use rspirv::spirv::{
    AddressingModel, Capability, Decoration, ExecutionMode, Op, StorageClass, Word,
};

use super::emit::{Emitter, listed_variables};
use super::interface::Kernel;
use super::ir::{Ir, Operands, Type, plain};
use super::{Access, Plan, constants};
use crate::Result;

pub(super) fn rewrite(ir: &Ir, kernel: &Kernel, plan: &Plan) -> Result<Vec<u32>> {
    let shape = kernel.interface.bare_shape(plan.constants)?;
    let mut emit = Emitter::new(ir.bound());
    for global in &ir.module.types_global_values {
        emit.keep(specialize(ir, global, plan.constants));
    }
    emit.annotations.extend(ir.module.annotations.iter().filter_map(|each| redecorate(ir, each)));
    let mut lowering = lower::Lowering::new(ir, kernel, plan, emit)?;
    let functions = kernel.functions.iter().map(|function| lowering.function(function));
    let functions = functions.collect::<Result<Vec<_>>>()?;
    let mut emit = lowering.finish();

    let live = emit.keep_only_what_serves(&functions);
    let mut module = preamble(ir, kernel, plan, emit.bound());
    module.functions = functions;
    module.types_global_values = emit.globals;
    module.annotations = emit.annotations;
    module.debug_names = about(&ir.module.debug_names, &live);
    add_entry_point(&mut module, kernel, shape.workgroup);
    shared_layout::remove(&mut module);
    Ok(module.assemble())
}

fn about(instructions: &[Instruction], live: &HashSet<Word>) -> Vec<Instruction> {
    // The names of members are not checked, so no driver sees them.
    let is_kept = |each: &&Instruction| each.op() == Op::Name && live.contains(&each.id(0));
    instructions.iter().filter(is_kept).cloned().collect()
}

/// Bakes a specialization constant in, and moves old-style buffers to the `StorageBuffer` class.
/// A uniform block that is a buffer goes with them, and the uses of any other are all replaced.
fn specialize(ir: &Ir, global: &Instruction, constants: &[(u32, u32)]) -> Instruction {
    let given = || constants::given(ir, global, constants);
    let (op, operands) = match global.op() {
        Op::SpecConstant => {
            let value = given().unwrap_or(global.literal(0));
            let literal = match ir.ty(global.result_type()) {
                Type::Int { bits: 64, .. } | Type::Float { bits: 64 } => value.into(),
                _ => (value as u32).into(),
            };
            (Op::Constant, vec![literal])
        }
        op @ (Op::SpecConstantTrue | Op::SpecConstantFalse) => {
            let value = given().map_or(op == Op::SpecConstantTrue, |value| value != 0);
            (if value { Op::ConstantTrue } else { Op::ConstantFalse }, Vec::new())
        }
        _ => {
            let mut global = global.clone();
            if let Some(Operand::StorageClass(class @ StorageClass::Uniform)) =
                global.operands.first_mut()
            {
                *class = StorageClass::StorageBuffer;
            }
            return global;
        }
    };
    Instruction::new(op, global.result_type, global.result_id, operands)
}

/// What becomes of a decoration. Buffers get new bindings as they are lowered.
fn redecorate(ir: &Ir, annotation: &Instruction) -> Option<Instruction> {
    let mut annotation = annotation.clone();
    let is_variable = ir.pointer(annotation.id(0)).is_some();
    if let Some(Operand::Decoration(decoration)) = annotation.operands.get_mut(1) {
        match decoration {
            Decoration::SpecId | Decoration::Binding | Decoration::DescriptorSet => return None,
            Decoration::BuiltIn if !is_variable => return None,
            Decoration::BufferBlock => *decoration = Decoration::Block,
            _ => {}
        }
    }
    Some(annotation)
}

fn preamble(ir: &Ir, kernel: &Kernel, plan: &Plan, bound: Word) -> dr::Module {
    let mut header = dr::ModuleHeader::new(bound);
    header.set_version(kernel.interface.version.0, kernel.interface.version.1);
    let mut capabilities = kernel.needs.capabilities();
    let mut extensions = kernel.needs.extensions();
    let mut memory_model = ir.module.memory_model.clone();
    let mut addressing = AddressingModel::Logical;
    if plan.access == Access::Addresses {
        capabilities.retain(|&capability| capability != Capability::Int64);
        capabilities.extend([Capability::Int64, Capability::PhysicalStorageBufferAddresses]);
        extensions.push("SPV_KHR_physical_storage_buffer");
        addressing = AddressingModel::PhysicalStorageBuffer64;
    }
    if let Some(declared) = memory_model.as_mut().and_then(|model| model.operands.first_mut()) {
        *declared = addressing.into();
    }
    dr::Module {
        header: Some(header),
        capabilities: (capabilities.into_iter())
            .map(|capability| plain(Op::Capability, vec![capability.into()]))
            .collect(),
        extensions: (extensions.into_iter())
            .map(|name| plain(Op::Extension, vec![name.into()]))
            .collect(),
        ext_inst_imports: ir.module.ext_inst_imports.clone(),
        memory_model,
        ..dr::Module::default()
    }
}

fn add_entry_point(module: &mut dr::Module, kernel: &Kernel, workgroup: [u32; 3]) {
    let mut entry = kernel.entry.clone();
    entry.operands.truncate(3);
    entry
        .operands
        .extend(listed_variables(&module.types_global_values, kernel.interface.version >= (1, 4)));
    let mut mode = vec![Operand::IdRef(entry.id(1)), ExecutionMode::LocalSize.into()];
    mode.extend(workgroup.map(Operand::LiteralBit32));
    module.execution_modes.push(plain(Op::ExecutionMode, mode));
    module.entry_points.push(entry);
}
