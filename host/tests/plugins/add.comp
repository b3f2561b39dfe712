// Compile with: glslangValidator --target-env vulkan1.0 -g0 --source-entrypoint main -e add -o add.spv add.comp
#version 450
layout(local_size_x = 64) in;
layout(push_constant) uniform Scalars { uint amount; };
layout(binding = 0) buffer Words { uint words[]; };

void main() {
    words[gl_GlobalInvocationID.x] += amount;
}
