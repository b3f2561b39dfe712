// Ahead-of-time CUDA pipelines beside an application's own CUDA code. Each case is a process.
// Cases that begin with `simulated` need the simulated driver.
#include "HalideBuffer.h"
#include "HalideRuntimeCuda.h"
#include "HalideRuntimeVulkan.h"
#include "application.h"
#include "around_extern.h"
#include "four_steps.h"
#include "one_step.h"

#include <atomic>
#include <random>
#include <thread>
#include <vector>

extern "C" {
int halide_cuda_acquire_context(void *, Handle *, bool);
int halide_cuda_release_context(void *);
int halide_cuda_get_stream(void *, Handle, Handle *);
}

using Halide::Runtime::Buffer;
using Words = Buffer<int>;

static const halide_device_interface_t *cuda() { return halide_cuda_device_interface(); }

static Words filled(int value) { return Words(words).fill(value); }

static bool holds(Words &buffer, uint32_t value) {
    return buffer.copy_to_host() == 0 && buffer.all_equal(value);
}

static Words wrapping(uint64_t address) {
    Words buffer(nullptr, words);
    EXPECT(buffer.device_wrap_native(cuda(), address) == 0);
    return buffer;
}

static uint64_t address(const Words &buffer) { return buffer.raw_buffer()->device; }

// Runs a pipeline often enough for graphs, on new values each time.
template <class Pipeline> static void repeat(Pipeline pipeline, int steps) {
    Words source(words), target(words);
    for (int i = 0; i < 12; i++) {
        EXPECT(pipeline(source.fill(i), target) == 0 && holds(target, after(steps, i)));
    }
}

CASE(a_repeated_pipeline_goes_as_a_graph) {
    repeat(four_steps, 4);
    EXPECT(counter("dispatches") == 48 && counter("barriers") == 0);
    EXPECT((counter("reused_submits") > 0) == !getenv("EXPECT_NO_GRAPHS"));
    EXPECT(current_context() == nullptr);
}

CASE(work_is_on_the_default_stream_when_the_pipeline_returns) {
    repeat(four_steps, 4);
    Words source(words), target(words);
    const Handle context = primary_context();
    const auto graphs = counter("reused_submits");
    for (int i = 0; i < 12; i++) {
        EXPECT(four_steps(source.fill(i), target) == 0);
        In in(context);
        EXPECT(peek(address(target)) == after(4, i));
    }
    EXPECT(counter("reused_submits") > graphs);
}

CASE(an_upload_is_on_the_default_stream_when_it_returns) {
    Words source = filled(7);
    EXPECT(source.copy_to_device(cuda()) == 0);
    In in(primary_context());
    EXPECT(peek(address(source)) == 7 && current_context() == in.context);
}

CASE(a_long_chain_of_launches_needs_no_sync) {
    Words even = filled(1), odd(words);
    for (int i = 0; i < 600; i++) EXPECT(one_step(even, odd) == 0 && one_step(odd, even) == 0);
    EXPECT(holds(even, after(1200, 1)) && counter("compilations") == 1 && counter("fills") == 0);
}

// Extern stages: three kernels, a copy by the application, and three more kernels.

static void (*copy_on_the_side)(uint64_t target, uint64_t source);

extern "C" int on_the_side(halide_buffer_t *source, halide_buffer_t *target) {
    if (source->is_bounds_query()) return source->dim[0] = target->dim[0], 0;
    if (!target->device) EXPECT(halide_device_malloc(nullptr, target, cuda()) == 0);
    copy_on_the_side(target->device, source->device);
    target->set_device_dirty();
    return 0;
}

CASE(an_extern_stage_may_ask_halide_for_the_context_and_the_stream) {
    copy_on_the_side = [](uint64_t target, uint64_t source) {
        static Handle context, stream;
        if (!context) {
            EXPECT(halide_cuda_acquire_context(nullptr, &context, true) == 0);
            EXPECT(halide_cuda_get_stream(nullptr, context, &stream) == 0);
            EXPECT(halide_cuda_release_context(nullptr) == 0 && context == primary_context());
        }
        In in(context);
        CUDA(cuMemcpyAsync, target, source, bytes, stream);
    };
    repeat(four_steps, 4);
    repeat(around_extern, 6);
}

