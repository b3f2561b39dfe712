//! Writes a new kernel in SPIR-V, from typed [`Value`]s and nested closures.

mod extend;
mod floats;
mod halves;
mod prune;
mod value;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use rspirv::binary::Assemble;
use rspirv::dr::{self, Instruction, Operand};
use rspirv::spirv::{
    AddressingModel, BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel,
    FunctionControl, LoopControl, MemoryModel, Op, SelectionControl, StorageClass, Word,
};

use crate::spirv::emit::{Emitter, listed_variables};
use crate::spirv::ir::{Operands, ids, plain};
pub(crate) use floats::{exact_product, exact_sum};
pub(crate) use value::{Scalar, Value};

/// The id of the instruction set `GLSL.std.450`.
const GLSL: Word = 1;

/// Its methods take `&self`, so that their calls can be each other's arguments.
pub(crate) struct Builder(RefCell<State>);

struct State {
    emit: Emitter,
    current: Unfinished,
    functions: Vec<dr::Function>,
    helpers: HashMap<(&'static str, Scalar), (Word, Scalar)>,
    scalars: HashMap<Scalar, Word>,
    built_ins: HashMap<BuiltIn, Word>,
    capabilities: BTreeSet<Capability>,
    extensions: BTreeSet<&'static str>,
    modes: Vec<Vec<Operand>>,
    /// Integers of 64 bits are computed as [`halves`].
    lacks_int64: bool,
}

/// A function whose last block is the emitter's code.
#[derive(Default)]
struct Unfinished {
    variables: Vec<Instruction>,
    blocks: Vec<dr::Block>,
    label: Word,
}

/// A scalar of one thread that may be set often.
#[derive(Clone, Copy)]
pub(crate) struct Variable<'b> {
    builder: &'b Builder,
    id: Word,
    ty: Scalar,
    /// Of a value in halves, `id` holds the low one and this the other.
    high: Option<Word>,
}

impl<'b> Variable<'b> {
    pub(crate) fn get(self) -> Value<'b> {
        let load = |ty, id| self.builder.raw(Op::Load, ty, ids(&[id]));
        match self.high {
            Some(high) => Value::from_halves([self.id, high].map(|id| load(Scalar::U32, id))),
            None => load(self.ty, self.id),
        }
    }

    pub(crate) fn set(self, value: Value) {
        let store = |(id, value): (Word, Value)| {
            self.builder.effect(Op::Store, ids(&[id, value.id()]));
        };
        match self.high {
            Some(high) => [self.id, high].into_iter().zip(value.halves()).for_each(store),
            None => store((self.id, value)),
        }
    }
}

impl State {
    fn end_block(&mut self, op: Op, operands: Vec<Operand>, next: Word) {
        self.emit.code.push(plain(op, operands));
        let label = std::mem::replace(&mut self.current.label, next);
        let label = Some(Instruction::new(Op::Label, None, Some(label), Vec::new()));
        self.current
            .blocks
            .push(dr::Block { label, instructions: std::mem::take(&mut self.emit.code) });
    }

    fn end_function(&mut self, result: Word, parameters: Vec<Instruction>) -> Word {
        let types = [result].into_iter().chain(parameters.iter().map(Operands::result_type));
        let ty = self.emit.share(Op::TypeFunction, None, types.map(Operand::IdRef).collect());
        let (id, Unfinished { variables, mut blocks, .. }) =
            (self.emit.new_id(), std::mem::take(&mut self.current));
        blocks[0].instructions.splice(0..0, variables);
        let operands = vec![FunctionControl::NONE.into(), Operand::IdRef(ty)];
        let def = Some(Instruction::new(Op::Function, Some(result), Some(id), operands));
        let end = Some(plain(Op::FunctionEnd, Vec::new()));
        self.functions.push(dr::Function { def, end, parameters, blocks });
        id
    }
}

impl Builder {
    pub(crate) fn new() -> Self {
        let mut emit = Emitter::new(GLSL + 1);
        let current = Unfinished { label: emit.new_id(), ..Unfinished::default() };
        let (functions, helpers, scalars, built_ins, extensions, modes) = Default::default();
        let capabilities = [Capability::Shader].into();
        Self(RefCell::new(State {
            emit,
            current,
            functions,
            helpers,
            scalars,
            built_ins,
            capabilities,
            extensions,
            modes,
            lacks_int64: false,
        }))
    }

    /// Its code computes integers of 64 bits in words. One that must be whole, as an address or
    /// for an atomic, still [`Self::uses`] the type.
    pub(crate) fn without_int64() -> Self {
        let builder = Self::new();
        builder.0.borrow_mut().lacks_int64 = true;
        builder
    }

