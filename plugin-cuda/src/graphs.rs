//! Runs of launches that come again are kept as graphs, whose nodes cost a fraction of a launch.

use crate::context::{Context, Current, call};
use crate::driver::{GraphFunctions, Handle};
use crate::launches::Launches;
use maar_plugin_core::{Repeats, Result, Sighting};
use std::sync::Arc;

/// A shorter run is no faster as a graph.
const FEWEST_NODES: usize = 3;
/// Building a graph costs several launches for each node, so a run must first show it repeats.
const SIGHTINGS: u8 = 3;
const MOST_GRAPHS: usize = 256;
const MOST_NODES: usize = 32768;

pub(crate) struct Graphs {
    context: Arc<Context>,
    functions: &'static GraphFunctions,
    built: Repeats<Launches, Graph>,
}

struct Graph {
    context: Arc<Context>,
    functions: &'static GraphFunctions,
    executable: Handle,
}

impl Graphs {
    pub(crate) fn new(context: &Arc<Context>) -> Option<Self> {
        Some(Self {
            context: Arc::clone(context),
            functions: context.cuda.graphs.as_ref()?,
            built: Repeats::new(SIGHTINGS, MOST_GRAPHS, MOST_NODES),
        })
    }

    pub(crate) fn clear(&mut self) {
        self.built.clear().for_each(drop);
    }

    /// Launches a run as one graph, if it is worth one, and says whether it did.
    ///
    /// # Safety
    /// As for [`Launches::launch`].
    #[inline]
    pub(crate) unsafe fn launch(
        &mut self,
        launches: &Launches,
        current: &Current,
        stream: Handle,
    ) -> Result<bool> {
        if launches.len() < FEWEST_NODES {
            return Ok(false);
        }
        let hash = match self.built.see(launches, launches.len(), drop) {
            Sighting::Rare => return Ok(false),
            Sighting::Kept(hash) => hash,
            Sighting::WorthKeeping(hash) => {
                match self.build(launches, current) {
                    Ok(graph) => {
                        tracing::debug!("built a graph of {} launches", launches.len());
                        self.built.keep(hash, launches.clone(), launches.len(), graph);
                    }
                    Err(error) => tracing::warn!("launching without a graph: {error}"),
                }
                hash
            }
        };
        let Some(graph) = self.built.get(hash) else { return Ok(false) };
        // SAFETY: the graph's kernels and memory are those of `launches`, which the caller keeps alive.
        unsafe { call!(current, self.functions, cuGraphLaunch(graph.executable, stream)) }?;
        Ok(true)
    }

    /// A chain of nodes, each after the one before.
    fn build(&self, launches: &Launches, current: &Current) -> Result<Graph> {
        let (functions, mut graph, mut executable, mut last) = (self.functions, 0, 0, 0);
        // SAFETY: each result is writable, and the driver copies a node's arguments.
        unsafe {
            call!(current, functions, cuGraphCreate(&mut graph, 0))?;
            let added = (0..launches.len()).try_for_each(|index| {
                let (before, count) = (last, index.min(1));
                launches.with(index, |node| {
                    call!(
                        current,
                        functions,
                        cuGraphAddKernelNode(&mut last, graph, &before, count, node)
                    )
                })
            });
            let built = added.and_then(|()| {
                call!(current, functions, cuGraphInstantiateWithFlags(&mut executable, graph, 0))
            });
            (functions.cuGraphDestroy)(graph);
            built?;
        }
        Ok(Graph { context: Arc::clone(&self.context), functions, executable })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let destroy = self.functions.cuGraphExecDestroy;
        // SAFETY: the driver keeps a graph that is still running until it ends.
        self.context.destroy("cuGraphExecDestroy", |_| unsafe { destroy(self.executable) });
    }
}
