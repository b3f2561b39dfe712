// GPUs as Mesa 25.0 describes them, in anv_physical_device.c, panvk_physical_device.c and
// tu_device.cc. Lavapipe runs the work, so a limit that is stricter there stays as it is.

enum {
    LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    MAPPED = LOCAL | VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT,
    COHERENT = MAPPED | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    CACHED = MAPPED | VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
};

typedef struct {
    const char *name, *driver;
    uint32_t vendor, version, clock_bits;
    uint32_t push_bytes, binding_bytes, bindings;
    // The least, and the most, which is also the usual one.
    uint32_t subgroup_sizes[2], subgroups;
    VkMemoryPropertyFlags memory_types[3];
    // Features, and extensions without their prefix, of those that Maar knows.
    const char *lacks;
} Profile;

static const Profile PROFILES[] = {
    {
        .name = "Iris Xe",
        .driver = "Intel open-source Mesa driver",
        .vendor = 0x8086,
        .version = VK_API_VERSION_1_3,
        .clock_bits = 36,
        .push_bytes = 256,
        .binding_bytes = UINT32_MAX,
        .bindings = UINT32_MAX,
        .subgroup_sizes = {8, 32},
        .subgroups = 64,
        .memory_types = {LOCAL, COHERENT, COHERENT | CACHED},
        .lacks = " float64 shared_int64_atomics float_sums cooperative_matrix ",
    },
    {
        .name = "Mali-G610",
        .driver = "panvk",
        .vendor = 0x13b5,
        .version = VK_API_VERSION_1_1,
        .clock_bits = 0,
        .push_bytes = 128,
        .binding_bytes = UINT32_MAX,
        .bindings = 64,
        .subgroup_sizes = {16, 16},
        .subgroups = 64,
        .memory_types = {COHERENT},
        .lacks = " float16 float64 shader_atomic_int64 shader_atomic_float vulkan_memory_model"
                 " shader_subgroup_extended_types shader_integer_dot_product cooperative_matrix"
                 " workgroup_memory_explicit_layout shader_subgroup_uniform_control_flow"
                 " external_memory_host calibrated_timestamps memory_budget ",
    },
    {
        // Under a kernel that gives no memory which is both cached and coherent.
        .name = "Adreno 630",
        .driver = "turnip Mesa driver",
        .vendor = 0x5143,
        .version = VK_API_VERSION_1_3,
        .clock_bits = 48,
        .push_bytes = 256,
        .binding_bytes = 1 << 27,
        .bindings = UINT32_MAX,
        .subgroup_sizes = {64, 128},
        .subgroups = 16,
        .memory_types = {COHERENT, CACHED},
        .lacks = " float64 storage8 storage16 int64_atomics shared_int64_atomics subnormals"
                 " shader_atomic_float cooperative_matrix external_memory_host"
                 " calibrated_timestamps ",
    },
};
