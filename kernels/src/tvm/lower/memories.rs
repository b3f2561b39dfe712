//! Buffers, shared memory and local arrays.
//!
//! A buffer gets a variable for each way in which it is accessed. The other memories can have only
//! one type, so where accesses differ it is the narrowest, and wider values are put together.

use std::cell::RefCell;

use rspirv::dr::Operand;
use rspirv::spirv::{Capability, Decoration, MemoryAccess, Op as Spirv, Scope, StorageClass, Word};
use rustc_hash::FxHashMap;

use super::values::{from_bits, holding, to_bits};
use crate::Result;
use crate::builder::{Builder, Scalar, Value};
use crate::spirv::ir::ids;
use crate::tvm::ir::{Kernel, Memory, Space, Type};
use crate::tvm::target::Target;

/// So few narrow integers in shared memory get a word each, which needs no feature.
const FEW_ELEMENTS: u64 = 1024;

/// An array's element: `lanes` of a type, each of which is stored in `stored_bits`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Unit {
    pub ty: Type,
    pub lanes: u32,
    stored_bits: u32,
}

impl Unit {
    fn new(ty: Type, lanes: u32) -> Self {
        Self {
            ty: if ty.is_float() { ty } else { Type::unsigned(ty.bits) },
            lanes,
            stored_bits: ty.bits,
        }
    }

    /// One that serves all accesses of a memory.
    fn common(memory: &Memory) -> Option<Self> {
        let units = memory.accesses.iter().map(|&(ty, lanes)| Self::new(ty, lanes));
        units.reduce(|a, b| match a.ty == b.ty {
            true => Self::new(a.ty, a.lanes.min(b.lanes)),
            false => {
                let bits = a.ty.bits.min(b.ty.bits);
                Self::new(Type::unsigned(bits), 1)
            }
        })
    }

    fn is_narrow(self) -> bool {
        !self.ty.is_float() && self.stored_bits < 32
    }

    fn type_id(self, builder: &Builder) -> Word {
        let lane = match self.is_narrow() {
            true => builder.emit(|emit| emit.uint_type(self.stored_bits)),
            false => builder.type_id(holding(self.ty)),
        };
        let vector = vec![Operand::IdRef(lane), self.lanes.into()];
        if self.lanes == 1 {
            lane
        } else {
            builder.emit(|emit| emit.share(Spirv::TypeVector, None, vector))
        }
    }
}

#[derive(Clone, Copy)]
struct Array {
    variable: Word,
    unit: Unit,
    /// Otherwise the variable is the one element.
    is_indexed: bool,
}

pub(super) struct Memories<'b> {
    pub builder: &'b Builder,
    kernel: &'b Kernel,
    /// Vulkan's own memory model is in force, which cooperative matrices need.
    pub is_explicit: bool,
    arrays: FxHashMap<usize, Array>,
    /// The variables of buffers and of fragments.
    views: RefCell<FxHashMap<(usize, Unit), Word>>,
}

