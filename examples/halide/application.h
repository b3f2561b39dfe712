// The little that an application needs to have a Vulkan device and buffers of its own.
#pragma once

#include <vulkan/vulkan.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <vector>

inline void check(int status, const char *what) {
    if (status != 0) {
        std::fprintf(stderr, "%s failed with %d\n", what, status);
        std::exit(1);
    }
}
#define CHECK(call) check(call, #call)

// A buffer of floats that the CPU can reach too.
struct MappedBuffer {
    VkBuffer buffer;
    VkDeviceMemory memory;
    float *values;
};

inline MappedBuffer create_buffer(VkPhysicalDevice physical_device, VkDevice device, size_t floats) {
    MappedBuffer made;
    VkBufferCreateInfo buffer_info{VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO};
    buffer_info.size = floats * sizeof(float);
    buffer_info.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                        VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    CHECK(vkCreateBuffer(device, &buffer_info, nullptr, &made.buffer));

    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device, made.buffer, &needs);
    VkPhysicalDeviceMemoryProperties offers;
    vkGetPhysicalDeviceMemoryProperties(physical_device, &offers);
    // Every device has such a type.
    const auto wanted = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    uint32_t type = 0;
    while (!(needs.memoryTypeBits >> type & 1) || (~offers.memoryTypes[type].propertyFlags & wanted)) {
        type++;
    }
    VkMemoryAllocateInfo memory_info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size, type};
    CHECK(vkAllocateMemory(device, &memory_info, nullptr, &made.memory));
    CHECK(vkBindBufferMemory(device, made.buffer, made.memory, 0));
    CHECK(vkMapMemory(device, made.memory, 0, VK_WHOLE_SIZE, 0, (void **)&made.values));
    return made;
}

inline void destroy_buffer(VkDevice device, const MappedBuffer &made) {
    vkDestroyBuffer(device, made.buffer, nullptr);
    vkFreeMemory(device, made.memory, nullptr);
}

struct Application {
    VkInstance instance;
    VkPhysicalDevice physical_device;
    VkDevice device;
    VkQueue queue;
    uint32_t family = 0;
    VkCommandPool pool;
    // Vulkan lets one thread at a time use a queue.
    std::mutex queue_lock;

    Application() {
        VkApplicationInfo about{VK_STRUCTURE_TYPE_APPLICATION_INFO};
        about.apiVersion = VK_API_VERSION_1_1;
        VkInstanceCreateInfo instance_info{VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO};
        instance_info.pApplicationInfo = &about;
        CHECK(vkCreateInstance(&instance_info, nullptr, &instance));
        uint32_t count = 1;
        CHECK(vkEnumeratePhysicalDevices(instance, &count, &physical_device) < 0 || count == 0);

        std::vector<VkQueueFamilyProperties> families(count = 16);
        vkGetPhysicalDeviceQueueFamilyProperties(physical_device, &count, families.data());
        while (!(families.at(family).queueFlags & VK_QUEUE_COMPUTE_BIT)) {
            family++;
        }
        const float priority = 1;
        VkDeviceQueueCreateInfo queue_info{
            VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, family, 1, &priority};
        VkDeviceCreateInfo device_info{VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, nullptr, 0, 1, &queue_info};
        CHECK(vkCreateDevice(physical_device, &device_info, nullptr, &device));
        vkGetDeviceQueue(device, family, 0, &queue);
        VkCommandPoolCreateInfo pool_info{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0, family};
        CHECK(vkCreateCommandPool(device, &pool_info, nullptr, &pool));
    }

    ~Application() {
        vkDestroyCommandPool(device, pool, nullptr);
        vkDestroyDevice(device, nullptr);
        vkDestroyInstance(instance, nullptr);
    }

    // Submits the commands that `record` records, and doesn't wait for them.
    template <class Record> void submit(Record record) {
        std::lock_guard<std::mutex> held(queue_lock);
        VkCommandBufferAllocateInfo allocation{
            VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
        VkCommandBuffer commands;
        CHECK(vkAllocateCommandBuffers(device, &allocation, &commands));
        VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
        CHECK(vkBeginCommandBuffer(commands, &begin));
        record(commands);
        VkMemoryBarrier to_host{
            VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_TRANSFER_WRITE_BIT, VK_ACCESS_HOST_READ_BIT};
        vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                             &to_host, 0, nullptr, 0, nullptr);
        CHECK(vkEndCommandBuffer(commands));
        VkSubmitInfo submission{VK_STRUCTURE_TYPE_SUBMIT_INFO};
        submission.commandBufferCount = 1;
        submission.pCommandBuffers = &commands;
        CHECK(vkQueueSubmit(queue, 1, &submission, VK_NULL_HANDLE));
    }

    void wait() {
        std::lock_guard<std::mutex> held(queue_lock);
        CHECK(vkQueueWaitIdle(queue));
    }
};
