/* Maar's plugin ABI. Generated from the crate maar-plugin-abi: don't edit. */

#ifndef MAAR_PLUGIN_H
#define MAAR_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

// Bytes in an error's message, its terminator included.
#define MAAR_ERROR_CAPACITY 2048

// The timeout of a wait that has none.
#define MAAR_FOREVER 18446744073709551615ull

// Log nothing.
#define MAAR_LOG_OFF 0

// Failures that no call could report.
#define MAAR_LOG_ERROR 1

// Something is off, and work goes on.
#define MAAR_LOG_WARN 2

// Devices and modules coming and going.
#define MAAR_LOG_INFO 3

// Slabs, compilations and batches.
#define MAAR_LOG_DEBUG 4

// Everything.
#define MAAR_LOG_TRACE 5

// A flag for `allocate`: the buffer reads as zeros. Without it the contents are unspecified.
#define MAAR_BUFFER_ZEROED 1

// SPIR-V for Vulkan compute, as 32-bit words in the machine's byte order.
#define MAAR_FORMAT_SPIRV 1

// PTX text, with or without a terminator.
#define MAAR_FORMAT_PTX 2

// WGSL text, with or without a terminator. What holds for SPIR-V holds for it. Since 1.1.
#define MAAR_FORMAT_WGSL 3

// A parameter that takes the launch's next buffer. In SPIR-V, `location` is its storage-buffer
// binding, plus `MAAR_SET_STRIDE` times its set; the code need not declare it.
#define MAAR_PARAMETER_BUFFER 1

// A parameter that takes `bytes` bytes of the launch's scalars, from offset `location`. In SPIR-V
// the scalars, as they are, fill the blocks that the kernel uses: push constants, then uniform
// blocks by location, each from a multiple of 16 bytes. So one parameter may cover them all.
#define MAAR_PARAMETER_SCALAR 2

// A parameter that takes the launch's next constant. `location` is the id of a 32-bit SPIR-V
// specialization constant.
#define MAAR_PARAMETER_CONSTANT 3

// A parameter that takes the launch's next buffer as the SPIR-V uniform block at `location`, which
// the scalars then don't fill. Since 1.1.
#define MAAR_PARAMETER_UNIFORM 4

// A parameter that takes the launch's next buffer, whose address a SPIR-V kernel finds in place of
// the 8 bytes at offset `location` of the scalars. Since 1.1.
#define MAAR_PARAMETER_ADDRESS 5

// A parameter that takes nothing: the kernel runs in subgroups of `location` threads, which must be
// one of the device's `subgroup_sizes`. Since 1.1.
#define MAAR_PARAMETER_SUBGROUP_SIZE 6

// A last parameter that takes the launch's last buffer, for an indirect launch. Its first three
// words, as earlier work leaves them, are the grid, and must be within the device's `max_grid`. The
// launch's own `grid` is an estimate of them, and with a 0 in it nothing runs. Since 1.1.
#define MAAR_PARAMETER_GRID 7

// What each descriptor set adds to a location. Since 1.1.
#define MAAR_SET_STRIDE 65536

// Changes only when old hosts or plugins can no longer work.
#define MAAR_ABI_MAJOR 1

// Grows when fields or entries are appended.
#define MAAR_ABI_MINOR 1

// A fingerprint of the fields of version 1.0, on a 64-bit machine. Appending leaves it as it is.
#define MAAR_ABI_LAYOUT 612559067456057844

// A flag for the command log: also report the driver calls that each batch became.
#define MAAR_COMMAND_LOG_DRIVER 1

// A kernel ran on the device.
#define MAAR_SPAN_KERNEL 1

// A copy or a fill ran on the device.
#define MAAR_SPAN_COPY 2

// A host thread handed a batch to the driver.
#define MAAR_SPAN_SUBMIT 3

// A host thread waited for the device.
#define MAAR_SPAN_WAIT 4

// A host thread copied to or from the device's memory itself.
#define MAAR_SPAN_HOST_COPY 5

// A flag of a lent device: its objects are the application's, as after `adopt_device`.
#define MAAR_LENT_ADOPTED 1

// A slab that small buffers are cut from.
#define MAAR_MEMORY_SMALL_SLAB 1

// A slab for large buffers.
#define MAAR_MEMORY_LARGE_SLAB 2

// A slab for both.
#define MAAR_MEMORY_SLAB 3

