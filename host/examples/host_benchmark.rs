//! What the host adds to a call, and how long a swap pauses calls.
//!
//!     cargo build --release --workspace --examples --lib
//!     target/release/examples/host_benchmark [PLUGIN [MIB...]]
//!
//! The defaults are vulkan, and 0, 256 and 4096 MiB of live buffers. It ends with 200 swaps
//! under 4 launching threads, or as many as `SWAPS` says.

#[path = "../tests/common/mod.rs"]
mod common;

use common::*;
use maar_host::abi::*;
use maar_host::{Device, Session};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

const ROUNDS: usize = 41;
const CALLS: u32 = 20_000;
const BUFFER_MIB: usize = 64;

fn main() {
    let mut arguments = std::env::args().skip(1);
    let plugin = arguments.next().unwrap_or("vulkan".into());
    let mut sizes: Vec<usize> = arguments.map(|mib| mib.parse().expect("a size in MiB")).collect();
    if sizes.is_empty() {
        sizes = vec![0, 256, 4096];
    }
    let swaps = std::env::var("SWAPS").map_or(200, |count| count.parse().expect("a count"));
    let folder = tempfile::tempdir().unwrap();
    call_costs(folder.path());

    let builds = two_builds(&plugin, folder.path());
    let session = Session::load(&builds[0], &[]).unwrap();
    let device = session.open(0, &[]).unwrap();
    println!("\nSwaps on {}, medians of 5", device.properties().unwrap().name());
    println!("live MiB   in use   pause ms   whole swap ms   extra resident MiB");
    for mib in sizes {
        pauses(&session, &device, &builds, mib, false);
        if mib > 0 {
            pauses(&session, &device, &builds, mib, true);
        }
    }

    // Kernels don't run on the null plugin, so there would be nothing to check.
    if session.plugin().name() != "null" && swaps > 0 {
        let (before, began) = (footprint(&device), Instant::now());
        let launches = swap_under_load(&session, &device, &builds, swaps, Duration::ZERO);
        println!(
            "\n{swaps} swaps under 4 threads: {launches} launches, all right, in {:.1?}",
            began.elapsed()
        );
        println!("before: {before:?}\nafter:  {:?}", footprint(&device));
    }
}

fn median<T: PartialOrd + Copy>(mut values: Vec<T>) -> T {
    values.sort_by(|a, b| a.partial_cmp(b).unwrap());
    values[values.len() / 2]
}

fn nanoseconds(mut call: impl FnMut()) -> f64 {
    let began = Instant::now();
    (0..CALLS).for_each(|_| call());
    began.elapsed().as_nanos() as f64 / f64::from(CALLS)
}

/// Makes the same calls on the null plugin, straight through its vtable and through the host.
fn call_costs(folder: &Path) {
    let session = Session::load("null", &[]).unwrap();
    let device = session.open(0, &[]).unwrap();
    let (kernel, buffer) = (add_kernel(&device), device.allocate(256).unwrap());
    let direct = Direct::open(session.plugin().table());
    let mut samples: [Vec<f64>; 5] = Default::default();
    for _ in 0..ROUNDS {
        samples[0].push(nanoseconds(|| direct.run()));
        samples[1].push(nanoseconds(|| add(&device, kernel, buffer, 1).unwrap()));
        session.scope().start_recording(folder.join("trace")).unwrap();
        samples[2].push(nanoseconds(|| add(&device, kernel, buffer, 1).unwrap()));
        session.scope().stop_recording().unwrap();
        samples[3].push(nanoseconds(|| direct.allocate_and_free()));
        samples[4].push(nanoseconds(|| device.free(device.allocate(1 << 20).unwrap()).unwrap()));
    }
    let [run, hosted, recorded, allocate, allocate_hosted] = samples.map(median);
    println!("Calls on the null plugin, ns, medians of {ROUNDS} rounds");
    println!(
        "launch: vtable {run:.0}, host adds {:.0}, recording adds {:.0} more",
        hosted - run,
        recorded - hosted
    );
    println!(
        "allocate and free: vtable {allocate:.0}, host adds {:.0}",
        allocate_hosted - allocate
    );
}

/// A device that the host knows nothing of.
struct Direct {
    table: &'static MaarPlugin,
    device: MaarDevice,
    kernel: MaarKernel,
    buffer: MaarBuffer,
}

macro_rules! call {
    ($table:expr, $entry:ident($($argument:expr),*)) => {
        // SAFETY: the arguments follow the ABI, and the session holds a use of the module.
        assert_eq!(unsafe { $table.$entry.unwrap()($($argument,)* null_mut()) }, MAAR_OK)
    };
}

