// A library that lends its device to the pipelines of the process that loads it.
#include "application.h"

#include "HalideRuntimeVulkan.h"

static Application *app = new Application;
static int acquisitions;

int halide_vulkan_acquire_context(void *, halide_vulkan_memory_allocator **, VkInstance *instance,
                                  VkDevice *device, VkPhysicalDevice *physical_device, VkQueue *queue,
                                  uint32_t *family, VkDebugUtilsMessengerEXT *, bool) {
    app->queue_lock.lock();
    acquisitions++;
    *instance = app->instance, *device = app->device, *physical_device = app->physical_device;
    *queue = app->queue, *family = app->family;
    return 0;
}

int halide_vulkan_release_context(void *, VkInstance, VkDevice, VkQueue, VkDebugUtilsMessengerEXT) {
    app->queue_lock.unlock();
    return 0;
}

// The validation layer reports whatever Maar leaves on the device.
extern "C" int finish() {
    halide_vulkan_device_interface()->device_release(nullptr, halide_vulkan_device_interface());
    delete app;
    return acquisitions;
}
