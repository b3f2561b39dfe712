//! The list of steps, and the worker that takes them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use maar_host::{Device, Plugin, Properties, Session};

use super::examination::examine;
use super::finding::Finding;
use super::kernels::{KERNELS, Source};
use super::routes::{ROUTES, Route, USUAL};
use super::speeds::{SPEEDS, Speed};
use super::traps::{PROBES, Probe};
use crate::conform::runner::{self, Report};
use crate::conform::{self, Case};

#[derive(Clone, Copy)]
pub(super) enum Step {
    Describe,
    Conform(&'static Case),
    Kernel(&'static Route, &'static Source),
    Probe(&'static Probe),
    Speed(&'static Speed),
    /// The worker's clean end, since drivers crash there too.
    Exit,
}

impl Step {
    pub(super) fn title(&self) -> String {
        match self {
            Step::Describe => "device".into(),
            Step::Conform(case) => format!("conformance/{}", case.title()),
            Step::Kernel(route, source) => format!("kernels/{}/{}", route.name, source.name),
            Step::Probe(probe) => format!("traps/{}", probe.source.name),
            Step::Speed(speed) => format!("speeds/{}", speed.name),
            Step::Exit => "exit".into(),
        }
    }
}

pub(super) fn select(filters: &[String]) -> Result<Vec<Step>> {
    let mut steps = Vec::from_iter(conform::select(&[])?.into_iter().map(Step::Conform));
    for route in &ROUTES {
        let written = KERNELS.iter().filter(|source| source.is_in(route.language));
        steps.extend(written.map(|source| Step::Kernel(route, source)));
    }
    steps.extend(PROBES.iter().map(Step::Probe).chain(SPEEDS.iter().map(Step::Speed)));
    for filter in filters {
        let matches = steps.iter().any(|step| step.title().contains(filter));
        ensure!(matches, "no check's name contains {filter:?}; a full report lists them");
    }
    steps.retain(|step| filters.is_empty() || filters.iter().any(|f| step.title().contains(f)));
    Ok([vec![Step::Describe], steps, vec![Step::Exit]].concat())
}

/// Takes the steps up to the first that fails, and sends a finding for each but the exit.
pub(super) fn take(
    plugin: &Path,
    index: u32,
    mut steps: &[Step],
    mut send: impl FnMut(Finding) -> Result<()>,
) -> Result<()> {
    let mut subject = Subject { plugin, index, open: None };
    while let Some(&step) = steps.first() {
        let (mut taken, mut failed) = (0, false);
        let mut send = |finding: Finding| {
            (taken, failed) = (taken + 1, finding.is_failure());
            send(finding)
        };
        let outcome = match step {
            Step::Describe => subject.describe().and_then(&mut send),
            Step::Conform(_) => subject.conform(steps, &mut send),
            Step::Kernel(route, source) => {
                subject.on(route, |device| examine(device, route, source)).and_then(&mut send)
            }
            Step::Probe(probe) => subject.on(USUAL, |device| probe.run(device)).and_then(&mut send),
            Step::Speed(speed) => subject.on(speed.route, speed.measure).and_then(&mut send),
            Step::Exit => break,
        };
        outcome.or_else(|error| send(error.into()))?;
        if failed {
            break;
        }
        steps = &steps[taken..];
    }
    Ok(())
}

/// The device under test.
struct Subject<'a> {
    plugin: &'a Path,
    index: u32,
    /// Opening is slow, so it stays open while the route's settings are the same.
    open: Option<(&'static str, Device, Properties)>,
}

impl Subject<'_> {
    fn describe(&self) -> Result<Finding> {
        let session = Session::load(self.plugin, &[])?;
        let (devices, index) = (session.devices()?, self.index);
        let device = devices.get(index as usize).cloned();
        let device = device.with_context(|| format!("no device {index}; see `maar devices`"))?;
        let plugin = format!("{} build {}", session.plugin().name(), session.plugin().build_id());
        Ok(Finding::Described { plugin, device })
    }

    /// Runs all the cases at the start of `steps`.
    fn conform(&self, steps: &[Step], mut send: impl FnMut(Finding) -> Result<()>) -> Result<()> {
        let case = |step: &Step| if let Step::Conform(case) = step { Some(*case) } else { None };
        let cases = Vec::from_iter(steps.iter().map_while(case));
        runner::run(&Plugin::load(self.plugin)?, self.index, &cases, |report| match report {
            Report::Started(_) => Ok(()),
            Report::Passed => send(Finding::Passed),
            Report::Unsupported(what) => send(Finding::Unsupported(what)),
            Report::Failed(cause) if cause.contains("gave MAAR_DEVICE_LOST") => {
                send(Finding::Stalled(cause))
            }
            Report::Failed(cause) | Report::Unusable(cause) => send(Finding::Failed(cause)),
        })
    }

    fn on(
        &mut self,
        route: &Route,
        work: impl FnOnce(&Device) -> Result<Finding>,
    ) -> Result<Finding> {
        self.open.take_if(|open| open.0 != route.disable);
        let (_, device, properties) = match &mut self.open {
            Some(open) => open,
            None => {
                // What the owner has turned off stays off, so that a way round a fault can be tried.
                let theirs = std::env::var("MAAR_DISABLE").unwrap_or_default();
                let paths = ["pipeline_cache", route.disable, theirs.trim()];
                let disable = Vec::from_iter(paths.into_iter().filter(|p| !p.is_empty())).join(",");
                let session = Session::load(self.plugin, &[])?;
                let device = session.open(self.index, &[("disable", &disable)])?;
                let properties = device.properties()?;
                self.open.insert((route.disable, device, properties))
            }
        };
        route.obstacle(properties).map_or_else(|| work(device), |why| Ok(Finding::Unsupported(why)))
    }
}
