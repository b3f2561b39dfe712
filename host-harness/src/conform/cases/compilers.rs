//! What ordinary compilers emit, which version 1.1 takes: sets, several blocks, addresses and WGSL.

use maar_host::abi::*;

use super::to_bytes;
use crate::conform::api::{Device, Launch};
use crate::conform::kernels::{
    ADDRESSES, BLOCKS, LANES, OVERLAY, SUMS, Source, buffer, other, scalar,
};
use crate::conform::outcome::{Outcome, Stop, optional, refused};

cases!(Device:
    scalars_fill_several_blocks_and_buffers_have_any_set,
    a_uniform_block_may_be_a_buffer,
    addresses_arrive_among_the_scalars,
    floats_are_added_atomically,
    shared_blocks_lie_over_each_other,
    a_kernel_may_require_a_subgroup_size,
    wgsl_runs_with_its_guards,
);

fn launch_of(device: Device, source: &Source, parameters: &[MaarParameter]) -> Outcome<Launch> {
    let format = device.spirv()?;
    if device.table().minor < 1 {
        return Err(Stop::Unsupported("the plugin is of version 1.0".into()));
    }
    let program = device.create_program(format, source.code(format))?;
    let kernel = device.create_kernel(program, source.name, parameters)?;
    Ok(Launch { kernel, grid: [1; 3], ..Launch::default() })
}

/// Tries a kernel where the device has its feature, and else checks that it is refused.
fn with_feature(
    device: Device,
    (source, feature): (&Source, &str),
    work: impl FnOnce(Launch) -> Outcome,
) -> Outcome {
    let launch = launch_of(device, source, &source.parameters(MAAR_FORMAT_SPIRV));
    match device.list("features")?.iter().any(|each| each == feature) {
        true => work(launch?),
        false => refused(launch, MAAR_UNSUPPORTED, &format!("a kernel that needs {feature}")),
    }
}

/// The block `Early`, of `BLOCKS`.
const EARLY: [u32; 12] = [20, 0, 0, 0, 0, 7, 0, 0, 0, 8, 0, 0];

fn scalars_fill_several_blocks_and_buffers_have_any_set(device: Device) -> Outcome {
    let launch = optional(launch_of(device, &BLOCKS, &BLOCKS.parameters(MAAR_FORMAT_SPIRV)))?;
    let (first, second) = (device.allocate(8, 0)?, device.allocate(8, 0)?);
    let scalars = to_bytes(&[&[1, 0, 0, 0], &EARLY[..], &[300]].concat());
    device.run(&Launch { bindings: vec![(first, 0), (second, 0)], scalars, ..launch })?;
    device.computed(first, &to_bytes(&[321, 321]), "the sum of three blocks")?;
    device.computed(second, &to_bytes(&[7, 8]), "the buffer of set 1")
}

fn a_uniform_block_may_be_a_buffer(device: Device) -> Outcome {
    let parameters =
        [other(MAAR_PARAMETER_UNIFORM, 1), buffer(0), buffer(MAAR_SET_STRIDE), scalar(0, 20)];
    let launch = optional(launch_of(device, &BLOCKS, &parameters))?;
    let (first, second) = (device.allocate(8, 0)?, device.allocate(8, 0)?);
    let early = device.upload(&to_bytes(&[&[0], &EARLY[..]].concat()))?;
    let (bindings, scalars) =
        (vec![(early, 4), (first, 0), (second, 0)], to_bytes(&[1, 0, 0, 0, 300]));
    device.run(&Launch { bindings, scalars, ..launch })?;
    device.fill(early, 0, 52, 0)?;
    device.computed(first, &to_bytes(&[321, 321]), "the sum of a buffer and two blocks")?;
    device.computed(second, &to_bytes(&[7, 8]), "the uniform's rows")
}

fn addresses_arrive_among_the_scalars(device: Device) -> Outcome {
    with_feature(device, (&ADDRESSES, "buffer_addresses"), |launch| {
        let (one, two) = (device.upload(&to_bytes(&[0, 1, 2, 3, 4]))?, device.allocate(16, 0)?);
        let launch = Launch { scalars: to_bytes(&[10, 0, 1, 2, 3, 4]), ..launch };
        optional(device.run(&Launch { bindings: vec![(one, 4), (two, 0)], ..launch.clone() }))?;
        device.run(&Launch { bindings: vec![(two, 0), (one, 0)], ..launch })?;
        device.computed(one, &to_bytes(&[21, 22, 23, 24, 4]), "the result of two launches")?;
        refused(launch_of(device, &ADDRESSES, &[scalar(0, 24)]), MAAR_INVALID_PROGRAM, "no address")
    })
}

fn floats_are_added_atomically(device: Device) -> Outcome {
    with_feature(device, (&SUMS, "float32_atomics"), |launch| {
        let sum = device.allocate(8, MAAR_BUFFER_ZEROED)?;
        device.run(&Launch { bindings: vec![(sum, 4)], grid: [4, 1, 1], ..launch })?;
        device.computed(sum, &to_bytes(&[0, (255.0f32 * 128.0).to_bits()]), "the sum")
    })
}

fn shared_blocks_lie_over_each_other(device: Device) -> Outcome {
    with_feature(device, (&OVERLAY, "shared_layout"), |launch| {
        let result = device.allocate(4, 0)?;
        device.run(&Launch { bindings: vec![(result, 0)], ..launch })?;
        device.computed(result, &to_bytes(&[1.5f32.to_bits()]), "the float's bits")
    })
}

fn a_kernel_may_require_a_subgroup_size(device: Device) -> Outcome {
    let sized =
        |size| launch_of(device, &LANES, &[buffer(0), other(MAAR_PARAMETER_SUBGROUP_SIZE, size)]);
    refused(sized(3), MAAR_UNSUPPORTED, "subgroups of 3 threads")?;
    for size in device.list("subgroup_sizes")?.iter().flat_map(|size| size.parse()) {
        let (launch, result) = (optional(sized(size))?, device.allocate(8, 0)?);
        device.run(&Launch { bindings: vec![(result, 0)], ..launch })?;
        device.computed(result, &to_bytes(&[size, size]), "the subgroup's size")?;
    }
    Ok(())
}

fn wgsl_runs_with_its_guards(device: Device) -> Outcome {
    let create = |code| device.create_program(MAAR_FORMAT_WGSL, code);
    let code = include_bytes!("../kernels/kernels.wgsl");
    if !device.list("formats")?.iter().any(|format| format == "wgsl") {
        return refused(create(code), MAAR_UNSUPPORTED, "WGSL, which the device doesn't list,");
    }
    refused(create(&code[..code.len() - 3]), MAAR_INVALID_PROGRAM, "truncated WGSL")?;
    let kernel = device.create_kernel(create(code)?, c"divide", &[buffer(0), scalar(0, 4)])?;
    let words = device.upload(&to_bytes(&[10, 20, 30, 40]))?;
    let bindings = vec![(device.view(words, 4, 8)?, 0)];
    let launch = Launch { kernel, bindings, grid: [1; 3], ..Launch::default() };
    for divisor in [10, 0] {
        device.run(&Launch { scalars: to_bytes(&[divisor]), ..launch.clone() })?;
    }
    device.computed(words, &to_bytes(&[10, 4, 5, 40]), "a view that is smaller than the grid")
}
