/* Maar's host API, in libmaar.so. Generated from the crate maar-host: don't edit.
 *
 * The functions that take a device mirror the entries of MaarPlugin, and follow their rules in
 * maar_plugin.h. Their handles belong to the host, and survive a swap.
 *
 * Any thread may call any function. Pointer arguments are borrowed until it returns. When it
 * fails it says why in `error`, which may be null. */

#ifndef MAAR_H
#define MAAR_H

#include "maar_plugin.h"

// Receives a name, which is valid until it returns.
typedef void (*MaarNameVisitor)(void *context,
                                const char *name);

// A kernel as its code declares it. Fields may be added at its end.
typedef struct MaarKernelInfo {
  // `sizeof` this struct.
  size_t size;
  // What `maar_create_kernel` takes. For PTX they are in the entry's order; otherwise buffers come
  // first, by location, then scalars, then constants.
  const MaarParameter *parameters;
  size_t parameter_count;
  // Each parameter's name.
  const char *const *names;
  // The type of each parameter's numbers, such as "float32", or "" unless they have one. In a
  // scalar they then lie side by side.
  const char *const *elements;
  // Zeros, unless the code and its constants' defaults decide it.
  uint32_t workgroup[3];
} MaarKernelInfo;

// Receives a description, which is valid until it returns.
typedef void (*MaarKernelVisitor)(void *context,
                                  const struct MaarKernelInfo *info);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Counts the devices of a plugin, given by name ("vulkan", "cuda") or by a path with a slash.
MaarStatus maar_device_count(const char *plugin,
                             uint32_t *count,
                             MaarError *error);

// Lists the properties of a device without opening it.
MaarStatus maar_describe_device(const char *plugin,
                                uint32_t index,
                                MaarPropertyVisitor visit,
                                void *context,
                                MaarError *error);

// Opens a device of a plugin. A null `desc` stands for device 0 with no settings.
MaarStatus maar_open_device(const char *plugin,
                            const MaarDeviceDesc *desc,
                            MaarDevice *device,
                            MaarError *error);

// Waits for the device's calls and work, then frees it with all its buffers and programs.
MaarStatus maar_close_device(MaarDevice device,
                             MaarError *error);

// Lists the properties of an open device as they are now.
MaarStatus maar_properties(MaarDevice device,
                           MaarPropertyVisitor visit,
                           void *context,
                           MaarError *error);

// Lists the device's counters, which carry on over swaps.
MaarStatus maar_counters(MaarDevice device,
                         MaarCounterVisitor visit,
                         void *context,
                         MaarError *error);

// Allocates a buffer of `bytes` bytes, which may be 0. `flags` holds `MAAR_BUFFER_*` bits.
MaarStatus maar_allocate(MaarDevice device,
                         uint64_t bytes,
                         uint32_t flags,
                         MaarBuffer *buffer,
                         MaarError *error);

// Makes a buffer that shares a range of `parent`. They may be freed in any order.
MaarStatus maar_view(MaarDevice device,
                     MaarBuffer parent,
                     uint64_t offset,
                     uint64_t bytes,
                     MaarBuffer *view,
                     MaarError *error);

// Frees a buffer or a view. Work already recorded on it still completes.
MaarStatus maar_free(MaarDevice device,
                     MaarBuffer buffer,
                     MaarError *error);

// Copies from the host to a buffer. The bytes are captured before it returns.
MaarStatus maar_write(MaarDevice device,
                      const void *source,
                      MaarBuffer target,
                      const MaarRegion *region,
                      MaarError *error);

// Copies from a buffer to the host, after the earlier work on that buffer.
MaarStatus maar_read(MaarDevice device,
                     MaarBuffer source,
                     void *target,
                     const MaarRegion *region,
                     MaarError *error);

// As `maar_read`, but the bytes are there only when `ticket` is complete. Leave them alone until
// then. It returns at once if `target` is from `maar_allocate_host_memory` and the device reaches that.
MaarStatus maar_start_read(MaarDevice device,
                           MaarBuffer source,
                           void *target,
                           const MaarRegion *region,
                           MaarTicket *ticket,
                           MaarError *error);

// Copies between buffers. Source and target may overlap.
MaarStatus maar_copy(MaarDevice device,
                     MaarBuffer source,
                     MaarBuffer target,
                     const MaarRegion *region,
                     MaarError *error);

// Sets `bytes` bytes from `offset` to `value`.
MaarStatus maar_fill(MaarDevice device,
                     MaarBuffer buffer,
                     uint64_t offset,
                     uint64_t bytes,
                     uint8_t value,
                     MaarError *error);

// Sets `bytes` bytes from `offset` to repeats of a pattern, such as a `float`, of which they hold a
// whole number.
MaarStatus maar_fill_pattern(MaarDevice device,
                             MaarBuffer buffer,
                             uint64_t offset,
                             uint64_t bytes,
                             const void *pattern,
                             size_t pattern_bytes,
                             MaarError *error);

// Copies between buffers of any two devices. Unless those are one, the bytes pass through the host,
// and it waits for the earlier work on the source.
MaarStatus maar_transfer(MaarDevice source_device,
                         MaarBuffer source,
                         uint64_t source_offset,
                         MaarDevice target_device,
                         MaarBuffer target,
                         uint64_t target_offset,
                         uint64_t bytes,
                         MaarError *error);

// Waits for the device's work and returns unused memory to the driver.
MaarStatus maar_trim(MaarDevice device,
                     MaarError *error);

// Checks and loads a program.
MaarStatus maar_create_program(MaarDevice device,
                               const MaarProgramDesc *desc,
                               MaarProgram *program,
                               MaarError *error);