CASE(an_extern_stage_may_start_the_cuda_runtime_without_a_word) {
    copy_on_the_side = [](uint64_t target, uint64_t source) {
        if (!current_context()) CUDA(cuCtxPushCurrent_v2, primary_context());
        CUDA(cuMemcpyAsync, target, source, bytes, Handle());
    };
    repeat(four_steps, 4);
    repeat(around_extern, 6);
}

CASE(an_extern_stage_may_use_a_driver_that_the_program_had_loaded) {
    static const Handle context = primary_context();
    copy_on_the_side = [](uint64_t target, uint64_t source) {
        In in(context);
        CUDA(cuMemcpyAsync, target, source, bytes, Handle());
    };
    repeat(around_extern, 6);
}

CASE(a_sync_waits_for_the_applications_work_on_the_stream) {
    In in(primary_context());
    Words target = filled(1);
    EXPECT(target.copy_to_device(cuda()) == 0 && target.device_sync() == 0);
    fill_late(address(target), 2, nullptr);
    EXPECT(target.device_sync() == 0 && peek(address(target), new_stream()) == 2);
}

// The application's own context and streams.

static Handle own_context;
static thread_local Handle own_stream;
static std::atomic<int> acquired, released;

static void lend(Handle context) {
    own_context = context;
    halide_set_cuda_get_stream([](void *, Handle, Handle *stream) { return *stream = own_stream, 0; });
    if (!context) return;
    halide_set_cuda_acquire_context([](void *, Handle *context, bool) {
        return acquired++, *context = own_context, 0;
    });
    halide_set_cuda_release_context([](void *) { return released++, 0; });
}

static void use_own_stream(Handle context, Handle stream, int seed = 0) {
    own_stream = stream;
    Words source(words), target(words);
    EXPECT(source.device_malloc(cuda()) == 0);
    for (int i = seed; i < seed + 8; i++) {
        { In in(context); fill_late(address(source), i, stream); }
        EXPECT(four_steps(source, target) == 0);
        In in(context);
        EXPECT(peek(address(target), stream) == after(4, i));
    }
}

static Handle stream_in(Handle context) {
    In in(context);
    return new_stream();
}

CASE(work_is_on_the_applications_stream_when_the_pipeline_returns) {
    const Handle context = primary_context();
    lend(nullptr);
    use_own_stream(context, stream_in(context));
    EXPECT((counter("reused_submits") > 0) == bool(getenv("MAAR_CUDA_BATCH")));
}

CASE(the_applications_context_is_used_and_left_alive) {
    Handle context;
    CUDA(cuInit, 0);
    CUDA(cuCtxCreate_v2, &context, 0, 0);
    CUDA(cuCtxPopCurrent_v2, &context);
    lend(context);
    for (int i = 0; i < 2; i++) {
        use_own_stream(context, stream_in(context));
        halide_device_release(nullptr, cuda());
        EXPECT(counter("pooled_bytes") == 0 && counter("live_programs") == 0);
    }
    EXPECT(acquired > 0 && acquired == released && current_context() == nullptr);
    CUDA(cuCtxDestroy_v2, context);
}

CASE(a_buffer_follows_from_stream_to_stream_though_they_are_destroyed) {
    In in(primary_context());
    Words even = filled(0), odd(words);
    EXPECT(even.copy_to_device(cuda()) == 0 && even.device_sync() == 0);
    lend(in.context);
    fill_late(address(even), 3, nullptr);
    EXPECT(one_step(even, odd) == 0);
    for (int i = 0; i < 5; i++) {
        own_stream = new_stream();
        EXPECT(one_step(odd, even) == 0 && one_step(even, odd) == 0);
        CUDA(cuStreamDestroy_v2, own_stream);
    }
    own_stream = nullptr;
    EXPECT(holds(odd, after(11, 3)) && counter("allocations") == 2);
}

CASE(memory_freed_on_one_stream_is_safe_to_write_on_another) {
    In in(primary_context());
    lend(in.context);
    const Handle first = own_stream = new_stream();
    Words source = filled(1), freed(words), fresh(words);
    EXPECT(source.copy_to_device(cuda()) == 0);
    fill_late(address(source), 1, first);
    EXPECT(one_step(source, freed) == 0);
    const uint64_t reused = address(freed);
    own_stream = new_stream();
    EXPECT(freed.device_free() == 0 && fresh.device_malloc(cuda()) == 0 && address(fresh) == reused);
    CUDA(cuMemsetD32Async, reused, 99, words, own_stream);
    EXPECT(peek(reused, own_stream) == 99 && peek(reused, first) == 99);
}

