// A Vulkan loader that makes lavapipe behave as other drivers do. Its variables:
//
// AS_VENDOR       The device is an integrated GPU of this vendor.
// AS_PHONE        It has no 64-bit, 16-bit or 8-bit types.
// AS_CLOCK_BITS   Its timestamps have so many bits.
// AS_RESET        It has been reset, which as in Mesa a wait reports, and a poll doesn't.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

static PFN_vkGetInstanceProcAddr next_of_instance;
static PFN_vkGetDeviceProcAddr next_of_device;

#define WRAPPED(X) \
    X(vkGetPhysicalDeviceProperties) X(vkGetPhysicalDeviceFeatures2) \
    X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkGetQueryPoolResults) X(vkWaitSemaphores) \
    X(vkWaitForFences) X(vkGetCalibratedTimestampsEXT) X(vkCreateShaderModule)
#define DECLARE(name) static PFN_##name next_##name;
WRAPPED(DECLARE)

// For the tests: how many kernels reach buffers by address.
int kernels_with_addresses;

static long number(const char *variable, long otherwise) {
    return getenv(variable) ? strtol(getenv(variable), NULL, 0) : otherwise;
}

static uint64_t clock_mask(void) { return ~0ull >> (64 - number("AS_CLOCK_BITS", 64)); }

static void own_vkGetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties *all) {
    next_vkGetPhysicalDeviceProperties(device, all);
    if (!getenv("AS_VENDOR")) return;
    all->vendorID = number("AS_VENDOR", 0);
    all->deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
}

static void own_vkGetPhysicalDeviceFeatures2(VkPhysicalDevice device, VkPhysicalDeviceFeatures2 *all) {
    next_vkGetPhysicalDeviceFeatures2(device, all);
    if (!getenv("AS_PHONE")) return;
    all->features.shaderInt16 = all->features.shaderInt64 = all->features.shaderFloat64 = VK_FALSE;
    for (VkBaseOutStructure *each = all->pNext; each; each = each->pNext) {
        const int flags = each->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES ? 4
            : each->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES ? 3
            : each->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES ? 2
            : each->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_INT64_FEATURES ? 2
            : 0;
        memset(each + 1, 0, flags * sizeof(VkBool32));
    }
}

static void own_vkGetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice device, uint32_t *count,
                                                         VkQueueFamilyProperties *families) {
    next_vkGetPhysicalDeviceQueueFamilyProperties(device, count, families);
    for (uint32_t i = 0; families && i < *count; i++) {
        families[i].timestampValidBits = number("AS_CLOCK_BITS", 64);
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
    enum { op_capability = 2 << 16 | 17, physical_addresses = 5347 };
    for (const uint32_t *word = info->pCode + 5; *word == op_capability; word += 2) {
        kernels_with_addresses += word[1] == physical_addresses;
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
