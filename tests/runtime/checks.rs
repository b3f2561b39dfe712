//! Kernels that check themselves.

use crate::support::*;
use maar_host::{Binding, Buffer, Device, Launch, Region, abi};

fn checking(kinds: &str) -> Device {
    open("vulkan", &[("check", kinds)])
}

/// Runs three workgroups of 16 threads, with `a` and `b` as buffers and `n` as a scalar.
fn run(device: &Device, code: &str, bindings: [Binding; 2], n: i32) -> Result<(), String> {
    let glsl = format!(
        "layout(local_size_x = 8, local_size_y = 2) in;
        layout(binding = 0) buffer A {{ int a[]; }} first; layout(binding = 1) buffer B {{ int b[]; }};
        layout(binding = 2) uniform U {{ int n; }};
        #define a first.a
        shared int s[16];
        void main() {{ int t = int(gl_LocalInvocationIndex), i = int(gl_WorkGroupID.x) * 16 + t; {code} }}"
    );
    let launch = Launch::new(kernel(device, &glsl, 2, 4, 0).unwrap(), [3, 1, 1]);
    device.run(&Launch { bindings: &bindings, scalars: &n.to_ne_bytes(), ..launch }).map_err(
        |error| {
            assert_eq!(error.status, abi::MAAR_KERNEL_FAULT, "{error}");
            error.message
        },
    )
}

fn numbers(device: &Device) -> Buffer {
    upload(device, &bytes_of(0..48))
}

/// The code is right if `n` is 0.
fn finds(device: &Device, code: &str, n: i32, words: &[&str]) {
    let run = |n| run(device, code, [(); 2].map(|()| numbers(device).into()), n);
    let message = run(n).expect_err(code);
    assert!(words.iter().all(|word| message.contains(word)), "{code}: {message}");
    assert_eq!(run(0), Ok(()), "{code}");
}

#[test]
fn an_access_outside_is_named_with_its_index_bounds_and_thread() {
    for off in ["", FALLBACKS[3]] {
        let device = &open("vulkan", &[("check", "bounds"), ("disable", off)]);
        let whole = "kernel \"main\" writes index 48 of buffer argument 0 (\"first\"), whose indices are 0 \
            to 47 in steps of 4 bytes (workgroup [2, 0, 0], thread [7, 1, 0])";
        finds(device, "a[i + n] = 1;", 1, &[whole]);
        finds(
            device,
            "a[i] = b[i - n];",
            1,
            &["reads index -1 of buffer argument 1", "thread [0, 0, 0]"],
        );
        finds(device, "a[i == 5 ? i + n : i] = 1;", 1 << 30, &["index 1073741829"]);
        finds(device, "b[i] = atomicAdd(a[i + n], 1);", 1, &["updates index 48"]);
        finds(
            device,
            "s[t + n] = 1;",
            1,
            &["writes index 16 of a shared array, which has only 16"],
        );
        let local =
            "int own[4] = int[](1, 2, 3, 4); for (int k = 0; k < a[4] + n; k++) b[i] += own[k];";
        finds(device, local, 1, &["reads index 4 of a local array, which has only 4"]);
    }
}

#[test]
fn a_view_has_its_own_bounds_and_nothing_outside_them_is_spoilt() {
    let device = checking("all");
    let (parent, other) = (numbers(&device), numbers(&device));
    let view = Binding { buffer: device.view(parent, 20, 40).unwrap(), origin: 8 };
    let message = run(&device, "a[i - 10] = -1;", [view, other.into()], 0).unwrap_err();
    assert!(message.contains("whose indices are -2 to 7"), "{message}");
    let right = (0..48).map(|i| if (5..15).contains(&i) { -1 } else { i });
    assert_eq!(read_words(&device, parent, 48), Vec::from_iter(right));
    assert_eq!(read_words(&device, other, 48), Vec::from_iter(0..48));
}

