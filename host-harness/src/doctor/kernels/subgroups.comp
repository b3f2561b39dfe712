#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require
#include "frame.glsl"

void main() {
    uint a = A;
    ROW(0) = subgroupMin(I);
    ROW(1) = gl_SubgroupInvocationID;
    ROW(2) = subgroupAdd(a);
    ROW(3) = subgroupExclusiveAdd(a);
    ROW(4) = subgroupBallot((a & 1) != 0).x;
    ROW(5) = subgroupShuffleXor(a, 1);
}
