/* A small Maar plugin in C: one device whose buffers are host memory. It takes no programs, does
 * each call at once under one lock, and leaves out every optional entry.
 *
 *     cc -shared -fPIC -pthread $(maar config --cflags) plugin.c -o libmaar_plugin_heap.so
 *     maar conform ./libmaar_plugin_heap.so
 */

#include <maar_plugin.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef BUILD_ID
#define BUILD_ID __DATE__ " " __TIME__
#endif

#define MAX_BYTES 1073741824
#define TEXT(x) #x
#define NUMBER(x) TEXT(x)

/* A newer host's struct is longer, so ask only for the fields that this plugin reads. */
#define HAS(pointer, type, field) \
  ((pointer) && (pointer)->size >= offsetof(type, field) + sizeof(pointer)->field)

/* Leaves an entry, giving up the lock. */
#define REQUIRE(condition, status, message) \
  if (!(condition)) return leave(status, message, error)

/* Begins an entry on a device. */
#define ENTER(device)                                                     \
  pthread_mutex_lock(&lock);                                              \
  REQUIRE(callers + buffers > 0, MAAR_INVALID_STATE, "call use_module"); \
  REQUIRE(find(device, 0), MAAR_INVALID_HANDLE, "no such device")

/* What a buffer shares with its views. */
typedef struct Memory {
  size_t users;
  uint8_t bytes[];
} Memory;

/* A device, which has no owner, or a buffer, which its device owns. */
typedef struct Object {
  struct Object *next;
  uint64_t handle, owner;
  Memory *memory;
  uint8_t *start;
  uint64_t bytes;
} Object;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Object *objects;
static uint64_t callers, buffers; /* The two kinds of module use. */
static uint64_t last_handle;      /* Never reset, so that a stale handle stays stale. */

static MaarStatus leave(MaarStatus status, const char *message, MaarError *error) {
  pthread_mutex_unlock(&lock);
  if (status != MAAR_OK && error) snprintf(error->message, sizeof error->message, "%s", message);
  return status;
}

static MaarStatus done(void) { return leave(MAAR_OK, NULL, NULL); }

static Object *find(uint64_t handle, uint64_t owner) {
  Object *object = objects;
  while (object && (object->handle != handle || object->owner != owner)) object = object->next;
  return object;
}

static bool add(Object fields, uint64_t *handle) {
  Object *object = malloc(sizeof *object);
  if (!object) return false;
  *object = fields;
  object->next = objects;
  object->handle = *handle = ++last_handle;
  objects = object;
  if (object->memory) object->memory->users++, buffers++;
  return true;
}

/* Frees an object and those it owns. Once no use is left, it frees all the others too. */
static void discard(uint64_t handle) {
  for (Object **link = &objects; *link;) {
    Object *object = *link;
    if (callers + buffers > 0 && object->handle != handle && object->owner != handle) {
      link = &object->next;
      continue;
    }
    *link = object->next;
    if (object->memory) {
      if (--object->memory->users == 0) free(object->memory);
      if (--buffers + callers == 0) link = &objects;
    }
    free(object);
  }
}

/* The module */

static MaarStatus use_module(const MaarModuleDesc *desc, MaarError *error) {
  pthread_mutex_lock(&lock);
  REQUIRE(!desc || HAS(desc, MaarModuleDesc, log_level), MAAR_INVALID_ARGUMENT, "bad desc");
  callers++;
  return done();
}

static MaarStatus release_module(MaarError *error) {
  pthread_mutex_lock(&lock);
  REQUIRE(callers > 0, MAAR_INVALID_STATE, "more releases than uses");
  if (--callers + buffers == 0) discard(0);
  return done();
}

static uint64_t module_uses(void) {
  pthread_mutex_lock(&lock);
  uint64_t uses = callers + buffers;
  pthread_mutex_unlock(&lock);
  return uses;
}

/* Devices */

static MaarStatus device_count(uint32_t *count, MaarError *error) {
  pthread_mutex_lock(&lock);
  REQUIRE(callers + buffers > 0, MAAR_INVALID_STATE, "call use_module");
  REQUIRE(count, MAAR_INVALID_ARGUMENT, "count is null");
  *count = 1;
  return done();
}

static MaarStatus describe_device(uint32_t index, MaarPropertyVisitor visit, void *context,
                                  MaarError *error) {
  pthread_mutex_lock(&lock);
  REQUIRE(callers + buffers > 0, MAAR_INVALID_STATE, "call use_module");
  REQUIRE(index == 0, MAAR_NO_DEVICE, "there is only device 0");
  REQUIRE(visit, MAAR_INVALID_ARGUMENT, "the visitor is null");
  visit(context, "name", "Host heap");
  visit(context, "api", "heap");
  visit(context, "type", "cpu");
  visit(context, "formats", "");
  visit(context, "max_allocation_bytes", NUMBER(MAX_BYTES));
  return done();
}

