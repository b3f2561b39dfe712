#version 450
layout(local_size_x_id = 3) in;
layout(constant_id = 1) const uint LENGTH = 1;
layout(binding = 0) buffer Data { uint data[]; };
shared uint tile[LENGTH];

void main() {
    tile[gl_LocalInvocationID.x] = data[gl_GlobalInvocationID.x];
    barrier();
    data[gl_GlobalInvocationID.x] = tile[gl_WorkGroupSize.x - 1 - gl_LocalInvocationID.x];
}
