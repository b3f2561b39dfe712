//! Takes offsets and strides off the types in shared memory, where Vulkan forbids them and `naga`
//! leaves them. A type that a buffer has too must keep them.

use std::collections::HashSet;

use rspirv::dr::{Instruction, Module, Operand};
use rspirv::spirv::{Capability, Decoration, Op, StorageClass, Word};

use crate::spirv::ir::Operands;

pub(super) fn remove(module: &mut Module) {
    use Decoration::{ArrayStride, ColMajor, MatrixStride, Offset, RowMajor};
    use StorageClass::{PhysicalStorageBuffer, PushConstant, StorageBuffer, Workgroup};
    let allowed = Operand::Capability(Capability::WorkgroupMemoryExplicitLayoutKHR);
    if module.capabilities.iter().any(|each| each.operands.contains(&allowed)) {
        return;
    }
    let globals = &module.types_global_values;
    let laid_out = types_in(globals, &[PhysicalStorageBuffer, PushConstant, StorageBuffer]);
    let bare = &types_in(globals, &[Workgroup]) - &laid_out;
    let layout = [ArrayStride, ColMajor, MatrixStride, Offset, RowMajor].map(Operand::Decoration);
    module.annotations.retain(|each| {
        !bare.contains(&each.id(0)) || !each.operands.iter().any(|word| layout.contains(word))
    });
}

/// The types that pointers of these classes point at, and their parts.
fn types_in(globals: &[Instruction], classes: &[StorageClass]) -> HashSet<Word> {
    let mut found = HashSet::new();
    // A type's parts come before it.
    for each in globals.iter().rev() {
        let holds = match (each.op(), each.operands.first()) {
            (Op::TypePointer, Some(Operand::StorageClass(class))) => classes.contains(class),
            (Op::TypeArray | Op::TypeRuntimeArray | Op::TypeStruct, _) => {
                found.contains(&each.result())
            }
            _ => false,
        };
        if holds {
            found.extend(each.ids());
        }
    }
    found
}
