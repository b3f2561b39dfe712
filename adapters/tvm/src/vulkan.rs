//! A kernel of a Vulkan module. The data pointer of a Vulkan tensor is a buffer's handle.

use crate::arguments::{Arguments, INLINE_ARGUMENTS, Signature};
use crate::devices::{self, Api, Open};
use crate::error::Result;
use crate::ffi::Any;
use crate::format::{DataType, Shader};
use crate::kernel::{Code, PerDevice};
use maar_host::abi::{
    MAAR_FORMAT_SPIRV, MAAR_PARAMETER_BUFFER, MAAR_PARAMETER_SCALAR, MaarParameter,
};
use maar_host::{Binding, Buffer, Launch};
use maar_kernels::tvm::{SLOT_BYTES, with_first_workgroup};
use smallvec::SmallVec;
use std::sync::OnceLock;

/// The slots that hold the position of a part of a grid.
const POSITION_SLOTS: usize = 2;

pub(crate) struct Kernel {
    signature: Signature,
    code: Code,
    narrow_code: Option<Code>,
    loaded: PerDevice<Loaded>,
    /// The same for a grid that goes in parts: for the full code, and for the narrow.
    part_code: [OnceLock<Code>; 2],
    parts: PerDevice<maar_host::Kernel>,
}

#[derive(Clone, Copy)]
struct Loaded {
    kernel: maar_host::Kernel,
    is_narrow: bool,
    max_grid: [u32; 3],
}

impl Kernel {
    pub(crate) fn new(shader: Shader) -> Result<Self> {
        let code = |bytes| Code::new(MAAR_FORMAT_SPIRV, bytes);
        let (loaded, part_code, parts) = Default::default();
        let (signature, narrow_code) =
            (Signature::new(shader.function)?, shader.narrow_code.map(code));
        Ok(Self { signature, code: code(shader.code), narrow_code, loaded, part_code, parts })
    }

    /// Launches it on this thread's active device.
    #[inline]
    pub(crate) fn launch(&self, given: &[Any]) -> Result<()> {
        let mut arguments = Arguments::default();
        if !self.signature.pack(given, &mut arguments)? {
            return Ok(());
        }
        let Arguments { pointers, slots, grid, .. } = &mut arguments;
        let bindings: SmallVec<[Binding; INLINE_ARGUMENTS]> =
            pointers.iter().map(|&pointer| Buffer::from_raw(pointer).into()).collect();
        devices::set_sync_needless(false);
        Api::Vulkan.active().enter(|open| {
            let Loaded { kernel, is_narrow, max_grid } =
                self.loaded.get(open, || self.load(open))?;
            if is_narrow {
                let is_long = |ty: &DataType| ty.code != DataType::FLOAT && ty.bits == 64;
                for (_, slot) in
                    self.signature.scalars().zip(&*slots).filter(|each| is_long(each.0))
                {
                    self.signature.in_32_bits(u64::from_le_bytes(*slot))?;
                }
            }
            let run = |kernel, grid, scalars: &[[u8; SLOT_BYTES]]| {
                let (bindings, scalars) = (&bindings[..], scalars.as_flattened());
                Ok(open.device.run(&Launch { bindings, scalars, ..Launch::new(kernel, grid) })?)
            };
            if (0..3).all(|axis| grid[axis] <= max_grid[axis]) {
                return run(kernel, *grid, slots);
            }
            let kernel = self.parts.get(open, || self.load_for_parts(open, is_narrow))?;
            let starts = |axis: usize| (0..grid[axis]).step_by(max_grid[axis].max(1) as usize);
            let own = slots.len();
            for (z, y) in starts(2).flat_map(|z| starts(1).map(move |y| (z, y))) {
                for x in starts(0) {
                    slots.truncate(own);
                    slots.extend(
                        [u64::from(x) | u64::from(y) << 32, z.into()].map(u64::to_le_bytes),
                    );
                    let part =
                        [0, 1, 2].map(|axis| (grid[axis] - [x, y, z][axis]).min(max_grid[axis]));
                    run(kernel, part, slots)?;
                }
            }
            Ok(())
        })
    }

    fn code(&self, is_narrow: bool) -> &Code {
        self.narrow_code.as_ref().filter(|_| is_narrow).unwrap_or(&self.code)
    }

    fn create(
        &self,
        open: &'static Open,
        code: &Code,
        more_slots: usize,
    ) -> Result<maar_host::Kernel> {
        let scalars = self.signature.scalars().count();
        let buffer = |location| MaarParameter { kind: MAAR_PARAMETER_BUFFER, location, bytes: 0 };
        let buffers = (self.signature.arguments.len() - scalars) as u32;
        let mut parameters: Vec<_> = (0..buffers).map(buffer).collect();
        let bytes = ((scalars + more_slots) * SLOT_BYTES) as u32;
        parameters.extend((bytes > 0).then_some(MaarParameter {
            kind: MAAR_PARAMETER_SCALAR,
            location: 0,
            bytes,
        }));
        code.kernel(open, &self.signature.name, &parameters)
    }

    #[cold]
    fn load(&self, open: &'static Open) -> Result<Loaded> {
        let is_narrow = self.narrow_code.is_some() && !open.properties.has_feature("int64");
        let limits = open.properties.triple("max_grid").unwrap_or([u64::MAX; 3]);
        let max_grid = limits.map(|limit| u32::try_from(limit).unwrap_or(u32::MAX));
        Ok(Loaded { kernel: self.create(open, self.code(is_narrow), 0)?, is_narrow, max_grid })
    }

    #[cold]
    fn load_for_parts(&self, open: &'static Open, is_narrow: bool) -> Result<maar_host::Kernel> {
        let offset = (self.signature.scalars().count() * SLOT_BYTES) as u32;
        let words = with_first_workgroup(&self.code(is_narrow).bytes, offset)?;
        let bytes =
            || Code::new(MAAR_FORMAT_SPIRV, words.into_iter().flat_map(u32::to_le_bytes).collect());
        self.create(open, self.part_code[usize::from(is_narrow)].get_or_init(bytes), POSITION_SLOTS)
    }

    pub(crate) fn disassemble(&self) -> Result<String> {
        Ok(maar_kernels::tvm::disassemble(&self.code.bytes)?)
    }
}
