//! What each kernel must give, computed on the CPU.

use std::fmt;
use std::ops::Range;

use super::operands::{THREADS, WORKGROUP};
use super::routes::Language;

#[derive(Clone, Copy)]
pub(super) enum Value {
    Word(u32),
    /// Within this many units in the last place. All NaNs are alike, and so are both zeros.
    Float(f32, u32),
}

use Value::{Float, Word};

/// A name and a value for each row of the results.
pub(super) type Rows = Vec<(&'static str, Value)>;

impl Value {
    pub(super) fn admits(self, found: u32) -> bool {
        match (self, f32::from_bits(found)) {
            (Word(word), _) => found == word,
            (Float(value, _), real) if value.is_nan() || real.is_nan() => {
                value.is_nan() && real.is_nan()
            }
            (Float(value, ulps), real) => real == value || value.to_bits().abs_diff(found) <= ulps,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Word(word) => write!(formatter, "{word:#x}"),
            Float(value, _) => write!(formatter, "{:#x} ({value:?})", value.to_bits()),
        }
    }
}

/// One thread of a finished launch.
#[derive(Clone, Copy)]
pub(super) struct Thread<'a> {
    pub index: usize,
    pub language: Language,
    pub operands: &'a [u32],
    pub results: &'a [u32],
}

impl Thread<'_> {
    pub(super) fn words(self) -> [u32; 3] {
        let word = |row| self.operands[row * THREADS + self.index];
        [word(0), word(1), word(2)]
    }

    pub(super) fn result(self, row: usize) -> u32 {
        self.results[row * THREADS + self.index]
    }

    fn floats(self) -> [f32; 3] {
        self.words().map(f32::from_bits)
    }

    fn other(self, index: usize) -> Self {
        Self { index, ..self }
    }

    /// The threads of its group of this size.
    fn group(self, size: usize) -> Range<usize> {
        let first = self.index / size * size;
        first..first + size
    }

    /// The first operands of those threads that have chosen this bin.
    fn binned(self, threads: Range<usize>, bin: usize) -> Vec<u32> {
        let threads = if bin < 8 { threads } else { 0..0 };
        let chosen = threads.filter(|&at| self.operands[THREADS + at] as usize & 7 == bin);
        chosen.map(|at| self.operands[at]).collect()
    }

    /// PTX's kernels have more rows, for what only PTX defines.
    fn rows(self, mut rows: Rows, in_ptx: Rows) -> Rows {
        rows.extend(in_ptx.into_iter().filter(|_| self.language == Language::Ptx));
        rows
    }

    /// PTX rounds correctly. Vulkan may be off by this much.
    fn rounded(self, value: f32, ulps: u32) -> Value {
        Float(value, if self.language == Language::Ptx { 0 } else { ulps })
    }
}

fn sum(words: &[u32]) -> Value {
    Word(words.iter().fold(0, |sum, &word| word.wrapping_add(sum)))
}

