//! The schedule against a simulated device, whose clock the tests own.

use super::*;
use crate::command::{Cause, Dispatch, MemoryId, MemoryKind};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

const BUFFERS: usize = 16;
/// What each pipeline really takes, in nanoseconds.
const TIMES: [u64; 4] = [2_000, 1_400_000, 20_000_000, 300_000_000];
const TINY: u32 = 0;

#[derive(Clone, Copy, PartialEq, Debug)]
enum Dependency {
    ReadAfterWrite,
    WriteAfterRead,
    WriteAfterWrite,
}

#[derive(Default)]
struct Rig {
    schedule: Option<Schedule>,
    now: u64,
    /// Each batch, and when it ends.
    batches: Vec<(Planned, u64)>,
    /// Each buffer's last read and last write.
    levels: [(Level, Level); BUFFERS],
    /// Each launch's source, target, and whether it is shared.
    launches: Vec<(usize, usize, bool)>,
    forgotten: Option<Dependency>,
}

fn place(buffer: usize) -> Place {
    let (memory, start) = (MemoryId { kind: MemoryKind::Device, index: 0 }, buffer as u64 * 256);
    Place { memory, start, end: start + 256 }
}

fn dispatches(batch: &Batch) -> impl Iterator<Item = &Dispatch> {
    batch.commands.iter().filter_map(|c| if let Command::Dispatch(d) = c { Some(d) } else { None })
}

fn true_time(batch: &Batch) -> u64 {
    dispatches(batch).map(|dispatch| TIMES[dispatch.pipeline.0 as usize]).sum()
}

impl Rig {
    fn new() -> Self {
        let mut schedule = Schedule::new(Mode { paced: true, measures: true, ..Mode::default() });
        (0..4).for_each(|id| schedule.add_pipeline(PipelineId(id), Readiness::New));
        Self { schedule: Some(schedule), now: 1_000_000, ..Self::default() }
    }

    fn schedule(&mut self) -> &mut Schedule {
        self.schedule.as_mut().unwrap()
    }

    fn end(&self) -> u64 {
        self.batches.last().map_or(0, |last| last.1).max(self.now)
    }

    fn feed(&mut self, goal: Goal) -> Pause {
        loop {
            let now = self.now;
            match self.schedule().next(goal, false, Cause::Full, || now) {
                Step::Pause(pause) => return pause,
                Step::Submit(planned) => {
                    let end = self.end() + true_time(&planned.batch);
                    self.batches.push((planned, end));
                }
            }
        }
    }

    fn wait(&mut self, ticket: Ticket) {
        if let Some((_, end)) = self.batches.iter().find(|batch| batch.0.ticket == ticket) {
            let waited_since = Some(self.now);
            self.now = self.now.max(*end);
            let report = Report { completed: ticket, now: self.now, waited_since };
            self.schedule().retire(report, |_| {});
        }
    }

    fn finish(&mut self, goal: Goal) {
        loop {
            match self.feed(goal) {
                Pause::Sent(ticket) => return self.wait(ticket),
                Pause::Room(ticket) => self.wait(ticket),
                Pause::Build(_) => unreachable!(),
            }
        }
    }

    fn sync(&mut self) {
        let top = self.schedule().top();
        self.finish(Goal::Level(top));
    }

    fn read(&mut self, buffer: usize) {
        let level = self.levels[buffer].1;
        self.finish(Goal::Access(Access { place: place(buffer), writes: false, level }));
    }

    fn launch(&mut self, pipeline: u32, source: usize, target: usize, shared: bool) {
        // The launch's number travels as its shared bytes.
        let (pipeline, shared_bytes) = (PipelineId(pipeline), self.launches.len() as u32);
        let (grid, workgroup, bindings, scalars) = ([1; 3], [1; 3], 0..0, 0..0);
        let dispatch = Dispatch {
            pipeline,
            grid,
            workgroup,
            shared_bytes,
            indirect: false,
            bindings,
            scalars,
        };
        while self.schedule().admit(Work::of_dispatch(&dispatch)).is_err() {
            let top = self.schedule().top();
            self.feed(Goal::Level(top));
            let oldest = self.schedule().in_flight()[0].ticket;
            self.wait(oldest);
        }
        let dependencies = [
            (Dependency::ReadAfterWrite, self.levels[source].1),
            (Dependency::WriteAfterRead, self.levels[target].0),
            (Dependency::WriteAfterWrite, self.levels[target].1),
        ];
        let kept = dependencies.iter().filter(|each| Some(each.0) != self.forgotten);
        let order = Order { after: kept.map(|each| each.1).max().unwrap(), shared };
        let bound = [(source, false), (target, true)].map(|(at, writes)| Bound {
            place: place(at),
            origin: 0,
            writes,
        });
        let level = self.schedule().record(order, Command::Dispatch(dispatch), &bound, &[]);
        self.levels[source].0 = self.levels[source].0.max(level);
        self.levels[target].1 = level;
        self.launches.push((source, target, shared));
        self.feed(Goal::Full);
    }

    /// For each launch that was submitted: how many barriers came before it, and when it ends.
    fn positions(&self) -> Vec<Option<(usize, u64)>> {
        let (mut positions, mut barriers) = (vec![None; self.launches.len()], 0);
        for (planned, end) in &self.batches {
            for command in &planned.batch.commands {
                match command {
                    Command::Dispatch(d) => assert!(
                        positions[d.shared_bytes as usize].replace((barriers, *end)).is_none()
                    ),
                    _ => barriers += 1,
                }
            }
        }
        positions
    }
}

/// A pipeline, a source, a target, and a number that says what else happens.
type Call = (u32, usize, usize, u8);

