#pragma once

#include "affine.h"
#include "images.h"

namespace bench {

// Launches that each read what the last one wrote. Each adds 1 to every pixel, so one that is lost,
// doubled or run too early shows in the end.
class Chain {
public:
    static constexpr int side = 32;  // 4 KiB of floats: eight workgroups.

    explicit Chain(uint64_t seed = 0) : seed(seed), latest(side, side), spare(side, side) {
        latest.for_each_element([&](int x, int y) { latest(x, y) = start(x, y); });
    }

    void launch_and_sync(int launches) {
        Image *source = &latest, *target = &spare;
        for (int i = 0; i < launches; i++) {
            ok(affine(*source, 1.f, *target));
            std::swap(source, target);
        }
        ok(source->device_sync());
        if (source != &latest) std::swap(latest, spare);
        length += launches;
    }

    void check() {
        require_pixels(latest, [&](int x, int y) { return start(x, y) + length; });
    }

private:
    // Whole numbers, so that floats count millions of launches exactly.
    float start(int x, int y) const { return noise(seed << 32 | (y * side + x)) % 1024; }

    uint64_t seed;
    Image latest, spare;
    int length = 0;
};

}  // namespace bench
