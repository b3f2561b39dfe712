// What a call costs, and what memory Maar holds, as buffers, programs and queued launches grow.
// Peaks belong to the process, so each request gets a process of its own.
#include <cstdio>

#include "chain.h"
#include "contender.h"
#include "stamp.h"

using namespace bench;

namespace {

constexpr int32_t compiled_stamp = 0x5A17C0DE;  // STAMP in pipelines/small.py.

double status_bytes(const char *format) {
    const std::unique_ptr<FILE, int (*)(FILE *)> status(fopen("/proc/self/status", "r"), fclose);
    double kib = 0;
    for (char line[256]; status && fgets(line, sizeof line, status.get());) {
        if (sscanf(line, format, &kib) == 1) return kib * 1024;
    }
    require(false, "/proc/self/status doesn't give the memory in use");
    return 0;
}

// Opens the device first, so that the driver's own memory isn't counted as growth.
Figures with_memory(const std::function<Figures()> &workload) {
    Chain().launch_and_sync(1);
    const double before = status_bytes("VmRSS: %lf");
    Figures figures = workload(), now = counters();
    figures["host_bytes"] = status_bytes("VmHWM: %lf") - before;
    for (const char *name : {"peak_live_bytes", "peak_pooled_bytes"}) figures[name] = now.at(name);
    return figures;
}

// A step frees one buffer, allocates one of another size in its place, and launches into it.
Figures live_buffers(int count) {
    constexpr int width = 32, max_height = 32, steps_per_sample = 1000;
    Image source = random_image(width, max_height);
    const Image &pixels = source;
    std::vector<Image> live(count);
    uint64_t step = 0;
    const auto churn = [&](int steps) {
        for (int i = 0; i < steps; i++, step++) {
            const int height = 8 + noise(step) % (max_height - 7), slot = step % count;
            live[slot] = Image(nullptr, width, height);
            ok(live[slot].device_malloc(device()));
            ok(affine(source, slot % 1000, live[slot]));
        }
        ok(source.device_sync());
    };
    churn(3 * count);  // The pool has then seen every buffer replaced twice.
    const double time = median_seconds([&] { churn(steps_per_sample); });

    for (int slot = 0; slot < count; slot += 1 + count / 200) {
        Image copy(width, live[slot].height());
        ok(halide_buffer_copy(nullptr, live[slot], nullptr, copy));
        require_pixels(copy, [&](int x, int y) { return pixels(x, y) * (slot % 1000) + 1; });
    }
    return {{"value", time / steps_per_sample}};
}

// Compiling thousands of pipelines would take minutes. Instead, each program is the `stamp`
// pipeline with another constant in its kernel, and with state of its own.
struct Program {
    int32_t stamp;
    std::string kernels;
    void *state = nullptr;
};

Program *substitute = nullptr;

Figures programs(int count) {
    constexpr int calls_per_sample = 2000;
    std::vector<Program> all;
    for (int i = 0; i < count; i++) all.push_back({compiled_stamp + 1 + i, {}});
    Halide::Runtime::Buffer<int32_t, 2> target(Chain::side, Chain::side);
    const auto call = [&](Program &program) {
        substitute = &program;
        const int status = stamp(target);
        substitute = nullptr;
        ok(status);
    };
    const auto call_and_check_each = [&] {
        for (Program &program : all) {
            call(program);
            ok(target.copy_to_host());
            require(target.all_equal(program.stamp), "another program's kernel ran");
        }
    };

    const double loading = seconds(call_and_check_each);
    size_t next = 0;
    const double time = warm_median_seconds([&] {
        for (int i = 0; i < calls_per_sample; i++) call(all[next++ % count]);
        ok(target.device_sync());
    });
    call_and_check_each();
    return {{"value", time / calls_per_sample}, {"first_call", loading / count}};
}

Figures queued_launches(int count) {
    Chain chain;
    chain.launch_and_sync(1000);
    const double time = median_seconds([&] { chain.launch_and_sync(count); });
    chain.check();
    return {{"value", time / count}};
}

auto growing(Figures (*workload)(int)) {
    return [=](const Sizes &sizes) { return with_memory([&] { return workload(sizes.at(0)); }); };
}

}  // namespace

// The linker's --wrap sends the pipelines' calls here.
extern "C" int __real_halide_vulkan_initialize_kernels(void *, void **, const char *, int);
extern "C" int __wrap_halide_vulkan_initialize_kernels(void *context, void **state,
                                                       const char *kernels, int bytes) {
    if (!substitute) return __real_halide_vulkan_initialize_kernels(context, state, kernels, bytes);
    if (substitute->kernels.empty()) {
        std::string &own = substitute->kernels.assign(kernels, bytes);
        const size_t at = own.find(reinterpret_cast<const char *>(&compiled_stamp), 0, 4);
        if (at == own.npos) return halide_error_code_generic_error;
        memcpy(&own[at], &substitute->stamp, 4);
    }
    const int status = __real_halide_vulkan_initialize_kernels(context, &substitute->state,
                                                               substitute->kernels.data(), bytes);
    *state = substitute->state;
    return status;
}

int main() {
    return serve_with_counters({
        {"live_buffers", growing(live_buffers)},
        {"programs", growing(programs)},
        {"queued_launches", growing(queued_launches)},
    });
}
