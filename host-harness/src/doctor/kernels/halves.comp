#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#include "frame.glsl"

void main() {
    float16_t a = float16_t(float(A & 31)), b = float16_t(float(B & 63));
    ROW(0) = uint(float(a * b + a));
}
