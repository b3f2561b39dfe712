//! Writes a [`Kernel`] as SPIR-V.

mod atomics;
mod math;
mod matrices;
mod memories;
mod values;

use std::cell::{Cell, RefCell};

use rspirv::dr::Operand;
use rspirv::spirv::{
    BuiltIn, Capability, Decoration, MemorySemantics, Op as Spirv, Scope, StorageClass, Word,
};
use rustc_hash::FxHashMap;

use super::expressions::{Id, Op};
use super::ir::{Atomic, Kernel, Loop, Space, Statement, Type};
use super::target::Target;
use crate::Result;
use crate::builder::{Builder, Scalar, Value};
use crate::spirv::ir::{ids, plain};
pub(super) use math::arity;
use memories::Memories;

/// Each scalar argument has a slot of this size, and lies in its first bytes.
pub const SLOT_BYTES: usize = 8;
/// TVM's runtime passes more than these in a uniform buffer, at the binding after the buffers.
pub const PUSHED_SCALARS: usize = 16;

pub(super) struct Lowered {
    pub code: Vec<u32>,
    /// It needs no optional type.
    pub is_plain: bool,
}

struct Lowering<'b> {
    builder: &'b Builder,
    kernel: &'b Kernel,
    target: &'b Target,
    memories: Memories<'b>,
    scalars: Vec<Value<'b>>,
    /// Drivers cut a row into subgroups in its order, but may cut a plane into tiles.
    in_one_row: bool,
    /// The expressions that are computed in this block or one around it, each with its `writes`.
    known: RefCell<FxHashMap<Id, (Vec<Value<'b>>, u64)>>,
    /// Their ids, the innermost block's last.
    order: RefCell<Vec<Id>>,
    /// Goes up whenever memory may have changed.
    writes: Cell<u64>,
    /// A variable was used outside the block that binds it.
    is_unbound: Cell<bool>,
    /// The operands of each float division, by its result.
    quotients: RefCell<FxHashMap<Word, [Value<'b>; 2]>>,
}

pub(super) fn lower(name: &str, kernel: &Kernel, target: &Target) -> Result<Lowered> {
    let builder = Builder::new();
    let has = |test: fn(&Statement) -> bool| kernel.body.iter().any(|each| each.any(&test));
    let has_matrices = has(|each| matches!(each, Statement::Matrix { .. }));
    let in_one_row = has_matrices || has(|each| matches!(each, Statement::Shuffle { .. }));
    if has_matrices {
        target.require("supports_cooperative_matrix", "cooperative matrices")?;
        builder.require(Capability::CooperativeMatrixKHR, "SPV_KHR_cooperative_matrix");
        builder.require(Capability::VulkanMemoryModel, "SPV_KHR_vulkan_memory_model");
    }
    let lowering = Lowering {
        builder: &builder,
        kernel,
        target,
        memories: Memories::declare(&builder, kernel, target, has_matrices)?,
        scalars: scalars(&builder, kernel),
        in_one_row,
        known: RefCell::default(),
        order: RefCell::default(),
        writes: Cell::new(0),
        is_unbound: Cell::new(false),
        quotients: RefCell::default(),
    };
    lowering.sequence(&kernel.body);
    ensure!(!lowering.is_unbound.get(), "uses a variable outside its scope");
    drop(lowering);

    let types = [(Scalar::U64, "int64"), (Scalar::F16, "float16"), (Scalar::F64, "float64")];
    for (_, name) in types.into_iter().filter(|each| builder.uses(each.0)) {
        target.require(&format!("supports_{name}"), name)?;
    }
    let mut accesses = kernel.memories.iter().flat_map(|memory| &memory.accesses);
    let is_plain = !builder.uses(Scalar::U64) && accesses.all(|access| access.0.bits >= 32);
    let workgroup = if in_one_row { [kernel.threads(), 1, 1] } else { kernel.workgroup };
    Ok(Lowered { code: builder.finish(name, workgroup), is_plain })
}

fn scalars<'b>(builder: &'b Builder, kernel: &Kernel) -> Vec<Value<'b>> {
    let types: Vec<Scalar> = kernel.scalars.iter().map(|&ty| values::holding(ty)).collect();
    let members: Vec<Word> = types.iter().map(|&ty| builder.type_id(ty)).collect();
    let is_pushed = types.len() <= PUSHED_SCALARS;
    let class = if is_pushed { StorageClass::PushConstant } else { StorageClass::Uniform };
    let variable = builder.emit(|emit| {
        let block = emit.declare(Spirv::TypeStruct, None, ids(&members));
        emit.decorate(block, Decoration::Block, None);
        for member in 0..members.len() as u32 {
            let offset = [Decoration::Offset.into(), (member * SLOT_BYTES as u32).into()];
            let operands = [[Operand::IdRef(block), member.into()], offset].concat();
            emit.annotations.push(plain(Spirv::MemberDecorate, operands));
        }
        let pointer = emit.pointer_type(class, block);
        let variable = emit.variable(class, pointer);
        if !is_pushed {
            emit.bind(variable, kernel.buffers() as u32);
        }
        variable
    });
    let load = |member: usize| {
        let pointer = builder.emit(|emit| {
            let (ty, index) =
                (emit.pointer_type(class, members[member]), emit.uint(32, member as i64));
            emit.op(Spirv::AccessChain, ty, &[variable, index])
        });
        builder.raw(Spirv::Load, types[member], ids(&[pointer]))
    };
    (0..types.len()).map(load).collect()
}

