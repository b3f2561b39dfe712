//! When a batch's commands ran, on the host's clock.

use crate::gpu::{Gpu, Owned};
use ash::vk;
use maar_plugin_core::{Batch, Command, Error, Result, monotonic_ns};
use std::ops::Range;
use std::sync::Arc;

/// Two queries for each command but the barriers.
pub(crate) struct Queries {
    pub(crate) pool: Owned<vk::QueryPool>,
    count: u32,
}

/// One moment on the device's clock and on the host's.
#[derive(Clone, Copy)]
pub(crate) struct Anchor {
    ticks: u64,
    host_ns: u64,
}

fn valid_bits(gpu: &Gpu) -> u32 {
    gpu.capabilities.families[gpu.queue.family as usize].timestamp_valid_bits
}

impl Queries {
    /// Makes the queries of a timed batch, and records their reset into `commands`.
    pub(crate) fn prepare(
        gpu: &Arc<Gpu>,
        batch: &Batch,
        commands: vk::CommandBuffer,
    ) -> Result<Option<Self>> {
        if !batch.timed || valid_bits(gpu) == 0 {
            return Ok(None);
        }
        let count =
            2 * batch.commands.iter().filter(|c| !matches!(c, Command::Barrier(_))).count() as u32;
        let info = vk::QueryPoolCreateInfo::default()
            .query_type(vk::QueryType::TIMESTAMP)
            .query_count(count.max(1));
        // SAFETY: the count is not zero.
        let pool = gpu.create_object("vkCreateQueryPool", |device, callbacks| unsafe {
            device.create_query_pool(&info, callbacks)
        })?;
        // SAFETY: the command buffer is recording.
        unsafe { gpu.device.cmd_reset_query_pool(commands, *pool, 0, count) };
        Ok(Some(Self { pool, count }))
    }

    /// Reads the times of a complete batch. The anchor is set once, so that differences hold.
    pub(crate) fn read(
        this: Option<&Self>,
        gpu: &Gpu,
        batch: &Batch,
        anchor: &mut Option<Anchor>,
    ) -> Result<Vec<Range<u64>>> {
        let this =
            this.ok_or_else(|| Error::Unsupported("the device's queue has no timestamps".into()))?;
        let mut ticks = vec![0_u64; this.count as usize];
        let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
        // SAFETY: the batch wrote every query.
        gpu.call("vkGetQueryPoolResults", |device| unsafe {
            device.get_query_pool_results(*this.pool, 0, &mut ticks, flags)
        })?;

        let anchor = *anchor.get_or_insert_with(|| {
            // Without calibration the batch is taken to have just ended, so times lag a little.
            let ticks = device_time(gpu).or(ticks.last().copied()).unwrap_or(0);
            Anchor { ticks, host_ns: monotonic_ns() }
        });
        let (unused, period) = (64 - valid_bits(gpu), f64::from(gpu.limits().timestamp_period));
        // A counter may wrap within an hour, so the host's clock says which round it is in.
        let expected = (monotonic_ns().saturating_sub(anchor.host_ns) as f64 / period) as u64;
        let mut times = ticks.into_iter().map(|ticks| {
            let beyond = ticks.wrapping_sub(anchor.ticks).wrapping_sub(expected);
            let since = (expected as i64).wrapping_add((beyond << unused) as i64 >> unused);
            anchor.host_ns.saturating_add_signed((since as f64 * period) as i64)
        });
        let span = |command: &Command| match command {
            Command::Barrier(_) => 0..0,
            _ => times.next().unwrap_or(0)..times.next().unwrap_or(0),
        };
        Ok(batch.commands.iter().map(span).collect())
    }
}

fn device_time(gpu: &Gpu) -> Option<u64> {
    let info = [vk::CalibratedTimestampInfoEXT::default().time_domain(vk::TimeDomainEXT::DEVICE)];
    // SAFETY: the extension is enabled, and every device with it has its own time domain.
    let (times, _) = unsafe { gpu.calibration.as_ref()?.get_calibrated_timestamps(&info) }.ok()?;
    times.first().copied()
}
