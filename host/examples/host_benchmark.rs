//! What the host adds to a call, and how long a swap holds up the calls of other threads.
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
use maar_host::{Buffer, Device, Kernel, Launch, Session};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const ROUNDS: usize = 41;
const CALLS: u32 = 20_000;
const BUFFER_MIB: usize = 64;
const TIMED_SWAPS: usize = 10;
/// Calls are watched for this long after a swap too, since the new build's first may be slow.
const AFTERMATH: Duration = Duration::from_millis(100);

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
    let name = device.properties().unwrap().name().to_owned();
    println!(
        "\nSwaps on {name}. Times are ms; the first two give the median and worst of {TIMED_SWAPS}"
    );
    println!(
        "live MiB   flooded   delay in a swap   delay without one   whole swap   usual read   worst call"
    );
    for mib in sizes {
        with_live_bytes(&device, mib, |buffers| {
            for flooded in [false, true].into_iter().take(1 + buffers.len()) {
                print!("{mib:8} {:>9} ", if flooded { "yes" } else { "no" });
                delays(&session, &device, &builds, buffers, flooded);
            }
        });
    }

    // Kernels don't run on the null plugin, so there would be nothing to check.
    if session.plugin().name() != "null" && swaps > 0 {
        let at_rest = || {
            let held = footprint(&device);
            let free = device.properties().unwrap().number("free_memory_bytes");
            format!("{held:?}, {} bytes free", free.unwrap_or_default())
        };
        let (before, began) = (at_rest(), Instant::now());
        let launches = swap_under_load(&session, &device, &builds, swaps, Duration::ZERO);
        println!(
            "\n{swaps} swaps under 4 threads: {launches} launches, all right, in {:.1?}",
            began.elapsed()
        );
        println!("before: {before}\nafter:  {}", at_rest());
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

const KINDS: [&str; 6] = ["launch", "upload", "allocate", "free", "read", "flood's launch"];

/// The longest launch of the flood since this was last cleared, in nanoseconds.
static LONGEST_IN_FLOOD: AtomicU64 = AtomicU64::new(0);

/// The times of calls, by their kinds. Of the flood's it has only the longest.
#[derive(Default)]
struct Calls([Vec<Duration>; 6]);

impl Calls {
    fn time<T>(&mut self, kind: usize, call: impl FnOnce() -> maar_host::Result<T>) -> T {
        let began = Instant::now();
        let result = call().unwrap();
        self.0[kind].push(began.elapsed());
        result
    }

    /// Launches on every buffer in turn, with a small request's other calls between, while `work`
    /// runs on this thread and for a little longer.
    fn beside(device: &Device, kernel: Kernel, buffers: &[Buffer], work: impl FnOnce()) -> Self {
        let (mut calls, done) = (Self::default(), AtomicBool::new(false));
        let region = Region::contiguous(0, 0, 256);
        LONGEST_IN_FLOOD.store(0, Relaxed);
        std::thread::scope(|threads| {
            threads.spawn(|| {
                while !done.load(Relaxed) {
                    for &buffer in buffers {
                        calls.time(0, || add(device, kernel, buffer, 0));
                    }
                    let (passing, mut words) = (calls.time(2, || device.allocate(256)), [0; 256]);
                    calls.time(1, || device.write(&words, passing, &region));
                    calls.time(0, || add(device, kernel, passing, 0x0101_0101));
                    calls.time(4, || device.read(passing, &mut words, &region));
                    calls.time(3, || device.free(passing));
                    assert!(words == [1; 256] || device.properties().unwrap().name() == "null 0");
                }
            });
            std::thread::sleep(AFTERMATH / 10);
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            std::thread::sleep(AFTERMATH);
            done.store(true, Relaxed);
            outcome.unwrap();
        });
        calls.0[5].push(Duration::from_nanos(LONGEST_IN_FLOOD.load(Relaxed)));
        calls
    }

    fn medians(&self) -> [Duration; 6] {
        self.0.each_ref().map(|times| median(times.clone()))
    }

    /// The most by which a call took longer than is usual for its kind, and that kind.
    fn delay(&self, usual: &[Duration; 6]) -> (Duration, &'static str) {
        let beyond = |kind: usize| {
            Some((self.0[kind].iter().max()?.saturating_sub(usual[kind]), KINDS[kind]))
        };
        (0..KINDS.len()).filter_map(beyond).max().unwrap_or_default()
    }
}

/// Runs `work` on buffers of that size in all, and checks their every byte afterwards.
fn with_live_bytes(device: &Device, mib: usize, work: impl FnOnce(&[Buffer])) {
    let (source, mut found) = (pattern(0, (BUFFER_MIB + 1) << 20), vec![0; BUFFER_MIB << 20]);
    let contents =
        |index: usize| &source[index..][..(mib - index * BUFFER_MIB).min(BUFFER_MIB) << 20];
    let buffers: Vec<_> =
        (0..mib.div_ceil(BUFFER_MIB)).map(|index| upload(device, contents(index))).collect();
    work(&buffers);
    for (index, buffer) in buffers.into_iter().enumerate() {
        let bytes = contents(index).len();
        device.read(buffer, &mut found, &Region::contiguous(0, 0, bytes as u64)).unwrap();
        assert!(found[..bytes] == *contents(index), "buffer {index} changed");
        device.free(buffer).unwrap();
    }
}

/// Runs `work` while another thread launches large kernels on the buffers, and never waits.
fn under_flood<T>(device: &Device, buffers: &[Buffer], work: impl FnOnce() -> T) -> T {
    let (done, kernel) = (AtomicBool::new(false), add_kernel(device));
    let large = Launch { workgroup: [64, 1, 1], scalars: &[0; 4], ..Launch::new(kernel, [1; 3]) };
    std::thread::scope(|threads| {
        threads.spawn(|| {
            for &buffer in buffers.iter().cycle().take_while(|_| !done.load(Relaxed)) {
                let groups = (buffer.payload().unwrap().1 / 256).min(65535) as u32;
                let (bindings, grid) = ([buffer.into()], [groups, 1, 1]);
                let began = Instant::now();
                device.run(&Launch { bindings: &bindings, grid, ..large }).unwrap();
                LONGEST_IN_FLOOD.fetch_max(began.elapsed().as_nanos() as u64, Relaxed);
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        done.store(true, Relaxed);
        outcome.unwrap()
    })
}

/// Each swap is followed by as long a time without one, which shows what the machine itself adds.
/// The timed thread uses all the buffers, unless a flood does.
fn delays(
    session: &Session,
    device: &Device,
    builds: &[PathBuf; 2],
    buffers: &[Buffer],
    flooded: bool,
) {
    let kernel = add_kernel(device);
    let (flood, own) = buffers.split_at(if flooded { buffers.len() } else { 0 });

    let (mut swapping, mut resting, mut whole) = (vec![], vec![], vec![]);
    let usual = under_flood(device, flood, || {
        let rest = |time| Calls::beside(device, kernel, own, || std::thread::sleep(time));
        rest(AFTERMATH);
        let usual = rest(5 * AFTERMATH).medians();
        for round in 1..=TIMED_SWAPS {
            let calls = Calls::beside(device, kernel, own, || {
                let began = Instant::now();
                session.swap(&builds[round % 2]).unwrap();
                whole.push(began.elapsed());
            });
            swapping.push(calls.delay(&usual));
            resting.push(rest(whole[round - 1]).delay(&usual));
        }
        usual
    });
    let ms = |time: Duration| time.as_secs_f64() * 1e3;
    let worst = |delays: &[(Duration, &'static str)]| delays.iter().copied().max().unwrap();
    let kind = worst(&swapping).1;
    let [swapping, resting] = [swapping, resting]
        .map(|all| format!("{:.2} {:6.2}", ms(median(all.clone()).0), ms(worst(&all).0)));
    let (whole, usual) = (ms(median(whole)), ms(usual[4]));
    println!("{swapping:>17} {resting:>19} {whole:12.1} {usual:12.3}   {kind}");
}
