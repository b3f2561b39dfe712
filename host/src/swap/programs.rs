//! An old device's programs, kernels and pipelines, built again on the new one.

use crate::abi::{MaarKernel, MaarProgram};
use crate::device::state::{Source, State};
use crate::raw::{RawDevice, Shape};
use crate::{Kernel, Program, Result};
use std::collections::{BTreeMap, HashMap, HashSet};

#[derive(Default)]
pub(super) struct Programs {
    built: BTreeMap<Program, Built>,
    /// As the old device gave them.
    compiled: HashSet<Shape>,
}

struct Built {
    program: MaarProgram,
    /// In the order of the source's kernels, to which more may have been added since.
    kernels: Vec<(Kernel, MaarKernel)>,
}

/// What an old device has at one moment.
pub(super) struct Wanted {
    sources: BTreeMap<Program, Source>,
    shapes: Vec<(Kernel, Shape)>,
}

impl Wanted {
    pub(super) fn of(old: &State) -> Result<Self> {
        let (shapes, sources) = (old.raw.shapes()?, old.sources.lock().clone());
        let handles = old.kernels.entries().into_iter();
        let handles: HashMap<_, _> =
            handles.map(|each| (each.target, Kernel(each.handle))).collect();
        let named = |shape: Shape| Some((*handles.get(&shape.kernel)?, shape));
        Ok(Self { sources, shapes: shapes.into_iter().filter_map(named).collect() })
    }
}

impl Programs {
    /// Makes the device's programs and kernels these.
    pub(super) fn build(
        &mut self,
        new: &RawDevice,
        sources: &BTreeMap<Program, Source>,
    ) -> Result<()> {
        let (kept, gone): (_, BTreeMap<_, _>) =
            std::mem::take(&mut self.built).into_iter().partition(|(p, _)| sources.contains_key(p));
        self.built = kept;
        gone.values().try_for_each(|built| new.destroy_program(built.program))?;
        for (&handle, source) in sources {
            let mut built = match self.built.remove(&handle) {
                Some(built) => built,
                None => Built {
                    program: new.create_program(source.format, &source.code)?,
                    kernels: Vec::new(),
                },
            };
            for kernel in &source.kernels[built.kernels.len()..] {
                let target = new.create_kernel(built.program, &kernel.name, &kernel.parameters)?;
                built.kernels.push((kernel.handle, target));
            }
            self.built.insert(handle, built);
        }
        Ok(())
    }

    /// As `build`, and compiles the pipelines. Says whether any was new.
    pub(super) fn compile(&mut self, new: &RawDevice, wanted: Wanted) -> Result<bool> {
        self.build(new, &wanted.sources)?;
        let kernels = self.built.values().flat_map(|built| built.kernels.iter().copied());
        let (kernels, before) = (HashMap::<_, _>::from_iter(kernels), self.compiled.len());
        for (kernel, shape) in wanted.shapes {
            if let Some(&target) = kernels.get(&kernel).filter(|_| !self.compiled.contains(&shape))
            {
                new.compile(target, &shape)?;
                self.compiled.insert(shape);
            }
        }
        Ok(self.compiled.len() > before)
    }

    /// Points the host's handles at these.
    pub(super) fn install(&self, state: &mut State) {
        for (program, built) in &self.built {
            state.programs.retarget(program.0, built.program);
            for &(kernel, target) in &built.kernels {
                state.kernels.retarget(kernel.0, target);
            }
        }
    }
}
