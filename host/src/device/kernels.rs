//! Programs, kernels and launches.

use super::Device;
use super::state::{KernelSource, Source};
use crate::abi::*;
use crate::fork;
use crate::observe::Described;
use crate::trace::{self, Call};
use crate::{Buffer, Kernel, Program, Result};
use smallvec::SmallVec;

/// A launch with no more bindings than this makes no heap allocation.
const INLINE_BINDINGS: usize = 64;

/// A buffer as a kernel's argument.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Binding {
    pub buffer: Buffer,
    /// The byte of the buffer that the kernel sees as index 0.
    pub origin: u64,
}

impl From<Buffer> for Binding {
    fn from(buffer: Buffer) -> Self {
        Self { buffer, origin: 0 }
    }
}

/// One run of a kernel, as [`MaarLaunch`] describes it. End a literal with `..Launch::new(..)`, so
/// that it still compiles when fields are added.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub kernel: Kernel,
    pub bindings: &'a [Binding],
    pub scalars: &'a [u8],
    pub constants: &'a [u32],
    /// Workgroups along each axis.
    pub grid: [u32; 3],
    /// Threads in a workgroup, for PTX.
    pub workgroup: [u32; 3],
    /// Dynamic shared memory, for PTX.
    pub shared_bytes: u32,
}

impl<'a> Launch<'a> {
    fn as_call(&self) -> Call<'a> {
        let (first, count) = (self.bindings.as_ptr().cast::<MaarBinding>(), self.bindings.len());
        Call::Run(trace::Launch {
            kernel: self.kernel.0,
            // SAFETY: a `Binding` has the layout of a `MaarBinding`.
            bindings: unsafe { std::slice::from_raw_parts(first, count) }.into(),
            scalars: self.scalars.into(),
            constants: self.constants.into(),
            grid: self.grid,
            workgroup: self.workgroup,
            shared_bytes: self.shared_bytes,
        })
    }

    /// A launch with no arguments.
    pub const fn new(kernel: Kernel, grid: [u32; 3]) -> Self {
        Self {
            kernel,
            bindings: &[],
            scalars: &[],
            constants: &[],
            grid,
            workgroup: [1; 3],
            shared_bytes: 0,
        }
    }
}

impl Device {
    /// Checks and loads code of a `MAAR_FORMAT_*`.
    pub fn create_program(&self, format: u32, code: &[u8]) -> Result<Program> {
        self.call(
            || Described::create_program(format, code),
            |state| {
                let target = state.raw.create_program(format, code)?;
                let handle = state.programs.insert(target);
                let handle = handle.inspect_err(|_| _ = state.raw.destroy_program(target))?;
                let source = Source { format, code: code.into(), kernels: Vec::new() };
                state.sources.lock().insert(Program(handle), source);
                Ok(handle)
            },
        )
        .map(Program)
    }

    /// Frees a program and its kernels. Launches already recorded still complete.
    pub fn destroy_program(&self, program: Program) -> Result<()> {
        if fork::is_stranded() {
            return Ok(());
        }
        self.act(
            || Call::DestroyProgram { program: program.0 },
            |state| {
                state.raw.destroy_program(state.programs.target(program.0)?)?;
                state.programs.remove(program.0);
                let source = state.sources.lock().remove(&program);
                for kernel in source.iter().flat_map(|source| &source.kernels) {
                    state.kernels.remove(kernel.handle.0);
                }
                Ok(())
            },
        )
    }

    /// Makes a kernel of one of a program's entry points.
    pub fn create_kernel(
        &self,
        program: Program,
        name: &str,
        parameters: &[MaarParameter],
    ) -> Result<Kernel> {
        let describe = || Call::CreateKernel {
            program: program.0,
            name: name.into(),
            parameters: parameters.into(),
        };
        self.call(describe, |state| {
            let target =
                state.raw.create_kernel(state.programs.target(program.0)?, name, parameters)?;
            let handle = Kernel(state.kernels.insert(target)?);
            let kernel = KernelSource {
                handle,
                name: name.into(),
                label: None,
                parameters: parameters.into(),
            };
            match state.sources.lock().get_mut(&program) {
                Some(source) => {
                    state.name_kernel(source, &kernel);
                    source.kernels.push(kernel);
                }
                // Another thread has just destroyed the program, and its kernels with it.
                None => state.kernels.remove(handle.0),
            }
            Ok(handle.0)
        })
        .map(Kernel)
    }

    /// Gives a kernel the name that timelines and profiles show in place of its entry's.
    pub fn label_kernel(&self, kernel: Kernel, label: &str) -> Result<()> {
        let state = self.enter()?;
        state.kernels.target(kernel.0)?;
        for source in state.sources.lock().values_mut() {
            if let Some(index) = source.kernels.iter().position(|each| each.handle == kernel) {
                source.kernels[index].label = Some(label.into());
                state.name_kernel(source, &source.kernels[index]);
            }
        }
        Ok(())
    }

    /// Checks a launch against the device's limits and records it.
    pub fn run(&self, launch: &Launch) -> Result<()> {
        self.act(
            || launch.as_call(),
            |state| {
                let kernel = state.kernels.target(launch.kernel.0)?;
                let mut bindings = SmallVec::<[MaarBinding; INLINE_BINDINGS]>::new();
                for &Binding { buffer, origin } in launch.bindings {
                    bindings.push(MaarBinding { buffer: state.buffers.target(buffer)?, origin });
                }
                state.raw.run(kernel, &bindings, launch)
            },
        )
    }
}
