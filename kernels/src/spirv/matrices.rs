//! The products of cooperative matrices in a kernel. A driver may crash on one that it lacks.

use rspirv::dr::{Function, Instruction, Operand};
use rspirv::spirv::{CooperativeMatrixOperands as Signs, Op, Word};

use super::ir::{Ir, Operands, Type, body};

/// Each as the property `cooperative_matrices` would list it. Those that it can't list are left out,
/// and so are those whose shape is specialized.
pub(super) fn products(ir: &Ir, functions: &[&Function]) -> Vec<String> {
    let all = functions.iter().flat_map(|function| body(function));
    let products = all.filter(|each| each.op() == Op::CooperativeMatrixMulAddKHR);
    let mut items: Vec<String> = products.filter_map(|each| item(ir, each)).collect();
    items.sort();
    items.dedup();
    items
}

fn item(ir: &Ir, product: &Instruction) -> Option<String> {
    let signs = match product.operands.get(3) {
        Some(&Operand::CooperativeMatrixOperands(signs)) => signs,
        _ => Signs::NONE_KHR,
    };
    let describe = |ty: Word, sign: Signs| {
        let declared = ir.global(ty)?;
        let element = match *ir.ty(declared.id(0)) {
            Type::Float { bits } => format!("float{bits}"),
            Type::Int { bits, .. } if signs.contains(sign) => format!("int{bits}"),
            Type::Int { bits, .. } => format!("uint{bits}"),
            _ => return None,
        };
        Some((element, ir.integer(declared.id(2))?, ir.integer(declared.id(3))?))
    };
    let operand = |at, sign| describe(ir.type_of(product.id(at)), sign);
    let (factors, m, k) = operand(0, Signs::MATRIX_A_SIGNED_COMPONENTS_KHR)?;
    let (right, _, n) = operand(1, Signs::MATRIX_B_SIGNED_COMPONENTS_KHR)?;
    let (addend, ..) = operand(2, Signs::MATRIX_C_SIGNED_COMPONENTS_KHR)?;
    let (sum, ..) = describe(product.result_type(), Signs::MATRIX_RESULT_SIGNED_COMPONENTS_KHR)?;
    let is_plain = factors == right && addend == sum;
    (is_plain && !signs.contains(Signs::SATURATING_ACCUMULATION_KHR))
        .then(|| format!("{m}x{n}x{k}:{factors}:{sum}"))
}