CASE(each_thread_may_have_a_stream_of_its_own) {
    const Handle context = primary_context(), per_thread = Handle(2);
    lend(context);
    std::vector<std::thread> threads;
    for (int i = 0; i < 6; i++) {
        threads.emplace_back(use_own_stream, context, i % 2 ? stream_in(context) : per_thread, i * 9);
    }
    for (auto &thread : threads) thread.join();
    EXPECT(counter("dispatches") == 6 * 8 * 4);
}

CASE(simulated_launch_keeps_its_stream_while_another_thread_brings_the_first_of_its_own) {
    const Handle context = primary_context();
    static const Handle others_stream = stream_in(context);
    static std::atomic<bool> other_is_done;
    lend(nullptr);
    Words source = filled(3), target(words);
    EXPECT(source.copy_to_device(cuda()) == 0 && target.device_malloc(cuda()) == 0);
    // The launch has chosen its stream when it loads its kernel. The other thread must wait for it.
    CUDA(simulated_before_load, +[] {
        std::thread([] {
            own_stream = others_stream;
            EXPECT(Words(words).device_malloc(cuda()) == 0);
            other_is_done = true;
        }).detach();
        for (int i = 0; i < 300 && !other_is_done; i++) usleep(1000);
    });
    EXPECT(one_step(source, target) == 0);
    while (!other_is_done) usleep(1000);
    In in(context);
    EXPECT(peek(address(target)) == after(1, 3));
}

CASE(a_buffer_of_one_context_serves_in_another) {
    Words source = filled(4), target(words);
    EXPECT(source.copy_to_device(cuda()) == 0);
    Handle context;
    CUDA(cuCtxCreate_v2, &context, 0, 0);
    lend(context);
    own_stream = new_stream();
    EXPECT(one_step(source, target) == 0 && holds(target, after(1, 4)));
}

CASE(a_handler_may_call_the_one_before_it) {
    static const auto before = halide_set_cuda_acquire_context(nullptr);
    halide_set_cuda_acquire_context([](void *user, Handle *context, bool create) {
        return acquired++, before(user, context, create);
    });
    repeat(one_step, 1);
    EXPECT(acquired > 0);
}

CASE(a_handler_that_fails_is_reported) {
    Words source = filled(1), target(words);
    const auto before = halide_set_cuda_get_stream([](void *, Handle, Handle *) { return 17; });
    EXPECT(one_step(source, target) != 0 && said("halide_cuda_get_stream failed with code 17"));
    halide_set_cuda_get_stream(before);
    EXPECT(one_step(source, target) == 0 && holds(target, 7));
}

CASE(a_handler_may_make_its_stream_when_it_is_asked) {
    halide_set_cuda_get_stream([](void *, Handle context, Handle *stream) {
        EXPECT(current_context() == context);
        if (!own_stream) own_stream = new_stream();
        return *stream = own_stream, 0;
    });
    repeat(one_step, 1);
    EXPECT(own_stream && current_context() == nullptr);
}

CASE(a_failed_acquire_is_released_too) {
    lend(primary_context());
    halide_set_cuda_acquire_context([](void *, Handle *, bool) { return acquired++, -7; });
    EXPECT(filled(0).device_malloc(cuda()) != 0 && said("code -7") && acquired == released);
}

// The application captures its stream into a graph, after one call that it waited for itself.
struct Capture {
    In in{primary_context()};
    Words source = filled(1), target = filled(0);
    Handle graph;

    Capture() {
        lend(in.context);
        own_stream = new_stream();
        EXPECT(four_steps(source, target) == 0);
        CUDA(cuStreamSynchronize, own_stream);
        CUDA(cuStreamBeginCapture_v2, own_stream, 0);
    }

    bool ends_well() { return driver("cuStreamEndCapture", own_stream, &graph) == 0; }

    bool replays() {
        Handle executable;
        CUDA(cuGraphInstantiateWithFlags, &executable, graph, uint64_t(0));
        fill_late(address(source), 3, own_stream);
        CUDA(cuGraphLaunch, executable, own_stream);
        return peek(address(target), own_stream) == after(4, 3);
    }
};

CASE(a_capture_may_be_long_and_may_allocate) {
    Capture capture;
    for (int i = 0; i < 100; i++) EXPECT(four_steps(capture.source, capture.target) == 0);
    EXPECT(Words(20 << 20).device_malloc(cuda()) == 0 && capture.ends_well() && capture.replays());
}

