#version 450
layout(set = 2, binding = 1) uniform Late { uint late; };
layout(set = 0, binding = 1) uniform Early { uint early; uvec4 rows[2]; };
layout(push_constant) uniform Pushed { uint pushed; };
layout(set = 0, binding = 0) buffer First { uint first[]; };
layout(set = 1, binding = 0) buffer Second { uint second[]; };
layout(local_size_x = 2) in;
void main() {
    uint i = gl_LocalInvocationID.x;
    first[i] = pushed + early + late;
    second[i] = rows[i].y;
}
