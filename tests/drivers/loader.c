// A Vulkan loader that makes lavapipe behave as other drivers do. Its variables:
//
// AS_GPU          The device is the GPU of this name in profiles.h.
// AS_VENDOR       The device is an integrated GPU of this vendor.
// AS_LACKING      It lacks these features, named as in profiles.h and with a space each side.
// AS_CLOCK_BITS   Its timestamps have so many bits.
// AS_RESET        It has been reset, which as in Mesa a wait reports, and a poll doesn't.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

#include "profiles.h"

static PFN_vkGetInstanceProcAddr next_of_instance;
static PFN_vkGetDeviceProcAddr next_of_device;

#define WRAPPED(X) \
    X(vkGetPhysicalDeviceProperties) X(vkGetPhysicalDeviceFeatures2) \
    X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkGetQueryPoolResults) X(vkWaitSemaphores) \
    X(vkWaitForFences) X(vkGetCalibratedTimestampsEXT) X(vkCreateShaderModule) \
    X(vkGetPhysicalDeviceProperties2) X(vkGetPhysicalDeviceMemoryProperties) \
    X(vkEnumerateDeviceExtensionProperties) X(vkGetBufferMemoryRequirements) \
    X(vkGetMemoryHostPointerPropertiesEXT) X(vkAllocateMemory) X(vkFreeMemory) \
    X(vkCreatePipelineLayout) X(vkCreateComputePipelines) X(vkInvalidateMappedMemoryRanges)
#define DECLARE(name) static PFN_##name next_##name;
WRAPPED(DECLARE)

// For the tests: how many kernels use addresses and shuffles, the subgroup size that one last
// asked for, a bit for each memory type in use, and counts of calls without and with callbacks.
int kernels_with_addresses, kernels_with_subgroups, asked_subgroup_size, memory_types, invalidations;
int allocations[2], frees[2];

static void *allocate(void *user, size_t bytes, size_t alignment, VkSystemAllocationScope scope) {
    return aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
}
static void *reallocate(void *user, void *old, size_t bytes, size_t alignment, VkSystemAllocationScope scope) {
    return realloc(old, bytes);
}
static void release(void *user, void *memory) { free(memory); }
const VkAllocationCallbacks own_callbacks = {NULL, allocate, reallocate, release};

#define LOWER(limit, most) ((limit) = (limit) < (most) ? (limit) : (most))
// Runs a statement with `it` as the struct of that type, if the chain has one.
#define IN_CHAIN(chain, name, type) \
    for (VkBaseOutStructure *link = (void *)(chain); link; link = link->pNext) \
        for (VkPhysicalDevice##name *it = (void *)link; \
             it && link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type; it = NULL)

static const Profile *profile(void) {
    const char *name = getenv("AS_GPU");
    for (size_t i = 0; name && i < sizeof PROFILES / sizeof *PROFILES; i++) {
        if (!strcmp(name, PROFILES[i].name)) return PROFILES + i;
    }
    return NULL;
}

static int has(const char *feature) {
    char word[VK_MAX_EXTENSION_NAME_SIZE + 2];
    snprintf(word, sizeof word, " %s ", feature);
    const char *lacks = getenv("AS_LACKING");
    return !strstr(lacks ? lacks : profile() ? profile()->lacks : "", word);
}

static long number(const char *variable, long otherwise) {
    return getenv(variable) ? strtol(getenv(variable), NULL, 0) : otherwise;
}

static long clock_bits(void) { return number("AS_CLOCK_BITS", profile() ? profile()->clock_bits : 64); }

static uint64_t clock_mask(void) { return ~0ull >> (64 - clock_bits()); }

static void own_vkGetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties *all) {
    next_vkGetPhysicalDeviceProperties(device, all);
    const Profile *gpu = profile();
    if (!gpu && !getenv("AS_VENDOR")) return;
    all->vendorID = gpu ? gpu->vendor : number("AS_VENDOR", 0);
    all->deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    if (!gpu) return;
    strcpy(all->deviceName, gpu->name);
    LOWER(all->apiVersion, gpu->version);
    LOWER(all->limits.maxPushConstantsSize, gpu->push_bytes);
    LOWER(all->limits.maxStorageBufferRange, gpu->binding_bytes);
    LOWER(all->limits.maxPerStageDescriptorStorageBuffers, gpu->bindings);
}

