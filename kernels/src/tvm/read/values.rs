//! Expressions, as the list of their lanes.

use super::graph::Node;
use super::{Reader, is_long};
use crate::Result;
use crate::tvm::expressions::{Binary, Id, Op};
use crate::tvm::ir::{Space, Statement, Type};

/// The operation of a node or, before TVM 0.27, of a call; and whether its operands swap.
pub(super) fn binary_op(name: &str) -> Option<(Binary, bool)> {
    let op = match name {
        "Add" => Binary::Add,
        "Sub" => Binary::Subtract,
        "Mul" => Binary::Multiply,
        "Div" => Binary::Divide,
        "Mod" => Binary::Remainder,
        "Min" => Binary::Min,
        "Max" => Binary::Max,
        "And" | "BitwiseAnd" | "bitwise_and" => Binary::And,
        "Or" | "BitwiseOr" | "bitwise_or" => Binary::Or,
        "BitwiseXor" | "bitwise_xor" => Binary::Xor,
        "LShift" | "shift_left" => Binary::ShiftLeft,
        "RShift" | "shift_right" => Binary::ShiftRight,
        "EQ" => Binary::Equal,
        "NE" => Binary::Unequal,
        "LT" | "GT" => Binary::Less,
        "LE" | "GE" => Binary::AtMost,
        _ => return None,
    };
    Some((op, matches!(name, "GT" | "GE")))
}

/// A scalar stands for each lane of a vector.
pub(super) fn lane(values: &[Id], at: usize) -> Id {
    values[at % values.len()]
}

