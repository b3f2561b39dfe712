// Ahead-of-time pipelines on Maar's own device.
#include "application.h"

#include "debugged.h"
#include "images.h"
#include "profiled.h"
#include "strips.h"

#include <algorithm>
#include <atomic>
#include <fstream>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

static thread_local long heap_allocations;
extern "C" void *__libc_malloc(size_t);
extern "C" void *malloc(size_t bytes) {
    heap_allocations++;
    return __libc_malloc(bytes);
}

// The kernels of the last pipeline, as it handed them over.
static std::string container;
extern "C" int __real_halide_vulkan_initialize_kernels(void *, void **, const char *, int);
extern "C" int __wrap_halide_vulkan_initialize_kernels(void *context, void **state, const char *source, int size) {
    if (*state == nullptr && container.empty()) {
        container.assign(source, size);
    }
    return __real_halide_vulkan_initialize_kernels(context, state, source, size);
}

CASE(launches_are_batched_across_calls_and_compiled_once) {
    Image source = ramp(), result = blank();
    for (int i = 0; i < 500; i++) {
        EXPECT(scale(source, result) == 0);
    }
    EXPECT(is_scaled_ramp(result));
    EXPECT(counter("dispatches") == 500 && counter("submits") < 250 && counter("compilations") == 1);
    EXPECT(counter("uploaded_bytes") == (long long)source.size_in_bytes());
}

CASE(steady_calls_make_no_heap_allocation) {
    // The pipeline's own allocations don't count.
    halide_set_custom_malloc([](void *, size_t bytes) { return aligned_alloc(128, (bytes / 128 + 1) * 128); });
    halide_set_custom_free([](void *, void *memory) { free(memory); });
    Image source = ramp(), result = blank(), spare = blank();
    auto allocations_in = [&](int calls) {
        const long before = heap_allocations;
        for (int i = 0; i < calls; i++) {
            EXPECT(chain(source, result) == 0);
            EXPECT(spare.device_malloc(vulkan()) == 0 && halide_device_free(nullptr, spare) == 0);
        }
        return heap_allocations - before;
    };
    allocations_in(2000);
    // A vector that reaches a new size is not a cost of each call.
    EXPECT(allocations_in(2000) < 20);
}

// A buffer with its dimensions in any order and direction, and gaps between them.
struct Scattered {
    std::vector<int16_t> memory;
    Halide::Runtime::Buffer<int16_t> buffer;

    Scattered(std::mt19937 &random, int dimensions) {
        std::vector<halide_dimension_t> shape(dimensions);
        std::vector<int> order(dimensions);
        std::iota(order.begin(), order.end(), 0);
        std::shuffle(order.begin(), order.end(), random);
        int size = 1, origin = 0;
        for (int d : order) {
            const int extent = dimensions > 6 ? 1 + (d % 3 == 0) : 1 + random() % 4;
            const int stride = size + (random() % 3 == 0), flipped = random() % 4 == 0;
            shape[d] = {dimensions <= 6 && random() % 4 == 0, extent, flipped ? -stride : stride};
            origin += flipped * stride * (extent - 1);
            size = stride * extent;
        }
        memory.resize(size);
        std::generate(memory.begin(), memory.end(), std::ref(random));
        buffer = Halide::Runtime::Buffer<int16_t>(memory.data() + origin, shape);
        buffer.set_host_dirty();
    }

    // Leaves the elements on the device alone.
    void move_to_device() {
        EXPECT(buffer.copy_to_device(vulkan()) == 0);
        buffer.fill(0);
        buffer.set_host_dirty(false);
        buffer.set_device_dirty();
    }
};

CASE(buffer_copy_matches_a_model_in_all_four_directions) {
    std::mt19937 random(1);
    for (int round = 0; round < 400; round++) {
        const int dimensions = round % 50 == 49 ? 20 : round % 7;
        Scattered from(random, dimensions), to(random, dimensions);
        std::vector<int16_t> want = to.memory;
        to.buffer.for_each_element([&](const int *at) {
            bool shared = true;
            for (int d = 0; d < dimensions; d++) {
                shared &= at[d] >= from.buffer.dim(d).min() && at[d] <= from.buffer.dim(d).max();
            }
            if (shared) {
                want[&to.buffer(at) - to.memory.data()] = from.buffer(at);
            }
        });
        for (Scattered *side : {&from, &to}) {
            if (random() % 2) {
                side->move_to_device();
            }
        }
        const auto *target = random() % 2 ? vulkan() : nullptr;
        EXPECT(vulkan()->buffer_copy(nullptr, from.buffer, target, to.buffer) == 0);
        EXPECT(to.buffer.device_dirty() == (target != nullptr) && to.buffer.copy_to_host() == 0);
        EXPECT(to.memory == want);
    }
    EXPECT(counter("downloaded_bytes") > 0 && counter("live_buffers") == 0);
}

