#version 450
#extension GL_GOOGLE_include_directive : require
#include "frame.glsl"

void main() {
    uint x = A, turns = 0;
    // One thread, so that no GPU's watchdog comes near.
    for (uint most = I == 0 ? 70000 + (B & 1) : 0; turns < most; turns++) x = (x ^ x >> 7) * 5 + 1;
    ROW(0) = turns;
    ROW(1) = x;
}
