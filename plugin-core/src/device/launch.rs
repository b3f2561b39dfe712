//! Programs, kernels and launches.

use super::memory::Buffer;
use super::submit::Garbage;
use super::{Device, Locked, State};
use crate::abi::{MaarBinding, MaarBuffer, MaarKernel, MaarParameter, MaarProgram};
use crate::{
    Backend, Bound, Code, Compiled, Dispatch, Error, Geometry, PipelineId, Place, Result, Signature,
};
use parking_lot::MutexGuard;
use smallvec::SmallVec;
use std::sync::Arc;

/// A kernel keeps this many pipelines, and drops the one unused for longest.
const MOST_PIPELINES: usize = 64;
/// A grid is split into at most this many dispatches, which is enough for any that CUDA takes.
const MOST_PARTS: u32 = 1 << 16;

#[derive(Clone, Copy)]
pub(crate) struct Launch<'a> {
    pub(crate) kernel: MaarKernel,
    pub(crate) bindings: &'a [MaarBinding],
    pub(crate) scalars: &'a [u8],
    pub(crate) constants: &'a [u32],
    pub(crate) grid: [u32; 3],
    pub(crate) workgroup: [u32; 3],
    pub(crate) shared_bytes: u32,
}

/// One dispatch of a launch that is split.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub(super) first_group: [u32; 3],
    scalars: &'a [u8],
}

pub(super) struct Program<B: Backend> {
    loaded: Arc<(Code, B::Program)>,
    kernels: Vec<MaarKernel>,
}

type Constants = SmallVec<[u32; 8]>;

pub(super) struct Kernel<B: Backend> {
    pub(super) signature: Arc<Signature>,
    inner: Arc<B::Kernel>,
    /// The latest used comes first.
    pipelines: Vec<(B::Variant, Constants, Pipeline)>,
    /// Whether an injected fault spoils its result.
    wrong: bool,
}

#[derive(Clone, Copy)]
struct Pipeline {
    id: PipelineId,
    /// For SPIR-V, where the code decides it.
    workgroup: Option<[u32; 3]>,
    spill_bytes: u64,
    reports: bool,
    checked: Option<u32>,
}

impl<B: Backend> Device<B> {
    pub(crate) fn create_program(&self, format: u32, bytes: &[u8]) -> Result<MaarProgram> {
        self.lock()?.programs.check_room()?;
        let code = Code::new(format, bytes, self.backend.description())?;
        let program = self.backend.load(&code)?;
        Ok(self
            .lock()?
            .programs
            .insert(Program { loaded: Arc::new((code, program)), kernels: Vec::new() }))
    }

    pub(crate) fn destroy_program(&self, program: MaarProgram) -> Result<()> {
        let mut state = self.state.lock();
        for kernel in state.programs.remove(program)?.kernels {
            for (_, _, pipeline) in state.kernels.remove(kernel)?.pipelines {
                state.discard_pipeline(pipeline);
            }
        }
        Ok(())
    }

    pub(crate) fn create_kernel(
        &self,
        program: MaarProgram,
        name: &str,
        parameters: &[MaarParameter],
    ) -> Result<MaarKernel> {
        let loaded = Arc::clone(&self.lock()?.programs.get(program)?.loaded);
        let signature =
            Arc::new(Signature::new(&loaded.0, name, parameters, self.backend.description())?);
        let inner = Arc::new(self.backend.kernel(&loaded.1, &signature)?);
        let wrong = self.faults.wrong_kernel.as_ref().is_some_and(|part| name.contains(part));
        let state = &mut *self.lock()?;
        state.kernels.check_room()?;
        let program = state.programs.get_mut(program)?;
        let kernel =
            state.kernels.insert(Kernel { signature, inner, pipelines: Vec::new(), wrong });
        program.kernels.push(kernel);
        Ok(kernel)
    }

    #[inline]
    pub(crate) fn run(&self, launch: &Launch) -> Result<()> {
        self.run_part(launch, None, None)
    }

