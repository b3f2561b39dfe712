// Test images, and checks of what pipelines make of them.
#pragma once

#include <cmath>

#include "HalideBuffer.h"
#include "worker.h"

namespace bench {

using Image = Halide::Runtime::Buffer<float, 2>;

// Halide has already reported the cause of a nonzero status.
inline void ok(int status) {
    if (status != 0) require(false, "Halide returned " + std::to_string(status));
}

// Multiples of 1/256 below 1, to which floats add whole numbers exactly up to 65,535.
inline Image random_image(int width, int height, uint64_t seed = 0) {
    Image image(width, height);
    float *pixels = image.data();
    for (int i = 0; i < width * height; i++) pixels[i] = noise(seed << 32 | i) % 256 / 256.f;
    image.set_host_dirty();
    return image;
}

// Downloads `image`, and holds each pixel to `expected(x, y)` within a relative tolerance.
template <class Expected>
void require_pixels(Image &image, const Expected &expected, float tolerance = 0) {
    ok(image.copy_to_host());
    const Image &pixels = image;
    for (int y = 0; y < image.height(); y++) {
        for (int x = 0; x < image.width(); x++) {
            const float got = pixels(x, y), want = expected(x, y);
            if (std::abs(got - want) <= tolerance * std::max(1.f, std::abs(want))) continue;
            require(false, "wrong result at (" + std::to_string(x) + ", " + std::to_string(y) +
                               "): " + std::to_string(got) + ", not " + std::to_string(want));
        }
    }
}

}  // namespace bench