// Idle staging for uploads, which a taker may leave.
#define MAAR_MEMORY_UPLOAD 4

// Idle staging for downloads, which a taker may leave.
#define MAAR_MEMORY_READBACK 5

// Registered host memory.
#define MAAR_MEMORY_HOST 6

// A wrapped buffer of the application's.
#define MAAR_MEMORY_WRAPPED 7

// A flag of a lent allocation: it must read as zeros, and has yet to be filled.
#define MAAR_LENT_UNFILLED 1

// A flag of a lent allocation: the application's own commands may touch it.
#define MAAR_LENT_SHARED 2

// A flag of an inventory: `export_device` was called.
#define MAAR_LENT_QUEUE_EXPORTED 1

// A flag of an inventory: `set_queue` was called.
#define MAAR_LENT_QUEUE_SET 2

// A flag of a launch's shape: it was a part of a launch beyond `max_grid`.
#define MAAR_SHAPE_SPLIT 1

// A flag of a launch's shape: commands were being timed.
#define MAAR_SHAPE_TIMED 2

// What a call returns: `MAAR_OK`, or the kind of failure. Treat an unknown code as a failure.
typedef int32_t MaarStatus;

// A key and its value, both NUL-terminated UTF-8. A plugin ignores keys that it doesn't know.
typedef struct MaarSetting {
  const char *key;
  const char *value;
} MaarSetting;

// How to start a module.
typedef struct MaarModuleDesc {
  // `sizeof` this struct.
  size_t size;
  // Settings for the module, and defaults for each device that it opens.
  const struct MaarSetting *settings;
  size_t setting_count;
  // Receives log events on any thread until the module stops. It must not call the plugin.
  // May be null.
  void (*log)(void *context,
              uint32_t level,
              const char *text);
  // Passed to `log`.
  void *log_context;
  // The most detailed `MAAR_LOG_*` level to send.
  uint32_t log_level;
} MaarModuleDesc;

// Where a failing call says why. The caller owns it and need not initialize it. A call that
// succeeds leaves it alone. Every call accepts null.
typedef struct MaarError {
  // NUL-terminated UTF-8.
  char message[MAAR_ERROR_CAPACITY];
} MaarError;

// Receives a device's properties, one call each, before the call that was given it returns.
// Numbers are decimal, and lists are separated by commas. It must not call the plugin.
typedef void (*MaarPropertyVisitor)(void *context,
                                    const char *key,
                                    const char *value);

// Which device to open, and how.
typedef struct MaarDeviceDesc {
  // `sizeof` this struct.
  size_t size;
  // Settings for this device. They override the module's.
  const struct MaarSetting *settings;
  size_t setting_count;
  // Less than the device count.
  uint32_t index;
} MaarDeviceDesc;

// An open device. No handle is 0, and a stale handle never becomes valid again.
typedef uint64_t MaarDevice;

// Receives a device's counters, under the same rules as `MaarPropertyVisitor`.
typedef void (*MaarCounterVisitor)(void *context,
                                   const char *name,
                                   uint64_t value);

// A buffer, or a view of one. It belongs to one device.
typedef uint64_t MaarBuffer;

// One dimension of a strided copy. Strides are in bytes, and may be negative or zero.
typedef struct MaarDimension {
  uint64_t extent;
  int64_t source_stride;
  int64_t target_stride;
} MaarDimension;

// What a copy moves: for each index of the dimensions, one row of contiguous bytes. With no
// dimension it is one row; with an extent or a row of 0 it is nothing. Bytes between rows stay
// untouched. Where rows overlap in the target, which one wins is unspecified.
typedef struct MaarRegion {
  // `sizeof` this struct.
  size_t size;
  // Where the row at index 0 starts, from the start of the buffer or from the host pointer.
  int64_t source_offset;
  int64_t target_offset;
  uint64_t row_bytes;
  // In any order.
  const struct MaarDimension *dimensions;
  size_t dimension_count;
} MaarRegion;

// Code to load.
typedef struct MaarProgramDesc {
  // `sizeof` this struct.
  size_t size;
  // At any alignment.
  const uint8_t *code;
  size_t code_bytes;
  // A `MAAR_FORMAT_*`.
  uint32_t format;
} MaarProgramDesc;

// Code that holds kernels. It belongs to one device.
typedef uint64_t MaarProgram;

