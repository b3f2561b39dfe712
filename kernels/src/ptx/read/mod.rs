//! From PTX's text to typed instructions.

mod declarations;
mod decode;
mod function;
mod outline;
mod statement;
mod tokens;

pub(super) use function::{Function, Statement};
pub(super) use outline::{Head, Outline, Variable};
pub(super) use tokens::{describe_place, locate};

use super::ir::{Condition, Type};
use crate::Result;
use declarations::{Element, Storage};
use function::{Reader, Symbol};
use tokens::{Tokens, shortened};

pub(super) fn function(text: &str, outline: &Outline, head: &Head) -> Result<Function> {
    let mut reader = Reader::new(outline, head.body);
    match body(&mut reader, head, &mut Tokens::new(text, head.body as usize)) {
        Ok(()) => Ok(reader.finish()),
        Err(error) => Err(locate(error, text, reader.at)),
    }
}

fn body<'a>(reader: &mut Reader<'a>, head: &'a Head, tokens: &mut Tokens<'a>) -> Result<()> {
    if head.is_entry {
        for (index, parameter) in (0..).zip(&head.parameters) {
            reader.declare(&parameter.name, Symbol::Parameter(index, parameter.storage.bytes));
        }
    } else {
        reader.function.results = reader.declare_cells(&head.results)?;
        reader.function.parameters = reader.declare_cells(&head.parameters)?;
    }
    loop {
        reader.at = tokens.position();
        match tokens.peek() {
            "{" => tokens.expect("{").and_then(|()| reader.open_scope())?,
            "}" if tokens.take("}") && reader.close_scope()? => return Ok(()),
            "}" => {}
            token if token.starts_with('.') => directive(reader, tokens)?,
            _ => labelled_or_guarded(reader, tokens)?,
        }
    }
}

fn directive<'a>(reader: &mut Reader<'a>, tokens: &mut Tokens<'a>) -> Result<()> {
    match tokens.next() {
        ".reg" => {
            let bits = Element::read(tokens)?.register_type()?.bits;
            tokens.list(";", |tokens| {
                let name = tokens.name()?;
                if tokens.take("<") {
                    reader.declare_series(name, bits, tokens.integer()?);
                    return tokens.expect(">");
                }
                let register = reader.temporary(bits);
                reader.declare(name, Symbol::Register(register));
                Ok(())
            })?;
        }
        ".param" => {
            let element = Element::read(tokens)?;
            tokens.list(";", |tokens| {
                let (name, storage) = (tokens.name()?, Storage::read(tokens, element)?);
                reader.add_cells(&storage).map(|cells| reader.declare(name, Symbol::Cells(cells)))
            })?;
        }
        space @ (".local" | ".shared" | ".const" | ".global") => {
            for (name, variable) in Variable::read_all(tokens, space)? {
                let symbol = reader.add_variable(variable);
                reader.declare(name, symbol);
            }
        }
        ".loc" => tokens.skip_line(),
        ".pragma" => drop(tokens.list(";", |tokens| Ok(tokens.next()))?),
        ".callprototype" | ".calltargets" => bail!(Unsupported: "indirect calls are not supported"),
        other => bail!("`{}` can't stand in a function", shortened(other)),
    }
    Ok(())
}

fn labelled_or_guarded<'a>(reader: &mut Reader<'a>, tokens: &mut Tokens<'a>) -> Result<()> {
    let mut guard = None;
    if tokens.take("@") {
        let name = statement::name(tokens)?;
        let predicate = reader.register(name, Type::PREDICATE)?;
        guard = Some(Condition { predicate, value: !name.negated });
    }
    let word = tokens.name()?;
    if guard.is_some() || !tokens.take(":") {
        return decode::instruction(reader, guard, word, tokens);
    }
    if !tokens.take(".branchtargets") {
        return reader.define_label(word);
    }
    let labels = tokens.list(";", |tokens| Ok(reader.label(tokens.name()?)))?;
    reader.targets.insert(word, labels);
    Ok(())
}
