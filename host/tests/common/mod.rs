//! What the tests and the benchmark share.

use maar_host::abi::*;
use maar_host::{Binding, Buffer, Device, Kernel, Launch, Program, Result, Session, find_plugin};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Adds its scalar to 64 words for each workgroup.
pub(crate) const ADD: &[u8] = include_bytes!("../plugins/add.spv");
pub(crate) const ADD_PARAMETERS: [MaarParameter; 2] = [
    MaarParameter { kind: MAAR_PARAMETER_BUFFER, location: 0, bytes: 0 },
    MaarParameter { kind: MAAR_PARAMETER_SCALAR, location: 0, bytes: 4 },
];

/// The same, for CUDA.
const ADD_PTX: &[u8] = include_bytes!("../plugins/add.ptx");

fn add_program(device: &Device) -> Program {
    match device.create_program(MAAR_FORMAT_SPIRV, ADD) {
        Err(error) if error.status == MAAR_UNSUPPORTED => {
            device.create_program(MAAR_FORMAT_PTX, ADD_PTX).unwrap()
        }
        outcome => outcome.unwrap(),
    }
}

pub(crate) fn add_kernel(device: &Device) -> Kernel {
    device.create_kernel(add_program(device), "add", &ADD_PARAMETERS).unwrap()
}

/// Adds `amount` to the first 64 words of a buffer.
#[inline]
pub(crate) fn add(device: &Device, kernel: Kernel, buffer: Buffer, amount: u32) -> Result<()> {
    let (bindings, scalars) = ([Binding::from(buffer)], amount.to_ne_bytes());
    let launch = Launch { workgroup: [64, 1, 1], ..Launch::new(kernel, [1; 3]) };
    device.run(&Launch { bindings: &bindings, scalars: &scalars, ..launch })
}

/// Bytes that differ with the seed and never repeat at a power of two.
pub(crate) fn pattern(seed: usize, bytes: usize) -> Vec<u8> {
    let period: Vec<_> = (0..251).map(|i| (i * 7 + seed * 13 + 1) as u8).collect();
    let mut all = period.repeat(bytes.div_ceil(period.len()));
    all.truncate(bytes);
    all
}

pub(crate) fn upload(device: &Device, bytes: &[u8]) -> Buffer {
    let buffer = device.allocate(bytes.len() as u64).unwrap();
    device.write(bytes, buffer, &Region::contiguous(0, 0, bytes.len() as u64)).unwrap();
    buffer
}

pub(crate) fn download(device: &Device, buffer: Buffer, bytes: usize) -> Vec<u8> {
    let mut memory = vec![0xEE; bytes];
    device.read(buffer, &mut memory, &Region::contiguous(0, 0, bytes as u64)).unwrap();
    memory
}

/// A plugin's file, and a copy that the loader takes for another build.
pub(crate) fn two_builds(plugin: &str, folder: &Path) -> [PathBuf; 2] {
    let (first, second) = (find_plugin(plugin).unwrap(), folder.join("second.so"));
    std::fs::write(&second, [std::fs::read(&first).unwrap(), vec![0]].concat()).unwrap();
    [first, second]
}

/// Swaps back and forth while 4 threads launch on views of one buffer, make and free programs and
/// buffers, and check every byte. Each rests after 5 launches. Gives the number of launches.
pub(crate) fn swap_under_load(
    session: &Session,
    device: &Device,
    builds: &[PathBuf; 2],
    swaps: usize,
    rest: Duration,
) -> u64 {
    let resting = pattern(0, 1_100_001);
    let (bystander, shared) = (upload(device, &resting), device.allocate_zeroed(1 << 20).unwrap());
    let views = [0, 1, 2, 3].map(|thread| device.view(shared, thread << 18, 1 << 18).unwrap());
    device.free(shared).unwrap();
    let (stop, launches) = (AtomicBool::new(false), AtomicU64::new(0));

    let work = |view: Buffer| {
        let mut sum = 0_u32;
        while !stop.load(Relaxed) {
            let program = add_program(device);
            let kernel = device.create_kernel(program, "add", &ADD_PARAMETERS).unwrap();
            for _ in 0..20 {
                let bytes = pattern(sum as usize, 999);
                let passing = upload(device, &bytes);
                for amount in 1..=5 {
                    add(device, kernel, view, amount).unwrap();
                    sum += amount;
                }
                launches.fetch_add(5, Relaxed);
                assert_eq!(download(device, passing, bytes.len()), bytes);
                assert_eq!(download(device, view, 256), sum.to_ne_bytes().repeat(64));
                device.free(passing).unwrap();
                std::thread::sleep(rest);
            }
            device.destroy_program(program).unwrap();
        }
        device.free(view).unwrap();
    };
    std::thread::scope(|threads| {
        let workers = views.map(|view| threads.spawn(move || work(view)));
        let swapped = (1..=swaps).try_for_each(|swap| {
            let before = launches.load(Relaxed);
            while launches.load(Relaxed) == before && !workers[0].is_finished() {
                std::thread::sleep(Duration::from_micros(100));
            }
            session.swap(&builds[swap % 2])
        });
        stop.store(true, Relaxed);
        swapped.unwrap();
    });
    assert!(download(device, bystander, resting.len()) == resting);
    device.free(bystander).unwrap();
    launches.into_inner()
}

/// What the process holds at rest.
#[derive(Debug, PartialEq)]
pub(crate) struct Footprint {
    pub(crate) threads: usize,
    pub(crate) descriptors: usize,
    pub(crate) mapped_plugins: usize,
    pub(crate) live_buffers: u64,
    pub(crate) pooled_bytes: u64,
}

/// Makes one launch and a large copy first, because a plugin starts its threads as it needs them.
pub(crate) fn footprint(device: &Device) -> Footprint {
    let buffer = upload(device, &pattern(0, 64 << 20));
    add(device, add_kernel(device), buffer, 1).unwrap();
    device.free(buffer).unwrap();
    device.trim().unwrap();

    let count = |folder| std::fs::read_dir(folder).unwrap().count();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let code = maps.lines().filter(|line| line.contains(" r-xp ") && line.contains("memfd:"));
    let counters = device.counters().unwrap();
    Footprint {
        threads: count("/proc/self/task"),
        descriptors: count("/proc/self/fd"),
        mapped_plugins: code.count(),
        live_buffers: counters["live_buffers"],
        pooled_bytes: counters["pooled_bytes"],
    }
}
