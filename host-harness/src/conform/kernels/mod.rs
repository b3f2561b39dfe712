//! The suite's kernels. Each is in GLSL beside this file, and most are in `kernels.ptx` too.

use std::ffi::CStr;

use maar_host::abi::*;

/// A kernel's code and what it takes.
pub(crate) struct Source {
    pub name: &'static CStr,
    spirv: &'static [u8],
    parameters: &'static [MaarParameter],
    /// For a launch of its PTX.
    pub workgroup: [u32; 3],
}

impl Source {
    pub(crate) fn code(&self, format: u32) -> &'static [u8] {
        if format == MAAR_FORMAT_SPIRV { self.spirv } else { include_bytes!("kernels.ptx") }
    }

    pub(crate) fn parameters(&self, format: u32) -> Vec<MaarParameter> {
        let applies = |kind| format == MAAR_FORMAT_SPIRV || kind != MAAR_PARAMETER_CONSTANT;
        self.parameters.iter().copied().filter(|parameter| applies(parameter.kind)).collect()
    }
}

pub(super) const fn buffer(binding: u32) -> MaarParameter {
    MaarParameter { kind: MAAR_PARAMETER_BUFFER, location: binding, bytes: 0 }
}

pub(super) const fn scalar(offset: u32, bytes: u32) -> MaarParameter {
    MaarParameter { kind: MAAR_PARAMETER_SCALAR, location: offset, bytes }
}

const fn constant(id: u32) -> MaarParameter {
    other(MAAR_PARAMETER_CONSTANT, id)
}

pub(super) const fn other(kind: u32, location: u32) -> MaarParameter {
    MaarParameter { kind, location, bytes: 0 }
}

/// `result[i] = a[i * stride] * factor + b[i]` for `i < count`, on 32-bit words. It takes
/// (a, b, result) and (count, factor, stride).
pub(crate) const AXPY: Source = Source {
    name: c"axpy",
    spirv: include_bytes!("axpy.spv"),
    parameters: &[buffer(0), buffer(1), buffer(2), scalar(0, 4), scalar(4, 4), scalar(8, 4)],
    workgroup: [64, 1, 1],
};

/// Each thread stores its x, y and z, a byte each.
pub(super) const COORDINATES: Source = Source {
    name: c"coordinates",
    spirv: include_bytes!("coordinates.spv"),
    parameters: &[buffer(5)],
    workgroup: [4, 2, 2],
};

/// Each workgroup reverses its words, through shared memory. Its constants are the workgroup's
/// threads and the shared words.
pub(super) const REVERSE: Source = Source {
    name: c"reverse",
    spirv: include_bytes!("reverse.spv"),
    parameters: &[buffer(0), constant(3), constant(1)],
    workgroup: [1, 1, 1],
};

/// Stores the sum of an i64, f32, i16, u8 and i8 in one buffer, and the u8 at index 1 of another.
pub(super) const WIDTHS: Source = Source {
    name: c"widths",
    spirv: include_bytes!("widths.spv"),
    parameters: &[
        buffer(1),
        buffer(2),
        scalar(0, 8),
        scalar(8, 4),
        scalar(12, 2),
        scalar(14, 1),
        scalar(15, 1),
    ],
    workgroup: [1, 1, 1],
};

/// Copies its 256 words of scalars to a buffer.
pub(super) const TABLE: Source = Source {
    name: c"table",
    spirv: include_bytes!("table.spv"),
    parameters: &[buffer(0), scalar(0, 1024)],
    workgroup: [64, 1, 1],
};

/// SPIR-V only: updates 8 structs and an atomic counter. The code lacks binding 7.
pub(super) const RECORDS: Source = Source {
    name: c"records",
    spirv: include_bytes!("records.spv"),
    parameters: &[buffer(2), buffer(7), buffer(1), scalar(0, 32)],
    workgroup: [8, 1, 1],
};

/// SPIR-V only: stores the length of the array of pairs that starts at its buffer's byte 8.
pub(super) const MEASURE: Source = Source {
    name: c"measure",
    spirv: include_bytes!("measure.spv"),
    parameters: &[buffer(0)],
    workgroup: [1, 1, 1],
};

/// SPIR-V only, as are the rest: stores from three blocks of scalars to buffers of two sets.
pub(super) const BLOCKS: Source = Source {
    name: c"blocks",
    spirv: include_bytes!("blocks.spv"),
    parameters: &[buffer(0), buffer(MAAR_SET_STRIDE), scalar(0, 68)],
    workgroup: [2, 1, 1],
};

/// Stores 4 words, each plus an amount, from one address to another.
pub(super) const ADDRESSES: Source = Source {
    name: c"addresses",
    spirv: include_bytes!("addresses.spv"),
    parameters: &[
        scalar(0, 4),
        other(MAAR_PARAMETER_ADDRESS, 8),
        other(MAAR_PARAMETER_ADDRESS, 16),
    ],
    workgroup: [4, 1, 1],
};

/// Adds each thread's index to a float, atomically.
pub(super) const SUMS: Source = Source {
    name: c"sums",
    spirv: include_bytes!("sums.spv"),
    parameters: &[buffer(0)],
    workgroup: [64, 1, 1],
};

/// Stores the bits of 1.5, which it reads from one shared block through another.
pub(super) const OVERLAY: Source = Source {
    name: c"overlay",
    spirv: include_bytes!("overlay.spv"),
    parameters: &[buffer(0)],
    workgroup: [1, 1, 1],
};

/// Stores the size of a subgroup, as it is stated and as it is counted.
pub(super) const LANES: Source = Source {
    name: c"lanes",
    spirv: include_bytes!("lanes.spv"),
    parameters: &[buffer(0)],
    workgroup: [128, 1, 1],
};
