#version 450
#extension GL_GOOGLE_include_directive : require
#include "frame.glsl"

void main() {
    uint a = A, b = B, high, low;
    umulExtended(a, b, high, low);
    ROW(0) = a / b;
    ROW(1) = a % b;
    ROW(2) = int(a) / int(b);
    ROW(3) = int(a) - int(a) / int(b) * int(b);
    ROW(4) = int(a) >> (b & 31);
    ROW(5) = 31 - findMSB(a);
    ROW(6) = bitCount(a);
    ROW(7) = high;
}
