// A stand-in for libcuda.so.1, so that ordering and lifetimes can be tested without a GPU.
//
// It is as lazy as CUDA allows: work runs only when someone waits for it, so a missing dependency
// gives wrong values. It aborts on a call that a real driver might crash on. It runs Maar's copy
// kernel and the host's add.ptx, and takes every other kernel for one of generate.py.
//
// SIMULATED_CORES lists its devices' core counts. SIMULATED_INIT is the result of cuInit. With
// SIMULATED_IDLE, other kernels do nothing. With SIMULATED_PAGEABLE, kernels reach all host memory.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#define CHECK(condition) \
    if (!(condition)) std::fprintf(stderr, "simulated driver: %s\n", #condition), std::abort()
#define LOCK std::lock_guard<std::recursive_mutex> lock(driver.mutex)
// Each call that needs a context begins with this.
#define ENTER \
    LOCK; \
    CHECK(!current.empty() && current.back()); \
    if (driver.fault) return driver.fault

namespace {

using Work = std::function<void()>;
using Address = unsigned char *;

struct Stream {
    std::deque<Work> waiting;
    uint64_t queued = 0, done = 0;
    bool destroyed = false, blocking = false;
    enum { none, active, spoiled } capture = none;
    std::vector<Work> captured;

    void add(Work work) {
        if (capture) return captured.push_back(std::move(work));
        queued++, waiting.push_back(std::move(work));
    }
    void run_to(uint64_t count) {
        for (; done < count; done++, waiting.pop_front()) waiting.front()();
    }
};
struct Context {
    int device;
    Stream stream;
};
struct Event {
    Stream *stream;
    uint64_t count;
};
struct Function {
    std::string name;
    bool loads_vectors;
    int registers, dynamic_shared = 48 << 10;
};
struct Module {
    std::string text;
    int registers;
    std::deque<Function> functions;
};
struct Node {
    Function *function;
    unsigned grid[3], workgroup[3], shared_bytes;
    void **parameters, **extra;
};
struct Rows {
    size_t corner[2], type, host;
    Address address;
    size_t array, pitch;
};
struct RowCopy {
    Rows source, target;
    size_t row_bytes, rows;
};
using Graph = std::vector<Work>;

struct Driver {
    std::recursive_mutex mutex;
    std::vector<int> cores;
    std::deque<Context> contexts;
    std::vector<Stream *> streams;
    std::map<Address, size_t> memory;
    // Of device memory, by its start.
    std::map<Address, int> owners;
    int fault = 0, objects = 0, modules = 0, last_registers = 0;
} &driver = *new Driver;

// A plain stack, since the plugin calls while a thread's destructors run.
thread_local struct {
    Context *all[8];
    int depth;
    bool empty() { return depth == 0; }
    Context *&back() { return all[depth - 1]; }
} current;

thread_local int capture_mode;

// Whether a query or an allocation is refused, and spoils a capture, as in the global mode.
bool spoils_capture() {
    bool spoils = false;
    for (Stream *stream : driver.streams) {
        if (stream->capture && capture_mode != 2) stream->capture = Stream::spoiled, spoils = true;
    }
    return spoils;
}

Stream *new_stream() { return driver.streams.emplace_back(new Stream); }

Stream &stream_of(Stream *handle) {
    thread_local Stream *own = new_stream();
    if (uintptr_t(handle) <= 2) return uintptr_t(handle) == 2 ? *own : current.back()->stream;
    CHECK(!handle->destroyed);
    return *handle;
}

Context *new_context(int device) {
    Context &context = driver.contexts.emplace_back(Context{device, {}});
    driver.streams.push_back(&context.stream);
    return &context;
}

bool known(Address start, size_t bytes) {
    auto after = driver.memory.upper_bound(start);
    return after != driver.memory.begin() && start + bytes <= (--after)->first + after->second;
}

void move(Address target, Address source, size_t bytes) {
    CHECK(known(target, bytes) && known(source, bytes));
    std::memcpy(target, source, bytes);
}

void finish_all() {
    for (Stream *stream : driver.streams) stream->run_to(stream->queued);
}

int allocate(Address *start, size_t bytes) {
    if (bytes > 1u << 30) return 2;
    *start = Address(std::aligned_alloc(256, (bytes + 255) & ~255));
    driver.memory[*start] = bytes;
    return 0;
}

int forget(Address start) {
    finish_all();
    CHECK(driver.memory.erase(start));
    driver.owners.erase(start);
    return 0;
}

Work work_of(const Node &node) {
    const unsigned threads = node.workgroup[0] * node.workgroup[1] * node.workgroup[2];
    CHECK(threads * node.function->registers <= 65536);
    CHECK(int(node.shared_bytes) <= node.function->dynamic_shared);
    CHECK(!node.parameters && node.extra[0] == (void *)1 && node.extra[2] == (void *)2 && !node.extra[4]);
    const Address block = Address(node.extra[1]);
    const auto get = [&](size_t offset, auto value) {
        CHECK(offset + sizeof value <= *static_cast<size_t *>(node.extra[3]));
        return std::memcpy(&value, block + offset, sizeof value), value;
    };
    const bool is_copy = node.function->name == "maar_copy";
    CHECK(is_copy || !node.function->loads_vectors || get(0, uint64_t()) % 16 == 0);
    if (node.function->name == "faults") return [] { driver.fault = 700; };
    if (is_copy) {
        const auto *list = reinterpret_cast<int64_t *>(block + 32);
        const std::vector<int64_t> dimensions(list, list + 3 * get(24, 0u));
        return [=, source = get(0, Address()), target = get(8, Address()), count = get(16, 0u),
                unit = get(20, 0u)] {
            for (uint64_t index = 0; index < count; index++) {
                Address from = source, to = target;
                for (uint64_t d = 0, rest = index; d < dimensions.size(); d += 3) {
                    from += rest % dimensions[d] * dimensions[d + 1];
                    to += rest % dimensions[d] * dimensions[d + 2];
                    rest /= dimensions[d];
                }
                CHECK((uintptr_t(from) | uintptr_t(to)) % unit == 0);
                move(to, from, unit);
            }
        };
    }
    if (node.function->name == "add") {
        return [words = get(0, (uint32_t *)0), amount = get(8, 0u)] {
            CHECK(known(Address(words), 256));
            for (int i = 0; i < 64; i++) words[i] += amount;
        };
    }
    if (node.function->name.find("_kernel_") != 0 || std::getenv("SIMULATED_IDLE")) return [] {};
    return [source = get(0, (uint32_t *)0), target = get(8, (uint32_t *)0)] {
        CHECK(known(Address(source), 4096) && known(Address(target), 4096));
        for (int i = 0; i < 1024; i++) target[i] = source[i] * 5 + 2;
    };
}

}  // namespace

extern "C" {

// For the tests: what is alive, and the limit that the last module was compiled under.
int simulated_objects() { return driver.objects + driver.memory.size(); }
int simulated_modules() { return driver.modules; }
int simulated_registers() { return driver.last_registers; }
// Runs once, as the next module begins to load.
static void (*before_load)();
int simulated_before_load(void (*hook)()) { return before_load = hook, 0; }

int cuInit(unsigned) {
    LOCK;
    if (const char *result = std::getenv("SIMULATED_INIT")) return std::atoi(result);
    char *cores = std::getenv("SIMULATED_CORES");
    if (!driver.cores.empty()) return 0;
    do {
        new_context(driver.cores.size());
        driver.cores.push_back(cores ? std::strtol(cores, &cores, 10) : 8);
    } while (cores && *cores);
    return 0;
}
int cuDriverGetVersion(int *version) { return *version = 12040, 0; }
int cuGetErrorName(int status, const char **name) {
    *name = status == 2     ? "CUDA_ERROR_OUT_OF_MEMORY"
            : status == 100 ? "CUDA_ERROR_NO_DEVICE"
            : status == 218 ? "CUDA_ERROR_INVALID_PTX"
            : status == 700 ? "CUDA_ERROR_ILLEGAL_ADDRESS"
                            : nullptr;
    return !*name;
}

int cuDeviceGetCount(int *count) { return *count = driver.cores.size(), 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char *name, int bytes, int device) {
    return std::snprintf(name, bytes, "simulated %d", device), 0;
}
int cuDeviceGetUuid(char *uuid, int device) { return std::memset(uuid, device, 16), 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int) { return *bytes = 4ull << 30, 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    std::map<int, int> values = {
        {1, 1024},  {2, 1024},  {3, 1024},     {4, 64},      {5, INT32_MAX},
        {6, 65535}, {7, 65535}, {8, 48 << 10}, {10, 32},     {16, driver.cores[device]},
        {75, 8},    {76, device}, {97, 100 << 10}, {88, !!std::getenv("SIMULATED_PAGEABLE")},
    };
    return *value = values[attribute], 0;
}

int cuDevicePrimaryCtxRetain(Context **context, int device) {
    LOCK;
    return driver.objects++, *context = &driver.contexts[device], 0;
}
int cuDevicePrimaryCtxRelease_v2(int) {
    LOCK;
    return driver.objects--, 0;
}
int cuCtxPushCurrent_v2(Context *context) {
    CHECK(context && current.depth < 8);
    return current.all[current.depth++] = context, 0;
}
int cuCtxPopCurrent_v2(Context **context) {
    CHECK(!current.empty());
    return *context = current.all[--current.depth], 0;
}
int cuCtxCreate_v2(Context **context, unsigned, int device) {
    LOCK;
    return cuCtxPushCurrent_v2(*context = new_context(device));
}
int cuCtxDestroy_v2(Context *context) { return context->device = -1, 0; }
int cuCtxGetCurrent(Context **context) { return *context = current.empty() ? 0 : current.back(), 0; }
int cuCtxGetDevice(int *device) { ENTER; return *device = current.back()->device, 0; }

int cuMemGetInfo_v2(size_t *free, size_t *total) { ENTER; return *free = *total = 4ull << 30, 0; }
int cuMemAlloc_v2(Address *start, size_t bytes) {
    ENTER;
    const int status = spoils_capture() ? 900 : allocate(start, bytes);
    if (!status) driver.owners[*start] = current.back()->device;
    return status;
}
int cuMemHostAlloc(Address *start, size_t bytes, unsigned) { ENTER; return allocate(start, bytes); }
int cuMemFree_v2(Address start) { ENTER; return forget(start), std::free(start), 0; }
int cuMemFreeHost(Address start) { return cuMemFree_v2(start); }
int cuMemHostRegister_v2(Address start, size_t bytes, unsigned) {
    ENTER;
    const auto next = driver.memory.lower_bound(start);
    if (known(start, 1) || (next != driver.memory.end() && next->first < start + bytes)) return 712;
    return driver.memory[start] = bytes, 0;
}
int cuMemHostUnregister(Address start) { ENTER; return forget(start); }
int cuMemHostGetDevicePointer_v2(Address *address, Address start, unsigned) {
    ENTER;
    return *address = start, !known(start, 1);
}
int cuPointerGetAttribute(Address *value, int attribute, Address start) {
    // The start and the size of its allocation, which need no context.
    if (attribute == 11 || attribute == 12) {
        LOCK;
        if (!known(start, 1)) return 1;
        const auto [first, bytes] = *std::prev(driver.memory.upper_bound(start));
        return *value = attribute == 11 ? first : Address(bytes), 0;
    }
    ENTER;
    if (!known(start, 1)) return 1;
    const auto owner = driver.owners.find(std::prev(driver.memory.upper_bound(start))->first);
    const bool foreign = owner != driver.owners.end() && owner->second != current.back()->device;
    return *value = start, attribute == 3 && foreign;
}

int cuMemcpyAsync(Address target, Address source, size_t bytes, Stream *stream) {
    ENTER;
    return stream_of(stream).add([=] { move(target, source, bytes); }), 0;
}
int cuMemcpy2DAsync_v2(const RowCopy *copy, Stream *stream) {
    ENTER;
    const auto [from, to, bytes, rows] = *copy;
    CHECK(from.pitch >= bytes && to.pitch >= bytes);
    for (size_t row = 0; row < rows; row++) {
        cuMemcpyAsync(to.address + row * to.pitch, from.address + row * from.pitch, bytes, stream);
    }
    return 0;
}
int cuMemsetD32Async(uint32_t *target, unsigned word, size_t count, Stream *stream) {
    ENTER;
    stream_of(stream).add([=] {
        CHECK(uintptr_t(target) % 4 == 0 && known(Address(target), count * 4));
        std::fill_n(target, count, word);
    });
    return 0;
}

int cuModuleLoadDataEx(Module **module, const char *text, unsigned count, int *options,
                       char **values) {
    if (before_load) std::exchange(before_load, nullptr)();
    ENTER;
    std::map<int, char *> given;
    for (unsigned i = 0; i < count; i++) given[options[i]] = values[i];
    if (std::strstr(text, "nonsense")) {
        return std::snprintf(given[5], size_t(given[6]), "line 5; Parsing error near 'nonsense'"), 218;
    }
    // With no limit it chooses 40.
    *module = new Module{text, driver.last_registers = given.count(0) ? size_t(given[0]) : 40, {}};
    return driver.objects++, driver.modules++, 0;
}
int cuModuleUnload(Module *module) { ENTER; return driver.objects--, driver.modules--, delete module, 0; }
int cuModuleGetFunction(Function **function, Module *module, const char *name) {
    ENTER;
    CHECK(module->text.find(name) != std::string::npos);
    const bool vectors = module->text.find(".global.v") != std::string::npos;
    return *function = &module->functions.emplace_back(Function{name, vectors, module->registers}), 0;
}
int cuFuncGetAttribute(int *value, int attribute, Function *function) {
    std::map<int, int> values = {{0, std::min(1024, 65536 / function->registers)},
                                 {4, function->registers},
                                 {8, function->dynamic_shared}};
    return *value = values[attribute], 0;
}
int cuFuncSetAttribute(Function *function, int, int bytes) { return function->dynamic_shared = bytes, 0; }
int cuLaunchKernel(Function *function, unsigned x, unsigned y, unsigned z, unsigned i, unsigned j,
                   unsigned k, unsigned shared_bytes, Stream *stream, void **list, void **extra) {
    ENTER;
    if (stream_of(stream).capture == Stream::spoiled) return 901;
    for (Stream *other : driver.streams) {
        if (!stream && other->blocking && other->capture) return other->capture = Stream::spoiled, 906;
    }
    return stream_of(stream).add(work_of({function, {x, y, z}, {i, j, k}, shared_bytes, list, extra})), 0;
}

int cuGraphCreate(Graph **graph, unsigned) { ENTER; return driver.objects++, *graph = new Graph, 0; }
int cuGraphDestroy(Graph *graph) { ENTER; return driver.objects--, delete graph, 0; }
int cuGraphExecDestroy(Graph *graph) { return cuGraphDestroy(graph); }
int cuGraphAddKernelNode(size_t *id, Graph *graph, size_t *before, size_t count, const Node *node) {
    ENTER;
    CHECK(graph->empty() ? count == 0 : count == 1 && *before == graph->size());
    return graph->push_back(work_of(*node)), *id = graph->size(), 0;
}
int cuGraphInstantiateWithFlags(Graph **executable, Graph *graph, uint64_t) {
    ENTER;
    return driver.objects++, *executable = new Graph(*graph), 0;
}
int cuGraphLaunch(Graph *graph, Stream *stream) {
    ENTER;
    for (const Work &work : *graph) stream_of(stream).add(work);
    return 0;
}

int cuStreamCreate(Stream **stream, unsigned non_blocking) {
    ENTER;
    return driver.objects++, *stream = new_stream(), (*stream)->blocking = !non_blocking, 0;
}
int cuStreamDestroy_v2(Stream *stream) { ENTER; return driver.objects--, stream->destroyed = true, 0; }
int cuStreamSynchronize(Stream *handle) {
    ENTER;
    Stream &stream = stream_of(handle);
    return stream.run_to(stream.queued), driver.fault;
}
int cuStreamQuery(Stream *stream) { ENTER; return spoils_capture() ? 900 : cuStreamSynchronize(stream); }
int cuStreamIsCapturing(Stream *stream, int *status) { ENTER; return *status = stream_of(stream).capture, 0; }
int cuThreadExchangeStreamCaptureMode(int *mode) { return std::swap(*mode, capture_mode), 0; }
int cuStreamBeginCapture_v2(Stream *stream, int) { ENTER; return stream->capture = Stream::active, 0; }
int cuStreamEndCapture(Stream *stream, Graph **graph) {
    ENTER;
    Graph captured = std::exchange(stream->captured, {});
    if (std::exchange(stream->capture, Stream::none) == Stream::spoiled) return 901;
    return driver.objects++, *graph = new Graph(captured), 0;
}
int cuStreamWaitEvent(Stream *stream, Event *event, unsigned) {
    ENTER;
    return stream_of(stream).add([at = *event] { at.stream->run_to(at.count); }), 0;
}

int cuEventCreate(Event **event, unsigned) { ENTER; return driver.objects++, *event = new Event{}, 0; }
int cuEventDestroy_v2(Event *event) { ENTER; return driver.objects--, delete event, 0; }
int cuEventRecord(Event *event, Stream *handle) {
    ENTER;
    Stream &stream = stream_of(handle);
    return stream.add([] {}), *event = {&stream, stream.queued}, 0;
}
int cuEventQuery(Event *event) {
    ENTER;
    if (spoils_capture()) return 900;
    return event->stream->run_to(event->count), driver.fault;
}
int cuEventElapsedTime(float *ms, Event *start, Event *end) {
    ENTER;
    CHECK(start->stream->done >= start->count && end->stream->done >= end->count);
    return *ms = 0, 0;
}

}  // extern "C"