static MaarStatus open_device(const MaarDeviceDesc *desc, MaarDevice *device, MaarError *error) {
  pthread_mutex_lock(&lock);
  REQUIRE(callers + buffers > 0, MAAR_INVALID_STATE, "call use_module");
  REQUIRE(HAS(desc, MaarDeviceDesc, index) && device, MAAR_INVALID_ARGUMENT, "bad desc or device");
  REQUIRE(desc->index == 0, MAAR_NO_DEVICE, "there is only device 0");
  REQUIRE(add((Object){0}, device), MAAR_OUT_OF_MEMORY, "malloc failed");
  return done();
}

static MaarStatus close_device(MaarDevice device, MaarError *error) {
  ENTER(device);
  discard(device);
  return done();
}

static MaarStatus properties(MaarDevice device, MaarPropertyVisitor visit, void *context,
                             MaarError *error) {
  ENTER(device);
  done();
  return describe_device(0, visit, context, error);
}

/* Buffers */

static MaarStatus allocate(MaarDevice device, uint64_t bytes, uint32_t flags, MaarBuffer *buffer,
                           MaarError *error) {
  ENTER(device);
  REQUIRE(buffer && !(flags & ~MAAR_BUFFER_ZEROED), MAAR_INVALID_ARGUMENT, "bad flags or buffer");
  Memory *memory = bytes <= MAX_BYTES ? calloc(1, sizeof *memory + bytes) : NULL;
  if (memory && add((Object){NULL, 0, device, memory, memory->bytes, bytes}, buffer)) return done();
  free(memory);
  return leave(MAAR_OUT_OF_MEMORY, "the buffer is too large", error);
}

static bool holds(const Object *buffer, uint64_t offset, uint64_t bytes) {
  return offset <= buffer->bytes && bytes <= buffer->bytes - offset;
}

static MaarStatus view(MaarDevice device, MaarBuffer parent, uint64_t offset, uint64_t bytes,
                       MaarBuffer *result, MaarError *error) {
  ENTER(device);
  Object *whole = find(parent, device);
  REQUIRE(whole, MAAR_INVALID_HANDLE, "no such buffer");
  REQUIRE(result && holds(whole, offset, bytes), MAAR_INVALID_ARGUMENT, "bad range or view");
  Object part = {NULL, 0, device, whole->memory, whole->start + offset, bytes};
  REQUIRE(add(part, result), MAAR_OUT_OF_MEMORY, "malloc failed");
  return done();
}

static MaarStatus free_buffer(MaarDevice device, MaarBuffer buffer, MaarError *error) {
  ENTER(device);
  REQUIRE(find(buffer, device), MAAR_INVALID_HANDLE, "no such buffer");
  discard(buffer);
  return done();
}

static MaarStatus fill(MaarDevice device, MaarBuffer buffer, uint64_t offset, uint64_t bytes,
                       uint8_t value, MaarError *error) {
  ENTER(device);
  Object *target = find(buffer, device);
  REQUIRE(target, MAAR_INVALID_HANDLE, "no such buffer");
  REQUIRE(holds(target, offset, bytes), MAAR_INVALID_ARGUMENT, "the range leaves the buffer");
  memset(target->start + offset, value, bytes);
  return done();
}

/* Copies */

/* Whether one side of a region, whose size is already checked, stays inside its buffer. */
static bool fits(const MaarRegion *region, bool source, const Object *buffer) {
  __int128 low = source ? region->source_offset : region->target_offset;
  __int128 high = low + region->row_bytes;
  for (size_t i = 0; i < region->dimension_count; i++) {
    const MaarDimension *dimension = &region->dimensions[i];
    __int128 stride = source ? dimension->source_stride : dimension->target_stride;
    *(stride < 0 ? &low : &high) += stride * (dimension->extent - 1);
  }
  return low >= 0 && high <= buffer->bytes;
}

/* Where a row, numbered across all dimensions, starts on one side. */
static int64_t row_offset(const MaarRegion *region, bool source, uint64_t row) {
  int64_t offset = source ? region->source_offset : region->target_offset;
  for (size_t i = 0; i < region->dimension_count; i++) {
    const MaarDimension *dimension = &region->dimensions[i];
    int64_t stride = source ? dimension->source_stride : dimension->target_stride;
    offset += stride * (int64_t)(row % dimension->extent);
    row /= dimension->extent;
  }
  return offset;
}