// One parameter of a kernel. For PTX, list them in the order of the entry's `.param`s.
typedef struct MaarParameter {
  // A `MAAR_PARAMETER_*`.
  uint32_t kind;
  uint32_t location;
  // A scalar's size; 0 for the other kinds.
  uint32_t bytes;
} MaarParameter;

// An entry point of a program, and what a launch passes to it.
typedef struct MaarKernelDesc {
  // `sizeof` this struct.
  size_t size;
  MaarProgram program;
  // The entry point's name, which messages and timelines also use.
  const char *name;
  const struct MaarParameter *parameters;
  size_t parameter_count;
} MaarKernelDesc;

// One entry point of a program. It lives as long as the program.
typedef uint64_t MaarKernel;

// A buffer as a kernel's argument. The kernel may reach every byte of the buffer, and no other.
typedef struct MaarBinding {
  MaarBuffer buffer;
  // The byte of the buffer that the kernel sees as index 0. Negative indices reach the bytes
  // before it. It, with the offset of a view, must be aligned to the kernel's scalar type.
  uint64_t origin;
} MaarBinding;

// One run of a kernel. The counts must be those that the kernel's parameters ask for.
typedef struct MaarLaunch {
  // `sizeof` this struct.
  size_t size;
  MaarKernel kernel;
  const struct MaarBinding *bindings;
  size_t binding_count;
  // At any alignment.
  const uint8_t *scalars;
  size_t scalar_bytes;
  const uint32_t *constants;
  size_t constant_count;
  // Workgroups along each axis. With a 0 among them, nothing runs.
  uint32_t grid[3];
  // Threads in a workgroup, for PTX. SPIR-V takes them from its code and constants, and a checked
  // launch fails if it has others here than those, zeros or ones.
  uint32_t workgroup[3];
  // Dynamic shared memory, for PTX. SPIR-V takes it from its code and constants.
  uint32_t shared_bytes;
} MaarLaunch;

// A point in a device's work. Later tickets are larger, and 0 is always complete.
typedef uint64_t MaarTicket;

