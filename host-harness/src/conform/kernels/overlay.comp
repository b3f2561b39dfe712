#version 450
#extension GL_EXT_shared_memory_block : require
layout(binding = 0) buffer Result { uint result; };
shared Floats { float floats[4]; };
shared Words { layout(offset = 8) uint word; };
void main() {
    floats[2] = 1.5;
    barrier();
    result = word;
}
