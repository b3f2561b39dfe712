#version 450
layout(local_size_x = 64) in;
layout(binding = 1) uniform Scalars { uvec4 words[64]; };
layout(binding = 0) buffer Result { uint result[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    result[i] = words[i / 4][i % 4];
}
