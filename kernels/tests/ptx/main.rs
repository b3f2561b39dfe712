//! Reading PTX, and the form of its translations. The runtime's tests run them.

mod entries;
mod refusals;

use std::io::Write;
use std::process::{Command, Stdio};

use maar_kernels::ptx::{Alignments, Argument, Plan, Program, Translation};
use maar_kernels::spirv::Access;
use maar_kernels::{Features, Floats, Result};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

const SAMPLE: &str = include_str!("sample.ptx");
const ARGUMENTS: [Argument; 4] = [
    Argument::Buffer,
    Argument::Buffer,
    Argument::Buffer,
    Argument::Scalar { offset: 0, bytes: 4 },
];

/// Each bit of `choice` turns a feature on.
fn features(choice: u32) -> Features {
    let has = |bit: u32| choice >> bit & 1 == 1;
    let floats = |present| Floats {
        present,
        keeps_nans: has(0),
        keeps_subnormals: has(0),
        rounds_to_even: has(0),
        adds_in_buffers: has(1),
        adds_in_shared: has(1),
    };
    Features {
        int8: has(2),
        int16: has(2),
        int64: has(4) || has(31) || access(choice) == Access::Addresses,
        prefers_words: has(30),
        storage8: has(3),
        storage16: has(3),
        int64_atomics_in_buffers: has(4),
        int64_atomics_in_shared: has(4),
        floats: [has(5), true, has(6)].map(floats),
        fuses: has(7),
        divides_exactly: has(8),
        orders_zeros: has(8),
        converts_exactly: has(8),
        shared_layout: has(2) && has(9),
        subgroup_size: [0, 16, 32, 64][choice as usize >> 10 & 3],
        reconverges: has(12),
        orders_warps: has(12),
        overlaps_loads: has(13),
        push_constant_bytes: if has(14) { 128 } else { 16 },
    }
}

fn access(choice: u32) -> Access {
    [Access::Addresses, Access::Descriptors, Access::OffsetDescriptors][(choice >> 17) as usize % 3]
}

fn translate(text: &str, choice: u32) -> Result<Translation> {
    let mut alignments = Alignments::default();
    if choice >> 15 & 1 == 1 {
        alignments.lower(0, 2);
    }
    let (access, split) = (access(choice), choice >> 16 & 1 == 1);
    let plan =
        Plan { access, alignments, workgroup: [24, 2, 1], shared_bytes: 0, split, checked: false };
    Program::checked(text)?.kernel("k", &ARGUMENTS)?.translate(&features(choice), &plan)
}

fn validate(translation: &Translation) {
    let mut command = Command::new("spirv-val");
    command.args(["--target-env", "vulkan1.2", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let bytes = Vec::from_iter(translation.words.iter().flat_map(|word| word.to_le_bytes()));
    child.stdin.take().unwrap().write_all(&bytes).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn runner(cases: u32) -> TestRunner {
    let rng_seed = RngSeed::Fixed(7);
    TestRunner::new(Config { cases, rng_seed, failure_persistence: None, ..Config::default() })
}

#[test]
fn any_device_and_plan_get_valid_code() {
    let check = |choice| {
        validate(&translate(SAMPLE, choice).unwrap());
        Ok(())
    };
    runner(80).run(&any::<u32>(), check).unwrap();
}

#[test]
fn spoilt_text_gives_an_error_or_valid_code() {
    let tokens = Vec::from_iter(SAMPLE.split_inclusive([' ', '.', ',', '\n', ';']));
    let swaps = prop::collection::vec((0..tokens.len(), 0..tokens.len()), 1..3);
    let check = |(swaps, choice): (Vec<(usize, usize)>, u32)| {
        let mut spoilt = tokens.clone();
        swaps.into_iter().for_each(|(to, from)| spoilt[to] = tokens[from]);
        translate(&spoilt.concat(), choice).iter().for_each(validate);
        Ok(())
    };
    runner(1500).run(&(swaps, any::<u32>()), check).unwrap();
}

#[test]
fn each_access_is_traced_to_its_buffer() {
    let kernel = Program::checked(SAMPLE).unwrap().kernel("k", &ARGUMENTS).unwrap();
    let uses = kernel.buffers.iter().map(|used| (used.reads, used.writes, used.float_bits));
    let right = [(true, false, None), (false, true, Some(32)), (true, true, Some(32))];
    assert_eq!((Vec::from_iter(uses), kernel.needs_addresses), (right.into(), false));

    let chased = SAMPLE.replace("ld.param.u64 %d1, [target]", "ld.global.u64 %d1, [%d0]");
    let kernel = Program::checked(&chased).unwrap().kernel("k", &ARGUMENTS).unwrap();
    assert!(kernel.needs_addresses && kernel.buffers.iter().all(|used| used.writes));
}

#[test]
fn the_code_grows_in_line_with_the_text() {
    let words = |copies: usize| {
        let step =
            |n| format!("@%p0 bra S{n}; add.u32 %r2, %r2, %r1; bar.sync 0; @%p2 bra DONE; S{n}:\n");
        let text = SAMPLE.replace("    bar.sync 0;", &String::from_iter((0..copies).map(step)));
        let translation = translate(&text, 0).unwrap();
        validate(&translation);
        translation.words.len()
    };
    assert!(words(600) < 11 * words(60));
}

#[test]
fn a_tiny_loop_makes_its_loads_together_on_a_gpu() {
    const MULTIPLY: u32 = 5 << 16 | 132;
    const LOAD_BY_ADDRESS: u32 = 6 << 16 | 61;
    let loads_in_a_row = |choice| {
        let words = translate(SAMPLE, choice).unwrap().words;
        let runs = words.split(|&word| word == MULTIPLY);
        runs.map(|run| run.iter().filter(|&&word| word == LOAD_BY_ADDRESS).count()).max()
    };
    assert_eq!([1 << 14, 3 << 13].map(loads_in_a_row), [Some(1), Some(16)]);
}

#[test]
fn without_int64_an_index_takes_one_word_and_other_values_two() {
    const WHOLE_PRODUCT: u32 = 5 << 16 | 151;
    const WIDE_TYPE: [u32; 2] = [4 << 16 | 21, 64];
    let whole_products = |stored: &str| {
        let text = format!(
            ".version 7.8\n.target sm_86\n.address_size 64
            .entry k(.param .u64 a, .param .u64 b, .param .u64 c, .param .u32 n) {{
            .reg .pred %p; .reg .b32 %n; .reg .b64 %a, %step;
            ld.param.u64 %a, [a]; ld.param.u32 %n, [n];
            AGAIN: mul.wide.s32 %step, %n, -12; add.s64 %a, %a, %step; st.global.{stored};
            sub.u32 %n, %n, 1; setp.ne.u32 %p, %n, 0; @%p bra AGAIN; ret; }}"
        );
        let translation = translate(&text, 2 << 17).unwrap();
        validate(&translation);
        assert!(!translation.words.windows(3).any(|words| [words[0], words[2]] == WIDE_TYPE));
        translation.words.iter().filter(|&&word| word == WHOLE_PRODUCT).count()
    };
    assert_eq!(["u32 [%a], %n", "u64 [%a], %step"].map(whole_products), [0, 1]);
}