    fn has_in_halves(&self, ty: Scalar) -> bool {
        ty == Scalar::U64 && self.0.borrow().lacks_int64
    }

    /// For what has no typed form. `work` may not use the builder.
    pub(crate) fn emit<T>(&self, work: impl FnOnce(&mut Emitter) -> T) -> T {
        work(&mut self.0.borrow_mut().emit)
    }

    /// An empty `extension` stands for none.
    pub(crate) fn require(&self, capability: Capability, extension: &'static str) {
        self.0.borrow_mut().capabilities.insert(capability);
        self.extension(extension);
    }

    pub(crate) fn extension(&self, name: &'static str) {
        self.0.borrow_mut().extensions.extend(Some(name).filter(|name| !name.is_empty()));
    }

    pub(crate) fn mode(&self, mode: ExecutionMode, literals: &[u32]) {
        let literals = literals.iter().map(|&literal| literal.into());
        self.0.borrow_mut().modes.push([mode.into()].into_iter().chain(literals).collect());
    }

    pub(crate) fn uses(&self, ty: Scalar) -> bool {
        self.0.borrow().scalars.contains_key(&ty)
    }

    pub(crate) fn type_id(&self, ty: Scalar) -> Word {
        let State { emit, scalars, capabilities, .. } = &mut *self.0.borrow_mut();
        *scalars.entry(ty).or_insert_with(|| {
            capabilities.extend(ty.capability());
            match ty {
                Scalar::Bool => emit.bool_type(),
                Scalar::U32 | Scalar::U64 => emit.uint_type(ty.bits()),
                _ => emit.share(Op::TypeFloat, None, vec![ty.bits().into()]),
            }
        })
    }

    pub(crate) fn vector_type(&self, lane: Scalar, count: u32) -> Word {
        let operands = vec![Operand::IdRef(self.type_id(lane)), count.into()];
        self.emit(|emit| emit.share(Op::TypeVector, None, operands))
    }

