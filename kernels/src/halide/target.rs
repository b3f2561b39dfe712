//! The richest Halide target that a device runs, of those that every supported Halide knows.

/// The compute capability that a device which translates PTX stands for. It is the newest that all
/// those Halides know, so they make the same PTX for it as for a recent NVIDIA GPU.
pub const TRANSLATED_CAPABILITY: (u32, u32) = (8, 6);

/// For a Vulkan version, and the features that `has` affirms.
pub fn vulkan_target(version: (u32, u32), has: impl Fn(&str) -> bool) -> String {
    const TYPES: [(&str, &[&str]); 5] = [
        ("-vk_int8", &["int8", "storage8"]),
        ("-vk_int16", &["int16", "storage16"]),
        ("-vk_int64", &["int64"]),
        ("-vk_float16", &["float16", "storage16"]),
        ("-vk_float64", &["float64"]),
    ];
    let types = TYPES.iter().filter(|(_, needs)| needs.iter().all(|feature| has(feature)));
    let types: String = types.map(|(name, _)| *name).collect();
    let (major, minor) = [(1, 3), (1, 2)].into_iter().find(|&v| v <= version).unwrap_or((1, 0));
    format!("host-vulkan{types}-vk_v{major}{minor}")
}

pub fn cuda_target(capability: (u32, u32)) -> String {
    const KNOWN: [(u32, u32); 7] = [(8, 6), (8, 0), (7, 5), (7, 0), (6, 1), (5, 0), (3, 5)];
    match KNOWN.into_iter().find(|&known| known <= capability) {
        Some((major, minor)) => format!("host-cuda-cuda_capability_{major}{minor}"),
        None => "host-cuda".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_needs_both_its_arithmetic_and_its_storage() {
        let phone = |feature: &str| ["int8", "int16", "float16", "storage16"].contains(&feature);
        assert_eq!(vulkan_target((1, 1), phone), "host-vulkan-vk_int16-vk_float16-vk_v10");
    }

    #[test]
    fn a_version_rounds_down_to_one_that_halide_knows() {
        assert_eq!(vulkan_target((1, 4), |_| false), "host-vulkan-vk_v13");
        assert_eq!(vulkan_target((1, 2), |_| false), "host-vulkan-vk_v12");
        assert_eq!(cuda_target((12, 0)), "host-cuda-cuda_capability_86");
        assert_eq!(cuda_target((6, 0)), "host-cuda-cuda_capability_50");
        assert_eq!(cuda_target((0, 0)), "host-cuda");
    }
}