CASE(an_upload_is_refused_during_a_capture_and_leaves_nothing_behind) {
    Capture capture;
    EXPECT(four_steps(filled(9), capture.target) != 0 && said("can't be captured"));
    EXPECT(four_steps(capture.source, capture.target) == 0 && capture.ends_well() && capture.replays());
}

CASE(work_goes_on_after_the_application_spoils_its_capture) {
    Capture capture;
    uint64_t memory;
    EXPECT(driver("cuMemAlloc_v2", &memory, bytes) != 0);
    four_steps(capture.source, capture.target);
    EXPECT(!capture.ends_well());
    repeat(four_steps, 4);
}

CASE(a_launch_that_meets_the_capture_of_a_blocking_stream_runs_after_it) {
    In in{primary_context()};
    Words source = filled(1), target = filled(0);
    Handle stream, graph;
    EXPECT(one_step(source, target) == 0 && target.device_sync() == 0);
    CUDA(cuStreamCreate, &stream, 0);
    CUDA(cuStreamBeginCapture_v2, stream, 0);
    EXPECT(four_steps(source, target) != 0 && said("is being captured"));
    driver("cuStreamEndCapture", stream, &graph);
    CUDA(cuStreamDestroy_v2, stream);
    repeat(four_steps, 4);
}

// Pointers.

CASE(the_applications_memory_is_used_in_place_and_never_freed) {
    In in(primary_context());
    const uint64_t from = device_memory(), to = device_memory();
    for (int i = 0; i < 3; i++) {
        Words source = wrapping(from), target(nullptr, words);
        // Filled in by hand, as the users of Halide's C interface do.
        target.raw_buffer()->device = to, target.raw_buffer()->device_interface = cuda();
        fill_late(from, i, nullptr);
        EXPECT(one_step(source, target) == 0 && peek(to) == after(1, i));
        EXPECT(halide_cuda_get_device_ptr(nullptr, source) == from);
        EXPECT(halide_cuda_detach_device_ptr(nullptr, target) == 0 && address(target) == 0);
    }
    EXPECT(counter("allocations") == 0 && counter("copies") == 0 && counter("live_buffers") == 0);
    CUDA(cuMemFree_v2, from);
}

CASE(simulated_devices_refuse_a_pointer_that_they_cannot_reach) {
    Words source = wrapping(0x1000), target(words);
    EXPECT(one_step(source, target) != 0 && said("can't reach the 4096 bytes at 0x1000"));
    repeat(one_step, 1);
}

CASE(simulated_memory_of_another_device_is_refused_though_pageable_memory_is_not) {
    setenv("SIMULATED_CORES", "8 8", 1), setenv("SIMULATED_PAGEABLE", "1", 1);
    In in(primary_context(1));
    Words source = wrapping(device_memory()), target(words);
    EXPECT(one_step(source, target) != 0 && said("on another device"));
    repeat(one_step, 1);
    setenv("SIMULATED_IDLE", "1", 1);
    EXPECT(one_step(wrapping(uint64_t(target.data())), target) == 0);
}

CASE(wrapped_memory_is_copied_through_a_third_only_where_it_overlaps) {
    In in(primary_context());
    const uint64_t memory = device_memory(2 * bytes);
    fill_late(memory, 5, nullptr);
    Words source = wrapping(memory), target(words);
    EXPECT(halide_buffer_copy(nullptr, source, cuda(), wrapping(memory + bytes)) == 0);
    EXPECT(counter("copies") == 1 && counter("pooled_bytes") == 0 && peek(memory + bytes) == 5);
    EXPECT(halide_buffer_copy(nullptr, source, cuda(), wrapping(memory + 4)) == 0 && counter("copies") == 3);
    // It has no host side for this flag to speak of.
    source.set_host_dirty();
    EXPECT(one_step(source, target) == 0 && holds(target, after(1, 5)));
}

CASE(a_crop_made_in_c_is_as_dirty_as_its_parent) {
    Words parent = filled(0), crop(parent.data() + 16, 16);
    crop.set_min(16);
    EXPECT(one_step(filled(1), parent) == 0 && halide_device_crop(nullptr, parent, crop) == 0);
    EXPECT(holds(crop, 7) && halide_device_release_crop(nullptr, crop) == 0);
}