// A plugin's entries.
//
// Unless an entry says otherwise: it is required; any thread may call it at any time; its pointer
// arguments are borrowed until it returns; and when it fails it has changed nothing and written
// only `error`.
//
// Calls on one device take effect in the order in which they were made. They record work and
// return: the plugin starts that work soon without being asked. A fault found later is reported
// by the next call on the device.
typedef struct MaarPlugin {
  // `sizeof` this struct.
  size_t size;
  // `MAAR_ABI_MAJOR`.
  uint32_t major;
  // `MAAR_ABI_MINOR`.
  uint32_t minor;
  // `MAAR_ABI_LAYOUT`.
  uint64_t layout;
  // A short lower-case name, such as "vulkan".
  const char *name;
  // Text that differs between builds.
  const char *build_id;
  // Takes a use of the module. The use that starts the module applies `desc`, which may be
  // null; later ones ignore it. The entries from `device_count` on need a use to be held.
  MaarStatus (*use_module)(const struct MaarModuleDesc *desc,
                           struct MaarError *error);
  // Gives back a use that `use_module` took. Each live buffer, program and call in flight holds
  // one too. When the last goes, the module closes its devices and stops its threads.
  MaarStatus (*release_module)(struct MaarError *error);
  // Counts the uses held by callers, buffers and programs.
  uint64_t (*module_uses)(void);
  // Optional. Returns the table of the named extension, valid while the library is loaded, or
  // null.
  const void *(*get_extension)(const char *name);
  // Counts the devices, which are numbered from 0, the most capable first.
  MaarStatus (*device_count)(uint32_t *count,
                             struct MaarError *error);
  // Lists the properties of a device without opening it.
  MaarStatus (*describe_device)(uint32_t index,
                                MaarPropertyVisitor visit,
                                void *context,
                                struct MaarError *error);
  // Opens a device. Opening one index twice gives two independent devices.
  MaarStatus (*open_device)(const struct MaarDeviceDesc *desc,
                            MaarDevice *device,
                            struct MaarError *error);
  // Waits for the device's calls and work, then frees it with all its buffers and programs.
  MaarStatus (*close_device)(MaarDevice device,
                             struct MaarError *error);
  // Lists the properties of an open device as they are now, its free memory among them.
  MaarStatus (*properties)(MaarDevice device,
                           MaarPropertyVisitor visit,
                           void *context,
                           struct MaarError *error);
  // Optional. Lists the device's counters. It works on a lost device too.
  MaarStatus (*counters)(MaarDevice device,
                         MaarCounterVisitor visit,
                         void *context,
                         struct MaarError *error);
  // Allocates a buffer of `bytes` bytes, which may be 0. `flags` holds `MAAR_BUFFER_*` bits.
  MaarStatus (*allocate)(MaarDevice device,
                         uint64_t bytes,
                         uint32_t flags,
                         MaarBuffer *buffer,
                         struct MaarError *error);
  // Makes a view: a buffer that shares a range of `parent`, at any offset. The memory lives
  // until the buffer and all its views are freed, in any order.
  MaarStatus (*view)(MaarDevice device,
                     MaarBuffer parent,
                     uint64_t offset,
                     uint64_t bytes,
                     MaarBuffer *view,
                     struct MaarError *error);
  // Frees a buffer or a view. Work already recorded on it still completes.
  MaarStatus (*free)(MaarDevice device,
                     MaarBuffer buffer,
                     struct MaarError *error);
  // Copies from the host to a buffer. The bytes are captured before it returns. If the driver
  // fails midway, part of the region may have been written.
  MaarStatus (*write)(MaarDevice device,
                      const void *source,
                      MaarBuffer target,
                      const struct MaarRegion *region,
                      struct MaarError *error);
  // Copies from a buffer to the host, after the earlier work on that buffer. If the driver
  // fails midway, part of the region may have been written.
  MaarStatus (*read)(MaarDevice device,
                     MaarBuffer source,
                     void *target,
                     const struct MaarRegion *region,
                     struct MaarError *error);
  // Copies between buffers. Source and target may overlap: all is read before any is written.
  MaarStatus (*copy)(MaarDevice device,
                     MaarBuffer source,
                     MaarBuffer target,
                     const struct MaarRegion *region,
                     struct MaarError *error);
  // Sets `bytes` bytes from `offset` to `value`.
  MaarStatus (*fill)(MaarDevice device,
                     MaarBuffer buffer,
                     uint64_t offset,
                     uint64_t bytes,
                     uint8_t value,
                     struct MaarError *error);
  // Optional. Waits for the device's work and returns unused memory to the driver.
  MaarStatus (*trim)(MaarDevice device,
                     struct MaarError *error);
  // Optional. Lets the device reach host memory directly, so that `write` and `read` move it by
  // DMA. The memory is the caller's, aligned to pages at both ends, and must stay mapped until
  // it is unregistered or the device is closed.
  MaarStatus (*register_host_memory)(MaarDevice device,
                                     void *memory,
                                     uint64_t bytes,
                                     struct MaarError *error);
  // Optional, with `register_host_memory`, which it undoes. No copy of that memory may be in
  // progress.
  MaarStatus (*unregister_host_memory)(MaarDevice device,
                                       void *memory,
                                       struct MaarError *error);
  // Checks and loads a program.
  MaarStatus (*create_program)(MaarDevice device,
                               const struct MaarProgramDesc *desc,
                               MaarProgram *program,
                               struct MaarError *error);
  // Frees a program and its kernels. Launches already recorded still complete.
  MaarStatus (*destroy_program)(MaarDevice device,
                                MaarProgram program,
                                struct MaarError *error);
  // Makes a kernel of one of a program's entry points.
  MaarStatus (*create_kernel)(MaarDevice device,
                              const struct MaarKernelDesc *desc,
                              MaarKernel *kernel,
                              struct MaarError *error);
  // Checks a launch against the device's limits and records it. Its scalars are captured before
  // it returns.
  MaarStatus (*run)(MaarDevice device,
                    const struct MaarLaunch *launch,
                    struct MaarError *error);
  // Has all recorded work run, and gives the ticket that stands for it. Once the application has
  // the device's queue or a buffer's native handle, that work is with the driver on return.
  MaarStatus (*flush)(MaarDevice device,
                      MaarTicket *ticket,
                      struct MaarError *error);
  // Waits until the work of a ticket from `flush` is complete, for at most `timeout_ns`. Other
  // threads' calls go on meanwhile.
  MaarStatus (*wait)(MaarDevice device,
                     MaarTicket ticket,
                     uint64_t timeout_ns,
                     struct MaarError *error);
} MaarPlugin;

// The type of `maar_plugin`, the one symbol that a plugin exports. It starts nothing, and its
// table is valid while the library is loaded.
typedef const struct MaarPlugin *(*MaarPluginEntry)(void);

