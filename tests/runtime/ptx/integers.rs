//! Instructions on integers and bits, at each width.

use super::{Case, Kind, case, check, register, triples};

fn operands() -> Vec<[u64; 3]> {
    let small = [0, 1, 2, 7, 8, 15, 16, 31, 32, 33, 63, 64, 200, 256];
    let tops = [15, 31, 63].into_iter().flat_map(|bit| [1 << bit, (1 << bit) - 1]);
    let edges = Vec::from_iter(small.into_iter().chain(tops).chain([!0, !1, !6]));
    triples(&edges, |rng| (rng.i64(..) >> rng.u32(..64)) as u64)
}

/// The number that the low bits stand for.
fn number(value: u64, bits: u32, signed: bool) -> i128 {
    let top = value << (64 - bits);
    if signed { i128::from(top as i64 >> (64 - bits)) } else { i128::from(top >> (64 - bits)) }
}

fn types(widths: &[u32]) -> impl Iterator<Item = (u32, bool, String)> {
    let both = widths.iter().flat_map(|&bits| [(bits, false), (bits, true)]);
    both.map(|(bits, signed)| (bits, signed, format!("{}{bits}", if signed { 's' } else { 'u' })))
}

#[test]
fn arithmetic_wraps_and_shifts_clamp() {
    let mut cases = Vec::new();
    for (bits, signed, ty) in types(&[16, 32, 64]) {
        let (r, n) = (register(bits), move |value| number(value, bits, signed));
        let mut binary = |name: &str, right: fn(i128, i128, u32) -> Option<i128>| {
            let code = format!("{name}.{ty} {r}0, {r}1, {r}2");
            let right = move |a, b, _| right(n(a), n(b), bits).map(|value| value as u64);
            cases.push(case(&code, Kind::Bits(bits), right));
        };
        binary("add", |a, b, _| Some(a + b));
        binary("sub", |a, b, _| Some(a - b));
        binary("mul.lo", |a, b, _| Some(a.wrapping_mul(b)));
        binary("mul.hi", |a, b, bits| Some(a.wrapping_mul(b) >> bits));
        binary("div", |a, b, _| a.checked_div(b));
        binary("rem", |a, b, _| a.checked_rem(b));
        binary("min", |a, b, _| Some(a.min(b)));
        binary("max", |a, b, _| Some(a.max(b)));
        let mut other = |code: String, bits, right: fn(i128, i128, i128, u32) -> i128| {
            let right = move |a, b, c| Some(right(n(a), n(b), n(c), b as u32) as u64);
            cases.push(case(&code, Kind::Bits(bits), right));
        };
        other(format!("shr.{ty} {r}0, {r}1, %r2"), bits, |a, _, _, count| a >> count.min(127));
        other(format!("shl.b{bits} {r}0, {r}1, %r2"), bits, |a, _, _, count| a << count.min(64));
        other(format!("mad.lo.{ty} {r}0, {r}1, {r}2, {r}3"), bits, |a, b, c, _| {
            a.wrapping_mul(b).wrapping_add(c)
        });
        other(format!("sad.{ty} {r}0, {r}1, {r}2, {r}3"), bits, |a, b, c, _| (a - b).abs() + c);
        let choose = format!("setp.lt.{ty} %p0, {r}1, {r}2; selp.{ty} {r}0, {r}3, 5, %p0");
        other(choose, bits, |a, b, c, _| if a < b { c } else { 5 });
        if signed {
            other(format!("abs.{ty} {r}0, {r}1"), bits, |a, _, _, _| a.abs());
            other(format!("neg.{ty} {r}0, {r}1"), bits, |a, _, _, _| -a);
        }
        if bits < 64 {
            let wide = register(2 * bits);
            other(format!("mul.wide.{ty} {wide}0, {r}1, {r}2"), 2 * bits, |a, b, _, _| a * b);
        }
    }
    check(&cases, &operands());
}

#[test]
fn conversions_extend_cut_and_saturate() {
    let mut cases = Vec::new();
    for (from_bits, from_signed, from) in types(&[8, 16, 32, 64]) {
        for (bits, signed, to) in types(&[8, 16, 32, 64]) {
            let operands = format!("{to}.{from} {}0, {}1", register(bits), register(from_bits));
            let (result, source) =
                (Kind::Bits(bits.max(16)), move |a| number(a, from_bits, from_signed));
            let cut = move |a, _, _| Some(number(source(a) as u64, bits, signed) as u64);
            cases.push(case(&format!("cvt.{operands}"), result, cut));
            let range = |bits: u32, signed| match signed {
                true => (-1 << (bits - 1), (1 << (bits - 1)) - 1),
                false => (0, (1i128 << bits) - 1),
            };
            let ((low, high), given) = (range(bits, signed), range(from_bits, from_signed));
            if given.0 < low || given.1 > high {
                let clamp = move |a, _, _| Some(source(a).clamp(low, high) as u64);
                cases.push(case(&format!("cvt.sat.{operands}"), result, clamp));
            }
        }
    }
    check(&cases, &operands());
}

