//! Submitting, and telling which batches are complete: by a timeline semaphore, or by fences.

use crate::gpu::{Gpu, Owned, QueueHandle, driver_error};
use ash::vk;
use maar_plugin_core::{Progress, QueueKind, Result, Ticket};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub(crate) struct VulkanProgress {
    signal: Signal,
    /// The last ticket that a wait has found complete, where polls hide resets.
    confirmed: AtomicU64,
    pub(crate) queue: QueueHandle,
    pub(crate) kind: QueueKind,
    pub(crate) gpu: Arc<Gpu>,
}

enum Signal {
    Timeline(Owned<vk::Semaphore>),
    Fences(Mutex<Fences>),
}

/// A waiting thread holds its fence, which is then not reused.
type Fence = Arc<Owned<vk::Fence>>;

#[derive(Default)]
struct Fences {
    completed: Ticket,
    pending: VecDeque<(Ticket, Fence)>,
    spare: Vec<Fence>,
}

impl Signal {
    fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        if !gpu.capabilities.paths.timeline {
            return Ok(Self::Fences(Mutex::default()));
        }
        let mut timeline =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut timeline);
        // SAFETY: the feature is enabled.
        gpu.create_object("vkCreateSemaphore", |device, callbacks| unsafe {
            device.create_semaphore(&info, callbacks)
        })
        .map(Self::Timeline)
    }
}

impl VulkanProgress {
    pub(crate) fn new(gpu: &Arc<Gpu>, kind: QueueKind) -> Result<Self> {
        let queue = if kind == QueueKind::Main { gpu.queue } else { gpu.transfer_queue };
        Ok(Self {
            signal: Signal::new(gpu)?,
            confirmed: AtomicU64::new(0),
            queue,
            kind,
            gpu: Arc::clone(gpu),
        })
    }

    /// # Safety
    /// The command buffer is recorded for this queue, and not pending.
    pub(crate) unsafe fn submit(&self, commands: vk::CommandBuffer, ticket: Ticket) -> Result<()> {
        let (gpu, commands, tickets) = (&self.gpu, [commands], [ticket]);
        let info = vk::SubmitInfo::default().command_buffers(&commands);
        let submit = |info, fence| {
            gpu.call("vkQueueSubmit", |device| {
                // SAFETY: the command buffer is ready, and the queue is ours.
                gpu.with_queue(self.queue, |queue| unsafe {
                    device.queue_submit(queue, &[info], fence)
                })
            })
        };
        match &self.signal {
            Signal::Timeline(semaphore) => {
                let mut values =
                    vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&tickets);
                submit(
                    info.signal_semaphores(std::slice::from_ref(semaphore)).push_next(&mut values),
                    vk::Fence::null(),
                )
            }
            Signal::Fences(fences) => {
                let fence = fences.lock().unsignalled(gpu)?;
                submit(info, **fence)?;
                fences.lock().pending.push_back((ticket, fence));
                Ok(())
            }
        }
    }
}

impl Progress for VulkanProgress {
    /// Not counted among the driver's calls, since how often a wait polls is a matter of timing.
    fn poll(&self) -> Result<Ticket> {
        let gpu = &self.gpu;
        match &self.signal {
            Signal::Timeline(semaphore) => {
                // SAFETY: the semaphore is a timeline.
                let reached = unsafe { gpu.device.get_semaphore_counter_value(**semaphore) }
                    .map_err(|result| driver_error("vkGetSemaphoreCounterValue", result))?;
                if gpu.capabilities.quirks.polls_hide_resets
                    && reached > self.confirmed.load(Relaxed)
                {
                    let info = vk::SemaphoreWaitInfo::default()
                        .semaphores(std::slice::from_ref(semaphore))
                        .values(std::slice::from_ref(&reached));
                    // SAFETY: as above. It has that value, so the wait returns at once.
                    unsafe { gpu.device.wait_semaphores(&info, u64::MAX) }
                        .map_err(|result| driver_error("vkWaitSemaphores", result))?;
                    self.confirmed.fetch_max(reached, Relaxed);
                }
                Ok(reached)
            }
            Signal::Fences(fences) => fences.lock().poll(gpu),
        }
    }

    fn wait(&self, ticket: Ticket, timeout: Duration) -> Result<bool> {
        let gpu = &self.gpu;
        let timeout = u64::try_from(timeout.as_nanos()).unwrap_or(u64::MAX);
        let in_time = |outcome| match outcome {
            Err(vk::Result::TIMEOUT) => Ok(false),
            outcome => outcome.map(|()| true),
        };
        match &self.signal {
            Signal::Timeline(semaphore) => {
                let tickets = [ticket];
                let info = vk::SemaphoreWaitInfo::default()
                    .semaphores(std::slice::from_ref(semaphore))
                    .values(&tickets);
                gpu.call("vkWaitSemaphores", |device| {
                    // SAFETY: the semaphore is a timeline.
                    in_time(unsafe { device.wait_semaphores(&info, timeout) })
                })
            }
            Signal::Fences(fences) => {
                let pending = fences.lock().pending.iter().find(|(t, _)| *t == ticket).cloned();
                let Some((_, fence)) = pending else { return Ok(true) };
                let done = gpu.call("vkWaitForFences", |device| {
                    // SAFETY: the fence was submitted, and is not reset while it is held.
                    in_time(unsafe { device.wait_for_fences(&[**fence], true, timeout) })
                })?;
                fences.lock().poll(gpu).map(|_| done)
            }
        }
    }
}

impl Fences {
    fn poll(&mut self, gpu: &Gpu) -> Result<Ticket> {
        while let Some((ticket, fence)) = self.pending.front() {
            // SAFETY: the fence is alive.
            let signalled = unsafe { gpu.device.get_fence_status(***fence) };
            if !signalled.map_err(|result| driver_error("vkGetFenceStatus", result))? {
                break;
            }
            if gpu.capabilities.quirks.polls_hide_resets {
                // SAFETY: as above. It is signalled, so the wait returns at once.
                unsafe { gpu.device.wait_for_fences(&[***fence], true, u64::MAX) }
                    .map_err(|result| driver_error("vkWaitForFences", result))?;
            }
            self.completed = *ticket;
            self.spare.extend(self.pending.pop_front().map(|(_, fence)| fence));
        }
        Ok(self.completed)
    }

    fn unsignalled(&mut self, gpu: &Arc<Gpu>) -> Result<Fence> {
        let Some(index) = self.spare.iter().position(|fence| Arc::strong_count(fence) == 1) else {
            // SAFETY: a plain fence has no requirements.
            let fence = gpu.create_object("vkCreateFence", |device, callbacks| unsafe {
                device.create_fence(&Default::default(), callbacks)
            });
            return fence.map(Arc::new);
        };
        let fence = self.spare.swap_remove(index);
        // SAFETY: it was signalled, and no other thread holds it.
        gpu.call("vkResetFences", |device| unsafe { device.reset_fences(&[**fence]) })?;
        Ok(fence)
    }
}