CASE(a_crop_is_its_parents_address_plus_an_offset) {
    Words whole(3 * words), source = filled(1);
    EXPECT(whole.fill(9).copy_to_device(cuda()) == 0);
    for (int start : {0, 1025}) {
        Words crop = whole.cropped(0, start, words);
        Words alias = wrapping(address(crop));
        EXPECT(address(crop) == address(whole) + start * 4 && one_step(source, alias) == 0);
    }
    whole.set_device_dirty();
    EXPECT(whole.copy_to_host() == 0 && counter("live_buffers") == 2);
    for (int i = 0; i < 3 * 1024; i++) EXPECT(whole(i) == (i == 1024 || i > 2048 ? 9 : 7));
}

// Copies.

template <class T> static void copy_random_windows(std::mt19937 &random) {
    const auto below = [&](int limit) { return int(random() % limit); };
    const int size[] = {1 + below(below(2) ? 700 : 9), 1 + below(40), 1 + below(4)};
    const auto any_layout = [&] {
        std::vector<int> order = {0, 1, 2};
        if (below(2)) std::shuffle(order.begin(), order.end(), random);
        Buffer<T> buffer(std::vector<int>{size[0] + below(3), size[1] + below(3), size[2]}, order);
        buffer.for_each_value([&](T &value) { value = T(random()); });
        halide_dimension_t &flipped = buffer.raw_buffer()->dim[below(3)];
        if (below(2)) {
            buffer.raw_buffer()->host += int64_t(flipped.extent - 1) * flipped.stride * sizeof(T);
            flipped.stride *= -1;
        }
        buffer.set_host_dirty();
        return buffer;
    };
    Buffer<T> source = any_layout(), middle = any_layout(), target = any_layout();
    for (Buffer<T> *each : {&source, &middle}) each->crop({{0, size[0]}, {0, size[1]}});
    Buffer<T> expected = target.copy();
    expected.copy_from(source);
    EXPECT(source.copy_to_device(cuda()) == 0);
    EXPECT(halide_buffer_copy(nullptr, source, cuda(), middle) == 0);
    EXPECT(halide_buffer_copy(nullptr, middle, nullptr, target) == 0);
    target.for_each_element([&](int x, int y, int z) { EXPECT(target(x, y, z) == expected(x, y, z)); });
}

CASE(copies_of_any_shape_match_the_host) {
    std::mt19937 random(7);
    for (int i = 0; i < 10; i++) {
        copy_random_windows<uint8_t>(random), copy_random_windows<uint16_t>(random);
        copy_random_windows<uint32_t>(random), copy_random_windows<uint64_t>(random);
    }
    EXPECT(counter("copy_regions") == counter("copies") && counter("copies") == 40 * 3);
}

CASE(on_vulkan_what_needs_cuda_itself_is_refused) {
    int major = 0, minor = 0;
    EXPECT(cuda()->compute_capability(nullptr, &major, &minor) == 0 && major == 8 && minor == 6);
    Words source = filled(1), result(words), foreign(nullptr, words);
    EXPECT(four_steps(source, result) == 0 && counter("translations") == 4);
    const auto refused = [](bool failed) {
        const bool explained = said("needs CUDA itself");
        last_error.clear();
        return failed && explained;
    };
    Handle context;
    EXPECT(refused(halide_cuda_acquire_context(nullptr, &context, true) != 0));
    EXPECT(refused(halide_cuda_get_device_ptr(nullptr, result) == 0));
    EXPECT(refused(foreign.device_wrap_native(cuda(), 0x10000) != 0));
    EXPECT(holds(result, after(4, 1)));
    halide_set_cuda_get_stream([](void *, void *, void **) { return 0; });
    EXPECT(refused(one_step(source, result) != 0));
}

CASE(buffers_copy_between_cuda_and_vulkan) {
    Words source = filled(1), result(words), on_vulkan(words), back(words), last(words);
    EXPECT(one_step(source, result) == 0);
    EXPECT(halide_buffer_copy(nullptr, result, halide_vulkan_device_interface(), on_vulkan) == 0);
    EXPECT(on_vulkan.raw_buffer()->device_interface == halide_vulkan_device_interface());
    EXPECT(halide_buffer_copy(nullptr, on_vulkan, cuda(), back) == 0);
    EXPECT(one_step(back, last) == 0 && holds(last, after(2, 1)) && holds(on_vulkan, 7));
}

