//! A run of launches with all their arguments, which can go to the driver one by one or as a graph.

use crate::context::{Current, call};
use crate::driver::{Handle, KernelNode};
use crate::program::Kernel;
use maar_plugin_core::Result;
use maar_plugin_core::abi::{MAAR_PARAMETER_BUFFER, MaarParameter};
use std::ffi::c_void;
use std::ops::Range;

/// The limit of the newest drivers.
const MOST_ARGUMENT_BYTES: u64 = 32764;

/// Where a kernel's block of arguments holds each. The driver takes one block faster than a list.
#[derive(Default)]
pub(crate) struct Layout {
    pub(crate) bytes: usize,
    buffers: Vec<usize>,
    /// Runs of a launch's scalars, each with its place.
    scalars: Vec<(Range<usize>, usize)>,
}

impl Layout {
    /// Each parameter has the size of its place.
    pub(crate) fn new(parameters: &[MaarParameter], places: &[Range<u64>]) -> Option<Self> {
        let bytes = places.last().map_or(0, |last| last.end);
        let mut layout = Self { bytes: bytes as usize, ..Self::default() };
        for (parameter, place) in parameters.iter().zip(places) {
            let (from, to) = (parameter.location as usize, place.start as usize);
            let end = from + parameter.bytes as usize;
            match layout.scalars.last_mut() {
                _ if parameter.kind == MAAR_PARAMETER_BUFFER => layout.buffers.push(to),
                Some((run, at)) if run.end == from && *at + run.len() == to => run.end = end,
                _ => layout.scalars.push((from..end, to)),
            }
        }
        (bytes <= MOST_ARGUMENT_BYTES).then_some(layout)
    }

    #[inline]
    pub(crate) fn fill(
        &self,
        block: &mut [u8],
        buffers: impl Iterator<Item = u64>,
        scalars: &[u8],
    ) {
        for (&at, address) in self.buffers.iter().zip(buffers) {
            block[at..at + 8].copy_from_slice(&address.to_ne_bytes());
        }
        for (run, at) in &self.scalars {
            block[*at..][..run.len()].copy_from_slice(&scalars[run.clone()]);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Launch {
    function: Handle,
    serial: u64,
    grid: [u32; 3],
    workgroup: [u32; 3],
    shared_bytes: u32,
    /// Where its arguments start, and their size.
    start: u32,
    bytes: u32,
}

/// It holds addresses, not ids, so two that are equal do the same whatever was freed between them.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Launches {
    launches: Vec<Launch>,
    arguments: Vec<u8>,
}

impl Launches {
    pub(crate) fn len(&self) -> usize {
        self.launches.len()
    }

    pub(crate) fn clear(&mut self) {
        self.launches.clear();
        self.arguments.clear();
    }

    /// Adds a launch, and gives its block of arguments to fill in.
    #[inline]
    pub(crate) fn add(
        &mut self,
        kernel: &Kernel,
        grid: [u32; 3],
        workgroup: [u32; 3],
        shared_bytes: u32,
        bytes: usize,
    ) -> &mut [u8] {
        let (function, serial, at) = (kernel.function, kernel.serial, self.arguments.len());
        self.arguments.resize(at + bytes.next_multiple_of(8), 0);
        let (start, bytes) = (at as u32, bytes as u32);
        self.launches.push(Launch {
            function,
            serial,
            grid,
            workgroup,
            shared_bytes,
            start,
            bytes,
        });
        &mut self.arguments[at..]
    }

    /// Lends a launch in the driver's form.
    #[inline]
    pub(crate) fn with<T>(&self, index: usize, work: impl FnOnce(&KernelNode) -> T) -> T {
        const END: *const c_void = std::ptr::null();
        const BUFFER_POINTER: *const c_void = std::ptr::without_provenance(1);
        const BUFFER_SIZE: *const c_void = std::ptr::without_provenance(2);
        let Launch { function, grid, workgroup, shared_bytes, start, bytes, .. } =
            self.launches[index];
        let (block, bytes) = (self.arguments[start as usize..].as_ptr(), bytes as usize);
        let options = [BUFFER_POINTER, block.cast(), BUFFER_SIZE, (&raw const bytes).cast(), END];
        let parameters = std::ptr::null();
        let extra = if bytes == 0 { parameters } else { options.as_ptr() };
        work(&KernelNode { function, grid, workgroup, shared_bytes, parameters, extra })
    }

    /// # Safety
    /// The launch's kernel and memory are alive, its arguments are those that the kernel declares,
    /// and the stream is one of the context's.
    #[inline]
    pub(crate) unsafe fn launch(
        &self,
        index: usize,
        current: &Current,
        stream: Handle,
    ) -> Result<()> {
        self.with(index, |node| {
            let &KernelNode { function, shared_bytes, parameters, extra, .. } = node;
            let ([x, y, z], [i, j, k]) = (node.grid, node.workgroup);
            // SAFETY: the caller's promise.
            unsafe {
                call!(
                    current,
                    cuLaunchKernel(
                        function,
                        x,
                        y,
                        z,
                        i,
                        j,
                        k,
                        shared_bytes,
                        stream,
                        parameters,
                        extra
                    )
                )
            }
        })
    }
}