#[test]
fn what_is_written_is_followed_through_kernels_copies_and_fills() {
    let device = &checking("unwritten");
    let [fresh, copy] = [(); 2].map(|()| device.allocate(192).unwrap());
    let target = device.allocate_zeroed(192).unwrap();
    let read =
        |buffer: Buffer, index| run(device, "b[i] = a[n];", [buffer.into(), target.into()], index);
    let unwritten =
        |buffer| Vec::from_iter((0..48).step_by(4).filter(|&index| read(buffer, index).is_err()));
    let message = read(fresh, 9).unwrap_err();
    assert!(
        message.contains("reads index 9 of buffer argument 0")
            && message.contains("nothing has written")
    );

    run(device, "if (i < n) { a[i] = 1; b[i] = a[i]; }", [fresh.into(), target.into()], 17)
        .unwrap();
    device.write(&[0; 4], fresh, &Region::contiguous(0, 96, 4)).unwrap();
    device.fill(fresh, 144, 48, 0).unwrap();
    assert_eq!(unwritten(fresh), [20, 28, 32]);
    device.fill(copy, 0, 192, 0).unwrap();
    device.copy(fresh, copy, &Region::contiguous(64, 0, 64)).unwrap();
    assert_eq!(unwritten(copy), [4, 12]);
    assert_eq!(unwritten(device.allocate_zeroed(192).unwrap()), [0; 0]);
}

#[test]
fn garbage_in_a_margin_is_a_fault_only_once_it_is_used() {
    let device = &checking("all");
    let [first, second] = [(); 2].map(|()| device.allocate(192).unwrap());
    let pass = |code, [from, to]: [Buffer; 2], n| run(device, code, [from.into(), to.into()], n);
    let twice = "ivec2 both = ivec2(a[i], a[0]) * 2; b[i] = i == n ? both.y : both.x;";
    assert!(pass(twice, [first, second], 0).is_err(), "none of it was ever written");
    device.fill(first, 0, 160, 1).unwrap();
    pass(twice, [first, second], 40).unwrap();

    let (result, take) = (device.allocate_zeroed(192).unwrap(), "if (i < n) b[i] = a[i] + 1;");
    pass(take, [second, result], 41).unwrap();
    let message = pass(take, [second, result], 42).unwrap_err();
    assert!(message.contains("index 41") && message.contains("because kernel"), "{message}");
    device.read(second, &mut [0; 164], &whole(164)).unwrap();
    let error = device.read(second, &mut [0; 192], &whole(192)).unwrap_err();
    assert!(error.message.contains("because kernel \"main\" reads index 4"), "{error}");
}

#[test]
fn races_and_uneven_barriers_are_found() {
    let device = &checking("races");
    finds(
        device,
        "s[t] = i; if (n == 0) barrier(); a[i] = s[15 - t];",
        1,
        &["shared array in a race"],
    );
    finds(
        device,
        "s[t] = i; barrier(); a[i] = s[t ^ 1]; if (n == 0) barrier(); s[t] = 0;",
        1,
        &["race"],
    );
    // All may write one value.
    finds(device, "s[3] = 7 + n * t; a[i] = s[3];", 1, &["index 3", "race"]);
    finds(
        device,
        "if (t >= n) barrier(); a[i] = 1;",
        4,
        &["a barrier that only some threads reach"],
    );
    let sum = "s[t] = a[i]; for (int k = 8; k > 0; k /= 2) { if (k > n) barrier(); if (t < k) s[t] += s[t + k]; }";
    finds(device, sum, 2, &["race"]);
}

#[test]
fn other_plugins_and_senseless_kinds_are_refused() {
    for (plugin, kinds, word) in [("null", "1", "--cuda-on vulkan"), ("vulkan", "bunds", "bounds")]
    {
        let error = try_open(plugin, &[("check", kinds)]).err().unwrap();
        assert!(error.message.contains(word), "{error}");
    }
}
