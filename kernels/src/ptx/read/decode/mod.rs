//! Gives each written instruction its meaning, as one or a few typed ones.

mod arithmetic;
mod comparison;
mod control;
mod movement;

use super::function::{Reader, Statement};
use super::statement::{self, Modifiers, Operand};
use super::tokens::Tokens;
use crate::Result;
use crate::ptx::ir::{Clamp, Condition, Input, Op, Register, Rounding, Type};

/// Valid PTX that has no translation, with what to call it.
const UNSUPPORTED: &[(&str, &[&str])] = &[
    ("tensor cores", &["mma", "wmma", "wgmma", "tcgen05", "ldmatrix", "stmatrix", "movmatrix"]),
    ("textures and surfaces", &["tex", "tld4", "txq", "suld", "sust", "sured", "suq", "istypep"]),
    ("clusters", &["mapa", "getctarank", "multimem", "clusterlaunchcontrol", "griddepcontrol"]),
    ("barriers in memory", &["mbarrier", "tensormap"]),
    ("stacks that grow", &["alloca", "stacksave", "stackrestore"]),
    (
        "instructions for video",
        &[
            "vadd",
            "vsub",
            "vabsdiff",
            "vmin",
            "vmax",
            "vshl",
            "vshr",
            "vmad",
            "vset",
            "vadd2",
            "vsub2",
            "vavrg2",
            "vabsdiff2",
            "vmin2",
            "vmax2",
            "vset2",
            "vadd4",
            "vsub4",
            "vavrg4",
            "vabsdiff4",
            "vmin4",
            "vmax4",
            "vset4",
        ],
    ),
    (
        "such instructions",
        &[
            "match",
            "redux",
            "elect",
            "fns",
            "lop3",
            "mul24",
            "mad24",
            "slct",
            "bfind",
            "bmsk",
            "brkpt",
            "pmevent",
            "setmaxnreg",
            "discard",
            "applypriority",
        ],
    ),
];

/// An instruction that is being decoded.
struct Written<'r, 'a> {
    reader: &'r mut Reader<'a>,
    modifiers: Modifiers<'a>,
    operands: Vec<Operand<'a>>,
}

/// Reads what follows the mnemonic.
pub(super) fn instruction<'a>(
    reader: &mut Reader<'a>,
    guard: Option<Condition>,
    mnemonic: &str,
    tokens: &mut Tokens<'a>,
) -> Result<()> {
    if let Some((what, _)) = UNSUPPORTED.iter().find(|(_, names)| names.contains(&mnemonic)) {
        bail!(Unsupported: "{what} are not supported");
    }
    let (modifiers, operands) = (Modifiers::read(tokens), statement::operands(tokens)?);
    let mut written = Written { reader, modifiers, operands };
    if mnemonic == "bra" {
        written.branch(guard)?;
        return written.modifiers.finish();
    }
    let skipped = guard.map(|guard| {
        let label = written.reader.new_label();
        written.reader.push(Statement::Branch(Some(guard.negated()), label));
        label
    });
    let families = [Written::arithmetic, Written::movement, Written::comparison, Written::control];
    match families.iter().find_map(|decode| decode(&mut written, mnemonic)) {
        Some(decoded) => decoded?,
        None => bail!("there is no such instruction"),
    }
    written.reader.function.statements.extend(skipped.map(Statement::Label));
    written.modifiers.finish()
}

impl<'a> Written<'_, 'a> {
    fn count(&self, wanted: usize) -> Result<()> {
        let found = self.operands.len();
        ensure!(found == wanted, "it has {found} operands, and takes {wanted}");
        Ok(())
    }

    fn input(&mut self, index: usize, ty: Type) -> Result<Input> {
        self.reader.input(&self.operands[index], ty)
    }

    /// The first operand as the result, and the others as inputs.
    fn operands<const N: usize>(
        &mut self,
        result: Type,
        types: [Type; N],
    ) -> Result<(Register, [Input; N])> {
        self.count(N + 1)?;
        let mut inputs = [Input::Constant(0); N];
        for (index, ty) in types.into_iter().enumerate() {
            inputs[index] = self.input(index + 1, ty)?;
        }
        Ok((self.reader.result(&self.operands[0], result)?, inputs))
    }

    /// An operand that may be a list.
    fn items(&self, index: usize) -> Vec<Operand<'a>> {
        match &self.operands[index] {
            Operand::List(items) => items.clone(),
            single => vec![single.clone()],
        }
    }

    /// Applies `op` to `arity` inputs, or to each half of them where two values are packed.
    fn lanewise(&mut self, op: Op, (ty, lanes): (Type, u32), arity: usize) -> Result<()> {
        self.count(arity + 1)?;
        let whole = if lanes == 1 { ty } else { Type::unsigned(ty.bits * lanes) };
        let inputs =
            (1..=arity).map(|index| self.input(index, whole)).collect::<Result<Vec<_>>>()?;
        let result = self.reader.result(&self.operands[0], whole)?;
        if lanes == 1 {
            self.reader.emit(op, ty, &[result], &inputs);
            return Ok(());
        }
        let parts: Vec<_> =
            inputs.iter().map(|&each| self.reader.unpack(each, ty.bits, 2)).collect();
        let halves = [0, 1].map(|half| {
            let inputs: Vec<_> = parts.iter().map(|each| each[half]).collect();
            self.reader.compute(op.clone(), ty, ty.bits, &inputs)
        });
        self.reader.emit(Op::Pack, whole, &[result], &halves);
        Ok(())
    }

    fn rounding(&mut self) -> Rounding {
        use Rounding::*;
        // Whether subnormal floats count as zero is the device's choice.
        self.modifiers.ignore(&[".ftz"]);
        let choices = [
            (".rn", Nearest),
            (".rz", Zero),
            (".rm", Down),
            (".rp", Up),
            (".approx", Approximate),
            (".full", Approximate),
        ];
        self.modifiers.choose(&choices).unwrap_or(Nearest)
    }

    fn clamp(&mut self) -> Clamp {
        let choices = [(".sat", Clamp::Saturate), (".relu", Clamp::Positive)];
        self.modifiers.choose(&choices).unwrap_or(Clamp::None)
    }

    /// A type of 8 to 64 bits that is no float.
    fn integer_type(&mut self) -> Result<Type> {
        let ty = self.modifiers.ty()?;
        ensure!(!ty.is_float() && ty.bits > 1, "it needs an integer type");
        Ok(ty)
    }
}

fn integer_conversion(from: Type) -> Op {
    Op::Convert { from, rounding: Rounding::Nearest, whole: false, clamp: Clamp::None }
}
