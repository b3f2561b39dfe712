#include <HalideBuffer.h>
#include <maar.h>

#include <cstdio>

#include "square.h"

int main() {
    Halide::Runtime::Buffer<int> squares(1000);
    if (square(squares) != 0 || squares.copy_to_host() != 0) return 1;
    for (int x = 0; x < squares.width(); x++) {
        if (squares(x) != x * x) return 1;
    }

    char *counters;
    if (maar_stats(&counters, nullptr) != MAAR_OK) return 1;
    std::puts(counters);
    maar_free_text(counters);
}
