#pragma once

#include "grind.h"
#include "images.h"

namespace bench {

// A ring of frames, too large for the CPU's caches, and one slow kernel for each. Every start
// changes a frame's input and its result, so a stale copy or a lost launch shows.
class Frames {
public:
    static constexpr int count = 8;

    Frames(int width, int height, int steps) : steps(steps) {
        for (int i = 0; i < count; i++) {
            frames.push_back({random_image(width, height, i), Image(width, height)});
        }
    }

    Image &source(int i) { return frames[i].source; }
    Image &target(int i) { return frames[i].target; }

    // The next launch must upload it.
    void change(int i) { source(i)(0, 0) = ++frames[i].changes % 1024; }

    void launch(int i) {
        frames[i].start = (frames[i].start + 1) % 1024;
        ok(grind(source(i), frames[i].start, 1.f, steps, target(i)));
    }

    void start(int i) {
        change(i);
        launch(i);
    }

    void finish(int i) { ok(target(i).copy_to_host()); }

    void check(int i) {
        constexpr int additions_per_step = 16;  // As in pipelines/serving.py.
        const Image &pixels = source(i);
        const float added = frames[i].start + steps * additions_per_step;
        require_pixels(target(i), [&](int x, int y) { return pixels(x, y) + added; });
    }

    void check() {
        for (int i = 0; i < count; i++) check(i);
    }

private:
    struct Frame {
        Image source, target;
        int changes = 0, start = 0;
    };

    int steps;
    std::vector<Frame> frames;
};

}  // namespace bench
