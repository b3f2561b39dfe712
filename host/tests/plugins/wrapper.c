/* A plugin that forwards to the one at the path INNER, and misbehaves on request.
 *
 * BUILD_ID names the build. FILL_BIAS is added to the value of each fill. EDIT is a statement that
 * changes `table` before the host sees it. The extension "test.controls" gives `controls`. */

#include <dlfcn.h>
#include <maar_plugin.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef FILL_BIAS
#define FILL_BIAS 0
#endif
#ifndef EDIT
#define EDIT
#endif

static const MaarPlugin *inner;

static struct {
  atomic_int countdown; /* The call that takes it from 1 to 0 fails. */
  atomic_int hold;      /* While it is set, waits and writes block. */
  atomic_int held;      /* How many have blocked. */
} controls;

static int fails(MaarError *error) {
  if (controls.countdown <= 0 || --controls.countdown > 0) return 0;
  strcpy(error->message, "injected failure");
  return 1;
}

static void block(void) {
  if (controls.hold) controls.held++;
  while (controls.hold) usleep(1000);
}

#define WRAP(name, before, parameters, ...)              \
  static MaarStatus wrapped_##name parameters {          \
    before;                                              \
    if (fails(error)) return MAAR_DRIVER_ERROR;          \
    return inner->name(__VA_ARGS__, error);              \
  }
#define ON(...) (MaarDevice device, __VA_ARGS__, MaarError *error)

WRAP(use_module, , (const MaarModuleDesc *desc, MaarError *error), desc)
WRAP(open_device, , (const MaarDeviceDesc *desc, MaarDevice *out, MaarError *error), desc, out)
WRAP(allocate, , ON(uint64_t n, uint32_t flags, MaarBuffer *out), device, n, flags, out)
WRAP(view, , ON(MaarBuffer b, uint64_t at, uint64_t n, MaarBuffer *out), device, b, at, n, out)
WRAP(write, block(), ON(const void *from, MaarBuffer to, const MaarRegion *r), device, from, to, r)
WRAP(read, , ON(MaarBuffer from, void *to, const MaarRegion *r), device, from, to, r)
WRAP(copy, , ON(MaarBuffer from, MaarBuffer to, const MaarRegion *r), device, from, to, r)
WRAP(fill, , ON(MaarBuffer b, uint64_t at, uint64_t n, uint8_t v), device, b, at, n, v + FILL_BIAS)
WRAP(create_program, , ON(const MaarProgramDesc *desc, MaarProgram *out), device, desc, out)
WRAP(create_kernel, , ON(const MaarKernelDesc *desc, MaarKernel *out), device, desc, out)
WRAP(run, , ON(const MaarLaunch *launch), device, launch)
WRAP(flush, , ON(MaarTicket *out), device, out)
WRAP(wait, block(), ON(MaarTicket ticket, uint64_t timeout), device, ticket, timeout)

static const void *get_extension(const char *name) {
  return strcmp(name, "test.controls") == 0 ? &controls : inner->get_extension(name);
}

const MaarPlugin *maar_plugin(void) {
  static struct {
    MaarPlugin table;
    void *appended[4];
  } storage;
  MaarPlugin *table = &storage.table;
  inner = ((MaarPluginEntry)dlsym(dlopen(INNER, RTLD_NOW), "maar_plugin"))();
  *table = *inner;
  table->build_id = BUILD_ID;
  table->get_extension = get_extension;
#define USE(name) table->name = wrapped_##name;
  USE(use_module) USE(open_device) USE(allocate) USE(view) USE(write) USE(read) USE(copy) USE(fill)
  USE(create_program) USE(create_kernel) USE(run) USE(flush) USE(wait)
  EDIT;
  return table;
}
