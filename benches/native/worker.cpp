#include "worker.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <stdexcept>

namespace bench {
namespace {

double from_environment(const char *name, double fallback) {
    const char *text = getenv(name);
    return text ? atof(text) : fallback;
}

void answer(const Workloads &workloads, char *request) {
    const char *name = strtok(request, " \n");
    const auto workload = workloads.find(name ? name : "");
    require(workload != workloads.end(), "this worker has no such workload");
    Sizes sizes;
    while (const char *word = strtok(nullptr, " \n")) sizes.push_back(atoi(word));

    const Figures figures = workload->second(sizes);
    printf("\n@figures");
    for (const auto &[key, value] : figures) printf(" %s=%.9g", key.c_str(), value);
    printf("\n");
}

}  // namespace

int serve(const Workloads &workloads) {
    puts("@ready");
    fflush(stdout);
    for (char request[256]; fgets(request, sizeof request, stdin); fflush(stdout)) {
        try {
            answer(workloads, request);
        } catch (const std::exception &error) {
            printf("\n@failed %s\n", error.what());
        }
    }
    return 0;
}

void require(bool holds, const std::string &complaint) {
    if (!holds) throw std::runtime_error(complaint);
}

bool kernels_run() { return from_environment("BENCH_KERNELS_RUN", 1); }

double now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

double seconds_since_spawn() { return now() - from_environment("BENCH_SPAWNED_AT", now()); }

double seconds(const Action &action) {
    const double start = now();
    action();
    return now() - start;
}

double median(std::vector<double> samples) {
    std::sort(samples.begin(), samples.end());
    return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

double median_of(const std::function<double()> &sample) {
    static const double budget = from_environment("BENCH_BUDGET", 0.1);
    std::vector<double> samples;
    double spent = 0;
    // Three samples at least, unless the work is so slow that one says enough.
    do {
        spent += samples.emplace_back(sample());
    } while (spent < budget || (samples.size() < 3 && spent < 5 * budget));
    return median(samples);
}

double median_seconds(const Action &action) {
    return median_of([&] { return seconds(action); });
}

double warm_median_seconds(const Action &action) {
    action();
    return median_seconds(action);
}

void fill_with_noise(uint32_t *words, size_t count) {
    for (size_t i = 0; i < count; i++) words[i] = noise(i);
}

void require_noise(const uint32_t *words, size_t count) {
    size_t i = 0;
    while (i < count && words[i] == noise(i)) i++;
    require(i == count, "wrong result at word " + std::to_string(i));
}

}  // namespace bench
