#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
layout(local_size_x = 1) in;
layout(binding = 0) uniform Scalars { int64_t wide; float real; int16_t half_; uint8_t a; int8_t b; };
layout(binding = 1) buffer Sum { int64_t sum; };
layout(binding = 2) buffer Bytes { uint8_t bytes[]; };

void main() {
    sum = wide + int64_t(real) + int64_t(half_) + int64_t(a) + int64_t(b);
    bytes[1] = a;
}
