//! Records a batch's commands into a command buffer.

use crate::backend::VulkanDevice;
use crate::copy::Copies;
use crate::descriptors::DescriptorPools;
use crate::gpu::Gpu;
use crate::kernel::descriptor_start;
use crate::memory::Memory;
use crate::pipeline::Pipeline;
use crate::spills::Spills;
use ash::vk::{self, AccessFlags, PipelineStageFlags as Stages};
use maar_kernels::spirv::Access;
use maar_plugin_core::{
    Batch, Bound, Command, Dispatch, Error, Place, QueueKind, Reason, Resources, Result,
};
use smallvec::SmallVec;
use std::fmt::Arguments;
use std::ops::{Range, RangeFrom};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const COMPUTE: vk::PipelineBindPoint = vk::PipelineBindPoint::COMPUTE;
const OURS: Stages = Stages::from_raw(Stages::COMPUTE_SHADER.as_raw() | Stages::TRANSFER.as_raw());
const WRITES: AccessFlags = AccessFlags::from_raw(
    AccessFlags::SHADER_WRITE.as_raw() | AccessFlags::TRANSFER_WRITE.as_raw(),
);

#[derive(Clone, Copy)]
pub(crate) enum Grid {
    Known([u32; 3]),
    At(Place),
}

/// A command buffer in the recording state, and what its commands refer to. All that it records
/// was validated by the core, and stays alive until the batch is complete.
pub(crate) struct Encoder<'a> {
    pub(crate) gpu: &'a Arc<Gpu>,
    pub(crate) queue: QueueKind,
    pub(crate) buffer: vk::CommandBuffer,
    pub(crate) resources: &'a Resources<VulkanDevice>,
    pub(crate) descriptors: &'a mut DescriptorPools,
    pub(crate) spills: &'a mut Spills,
    /// Scratch space for a dispatch's arguments.
    pub(crate) arguments: &'a mut Vec<u8>,
    pub(crate) log: Option<&'a mut Vec<String>>,
    pub(crate) bound: vk::Pipeline,
}

