#version 450
#extension GL_GOOGLE_include_directive : require
#include "frame.glsl"

// The fault depends on this very form, down to the order of the reads.
void main() {
    uint a = A, b = B, c = C;
    bool holds = c > 0x7fffffffu;
    uint merged = a & 0x7fffffffu | b & 0x80000000u;
    ROW(0) = holds ? merged : b;
}
