#version 450
#extension GL_EXT_shader_atomic_float : require
layout(binding = 0) buffer Sum { float sum; };
layout(local_size_x = 64) in;
void main() { atomicAdd(sum, float(gl_GlobalInvocationID.x)); }
