//! Warps of 32 threads. Lavapipe's subgroups are smaller.

use super::{module, run, with_checking_devices, words};

/// Runs `code` on two workgroups of three warps. It leaves each thread's result in `%r2`.
fn check(code: &str, right: impl Fn(u32) -> u32) {
    let text =
        module("", &format!("{code}; mad.wide.u32 %out, %i, 4, %out; st.global.u32 [%out], %r2;"));
    for device in with_checking_devices() {
        let output = words(&run(&device, &text, &[0], 4 * 192, [2, 96]));
        assert_eq!(output, Vec::from_iter((0..192).map(&right)), "{code}");
    }
}

#[test]
fn shuffles_reach_the_lanes_that_they_name() {
    check("shfl.sync.down.b32 %r2, %i, 9, 31, -1", |i| if i % 32 < 23 { i + 9 } else { i });
    check("shfl.sync.up.b32 %r2, %i, 3, 0x1000, -1", |i| if i % 16 < 3 { i } else { i - 3 });
    check("shfl.sync.bfly.b32 %r2, %i, 21, 31, -1", |i| i ^ 21);
    check("mul.lo.u32 %r3, %t, 5; shfl.sync.idx.b32 %r2, %i, %r3, 0x181f, -1", |i| {
        i / 8 * 8 + i * 5 % 8
    });
    check("shfl.sync.down.b32 %r3|%p0, %i, 30, 31, -1; selp.u32 %r2, 1, 0, %p0", |i| {
        (i % 32 < 2).into()
    });
}

#[test]
fn votes_count_the_lanes_of_one_warp() {
    check("setp.lt.u32 %p0, %t, 43; vote.sync.ballot.b32 %r2, %p0, -1", |i| {
        [!0, 0x7ff, 0][i as usize / 32 % 3]
    });
    for (mode, answers) in [("any", [1, 1, 0]), ("all", [1, 0, 0]), ("uni", [1, 0, 1])] {
        let code = format!(
            "setp.lt.u32 %p0, %t, 43; vote.sync.{mode}.pred %p1, %p0, -1; selp.u32 %r2, 1, 0, %p1"
        );
        check(&code, |i| answers[i as usize / 32 % 3]);
    }
    check("mov.u32 %r2, %laneid", |i| i % 32);
}

#[test]
fn warps_may_shuffle_for_different_numbers_of_rounds() {
    let code = "shr.u32 %r3, %t, 5; mov.u32 %r2, %i;
        MORE: setp.eq.u32 %p0, %r3, 0; @%p0 bra DONE;
        shfl.sync.bfly.b32 %r4, %r2, %r3, 31, -1; add.u32 %r2, %r2, %r4; sub.u32 %r3, %r3, 1; bra MORE;
        DONE: mov.u32 %r3, 0";
    check(code, |i| {
        let group = 1 << (i / 32 % 3);
        (0..group).map(|other| i ^ other).sum()
    });
}

#[test]
fn lanes_pass_data_through_memory_with_no_barrier() {
    let mut code = String::from(
        ".shared .align 4 .b8 area[384]; mov.u64 %d0, area; mad.wide.u32 %d1, %t, 4, %d0; mov.u32 %r2, %i",
    );
    for distance in [16, 8, 4, 2, 1] {
        code += &format!(
            "; st.volatile.shared.u32 [%d1], %r2; xor.b32 %r3, %t, {distance}; mad.wide.u32 %d2, %r3, 4, %d0;
            ld.volatile.shared.u32 %r4, [%d2]; add.u32 %r2, %r2, %r4"
        );
    }
    check(&code, |i| (0..32).map(|lane| i / 32 * 32 + lane).sum());
}

#[test]
fn threads_that_have_left_hold_up_no_barrier() {
    let code = ".shared .align 4 .b8 area[384]; setp.ge.u32 %p0, %t, 50; @%p0 ret;
        mov.u64 %d0, area; mad.wide.u32 %d1, %t, 4, %d0; st.shared.u32 [%d1], %i; bar.sync 0;
        sub.u32 %r3, 49, %t; mad.wide.u32 %d1, %r3, 4, %d0; ld.shared.u32 %r2, [%d1]";
    check(code, |i| if i % 96 < 50 { i / 96 * 96 + 49 - i % 96 } else { 0 });
}