    /// Runs a translated kernel's grid in parts that the device takes.
    #[cold]
    fn run_split(&self, launch: &Launch, refusal: Error) -> Result<()> {
        let limits = self.backend.description().limits.grid;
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
        let mut state = self.lock_to_record()?;
        // Compiling and waiting release the lock, after which all is looked up afresh.
        let (pipeline, wrong, spill) = loop {
            state.bind(launch)?;
            if launch.grid.contains(&0) {
                return Ok(());
            }
            let State { kernels, bound, .. } = &mut *state;
            let kernel = kernels.get_mut(launch.kernel)?;
            let (signature, device) = (&kernel.signature, self.backend.description());
            if let Err(refusal) = signature.check_grid(launch.grid, device) {
                let splits = signature.ptx.is_some();
                drop(state);
                return if splits { self.run_split(launch, refusal) } else { Err(refusal) };
            }
            let Launch { workgroup, shared_bytes, .. } = *launch;
            if signature.interface.is_none() {
                signature.check_workgroup(workgroup, shared_bytes.into(), device)?;
            }
            let geometry = Geometry { workgroup, shared_bytes, split: part.is_some() };
            let variant = self.backend.variant(&kernel.inner, signature, bound, &geometry)?;
            let Some(pipeline) = kernel.pipeline(variant, launch.constants) else {
                self.compile(&mut state, launch, variant)?;
                continue;
            };
            if pipeline.workgroup.is_none() {
                self.backend.admit(&kernel.inner, &kernel.signature, workgroup, shared_bytes)?;
            }
            if let (Some(shadow_words), None) = (pipeline.checked, record) {
                drop(state);
                return self.run_checked(
                    launch,
                    part,
                    pipeline.workgroup.unwrap_or(workgroup),
                    shadow_words,
                );
            }
            let wrong = kernel.wrong;
            if pipeline.spill_bytes == 0 {
                break (pipeline, wrong, None);
            }
            if let Some(spill) = self.take_from_ring(&mut state, pipeline.spill_bytes)? {
                break (pipeline, wrong, Some(spill));
            }
        };

        let state = &mut *state;
        if pipeline.reports {
            let signature = Arc::clone(&state.kernels.get(launch.kernel)?.signature);
            let report = self.watch(state, signature)?;
            state.bound.push(report);
        }
        if let Some(record) = record {
            let Buffer { allocation, place } = *state.buffers.get(record)?;
            state.touch(allocation, true);
            state.bound.push(Bound { place, origin: place.start, writes: true });
        }
        let mut shared = false;
        for i in 0..state.bound_allocations.len() {
            shared |= state.touch(state.bound_allocations[i], state.bound[i].writes);
        }
        let dispatch = Dispatch {
            pipeline: pipeline.id,
            grid: launch.grid,
            workgroup: pipeline.workgroup.unwrap_or(launch.workgroup),
            shared_bytes: if pipeline.workgroup.is_some() { 0 } else { launch.shared_bytes },
            spill,
            bindings: 0..0,
            scalars: 0..0,
        };
        state.scheduler.dispatch(
            dispatch,
            &state.bound,
            part.map_or(launch.scalars, |part| part.scalars),
            shared,
        );
        state.counters.dispatches += 1;
        if wrong {
            state.spoil_result(shared);
        }
        self.recorded(state);
        Ok(())
    }

