/* The functions of maar.h that the manual's example leaves out. It prints what it finds. */

#include <maar.h>
#include <stdio.h>
#include <stdlib.h>

static MaarError error;

#define EXPECT(condition) \
  if (!(condition)) exit((fprintf(stderr, "line %d: %s\n", __LINE__, error.message), 1))
#define CHECK(call) EXPECT((call) == MAAR_OK)

static const char SOURCE[] =
    "struct Line { slope: f32, shift: i32 }"
    "@group(0) @binding(2) var<storage, read_write> values: array<f32>;"
    "@group(1) @binding(0) var<uniform> line: Line;"
    "@compute @workgroup_size(8) fn apply(@builtin(global_invocation_id) id: vec3u) {"
    "  values[id.x] = values[id.x] * line.slope + f32(line.shift);"
    "}";

static void print_name(void *context, const char *name) { fprintf(context, "%s\n", name); }

static void print_kernel(void *context, const MaarKernelInfo *info) {
  for (size_t i = 0; i < info->parameter_count; i++) {
    MaarParameter each = info->parameters[i];
    fprintf(context, "%s:%s:%u:%u ", info->names[i], info->elements[i], each.kind, each.location);
  }
  fprintf(context, "%u\n", info->workgroup[0]);
}

int main(void) {
  MaarDevice device, other;
  MaarProgram program;
  MaarKernel kernel;
  MaarProgramDesc desc = {sizeof desc, (const uint8_t *)SOURCE, sizeof SOURCE, MAAR_FORMAT_WGSL};
  CHECK(maar_open_device("vulkan", NULL, &device, &error));
  CHECK(maar_create_program(device, &desc, &program, &error));
  CHECK(maar_list_kernels(device, program, print_name, stdout, &error));
  CHECK(maar_describe_kernel(device, program, "apply", NULL, print_kernel, stdout, &error));
  CHECK(maar_describe_kernel(device, program, "apply", "line", print_kernel, stdout, &error));
  EXPECT(maar_find_kernel(device, program, "absent", &kernel, &error) == MAAR_INVALID_PROGRAM);
  EXPECT(maar_find_kernel(device, 0, "apply", &kernel, &error) == MAAR_INVALID_HANDLE);
  CHECK(maar_find_kernel(device, program, "apply", &kernel, &error));

  MaarBuffer buffer, wrapped, copy;
  float seed = 1.5f, values[4];
  CHECK(maar_allocate(device, sizeof values, MAAR_BUFFER_ZEROED, &buffer, &error));
  CHECK(maar_fill_pattern(device, buffer, 4, 8, &seed, 4, &error));
  EXPECT(maar_fill_pattern(device, buffer, 0, 6, &seed, 4, &error) == MAAR_INVALID_ARGUMENT);
  EXPECT(maar_fill_pattern(device, buffer, 0, 20, &seed, 4, &error) == MAAR_INVALID_ARGUMENT);
  EXPECT(maar_fill_pattern(device, buffer, 0, 0, &seed, 0, &error) == MAAR_INVALID_ARGUMENT);

  struct { float slope; int shift; } line = {2, -1};
  MaarBinding binding = {buffer, 0};
  MaarLaunch launch = {.size = sizeof launch, .kernel = kernel, .grid = {1, 1, 1},
                       .bindings = &binding, .binding_count = 1,
                       .scalars = (uint8_t *)&line, .scalar_bytes = sizeof line};
  uint64_t marks[2], times[2];
  CHECK(maar_mark(device, &marks[0], &error));
  CHECK(maar_run(device, &launch, &error));
  CHECK(maar_mark(device, &marks[1], &error));
  CHECK(maar_swap("vulkan", &error));
  for (int i = 0; i < 2; i++) CHECK(maar_mark_time(device, marks[i], &times[i], &error));
  EXPECT(times[0] < times[1]);
  EXPECT(maar_mark_time(device, 99, times, &error) == MAAR_INVALID_HANDLE);

  MaarNativeBuffer memory = {.size = sizeof memory};
  MaarNativeDevice native = {.size = sizeof native};
  MaarTicket ticket;
  CHECK(maar_export_buffer(device, buffer, &memory, &error));
  CHECK(maar_export_device(device, &native, &error));
  CHECK(maar_flush(device, &ticket, &error));
  CHECK(maar_wait(device, ticket, MAAR_FOREVER, &error));
  CHECK(maar_adopt_device("vulkan", NULL, &native, &other, &error));
  CHECK(maar_set_queue(other, native.queue, &error));
  CHECK(maar_wrap_buffer(other, &memory, &wrapped, &error));

  MaarRegion all = {.size = sizeof all, .row_bytes = sizeof values};
  CHECK(maar_allocate(device, sizeof values, MAAR_BUFFER_ZEROED, &copy, &error));
  EXPECT(maar_transfer(other, wrapped, 0, device, copy, 4, 16, &error) == MAAR_INVALID_ARGUMENT);
  CHECK(maar_transfer(other, wrapped, 4, device, copy, 0, 12, &error));
  CHECK(maar_read(device, copy, values, &all, &error));
  printf("%g %g %g %g\n", values[0], values[1], values[2], values[3]);
  CHECK(maar_close_device(other, &error));
  CHECK(maar_close_device(device, &error));
}
