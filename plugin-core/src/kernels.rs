//! A device's programs, their kernels, and the pipelines that those are compiled to.

use crate::abi::{MaarBinding, MaarBindingShape, MaarKernel, MaarProgram};
use crate::backend::{Backend, Build, Built, PipelineSlot};
use crate::command::{Level, PipelineId};
use crate::context::Context;
use crate::counters::Counters;
use crate::handles::Table;
use crate::reports::{Launchers, Reports};
use crate::schedule::{Readiness, Schedule};
use crate::{Code, Error, Geometry, Result, Signature, process};
use smallvec::SmallVec;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

/// A kernel keeps this many pipelines, and drops the one unused for longest.
const MOST_PIPELINES: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Launch<'a> {
    pub(crate) kernel: MaarKernel,
    pub(crate) bindings: &'a [MaarBinding],
    pub(crate) scalars: &'a [u8],
    pub(crate) constants: &'a [u32],
    pub(crate) grid: [u32; 3],
    pub(crate) grid_source: GridSource,
    pub(crate) workgroup: [u32; 3],
    pub(crate) shared_bytes: u32,
}

/// Where the grid of an indirect kernel's launch is.
#[derive(Clone, Copy)]
pub(crate) enum GridSource {
    /// In the last of its bindings, as callers give it.
    LastBinding,
    /// In this one, which is no longer among them.
    Binding(MaarBinding),
    /// In `grid`, to which the host has read it.
    Read,
}

struct Program<B: Backend> {
    loaded: Arc<(Code, B::Program)>,
    kernels: Vec<MaarKernel>,
}

type Constants = SmallVec<[u32; 8]>;

/// All of a launch that its pipeline may depend on, so that another build can compile its own.
pub(crate) struct Shape {
    pub(crate) bindings: Vec<MaarBindingShape>,
    pub(crate) constants: Vec<u32>,
    pub(crate) geometry: Geometry,
    pub(crate) timed: bool,
}

pub(crate) struct Kernel<B: Backend> {
    pub(crate) signature: Arc<Signature>,
    pub(crate) inner: Arc<B::Kernel>,
    /// The latest used comes first.
    pipelines: Vec<(B::Variant, Constants, Pipeline)>,
    /// Whether an injected fault spoils its result.
    pub(crate) wrong: bool,
    /// The driver's compiler has failed on it, which its next launches must learn at once.
    pub(crate) has_failed: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Pipeline {
    pub(crate) id: PipelineId,
    /// For SPIR-V, where the code decides it.
    pub(crate) workgroup: Option<[u32; 3]>,
    pub(crate) reports: bool,
    pub(crate) checked: Option<u32>,
}

/// A pipeline that the driver is compiling on a thread of its own.
struct Building<B: Backend> {
    id: PipelineId,
    kernel: MaarKernel,
    built: Built<B::Pipeline>,
    thread: Option<JoinHandle<()>>,
    launchers: Launchers,
}

pub(crate) struct Kernels<B: Backend> {
    programs: Table<Program<B>>,
    kernels: Table<Kernel<B>>,
    building: Vec<Building<B>>,
    /// Pipelines that are destroyed when their level is complete.
    garbage: Vec<(Level, PipelineId)>,
    pub(crate) counters: Counters,
    /// Whether one was compiled since the host last waited, so that more are likely to follow.
    pub(crate) in_burst: bool,
    context: Arc<Context<B>>,
}

impl<B: Backend> Kernels<B> {
    pub(crate) fn new(context: &Arc<Context<B>>) -> Self {
        Self {
            programs: Table::new("program"),
            kernels: Table::new("kernel"),
            building: Vec::new(),
            garbage: Vec::new(),
            counters: Counters::default(),
            in_burst: false,
            context: Arc::clone(context),
        }
    }

    pub(crate) fn program_count(&self) -> u64 {
        self.programs.len() as u64
    }

    pub(crate) fn add_program(&mut self, code: Code, inner: B::Program) -> Result<MaarProgram> {
        self.programs.check_room()?;
        Ok(self.programs.insert(Program { loaded: Arc::new((code, inner)), kernels: Vec::new() }))
    }

    pub(crate) fn program(&self, program: MaarProgram) -> Result<Arc<(Code, B::Program)>> {
        Ok(Arc::clone(&self.programs.get(program)?.loaded))
    }

    pub(crate) fn remove_program(
        &mut self,
        schedule: &Schedule,
        program: MaarProgram,
    ) -> Result<()> {
        for kernel in self.programs.remove(program)?.kernels {
            let pipelines = self.kernels.remove(kernel)?.pipelines.into_iter();
            self.garbage.extend(pipelines.map(|(_, _, pipeline)| (schedule.top(), pipeline.id)));
        }
        self.collect_garbage(schedule.completed());
        Ok(())
    }

    pub(crate) fn add_kernel(
        &mut self,
        program: MaarProgram,
        signature: Signature,
        inner: B::Kernel,
    ) -> Result<MaarKernel> {
        self.kernels.check_room()?;
        let program = self.programs.get_mut(program)?;
        let wrong = self
            .context
            .faults
            .wrong_kernel
            .as_ref()
            .is_some_and(|part| signature.name.contains(part));
        let (signature, inner) = (Arc::new(signature), Arc::new(inner));
        let kernel = self.kernels.insert(Kernel {
            signature,
            inner,
            pipelines: Vec::new(),
            wrong,
            has_failed: false,
        });
        program.kernels.push(kernel);
        Ok(kernel)
    }

    #[inline]
    pub(crate) fn kernel(&mut self, kernel: MaarKernel) -> Result<&mut Kernel<B>> {
        self.kernels.get_mut(kernel)
    }

