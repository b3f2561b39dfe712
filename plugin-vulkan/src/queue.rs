//! Command buffers: recording a batch into one, or finding one that already holds it.
//!
//! Programs repeat themselves, and recording costs more than all the rest of a launch.

use crate::backend::VulkanDevice;
use crate::copy::Copies;
use crate::descriptors::DescriptorPools;
use crate::encode::Encoder;
use crate::gpu::{Gpu, Owned};
use crate::memory::Heaps;
use crate::progress::VulkanProgress;
use crate::spills::Spills;
use crate::timestamps::{Anchor, Queries};
use ash::vk;
use maar_plugin_core::{Batch, Queue, Repeats, Result, Sighting, Submission, Submitted, Ticket};
use std::ops::Range;
use std::sync::Arc;

/// Keeping a recording costs little more than making it, so a batch's second coming is enough.
const SIGHTINGS: u8 = 2;
const MOST_KEPT: usize = 128;
/// How many slots are made ahead, which is enough for a few threads.
const PREPARED_SLOTS: usize = 8;

pub(crate) struct VulkanQueue {
    /// For each batch that repeats, as many recordings as have been in flight at once.
    kept: Repeats<Batch, Vec<Slot>>,
    /// The epoch of the resources that those name.
    epoch: u64,
    /// The other slots, which are free once their batches are complete.
    slots: Vec<Slot>,
    copies: Copies,
    arguments: Vec<u8>,
    anchor: Option<Anchor>,
    progress: Arc<VulkanProgress>,
    heaps: Arc<Heaps>,
}

struct Slot {
    pool: Owned<vk::CommandPool>,
    buffer: vk::CommandBuffer,
    descriptors: DescriptorPools,
    spills: Spills,
    queries: Option<Queries>,
    /// The last batch that it was submitted for.
    ticket: Ticket,
    copy_regions: u64,
}

impl Queue<VulkanDevice> for VulkanQueue {
    fn submit(&mut self, submission: Submission<VulkanDevice>) -> Result<Submitted> {
        let Submission { ticket, batch, retired, .. } = submission;
        if std::mem::replace(&mut self.epoch, submission.resources.epoch()) != self.epoch {
            self.slots.extend(self.kept.clear().flatten());
        }
        let may_reuse = self.progress.gpu.capabilities.paths.reuse && submission.log.is_none();
        let sighting = match may_reuse && !batch.timed {
            true => self.kept.see(batch, 1, |gone| self.slots.extend(gone)),
            false => Sighting::Rare,
        };
        if let Sighting::Kept(hash) = sighting
            && let Some(slot) =
                self.kept.get(hash).into_iter().flatten().find(|slot| slot.ticket <= retired)
        {
            return slot.submit(&self.progress, ticket, true);
        }
        let mut slot = match self.slots.iter().position(|slot| slot.ticket <= retired) {
            Some(index) => self.slots.swap_remove(index),
            None => Slot::new(&self.progress, &self.heaps)?,
        };
        let recorded = self.record(&mut slot, submission, sighting != Sighting::Rare);
        let outcome = recorded.and_then(|()| slot.submit(&self.progress, ticket, false));
        match sighting {
            Sighting::Kept(hash) if outcome.is_ok() => {
                self.kept.get(hash).unwrap_or(&mut self.slots).push(slot)
            }
            Sighting::WorthKeeping(hash) if outcome.is_ok() => {
                self.kept.keep(hash, batch.clone(), 1, vec![slot])
            }
            _ => self.slots.push(slot),
        }
        outcome
    }

    fn timings(&mut self, ticket: Ticket, batch: &Batch) -> Result<Vec<Range<u64>>> {
        let queries = self
            .slots
            .iter()
            .find(|slot| slot.ticket == ticket)
            .and_then(|slot| slot.queries.as_ref());
        Queries::read(queries, &self.progress.gpu, batch, &mut self.anchor)
    }

