#version 450
layout(local_size_x = 64) in;
layout(push_constant) uniform Scalars { uint count; uint factor; int stride; };
layout(binding = 0) buffer A { uint a[]; };
layout(binding = 1) buffer B { uint b[]; };
layout(binding = 2) buffer Result { uint result[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < count) result[i] = a[int(i) * stride] * factor + b[i];
}
