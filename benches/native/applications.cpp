// Whole applications, compiled ahead of time. benches/jit.py does the same through Python.
#include "bilateral_grid.h"
#include "bilateral_grid_on_cpu.h"
#include "contender.h"
#include "images.h"
#include "local_laplacian.h"
#include "local_laplacian_on_cpu.h"
#include "matrix_product.h"
#include "matrix_product_on_cpu.h"
#include "stencil_solver.h"
#include "stencil_solver_on_cpu.h"

// They are compiled only for the cuda target.
#if __has_include("equalize.h")
#include "corners.h"
#include "corners_on_cpu.h"
#include "equalize.h"
#include "equalize_on_cpu.h"
#include "row_smoothing.h"
#include "row_smoothing_on_cpu.h"
#endif

using namespace bench;

namespace {

using Images = std::vector<Image>;
using Pipeline = std::function<int(Image &first, Image &second, Image &result)>;

// Runs `calls` calls, each after the first on the result before it, and returns the last result.
Image &iterate(const Pipeline &pipeline, int calls, Images &inputs, Images &results) {
    for (int i = 0; i < calls; i++) {
        Image &first = i == 0 ? inputs.front() : results[(i - 1) % 2];
        ok(pipeline(first, inputs.back(), results[i % 2]));
    }
    return results[(calls - 1) % 2];
}

Figures measure(const Pipeline &on_device, const Pipeline &on_cpu, int input_count,
                const Sizes &sizes) {
    const int width = sizes.at(0), height = sizes.at(1), calls = sizes.at(2);
    Images inputs, results{Image(width, height), Image(width, height)};
    for (int i = 0; i < input_count; i++) inputs.push_back(random_image(width, height, i));

    int runs = 0;
    const auto run = [&]() -> Image & {
        runs++;
        return iterate(on_device, calls, inputs, results);
    };
    const double resident = warm_median_seconds([&] { ok(run().device_sync()); });
    // New input, so that a result left from the runs above doesn't pass.
    for (Image &input : inputs) input(0, 0) = 1 - input(0, 0);
    Image *result = nullptr;
    const double host_to_host = median_seconds([&] {
        for (Image &input : inputs) input.set_host_dirty();
        result = &run();
        ok(result->copy_to_host());
    });

    Images expected{Image(width, height), Image(width, height)};
    require_pixels(*result, iterate(on_cpu, calls, inputs, expected), 1e-4f);
    return {{"value", host_to_host}, {"resident", resident}, {"runs", runs}};
}

using Filter = int (*)(halide_buffer_t *, halide_buffer_t *);
using Binary = int (*)(halide_buffer_t *, halide_buffer_t *, halide_buffer_t *);

auto application(Filter on_device, Filter on_cpu) {
    const auto widen = [](Filter filter) -> Pipeline {
        return [=](Image &source, Image &, Image &result) { return filter(source, result); };
    };
    return [=](const Sizes &sizes) { return measure(widen(on_device), widen(on_cpu), 1, sizes); };
}

auto application(Binary on_device, Binary on_cpu) {
    return [=](const Sizes &sizes) { return measure(on_device, on_cpu, 2, sizes); };
}

}  // namespace

int main() {
    return serve_with_counters({
        {"local_laplacian", application(local_laplacian, local_laplacian_on_cpu)},
        {"bilateral_grid", application(bilateral_grid, bilateral_grid_on_cpu)},
        {"matrix_product", application(matrix_product, matrix_product_on_cpu)},
        {"stencil_solver", application(stencil_solver, stencil_solver_on_cpu)},
#if __has_include("equalize.h")
        {"equalize", application(equalize, equalize_on_cpu)},
        {"row_smoothing", application(row_smoothing, row_smoothing_on_cpu)},
        {"corners", application(corners, corners_on_cpu)},
#endif
    });
}
