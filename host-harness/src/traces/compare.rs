//! Finding the first element in which two runs differ.

use clap::ValueEnum;

/// The type of a buffer's elements.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum Element {
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    F32,
    F64,
}

impl Element {
    pub(super) fn named(letter: char, bits: u32) -> Option<Self> {
        Self::from_str(&format!("{letter}{bits}"), false).ok()
    }

    fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    fn float(self, bits: u64) -> Option<f64> {
        match self {
            Self::F16 => {
                let fraction = (bits & 0x3ff) as f64;
                let size = match (bits >> 10 & 0x1f) as i32 {
                    0 => fraction * 2_f64.powi(-24),
                    31 if fraction == 0.0 => f64::INFINITY,
                    31 => f64::NAN,
                    exponent => (1024.0 + fraction) * 2_f64.powi(exponent - 25),
                };
                Some(if bits & 0x8000 == 0 { size } else { -size })
            }
            Self::F32 => Some(f32::from_bits(bits as u32).into()),
            Self::F64 => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    fn show(self, bits: u64) -> String {
        let unused = 64 - 8 * self.bytes();
        let value = match (self, self.float(bits)) {
            (Self::F64, Some(float)) => format!("{float:?}"),
            (_, Some(float)) => format!("{:?}", float as f32),
            (Self::I8 | Self::I16 | Self::I32 | Self::I64, _) => {
                ((bits << unused) as i64 >> unused).to_string()
            }
            _ => bits.to_string(),
        };
        format!("{value} ({bits:#0width$x})", width = 2 + 2 * self.bytes())
    }
}

/// When bytes count as equal.
#[derive(clap::Args, Clone, Copy)]
pub(super) struct Comparison {
    /// Let floats a and b differ by T * max(1, |a|, |b|), as GPUs do. Integers must still be equal
    #[arg(long, value_name = "T", value_parser = tolerance)]
    tolerance: Option<f64>,
    /// The elements' type where a kernel's code doesn't say, as for integers in PTX
    #[arg(long, value_name = "TYPE")]
    element: Option<Element>,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or("it must be a number, 0 or more, such as 1e-5")
}

/// The first element that differs.
pub(super) struct Difference {
    /// Where it starts in its buffer.
    pub(super) offset: u64,
    element: Element,
    known: bool,
    bits: [u64; 2],
}

impl Comparison {
    /// `locate` gives, for an index into the bytes, its offset in the buffer and the type there.
    pub(super) fn first_difference(
        &self,
        expected: &[u8],
        found: &[u8],
        locate: impl Fn(usize) -> (u64, Option<Element>),
    ) -> Option<Difference> {
        let mut at = if expected == found { return None } else { 0 };
        loop {
            at += expected[at..].iter().zip(&found[at..]).position(|(a, b)| a != b)?;
            let (offset, element) = locate(at);
            // Without a type, or where the bytes hold only part of an element, compare bytes.
            let whole = element.or(self.element).and_then(|element| {
                let start = at.checked_sub(offset as usize % element.bytes())?;
                (start + element.bytes() <= found.len()).then_some((element, start))
            });
            let (element, start) = whole.unwrap_or((Element::U8, at));
            let bits = [expected, found].map(|bytes| {
                let bytes = bytes[start..][..element.bytes()].iter();
                bytes.rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
            });
            if !self.tolerates(element, bits) {
                let offset = offset - (at - start) as u64;
                return Some(Difference { offset, element, known: whole.is_some(), bits });
            }
            at = start + element.bytes();
        }
    }

    fn tolerates(&self, element: Element, bits: [u64; 2]) -> bool {
        let (Some(tolerance), [Some(a), Some(b)]) =
            (self.tolerance, bits.map(|bits| element.float(bits)))
        else {
            return false;
        };
        let close = (a - b).abs() <= tolerance * a.abs().max(b.abs()).max(1.0);
        (close && a.is_finite() && b.is_finite()) || (a.is_nan() && b.is_nan())
    }

    /// Lines that name the element and give its two values, each after its label.
    pub(super) fn report(&self, difference: &Difference, labels: [&str; 2]) -> String {
        let Difference { offset, element, known, bits } = *difference;
        let (index, name) =
            (offset / element.bytes() as u64, format!("{element:?}").to_lowercase());
        let mut lines = format!("  first differing element: {index} ({name}, at byte {offset})");
        for (label, bits) in labels.into_iter().zip(bits) {
            lines += &format!("\n  {label}: {}", element.show(bits));
        }
        if !known && self.element.is_none() {
            lines += "\n  The elements' type is unknown. Give it with --element.";
        } else if (Self { tolerance: Some(1e-2), ..*self }).tolerates(element, bits) {
            lines += "\n  Floats may differ a little between GPUs. Allow that with --tolerance.";
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(tolerance: Option<f64>, element: Element, a: &[u8], b: &[u8]) -> Option<u64> {
        let comparison = Comparison { tolerance, element: None };
        Some(comparison.first_difference(a, b, |at| (at as u64, Some(element)))?.offset)
    }

    fn floats(values: &[f32]) -> Vec<u8> {
        values.iter().flat_map(|value| value.to_le_bytes()).collect()
    }

    #[test]
    fn tolerance_is_relative_above_1_and_absolute_below() {
        let a = floats(&[1e6, 1e-9, -0.0, f32::NAN, 5.0]);
        let b = floats(&[1e6 + 5.0, 2e-6, 0.0, -f32::NAN, 5.001]);
        assert_eq!(first(None, Element::F32, &a, &b), Some(0));
        assert_eq!(first(Some(1e-5), Element::F32, &a, &b), Some(16));
        assert_eq!(first(Some(1e-3), Element::F32, &a, &b), None);
    }

    #[test]
    fn no_tolerance_covers_integers_infinities_or_a_lone_nan() {
        assert_eq!(first(Some(1.0), Element::I32, &[1, 0, 0, 0], &[2, 0, 0, 0]), Some(0));
        for odd in [f32::INFINITY, f32::NAN] {
            assert_eq!(first(Some(1.0), Element::F32, &floats(&[odd]), &floats(&[1.0])), Some(0));
        }
    }

    #[test]
    fn values_are_shown_as_their_type() {
        assert_eq!(Element::F16.show(0xc100), "-2.5 (0xc100)");
        assert_eq!(Element::F16.float(1), Some(2_f64.powi(-24)));
        assert_eq!(Element::I16.show(0xfffe), "-2 (0xfffe)");
    }
}
