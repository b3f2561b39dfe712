//! `maar soak`: random work from many threads, checked byte for byte against a CPU model.

mod kernel;
mod lane;
mod regions;
mod workbench;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;

use crate::Verdict;
use lane::{Builds, Lane, Trouble};
use workbench::Workbench;

/// Stress a plugin and a device with random work, and check every byte against the CPU
///
/// Threads share three logical devices and mix pipelines, crops, strided copies, frees, trims and
/// bad calls. One device is left alone, one has its plugin swapped under it, and one also has
/// driver calls fail and is lost again and again. A table shows memory over time.
#[derive(clap::Args)]
#[command(
    verbatim_doc_comment,
    after_help = "\
Example:
  maar soak --seconds 600 --seed 7

Exit status: 0; 1 for a wrong byte, an unexpected error or a leak; 2 if it can't start."
)]
pub(crate) struct Args {
    /// The plugin. It must run kernels, which null does not
    #[arg(long, value_name = "NAME|PATH", default_value = "vulkan")]
    plugin: PathBuf,
    /// The device's index in `maar devices`
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: u32,
    /// How long to run
    #[arg(long, value_name = "N", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Run this many steps in each thread, however long it takes
    #[arg(long, value_name = "N", conflicts_with = "seconds")]
    steps: Option<u64>,
    /// How many threads call at once
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=256))]
    threads: u32,
    /// Fixes each thread's choices, though not how the threads interleave
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

/// What has been done so far.
#[derive(Default)]
struct Tally {
    steps: AtomicU64,
    launches: AtomicU64,
    checked_bytes: AtomicU64,
    swaps: AtomicU64,
    failed_swaps: AtomicU64,
    failed_calls: AtomicU64,
    lost_devices: AtomicU64,
}

fn count(counter: &AtomicU64, amount: usize) {
    counter.fetch_add(amount as u64, Relaxed);
}

pub(crate) fn main(args: Args) -> Result<Verdict> {
    let (tally, builds) = (Tally::default(), Builds::new(&args.plugin)?);
    let open = |trouble| Lane::open(&builds, args.device, trouble, &tally);
    let lanes = [open(Trouble::None)?, open(Trouble::Swaps)?, open(Trouble::SwapsAndFaults)?];
    let device = lanes[0].device().1.properties()?;
    anyhow::ensure!(device.get("api") != Some("null"), "the null plugin runs no kernels to check");
    println!("{}, {} threads, seed {}", device.name(), args.threads, args.seed);

    let outcome = run(&args, &lanes, &tally).and_then(|()| lanes.iter().try_for_each(Lane::close));
    println!(
        "{} launches, {} bytes checked, {} swaps; injected: {} failed calls, {} failed swaps, {} \
         lost devices",
        tally.launches.load(Relaxed),
        tally.checked_bytes.load(Relaxed),
        tally.swaps.load(Relaxed),
        tally.failed_calls.load(Relaxed),
        tally.failed_swaps.load(Relaxed),
        tally.lost_devices.load(Relaxed),
    );
    match outcome.and_then(|()| builds.check_released()) {
        Ok(()) => println!("passed: no wrong byte, and every buffer and module use was given back"),
        Err(error) => {
            println!("FAILED: {error:#}");
            return Ok(Verdict::Failed);
        }
    }
    Ok(Verdict::Passed)
}

fn run(args: &Args, lanes: &[Lane], tally: &Tally) -> Result<()> {
    let (start, length) = (Instant::now(), Duration::from_secs(args.seconds.into()));
    let failed = AtomicBool::new(false);
    let goes_on = |step| {
        !failed.load(Relaxed) && args.steps.map_or(start.elapsed() < length, |steps| step < steps)
    };
    let (results, finished) = mpsc::channel();
    let mut seeds = Rng::with_seed(args.seed);

    std::thread::scope(|scope| {
        for thread in 0..args.threads {
            let (results, random, goes_on) = (results.clone(), seeds.fork(), &goes_on);
            scope.spawn(move || {
                let result = work(lanes, tally, thread, random, goes_on);
                results.send(result.with_context(|| format!("thread {thread}")))
            });
        }
        drop(results);

        println!("seconds      steps  live MiB  pooled MiB  resident MiB  threads  files");
        let interval = (length / 20).max(Duration::from_secs(1));
        let mut outcome = Ok(());
        loop {
            match finished.recv_timeout(interval) {
                Ok(result) => outcome = outcome.and(result),
                Err(RecvTimeoutError::Timeout) => print_row(start, lanes, tally),
                Err(RecvTimeoutError::Disconnected) => break,
            }
            failed.store(outcome.is_err(), Relaxed);
        }
        print_row(start, lanes, tally);
        outcome
    })
}

fn work(
    lanes: &[Lane],
    tally: &Tally,
    thread: u32,
    mut random: Rng,
    goes_on: impl Fn(u64) -> bool,
) -> Result<()> {
    let mut benches: Vec<_> =
        lanes.iter().map(|lane| Workbench::new(lane, random.fork())).collect();
    for step in (0..).take_while(|&step| goes_on(step)) {
        // Swaps are rare, and the shortest run should have some.
        if (thread, step) == (0, 100) {
            lanes.iter().try_for_each(Lane::swap)?;
        }
        let bench = &mut benches[random.usize(..lanes.len())];
        bench.step().with_context(|| format!("step {step}"))?;
        count(&tally.steps, 1);
    }
    benches.iter_mut().try_for_each(Workbench::finish).context("the final check")
}

fn print_row(start: Instant, lanes: &[Lane], tally: &Tally) {
    let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    let level = |name| mebibytes(lanes.iter().map(|lane| lane.counter(name)).sum());
    // Freed memory that the allocator keeps for its threads would look like a leak.
    maar_os::memory::trim_heaps();
    let usage = maar_os::system::Usage::now();
    println!(
        "{:7} {:10} {:9.1} {:11.1} {:13.1} {:8} {:6}",
        start.elapsed().as_secs(),
        tally.steps.load(Relaxed),
        level("live_bytes"),
        level("pooled_bytes"),
        mebibytes(usage.resident_bytes),
        usage.threads,
        usage.files,
    );
}
