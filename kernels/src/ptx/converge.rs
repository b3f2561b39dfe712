//! Brings every thread of a workgroup to each instruction that waits for the others.
//!
//! In CUDA a thread that has ended holds up no barrier, and a warp needs no other. Vulkan's barriers
//! need all threads. So around such an instruction, a condition that threads may disagree on becomes
//! a flag that guards the rest of the code, and a loop runs until its last thread is done.

use super::ir::{
    Condition, Input, Instruction, IntegerOp, Node, Op, Register, Registers, Type, each_instruction,
};

pub(super) struct Converge<'a> {
    pub registers: &'a mut Registers,
    /// Whether an instruction waits for the whole workgroup.
    pub waits: &'a dyn Fn(&Op) -> bool,
}

impl Converge<'_> {
    /// All threads run the result. Those for which `active` is clear have no effect in it.
    pub(super) fn sequence(&mut self, nodes: Vec<Node>, active: Option<Register>) -> Vec<Node> {
        let (mut done, mut plain) = (Vec::new(), Vec::new());
        let flush = |done: &mut Vec<Node>, plain: &mut Vec<Node>| match active {
            Some(active) if !plain.is_empty() => {
                done.push(Node::guarded(active, std::mem::take(plain)))
            }
            _ => done.append(plain),
        };
        for mut node in nodes {
            let mut waits = false;
            each_instruction(std::slice::from_ref(&node), &mut |each| {
                waits |= (self.waits)(&each.op)
            });
            if !waits {
                plain.push(node);
                continue;
            }
            flush(&mut done, &mut plain);
            match (node, active) {
                (Node::Instruction(mut each), Some(active)) => {
                    each.inputs.push(active.into());
                    for result in &mut each.results {
                        let bits = self.registers.bits(*result);
                        let kept = std::mem::replace(result, self.registers.add(bits));
                        let ty = Type::unsigned(bits);
                        plain.push(
                            Instruction::new(Op::Move, ty, &[kept], &[(*result).into()], each.at)
                                .into(),
                        );
                    }
                    done.push(each.into());
                }
                (Node::If { condition, uniform, arms }, _) if !uniform || active.is_some() => {
                    // Both first, since an arm may change the condition.
                    let flags = [condition, condition.negated()]
                        .map(|taken| self.both(taken, active, &mut done));
                    for (arm, flag) in arms.into_iter().zip(flags) {
                        done.extend(self.sequence(arm, Some(flag)));
                    }
                }
                (Node::Loop { body, again, uniform }, _) if !uniform || active.is_some() => {
                    let (inside, any) = (self.registers.add(1), self.registers.add(1));
                    let enters = active.map_or(Input::Constant(1), Input::from);
                    done.push(Instruction::logic(Op::Move, inside, &[enters]).into());
                    let mut body = self.sequence(body, Some(inside));
                    let stays = self.both(Condition::on(again), Some(inside), &mut body);
                    body.push(Instruction::logic(Op::Move, inside, &[stays.into()]).into());
                    body.push(Instruction::logic(Op::Any, any, &[stays.into()]).into());
                    done.push(Node::Loop { body, again: any, uniform: true });
                }
                (uniform, _) => {
                    node = uniform;
                    for child in node.children_mut() {
                        *child = self.sequence(std::mem::take(child), None);
                    }
                    done.push(node);
                }
            }
        }
        flush(&mut done, &mut plain);
        done
    }

    fn both(
        &mut self,
        condition: Condition,
        active: Option<Register>,
        code: &mut Vec<Node>,
    ) -> Register {
        let holds = self.registers.add(1);
        code.push(condition.into_register(holds).into());
        let Some(active) = active else { return holds };
        let both = self.registers.add(1);
        code.push(
            Instruction::logic(Op::Integer(IntegerOp::And), both, &[holds.into(), active.into()])
                .into(),
        );
        both
    }
}
