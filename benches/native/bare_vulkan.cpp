#include "bare_vulkan.h"

#include <algorithm>

#include "floor_spirv.h"

#define CHECK(call) check(call, #call)

namespace bench {
namespace {

struct Arguments {
    VkDeviceAddress source, target;
    float factor;
};

void check(VkResult result, const char *call) {
    if (result < 0) require(false, std::string(call) + " returned " + std::to_string(result));
}

bool is_discrete(VkPhysicalDevice device) {
    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(device, &properties);
    return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

}  // namespace

BareVulkan::BareVulkan() {
    open_device();
    create_kernel();

    VkCommandPoolCreateInfo pool_info{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};
    pool_info.queueFamilyIndex = queue_family;
    CHECK(vkCreateCommandPool(device, &pool_info, nullptr, &pool));
    VkCommandBufferAllocateInfo buffer_info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO};
    buffer_info.commandPool = pool;
    buffer_info.commandBufferCount = 1;
    CHECK(vkAllocateCommandBuffers(device, &buffer_info, &command_buffer));
    const VkFenceCreateInfo fence_info{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    CHECK(vkCreateFence(device, &fence_info, nullptr, &fence));
}

void BareVulkan::open_device() {
    VkApplicationInfo application{VK_STRUCTURE_TYPE_APPLICATION_INFO};
    application.apiVersion = VK_API_VERSION_1_2;
    VkInstanceCreateInfo instance_info{VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO};
    instance_info.pApplicationInfo = &application;
    VkInstance instance;
    CHECK(vkCreateInstance(&instance_info, nullptr, &instance));

    VkPhysicalDevice devices[16];
    uint32_t count = std::size(devices);
    CHECK(vkEnumeratePhysicalDevices(instance, &count, devices));
    require(count > 0, "there is no Vulkan device");
    const auto discrete = std::find_if(devices, devices + count, is_discrete);
    physical_device = discrete == devices + count ? devices[0] : *discrete;

    VkQueueFamilyProperties families[16];
    count = std::size(families);
    vkGetPhysicalDeviceQueueFamilyProperties(physical_device, &count, families);
    while (queue_family < count && !(families[queue_family].queueFlags & VK_QUEUE_COMPUTE_BIT)) {
        queue_family++;
    }
    require(queue_family < count, "the device has no compute queue");

    const float priority = 1;
    VkDeviceQueueCreateInfo queue_info{VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO};
    queue_info.queueFamilyIndex = queue_family;
    queue_info.queueCount = 1;
    queue_info.pQueuePriorities = &priority;
    VkPhysicalDeviceVulkan12Features features{};
    features.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES;
    features.bufferDeviceAddress = VK_TRUE;
    VkDeviceCreateInfo device_info{VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &features};
    device_info.queueCreateInfoCount = 1;
    device_info.pQueueCreateInfos = &queue_info;
    CHECK(vkCreateDevice(physical_device, &device_info, nullptr, &device));
    vkGetDeviceQueue(device, queue_family, 0, &queue);
}

void BareVulkan::create_kernel() {
    const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(Arguments)};
    VkPipelineLayoutCreateInfo layout_info{VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO};
    layout_info.pushConstantRangeCount = 1;
    layout_info.pPushConstantRanges = &range;
    CHECK(vkCreatePipelineLayout(device, &layout_info, nullptr, &layout));

    VkShaderModuleCreateInfo module_info{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO};
    module_info.codeSize = sizeof floor_spirv;
    module_info.pCode = floor_spirv;
    VkComputePipelineCreateInfo info{VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO};
    info.layout = layout;
    info.stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO;
    info.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT;
    info.stage.pName = "main";
    CHECK(vkCreateShaderModule(device, &module_info, nullptr, &info.stage.module));
    CHECK(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline));
}

BareVulkan::Buffer BareVulkan::allocate(size_t bytes, VkMemoryPropertyFlags properties) {
    Buffer buffer{};
    VkBufferCreateInfo info{VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO};
    info.size = bytes;
    info.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    CHECK(vkCreateBuffer(device, &info, nullptr, &buffer.handle));

    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device, buffer.handle, &needs);
    VkPhysicalDeviceMemoryProperties memories;
    vkGetPhysicalDeviceMemoryProperties(physical_device, &memories);
    const auto fits = [&](uint32_t type) {
        return (needs.memoryTypeBits >> type & 1) &&
               (memories.memoryTypes[type].propertyFlags & properties) == properties;
    };
    uint32_t type = 0;
    while (type < memories.memoryTypeCount && !fits(type)) type++;
    require(type < memories.memoryTypeCount, "the device has no such memory");

    VkMemoryAllocateFlagsInfo flags{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO};
    flags.flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT;
    const VkMemoryAllocateInfo request{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                                       type};
    VkDeviceMemory memory;
    CHECK(vkAllocateMemory(device, &request, nullptr, &memory));
    CHECK(vkBindBufferMemory(device, buffer.handle, memory, 0));
    if (properties & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT) {
        CHECK(vkMapMemory(device, memory, 0, bytes, 0, &buffer.mapped));
    }
    const VkBufferDeviceAddressInfo address{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr,
                                            buffer.handle};
    buffer.address = vkGetBufferDeviceAddress(device, &address);
    return buffer;
}

void BareVulkan::record(const Action &commands) {
    CHECK(vkResetCommandPool(device, pool, 0));
    const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    CHECK(vkBeginCommandBuffer(command_buffer, &info));
    commands();
    CHECK(vkEndCommandBuffer(command_buffer));
}

void BareVulkan::bind_kernel() {
    vkCmdBindPipeline(command_buffer, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
}

void BareVulkan::launch(VkDeviceAddress source, VkDeviceAddress target, float factor) {
    const Arguments arguments{source, target, factor};
    vkCmdPushConstants(command_buffer, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof arguments,
                       &arguments);
    vkCmdDispatch(command_buffer, 8, 1, 1);
}

void BareVulkan::kernel_barrier() {
    const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                  VK_ACCESS_SHADER_WRITE_BIT,
                                  VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    vkCmdPipelineBarrier(command_buffer, stage, stage, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

void BareVulkan::full_barrier() {
    const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                  VK_ACCESS_MEMORY_WRITE_BIT,
                                  VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
    const VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    vkCmdPipelineBarrier(command_buffer, all, all | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0,
                         nullptr, 0, nullptr);
}

void BareVulkan::copy(const Buffer &source, const Buffer &target, size_t bytes) {
    const VkBufferCopy region{0, 0, bytes};
    vkCmdCopyBuffer(command_buffer, source.handle, target.handle, 1, &region);
}

void BareVulkan::run(Wait wait) {
    VkSubmitInfo submit{VK_STRUCTURE_TYPE_SUBMIT_INFO};
    submit.commandBufferCount = 1;
    submit.pCommandBuffers = &command_buffer;
    CHECK(vkQueueSubmit(queue, 1, &submit, fence));
    if (wait == Wait::block) CHECK(vkWaitForFences(device, 1, &fence, VK_TRUE, UINT64_MAX));
    VkResult status;
    while ((status = vkGetFenceStatus(device, fence)) == VK_NOT_READY) {}
    check(status, "vkGetFenceStatus");
    CHECK(vkResetFences(device, 1, &fence));
}

}  // namespace bench