    pub(crate) fn signature(&self, kernel: MaarKernel) -> Result<&Arc<Signature>> {
        Ok(&self.kernels.get(kernel)?.signature)
    }

    /// Keeps a pipeline, unless another thread has compiled the same meanwhile. `describe` gets its id.
    /// A build that is given runs on a new thread.
    pub(crate) fn add_pipeline(
        &mut self,
        schedule: &mut Schedule,
        (variant, constants): (B::Variant, &[u32]),
        (slot, build): (PipelineSlot<B::Pipeline>, Option<Build<B::Pipeline>>),
        describe: impl FnOnce(PipelineId) -> Pipeline,
    ) -> Result<()> {
        let kernel = self.kernels.get_mut(slot.kernel)?;
        if kernel.pipeline(variant, constants).is_some() {
            return Ok(());
        }
        let (handle, built) = (slot.kernel, Arc::clone(&slot.built));
        let id = PipelineId(self.context.resources.write().pipelines.insert(slot) as u32);
        kernel.pipelines.insert(0, (variant, constants.into(), describe(id)));
        if kernel.pipelines.len() > MOST_PIPELINES {
            self.garbage.push((schedule.top(), kernel.pipelines.remove(MOST_PIPELINES).2.id));
        }
        schedule
            .add_pipeline(id, if build.is_some() { Readiness::Building } else { Readiness::New });
        if let Some(build) = build {
            let thread = start(build, &built);
            self.counters.background_compilations += 1;
            self.building.push(Building {
                id,
                kernel: handle,
                built,
                thread,
                launchers: Launchers::default(),
            });
        }
        Ok(())
    }

    /// Those of the pipelines that are built, each kernel's latest last.
    pub(crate) fn shapes(&self) -> Vec<(MaarKernel, Arc<Shape>)> {
        let resources = self.context.resources.read();
        let pipelines = self.kernels.iter().flat_map(|(_, kernel)| kernel.pipelines.iter().rev());
        let slots = pipelines.map(|(_, _, pipeline)| &resources.pipelines[pipeline.id.0 as usize]);
        let built = slots.filter(|slot| slot.built.get().is_some_and(Result::is_ok));
        built.map(|slot| (slot.kernel, Arc::clone(&slot.shape))).collect()
    }

    pub(crate) fn builds(
        &self,
    ) -> impl ExactSizeIterator<Item = (PipelineId, &Built<B::Pipeline>)> {
        self.building.iter().map(|each| (each.id, &each.built))
    }

    #[inline]
    pub(crate) fn launched(&mut self, id: PipelineId) {
        let building = self.building.iter_mut().filter(|each| each.id == id);
        building.for_each(|each| each.launchers.add_current());
    }

    /// Takes in the builds that have ended. The launches of one that failed are dropped, and reported.
    #[inline]
    pub(crate) fn collect_builds(&mut self, schedule: &mut Schedule, reports: &mut Reports) {
        while let Some(index) = self.building.iter().position(|each| each.built.get().is_some()) {
            let Building { id, kernel, built, thread, launchers } = self.building.remove(index);
            _ = thread.map(JoinHandle::join);
            let Some(Err(error)) = built.get() else {
                schedule.set_readiness(id, Readiness::New);
                continue;
            };
            schedule.set_readiness(id, Readiness::Failed);
            let name = self.context.resources.read().signature(id).name.clone();
            reports.post(
                &Error::KernelFault(format!("kernel {name:?} did not run: {error}")),
                launchers,
            );
            if let Ok(kernel) = self.kernels.get_mut(kernel) {
                kernel.has_failed = true;
                let failed = kernel.pipelines.extract_if(.., |(_, _, pipeline)| pipeline.id == id);
                self.garbage.extend(failed.map(|_| (schedule.top(), id)));
            }
        }
    }

    /// Waits for the compiler's threads, which must not outlive the driver.
    pub(crate) fn join_builds(&mut self) {
        self.building.iter_mut().for_each(|each| _ = each.thread.take().map(JoinHandle::join));
    }

    #[inline]
    pub(crate) fn collect_garbage(&mut self, completed: Level) {
        let is_due = |&mut (level, id): &mut (Level, PipelineId)| {
            level <= completed && !self.building.iter().any(|each| each.id == id)
        };
        for (_, id) in self.garbage.extract_if(.., is_due) {
            let mut resources = self.context.resources.write();
            resources.epoch += 1;
            resources.pipelines.remove(id.0 as usize);
        }
    }
}

impl<B: Backend> Kernel<B> {
    #[inline]
    pub(crate) fn pipeline(&mut self, variant: B::Variant, constants: &[u32]) -> Option<Pipeline> {
        let found =
            self.pipelines.iter().position(|(v, c, _)| *v == variant && c.iter().eq(constants))?;
        if found > 0 {
            self.pipelines[..=found].rotate_right(1);
        }
        Some(self.pipelines[0].2)
    }
}

/// Runs a build on a new thread, or here if there is none to be had.
fn start<P: Send + Sync + 'static>(build: Build<P>, built: &Built<P>) -> Option<JoinHandle<()>> {
    // Drivers' compilers are used to the stack of a main thread.
    const STACK_BYTES: usize = 16 << 20;
    let (build, built) = (Arc::new(Mutex::new(Some(build))), Arc::clone(built));
    let run = move || {
        if let Some(build) = build.lock().unwrap_or_else(PoisonError::into_inner).take() {
            let outcome = catch_unwind(AssertUnwindSafe(build));
            process::stop_first_at_exit();
            _ = built.set(outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic))));
        }
    };
    let thread = std::thread::Builder::new().name("maar-compile".into()).stack_size(STACK_BYTES);
    thread.spawn(run.clone()).inspect_err(|_| run()).ok()
}
