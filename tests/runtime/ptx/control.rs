//! Random control flow, and calls.

use super::{devices, module, run, words};
use crate::support::bytes_of;
use fastrand::Rng;

/// How many blocks a thread may enter before it stops taking loops again.
const FUEL: u32 = 60;

/// For each block, where it goes if a bit of the thread's value is set, and where if not. The
/// place after the last block is the end.
type Graph = Vec<[usize; 2]>;

/// Any forward edges, and backward ones to blocks that dominate theirs, so that it is reducible.
fn graph(rng: &mut Rng) -> Graph {
    let count = rng.usize(2..20);
    let mut forward = |from: usize| (from + 1 + rng.usize(..5) * rng.usize(..2)).min(count);
    let mut graph = Vec::from_iter((0..count).map(|from| [forward(from), forward(from)]));
    // As bit sets. A block that nothing reaches has them all.
    let mut dominators = vec![u32::MAX; count + 1];
    dominators[0] = 0;
    for (from, targets) in graph.iter().enumerate() {
        dominators[from] |= 1 << from;
        targets.iter().for_each(|&to| dominators[to] &= dominators[from]);
    }
    for (from, targets) in graph.iter_mut().enumerate() {
        let heads = Vec::from_iter((0..=from).filter(|head| dominators[from] >> head & 1 == 1));
        if rng.u8(..3) == 0 {
            targets[0] = heads[rng.usize(..heads.len())];
        }
    }
    graph
}

fn step(value: u32, block: usize) -> u32 {
    value.wrapping_mul(1_664_525).wrapping_add(block as u32)
}

fn follow(graph: &Graph, mut value: u32) -> u32 {
    let (mut block, mut entered) = (0, 0);
    while let Some(&[taken, other]) = graph.get(block) {
        (value, entered) = (step(value, block), entered + 1);
        let takes = value >> 20 & 1 == 1 && (taken > block || entered < FUEL);
        block = if takes { taken } else { other };
    }
    value
}

/// With `shuffles`, each block also asks for the value of the thread's own lane, which makes it a
/// place where an emulated warp must come together.
fn code(graph: &Graph, rng: &mut Rng, shuffles: bool) -> String {
    let mut blocks = Vec::from_iter(graph.iter().enumerate().map(|(block, &[taken, other])| {
        let limit = if taken > block { u32::MAX } else { FUEL };
        let shuffle = match shuffles && rng.bool() {
            true => "activemask.b32 %r5; shfl.sync.bfly.b32 %r2, %r2, 0, 31, %r5;",
            false => "",
        };
        format!(
            "B{block}: mad.lo.u32 %r2, %r2, 1664525, {block}; add.u32 %r3, %r3, 1; {shuffle}
            and.b32 %r4, %r2, 0x100000; setp.ne.u32 %p0, %r4, 0; setp.lt.and.u32 %p0, %r3, {limit}, %p0;
            @%p0 bra B{taken}; bra B{other};\n"
        )
    }));
    rng.shuffle(&mut blocks);
    format!(
        "mad.wide.u32 %in, %i, 4, %in; mad.wide.u32 %out, %i, 4, %out;
        ld.global.u32 %r2, [%in]; mov.u32 %r3, 0; bra B0;\n{}B{}: st.global.u32 [%out], %r2;",
        blocks.concat(),
        graph.len()
    )
}

#[test]
fn any_reducible_graph_takes_the_ways_that_it_says() {
    let devices = devices();
    for seed in 0..90 {
        let rng = &mut Rng::with_seed(seed);
        let (graph, values) = (graph(rng), Vec::from_iter((0..64).map(|_| rng.i32(..))));
        let text = module("", &code(&graph, rng, seed % 4 == 0));
        let device = &devices[seed as usize % devices.len()];
        let output = run(device, &text, &bytes_of(values.clone()), 256, [1, 64]);
        let right = Vec::from_iter(values.iter().map(|&value| follow(&graph, value as u32)));
        assert_eq!(words(&output), right, "seed {seed}: {text}");
    }
}

