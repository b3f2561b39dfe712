#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#include "frame.glsl"

void main() {
    uint64_t x = uint64_t(A) << 32 | C, y = uint64_t(B) << (C & 15);
    uint64_t values[4] = {x * y, x / y, uint64_t(int64_t(x) / int64_t(y)), uint64_t(int64_t(x) >> (B & 63))};
    for (uint k = 0; k < 4; k++) {
        ROW(2 * k) = uint(values[k]);
        ROW((2 * k + 1)) = uint(values[k] >> 32);
    }
}
