//! Command buffers: recording a batch into one, or finding one that already holds it.
//!
//! Programs repeat themselves, and recording costs more than all the rest of a launch.

use crate::backend::VulkanDevice;
use crate::copy::Copier;
use crate::descriptors::DescriptorPools;
use crate::encode::Encoder;
use crate::gpu::{Gpu, Owned};
use crate::progress::Progress;
use crate::timestamps::{Anchor, Queries};
use ash::vk;
use maar_plugin_core::{Batch, Repeats, Result, Submission, Submitted, Ticket};
use std::ops::Range;
use std::sync::Arc;

/// With this many command buffers, a new recording replaces the one unused for longest.
const MOST_SLOTS: usize = 128;

pub(crate) struct Queue {
    slots: Vec<Slot>,
    repeats: Repeats,
    copier: Copier,
    arguments: Vec<u8>,
    anchor: Option<Anchor>,
}

struct Slot {
    pool: Owned<vk::CommandPool>,
    buffer: vk::CommandBuffer,
    descriptors: DescriptorPools,
    queries: Option<Queries>,
    /// The last batch that it was submitted for.
    ticket: Ticket,
    /// The hash of `batch` and the epoch of its resources, if the recording can serve again.
    kept: Option<(u64, u64)>,
    batch: Batch,
    copy_regions: u64,
}

impl Queue {
    pub(crate) fn new(copier: Copier) -> Self {
        Self {
            slots: Vec::new(),
            repeats: Repeats::default(),
            copier,
            arguments: Vec::new(),
            anchor: None,
        }
    }

    pub(crate) fn submit(
        &mut self,
        gpu: &Arc<Gpu>,
        progress: &Progress,
        submission: Submission<VulkanDevice>,
    ) -> Result<Submitted> {
        let Submission { ticket, batch, retired, .. } = submission;
        let epoch = submission.resources.epoch();
        let may_reuse = gpu.capabilities.paths.reuse && submission.log.is_none();
        let sighting = may_reuse.then(|| self.repeats.see(batch)).flatten();
        let key = sighting.as_ref().map(|sighting| (sighting.hash, epoch));
        let holds_it =
            |slot: &Slot| slot.kept == key && slot.ticket <= retired && slot.batch == *batch;
        let found = key.and_then(|_| self.slots.iter().position(holds_it));
        let index = match found {
            Some(index) => index,
            None => {
                let index = self.vacate(gpu, retired, epoch)?;
                let keep = key.filter(|_| sighting.is_some_and(|sighting| sighting.again));
                self.record(gpu, index, submission, keep)?;
                index
            }
        };
        let slot = &mut self.slots[index];
        // SAFETY: the buffer is recorded and idle, and the core submits from one thread at a time.
        unsafe { progress.submit(gpu, slot.buffer, ticket) }?;
        slot.ticket = ticket;
        Ok(Submitted { reused: found.is_some(), copy_regions: slot.copy_regions })
    }

    /// Finds an idle slot to record into.
    fn vacate(&mut self, gpu: &Arc<Gpu>, retired: Ticket, epoch: u64) -> Result<usize> {
        let useful = |slot: &Slot| slot.kept.is_some_and(|(_, kept_in)| kept_in == epoch);
        let idle = self.slots.iter().enumerate().filter(|(_, slot)| slot.ticket <= retired);
        match idle.min_by_key(|(_, slot)| useful(slot).then_some(slot.ticket)) {
            Some((index, slot)) if !useful(slot) || self.slots.len() >= MOST_SLOTS => Ok(index),
            _ => {
                self.slots.push(Slot::new(gpu)?);
                Ok(self.slots.len() - 1)
            }
        }
    }

    fn record(
        &mut self,
        gpu: &Arc<Gpu>,
        index: usize,
        submission: Submission<VulkanDevice>,
        keep: Option<(u64, u64)>,
    ) -> Result<()> {
        let Submission { batch, resources, log, .. } = submission;
        let slot = &mut self.slots[index];
        slot.kept = None;
        // SAFETY: the slot is idle.
        gpu.call("vkResetCommandPool", |device| unsafe {
            device.reset_command_pool(*slot.pool, Default::default())
        })?;
        slot.descriptors.reset(gpu)?;
        let mut info = vk::CommandBufferBeginInfo::default();
        if keep.is_none() {
            info.flags = vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT;
        }
        // SAFETY: the buffer was just reset.
        gpu.call("vkBeginCommandBuffer", |device| unsafe {
            device.begin_command_buffer(slot.buffer, &info)
        })?;
        slot.queries = Queries::prepare(gpu, batch, slot.buffer)?;
        let mut encoder = Encoder {
            gpu,
            buffer: slot.buffer,
            resources,
            descriptors: &mut slot.descriptors,
            arguments: &mut self.arguments,
            log,
            bound: vk::Pipeline::null(),
        };
        slot.copy_regions = encoder.batch(
            batch,
            &mut self.copier,
            slot.queries.as_ref().map(|queries| *queries.pool),
        )?;
        // SAFETY: the buffer is recording.
        gpu.call("vkEndCommandBuffer", |device| unsafe { device.end_command_buffer(slot.buffer) })?;
        if keep.is_some() {
            slot.batch.copy_from(batch);
            slot.kept = keep;
        }
        Ok(())
    }

    pub(crate) fn timings(
        &mut self,
        gpu: &Gpu,
        ticket: Ticket,
        batch: &Batch,
    ) -> Result<Vec<Range<u64>>> {
        let slot = self.slots.iter().find(|slot| slot.ticket == ticket);
        Queries::read(slot.and_then(|slot| slot.queries.as_ref()), gpu, batch, &mut self.anchor)
    }

    pub(crate) fn trim(&mut self, retired: Ticket) {
        self.slots.retain(|slot| slot.ticket > retired);
    }
}

impl Slot {
    fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let (pool, buffer) = command_buffer(gpu)?;
        Ok(Self {
            pool,
            buffer,
            descriptors: DescriptorPools::default(),
            queries: None,
            ticket: 0,
            kept: None,
            batch: Batch::default(),
            copy_regions: 0,
        })
    }
}

/// A new pool, and its one command buffer.
pub(crate) fn command_buffer(
    gpu: &Arc<Gpu>,
) -> Result<(Owned<vk::CommandPool>, vk::CommandBuffer)> {
    let info = vk::CommandPoolCreateInfo::default().queue_family_index(gpu.family);
    // SAFETY: the family is the queue's.
    let pool = gpu.create_object("vkCreateCommandPool", |device, callbacks| unsafe {
        device.create_command_pool(&info, callbacks)
    })?;
    let info = vk::CommandBufferAllocateInfo::default().command_pool(*pool).command_buffer_count(1);
    // SAFETY: the pool is new, and frees the buffer with itself.
    let buffer = gpu.call("vkAllocateCommandBuffers", |device| unsafe {
        device.allocate_command_buffers(&info)
    })?[0];
    Ok((pool, buffer))
}
