//! The one kernel of the soak, on the device and on the CPU.

use anyhow::Result;
use maar_host::{Binding, Device, Kernel, Launch, Program};

use super::lane::Lane;
use crate::conform::kernels::AXPY;

/// `result[i] = a[i] * factor + b[i]`, on 32-bit words.
#[derive(Clone, Copy)]
pub(super) struct Axpy {
    pub(super) program: Program,
    kernel: Kernel,
}

impl Axpy {
    pub(super) fn load(lane: &Lane, device: &Device) -> Result<Self> {
        let program = lane.call(|| device.create_program(lane.format, AXPY.code(lane.format)))?;
        let (name, parameters) = (AXPY.name.to_str()?, AXPY.parameters(lane.format));
        Ok(Self {
            program,
            kernel: lane.call(|| device.create_kernel(program, name, &parameters))?,
        })
    }

    pub(super) fn launch(
        self,
        device: &Device,
        bindings: [Binding; 3],
        words: u32,
        factor: u32,
    ) -> maar_host::Result<()> {
        device.run(&Launch {
            bindings: &bindings,
            scalars: [words, factor, 1].map(u32::to_ne_bytes).as_flattened(),
            workgroup: AXPY.workgroup,
            ..Launch::new(self.kernel, [words.div_ceil(AXPY.workgroup[0]), 1, 1])
        })
    }

    pub(super) fn on_cpu(a: &[u8], b: &[u8], factor: u32) -> Vec<u8> {
        let mut result = b.to_vec();
        for (b, a) in result.as_chunks_mut().0.iter_mut().zip(a.as_chunks().0) {
            let product = u32::from_ne_bytes(*a).wrapping_mul(factor);
            *b = product.wrapping_add(u32::from_ne_bytes(*b)).to_ne_bytes();
        }
        result
    }
}