// Lifetimes and faults.

static bool swaps() {
    MaarError error;
    return maar_swap(getenv("CUDA_PLUGIN"), &error) == MAAR_OK || !std::puts(error.message);
}

CASE(a_swap_keeps_addresses_and_keeps_host_memory_fast) {
    MaarError error;
    void *memory;
    EXPECT(maar_allocate_host_memory(1 << 20, &memory, &error) == MAAR_OK);
    Words large(static_cast<int *>(memory), 1 << 18), even = filled(1), odd(words);
    for (int i = 0; i < 3; i++) {
        repeat(four_steps, 4);
        EXPECT(large.fill(i).copy_to_device(cuda()) == 0 && one_step(even, odd) == 0);
        const auto staging = counter("staging_bytes"), taken = counter("driver_allocations");
        const auto compiled = counter("compilations");
        EXPECT(swaps() && one_step(odd, even) == 0);
        std::memset(memory, 0xEE, 1 << 20), large.set_device_dirty();
        EXPECT(holds(large, i) && counter("staging_bytes") == staging);
        EXPECT(counter("driver_allocations") == taken && counter("compilations") == compiled);
    }
    In in(primary_context());
    EXPECT(peek(address(even)) == after(6, 1) && counter("dispatches") == 3 * 50);
}

CASE(a_swap_keeps_the_applications_context_stream_and_memory) {
    Handle context;
    CUDA(cuInit, 0);
    CUDA(cuCtxCreate_v2, &context, 0, 0);
    lend(context);
    Words source = wrapping(device_memory()), target(words);
    own_stream = new_stream();
    for (int i = 0; i < 4; i++) {
        fill_late(address(source), i, own_stream);
        EXPECT(swaps() && four_steps(source, target) == 0);
        EXPECT(peek(address(target), own_stream) == after(4, i));
        if (i < 2) continue;
        // A swap must not touch a stream that is gone.
        const Handle next = new_stream();
        CUDA(cuStreamDestroy_v2, own_stream);
        own_stream = next;
    }
    EXPECT(swaps() && halide_cuda_detach_device_ptr(nullptr, source) == 0);
    halide_device_release(nullptr, cuda());
    EXPECT(counter("module_uses") == 0);
}

CASE(a_swap_during_a_capture_leaves_the_graph_its_kernels) {
    Capture capture;
    const int before = getenv("SIMULATED") ? driver("simulated_modules") : 0;
    EXPECT(four_steps(capture.source, capture.target) == 0 && swaps());
    EXPECT(capture.ends_well() && swaps() && capture.replays());
    // The first build's module stays, beside the last one's.
    EXPECT(!getenv("SIMULATED") || driver("simulated_modules") == before + 1);
}

CASE(simulated_move_to_another_device_is_refused_while_a_buffer_lives) {
    setenv("SIMULATED_CORES", "8 4", 1);
    Words source = filled(7);
    MaarError error;
    EXPECT(source.copy_to_device(cuda()) == 0 && maar_move_to_device("cuda", 1, &error) != MAAR_OK);
    last_error = error.message;
    EXPECT(said("since it is another device") && said("native"));
    EXPECT(source.device_free() == 0 && maar_move_to_device("cuda", 1, &error) == MAAR_OK);
    repeat(four_steps, 4);
}

CASE(memory_goes_back_on_request_and_work_goes_on_after_a_release) {
    repeat(four_steps, 4);
    EXPECT(halide_cuda_release_unused_device_allocations(nullptr) == 0);
    EXPECT(counter("pooled_bytes") == 0 && counter("live_programs") == 1);
    repeat(four_steps, 4);
    halide_device_release(nullptr, cuda());
    EXPECT(counter("live_programs") == 0);
    if (getenv("SIMULATED")) EXPECT(driver("simulated_objects") == 0);
    repeat(four_steps, 4);
}

CASE(freed_memory_comes_back_and_only_once) {
    for (int i = 0; i < 100; i++) {
        Words one(words), other(words);
        EXPECT(one.device_malloc(cuda()) == 0 && other.device_malloc(cuda()) == 0);
        EXPECT(address(one) != address(other));
    }
    EXPECT(counter("driver_allocations") == 1 && counter("live_buffers") == 0);
    for (int i = 1; i <= 100; i++) EXPECT(Words(i).device_malloc(cuda()) == 0);
    EXPECT(counter("peak_live_bytes") < 4 * 100 * 40 && counter("live_bytes") == 0);
}

