//! What new code may count on in a device.

/// How a device computes with floats of one width.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Floats {
    pub present: bool,
    /// These three are what a kernel may ask for.
    pub keeps_nans: bool,
    pub keeps_subnormals: bool,
    pub rounds_to_even: bool,
    /// Atomic sums, in buffers and in shared memory.
    pub adds_in_buffers: bool,
    pub adds_in_shared: bool,
}

/// The default is the least that Vulkan 1.1 promises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    pub int8: bool,
    pub int16: bool,
    pub int64: bool,
    /// It has them, and yet runs them faster as pairs of words.
    pub prefers_words: bool,
    pub storage8: bool,
    pub storage16: bool,
    pub int64_atomics_in_buffers: bool,
    pub int64_atomics_in_shared: bool,
    /// For 16, 32 and 64 bits.
    pub floats: [Floats; 3],
    /// `Fma` rounds once. Vulkan doesn't promise it, and can't be asked.
    pub fuses: bool,
    /// Quotients and square roots are correctly rounded, which Vulkan doesn't promise either.
    pub divides_exactly: bool,
    /// A minimum or maximum takes -0 for less than 0. The same holds.
    pub orders_zeros: bool,
    /// A word with its top bit set becomes the nearest float32. The same holds.
    pub converts_exactly: bool,
    /// Shared memory can be seen as several types at once, those of 8 and 16 bits included.
    pub shared_layout: bool,
    /// The fewest threads in a subgroup, if it can shuffle and vote; else 0.
    pub subgroup_size: u32,
    /// A kernel may ask that a subgroup comes together again after a branch.
    pub reconverges: bool,
    /// A subgroup's accesses to shared memory keep their order as those of CUDA's warps do.
    pub orders_warps: bool,
    /// A thread's loads can wait for memory together, so it pays to make them early.
    pub overlaps_loads: bool,
    pub push_constant_bytes: u32,
}

impl Features {
    pub fn floats(&self, bits: u32) -> Floats {
        self.floats[bits as usize / 32]
    }
}
