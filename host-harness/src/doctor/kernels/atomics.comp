#version 450
#extension GL_GOOGLE_include_directive : require
#include "frame.glsl"

shared uint bins[128];

void main() {
    uint a = A, bin = B & 7;
    bins[T] = 0;
    barrier();
    atomicAdd(bins[bin], a);
    barrier();
    ROW(0) = bins[T];
    atomicAdd(results[1024 + bin], a);
    atomicMax(results[2048 + bin], a);
    atomicXor(results[3072 + bin], a);
    if (atomicCompSwap(results[4096 + bin], 0, 1) == 0) atomicAdd(results[4096 + 8 + bin], 1);
}