// Works in place, so that a launch which ran twice would show.
CASE(a_failed_driver_call_loses_no_launch_and_repeats_none) {
    int failures = 0;
    for (int fail = 1;; fail++) {
        setenv("MAAR_FAULT_CALL", std::to_string(fail).c_str(), 1);
        const auto calls = fail == 1 ? 0 : counter("driver_calls");
        Words data = filled(1), other(words);
        // A device that failed to open would count its calls afresh, and fail again.
        const auto retry = [&](auto call) {
            EXPECT(call() == 0 || (failures++, unsetenv("MAAR_FAULT_CALL"), call() == 0));
        };
        retry([&] { return data.copy_to_device(cuda()); });
        const auto launches = counter("dispatches");
        for (int i = 0; i < 3; i++) retry([&] { return one_step(data, data); });
        for (int i = 0; i < 5; i++) retry([&] { return four_steps(data, other); });
        retry([&] { return other.copy_to_host(); });
        EXPECT(other.all_equal(after(7, 1)) && counter("dispatches") >= launches + 23);
        EXPECT(data.device_free() == 0 && other.device_free() == 0);
        const bool reached = !getenv("MAAR_FAULT_CALL") || counter("driver_calls") - calls >= fail;
        halide_device_release(nullptr, cuda());
        if (getenv("SIMULATED")) EXPECT(driver("simulated_objects") == 0);
        if (!reached) break;
    }
    EXPECT(failures > 10);
}

// Launches the entry `name` of a program, with one buffer and scalars of the given sizes.
static int launch(const std::string &entries, const char *name, std::vector<size_t> sizes,
                  int threads = 1, int shared_bytes = 0) {
    const std::string text = ".version 6.0\n.target sm_50\n.address_size 64\n" + entries;
    Words buffer(words);
    EXPECT(buffer.device_malloc(cuda()) == 0);
    uint64_t zero = 0;
    void *state = nullptr, *values[] = {buffer.raw_buffer(), &zero, &zero};
    int8_t is_buffer[] = {1, 0, 0, 0};
    sizes.insert(sizes.begin(), 8), sizes.push_back(0);
    EXPECT(halide_cuda_initialize_kernels(nullptr, &state, text.c_str(), text.size()) == 0);
    const int status = halide_cuda_run(nullptr, state, name, 1, 1, 1, threads, 1, 1, shared_bytes,
                                       sizes.data(), values, is_buffer);
    halide_cuda_finalize_kernels(nullptr, state);
    return status ? status : buffer.device_sync();
}

CASE(a_launch_that_does_not_fit_its_kernel_is_refused) {
    const std::string entries = ".visible .entry plain(.param .u64 a, .param .u16 b) { ret; }\n"
                                ".visible .entry fixed(.param .u64 a) .reqntid 32 { ret; }\n";
    EXPECT(launch(entries, "plain", {}) != 0 && said("[8, 2] bytes") && said("[8]"));
    EXPECT(launch(entries, "plain", {4}) != 0 && said("[8, 4]"));
    EXPECT(launch(entries, "plain", {2, 2}) != 0 && said("[8, 2, 2]"));
    EXPECT(launch(entries, "plain", {2}, 2048) != 0 && said("2048 threads"));
    EXPECT(launch(entries, "plain", {2}, 1, 1 << 20) != 0 && said("1048576 bytes of shared"));
    EXPECT(launch(entries, "fixed", {}, 16) != 0 && said("requires a workgroup of [32, 1, 1]"));
    EXPECT(launch(entries, "absent", {}) != 0 && said("absent") && counter("dispatches") == 0);
    EXPECT(launch(entries, "plain", {2}, 1024, 60 << 10) == 0 && launch(entries, "fixed", {}, 32) == 0);
}

