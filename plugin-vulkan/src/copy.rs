//! Records a strided copy: as regions when its rows are few or long, else as a kernel.

use crate::copy_kernel::{self, WORKGROUP};
use crate::disk_cache::DiskCache;
use crate::encode::{Encoder, Grid};
use crate::gpu::Gpu;
use crate::kernel::descriptor_start;
use crate::pipeline::{Arguments, Pipeline, Source};
use ash::vk;
use maar_kernels::spirv::{Access, Module, Plan};
use maar_plugin_core::abi::Region;
use maar_plugin_core::{Bound, Error, MemoryId, Place, Result};
use smallvec::SmallVec;
use std::sync::Arc;

// A region costs the driver about a microsecond, whatever its size.
const FEW_ROWS: u64 = 8;
const LONG_ROW: u64 = 64 << 10;
const REGIONS_PER_CALL: usize = 64;

// What the kernel takes.
const DIMENSIONS: usize = 3;
const MOST_BYTES: u64 = 1 << 30;
const SCALAR_WORDS: usize = 5 + 3 * DIMENSIONS;
/// The smallest grid that Vulkan lets a device have.
const MOST_WORKGROUPS: u32 = 65535;

pub(crate) struct Copies {
    /// Absent if the kernel is not to be used.
    cache: Option<Arc<DiskCache>>,
    /// The kernel by addresses and by descriptors, each compiled at its first use.
    pipelines: [Option<Pipeline>; 2],
}

impl Copies {
    pub(crate) fn new(cache: Option<Arc<DiskCache>>) -> Self {
        Self { cache, pipelines: [None, None] }
    }

    /// Gives the number of regions and dispatches that it took.
    pub(crate) fn record(
        &mut self,
        encoder: &mut Encoder,
        source: MemoryId,
        target: MemoryId,
        region: &Region,
    ) -> Result<u64> {
        let suits_kernel = region.row_count() > FEW_ROWS && region.row_bytes < LONG_ROW;
        // Pieces that share words must all go one way, as no barrier stands between them.
        let unmixed = region.is_word_aligned() || reach(encoder, source, target, region).is_some();
        let addresses = have_addresses(encoder, source, target);
        let pipeline =
            if suits_kernel && unmixed { self.pipeline(encoder.gpu, addresses)? } else { None };
        let Some(pipeline) = pipeline else {
            return Ok(by_regions(encoder, source, target, region));
        };
        let inner = region
            .dimensions
            .iter()
            .take(DIMENSIONS)
            .fold(region.row_bytes, |bytes, d| bytes * d.extent);
        let mut count = 0;
        for piece in region.pieces(inner.min(MOST_BYTES)).map(|piece| piece.simplified()) {
            let done = Self::by_kernel(pipeline, encoder, source, target, &piece)?;
            count += if done { 1 } else { by_regions(encoder, source, target, &piece) };
        }
        Ok(count)
    }

    /// Says whether the kernel could reach both spans.
    fn by_kernel(
        pipeline: &Pipeline,
        encoder: &mut Encoder,
        source: MemoryId,
        target: MemoryId,
        region: &Region,
    ) -> Result<bool> {
        let Some([from, to]) = reach(encoder, source, target, region) else { return Ok(false) };
        let offsets =
            [region.source_offset - from.origin as i64, region.target_offset - to.origin as i64];
        let unit = if region.is_word_aligned() { 4 } else { 1 };
        let units = (region.bytes() / unit) as u32;
        let mut words = [0; SCALAR_WORDS];
        words[..5].copy_from_slice(&[
            offsets[0] as u32,
            offsets[1] as u32,
            unit as u32,
            (region.row_bytes / unit) as u32,
            units,
        ]);
        for i in 0..DIMENSIONS {
            let fields = region.dimensions.get(i).map_or([1, 0, 0], |d| {
                [d.extent as u32, d.source_stride as u32, d.target_stride as u32]
            });
            for (array, field) in fields.into_iter().enumerate() {
                words[5 + array * DIMENSIONS + i] = field;
            }
        }

        encoder.bind(pipeline, "strided copy");
        let grid = [units.div_ceil(WORKGROUP).min(MOST_WORKGROUPS), 1, 1];
        encoder.dispatch(
            pipeline,
            &[from, to],
            words.map(u32::to_ne_bytes).as_flattened(),
            Grid::Known(grid),
        )?;
        Ok(true)
    }

