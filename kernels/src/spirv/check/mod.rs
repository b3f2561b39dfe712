//! Structural checks, which also build the index.
//!
//! They are no full validator. They stop damaged code, and let through the harmless liberties
//! that compilers take and drivers accept, such as mixing signed and unsigned operands.

mod flow;
mod globals;
mod operands;

use std::collections::{HashMap, HashSet};

use rspirv::dr::{self, Instruction, Operand};
use rspirv::spirv::{AddressingModel, Decoration, MemoryModel, Op, Word};

use super::ir::{Ir, Operands, Type, body};
use super::mend;
use crate::{Error, ErrorKind, Result};

pub(crate) fn check(module: dr::Module) -> Result<Ir> {
    let mut ir = Ir { module, ..Ir::default() };
    check_memory_model(&ir.module)?;
    // Drivers allocate by the bound, so it is made tight.
    let highest = check_ids(&ir)?;
    ir.set_bound(highest + 1);
    globals::index(&mut ir)?;
    index_functions(&mut ir)?;
    index_decorations(&mut ir)?;
    let bound = ir.bound();
    mend::mistyped(&mut ir)?;
    if ir.bound() != bound {
        index_functions(&mut ir)?;
    }
    let mut unsupported = HashMap::new();
    for function in &ir.module.functions {
        flow::check(&ir, function)?;
        let (id, result) = function.def.as_ref().map_or((0, 0), |f| (f.result(), f.result_type()));
        for each in body(function) {
            match operands::fit(&ir, each, result) {
                Some(true) => {}
                Some(false) => return Err(fault(each, "has operands of the wrong types")),
                None => drop(unsupported.entry(id).or_insert(each.op())),
            }
        }
    }
    ir.unsupported = unsupported;
    check_recursion(&ir)?;
    if mend::wide_vectors::mend(&mut ir)? { check(ir.module) } else { Ok(ir) }
}

fn fault(instruction: &Instruction, what: impl std::fmt::Display) -> Error {
    let name = instruction.class.opname;
    Error::new(
        ErrorKind::Invalid,
        match (instruction.result_id, instruction.ids().next()) {
            (Some(id), _) => format!("%{id} = Op{name} {what}"),
            (None, Some(id)) => format!("Op{name} %{id} {what}"),
            (None, None) => format!("Op{name} {what}"),
        },
    )
}

fn check_memory_model(module: &dr::Module) -> Result<()> {
    match module.memory_model.as_ref().map(|model| &model.operands[..]) {
        Some(
            [
                Operand::AddressingModel(
                    AddressingModel::Logical | AddressingModel::PhysicalStorageBuffer64,
                ),
                Operand::MemoryModel(MemoryModel::GLSL450 | MemoryModel::Vulkan),
            ],
        ) => Ok(()),
        Some([addressing, memory]) => bail!(
            Unsupported: "its memory model is {addressing} {memory}, which is not one of Vulkan's"
        ),
        _ => bail!("it has no OpMemoryModel"),
    }
}

/// Gives the highest id.
fn check_ids(ir: &Ir) -> Result<Word> {
    let mut defined = HashSet::new();
    for id in ir.module.all_inst_iter().filter_map(|each| each.result_id) {
        ensure!((1..ir.bound()).contains(&id), "%{id} is outside the id bound of {}", ir.bound());
        ensure!(defined.insert(id), "%{id} is defined twice");
    }
    // Names and decorations of nothing are harmless, and the rewrite drops them.
    let module = &ir.module;
    for each in module.entry_points.iter().chain(&module.execution_modes) {
        if let Some(id) = each.ids().find(|id| !defined.contains(id)) {
            return Err(fault(each, format_args!("uses %{id}, which is not defined")));
        }
    }
    for import in &module.ext_inst_imports {
        let name = import.text(0);
        ensure!(name == "GLSL.std.450", Unsupported: "it imports the unknown instruction set {name:?}");
    }
    Ok(defined.into_iter().max().unwrap_or(0))
}

