//! Types, constants and global variables.

use std::collections::HashMap;

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{Op, StorageClass, Word};

use super::{fault, operands};
use crate::Result;
use crate::spirv::ir::{Ir, Operands, Type, sign_extend, truncate};

/// Limits on a type written out as a tree, so that walks over it are short and shallow.
const MAX_DEPTH: u32 = 64;
const MAX_NODES: u32 = 16_384;

pub(super) fn index(ir: &mut Ir) -> Result<()> {
    let mut trees: HashMap<Word, (u32, u32)> = HashMap::new();
    for position in 0..ir.module.types_global_values.len() {
        let global = &ir.module.types_global_values[position];
        let (id, ty) = (global.result(), global.result_type());
        let early = global.ids().chain(global.result_type).find(|id| !ir.globals.contains_key(id));
        if let Some(id) = early {
            return Err(fault(global, format_args!("uses %{id} before its definition")));
        }
        if global.op().is_type() {
            ensure!(
                global.op() != Op::TypeFloat || global.operands.len() == 1,
                Unsupported: "it has floats of another encoding than IEEE's"
            );
            let Some(declared) = declared_type(ir, global) else {
                return Err(fault(global, "is not a valid type"));
            };
            let parts = global.ids().filter_map(|id| trees.get(&id));
            let (depth, nodes) =
                parts.fold((1, 1), |tree, part| (tree.0.max(part.0 + 1), tree.1 + part.1));
            if depth > MAX_DEPTH || nodes > MAX_NODES {
                return Err(fault(global, "is too large or too deeply nested"));
            }
            trees.insert(id, (depth, nodes));
            ir.types.insert(id, declared);
        } else if is_valid_value(ir, global) {
            ir.value_types.insert(id, ty);
            extend_narrow_literal(ir, position);
        } else {
            return Err(fault(global, "does not match its type"));
        }
        ir.globals.insert(id, position);
    }
    Ok(())
}

fn is_data(ir: &Ir, ty: Word) -> bool {
    !matches!(ir.types.get(&ty), None | Some(Type::Void | Type::Function { .. }))
}

fn is_constant(ir: &Ir, id: Word) -> bool {
    ir.global(id).is_some_and(|global| global.op().is_constant() || global.op() == Op::Undef)
}

fn declared_type(ir: &Ir, global: &Instruction) -> Option<Type> {
    let (first, count) = (global.id(0), global.literal(1) as u32);
    let bits = global.literal(0) as u32;
    let is_scalar = |ty| ir.numeric(ty).is_some_and(|numeric| numeric.lanes == 1);
    let is_sized = |ty| is_data(ir, ty) && !matches!(ir.ty(ty), Type::Array { length: None, .. });
    let is_count = |id| is_constant(ir, id) && matches!(ir.ty(ir.type_of(id)), Type::Int { .. });
    let (declared, valid) = match global.op() {
        Op::TypeVoid => (Type::Void, true),
        Op::TypeBool => (Type::Bool, true),
        Op::TypeInt => {
            (Type::Int { bits, signed: count == 1 }, matches!(bits, 8 | 16 | 32 | 64) && count < 2)
        }
        Op::TypeFloat => (Type::Float { bits }, matches!(bits, 16 | 32 | 64)),
        // Those of more than 4 lanes are mended later.
        Op::TypeVector => {
            (Type::Vector { element: first, count }, is_scalar(first) && matches!(count, 2..=64))
        }
        Op::TypeMatrix => {
            let Type::Vector { element, count: ..=4 } = *ir.ty(first) else { return None };
            let valid = matches!(ir.ty(element), Type::Float { .. }) && matches!(count, 2..=4);
            (Type::Matrix { column: first, count }, valid)
        }
        Op::TypeArray => (
            Type::Array { element: first, length: Some(global.id(1)) },
            is_sized(first) && is_count(global.id(1)),
        ),
        Op::TypeRuntimeArray => (Type::Array { element: first, length: None }, is_sized(first)),
        Op::TypeStruct => {
            let members: Vec<Word> = global.ids().collect();
            let valid = members
                .split_last()
                .is_none_or(|(&last, rest)| is_data(ir, last) && rest.iter().all(|&m| is_sized(m)));
            (Type::Struct(members), valid)
        }
        Op::TypePointer => {
            let &Operand::StorageClass(class) = global.operands.first()? else { return None };
            (Type::Pointer { class, pointee: global.id(1) }, is_data(ir, global.id(1)))
        }
        Op::TypeFunction => {
            let parameters: Vec<Word> = global.ids().skip(1).collect();
            let valid = (is_sized(first) || *ir.ty(first) == Type::Void)
                && parameters.iter().all(|&ty| is_sized(ty));
            (Type::Function { result: first, parameters }, valid)
        }
        Op::TypeCooperativeMatrixKHR => (
            Type::CooperativeMatrix { element: first },
            is_scalar(first) && global.ids().skip(1).all(is_count),
        ),
        _ => (Type::Opaque, global.result_id.is_some()),
    };
    valid.then_some(declared)
}

fn is_valid_value(ir: &Ir, global: &Instruction) -> bool {
    let ty = global.result_type();
    if !global.ids().all(|id| is_constant(ir, id)) {
        return false;
    }
    match global.op() {
        Op::Constant | Op::SpecConstant => {
            matches!(ir.ty(ty), Type::Int { .. } | Type::Float { .. })
        }
        Op::ConstantTrue | Op::ConstantFalse | Op::SpecConstantTrue | Op::SpecConstantFalse => {
            *ir.ty(ty) == Type::Bool
        }
        Op::ConstantNull | Op::Undef => is_data(ir, ty),
        Op::ConstantComposite | Op::SpecConstantComposite => operands::parts_fit(ir, global),
        Op::SpecConstantOp => {
            let [Operand::LiteralSpecConstantOpInteger(op), rest @ ..] = &global.operands[..]
            else {
                return false;
            };
            let inner = Instruction::new(*op, Some(ty), global.result_id, rest.to_vec());
            operands::fit(ir, &inner, 0) == Some(true)
        }
        Op::Variable => {
            global.operands.first() != Some(&Operand::StorageClass(StorageClass::Function))
                && operands::variable_fits(ir, global)
        }
        _ => false,
    }
}

/// The unused bits of a narrow constant must repeat its sign, or be zero. Halide leaves them be.
fn extend_narrow_literal(ir: &mut Ir, position: usize) {
    let global = &ir.module.types_global_values[position];
    if !matches!(global.op(), Op::Constant | Op::SpecConstant) {
        return;
    }
    let value = match *ir.ty(global.result_type()) {
        Type::Int { bits: bits @ ..32, signed: true } => {
            sign_extend(global.literal(0), bits) as u32
        }
        Type::Int { bits: bits @ ..32, .. } | Type::Float { bits: bits @ ..32 } => {
            truncate(global.literal(0), bits) as u32
        }
        _ => return,
    };
    ir.module.types_global_values[position].operands = vec![Operand::LiteralBit32(value)];
}
