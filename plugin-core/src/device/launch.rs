//! The calls on programs and kernels.

use super::indirect::bind_grid;
use super::{Device, State};
use crate::abi::*;
use crate::backend::PipelineSlot;
use crate::kernels::{GridSource, Launch, Pipeline, Shape};
use crate::memory::{Buffer, Memory, Use};
use crate::schedule::{Attempt, Work};
use crate::{
    Backend, Bound, Code, Command, Compiled, Dispatch, Error, Geometry, MemoryKind, Place, Result,
    Signature,
};
use std::sync::{Arc, OnceLock};

/// A grid is split into at most this many dispatches, which is enough for any that CUDA takes.
const MOST_PARTS: u32 = 1 << 16;

/// One dispatch of a launch that is split.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub(super) first_group: [u32; 3],
    scalars: &'a [u8],
}

/// Scratch space for a launch's bindings, and the allocations that they are in.
#[derive(Default)]
pub(super) struct Arguments {
    bound: Vec<Bound>,
    uses: Vec<Use>,
}

/// What is left of a launch when the lock is released.
enum Rest<B: Backend> {
    Nothing,
    Indirect,
    Compile(B::Variant, Box<Shape>),
    /// The error is for a grid that is too large even so.
    Split(Error),
    Check {
        workgroup: [u32; 3],
        shadow_words: u32,
    },
}

impl<B: Backend> Device<B> {
    pub(crate) fn create_program(&self, format: u32, bytes: &[u8]) -> Result<MaarProgram> {
        drop(self.lock()?);
        let code = Code::new(format, bytes, self.description())?;
        let program = self.context.backend.load(&code)?;
        self.lock()?.kernels.add_program(code, program)
    }

    pub(crate) fn destroy_program(&self, program: MaarProgram) -> Result<()> {
        let state = &mut *self.state.lock();
        state.kernels.remove_program(&state.schedule, program)
    }

    pub(crate) fn create_kernel(
        &self,
        program: MaarProgram,
        name: &str,
        parameters: &[MaarParameter],
    ) -> Result<MaarKernel> {
        let loaded = self.lock()?.kernels.program(program)?;
        let signature = Signature::new(&loaded.0, name, parameters, self.description())?;
        let inner = self.context.backend.kernel(&loaded.1, &signature)?;
        self.lock()?.kernels.add_kernel(program, signature, inner)
    }

    #[inline]
    pub(crate) fn run(&self, launch: &Launch) -> Result<()> {
        self.run_part(launch, None, None)
    }

    /// Runs a translated kernel's grid in parts that the device takes.
    #[cold]
    fn run_split(&self, launch: &Launch, refusal: Error) -> Result<()> {
        let limits = self.description().limits.grid;
        let counts = [0, 1, 2].map(|axis| launch.grid[axis].div_ceil(limits[axis]));
        let parts = counts.iter().try_fold(1u32, |parts, &count| parts.checked_mul(count));
        if parts.is_none_or(|parts| parts > MOST_PARTS)
            || launch.grid.iter().any(|&n| n > i32::MAX as u32)
        {
            return Err(refusal);
        }
        (0..parts.unwrap_or(0)).try_for_each(|part| {
            let place =
                [part % counts[0], part / counts[0] % counts[1], part / counts[0] / counts[1]];
            let first = [0, 1, 2].map(|axis| place[axis] * limits[axis]);
            let grid = [0, 1, 2].map(|axis| limits[axis].min(launch.grid[axis] - first[axis]));
            let mut scalars = launch.scalars.to_vec();
            scalars.resize(scalars.len().next_multiple_of(4), 0);
            scalars.extend(
                [first, launch.grid].as_flattened().iter().flat_map(|word| word.to_ne_bytes()),
            );
            self.run_part(
                &Launch { grid, ..*launch },
                Some(Part { first_group: first, scalars: &scalars }),
                None,
            )
        })
    }

    /// A kernel that checks itself comes here twice, the second time with its record.
    #[inline]
    pub(super) fn run_part(
        &self,
        launch: &Launch,
        part: Option<Part>,
        record: Option<MaarBuffer>,
    ) -> Result<()> {
        loop {
            match self.attempt(|state| self.record_launch(state, launch, part, record))? {
                Rest::Nothing => return Ok(()),
                Rest::Indirect => return self.run_indirect(launch),
                Rest::Compile(variant, shape) => self.compile(launch.kernel, variant, *shape)?,
                Rest::Split(refusal) => return self.run_split(launch, refusal),
                Rest::Check { workgroup, shadow_words } => {
                    return self.run_checked(launch, part, workgroup, shadow_words);
                }
            }
        }
    }

