//! The device side of a Halide buffer.

use super::devices::Which;
use crate::abi::shape::Span;
use maar_host::Buffer;

#[derive(Clone, Copy)]
pub(crate) struct BufferMemory {
    /// The serial number of its device, or 0 for CUDA memory that is on none of Maar's.
    pub serial: u64,
    pub buffer: Buffer,
    pub bytes: u64,
    /// Where the element at the minimum of each dimension lies.
    pub origin: u64,
    /// Whether the application owns the memory.
    pub wrapped: bool,
    /// For CUDA, the address of its lowest byte.
    pub address: u64,
}

impl BufferMemory {
    #[inline]
    pub(crate) fn new(serial: u64, buffer: Buffer, Span { bytes, origin }: Span) -> Self {
        Self { serial, buffer, bytes, origin, wrapped: false, address: 0 }
    }

    /// The device for work on it.
    #[inline]
    pub(crate) fn which(&self) -> Which {
        if self.serial == 0 { Which::Current } else { Which::Serial(self.serial) }
    }
}
