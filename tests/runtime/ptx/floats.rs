//! Instructions on floats. Subnormal singles are left out, since devices differ in them.

use super::{Case, Kind, case, check, register, triples};
use half::{bf16, f16};

type Unary<T = f64> = fn(f64) -> T;
type Binary<T = f64> = fn(f64, f64) -> T;
type Integer = fn(u64) -> i128;

fn value(raw: u64, bits: u32) -> f64 {
    match bits {
        16 => f16::from_bits(raw as u16).into(),
        32 => f32::from_bits(raw as u32).into(),
        _ => f64::from_bits(raw),
    }
}

/// The nearest float, unless that is too small to count on.
fn nearest(value: f64, bits: u32) -> Option<u64> {
    let least = if bits == 32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    let raw = match bits {
        16 => f16::from_f64_const(value).to_bits().into(),
        32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    };
    Some(raw).filter(|_| !(value != 0.0 && value.abs() <= least))
}

/// The float that `mode` rounds to, given the one nearest and the sign of what that left out.
fn directed(raw: u64, bits: u32, rest: f64, mode: &str) -> u64 {
    let negative = raw >> (bits - 1) == 1;
    let upward = mode == "rp" || mode == "rz" && negative;
    match mode != "rn" && rest != 0.0 && (rest > 0.0) == upward {
        true if upward == negative => raw - 1,
        true => raw + 1,
        false => raw,
    }
}

fn operands(bits: u32) -> Vec<[u64; 3]> {
    let sizes = [0.0, 0.5, 1.0, 1.5, 2.5, 3.0, 0.1, 255.5, 4e4, 2f64.powi(31), 1e19, f64::INFINITY];
    let edges = sizes.iter().flat_map(|&size| [size, -size]).chain([f64::NAN, 0.499_999_98]);
    let edges = Vec::from_iter(edges.filter_map(|edge| nearest(edge, bits)));
    triples(&edges, |rng| nearest((rng.f64() - 0.5) * 2f64.powi(rng.i32(-8..12)), bits).unwrap())
}