/* Ends a copy. Each side is a buffer or, where that is null, host memory. */
static MaarStatus move(const Object *source, const uint8_t *from, const Object *target, uint8_t *to,
                       const MaarRegion *region, MaarError *error) {
  REQUIRE(HAS(region, MaarRegion, dimension_count) &&
              (region->dimensions || region->dimension_count == 0),
          MAAR_INVALID_ARGUMENT, "bad region");
  uint64_t row_bytes = region->row_bytes, bytes = row_bytes;
  for (size_t i = 0; i < region->dimension_count; i++) {
    if (__builtin_mul_overflow(bytes, region->dimensions[i].extent, &bytes)) bytes = UINT64_MAX;
  }
  if (bytes == 0) return done();
  REQUIRE(bytes <= MAX_BYTES && (source ? fits(region, true, source) : from != NULL) &&
              (target ? fits(region, false, target) : to != NULL),
          MAAR_INVALID_ARGUMENT, "the region leaves its buffer, or the host pointer is null");
  /* Through a temporary, because the two sides may overlap. */
  uint8_t *rows = malloc(bytes);
  REQUIRE(rows, MAAR_OUT_OF_MEMORY, "malloc failed");
  for (uint64_t row = 0; row < bytes / row_bytes; row++) {
    const uint8_t *start = source ? source->start : from;
    memcpy(rows + row * row_bytes, start + row_offset(region, true, row), row_bytes);
  }
  for (uint64_t row = 0; row < bytes / row_bytes; row++) {
    uint8_t *start = target ? target->start : to;
    memcpy(start + row_offset(region, false, row), rows + row * row_bytes, row_bytes);
  }
  free(rows);
  return done();
}

static MaarStatus write_buffer(MaarDevice device, const void *source, MaarBuffer target,
                               const MaarRegion *region, MaarError *error) {
  ENTER(device);
  REQUIRE(find(target, device), MAAR_INVALID_HANDLE, "no such buffer");
  return move(NULL, source, find(target, device), NULL, region, error);
}

static MaarStatus read_buffer(MaarDevice device, MaarBuffer source, void *target,
                              const MaarRegion *region, MaarError *error) {
  ENTER(device);
  REQUIRE(find(source, device), MAAR_INVALID_HANDLE, "no such buffer");
  return move(find(source, device), NULL, NULL, target, region, error);
}

static MaarStatus copy(MaarDevice device, MaarBuffer source, MaarBuffer target,
                       const MaarRegion *region, MaarError *error) {
  ENTER(device);
  REQUIRE(find(source, device) && find(target, device), MAAR_INVALID_HANDLE, "no such buffer");
  return move(find(source, device), NULL, find(target, device), NULL, region, error);
}

/* Programs: `formats` is empty, so there never is a program or a kernel. */

static MaarStatus create_program(MaarDevice device, const MaarProgramDesc *desc,
                                 MaarProgram *program, MaarError *error) {
  ENTER(device);
  REQUIRE(HAS(desc, MaarProgramDesc, format) && program, MAAR_INVALID_ARGUMENT, "bad desc");
  return leave(MAAR_UNSUPPORTED, "this plugin takes no programs", error);
}

static MaarStatus destroy_program(MaarDevice device, MaarProgram program, MaarError *error) {
  (void)program;
  ENTER(device);
  return leave(MAAR_INVALID_HANDLE, "no such program", error);
}

static MaarStatus create_kernel(MaarDevice device, const MaarKernelDesc *desc, MaarKernel *kernel,
                                MaarError *error) {
  ENTER(device);
  REQUIRE(HAS(desc, MaarKernelDesc, parameter_count) && kernel, MAAR_INVALID_ARGUMENT, "bad desc");
  return leave(MAAR_INVALID_HANDLE, "no such program", error);
}

static MaarStatus run(MaarDevice device, const MaarLaunch *launch, MaarError *error) {
  ENTER(device);
  REQUIRE(HAS(launch, MaarLaunch, shared_bytes), MAAR_INVALID_ARGUMENT, "bad launch");
  return leave(MAAR_INVALID_HANDLE, "no such kernel", error);
}

/* Order: work is complete when its call returns, so the ticket is always 0. */

static MaarStatus flush(MaarDevice device, MaarTicket *ticket, MaarError *error) {
  ENTER(device);
  REQUIRE(ticket, MAAR_INVALID_ARGUMENT, "ticket is null");
  *ticket = 0;
  return done();
}

static MaarStatus wait_for(MaarDevice device, MaarTicket ticket, uint64_t timeout_ns,
                           MaarError *error) {
  (void)timeout_ns;
  ENTER(device);
  REQUIRE(ticket == 0, MAAR_INVALID_ARGUMENT, "flush never gave that ticket");
  return done();
}

const MaarPlugin *maar_plugin(void) {
  static const MaarPlugin table = {
      .size = sizeof table,
      .major = MAAR_ABI_MAJOR,
      .minor = MAAR_ABI_MINOR,
      .layout = MAAR_ABI_LAYOUT,
      .name = "heap",
      .build_id = BUILD_ID,
      .use_module = use_module,
      .release_module = release_module,
      .module_uses = module_uses,
      .device_count = device_count,
      .describe_device = describe_device,
      .open_device = open_device,
      .close_device = close_device,
      .properties = properties,
      .allocate = allocate,
      .view = view,
      .free = free_buffer,
      .write = write_buffer,
      .read = read_buffer,
      .copy = copy,
      .fill = fill,
      .create_program = create_program,
      .destroy_program = destroy_program,
      .create_kernel = create_kernel,
      .run = run,
      .flush = flush,
      .wait = wait_for,
  };
  return &table;
}