impl<'b> Lowering<'b> {
    /// Runs `work` for a block whose values later code can't see.
    fn scoped<T>(&self, work: impl FnOnce() -> T) -> T {
        let outer = self.order.borrow().len();
        let result = work();
        for id in self.order.borrow_mut().drain(outer..) {
            self.known.borrow_mut().remove(&id);
        }
        result
    }

    fn remember(&self, id: Id, values: Vec<Value<'b>>) {
        self.known.borrow_mut().insert(id, (values, self.writes.get()));
        self.order.borrow_mut().push(id);
    }

    fn note_write(&self) {
        self.writes.set(self.writes.get() + 1);
    }

    /// All the values of a `Load` or a `Choice`, or the one of another expression.
    fn values(&self, id: Id) -> Vec<Value<'b>> {
        let expression = &self.kernel.expressions[id];
        if let Some((values, writes)) = self.known.borrow().get(&id)
            && (!expression.reads || *writes == self.writes.get())
        {
            return values.clone();
        }
        let values = match &expression.op {
            &Op::Load { memory, index, lanes, .. } => {
                self.load(memory, self.value(index), expression.ty, lanes)
            }
            Op::Choice(condition, [yes, no]) => {
                self.builder.branch(self.value(*condition), |holds| {
                    let pairs = yes.iter().zip(no);
                    let take = |(&yes, &no)| {
                        self.value_in(
                            if holds { yes } else { no },
                            self.held(yes).max(self.held(no)),
                        )
                    };
                    self.scoped(|| pairs.map(take).collect())
                })
            }
            _ => vec![self.compute(id)],
        };
        self.remember(id, values.clone());
        values
    }

    fn value(&self, id: Id) -> Value<'b> {
        self.values(id)[0]
    }

    fn sequence(&self, list: &[Statement]) {
        self.scoped(|| list.iter().for_each(|statement| self.statement(statement)));
    }

    fn statement(&self, statement: &Statement) {
        match statement {
            Statement::Bind { variables, values } => {
                for (&variable, &value) in variables.iter().zip(values) {
                    self.remember(variable, vec![self.value_in(value, self.held(variable))]);
                }
                return;
            }
            Statement::Store(parts) => {
                let inputs = parts.iter().map(|(place, values)| {
                    let computed: Vec<_> = values.iter().map(|&value| self.whole(value)).collect();
                    (
                        place.memory,
                        self.value(place.index),
                        self.kernel.expressions[values[0]].ty,
                        computed,
                    )
                });
                for (memory, index, ty, values) in inputs.collect::<Vec<_>>() {
                    self.store(memory, index, ty, &values);
                }
            }
            Statement::Atomic { op, place, operands, result } => {
                let (ty, index) =
                    (self.kernel.expressions[operands[0]].ty, self.value(place.index));
                let operands: Vec<_> = operands.iter().map(|&value| self.whole(value)).collect();
                let old = atomics::apply(&self.memories, *op, (place.memory, index), ty, &operands);
                self.memories.store(*result, self.builder.word(0u32), ty, &[old]);
            }
            &Statement::Shuffle { value, thread, result } => {
                let ty = self.kernel.expressions[value].ty;
                let bits = values::to_bits(self.whole(value), ty);
                let words = bits.split(bits.ty.bits(), 32).into_iter();
                let words: Vec<_> =
                    words.map(|word| self.shuffle(word, self.value(thread))).collect();
                let taken = values::from_bits(Value::join(&words, 32), ty);
                self.memories.store(result, self.builder.word(0u32), ty, &[taken]);
            }
            Statement::Matrix { shape, op } => self.matrix(*shape, op),
            Statement::Barrier => self.barrier(),
            Statement::If { condition, arms } => {
                self.builder.branch(self.value(*condition), |holds| {
                    self.sequence(&arms[usize::from(!holds)]);
                    Vec::new()
                });
            }
            Statement::Loop(each) => self.repeat(each),
        }
        self.note_write();
    }

    fn is_on_words(&self, memory: usize, ty: Type) -> bool {
        self.memories.space(memory) == Space::Buffer && self.target.needs_words(ty)
    }

    fn load(&self, memory: usize, index: Value<'b>, ty: Type, lanes: u32) -> Vec<Value<'b>> {
        if !self.is_on_words(memory, ty) {
            return self.memories.load(memory, index, ty, lanes);
        }
        let per_word = u64::from(32 / ty.bits);
        let element = |index: Value<'b>| {
            let word = self.memories.load(memory, index / per_word, Type::WORD, 1)[0];
            let shift = (index % per_word).resize(Scalar::U32) * u64::from(ty.bits);
            values::from_bits(word >> shift, ty)
        };
        (0..lanes.into()).map(|lane: u64| element(index + lane)).collect()
    }

    /// Other threads may write the rest of a word meanwhile.
    fn store(&self, memory: usize, index: Value<'b>, ty: Type, values: &[Value<'b>]) {
        if !self.is_on_words(memory, ty) {
            return self.memories.store(memory, index, ty, values);
        }
        for (lane, &value) in (0u64..).zip(values) {
            atomics::apply(&self.memories, Atomic::Exchange, (memory, index + lane), ty, &[value]);
        }
    }

    fn repeat(&self, each: &Loop) {
        let [start, step] =
            [each.start, each.step].map(|id| self.value_in(id, self.held(each.counter)));
        self.note_write();
        let test = |counter| {
            self.remember(each.counter, vec![counter]);
            self.value(each.condition)
        };
        self.scoped(|| {
            self.builder.count([start, step], each.unroll, test, || self.sequence(&each.body))
        });
    }

    fn scope(&self, scope: Scope) -> Operand {
        Operand::IdScope(self.builder.word(scope as u32).id())
    }

    fn barrier(&self) {
        let mut memories = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
        let mut buffers = self.kernel.memories.iter().filter(|each| each.space == Space::Buffer);
        memories.set(MemorySemantics::UNIFORM_MEMORY, buffers.any(|each| each.coherent));
        let memories = Operand::IdMemorySemantics(self.builder.word(memories.bits()).id());
        let all = self.scope(Scope::Workgroup);
        self.builder.effect(Spirv::ControlBarrier, vec![all.clone(), all, memories]);
    }

    fn subgroup_size(&self) -> Value<'b> {
        self.builder.require(Capability::GroupNonUniform, "");
        self.builder.built_in(BuiltIn::SubgroupSize, None)
    }

    /// Intel's drivers may state a size that their subgroups don't reach, which their number shows.
    fn in_subgroups(&self, width: u32) -> Value<'b> {
        let (size, count) =
            (self.subgroup_size(), self.builder.built_in(BuiltIn::NumSubgroups, None));
        size.ge(u64::from(width)) & ((count - 1) * size).lt(u64::from(self.kernel.threads()))
    }

    fn shuffle(&self, word: Value<'b>, thread: Value<'b>) -> Value<'b> {
        self.builder.require(Capability::GroupNonUniformShuffle, "");
        let inputs = ids(&[word.id(), (thread & (self.subgroup_size() - 1)).id()]);
        let operands = [vec![self.scope(Scope::Subgroup)], inputs].concat();
        self.builder.raw(Spirv::GroupNonUniformShuffle, Scalar::U32, operands)
    }

    fn thread(&self, axis: usize) -> Value<'b> {
        if !self.in_one_row {
            return self.builder.built_in(BuiltIn::LocalInvocationId, Some(axis));
        }
        let sizes = self.kernel.workgroup.map(u64::from);
        let index = self.builder.built_in(BuiltIn::LocalInvocationIndex, None);
        index / sizes[..axis].iter().product::<u64>() % sizes[axis]
    }
}