CASE(a_senseless_copy_is_refused_with_halides_code) {
    Image flat(4), source = ramp();
    EXPECT(halide_buffer_copy(nullptr, source, vulkan(), flat) != 0);
    EXPECT(vulkan()->buffer_copy(nullptr, source, vulkan(), flat) != 0 && said("2 dimensions"));
    EXPECT(vulkan()->copy_to_host(nullptr, nullptr) == halide_error_code_buffer_is_null && said("null"));
    EXPECT(vulkan()->buffer_copy(nullptr, source, nullptr, Image(nullptr, 2, 2)) == halide_error_code_host_is_null);
    flat.raw_buffer()->flags = halide_buffer_flag_host_dirty | halide_buffer_flag_device_dirty;
    EXPECT(vulkan()->copy_to_host(nullptr, flat) == halide_error_code_host_and_device_dirty);
    flat.set_device_dirty(false);
    EXPECT(works());
}

CASE(the_host_side_of_a_double_allocation_comes_from_halide_malloc) {
    static int live;
    halide_set_custom_malloc([](void *context, size_t bytes) { return live++, halide_default_malloc(context, bytes); });
    halide_set_custom_free([](void *context, void *memory) { live--, halide_default_free(context, memory); });
    Image source = ramp(), result(nullptr, 19, 13);
    EXPECT(result.device_and_host_malloc(vulkan()) == 0 && live == 1);
    EXPECT(scale(source, result) == 0 && is_scaled_ramp(result));
    EXPECT(result.device_and_host_free(vulkan()) == 0 && live == 0 && counter("live_buffers") == 1);
}

CASE(a_release_gives_everything_back_and_more_work_follows) {
    EXPECT(!halide_vulkan_is_initialized());
    for (int round = 0; round < 2; round++) {
        EXPECT(works(round) && halide_vulkan_is_initialized() && counter("module_uses") > 0);
        halide_device_release(nullptr, vulkan());
        EXPECT(!halide_vulkan_is_initialized() && counter("module_uses") == 0 && counter("pooled_bytes") == 0);
    }
}

CASE(buffers_that_outlive_a_release_keep_their_contents) {
    Image source = ramp(), result = blank();
    EXPECT(scale(source, result) == 0);
    halide_device_release(nullptr, vulkan());
    EXPECT(!halide_vulkan_is_initialized() && is_scaled_ramp(result));
    EXPECT(source.device_free() == 0 && counter("module_uses") > 0);
    EXPECT(result.device_free() == 0 && counter("module_uses") == 0);
    EXPECT(works());
}

CASE(freed_memory_is_kept_only_while_reuse_is_on) {
    auto kept_after_free = [] {
        Image large(4096, 4096);
        EXPECT(large.device_malloc(vulkan()) == 0 && large.device_free() == 0);
        return counter("pooled_bytes");
    };
    EXPECT(kept_after_free() >= 64 << 20);
    EXPECT(halide_vulkan_release_unused_device_allocations(nullptr) == 0 && counter("pooled_bytes") == 0);
    EXPECT(kept_after_free() >= 64 << 20);
    EXPECT(halide_reuse_device_allocations(nullptr, false) == 0 && counter("pooled_bytes") == 0);
    EXPECT(kept_after_free() == 0 && works());
}

CASE(freed_memory_comes_back_cleared_and_not_while_a_crop_holds_it) {
    Image source = ramp(), result = blank();
    for (int i = 0; i < 50; i++) {
        EXPECT(chain(source, result) == 0 && Image(5, 5).device_malloc(vulkan()) == 0);
    }
    EXPECT(is_scaled_ramp(result) && counter("allocations") == 102 && counter("live_buffers") == 2);

    Image next = blank();
    EXPECT(result.device_free() == 0 && next.device_malloc(vulkan()) == 0);
    next.set_device_dirty();
    EXPECT(next.copy_to_host() == 0 && next.all_equal(0));

    // By Halide's C interface, a crop can outlive its parent.
    Image parent = ramp(), crop = blank(), other(nullptr, 19, 13);
    EXPECT(parent.copy_to_device(vulkan()) == 0 && halide_device_crop(nullptr, parent, crop) == 0);
    EXPECT(parent.device_free() == 0 && scale(source, next) == 0);
    EXPECT(halide_buffer_copy(nullptr, next, vulkan(), other) == 0 && scale(crop, next) == 0);
    EXPECT(is_scaled_ramp(next) && halide_device_release_crop(nullptr, crop) == 0);
}

