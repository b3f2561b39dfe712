//! Copies, each by the copy engine or by a kernel that takes any shape.

use crate::context::{Context, Current, call};
use crate::driver::{Address, Handle, RowCopy, Rows};
use crate::launches::Launches;
use crate::program::{Kernel, Module};
use maar_plugin_core::Result;
use maar_plugin_core::abi::Region;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// What one launch of the kernel moves at most. Each dimension at least doubles the bytes, so they
/// all fit its list, along with the row and one that was cut to an extent of 1.
pub(crate) const KERNEL_BYTES: u64 = 1 << 30;
const KERNEL_DIMENSIONS: usize = 32;
const KERNEL_THREADS: u32 = 256;
/// Up to here a copy on the device takes the kernel, which can join a graph. Across the bus the
/// driver's own small copies are faster.
pub(crate) const SMALL_BYTES: u64 = 64 << 10;
/// The copy engine is slow on shorter rows.
const SHORTEST_ENGINE_ROW: u64 = 512;

/// How a copy is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    Kernel,
    Engine,
}

pub(crate) struct Copies {
    context: Arc<Context>,
    /// Compiled when it is first needed.
    kernel: Option<Kernel>,
    /// Whether small copies on the device take the kernel too.
    small_by_kernel: bool,
}

impl Copies {
    pub(crate) fn new(context: &Arc<Context>, small_by_kernel: bool) -> Self {
        Self { context: Arc::clone(context), kernel: None, small_by_kernel }
    }

    /// `across` says that one side is on the host.
    pub(crate) fn route(&self, region: &Region, across: bool) -> Route {
        let long_rows = across && region.row_bytes >= SHORTEST_ENGINE_ROW;
        let pitches = region.row_bytes as i64..=i32::MAX.into();
        match region.dimensions[..] {
            _ if self.small_by_kernel && !across && region.bytes() <= SMALL_BYTES => Route::Kernel,
            [] => Route::Engine,
            [rows]
                if long_rows
                    && pitches.contains(&rows.source_stride)
                    && pitches.contains(&rows.target_stride) =>
            {
                Route::Engine
            }
            _ => Route::Kernel,
        }
    }

    #[inline]
    pub(crate) fn kernel(&mut self) -> Result<&Kernel> {
        Ok(match &mut self.kernel {
            Some(kernel) => kernel,
            empty => empty.insert(compile(&self.context)?),
        })
    }

    /// Adds the launch for a region of at most [`KERNEL_BYTES`], which is not empty.
    pub(crate) fn add_launch(
        &mut self,
        launches: &mut Launches,
        [source, target]: [Address; 2],
        region: &Region,
    ) -> Result<()> {
        let kernel = self.kernel()?;
        let source = source.wrapping_add_signed(region.source_offset);
        let target = target.wrapping_add_signed(region.target_offset);
        let strides = region.dimensions.iter().map(|d| (d.source_stride | d.target_stride) as u64);
        let all_bits =
            strides.fold(source | target | region.row_bytes | 16, |all, bits| all | bits);
        let unit = 1 << all_bits.trailing_zeros();
        let count = (region.bytes() / unit) as u32;

        // The parameters of copy.ptx, as 64-bit words.
        let rank = region.dimensions.len() as u64 + 1;
        let mut words = [0; 4 + 3 * KERNEL_DIMENSIONS];
        let head = [source, target, u64::from(count) | unit << 32, rank];
        let others = region.dimensions.iter();
        let others =
            others.flat_map(|d| [d.extent, d.source_stride as u64, d.target_stride as u64]);
        let all = head.into_iter().chain([region.row_bytes / unit, unit, unit]).chain(others);
        words.iter_mut().zip(all).for_each(|(word, value)| *word = value);

        let (grid, workgroup) = ([count.div_ceil(KERNEL_THREADS), 1, 1], [KERNEL_THREADS, 1, 1]);
        let block = launches.add(kernel, grid, workgroup, 0, size_of_val(&words));
        block.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        Ok(())
    }
}

#[cold]
fn compile(context: &Arc<Context>) -> Result<Kernel> {
    context.needs_copy_kernel.store(true, Relaxed);
    let program = Arc::new(maar_kernels::ptx::Program::new(include_str!("copy.ptx")));
    Kernel::new(&Arc::new(Module::load(context, program, Some(32))?), "maar_copy")
}

/// Makes a copy whose route is the engine, and gives the name of the driver's function.
///
/// # Safety
/// The region lies in the two memories, and the stream is one of the context's.
pub(crate) unsafe fn by_engine(
    current: &Current,
    stream: Handle,
    [source, target]: [Address; 2],
    region: &Region,
) -> Result<&'static str> {
    let source = source.wrapping_add_signed(region.source_offset);
    let target = target.wrapping_add_signed(region.target_offset);
    let Some(rows) = region.dimensions.first() else {
        // SAFETY: the caller's promise.
        unsafe { call!(current, cuMemcpyAsync(target, source, region.row_bytes, stream)) }?;
        return Ok("cuMemcpyAsync");
    };
    let copy = RowCopy {
        source: Rows::new(source, rows.source_stride as u64),
        target: Rows::new(target, rows.target_stride as u64),
        row_bytes: region.row_bytes,
        rows: rows.extent,
    };
    // SAFETY: the caller's promise.
    unsafe { call!(current, cuMemcpy2DAsync(&copy, stream)) }?;
    Ok("cuMemcpy2DAsync")
}
