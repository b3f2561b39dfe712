// Runs a pipeline on the application's own Vulkan device, and shares a buffer each way.
#include "application.h"

#include "HalideBuffer.h"
#include "HalideRuntimeVulkan.h"
#include "brighten.h"
#include "maar_halide.h"

static Application *app;

// Defining these two is all it takes. Maar touches the queue only between them.
int halide_vulkan_acquire_context(void *, halide_vulkan_memory_allocator **, VkInstance *instance,
                                  VkDevice *device, VkPhysicalDevice *physical_device, VkQueue *queue,
                                  uint32_t *family, VkDebugUtilsMessengerEXT *, bool) {
    app->queue_lock.lock();
    *instance = app->instance;
    *device = app->device;
    *physical_device = app->physical_device;
    *queue = app->queue;
    *family = app->family;
    return 0;
}

int halide_vulkan_release_context(void *, VkInstance, VkDevice, VkQueue, VkDebugUtilsMessengerEXT) {
    app->queue_lock.unlock();
    return 0;
}

int main() {
    const int count = 1000;
    Application application;
    app = &application;
    MappedBuffer input = create_buffer(app->physical_device, app->device, count);
    MappedBuffer output = create_buffer(app->physical_device, app->device, count);

    // In: the application's command fills its own buffer with 1.5, and Halide reads it there.
    app->submit([&](VkCommandBuffer commands) {
        vkCmdFillBuffer(commands, input.buffer, 0, VK_WHOLE_SIZE, 0x3FC00000);
    });
    Halide::Runtime::Buffer<float> source(nullptr, count), result(count);
    CHECK(source.device_wrap_native(halide_vulkan_device_interface(), (uint64_t)input.buffer));
    CHECK(brighten(source, 4.f, result));

    // Out: the pipeline's work is on the queue now, so the application's next command sees it.
    VkBuffer shared = (VkBuffer)halide_vulkan_get_vk_buffer(nullptr, result);
    app->submit([&](VkCommandBuffer commands) {
        VkBufferCopy all{0, 0, count * sizeof(float)};
        vkCmdCopyBuffer(commands, shared, output.buffer, 1, &all);
    });
    app->wait();
    std::printf("%g %g\n", output.values[0], output.values[count - 1]);

    // Maar lets go of the device here, and destroys only what it made.
    CHECK(source.device_detach_native());
    CHECK(result.device_free());
    halide_device_release(nullptr, halide_vulkan_device_interface());
    destroy_buffer(app->device, input);
    destroy_buffer(app->device, output);
}
