//! Brings every thread of a workgroup to each barrier and shuffle, as Vulkan demands.
//!
//! Around one, a condition that threads may disagree on becomes a flag that guards the other
//! statements, and such a loop runs until its last thread is done.

use super::expressions::{Binary, Id, Op};
use super::ir::{Atomic, Kernel, Loop, Space, Statement, Type};

pub(super) fn converge(kernel: &mut Kernel) {
    let body = std::mem::take(&mut kernel.body);
    kernel.body = match body.iter().any(Statement::waits) {
        true => Converge { varies: Variation::of(kernel, &body), kernel }.sequence(body, None),
        false => body,
    };
}

/// What may differ between the threads of a workgroup.
struct Variation {
    expressions: Vec<bool>,
    /// Only local ones are marked: threads that read one place of another memory agree.
    memories: Vec<bool>,
    grew: bool,
}

impl Variation {
    fn of(kernel: &Kernel, body: &[Statement]) -> Vec<bool> {
        let (expressions, memories) = (kernel.expressions.len(), kernel.memories.len());
        let mut found = Self {
            expressions: vec![false; expressions],
            memories: vec![false; memories],
            grew: true,
        };
        while std::mem::take(&mut found.grew) {
            for id in 0..expressions {
                let op = &kernel.expressions[Id(id)].op;
                found.expressions[id] |= found.any(&op.operands())
                    || match *op {
                        Op::Thread(_) | Op::ThreadIndex => true,
                        Op::Load { memory, local, .. } => local && found.memories[memory],
                        _ => false,
                    };
            }
            found.statements(kernel, body, false);
        }
        found.expressions
    }

    fn any(&self, ids: &[Id]) -> bool {
        ids.iter().any(|id| self.expressions[id.0])
    }

    fn mark(&mut self, id: Id, varies: bool) {
        self.grew |= varies && !std::mem::replace(&mut self.expressions[id.0], true);
    }

    fn mark_memory(&mut self, memory: usize, varies: bool) {
        self.grew |= varies && !std::mem::replace(&mut self.memories[memory], true);
    }

    /// Where only some threads run, the others read nothing, and so get other values.
    fn statements(&mut self, kernel: &Kernel, list: &[Statement], only_some: bool) {
        let reads = |id: Id| only_some && kernel.expressions[id].reads;
        for statement in list {
            match statement {
                Statement::Bind { variables, values } => {
                    for (&variable, &value) in variables.iter().zip(values) {
                        self.mark(variable, self.any(&[value]) || values.iter().any(|&v| reads(v)));
                    }
                }
                Statement::Store(parts) => {
                    for (place, values) in parts {
                        let varies = only_some || self.any(values) || self.any(&[place.index]);
                        self.mark_memory(place.memory, varies);
                    }
                }
                &Statement::Atomic { result, .. } | &Statement::Shuffle { result, .. } => {
                    self.mark_memory(result, true)
                }
                Statement::If { condition, arms } => {
                    let only_some = only_some || self.any(&[*condition]);
                    arms.iter().for_each(|arm| self.statements(kernel, arm, only_some));
                }
                Statement::Loop(each) => {
                    self.mark(each.counter, self.any(&[each.start, each.step]));
                    // Threads that skip the body would never end the loop.
                    self.mark(each.condition, reads(each.condition));
                    self.statements(kernel, &each.body, only_some || self.any(&[each.condition]));
                }
                Statement::Matrix { .. } | Statement::Barrier => {}
            }
        }
    }
}

struct Converge<'a> {
    kernel: &'a mut Kernel,
    varies: Vec<bool>,
}

impl Converge<'_> {
    /// All threads run the result. Those for which `active` is false have no effect in it.
    fn sequence(&mut self, list: Vec<Statement>, active: Option<Id>) -> Vec<Statement> {
        let mut done = Vec::new();
        for statement in list {
            match (statement, active) {
                (Statement::Bind { variables, mut values }, Some(active)) => {
                    if values.iter().any(|&value| self.kernel.expressions[value].reads) {
                        values = self.kernel.expressions.only_if(active, values);
                    }
                    done.push(Statement::Bind { variables, values });
                }
                (statement, _) if !statement.waits() => match (active, done.last_mut()) {
                    (None, _) => done.push(statement),
                    (Some(active), Some(Statement::If { condition, arms }))
                        if *condition == active =>
                    {
                        arms[0].push(statement)
                    }
                    (Some(active), _) => done.push(Statement::guarded(active, vec![statement])),
                },
                (Statement::If { condition, arms }, _) if self.varies[condition.0] => {
                    // Both first, since an arm may change the condition.
                    let fails = self.kernel.expressions.not(condition);
                    let flags = [condition, fails].map(|taken| self.both(active, taken, &mut done));
                    for (arm, flag) in arms.into_iter().zip(flags) {
                        done.extend(self.sequence(arm, Some(flag)));
                    }
                }
                (Statement::If { condition, arms }, _) => done.push(Statement::If {
                    condition,
                    arms: arms.map(|arm| self.sequence(arm, active)),
                }),
                (Statement::Loop(each), _) if self.varies[each.condition.0] => {
                    self.polled(each, active, &mut done)
                }
                (Statement::Loop(each), _) => done
                    .push(Statement::Loop(Loop { body: self.sequence(each.body, active), ..each })),
                (wait, _) => done.push(wait),
            }
        }
        done
    }

    fn both(&mut self, active: Option<Id>, condition: Id, code: &mut Vec<Statement>) -> Id {
        let holds = match active {
            Some(active) => self.kernel.expressions.only_if(active, vec![condition])[0],
            None => condition,
        };
        self.kernel.bind_one(holds, code)
    }

    /// Before each turn, the threads learn through shared memory whether any of them takes it.
    fn polled(&mut self, each: Loop, active: Option<Id>, code: &mut Vec<Statement>) {
        let kernel = &mut *self.kernel;
        let [inside, again] = [(); 2].map(|()| kernel.cell(Space::Local, Type::BOOL));
        let [poll, result] =
            [Space::Shared, Space::Local].map(|space| kernel.cell(space, Type::WORD));
        let yes = kernel.expressions.integer(Type::BOOL, 1);
        code.extend([kernel.set(inside, active.unwrap_or(yes)), kernel.set(again, yes)]);

        let (was_inside, mut body) = (kernel.get(inside, Type::BOOL), Vec::new());
        let stays = self.both(Some(was_inside), each.condition, &mut body);
        let turn = self.sequence(each.body, Some(stays));
        let kernel = &mut *self.kernel;
        let thread = kernel.expressions.position(Op::ThreadIndex, kernel.threads());
        let is_first = kernel.expressions.with(Binary::Equal, thread, 0);
        let [zero, one] = [0, 1].map(|value| kernel.expressions.integer(Type::WORD, value));
        let (place, votes) = (kernel.first(poll), kernel.get(poll, Type::WORD));
        let vote = Statement::Atomic { op: Atomic::Or, place, operands: vec![one], result };
        let (any, condition) =
            (kernel.expressions.cast(votes, Type::BOOL), kernel.get(again, Type::BOOL));
        body.extend([
            kernel.set(inside, stays),
            Statement::guarded(is_first, vec![kernel.set(poll, zero)]),
            Statement::Barrier,
            Statement::guarded(stays, vec![vote]),
            Statement::Barrier,
            kernel.set(again, any),
            Statement::Barrier,
        ]);
        body.extend(turn);
        code.push(Statement::Loop(Loop { condition, body, unroll: false, ..each }));
    }
}