    #[inline]
    fn record_launch(
        &self,
        state: &mut State<B>,
        launch: &Launch,
        part: Option<Part>,
        record: Option<MaarBuffer>,
    ) -> Attempt<Rest<B>> {
        let State { kernels, memory, schedule, reports, arguments, .. } = state;
        let (backend, device) = (&self.context.backend, self.description());
        let kernel = kernels.kernel(launch.kernel)?;
        let grid_buffer = match launch.grid_source {
            GridSource::LastBinding if kernel.signature.is_indirect => {
                check_counts(&kernel.signature, launch, 1)?;
                return Ok(Rest::Indirect);
            }
            GridSource::Binding(binding) => Some(bind_grid(memory, binding)?),
            _ => None,
        };
        arguments.bind(memory, &kernel.signature, launch)?;
        if launch.grid.contains(&0) {
            return Ok(Rest::Nothing);
        }
        if let Err(refusal) = kernel.signature.check_grid(launch.grid, device) {
            return if kernel.signature.ptx.is_some() && grid_buffer.is_none() {
                Ok(Rest::Split(refusal))
            } else {
                Err(refusal.into())
            };
        }
        let Launch { grid, mut workgroup, mut shared_bytes, .. } = *launch;
        if kernel.signature.interface.is_none() {
            kernel.signature.check_workgroup(workgroup, shared_bytes.into(), device)?;
        }
        let geometry = Geometry { workgroup, shared_bytes, split: part.is_some() };
        let variant =
            backend.variant(&kernel.inner, &kernel.signature, &arguments.bound, &geometry)?;
        let Some(pipeline) = kernel.pipeline(variant, launch.constants) else {
            return Ok(Rest::Compile(variant, arguments.shape(launch, geometry, schedule.timing)));
        };
        match pipeline.workgroup {
            Some(own) if device.checks.is_some() && ![own, [0; 3], [1; 3]].contains(&workgroup) => {
                let name = &kernel.signature.name;
                return Err(Error::KernelFault(format!(
                    "kernel {name:?} has a workgroup of {own:?} in its code; the launch has {workgroup:?}"
                ))
                .into());
            }
            Some(own) => (workgroup, shared_bytes) = (own, 0),
            None => backend.admit(&kernel.inner, &kernel.signature, workgroup, shared_bytes)?,
        }
        if let (Some(shadow_words), None) = (pipeline.checked, record) {
            return Ok(Rest::Check { workgroup, shadow_words });
        }
        let (id, bindings, scalars) = (pipeline.id, 0..0, 0..0);
        let dispatch = Dispatch {
            pipeline: id,
            grid,
            workgroup,
            shared_bytes,
            indirect: grid_buffer.is_some(),
            bindings,
            scalars,
        };
        schedule.admit(Work::of_dispatch(&dispatch))?;

        let report = pipeline
            .reports
            .then(|| reports.watch(&self.context, memory, &kernel.signature))
            .transpose()?;
        arguments.bound.extend(report);
        if let Some(record) = record {
            let buffer @ Buffer { place, .. } = *memory.buffers.get(record)?;
            arguments.bound.push(Bound { place, origin: place.start, writes: true });
            arguments.uses.push(buffer.used(true));
        }
        if let Some((bound, used)) = grid_buffer {
            arguments.bound.push(bound);
            arguments.uses.push(used);
        }
        let given = (&arguments.bound[..], part.map_or(launch.scalars, |part| part.scalars));
        let level = memory.record(schedule, &arguments.uses, Command::Dispatch(dispatch), given);
        report.inspect(|&report| reports.launched(report, level));
        if kernel.wrong {
            state.spoil_result();
        }
        state.kernels.launched(id);
        state.kernels.counters.dispatches += 1;
        self.recorded(state);
        Ok(Rest::Nothing)
    }

