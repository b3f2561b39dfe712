//! Statements.

use super::graph::Node;
use super::{Exits, Reader, axis};
use crate::Result;
use crate::tvm::expressions::{Binary, Id, Op};
use crate::tvm::ir::{Loop, Space, Statement, Type};

/// A deeper expression is bound to a variable, so that chains of them don't add up.
const MAX_SUBSTITUTED_DEPTH: u32 = 64;
/// A loop that indexes local memory is unrolled up to this many stores, for then that memory can be
/// registers.
const MAX_UNROLLED_STORES: u64 = 256;
/// CUDA's limit, to which the adapter holds a launch.
const MAX_BLOCKS: u32 = i32::MAX as u32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exit {
    Continue,
    Break,
    Return,
}

impl Reader<'_> {
    pub(super) fn block(&mut self, node: Node) -> Result<Vec<Statement>> {
        Ok(self.apart(|reader| reader.statement(node))?.0)
    }

    fn statement(&mut self, node: Node) -> Result<()> {
        self.nested(|reader| match node.kind() {
            "SeqStmt" => reader.sequence(&node.children(0)),
            "Launch" => reader.launch(node),
            "AttrStmt" if node.text(0) == "reduce_scope" => {
                let steps = reader.block(node.child(1)?)?;
                let steps = reader.exchanges.reduction(&mut reader.kernel, steps);
                reader.code.extend(steps);
                Ok(())
            }
            "AttrStmt" => reader.statement(node.child(1)?),
            "Bind" => reader.bind(node.child(0)?, node.child(1)?),
            "Allocate" => reader.allocate(node),
            "Declare" => reader.declare(node),
            "Store" => {
                reader.store([node.child(0)?, node.child(1)?], node.children(2), node.optional(3))
            }
            "IfThenElse" => reader.condition(node),
            "For" => reader.counted_loop(node),
            "While" => reader.open_loop(node),
            "Break" => reader.exit(Exit::Break),
            "Continue" => reader.exit(Exit::Continue),
            "Return" => reader.exit(Exit::Return),
            "Evaluate" => reader.effect(node.child(0)?),
            // TVM's own generator drops assertions too.
            "AssertStmt" => Ok(()),
            other => bail!(Unsupported: "has a statement of the kind {other}"),
        })
    }

    fn sequence(&mut self, nodes: &[Node]) -> Result<()> {
        for (at, &node) in nodes.iter().enumerate() {
            let earlier = self.exited.take();
            self.statement(node)?;
            let Some(level) = self.exited else {
                self.exited = earlier;
                continue;
            };
            let rest =
                |reader: &mut Self| reader.nested(|reader| reader.sequence(&nodes[at + 1..]));
            let (rest, ()) = self.apart(rest)?;
            let goes_on = self.is_clear(self.exits.last().and_then(|exits| exits.skips));
            self.code.push(Statement::guarded(goes_on, rest));
            self.exited = [self.exited, earlier, Some(level)].into_iter().flatten().min();
            break;
        }
        Ok(())
    }

    fn launch(&mut self, node: Node) -> Result<()> {
        let ((is_thread, axis), variable) = (axis(node.text(0))?, node.child(1)?);
        let (op, count) = match is_thread {
            true => (Op::Thread(axis), self.kernel.workgroup[axis]),
            false => (Op::Block(axis), node.child(2)?.text(0).parse().unwrap_or(MAX_BLOCKS)),
        };
        let (ty, _) = self.type_of(variable)?;
        let index = self.kernel.expressions.position(op, count.clamp(1, MAX_BLOCKS));
        let index = self.kernel.expressions.cast(index, ty);
        self.define(variable, vec![index]);
        self.statement(node.child(3)?)
    }

    pub(super) fn bind(&mut self, variable: Node, value: Node) -> Result<()> {
        if variable.is_pointer() {
            let mut pointer = self.pointer(value)?;
            pointer.offset = pointer.offset.map(|(count, bytes)| (self.settled(count), bytes));
            self.define_pointer(variable, pointer);
            return Ok(());
        }
        let mut values = self.value(value)?;
        let mut all = values.iter().map(|&value| &self.kernel.expressions[value]);
        if all.any(|value| value.reads || value.depth > MAX_SUBSTITUTED_DEPTH) {
            values = self.kernel.bind(values, &mut self.code);
        }
        self.define(variable, values);
        Ok(())
    }

    /// The value as it is now, whatever is stored later.
    pub(super) fn settled(&mut self, value: Id) -> Id {
        match self.kernel.expressions[value].reads {
            true => self.kernel.bind_one(value, &mut self.code),
            false => value,
        }
    }

    pub(super) fn predicate(&mut self, node: Node) -> Result<Id> {
        let value = self.scalar(node)?;
        Ok(self.kernel.expressions.cast(value, Type::BOOL))
    }

    fn condition(&mut self, node: Node) -> Result<()> {
        let condition = self.predicate(node.child(0)?)?;
        let condition = self.settled(condition);
        let yes = self.block(node.child(1)?)?;
        let no = node.optional(2).map(|arm| self.block(arm)).transpose()?.unwrap_or_default();
        self.code.push(Statement::If { condition, arms: [yes, no] });
        Ok(())
    }

    fn counted_loop(&mut self, node: Node) -> Result<()> {
        let variable = node.child(0)?;
        let (ty, _) = self.type_of(variable)?;
        let mut bounds = [self.kernel.expressions.integer(ty, 1); 3];
        for (field, bound) in bounds.iter_mut().enumerate() {
            let Some(given) = node.optional(field + 1) else { continue };
            let value = self.scalar(given)?;
            let value = self.kernel.expressions.cast(value, ty);
            *bound = self.settled(value);
        }
        let ([start, extent, step], depth) = (bounds, self.exits.len() as u32);
        let expressions = &mut self.kernel.expressions;
        let end = expressions.binary(Binary::Add, start, extent);
        let counter = expressions.counter([start, end, step], depth);
        let condition = expressions.binary(Binary::Less, counter, end);
        let (turns, bit) = (expressions.known(extent), expressions[counter].loops);
        self.define(variable, vec![counter]);

        let before = std::mem::take(&mut self.stores);
        self.indexing &= !bit;
        let (body, condition) =
            self.loop_body(condition, |reader| reader.statement(node.child(4)?))?;
        let stores = turns.map(|turns| self.stores.saturating_mul(turns as u64));
        let is_small = stores.is_some_and(|stores| stores <= MAX_UNROLLED_STORES);
        let is_asked = node.text(5) == "unrolled" && turns.is_some();
        let unroll = is_asked || is_small && self.indexing & bit != 0;
        self.stores = before.saturating_add(stores.filter(|_| unroll).unwrap_or(self.stores));
        self.code.push(Statement::Loop(Loop { counter, start, step, condition, unroll, body }));
        Ok(())
    }

    fn open_loop(&mut self, node: Node) -> Result<()> {
        let (mut test, mut condition) = self.apart(|reader| reader.predicate(node.child(0)?))?;
        if !test.is_empty() || self.kernel.expressions[condition].reads_shared {
            let holds = self.kernel.cell(Space::Local, Type::BOOL);
            test.push(self.kernel.set(holds, condition));
            condition = self.kernel.get(holds, Type::BOOL);
            self.code.extend(test.clone());
        }
        let (mut body, goes_on) =
            self.loop_body(condition, |reader| reader.statement(node.child(1)?))?;
        match goes_on == condition {
            true => body.extend(test),
            false => body.push(Statement::guarded(goes_on, test)),
        }
        self.code.push(self.kernel.repeat(goes_on, body));
        Ok(())
    }

    /// Gives the body, and the condition with the loop's exits in it.
    fn loop_body(
        &mut self,
        mut condition: Id,
        read: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<(Vec<Statement>, Id)> {
        self.exits.push(Exits::default());
        let (rest, ()) = self.apart(read)?;
        let exits = self.exits.pop().unwrap_or_default();
        self.exited = self.exited.filter(|&level| level < self.exits.len());
        if exits.ends.is_some() {
            let (goes_on, start) = (self.is_clear(exits.ends), self.cleared(exits.ends));
            condition = self.kernel.expressions.only_if(goes_on, vec![condition])[0];
            self.code.extend(start);
        }
        let mut body = self.cleared(exits.skips);
        body.extend(rest);
        Ok((body, condition))
    }

    pub(super) fn exit(&mut self, exit: Exit) -> Result<()> {
        let level = if exit == Exit::Return { 0 } else { self.exits.len() - 1 };
        ensure!(level > 0 || exit == Exit::Return, "has a break or continue outside any loop");
        let (kernel, yes) = (&mut self.kernel, Op::Constant(1));
        let yes = kernel.expressions.add(Type::BOOL, yes);
        for Exits { skips, ends } in &mut self.exits[level..] {
            for flag in
                [Some(skips), (exit != Exit::Continue).then_some(ends)].into_iter().flatten()
            {
                let flag = *flag.get_or_insert_with(|| kernel.cell(Space::Local, Type::BOOL));
                self.code.push(kernel.set(flag, yes));
            }
        }
        self.exited = Some(self.exited.map_or(level, |other| other.min(level)));
        Ok(())
    }

    fn is_clear(&mut self, flag: Option<usize>) -> Id {
        let Some(flag) = flag else { return self.kernel.expressions.integer(Type::BOOL, 1) };
        let is_set = self.kernel.get(flag, Type::BOOL);
        self.kernel.expressions.not(is_set)
    }

    pub(super) fn cleared(&mut self, flag: Option<usize>) -> Vec<Statement> {
        let no = self.kernel.expressions.integer(Type::BOOL, 0);
        flag.map(|flag| self.kernel.set(flag, no)).into_iter().collect()
    }
}