CASE(while_recording_even_a_buffer_with_no_host_side_starts_as_zeros) {
    Image source = ramp(), seen = blank();
    for (int round = 0; round < 3; round++) {
        Image on_device(nullptr, 19, 13);
        EXPECT(round != 1 || maar_start_recording("zeros.trace", nullptr) == MAAR_OK);
        EXPECT(on_device.device_malloc(vulkan()) == 0);
        EXPECT(halide_buffer_copy(nullptr, on_device, nullptr, seen) == 0);
        EXPECT(round == 0 || seen.all_equal(0));
        EXPECT(halide_buffer_copy(nullptr, source, vulkan(), on_device) == 0 && on_device.device_sync() == 0);
    }
    EXPECT(maar_stop_recording(nullptr) == MAAR_OK);
}

CASE(the_profile_and_debug_targets_work) {
    Image source = ramp(), first = blank(), second = blank();
    EXPECT(profiled(source, first) == 0 && counter("submits") >= 2 && is_scaled_ramp(first));
    EXPECT(debugged(source, second) == 0 && is_scaled_ramp(second));
}

CASE(threads_work_while_another_releases_the_device) {
    std::vector<std::thread> threads;
    for (int t = 0; t < 8; t++) {
        threads.emplace_back([t] {
            for (int i = 0; i < 30; i++) {
                EXPECT(works(1000 * t + i));
                if (t == 0 && i % 10 == 0) {
                    halide_device_release(nullptr, vulkan());
                }
            }
        });
    }
    for (auto &thread : threads) {
        thread.join();
    }
    EXPECT(counter("dispatches") == 8 * 30 * 2 && counter("live_buffers") == 0);
}

CASE(a_lost_device_names_its_kernels_and_a_release_starts_afresh) {
    setenv("MAAR_FAULT_LOSE", "1", 1);
    Image source = ramp(), result = blank();
    EXPECT(chain(source, result) != 0 || result.copy_to_host() != 0);
    EXPECT(said("lost") && said("times"));
    EXPECT(!works() && said("lost"));
    unsetenv("MAAR_FAULT_LOSE");
    halide_device_release(nullptr, vulkan());
    EXPECT(works());
    EXPECT(scale(source, result) != 0 && said("released"));
    EXPECT(source.device_free() == 0 && result.device_free() == 0);
    source.set_host_dirty();
    EXPECT(scale(source, result) == 0 && is_scaled_ramp(result));
}

CASE(each_driver_call_may_fail_without_a_crash_or_a_leak) {
    EXPECT(works());
    const long long calls = counter("driver_calls");
    int failures = 0;
    for (long long call = 1; call <= calls; call++) {
        halide_device_release(nullptr, vulkan());
        EXPECT(counter("module_uses") == 0);
        setenv("MAAR_FAULT_CALL", std::to_string(call).c_str(), 1);
        last_error.clear();
        if (!works()) {
            failures++;
            EXPECT(said("Maar"));
            unsetenv("MAAR_FAULT_CALL");
            if (said("lost")) {
                halide_device_release(nullptr, vulkan());
            }
            EXPECT(works());
        }
        EXPECT(counter("live_buffers") == 0);
    }
    EXPECT(failures > 0);
}

CASE(running_out_of_memory_harms_no_earlier_data) {
    halide_vulkan_set_alloc_config("8:1:4");
    Image source = ramp(), result = blank();
    EXPECT(scale(source, result) == 0);
    // These fit only if each one's memory comes back in time for the next.
    for (int i = 0; i < 6; i++) {
        Image large = ramp(0, 512 + 16 * i, 1024), other(512 + 16 * i, 1024);
        EXPECT(scale(large, other) == 0 && other.device_free() == 0);
    }
    Image too_large(2048, 2048);
    EXPECT(too_large.device_malloc(vulkan()) != 0 && said("16777216") && said("8388608"));
    EXPECT(!too_large.has_device_allocation() && is_scaled_ramp(result) && works());
}

CASE(exit_is_clean_with_static_buffers_work_in_flight_and_running_threads) {
    static Image source = ramp(), result = blank(), crop;
    static std::atomic<int> calls;
    std::thread([] {
        Image source = ramp(), result = blank();
        for (;; calls++) {
            scale(source, result);
        }
    }).detach();
    while (calls < 20) {
        std::this_thread::yield();
    }
    EXPECT(scale(source, result) == 0);
    crop = result.cropped(0, 3, 5);
    result.set_device_dirty(false);
    crop.set_device_dirty(false);
}

