//! Accesses of each width and alignment, in each memory.

use super::{devices, entry, launch, module, run, with_checking_devices, words};
use crate::support::*;
use maar_host::Binding;

#[test]
fn vectors_and_narrow_values_move_at_any_origin() {
    let shapes = [
        ("b8", "%h0", 1),
        ("b16", "%h0", 2),
        ("v2.b8", "{%h0, %h1}", 2),
        ("v4.b16", "{%h0, %h1, %h2, %h3}", 8),
        ("v4.b32", "{%r0, %r1, %r2, %r3}", 16),
        ("b64", "%d0", 8),
    ];
    let data = pattern(1100, 3);
    for device in with_checking_devices() {
        let translates = device.properties().unwrap().list("formats").any(|f| f == "spirv");
        for (ty, values, bytes) in shapes {
            let body = format!(
                "mad.wide.u32 %in, %i, {bytes}, %in; mad.wide.u32 %out, %i, {bytes}, %out;
                ld.global.nc.{ty} {values}, [%in]; st.global.{ty} [%out], {values};"
            );
            let (kernel, size) = (entry(&device, &module("", &body)).unwrap(), 63 * bytes);
            for (from, to) in
                [(0, 0), (4, 16), (2, 1), (3, 6)].into_iter().filter(|o| translates || o.0 == 0)
            {
                let buffers = [upload(&device, &data), upload(&device, &[9; 1100])];
                let bind =
                    |side: usize, origin| Binding { buffer: buffers[side], origin: origin as u64 };
                launch(&device, kernel, [bind(0, from), bind(1, to)], [3, 21]).unwrap();
                let mut right = vec![9; 1100];
                right[to..][..size].copy_from_slice(&data[from..][..size]);
                assert_eq!(download(&device, buffers[1], 1100), right, "{ty} from {from} to {to}");
            }
        }
    }
}

#[test]
fn shared_and_local_memory_are_bytes_that_any_type_may_see() {
    for (memory, start, wait) in [("shared", "%t", "bar.sync 0;"), ("local", "0", "")] {
        let body = format!(
            ".{memory} .align 16 .b8 area[1024]; mov.u64 %d0, area; mad.wide.u32 %d0, {start}, 16, %d0;
            mad.wide.u32 %in, %t, 16, %in; mad.wide.u32 %out, %t, 16, %out;
            ld.global.v2.u64 {{%d1, %d2}}, [%in]; st.{memory}.v2.u64 [%d0], {{%d1, %d2}}; {wait}
            and.b32 %r2, %t, 15; mad.wide.u32 %d3, %r2, 1, %d0; st.{memory}.u8 [%d3], %t;
            ld.{memory}.s8 %h0, [%d0+3]; st.{memory}.u16 [%d0+6], %h0; {wait}
            ld.{memory}.v4.u32 {{%r2, %r3, %r4, %r5}}, [%d0];
            st.global.v4.u32 [%out], {{%r2, %r3, %r4, %r5}};"
        );
        let mut right = pattern(1024, 1);
        for (thread, own) in right.chunks_mut(16).enumerate() {
            own[thread % 16] = thread as u8;
            let extended = i16::from(own[3] as i8);
            own[6..8].copy_from_slice(&extended.to_le_bytes());
        }
        for device in with_checking_devices() {
            assert_eq!(run(&device, &module("", &body), &pattern(1024, 1), 1024, [1, 64]), right);
        }
    }
}

#[test]
fn tables_are_read_from_constant_and_global_variables() {
    let tables = ".const .align 2 .u16 squares[4] = {0, 1, 4, 9};
        .global .align 4 .b8 bytes[8] = {1, 2, 3, 4, 250};";
    let body = "mov.u64 %d0, squares; mad.wide.u32 %d0, %t, 2, %d0; ld.const.u16 %r2, [%d0];
        mov.u64 %d1, bytes; mad.wide.u32 %d1, %t, 2, %d1; ld.global.nc.u8 %r3, [%d1];
        mad.lo.u32 %r2, %r2, 1000, %r3; mad.wide.u32 %out, %t, 4, %out; st.global.u32 [%out], %r2;";
    for device in with_checking_devices() {
        let output = run(&device, &module(tables, body), &[0], 16, [1, 4]);
        assert_eq!(words(&output), [1, 1003, 4250, 9000]);
    }
}

#[test]
fn a_generic_pointer_may_choose_its_memory_at_run_time() {
    let body = ".shared .align 4 .b8 common[4]; .local .align 4 .b8 own[4];
        st.shared.u32 [common], 20; st.local.u32 [own], 30; bar.sync 0;
        mov.u64 %d0, common; cvta.shared.u64 %d0, %d0; mov.u64 %d1, own; cvta.local.u64 %d1, %d1;
        setp.eq.u32 %p0, %t, 1; setp.eq.u32 %p1, %t, 2;
        selp.u64 %d2, %d0, %in, %p0; selp.u64 %d2, %d1, %d2, %p1; ld.u32 %r2, [%d2];
        mad.wide.u32 %out, %t, 4, %out; st.global.u32 [%out], %r2;";
    for device in with_checking_devices() {
        assert_eq!(
            words(&run(&device, &module("", body), &bytes_of([10]), 12, [1, 3])),
            [10, 20, 30]
        );
    }
}

