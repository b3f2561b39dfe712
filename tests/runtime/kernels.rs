//! How arguments reach kernels, and launches that must not reach the driver.

use crate::support::*;
use maar_host::{Binding, Launch, abi};

#[test]
fn unaligned_views_and_negative_indices_work_in_every_mode() {
    for off in FALLBACKS {
        let device = open("vulkan", &[("disable", off)]);
        let (add, data) = (Add::new(&device).unwrap(), upload(&device, &bytes_of(0..100)));
        for skip in [0, 1, 3, 16, 17] {
            let view = device.view(data, skip as u64 * 4, 40).unwrap();
            let target = device.view(device.allocate(100).unwrap(), 4, 40).unwrap();
            add.run(&device, view, target, 10, 0).unwrap();
            assert_eq!(read_words(&device, target, 10), Vec::from_iter(skip..skip + 10));
            add.run_stepping(&device, Binding { buffer: view, origin: 36 }, target, [10, -1, 0])
                .unwrap();
            assert_eq!(read_words(&device, target, 10), Vec::from_iter((skip..skip + 10).rev()));
        }
    }
}

#[test]
fn arguments_too_large_to_push_go_through_memory() {
    let inputs: String = (1..30)
        .map(|i| format!("layout(binding = {i}) buffer B{i} {{ int b{i}[]; }};\n"))
        .collect();
    let sum: String = (1..30).map(|i| format!(" + b{i}[0]")).collect();
    let glsl = format!(
        "layout(binding = 0) buffer T {{ int total[]; }};
        {inputs}
        layout(binding = 30) uniform U {{ ivec4 numbers[400]; }};
        void main() {{ total[0] += numbers[0].x + numbers[399].w {sum}; }}"
    );
    for off in FALLBACKS {
        let device = open("vulkan", &[("disable", off)]);
        let kernel = kernel(&device, &glsl, 30, 6400, 0).unwrap();
        let bindings: Vec<Binding> =
            (0..30).map(|i| upload(&device, &bytes_of([i])).into()).collect();
        // Enough to go round the ring.
        for round in 0..200 {
            let scalars = bytes_of([round]).repeat(1600);
            device
                .run(&Launch {
                    bindings: &bindings,
                    scalars: &scalars,
                    ..Launch::new(kernel, [1; 3])
                })
                .unwrap();
        }
        assert_eq!(read_words(&device, bindings[0].buffer, 1), [200 * 435 + 199 * 200]);
    }
}

const SHAPED: &str = "
    layout(local_size_x_id = 0) in;
    layout(constant_id = 1) const int WORDS = 1;
    layout(binding = 0) buffer T { int target[]; };
    shared int staged[WORDS];
    void main() {
        if (gl_LocalInvocationIndex == 0) {
            staged[WORDS - 1] = WORDS;
            target[0] = staged[WORDS - 1] * 1000 + int(gl_WorkGroupSize.x);
        }
    }";

#[test]
fn each_specialization_is_compiled_once() {
    let device = open("vulkan", &[]);
    let (kernel, buffer) = (kernel(&device, SHAPED, 1, 0, 2).unwrap(), device.allocate(4).unwrap());
    for constants in [[8, 3], [16, 3], [8, 500]].repeat(3) {
        device
            .run(&Launch {
                bindings: &[buffer.into()],
                constants: &constants,
                ..Launch::new(kernel, [1; 3])
            })
            .unwrap();
        assert_eq!(read_words(&device, buffer, 1), [(constants[1] * 1000 + constants[0]) as i32]);
    }
    assert_eq!(counter(&device, "compilations"), 3);
}

#[test]
fn a_launch_beyond_the_limits_is_refused_with_the_limit() {
    let device = open("null", &[]);
    let (kernel, buffer) = (kernel(&device, SHAPED, 1, 0, 2).unwrap(), device.allocate(8).unwrap());
    let good =
        Launch { bindings: &[buffer.into()], constants: &[1, 1], ..Launch::new(kernel, [1; 3]) };
    let (limit, invalid) = (abi::MAAR_LIMIT_EXCEEDED, abi::MAAR_INVALID_ARGUMENT);
    let cases = [
        (Launch { grid: [1, 70000, 1], ..good }, limit, "65535"),
        (Launch { constants: &[4096, 1], ..good }, limit, "1024"),
        (Launch { constants: &[1, 1 << 18], ..good }, limit, "65536"),
        (Launch { constants: &[0, 1], ..good }, invalid, "workgroup"),
        (Launch { bindings: &[], ..good }, invalid, "takes 1 buffers"),
        (Launch { bindings: &[Binding { buffer, origin: 12 }], ..good }, invalid, "origin"),
        (Launch { bindings: &[Binding { buffer, origin: 2 }], ..good }, invalid, "multiple"),
    ];
    for (launch, status, text) in cases {
        let error = device.run(&launch).unwrap_err();
        assert!(error.status == status && error.message.contains(text), "{error}");
    }
    device.run(&Launch { grid: [5, 0, 1], ..good }).unwrap();
    assert_eq!(counter(&device, "dispatches"), 0);
    device.run(&good).unwrap();
    assert_eq!(counter(&device, "dispatches"), 1);
}

#[test]
fn a_buffer_past_the_binding_range_needs_addresses() {
    for (off, works) in [("", true), ("addresses", false)] {
        let device = open("vulkan", &[("disable", off)]);
        let range = device.properties().unwrap().number("max_binding_bytes").unwrap();
        let bytes = range.next_multiple_of(4) + 4;
        let (add, large) = (Add::new(&device).unwrap(), device.allocate(bytes).unwrap());
        device.fill(large, bytes - 4, 4, 0).unwrap();
        let target = device.allocate(4).unwrap();
        match add.run_stepping(
            &device,
            Binding { buffer: large, origin: bytes - 4 },
            target,
            [1, 1, 9],
        ) {
            Ok(()) => assert!(works && read_words(&device, target, 1) == [9]),
            Err(error) => assert!(!works && error.message.contains(&range.to_string()), "{error}"),
        }
    }
}

#[test]
fn a_compiled_pipeline_is_kept_on_disk_and_damage_there_is_ignored() {
    let folder = tempfile::tempdir().unwrap();
    let run = || {
        let device = open("vulkan", &[("cache_dir", folder.path().to_str().unwrap())]);
        let buffer = upload(&device, &bytes_of([1]));
        Add::new(&device).unwrap().run(&device, buffer, buffer, 1, 2).unwrap();
        assert_eq!(read_words(&device, buffer, 1), [3]);
        let files = std::fs::read_dir(folder.path().join("pipelines")).unwrap();
        files.map(|entry| entry.unwrap().path()).collect::<Vec<_>>()
    };
    let files = run();
    assert_eq!((files.len(), run()), (1, files.clone()));
    let damage = [0xff; 100];
    std::fs::write(&files[0], damage).unwrap();
    assert_eq!(run(), files);
    assert_ne!(std::fs::read(&files[0]).unwrap(), damage);
}
