//! Where each pointer comes from.

use std::collections::HashMap;

use rspirv::dr::Function;
use rspirv::spirv::Word;

use crate::spirv::ir::{Operands, body};
use crate::spirv::pointers::derives;

/// A pointer, as the variable or parameter that it comes from and all the indices since.
#[derive(Clone)]
pub(super) struct Chain {
    pub root: Word,
    pub indices: Vec<Word>,
}

pub(super) fn chains(functions: &[&Function]) -> HashMap<Word, Chain> {
    let mut chains = HashMap::<Word, Chain>::new();
    for each in functions.iter().flat_map(|function| body(function)).filter(|each| derives(each)) {
        let whole = || Chain { root: each.id(0), indices: Vec::new() };
        let mut chain = chains.get(&each.id(0)).cloned().unwrap_or_else(whole);
        chain.indices.extend(each.ids().skip(1));
        chains.insert(each.result(), chain);
    }
    chains
}
