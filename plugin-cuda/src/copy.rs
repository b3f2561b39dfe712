//! Copies, each by the copy engine or by a kernel that takes any shape.

use crate::context::{Context, Current, call};
use crate::driver::{Address, Handle, RowCopy, Rows};
use crate::launches::Launches;
use crate::program::{Kernel, Module};
use maar_plugin_core::Result;
use maar_plugin_core::abi::Region;
use std::ffi::CString;
use std::sync::Arc;

/// What one launch of the kernel moves at most. Each dimension at least doubles the bytes, so they
/// all fit its list, along with the row and one that was cut to an extent of 1.
pub(crate) const KERNEL_BYTES: u64 = 1 << 30;
const KERNEL_DIMENSIONS: usize = 32;
const KERNEL_THREADS: u32 = 256;
/// Up to here a kernel is sooner done, as it spares the switch to the copy engine and back.
pub(crate) const SMALL_BYTES: u64 = 64 << 10;
/// The copy engine is slow on shorter rows.
const SHORTEST_ENGINE_ROW: u64 = 512;

/// How a copy is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    Kernel,
    Engine,
}

pub(crate) struct Copier {
    context: Arc<Context>,
    /// Compiled when it is first needed.
    kernel: Option<Kernel>,
    /// Whether small copies take the kernel too.
    small_by_kernel: bool,
}

impl Copier {
    pub(crate) fn new(context: &Arc<Context>, small_by_kernel: bool) -> Self {
        Self { context: Arc::clone(context), kernel: None, small_by_kernel }
    }

    /// `across` says that one side is on the host.
    pub(crate) fn route(&self, region: &Region, across: bool) -> Route {
        let long_rows = across && region.row_bytes >= SHORTEST_ENGINE_ROW;
        let pitches = region.row_bytes as i64..=i32::MAX.into();
        match region.dimensions[..] {
            _ if self.small_by_kernel && region.bytes() <= SMALL_BYTES => Route::Kernel,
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

    /// Adds the launch for a region of at most [`KERNEL_BYTES`], which is not empty.
    pub(crate) fn add_launch(
        &mut self,
        launches: &mut Launches,
        [source, target]: [Address; 2],
        region: &Region,
    ) -> Result<()> {
        let kernel = match &mut self.kernel {
            Some(kernel) => kernel,
            empty => empty.insert(compile(&self.context)?),
        };
        let source = source.wrapping_add_signed(region.source_offset);
        let target = target.wrapping_add_signed(region.target_offset);
        let strides = region.dimensions.iter().map(|d| (d.source_stride | d.target_stride) as u64);
        let all_bits =
            strides.fold(source | target | region.row_bytes | 16, |all, bits| all | bits);
        let unit = 1 << all_bits.trailing_zeros();
        let count = (region.bytes() / unit) as u32;

        launches.begin(kernel, [count.div_ceil(KERNEL_THREADS), 1, 1], [KERNEL_THREADS, 1, 1], 0);
        launches.pass_words([source]);
        launches.pass_words([target]);
        for number in [count, unit as u32, region.dimensions.len() as u32 + 1] {
            launches.pass_bytes(&number.to_ne_bytes());
        }
        let mut list = [[0; 3]; KERNEL_DIMENSIONS];
        list[0] = [region.row_bytes / unit, unit, unit];
        for (index, d) in (1..).zip(&region.dimensions) {
            list[index] = [d.extent, d.source_stride as u64, d.target_stride as u64];
        }
        launches.pass_words(list.as_flattened().iter().copied());
        Ok(())
    }
}

#[cold]
fn compile(context: &Arc<Context>) -> Result<Kernel> {
    let text = CString::new(include_str!("copy.ptx")).unwrap_or_default();
    Kernel::new(&Arc::new(Module::load(context, &text, 32)?), "maar_copy")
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