/// Each thread has another count, from below zero. `%r7` is set in the loop, and read only after it.
#[test]
fn a_loop_that_tests_first_makes_as_many_turns_as_its_counter_says() {
    // The counter's start and end, its step, and the test that goes on.
    let counters = [
        ("mov.u32 %r3, -1; mov.u32 %r6, %r5;", 1, "lt.s32 %p0, %r3, %r6; @%p0"),
        ("mov.u32 %r3, -3; mul.lo.s32 %r6, %r5, 3;", 3, "ge.s32 %p0, %r3, %r6; @!%p0"),
        ("add.s32 %r3, %r5, 1; mov.u32 %r6, 0;", -1, "gt.s32 %p0, %r3, %r6; @%p0"),
        ("mov.u32 %r3, 0x7ffffff0; add.s32 %r6, %r5, 0x7ffffff1;", 1, "lt.u32 %p0, %r3, %r6; @%p0"),
        ("mov.u32 %r3, -1; max.s32 %r6, %r5, 0;", 1, "ne.s32 %p0, %r3, %r6; @%p0"),
    ];
    let expected = (0..100).flat_map(|thread| {
        let terms = 1..=(thread - 10i32).max(0) as u32;
        let sum = terms.clone().fold(0u32, |sum, term| sum.wrapping_mul(3).wrapping_add(term));
        [sum, terms.last().unwrap_or(0)]
    });
    for (start, step, test) in counters {
        let body = format!(
            "sub.s32 %r5, %t, 10; {start} mov.u32 %r2, 0; mov.u32 %r7, 0; bra TEST;
            TURN: ld.global.u32 %r4, [%in]; add.u64 %in, %in, 4; mad.lo.u32 %r2, %r2, 3, %r4;
            mov.u32 %r7, %r4;
            TEST: add.s32 %r3, %r3, {step}; setp.{test} bra TURN;
            mad.wide.u32 %out, %t, 8, %out; st.global.v2.u32 [%out], {{%r2, %r7}};"
        );
        for device in devices() {
            let output = run(&device, &module("", &body), &bytes_of(1..100), 800, [1, 100]);
            assert_eq!(words(&output), Vec::from_iter(expected.clone()), "{test}");
        }
    }
}

#[test]
fn a_tiny_loop_makes_as_many_turns_as_its_counter_says() {
    let counters = [
        "sub.u32 %r3, %r3, 1; setp.ne.u32 %p0, %r3, 0; @%p0",
        "add.s32 %r3, %r3, -1; setp.eq.s32 %p0, %r3, 0; @!%p0",
        "add.u64 %d3, %d3, 4; cvt.u32.u64 %r5, %d3; setp.ne.u32 %p0, %r5, %r6; @%p0",
    ];
    for (counter, device) in
        counters.iter().flat_map(|c| devices().into_iter().map(move |d| (c, d)))
    {
        let body = format!(
            "add.u32 %r3, %t, 1; shl.b32 %r6, %r3, 2; mov.u64 %d3, 0x500000000; mov.u32 %r2, 0;
            TURN: ld.global.nc.u32 %r4, [%in]; add.u64 %in, %in, 4; mad.lo.u32 %r2, %r2, 3, %r4;
            {counter} bra TURN; mad.wide.u32 %out, %t, 4, %out; st.global.u32 [%out], %r2;"
        );
        let sums = (0..100).scan(0u32, |sum, term| {
            *sum = sum.wrapping_mul(3).wrapping_add(term);
            Some(*sum)
        });
        let output = run(&device, &module("", &body), &bytes_of(0..100), 400, [1, 100]);
        assert_eq!(words(&output), Vec::from_iter(sums), "{counter}");
    }
}

