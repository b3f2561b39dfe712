//! Devices, kernels and counters for the tests.

use maar_host::abi::{self, MaarParameter};
use maar_host::{Binding, Buffer, Device, Kernel, Launch, Region, Result, Session};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

pub(crate) type Settings<'a> = &'a [(&'a str, &'a str)];

/// Each set forces other fallbacks. Lavapipe's memory is unified, so the first copies in place;
/// the second works as a discrete GPU does.
pub(crate) const FALLBACKS: [&str; 5] = [
    "",
    "mapped_memory,cpu_tuning",
    "mapped_memory,addresses,timeline,coherent_readback",
    "mapped_memory,addresses,push_descriptors,reuse,host_import,pipeline_cache",
    "mapped_memory,vulkan12,copy_kernel",
];

pub(crate) fn try_open(plugin: &str, settings: Settings) -> Result<Device> {
    let folder = std::env::current_exe().unwrap().parent().unwrap().parent().unwrap().to_owned();
    let folder = std::env::var_os("MAAR_LIBRARY_DIR").map_or(folder, PathBuf::from);
    let session = Session::load(folder.join(format!("libmaar_plugin_{plugin}.so")), &[])?;
    let cache = [("cache_dir", env!("CARGO_TARGET_TMPDIR"))];
    session.open(0, &[&cache, settings].concat())
}

pub(crate) fn open(plugin: &str, settings: Settings) -> Device {
    try_open(plugin, settings).unwrap()
}

/// A device on which only calls submit and only waits complete, so that counts are exact.
pub(crate) fn open_exact(plugin: &str, settings: Settings) -> Device {
    open(plugin, &[&[("deterministic", "1")], settings].concat())
}

pub(crate) fn counter(device: &Device, name: &str) -> u64 {
    device.counters().unwrap()[name]
}

/// How much each counter grows while `work` runs.
pub(crate) fn growth<const N: usize>(
    device: &Device,
    names: [&str; N],
    work: impl FnOnce(),
) -> [u64; N] {
    let before = device.counters().unwrap();
    work();
    names.map(|name| counter(device, name) - before[name])
}

pub(crate) fn command_log(device: &Device) -> Arc<Mutex<Vec<serde_json::Value>>> {
    let log = Arc::new(Mutex::new(Vec::new()));
    let sink = Arc::clone(&log);
    device
        .set_command_log(0, move |json| {
            sink.lock().unwrap().push(serde_json::from_str(json).unwrap())
        })
        .unwrap();
    log
}

pub(crate) fn runner(cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    })
}

pub(crate) fn pattern(bytes: usize, seed: usize) -> Vec<u8> {
    let period: Vec<_> = (0..4099).map(|i| ((i * 31 + seed * 17) % 251) as u8).collect();
    let mut all = period.repeat(bytes.div_ceil(period.len()));
    all.truncate(bytes);
    all
}

pub(crate) fn whole(bytes: usize) -> Region {
    Region::contiguous(0, 0, bytes as u64)
}

pub(crate) fn upload(device: &Device, data: &[u8]) -> Buffer {
    let buffer = device.allocate(data.len() as u64).unwrap();
    device.write(data, buffer, &whole(data.len())).unwrap();
    buffer
}

pub(crate) fn download(device: &Device, buffer: Buffer, bytes: usize) -> Vec<u8> {
    let mut data = vec![0xee; bytes];
    device.read(buffer, &mut data, &whole(bytes)).unwrap();
    data
}

pub(crate) fn bytes_of(words: impl IntoIterator<Item = i32>) -> Vec<u8> {
    words.into_iter().flat_map(i32::to_ne_bytes).collect()
}

pub(crate) fn read_words(device: &Device, buffer: Buffer, count: usize) -> Vec<i32> {
    download(device, buffer, count * 4)
        .as_chunks()
        .0
        .iter()
        .map(|&word| i32::from_ne_bytes(word))
        .collect()
}

fn compile(glsl: &str) -> Vec<u8> {
    static COMPILED: LazyLock<Mutex<HashMap<String, Vec<u8>>>> = LazyLock::new(Mutex::default);
    let compile = || {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("k.comp"), format!("#version 450\n{glsl}")).unwrap();
        let mut command = Command::new("glslangValidator");
        let output =
            command.args(["-V", "k.comp", "-o", "k.spv"]).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        std::fs::read(folder.path().join("k.spv")).unwrap()
    };
    COMPILED.lock().unwrap().entry(glsl.to_owned()).or_insert_with(compile).clone()
}

/// A kernel whose buffers are bindings from 0, and whose constants have ids from 0.
pub(crate) fn kernel(
    device: &Device,
    glsl: &str,
    buffers: u32,
    scalar_bytes: u32,
    constants: u32,
) -> Result<Kernel> {
    let parameter = |kind, location, bytes| MaarParameter { kind, location, bytes };
    let parameters: Vec<_> = (0..buffers)
        .map(|binding| parameter(abi::MAAR_PARAMETER_BUFFER, binding, 0))
        .chain([parameter(abi::MAAR_PARAMETER_SCALAR, 0, scalar_bytes)])
        .chain((0..constants).map(|id| parameter(abi::MAAR_PARAMETER_CONSTANT, id, 0)))
        .collect();
    let program = device.create_program(abi::MAAR_FORMAT_SPIRV, &compile(glsl))?;
    device
        .create_kernel(program, "main", &parameters)
        .inspect_err(|_| device.destroy_program(program).unwrap())
}

/// `target[i] = source[i * step] + addend`.
#[derive(Clone, Copy)]
pub(crate) struct Add(pub(crate) Kernel);

impl Add {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        let glsl = "
            layout(local_size_x = 64) in;
            layout(binding = 0) buffer S { int source[]; };
            layout(binding = 1) buffer T { int target[]; };
            layout(binding = 2) uniform U { int count, step, addend; };
            void main() {
                int i = int(gl_GlobalInvocationID.x);
                if (i < count) target[i] = source[i * step] + addend;
            }";
        kernel(device, glsl, 2, 12, 0).map(Self)
    }

    pub(crate) fn run(
        self,
        device: &Device,
        source: Buffer,
        target: Buffer,
        count: i32,
        addend: i32,
    ) -> Result<()> {
        self.run_stepping(device, source.into(), target, [count, 1, addend])
    }

    pub(crate) fn run_stepping(
        self,
        device: &Device,
        source: Binding,
        target: Buffer,
        scalars: [i32; 3],
    ) -> Result<()> {
        let launch = Launch::new(self.0, [(scalars[0] as u32).div_ceil(64), 1, 1]);
        let scalars = scalars.map(i32::to_ne_bytes);
        device.run(&Launch {
            bindings: &[source, target.into()],
            scalars: scalars.as_flattened(),
            ..launch
        })
    }
}

/// Makes a call, and once more if the injected fault hits it.
pub(crate) fn again<T>(mut call: impl FnMut() -> Result<T>) -> T {
    call().unwrap_or_else(|error| {
        assert!(error.message.contains("injected"), "{error}");
        call().unwrap()
    })
}

/// Waits for what another thread will do.
pub(crate) fn eventually(mut has_happened: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !has_happened() {
        assert!(start.elapsed().as_secs() < 60, "it never happened");
        // Long enough for the timer to fall asleep.
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
}
