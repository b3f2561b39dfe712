//! What a kernel does through addresses of its own, which it takes among its scalars.

use std::collections::HashSet;

use rspirv::dr::{Function, Operand};
use rspirv::spirv::{MemoryAccess, StorageClass, Word};

use super::ir::{Ir, Operands, Type, body};
use super::layout::{Contents, Layout};
use crate::Result;

/// What an address points to, if the type is one.
pub(super) fn pointee(ir: &Ir, ty: Word) -> Option<Word> {
    match *ir.ty(ty) {
        Type::Pointer { class: StorageClass::PhysicalStorageBuffer, pointee } => Some(pointee),
        _ => None,
    }
}

/// An address in memory would reach a buffer that no launch names, and go stale in a swap or a replay.
pub(super) fn check_stored(contents: &Contents) -> Result<()> {
    ensure!(
        !contents.holds_addresses,
        Unsupported: "keeps an address in a buffer; pass it among the scalars, or keep an index"
    );
    Ok(())
}

pub(super) struct Addressed {
    /// The sizes of the scalars that it reaches, ORed together.
    pub scalar_sizes: u32,
    /// The most that an access claims.
    pub alignment: u32,
}

impl Addressed {
    /// `offsets` are those of the addresses that it is given.
    pub(super) fn of(
        ir: &Ir,
        functions: &[&Function],
        live: &HashSet<Word>,
        offsets: &[u32],
    ) -> Result<Addressed> {
        if let Some(offset) = offsets.iter().find(|offset| !offset.is_multiple_of(8)) {
            bail!("is given an address at offset {offset}, which is no multiple of 8");
        }
        let mut scalar_sizes = 0;
        for pointee in live.iter().filter_map(|&ty| pointee(ir, ty)) {
            // A matrix has no layout by itself, and its block counts for it.
            let contents = Layout::of(pointee).contents(ir).unwrap_or_default();
            check_stored(&contents)?;
            ensure!(!offsets.is_empty(), "uses addresses, and no parameter gives one");
            scalar_sizes |= contents.scalar_sizes;
        }
        let mut alignment = 1 << scalar_sizes.max(1).ilog2();
        let code = functions.iter().flat_map(|function| body(function));
        for each in code.filter(|each| pointee(ir, ir.type_of(each.id(0))).is_some()) {
            for pair in each.operands.windows(2) {
                if let [Operand::MemoryAccess(how), Operand::LiteralBit32(claim)] = *pair
                    && how.contains(MemoryAccess::ALIGNED)
                {
                    ensure!(claim.is_power_of_two(), "claims an alignment of {claim}");
                    alignment = claim.max(alignment);
                }
            }
        }
        Ok(Addressed { scalar_sizes, alignment })
    }
}