/// Loads are moved ahead of the stores that they don't depend on.
#[test]
fn loops_over_memory_see_their_own_stores_for_any_number_of_turns() {
    const ROW: usize = 64;
    let devices = devices();
    for seed in 0..24 {
        let rng = &mut Rng::with_seed(seed);
        let (per_thread, least) = (rng.usize(..2), rng.usize(1..20));
        let steps = Vec::from_iter((0..rng.usize(1..4)).map(|_| [rng.usize(..6), rng.usize(..6)]));
        let step = |&[from, to]: &[usize; 2]| {
            format!(
                "ld.global.nc.u32 %r4, [%d1]; ld.global.u32 %r5, [%d2+{}]; mad.lo.u32 %r2, %r2, 3, %r4;
                add.u32 %r2, %r2, %r5; st.global.u32 [%d2+{}], %r2;\n",
                128 * from,
                128 * to
            )
        };
        let body = format!(
            "mad.lo.u32 %r3, %t, {per_thread}, {least}; mov.u32 %r2, %t; mov.u32 %r6, %t;
            TURN: mad.wide.u32 %d1, %r6, 4, %in; mad.wide.u32 %d2, %r6, 4, %out; {}
            add.u32 %r6, %r6, 32; sub.u32 %r3, %r3, 1; setp.ne.u32 %p0, %r3, 0; @%p0 bra TURN;
            st.global.u32 [%d2], %r5;",
            String::from_iter(steps.iter().map(step))
        );
        let input = Vec::from_iter((0..32 * ROW).map(|_| rng.i32(..)));
        let mut right = vec![0u32; 32 * ROW];
        for thread in 0..32 {
            let (mut value, mut loaded, turns) = (thread as u32, 0, least + thread * per_thread);
            for (turn, [from, to]) in
                (0..turns).flat_map(|turn| steps.iter().map(move |s| (turn, s)))
            {
                let at = |rows| thread + 32 * (turn + rows);
                loaded = right[at(from)];
                value =
                    value.wrapping_mul(3).wrapping_add_signed(input[at(&0)]).wrapping_add(loaded);
                right[at(to)] = value;
            }
            right[thread + 32 * (turns - 1)] = loaded;
        }
        let (device, text) = (&devices[devices.len() / 2], module("", &body));
        let output = run(device, &text, &bytes_of(input), 128 * ROW, [1, 32]);
        assert!(words(&output) == right, "seed {seed}: {text}");
    }
}

#[test]
fn functions_take_structs_and_pointers_and_return_early() {
    let functions = "
        .func (.param .b32 result) pick(.param .align 4 .b8 pair[8], .param .b64 place) {
            .reg .b32 %a, %b; .reg .b64 %at; .reg .pred %less;
            ld.param.u32 %a, [pair]; ld.param.u32 %b, [pair+4]; ld.param.u64 %at, [place];
            setp.lt.u32 %less, %a, %b; st.param.u32 [result], %a; @%less ret;
            st.u32 [%at], %b; st.param.u32 [result], 1000; ret;
        }";
    let call = |pointer, limit, result| {
        format!(
            "{{ .param .align 4 .b8 given[8]; .param .b64 at; .param .b32 back;
            st.param.u32 [given], %t; st.param.u32 [given+4], {limit}; st.param.u64 [at], {pointer};
            call.uni (back), pick, (given, at); ld.param.u32 {result}, [back]; }}"
        )
    };
    let body = format!(
        ".local .align 4 .b8 own[4]; mov.u64 %d0, own; cvta.local.u64 %d1, %d0; st.local.u32 [own], 0;
        mad.wide.u32 %out, %t, 8, %out; {} {}
        ld.local.u32 %r4, [own]; add.u32 %r2, %r2, %r3; add.u32 %r2, %r2, %r4;
        st.global.u32 [%out+4], %r2;",
        call("%out", 2, "%r2"),
        call("%d1", 3, "%r3"),
    );
    for device in devices() {
        let output = run(&device, &module(functions, &body), &[0], 32, [1, 4]);
        assert_eq!(words(&output), [0, 0, 0, 2, 2, 1002, 2, 2003]);
    }
}
