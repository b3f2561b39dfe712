// The least Vulkan that runs one kernel and copies. The process's exit frees it all.
#pragma once

#include <vulkan/vulkan.h>

#include "worker.h"

namespace bench {

class BareVulkan {
public:
    static constexpr VkMemoryPropertyFlags on_device = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    static constexpr VkMemoryPropertyFlags on_host = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
                                                     VK_MEMORY_PROPERTY_HOST_COHERENT_BIT |
                                                     VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

    struct Buffer {
        VkBuffer handle;
        VkDeviceAddress address;
        void *mapped;  // Null unless the memory is on the host.
    };
    enum class Wait { spin, block };

    BareVulkan();
    Buffer allocate(size_t bytes, VkMemoryPropertyFlags properties);

    // Replaces the command buffer's contents with the commands that `commands` issues.
    void record(const Action &commands);
    void bind_kernel();
    // Sets 1024 floats at `target` to 1 + `factor` times those at `source`.
    void launch(VkDeviceAddress source, VkDeviceAddress target, float factor);
    void kernel_barrier();
    void full_barrier();
    void copy(const Buffer &source, const Buffer &target, size_t bytes);

    // Submits what was recorded, and waits for it.
    void run(Wait wait = Wait::spin);

private:
    void open_device();
    void create_kernel();

    VkPhysicalDevice physical_device;
    VkDevice device;
    uint32_t queue_family = 0;
    VkQueue queue;
    VkPipelineLayout layout;
    VkPipeline pipeline;
    VkCommandPool pool;
    VkCommandBuffer command_buffer;
    VkFence fence;
};

}  // namespace bench
