// All that differs between stock Halide and Maar, and between Vulkan and CUDA. The workloads are
// compiled once, and linked with each contender's pipelines, runtime and contender.cpp.
#pragma once

#include <memory>

#include "HalideRuntime.h"
#include "worker.h"

namespace bench {

const halide_device_interface_t *device();

// Memory that the device reaches by DMA. Only Maar has it.
std::shared_ptr<uint32_t[]> dma_words(size_t count);

// Maar's counters; empty under a stock runtime.
Figures counters();

// `serve`, with each answer extended by what Maar's counters say that it did.
int serve_with_counters(Workloads workloads);

}  // namespace bench
