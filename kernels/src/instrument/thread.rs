//! What each thread keeps: its buffers' windows, and its first finding of each kind.
//!
//! Findings go to the record only as the thread ends, which keeps the code of each check small.

use rspirv::dr::Operand;
use rspirv::spirv::{
    BuiltIn, Decoration, MemoryModel, MemorySemantics, Op, Scope, StorageClass, Word,
};

use super::Plan;
use super::record::{KINDS, Kind, Site, WINDOW_WORDS, WINDOWS, WORDS_OF_ONE};
use crate::builder::{Builder, Scalar, Value, Variable};
use crate::spirv::ir::{Ir, Operands, ids};

pub(super) struct Thread<'b> {
    pub builder: &'b Builder,
    ir: &'b Ir,
    record: Word,
    pub windows: Vec<[Variable<'b>; WINDOW_WORDS]>,
    findings: [[Variable<'b>; 3]; KINDS.len()],
}

impl<'b> Thread<'b> {
    pub(super) fn new(builder: &'b Builder, ir: &'b Ir, plan: &Plan) -> Self {
        let word = builder.type_id(Scalar::U32);
        let record = builder.emit(|emit| {
            let array = emit.array_type(word, 4, None);
            let block = emit.block_type(StorageClass::StorageBuffer, array, &[]);
            let variable = emit.variable(StorageClass::StorageBuffer, block);
            emit.bind(variable, plan.record_binding);
            variable
        });
        let windows =
            (0..plan.buffers).map(|_| std::array::from_fn(|_| builder.private())).collect();
        let findings = KINDS.map(|_| std::array::from_fn(|_| builder.private()));
        Self { builder, ir, record, windows, findings }
    }

    fn pointer(&self, index: Value) -> Word {
        let (word, index) = (self.builder.type_id(Scalar::U32), index.id());
        self.builder
            .emit(|emit| emit.member(StorageClass::StorageBuffer, self.record, Some(index), word))
    }

    pub(super) fn header(&self, index: usize) -> Value<'b> {
        self.builder.raw(
            Op::Load,
            Scalar::U32,
            ids(&[self.pointer(self.builder.word(index as u64))]),
        )
    }

    /// Relaxed, because lavapipe 22 takes any ordering for a barrier of the whole workgroup.
    pub(super) fn atomic(&self, op: Op, index: Value, values: &[Value]) -> Value<'b> {
        let model = self.ir.module.memory_model.as_ref().and_then(|each| each.operands.get(1));
        let scope = if model == Some(&MemoryModel::Vulkan.into()) {
            Scope::QueueFamily
        } else {
            Scope::Device
        };
        let [scope, semantics] = [scope as u32, MemorySemantics::RELAXED.bits()]
            .map(|word| self.builder.word(word).id());
        let mut operands = vec![Operand::IdRef(self.pointer(index)), Operand::IdScope(scope)];
        operands.resize(2 + values.len().max(1), Operand::IdMemorySemantics(semantics));
        operands.extend(values.iter().map(|value| Operand::IdRef(value.id())));
        self.builder.raw(op, Scalar::U32, operands)
    }

    /// An integer of any type. Indices are signed.
    pub(super) fn word(&self, id: Word) -> Value<'b> {
        if let Some(constant) = self.ir.integer(id) {
            return self.builder.word(constant as u32);
        }
        match self.ir.numeric(self.ir.type_of(id)).map(|numeric| numeric.bits) {
            Some(32) => self.builder.raw(Op::Bitcast, Scalar::U32, ids(&[id])),
            _ => self.builder.raw(Op::SConvert, Scalar::U32, ids(&[id])),
        }
    }

    /// Through the module's own variable if it has one, since there may be only one.
    pub(super) fn built_in(&self, which: BuiltIn, axis: Option<usize>) -> Value<'b> {
        let mut globals = self.ir.module.types_global_values.iter().map(Operands::result);
        let own =
            globals.find(|&id| self.ir.decoration(id, Decoration::BuiltIn) == Some(which as u32));
        let Some((variable, (_, ty))) = own.and_then(|id| Some((id, self.ir.pointer(id)?))) else {
            return self.builder.built_in(which, axis);
        };
        let loaded = self.builder.emit(|emit| {
            let whole = emit.op(Op::Load, ty, &[variable]);
            axis.zip(self.ir.part(ty, None)).map_or(whole, |(axis, lane)| {
                emit.instruction(
                    Op::CompositeExtract,
                    lane,
                    vec![Operand::IdRef(whole), (axis as u32).into()],
                )
            })
        });
        self.builder.raw(Op::Bitcast, Scalar::U32, ids(&[loaded]))
    }

    pub(super) fn start(&self) {
        for (index, variable) in self.windows.as_flattened().iter().enumerate() {
            variable.set(self.header(WINDOWS + index));
        }
    }

    pub(super) fn site(&self, site: Site) -> Value<'b> {
        self.builder.word(site.word())
    }

    /// `finding` is a site and its two details.
    pub(super) fn note(&self, found: Value<'b>, kind: Kind, finding: [Value<'b>; 3]) {
        let kept = self.findings[kind as usize];
        // With no branch, since drivers' time to compile grows fast with the number of blocks.
        let is_first = found & kept[0].get().eq(0);
        for (variable, value) in kept.iter().zip(finding) {
            variable.set(is_first.select(value, variable.get()));
        }
    }

    pub(super) fn finish(&self) {
        let builder = self.builder;
        builder.call("report", [builder.word(0u32)], |[zero]| {
            for (kind, [site, first, second]) in self.findings.into_iter().enumerate() {
                let at = |word: usize| builder.word((kind * WORDS_OF_ONE + word) as u64);
                builder.when(site.get().ne(0), || {
                    let before = self.atomic(Op::AtomicCompareExchange, at(0), &[site.get(), zero]);
                    builder.when(before.eq(0), || {
                        let group =
                            [0, 1, 2].map(|axis| self.built_in(BuiltIn::WorkgroupId, Some(axis)));
                        let thread = self.built_in(BuiltIn::LocalInvocationIndex, None);
                        let rest =
                            [first.get(), second.get()].into_iter().chain(group).chain([thread]);
                        for (word, value) in (1..).zip(rest) {
                            builder.effect(Op::Store, ids(&[self.pointer(at(word)), value.id()]));
                        }
                    });
                });
            }
            zero
        });
    }
}
