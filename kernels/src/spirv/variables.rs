//! The variables through which a kernel gets its arguments.

use std::collections::{BTreeMap, HashSet};

use rspirv::spirv::{BuiltIn, Decoration, Op, StorageClass, Word};

use super::ir::{Class, Ir, Numeric, Operands, Type};
use super::layout::{Contents, Layout};
use crate::Result;

const MAX_VARIABLES: usize = 4096;
const MAX_SCALAR_BYTES: u64 = 1 << 20;
/// Each block of scalars begins at a multiple of this.
const BLOCK_ALIGNMENT: u32 = 16;
/// A binding counts from its set's number times this.
pub const SET_STRIDE: u32 = 1 << 16;
const MAX_SETS: u32 = 1 << 10;

/// The binding that stands for the buffer whose address is at this offset of the scalars.
pub const fn address_binding(offset: u32) -> u32 {
    0xf000_0000 | offset
}

/// What takes a buffer, beside the storage buffers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Passing {
    /// The bindings of uniform blocks.
    pub uniforms: Vec<u32>,
    /// The offsets of addresses among the scalars.
    pub addresses: Vec<u32>,
}

/// A buffer's variable. Several may share a binding.
pub(super) struct Buffer {
    pub binding: u32,
    pub contents: Contents,
    pub is_uniform: bool,
}

#[derive(Default)]
pub(super) struct Variables {
    /// Each with its type.
    pub blocks: Vec<(Word, Word)>,
    pub buffers: BTreeMap<Word, Buffer>,
    /// Where each block of scalars begins.
    pub scalars: BTreeMap<Word, u32>,
    pub scalar_bytes: u32,
}

/// A variable that a launch fills.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub id: Word,
    pub ty: Word,
    /// Push constants have none, and so come first.
    pub binding: Option<u32>,
    pub is_storage: bool,
}

impl Block {
    /// `None` for a variable of another kind, or for no variable.
    pub(super) fn read(ir: &Ir, id: Word) -> Result<Option<Block>> {
        use StorageClass::*;
        let is_variable = ir.global(id).is_some_and(|global| global.op() == Op::Variable);
        let Some((class @ (Uniform | StorageBuffer | PushConstant), ty)) =
            ir.pointer(id).filter(|_| is_variable)
        else {
            return Ok(None);
        };
        let has = |decoration| ir.decoration(ty, decoration).is_some();
        ensure!(
            !matches!(ir.ty(ty), Type::Array { .. }),
            Unsupported: "takes an array of descriptors; give each buffer a binding of its own"
        );
        ensure!(
            has(Decoration::Block) != has(Decoration::BufferBlock),
            "has a variable, %{id}, whose type is no block"
        );
        let is_storage = class == StorageBuffer || has(Decoration::BufferBlock);
        let binding = match class {
            PushConstant => None,
            _ => binding(ir, id)?,
        };
        ensure!(!is_storage || binding.is_some(), "has a buffer, %{id}, without a binding");
        Ok(Some(Block { id, ty, binding, is_storage }))
    }
}

/// A variable's binding, with its set.
pub(super) fn binding(ir: &Ir, id: Word) -> Result<Option<u32>> {
    let set = ir.decoration(id, Decoration::DescriptorSet).unwrap_or(0);
    let Some(binding) = ir.decoration(id, Decoration::Binding) else { return Ok(None) };
    ensure!(
        set == 0 || set < MAX_SETS && binding < SET_STRIDE,
        Limit: "uses binding {binding} of set {set}; the limits are {SET_STRIDE} and {MAX_SETS}"
    );
    Ok(Some(set * SET_STRIDE + binding))
}

impl Variables {
    pub(super) fn sort(ir: &Ir, live: &HashSet<Word>, uniforms: &[u32]) -> Result<Variables> {
        use StorageClass::*;
        let mut blocks = Vec::new();
        let used = (ir.module.types_global_values.iter())
            .filter(|global| global.op() == Op::Variable && live.contains(&global.result()));
        for (count, id) in used.map(Operands::result).enumerate() {
            ensure!(count < MAX_VARIABLES, Limit: "has more than {MAX_VARIABLES} global variables");
            let Some((class, ty)) = ir.pointer(id) else { continue };
            match class {
                Workgroup | Private => {}
                Input => check_built_in(ir, id, ty)?,
                Uniform | StorageBuffer | PushConstant => blocks.extend(Block::read(ir, id)?),
                _ => bail!(Unsupported: "has a variable of the storage class {class:?}"),
            }
        }
        blocks.sort_by_key(|block| block.binding);
        let set = |block: &Block| ir.decoration(block.id, Decoration::DescriptorSet).unwrap_or(0);
        for pair in blocks.windows(2).filter(|pair| pair[0].binding == pair[1].binding) {
            ensure!(
                pair[0].binding.is_none() || set(&pair[0]) == set(&pair[1]),
                Limit: "uses several sets, so its bindings must be below {SET_STRIDE}"
            );
        }
        let mut variables = Variables::default();
        for block in blocks {
            match block.binding.filter(|at| block.is_storage || uniforms.contains(at)) {
                Some(binding) => variables.add_buffer(ir, block, binding)?,
                None => _ = variables.add_scalars(ir, block)?,
            }
            variables.blocks.push((block.id, block.ty));
        }
        Ok(variables)
    }

    fn add_buffer(&mut self, ir: &Ir, block: Block, binding: u32) -> Result<()> {
        let has = |decoration| ir.decoration(block.id, decoration).is_some();
        let mut contents = Layout::of(block.ty).contents(ir)?;
        ensure!(!contents.misaligned, "has misaligned members in binding {binding}");
        super::addresses::check_stored(&contents)?;
        contents.coherent |= has(Decoration::Coherent);
        contents.volatile |= has(Decoration::Volatile);
        self.buffers.insert(block.id, Buffer { binding, contents, is_uniform: !block.is_storage });
        Ok(())
    }

    /// Puts a block after the scalars so far, and gives its offset.
    pub(super) fn add_scalars(&mut self, ir: &Ir, block: Block) -> Result<u32> {
        let start = self.scalar_bytes.next_multiple_of(BLOCK_ALIGNMENT);
        let bytes = Layout::of(block.ty).contents(ir)?.bytes;
        match bytes.map(|bytes| bytes.saturating_add(start.into())) {
            Some(end @ ..=MAX_SCALAR_BYTES) => self.scalar_bytes = end as u32,
            _ => bail!(
                Limit: "has scalars of no fixed size, or of more than {MAX_SCALAR_BYTES} bytes"
            ),
        }
        self.scalars.insert(block.id, start);
        Ok(start)
    }
}

fn check_built_in(ir: &Ir, id: Word, ty: Word) -> Result<()> {
    use BuiltIn::*;
    let lanes = match ir.decoration(id, Decoration::BuiltIn).and_then(BuiltIn::from_u32) {
        Some(NumWorkgroups | WorkgroupId | LocalInvocationId | GlobalInvocationId) => 3,
        Some(LocalInvocationIndex | SubgroupSize | NumSubgroups | SubgroupId) => 1,
        Some(SubgroupLocalInvocationId) => 1,
        Some(SubgroupEqMask | SubgroupGeMask | SubgroupGtMask) => 4,
        Some(SubgroupLeMask | SubgroupLtMask) => 4,
        _ => bail!(Unsupported: "has an input, %{id}, that is no built-in of compute kernels"),
    };
    let wanted = Numeric { class: Class::Int, bits: 32, lanes };
    ensure!(ir.numeric(ty) == Some(wanted), "has a built-in, %{id}, of the wrong type");
    Ok(())
}
