//! Submitting, and telling which batches are complete: by a timeline semaphore, or by fences.

use crate::gpu::{Gpu, Owned, driver_error};
use ash::vk;
use maar_plugin_core::{Result, Ticket};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

pub(crate) enum Progress {
    Timeline(Owned<vk::Semaphore>),
    Fences(Mutex<Fences>),
}

/// A waiting thread holds its fence, which is then not reused.
type Fence = Arc<Owned<vk::Fence>>;

#[derive(Default)]
pub(crate) struct Fences {
    completed: Ticket,
    pending: VecDeque<(Ticket, Fence)>,
    spare: Vec<Fence>,
}

impl Progress {
    pub(crate) fn new(gpu: &Arc<Gpu>) -> Result<Self> {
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

    /// # Safety
    /// The command buffer is recorded and not pending, and no other thread is using the queue.
    pub(crate) unsafe fn submit(
        &self,
        gpu: &Arc<Gpu>,
        commands: vk::CommandBuffer,
        ticket: Ticket,
    ) -> Result<()> {
        let (commands, tickets) = ([commands], [ticket]);
        let info = vk::SubmitInfo::default().command_buffers(&commands);
        let submit = |info, fence| {
            // SAFETY: the caller's promise.
            gpu.call("vkQueueSubmit", |device| unsafe {
                device.queue_submit(gpu.queue, &[info], fence)
            })
        };
        match self {
            Self::Timeline(semaphore) => {
                let mut values =
                    vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&tickets);
                submit(
                    info.signal_semaphores(std::slice::from_ref(semaphore)).push_next(&mut values),
                    vk::Fence::null(),
                )
            }
            Self::Fences(fences) => {
                let fence = fences.lock().unsignalled(gpu)?;
                submit(info, **fence)?;
                fences.lock().pending.push_back((ticket, fence));
                Ok(())
            }
        }
    }

    /// Not counted among the driver's calls, since how often a wait polls is a matter of timing.
    pub(crate) fn poll(&self, gpu: &Gpu) -> Result<Ticket> {
        match self {
            Self::Timeline(semaphore) => {
                // SAFETY: the semaphore is a timeline.
                unsafe { gpu.device.get_semaphore_counter_value(**semaphore) }
                    .map_err(|result| driver_error("vkGetSemaphoreCounterValue", result))
            }
            Self::Fences(fences) => fences.lock().poll(gpu),
        }
    }

    pub(crate) fn wait(&self, gpu: &Gpu, ticket: Ticket, timeout: Duration) -> Result<bool> {
        let timeout = u64::try_from(timeout.as_nanos()).unwrap_or(u64::MAX);
        let in_time = |outcome| match outcome {
            Err(vk::Result::TIMEOUT) => Ok(false),
            outcome => outcome.map(|()| true),
        };
        match self {
            Self::Timeline(semaphore) => {
                let tickets = [ticket];
                let info = vk::SemaphoreWaitInfo::default()
                    .semaphores(std::slice::from_ref(semaphore))
                    .values(&tickets);
                gpu.call("vkWaitSemaphores", |device| {
                    // SAFETY: the semaphore is a timeline.
                    in_time(unsafe { device.wait_semaphores(&info, timeout) })
                })
            }
            Self::Fences(fences) => {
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
