//! The types of number that kernels take.

use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;

/// NumPy's letter for a kind, and a size in bytes. The letter `x` is an integer of either sign.
#[derive(Clone, Copy, FromPyObject)]
pub(crate) struct Element(char, pub(crate) usize);

impl Element {
    /// Whether an array of that type may be a buffer of this. Code declares integers with either sign,
    /// and can't say what a record or a complex number holds.
    #[inline]
    pub(crate) fn admits(self, Self(kind, bytes): Self) -> bool {
        match kind {
            'f' | 'i' | 'u' | 'b' => bytes == self.1 && (kind == 'f') == (self.0 == 'f'),
            _ => true,
        }
    }

    /// Writes a number's bytes to a place of this size.
    #[inline]
    pub(crate) fn store(self, value: &Bound<PyAny>, place: &mut [u8]) -> PyResult<()> {
        let bits = match self {
            Self('f', 2) => half::f16::from_f64(value.extract()?).to_bits().into(),
            Self('f', 4) => value.extract::<f32>()?.to_bits().into(),
            Self('f', _) => value.extract::<f64>()?.to_bits(),
            Self(kind, bytes) => {
                let number = match value.extract::<i64>() {
                    Ok(number) => i128::from(number),
                    Err(_) => value.extract::<u64>()?.into(),
                };
                let half = 1 << (8 * bytes - 1);
                let range = (if kind == 'u' { 0 } else { -half })..if kind == 'i' {
                    half
                } else {
                    2 * half
                };
                if !range.contains(&number) {
                    return Err(PyOverflowError::new_err(()));
                }
                number as u64
            }
        };
        place.copy_from_slice(&bits.to_le_bytes()[..self.1]);
        Ok(())
    }
}

impl std::fmt::Display for Element {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match *self {
            Self('b', _) => write!(formatter, "bool"),
            Self('f', bytes) => write!(formatter, "float{}", 8 * bytes),
            Self('u', bytes) => write!(formatter, "uint{}", 8 * bytes),
            Self(_, bytes) => write!(formatter, "int{}", 8 * bytes),
        }
    }
}
