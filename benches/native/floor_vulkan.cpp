// What the Vulkan driver itself allows: commands recorded by hand, with no runtime in between.
#include <algorithm>
#include <cstring>

#include "bare_vulkan.h"

using namespace bench;

namespace {

BareVulkan &gpu() {
    static BareVulkan opened;
    return opened;
}

// Bytes on the device, and their copy in memory that it reaches by DMA.
struct Mirror {
    explicit Mirror(size_t bytes)
        : bytes(bytes), host(gpu().allocate(bytes, BareVulkan::on_host)),
          device(gpu().allocate(bytes, BareVulkan::on_device)) {}

    void upload() { transfer(host, device); }
    void download() { transfer(device, host); }

    void transfer(const BareVulkan::Buffer &source, const BareVulkan::Buffer &target) {
        gpu().record([&] {
            gpu().full_barrier();
            gpu().copy(source, target, bytes);
            gpu().full_barrier();
        });
        gpu().run();
    }

    const size_t bytes;
    const BareVulkan::Buffer host, device;
};

// Rows of 4 KiB. The first holds noise, and each launch writes one of the others.
class Rows {
public:
    explicit Rows(int launches) : launches(launches), memory((launches + 1) * row_bytes) {
        std::fill_n(floats(), (launches + 1) * width, -1.f);
        for (size_t x = 0; x < width; x++) floats()[x] = noise(x) % 1024;
        memory.upload();
    }

    void record(bool dependent) {
        gpu().record([&] {
            gpu().bind_kernel();
            for (int row = 1; row <= launches; row++) {
                if (dependent && row > 1) gpu().kernel_barrier();
                gpu().launch(address(dependent ? row - 1 : 0), address(row), 1);
            }
        });
    }

    void check(bool dependent) {
        memory.download();
        bool right = true;
        for (int row = 1; row <= launches; row++) {
            for (size_t x = 0; x < width; x++) {
                right &= floats()[row * width + x] == noise(x) % 1024 + (dependent ? row : 1);
            }
        }
        require(right, "wrong result");
    }

private:
    static constexpr size_t width = 1024, row_bytes = width * sizeof(float);

    float *floats() { return static_cast<float *>(memory.host.mapped); }
    VkDeviceAddress address(int row) { return memory.device.address + row * row_bytes; }

    const int launches;
    Mirror memory;
};

// A runtime can record on the CPU while the GPU runs, so the floor is the larger of the two times.
Figures pipelined(int launches, bool dependent, int per) {
    Rows rows(launches);
    const double record = warm_median_seconds([&] { rows.record(dependent); }) / per;
    const double run = warm_median_seconds([&] { gpu().run(); }) / per;
    rows.check(dependent);
    return {{"value", std::max(record, run)}, {"record", record}, {"run", run}};
}

Figures launch_sync(const Sizes &) {
    Rows rows(1);
    const auto time = [&](BareVulkan::Wait wait) {
        return warm_median_seconds([&] {
            rows.record(false);
            gpu().run(wait);
        });
    };
    const double spin = time(BareVulkan::Wait::spin), block = time(BareVulkan::Wait::block);
    rows.check(false);
    return {{"value", spin}, {"blocking", block}};
}

enum class Direction { up, down };

Figures dma(Direction direction, const Sizes &sizes) {
    const size_t words = size_t(sizes.at(0)) * sizes.at(1);
    Mirror memory(words * 4);
    const auto host = static_cast<uint32_t *>(memory.host.mapped);
    const auto time = [&](Direction step, const Action &copy) {
        return step == direction ? warm_median_seconds(copy) : (copy(), 0.0);
    };
    fill_with_noise(host, words);
    const double up = time(Direction::up, [&] { memory.upload(); });
    memset(host, 0xEE, memory.bytes);
    const double down = time(Direction::down, [&] { memory.download(); });
    require_noise(host, words);
    return {{"value", memory.bytes / (up + down)}};
}

}  // namespace

int main() {
    return serve({
        {"launch_dependent", [](const Sizes &n) { return pipelined(n.at(0), true, n.at(0)); }},
        {"launch_independent", [](const Sizes &n) { return pipelined(n.at(0), false, n.at(0)); }},
        {"launch_sync", launch_sync},
        {"sweep", [](const Sizes &sizes) { return pipelined(sizes.at(1), true, 1); }},
        {"upload_dma", [](const Sizes &sizes) { return dma(Direction::up, sizes); }},
        {"download_dma", [](const Sizes &sizes) { return dma(Direction::down, sizes); }},
    });
}
