#version 450
#extension GL_GOOGLE_include_directive : require
#include "frame.glsl"

void main() {
    float a = uintBitsToFloat(A), b = uintBitsToFloat(B), c = uintBitsToFloat(C);
    ROW(0) = floatBitsToUint(a + b);
    ROW(1) = floatBitsToUint(a * b);
    ROW(2) = floatBitsToUint(a / b);
    ROW(3) = floatBitsToUint(sqrt(abs(a)));
    ROW(4) = floatBitsToUint(fma(abs(a), abs(c), abs(b)));
    ROW(5) = floatBitsToUint(float(A));
    ROW(6) = int(a);
    ROW(7) = int(roundEven(a));
}
