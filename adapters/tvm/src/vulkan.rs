//! A kernel of a Vulkan module. The data pointer of a Vulkan tensor is a buffer's handle.

use crate::arguments::{Arguments, INLINE_ARGUMENTS, Signature};
use crate::devices::{self, Api, Open};
use crate::error::{Error, Result};
use crate::ffi::Any;
use crate::format::{DataType, Shader};
use crate::kernel::{Code, PerDevice};
use crate::properties;
use maar_host::abi::{
    MAAR_FORMAT_SPIRV, MAAR_PARAMETER_BUFFER, MAAR_PARAMETER_SCALAR, MAAR_PARAMETER_SUBGROUP_SIZE,
    MAAR_UNSUPPORTED, MaarParameter,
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
    plain_code: Option<Code>,
    loaded: PerDevice<Loaded>,
    /// The same for a grid that goes in parts: for the full code, and for the plain.
    part_code: [OnceLock<Code>; 2],
    parts: PerDevice<maar_host::Kernel>,
}

#[derive(Clone, Copy)]
struct Loaded {
    kernel: maar_host::Kernel,
    is_plain: bool,
    max_grid: [u32; 3],
}

impl Kernel {
    pub(crate) fn new(shader: Shader) -> Result<Self> {
        let code = |bytes| Code::new(MAAR_FORMAT_SPIRV, bytes);
        let (loaded, part_code, parts) = Default::default();
        let (signature, plain_code) =
            (Signature::new(shader.function)?, shader.plain_code.map(code));
        Ok(Self { signature, code: code(shader.code), plain_code, loaded, part_code, parts })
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
            let Loaded { kernel, is_plain, max_grid } =
                self.loaded.get(open, || self.load(open))?;
            if is_plain {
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
            let kernel = self.parts.get(open, || self.load_for_parts(open, is_plain))?;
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

    fn code(&self, is_plain: bool) -> &Code {
        self.plain_code.as_ref().filter(|_| is_plain).unwrap_or(&self.code)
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
        if maar_kernels::tvm::has_matrices(&code.bytes) {
            let Some(location) = properties::subgroup_for_matrices(&open.properties) else {
                let problem = "needs cooperative matrices in subgroups of at most 32 threads";
                return Err(self
                    .signature
                    .error(format_args!("{problem}, which the device lacks")));
            };
            parameters.push(MaarParameter {
                kind: MAAR_PARAMETER_SUBGROUP_SIZE,
                location,
                bytes: 0,
            });
        }
        code.kernel(open, &self.signature.name, &parameters)
    }

    #[cold]
    fn load(&self, open: &'static Open) -> Result<Loaded> {
        let (kernel, is_plain) = match (self.create(open, &self.code, 0), &self.plain_code) {
            (Err(Error::Host(lack)), Some(plain)) if lack.status == MAAR_UNSUPPORTED => {
                (self.create(open, plain, 0)?, true)
            }
            (kernel, _) => (kernel?, false),
        };
        let limits = open.properties.triple("max_grid").unwrap_or([u64::MAX; 3]);
        let max_grid = limits.map(|limit| u32::try_from(limit).unwrap_or(u32::MAX));
        Ok(Loaded { kernel, is_plain, max_grid })
    }

    #[cold]
    fn load_for_parts(&self, open: &'static Open, is_plain: bool) -> Result<maar_host::Kernel> {
        let offset = (self.signature.scalars().count() * SLOT_BYTES) as u32;
        let words = with_first_workgroup(&self.code(is_plain).bytes, offset)?;
        let bytes =
            || Code::new(MAAR_FORMAT_SPIRV, words.into_iter().flat_map(u32::to_le_bytes).collect());
        self.create(open, self.part_code[usize::from(is_plain)].get_or_init(bytes), POSITION_SLOTS)
    }

    pub(crate) fn disassemble(&self) -> Result<String> {
        Ok(maar_kernels::tvm::disassemble(&self.code.bytes)?)
    }
}
