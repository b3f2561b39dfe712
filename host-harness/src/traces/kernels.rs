//! What a program's code says about its buffers: their element types, and which it may write.

use std::collections::HashMap;

use spirv::{Decoration, Op};

use super::compare::Element;

/// Far more buffers than any device lets a kernel take.
pub(super) const MOST_BINDINGS: usize = 4096;

/// What a kernel does with one buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Access {
    pub(super) writes: bool,
    pub(super) element: Option<Element>,
}

impl Access {
    /// For code that can't be read.
    pub(super) const UNKNOWN: Self = Self { writes: true, element: None };
}

/// The access to each binding of a SPIR-V module, or `None` if it is malformed.
pub(super) fn scan(code: &[u8]) -> Option<HashMap<u32, Access>> {
    let words: Vec<u32> = code.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word)).collect();
    if words.first() != Some(&spirv::MAGIC_NUMBER) {
        return None;
    }
    // The binding that each variable, and each pointer into one, belongs to.
    let mut bindings = HashMap::<u32, u32>::new();
    // The scalar that each type is made of.
    let mut elements = HashMap::<u32, Option<Element>>::new();
    let mut accesses = HashMap::<u32, Access>::new();
    // What a phi takes may be defined after it.
    let mut merged = Vec::new();
    let mut rest = words.get(5..)?;
    while let Some(first) = rest.first() {
        let (instruction, later) = rest.split_at_checked((first >> 16) as usize)?;
        let operands = instruction.get(1..)?;
        rest = later;
        let element = |id: &u32| elements.get(id).copied().flatten();
        let mut written: &[u32] = &[];
        match (Op::from_u32(first & 0xffff), operands) {
            (Some(Op::Decorate), &[id, kind, binding]) if kind == Decoration::Binding as u32 => {
                bindings.insert(id, binding);
            }
            (Some(Op::TypeInt), &[id, bits, signed]) => {
                elements.insert(id, Element::named(if signed == 1 { 'i' } else { 'u' }, bits));
            }
            (Some(Op::TypeFloat), &[id, bits]) => {
                _ = elements.insert(id, Element::named('f', bits))
            }
            (Some(Op::TypeVector | Op::TypeArray | Op::TypeRuntimeArray), [id, inner, ..])
            | (Some(Op::TypeStruct), [id, inner])
            | (Some(Op::TypePointer), [id, _, inner]) => _ = elements.insert(*id, element(inner)),
            (Some(Op::Variable), [kind, id, ..]) => {
                if let Some(&binding) = bindings.get(id) {
                    let element = element(kind);
                    let access =
                        accesses.entry(binding).or_insert(Access { writes: false, element });
                    access.element = element.filter(|_| access.element == element);
                }
            }
            (
                Some(
                    Op::AccessChain | Op::InBoundsAccessChain | Op::PtrAccessChain | Op::CopyObject,
                ),
                [_, id, base, ..],
            ) => {
                if let Some(&binding) = bindings.get(base) {
                    bindings.insert(*id, binding);
                }
            }
            (Some(Op::Load | Op::AtomicLoad | Op::ArrayLength), _) => {}
            // Their literals could be taken for ids.
            (Some(Op::CompositeExtract | Op::CompositeInsert | Op::VectorShuffle), _) => {}
            (Some(Op::Constant | Op::SpecConstant | Op::SpecConstantOp | Op::Line), _) => {}
            (Some(Op::Function | Op::LoopMerge | Op::SelectionMerge | Op::Switch), _) => {}
            (Some(Op::ExtInst), [_, _, _, _, arguments @ ..]) => written = arguments,
            (Some(Op::Phi), _) => merged.push(operands),
            // Any other use of a pointer counts as a write.
            _ => written = operands,
        }
        for binding in written.iter().filter_map(|id| bindings.get(id)) {
            // Names and decorations come before the variable, so they find nothing here.
            accesses.entry(*binding).and_modify(|access| access.writes = true);
        }
    }
    for binding in merged.into_iter().flatten().filter_map(|id| bindings.get(id)) {
        accesses.entry(*binding).and_modify(|access| access.writes = true);
    }
    Some(accesses).filter(|accesses| accesses.len() <= MOST_BINDINGS)
}