fn word(code: &str, right: fn(u32, u32, u32) -> u32) -> Case {
    case(code, Kind::Bits(32), move |a, b, c| Some(right(a as u32, b as u32, c as u32).into()))
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// As PTX's manual gives `bfe`, a bit at a time.
fn field(value: u64, [position, length]: [u64; 2], bits: u32, signed: bool) -> u64 {
    let (position, length, last) = (position & 0xff, length & 0xff, u64::from(bits) - 1);
    let sign =
        if signed && length > 0 { value >> (position + length - 1).min(last) & 1 } else { 0 };
    let bit =
        |i| if i < length && position + i <= last { value >> (position + i) & 1 } else { sign };
    (0..=last).map(|i| bit(i) << i).sum()
}

#[test]
fn bits_are_counted_moved_and_carried() {
    let mut cases = vec![
        word("popc.b32 %r0, %r1", |a, _, _| a.count_ones()),
        word("clz.b32 %r0, %r1", |a, _, _| a.leading_zeros()),
        word("brev.b32 %r0, %r1", |a, _, _| a.reverse_bits()),
        case("popc.b64 %r0, %d1", Kind::Bits(32), |a, _, _| Some(a.count_ones().into())),
        case("clz.b64 %r0, %d1", Kind::Bits(32), |a, _, _| Some(a.leading_zeros().into())),
        case("brev.b64 %d0, %d1", Kind::Bits(64), |a, _, _| Some(a.reverse_bits())),
        word("shf.l.wrap.b32 %r0, %r1, %r2, %r3", |a, b, c| (pair(a, b) << (c % 32) >> 32) as u32),
        word("shf.r.clamp.b32 %r0, %r1, %r2, %r3", |a, b, c| (pair(a, b) >> c.min(32)) as u32),
        word("prmt.b32 %r0, %r1, %r2, %r3", |a, b, c| {
            u32::from_le_bytes([0, 4, 8, 12].map(|at| {
                let byte = pair(a, b).to_le_bytes()[(c >> at & 7) as usize];
                if c >> at & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
            }))
        }),
        word("prmt.b32 %r0, %r1, 0, 0x8880", |a, _, _| a as i8 as u32),
        word("bfi.b32 %r0, %r1, %r2, %r3, 9", |a, b, c| {
            let mask = 0x1ffu32.checked_shl(c & 0xff).unwrap_or(0);
            a.wrapping_shl(c & 0xff) & mask | b & !mask
        }),
        word("add.sat.s32 %r0, %r1, %r2", |a, b, _| (a as i32).saturating_add(b as i32) as u32),
        word("dp4a.s32.u32 %r0, %r1, %r2, %r3", |a, b, c| {
            let pairs = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
            c.wrapping_add_signed(pairs.map(|(a, b)| i32::from(a as i8) * i32::from(b)).sum())
        }),
        word("dp2a.hi.u32.u32 %r0, %r1, %r2, %r3", |a, b, c| {
            c.wrapping_add((a & 0xffff) * (b >> 16 & 0xff) + (a >> 16) * (b >> 24))
        }),
        word("add.cc.u32 %r4, %r1, %r2; addc.u32 %r0, %r3, 0", |a, b, c| {
            c.wrapping_add(a.overflowing_add(b).1.into())
        }),
        word("sub.cc.u32 %r4, %r1, %r2; subc.u32 %r0, %r3, 0", |a, b, c| {
            c.wrapping_sub((a < b).into())
        }),
        word("mov.b32 {%h4, %h5}, %r1; mov.b32 %r0, {%h5, %h2}", |a, b, _| a >> 16 | b << 16),
        word(
            "setp.ne.u32 %p0, %r3, 0; setp.hi.xor.u32 %p1|%p2, %r1, %r2, %p0; \
             selp.u32 %r0, 1, 0, %p1; @!%p2 add.u32 %r0, %r0, 2",
            |a, b, c| 3 * u32::from((a > b) != (c != 0)),
        ),
    ];
    for (bits, signed, ty) in types(&[32, 64]) {
        let r = register(bits);
        let code =
            format!("and.b32 %r4, %r2, 255; and.b32 %r5, %r3, 255; bfe.{ty} {r}0, {r}1, %r4, %r5");
        cases.push(case(&code, Kind::Bits(bits), move |a, b, c| {
            Some(field(a, [b, c], bits, signed))
        }));
        let code = format!("bfe.{ty} {r}0, {r}1, 5, 9");
        cases.push(case(&code, Kind::Bits(bits), move |a, _, _| {
            Some(field(a, [5, 9], bits, signed))
        }));
    }
    check(&cases, &operands());
}
