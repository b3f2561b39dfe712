//! Where each register's value is kept: in the id that made it, or else in a variable.

use crate::builder::{Builder, Scalar, Value, Variable};
use crate::ptx::ir::{Node, Register, Registers, Type};

#[derive(Clone, Copy)]
enum Slot<'b> {
    Value(Value<'b>),
    Variable(Variable<'b>),
}

pub(super) struct Slots<'b> {
    slots: Vec<Slot<'b>>,
    registers: &'b Registers,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Unset,
    /// Set once, on every way to here.
    Set,
    /// Set once, in an arm or a loop that has ended.
    Over,
    Varying,
}

fn follow(nodes: &[Node], lives: &mut [Life], last_read: Option<Register>) {
    let mut set = Vec::new();
    let read = |lives: &mut [Life], register: Register| {
        if lives[register.index()] != Life::Set {
            lives[register.index()] = Life::Varying;
        }
    };
    for node in nodes {
        match node {
            Node::Instruction(each) => {
                each.registers_read().for_each(|register| read(lives, register));
                for &result in &each.results {
                    let life = &mut lives[result.index()];
                    *life = if *life == Life::Unset { Life::Set } else { Life::Varying };
                    set.push(result);
                }
            }
            Node::If { condition, arms, .. } => {
                read(lives, condition.predicate);
                for arm in arms {
                    follow(arm, lives, None);
                }
            }
            Node::Loop { body, again, .. } => follow(body, lives, Some(*again)),
        }
    }
    last_read.into_iter().for_each(|register| read(lives, register));
    for register in set {
        if lives[register.index()] == Life::Set {
            lives[register.index()] = Life::Over;
        }
    }
}

impl<'b> Slots<'b> {
    pub(super) fn new(builder: &'b Builder, nodes: &[Node], registers: &'b Registers) -> Self {
        let mut lives = vec![Life::Unset; registers.count()];
        follow(nodes, &mut lives, None);
        let slot = |(life, &bits): (Life, &u8)| match (life, Scalar::holding(bits.into())) {
            (Life::Varying, ty) => Slot::Variable(builder.variable(ty)),
            (_, ty) => Slot::Value(builder.constant(ty, 0)),
        };
        Self { slots: lives.into_iter().zip(&registers.0).map(slot).collect(), registers }
    }

    pub(super) fn get(&self, register: Register) -> Value<'b> {
        match self.slots[register.index()] {
            Slot::Value(value) => value,
            Slot::Variable(variable) => variable.get(),
        }
    }

    /// A register that is wider than the value's type gets its sign, or zeros, above it.
    pub(super) fn set(&mut self, register: Register, value: Value<'b>, ty: Type) {
        let bits = self.registers.bits(register);
        let value = match value.ty != Scalar::Bool && bits > ty.bits {
            true => value.extend(ty.bits, ty.is_signed(), Scalar::holding(bits)),
            false => value.resize(Scalar::holding(bits)),
        };
        match &mut self.slots[register.index()] {
            Slot::Value(slot) => *slot = value,
            Slot::Variable(variable) => variable.set(value),
        }
    }
}
