//! What one translation of a kernel is made for, and what comes of it.

use crate::spirv::Access;

/// After its scalars, padded to a word, a split launch passes the index of its first workgroup and
/// then the whole grid, as three words each.
pub const SPLIT_BYTES: u32 = 24;

/// What a launch passes for one parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    Buffer,
    /// These bytes of its scalars.
    Scalar {
        offset: u32,
        bytes: u32,
    },
}

/// How wide an access to each buffer may be. Buffers from the 33rd on share the places of others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Alignments(u64);

impl Alignments {
    const LIMITS: [u32; 4] = [16, 4, 2, 1];

    /// Notes a buffer whose origin doesn't suit its widest access.
    pub fn lower(&mut self, buffer: usize, origin: u64) {
        let level = 3 - u64::from(origin.trailing_zeros().min(2));
        let shift = buffer % 32 * 2;
        self.0 = self.0 & !(3 << shift) | level.max(self.0 >> shift & 3) << shift;
    }

    pub(super) fn of(self, buffer: u32) -> u32 {
        Self::LIMITS[(self.0 >> (buffer % 32 * 2) & 3) as usize]
    }

    pub(super) fn least(self) -> u32 {
        (0..32).map(|buffer| self.of(buffer)).min().unwrap_or(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub access: Access,
    pub alignments: Alignments,
    pub workgroup: [u32; 3],
    /// What the launch adds to the kernel's own shared variables.
    pub shared_bytes: u32,
    /// Each dispatch is a part of the grid. See [`SPLIT_BYTES`].
    pub split: bool,
    /// It will be [instrumented](crate::instrument), and takes the record as its last buffer.
    pub checked: bool,
}

/// A kernel in SPIR-V. It takes its arguments as [`crate::spirv`] says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Translation {
    pub words: Vec<u32>,
    /// All the shared memory that it declares.
    pub shared_bytes: u32,
    /// The part of that which is the program's.
    pub own_shared_bytes: u32,
    /// It takes one more buffer, into whose first word it stores a fault that it meets.
    pub reports: bool,
    /// It counts on the subgroup size that the features gave.
    pub uses_subgroups: bool,
}

/// In a reported word, this marks a barrier that some threads passed by. The other bits are those
/// of a trap: where the statement is in the text, plus 1.
pub(super) const MISSED_BARRIER: u32 = 1 << 31;
