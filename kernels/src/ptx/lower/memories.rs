//! Declares each memory, and makes pointers to its cells.
//!
//! PTX reads any bytes as any type, and SPIR-V's memories have one. Buffers get a view for each type
//! that is needed, as does shared memory where the device allows. The rest are arrays of one cell.
//!
//! A generic address is a true one, or else has the number of its memory in the upper word and an
//! offset in the lower. So all arithmetic on addresses works unchanged, and with descriptors only
//! the lower word is ever used.

use std::cell::RefCell;
use std::collections::BTreeMap;

use rspirv::dr::Operand;
use rspirv::spirv::{Capability, Decoration, MemoryAccess, Op, StorageClass, Word};

use super::source::{Source, Survey};
use crate::Result;
use crate::builder::{Builder, Scalar, Value};
use crate::ptx::ir::{self, Instruction, Memory, WARP};
use crate::spirv::arguments::Arguments;
use crate::spirv::ir::ids;
use crate::spirv::{Access, argument_bytes};

/// No true address has such an upper word.
const FIRST_NUMBER: u64 = 0x7f00_0000;

/// The generic address of a memory's first byte, if it has no true one.
pub(super) fn start(memory: Memory) -> u64 {
    let number = match memory {
        Memory::Shared | Memory::Anywhere => 0,
        Memory::Local => 1,
        Memory::Constant => 2,
        Memory::Buffer(index) => 3 + u64::from(index),
    };
    (FIRST_NUMBER + number) << 32
}

/// Whether a generic address lies in a memory. `Anywhere` stands for all buffers.
pub(super) fn holds(memory: Memory, address: Value) -> Value {
    match memory {
        Memory::Anywhere => (address - start(Memory::Shared)).ge(3 << 32),
        _ => (address >> 32).eq(start(memory) >> 32),
    }
}

/// What one SPIR-V instruction moves.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cell {
    /// An integer of 1 or 2 bytes.
    Narrow(u32),
    Scalar(Scalar),
    /// A vector of 2 or 4.
    Words(u32),
}

impl Cell {
    pub(super) const WORD: Self = Self::Scalar(Scalar::U32);

    fn of(bytes: u32) -> Self {
        match bytes {
            1 | 2 => Self::Narrow(bytes),
            4 => Self::WORD,
            _ => Self::Words(bytes / 4),
        }
    }

    pub(super) fn bytes(self) -> u32 {
        match self {
            Self::Narrow(bytes) => bytes,
            Self::Scalar(ty) => ty.bits() / 8,
            Self::Words(count) => 4 * count,
        }
    }

    pub(super) fn type_id(self, builder: &Builder) -> Word {
        match self {
            Self::Narrow(bytes) => builder.emit(|emit| emit.uint_type(8 * bytes)),
            Self::Scalar(ty) => builder.type_id(ty),
            Self::Words(count) => builder.vector_type(Scalar::U32, count),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Address<'b> {
    /// A generic address, or an offset in a word.
    pub base: Value<'b>,
    pub displacement: i64,
    pub invariant: bool,
    pub volatile: bool,
}

impl<'b> Address<'b> {
    pub(super) fn plain(base: Value<'b>) -> Self {
        Self { base, displacement: 0, invariant: false, volatile: false }
    }

    pub(super) fn plus(self, bytes: u32) -> Self {
        Self { displacement: self.displacement.wrapping_add(bytes.into()), ..self }
    }

    pub(super) fn whole(self) -> Value<'b> {
        self.base + self.displacement as u64
    }
}

pub(super) struct Memories<'b> {
    pub builder: &'b Builder,
    pub source: &'b Source<'b>,
    arguments: Arguments,
    synchronizes: bool,
    /// The one cell of shared memory, unless it has views.
    shared_cell: Option<Cell>,
    /// Where the translation's own shared words begin: two for polls, then one for each thread.
    pub scratch: u32,
    pub own_shared_bytes: u32,
    shared_bytes: u32,
    variables: RefCell<BTreeMap<(Memory, Cell), Word>>,
}

