//! One instruction as it is written, before its meaning is known.

use smallvec::SmallVec;

use super::declarations::named_type;
use super::tokens::{Number, Tokens, is_name, shortened};
use crate::Result;
use crate::ptx::ir::Type;

/// Valid PTX that has no translation.
const UNSUPPORTED_MODIFIERS: &[&str] = &[
    ".b128",
    ".tf32",
    ".e4m3",
    ".e5m2",
    ".e2m",
    ".e3m2",
    ".ue8m0",
    ".satfinite",
    ".rna",
    ".rs",
    ".cluster",
    ".shared::cluster",
    ".mmio",
    ".xorsign",
    ".oob",
    ".bulk",
    ".mbarrier",
    ".proxy",
    ".f4e",
    ".b4e",
    ".rc8",
    ".ecl",
    ".ecr",
    ".rc16",
    ".pack",
    ".arrive",
    ".red",
    ".async",
];

#[derive(Clone, Debug)]
pub(super) enum Operand<'a> {
    Name(Name<'a>),
    Number(Number),
    /// `[base+offset]`. An absolute address has an empty name.
    Address(Name<'a>),
    /// `{a, b}`, `(a, b)` or `a|b`.
    List(Vec<Operand<'a>>),
}

/// Such as `!%p`, `%tid.x`, `table+8` or `table[2]`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Name<'a> {
    pub text: &'a str,
    pub field: &'a str,
    pub negated: bool,
    pub offset: i64,
    pub element: i64,
}

pub(super) fn operands<'a>(tokens: &mut Tokens<'a>) -> Result<Vec<Operand<'a>>> {
    tokens.list(";", |tokens| {
        for (open, close) in [("{", "}"), ("(", ")")] {
            if tokens.take(open) {
                return tokens.list(close, value).map(Operand::List);
            }
        }
        if tokens.take("[") {
            let address = match is_name(tokens.peek()) {
                true => name(tokens)?,
                false => Name { offset: tokens.integer()? as i64, ..Name::default() },
            };
            return tokens.expect("]").map(|()| Operand::Address(address));
        }
        let first = value(tokens)?;
        Ok(if tokens.take("|") { Operand::List(vec![first, value(tokens)?]) } else { first })
    })
}

fn value<'a>(tokens: &mut Tokens<'a>) -> Result<Operand<'a>> {
    if is_name(tokens.peek()) || tokens.peek() == "!" {
        name(tokens).map(Operand::Name)
    } else {
        tokens.number().map(Operand::Number)
    }
}

pub(super) fn name<'a>(tokens: &mut Tokens<'a>) -> Result<Name<'a>> {
    let mut name = Name { negated: tokens.take("!"), text: tokens.name()?, ..Name::default() };
    if tokens.peek().starts_with('.') {
        name.field = tokens.next();
    }
    if tokens.take("[") {
        name.element = tokens.integer()? as i64;
        tokens.expect("]")?;
    }
    if tokens.take("+") || tokens.peek() == "-" {
        name.offset = tokens.integer()? as i64;
    }
    Ok(name)
}

/// What follows a mnemonic. Decoding takes those that it understands, and none may be left.
pub(super) struct Modifiers<'a>(pub SmallVec<[&'a str; 6]>);

impl<'a> Modifiers<'a> {
    pub(super) fn read(tokens: &mut Tokens<'a>) -> Self {
        Self(std::iter::from_fn(|| tokens.peek().starts_with('.').then(|| tokens.next())).collect())
    }

    fn take_first<T>(&mut self, meaning: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (at, found) = self.0.iter().enumerate().find_map(|(at, m)| Some((at, meaning(m)?)))?;
        self.0.remove(at);
        Some(found)
    }

    pub(super) fn take(&mut self, name: &str) -> bool {
        self.choose(&[(name, ())]).is_some()
    }

    pub(super) fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take_first(|modifier| {
            choices.iter().find(|each| each.0 == modifier).map(|each| each.1)
        })
    }

    /// As `choose`, where one must be there.
    pub(super) fn require<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        let Some(chosen) = self.choose(choices) else {
            self.refuse_unsupported()?;
            let names: Vec<_> = choices.iter().map(|each| each.0).collect();
            bail!("it needs one of {}", names.join(" "));
        };
        Ok(chosen)
    }

    /// Drops those that change nothing here. One that ends in `::` stands for all that begin so.
    pub(super) fn ignore(&mut self, names: &[&str]) {
        let covers = |name: &str, m: &str| name == m || name.ends_with("::") && m.starts_with(name);
        self.0.retain(|modifier| !names.iter().any(|name| covers(name, modifier)));
    }

    /// The first type, and how many of it are packed into a register.
    pub(super) fn packed_type(&mut self) -> Result<(Type, u32)> {
        self.refuse_unsupported()?;
        let Some(found) = self.take_first(named_type) else { bail!("it lacks a type") };
        Ok(found)
    }

    /// The first type, where what is packed counts as plain bits.
    pub(super) fn ty(&mut self) -> Result<Type> {
        let (ty, count) = self.packed_type()?;
        Ok(if count == 1 { ty } else { Type::unsigned(ty.bits * count) })
    }

    pub(super) fn refuse_unsupported(&self) -> Result<()> {
        let known = |m: &&&str| UNSUPPORTED_MODIFIERS.iter().any(|start| m.starts_with(start));
        match self.0.iter().find(known) {
            Some(modifier) => bail!(Unsupported: "`{}` is not supported", shortened(modifier)),
            None => Ok(()),
        }
    }

    pub(super) fn finish(self) -> Result<()> {
        self.refuse_unsupported()?;
        match self.0.first() {
            Some(modifier) => bail!("the instruction takes no `{}`", shortened(modifier)),
            None => Ok(()),
        }
    }
}