// Launches the one kernel of a container as a pipeline would.
static int launch(const std::string &source, const char *entry, int blocks, std::vector<Image *> buffers,
                  std::vector<int> scalars) {
    std::vector<size_t> sizes;
    std::vector<void *> values;
    std::vector<int8_t> is_buffer;
    for (Image *buffer : buffers) {
        EXPECT(buffer->copy_to_device(vulkan()) == 0);
        sizes.push_back(8), values.push_back(buffer->raw_buffer()), is_buffer.push_back(1);
    }
    for (int &scalar : scalars) {
        sizes.push_back(4), values.push_back(&scalar), is_buffer.push_back(0);
    }
    sizes.push_back(0);
    void *state = nullptr;
    if (int status = halide_vulkan_initialize_kernels(nullptr, &state, source.data(), source.size())) {
        return status;
    }
    const int status = halide_vulkan_run(nullptr, state, entry, blocks, 1, 1, 1, 1, 1, 0, sizes.data(),
                                         values.data(), is_buffer.data());
    halide_vulkan_finalize_kernels(nullptr, state);
    return status;
}

// The kernel of offsets.spvasm in a container. It adds a scalar to each element.
static std::string adding_kernel() {
    std::ifstream file(std::getenv("OFFSETS_SPV"), std::ios::binary);
    const std::string code(std::istreambuf_iterator<char>(file), {});
    const uint32_t name = 'a' | 'd' << 8 | 'd' << 16;
    const uint32_t words[] = {1, 44 + (uint32_t)code.size(), 1, name, 11, 1, 1, name, 1, 1, 0, 0, 0, 0, 0};
    return std::string((const char *)words, sizeof words) + code;
}

CASE(a_kernel_that_takes_its_crop_offsets_as_scalars_works_on_a_crop) {
    Image whole = ramp(0, 19, 1);
    EXPECT(whole.copy_to_device(vulkan()) == 0);
    Image crop = whole.cropped(0, 3, 7);
    EXPECT(launch(adding_kernel(), "add", 7, {&crop}, {1000}) == 0);
    whole.set_device_dirty();
    EXPECT(whole.copy_to_host() == 0);
    for (int x = 0; x < 19; x++) {
        EXPECT(whole(x, 0) == x + (x >= 3 && x < 10 ? 1000 : 0));
    }
}

CASE(the_program_cache_is_bounded_and_an_evicted_pipeline_comes_back) {
    setenv("MAAR_PROGRAM_LIMIT", "6", 1);
    EXPECT(works());
    Image sum(1);
    sum(0) = 0;
    for (int i = 1; i <= 30; i++) {
        EXPECT(launch(adding_kernel() + std::string(4 * i, 0), "add", 1, {&sum}, {i}) == 0);
        EXPECT(counter("live_programs") <= 6);
    }
    sum.set_device_dirty();
    EXPECT(sum.copy_to_host() == 0 && sum(0) == 465 && works());
}

CASE(malformed_kernels_and_launches_get_an_error) {
    EXPECT(works());
    for (size_t size = 0; size < container.size(); size += 1 + size / 16) {
        EXPECT(launch(container.substr(0, size), "", 1, {}, {}) != 0 && said("malformed"));
    }
    Image image = ramp();
    std::string good = adding_kernel(), no_magic = good, no_end = good;
    no_magic[60] ^= 1;
    no_end[no_end.size() - 4] = 0;
    EXPECT(launch(no_magic, "add", 1, {&image}, {1}) != 0 && said("not SPIR-V"));
    EXPECT(launch(no_end, "add", 1, {&image}, {1}) != 0 && said("\"add\""));
    EXPECT(launch(good, "subtract", 1, {&image}, {1}) != 0 && said("no kernel \"subtract\""));
    EXPECT(launch(good, "add", 1, {}, {1}) != 0 && said("too few"));
    EXPECT(launch(good, "add", 1, {&image}, {1, 2, 3}) != 0 && said("argument 3"));
    EXPECT(counter("dispatches") == 2 && works());
}

CASE(a_bad_setting_is_named_with_its_choices_and_can_be_corrected) {
    auto refuses = [](auto set, const char *value, const char *choice) {
        set(value);
        EXPECT(!works() && said(value) && said(choice));
        set(nullptr);
    };
    refuses(halide_vulkan_set_device_type, "gnu", "discrete-gpu");
    refuses(halide_vulkan_set_device_type, "virtual-gpu", "the devices are 0: ");
    refuses(halide_vulkan_set_alloc_config, "much", "five whole numbers");
    refuses(halide_vulkan_set_layer_names, "VK_LAYER_NOBODY_has_this", "VK_LAYER_");
    refuses(halide_vulkan_set_extension_names, "VK_NOBODY_has_this", "VK_KHR_");
    halide_set_gpu_device(12);
    EXPECT(!works() && said("no device 12") && said("the devices are 0: "));
    halide_set_gpu_device(0);
    halide_vulkan_set_extension_names(" vk_khr_MAINTENANCE1 : ");
    EXPECT(works() && std::string(halide_vulkan_get_extension_names(nullptr)) == " vk_khr_MAINTENANCE1 : ");
}

