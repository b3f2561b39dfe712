// Compiled for each contender, with DEVICE_INTERFACE and perhaps WITH_MAAR defined.
#include "contender.h"

#include <cstdio>
#include <cstring>

#include "HalideRuntimeCuda.h"
#include "HalideRuntimeVulkan.h"
#ifdef WITH_MAAR
#include "maar.h"
#endif

namespace bench {

const halide_device_interface_t *device() { return DEVICE_INTERFACE(); }

#ifdef WITH_MAAR

std::shared_ptr<uint32_t[]> dma_words(size_t count) {
    MaarError error;
    void *memory;
    if (maar_allocate_host_memory(count * 4, &memory, &error)) require(false, error.message);
    return {static_cast<uint32_t *>(memory),
            [](uint32_t *words) { maar_free_host_memory(words, nullptr); }};
}

Figures counters() {
    MaarError error;
    char *json;
    if (maar_stats(&json, &error)) require(false, error.message);
    // The object is flat, so each number follows its name.
    Figures figures;
    for (const char *at = json; (at = strchr(at, '"')); at++) {
        char name[64];
        double value;
        if (sscanf(at, "\"%63[a-z_]\": %lf", name, &value) == 2) figures[name] = value;
    }
    maar_free_text(json);
    return figures;
}

#else

std::shared_ptr<uint32_t[]> dma_words(size_t) {
    require(false, "a stock runtime has no DMA memory");
    return nullptr;
}

Figures counters() { return {}; }

#endif

int serve_with_counters(Workloads workloads) {
    for (auto &[name, workload] : workloads) {
        workload = [measure = workload](const Sizes &sizes) {
            Figures before = counters(), figures = measure(sizes), after = counters();
            for (const char *total : {"dispatches", "barriers", "submits", "reused_submits",
                                      "waits", "driver_calls", "downloaded_bytes"}) {
                if (after.count(total)) figures[total] = after[total] - before[total];
            }
            return figures;
        };
    }
    return serve(workloads);
}

}  // namespace bench
