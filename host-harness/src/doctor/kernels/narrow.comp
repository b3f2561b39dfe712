#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer Operands { int8_t bytes[4096]; int16_t shorts[2048]; } operands;
layout(binding = 1) buffer Results { int8_t bytes[4096]; int16_t shorts[2048]; } results;

// Neighbouring threads store to one word.
void main() {
    for (uint at = gl_GlobalInvocationID.x; at < 4096; at += 1024) {
        results.bytes[at] = (operands.bytes[at] >> 1) * int8_t(3);
        if (at < 2048) results.shorts[at] = (operands.shorts[at] >> 1) * int16_t(3);
    }
}
