#version 450
layout(local_size_x = 4, local_size_y = 2, local_size_z = 2) in;
layout(binding = 5) buffer Result { uint result[]; };

void main() {
    uvec3 at = gl_GlobalInvocationID, size = gl_NumWorkGroups * gl_WorkGroupSize;
    result[(at.z * size.y + at.y) * size.x + at.x] = at.x | at.y << 8 | at.z << 16;
}