impl Direct {
    fn open(table: &'static MaarPlugin) -> Self {
        let [mut device, mut program, mut kernel, mut buffer] = [0; 4];
        let desc = MaarDeviceDesc {
            size: size_of::<MaarDeviceDesc>(),
            settings: null(),
            setting_count: 0,
            index: 0,
        };
        call!(table, open_device(&desc, &mut device));
        let desc = MaarProgramDesc {
            size: size_of::<MaarProgramDesc>(),
            code: ADD.as_ptr(),
            code_bytes: ADD.len(),
            format: MAAR_FORMAT_SPIRV,
        };
        call!(table, create_program(device, &desc, &mut program));
        let desc = MaarKernelDesc {
            size: size_of::<MaarKernelDesc>(),
            program,
            name: c"add".as_ptr(),
            parameters: ADD_PARAMETERS.as_ptr(),
            parameter_count: ADD_PARAMETERS.len(),
        };
        call!(table, create_kernel(device, &desc, &mut kernel));
        call!(table, allocate(device, 256, 0, &mut buffer));
        Self { table, device, kernel, buffer }
    }

    fn run(&self) {
        let (binding, scalars) =
            (MaarBinding { buffer: self.buffer, origin: 0 }, 1_u32.to_ne_bytes());
        let launch = MaarLaunch {
            size: size_of::<MaarLaunch>(),
            kernel: self.kernel,
            bindings: &binding,
            binding_count: 1,
            scalars: scalars.as_ptr(),
            scalar_bytes: scalars.len(),
            constants: null(),
            constant_count: 0,
            grid: [1; 3],
            workgroup: [1; 3],
            shared_bytes: 0,
        };
        call!(self.table, run(self.device, &launch));
    }

    fn allocate_and_free(&self) {
        let mut buffer = 0;
        call!(self.table, allocate(self.device, 1 << 20, 0, &mut buffer));
        call!(self.table, free(self.device, buffer));
    }
}

fn resident_mib(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap_or("0 kB");
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
}

/// The pause is the longest that another thread's call takes during a swap. With `in_use`, that
/// thread launches on every buffer in turn, so that none can be copied ahead.
fn pauses(session: &Session, device: &Device, builds: &[PathBuf; 2], mib: usize, in_use: bool) {
    let contents = |index: usize| pattern(index, (mib - index * BUFFER_MIB).min(BUFFER_MIB) << 20);
    let buffers: Vec<_> =
        (0..mib.div_ceil(BUFFER_MIB)).map(|index| upload(device, &contents(index))).collect();
    let (kernel, small) = (add_kernel(device), device.allocate(256).unwrap());
    let used = if in_use { buffers.clone() } else { vec![small] };
    device.sync().unwrap();

    let (mut paused, mut whole, mut extra) = (Vec::new(), Vec::new(), 0);
    for round in 1..=5 {
        let (done, resident) = (AtomicBool::new(false), resident_mib("VmRSS:"));
        let repeat = |step: &mut dyn FnMut()| {
            while !done.load(Relaxed) {
                step();
                std::thread::sleep(Duration::from_micros(100));
            }
        };
        let mut longest = Duration::ZERO;
        std::thread::scope(|threads| {
            threads.spawn(|| {
                repeat(&mut || {
                    for &buffer in &used {
                        let began = Instant::now();
                        add(device, kernel, buffer, 0).unwrap();
                        longest = longest.max(began.elapsed());
                    }
                })
            });
            threads.spawn(|| {
                repeat(&mut || extra = extra.max(resident_mib("VmRSS:").saturating_sub(resident)))
            });
            let began = Instant::now();
            let swapped = session.swap(&builds[round % 2]);
            whole.push(began.elapsed());
            done.store(true, Relaxed);
            swapped.unwrap();
        });
        paused.push(longest);
    }
    for (index, buffer) in buffers.into_iter().enumerate() {
        let expected = contents(index);
        assert!(download(device, buffer, expected.len()) == expected, "buffer {index} changed");
        device.free(buffer).unwrap();
    }
    device.free(small).unwrap();
    let [paused, whole] = [paused, whole].map(|times| median(times).as_secs_f64() * 1e3);
    let in_use = if in_use { "all" } else { "none" };
    println!("{mib:8} {in_use:>8} {paused:10.2} {whole:15.1} {extra:20}");
}
