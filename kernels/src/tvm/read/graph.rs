//! The nodes that `maar._tvm_graph` lists. Each is `[kind, type, fields...]`, and a field is text,
//! null, the number of another node, or a list of such numbers.

use serde_json::Value as Json;

use crate::Result;
use crate::tvm::ir::{Kind, Type};

#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    pub number: usize,
    nodes: &'a [Json],
}

impl<'a> Node<'a> {
    /// The function, which is the first node.
    pub(super) fn root(graph: &'a Json) -> Self {
        Self { number: 0, nodes: graph.as_array().map_or(&[], Vec::as_slice) }
    }

    fn item(self, at: usize) -> &'a Json {
        self.nodes.get(self.number).map_or(&Json::Null, |node| &node[at])
    }

    fn follow(self, link: &Json) -> Option<Self> {
        Some(Self { number: link.as_u64()? as usize, ..self })
    }

    pub(super) fn kind(self) -> &'a str {
        self.item(0).as_str().unwrap_or_default()
    }

    pub(super) fn type_name(self) -> &'a str {
        self.item(1).as_str().unwrap_or_default()
    }

    pub(super) fn is_pointer(self) -> bool {
        self.type_name() == "handle"
    }

    /// The type of its elements, and their number.
    pub(super) fn ty(self) -> Result<(Type, usize)> {
        let name = self.type_name();
        let (element, lanes) = name.split_once('x').unwrap_or((name, "1"));
        let (kind, bits) = element.split_at(element.find(char::is_numeric).unwrap_or(0));
        let ty = match (element, kind, bits.parse()) {
            ("bool" | "uint1", ..) => Some(Type::BOOL),
            (_, "int", Ok(bits @ (8 | 16 | 32 | 64))) => Some(Type { kind: Kind::Int, bits }),
            (_, "uint", Ok(bits @ (8 | 16 | 32 | 64))) => Some(Type::unsigned(bits)),
            (_, "float", Ok(bits @ (16 | 32 | 64))) => Some(Type { kind: Kind::Float, bits }),
            _ => None,
        };
        match (ty, lanes.parse()) {
            (Some(ty), Ok(lanes @ 1..=1024)) => Ok((ty, lanes)),
            _ => bail!(Unsupported: "computes in {name:?}, a type that Vulkan lacks"),
        }
    }

    pub(super) fn text(self, field: usize) -> &'a str {
        self.item(field + 2).as_str().unwrap_or_default()
    }

    pub(super) fn optional(self, field: usize) -> Option<Self> {
        self.follow(self.item(field + 2))
    }

    pub(super) fn child(self, field: usize) -> Result<Self> {
        let Some(child) = self.optional(field) else { bail!("has an incomplete {}", self.kind()) };
        Ok(child)
    }

    pub(super) fn children(self, field: usize) -> Vec<Self> {
        let links = self.item(field + 2).as_array().into_iter().flatten();
        links.filter_map(|link| self.follow(link)).collect()
    }

    /// For a call: what it calls, and the arguments. An external function goes by its own name.
    pub(super) fn call(self) -> (&'a str, Vec<Self>) {
        let mut arguments = self.children(1);
        match self.text(0) {
            "call_extern" | "call_pure_extern" if !arguments.is_empty() => {
                (arguments.remove(0).text(0), arguments)
            }
            name => (name, arguments),
        }
    }
}

/// The arguments of a call that takes `N`.
pub(super) fn exactly<'a, const N: usize>(name: &str, given: &[Node<'a>]) -> Result<[Node<'a>; N]> {
    let Ok(arguments) = given.try_into() else {
        bail!("calls {name} with {} arguments, not {N}", given.len());
    };
    Ok(arguments)
}