impl<'b> Memories<'b> {
    pub(super) fn declare(
        builder: &'b Builder,
        kernel: &'b Kernel,
        target: &Target,
        is_explicit: bool,
    ) -> Result<Self> {
        let (mut arrays, mut shared_bytes) = (FxHashMap::default(), 0);
        for (index, memory) in kernel.memories.iter().enumerate() {
            if memory.space == Space::Buffer {
                let direct = memory.accesses.iter().filter(|access| !target.needs_words(access.0));
                direct.for_each(|access| require_storage(builder, access.0));
                continue;
            }
            let Some(mut unit) = Unit::common(memory) else { continue };
            let length = memory.bytes.div_ceil((unit.ty.bytes() * unit.lanes).into()).max(1);
            if unit.is_narrow() {
                let is_denied =
                    target.flag(&format!("supports_int{}", unit.ty.bits)) == Some(false);
                let is_few = length * u64::from(unit.lanes) <= FEW_ELEMENTS;
                match memory.space == Space::Local || !is_explicit && (is_denied || is_few) {
                    true => unit.stored_bits = 32,
                    false if unit.ty.bits == 8 => builder.require(Capability::Int8, ""),
                    false => builder.require(Capability::Int16, ""),
                }
            }
            let (element, is_indexed) =
                (unit.type_id(builder), length > 1 || memory.space == Space::Shared);
            let operands = ids(&[element, builder.word(length).id()]);
            let ty = if is_indexed {
                builder.emit(|emit| emit.share(Spirv::TypeArray, None, operands))
            } else {
                element
            };
            let variable = match memory.space {
                Space::Shared => builder.emit(|emit| {
                    shared_bytes += length * u64::from(unit.lanes * unit.stored_bits / 8);
                    let pointer = emit.pointer_type(StorageClass::Workgroup, ty);
                    emit.variable(StorageClass::Workgroup, pointer)
                }),
                _ => builder.local(ty, None),
            };
            arrays.insert(index, Array { variable, unit, is_indexed });
        }
        if let Some(limit) = target.number("max_shared_memory_per_block") {
            ensure!(
                shared_bytes <= limit,
                Limit: "needs {shared_bytes} bytes of shared memory, and the target has \
                max_shared_memory_per_block={limit}. Use a smaller tile"
            );
        }
        Ok(Self { builder, kernel, is_explicit, arrays, views: RefCell::default() })
    }

    /// What an access of that type is made of.
    pub(super) fn unit(&self, memory: usize, ty: Type, lanes: u32) -> Unit {
        self.arrays.get(&memory).map_or(Unit::new(ty, lanes), |array| array.unit)
    }

    pub(super) fn space(&self, memory: usize) -> Space {
        self.kernel.memories[memory].space
    }

    /// A variable that `declare` makes at the first use.
    pub(super) fn view(&self, memory: usize, unit: Unit, declare: impl FnOnce() -> Word) -> Word {
        *self.views.borrow_mut().entry((memory, unit)).or_insert_with(declare)
    }

    fn buffer(&self, memory: usize, unit: Unit) -> Word {
        let (described, element) = (&self.kernel.memories[memory], unit.type_id(self.builder));
        let decorations = [
            (Decoration::NonWritable, !described.written),
            (Decoration::Coherent, described.coherent && !self.is_explicit),
        ];
        let decorations: Vec<_> =
            decorations.iter().filter(|each| each.1).map(|each| each.0).collect();
        self.builder.emit(|emit| {
            let array = emit.array_type(element, unit.ty.bytes() * unit.lanes, None);
            let block = emit.block_type(StorageClass::StorageBuffer, array, &decorations);
            let variable = emit.variable(StorageClass::StorageBuffer, block);
            emit.bind(variable, memory as u32);
            if described.written && described.accesses.len() > 1 {
                emit.decorate(variable, Decoration::Aliased, None);
            }
            variable
        })
    }

    /// To the unit at that index.
    pub(super) fn pointer(&self, memory: usize, unit: Unit, index: Value) -> Word {
        let (builder, element) = (self.builder, unit.type_id(self.builder));
        let Some(array) = self.arrays.get(&memory) else {
            let (variable, index) =
                (self.view(memory, unit, || self.buffer(memory, unit)), index.id());
            return builder.emit(|emit| {
                emit.member(StorageClass::StorageBuffer, variable, Some(index), element)
            });
        };
        if !array.is_indexed {
            return array.variable;
        }
        let is_shared = self.space(memory) == Space::Shared;
        let class = if is_shared { StorageClass::Workgroup } else { StorageClass::Function };
        let index = index.resize(Scalar::U32).id();
        builder.emit(|emit| {
            let pointer = emit.pointer_type(class, element);
            emit.op(Spirv::AccessChain, pointer, &[array.variable, index])
        })
    }

