// What every kernel starts with: a thread's three operands, and a row for each of its results.
layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer Operands { uint operands[]; };
layout(binding = 1) buffer Results { uint results[]; };

#define I gl_GlobalInvocationID.x
#define T gl_LocalInvocationID.x
#define A operands[I]
#define B operands[1024 + I]
#define C operands[2048 + I]
#define ROW(n) results[n * 1024 + I]
