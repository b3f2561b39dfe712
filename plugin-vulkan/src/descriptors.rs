//! Descriptor sets for one command buffer, where descriptors can't be pushed.

use crate::gpu::{Gpu, Owned};
use ash::vk;
use maar_plugin_core::Result;
use std::sync::Arc;

/// A pool has room for this many sets and as many descriptors, or for one larger set.
const POOL_SIZE: u32 = 1024;

struct Pool {
    handle: Owned<vk::DescriptorPool>,
    size: u32,
    used: u32,
}

#[derive(Default)]
pub(crate) struct DescriptorPools(Vec<Pool>);

impl DescriptorPools {
    /// Frees every set. The device must have finished with them.
    pub(crate) fn reset(&mut self, gpu: &Gpu) -> Result<()> {
        for pool in self.0.iter_mut().filter(|pool| pool.used > 0) {
            // SAFETY: their command buffer is complete.
            gpu.call("vkResetDescriptorPool", |device| unsafe {
                device.reset_descriptor_pool(*pool.handle, Default::default())
            })?;
            pool.used = 0;
        }
        Ok(())
    }

    pub(crate) fn allocate(
        &mut self,
        gpu: &Arc<Gpu>,
        layout: vk::DescriptorSetLayout,
        descriptors: u32,
    ) -> Result<vk::DescriptorSet> {
        let found = self.0.iter().position(|pool| pool.used + descriptors <= pool.size);
        if found.is_none() {
            let size = POOL_SIZE.max(descriptors);
            let sizes = [vk::DescriptorPoolSize {
                ty: vk::DescriptorType::STORAGE_BUFFER,
                descriptor_count: size,
            }];
            let info = vk::DescriptorPoolCreateInfo::default().max_sets(size).pool_sizes(&sizes);
            // SAFETY: the sizes are not zero.
            let handle = gpu
                .create_object("vkCreateDescriptorPool", |device, callbacks| unsafe {
                    device.create_descriptor_pool(&info, callbacks)
                })?;
            self.0.push(Pool { handle, size, used: 0 });
        }
        let index = found.unwrap_or(self.0.len() - 1);
        let pool = &mut self.0[index];
        pool.used += descriptors;
        let layouts = [layout];
        let info = vk::DescriptorSetAllocateInfo::default()
            .descriptor_pool(*pool.handle)
            .set_layouts(&layouts);
        let mut set = vk::DescriptorSet::null();
        // SAFETY: the pool has room, and `set` takes the one result. ash's wrapper would allocate.
        gpu.call("vkAllocateDescriptorSets", |device| unsafe {
            (device.fp_v1_0().allocate_descriptor_sets)(device.handle(), &info, &mut set)
                .result_with_success(set)
        })
    }
}
