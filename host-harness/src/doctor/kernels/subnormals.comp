#version 450
#extension GL_GOOGLE_include_directive : require
#include "frame.glsl"

void main() {
    ROW(0) = floatBitsToUint(uintBitsToFloat(A & 0xffff) + uintBitsToFloat(B & 0xffff));
}