    pub(crate) fn raw(&self, op: Op, ty: Scalar, operands: Vec<Operand>) -> Value<'_> {
        let type_id = self.type_id(ty);
        self.value(self.emit(|emit| emit.instruction(op, type_id, operands)), ty)
    }

    pub(crate) fn op<'b>(&'b self, op: Op, ty: Scalar, inputs: &[Value<'b>]) -> Value<'b> {
        if (self.has_in_halves(ty) || inputs.iter().any(|input| self.has_in_halves(input.ty)))
            && let Some(result) = halves::compute(op, ty, inputs)
        {
            return result;
        }
        self.raw(op, ty, inputs.iter().map(|input| Operand::IdRef(input.id())).collect())
    }

    /// An instruction with no result.
    pub(crate) fn effect(&self, op: Op, operands: Vec<Operand>) {
        self.emit(|emit| emit.code.push(plain(op, operands)));
    }

    pub(crate) fn vector(&self, lanes: &[Value]) -> Word {
        let ty = self.vector_type(lanes[0].ty, lanes.len() as u32);
        let lanes: Vec<_> = lanes.iter().map(|lane| lane.id()).collect();
        self.emit(|emit| emit.op(Op::CompositeConstruct, ty, &lanes))
    }

    pub(crate) fn lane(&self, vector: Word, ty: Scalar, index: u32) -> Value<'_> {
        self.raw(Op::CompositeExtract, ty, vec![Operand::IdRef(vector), index.into()])
    }

    /// A built-in of 32 bits, or with `axis` one of three.
    pub(crate) fn built_in(&self, which: BuiltIn, axis: Option<usize>) -> Value<'_> {
        let ty = if axis.is_some() {
            self.vector_type(Scalar::U32, 3)
        } else {
            self.type_id(Scalar::U32)
        };
        let loaded = {
            let State { emit, built_ins, .. } = &mut *self.0.borrow_mut();
            let variable = *built_ins.entry(which).or_insert_with(|| {
                let pointer = emit.pointer_type(StorageClass::Input, ty);
                let variable = emit.variable(StorageClass::Input, pointer);
                let operands =
                    vec![Operand::IdRef(variable), Decoration::BuiltIn.into(), which.into()];
                emit.annotations.push(plain(Op::Decorate, operands));
                variable
            });
            emit.op(Op::Load, ty, &[variable])
        };
        axis.map_or(self.value(loaded, Scalar::U32), |axis| {
            self.lane(loaded, Scalar::U32, axis as u32)
        })
    }

    /// A variable of the current function, of any type.
    pub(crate) fn local(&self, ty: Word, initial: Option<Word>) -> Word {
        let State { emit, current, .. } = &mut *self.0.borrow_mut();
        let (pointer, id) = (emit.pointer_type(StorageClass::Function, ty), emit.new_id());
        let operands =
            [StorageClass::Function.into()].into_iter().chain(initial.map(Operand::IdRef));
        current.variables.push(Instruction::new(
            Op::Variable,
            Some(pointer),
            Some(id),
            operands.collect(),
        ));
        id
    }

    /// It holds 0 when its function starts.
    pub(crate) fn variable(&self, ty: Scalar) -> Variable<'_> {
        let local = |ty| self.local(self.type_id(ty), Some(self.constant(ty, 0).id()));
        let high = self.has_in_halves(ty).then(|| local(Scalar::U32));
        Variable { builder: self, id: local(high.map_or(ty, |_| Scalar::U32)), ty, high }
    }

    fn labels<const N: usize>(&self) -> [Word; N] {
        self.emit(|emit| [(); N].map(|()| emit.new_id()))
    }

    /// Ends the block with a jump, goes on in `next`, and gives the label of the one that ended.
    fn jump(&self, target: Word, next: Word) -> Word {
        let state = &mut *self.0.borrow_mut();
        let label = state.current.label;
        state.end_block(Op::Branch, ids(&[target]), next);
        label
    }

    /// Calls `arm` to write the code for when the condition holds, and again for when it doesn't.
    /// Both give values of the same types, and the result is those of the arm that runs.
    pub(crate) fn branch<'b>(
        &'b self,
        condition: Value,
        mut arm: impl FnMut(bool) -> Vec<Value<'b>>,
    ) -> Vec<Value<'b>> {
        let [yes, no, merge] = self.labels();
        let operands = ids(&[condition.id(), yes, no]);
        self.effect(Op::SelectionMerge, vec![Operand::IdRef(merge), SelectionControl::NONE.into()]);
        self.0.borrow_mut().end_block(Op::BranchConditional, operands, yes);
        let (first, from_first) = (arm(true), self.jump(merge, no));
        let (second, from_second) = (arm(false), self.jump(merge, merge));
        let phi = |a: Value, b: Value| {
            self.raw(Op::Phi, a.ty, ids(&[a.id(), from_first, b.id(), from_second]))
        };
        let join = |(&a, &b): (&Value, &Value)| match self.has_in_halves(a.ty) {
            true => Value::from_halves([0, 1].map(|half| phi(a.halves()[half], b.halves()[half]))),
            false => phi(a, b),
        };
        first.iter().zip(&second).map(join).collect()
    }

    pub(crate) fn when(&self, condition: Value, mut body: impl FnMut()) {
        self.branch(condition, |holds| {
            if holds {
                body();
            }
            Vec::new()
        });
    }

    /// Runs the body until it gives false. Later code sees only what it left in variables.
    ///
    /// The test is at the top, because lavapipe 22 goes on computing a body's values for the threads
    /// that have left at its end.
    pub(crate) fn repeat<'b>(&'b self, body: impl FnOnce() -> Value<'b>) {
        let ([header, test, start, latch, merge], going) =
            (self.labels(), self.variable(Scalar::Bool));
        going.set(self.constant(Scalar::Bool, 1));
        self.jump(header, header);
        self.effect(Op::LoopMerge, [ids(&[merge, latch]), vec![LoopControl::NONE.into()]].concat());
        self.jump(test, test);
        let goes = going.get().id();
        self.0.borrow_mut().end_block(Op::BranchConditional, ids(&[goes, start, merge]), start);
        going.set(body());
        self.jump(latch, latch);
        self.jump(header, merge);
    }

    /// A loop that drivers can count the turns of. `test` gets the counter before each turn.
    pub(crate) fn count<'b>(
        &'b self,
        [start, step]: [Value<'b>; 2],
        unroll: bool,
        test: impl FnOnce(Value<'b>) -> Value<'b>,
        body: impl FnOnce(),
    ) {
        let [header, tests, first, latch, merge, next] = self.labels();
        let before = self.jump(header, header);
        let counter = self.raw(Op::Phi, start.ty, ids(&[start.id(), before, next, latch]));
        let control = if unroll { LoopControl::UNROLL } else { LoopControl::NONE };
        self.effect(Op::LoopMerge, [ids(&[merge, latch]), vec![control.into()]].concat());
        self.jump(tests, tests);
        let goes = test(counter).id();
        self.0.borrow_mut().end_block(Op::BranchConditional, ids(&[goes, first, merge]), first);
        body();
        self.jump(latch, latch);
        let (ty, operands) = (self.type_id(start.ty), ids(&[counter.id(), step.id()]));
        self.push(Instruction::new(Op::IAdd, Some(ty), Some(next), operands));
        self.jump(header, merge);
    }

    /// Calls a function that `body` writes at its first use, which keeps long sequences from being
    /// repeated. The name and the first argument's type must settle what it does.
    pub(crate) fn call<'b, const N: usize>(
        &'b self,
        name: &'static str,
        arguments: [Value<'b>; N],
        body: impl FnOnce([Value<'b>; N]) -> Value<'b>,
    ) -> Value<'b> {
        let key = (name, arguments[0].ty);
        let known = self.0.borrow().helpers.get(&key).copied();
        let (function, ty) = known.unwrap_or_else(|| {
            let ([label], parameters) = (self.labels(), self.labels::<N>());
            let fresh = Unfinished { label, ..Unfinished::default() };
            let caller = std::mem::replace(&mut self.0.borrow_mut().current, fresh);
            let code = self.emit(|emit| std::mem::take(&mut emit.code));
            let values: [Value; N] =
                std::array::from_fn(|at| self.value(parameters[at], arguments[at].ty));
            let declared = values.map(|value| {
                Instruction::new(
                    Op::FunctionParameter,
                    Some(self.type_id(value.ty)),
                    Some(value.id()),
                    Vec::new(),
                )
            });
            let result = body(values);
            let (returned, type_id) = (result.id(), self.type_id(result.ty));
            let state = &mut *self.0.borrow_mut();
            state.end_block(Op::ReturnValue, ids(&[returned]), 0);
            let helper = (state.end_function(type_id, declared.into()), result.ty);
            (state.current, state.emit.code) = (caller, code);
            state.helpers.insert(key, helper);
            helper
        });
        let operands = [function].into_iter().chain(arguments.map(Value::id));
        self.raw(Op::FunctionCall, ty, operands.map(Operand::IdRef).collect())
    }

    /// The module, whose kernel is the code so far. Its version is the oldest that can hold it.
    pub(crate) fn finish(self, name: &str, workgroup: [u32; 3]) -> Vec<u32> {
        self.mode(ExecutionMode::LocalSize, &workgroup);
        let mut state = self.0.into_inner();
        state.end_block(Op::Return, Vec::new(), 0);
        let void = state.emit.share(Op::TypeVoid, None, Vec::new());
        let main = Operand::IdRef(state.end_function(void, Vec::new()));
        if state.lacks_int64 {
            state.functions.iter_mut().for_each(prune::prune);
        }
        let State { mut emit, functions, capabilities, extensions, modes, .. } = state;
        emit.keep_only_what_serves(&functions);

        let is_newer = capabilities.contains(&Capability::WorkgroupMemoryExplicitLayoutKHR);
        let mut header = dr::ModuleHeader::new(emit.bound());
        header.set_version(1, if is_newer { 4 } else { 3 });
        let addressing = match capabilities.contains(&Capability::PhysicalStorageBufferAddresses) {
            true => AddressingModel::PhysicalStorageBuffer64,
            false => AddressingModel::Logical,
        };
        let model = match capabilities.contains(&Capability::VulkanMemoryModel) {
            true => MemoryModel::Vulkan,
            false => MemoryModel::GLSL450,
        };
        let mut entry = vec![ExecutionModel::GLCompute.into(), main.clone(), name.into()];
        entry.extend(listed_variables(&emit.globals, is_newer));
        let import =
            Instruction::new(Op::ExtInstImport, None, Some(GLSL), vec!["GLSL.std.450".into()]);
        let mode =
            |rest: Vec<Operand>| plain(Op::ExecutionMode, [vec![main.clone()], rest].concat());
        let module = dr::Module {
            header: Some(header),
            capabilities: capabilities
                .into_iter()
                .map(|each| plain(Op::Capability, vec![each.into()]))
                .collect(),
            extensions: extensions
                .into_iter()
                .map(|each| plain(Op::Extension, vec![each.into()]))
                .collect(),
            ext_inst_imports: vec![import],
            memory_model: Some(plain(Op::MemoryModel, vec![addressing.into(), model.into()])),
            entry_points: vec![plain(Op::EntryPoint, entry)],
            execution_modes: modes.into_iter().map(mode).collect(),
            annotations: emit.annotations,
            types_global_values: emit.globals,
            functions,
            ..dr::Module::default()
        };
        module.assemble()
    }
}
