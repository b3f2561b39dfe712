//! A pipeline's kernels, parsed once and ready for any device.

use maar_kernels::halide::Scalar;
use std::num::NonZeroU32;

pub(crate) struct Module {
    /// A `MAAR_FORMAT_*`.
    pub format: u32,
    pub programs: Vec<Vec<u8>>,
    /// In the order of their entries.
    pub kernels: Vec<Kernel>,
}

pub(crate) struct Kernel {
    /// What Halide's launches call it.
    pub entry: Box<[u8]>,
    /// What its program calls it.
    pub name: String,
    /// An index into the module's programs.
    pub program: usize,
    /// The binding of its first buffer. The others follow.
    pub first_binding: u32,
    pub buffers: usize,
    pub scalars: Vec<Scalar>,
    /// As [`maar_kernels::halide::Repaired::assertions`].
    pub assertions: Vec<u32>,
    /// Specialization constants, by id.
    pub constants: Vec<(u32, Constant)>,
}

/// What a specialization constant stands for.
#[derive(Clone, Copy)]
pub(crate) enum Constant {
    Threads { axis: usize },
    SharedLength { static_bytes: u32, element_bytes: NonZeroU32 },
}

impl Module {
    pub(crate) fn new(format: u32, programs: Vec<Vec<u8>>, mut kernels: Vec<Kernel>) -> Self {
        kernels.sort_by(|a, b| a.entry.cmp(&b.entry));
        Self { format, programs, kernels }
    }

    pub(crate) fn find(&self, entry: &[u8]) -> Option<usize> {
        self.kernels.binary_search_by(|kernel| (*kernel.entry).cmp(entry)).ok()
    }
}

impl Kernel {
    /// The size of a launch's scalars, in whole words.
    pub(crate) fn scalar_bytes(&self) -> u32 {
        self.scalars.last().map_or(0, |last| (last.offset + last.bytes).next_multiple_of(4))
    }
}

impl Constant {
    pub(crate) fn value(self, threads: [u32; 3], shared_bytes: u32) -> u32 {
        match self {
            Self::Threads { axis } => threads[axis],
            Self::SharedLength { static_bytes, element_bytes } => {
                (shared_bytes.saturating_sub(static_bytes) / element_bytes).max(1)
            }
        }
    }
}

/// The stage behind a kernel, as its user would write it: `blur` or `sum.update(0)`.
///
/// Halide names a kernel after its outermost loop, as in `_kernel_sum_s1_y_yo_block_id_y`.
pub(crate) fn readable_name(entry: &str) -> String {
    let stage = || {
        let rest = entry.trim_start_matches('_').strip_prefix("kernel_")?;
        // A Func is likelier than a Var to have a name like `conv_s2`, so the last match wins.
        let (func, stage) = rest.rmatch_indices("_s").find_map(|(at, _)| {
            let (stage, _) = rest[at + 2..].split_once('_')?;
            Some((&rest[..at], stage.parse::<u32>().ok()?)).filter(|_| at > 0)
        })?;
        // Halide tells Funcs of one name apart as `f$1`, which becomes `f__1` here.
        let func = match func.rsplit_once("__") {
            Some((name, number)) if number.parse::<u32>().is_ok() => format!("{name}${number}"),
            _ => func.to_owned(),
        };
        Some(if stage == 0 { func } else { format!("{func}.update({})", stage - 1) })
    };
    stage().unwrap_or_else(|| entry.to_owned())
}

#[cfg(test)]
mod tests {
    use super::readable_name;

    #[test]
    fn a_kernel_is_named_after_its_stage() {
        for (entry, name) in [
            ("_kernel_blur_y_s0_y_yo_block_id_y", "blur_y"),
            ("_kernel_sum_s2_x_block_id_x", "sum.update(1)"),
            ("_kernel_conv_s2_s0_x_strip_block_id_x", "conv_s2"),
            ("_kernel_f__6_s0___outermost_v6_block_id_x", "f$6"),
            ("main", "main"),
            ("_kernel__s0_x", "_kernel__s0_x"),
        ] {
            assert_eq!(readable_name(entry), name);
        }
    }
}