fn rounders() -> [(&'static str, Unary); 4] {
    [("rni", f64::round_ties_even), ("rzi", f64::trunc), ("rmi", f64::floor), ("rpi", f64::ceil)]
}

/// Negative zero is the lesser, and a number wins over NaN.
fn extreme(a: f64, b: f64, least: bool) -> f64 {
    if b.is_nan() || !a.is_nan() && a.total_cmp(&b).is_lt() == least { a } else { b }
}

fn arithmetic(bits: u32) -> Vec<Case> {
    let (r, mut cases) = (register(bits), Vec::new());
    let mut add = |name: &str, arity: usize, right: fn(f64, f64, f64) -> f64| {
        let inputs = Vec::from_iter((1..=arity).map(|n| format!("{r}{n}"))).join(", ");
        let right =
            move |a, b, c| nearest(right(value(a, bits), value(b, bits), value(c, bits)), bits);
        cases.push(case(&format!("{name}.f{bits} {r}0, {inputs}"), Kind::Float(bits, 0), right));
    };
    add("add.rn", 2, |a, b, _| a + b);
    add("sub.rn", 2, |a, b, _| a - b);
    add("mul.rn", 2, |a, b, _| a * b);
    add("neg", 1, |a, _, _| -a);
    add("abs", 1, |a, _, _| a.abs());
    add("min", 2, |a, b, _| extreme(a, b, true));
    add("max", 2, |a, b, _| extreme(a, b, false));
    match bits {
        32 => add("fma.rn", 3, |a, b, c| (a as f32).mul_add(b as f32, c as f32).into()),
        _ => add("fma.rn", 3, f64::mul_add),
    }
    if bits > 16 {
        add("div.rn", 2, |a, b, _| a / b);
        add("rcp.rn", 1, |a, _, _| 1.0 / a);
        add("sqrt.rn", 1, |a, _, _| a.sqrt());
        add("copysign", 2, |a, b, _| b.copysign(a));
    }
    if bits < 64 {
        add("max.NaN", 2, |a, b, _| {
            if (a + 0.0).is_nan() || b.is_nan() { f64::NAN } else { extreme(a, b, false) }
        });
        add("add.sat", 2, |a, b, _| if a + b > 0.0 { (a + b).min(1.0) } else { 0.0 });
    }
    let relations: [(_, Binary<bool>); 6] = [
        ("lt", |a, b| a < b),
        ("eq", |a, b| a == b),
        ("ne", |a, b| a.partial_cmp(&b).is_some_and(|order| order.is_ne())),
        ("neu", |a, b| a != b),
        ("geu", |a, b| a.partial_cmp(&b).is_none_or(|order| order.is_ge())),
        ("nan", |a, b| a.is_nan() || b.is_nan()),
    ];
    for (name, holds) in relations {
        let code = format!("setp.{name}.f{bits} %p0, {r}1, {r}2; selp.u32 %r0, 1, 0, %p0");
        let right = move |a, b, _| Some(holds(value(a, bits), value(b, bits)).into());
        cases.push(case(&code, Kind::Bits(32), right));
    }
    cases
}

fn conversions(bits: u32) -> Vec<Case> {
    let (r, mut cases) = (register(bits), Vec::new());
    for (mode, round) in rounders() {
        let right = move |a, _, _| nearest(round(value(a, bits)), bits);
        cases.push(case(
            &format!("cvt.{mode}.f{bits}.f{bits} {r}0, {r}1"),
            Kind::Float(bits, 0),
            right,
        ));
        let integers: [(_, _, Unary<u64>); 5] = [
            ("s16", 16, |a| a as i16 as u64),
            ("s32", 32, |a| a as i32 as u64),
            ("u32", 32, |a| (a as u32).into()),
            ("s64", 64, |a| a as i64 as u64),
            ("u64", 64, |a| a as u64),
        ];
        for (ty, width, saturate) in integers {
            let code = format!("cvt.{mode}.{ty}.f{bits} {}0, {r}1", register(width));
            let right = move |a, _, _| match value(a, bits) {
                nan if nan.is_nan() && (bits == 64 || width == 64) => Some(1 << (width - 1)),
                number => Some(saturate(round(number))),
            };
            cases.push(case(&code, Kind::Bits(width), right));
        }
    }
    for to in [16, 32].into_iter().filter(|&to| to < bits) {
        let narrow = register(to);
        let code =
            format!("cvt.rn.f{to}.f{bits} {narrow}4, {r}1; cvt.f{bits}.f{to} {r}0, {narrow}4");
        let right = move |a, _, _| nearest(value(nearest(value(a, bits), to)?, to), bits);
        cases.push(case(&code, Kind::Float(bits, 0), right));
    }
    for to in [16, 32, 64].into_iter().filter(|&to| to != bits) {
        for &mode in if to < bits { &["rn", "rz", "rm", "rp"][..] } else { &[""] } {
            let code =
                format!("cvt.{mode}.f{to}.f{bits} {}0, {r}1", register(to)).replace("..", ".");
            cases.push(case(&code, Kind::Float(to, 0), move |a, _, _| {
                let (exact, raw) = (value(a, bits), nearest(value(a, bits), to)?);
                Some(if exact.is_finite() {
                    directed(raw, to, exact - value(raw, to), mode)
                } else {
                    raw
                })
            }));
        }
    }
    cases
}

#[test]
fn halves_follow_ptx() {
    let mut cases = [arithmetic(16), conversions(16)].into_iter().flatten().collect::<Vec<_>>();
    let pairs = "mov.b32 %r4, {%h3, %h1}; mov.b32 %r5, {%h3, %h2}; mul.rn.f16x2 %r6, %r4, %r5; \
        mov.b32 {%h4, %h0}, %r6";
    cases.push(case(pairs, Kind::Float(16, 0), |a, b, _| nearest(value(a, 16) * value(b, 16), 16)));
    check(&cases, &operands(16));
}

#[test]
fn singles_follow_ptx() {
    let mut cases = [arithmetic(32), conversions(32)].into_iter().flatten().collect::<Vec<_>>();
    cases.push(case("cvt.rn.bf16.f32 %h0, %r1", Kind::Bits(16), |a, _, _| {
        Some(bf16::from_f32(value(a, 32) as f32))
            .filter(|b| !b.is_nan())
            .map(|b| b.to_bits().into())
    }));
    let rough: [(_, Unary); 5] = [
        ("ex2", f64::exp2),
        ("lg2", f64::log2),
        ("rsqrt", |a| 1.0 / a.sqrt()),
        ("sin", f64::sin),
        ("tanh", f64::tanh),
    ];
    for (name, function) in rough {
        let usual = |a: &f64| (0.1..0.9).contains(a) || (1.5..3.0).contains(a);
        let right = move |a, _, _| nearest(function(Some(value(a, 32)).filter(usual)?), 32);
        cases.push(case(&format!("{name}.approx.f32 %r0, %r1"), Kind::Float(32, 1 << 13), right));
    }
    check(&cases, &operands(32));
}

#[test]
fn doubles_follow_ptx() {
    check(
        &[arithmetic(64), conversions(64)].into_iter().flatten().collect::<Vec<_>>(),
        &operands(64),
    );
}

#[test]
fn arithmetic_rounds_in_each_direction() {
    // What rounding to the nearest left out, or something of its sign.
    type Rest = fn(f64, f64, f64) -> f64;
    let operations: [(_, Binary, Rest); 3] = [
        (
            "add",
            |a, b| a + b,
            |a, b, sum| if a.abs() > b.abs() { b - (sum - a) } else { a - (sum - b) },
        ),
        ("mul", |a, b| a * b, |a, b, product| a.mul_add(b, -product)),
        ("div", |a, b| a / b, |a, b, quotient| (-quotient).mul_add(b, a) / b),
    ];
    for bits in [32, 64] {
        let (r, mut cases) = (register(bits), Vec::new());
        for (name, operation, rest) in operations {
            for mode in ["rz", "rm", "rp"] {
                let code = format!("{name}.{mode}.f{bits} {r}0, {r}1, {r}2");
                cases.push(case(&code, Kind::Float(bits, 0), move |a, b, _| {
                    let (a, b) = (value(a, bits), value(b, bits));
                    let raw = nearest(Some(operation(a, b)).filter(|r| r.is_normal())?, bits)?;
                    Some(directed(raw, bits, rest(a, b, value(raw, bits)), mode))
                }));
            }
        }
        check(&cases, &operands(bits));
    }
}

#[test]
fn integers_round_to_floats_in_each_direction() {
    let mut cases = Vec::new();
    let sources: [(_, _, Integer); 4] = [
        ("s32", "%r", |a| (a as i32).into()),
        ("u32", "%r", |a| (a as u32).into()),
        ("s64", "%d", |a| (a as i64).into()),
        ("u64", "%d", i128::from),
    ];
    for (ty, r, number) in sources {
        for (bits, mode) in
            [16, 32, 64].into_iter().flat_map(|b| ["rn", "rz", "rm", "rp"].map(|m| (b, m)))
        {
            let code = format!("cvt.{mode}.f{bits}.{ty} {}0, {r}1", register(bits));
            cases.push(case(&code, Kind::Float(bits, 0), move |a, _, _| {
                let exact = number(a);
                let raw =
                    nearest(if bits == 32 { (exact as f32).into() } else { exact as f64 }, bits)?;
                let rest = exact.saturating_sub(value(raw, bits) as i128);
                Some(directed(raw, bits, rest as f64, mode))
            }));
        }
    }
    let edges = [0, 1, !0, 2049, 65520, (1 << 24) + 1, 1 << 31, (1 << 53) + 1, 1 << 63, !0 >> 1];
    check(&cases, &triples(&edges, |rng| (rng.i64(..) >> rng.u32(..64)) as u64));
}
