//! The capabilities and extensions that a kernel needs, and the device features behind them.

use std::collections::{BTreeSet, HashSet};

use rspirv::dr::{Function, Operand};
use rspirv::spirv::{BuiltIn, Capability, Decoration, MemoryModel, Op, StorageClass, Word};

use super::ir::{Ir, Operands, Type, body};
use super::pointers::is_atomic;
use crate::Result;

/// Each capability that a kernel may keep, its feature, and its extension.
const CAPABILITIES: &[(Capability, &str, &str)] = {
    use Capability::*;
    const DOT: &str = "SPV_KHR_integer_dot_product";
    const FLOAT_ADD: &str = "SPV_EXT_shader_atomic_float_add";
    const LAYOUT: &str = "SPV_KHR_workgroup_memory_explicit_layout";
    const MODEL: &str = "SPV_KHR_vulkan_memory_model";
    &[
        (Shader, "", ""),
        (Matrix, "", ""),
        (Int8, "int8", ""),
        (Int16, "int16", ""),
        (Int64, "int64", ""),
        (Float16, "float16", ""),
        (Float64, "float64", ""),
        (StorageBuffer8BitAccess, "storage8", "SPV_KHR_8bit_storage"),
        (StorageBuffer16BitAccess, "storage16", ""),
        (Int64Atomics, "int64_atomics", ""),
        (AtomicFloat32AddEXT, "", FLOAT_ADD),
        (AtomicFloat64AddEXT, "", FLOAT_ADD),
        (WorkgroupMemoryExplicitLayoutKHR, "shared_layout", LAYOUT),
        (WorkgroupMemoryExplicitLayout8BitAccessKHR, "shared_layout", LAYOUT),
        (WorkgroupMemoryExplicitLayout16BitAccessKHR, "shared_layout", LAYOUT),
        (VariablePointers, "variable_pointers", ""),
        (VariablePointersStorageBuffer, "variable_pointers", ""),
        (VulkanMemoryModel, "vulkan_memory_model", MODEL),
        (VulkanMemoryModelDeviceScope, "vulkan_memory_model", MODEL),
        (DotProduct, "integer_dot_product", DOT),
        (DotProductInputAll, "integer_dot_product", DOT),
        (DotProductInput4x8Bit, "integer_dot_product", DOT),
        (DotProductInput4x8BitPacked, "integer_dot_product", DOT),
        (CooperativeMatrixKHR, "cooperative_matrix", "SPV_KHR_cooperative_matrix"),
        (GroupNonUniform, "subgroup_basic", ""),
        (GroupNonUniformVote, "subgroup_vote", ""),
        (GroupNonUniformArithmetic, "subgroup_arithmetic", ""),
        (GroupNonUniformBallot, "subgroup_ballot", ""),
        (GroupNonUniformShuffle, "subgroup_shuffle", ""),
        (GroupNonUniformShuffleRelative, "subgroup_shuffle_relative", ""),
        (GroupNonUniformClustered, "subgroup_clustered", ""),
        (GroupNonUniformQuad, "subgroup_quad", ""),
    ]
};

/// Capabilities that follow from the kernel's types, whatever the module declares: compilers
/// declare too many or too few, and the rewrite reads the scalar block as words.
fn follows_from_types(capability: Capability) -> bool {
    use Capability::*;
    matches!(
        capability,
        Int8 | Int16
            | Int64
            | Float16
            | Float64
            | StorageBuffer8BitAccess
            | StorageBuffer16BitAccess
            | UniformAndStorageBuffer8BitAccess
            | UniformAndStorageBuffer16BitAccess
            | StoragePushConstant8
            | StoragePushConstant16
            | StorageInputOutput16
            | PhysicalStorageBufferAddresses
            | AtomicFloat32AddEXT
            | AtomicFloat64AddEXT
    )
}

/// The capabilities of a rewritten kernel.
pub(super) struct Needs {
    capabilities: HashSet<Capability>,
    /// Devices differ by the memory that a float atomic is in, and capabilities don't.
    float_atomics: BTreeSet<&'static str>,
}

