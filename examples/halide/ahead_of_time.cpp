// Calls the pipeline from generate.py. Nothing here knows of Maar; only the link does.
#include "HalideBuffer.h"
#include "brighten.h"

#include <cstdio>

int main() {
    Halide::Runtime::Buffer<float> source(1000), result(1000);
    source.fill(21.f);
    if (brighten(source, 2.f, result) != 0 || result.copy_to_host() != 0) {
        return 1;
    }
    std::printf("%g\n", result(999));
}
