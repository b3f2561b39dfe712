#version 450
layout(local_size_x_id = 0) in;
layout(push_constant) uniform Scalars { uint count; float factor; };
layout(binding = 0) buffer Input { float x[]; };
layout(binding = 1) buffer Output { float y[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < count) y[i] += factor * x[i];
}