    /// The memory operands of a load or a store.
    pub(super) fn access(&self, memory: usize, stores: bool) -> Vec<Operand> {
        let described = &self.kernel.memories[memory];
        if !self.is_explicit || !(described.space == Space::Shared || described.coherent) {
            return Vec::new();
        }
        let step = match stores {
            true => MemoryAccess::MAKE_POINTER_AVAILABLE,
            false => MemoryAccess::MAKE_POINTER_VISIBLE,
        };
        let scope = Operand::IdScope(self.builder.word(Scope::Workgroup as u32).id());
        vec![(step | MemoryAccess::NON_PRIVATE_POINTER).into(), scope]
    }

    /// The pointers to the units of an access.
    fn pointers(&self, memory: usize, index: Value<'b>, ty: Type, lanes: u32) -> (Unit, Vec<Word>) {
        let unit = self.unit(memory, ty, lanes);
        let index =
            if self.space(memory) == Space::Buffer { index } else { index.resize(Scalar::U32) };
        let parts = ty.bits / unit.ty.bits;
        let first = (index * u64::from(parts)).shift_right_signed(u64::from(unit.lanes.ilog2()));
        let units = 0..u64::from(lanes * parts / unit.lanes);
        (unit, units.map(|at| self.pointer(memory, unit, first + at)).collect())
    }

    pub(super) fn load(
        &self,
        memory: usize,
        index: Value<'b>,
        ty: Type,
        lanes: u32,
    ) -> Vec<Value<'b>> {
        let (builder, (unit, pointers)) = (self.builder, self.pointers(memory, index, ty, lanes));
        let (stored, held) = (unit.type_id(builder), holding(unit.ty));
        let widened = Unit { stored_bits: held.bits(), ..unit }.type_id(builder);
        let mut parts = Vec::new();
        for pointer in pointers {
            let operands = [ids(&[pointer]), self.access(memory, false)].concat();
            let mut loaded = builder.emit(|emit| emit.instruction(Spirv::Load, stored, operands));
            if unit.is_narrow() {
                loaded = builder.emit(|emit| emit.op(Spirv::UConvert, widened, &[loaded]));
            }
            match unit.lanes {
                1 => parts.push(builder.value(loaded, held)),
                lanes => parts.extend((0..lanes).map(|lane| builder.lane(loaded, held, lane))),
            }
        }
        if unit.ty.is_float() {
            return parts;
        }
        let values = parts.chunks((ty.bits / unit.ty.bits) as usize);
        values.map(|parts| from_bits(Value::join(parts, unit.ty.bits), ty)).collect()
    }

    pub(super) fn store(&self, memory: usize, index: Value<'b>, ty: Type, values: &[Value<'b>]) {
        let (builder, lanes) = (self.builder, values.len() as u32);
        let (unit, pointers) = self.pointers(memory, index, ty, lanes);
        let split = |&value: &Value<'b>| match unit.ty.is_float() {
            true => vec![value],
            false => to_bits(value, ty).split(ty.bits, unit.ty.bits),
        };
        let (parts, stored): (Vec<_>, _) =
            (values.iter().flat_map(split).collect(), unit.type_id(builder));
        for (pointer, lanes) in pointers.into_iter().zip(parts.chunks(unit.lanes as usize)) {
            let mut value = if lanes.len() == 1 { lanes[0].id() } else { builder.vector(lanes) };
            if unit.is_narrow() {
                value = builder.emit(|emit| emit.op(Spirv::UConvert, stored, &[value]));
            }
            builder
                .effect(Spirv::Store, [ids(&[pointer, value]), self.access(memory, true)].concat());
        }
    }
}

fn require_storage(builder: &Builder, ty: Type) {
    match ty.bits {
        8 => builder.require(Capability::StorageBuffer8BitAccess, "SPV_KHR_8bit_storage"),
        16 => builder.require(Capability::StorageBuffer16BitAccess, ""),
        _ => {}
    }
}
