//! What a kernel's code says of its parameters, in the same terms for every format.

use crate::Result;

/// The type of a scalar, with its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    Unsigned(u32),
    Signed(u32),
    Float(u32),
}

impl Number {
    pub(crate) fn bytes(self) -> u32 {
        let (Self::Unsigned(bits) | Self::Signed(bits) | Self::Float(bits)) = self;
        bits / 8
    }
}

impl std::fmt::Display for Number {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Unsigned(bits) => write!(formatter, "uint{bits}"),
            Self::Signed(bits) => write!(formatter, "int{bits}"),
            Self::Float(bits) => write!(formatter, "float{bits}"),
        }
    }
}

/// The kinds of parameter that the ABI has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Buffer,
    Uniform,
    Address,
    Scalar,
    Constant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub name: String,
    pub kind: Kind,
    pub location: u32,
    /// A scalar's size, which may be that of several numbers.
    pub bytes: u32,
    /// The type of its numbers, if they have one. In a scalar they then lie side by side.
    pub number: Option<Number>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reflection {
    pub parameters: Vec<Parameter>,
    /// The workgroup, if the code and its constants' defaults decide it.
    pub workgroup: Option<[u32; 3]>,
}

impl Reflection {
    /// Checks that each name which was to take a buffer does.
    pub(crate) fn with_buffers(self, names: &[&str]) -> Result<Self> {
        for name in names {
            let is_buffer = |each: &Parameter| {
                each.name == *name && !matches!(each.kind, Kind::Scalar | Kind::Constant)
            };
            ensure!(
                self.parameters.iter().any(is_buffer),
                "has no uniform block or 64-bit integer named {name:?}, to take a buffer"
            );
        }
        Ok(self)
    }
}