impl<'b> Memories<'b> {
    pub(super) fn new(
        builder: &'b Builder,
        source: &'b Source,
        survey: &Survey,
        scalar_bytes: u32,
    ) -> Self {
        let (features, access) = (source.features, source.plan.access);
        let count = source.buffers.len() as u32
            + u32::from(survey.reports)
            + u32::from(source.plan.checked);
        let in_memory = argument_bytes(count as usize, access, scalar_bytes as usize)
            > features.push_constant_bytes as usize;
        let arguments =
            builder.emit(|emit| Arguments::declare(emit, (count, access), scalar_bytes, in_memory));
        if access == Access::Addresses {
            builder.require(
                Capability::PhysicalStorageBufferAddresses,
                "SPV_KHR_physical_storage_buffer",
            );
            builder.type_id(Scalar::U64);
        }

        let own = if survey.shared_widths == 0 {
            0
        } else {
            source.variables.shared_bytes + source.plan.shared_bytes
        };
        let scratch_words = match survey.exchanges && !source.in_subgroup {
            true => 2 + source.threads().next_multiple_of(WARP),
            false => 2 * u32::from(survey.polls),
        };
        let widths = survey.shared_widths | if scratch_words > 0 { 4 } else { 0 };
        let adds_floats =
            survey.adds_shared_floats && features.floats.iter().any(|each| each.adds_in_shared);
        let has_views = features.shared_layout && (widths.count_ones() > 1 || adds_floats);
        let narrowest = 1 << widths.trailing_zeros().min(4);
        let shared_cell = match (survey.shared_atomic_widths, narrowest) {
            _ if has_views => None,
            (8.., _) => Some(Cell::Scalar(Scalar::U64)),
            (0, 1) if features.int8 => Some(Cell::Narrow(1)),
            (0, 2) if features.int16 => Some(Cell::Narrow(2)),
            _ => Some(Cell::of(narrowest.max(4))),
        };
        let scratch = own.next_multiple_of(4);
        let unit = shared_cell.map_or(1 << widths.max(4).ilog2(), Cell::bytes);
        let shared_bytes = if widths == 0 {
            0
        } else {
            (scratch + 4 * scratch_words).max(1).next_multiple_of(unit)
        };
        let (synchronizes, variables) = (survey.synchronizes, RefCell::default());
        Self {
            builder,
            source,
            arguments,
            synchronizes,
            shared_cell,
            scratch,
            own_shared_bytes: own,
            shared_bytes,
            variables,
        }
    }

    /// Refuses an access that the device can't make.
    pub(super) fn check(&self, each: &Instruction) -> Result<()> {
        let features = self.source.features;
        for &memory in each.access().iter().flat_map(|access| &access.memories) {
            ensure!(
                memory != Memory::Anywhere || self.by_address(),
                Unsupported: "the address can't be traced to a buffer. That needs buffer addresses, and can't be checked"
            );
            let has_wide_atomics = match memory {
                Memory::Shared => features.int64_atomics_in_shared,
                other => !other.is_global() || features.int64_atomics_in_buffers,
            };
            ensure!(
                has_wide_atomics || !matches!(each.op, ir::Op::Atomic(..)) || each.ty.bits < 64,
                Unsupported: "it needs the feature int64_atomics, which the device lacks"
            );
        }
        Ok(())
    }

    pub(super) fn by_address(&self) -> bool {
        self.source.plan.access == Access::Addresses
    }

