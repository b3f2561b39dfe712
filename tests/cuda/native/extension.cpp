// A Python extension that runs a pipeline on another library's tensors, without a copy.
#include "HalideBuffer.h"
#include "HalideRuntimeCuda.h"
#include "with_context.h"

struct Place {
    void *context, *stream;
};

#ifdef OVERRIDES
// As in Halide's helpers for PyTorch, the place comes with the user context.
extern "C" int halide_cuda_acquire_context(void *place, void **context, bool) {
    *context = place ? static_cast<Place *>(place)->context : nullptr;
    return 0;
}

extern "C" int halide_cuda_get_stream(void *place, void *, void **stream) {
    *stream = place ? static_cast<Place *>(place)->stream : nullptr;
    return 0;
}
#endif

extern "C" int four_steps(uint64_t from, uint64_t to, void *context, void *stream) {
    Halide::Runtime::Buffer<int> source(nullptr, 1024), target(nullptr, 1024);
    source.device_wrap_native(halide_cuda_device_interface(), from);
    target.device_wrap_native(halide_cuda_device_interface(), to);
    Place place{context, stream};
    return with_context(&place, source, target);
}
