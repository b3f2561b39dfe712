//! The types that each instruction takes and gives.

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{GlslStd450Op, Op, StorageClass, Word};

use crate::spirv::addresses;
use crate::spirv::ir::Class::{self, Bool, Float, Int};
use crate::spirv::ir::{Ir, Numeric, Operands, Type};

/// Whether the operands and the result fit the instruction; `None` if kernels can't use it.
/// `returns` is the result type of the function that holds it.
pub(super) fn fit(ir: &Ir, instruction: &Instruction, returns: Word) -> Option<bool> {
    let check = Check { ir, instruction };
    let constants = instruction.operands.iter().all(|operand| match *operand {
        Operand::IdScope(id) => ir.integer(id).is_some_and(|scope| (1..=5).contains(&scope)),
        // At most one of the four orderings.
        Operand::IdMemorySemantics(id) => {
            ir.integer(id).is_some_and(|bits| (bits & 0x1e).count_ones() <= 1)
        }
        _ => true,
    });
    let fits = (check.arithmetic())
        .or_else(|| check.memory())
        .or_else(|| check.composite())
        .or_else(|| check.control(returns))
        .or_else(|| check.group())?;
    Some(fits && constants)
}

/// Whether the operands are, one for one, the parts of the result.
pub(super) fn parts_fit(ir: &Ir, instruction: &Instruction) -> bool {
    let ty = instruction.result_type();
    let mut parts = instruction.ids().enumerate();
    let count_fits = match ir.ty(ty) {
        Type::CooperativeMatrix { .. } => instruction.operands.len() == 1,
        _ => ir.part_count(ty) == Some(instruction.operands.len() as u64),
    };
    count_fits
        && parts.all(|(index, id)| {
            ir.part(ty, Some(index as i64)).is_some_and(|part| alike(ir, part, ir.type_of(id)))
        })
}

pub(super) fn variable_fits(ir: &Ir, variable: &Instruction) -> bool {
    let Type::Pointer { class, pointee } = *ir.ty(variable.result_type()) else { return false };
    variable.operands.first() == Some(&Operand::StorageClass(class))
        && variable.ids().all(|id| ir.globals.contains_key(&id) && ir.type_of(id) == pointee)
}

/// The same type, but for signedness.
fn alike(ir: &Ir, a: Word, b: Word) -> bool {
    (a == b && a != 0) || (ir.numeric(a).is_some() && ir.numeric(a) == ir.numeric(b))
}

fn within(op: Op, first: Op, last: Op) -> bool {
    (first as u32..=last as u32).contains(&(op as u32))
}

struct Check<'a> {
    ir: &'a Ir,
    instruction: &'a Instruction,
}

