// A JIT program with a context and a stream of its own. It runs under `maar run`.
#include "Halide.h"
#include "application.h"

using namespace Halide;

struct Place : JITUserContext {
    void *context, *stream;
    int acquired = 0, released = 0;
};

static Place &place(JITUserContext *user) { return *static_cast<Place *>(user); }

int main() {
    const Target target("host-cuda");
    ImageParam a(Int(32), 1, "a");
    Var x, block, thread;
    Func b("b");
    b(x) = a(x) * 5 + 2;
    b.gpu_tile(x, block, thread, 64).compile_jit(target);

    static Place own;
    CUDA(cuInit, 0);
    CUDA(cuCtxCreate_v2, &own.context, 0, 0);
    own.stream = new_stream();
    own.handlers.custom_cuda_acquire_context = [](JITUserContext *user, void **context, bool) {
        return place(user).acquired++, *context = place(user).context, 0;
    };
    own.handlers.custom_cuda_release_context = [](JITUserContext *user) {
        return place(user).released++, 0;
    };
    own.handlers.custom_cuda_get_stream = [](JITUserContext *user, void *, void **stream) {
        return *stream = place(user).stream, 0;
    };

    Buffer<int> source(nullptr, int(words)), result{int(words)};
    const uint64_t memory = device_memory();
    EXPECT(source.device_wrap_native(DeviceAPI::CUDA, memory, target) == 0);
    a.set(source);
    for (int i = 0; i < 3; i++) {
        fill_late(memory, i, own.stream);
        b.realize(&own, result, target);
        EXPECT(peek(result.raw_buffer()->device, own.stream) == after(1, i));
    }
    EXPECT(own.acquired > 0 && own.acquired == own.released);

    // Without the user context, a copy still comes after the work on the stream.
    fill_late(memory, 10, own.stream);
    b.realize(&own, result, target);
    EXPECT(result.copy_to_host() == 0 && result(5) == after(1, 10));

    // Default handlers serve the calls that bring none.
    static void *const other = new_stream();
    JITHandlers defaults;
    defaults.custom_cuda_acquire_context = [](JITUserContext *, void **context, bool) {
        return *context = own.context, 0;
    };
    defaults.custom_cuda_get_stream = [](JITUserContext *, void *, void **stream) {
        return *stream = other, 0;
    };
    Internal::JITSharedRuntime::set_default_handlers(defaults);
    fill_late(memory, 20, other);
    b.realize(result, target);
    EXPECT(peek(result.raw_buffer()->device, other) == after(1, 20));
    fill_late(result.raw_buffer()->device, 30, other);
    EXPECT(result.copy_to_host() == 0 && result(5) == 30);
}