fn split(values: &[(&'static str, u64)]) -> Rows {
    let halves = |(name, x)| [(name, Word(x as u32)), (name, Word((x >> 32) as u32))];
    values.iter().copied().flat_map(halves).collect()
}

pub(super) fn integers(thread: Thread) -> Rows {
    let [a, b, _] = thread.words();
    let mut rows = vec![
        ("unsigned quotient", Word(a / b)),
        ("unsigned remainder", Word(a % b)),
        ("signed quotient", Word((a as i32 / b as i32) as u32)),
        ("signed remainder", Word((a as i32 % b as i32) as u32)),
        ("signed shift", Word((a as i32 >> (b & 31)) as u32)),
        ("leading zeros", Word(a.leading_zeros())),
        ("count of ones", Word(a.count_ones())),
    ];
    if thread.language != Language::Wgsl {
        rows.push(("high product", Word(((u64::from(a) * u64::from(b)) >> 32) as u32)));
    }
    thread.rows(rows, vec![("long shift", Word(a.unbounded_shl(b & 63)))])
}

pub(super) fn wide(thread: Thread) -> Rows {
    let [a, b, c] = thread.words().map(u64::from);
    let (x, y) = (a << 32 | c, b << (c & 15));
    let rows = split(&[
        ("product", x.wrapping_mul(y)),
        ("unsigned quotient", x / y),
        ("signed quotient", (x as i64 / y as i64) as u64),
        ("signed shift", (x as i64 >> (b & 63)) as u64),
    ]);
    thread.rows(rows, split(&[("high product", ((u128::from(x) * u128::from(y)) >> 64) as u64)]))
}

pub(super) fn floats(thread: Thread) -> Rows {
    let [a, b, c] = thread.floats();
    vec![
        ("sum", thread.rounded(a + b, 1)),
        ("product", thread.rounded(a * b, 1)),
        ("quotient", thread.rounded(a / b, 5)),
        ("root", thread.rounded(a.abs().sqrt(), 9)),
        ("fma", thread.rounded(a.abs().mul_add(c.abs(), b.abs()), 3)),
        ("integer to float", thread.rounded(a.to_bits() as f32, 1)),
        ("float to integer", Word(a as i32 as u32)),
        ("nearest integer", Word(a.round_ties_even() as i32 as u32)),
    ]
}

pub(super) fn nans(thread: Thread) -> Rows {
    let [a, b, _] = thread.floats();
    let rows = vec![
        ("less", Word((a < b).into())),
        ("unequal", Word((a != b).into())),
        ("sum", thread.rounded(a + b, 1)),
        ("product", Float(a * b, 0)),
        ("quotient", thread.rounded(a / b, 5)),
    ];
    let in_ptx = vec![
        ("minimum", Float(a.min(b), 0)),
        ("root", Float(a.sqrt(), 0)),
        ("float to integer", Word(a as i32 as u32)),
    ];
    thread.rows(rows, in_ptx)
}

pub(super) fn subnormals(thread: Thread) -> Rows {
    let [a, b, _] = thread.words();
    vec![("sum", Word((a & 0xffff) + (b & 0xffff)))]
}

pub(super) fn merged_bits(thread: Thread) -> Rows {
    let [a, b, c] = thread.words();
    vec![("choice", Word(if c >> 31 == 1 { a & !(1 << 31) | b & 1 << 31 } else { b }))]
}

pub(super) fn loops(thread: Thread) -> Rows {
    let [a, b, _] = thread.words();
    let turns = if thread.index == 0 { 70_000 + (b & 1) } else { 0 };
    let last = (0..turns).fold(a, |x, _| (x ^ x >> 7).wrapping_mul(5).wrapping_add(1));
    vec![("count of turns", Word(turns)), ("last value", Word(last))]
}

pub(super) fn doubles(thread: Thread) -> Rows {
    let [a, b, _] = thread.floats().map(f64::from);
    let in_ptx = split(&[("quotient", (a / b).to_bits()), ("root", a.abs().sqrt().to_bits())]);
    thread.rows(split(&[("product", (a * b).to_bits())]), in_ptx)
}

pub(super) fn halves(thread: Thread) -> Rows {
    let [a, b, _] = thread.words();
    let whole = a & 4095;
    let nearest = if whole < 2048 { whole } else { (whole + (whole >> 1 & 1)) & !1 };
    thread.rows(vec![("fma", Word((a & 31) * ((b & 63) + 1)))], vec![("rounding", Word(nearest))])
}

pub(super) fn narrow(thread: Thread) -> Rows {
    let [a, b, _] = thread.words();
    let bytes = a.to_le_bytes().map(|byte| (byte as i8 >> 1).wrapping_mul(3) as u8);
    let short = |bits: u32| u32::from((bits as i16 >> 1).wrapping_mul(3) as u16);
    let shorts = short(b) | short(b >> 16) << 16;
    vec![("bytes", Word(u32::from_le_bytes(bytes))), ("shorts", Word(shorts))]
}

pub(super) fn shared_memory(thread: Thread) -> Rows {
    let mirror = thread.operands[thread.index ^ (WORKGROUP - 1)];
    let total = sum(&thread.operands[thread.group(WORKGROUP)]);
    let rows = vec![("exchange", Word(mirror)), ("reduction", total)];
    thread.rows(rows, vec![("byte of a word", Word(mirror >> 8 & 255))])
}

pub(super) fn atomics(thread: Thread) -> Rows {
    let all = thread.binned(0..THREADS, thread.index);
    let each = || all.iter().copied();
    let rows = vec![
        ("shared sum", sum(&thread.binned(thread.group(WORKGROUP), thread.index % WORKGROUP))),
        ("sum", sum(&all)),
        ("maximum", Word(each().fold(0, u32::max))),
        ("exclusive or", Word(each().fold(0, |x, y| x ^ y))),
        // A flag for each bin, and then the count of those who took it.
        ("swap", Word((thread.index < 16).into())),
    ];
    let in_ptx = vec![
        ("signed minimum", Word(each().map(|a| a as i32).fold(0, i32::min) as u32)),
        ("float sum", Float(each().map(|a| a & 255).sum::<u32>() as f32, 0)),
    ];
    thread.rows(rows, in_ptx)
}

pub(super) fn wide_atomics(thread: Thread) -> Rows {
    let threads = 0..if thread.index < 16 { THREADS } else { 0 };
    let words = threads.map(|at| thread.other(at).words().map(u64::from));
    let terms = words.filter(|[_, b, _]| b & 7 == thread.index as u64 / 2);
    let total = terms.fold(0, |total, [a, _, c]| (c << 32 | a).wrapping_add(total));
    vec![("sum", Word((total >> (thread.index % 2 * 32)) as u32))]
}

pub(super) fn warps(thread: Thread) -> Rows {
    let (warp, lane) = (&thread.operands[thread.group(32)], thread.index % 32);
    let below = if thread.index & 32 == 0 { lane } else { lane.saturating_sub(1) };
    vec![
        ("lane", Word(lane as u32)),
        ("shuffle by index", Word(warp[thread.words()[1] as usize % 32])),
        ("shuffle down", Word(warp[if lane % 16 < 13 { lane + 3 } else { lane }])),
        ("ballot", Word(warp.iter().rev().fold(0, |bits, a| bits << 1 | a & 1))),
        ("butterfly sum", sum(warp)),
        ("shuffle in a branch", Word(warp[below])),
    ]
}

/// The driver chooses which threads share a subgroup, so the first two rows say what it chose.
pub(super) fn subgroups(thread: Thread) -> Rows {
    let (first, lane) = (thread.result(0), thread.result(1));
    let members = thread.group(WORKGROUP).filter(|&at| thread.results[at] == first);
    let lanes =
        Vec::from_iter(members.clone().map(|at| (thread.other(at).result(1), thread.operands[at])));
    let of = |wanted: &dyn Fn(u32) -> bool| {
        sum(&Vec::from_iter(lanes.iter().filter(|each| wanted(each.0)).map(|each| each.1)))
    };
    let ballot = lanes.iter().fold(0, |bits, &(lane, a)| bits | (a & 1).unbounded_shl(lane));
    vec![
        ("minimum", Word(members.min().unwrap_or(0) as u32)),
        ("lane", Word(lane % WORKGROUP as u32)),
        ("sum", of(&|_| true)),
        ("scan", of(&|other| other < lane)),
        ("ballot", Word(ballot)),
        ("shuffle", of(&|other| other == lane ^ 1)),
    ]
}

pub(super) fn guards(thread: Thread) -> Rows {
    let [a, _, c] = thread.words();
    let divisor = (c % 3) as i32 - 1;
    vec![
        ("unsigned quotient", Word(a.checked_div(divisor as u32).unwrap_or(a))),
        ("signed quotient", Word((a as i32).checked_div(divisor).map_or(a, |x| x as u32))),
        ("signed remainder", Word(0)),
        ("read past the end", Word(1)),
    ]
}
