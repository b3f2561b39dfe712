// Ahead-of-time pipelines on devices of the application's own.
#include "application.h"

#include "images.h"

#include <atomic>
#include <thread>

// Each thread has its own device. One lock covers them all, as a copy between two needs.
static thread_local Application *app;
static std::mutex lock;
static std::atomic<long long> submits_at_release;
static bool watch_submits;

int halide_vulkan_acquire_context(void *, halide_vulkan_memory_allocator **, VkInstance *instance,
                                  VkDevice *device, VkPhysicalDevice *physical_device, VkQueue *queue,
                                  uint32_t *family, VkDebugUtilsMessengerEXT *, bool) {
    lock.lock();
    if (app == nullptr) {
        return -77;
    }
    EXPECT(!watch_submits || counter("submits") == submits_at_release);
    *instance = app->instance, *device = app->device, *physical_device = app->physical_device;
    *queue = app->queue, *family = app->family;
    return 0;
}

int halide_vulkan_release_context(void *, VkInstance, VkDevice device, VkQueue, VkDebugUtilsMessengerEXT) {
    EXPECT(device == (app ? app->device : nullptr));
    if (watch_submits) {
        submits_at_release = counter("submits");
    }
    lock.unlock();
    return 0;
}

CASE(work_is_submitted_inside_the_lock_and_before_the_pipeline_returns) {
    Application application;
    app = &application;
    watch_submits = true;
    Image source = ramp(), result = blank();
    for (int i = 0; i < 3; i++) {
        const long long before = counter("submits");
        EXPECT(chain(source, result) == 0 && counter("submits") > before);
        EXPECT(i == 0 || counter("submits") == before + 1);
        usleep(20000);
    }
    EXPECT(is_scaled_ramp(result));
    // The device goes before the buffers do, so their destructors must not ask for it.
    halide_device_release(nullptr, vulkan());
    EXPECT(counter("module_uses") == 0);
    app = nullptr;
}

CASE(swaps_keep_the_device_and_a_wrapped_buffer_while_another_thread_launches) {
    Application application;
    app = &application;
    MappedBuffer memory = create_buffer(app->physical_device, app->device, 19 * 13);
    Image mapped((int *)memory.values, 19, 13), wrapped(nullptr, 19, 13), source = ramp();
    EXPECT(halide_vulkan_wrap_vk_buffer(nullptr, wrapped, (uint64_t)memory.buffer) == 0);
    std::atomic<int> swaps{0};
    std::thread swapper([&] {
        MaarError error;
        for (; swaps < 5; swaps++) EXPECT(maar_swap("vulkan", &error) == MAAR_OK || !puts(error.message));
    });
    for (int after = 0; after < 2; after += swaps == 5) {
        mapped.fill(-1);
        EXPECT(scale(source, wrapped) == 0 && wrapped.device_sync() == 0 && is_scaled_ramp(mapped));
    }
    swapper.join();
    EXPECT(counter("compilations") == 1 && halide_vulkan_detach_vk_buffer(nullptr, wrapped) == 0);
    destroy_buffer(app->device, memory);
    halide_device_release(nullptr, vulkan());
    EXPECT(counter("module_uses") == 0);
}

CASE(a_pipeline_writes_into_a_crop_of_a_wrapped_buffer) {
    Application application;
    app = &application;
    MappedBuffer memory = create_buffer(app->physical_device, app->device, 19 * 13);
    Image mapped((int *)memory.values, 19, 13), wrapped(nullptr, 19, 13), source = ramp();
    mapped.fill(-1);
    EXPECT(halide_vulkan_wrap_vk_buffer(nullptr, wrapped, (uint64_t)memory.buffer) == 0);
    EXPECT(halide_vulkan_wrap_vk_buffer(nullptr, wrapped, (uint64_t)memory.buffer) != 0 && said("already"));
    EXPECT(halide_vulkan_get_vk_buffer(nullptr, wrapped) == (uintptr_t)memory.buffer);
    halide_dimension_t shape[] = {{1, 18, 1}, {0, 13, 19}};
    Image crop(nullptr, 2, shape);
    EXPECT(halide_device_crop(nullptr, wrapped, crop) == 0 && scale(source, crop) == 0);
    EXPECT(halide_device_release_crop(nullptr, crop) == 0 && halide_vulkan_detach_vk_buffer(nullptr, wrapped) == 0);
    Image written = mapped.cropped(0, 1, 18);
    EXPECT(is_scaled_ramp(written) && mapped.sliced(0, 0).all_equal(-1));
    destroy_buffer(app->device, memory);
    halide_device_release(nullptr, vulkan());
}

CASE(a_wrapped_buffer_is_detached_after_its_device_was_released) {
    Application application;
    app = &application;
    MappedBuffer memory = create_buffer(app->physical_device, app->device, 19 * 13);
    Image wrapped(nullptr, 19, 13);
    EXPECT(halide_vulkan_wrap_vk_buffer(nullptr, wrapped, (uint64_t)memory.buffer) == 0);
    halide_device_release(nullptr, vulkan());
    destroy_buffer(app->device, memory);
    app = nullptr;
    EXPECT(halide_vulkan_detach_vk_buffer(nullptr, wrapped) == 0 && !wrapped.has_device_allocation());
}

CASE(buffers_copy_between_two_logical_devices) {
    Application first, second;
    app = &first;
    Image source = ramp(), result(nullptr, 19, 13), moved(nullptr, 19, 13), fetched = blank();
    EXPECT(result.device_malloc(vulkan()) == 0 && scale(source, result) == 0);
    std::thread([&] {
        app = &second;
        EXPECT(works(7) && halide_buffer_copy(nullptr, result, vulkan(), moved) == 0);
    }).join();
    halide_device_release(nullptr, vulkan());
    app = &second;
    EXPECT(halide_buffer_copy(nullptr, moved, nullptr, fetched) == 0 && is_scaled_ramp(fetched));
    halide_device_release(nullptr, vulkan());
    EXPECT(counter("module_uses") == 0);
}

CASE(a_failure_to_acquire_is_reported_with_its_code) {
    EXPECT(!works() && said("acquire_context") && said("-77") && lock.try_lock());
}

int main(int argc, char **argv) {
    collect_errors();
    return run_case(argc, argv);
}