// The driver's own objects behind a device. Fields that an API lacks are 0.
typedef struct MaarNativeDevice {
  // `sizeof` this struct. The caller sets it, also when the plugin fills in the rest.
  size_t size;
  // `VkInstance`.
  uint64_t instance;
  // `VkPhysicalDevice`, or `CUdevice`.
  uint64_t physical_device;
  // `VkDevice`, or `CUcontext`.
  uint64_t device;
  // `VkQueue`, or `CUstream`.
  uint64_t queue;
  // The address of a `VkAllocationCallbacks` that outlives the device, or 0.
  uint64_t allocator;
  // The family of a `VkQueue`.
  uint32_t queue_family;
} MaarNativeDevice;

// The driver's own object behind a buffer.
typedef struct MaarNativeBuffer {
  // `sizeof` this struct. The caller sets it, also when the plugin fills in the rest.
  size_t size;
  // `VkBuffer`, or a `CUdeviceptr` that is a multiple of 16.
  uint64_t handle;
  // Where the bytes start in it.
  uint64_t offset;
  uint64_t bytes;
} MaarNativeBuffer;

// The extension "maar.native": sharing devices and buffers with the application's own GPU code.
//
// Work is ordered with the application's through the queue. What the application submitted
// earlier is visible to later calls, and after a `flush` their results are visible to what it
// submits next.
typedef struct MaarNativeExtension {
  // `sizeof` this struct.
  size_t size;
  // Opens a device on the application's objects, which must outlive it and which the plugin
  // never destroys. `desc->index` is ignored. The plugin touches the queue only inside calls on
  // the device, so the application's lock around them is enough, and work starts only at a
  // `flush`, a `read` or a full batch.
  MaarStatus (*adopt_device)(const struct MaarDeviceDesc *desc,
                             const struct MaarNativeDevice *native,
                             MaarDevice *device,
                             struct MaarError *error);
  // Gives a device's objects, valid until it is closed. The plugin touches the queue only
  // while it has unflushed work or is inside a call: flush, and keep other calls out while you
  // use the queue.
  MaarStatus (*export_device)(MaarDevice device,
                              struct MaarNativeDevice *native,
                              struct MaarError *error);
  // Flushes, and sends later work to another queue of the same device, after all earlier work.
  // Where queues are fixed, as in Vulkan, any other queue is `MAAR_UNSUPPORTED`.
  MaarStatus (*set_queue)(MaarDevice device,
                          uint64_t queue,
                          struct MaarError *error);
  // Makes a buffer of the application's memory, which the plugin never frees. It must stay
  // valid until the buffer and its views are freed and their work is complete.
  MaarStatus (*wrap_buffer)(MaarDevice device,
                            const struct MaarNativeBuffer *native,
                            MaarBuffer *buffer,
                            struct MaarError *error);
  // Gives a buffer's object, valid until the buffer is freed. The offset is 0 unless the buffer
  // is a view, or was wrapped with one.
  MaarStatus (*export_buffer)(MaarDevice device,
                              MaarBuffer buffer,
                              struct MaarNativeBuffer *native,
                              struct MaarError *error);
} MaarNativeExtension;

// Receives one command as a JSON object, on any thread, one call at a time for each device. It
// must not call the plugin.
typedef void (*MaarCommandSink)(void *context,
                                const char *json);

// The extension "maar.command_log": the command stream that calls turn into.
typedef struct MaarCommandLogExtension {
  // `sizeof` this struct.
  size_t size;
  // Sends each batch to `sink` as it is submitted. A null sink ends that. The earlier sink is
  // not called once this returns.
  MaarStatus (*set_sink)(MaarDevice device,
                         MaarCommandSink sink,
                         void *context,
                         uint32_t flags,
                         struct MaarError *error);
} MaarCommandLogExtension;

