/* What Maar adds to Halide's runtime API. libmaar.so also defines all of HalideRuntimeVulkan.h. */
#ifndef MAAR_HALIDE_H
#define MAAR_HALIDE_H

#include "maar_plugin.h"

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct halide_buffer_t;

/* Makes Halide's JIT use Maar for the pipelines that it compiles from now on. It works before or
 * after libHalide is loaded, and any number of times. It fails if the libHalide that is loaded is
 * one that Maar doesn't know. `error` may be null. `maar run` makes it needless. */
MaarStatus maar_halide_install(MaarError *error);

/* Chooses the device for this thread's new buffers, by its index in `maar devices`; -1 goes back to
 * the process's choice. A kernel runs where its buffers are. The next allocation reports an index
 * that doesn't exist. Don't call it inside a pipeline. */
void maar_halide_set_device(int32_t index);

/* Chooses the API that serves Halide's cuda target: "cuda", or "vulkan" to translate its kernels for
 * any Vulkan device. It takes the place of MAAR_CUDA_ON, and fails once that target has opened a
 * device of the other API. `error` may be null. */
MaarStatus maar_halide_set_cuda_on(const char *api, MaarError *error);

/* Gives the best target, as Halide spells it, for this thread's device and the API chosen above. With
 * none chosen, that is CUDA's if there is such a device, and else Vulkan's. Free the text with
 * maar_free_text. */
MaarStatus maar_halide_target(char **target, MaarError *error);

/* Where the buffer's first element lies in the VkBuffer from halide_vulkan_get_vk_buffer, in bytes.
 * It is 0 unless the buffer is a crop or has a negative stride. */
uint64_t maar_halide_get_vk_buffer_offset(void *user_context, struct halide_buffer_t *buffer);

/* Halide's Vulkan runtime has these too, but its headers don't declare them. */
bool halide_vulkan_is_initialized(void);
int halide_vulkan_release_unused_device_allocations(void *user_context);
int halide_vulkan_wrap_vk_buffer(void *user_context, struct halide_buffer_t *buffer, uint64_t vk_buffer);
int halide_vulkan_detach_vk_buffer(void *user_context, struct halide_buffer_t *buffer);
uintptr_t halide_vulkan_get_vk_buffer(void *user_context, struct halide_buffer_t *buffer);
void halide_vulkan_set_alloc_config(const char *config);
const char *halide_vulkan_get_alloc_config(void *user_context);

#ifdef __cplusplus
}
#endif

#endif
