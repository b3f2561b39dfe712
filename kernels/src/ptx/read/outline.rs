//! What a module declares: its functions' heads and its variables, but no function's code.
//!
//! NVIDIA's driver knows more PTX than we do, so a statement that can't be read is noted and passed.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::declarations::{Element, Storage};
use super::tokens::{Tokens, locate, shortened};
use crate::ptx::ir::{Memory, Type};
use crate::{Error, Result};

#[derive(Debug)]
pub(in crate::ptx) struct Variable {
    pub memory: Memory,
    /// It is declared in global memory, so its address is a generic one.
    pub is_global: bool,
    pub storage: Storage,
}

impl Variable {
    /// Reads the rest of a declaration that began with `space`.
    pub(super) fn read_all<'a>(
        tokens: &mut Tokens<'a>,
        space: &str,
    ) -> Result<Vec<(&'a str, Arc<Self>)>> {
        let memory = match space {
            ".shared" => Memory::Shared,
            ".local" => Memory::Local,
            _ => Memory::Constant,
        };
        let element = Element::read(tokens)?;
        tokens.list(";", |tokens| {
            let (name, storage) = (tokens.name()?, Storage::read(tokens, element)?);
            Ok((name, Arc::new(Self { memory, is_global: space == ".global", storage })))
        })
    }
}

#[derive(Debug)]
pub(in crate::ptx) struct Head {
    pub name: String,
    pub is_entry: bool,
    pub results: Vec<Parameter>,
    pub parameters: Vec<Parameter>,
    /// The one workgroup that its `.reqntid` allows.
    pub workgroup: Option<[u32; 3]>,
    /// Where the brace that opens its body is.
    pub body: u32,
}

#[derive(Debug)]
pub(in crate::ptx) struct Parameter {
    pub name: String,
    /// The width of a register, for one that is declared with `.reg`.
    pub register_bits: Option<u32>,
    pub ty: Option<Type>,
    /// It is declared with `.ptr`.
    pub is_pointer: bool,
    pub storage: Storage,
}

impl Head {
    /// Where each parameter lies in a launch's block of arguments, as CUDA lays that out.
    pub(in crate::ptx) fn layout(&self) -> Vec<Range<u64>> {
        let mut end = 0u64;
        let place = |Parameter { storage, .. }: &Parameter| {
            let start = end.next_multiple_of(storage.alignment);
            end = start + storage.bytes;
            start..end
        };
        self.parameters.iter().map(place).collect()
    }
}

#[derive(Debug, Default)]
pub(in crate::ptx) struct Outline {
    /// Those with a body.
    pub functions: Vec<Head>,
    pub positions: FxHashMap<String, usize>,
    pub variables: FxHashMap<String, Arc<Variable>>,
    /// The first statement that could not be read.
    pub fault: Option<Error>,
}

impl Outline {
    pub(in crate::ptx) fn read(text: &str) -> Self {
        let (mut outline, mut tokens) = (Self::default(), Tokens::new(text, 0));
        let note = |outline: &mut Self, result: Result<()>, at| {
            if let (Err(error), None) = (result, &outline.fault) {
                outline.fault = Some(locate(error, text, at));
            }
        };
        note(&mut outline, tokens.clone().expect(".version"), tokens.position());
        while !tokens.peek().is_empty() {
            let at = tokens.position();
            let result = outline.statement(&mut tokens);
            note(&mut outline, result, at);
        }
        outline
    }

    fn statement(&mut self, tokens: &mut Tokens) -> Result<()> {
        match tokens.next() {
            ".version" => tokens.number().map(drop)?,
            ".target" => while tokens.name().map(|_| tokens.take(","))? {},
            ".address_size" => {
                ensure!(tokens.integer()? == 64, Unsupported: "addresses must have 64 bits");
            }
            ".visible" | ".extern" | ".weak" | ".common" => {}
            ".file" => tokens.skip_line(),
            ".pragma" => drop(tokens.list(";", |tokens| Ok(tokens.next()))?),
            ".section" => {
                tokens.next();
                skip_braces(tokens)?;
            }
            ".entry" => self.function(tokens, true)?,
            ".func" => self.function(tokens, false)?,
            space @ (".global" | ".const" | ".shared") => {
                let variables = Variable::read_all(tokens, space)?.into_iter();
                self.variables.extend(variables.map(|(name, variable)| (name.into(), variable)));
            }
            other => bail!("`{}` begins no declaration", shortened(other)),
        }
        Ok(())
    }

    fn function(&mut self, tokens: &mut Tokens, is_entry: bool) -> Result<()> {
        let results = parameters(tokens)?;
        let name = tokens.name()?.to_owned();
        let parameters = parameters(tokens)?;
        let mut workgroup = None;
        // What else may stand here only guides NVIDIA's compiler.
        while tokens.peek() != "{" {
            match tokens.next() {
                ";" => return Ok(()),
                "" => bail!("{name} has no body"),
                ".pragma" => drop(tokens.list(";", |tokens| Ok(tokens.next()))?),
                ".reqntid" => {
                    for (axis, threads) in workgroup.insert([1; 3]).iter_mut().enumerate() {
                        if axis == 0 || tokens.take(",") {
                            *threads = tokens.integer()?.try_into().unwrap_or(u32::MAX);
                        }
                    }
                }
                _ => {}
            }
        }
        let body = tokens.position();
        skip_braces(tokens)?;
        ensure!(!self.positions.contains_key(&name), "{} is defined twice", shortened(&name));
        self.positions.insert(name.clone(), self.functions.len());
        self.functions.push(Head { name, is_entry, results, parameters, workgroup, body });
        Ok(())
    }
}

fn parameters(tokens: &mut Tokens) -> Result<Vec<Parameter>> {
    if !tokens.take("(") {
        return Ok(Vec::new());
    }
    tokens.list(")", |tokens| {
        let in_register = tokens.take(".reg");
        if !in_register {
            tokens.expect(".param")?;
        }
        let element = Element::read(tokens)?;
        let register_bits =
            in_register.then(|| element.register_type()).transpose()?.map(|ty| ty.bits);
        let name = tokens.name()?.to_owned();
        let Element { ty, is_pointer, .. } = element;
        Ok(Parameter {
            name,
            register_bits,
            ty,
            is_pointer,
            storage: Storage::read(tokens, element)?,
        })
    })
}

fn skip_braces(tokens: &mut Tokens) -> Result<()> {
    tokens.expect("{")?;
    let mut depth = 1usize;
    while depth > 0 {
        match tokens.next() {
            "{" => depth += 1,
            "}" => depth -= 1,
            "" => bail!("the text ends before its closing `}}`"),
            _ => {}
        }
    }
    Ok(())
}