    /// `None` if regions must do, as they can for any copy.
    pub(crate) fn pipeline(
        &mut self,
        gpu: &Arc<Gpu>,
        addresses: bool,
    ) -> Result<Option<&Pipeline>> {
        let slot = &mut self.pipelines[usize::from(addresses)];
        if let (None, Some(cache)) = (&slot, &self.cache) {
            match Self::compile(gpu, cache, addresses) {
                Ok(pipeline) => *slot = Some(pipeline),
                Err(error @ (Error::OutOfMemory(_) | Error::DeviceLost(_))) => return Err(error),
                Err(error) => {
                    tracing::warn!("strided copies go row by row: {error}");
                    self.cache = None;
                }
            }
        }
        Ok(slot.as_ref())
    }

    fn compile(gpu: &Arc<Gpu>, cache: &DiskCache, addresses: bool) -> Result<Pipeline> {
        let access = if addresses { Access::Addresses } else { Access::Descriptors };
        let plan = Plan {
            bindings: &[0, 1],
            constants: &[],
            access,
            aligned: true,
            arguments_in_memory: false,
        };
        let words = &Module::parse(&copy_kernel::spirv())?.rewrite("main", &plan)?;
        let arguments = Arguments { buffers: 2, access, scalar_bytes: SCALAR_WORDS * 4 };
        let source = Source {
            words,
            entry: "main",
            arguments,
            subgroup_size: None,
            full_subgroups: false,
            measured: false,
        };
        Pipeline::compile(gpu, cache, &source)
    }
}

fn have_addresses(encoder: &Encoder, source: MemoryId, target: MemoryId) -> bool {
    [source, target].iter().all(|&id| encoder.resources.memory(id).address.is_some())
}

/// The kernel's bindings for a region, in whole words, if it can reach them.
fn reach(
    encoder: &Encoder,
    source: MemoryId,
    target: MemoryId,
    region: &Region,
) -> Option<[Bound; 2]> {
    let mut most = i32::MAX as u32;
    if !have_addresses(encoder, source, target) {
        most = most.min(encoder.gpu.limits().max_storage_buffer_range);
    }
    let bind = |memory, span: std::ops::Range<i64>, writes| {
        let start = descriptor_start(encoder.gpu, span.start as u64);
        let end = (span.end as u64).next_multiple_of(4);
        let fits = end <= encoder.resources.memory(memory).bytes && end - start <= most.into();
        fits.then_some(Bound { place: Place { memory, start, end }, origin: start, writes })
    };
    Some([bind(source, region.source_span(), false)?, bind(target, region.target_span(), true)?])
}

fn by_regions(encoder: &mut Encoder, source: MemoryId, target: MemoryId, region: &Region) -> u64 {
    let [from, to] = [source, target].map(|id| encoder.resources.memory(id).buffer);
    let size = region.row_bytes;
    let mut rows = region.rows().map(|(s, t)| vk::BufferCopy {
        src_offset: s as u64,
        dst_offset: t as u64,
        size,
    });
    loop {
        let regions: SmallVec<[_; REGIONS_PER_CALL]> =
            rows.by_ref().take(REGIONS_PER_CALL).collect();
        if regions.is_empty() {
            return region.row_count();
        }
        for vk::BufferCopy { src_offset, dst_offset, .. } in &regions {
            encoder.note(format_args!(
                "vkCmdCopyBuffer {source}+{src_offset} -> {target}+{dst_offset}, {size} bytes"
            ));
        }
        // SAFETY: the core checked that the rows lie in their buffers, and apart.
        unsafe { encoder.gpu.device.cmd_copy_buffer(encoder.buffer, from, to, &regions) };
    }
}
