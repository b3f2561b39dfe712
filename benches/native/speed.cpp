// Launches, small pipelines and copies: the workloads in which the runtime's own cost shows.
#include <future>

#include "affine.h"
#include "blur.h"
#include "blur_on_cpu.h"
#include "chain.h"
#include "checksum.h"
#include "contender.h"
#include "images.h"
#include "pyramid.h"
#include "pyramid_on_cpu.h"
#include "sweep.h"
#include "sweep_on_cpu.h"

using namespace bench;

namespace {

using Words = Halide::Runtime::Buffer<uint32_t, 2>;
using Pipeline = int (*)(halide_buffer_t *, halide_buffer_t *);

constexpr int side = Chain::side;

// Must be the first request, so that it covers loading the libraries and opening the device.
Figures cold_start(const Sizes &) {
    Chain chain;
    chain.launch_and_sync(1);
    chain.check();
    return {{"value", seconds_since_spawn()}};
}

Figures launch_dependent(const Sizes &sizes) {
    const int launches = sizes.at(0);
    Chain chain;
    const double time = warm_median_seconds([&] { chain.launch_and_sync(launches); });
    chain.check();
    return {{"value", time / launches}};
}

Figures launch_independent(const Sizes &sizes) {
    const int launches = sizes.at(0);
    Image source = random_image(side, side);
    const Image &pixels = source;
    std::vector<Image> targets;
    for (int i = 0; i < launches; i++) targets.emplace_back(side, side);
    int pass = 0;
    const double time = warm_median_seconds([&] {
        pass++;
        for (int i = 0; i < launches; i++) ok(affine(source, pass + i, targets[i]));
        ok(targets.back().device_sync());
    });
    for (int i = 0; i < launches; i++) {
        require_pixels(targets[i], [&](int x, int y) { return pixels(x, y) * (pass + i) + 1; });
    }
    return {{"value", time / launches}};
}

Figures launch_threads(const Sizes &sizes) {
    const int threads = sizes.at(0), launches = sizes.at(1);
    std::vector<Chain> chains;
    for (int i = 0; i < threads; i++) chains.emplace_back(i);
    const double time = warm_median_seconds([&] {
        std::vector<std::future<void>> running;
        for (Chain &chain : chains) {
            running.push_back(
                std::async(std::launch::async, &Chain::launch_and_sync, &chain, launches));
        }
        for (auto &thread : running) thread.get();
    });
    for (Chain &chain : chains) chain.check();
    return {{"value", time / (threads * launches)}};
}

Figures round_trip(const Sizes &) {
    Image source = random_image(side, side), target(side, side);
    const Image &pixels = source;
    const double time = warm_median_seconds([&] {
        source(0, 0) += 1;  // Writing marks the image for upload.
        ok(affine(source, 2.f, target));
        ok(target.copy_to_host());
    });
    require_pixels(target, [&](int x, int y) { return pixels(x, y) * 2 + 1; });
    return {{"value", time}};
}

Figures allocate_free(const Sizes &) {
    constexpr int repeats = 100;  // Enough to hide the clock's cost.
    Image target(512, 512);
    const double time = warm_median_seconds([&] {
        for (int i = 0; i < repeats; i++) {
            ok(target.device_malloc(device()));
            ok(target.device_free());
        }
    });
    Image source = random_image(512, 512);
    const Image &pixels = source;
    ok(affine(source, 2.f, target));
    require_pixels(target, [&](int x, int y) { return pixels(x, y) * 2 + 1; });
    return {{"value", time / repeats}};
}

enum class Data { resident, host_to_host };

Figures whole_pipeline(Pipeline on_device, Pipeline on_cpu, Data data, const Sizes &sizes) {
    const int width = sizes.at(0), height = sizes.at(1);
    Image source = random_image(width, height), target(width, height), expected(width, height);
    const double time = warm_median_seconds([&] {
        if (data == Data::host_to_host) source(0, 0) += 1;
        ok(on_device(source, target));
        ok(data == Data::host_to_host ? target.copy_to_host() : target.device_sync());
    });
    ok(on_cpu(source, expected));
    require_pixels(target, expected, 1e-5f);
    return {{"value", time}};
}

// Checks the device's copy of `words` by a kernel, since stock downloads at 40 MB/s.
void require_uploaded(Words &words) {
    Halide::Runtime::Buffer<uint32_t, 1> sums(words.width());
    ok(checksum(words, sums));
    ok(sums.copy_to_host());
    std::vector<uint32_t> expected(words.width());
    for (int y = 0; y < words.height(); y++) {
        const uint32_t *row = words.data() + y * words.stride(1);
        for (size_t x = 0; x < expected.size(); x++) expected[x] = expected[x] * 31 + row[x];
    }
    require(std::equal(expected.begin(), expected.end(), sums.data()), "wrong checksum");
}

double upload_seconds(Words words) {
    fill_with_noise(words.data(), words.end() - words.begin());
    const double time = warm_median_seconds([&] {
        words(0, 0)++;
        ok(words.copy_to_device(device()));
        ok(words.device_sync());
    });
    require_uploaded(words);
    return time;
}

double download_seconds(Words words) {
    fill_with_noise(words.data(), words.number_of_elements());
    words.set_host_dirty();
    ok(words.copy_to_device(device()));
    memset(words.data(), 0xEE, words.size_in_bytes());
    // No warm-up: nothing is compiled, and one stock download takes seconds.
    const double time = median_seconds([&] {
        words.set_device_dirty();
        ok(words.copy_to_host());
    });
    require_noise(words.data(), words.number_of_elements());
    return time;
}

enum class Memory { ordinary, dma };

Figures bandwidth(double (*copy_seconds)(Words), Memory memory, const Sizes &sizes) {
    const int width = sizes.at(0), height = sizes.at(1);
    const auto dma = memory == Memory::dma ? dma_words(size_t(width) * height) : nullptr;
    Words words = dma ? Words(dma.get(), width, height) : Words(width, height);
    const double bytes = words.size_in_bytes();
    return {{"value", bytes / copy_seconds(std::move(words))}};
}

Figures upload_padded(const Sizes &sizes) {
    const int width = sizes.at(0), height = sizes.at(1), padding = 128;
    return {{"value", upload_seconds(Words(width + padding, height).cropped(0, 0, width))}};
}

}  // namespace

int main() {
    using std::bind;
    const auto &sizes = std::placeholders::_1;
    return serve_with_counters({
        {"cold_start", cold_start},
        {"launch_dependent", launch_dependent},
        {"launch_independent", launch_independent},
        {"launch_sync", launch_dependent},
        {"launch_threads", launch_threads},
        {"round_trip", round_trip},
        {"allocate_free", allocate_free},
        {"blur", bind(whole_pipeline, blur, blur_on_cpu, Data::host_to_host, sizes)},
        {"pyramid", bind(whole_pipeline, pyramid, pyramid_on_cpu, Data::resident, sizes)},
        {"sweep", bind(whole_pipeline, sweep, sweep_on_cpu, Data::resident, sizes)},
        {"upload", bind(bandwidth, upload_seconds, Memory::ordinary, sizes)},
        {"download", bind(bandwidth, download_seconds, Memory::ordinary, sizes)},
        {"upload_dma", bind(bandwidth, upload_seconds, Memory::dma, sizes)},
        {"download_dma", bind(bandwidth, download_seconds, Memory::dma, sizes)},
        {"upload_padded", upload_padded},
    });
}
