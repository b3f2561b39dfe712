#version 450
#extension GL_GOOGLE_include_directive : require
#include "frame.glsl"

void main() {
    uvec2 product = unpackDouble2x32(double(uintBitsToFloat(A)) * double(uintBitsToFloat(B)));
    ROW(0) = product.x;
    ROW(1) = product.y;
}
