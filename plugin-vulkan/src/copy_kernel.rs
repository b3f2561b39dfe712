//! The kernel that does a strided copy whose rows are too many for copy regions.
//!
//! It is an ordinary kernel named "main": binding 0 is the source and binding 1 the target, both
//! arrays of words, and its scalars are the words of [`Scalar`]. Every byte that it touches must
//! lie from 0 to 4 GiB past index 0. Any grid along x does the whole copy:
//!
//! ```text
//! for (i = thread; i < total_units; i += threads) {
//!     row = i / units_per_row, split by the extents into three coordinates
//!     byte = offset + i % units_per_row * unit + Σ coordinate * stride, on each side
//!     copy the word there or, if unit is 1, the byte
//! }
//! ```

use rspirv::binary::Assemble;
use rspirv::dr::{Builder, Error, Operand};
use rspirv::spirv::{
    AddressingModel, BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel,
    FunctionControl, LoopControl, MemoryModel, Scope, SelectionControl, StorageClass, Word,
};

pub(crate) const WORKGROUP: u32 = 128;

/// The position of each scalar, in words.
#[derive(Clone, Copy)]
enum Scalar {
    SourceOffset = 0,
    TargetOffset = 1,
    /// 4 if all offsets, strides and the row's bytes are multiples of 4, else 1.
    Unit = 2,
    UnitsPerRow = 3,
    /// Under 2³¹.
    TotalUnits = 4,
    /// Three, innermost first, each at least 1.
    Extents = 5,
    /// Three, signed.
    SourceStrides = 8,
    TargetStrides = 11,
}

const SCALAR_WORDS: u32 = 14;

/// The kernel's SPIR-V.
pub(crate) fn spirv() -> Vec<u8> {
    let mut kernel = Kernel::declare();
    kernel.main().expect("the copy kernel's code is all inside blocks");
    kernel.code.module().assemble().into_iter().flat_map(u32::to_le_bytes).collect()
}

struct Kernel {
    code: Builder,
    uint: Word,
    bool: Word,
    source: Word,
    target: Word,
    scalars: Word,
}

impl Kernel {
    fn declare() -> Kernel {
        let mut code = Builder::new();
        code.set_version(1, 3);
        code.capability(Capability::Shader);
        code.memory_model(AddressingModel::Logical, MemoryModel::GLSL450);
        let (uint, bool) = (code.type_int(32, 0), code.type_bool());
        let count = code.constant_bit32(uint, SCALAR_WORDS);
        let arrays = [code.type_runtime_array(uint), code.type_array(uint, count)];
        let [buffer, scalars] = arrays.map(|array| {
            let block = code.type_struct([array]);
            code.decorate(array, Decoration::ArrayStride, [4u32.into()]);
            code.decorate(block, Decoration::Block, []);
            code.member_decorate(block, 0, Decoration::Offset, [0u32.into()]);
            block
        });
        let scalars = variable(&mut code, StorageClass::PushConstant, scalars);
        let [source, target] = [0u32, 1].map(|binding| {
            let variable = variable(&mut code, StorageClass::StorageBuffer, buffer);
            code.decorate(variable, Decoration::DescriptorSet, [0u32.into()]);
            code.decorate(variable, Decoration::Binding, [binding.into()]);
            variable
        });
        Kernel { code, uint, bool, source, target, scalars }
    }

    fn main(&mut self) -> Result<(), Error> {
        let (uint, void) = (self.uint, self.code.type_void());
        let uint3 = self.code.type_vector(uint, 3);
        let inputs = [BuiltIn::GlobalInvocationId, BuiltIn::NumWorkgroups].map(|built_in| {
            let input = variable(&mut self.code, StorageClass::Input, uint3);
            self.code.decorate(input, Decoration::BuiltIn, [Operand::BuiltIn(built_in)]);
            input
        });
        let signature = self.code.type_function(void, []);
        let main = self.code.begin_function(void, None, FunctionControl::NONE, signature)?;
        self.code.entry_point(ExecutionModel::GLCompute, main, "main", inputs);
        self.code.execution_mode(main, ExecutionMode::LocalSize, [WORKGROUP, 1, 1]);

        let start = self.code.begin_block(None)?;
        let [thread, groups] = inputs.map(|input| {
            let vector = self.code.load(uint3, None, input, None, [])?;
            self.code.composite_extract(uint, None, vector, [0])
        });
        let width = self.constant(WORKGROUP);
        let threads = self.code.i_mul(uint, None, groups?, width)?;
        let total = self.scalar(Scalar::TotalUnits, 0)?;
        let [head, body, step, end, next] = [(); 5].map(|()| self.code.id());
        self.code.branch(head)?;

        self.code.begin_block(Some(head))?;
        let unit = self.code.phi(uint, None, [(thread?, start), (next, step)])?;
        let more = self.code.u_less_than(self.bool, None, unit, total)?;
        self.code.loop_merge(end, step, LoopControl::NONE, [])?;
        self.code.branch_conditional(more, body, end, [])?;

        self.code.begin_block(Some(body))?;
        let (from, to) = self.locate(unit)?;
        self.copy(from, to)?;
        self.code.branch(step)?;

        self.code.begin_block(Some(step))?;
        self.code.i_add(uint, Some(next), unit, threads)?;
        self.code.branch(head)?;

        self.code.begin_block(Some(end))?;
        self.code.ret()?;
        self.code.end_function()
    }

