#version 450
layout(local_size_x = 8) in;
struct Record { uvec4 vector; uint pair[2]; mat2 matrix; };
layout(binding = 0) uniform Scalars { uvec4 steps[2]; };
layout(binding = 1, row_major) buffer Records { Record list[]; };
layout(binding = 2) buffer Total { uint total; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    Record record = list[i];
    record.vector += steps[i % 2];
    record.pair[i % 2] = floatBitsToUint(record.matrix[0][1]);
    list[i] = record;
    atomicAdd(total, i);
}
