//! Types, and the declarations of registers, parameters and variables.

use super::tokens::{Number, Tokens, shortened};
use crate::Result;
use crate::ptx::ir::{Kind, Type};

/// No variable is larger than CUDA's local memory for a thread.
const MOST_BYTES: u64 = 512 << 10;
const MOST_DIMENSIONS: usize = 8;

/// The type that a modifier such as `.f16x2` names, and how many of it are packed together.
pub(super) fn named_type(modifier: &str) -> Option<(Type, u32)> {
    let (name, count) = modifier.strip_suffix("x2").map_or((modifier, 1), |name| (name, 2));
    let (kind, bits) = match name {
        ".pred" => (Kind::Unsigned, 1),
        ".b8" | ".u8" => (Kind::Unsigned, 8),
        ".b16" | ".u16" => (Kind::Unsigned, 16),
        ".b32" | ".u32" => (Kind::Unsigned, 32),
        ".b64" | ".u64" => (Kind::Unsigned, 64),
        ".s8" => (Kind::Signed, 8),
        ".s16" => (Kind::Signed, 16),
        ".s32" => (Kind::Signed, 32),
        ".s64" => (Kind::Signed, 64),
        ".f16" => (Kind::Float, 16),
        ".f32" => (Kind::Float, 32),
        ".f64" => (Kind::Float, 64),
        ".bf16" => (Kind::BrainFloat, 16),
        _ => return None,
    };
    (count == 1 || bits == 16 || name == ".f32").then_some((Type { kind, bits }, count))
}

/// The bits of a number as a value of a type.
pub(super) fn constant_bits(number: Number, ty: Type) -> Result<u64> {
    let bits = match (number, ty.is_float(), ty.bits) {
        (Number::Integer(value), _, 1) => (value != 0).into(),
        (Number::Integer(value), true, 32) => (value as i64 as f32).to_bits().into(),
        (Number::Integer(value), true, 64) => (value as i64 as f64).to_bits(),
        (Number::Integer(value), _, _) | (Number::Double(value), _, 64) => value,
        (Number::Single(bits), _, 32) => bits.into(),
        (Number::Single(bits), true, 64) => f64::from(f32::from_bits(bits)).to_bits(),
        (Number::Double(bits), _, 32) => (f64::from_bits(bits) as f32).to_bits().into(),
        _ => bail!("a float can't be a constant of {} bits", ty.bits),
    };
    Ok(bits & u64::MAX >> (64 - ty.bits))
}

/// What stands between a declaration's state space and its names.
#[derive(Clone, Copy)]
pub(super) struct Element {
    /// `None` for 128 bits, which only CUDA computes with.
    pub ty: Option<Type>,
    pub bytes: u64,
    pub alignment: u64,
    pub is_pointer: bool,
}

impl Element {
    pub(super) fn read(tokens: &mut Tokens) -> Result<Self> {
        let (mut found, mut lanes, mut alignment, mut in_pointer) = (None, 1, 1, false);
        while tokens.peek().starts_with('.') {
            match tokens.next() {
                ".align" => {
                    let stated = tokens.integer()?;
                    ensure!(
                        stated.is_power_of_two() && stated <= MOST_BYTES,
                        "{stated} is no alignment"
                    );
                    // After `.ptr`, an alignment is that of what it points to.
                    alignment = if in_pointer { alignment } else { stated };
                }
                ".ptr" => in_pointer = true,
                ".global" | ".shared" | ".const" | ".local" if in_pointer => {}
                ".v2" => lanes = 2,
                ".v4" => lanes = 4,
                ".b128" => found = Some((None, 16)),
                ".texref" | ".samplerref" | ".surfref" => {
                    bail!(Unsupported: "textures and surfaces are not supported")
                }
                other => {
                    let Some((ty, count)) = named_type(other) else {
                        bail!("`{}` is no type", shortened(other));
                    };
                    let ty = if count == 1 { ty } else { Type::unsigned(ty.bits * count) };
                    found = Some((Some(ty), ty.bytes().max(1).into()));
                }
            }
        }
        let Some((ty, bytes)) = found else { bail!("a declaration has no type") };
        let (bytes, is_pointer) = (bytes * lanes, in_pointer);
        Ok(Self { ty, bytes, alignment: alignment.max(bytes), is_pointer })
    }

    /// The type of a register that is declared with it.
    pub(super) fn register_type(self) -> Result<Type> {
        match self.ty {
            Some(ty) if u64::from(ty.bytes().max(1)) == self.bytes => Ok(ty),
            _ => bail!(Unsupported: "registers of vectors or of 128 bits are not supported"),
        }
    }
}

/// A parameter or a variable.
#[derive(Clone, Debug)]
pub(in crate::ptx) struct Storage {
    /// 0 for an array whose size a launch gives.
    pub bytes: u64,
    pub alignment: u64,
    pub element_bytes: u64,
    /// Its first bytes. The rest are zeros.
    pub contents: Vec<u8>,
}

impl Storage {
    /// Reads what follows the name.
    pub(super) fn read(tokens: &mut Tokens, element: Element) -> Result<Self> {
        let mut bytes = element.bytes;
        while tokens.take("[") {
            bytes =
                bytes.saturating_mul(if tokens.peek() == "]" { 0 } else { tokens.integer()? });
            tokens.expect("]")?;
        }
        let mut contents = Vec::new();
        if tokens.take("=") {
            initializer(tokens, element.register_type()?, &mut contents, 0)?;
            bytes = if bytes == 0 { contents.len() as u64 } else { bytes };
            ensure!(contents.len() as u64 <= bytes, "a variable has more values than room");
        }
        ensure!(bytes <= MOST_BYTES, Limit: "a variable has {bytes} bytes; the limit is {MOST_BYTES}");
        Ok(Self { bytes, alignment: element.alignment, element_bytes: element.bytes, contents })
    }
}

fn initializer(tokens: &mut Tokens, ty: Type, contents: &mut Vec<u8>, depth: usize) -> Result<()> {
    if tokens.take("{") {
        ensure!(depth < MOST_DIMENSIONS, Limit: "values nest over {MOST_DIMENSIONS} deep");
        let start = contents.len();
        let rows = tokens.list("}", |tokens| {
            initializer(tokens, ty, contents, depth + 1).map(|()| contents.len() - start)
        })?;
        let even = rows.iter().zip(1..).all(|(&end, count)| end == rows[0] * count);
        ensure!(even, Unsupported: "rows of values that differ in length are not supported");
        return Ok(());
    }
    let is_address = super::tokens::is_name(tokens.peek());
    ensure!(!is_address, Unsupported: "a variable that holds an address is not supported");
    let bits = constant_bits(tokens.number()?, ty)?;
    contents.extend(&bits.to_le_bytes()[..ty.bytes() as usize]);
    Ok(())
}