// Without the rewrite, the real driver faults here.
CASE(vector_loads_work_at_any_address) {
    const std::string text = R"(.version 6.0
        .target sm_50
        .address_size 64
        .visible .entry turn(.param .u64 data) {
            .reg .b64 %at, %a, %b;
            .reg .b32 %w<4>;
            ld.param.u64 %at, [data];
            cvta.to.global.u64 %at, %at;
            ld.global.v2.u64 {%a, %b}, [%at];
            st.global.v2.u64 [%at], {%b, %a};
            ld.global.v4.b32 {%w0, %w1, %w2, %w3}, [%at];
            st.global.v4.b32 [%at+16], {%w3, %w2, %w1, %w0};
            ret;
        })";
    void *state = nullptr;
    EXPECT(halide_cuda_initialize_kernels(nullptr, &state, text.c_str(), text.size()) == 0);
    for (int start : {0, 1, 4, 6}) {
        Words whole(16);
        whole.for_each_element([&](int i) { whole(i) = i - start; });
        EXPECT(whole.copy_to_device(cuda()) == 0);
        Words crop = whole.cropped(0, start, 8);
        size_t sizes[] = {8, 0};
        void *values[] = {crop.raw_buffer()};
        int8_t is_buffer[] = {1, 0};
        EXPECT(halide_cuda_run(nullptr, state, "turn", 1, 1, 1, 1, 1, 1, 0, sizes, values, is_buffer) == 0);
        whole.set_device_dirty();
        EXPECT(whole.copy_to_host() == 0 && counter("compilations") == 1 + (start > 0));
        const int turned[] = {2, 3, 0, 1, 1, 0, 3, 2};
        EXPECT(getenv("SIMULATED") || std::equal(turned, turned + 8, whole.data() + start));
    }
    halide_cuda_finalize_kernels(nullptr, state);
}

CASE(simulated_ptx_errors_carry_the_drivers_log) {
    EXPECT(launch(".visible .entry broken(.param .u64 a)\n{ nonsense; }\n", "broken", {}) != 0);
    EXPECT(said("CUDA_ERROR_INVALID_PTX") && said("line 5") && said("nonsense"));
    repeat(one_step, 1);
}

CASE(simulated_faults_in_kernels_name_the_error_and_the_kernel) {
    EXPECT(launch(".visible .entry faults(.param .u64 a) { ret; }\n", "faults", {}) != 0);
    EXPECT(said("CUDA_ERROR_ILLEGAL_ADDRESS") && said("in flight: \"faults\""));
}

CASE(simulated_kernels_are_compiled_under_the_register_limit) {
    const std::string entries = ".visible .entry plain(.param .u64 a) { ret; }\n";
    const int usual = getenv("EXPECT_NO_REGISTER_LIMIT") ? 40 : 64;
    EXPECT(launch(entries, "plain", {}, 1024) == 0 && driver("simulated_registers") == usual);
    halide_device_release(nullptr, cuda());
    setenv("HL_CUDA_JIT_MAX_REGISTERS", "many", 1);
    EXPECT(filled(0).device_malloc(cuda()) != 0 && said("HL_CUDA_JIT_MAX_REGISTERS is \"many\""));
    setenv("HL_CUDA_JIT_MAX_REGISTERS", " 128 ", 1);
    EXPECT(launch(entries, "plain", {}, 1024) != 0 && said("128 registers") && said("allows 512"));
    EXPECT(launch(entries, "plain", {}, 512) == 0 && driver("simulated_registers") == 128);
}

// A simulated device's minor capability is its number.
CASE(simulated_devices_are_chosen_by_cores_or_by_number) {
    setenv("SIMULATED_CORES", "4 16 16", 1);
    const auto chosen = [] {
        int major, minor;
        EXPECT(cuda()->compute_capability(nullptr, &major, &minor) == 0 && major == 8);
        repeat(one_step, 1);
        return minor;
    };
    EXPECT(chosen() == 1);
    halide_set_gpu_device(0);
    EXPECT(chosen() == 0);
    halide_set_gpu_device(3);
    EXPECT(filled(0).device_malloc(cuda()) != 0 && said("no device 3") && said("2: simulated 2"));
}

CASE(simulated_absence_of_a_driver_is_a_capability_of_zero_and_an_error) {
    setenv("SIMULATED_INIT", "100", 1);
    int major = 1, minor = 1;
    EXPECT(cuda()->compute_capability(nullptr, &major, &minor) == 0 && major == 0 && minor == 0);
    Words source = filled(1), target(words);
    EXPECT(one_step(source, target) != 0 && said("CUDA_ERROR_NO_DEVICE") && said("nvidia-smi"));
    unsetenv("SIMULATED_INIT");
    EXPECT(one_step(source, target) == 0 && holds(target, 7));
}

int main(int argc, char **argv) {
    halide_set_error_handler([](void *, const char *text) { last_error += text; });
    return run_case(argc, argv);
}
