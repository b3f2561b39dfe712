//! What specialization decides: the workgroup's size and the lengths of arrays.

use std::collections::{HashMap, HashSet};

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{Decoration, Op, StorageClass, Word};

use super::ir::{Ir, Operands, Type, sign_extend, truncate};
use super::layout::Layout;
use crate::Result;

/// Drivers crash, rather than fail, on a thread's variable that is far beyond their stacks.
const MAX_THREAD_VARIABLE_BYTES: u64 = 1 << 20;

/// What a launch asks of one workgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub workgroup: [u32; 3],
    pub shared_bytes: u64,
}

/// One dimension of a workgroup.
#[derive(Clone, Copy)]
pub(super) enum Extent {
    Literal(u64),
    Constant(Word),
}

/// The value that `constants` gives to a specialization constant, as the bits of its type.
pub(super) fn given(ir: &Ir, global: &Instruction, constants: &[(u32, u32)]) -> Option<u64> {
    let spec_id = ir.decoration(global.result(), Decoration::SpecId)?;
    let &(_, value) = constants.iter().rfind(|constant| constant.0 == spec_id)?;
    Some(match *ir.ty(global.result_type()) {
        Type::Int { bits, signed: true } => sign_extend(value.into(), bits.min(32)) as u64,
        Type::Int { bits, .. } | Type::Float { bits: bits @ ..64 } => truncate(value.into(), bits),
        Type::Float { .. } => f64::from(f32::from_bits(value)).to_bits(),
        _ => (value != 0).into(),
    })
}

pub(super) fn shape(
    ir: &Ir,
    live: &HashSet<Word>,
    extents: [Extent; 3],
    constants: &[(u32, u32)],
) -> Result<Shape> {
    let mut values = Values { ir, known: HashMap::new() };
    // The size and alignment of each type, by the rules for storage buffers, which Vulkan makes
    // the upper bound for shared memory.
    let mut sizes: HashMap<Word, (u64, u64)> = HashMap::new();
    // Shared blocks, which have a layout of their own, all begin at the same byte.
    let (mut shared_bytes, mut block_bytes) = (0, 0);
    for global in &ir.module.types_global_values {
        let id = global.result();
        if let Some(value) = values.evaluate(global, constants) {
            values.known.insert(id, value);
        } else if live.contains(&id) && global.op().is_type() {
            sizes.insert(id, values.size(id, &sizes)?);
        } else if let Some((StorageClass::Workgroup, ty)) = ir.pointer(id)
            && live.contains(&id)
        {
            let size = sizes.get(&ty).copied().unwrap_or((0, 1));
            if ir.decoration(ty, Decoration::Block).is_some() {
                block_bytes = Layout::of(ty).contents(ir)?.bytes.unwrap_or(size.0).max(block_bytes);
            } else {
                shared_bytes = append(shared_bytes, size);
            }
        }
    }
    for &id in live {
        if let Type::Pointer { class: StorageClass::Function | StorageClass::Private, pointee } =
            ir.ty(id)
        {
            ensure!(
                sizes.get(pointee).is_none_or(|size| size.0 <= MAX_THREAD_VARIABLE_BYTES),
                "has a local variable of more than {MAX_THREAD_VARIABLE_BYTES} bytes"
            );
        }
    }
    let mut workgroup = [0; 3];
    for (threads, extent) in workgroup.iter_mut().zip(extents) {
        let value = match extent {
            Extent::Literal(value) => value,
            Extent::Constant(id) => values.get(id)?,
        };
        *threads = u32::try_from(value).unwrap_or(u32::MAX);
    }
    ensure!(!workgroup.contains(&0), "has the empty workgroup {workgroup:?}");
    Ok(Shape { workgroup, shared_bytes: shared_bytes.saturating_add(block_bytes) })
}

/// By their types, in a module whose constants are baked in.
pub(crate) fn array_lengths(ir: &Ir) -> HashMap<Word, u64> {
    let (mut values, mut lengths) = (Values { ir, known: HashMap::new() }, HashMap::new());
    for global in &ir.module.types_global_values {
        values.known.extend(values.evaluate(global, &[]).map(|value| (global.result(), value)));
        if let Type::Array { length: Some(length), .. } = ir.ty(global.result()) {
            lengths.extend(values.known.get(length).map(|&length| (global.result(), length)));
        }
    }
    lengths
}

fn append(end: u64, (size, alignment): (u64, u64)) -> u64 {
    end.checked_next_multiple_of(alignment).unwrap_or(u64::MAX).saturating_add(size)
}

/// The integer and boolean constants.
struct Values<'a> {
    ir: &'a Ir,
    known: HashMap<Word, u64>,
}

