// Images for the pipelines of generate.py, which all compute source * 5 + 2.
#pragma once

#include "HalideBuffer.h"
#include "HalideRuntimeVulkan.h"
#include "chain.h"
#include "scale.h"
#include "support.h"

using Image = Halide::Runtime::Buffer<int>;

inline const halide_device_interface_t *vulkan() { return halide_vulkan_device_interface(); }

inline Image ramp(int start = 0, int width = 19, int height = 13) {
    Image image(width, height);
    image.for_each_element([&](int x, int y) { image(x, y) = start + x + 100 * y; });
    return image;
}

inline Image blank() { return Image(19, 13); }

inline bool is_scaled_ramp(Image &image, int start = 0) {
    bool right = image.copy_to_host() == 0;
    if (right) {
        const Image &view = image;
        view.for_each_element([&](int x, int y) { right &= view(x, y) == (start + x + 100 * y) * 5 + 2; });
    }
    return right;
}

// A whole trip with fresh buffers.
inline bool works(int start = 0) {
    Image source = ramp(start), result = blank();
    const bool right = chain(source, result) == 0 && is_scaled_ramp(result, start);
    EXPECT(result.device_free() == 0);
    return right;
}

inline void collect_errors() {
    halide_set_error_handler([](void *, const char *message) { last_error = message; });
}
