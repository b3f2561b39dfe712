// An unchanged C++ program that uses the JIT. It knows nothing of Maar, and runs under `maar run`.
#include "Halide.h"

#include <cstdio>

using namespace Halide;

#define EXPECT(condition) \
    if (!(condition)) return std::printf("line %d: %s\n", __LINE__, #condition), 1

static Func ramp(int step, int threads = 8) {
    Var x, block, thread;
    Func func("ramp");
    func(x) = x * step;
    return func.gpu_tile(x, block, thread, threads);
}

int main() {
    const Target target("host-vulkan");
    EXPECT(host_supports_target_device(target));
    Buffer<int> kept(32);
    ramp(2).realize(kept, target);

    // The result and Maar's place in the JIT both survive this.
    Internal::JITSharedRuntime::release_all();
    EXPECT(kept.device_dirty() && kept.copy_to_host() == 0 && kept(31) == 62);
    for (auto feature : {Target::JIT, Target::Profile, Target::Debug}) {
        EXPECT(Buffer<int>(ramp(3).realize({32}, target.with_feature(feature)))(31) == 93);
    }

    static std::string message;
    Func greedy = ramp(1, 4096);
    greedy.jit_handlers().custom_error = [](JITUserContext *, const char *text) { message += text; };
    Buffer<int> unwritten(4096);
    greedy.realize(unwritten, target);
    EXPECT(message.find("Maar") != std::string::npos && message.find("4096") != std::string::npos);

    EXPECT(kept.device_free() == 0 && unwritten.device_free() == 0);
    Internal::JITSharedRuntime::reuse_device_allocations(false);
}