// Something that took time.
typedef struct MaarSpan {
  // `sizeof` this struct.
  size_t size;
  // The kernel's name, or "upload", "download", "copy", "fill", "submit" or "wait".
  const char *name;
  // On the clock of `CLOCK_MONOTONIC`.
  uint64_t begin_ns;
  uint64_t end_ns;
  // What a copy moved.
  uint64_t bytes;
  // The batch that it belongs to, or 0.
  MaarTicket ticket;
  // A `MAAR_SPAN_*`. Skip kinds that you don't know.
  uint32_t kind;
  // Since 1.1, as are the rest: the kernel that ran, which may be destroyed by now. For other
  // kinds they are all 0.
  MaarKernel kernel;
  uint32_t grid[3];
  uint32_t workgroup[3];
  uint32_t shared_bytes;
  // For each thread. 0 if the driver doesn't tell, and then `spill_bytes` is unknown too.
  uint32_t registers;
  // The memory that each thread needs for what doesn't fit its registers.
  uint32_t spill_bytes;
} MaarSpan;

// Receives one span, under the same rules as `MaarCommandSink`. A span of the host is reported
// on the thread that it timed.
typedef void (*MaarSpanSink)(void *context,
                             const struct MaarSpan *span);

// The extension "maar.timestamps": where time goes.
typedef struct MaarTimestampsExtension {
  // `sizeof` this struct.
  size_t size;
  // Times each command, and reports it no later than the `wait` for its ticket. Commands then
  // run one at a time. A null sink ends that. The earlier sink is not called once this returns.
  MaarStatus (*set_sink)(MaarDevice device,
                         MaarSpanSink sink,
                         void *context,
                         struct MaarError *error);
  // Records a mark: the device notes the time when all earlier work is complete.
  MaarStatus (*mark)(MaarDevice device,
                     uint64_t *mark,
                     struct MaarError *error);
  // Waits for a mark and gives its time, on the clock of `CLOCK_MONOTONIC`. Only the latest
  // 4096 marks of a device are kept.
  MaarStatus (*mark_time)(MaarDevice device,
                          uint64_t mark,
                          uint64_t *time_ns,
                          struct MaarError *error);
} MaarTimestampsExtension;

// The extension "maar.reads": reads that don't wait. Since 1.1.
typedef struct MaarReadsExtension {
  // `sizeof` this struct.
  size_t size;
  // As `read`, but it may return before the bytes arrive, if `target` is registered memory. Leave
  // them alone until the ticket of a later `flush` is complete. Unregistering waits for them.
  MaarStatus (*start_read)(MaarDevice device,
                           MaarBuffer source,
                           void *target,
                           const struct MaarRegion *region,
                           struct MaarError *error);
} MaarReadsExtension;

// A piece of a device's memory, on its way to another logical device of the same GPU.
typedef struct MaarSharedMemory {
  // `sizeof` this struct. The caller sets it, also when the plugin fills in the rest.
  size_t size;
  uint64_t bytes;
  // The exporter's own words, by which an importer knows whether it can take the memory.
  uint64_t description[8];
  // A file descriptor, which the caller closes.
  int32_t fd;
} MaarSharedMemory;

// The extension "maar.handover": buffers pass to another device in place, as in a swap.
//
// The giver exports its memory, and the taker imports it, while the giver works on. Then calls on
// the giver stop, the taker claims each buffer, the giver releases, and the taker acquires. To
// give up at any step, the giver acquires and the taker is closed.
typedef struct MaarHandoverExtension {
  // `sizeof` this struct.
  size_t size;
  // Gives a name for the memory that a buffer or a view lies in, and its offset there. The device
  // never gives that name to other memory.
  MaarStatus (*locate)(MaarDevice device,
                       MaarBuffer buffer,
                       uint64_t *memory,
                       uint64_t *offset,
                       struct MaarError *error);
  // Exports the whole memory that a buffer lies in, or gives `MAAR_UNSUPPORTED`.
  MaarStatus (*export_memory)(MaarDevice device,
                              MaarBuffer buffer,
                              struct MaarSharedMemory *shared,
                              struct MaarError *error);
  // Imports memory and gives its name here, or `MAAR_UNSUPPORTED` for another GPU's or driver's.
  // The device leaves its bytes alone until `acquire`.
  MaarStatus (*import_memory)(MaarDevice device,
                              const struct MaarSharedMemory *shared,
                              uint64_t *memory,
                              struct MaarError *error);
  // Makes a buffer of imported bytes, which must not be used or freed before `acquire`. A range
  // that is taken, or that the plugin can't keep, is `MAAR_INVALID_ARGUMENT`.
  MaarStatus (*claim)(MaarDevice device,
                      uint64_t memory,
                      uint64_t offset,
                      uint64_t bytes,
                      MaarBuffer *buffer,
                      struct MaarError *error);
  // Completes all work, and gives up the exported memory. Its buffers must not be used before
  // `acquire`.
  MaarStatus (*release)(MaarDevice device,
                        struct MaarError *error);
  // Takes the imported or released memory for the device's own. What nobody claimed becomes free.
  MaarStatus (*acquire)(MaarDevice device,
                        struct MaarError *error);
} MaarHandoverExtension;

