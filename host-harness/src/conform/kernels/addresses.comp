#version 450
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint words[]; };
layout(push_constant) uniform Scalars { uint amount; Words source; uvec2 target; };
layout(local_size_x = 4) in;
void main() {
    uint i = gl_LocalInvocationID.x;
    Words(target).words[i] = source.words[i] + amount;
}