fn calls() -> impl Strategy<Value = Vec<Call>> {
    let pipeline = prop_oneof![6 => Just(TINY), 1 => 1..3u32];
    prop::collection::vec((pipeline, 0..BUFFERS, 0..BUFFERS, 0..64u8), 1..200)
}

/// Compares every launch with every earlier one, and every read with every launch before it.
fn first_fault(calls: &[Call], forgotten: Option<Dependency>) -> Option<String> {
    let mut rig = Rig { forgotten, ..Rig::new() };
    for &(pipeline, source, target, event) in calls {
        rig.launch(pipeline, source, target, event == 0);
        if event == 1 && rig.schedule().may_promise() {
            rig.schedule().promise();
        } else if (2..8).contains(&event) {
            rig.read(source);
            let mut writers =
                rig.positions().into_iter().zip(&rig.launches).filter(|each| each.1.1 == source);
            if writers.any(|(position, _)| position.is_none_or(|(_, end)| end > rig.now)) {
                return Some(format!("buffer {source} was read too early"));
            }
        }
    }
    rig.sync();
    let barriers = Vec::from_iter(rig.positions().into_iter().map(|position| position.unwrap().0));
    for (later, &(source, target, shared)) in rig.launches.iter().enumerate() {
        for (earlier, &(from, to, was_shared)) in rig.launches[..later].iter().enumerate() {
            let conflicts = to == source || to == target || from == target || shared && was_shared;
            if conflicts && barriers[earlier] >= barriers[later] {
                return Some(format!("launch {later} doesn't follow {earlier}"));
            }
        }
    }
    None
}

#[test]
fn any_order_keeps_every_dependency_and_the_checker_misses_none() {
    let runner = &mut TestRunner::deterministic();
    let cases = Vec::from_iter((0..150).map(|_| calls().new_tree(runner).unwrap().current()));
    assert_eq!(cases.iter().find_map(|calls| first_fault(calls, None)), None);
    for kind in
        [Dependency::ReadAfterWrite, Dependency::WriteAfterRead, Dependency::WriteAfterWrite]
    {
        assert!(cases.iter().any(|calls| first_fault(calls, Some(kind)).is_some()), "{kind:?}");
    }
}

#[test]
fn independent_chains_share_their_barriers() {
    let mut rig = Rig::new();
    for chain in 0..8 {
        (0..1000).for_each(|_| rig.launch(TINY, chain, chain, false));
    }
    rig.sync();
    let barriers = rig.positions().into_iter().map(|position| position.unwrap().0).max().unwrap();
    assert!(barriers < 1500, "{barriers}");
    let sizes = Vec::from_iter(rig.batches.iter().map(|batch| dispatches(&batch.0.batch).count()));
    assert!(sizes[0] == 1 && sizes.len() < 80, "{sizes:?}");
}

#[test]
fn batches_and_the_backlog_are_bounded_by_measured_time() {
    for pipeline in 1..4 {
        let mut rig = Rig::new();
        for i in 0..600 {
            rig.launch(if i % 3 == 0 { TINY } else { pipeline }, 0, i % 2, false);
            let sent: u64 = rig.batches.iter().map(|batch| true_time(&batch.0.batch)).sum();
            let all =
                (0..=i).map(|i| TIMES[if i % 3 == 0 { 0 } else { pipeline as usize }]).sum::<u64>();
            let backlog = all - sent + (rig.end() - rig.now);
            // Three launches get in before the first is measured.
            assert!(
                backlog <= (450_000_000).max(3 * TIMES[pipeline as usize] + 100_000),
                "{backlog}"
            );
        }
        rig.sync();
        for (Planned { batch, .. }, _) in &rig.batches {
            let long = dispatches(batch).filter(|dispatch| dispatch.pipeline.0 != TINY).count();
            assert!(true_time(batch) <= 50_000_000 || long == 1, "{long} kernels in one batch");
        }
    }
}

#[test]
fn a_restraint_empties_the_backlog_and_holds_no_launch_for_over_two_batches() {
    let mut rig = Rig::new();
    (0..600).for_each(|_| rig.launch(1, 0, 0, false));
    let outstanding = |rig: &mut Rig| rig.schedule().top() - rig.schedule().completed();
    assert!(outstanding(&mut rig) > 10);
    rig.schedule().restrain(true);
    for _ in 0..600 {
        let before = rig.schedule().retired();
        rig.launch(1, 0, 0, false);
        assert!(rig.schedule().retired() <= before + 2);
        assert!(rig.schedule().admit(Work::SMALL).is_ok());
    }
    assert!(outstanding(&mut rig) <= 2);
}

#[test]
fn a_short_request_waits_for_two_kernels_of_bulk_work_at_most() {
    let mut rig = Rig::new();
    for round in 0..5 {
        (0..20).for_each(|_| rig.launch(1, 0, 0, false));
        let (top, start) = (rig.schedule().top(), rig.now);
        rig.feed(Goal::Level(top));
        rig.schedule().promise();
        rig.launch(TINY, 1, 2, false);
        rig.launch(TINY, 2, 3, false);
        rig.read(3);
        assert!(round == 0 || rig.now - start < 2 * TIMES[1] + 100_000, "{}", rig.now - start);
        rig.sync();
    }
}

#[test]
fn nothing_overtakes_a_command_on_shared_memory() {
    let mut rig = Rig::new();
    (0..20).for_each(|i| rig.launch(1, 0, 0, i == 19));
    rig.launch(TINY, 1, 2, false);
    rig.read(2);
    assert!(rig.positions().is_sorted_by_key(|position| position.unwrap()));
}
