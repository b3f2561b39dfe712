//! Runs of launches that come again are kept as graphs, whose nodes cost a fraction of a launch.

use crate::context::{Context, Current, call};
use crate::driver::{GraphFunctions, Handle};
use crate::launches::Launches;
use maar_plugin_core::Result;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::sync::Arc;

/// A shorter run is no faster as a graph.
const FEWEST_NODES: usize = 3;
/// Building a graph costs several launches for each node, so a run must first show it repeats.
const SIGHTINGS: u8 = 3;
const MOST_CANDIDATES: usize = 4096;
const MOST_GRAPHS: usize = 256;
const MOST_NODES: usize = 32768;
/// A graph gives up its place only after this many runs have passed it by. Evicting the least
/// recent at once would rebuild every graph of a cycle that is longer than the cache.
const STALE_AFTER: u64 = 4096;

pub(crate) struct Graphs {
    context: Arc<Context>,
    functions: &'static GraphFunctions,
    /// How often each run that has no graph was seen, by its hash.
    candidates: FxHashMap<u64, u8>,
    built: FxHashMap<u64, Graph>,
    nodes: usize,
    /// Counts the runs.
    clock: u64,
    next_sweep: u64,
}

struct Graph {
    context: Arc<Context>,
    functions: &'static GraphFunctions,
    executable: Handle,
    launches: Launches,
    last_use: u64,
}

impl Graphs {
    pub(crate) fn new(context: &Arc<Context>) -> Option<Self> {
        Some(Self {
            context: Arc::clone(context),
            functions: context.cuda.graphs.as_ref()?,
            candidates: FxHashMap::default(),
            built: FxHashMap::default(),
            nodes: 0,
            clock: 0,
            next_sweep: 0,
        })
    }

    pub(crate) fn clear(&mut self) {
        self.candidates = FxHashMap::default();
        self.built.clear();
        self.nodes = 0;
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
        self.clock += 1;
        let hash = FxBuildHasher.hash_one(launches);
        if !self.built.contains_key(&hash) {
            self.consider(hash, launches, current);
        }
        let Some(graph) = self.built.get_mut(&hash).filter(|graph| graph.launches == *launches)
        else {
            return Ok(false);
        };
        graph.last_use = self.clock;
        // SAFETY: the graph's kernels and memory are those of `launches`, and the caller's promise.
        unsafe { call!(current, self.functions, cuGraphLaunch(graph.executable, stream)) }?;
        Ok(true)
    }

    fn consider(&mut self, hash: u64, launches: &Launches, current: &Current) {
        if self.candidates.len() >= MOST_CANDIDATES {
            self.candidates.clear();
        }
        let sightings = self.candidates.entry(hash).or_default();
        *sightings += 1;
        if *sightings < SIGHTINGS {
            return;
        }
        self.candidates.remove(&hash);
        if !self.make_room(launches.len()) {
            return;
        }
        match self.build(launches, current) {
            Ok(graph) => {
                tracing::debug!("built a graph of {} launches", launches.len());
                self.nodes += launches.len();
                self.built.insert(hash, graph);
            }
            Err(error) => tracing::warn!("launching without a graph: {error}"),
        }
    }

    fn make_room(&mut self, nodes: usize) -> bool {
        let fits = |this: &Self| this.built.len() < MOST_GRAPHS && this.nodes + nodes <= MOST_NODES;
        if !fits(self) && self.clock >= self.next_sweep {
            self.built.retain(|_, graph| graph.last_use + STALE_AFTER > self.clock);
            self.nodes = self.built.values().map(|graph| graph.launches.len()).sum();
            self.next_sweep = self.clock + MOST_GRAPHS as u64;
        }
        fits(self)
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
        let (context, launches) = (Arc::clone(&self.context), launches.clone());
        Ok(Graph { context, functions, executable, launches, last_use: self.clock })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let destroy = self.functions.cuGraphExecDestroy;
        // SAFETY: the driver keeps a graph that is still running until it ends.
        self.context.destroy("cuGraphExecDestroy", |_| unsafe { destroy(self.executable) });
    }
}