impl Encoder<'_> {
    /// Gives the number of regions that the copies became. `queries` times each command.
    pub(crate) fn batch(
        &mut self,
        batch: &Batch,
        copies: &mut Copies,
        queries: Option<vk::QueryPool>,
    ) -> Result<u64> {
        let (mut regions, mut query) = (0, 0..);
        for command in &batch.commands {
            let timed = queries.filter(|_| !matches!(command, Command::Barrier(_)));
            if let (Some(_), Command::Dispatch(dispatch)) = (timed, command)
                && self.resources.pipeline(dispatch.pipeline).is_pending.swap(false, Relaxed)
            {
                // An empty launch keeps the compilation out of the kernel's time.
                self.launch(batch, dispatch, true)?;
            }
            self.timestamp(timed, &mut query);
            match command {
                Command::Barrier(reason) => self.barrier(reason),
                Command::Copy { source, target, region } => {
                    regions += copies.record(self, *source, *target, region)?
                }
                Command::Fill { target, value } => self.fill(target, *value),
                Command::Dispatch(dispatch) => self.launch(batch, dispatch, false)?,
                Command::Mark(_) => {}
            }
            self.timestamp(timed, &mut query);
        }
        Ok(regions)
    }

    #[inline]
    fn launch(&mut self, batch: &Batch, dispatch: &Dispatch, is_empty: bool) -> Result<()> {
        let (bindings, grid) = match batch.bindings(dispatch) {
            [own @ .., last] if dispatch.indirect => (own, Grid::At(last.place)),
            all => (all, Grid::Known(dispatch.grid)),
        };
        let grid = if is_empty { Grid::Known([0; 3]) } else { grid };
        let pipeline = self.resources.pipeline(dispatch.pipeline);
        self.bind(pipeline, &self.resources.signature(dispatch.pipeline).name);
        self.dispatch(pipeline, bindings, batch.scalars(dispatch), grid)
    }

    #[inline]
    pub(crate) fn note(&mut self, call: Arguments) {
        if let Some(log) = &mut self.log {
            log.push(call.to_string());
        }
    }

    #[inline]
    fn timestamp(&mut self, pool: Option<vk::QueryPool>, queries: &mut RangeFrom<u32>) {
        if let Some(pool) = pool {
            // SAFETY: the pool was reset, with two queries for each command.
            unsafe {
                self.gpu.device.cmd_write_timestamp(
                    self.buffer,
                    Stages::BOTTOM_OF_PIPE,
                    pool,
                    queries.start,
                )
            };
            queries.start += 1;
        }
    }

    fn barrier(&mut self, reason: &Reason) {
        let (from, written, to, used) = match reason {
            Reason::HostRead if self.queue == QueueKind::Transfer => (
                Stages::TRANSFER,
                AccessFlags::TRANSFER_WRITE,
                Stages::HOST,
                AccessFlags::HOST_READ,
            ),
            Reason::HostRead => (OURS, WRITES, Stages::HOST, AccessFlags::HOST_READ),
            Reason::Shared => {
                let all = AccessFlags::MEMORY_READ | AccessFlags::MEMORY_WRITE;
                (
                    Stages::ALL_COMMANDS,
                    AccessFlags::MEMORY_WRITE,
                    Stages::ALL_COMMANDS | Stages::HOST,
                    all,
                )
            }
            _ => {
                (OURS, WRITES, OURS, WRITES | AccessFlags::SHADER_READ | AccessFlags::TRANSFER_READ)
            }
        };
        self.pipeline_barrier(from, written, to, used);
    }

    fn pipeline_barrier(
        &mut self,
        from: Stages,
        written: AccessFlags,
        to: Stages,
        used: AccessFlags,
    ) {
        self.note(format_args!("vkCmdPipelineBarrier {from:?} ({written:?}) -> {to:?} ({used:?})"));
        let barrier = [vk::MemoryBarrier::default().src_access_mask(written).dst_access_mask(used)];
        // SAFETY: the queue has these stages.
        unsafe {
            self.gpu.device.cmd_pipeline_barrier(
                self.buffer,
                from,
                to,
                Default::default(),
                &barrier,
                &[],
                &[],
            )
        };
    }

    fn fill(&mut self, target: &Place, value: u8) {
        let (memory, start, bytes) = (target.memory, target.start, target.bytes());
        self.note(format_args!("vkCmdFillBuffer {memory}+{start}, {bytes} bytes of {value}"));
        let (buffer, word) = (self.resources.memory(memory).buffer, u32::from_ne_bytes([value; 4]));
        // SAFETY: the core aligned the place, which lies in the buffer.
        unsafe { self.gpu.device.cmd_fill_buffer(self.buffer, buffer, start, bytes, word) };
    }

    #[inline]
    pub(crate) fn bind(&mut self, pipeline: &Pipeline, name: &str) {
        if std::mem::replace(&mut self.bound, *pipeline.handle) != *pipeline.handle {
            self.note(format_args!("vkCmdBindPipeline {name:?}"));
            // SAFETY: see the struct.
            unsafe { self.gpu.device.cmd_bind_pipeline(self.buffer, COMPUTE, *pipeline.handle) };
        }
    }

    /// Runs the bound pipeline.
    #[inline]
    pub(crate) fn dispatch(
        &mut self,
        pipeline: &Pipeline,
        bindings: &[Bound],
        scalars: &[u8],
        grid: Grid,
    ) -> Result<()> {
        self.gather_arguments(pipeline, bindings, scalars)?;
        let spilled = if pipeline.spills { Some(self.spill_arguments(pipeline)?) } else { None };
        if pipeline.set_layout.is_some() {
            self.bind_descriptors(pipeline, bindings, spilled)?;
        }
        let bytes = self.arguments.len();
        if bytes > 0 {
            self.note(format_args!("vkCmdPushConstants {bytes} bytes"));
            // SAFETY: the layout's range has this size.
            unsafe {
                self.gpu.device.cmd_push_constants(
                    self.buffer,
                    *pipeline.layout,
                    vk::ShaderStageFlags::COMPUTE,
                    0,
                    self.arguments,
                )
            };
        }
        match grid {
            Grid::Known([x, y, z]) => {
                self.note(format_args!("vkCmdDispatch {x} x {y} x {z}"));
                // SAFETY: the core checked the grid, and all that the kernel reads is bound.
                unsafe { self.gpu.device.cmd_dispatch(self.buffer, x, y, z) };
            }
            Grid::At(place) => self.dispatch_indirect(place),
        }
        Ok(())
    }

    /// The plan's barriers don't reach the stage that reads a grid, which would slow them all. They do
    /// hold later writes back, since that stage comes before the kernel's.
    fn dispatch_indirect(&mut self, Place { memory, start, .. }: Place) {
        self.pipeline_barrier(
            OURS,
            WRITES,
            Stages::DRAW_INDIRECT,
            AccessFlags::INDIRECT_COMMAND_READ,
        );
        self.note(format_args!("vkCmdDispatchIndirect {memory}+{start}"));
        let buffer = self.resources.memory(memory).buffer;
        // SAFETY: the place is in a slab and aligned, and the ABI has its grid within the limits.
        unsafe { self.gpu.device.cmd_dispatch_indirect(self.buffer, buffer, start) };
    }

    #[inline]
    fn gather_arguments(
        &mut self,
        pipeline: &Pipeline,
        bindings: &[Bound],
        scalars: &[u8],
    ) -> Result<()> {
        let block = &mut *self.arguments;
        block.clear();
        for bound in bindings {
            match pipeline.access {
                Access::Addresses => block.extend(
                    address(self.resources.memory(bound.place.memory), bound.origin)?.to_ne_bytes(),
                ),
                Access::OffsetDescriptors => {
                    let offset = bound.origin - descriptor_start(self.gpu, bound.place.start);
                    block.extend((offset as u32).to_ne_bytes());
                }
                Access::Descriptors => {}
            }
        }
        block.resize(block.len().next_multiple_of(8), 0);
        block.extend_from_slice(&scalars[..pipeline.scalar_bytes]);
        block.resize(block.len().next_multiple_of(4), 0);
        Ok(())
    }

    /// Moves them to memory, and leaves what the push constants then hold.
    fn spill_arguments(&mut self, pipeline: &Pipeline) -> Result<vk::DescriptorBufferInfo> {
        let (memory, Range { start, end }) = self.spills.store(self.arguments)?;
        self.arguments.clear();
        if pipeline.access == Access::Addresses {
            self.arguments.extend(address(memory, start)?.to_ne_bytes());
        }
        Ok(vk::DescriptorBufferInfo { buffer: memory.buffer, offset: start, range: end - start })
    }

    fn bind_descriptors(
        &mut self,
        pipeline: &Pipeline,
        bindings: &[Bound],
        spilled: Option<vk::DescriptorBufferInfo>,
    ) -> Result<()> {
        let mut infos = SmallVec::<[vk::DescriptorBufferInfo; 32]>::new();
        for &Bound { place, .. } in bindings {
            let memory = self.resources.memory(place.memory);
            // A descriptor can't be empty, and an empty buffer can sit at the memory's very end.
            let offset =
                descriptor_start(self.gpu, place.start.min(memory.bytes.saturating_sub(1)));
            let end = place.end.max(offset + 1).next_multiple_of(4).min(memory.bytes.max(1));
            let range = (end - offset).min(self.gpu.limits().max_storage_buffer_range.into());
            self.note(format_args!(
                "descriptor {}: {}+{offset}, {range} bytes",
                infos.len(),
                place.memory
            ));
            infos.push(vk::DescriptorBufferInfo { buffer: memory.buffer, offset, range });
        }
        infos.extend(spilled);
        // One write runs on through the bindings that follow, as they are all alike.
        let write = vk::WriteDescriptorSet::default()
            .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
            .buffer_info(&infos);
        match (&self.gpu.push_descriptors, &pipeline.set_layout) {
            (Some(push), _) if pipeline.pushes_descriptors => {
                // SAFETY: the layout was made for this many pushed descriptors.
                unsafe {
                    push.cmd_push_descriptor_set(
                        self.buffer,
                        COMPUTE,
                        *pipeline.layout,
                        0,
                        &[write],
                    )
                };
                self.note(format_args!("vkCmdPushDescriptorSetKHR"));
            }
            (_, Some(layout)) => {
                let set = self.descriptors.allocate(self.gpu, **layout, infos.len() as u32)?;
                // SAFETY: the set is new, and of this pipeline's layout.
                unsafe {
                    self.gpu.device.update_descriptor_sets(&[write.dst_set(set)], &[]);
                    self.gpu.device.cmd_bind_descriptor_sets(
                        self.buffer,
                        COMPUTE,
                        *pipeline.layout,
                        0,
                        &[set],
                        &[],
                    );
                }
                self.note(format_args!("vkCmdBindDescriptorSets"));
            }
            (_, None) => {}
        }
        Ok(())
    }
}

fn address(memory: &Memory, offset: u64) -> Result<u64> {
    memory
        .address
        .map(|base| base + offset)
        .ok_or_else(|| Error::Internal("a buffer has no address".into()))
}
