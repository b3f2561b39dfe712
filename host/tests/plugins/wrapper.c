/* A plugin that forwards to the one at the path INNER, and misbehaves on request.
 *
 * BUILD_ID names the build. FILL_BIAS is added to the value of each fill. EDIT is a statement that
 * changes `table` before the host sees it. TAMPER is one that may change the `inventory` that is to
 * be taken. With COPIES it has no "maar.takeover". The extension "test.controls" gives `controls`. */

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
#ifndef TAMPER
#define TAMPER
#endif

static const MaarPlugin *inner;
static const MaarTakeoverExtension *inner_takeover;

static struct {
  atomic_int countdown; /* The call that takes it from 1 to 0 fails. */
  atomic_int hold;      /* While it is set, waits, writes and compilations block. */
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

#define WRAP(...) WRAP_IN(inner, __VA_ARGS__)
#define WRAP_IN(table, name, before, parameters, ...)    \
  static MaarStatus wrapped_##name parameters {          \
    before;                                              \
    if (fails(error)) return MAAR_DRIVER_ERROR;          \
    return table->name(__VA_ARGS__, error);              \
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

#define WRAP_TAKEOVER(...) WRAP_IN(inner_takeover, __VA_ARGS__)
WRAP_TAKEOVER(lend_device, , ON(MaarNativeDevice *native, MaarLentDevice *lent), device, native, lent)
WRAP_TAKEOVER(join_device, , (const MaarDeviceDesc *desc, const MaarNativeDevice *native,
                              const MaarLentDevice *lent, MaarDevice *out, MaarError *error),
              desc, native, lent, out)
WRAP_TAKEOVER(list_shapes, , ON(MaarShapeVisitor visit, void *context), device, visit, context)
WRAP_TAKEOVER(compile, block(), ON(const MaarLaunchShape *shape), device, shape)
WRAP_TAKEOVER(lend, , ON(MaarInventoryReceiver receive, void *context), device, receive, context)
WRAP_TAKEOVER(take, TAMPER, ON(const MaarInventory *inventory, MaarBuffer *out), device, inventory, out)

static const void *get_extension(const char *name) {
  static const MaarTakeoverExtension takeover = {
      sizeof takeover,     wrapped_lend_device, wrapped_join_device, wrapped_list_shapes,
      wrapped_compile,     wrapped_lend,        wrapped_take};
  if (strcmp(name, "test.controls") == 0) return &controls;
  if (strcmp(name, "maar.takeover") != 0) return inner->get_extension(name);
#ifdef COPIES
  return NULL;
#endif
  return inner_takeover ? &takeover : NULL;
}

const MaarPlugin *maar_plugin(void) {
  static struct {
    MaarPlugin table;
    void *appended[4];
  } storage;
  MaarPlugin *table = &storage.table;
  inner = ((MaarPluginEntry)dlsym(dlopen(INNER, RTLD_NOW), "maar_plugin"))();
  inner_takeover = inner->get_extension("maar.takeover");
  *table = *inner;
  table->build_id = BUILD_ID;
  table->get_extension = get_extension;
#define USE(name) table->name = wrapped_##name;
  USE(use_module) USE(open_device) USE(allocate) USE(view) USE(write) USE(read) USE(copy) USE(fill)
  USE(create_program) USE(create_kernel) USE(run) USE(flush) USE(wait)
  EDIT;
  return table;
}