    fn prepare(&mut self) -> Result<()> {
        let gpu = &self.progress.gpu;
        for _ in 0..PREPARED_SLOTS {
            let slot = Slot::new(&self.progress, &self.heaps)?;
            // Drivers give a pool its memory at its first recording.
            // SAFETY: the buffer is new.
            gpu.call("vkBeginCommandBuffer", |device| unsafe {
                device.begin_command_buffer(slot.buffer, &Default::default())?;
                device.end_command_buffer(slot.buffer)
            })?;
            self.slots.push(slot);
        }
        self.copies.pipeline(gpu, gpu.capabilities.paths.addresses).map(drop)
    }

    fn trim(&mut self, retired: Ticket) {
        self.slots.extend(self.kept.clear().flatten());
        self.slots.retain(|slot| slot.ticket > retired);
    }
}

impl VulkanQueue {
    pub(crate) fn new(progress: &Arc<VulkanProgress>, heaps: &Arc<Heaps>, copies: Copies) -> Self {
        Self {
            kept: Repeats::new(SIGHTINGS, MOST_KEPT, MOST_KEPT),
            epoch: 0,
            slots: Vec::new(),
            copies,
            arguments: Vec::new(),
            anchor: None,
            progress: Arc::clone(progress),
            heaps: Arc::clone(heaps),
        }
    }

    /// The slot is idle.
    fn record(
        &mut self,
        slot: &mut Slot,
        submission: Submission<VulkanDevice>,
        keep: bool,
    ) -> Result<()> {
        let (Submission { batch, resources, log, .. }, gpu) = (submission, &self.progress.gpu);
        // SAFETY: the slot is idle.
        gpu.call("vkResetCommandPool", |device| unsafe {
            device.reset_command_pool(*slot.pool, Default::default())
        })?;
        slot.descriptors.reset(gpu)?;
        slot.spills.reset();
        let mut info = vk::CommandBufferBeginInfo::default();
        if !keep {
            info.flags = vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT;
        }
        // SAFETY: the buffer was just reset.
        gpu.call("vkBeginCommandBuffer", |device| unsafe {
            device.begin_command_buffer(slot.buffer, &info)
        })?;
        slot.queries = Queries::prepare(gpu, batch, slot.buffer)?;
        let mut encoder = Encoder {
            gpu,
            queue: self.progress.kind,
            buffer: slot.buffer,
            resources,
            descriptors: &mut slot.descriptors,
            spills: &mut slot.spills,
            arguments: &mut self.arguments,
            log,
            bound: vk::Pipeline::null(),
        };
        let queries = slot.queries.as_ref().map(|queries| *queries.pool);
        slot.copy_regions = encoder.batch(batch, &mut self.copies, queries)?;
        // SAFETY: the buffer is recording.
        gpu.call("vkEndCommandBuffer", |device| unsafe { device.end_command_buffer(slot.buffer) })
    }
}

impl Slot {
    fn new(progress: &VulkanProgress, heaps: &Arc<Heaps>) -> Result<Self> {
        let (pool, buffer) = command_buffer(&progress.gpu, progress.queue.family)?;
        Ok(Self {
            pool,
            buffer,
            descriptors: DescriptorPools::default(),
            spills: Spills::new(heaps),
            queries: None,
            ticket: 0,
            copy_regions: 0,
        })
    }

    /// It is recorded and idle.
    fn submit(
        &mut self,
        progress: &VulkanProgress,
        ticket: Ticket,
        reused: bool,
    ) -> Result<Submitted> {
        // SAFETY: the buffer is recorded and idle, and its pool is for this queue.
        unsafe { progress.submit(self.buffer, ticket) }?;
        self.ticket = ticket;
        Ok(Submitted { reused, copy_regions: self.copy_regions })
    }
}

/// A new pool, and its one command buffer.
pub(crate) fn command_buffer(
    gpu: &Arc<Gpu>,
    family: u32,
) -> Result<(Owned<vk::CommandPool>, vk::CommandBuffer)> {
    let info = vk::CommandPoolCreateInfo::default().queue_family_index(family);
    // SAFETY: the device has a queue of that family.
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
