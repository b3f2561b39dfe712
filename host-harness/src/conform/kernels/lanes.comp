#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
layout(binding = 0) buffer Result { uint size; uint count; };
layout(local_size_x = 128) in;
void main() {
    uint ones = subgroupAdd(1u);
    if (gl_LocalInvocationIndex == 0) {
        size = gl_SubgroupSize;
        count = ones;
    }
}
