#version 450
// The `affine` pipeline's kernel, with its arguments bound the fastest way: as push constants.
#extension GL_EXT_buffer_reference : require

layout(local_size_x = 128) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };
layout(push_constant) uniform Arguments {
    Floats source;
    Floats target;
    float factor;
};

void main() {
    uint i = gl_GlobalInvocationID.x;
    target.at[i] = source.at[i] * factor + 1.0;
}