impl Reader<'_> {
    pub(super) fn value(&mut self, node: Node) -> Result<Vec<Id>> {
        if let Some(values) = self.variables.get(&node.number).or(self.values.get(&node.number)) {
            return Ok(values.clone());
        }
        let statements = self.code.len();
        let values = self.nested(|reader| reader.new_value(node))?;
        ensure!(!values.is_empty(), "has a {} with no value", node.kind());
        if self.code.len() == statements {
            self.values.insert(node.number, values.clone());
        }
        Ok(values)
    }

    pub(super) fn scalar(&mut self, node: Node) -> Result<Id> {
        let [value] = self.value(node)?[..] else { bail!("has a vector where a scalar must be") };
        Ok(value)
    }

    pub(super) fn constant(&mut self, node: Node, what: &str) -> Result<u32> {
        let value = self.scalar(node)?;
        match self.kernel.expressions.known(value).map(u32::try_from) {
            Some(Ok(constant)) => Ok(constant),
            _ => bail!(Unsupported: "needs a constant for {what} on Vulkan"),
        }
    }

    pub(super) fn integer(&mut self, ty: Type, value: i128) -> Result<Vec<Id>> {
        if !ty.holds((value, value)) {
            self.needs_int64(format_args!("has the constant {value}"))?;
        }
        let (low, high) = ty.range();
        Ok(vec![
            self.kernel
                .expressions
                .integer(ty, value.wrapping_sub(low).rem_euclid(high - low + 1) + low),
        ])
    }

    fn new_value(&mut self, node: Node) -> Result<Vec<Id>> {
        let (kind, (ty, lanes)) = (node.kind(), self.type_of(node)?);
        if let Some((op, swaps)) = binary_op(kind) {
            let (a, b) = (node.child(usize::from(swaps))?, node.child(usize::from(!swaps))?);
            return match kind {
                "And" | "Or" if lanes == 1 => self.short_circuit(op, a, b),
                _ => self.binary(op, a, b),
            };
        }
        match kind {
            "IntImm" => {
                let Ok(value) = node.text(0).parse::<i128>() else { bail!("has a bad integer") };
                self.integer(ty, value)
            }
            "FloatImm" => {
                let Ok(value) = node.text(0).parse() else { bail!("has a bad float") };
                Ok(vec![self.kernel.expressions.number(ty, value)])
            }
            "Cast" => self.cast(node.child(0)?, ty),
            "Not" | "BitwiseNot" => self.not(node.child(0)?),
            "Select" => self.select([node.child(0)?, node.child(1)?, node.child(2)?]),
            "Broadcast" => Ok(vec![self.scalar(node.child(0)?)?; lanes]),
            "Ramp" => {
                let (base, stride) = (self.scalar(node.child(0)?)?, self.scalar(node.child(1)?)?);
                let expressions = &mut self.kernel.expressions;
                let lane = |at: usize| {
                    let offset = expressions.with(Binary::Multiply, stride, at as u32);
                    expressions.binary(Binary::Add, base, offset)
                };
                Ok((0..lanes).map(lane).collect())
            }
            "Shuffle" => {
                let vectors = node.children(0).into_iter().map(|vector| self.value(vector));
                let all = vectors.collect::<Result<Vec<_>>>()?.concat();
                let pick = |index| match all.get(self.constant(index, "a vector's lane")? as usize)
                {
                    Some(&value) => Ok(value),
                    None => bail!("takes a lane that its vector lacks"),
                };
                node.children(1).into_iter().map(pick).collect()
            }
            "Let" => {
                let values = self.value(node.child(1)?)?;
                self.define(node.child(0)?, values);
                self.value(node.child(2)?)
            }
            "Load" => self.load(node, node.child(0)?, node.children(1), node.optional(2)),
            "Call" => self.call(node),
            "Var" => bail!("uses {:?}, which nothing defines", node.text(0)),
            _ => bail!(Unsupported: "has an expression of the kind {kind}"),
        }
    }

    pub(super) fn binary(&mut self, op: Binary, a: Node, b: Node) -> Result<Vec<Id>> {
        let (left, right) = (self.value(a)?, self.value(b)?);
        let is_cut = self.narrow && is_long(a) && op == Binary::ShiftRight;
        let expressions = &mut self.kernel.expressions;
        let compute = |at| {
            let b = lane(&right, at);
            // TVM takes a sign by shifting 63 places.
            let b = if is_cut { expressions.with(Binary::Min, b, 31) } else { b };
            expressions.binary(op, lane(&left, at), b)
        };
        Ok((0..left.len().max(right.len())).map(compute).collect())
    }

    /// As in C: the left side may keep the right from reading beyond a buffer.
    fn short_circuit(&mut self, op: Binary, a: Node, b: Node) -> Result<Vec<Id>> {
        let a = self.predicate(a)?;
        let (effects, b) = self.apart(|reader| reader.predicate(b))?;
        if effects.is_empty() && !self.kernel.expressions[b].reads {
            return Ok(vec![self.kernel.expressions.binary(op, a, b)]);
        }
        let settled = self.kernel.expressions.integer(Type::BOOL, (op == Binary::Or).into());
        let (open, settled) = ((effects, vec![b]), (Vec::new(), vec![settled]));
        Ok(self.choose(a, if op == Binary::And { [open, settled] } else { [settled, open] }))
    }

    pub(super) fn not(&mut self, node: Node) -> Result<Vec<Id>> {
        Ok(self.value(node)?.into_iter().map(|value| self.kernel.expressions.not(value)).collect())
    }

    fn cast(&mut self, node: Node, ty: Type) -> Result<Vec<Id>> {
        let values = self.value(node)?;
        let widens = node.kind() == "Cast" && !node.child(0)?.type_name().contains("float");
        if is_long(node) && !widens && self.kernel.expressions[values[0]].is_data {
            self.needs_int64("computes on its data in 64-bit integers")?;
        }
        Ok(values.into_iter().map(|value| self.kernel.expressions.cast(value, ty)).collect())
    }

    fn select(&mut self, nodes: [Node; 3]) -> Result<Vec<Id>> {
        let [condition, yes, no] = nodes.map(|node| self.value(node));
        let (condition, yes, no, expressions) =
            (condition?, yes?, no?, &mut self.kernel.expressions);
        let select = |at| {
            let (ty, holds) = (expressions[yes[0]].ty, lane(&condition, at));
            let (holds, no) =
                (expressions.cast(holds, Type::BOOL), expressions.cast(lane(&no, at), ty));
            expressions.add(ty, Op::Select(holds, lane(&yes, at), no))
        };
        Ok((0..yes.len().max(condition.len())).map(select).collect())
    }

    pub(super) fn if_then_else(&mut self, nodes: [Node; 3]) -> Result<Vec<Id>> {
        let [condition, yes, no] = nodes;
        let conditions = self.value(condition)?;
        let yes = self.apart(|reader| reader.value(yes))?;
        let no = self.apart(|reader| reader.value(no))?;
        ensure!(yes.1.len() == no.1.len(), "chooses between vectors of two lengths");
        let expressions = &mut self.kernel.expressions;
        let holds: Vec<Id> = conditions.iter().map(|&c| expressions.cast(c, Type::BOOL)).collect();
        if let [holds] = holds[..] {
            return Ok(self.choose(holds, [yes, no]));
        }
        ensure!(yes.0.is_empty() && no.0.is_empty(), Unsupported: "has an effect in a vector's lane");
        let choose =
            |at| expressions.choose(holds[at], vec![lane(&yes.1, at)], vec![lane(&no.1, at)]);
        Ok((0..holds.len()).flat_map(choose).collect())
    }

    /// Each arm has the statements that its values need.
    fn choose(&mut self, condition: Id, arms: [(Vec<Statement>, Vec<Id>); 2]) -> Vec<Id> {
        if arms.iter().all(|(effects, _)| effects.is_empty()) {
            let [(_, yes), (_, no)] = arms;
            return self.kernel.expressions.choose(condition, yes, no);
        }
        let (condition, ty) = (self.settled(condition), self.kernel.expressions[arms[0].1[0]].ty);
        let kernel = &mut self.kernel;
        let cells: Vec<usize> = arms[0].1.iter().map(|_| kernel.cell(Space::Local, ty)).collect();
        let arms = arms.map(|(mut code, values)| {
            code.extend(cells.iter().zip(values).map(|(&cell, value)| kernel.set(cell, value)));
            code
        });
        self.code.push(Statement::If { condition, arms });
        cells.into_iter().map(|cell| kernel.get(cell, ty)).collect()
    }
}
