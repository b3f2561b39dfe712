//! PTX on the Vulkan plugin, against values that the tests compute.
//!
//! With `PTX_TEST_PLUGIN=cuda` NVIDIA's driver runs the same code, which checks the tests themselves.

mod checks;
mod control;
mod floats;
mod integers;
mod launches;
mod memories;
mod warps;

use crate::support::*;
use maar_host::abi::{self, MaarParameter};
use maar_host::{Binding, Buffer, Device, Kernel, Launch, Result};

/// As for a CPU, as for a GPU, and as for the least devices with and without 64-bit integers.
const SETUPS: [&str; 4] = [
    "",
    "cpu_tuning",
    "cpu_tuning,addresses,narrow_types,float_atomics,shared_layout,subgroups",
    "cpu_tuning,int64,narrow_types,float_atomics,shared_layout,subgroups",
];

fn devices() -> Vec<Device> {
    match std::env::var("PTX_TEST_PLUGIN") {
        Ok(plugin) => vec![open(&plugin, &[])],
        Err(_) => SETUPS.map(|off| open("vulkan", &[("disable", off)])).into(),
    }
}

/// With two more that check, for kernels that should give no report.
fn with_checking_devices() -> Vec<Device> {
    let checking =
        [0, 3].map(|setup| open("vulkan", &[("check", "all"), ("disable", SETUPS[setup])]));
    devices().into_iter().chain(checking).collect()
}

/// The entry `k`, which takes two buffers. `body` finds them in `%in` and `%out`, its thread's place
/// in the workgroup in `%t` and in the grid in `%i`, and registers of each width.
fn module(declarations: &str, body: &str) -> String {
    format!(
        ".version 7.8\n.target sm_86\n.address_size 64\n{declarations}
        .visible .entry k(.param .u64 source, .param .u64 target) {{
        .reg .pred %p<16>; .reg .b16 %h<16>; .reg .b32 %r<16>, %t, %i; .reg .b64 %d<16>, %in, %out;
        ld.param.u64 %in, [source]; ld.param.u64 %out, [target];
        cvta.to.global.u64 %in, %in; cvta.to.global.u64 %out, %out;
        mov.u32 %t, %tid.x; mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mad.lo.u32 %i, %r0, %r1, %t;
        {body}
        ret; }}"
    )
}

fn entry(device: &Device, text: &str) -> Result<Kernel> {
    let buffer = |location| MaarParameter { kind: abi::MAAR_PARAMETER_BUFFER, location, bytes: 0 };
    let program = device.create_program(abi::MAAR_FORMAT_PTX, text.as_bytes())?;
    device.create_kernel(program, "k", &[buffer(0), buffer(1)])
}

fn launch(device: &Device, kernel: Kernel, bindings: [Binding; 2], shape: [u32; 2]) -> Result<()> {
    let launch = Launch::new(kernel, [shape[0], 1, 1]);
    device.run(&Launch { bindings: &bindings, workgroup: [shape[1], 1, 1], ..launch })
}

/// Runs `shape[0]` workgroups of `shape[1]` threads, and gives the output, which starts as zeros.
fn run(device: &Device, text: &str, input: &[u8], bytes: usize, shape: [u32; 2]) -> Vec<u8> {
    let kernel = entry(device, text).unwrap_or_else(|error| panic!("{error}\n{text}"));
    let buffers: [Buffer; 2] =
        [upload(device, input), device.allocate_zeroed(bytes as u64).unwrap()];
    launch(device, kernel, buffers.map(Binding::from), shape).unwrap();
    let output = download(device, buffers[1], bytes);
    buffers.into_iter().for_each(|buffer| device.free(buffer).unwrap());
    output
}

fn words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

/// Code that takes three operands from registers 1 to 3 of any width, and leaves its result in a
/// register 0. The function gives the right bits, where PTX defines them.
struct Case {
    code: String,
    result: Kind,
    right: Box<dyn Fn(u64, u64, u64) -> Option<u64>>,
}

#[derive(Clone, Copy)]
enum Kind {
    Bits(u32),
    /// Any NaN stands for every other. It may be off by so many units in the last place.
    Float(u32, u64),
}

fn case(code: &str, result: Kind, right: impl Fn(u64, u64, u64) -> Option<u64> + 'static) -> Case {
    Case { code: code.to_owned(), result, right: Box::new(right) }
}

fn register(bits: u32) -> &'static str {
    ["%h", "%r", "%d"][bits as usize / 32]
}

/// Runs each case on each triple, on each device.
fn check(cases: &[Case], triples: &[[u64; 3]]) {
    let devices = devices();
    let input = Vec::from_iter(triples.as_flattened().iter().flat_map(|v| v.to_le_bytes()));
    let mut faults = Vec::new();
    // A driver's time to compile grows faster than a kernel's size.
    for group in cases.chunks(24) {
        let mut body = format!(
            "mad.wide.u32 %in, %i, 24, %in; mad.wide.u32 %out, %i, {}, %out;\n",
            8 * group.len()
        );
        for n in 1..=3 {
            let at = 8 * (n - 1);
            body += &format!("ld.global.u64 %d{n}, [%in+{at}]; ");
            body += &format!("cvt.u32.u64 %r{n}, %d{n}; cvt.u16.u64 %h{n}, %d{n};\n");
        }
        for (slot, Case { code, result, .. }) in group.iter().enumerate() {
            let (Kind::Bits(bits) | Kind::Float(bits, _)) = *result;
            body +=
                &format!("{code}; st.global.b{bits} [%out+{}], {}0;\n", 8 * slot, register(bits));
        }
        let (text, bytes) = (module("", &body), 8 * group.len() * triples.len());
        for (setup, device) in devices.iter().enumerate() {
            let output = run(device, &text, &input, bytes, [triples.len() as u32 / 32, 32]);
            let results = output.as_chunks().0;
            for (slot, case) in group.iter().enumerate() {
                let mut wrong = triples.iter().enumerate().filter_map(|(row, &[a, b, c])| {
                    let got = u64::from_le_bytes(results[row * group.len() + slot]);
                    let right =
                        (case.right)(a, b, c).filter(|&right| !agree(case.result, got, right))?;
                    Some(format!("{a:#x}, {b:#x}, {c:#x} gives {got:#x}, not {right:#x}"))
                });
                if let Some(first) = wrong.next() {
                    faults.push(format!(
                        "setup {setup}: {}: {first}; {} more",
                        case.code,
                        wrong.count()
                    ));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn agree(kind: Kind, got: u64, right: u64) -> bool {
    match kind {
        Kind::Bits(bits) => got == right & u64::MAX >> (64 - bits),
        Kind::Float(bits, slack) => {
            let infinity = [0x7c00, 0x7f80_0000, 0x7ff << 52][bits as usize / 32];
            let is_nan = |value: u64| value & u64::MAX >> (65 - bits) > infinity;
            if is_nan(right) { is_nan(got) } else { got.abs_diff(right) <= slack }
        }
    }
}

/// Each pair of `edges` and then `random` values, in a whole number of warps.
fn triples(edges: &[u64], mut random: impl FnMut(&mut fastrand::Rng) -> u64) -> Vec<[u64; 3]> {
    let mut rng = fastrand::Rng::with_seed(7);
    let pairs = edges.iter().flat_map(|&a| edges.iter().map(move |&b| (a, b)));
    let mut all = Vec::from_iter(pairs.map(|(a, b)| [a, b, edges[rng.usize(..edges.len())]]));
    all.resize_with((all.len() + 500).next_multiple_of(32), || [(); 3].map(|()| random(&mut rng)));
    all
}