    /// The generic address of a buffer's index 0.
    pub(super) fn origin(&self, buffer: u32) -> Value<'b> {
        let (builder, first) =
            (self.builder, self.builder.constant(Scalar::U64, start(Memory::Buffer(buffer))));
        match self.source.plan.access {
            Access::Addresses => builder
                .value(builder.emit(|emit| self.arguments.address(emit, buffer)), Scalar::U64),
            Access::Descriptors => first,
            Access::OffsetDescriptors => {
                let offset = builder.emit(|emit| self.arguments.origin(emit, buffer));
                first + builder.value(offset, Scalar::U32).resize(Scalar::U64)
            }
        }
    }

    /// A word whose low bytes are those of the launch's scalars.
    pub(super) fn scalar(&self, offset: u32, bytes: u32) -> Value<'b> {
        let word = self.builder.emit(|emit| self.arguments.scalar_word(emit, offset, bytes));
        self.builder.value(word, Scalar::U32)
    }

    /// The widest access that its addresses are aligned for.
    pub(super) fn alignment(&self, memory: Memory) -> u32 {
        match memory {
            Memory::Buffer(index) if (index as usize) < self.source.buffers.len() => {
                self.source.plan.alignments.of(index)
            }
            Memory::Anywhere => self.source.plan.alignments.least(),
            _ => 16,
        }
    }

    /// The cell through which `wanted` is reached. It may be wider or narrower.
    pub(super) fn cell(&self, memory: Memory, wanted: Cell) -> Cell {
        let features = self.source.features;
        match (memory, wanted) {
            (Memory::Local | Memory::Constant, _) => Cell::WORD,
            (Memory::Shared, _) => self.shared_cell.unwrap_or(wanted),
            (_, Cell::Narrow(1)) if !features.storage8 => Cell::WORD,
            (_, Cell::Narrow(2)) if !features.storage16 => Cell::WORD,
            _ => wanted,
        }
    }

    pub(super) fn cell_for_bytes(&self, memory: Memory, bytes: u32) -> Cell {
        self.cell(memory, Cell::of(bytes))
    }

    /// A pointer to the cell at an address, and the operands for a load or a store through it.
    pub(super) fn pointer(
        &self,
        memory: Memory,
        cell: Cell,
        address: Address,
    ) -> (Word, Vec<Operand>) {
        let (builder, ty) = (self.builder, cell.type_id(self.builder));
        self.require_narrow(memory, cell);
        let volatile = if address.volatile { MemoryAccess::VOLATILE } else { MemoryAccess::NONE };
        if memory.is_global() && self.by_address() {
            let (whole, how) = (address.whole().id(), self.decorations(memory, address.invariant));
            let operands = vec![(volatile | MemoryAccess::ALIGNED).into(), cell.bytes().into()];
            return (builder.emit(|emit| emit.at_address(whole, ty, &how)), operands);
        }
        let (offset, shift) = (address.base.resize(Scalar::U32), u64::from(cell.bytes().ilog2()));
        // Kept apart, a displacement can become part of the instruction. The base may be negative.
        let index = match !memory.is_global() && address.displacement % i64::from(cell.bytes()) == 0
        {
            true => offset.shift_right_signed(shift) + (address.displacement >> shift) as u64,
            false => (offset + address.displacement as u64) >> shift,
        };
        let (variable, index) = (self.variable(memory, cell), index.id());
        let class = match memory {
            Memory::Shared => StorageClass::Workgroup,
            Memory::Local => StorageClass::Function,
            Memory::Constant => StorageClass::Private,
            _ => StorageClass::StorageBuffer,
        };
        let pointer = builder.emit(|emit| {
            match memory.is_global() || memory == Memory::Shared && self.shared_cell.is_none() {
                true => emit.member(class, variable, Some(index), ty),
                false => {
                    let pointer_type = emit.pointer_type(class, ty);
                    emit.op(Op::AccessChain, pointer_type, &[variable, index])
                }
            }
        });
        (pointer, if address.volatile { vec![volatile.into()] } else { Vec::new() })
    }

    fn require_narrow(&self, memory: Memory, cell: Cell) {
        use Capability::*;
        let Cell::Narrow(bytes) = cell else { return };
        let pick = |one, two| if bytes == 1 { one } else { two };
        if memory.is_global() {
            let extension = if bytes == 1 { "SPV_KHR_8bit_storage" } else { "" };
            return self
                .builder
                .require(pick(StorageBuffer8BitAccess, StorageBuffer16BitAccess), extension);
        }
        self.builder.require(pick(Int8, Int16), "");
        if self.shared_cell.is_none() {
            self.builder.require(
                pick(
                    WorkgroupMemoryExplicitLayout8BitAccessKHR,
                    WorkgroupMemoryExplicitLayout16BitAccessKHR,
                ),
                "",
            );
        }
    }

    fn decorations(&self, memory: Memory, invariant: bool) -> Vec<Decoration> {
        let (reads, writes) = match memory {
            Memory::Buffer(index) => self
                .source
                .buffers
                .get(index as usize)
                .map_or((false, true), |used| (used.reads, used.writes)),
            _ => (true, true),
        };
        match (invariant, writes) {
            // Such loads can be moved ahead of stores, which loops over rows need for their speed.
            (true, _) => vec![Decoration::NonWritable, Decoration::Restrict],
            (_, true) if reads && self.synchronizes => {
                vec![Decoration::Coherent]
            }
            _ => Vec::new(),
        }
    }

    fn variable(&self, memory: Memory, cell: Cell) -> Word {
        *self
            .variables
            .borrow_mut()
            .entry((memory, cell))
            .or_insert_with(|| self.declare(memory, cell))
    }

    fn declare(&self, memory: Memory, cell: Cell) -> Word {
        let (builder, variables, ty) =
            (self.builder, self.source.variables, cell.type_id(self.builder));
        let length = |bytes: u32| bytes.div_ceil(cell.bytes()).max(1);
        let array = |bytes| {
            let length = builder.word(length(bytes)).id();
            builder.emit(|emit| emit.declare(Op::TypeArray, None, ids(&[ty, length])))
        };
        let global = |class: StorageClass, ty, initial: Option<Word>| {
            builder.emit(|emit| {
                let pointer = emit.pointer_type(class, ty);
                let operands = [class.into()].into_iter().chain(initial.map(Operand::IdRef));
                emit.declare(Op::Variable, Some(pointer), operands.collect())
            })
        };
        let view = |class, length, how: &[Decoration]| {
            builder.emit(|emit| {
                let array = emit.array_type(ty, cell.bytes(), length);
                let block = emit.block_type(class, array, how);
                emit.variable(class, block)
            })
        };
        match memory {
            Memory::Local => builder.local(array(variables.local_bytes), None),
            Memory::Constant => {
                let (table, mut bytes) =
                    (array(variables.constants.len() as u32), variables.constants.clone());
                bytes.resize(4 * length(bytes.len() as u32) as usize, 0);
                let words = Vec::from_iter(
                    bytes
                        .as_chunks()
                        .0
                        .iter()
                        .map(|&word| builder.word(u32::from_le_bytes(word)).id()),
                );
                let values = builder
                    .emit(|emit| emit.declare(Op::ConstantComposite, Some(table), ids(&words)));
                global(StorageClass::Private, table, Some(values))
            }
            Memory::Shared if self.shared_cell.is_some() => {
                global(StorageClass::Workgroup, array(self.shared_bytes), None)
            }
            Memory::Shared => {
                builder.require(
                    Capability::WorkgroupMemoryExplicitLayoutKHR,
                    "SPV_KHR_workgroup_memory_explicit_layout",
                );
                view(StorageClass::Workgroup, Some(length(self.shared_bytes)), &[])
            }
            Memory::Buffer(_) | Memory::Anywhere => {
                let index = if let Memory::Buffer(index) = memory { index } else { 0 };
                let is_input =
                    self.source.buffers.get(index as usize).is_some_and(|used| !used.writes);
                let how = if is_input {
                    vec![Decoration::NonWritable]
                } else {
                    self.decorations(memory, false)
                };
                let variable = view(StorageClass::StorageBuffer, None, &how);
                builder.emit(|emit| emit.bind(variable, index));
                variable
            }
        }
    }

    /// Tells the driver which variables are views of one memory, and gives the shared bytes.
    pub(super) fn finish(&self) -> u32 {
        let views = Vec::from_iter(self.variables.borrow().iter().map(|(key, &id)| (key.0, id)));
        for &(_, variable) in
            views.chunk_by(|a, b| a.0 == b.0).filter(|group| group.len() > 1).flatten()
        {
            self.builder.emit(|emit| emit.decorate(variable, Decoration::Aliased, None));
        }
        self.shared_bytes
    }
}