    /// The bytes at which a unit lies in the source and in the target.
    fn locate(&mut self, unit: Word) -> Result<(Word, Word), Error> {
        let uint = self.uint;
        let mut rest = unit;
        let mut coordinates = Vec::new();
        for (scalar, index) in
            [(Scalar::UnitsPerRow, 0), (Scalar::Extents, 0), (Scalar::Extents, 1)]
        {
            let extent = self.scalar(scalar, index)?;
            coordinates.push(self.code.u_mod(uint, None, rest, extent)?);
            rest = self.code.u_div(uint, None, rest, extent)?;
        }
        coordinates.push(rest);
        let mut side = |offset, strides| {
            let mut byte = self.scalar(offset, 0)?;
            let steps = [(Scalar::Unit, 0), (strides, 0), (strides, 1), (strides, 2)];
            for (&coordinate, (scalar, index)) in coordinates.iter().zip(steps) {
                let stride = self.scalar(scalar, index)?;
                let term = self.code.i_mul(uint, None, coordinate, stride)?;
                byte = self.code.i_add(uint, None, byte, term)?;
            }
            Ok(byte)
        };
        let from = side(Scalar::SourceOffset, Scalar::SourceStrides)?;
        Ok((from, side(Scalar::TargetOffset, Scalar::TargetStrides)?))
    }

    fn copy(&mut self, from: Word, to: Word) -> Result<(), Error> {
        let uint = self.uint;
        let (source, source_shift) = self.word_at(self.source, from)?;
        let (target, target_shift) = self.word_at(self.target, to)?;
        let word = self.code.load(uint, None, source, None, [])?;
        let (unit, four) = (self.scalar(Scalar::Unit, 0)?, self.constant(4));
        let whole = self.code.i_equal(self.bool, None, unit, four)?;
        let [words, bytes, done] = [(); 3].map(|()| self.code.id());
        self.code.selection_merge(done, SelectionControl::NONE)?;
        self.code.branch_conditional(whole, words, bytes, [])?;

        self.code.begin_block(Some(words))?;
        self.code.store(target, word, None, [])?;
        self.code.branch(done)?;

        // Atomics, because other threads write the word's other bytes.
        self.code.begin_block(Some(bytes))?;
        let [low_byte, scope, relaxed] = [0xff, Scope::Device as u32, 0].map(|n| self.constant(n));
        let byte = self.code.shift_right_logical(uint, None, word, source_shift)?;
        let byte = self.code.bitwise_and(uint, None, byte, low_byte)?;
        let byte = self.code.shift_left_logical(uint, None, byte, target_shift)?;
        let mask = self.code.shift_left_logical(uint, None, low_byte, target_shift)?;
        let others = self.code.not(uint, None, mask)?;
        self.code.atomic_and(uint, None, target, scope, relaxed, others)?;
        self.code.atomic_or(uint, None, target, scope, relaxed, byte)?;
        self.code.branch(done)?;

        self.code.begin_block(Some(done)).map(drop)
    }

    /// A pointer to the word that holds a byte, and the byte's position in it, in bits.
    fn word_at(&mut self, buffer: Word, byte: Word) -> Result<(Word, Word), Error> {
        let [two, three] = [2, 3].map(|value| self.constant(value));
        let index = self.code.shift_right_logical(self.uint, None, byte, two)?;
        let within = self.code.bitwise_and(self.uint, None, byte, three)?;
        let shift = self.code.shift_left_logical(self.uint, None, within, three)?;
        Ok((self.element(StorageClass::StorageBuffer, buffer, index)?, shift))
    }

    fn scalar(&mut self, first: Scalar, index: u32) -> Result<Word, Error> {
        let index = self.constant(first as u32 + index);
        let pointer = self.element(StorageClass::PushConstant, self.scalars, index)?;
        self.code.load(self.uint, None, pointer, None, [])
    }

    fn element(&mut self, class: StorageClass, block: Word, index: Word) -> Result<Word, Error> {
        let (pointer, member) = (self.code.type_pointer(None, class, self.uint), self.constant(0));
        self.code.access_chain(pointer, None, block, [member, index])
    }

    fn constant(&mut self, value: u32) -> Word {
        self.code.constant_bit32(self.uint, value)
    }
}

fn variable(code: &mut Builder, class: StorageClass, ty: Word) -> Word {
    let pointer = code.type_pointer(None, class, ty);
    code.variable(pointer, None, class, None)
}
