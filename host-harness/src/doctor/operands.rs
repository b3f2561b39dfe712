//! What the kernels are given: three rows of words, with one for each thread.

pub(super) const THREADS: usize = 1024;
pub(super) const WORKGROUP: usize = 128;

fn generate(mut word: impl FnMut(&mut fastrand::Rng, usize, usize) -> u32) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..3 * THREADS).map(|at| word(&mut random, at / THREADS, at % THREADS)).collect()
}

/// In the first 64 threads, each pair of 8 values.
fn pair<T: Copy>(values: [T; 8], row: usize, thread: usize) -> T {
    values[if row == 0 { thread % 8 } else { thread / 8 % 8 }]
}

/// Of every size. No quotient of the first two rows is undefined.
pub(super) fn integers() -> Vec<u32> {
    const DIVIDENDS: [i32; 8] = [0, 1, -1, -7, 0xffff, 1 << 24, i32::MAX, i32::MIN];
    const DIVISORS: [i32; 8] = [1, 2, 3, -2, -7, 0x10001, i32::MAX, i32::MIN];
    generate(|random, row, thread| match (row, thread) {
        (0, ..64) => pair(DIVIDENDS, row, thread) as u32,
        (1, ..64) => pair(DIVISORS, row, thread) as u32,
        (1, _) => ((random.i32(..) >> random.u32(..28)) as u32).clamp(1, u32::MAX - 1),
        _ => random.u32(..),
    })
}

/// Far from overflow and underflow, with ties for rounding.
pub(super) fn floats() -> Vec<u32> {
    generate(|random, row, thread| match thread {
        ..64 => pair([0.5f32, 1.5, 2.5, -0.75, -3.5, 1.0, 3.0, 8388607.5], row, thread).to_bits(),
        _ => random.u32(..) & 0x807f_ffff | random.u32(110..150) << 23,
    })
}

pub(super) fn specials() -> Vec<u32> {
    let values = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0, 1.0, -4.0, 4294967296.0];
    generate(|_, row, thread| pair(values, row, thread).to_bits())
}