    /// The first kernel since a wait is built here, so that its launch hears of any failure. Those
    /// that follow are built on other threads, while the caller goes on to name more.
    #[cold]
    pub(super) fn compile(
        &self,
        kernel: MaarKernel,
        variant: B::Variant,
        launch: Shape,
    ) -> Result<()> {
        self.await_builds(self.build_threads.saturating_sub(1))?;
        let (signature, inner, may_defer) = {
            let state = &mut *self.lock()?;
            let in_burst = state.kernels.in_burst;
            let kernel = state.kernels.kernel(kernel)?;
            let may_defer = in_burst && !kernel.has_failed && self.build_threads > 1;
            (Arc::clone(&kernel.signature), Arc::clone(&kernel.inner), may_defer)
        };
        let ids = signature.constant_ids.iter().copied();
        let constants = Vec::from_iter(ids.zip(launch.constants.iter().copied()));
        let shape = signature.interface.as_ref().map(|interface| interface.shape(&constants));
        let shape = shape.transpose().map_err(|error| Error::InvalidArgument(error.to_string()))?;
        if let Some(shape) = &shape {
            signature.check_workgroup(shape.workgroup, shape.shared_bytes, self.description())?;
        }
        tracing::debug!("compiling {:?} with {constants:?}", signature.name);
        let Compiled { build, is_slow, reports, translated, checked, shared_bytes } =
            self.context.backend.compile(&inner, &signature, variant, &constants, launch.timed)?;
        let (built, build) = match is_slow && may_defer && checked.is_none() {
            true => (OnceLock::new(), Some(build)),
            false => (OnceLock::from(Ok(build()?)), None),
        };
        crate::process::stop_first_at_exit();

        let shared_bytes =
            shared_bytes + shape.as_ref().map_or(0, |shape| shape.shared_bytes as u32);
        let (built, launch) = (Arc::new(built), Arc::new(launch));
        let slot =
            PipelineSlot { built, signature, kernel, shape: Arc::clone(&launch), shared_bytes };
        let workgroup = shape.map(|shape| shape.workgroup);
        let State { kernels, schedule, .. } = &mut *self.lock()?;
        kernels.in_burst = true;
        kernels.counters.compilations += 1;
        kernels.counters.translations += u64::from(translated);
        kernels.add_pipeline(schedule, (variant, &launch.constants), (slot, build), |id| Pipeline {
            id,
            workgroup,
            reports,
            checked,
        })
    }
}

/// `grids` is how many of the launch's bindings are not the kernel's own.
#[inline]
fn check_counts(signature: &Signature, launch: &Launch, grids: usize) -> Result<()> {
    let wanted =
        (signature.buffers.len() + grids, signature.scalar_bytes, signature.constant_ids.len());
    let given = (launch.bindings.len(), launch.scalars.len(), launch.constants.len());
    if wanted != given {
        return Err(Error::InvalidArgument(format!(
            "kernel {:?} takes {} buffers, {} bytes of scalars and {} constants; the launch has {}, \
             {} and {}",
            signature.name, wanted.0, wanted.1, wanted.2, given.0, given.1, given.2
        )));
    }
    Ok(())
}

impl Arguments {
    /// That of the launch which was bound last.
    #[cold]
    fn shape(&self, launch: &Launch, geometry: Geometry, timed: bool) -> Box<Shape> {
        let binding = |&Bound { place: Place { memory, start, end }, origin, .. }: &Bound| {
            let is_wrapped = memory.kind == MemoryKind::Wrapped;
            let kind = if is_wrapped { MAAR_MEMORY_WRAPPED } else { MAAR_MEMORY_SLAB };
            MaarBindingShape { start, end, origin, kind }
        };
        let bindings = self.bound.iter().map(binding).collect();
        Box::new(Shape { bindings, constants: launch.constants.into(), geometry, timed })
    }

    /// Checks a launch's arguments, and takes in its bindings.
    #[inline]
    fn bind<B: Backend>(
        &mut self,
        memory: &Memory<B>,
        signature: &Signature,
        launch: &Launch,
    ) -> Result<()> {
        let name = &signature.name;
        check_counts(signature, launch, 0)?;
        self.bound.clear();
        self.uses.clear();
        for (i, (binding, parameter)) in launch.bindings.iter().zip(&signature.buffers).enumerate()
        {
            let buffer = memory.buffers.get(binding.buffer)?;
            let origin = buffer.part(binding.origin, 0, "an origin")?.start;
            if origin & u64::from(parameter.alignment - 1) != 0 {
                return Err(Error::InvalidArgument(format!(
                    "buffer {i} of kernel {name:?} doesn't start at a multiple of its element's {} bytes",
                    parameter.alignment
                )));
            }
            self.bound.push(Bound { place: buffer.place, origin, writes: parameter.writes });
            self.uses.push(buffer.used(parameter.writes));
        }
        Ok(())
    }
}

impl<B: Backend> State<B> {
    /// Overwrites the first word that the last launch wrote.
    #[cold]
    fn spoil_result(&mut self) {
        let mut pairs = self.arguments.bound.iter().zip(&self.arguments.uses);
        if let Some((&Bound { place, .. }, &used)) = pairs.find(|(bound, _)| bound.writes) {
            let start = place.start.next_multiple_of(4);
            if start + 4 <= place.end {
                let fill =
                    Command::Fill { target: Place { start, end: start + 4, ..place }, value: 0x5a };
                self.memory.record(&mut self.schedule, &[used], fill, (&[], &[]));
            }
        }
    }
}
