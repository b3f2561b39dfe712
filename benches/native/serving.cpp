// Work as video filters and servers do it: it changes, overlaps, and comes from several threads.
#include <sys/mman.h>

#include <atomic>
#include <chrono>
#include <future>
#include <thread>

#include "chain.h"
#include "contender.h"
#include "frames.h"
#include "pyramid.h"
#include "pyramid_on_cpu.h"
#include "shift.h"
#include "stencils.h"
#include "stencils_on_cpu.h"
#include "sweep.h"
#include "sweep_on_cpu.h"

using namespace bench;

namespace {

using Pipeline = int (*)(halide_buffer_t *, halide_buffer_t *);

constexpr int side = Chain::side;

void require_as_on_cpu(Pipeline on_cpu, Image &source, Image &target) {
    if (!kernels_run()) return;
    Image expected(target.width(), target.height());
    ok(on_cpu(source, expected));
    require_pixels(target, expected, 1e-5f);
}

// Must have a process of its own, with the caches off.
Figures first_call(const Sizes &sizes) {
    Chain().launch_and_sync(1);  // Opens the device.
    Image source = random_image(sizes.at(0), sizes.at(1)), target(sizes.at(0), sizes.at(1));
    const double time = seconds([&] {
        ok(stencils(source, target));
        ok(target.device_sync());
    });
    require_as_on_cpu(stencils_on_cpu, source, target);
    return {{"value", time}};
}

Figures warm_call(const Sizes &sizes) {
    constexpr int calls = 3;
    Image source = random_image(sizes.at(0), sizes.at(1)), target(sizes.at(0), sizes.at(1));
    const auto call_and_sync = [&] {
        ok(stencils(source, target));
        ok(target.device_sync());
    };
    for (int i = 0; i < calls; i++) call_and_sync();
    Figures figures{{"value", median_seconds(call_and_sync)}};

    for (int i = 0; i < calls && !counters().empty(); i++) {
        Figures before = counters();
        ok(stencils(source, target));
        figures["unasked_waits"] += (counters()["waits"] - before["waits"]) / calls;
        ok(target.device_sync());
        const double allocations = counters()["driver_allocations"] - before["driver_allocations"];
        figures["driver_allocations"] += allocations / calls;
    }
    require_as_on_cpu(stencils_on_cpu, source, target);
    return figures;
}

// No two batches are alike. Each pair of launches adds 1.
Figures new_scalars(const Sizes &sizes) {
    const int pairs = sizes.at(0) / 2;
    Image latest(side, side), spare(side, side);
    latest.for_each_element([&](int x, int y) { latest(x, y) = y * side + x; });
    int done = 0;
    const double time = warm_median_seconds([&] {
        for (int i = 0; i < pairs; i++, done++) {
            ok(shift(latest, done + 1, spare));
            ok(shift(spare, -done, latest));
        }
        ok(latest.device_sync());
    });
    require_pixels(latest, [&](int x, int y) { return y * side + x + done; });
    return {{"value", time / (2 * pairs)}};
}

// Calls that share no buffer. "joined" is one call on all their pixels side by side: the same work
// with the fewest barriers.
Figures independent(Pipeline on_device, Pipeline on_cpu, const Sizes &sizes) {
    const int width = sizes.at(0), height = sizes.at(1), count = sizes.at(2);
    const auto time_of = [&](int calls, int width) {
        std::vector<Image> sources, targets;
        for (int i = 0; i < calls; i++) {
            sources.push_back(random_image(width, height, i));
            targets.emplace_back(width, height);
        }
        const double time = warm_median_seconds([&] {
            for (int i = 0; i < calls; i++) ok(on_device(sources[i], targets[i]));
            ok(targets.back().device_sync());
        });
        for (int i = 0; i < calls; i++) require_as_on_cpu(on_cpu, sources[i], targets[i]);
        return time;
    };
    return {{"value", time_of(count, width)}, {"joined", time_of(1, count * width)}};
}

// Filling them takes longer than a measurement, so the workloads share them.
Frames &frames_of(const Sizes &sizes) {
    // Never destroyed, since the drivers may have gone by then.
    static auto &all = *new std::map<Sizes, Frames>;
    return all.try_emplace(sizes, sizes.at(0), sizes.at(1), sizes.at(2)).first->second;
}

Figures frame_kernel(const Sizes &sizes) {
    Frames &frames = frames_of(sizes);
    const double time = warm_median_seconds([&] {
        frames.launch(0);
        ok(frames.target(0).device_sync());
    });
    frames.check(0);
    return {{"value", time}};
}

Figures frame_upload(const Sizes &sizes) {
    Frames &frames = frames_of(sizes);
    const double time = warm_median_seconds([&] {
        for (int i = 0; i < Frames::count; i++) {
            frames.change(i);
            ok(frames.source(i).copy_to_device(device()));
            ok(frames.source(i).device_sync());
        }
    });
    for (int i = 0; i < Frames::count; i++) frames.launch(i);
    frames.check();
    return {{"value", time / Frames::count}};
}

Figures frame_download(const Sizes &sizes) {
    Frames &frames = frames_of(sizes);
    for (int i = 0; i < Frames::count; i++) frames.launch(i);
    const double time = warm_median_seconds([&] {
        for (int i = 0; i < Frames::count; i++) {
            frames.target(i).set_device_dirty();
            frames.finish(i);
        }
    });
    frames.check();
    return {{"value", time / Frames::count}};
}

Figures frames_in_flight(int in_flight, const Sizes &sizes) {
    Frames &frames = frames_of(sizes);
    const double time = warm_median_seconds([&] {
        for (int started = 0, finished = 0; finished < Frames::count; frames.finish(finished++)) {
            while (started < std::min(finished + in_flight, Frames::count)) frames.start(started++);
        }
    });
    frames.check();
    return {{"value", time / Frames::count}};
}

Figures frames_on_threads(const Sizes &sizes) {
    constexpr int threads = 4, turns = 6;
    Frames &frames = frames_of(sizes);
    const auto serve_frames = [&](int thread) {
        for (int turn = 0; turn < turns; turn++) {
            const int i = (thread + turn * threads) % Frames::count;
            frames.start(i);
            frames.finish(i);
        }
    };
    // Allocates on one thread, so that no long warm-up is needed.
    for (int i = 0; i < Frames::count; i++) frames.launch(i);
    ok(frames.target(0).device_sync());
    const double time = median_seconds([&] {
        std::vector<std::future<void>> running;
        for (int i = 0; i < threads; i++) {
            running.push_back(std::async(std::launch::async, serve_frames, i));
        }
        for (auto &thread : running) thread.get();
    });
    frames.check();
    return {{"value", time / (threads * turns)}};
}

// "alone" is the same round trip on an idle device. "bulk_slowdown" is the other thread's time for a
// burst of kernels beside the round trips, over its time without them.
Figures beside_bulk(const Sizes &sizes) {
    constexpr size_t kernels = 20, least_trips = 21, least_bursts = 7;
    Frames &frames = frames_of(sizes);
    Image source = random_image(side, side), target(side, side);
    const Image &pixels = source;
    const auto round_trip = [&] {
        source(0, 0) += 1;
        ok(affine(source, 2.f, target));
        ok(target.copy_to_host());
        require(target.data()[0] == pixels(0, 0) * 2 + 1, "a round trip gave an old result");
    };
    const auto burst = [&] {
        for (size_t i = 0; i < kernels; i++) frames.launch(0);
        ok(frames.target(0).device_sync());
    };
    const double trip_alone = warm_median_seconds(round_trip);
    const double burst_alone = warm_median_seconds(burst);

    std::atomic<size_t> trips_made{0};
    auto bulk = std::async(std::launch::async, [&] {
        std::vector<double> bursts;
        do {
            bursts.push_back(seconds(burst));
        } while (trips_made < least_trips || bursts.size() < least_bursts);
        return median(bursts);
    });
    std::vector<double> trips;
    try {
        // In the pause, the other thread takes Halide's unfair lock and fills the queue again.
        while (bulk.wait_for(std::chrono::milliseconds(3)) == std::future_status::timeout) {
            trips.push_back(seconds(round_trip));
            trips_made++;
        }
    } catch (...) {
        trips_made = least_trips;
        throw;
    }
    const double slowdown = bulk.get() / burst_alone;
    frames.check(0);
    require_pixels(target, [&](int x, int y) { return pixels(x, y) * 2 + 1; });
    return {{"value", median(trips)}, {"alone", trip_alone}, {"bulk_slowdown", slowdown}};
}

// Into pages that were never touched, as those of a new NumPy array are.
Figures fresh_download(const Sizes &sizes) {
    Halide::Runtime::Buffer<uint32_t, 2> words(sizes.at(0), sizes.at(1));
    const size_t count = words.number_of_elements(), bytes = words.size_in_bytes();
    fill_with_noise(words.data(), count);
    words.set_host_dirty();
    ok(words.copy_to_device(device()));

    std::shared_ptr<uint32_t> fresh;
    const auto download = [&] {
        void *pages =
            mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        require(pages != MAP_FAILED, "the host is out of memory");
        fresh.reset(static_cast<uint32_t *>(pages), [bytes](void *old) { munmap(old, bytes); });
        halide_buffer_t alias = *words.raw_buffer();
        alias.host = static_cast<uint8_t *>(pages);
        alias.set_device_dirty();
        return seconds([&] { ok(halide_copy_to_host(nullptr, &alias)); });
    };
    download();
    const double time = median_of(download);
    require_noise(fresh.get(), count);
    return {{"value", bytes / time}};
}

}  // namespace

int main() {
    using std::bind;
    const auto &sizes = std::placeholders::_1;
    return serve_with_counters({
        {"first_call", first_call},
        {"warm_call", warm_call},
        {"new_scalars", new_scalars},
        {"independent_sweeps", bind(independent, sweep, sweep_on_cpu, sizes)},
        {"independent_pyramids", bind(independent, pyramid, pyramid_on_cpu, sizes)},
        {"frame_kernel", frame_kernel},
        {"frame_upload", frame_upload},
        {"frame_download", frame_download},
        {"frames_in_turn", bind(frames_in_flight, 1, sizes)},
        {"frames_in_pairs", bind(frames_in_flight, 2, sizes)},
        {"frames_on_threads", frames_on_threads},
        {"beside_bulk", beside_bulk},
        {"fresh_download", fresh_download},
    });
}