// What a taker must know of a device, beside its `MaarNativeDevice`.
typedef struct MaarLentDevice {
  // `sizeof` this struct. The caller sets it, also when the plugin fills in the rest.
  size_t size;
  // Lines that say which kind of plugin this is, and what the objects were made with. A taker
  // refuses the device unless each line that it needs is there.
  const char *terms;
  // As in `MaarLentObject`, for the native device's `instance` and `device`.
  uint64_t *instance_holders;
  uint64_t *device_holders;
  // As the native device's `allocator`, for the instance.
  uint64_t instance_allocator;
  // The version of the API that the instance was made for, or 0.
  uint32_t api_version;
  // `MAAR_LENT_ADOPTED`, or 0.
  uint32_t flags;
} MaarLentDevice;

// Where a launch's buffer lay in its memory, which may decide how the kernel is compiled.
typedef struct MaarBindingShape {
  uint64_t start;
  uint64_t end;
  uint64_t origin;
  // `MAAR_MEMORY_SLAB` or `MAAR_MEMORY_WRAPPED`.
  uint32_t kind;
} MaarBindingShape;

// A launch for which a kernel was compiled, without its data.
typedef struct MaarLaunchShape {
  // `sizeof` this struct.
  size_t size;
  MaarKernel kernel;
  // Without one that holds the grid.
  const struct MaarBindingShape *bindings;
  size_t binding_count;
  // These four are as in `MaarLaunch`.
  const uint32_t *constants;
  size_t constant_count;
  uint32_t workgroup[3];
  uint32_t shared_bytes;
  // `MAAR_SHAPE_SPLIT` and `MAAR_SHAPE_TIMED`.
  uint32_t flags;
} MaarLaunchShape;

// Receives one shape, which is valid until it returns.
typedef void (*MaarShapeVisitor)(void *context,
                                 const struct MaarLaunchShape *shape);

// An object of the driver that several devices may hold.
typedef struct MaarLentObject {
  uint64_t handle;
  // How many hold it: a word from `malloc`, changed atomically. A taker adds 1. Whoever takes
  // it to 0 destroys the object and frees the word. Null if nobody is to destroy the object.
  uint64_t *holders;
} MaarLentObject;

// One piece of the driver's memory.
typedef struct MaarLentMemory {
  // A `MAAR_MEMORY_*`.
  uint32_t kind;
  uint64_t bytes;
  // Where the host reaches it, or null.
  void *mapping;
  // What these two hold depends on the kind of plugin, which the terms name.
  struct MaarLentObject objects[2];
  uint64_t words[4];
} MaarLentMemory;

// The memory behind a buffer and its views.
typedef struct MaarLentAllocation {
  // An index into the inventory's memories.
  uint32_t memory;
  // `MAAR_LENT_UNFILLED` and `MAAR_LENT_SHARED`.
  uint32_t flags;
  // Its block in that memory. Blocks don't overlap.
  uint64_t offset;
  uint64_t block_bytes;
  // What was asked for, from the block's start.
  uint64_t bytes;
  // What `export_buffer` gave, or a handle of 0.
  struct MaarLentObject exported;
} MaarLentAllocation;

// A buffer or a view.
typedef struct MaarLentBuffer {
  // The giver's handle.
  MaarBuffer buffer;
  // An index into the inventory's allocations.
  uint64_t allocation;
  // Its range of that allocation.
  uint64_t offset;
  uint64_t bytes;
} MaarLentBuffer;

// All the memory and the buffers of a device whose work is complete.
typedef struct MaarInventory {
  // `sizeof` this struct.
  size_t size;
  const struct MaarLentMemory *memories;
  size_t memory_count;
  const struct MaarLentAllocation *allocations;
  size_t allocation_count;
  const struct MaarLentBuffer *buffers;
  size_t buffer_count;
  // Where work goes now. The application may have destroyed it, so a taker only notes it.
  uint64_t queue;
  // `MAAR_LENT_QUEUE_EXPORTED` and `MAAR_LENT_QUEUE_SET`.
  uint32_t flags;
} MaarInventory;