#[test]
fn a_pointer_that_passes_through_memory_needs_buffer_addresses() {
    let body = "st.volatile.global.u64 [%out], %in; ld.volatile.global.u64 %d0, [%out];
        ld.global.u64 %d1, [%d0]; st.global.u64 [%out], %d1;";
    let text = module("", body);
    for device in devices().iter().take(2) {
        assert_eq!(words(&run(device, &text, &bytes_of([7, 8]), 8, [1, 1])), [7, 8]);
    }
    let device = open("vulkan", &[("disable", "addresses")]);
    let buffer = device.allocate(8).unwrap().into();
    let error =
        entry(&device, &text).and_then(|k| launch(&device, k, [buffer; 2], [1, 1])).unwrap_err();
    assert!(error.message.contains("addresses") && error.message.contains("line 11"), "{error}");
}

#[test]
fn atomics_lose_no_update() {
    const THREADS: u64 = 192;
    let sum = (0..THREADS).sum::<u64>();
    let cases = [
        ("add.u32", "%t", sum),
        ("max.s32", "%t", THREADS - 1),
        ("or.b32", "%t", 255),
        ("inc.u32", "99", THREADS % 100),
        ("add.u64", "0x180000000", THREADS * 0x1_8000_0000),
        ("add.f32", "0f3F000000", 96f32.to_bits().into()),
        ("add.f64", "0d3FE0000000000000", 96f64.to_bits()),
        ("add.noftz.f16", "%h1", half::f16::from_f32(192.0).to_bits().into()),
    ];
    let mut body = String::from(
        ".shared .align 8 .b8 area[64]; mov.u64 %d0, area; and.b32 %r2, %t, 7; mov.b16 %h1, 0x3c00;
        mad.wide.u32 %d0, %r2, 8, %d0; st.shared.u64 [%d0], 0; bar.sync 0;\n",
    );
    for (slot, (op, value, _)) in cases.iter().enumerate() {
        let at = 8 * slot;
        body += &format!(
            "red.global.{op} [%out+{at}], {value}; red.shared.{op} [area+{at}], {value};\n"
        );
    }
    body += "bar.sync 0; ld.shared.u64 %d1, [%d0]; mad.wide.u32 %d2, %r2, 8, %out;
        st.global.u64 [%d2+64], %d1; ld.volatile.global.u32 %r3, [%out+128];
        AGAIN: mov.u32 %r4, %r3; add.u32 %r5, %r4, 3; atom.global.cas.b32 %r3, [%out+128], %r4, %r5;
        setp.ne.u32 %p0, %r3, %r4; @%p0 bra AGAIN;";
    let right = cases.map(|case| case.2).repeat(2).into_iter().chain([3 * THREADS]);
    let right = Vec::from_iter(right.flat_map(u64::to_le_bytes));
    let text = module("", &body);
    for device in with_checking_devices() {
        let properties = device.properties().unwrap();
        if properties.has_feature("int64") {
            assert_eq!(words(&run(&device, &text, &[0], 136, [1, THREADS as u32])), words(&right));
            continue;
        }
        let buffers = [device.allocate(136).unwrap().into(); 2];
        let error = launch(&device, entry(&device, &text).unwrap(), buffers, [1, 1]).unwrap_err();
        assert!(error.message.contains("int64_atomics"), "{error}");
    }
}

#[test]
fn a_pointer_may_leave_its_buffer_by_over_4_gib_and_come_back() {
    let body = "mad.wide.s32 %d0, %t, -2000000000, %in; mad.wide.u32 %out, %t, 4, %out;
        setp.le.s64 %p0, %d0, %in; mov.u32 %r2, 0;
        AGAIN: mad.wide.u32 %d0, %t, 1000000002, %d0; add.u32 %r2, %r2, 1;
        setp.lt.u32 %p1, %r2, 2; @%p1 bra AGAIN;
        ld.global.u32 %r3, [%d0]; @%p0 st.global.u32 [%out], %r3;";
    for device in with_checking_devices() {
        let output = run(&device, &module("", body), &bytes_of(10..18), 32, [1, 8]);
        assert_eq!(words(&output), Vec::from_iter(10..18));
    }
}

#[test]
fn an_asynchronous_copy_moves_the_same_bytes_when_it_is_split() {
    let body = ".shared .align 16 .b8 area[64]; mov.u32 %r2, area; mad.lo.u32 %r2, %t, 16, %r2;
        mad.wide.u32 %in, %t, 16, %in; mad.wide.u32 %out, %t, 16, %out;
        cp.async.ca.shared.global [%r2], [%in+16], 8;
        cp.async.ca.shared.global [%r2+8], [%in+24], 8;
        cp.async.commit_group; cp.async.wait_group 0;
        ld.shared.v2.u64 {%d0, %d1}, [%r2]; st.global.v2.u64 [%out], {%d0, %d1};";
    let (whole, data) = (module("", body), pattern(80, 2));
    let split = maar_kernels::ptx::split_vectors(&whole);
    assert!(!split.contains("cp.async.ca"));
    for device in devices() {
        for text in [&whole, &split] {
            assert_eq!(run(&device, text, &data, 64, [1, 4]), data[16..]);
        }
    }
}

#[test]
fn a_buffer_that_is_only_read_orders_no_launches() {
    let device = open_exact("vulkan", &[]);
    let text = module("", "ld.global.u32 %r2, [%in]; st.global.u32 [%out], %r2;");
    let (kernel, source) = (entry(&device, &text).unwrap(), upload(&device, &bytes_of([5])));
    let targets = [(); 4].map(|()| device.allocate(4).unwrap());
    let barriers = |sources: [_; 4]| {
        let all = || {
            for (&source, target) in sources.iter().zip(targets) {
                launch(&device, kernel, [Binding::from(source), target.into()], [1, 1]).unwrap();
            }
            device.sync().unwrap();
        };
        all();
        growth(&device, ["barriers"], all)[0]
    };
    assert_eq!(barriers([source; 4]) + 3, barriers([source, targets[0], targets[1], targets[2]]));
}