    #[cold]
    fn compile(&self, state: &mut Locked<B>, launch: &Launch, variant: B::Variant) -> Result<()> {
        let kernel = state.kernels.get(launch.kernel)?;
        let (signature, inner) = (Arc::clone(&kernel.signature), Arc::clone(&kernel.inner));
        let timed = state.scheduler.timing;
        let (compiled, workgroup) = MutexGuard::unlocked(state, || {
            let constants: Vec<_> = signature
                .constant_ids
                .iter()
                .copied()
                .zip(launch.constants.iter().copied())
                .collect();
            let shape = signature.interface.as_ref().map(|interface| interface.shape(&constants));
            let shape = shape.transpose().map_err(|error| {
                Error::InvalidArgument(format!("kernel {:?}: {error}", signature.name))
            })?;
            if let Some(shape) = &shape {
                signature.check_workgroup(
                    shape.workgroup,
                    shape.shared_bytes,
                    self.backend.description(),
                )?;
            }
            tracing::debug!("compiling {:?} with {constants:?}", signature.name);
            let mut compiled =
                self.backend.compile(&inner, &signature, variant, &constants, timed)?;
            compiled.needs.shared_bytes +=
                shape.as_ref().map_or(0, |shape| shape.shared_bytes as u32);
            Ok::<_, Error>((compiled, shape.map(|shape| shape.workgroup)))
        })?;
        state.check_not_lost()?;
        let state = &mut **state;
        state.counters.compilations += 1;
        state.counters.translations += u64::from(compiled.translated);
        state.novel_until = state.novel_until.max(state.scheduler.open_ticket());
        crate::process::stop_first_at_exit();
        let kernel = state.kernels.get_mut(launch.kernel)?;
        // Another thread may have compiled the same meanwhile.
        if kernel.pipeline(variant, launch.constants).is_none() {
            let id = PipelineId(self.resources.write().pipelines.insert((
                compiled.pipeline,
                signature,
                (launch.kernel, compiled.needs),
            )) as u32);
            let Compiled { spill_bytes, reports, checked, .. } = compiled;
            let pipeline = Pipeline { id, workgroup, spill_bytes, reports, checked };
            kernel.pipelines.insert(0, (variant, launch.constants.into(), pipeline));
            if kernel.pipelines.len() > MOST_PIPELINES {
                let (_, _, oldest) = kernel.pipelines.remove(MOST_PIPELINES);
                state.discard_pipeline(oldest);
            }
        }
        Ok(())
    }
}

impl<B: Backend> Kernel<B> {
    #[inline]
    fn pipeline(&mut self, variant: B::Variant, constants: &[u32]) -> Option<Pipeline> {
        let found =
            self.pipelines.iter().position(|(v, c, _)| *v == variant && c.iter().eq(constants))?;
        if found > 0 {
            self.pipelines[..=found].rotate_right(1);
        }
        Some(self.pipelines[0].2)
    }
}

impl<B: Backend> State<B> {
    /// Checks a launch's arguments, and leaves its bindings in `bound`.
    #[inline]
    fn bind(&mut self, launch: &Launch) -> Result<()> {
        let signature = &*self.kernels.get(launch.kernel)?.signature;
        let name = &signature.name;
        let wanted =
            (signature.buffers.len(), signature.scalar_bytes, signature.constant_ids.len());
        let given = (launch.bindings.len(), launch.scalars.len(), launch.constants.len());
        if wanted != given {
            return Err(Error::InvalidArgument(format!(
                "kernel {name:?} takes {} buffers, {} bytes of scalars and {} constants; the launch \
                 has {}, {} and {}",
                wanted.0, wanted.1, wanted.2, given.0, given.1, given.2
            )));
        }
        self.bound.clear();
        self.bound_allocations.clear();
        for (i, (binding, parameter)) in launch.bindings.iter().zip(&signature.buffers).enumerate()
        {
            let buffer = self.buffers.get(binding.buffer)?;
            let origin = buffer.part(binding.origin, 0, "an origin")?.start;
            if origin & u64::from(parameter.alignment - 1) != 0 {
                return Err(Error::InvalidArgument(format!(
                    "buffer {i} of kernel {name:?} doesn't start at a multiple of its element's {} bytes",
                    parameter.alignment
                )));
            }
            self.bound.push(Bound { place: buffer.place, origin, writes: parameter.writes });
            self.bound_allocations.push(buffer.allocation);
        }
        Ok(())
    }

    fn discard_pipeline(&mut self, pipeline: Pipeline) {
        self.discard(self.scheduler.last_ticket(), Garbage::Pipeline(pipeline.id));
    }

    /// Overwrites the first word that the last launch wrote.
    #[cold]
    fn spoil_result(&mut self, shared: bool) {
        if let Some(Bound { place, .. }) = self.bound.iter().copied().find(|bound| bound.writes) {
            let start = place.start.next_multiple_of(4);
            if start + 4 <= place.end {
                self.scheduler.fill(Place { start, end: start + 4, ..place }, 0x5a, shared);
            }
        }
    }
}
