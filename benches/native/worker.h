// What all workers share: the clock, sampling, and the protocol that benches/worker.py describes.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace bench {

// Named numbers. "value" is the workload's figure, in seconds or in bytes a second.
using Figures = std::map<std::string, double>;
// The numbers that follow a workload's name in a request.
using Sizes = std::vector<int>;
using Workloads = std::map<std::string, std::function<Figures(const Sizes &)>>;
using Action = std::function<void()>;

// Answers requests until the input ends, and returns the exit status.
int serve(const Workloads &workloads);

// Fails the current workload, and no other, unless `holds`.
void require(bool holds, const std::string &complaint);

// False on the null plugin, where there is no result to check.
bool kernels_run();

double now();
double seconds_since_spawn();
double seconds(const Action &action);
double median(std::vector<double> samples);
// The median of as many samples, each in seconds, as fit the time budget.
double median_of(const std::function<double()> &sample);
// The median of as many runs as fit the time budget.
double median_seconds(const Action &action);
// The same, after one run that pays for compiling kernels and growing pools.
double warm_median_seconds(const Action &action);

// A different, well-mixed word for each index, the same in every run.
inline uint32_t noise(uint64_t index) {
    index = (index + 1) * 0x9E3779B97F4A7C15u;
    return ((index ^ index >> 29) * 0xBF58476D1CE4E5B9u) >> 32;
}

void fill_with_noise(uint32_t *words, size_t count);
void require_noise(const uint32_t *words, size_t count);

}  // namespace bench