static void own_vkGetPhysicalDeviceProperties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *all) {
    next_vkGetPhysicalDeviceProperties2(device, all);
    const Profile *gpu = profile();
    if (!gpu) return;
    IN_CHAIN(all, DriverProperties, DRIVER_PROPERTIES) strcpy(it->driverName, gpu->driver);
    IN_CHAIN(all, SubgroupProperties, SUBGROUP_PROPERTIES) it->subgroupSize = gpu->subgroup_sizes[1];
    IN_CHAIN(all, SubgroupSizeControlProperties, SUBGROUP_SIZE_CONTROL_PROPERTIES) {
        it->minSubgroupSize = gpu->subgroup_sizes[0];
        it->maxSubgroupSize = gpu->subgroup_sizes[1];
        it->maxComputeWorkgroupSubgroups = gpu->subgroups;
    }
    IN_CHAIN(all, FloatControlsProperties, FLOAT_CONTROLS_PROPERTIES) {
        it->shaderDenormPreserveFloat16 &= has("subnormals");
        it->shaderDenormPreserveFloat32 &= has("subnormals");
    }
}

static void own_vkGetPhysicalDeviceFeatures2(VkPhysicalDevice device, VkPhysicalDeviceFeatures2 *all) {
    next_vkGetPhysicalDeviceFeatures2(device, all);
    all->features.shaderInt16 &= has("int16");
    all->features.shaderInt64 &= has("int64");
    all->features.shaderFloat64 &= has("float64");
    IN_CHAIN(all, 16BitStorageFeatures, 16BIT_STORAGE_FEATURES) {
        if (!has("storage16")) *it = (typeof(*it)){it->sType, it->pNext};
    }
    IN_CHAIN(all, 8BitStorageFeatures, 8BIT_STORAGE_FEATURES) {
        if (!has("storage8")) *it = (typeof(*it)){it->sType, it->pNext};
    }
    IN_CHAIN(all, ShaderFloat16Int8Features, SHADER_FLOAT16_INT8_FEATURES) {
        it->shaderFloat16 &= has("float16");
        it->shaderInt8 &= has("int8");
    }
    IN_CHAIN(all, ShaderAtomicInt64Features, SHADER_ATOMIC_INT64_FEATURES) {
        it->shaderBufferInt64Atomics &= has("int64_atomics");
        it->shaderSharedInt64Atomics &= has("shared_int64_atomics");
    }
    IN_CHAIN(all, ShaderAtomicFloatFeaturesEXT, SHADER_ATOMIC_FLOAT_FEATURES_EXT) {
        it->shaderBufferFloat32AtomicAdd &= has("float_sums");
        it->shaderSharedFloat32AtomicAdd &= has("float_sums");
    }
}

static VkResult own_vkEnumerateDeviceExtensionProperties(VkPhysicalDevice device, const char *layer,
                                                         uint32_t *count, VkExtensionProperties *all) {
    VkResult result = next_vkEnumerateDeviceExtensionProperties(device, layer, count, all);
    for (uint32_t i = *count; all && i-- > 0;) {
        if (!has(all[i].extensionName + strlen("VK_KHR_"))) all[i] = all[--*count];
    }
    return result;
}

// Lavapipe's one memory type stands behind each of a profile's.
static void own_vkGetPhysicalDeviceMemoryProperties(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties *all) {
    next_vkGetPhysicalDeviceMemoryProperties(device, all);
    for (uint32_t i = 0; profile() && i < 3 && profile()->memory_types[i]; i++) {
        all->memoryTypes[i] = (VkMemoryType){profile()->memory_types[i]};
        all->memoryTypeCount = i + 1;
    }
}

static void own_vkGetBufferMemoryRequirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements *needs) {
    next_vkGetBufferMemoryRequirements(device, buffer, needs);
    if (profile()) needs->memoryTypeBits = 7;
}

static VkResult own_vkGetMemoryHostPointerPropertiesEXT(VkDevice device, VkExternalMemoryHandleTypeFlagBits type,
                                                        const void *start, VkMemoryHostPointerPropertiesEXT *all) {
    VkResult result = next_vkGetMemoryHostPointerPropertiesEXT(device, type, start, all);
    if (profile()) all->memoryTypeBits = 7;
    return result;
}

static VkResult own_vkAllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                                     const VkAllocationCallbacks *callbacks, VkDeviceMemory *memory) {
    VkMemoryAllocateInfo own = *info;
    memory_types |= 1 << own.memoryTypeIndex;
    allocations[callbacks != NULL]++;
    if (profile()) own.memoryTypeIndex = 0;
    return next_vkAllocateMemory(device, &own, callbacks, memory);
}

static void own_vkFreeMemory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks *callbacks) {
    frees[callbacks != NULL]++;
    next_vkFreeMemory(device, memory, callbacks);
}

