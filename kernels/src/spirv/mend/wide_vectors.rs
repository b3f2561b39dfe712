//! Halide emits vectors of any number of lanes, and Vulkan stops at 4. They become arrays, on which
//! arithmetic is done a lane at a time, as a GPU would do it anyway.

use std::collections::HashSet;

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{Decoration, GlslStd450Op, Op, Word};

use super::{Code, replace};
use crate::Result;
use crate::spirv::ir::{Ir, Operands, Type, ids};

/// Says whether there were any. If so, the index is stale. The module must have been checked.
pub(in crate::spirv) fn mend(ir: &mut Ir) -> Result<bool> {
    if !ir.types.keys().any(|&ty| is_wide(ir, ty)) {
        return Ok(false);
    }
    replace(ir, split)?;
    retype(ir);
    Ok(true)
}

fn is_wide(ir: &Ir, ty: Word) -> bool {
    matches!(ir.ty(ty), Type::Vector { count: 5.., .. })
}

fn lane(ir: &Ir, code: &mut Code, value: Word, index: u32) -> Word {
    match *ir.ty(ir.type_of(value)) {
        Type::Vector { element, .. } => {
            code.push(Op::CompositeExtract, element, vec![Operand::IdRef(value), index.into()])
        }
        _ => value,
    }
}

fn split(ir: &Ir, instruction: &Instruction, code: &mut Code) -> Result<bool> {
    let (op, result) = (instruction.op(), instruction.result_type());
    if !is_wide(ir, result) && !instruction.ids().any(|id| is_wide(ir, ir.type_of(id))) {
        return Ok(false);
    }
    let lanes = |ty| ir.numeric(ty).map_or(1, |numeric| numeric.lanes);
    let each_lane = |id| (0..lanes(ir.type_of(id))).map(move |index| (id, index));
    let all_lanes: Vec<(Word, u32)> = instruction.ids().flat_map(each_lane).collect();
    let mut extract = |&(value, index): &(Word, u32)| lane(ir, code, value, index);
    let parts: Vec<Word> = match op {
        // These treat a vector and an array alike.
        Op::Load | Op::Store | Op::Phi | Op::CopyObject | Op::Undef => return Ok(false),
        Op::CompositeExtract | Op::CompositeInsert => return Ok(false),
        Op::FunctionCall | Op::ReturnValue => return Ok(false),
        Op::CompositeConstruct if !is_wide(ir, result) => return Ok(false),
        Op::CompositeConstruct => all_lanes.iter().map(extract).collect(),
        Op::VectorShuffle => (2..instruction.operands.len())
            .map(|at| all_lanes.get(instruction.literal(at) as usize).unwrap_or(&all_lanes[0]))
            .map(extract)
            .collect(),
        Op::Any | Op::All => {
            let join = if op == Op::Any { Op::LogicalOr } else { Op::LogicalAnd };
            let parts: Vec<Word> = all_lanes.iter().map(&mut extract).collect();
            let joined = parts.into_iter().reduce(|a, b| code.push(join, result, ids(&[a, b])));
            code.finish(instruction, Op::CopyObject, ids(joined.as_slice()));
            return Ok(true);
        }
        _ => lanewise(ir, instruction, code)?,
    };
    code.finish(instruction, Op::CompositeConstruct, ids(&parts));
    Ok(true)
}

fn lanewise(ir: &Ir, instruction: &Instruction, code: &mut Code) -> Result<Vec<Word>> {
    let geometric = GlslStd450Op::Length as u64..=GlslStd450Op::Refract as u64;
    let op = match instruction.op() {
        Op::VectorTimesScalar => Some(Op::FMul),
        Op::VectorInsertDynamic => None,
        Op::ExtInst if geometric.contains(&instruction.literal(1)) => None,
        op => Some(op),
    };
    let (Some(op), &Type::Vector { element, count }) = (op, ir.ty(instruction.result_type()))
    else {
        bail!("Op{:?} can't take a vector of more than 4 lanes", instruction.op());
    };
    let lanes = |id| ir.numeric(ir.type_of(id)).map_or(1, |numeric| numeric.lanes);
    ensure!(
        instruction.ids().all(|id| [1, count].contains(&lanes(id))),
        "Op{op:?} can't regroup a vector of more than 4 lanes"
    );
    let parts = (0..count).map(|index| {
        let mut operands = instruction.operands.clone();
        for id in operands.iter_mut().filter_map(Operand::id_ref_any_mut) {
            *id = lane(ir, code, *id, index);
        }
        code.push(op, element, operands)
    });
    Ok(parts.collect())
}

fn retype(ir: &mut Ir) {
    let mut globals = std::mem::take(&mut ir.module.types_global_values);
    let mut fresh_ids = ir.bound()..;
    let mut fresh = |op, ty, operands| Instruction::new(op, ty, fresh_ids.next(), operands);
    // The lengths need their type, which the module may declare later, or not at all.
    let uint = fresh(Op::TypeInt, None, vec![32u32.into(), 0u32.into()]);
    let declared = globals.iter().position(|global| global.is_type_identical(&uint));
    let mut result = vec![declared.map_or(uint, |position| globals.remove(position))];
    let stored: HashSet<Word> = (ir.decorations.keys())
        .filter(|key| matches!(key.2, Decoration::ArrayStride | Decoration::Offset))
        .filter_map(|&(ty, member, _)| ir.part(ty, member.map(i64::from)))
        .collect();
    for global in globals {
        let id = global.result();
        let &Type::Vector { element, count: count @ 5.. } = ir.ty(id) else {
            result.push(global);
            continue;
        };
        let length = fresh(Op::Constant, result[0].result_id, vec![count.into()]);
        let array =
            Instruction::new(Op::TypeArray, None, Some(id), ids(&[element, length.result()]));
        result.extend([length, array]);
        if let Some(numeric) = ir.numeric(element).filter(|_| stored.contains(&id)) {
            let stride = (numeric.bits / 8).into();
            let operands = vec![Operand::IdRef(id), Decoration::ArrayStride.into(), stride];
            ir.module.annotations.push(Instruction::new(Op::Decorate, None, None, operands));
        }
    }
    ir.module.types_global_values = result;
    ir.set_bound(fresh_ids.start);
}