CASE(the_driver_allocates_through_the_callbacks) {
    static std::atomic<int> made;
    static VkAllocationCallbacks callbacks{};
    callbacks.pfnAllocation = [](void *, size_t bytes, size_t alignment, VkSystemAllocationScope) {
        return made++, aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
    };
    callbacks.pfnReallocation = [](void *, void *old, size_t bytes, size_t, VkSystemAllocationScope) {
        return realloc(old, bytes);
    };
    callbacks.pfnFree = [](void *, void *memory) { free(memory); };
    halide_vulkan_set_allocation_callbacks(&callbacks);
    EXPECT(halide_vulkan_get_allocation_callbacks(nullptr) == &callbacks);
    EXPECT(works() && made > 0);
    halide_device_release(nullptr, vulkan());
}

CASE(the_application_borrows_the_queue_and_other_threads_wait) {
    halide_vulkan_memory_allocator *allocator;
    VkInstance instance;
    VkDevice device;
    VkPhysicalDevice physical;
    VkQueue queue;
    uint32_t family;
    VkDebugUtilsMessengerEXT messenger;
    auto acquire = [&](bool create) {
        return halide_vulkan_acquire_context(nullptr, &allocator, &instance, &device, &physical, &queue, &family,
                                             &messenger, create);
    };
    auto release = [&] { return halide_vulkan_release_context(nullptr, instance, device, queue, messenger); };
    EXPECT(acquire(false) == 0 && device == nullptr && release() == 0);

    Image source = ramp(), result = blank();
    EXPECT(scale(source, result) == 0 && acquire(true) == 0 && counter("submits") > 0);
    std::thread other([] { EXPECT(works()); });
    EXPECT(vkQueueWaitIdle(queue) == VK_SUCCESS && halide_vulkan_get_vk_buffer(nullptr, result) != 0);
    EXPECT(acquire(true) != 0 && said("already"));
    usleep(100000);
    EXPECT(counter("dispatches") == 1 && release() == 0);
    other.join();

    Image crop = result.cropped(0, 3, 5);
    EXPECT(halide_vulkan_get_vk_buffer(nullptr, crop) == halide_vulkan_get_vk_buffer(nullptr, result));
    EXPECT(maar_halide_get_vk_buffer_offset(nullptr, crop) == 12 && maar_halide_get_vk_buffer_offset(nullptr, result) == 0);
    EXPECT(halide_vulkan_detach_vk_buffer(nullptr, result) != 0 && said("wraps nothing"));
    EXPECT(is_scaled_ramp(result) && is_scaled_ramp(crop));

    // A buffer that the application makes on that device, with none but the documented usage.
    MappedBuffer memory = create_buffer(physical, device, 19 * 13);
    Image wrapped((int *)memory.values, 19, 13);
    EXPECT(wrapped.device_wrap_native(vulkan(), (uint64_t)memory.buffer) == 0);
    EXPECT(scale(source, wrapped) == 0 && wrapped.device_detach_native() == 0 && is_scaled_ramp(wrapped));
    destroy_buffer(device, memory);
}

CASE(two_devices_serve_the_threads_that_chose_them_and_copy_between_them) {
    Image source = ramp(), first = blank(), moved(nullptr, 19, 13), second = blank(), mixed = blank();
    EXPECT(scale(source, first) == 0);
    std::thread([&] {
        maar_halide_set_device(1);
        EXPECT(scale(source, mixed) != 0 && said("different devices"));
        EXPECT(halide_buffer_copy(nullptr, source, vulkan(), moved) == 0);
        EXPECT(scale(moved, second) == 0);
        // Halide's workers have made no choice, and must follow this thread's.
        int context;
        Image by_strips = blank();
        EXPECT(strips(&context, moved, by_strips) == 0 && is_scaled_ramp(by_strips));
        maar_halide_set_device(9);
        EXPECT(!works() && said("no device 9"));
    }).join();
    EXPECT(is_scaled_ramp(first) && is_scaled_ramp(second) && works());
}

int main(int argc, char **argv) {
    collect_errors();
    return run_case(argc, argv);
}