impl Values<'_> {
    fn get(&self, id: Word) -> Result<u64> {
        let Some(&value) = self.known.get(&id) else {
            bail!("has a size, %{id}, that can't be worked out from its constants");
        };
        Ok(value)
    }

    fn signed(&self, id: Word) -> Option<i64> {
        Some(sign_extend(*self.known.get(&id)?, self.ir.numeric(self.ir.type_of(id))?.bits))
    }

    fn size(&self, ty: Word, sizes: &HashMap<Word, (u64, u64)>) -> Result<(u64, u64)> {
        let of = |ty: &Word| sizes.get(ty).copied().unwrap_or((0, 1));
        let repeat = |part: (u64, u64), count: u64| {
            (append(part.0, (0, part.1)).saturating_mul(count), part.1)
        };
        Ok(match self.ir.ty(ty) {
            Type::Int { bits, .. } | Type::Float { bits } => ((bits / 8).into(), (bits / 8).into()),
            Type::Vector { element, count } => {
                let size = of(element).0;
                (size * u64::from(*count), size * u64::from(count.next_power_of_two()))
            }
            Type::Matrix { column, count } => repeat(of(column), (*count).into()),
            Type::Array { element, length: Some(length) } => {
                let count = self.get(*length)?;
                ensure!(
                    (1..=i32::MAX as u64).contains(&count),
                    "has an array of {} elements",
                    self.signed(*length).unwrap_or(0)
                );
                repeat(of(element), count)
            }
            Type::Struct(members) => (members.iter().map(of))
                .fold((0, 1), |whole, part| (append(whole.0, part), whole.1.max(part.1))),
            _ => (4, 4),
        })
    }

    fn evaluate(&self, global: &Instruction, constants: &[(u32, u32)]) -> Option<u64> {
        let bits = match *self.ir.ty(global.result_type()) {
            Type::Int { bits, .. } => bits,
            Type::Bool => 1,
            _ => return None,
        };
        let given = || given(self.ir, global, constants);
        let value = match global.op() {
            Op::Constant | Op::ConstantNull | Op::ConstantFalse => global.literal(0),
            Op::ConstantTrue => 1,
            Op::SpecConstant | Op::SpecConstantFalse => given().unwrap_or(global.literal(0)),
            Op::SpecConstantTrue => given().unwrap_or(1),
            Op::SpecConstantOp => self.operate(global)?,
            _ => return None,
        };
        Some(truncate(value, bits))
    }

    fn operate(&self, global: &Instruction) -> Option<u64> {
        let &Operand::LiteralSpecConstantOpInteger(op) = global.operands.first()? else {
            return None;
        };
        let unsigned = |id| self.known.get(&id).copied();
        if op == Op::CompositeExtract {
            let composite = self.ir.global(global.id(1))?;
            let listed =
                matches!(composite.op(), Op::ConstantComposite | Op::SpecConstantComposite);
            return unsigned(composite.id(global.literal(2) as usize)).filter(|_| listed);
        }
        let (a, x) = (unsigned(global.id(1))?, self.signed(global.id(1))?);
        let (b, y) = (unsigned(global.id(2)), self.signed(global.id(2)));
        Some(match op {
            Op::UConvert => a,
            Op::SConvert => x as u64,
            Op::SNegate => a.wrapping_neg(),
            Op::Not | Op::LogicalNot => !a,
            Op::IAdd => a.wrapping_add(b?),
            Op::ISub => a.wrapping_sub(b?),
            Op::IMul => a.wrapping_mul(b?),
            Op::UDiv => a.checked_div(b?)?,
            Op::UMod => a.checked_rem(b?)?,
            Op::SDiv => x.checked_div(y?)? as u64,
            Op::SRem => x.checked_rem(y?)? as u64,
            Op::SMod => x.checked_rem(y?)?.checked_add(y?)?.checked_rem(y?)? as u64,
            Op::ShiftLeftLogical => a.checked_shl(b?.try_into().ok()?)?,
            Op::ShiftRightLogical => a.checked_shr(b?.try_into().ok()?)?,
            Op::ShiftRightArithmetic => x.checked_shr(b?.try_into().ok()?)? as u64,
            Op::BitwiseOr | Op::LogicalOr => a | b?,
            Op::BitwiseAnd | Op::LogicalAnd => a & b?,
            Op::BitwiseXor => a ^ b?,
            Op::IEqual | Op::LogicalEqual => (a == b?).into(),
            Op::INotEqual | Op::LogicalNotEqual => (a != b?).into(),
            Op::ULessThan => (a < b?).into(),
            Op::ULessThanEqual => (a <= b?).into(),
            Op::UGreaterThan => (a > b?).into(),
            Op::UGreaterThanEqual => (a >= b?).into(),
            Op::SLessThan => (x < y?).into(),
            Op::SLessThanEqual => (x <= y?).into(),
            Op::SGreaterThan => (x > y?).into(),
            Op::SGreaterThanEqual => (x >= y?).into(),
            Op::Select if a != 0 => b?,
            Op::Select => unsigned(global.id(3))?,
            _ => return None,
        })
    }
}
