//! A run of launches with all their arguments, which can go to the driver one by one or as a graph.

use crate::context::{Current, call};
use crate::driver::{Handle, KernelNode};
use crate::program::Kernel;
use maar_plugin_core::Result;
use smallvec::SmallVec;
use std::ffi::c_void;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Launch {
    function: Handle,
    serial: u64,
    grid: [u32; 3],
    workgroup: [u32; 3],
    shared_bytes: u32,
    /// The index of its first argument.
    first: u32,
}

/// It holds addresses, not ids, so two that are equal do the same whatever was freed between them.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Launches {
    launches: Vec<Launch>,
    /// Where each argument starts in `words`.
    arguments: Vec<u32>,
    words: Vec<u64>,
}

impl Launches {
    pub(crate) fn len(&self) -> usize {
        self.launches.len()
    }

    pub(crate) fn clear(&mut self) {
        self.launches.clear();
        self.arguments.clear();
        self.words.clear();
    }

    /// Adds a launch. Its arguments follow.
    #[inline]
    pub(crate) fn begin(
        &mut self,
        kernel: &Kernel,
        grid: [u32; 3],
        workgroup: [u32; 3],
        shared_bytes: u32,
    ) {
        let (function, serial, first) =
            (kernel.function, kernel.serial, self.arguments.len() as u32);
        self.launches.push(Launch { function, serial, grid, workgroup, shared_bytes, first });
    }

    #[inline]
    pub(crate) fn pass_words(&mut self, words: impl IntoIterator<Item = u64>) {
        self.arguments.push(self.words.len() as u32);
        self.words.extend(words);
    }

    #[inline]
    pub(crate) fn pass_bytes(&mut self, bytes: &[u8]) {
        self.pass_words(bytes.chunks(8).map(|chunk| {
            let mut word = [0; 8];
            match chunk.first_chunk::<4>() {
                // A constant size compiles to a move, and nearly all scalars have this one.
                Some(half) if chunk.len() == 4 => word[..4].copy_from_slice(half),
                _ => word[..chunk.len()].copy_from_slice(chunk),
            }
            u64::from_ne_bytes(word)
        }));
    }

    /// Lends a launch in the driver's form.
    #[inline]
    pub(crate) fn with<T>(&self, index: usize, work: impl FnOnce(&KernelNode) -> T) -> T {
        let Launch { function, grid, workgroup, shared_bytes, first, .. } = self.launches[index];
        let end = self.launches.get(index + 1).map_or(self.arguments.len(), |n| n.first as usize);
        let mut pointers = SmallVec::<[*const c_void; 64]>::new();
        let starts = self.arguments[first as usize..end].iter();
        pointers.extend(starts.map(|&at| self.words[at as usize..].as_ptr().cast()));
        let (parameters, extra) = (pointers.as_ptr(), std::ptr::null());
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
