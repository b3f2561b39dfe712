//! Where the parts of a value lie in a buffer or in the scalar block.

use rspirv::spirv::{Decoration, StorageClass, Word};
use smallvec::SmallVec;

use super::ir::{Ir, Type};
use crate::Result;
use crate::reflection::Number;

/// The most scalars that one load or store may be split into.
const MAX_SCALARS: u64 = 1024;

/// A type, with what the enclosing struct says about its matrices.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub ty: Word,
    matrix_stride: u32,
    row_major: bool,
}

/// What a block holds.
#[derive(Default)]
pub(crate) struct Contents {
    /// The end of the last member; `None` if an array's length is not yet known.
    pub bytes: Option<u64>,
    /// The sizes of its scalars in bytes, which are powers of two, ORed together.
    pub scalar_sizes: u32,
    /// The distinct types of its scalars.
    pub numbers: SmallVec<[Number; 2]>,
    /// The largest alignment that a load of one of its vectors can profit from.
    pub vector_alignment: u32,
    /// Some offset or stride is no multiple of the size of the scalars that it leads to.
    pub misaligned: bool,
    pub holds_addresses: bool,
    pub coherent: bool,
    pub volatile: bool,
}

impl Layout {
    pub(super) fn of(ty: Word) -> Layout {
        Layout { ty, matrix_stride: 0, row_major: false }
    }

    /// A struct's member and its offset.
    pub(super) fn member(self, ir: &Ir, index: u32) -> Result<(Layout, u32)> {
        let decoration = |what| ir.member_decoration(self.ty, index, what);
        let (Some(ty), Some(offset)) =
            (ir.part(self.ty, Some(index.into())), decoration(Decoration::Offset))
        else {
            bail!("has no Offset for member {index} of %{}", self.ty);
        };
        let matrix_stride = decoration(Decoration::MatrixStride).unwrap_or(0);
        let row_major = matrix_stride > 0 && decoration(Decoration::RowMajor).is_some();
        Ok((Layout { ty, matrix_stride, row_major }, offset))
    }

    /// The element of an array, matrix or vector, and its stride.
    pub(super) fn element(self, ir: &Ir) -> Result<(Layout, u32)> {
        let scalar_size = |ty| ir.numeric(ty).map_or(0, |numeric| numeric.bits.div_ceil(8));
        let (ty, stride) = match *ir.ty(self.ty) {
            Type::Array { element, .. } => {
                (element, ir.decoration(self.ty, Decoration::ArrayStride).unwrap_or(0))
            }
            Type::Matrix { column, .. } if self.row_major => (column, scalar_size(column)),
            Type::Matrix { column, .. } => (column, self.matrix_stride),
            Type::Vector { element, .. } if self.row_major => (element, self.matrix_stride),
            Type::Vector { element, .. } => (element, scalar_size(element)),
            Type::Bool => bail!("has a bool in a buffer or among its scalars; use an integer"),
            _ => bail!("has type %{} in a buffer or among its scalars", self.ty),
        };
        ensure!(stride > 0, "has no stride for %{}", self.ty);
        Ok((Layout { ty, ..self }, stride))
    }

    /// Whether it is a scalar, or a vector whose lanes are adjacent.
    pub(super) fn is_packed(self, ir: &Ir) -> bool {
        ir.numeric(self.ty).is_some_and(|numeric| numeric.lanes == 1 || !self.row_major)
    }

    /// A composite's parts and their offsets.
    pub(super) fn parts(self, ir: &Ir) -> Result<Vec<(Layout, i64)>> {
        ensure!(is_small(ir, self.ty), Unsupported: "moves a value of more than {MAX_SCALARS} scalars at once");
        let count = ir.part_count(self.ty).unwrap_or(0) as u32;
        if let Type::Struct(_) = ir.ty(self.ty) {
            let members = (0..count).map(|index| self.member(ir, index));
            return members.map(|member| member.map(|(part, at)| (part, at.into()))).collect();
        }
        let (element, stride) = self.element(ir)?;
        Ok((0..count).map(|index| (element, i64::from(index) * i64::from(stride))).collect())
    }

    /// Checks that every part has a place, and sums them up.
    pub(crate) fn contents(self, ir: &Ir) -> Result<Contents> {
        let mut whole = Contents { bytes: Some(0), ..Contents::default() };
        match *ir.ty(self.ty) {
            Type::Int { bits, .. } | Type::Float { bits } => {
                whole.bytes = Some(u64::from(bits / 8));
                whole.scalar_sizes = bits / 8;
                whole.numbers.push(match *ir.ty(self.ty) {
                    Type::Int { signed: true, .. } => Number::Signed(bits),
                    Type::Int { .. } => Number::Unsigned(bits),
                    _ => Number::Float(bits),
                });
            }
            Type::Pointer { class: StorageClass::PhysicalStorageBuffer, .. } => {
                (whole.bytes, whole.scalar_sizes, whole.holds_addresses) = (Some(8), 8, true);
            }
            Type::Struct(ref members) => {
                for index in 0..members.len() as u32 {
                    let (member, offset) = self.member(ir, index)?;
                    let has = |what| ir.member_decoration(self.ty, index, what).is_some();
                    whole.add(member.contents(ir)?, offset, Some(1));
                    whole.coherent |= has(Decoration::Coherent);
                    whole.volatile |= has(Decoration::Volatile);
                }
            }
            ref other => {
                let (element, stride) = self.element(ir)?;
                let last = ir.part_count(self.ty).map(|count| count.saturating_sub(1));
                whole.add(element.contents(ir)?, stride, last);
                if let (Type::Vector { count, .. }, false) = (other, self.row_major) {
                    whole.vector_alignment = (stride << count.trailing_zeros()).min(16);
                }
            }
        }
        Ok(whole)
    }
}

impl Contents {
    /// The size of the largest scalar.
    pub(super) fn alignment(&self) -> u32 {
        1 << self.scalar_sizes.max(1).ilog2()
    }

    /// Takes in a part that lies at `step * times`.
    fn add(&mut self, part: Contents, step: u32, times: Option<u64>) {
        let start = times.map(|times| times.saturating_mul(step.into()));
        let end = start.zip(part.bytes).map(|(start, bytes)| start.saturating_add(bytes));
        self.bytes = self.bytes.zip(end).map(|(bytes, end)| bytes.max(end));
        self.misaligned |= part.misaligned || !step.is_multiple_of(part.alignment());
        self.scalar_sizes |= part.scalar_sizes;
        self.numbers.retain(|number| !part.numbers.contains(number));
        self.numbers.extend(part.numbers);
        self.vector_alignment = self.vector_alignment.max(part.vector_alignment);
        self.holds_addresses |= part.holds_addresses;
        self.coherent |= part.coherent;
        self.volatile |= part.volatile;
    }
}

/// Whether a value of the type can be moved one scalar at a time.
pub(super) fn is_small(ir: &Ir, ty: Word) -> bool {
    fn scalars(ir: &Ir, ty: Word) -> u64 {
        let count = match *ir.ty(ty) {
            Type::Struct(ref members) => {
                members.iter().fold(0, |sum: u64, &member| sum.saturating_add(scalars(ir, member)))
            }
            Type::Int { .. } | Type::Float { .. } | Type::Pointer { .. } => 1,
            _ => (ir.part_count(ty).zip(ir.part(ty, None)))
                .map_or(u64::MAX, |(count, part)| count.saturating_mul(scalars(ir, part))),
        };
        count.max(1)
    }
    scalars(ir, ty) <= MAX_SCALARS
}
