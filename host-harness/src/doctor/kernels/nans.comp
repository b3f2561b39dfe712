#version 450
#extension GL_GOOGLE_include_directive : require
#include "frame.glsl"

void main() {
    float a = uintBitsToFloat(A), b = uintBitsToFloat(B);
    ROW(0) = uint(a < b);
    ROW(1) = uint(a != b);
    ROW(2) = floatBitsToUint(a + b);
    ROW(3) = floatBitsToUint(a * b);
    ROW(4) = floatBitsToUint(a / b);
}
