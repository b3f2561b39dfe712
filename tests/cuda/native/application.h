// The CUDA code of an application. It loads the driver at its first call, as the CUDA runtime does.
#pragma once

#include "support.h"

#include <cstdint>
#include <dlfcn.h>

using Handle = void *;

template <class... Arguments> int driver(const char *name, Arguments... arguments) {
    static void *library = dlopen("libcuda.so.1", RTLD_NOW);
    EXPECT(library && dlsym(library, name));
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

#define CUDA(name, ...) EXPECT(driver(#name, __VA_ARGS__) == 0)

inline Handle primary_context(int device = 0) {
    Handle context;
    CUDA(cuInit, 0);
    CUDA(cuDevicePrimaryCtxRetain, &context, device);
    return context;
}

inline Handle current_context() {
    Handle context;
    CUDA(cuCtxGetCurrent, &context);
    return context;
}

// Makes a context current for a scope.
struct In {
    Handle context;
    explicit In(Handle context) : context(context) { CUDA(cuCtxPushCurrent_v2, context); }
    ~In() { CUDA(cuCtxPopCurrent_v2, &context); }
};

constexpr size_t words = 1024, bytes = words * 4;

inline uint64_t device_memory(size_t size = bytes) {
    uint64_t address;
    CUDA(cuMemAlloc_v2, &address, size);
    return address;
}

// One that doesn't wait for the default stream.
inline Handle new_stream() {
    Handle stream;
    CUDA(cuStreamCreate, &stream, 1);
    return stream;
}

// Fills memory late, behind other work, so that what fails to wait for it finds the old values.
inline void fill_late(uint64_t address, uint32_t value, Handle stream) {
    constexpr size_t ballast_words = 16 << 20;
    static const uint64_t ballast = device_memory(ballast_words * 4);
    for (int i = 0; i < (getenv("SIMULATED") ? 0 : 30); i++) {
        CUDA(cuMemsetD32Async, ballast, i, ballast_words, stream);
    }
    CUDA(cuMemsetD32Async, address, value, words, stream);
}

// The last word of device memory, as the next work on a stream finds it.
inline uint32_t peek(uint64_t address, Handle stream = nullptr) {
    thread_local uint32_t *seen;
    if (!seen) CUDA(cuMemHostAlloc, &seen, size_t(4), 3);
    CUDA(cuMemcpyAsync, seen, address + bytes - 4, size_t(4), stream);
    CUDA(cuStreamSynchronize, stream);
    return *seen;
}

inline uint32_t after(int steps, uint32_t value) {
    return steps ? after(steps - 1, value * 5 + 2) : value;
}