impl Check<'_> {
    fn result(&self) -> Word {
        self.instruction.result_type()
    }

    fn operand(&self, index: usize) -> Word {
        self.ir.type_of(self.instruction.id(index))
    }

    fn of_class(&self, ty: Word, class: Class) -> Option<Numeric> {
        self.ir.numeric(ty).filter(|numeric| numeric.class == class)
    }

    fn is_scalar(&self, ty: Word, class: Class) -> bool {
        self.of_class(ty, class).is_some_and(|numeric| numeric.lanes == 1)
    }

    /// Whether the types are of those classes, and have the same number of lanes.
    fn lanewise(&self, a: Word, a_class: Class, b: Word, b_class: Class) -> bool {
        let pair = self.of_class(a, a_class).zip(self.of_class(b, b_class));
        pair.is_some_and(|(a, b)| a.lanes == b.lanes)
    }

    fn like_result(&self, index: usize) -> bool {
        alike(self.ir, self.result(), self.operand(index))
    }

    fn all_like_result(&self, first: usize) -> bool {
        (first..self.instruction.operands.len()).all(|index| self.like_result(index))
    }

    fn is_element_of(&self, element: Word, composite: Word) -> bool {
        self.ir.part(composite, None).is_some_and(|part| alike(self.ir, part, element))
    }

    fn is_matrix(&self, ty: Word) -> bool {
        matches!(self.ir.ty(ty), Type::Matrix { .. })
    }

    fn arithmetic(&self) -> Option<bool> {
        use Op::*;
        let (op, result) = (self.instruction.op(), self.result());
        let (a, b) = (self.operand(0), self.operand(1));
        let uniform = |class| self.of_class(result, class).is_some() && self.all_like_result(0);
        let converts = |from, to| self.lanewise(a, from, result, to);
        let compares = |class| converts(class, Bool) && alike(self.ir, a, b);
        let counts =
            |first: usize| (first..first + 2).all(|at| self.is_scalar(self.operand(at), Int));
        let is_address = |ty| addresses::pointee(self.ir, ty).is_some();
        let cooperative = |ty| matches!(self.ir.ty(ty), Type::CooperativeMatrix { .. });
        Some(match op {
            _ if within(op, ConvertFToU, MatrixTimesScalar) && cooperative(result) => {
                cooperative(a)
            }
            SNegate | IAdd | ISub | IMul | UDiv | SDiv | UMod | SRem | SMod | Not | BitwiseOr
            | BitwiseXor | BitwiseAnd | BitReverse => uniform(Int),
            FNegate | FAdd | FSub | FMul | FDiv | FRem | FMod | QuantizeToF16 => uniform(Float),
            LogicalEqual | LogicalNotEqual | LogicalOr | LogicalAnd | LogicalNot => uniform(Bool),
            ShiftRightLogical | ShiftRightArithmetic | ShiftLeftLogical => {
                self.like_result(0) && self.lanewise(a, Int, b, Int)
            }
            BitFieldInsert => {
                converts(Int, Int) && self.like_result(0) && self.like_result(1) && counts(2)
            }
            BitFieldSExtract | BitFieldUExtract => {
                converts(Int, Int) && self.like_result(0) && counts(1)
            }
            UConvert | SConvert | BitCount => converts(Int, Int),
            FConvert => converts(Float, Float),
            ConvertFToU | ConvertFToS => converts(Float, Int),
            ConvertSToF | ConvertUToF => converts(Int, Float),
            IsNan | IsInf => converts(Float, Bool),
            ConvertUToPtr => is_address(result) && self.is_scalar(a, Int),
            ConvertPtrToU => is_address(a) && self.is_scalar(result, Int),
            Bitcast if is_address(result) || is_address(a) => [result, a].into_iter().all(|ty| {
                is_address(ty) || self.of_class(ty, Int).is_some_and(|n| n.bits * n.lanes == 64)
            }),
            Bitcast => self.ir.numeric(result).zip(self.ir.numeric(a)).is_some_and(|(to, from)| {
                to.class != Bool
                    && from.class != Bool
                    && to.bits * to.lanes == from.bits * from.lanes
            }),
            _ if within(op, IEqual, SLessThanEqual) => compares(Int),
            _ if within(op, FOrdEqual, FUnordGreaterThanEqual) => compares(Float),
            Any | All => self.is_scalar(result, Bool) && self.of_class(a, Bool).is_some(),
            Select => {
                (self.is_scalar(a, Bool)
                    || self.ir.numeric(result).is_some_and(|to| converts(Bool, to.class)))
                    && self.all_like_result(1)
            }
            Dot => self.is_scalar(result, Float) && self.is_element_of(result, a) && a == b,
            VectorTimesScalar => {
                self.like_result(0) && self.is_scalar(b, Float) && self.is_element_of(b, a)
            }
            IAddCarry | ISubBorrow | UMulExtended | SMulExtended => {
                self.lanewise(a, Int, b, Int)
                    && alike(self.ir, a, b)
                    && *self.ir.ty(result) == Type::Struct(vec![a, a])
            }
            MatrixTimesScalar => self.is_matrix(a) && a == result && self.is_scalar(b, Float),
            VectorTimesMatrix => self.is_matrix(b) && self.is_element_of(a, b),
            MatrixTimesVector => self.is_matrix(a) && self.is_element_of(result, a),
            MatrixTimesMatrix => [result, a, b].into_iter().all(|ty| self.is_matrix(ty)),
            Transpose => self.is_matrix(result) && self.is_matrix(a),
            OuterProduct => self.is_matrix(result) && self.is_element_of(a, result),
            _ if within(op, SDot, SUDotAccSat) => {
                self.is_scalar(result, Int) && self.lanewise(a, Int, b, Int)
            }
            CooperativeMatrixMulAddKHR => [result, a, b].into_iter().all(cooperative),
            CooperativeMatrixLengthKHR => cooperative(self.instruction.id(0)),
            ExtInst => self.extended(),
            _ => return None,
        })
    }

    fn extended(&self) -> bool {
        use GlslStd450Op::*;
        let number = self.instruction.literal(1) as u32;
        let imports = &self.ir.module.ext_inst_imports;
        let (Some(op), Some(grammar)) = (
            GlslStd450Op::from_u32(number),
            rspirv::grammar::GLSL_STD_450_INSTRUCTION_TABLE.lookup_opcode(number),
        ) else {
            return false;
        };
        if !imports.iter().any(|import| import.result() == self.instruction.id(0))
            || self.instruction.operands.len() != grammar.operands.len() + 2
        {
            return false;
        }
        let (result, a, b) = (self.result(), self.operand(2), self.operand(3));
        let is = |ty, class| self.of_class(ty, class).is_some();
        match op {
            SAbs | SSign | UMin | SMin | UMax | SMax | UClamp | SClamp => {
                is(result, Int) && self.all_like_result(2)
            }
            FindILsb | FindSMsb | FindUMsb => self.lanewise(result, Int, a, Int),
            Length | Distance => self.is_scalar(result, Float) && is(a, Float),
            Determinant | MatrixInverse => self.is_matrix(a),
            Modf | Frexp => self.like_result(2) && matches!(self.ir.ty(b), Type::Pointer { .. }),
            ModfStruct | FrexpStruct => is(a, Float) && self.ir.part(result, Some(0)) == Some(a),
            Ldexp => self.like_result(2) && self.lanewise(a, Float, b, Int),
            Refract => is(result, Float) && self.like_result(2) && self.like_result(3),
            PackSnorm4x8 | PackUnorm4x8 | PackSnorm2x16 | PackUnorm2x16 | PackHalf2x16 => {
                self.is_scalar(result, Int) && is(a, Float)
            }
            UnpackSnorm4x8 | UnpackUnorm4x8 | UnpackSnorm2x16 | UnpackUnorm2x16
            | UnpackHalf2x16 => is(result, Float) && self.is_scalar(a, Int),
            PackDouble2x32 => self.is_scalar(result, Float) && is(a, Int),
            UnpackDouble2x32 => is(result, Int) && self.is_scalar(a, Float),
            IMix | InterpolateAtCentroid | InterpolateAtSample | InterpolateAtOffset => false,
            _ => is(result, Float) && self.all_like_result(2),
        }
    }

    fn memory(&self) -> Option<bool> {
        use Op::*;
        let (ir, instruction) = (self.ir, self.instruction);
        let pointer = ir.pointer(instruction.id(0));
        let pointee = pointer.map_or(0, |pointer| pointer.1);
        let writable =
            !matches!(pointer, None | Some((StorageClass::Input | StorageClass::PushConstant, _)));
        let holds = |ty| alike(ir, pointee, ty);
        let atomic =
            ir.numeric(pointee).is_some_and(|n| (n.class, n.lanes) == (Int, 1) && n.bits >= 32);
        let float_bits = if let Type::Float { bits } = *ir.ty(pointee) { bits } else { 0 };
        Some(match instruction.op() {
            AtomicLoad | AtomicStore | AtomicExchange | AtomicFAddEXT if float_bits == 16 => {
                return None;
            }
            AtomicLoad if float_bits > 0 => writable && holds(self.result()),
            AtomicStore if float_bits > 0 => writable && holds(self.operand(3)),
            AtomicExchange | AtomicFAddEXT if float_bits > 0 => {
                writable && holds(self.result()) && self.like_result(3)
            }
            Variable => {
                instruction.operands.first() == Some(&Operand::StorageClass(StorageClass::Function))
                    && variable_fits(ir, instruction)
            }
            Load => holds(self.result()),
            Store => writable && holds(self.operand(1)),
            CopyMemory => writable && ir.pointer(instruction.id(1)).is_some_and(|p| holds(p.1)),
            AccessChain | InBoundsAccessChain => self.chain(1),
            PtrAccessChain => self.is_scalar(self.operand(1), Int) && self.chain(2),
            PtrEqual | PtrNotEqual | PtrDiff => {
                pointer.is_some() && self.operand(0) == self.operand(1)
            }
            ArrayLength => {
                let member = ir.part(pointee, Some(instruction.literal(1) as i64)).unwrap_or(0);
                self.of_class(self.result(), Int).is_some_and(|n| (n.bits, n.lanes) == (32, 1))
                    && matches!(ir.ty(pointee), Type::Struct(_))
                    && matches!(ir.ty(member), Type::Array { length: None, .. })
            }
            AtomicLoad | AtomicIIncrement | AtomicIDecrement => {
                atomic && writable && holds(self.result())
            }
            AtomicStore => atomic && writable && holds(self.operand(3)),
            AtomicCompareExchange => {
                atomic && writable && holds(self.result()) && self.all_like_result(4)
            }
            op if op == AtomicExchange || within(op, AtomicIAdd, AtomicXor) => {
                atomic && writable && holds(self.result()) && self.like_result(3)
            }
            CooperativeMatrixLoadKHR => pointer.is_some(),
            CooperativeMatrixStoreKHR => writable,
            ControlBarrier | MemoryBarrier => true,
            _ => return None,
        })
    }

    fn chain(&self, first_index: usize) -> bool {
        let ir = self.ir;
        let Some((class, base)) = ir.pointer(self.instruction.id(0)) else { return false };
        let reached = self.instruction.ids().skip(first_index).try_fold(base, |ty, index| {
            ir.part(ty, ir.integer(index)).filter(|_| self.is_scalar(ir.type_of(index), Int))
        });
        matches!(*ir.ty(self.result()), Type::Pointer { class: declared, pointee }
            if declared == class && reached.is_some_and(|ty| alike(ir, ty, pointee)))
    }

    fn composite(&self) -> Option<bool> {
        let (ir, instruction) = (self.ir, self.instruction);
        let (result, a, b) = (self.result(), self.operand(0), self.operand(1));
        let literals =
            |first| (first..instruction.operands.len()).map(|at| instruction.literal(at));
        let reach = |ty, first| {
            let part = literals(first).try_fold(ty, |ty, index| {
                let inside = ir.part_count(ty).is_none_or(|count| index < count);
                ir.part(ty, Some(index as i64)).filter(|_| inside)
            });
            part.unwrap_or(0)
        };
        // The lanes that a value gives to a vector of the result's element type.
        let lanes = |ty| {
            let (from, to) = (ir.numeric(ty)?, ir.numeric(result)?);
            ((from.class, from.bits) == (to.class, to.bits)).then_some(u64::from(from.lanes))
        };
        let is_vector = |ty| matches!(ir.ty(ty), Type::Vector { .. });
        Some(match instruction.op() {
            Op::CompositeExtract => alike(ir, reach(a, 1), result),
            Op::CompositeInsert => self.like_result(1) && alike(ir, reach(b, 2), a),
            Op::CompositeConstruct if is_vector(result) => {
                instruction.ids().map(|id| lanes(ir.type_of(id))).sum::<Option<u64>>()
                    == lanes(result)
            }
            Op::CompositeConstruct => parts_fit(ir, instruction),
            Op::VectorShuffle => lanes(a).zip(lanes(b)).is_some_and(|(a, b)| {
                Some(literals(2).count() as u64) == lanes(result)
                    && literals(2).all(|lane| lane < a + b || lane == u64::from(u32::MAX))
            }),
            Op::VectorExtractDynamic => {
                is_vector(a) && self.is_element_of(result, a) && self.is_scalar(b, Int)
            }
            Op::VectorInsertDynamic => {
                is_vector(a)
                    && self.like_result(0)
                    && self.is_element_of(b, a)
                    && self.is_scalar(self.operand(2), Int)
            }
            Op::CopyObject => self.like_result(0),
            Op::CopyLogical => {
                ir.part_count(a).is_some() && ir.part_count(a) == ir.part_count(result)
            }
            Op::Undef => true,
            _ => return None,
        })
    }

    fn control(&self, returns: Word) -> Option<bool> {
        let (ir, instruction) = (self.ir, self.instruction);
        let count = instruction.operands.len();
        Some(match instruction.op() {
            Op::Branch | Op::SelectionMerge | Op::LoopMerge | Op::Unreachable => true,
            Op::BranchConditional => {
                self.is_scalar(self.operand(0), Bool) && matches!(count, 3 | 5)
            }
            Op::Switch => self.is_scalar(self.operand(0), Int),
            Op::Return => *ir.ty(returns) == Type::Void,
            Op::ReturnValue => *ir.ty(returns) != Type::Void && alike(ir, returns, self.operand(0)),
            Op::Phi => (0..count).step_by(2).all(|index| self.like_result(index)),
            Op::FunctionCall => {
                let callee = ir.function(instruction.id(0)).and_then(|callee| callee.def.as_ref());
                let parameters = (1..count).map(|index| self.operand(index)).collect();
                let called = Type::Function { result: self.result(), parameters };
                callee.is_some_and(|head| *ir.ty(head.id(1)) == called)
            }
            _ => return None,
        })
    }

    fn group(&self) -> Option<bool> {
        use Op::*;
        let op = self.instruction.op();
        Some(match op {
            _ if within(op, GroupNonUniformIAdd, GroupNonUniformLogicalXor) => self.like_result(2),
            GroupNonUniformBroadcastFirst => self.like_result(1),
            _ if within(op, GroupNonUniformShuffle, GroupNonUniformShuffleDown)
                || matches!(
                    op,
                    GroupNonUniformBroadcast
                        | GroupNonUniformQuadBroadcast
                        | GroupNonUniformQuadSwap
                ) =>
            {
                self.like_result(1) && self.is_scalar(self.operand(2), Int)
            }
            _ if within(op, GroupNonUniformElect, GroupNonUniformBallotFindMSB) => {
                self.ir.numeric(self.result()).is_some_and(|numeric| numeric.class != Float)
            }
            _ => return None,
        })
    }
}