impl Needs {
    /// `stored_sizes` are the sizes of the scalars in its buffers, ORed together.
    pub(super) fn of(
        ir: &Ir,
        functions: &[&Function],
        live: &HashSet<Word>,
        stored_sizes: u32,
    ) -> Result<Needs> {
        use Capability::*;
        let mut needs = HashSet::from([Shader, Matrix]);
        for declared in &ir.module.capabilities {
            let Some(&Operand::Capability(capability)) = declared.operands.first() else {
                continue;
            };
            if !follows_from_types(capability) {
                let Some(row) = CAPABILITIES.iter().find(|row| row.0 == capability) else {
                    bail!(Unsupported: "needs the capability {capability:?}, which is not supported");
                };
                needs.insert(capability);
                needs.extend(row.1.starts_with("subgroup").then_some(GroupNonUniform));
            }
        }
        needs.extend(live.iter().filter_map(|&id| match ir.ty(id) {
            Type::Int { bits: 8, .. } => Some(Int8),
            Type::Int { bits: 16, .. } => Some(Int16),
            Type::Int { bits: 64, .. } => Some(Int64),
            Type::Float { bits: 16 } => Some(Float16),
            Type::Float { bits: 64 } => Some(Float64),
            Type::CooperativeMatrix { .. } => Some(CooperativeMatrixKHR),
            Type::Pointer { class: StorageClass::PhysicalStorageBuffer, .. } => {
                Some(PhysicalStorageBufferAddresses)
            }
            _ => None,
        }));
        let about_subgroups = BuiltIn::SubgroupSize as u32..;
        for built_in in live.iter().filter_map(|&id| ir.decoration(id, Decoration::BuiltIn)) {
            needs.extend(about_subgroups.contains(&built_in).then_some(GroupNonUniform));
            let is_mask = built_in >= BuiltIn::SubgroupEqMask as u32;
            needs.extend(is_mask.then_some(GroupNonUniformBallot));
        }
        needs.extend((stored_sizes & 1 != 0).then_some(StorageBuffer8BitAccess));
        needs.extend((stored_sizes & 2 != 0).then_some(StorageBuffer16BitAccess));
        let model = ir.module.memory_model.iter().flat_map(|model| &model.operands).next_back();
        let vulkan = model == Some(&Operand::MemoryModel(MemoryModel::Vulkan));
        ensure!(
            vulkan == needs.contains(&VulkanMemoryModel),
            "has a memory model that does not match its capabilities"
        );
        let mut float_atomics = BTreeSet::new();
        for each in functions.iter().flat_map(|function| body(function)) {
            if let Some((class, ty)) = ir.pointer(each.id(0)).filter(|_| is_atomic(each.op()))
                && let Type::Float { bits } = *ir.ty(ty)
            {
                float_atomics.insert(match (bits, class) {
                    (32, StorageClass::Workgroup) => "float32_shared_atomics",
                    (32, _) => "float32_atomics",
                    (_, StorageClass::Workgroup) => "float64_shared_atomics",
                    _ => "float64_atomics",
                });
                let adds = if bits == 32 { AtomicFloat32AddEXT } else { AtomicFloat64AddEXT };
                needs.extend((each.op() == Op::AtomicFAddEXT).then_some(adds));
            }
            let wanted = each.class.capabilities;
            ensure!(
                wanted.is_empty() || wanted.iter().any(|capability| needs.contains(capability)),
                "uses Op{:?} without the capability {:?}",
                each.op(),
                wanted[0]
            );
        }
        needs.remove(&Matrix);
        Ok(Needs { capabilities: needs, float_atomics })
    }

    fn rows(&self) -> impl Iterator<Item = &'static (Capability, &'static str, &'static str)> {
        CAPABILITIES.iter().filter(|row| self.capabilities.contains(&row.0))
    }

    pub(super) fn capabilities(&self) -> Vec<Capability> {
        self.rows().map(|row| row.0).collect()
    }

    pub(super) fn features(&self) -> Vec<&'static str> {
        distinct(self.rows().map(|row| row.1).chain(self.float_atomics.iter().copied()))
    }

    pub(super) fn extensions(&self) -> Vec<&'static str> {
        distinct(self.rows().map(|row| row.2))
    }
}

fn distinct(names: impl Iterator<Item = &'static str>) -> Vec<&'static str> {
    let mut names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
    names.dedup();
    names
}
