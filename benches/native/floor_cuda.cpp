// What the CUDA driver itself allows: copies of pinned memory. It builds without a CUDA toolkit.
#include <dlfcn.h>

#include <cstring>

#include "worker.h"

using namespace bench;

namespace {

using DevicePointer = unsigned long long;

// Looks a function of the driver up, and calls it. The arguments' types must be the exact ones.
template <class... Arguments>
void cuda(const char *name, Arguments... arguments) {
    static void *const library = dlopen("libcuda.so.1", RTLD_NOW);
    require(library, "libcuda.so.1 is not installed");
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
    require(function, std::string("libcuda has no ") + name);
    const int status = function(arguments...);
    require(status == 0, std::string(name) + " returned " + std::to_string(status));
}

void open_device() {
    int device;
    void *context;
    cuda("cuInit", 0u);
    cuda("cuDeviceGet", &device, 0);
    cuda("cuDevicePrimaryCtxRetain", &context, device);
    cuda("cuCtxSetCurrent", context);
}

enum class Direction { up, down };

Figures dma(Direction direction, const Sizes &sizes) {
    const size_t words = size_t(sizes.at(0)) * sizes.at(1), bytes = words * 4;
    open_device();
    void *host;
    DevicePointer device;
    cuda("cuMemAllocHost_v2", &host, bytes);
    cuda("cuMemAlloc_v2", &device, bytes);
    const auto time = [&](Direction step, const Action &copy) {
        return step == direction ? warm_median_seconds(copy) : (copy(), 0.0);
    };
    fill_with_noise(static_cast<uint32_t *>(host), words);
    const double up = time(Direction::up, [&] { cuda("cuMemcpyHtoD_v2", device, host, bytes); });
    memset(host, 0xEE, bytes);
    const double down =
        time(Direction::down, [&] { cuda("cuMemcpyDtoH_v2", host, device, bytes); });
    require_noise(static_cast<uint32_t *>(host), words);
    cuda("cuMemFree_v2", device);
    cuda("cuMemFreeHost", host);
    return {{"value", bytes / (up + down)}};
}

}  // namespace

int main() {
    return serve({
        {"upload_dma", [](const Sizes &sizes) { return dma(Direction::up, sizes); }},
        {"download_dma", [](const Sizes &sizes) { return dma(Direction::down, sizes); }},
    });
}