// Receives an inventory, which is valid until it returns. It may call `take` on another device,
// and nothing else of a plugin.
typedef void (*MaarInventoryReceiver)(void *context,
                                      const struct MaarInventory *inventory);

// The extension "maar.takeover": a device of another build takes a device's place, on the same
// objects of the driver. Since 1.1.
//
// While the giver works on, the taker joins it and compiles its pipelines. Then calls on the giver
// stop, it lends, and the taker takes. Both now hold every object, and neither has changed a byte.
// Close the giver to go on, or the taker to give up. Use neither's buffers before that is decided.
typedef struct MaarTakeoverExtension {
  // `sizeof` this struct.
  size_t size;
  // Describes a device for `join_device`, or gives `MAAR_UNSUPPORTED`. The results are valid
  // until it is closed.
  MaarStatus (*lend_device)(MaarDevice device,
                            struct MaarNativeDevice *native,
                            struct MaarLentDevice *lent,
                            struct MaarError *error);
  // Opens a device on another's objects, or gives `MAAR_UNSUPPORTED` and says which term is
  // missing. `desc->index` is ignored. Until `take`, give it only programs, kernels and
  // `compile`, since the queues are still the giver's.
  MaarStatus (*join_device)(const struct MaarDeviceDesc *desc,
                            const struct MaarNativeDevice *native,
                            const struct MaarLentDevice *lent,
                            MaarDevice *device,
                            struct MaarError *error);
  // Visits a shape for each pipeline that the device keeps.
  MaarStatus (*list_shapes)(MaarDevice device,
                            MaarShapeVisitor visit,
                            void *context,
                            struct MaarError *error);
  // Compiles what a launch of that shape would need. It works on any device.
  MaarStatus (*compile)(MaarDevice device,
                        const struct MaarLaunchShape *shape,
                        struct MaarError *error);
  // Completes all work, and passes the inventory to `receive` unless that is null. It changes
  // nothing, but may keep later calls from running far ahead, for a while: so call it once
  // with null before calls stop. Work that would have to go to an adopted `VkQueue` is `MAAR_TIMEOUT`: flush first.
  MaarStatus (*lend)(MaarDevice device,
                     MaarInventoryReceiver receive,
                     void *context,
                     struct MaarError *error);
  // Takes the inventory of the device that this one joined, once. `buffers` receives a handle
  // for each of its buffers. Memory that the taker can't use is `MAAR_UNSUPPORTED`. After any
  // failure, close the taker.
  MaarStatus (*take)(MaarDevice device,
                     const struct MaarInventory *inventory,
                     MaarBuffer *buffers,
                     struct MaarError *error);
} MaarTakeoverExtension;

// The call succeeded.
#define MAAR_OK 0

// An argument makes no sense, or a range leaves its buffer.
#define MAAR_INVALID_ARGUMENT 1

// A handle was never given out, is stale, or is of another kind.
#define MAAR_INVALID_HANDLE 2

// The call doesn't fit the module's state: no use is held, or the process forked or is exiting.
#define MAAR_INVALID_STATE 3

// A program's code is malformed, or doesn't fit its kernel's description.
#define MAAR_INVALID_PROGRAM 4

// The plugin or the device lacks what was asked for.
#define MAAR_UNSUPPORTED 5

// A launch is beyond one of the device's limits.
#define MAAR_LIMIT_EXCEEDED 6

// Device or host memory ran out.
#define MAAR_OUT_OF_MEMORY 7

// There is no driver, or no such device.
#define MAAR_NO_DEVICE 8

// The device is lost. Only calls that free or close work on it; open it again to go on.
#define MAAR_DEVICE_LOST 9

// The driver refused a call for another reason.
#define MAAR_DRIVER_ERROR 10

// A wait ran out of time. The work goes on.
#define MAAR_TIMEOUT 11

// A file could not be read or written.
#define MAAR_IO_ERROR 12

// A bug in Maar or in the plugin.
#define MAAR_INTERNAL 13

// An earlier launch stopped itself, so its results are wrong. The device goes on working. Since 1.1.
#define MAAR_KERNEL_FAULT 14

#endif  /* MAAR_PLUGIN_H */

// A plugin's one symbol. Only plugins define it.
#ifdef __cplusplus
extern "C"
#endif
__attribute__((visibility("default"))) const MaarPlugin *maar_plugin(void);
