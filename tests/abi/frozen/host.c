/* A host that knows only version 1.0 of the ABI: host PLUGIN.so scale.spv
 *
 * This folder is frozen. If this program stops working, a change has broken the ABI: undo it. */

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "maar_plugin.h"

enum { COUNT = 1000, THREADS = 32 };

static MaarError error;

#define EXPECT(condition)                                                                  \
  if (!(condition)) {                                                                      \
    fprintf(stderr, "line %d: %s is false. %s\n", __LINE__, #condition, error.message); \
    exit(1);                                                                               \
  }

#define CALL(entry, ...) EXPECT(plugin->entry(__VA_ARGS__, &error) == MAAR_OK)

static void print_name(void *context, const char *key, const char *value) {
  if (strcmp(key, "name") == 0) printf("%s: %s\n", (const char *)context, value);
}

static void find_dispatches(void *context, const char *name, uint64_t value) {
  if (strcmp(name, "dispatches") == 0) *(uint64_t *)context = value;
}

static void count_command(void *context, const char *json) { *(int *)context += json[0] == '{'; }

static const MaarPlugin *load(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) snprintf(error.message, sizeof error.message, "%s", dlerror());
  EXPECT(library);
  MaarPluginEntry entry = (MaarPluginEntry)dlsym(library, "maar_plugin");
  EXPECT(entry);
  const MaarPlugin *plugin = entry();
  EXPECT(plugin->size >= sizeof *plugin && plugin->major == MAAR_ABI_MAJOR);
  EXPECT(plugin->layout == MAAR_ABI_LAYOUT);
  return plugin;
}

static MaarKernel make_kernel(const MaarPlugin *plugin, MaarDevice device, const char *path,
                              MaarProgram *program) {
  static uint8_t code[1 << 16];
  FILE *file = fopen(path, "rb");
  EXPECT(file);
  size_t bytes = fread(code, 1, sizeof code, file);
  fclose(file);
  MaarProgramDesc program_desc = {sizeof program_desc, code, bytes, MAAR_FORMAT_SPIRV};
  CALL(create_program, device, &program_desc, program);

  MaarParameter parameters[] = {{MAAR_PARAMETER_BUFFER, 0, 0},
                                {MAAR_PARAMETER_BUFFER, 1, 0},
                                {MAAR_PARAMETER_SCALAR, 0, 8},
                                {MAAR_PARAMETER_CONSTANT, 0, 0}};
  MaarKernelDesc kernel_desc = {sizeof kernel_desc, *program, "main", parameters, 4};
  MaarKernel kernel;
  CALL(create_kernel, device, &kernel_desc, &kernel);
  return kernel;
}

int main(int argc, char **argv) {
  EXPECT(argc == 3);
  const MaarPlugin *plugin = load(argv[1]);
  MaarSetting setting = {"zero_fill", "0"};
  MaarModuleDesc module_desc = {sizeof module_desc, &setting, 1, NULL, NULL, MAAR_LOG_OFF};
  CALL(use_module, &module_desc);

  uint32_t devices;
  CALL(device_count, &devices);
  EXPECT(devices > 0);
  CALL(describe_device, 0, print_name, "listed");
  MaarDeviceDesc device_desc = {sizeof device_desc, NULL, 0, 0};
  MaarDevice device;
  CALL(open_device, &device_desc, &device);
  CALL(properties, device, print_name, "opened");

  const MaarCommandLogExtension *log = plugin->get_extension("maar.command_log");
  int commands = 0;
  EXPECT(log && log->set_sink(device, count_command, &commands, 0, &error) == MAAR_OK);

  /* x goes up reversed, into a view, and y starts as a copy of it. */
  static float x[COUNT], y[COUNT];
  for (int i = 0; i < COUNT; i++) x[i] = (float)i;
  MaarBuffer whole, input, output;
  CALL(allocate, device, sizeof x + 4, 0, &whole);
  CALL(view, device, whole, 4, sizeof x, &input);
  CALL(allocate, device, sizeof y, MAAR_BUFFER_ZEROED, &output);
  MaarDimension backwards = {COUNT, -4, 4};
  MaarRegion reversed = {sizeof reversed, sizeof x - 4, 0, 4, &backwards, 1};
  MaarRegion straight = {sizeof straight, 0, 0, sizeof x, NULL, 0};
  CALL(write, device, x, input, &reversed);
  CALL(copy, device, input, output, &straight);
  CALL(fill, device, output, 0, 4, 0);

  MaarProgram program;
  MaarKernel kernel = make_kernel(plugin, device, argv[2], &program);
  MaarBinding bindings[] = {{input, 0}, {output, 0}};
  struct {
    uint32_t count;
    float factor;
  } scalars = {COUNT, 2};
  uint32_t threads = THREADS;
  MaarLaunch launch = {sizeof launch, kernel, bindings, 2, (const uint8_t *)&scalars, sizeof scalars,
                       &threads, 1, {(COUNT + THREADS - 1) / THREADS, 1, 1}, {0, 0, 0}, 0};
  CALL(run, device, &launch);
  MaarTicket ticket;
  CALL(flush, device, &ticket);
  CALL(wait, device, ticket, MAAR_FOREVER);
  CALL(read, device, output, y, &straight);
  for (int i = 0; i < COUNT; i++) EXPECT(y[i] == (i == 0 ? 2 : 3) * x[COUNT - 1 - i]);

  uint64_t dispatches = 0;
  CALL(counters, device, find_dispatches, &dispatches);
  EXPECT(dispatches == 1 && plugin->module_uses() == 5);
  CALL(destroy_program, device, program);
  CALL(free, device, whole);
  CALL(free, device, input);
  CALL(free, device, output);
  EXPECT(plugin->free(device, output, &error) == MAAR_INVALID_HANDLE && error.message[0]);
  CALL(trim, device);
  CALL(close_device, device);
  EXPECT(commands > 0);
  EXPECT(plugin->release_module(&error) == MAAR_OK && plugin->module_uses() == 0);
  printf("%d results are right\n", COUNT);
  return 0;
}