static VkResult own_vkInvalidateMappedMemoryRanges(VkDevice device, uint32_t count, const VkMappedMemoryRange *ranges) {
    invalidations++;
    return next_vkInvalidateMappedMemoryRanges(device, count, ranges);
}

// The validation layer lies below, and so knows only lavapipe's limit.
static VkResult own_vkCreatePipelineLayout(VkDevice device, const VkPipelineLayoutCreateInfo *info,
                                           const VkAllocationCallbacks *callbacks, VkPipelineLayout *layout) {
    if (profile() && info->pushConstantRangeCount && info->pPushConstantRanges->size > profile()->push_bytes) {
        fputs("Validation Error: more push constants than the profile has\n", stderr);
    }
    return next_vkCreatePipelineLayout(device, info, callbacks, layout);
}

// Lavapipe has subgroups of one size, whatever a kernel asks for.
static VkResult own_vkCreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                             const VkComputePipelineCreateInfo *info,
                                             const VkAllocationCallbacks *callbacks, VkPipeline *pipeline) {
    VkComputePipelineCreateInfo own = *info;
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo *asked = own.stage.pNext;
    if (asked) asked_subgroup_size = asked->requiredSubgroupSize;
    if (profile()) own.stage.pNext = NULL;
    return next_vkCreateComputePipelines(device, cache, 1, &own, callbacks, pipeline);
}

static void own_vkGetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice device, uint32_t *count,
                                                         VkQueueFamilyProperties *families) {
    next_vkGetPhysicalDeviceQueueFamilyProperties(device, count, families);
    for (uint32_t i = 0; families && i < *count; i++) {
        families[i].timestampValidBits = clock_bits();
    }
}

static VkResult own_vkGetQueryPoolResults(VkDevice device, VkQueryPool pool, uint32_t first,
                                          uint32_t count, size_t bytes, void *data,
                                          VkDeviceSize stride, VkQueryResultFlags flags) {
    VkResult result = next_vkGetQueryPoolResults(device, pool, first, count, bytes, data, stride, flags);
    for (uint32_t i = 0; i < count; i++) ((uint64_t *)data)[i] &= clock_mask();
    return result;
}

static VkResult own_vkGetCalibratedTimestampsEXT(VkDevice device, uint32_t count,
                                                 const VkCalibratedTimestampInfoEXT *infos,
                                                 uint64_t *times, uint64_t *deviation) {
    VkResult result = next_vkGetCalibratedTimestampsEXT(device, count, infos, times, deviation);
    times[0] &= clock_mask();
    return result;
}

static VkResult own_vkWaitSemaphores(VkDevice device, const VkSemaphoreWaitInfo *info, uint64_t ns) {
    VkResult result = next_vkWaitSemaphores(device, info, ns);
    return getenv("AS_RESET") && result == VK_SUCCESS ? VK_ERROR_DEVICE_LOST : result;
}

static VkResult own_vkWaitForFences(VkDevice device, uint32_t count, const VkFence *fences,
                                    VkBool32 all, uint64_t ns) {
    VkResult result = next_vkWaitForFences(device, count, fences, all, ns);
    return getenv("AS_RESET") && result == VK_SUCCESS ? VK_ERROR_DEVICE_LOST : result;
}

static VkResult own_vkCreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info,
                                         const VkAllocationCallbacks *callbacks, VkShaderModule *module) {
    enum { op_capability = 2 << 16 | 17, physical_addresses = 5347, shuffles = 65 };
    for (const uint32_t *word = info->pCode + 5; *word == op_capability; word += 2) {
        kernels_with_addresses += word[1] == physical_addresses;
        kernels_with_subgroups += word[1] == shuffles;
    }
    return next_vkCreateShaderModule(device, info, callbacks, module);
}

static PFN_vkVoidFunction wrap(const char *name, PFN_vkVoidFunction found) {
#define WRAP(each) \
    if (found && !strcmp(name, #each)) return next_##each = (PFN_##each)found, (PFN_vkVoidFunction)own_##each;
    WRAPPED(WRAP)
    return found;
}

static PFN_vkVoidFunction of_device(VkDevice device, const char *name) {
    return wrap(name, next_of_device(device, name));
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) {
    if (!next_of_instance) next_of_instance = dlsym(dlopen("libvulkan.so.1", RTLD_NOW), __func__);
    PFN_vkVoidFunction found = next_of_instance(instance, name);
    if (!found || strcmp(name, "vkGetDeviceProcAddr")) return wrap(name, found);
    return next_of_device = (PFN_vkGetDeviceProcAddr)found, (PFN_vkVoidFunction)of_device;
}