// Frees a program and its kernels. Launches already recorded still complete.
MaarStatus maar_destroy_program(MaarDevice device,
                                MaarProgram program,
                                MaarError *error);

// Gives a kernel the name that timelines and profiles show in place of its entry's.
MaarStatus maar_label_kernel(MaarDevice device,
                             MaarKernel kernel,
                             const char *label,
                             MaarError *error);

// Makes a kernel of one of a program's entry points.
MaarStatus maar_create_kernel(MaarDevice device,
                              const MaarKernelDesc *desc,
                              MaarKernel *kernel,
                              MaarError *error);

// Checks a launch against the device's limits and records it.
MaarStatus maar_run(MaarDevice device,
                    const MaarLaunch *launch,
                    MaarError *error);

// Hands all recorded work to the driver, and gives the ticket that stands for it.
MaarStatus maar_flush(MaarDevice device,
                      MaarTicket *ticket,
                      MaarError *error);

// Waits until a ticket's work is complete, for at most `timeout_ns` or `MAAR_FOREVER`.
MaarStatus maar_wait(MaarDevice device,
                     MaarTicket ticket,
                     uint64_t timeout_ns,
                     MaarError *error);

// Records a mark: the device notes the time when all earlier work is complete.
MaarStatus maar_mark(MaarDevice device,
                     uint64_t *mark,
                     MaarError *error);

// Waits for one of the device's latest 4096 marks, and gives its time on the clock of
// `CLOCK_MONOTONIC`.
MaarStatus maar_mark_time(MaarDevice device,
                          uint64_t mark,
                          uint64_t *time_ns,
                          MaarError *error);

// Lists the names of a program's entry points.
MaarStatus maar_list_kernels(MaarDevice device,
                             MaarProgram program,
                             MaarNameVisitor visit,
                             void *context,
                             MaarError *error);

// Reads an entry point's parameters from its code.
//
// `buffers` names, with commas, the uniform blocks and 64-bit integers that are to take buffers. If
// it is null, those are the ones that PTX uses as addresses.
MaarStatus maar_describe_kernel(MaarDevice device,
                                MaarProgram program,
                                const char *name,
                                const char *buffers,
                                MaarKernelVisitor visit,
                                void *context,
                                MaarError *error);

// Makes a kernel with the parameters that its code declares. Its constants keep their defaults, so
// a launch gives none.
MaarStatus maar_find_kernel(MaarDevice device,
                            MaarProgram program,
                            const char *name,
                            MaarKernel *kernel,
                            MaarError *error);

// Opens a device on the application's own objects, as `MaarNativeExtension` describes. `desc` may
// be null. A swap can then only be in place.
MaarStatus maar_adopt_device(const char *plugin,
                             const MaarDeviceDesc *desc,
                             const MaarNativeDevice *native,
                             MaarDevice *device,
                             MaarError *error);

// Gives the driver's objects behind a device. A swap can then only be in place.
MaarStatus maar_export_device(MaarDevice device,
                              MaarNativeDevice *native,
                              MaarError *error);

// Flushes, and sends later work to another queue. A swap can then only be in place.
MaarStatus maar_set_queue(MaarDevice device,
                          uint64_t queue,
                          MaarError *error);

// Makes a buffer of the application's memory, which must stay valid until the buffer and its views
// are freed and their work is complete. Until then a swap can only be in place.
MaarStatus maar_wrap_buffer(MaarDevice device,
                            const MaarNativeBuffer *native,
                            MaarBuffer *buffer,
                            MaarError *error);

// Gives the driver's object behind a buffer. Until it is freed, a swap can only be in place.
MaarStatus maar_export_buffer(MaarDevice device,
                              MaarBuffer buffer,
                              MaarNativeBuffer *native,
                              MaarError *error);

// Frees text that one of these functions gave. Null is ignored.
void maar_free_text(char *text);

// Gives the counters of all devices, closed ones included, as one JSON object with "build_id",
// "module_uses" and "swaps". It loads no plugin. Free the text with `maar_free_text`.
MaarStatus maar_stats(char **json,
                      MaarError *error);

// Gives the file of the plugin of that name, such as "vulkan". Free it with `maar_free_text`.
MaarStatus maar_plugin_path(const char *name,
                            char **file,
                            MaarError *error);

// Records every call to a trace, after the programs and buffers that are live now. The trace
// holds the program's data.
MaarStatus maar_start_recording(const char *file,
                                MaarError *error);

// Completes the trace. If the recording ended early, as on a full disk, this gives the reason.
MaarStatus maar_stop_recording(MaarError *error);

// Replaces a plugin in use with another build, given by name or path: the plugin of the same
// name, or else the only one. Handles and contents carry on. If it fails, the old build serves.
MaarStatus maar_swap(const char *plugin,
                     MaarError *error);

// Moves all that is open on a plugin to its device of that index, as a swap does.
MaarStatus maar_move_to_device(const char *plugin,
                               uint32_t index,
                               MaarError *error);

// Waits for every device's work, and returns unused memory to the drivers.
MaarStatus maar_trim_all(MaarError *error);

// Allocates zeroed, page-aligned host memory that devices copy by DMA where they can. It outlives
// swaps and devices.
MaarStatus maar_allocate_host_memory(uint64_t bytes,
                                     void **memory,
                                     MaarError *error);

// Frees what `maar_allocate_host_memory` gave. No copy of it may be in progress. Null is ignored.
MaarStatus maar_free_host_memory(void *memory,
                                 MaarError *error);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* MAAR_H */