fn index_functions(ir: &mut Ir) -> Result<()> {
    for (position, function) in ir.module.functions.iter().enumerate() {
        let Some(head) = &function.def else { bail!("a function has no OpFunction") };
        let declared = Type::Function {
            result: head.result_type(),
            parameters: function.parameters.iter().map(Operands::result_type).collect(),
        };
        if *ir.ty(head.id(1)) != declared {
            return Err(fault(head, "does not match its type"));
        }
        ir.functions.insert(head.result(), position);
        for each in function.parameters.iter().chain(body(function)) {
            let Some(ty) = each.result_type else { continue };
            match ir.types.get(&ty) {
                None | Some(Type::Function { .. }) => return Err(fault(each, "has no valid type")),
                Some(Type::Void) if each.op() != Op::FunctionCall => {
                    return Err(fault(each, "is void"));
                }
                Some(_) => ir.value_types.insert(each.result(), ty),
            };
        }
    }
    Ok(())
}

/// Indexes the decorations that matter to a compute kernel. The rest, which are hints or concern
/// graphics, are dropped, as are repeats.
fn index_decorations(ir: &mut Ir) -> Result<()> {
    use Decoration::*;
    for each in std::mem::take(&mut ir.module.annotations) {
        let (member, at) = match each.op() {
            Op::Decorate => (None, 1),
            Op::MemberDecorate => (Some(each.literal(1) as u32), 2),
            op => bail!(Unsupported: "it has an Op{op:?}"),
        };
        let Some(&Operand::Decoration(decoration)) = each.operands.get(at) else { continue };
        let target = each.id(0);
        if member.is_some_and(|member| ir.part(target, Some(member.into())).is_none()) {
            return Err(fault(&each, "names a member that does not exist"));
        }
        let is_struct = matches!(ir.ty(target), Type::Struct(_));
        let (is_member, whole) = (is_struct && member.is_some(), member.is_none());
        let is_pointer = whole && ir.pointer(target).is_some();
        let is_value = whole && ir.value_types.contains_key(&target);
        let applies = match decoration {
            Block | BufferBlock => is_struct && whole,
            Offset | MatrixStride | RowMajor | ColMajor => is_member,
            ArrayStride => {
                whole && matches!(ir.ty(target), Type::Array { .. } | Type::Pointer { .. })
            }
            Binding | DescriptorSet => is_pointer && ir.globals.contains_key(&target),
            BuiltIn | SpecId => is_value && ir.globals.contains_key(&target),
            Coherent | Volatile | NonWritable | NonReadable | Restrict | Aliased => {
                is_member || is_pointer
            }
            AliasedPointer | RestrictPointer => is_pointer,
            NoContraction | FPRoundingMode | RelaxedPrecision => is_value,
            NoSignedWrap | NoUnsignedWrap => is_value && ir.version() >= (1, 4),
            _ => false,
        };
        let key = (target, member, decoration);
        if applies && !ir.decorations.contains_key(&key) {
            ir.decorations.insert(key, each.literal(at + 1) as u32);
            ir.module.annotations.push(each);
        }
    }
    Ok(())
}

/// Peels off functions that nothing left calls; only a cycle can remain.
fn check_recursion(ir: &Ir) -> Result<()> {
    let callees = |id: Word| {
        let calls = ir.function(id).into_iter().flat_map(body);
        calls.filter(|each| each.op() == Op::FunctionCall).map(|call| call.id(0))
    };
    let mut callers: HashMap<Word, usize> = ir.functions.keys().map(|&id| (id, 0)).collect();
    for callee in ir.functions.keys().flat_map(|&id| callees(id)) {
        *callers.entry(callee).or_default() += 1;
    }
    let mut free: Vec<Word> = callers.iter().filter(|e| *e.1 == 0).map(|e| *e.0).collect();
    while let Some(id) = free.pop() {
        for callee in callees(id) {
            let count = callers.entry(callee).or_insert(1);
            *count -= 1;
            if *count == 0 {
                free.push(callee);
            }
        }
    }
    ensure!(callers.values().all(|&count| count == 0), "its functions are recursive");
    Ok(())
}
