//! Lets a kernel run a part of a grid, for grids beyond a device's limits.

use rspirv::binary::Assemble;
use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{BuiltIn, Decoration, Op, StorageClass, Word};
use rustc_hash::FxHashMap;

use crate::Result;
use crate::spirv::emit::Emitter;
use crate::spirv::ir::{Operands, plain};
use crate::spirv::load::load;

/// The kernel with three more 32-bit scalars, at `offset` in its block, that it adds to the
/// position of its workgroup. It may come from any of TVM's generators.
pub fn with_first_workgroup(code: &[u8], offset: u32) -> Result<Vec<u32>> {
    let mut module = load(code)?;
    let Some(header) = &mut module.header else { bail!("has no header") };
    let decorated = |decoration: Decoration, value: Option<Operand>| -> Vec<Word> {
        let wanted: Vec<Operand> = [decoration.into()].into_iter().chain(value).collect();
        let marks =
            module.annotations.iter().filter(|each| each.operands.get(1..) == Some(&wanted));
        marks.map(|each| each.id(0)).collect()
    };
    let positions = decorated(Decoration::BuiltIn, Some(BuiltIn::WorkgroupId.into()));
    let blocks = decorated(Decoration::Block, None);

    // The block gains members of a type that must be declared before it.
    let (mut emit, globals) =
        (Emitter::new(header.bound), std::mem::take(&mut module.types_global_values));
    let (integers, mut globals): (Vec<_>, Vec<_>) =
        globals.into_iter().partition(|each| each.op() == Op::TypeInt);
    integers.into_iter().for_each(|each| emit.keep(each));
    let word = emit.uint_type(32);
    let scalars = globals.iter().filter(|each| each.op() == Op::Variable).find_map(|variable| {
        let pointer = globals.iter().find(|each| each.result_id == variable.result_type)?;
        let class = [StorageClass::PushConstant, StorageClass::Uniform]
            .into_iter()
            .find(|&class| variable.operands.first() == Some(&class.into()))?;
        blocks.contains(&pointer.id(1)).then_some((variable.result(), class, pointer.id(1)))
    });
    let (known, class, block) = match scalars {
        Some((variable, class, block)) => (Some(variable), class, block),
        None => {
            let block = emit.new_id();
            globals.push(Instruction::new(Op::TypeStruct, None, Some(block), Vec::new()));
            emit.decorate(block, Decoration::Block, None);
            (None, StorageClass::PushConstant, block)
        }
    };
    let mut first_member = 0;
    for mut global in globals {
        if global.result_id == Some(block) {
            first_member = global.operands.len() as u32;
            global.operands.extend([word; 3].map(Operand::IdRef));
        }
        emit.keep(global);
    }
    for axis in 0..3 {
        let place =
            [(first_member + axis).into(), Decoration::Offset.into(), (offset + 4 * axis).into()];
        emit.annotations
            .push(plain(Op::MemberDecorate, [&[Operand::IdRef(block)], &place[..]].concat()));
    }
    let variable = known.unwrap_or_else(|| {
        let pointer = emit.pointer_type(class, block);
        emit.variable(class, pointer)
    });
    if known.is_none() && header.version() >= (1, 4) {
        module
            .entry_points
            .iter_mut()
            .for_each(|entry| entry.operands.push(Operand::IdRef(variable)));
    }

    let triple = emit.share(Op::TypeVector, None, vec![Operand::IdRef(word), 3u32.into()]);
    // Each pointer to the position, or with its index to one axis of it.
    let mut pointers: FxHashMap<Word, Option<Word>> =
        positions.iter().map(|&id| (id, None)).collect();
    for block in module.functions.iter_mut().flat_map(|function| &mut function.blocks) {
        for each in std::mem::take(&mut block.instructions) {
            let axis = match (each.op(), pointers.get(&each.id(0)).copied()) {
                (Op::Load, Some(axis)) => axis,
                (op, pointer) => {
                    if matches!(op, Op::AccessChain | Op::InBoundsAccessChain) && pointer.is_some()
                    {
                        pointers.insert(each.result(), Some(each.id(1)));
                    }
                    emit.code.push(each);
                    continue;
                }
            };
            let own = emit.instruction(Op::Load, each.result_type(), each.operands.clone());
            let parts = [0, 1, 2].map(|axis| {
                let member = emit.uint(32, (first_member + axis).into());
                let pointer = emit.pointer_type(class, word);
                let pointer = emit.op(Op::AccessChain, pointer, &[variable, member]);
                emit.op(Op::Load, word, &[pointer])
            });
            let mut first = emit.op(Op::CompositeConstruct, triple, &parts);
            if let Some(axis) = axis {
                first = emit.op(Op::VectorExtractDynamic, word, &[first, axis]);
            }
            let operands = [own, first].map(Operand::IdRef).into();
            emit.code.push(Instruction::new(Op::IAdd, each.result_type, each.result_id, operands));
        }
        block.instructions = std::mem::take(&mut emit.code);
    }
    header.bound = emit.bound();
    module.annotations.extend(emit.annotations);
    module.types_global_values = emit.globals;
    Ok(module.assemble())
}
