#version 450
#extension GL_GOOGLE_include_directive : require
#include "frame.glsl"

shared uint tile[128];

void main() {
    tile[T] = A;
    barrier();
    ROW(0) = tile[127 - T];
    for (uint step = 64; step > 0; step >>= 1) {
        barrier();
        if (T < step) tile[T] += tile[T + step];
    }
    barrier();
    ROW(1) = tile[0];
}
